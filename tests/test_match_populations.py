"""`match` where only neighbourhoods can be told apart, and the transfer of labels."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsClassifier
from views import populations, view

import pot_kpg as kpg
from pot_kpg.geometry._points import Points
from pot_kpg.matching import _request
from pot_kpg.matching._labels import class_probabilities
from pot_kpg.matching._side import Side
from pot_kpg.matching.scores._populations import PopulationScore
from pot_kpg.metrics import foscttm


@pytest.fixture
def one_score(monkeypatch):
    """The finer scores lose on populations, and take most of the time."""
    monkeypatch.setitem(_request._SCORES, Points, ("a table of points", [PopulationScore]))


def few_labels(y, per_class):
    kept = np.concatenate([np.flatnonzero(y == c)[:per_class] for c in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), kept), y, -1)


def trajectory(rng, n=200):
    """Two noisy views of the same cells along a curve, with ten pairs."""
    Z = np.cos(np.pi * np.outer(rng.random(n), range(1, 5))) / range(1, 5)
    return view(Z, 12, 0.5, rng), view(Z, 16, 0.5, rng), [(i, i) for i in range(10)]


@pytest.mark.parametrize(
    "sizes", [[80] * 4, [150, 15, 150, 15], [100, 100, 100, 0]], ids=["same", "skewed", "absent"]
)
def test_labels_arrive_whatever_the_proportions(rng, sizes, one_score):
    D, ys, yt = populations(rng, [80] * 4, sizes)
    found = kpg.match(D.source, D.target, D.K)
    labels, confidence = found.transfer_labels(ys)
    assert np.mean(labels == yt) > 0.97 and found.reliable
    assert confidence.mean() == pytest.approx(np.mean(labels == yt), abs=0.07)
    assert_allclose(found.coverage, (np.mean(np.isin(ys, yt)), 1), atol=0.07)
    assert max(found.overlap) < 0.1
    assert np.delete(found.confidence, D.K[:, 0]).max() < 0.2


@pytest.mark.parametrize(
    "sizes", [([100, 100, 100, 0], [80] * 4), ([200, 60, 30, 0], [20, 80, 120, 60])], ids=str
)
def test_a_population_that_the_source_lacks_gets_no_confident_label_or_value(rng, sizes, one_score):
    D, ys, yt = populations(rng, *sizes)
    found = kpg.match(D.source, D.target, D.K)
    confidence, values = found.transfer_labels(ys)[1], found.transfer(ys * 1.0)
    assert confidence[yt == 3].mean() < 0.3 and confidence[yt < 3].mean() > 0.9
    assert np.isnan(values[yt == 3]).mean() > 0.5 and not np.isnan(values[yt < 3]).any()


def test_pairs_between_unlike_populations_are_found(one_score):
    wrong, set_aside = [0, 4, 8], []
    for rng in map(np.random.default_rng, range(4)):
        D, ys, yt = populations(rng, [80] * 4, [80] * 4, per_class=4)
        K = D.K.copy()
        K[wrong, 1] = [np.flatnonzero(yt == c)[-1] for c in (1, 2, 3)]
        found = kpg.match(D.source, D.target, K)
        assert np.delete(found.keypoint_trust, wrong).min() > 0.8
        assert np.mean(found.transfer_labels(ys)[0] == yt) > 0.97
        set_aside.append(found.keypoint_trust[wrong] < 0.5)
    assert np.mean(set_aside) > 0.5


def test_a_class_that_the_evidence_lacks_does_not_take_its_neighbours_cells(rng, one_score):
    """Source classes 0 and 3 lie on each other, and the target has only class 0."""
    D, ys, yt = populations(rng, [200, 80, 80], [120, 60, 60])
    ys[np.flatnonzero(ys == 0)[80:]] = 3
    few = np.where(np.isin(np.arange(len(yt)), D.K[:, 1]), yt, -1)
    for evidence in ({"K": D.K}, {"labels": (ys, few)}):
        labels, _ = kpg.match(D.source, D.target, **evidence).transfer_labels(ys)
        assert np.mean(labels == yt) > 0.97


def test_the_finer_scores_leave_populations_alone(rng):
    D, ys, yt = populations(rng, [50] * 4, [90, 15, 90, 15])
    found = kpg.match(D.source, D.target, D.K)
    assert np.mean(found.transfer_labels(ys)[0] == yt) > 0.97 and max(found.overlap) < 0.2


def test_equal_sizes_place_a_population_without_evidence(rng, one_score):
    D, ys, yt = populations(rng, [60] * 5, [60] * 5)
    found = kpg.match(D.source, D.target, D.K[:-3])
    assert np.mean(found.transfer(np.eye(5)[ys]).argmax(1) == yt) > 0.9
    assert min(found.coverage) > 0.9


def test_one_label_for_each_class_is_enough(rng, one_score):
    D, ys, yt = populations(rng, [40] * 7, [40] * 7)
    found = kpg.match(D.source, D.target, labels=(ys, few_labels(yt, 1)))
    labels, confidence = found.transfer_labels(ys)
    assert found.reliable and np.mean(labels == yt) > 0.97 and confidence.mean() > 0.85


def test_few_labels_on_both_sides_reach_all_items(rng, one_score):
    D, ys, yt = populations(rng, [80, 80, 30, 30], [30, 80, 30, 80])
    known = few_labels(ys, 3), few_labels(yt, 3)
    labels, _ = kpg.match(D.source, D.target, labels=known).transfer_labels(known[0])
    assert np.mean(labels == yt) > 0.97


def test_labels_keep_up_with_the_nearest_labelled_row_along_a_continuum(one_score):
    gains = []
    for rng in map(np.random.default_rng, range(3)):
        times = rng.beta(1, 2, 200), rng.beta(2, 1, 200)
        source, target = (view(np.c_[t, np.sin(4 * t)], 12, 0.2, rng) for t in times)
        ys, yt = ((4 * t).astype(int) for t in times)
        few = few_labels(yt, 3)
        labels, _ = kpg.match(source, target, labels=(ys, few)).transfer_labels(ys)
        nearest = KNeighborsClassifier(1).fit(target[few >= 0], few[few >= 0]).predict(target)
        gains.append(np.mean(labels == yt) - np.mean(nearest == yt))
    assert np.mean(gains) > -0.02


def test_a_class_of_the_target_alone_lowers_the_confidence_around_it(rng, one_score):
    centres = 4 * rng.normal(size=(4, 8))
    centres[3] = centres[0] + 3.5 * np.eye(8)[0]
    ys, yt = np.arange(210) % 3, np.arange(280) % 4
    source, target = (centres[y] + rng.normal(size=(len(y), 8)) for y in (ys, yt))
    _, confidence = kpg.match(source, target, labels=(ys, few_labels(yt, 8))).transfer_labels(ys)
    assert confidence[yt == 3].mean() < 0.3 and confidence[yt < 3].mean() > 0.8


def test_confidence_among_cells_is_small_but_graded(rng, one_score):
    found = kpg.match(*trajectory(rng))
    confidence, right = found.confidence[10:], (found.partner == np.arange(200))[10:]
    assert 0 < confidence.min() < confidence.max() / 2 and max(found.overlap) < 0.2
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.06)


def test_common_features_that_are_noise_do_no_harm(rng, one_score):
    source, target, K = trajectory(rng)
    plain, noisy = (
        foscttm(kpg.match(source, target, K, common=common).transform(source), target)
        for common in (None, tuple(rng.normal(size=(2, 200, 30))))
    )
    assert noisy < 1.05 * plain


def test_many_pairs_are_pooled_in_the_guide(rng, one_score):
    D, ys, yt = populations(rng, [100, 100, 40], [40, 100, 100], per_class=30)
    found = kpg.match(D.source, D.target, D.K)
    assert found.reliable and np.mean(found.transfer_labels(ys)[0] == yt) > 0.97


def chain(present, n=60):
    links = scipy.sparse.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]).tocsr()
    present = np.full(n, float(present))
    return Side(np.arange(n), np.ones(n), links, present, present, np.ones(n))


def test_labels_follow_sure_partners_whatever_their_neighbours_have(rng):
    Y, plan = np.eye(3)[rng.integers(3, size=60)], scipy.sparse.eye_array(60, format="csr")
    assert_allclose(class_probabilities(plan, chain(1), chain(1), Y), Y)


def test_neighbours_tell_a_class_only_if_classes_follow_the_links(rng):
    plan, target = scipy.sparse.eye_array(60, format="csr"), chain(0)
    in_runs, mixed = np.arange(60) // 30, rng.permutation(60) // 30
    assert np.median(class_probabilities(plan, chain(0), target, np.eye(2)[in_runs]).max(1)) > 0.9
    assert np.median(class_probabilities(plan, chain(0), target, np.eye(2)[mixed]).max(1)) < 0.75


def test_the_evidence_overrules_a_plan_that_has_mistaken_a_population():
    """The plan sends nearly all of the target to class 0, but a third of it has labels of 1."""
    y, rows = np.arange(60) // 40, np.arange(60)
    anchored = np.isin(rows, [5, 20, 35, 45, 50, 55])
    right = scipy.sparse.diags_array(np.where(anchored, 1, 0.2))
    wrong = scipy.sparse.csr_array((0.8 * ~anchored, (rows % 40, rows)), (60, 60))
    target = replace(chain(0), anchored=anchored)
    found = class_probabilities(right + wrong, chain(0), target, np.eye(2)[y])
    assert np.mean(found.argmax(1) == y) > 0.9
