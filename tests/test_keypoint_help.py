import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import recall_score, roc_auc_score

import pot_kpg as kpg
from pot_kpg import metrics

X, Y = make_blobs([80, 40, 30, 20, 20], n_features=6, random_state=0)


def test_suggestions_cover_the_clusters_that_have_no_keypoint():
    first = kpg.suggest_keypoints(X, 5)
    assert_array_equal(np.sort(Y[first]), range(5))
    assert_array_equal(
        np.sort(Y[kpg.suggest_keypoints(X, 3, chosen=first[:2])]), np.sort(Y[first[2:]])
    )
    assert_array_equal(len(X) - 1 - kpg.suggest_keypoints(1e3 * X[::-1], 5), first)
    with pytest.raises(ValueError, match="budget=4 is more than the 3 distinct"):
        kpg.suggest_keypoints(np.repeat(X[:3], 5, axis=0), 4)


def audit_of_five_wrong_pairs(seed):
    rng = np.random.default_rng(seed)
    Xs = rng.normal(size=(200, 6))
    K = [(k, 100 + k if k < 5 else k) for k in range(25)]
    return kpg.audit_keypoints(Xs, np.tanh(Xs @ rng.normal(size=(6, 30)) / 3), K)


ONE_IS_MISSED = pytest.mark.xfail(strict=True, reason="a wrong pair ranks behind a right one")


@pytest.mark.parametrize("seed", [0, 1, pytest.param(2, marks=ONE_IS_MISSED)])
def test_the_audit_finds_a_corrupted_fifth(seed):
    assert set(np.argsort(audit_of_five_wrong_pairs(seed))[-5:]) == set(range(5))


@pytest.mark.parametrize("seed", range(3))
def test_the_audit_ranks_wrong_pairs_high(seed):
    assert roc_auc_score(np.arange(25) < 5, audit_of_five_wrong_pairs(seed)) > 0.95


def test_foscttm_by_definition(rng):
    A = rng.normal(size=(300, 2))
    B = A + rng.normal(size=A.shape)
    C = cdist(A, B)
    closer = (np.diag(C) > C).sum() + (np.diag(C)[:, None] > C).sum()
    assert_allclose(metrics.foscttm(A, B), closer / (2 * 300 * 299))
    assert metrics.foscttm(0 * A, 0 * B) == 0.5


def test_open_set_scores_are_recalls(rng):
    truth, predicted = rng.integers(-1, 3, (2, 200))
    recalls = recall_score(truth, predicted, average=None)
    known, unknown = recalls[1:].mean(), recalls[0]
    expected = known, unknown, 2 / (1 / known + 1 / unknown)
    assert_allclose(metrics.open_set_scores(truth, predicted), expected)
    with pytest.raises(ValueError, match="unknown_label"):
        metrics.open_set_scores(truth + 1, predicted)


def test_matching_accuracy_goes_through_the_barycentre():
    P = [[0.5, 0, 0.5], [1, 0, 0], [0, 0, 0]]
    assert metrics.matching_accuracy(P, [[0], [1], [2]], [1, 1, 0], [0, 1, 0]) == 0.5


def test_held_out_keypoints_tell_good_parameters_from_bad(rng):
    Xs, K = rng.normal(size=(100, 4)), [(k, k) for k in range(15)]
    good, bad = (
        metrics.holdout_error(kpg.KeypointTransport(reg=reg), Xs, Xs[:, ::-1], K, cv=3)
        for reg in ("auto", 1e6)
    )
    assert good < 0.05 and bad > 0.25
