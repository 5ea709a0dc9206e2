"""The parts of the model under `match`, and the untidy tables that it must take in its stride."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import r2_score
from sklearn.preprocessing import normalize, scale
from views import encoded, populations

import pot_kpg as kpg
from pot_kpg.matching._transport import beliefs
from pot_kpg.matching.scores._relations import Relations

D = encoded(np.random.default_rng(0), 200)
FIRST = [(i, i) for i in range(30)]


def exact_chances(odds):
    """Over all partial matchings."""
    (m, n), chances, total = odds.shape, np.zeros(odds.shape), 0
    for partners in itertools.product(range(-1, n), repeat=m):
        rows = [i for i in range(m) if partners[i] >= 0]
        columns = [partners[i] for i in rows]
        if len(set(columns)) == len(columns):
            total += (weight := odds[rows, columns].prod())
            chances[rows, columns] += weight
    return chances / total


def test_beliefs_are_exact_where_the_candidates_form_no_cycle(rng):
    odds = rng.lognormal(0, 2, (4, 5)) * (np.eye(4, 5) + np.eye(4, 5, 1))
    cost = scipy.sparse.csr_array(odds)
    cost.data = -np.log(cost.data)
    found = beliefs(cost, np.ones(4), np.ones(5), 20)[0]
    assert_allclose(found.toarray(), exact_chances(odds), rtol=1e-5)


def test_a_node_of_identical_items_counts_as_those_items(rng):
    cost, rows = rng.normal(size=(2, 3)), [0, 0, 0, 1]
    pooled = beliefs(scipy.sparse.csr_array(cost), np.array([3.0, 1]), np.ones(3), 200)[0]
    apart = beliefs(scipy.sparse.csr_array(cost[rows]), np.ones(4), np.ones(3), 200)[0].toarray()
    assert_allclose(pooled.toarray(), [apart[:3].sum(0), apart[3]], rtol=1e-5)


def test_the_relations_are_the_gradient_of_gromov_wasserstein_without_the_diagonals(rng):
    relations, plan = (
        Relations([rng.normal(size=(9, 4)), rng.normal(size=(7, 5))]),
        rng.random((9, 7)),
    )
    cost, by_row, by_column = relations.minus_cosines(plan)
    kernels = []
    for Z, mass in ((relations._A, plan.sum(1)), (relations._B, plan.sum(0))):
        Z = Z - mass @ Z / mass.sum()
        kernels.append(Z @ Z.T)
    scales = np.outer(by_row / kernels[0].diagonal(), by_column / kernels[1].diagonal())
    Kx, Ky = (K - np.diag(K.diagonal()) for K in kernels)
    found = plan * np.outer(by_row, by_column) - cost.toarray()
    assert_allclose(found, scales * (Kx @ plan @ Ky), atol=1e-4)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_points_that_share_a_strip_are_matched_there_and_nowhere_else(width, rng):
    X = rng.random((420, width))
    X = X[X[:, 0].argsort()]
    Y = 5 * X @ np.linalg.qr(rng.normal(size=(width, width)))[0] + 2
    found = kpg.match(X[:300], Y[120:], [(i + 120, i) for i in range(5, 180, 25)])
    assert_array_equal(found.partner[120:], np.arange(180))
    assert found.confidence[:120].max() < 0.5 < found.confidence[120:].min()
    assert found.overlap == pytest.approx((0.6, 0.6), abs=0.02)


def test_a_warp_is_followed_between_the_points_too(rng):
    def warped(X):
        return X + 0.07 * np.sin(5 * X[:, ::-1])

    X, new = rng.random((400, 2)), rng.uniform(0.1, 0.9, (100, 2))
    found = kpg.match(X, warped(X), FIRST[:20])
    assert np.mean(found.partner == np.arange(400)) > 0.99
    (W, b), wanted = found.affine_map(), warped(new)
    assert np.abs(found.transform(new) - wanted).mean() < np.abs(new @ W + b - wanted).mean() / 4


@pytest.mark.parametrize("width", [3, 16])
@pytest.mark.parametrize("stray", [-9999, 1e12])
def test_a_stray_value_costs_only_its_row(width, stray):
    source = D.source[:, :width].copy()
    target = D.target if width > 3 else source[D.truth.argsort(), ::-1]
    source[[40, 41], 1] = stray
    assert D.accuracy(kpg.match(source, target, D.K)) > 0.97


def test_rows_that_repeat_on_both_sides_find_a_copy_of_their_partner():
    rows = np.r_[0:200, 0:100]
    found = kpg.match(D.source[rows], D.target[D.truth][rows], FIRST[:12])
    assert np.mean(rows[found.partner] == rows) > 0.97
    assert_allclose(np.median(found.confidence[12:100]), 0.5, atol=0.02)


def test_strangers_with_the_same_few_attributes_are_no_confident_partners(rng):
    people = rng.integers(7, size=(770, 4))
    source, target = (
        np.hstack([np.eye(7)[rng.permutation(7)][column] for column in rows.T])
        for rows in (people[:400], people[np.r_[:30, 400:770]])
    )
    found = kpg.match(source, target, FIRST)
    assert np.sum(found.confidence[30:] >= 0.9) < 5 and found.overlap[0] < 0.3


@pytest.fixture(scope="module")
def tumours():
    """Whether each partner is right between the means and the extremes, and its confidence."""
    X = scale(load_breast_cancer().data)
    order = np.random.default_rng(1).permutation(len(X))
    found = kpg.match(X[:, :10], X[order, 20:], list(enumerate(order.argsort()[:20])))
    return (order[found.partner] == np.arange(len(X)))[20:], found.confidence[20:]


def test_confidence_is_graded_on_real_measurements(tumours):
    right, confidence = tumours
    assert right.mean() > 0.3 and confidence[right].mean() > confidence[~right].mean() + 0.1


@pytest.mark.xfail(strict=True, reason="Partners that barely stand out get 0.31, and 58% are right")
def test_confidence_is_calibrated_on_real_measurements(tumours):
    right, confidence = tumours
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.2)


def test_the_order_and_the_repetition_of_the_pairs_and_the_free_memory_change_nothing(monkeypatch):
    noisy = encoded(np.random.default_rng(1), 200, noise=0.4)
    found = kpg.match(*noisy[:2], noisy.K)
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.05")
    again = kpg.match(*noisy[:2], [*noisy.K[::-1], noisy.K[0]])
    assert_array_equal(again.candidates(3), found.candidates(3))
    assert_array_equal(again.keypoint_trust[-2::-1], found.keypoint_trust)


def test_the_level_and_the_report_agree(rng):
    found = kpg.match(D.source, D.target, D.K)
    assert found.level == found.T.level == "items" and "confident partners" in repr(found)
    cells = populations(rng, [50] * 4, [50] * 4)[0]
    found = kpg.match(*cells[:2], cells.K)
    assert found.level == "neighbourhoods" and "transfer_labels" in repr(found)
    assert "confident" not in repr(found)


def test_a_failed_match_claims_no_overlap_and_vouches_for_no_pair():
    with pytest.warns(UserWarning, match="not reliable"):
        found = kpg.match(D.source, D.target, np.c_[D.K[:, 0], D.truth[:12]])
    assert found.level == "none" and found.keypoint_trust.max() < 0.5
    assert np.isnan([*found.overlap, *found.coverage, found.map_score]).all()
    assert "%" not in repr(found) and "suspect" not in repr(found)


def found_by_cosine(images, wanted):
    return np.mean(cdist(normalize(images), normalize(wanted)).argmin(1) == np.arange(len(images)))


def test_both_maps_serve_new_rows_where_rows_are_as_few_as_features(rng):
    Z = rng.normal(size=(400, 20))
    X, Y = (Z @ rng.normal(size=(20, 200)) + 2 * rng.normal(size=(400, 200)) for _ in range(2))
    found = kpg.match(X[:200], Y[:200], FIRST)
    W, b = found.affine_map()
    for images in (found.transform(X[200:]), X[200:] @ W + b):
        assert found_by_cosine(images, Y[200:]) > 0.95
    assert found.map_score == pytest.approx(
        r2_score(Y[200:], found.transform(X[200:]), multioutput="variance_weighted"), abs=0.05
    )


def test_without_rows_in_common_fitted_rows_are_mapped_as_well_as_new_ones(rng):
    views = encoded(rng, 700, noise=0.1)
    X, Y = views.source, views.target[views.truth]
    found = kpg.match(X[:280], Y[np.r_[:30, 280:530]], FIRST)
    W, b = found.affine_map()
    for mapping in (found.transform, lambda rows: rows @ W + b):
        fitted, new = (found_by_cosine(mapping(X[k : k + 150]), Y[k : k + 150]) for k in (30, 530))
        assert min(fitted, new) > 0.8


def test_transform_takes_one_row_in_any_container():
    source = pd.DataFrame(D.source).add_prefix("x")
    found = kpg.match(source, D.target, D.K)
    for row in (D.source[3], D.source[3].tolist(), source.iloc[3][::-1]):
        assert_allclose(found.transform(row), found.transform(D.source)[3])


def test_graphs_have_no_map_to_score():
    ring = kpg.Graph(np.roll(np.eye(6), 1, axis=0))
    assert np.isnan(kpg.match(ring, ring, [(0, 0)]).map_score)


@pytest.mark.parametrize("seed", range(3))
def test_tables_that_share_only_the_given_rows_get_no_further_partners(seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 100, 5))
    target[:10] = source[:10]
    assert np.sum(kpg.match(source, target, FIRST[:10]).confidence[10:] >= 0.9) <= 2


def test_common_features_alone_invent_no_partners(rng):
    source, target = rng.normal(size=(2, 150, 6))
    with warnings.catch_warnings(action="ignore"):
        found = kpg.match(source, target, common=(source[:, :3], target[:, :3]))
    assert np.sum(found.confidence >= 0.9) <= 2


def test_a_common_feature_that_one_item_has_does_no_harm():
    known = np.where(np.arange(200) == D.K[0, 1], 1.0, np.nan)
    assert D.accuracy(kpg.match(D.source, D.target, D.K, common=(D.source[:, 0], known))) > 0.97
