"""`match` between tables of points: which partners it finds, and what it makes of them."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from cases import lines_after_ctrl_c
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from views import encoded, on_lists, populations

import pot_kpg as kpg
from pot_kpg.matching.scores._features import FeatureScore
from pot_kpg.metrics import foscttm

D = encoded(np.random.default_rng(0))


@pytest.fixture(scope="module")
def found():
    return kpg.match(D.source, D.target, D.K)


def test_a_few_pairs_give_the_other_partners(found):
    assert D.accuracy(found) > 0.98 and found.reliable
    assert np.mean(found.T.partner == D.truth.argsort()) > 0.98
    assert min(found.overlap + found.coverage) > 0.95 and found.keypoint_trust.min() > 0.9


def test_candidate_lists_find_them_too(monkeypatch):
    on_lists(monkeypatch)
    assert D.accuracy(kpg.match(D.source, D.target, D.K)) > 0.98


@pytest.mark.parametrize("features", [2, 3, 40, 1500])
def test_a_shuffled_copy_is_matched_whole(rng, features):
    X, truth = rng.random((250, features)), rng.permutation(250)
    found = kpg.match(X, X[truth.argsort()], list(enumerate(truth[:5])))
    assert_array_equal(found.partner, truth)
    assert found.confidence.min() > 0.9


def test_a_crop_matches_its_whole(rng):
    whole = rng.random((400, 3))
    rows = np.flatnonzero(whole[:, 0] + whole[:, 1] < 0.8)
    part = 7 * whole[rows] @ np.linalg.qr(rng.normal(size=(5, 3)))[0].T
    found = kpg.match(part, whole, list(enumerate(rows[:6])))
    assert_array_equal(found.partner, rows)
    assert_allclose(found.overlap, (1, len(rows) / 400), atol=0.03)


def frozen(X):
    X = np.asfortranarray(X)
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        frozen,
        scipy.sparse.coo_matrix,
        lambda X: X.astype(np.float32),
        lambda X: (1e6 * X).astype(int),
        lambda X: 1e-30 * X,
        lambda X: 1e30 * (X + 50),
        lambda X: torch.tensor(X, requires_grad=True),
    ],
    ids=["list", "read-only", "sparse", "float32", "integers", "tiny", "huge", "tensor"],
)
def test_containers_and_units_change_nothing(found, hold):
    again = kpg.match(hold(D.source), hold(D.target), D.K)
    assert_array_equal(again.partner, found.partner)
    assert_allclose(again.confidence, found.confidence, atol=0.02)


def test_the_order_of_the_rows_changes_nothing(found, rng):
    i, j = rng.permutation(300), rng.permutation(300)
    K = np.c_[i.argsort()[D.K[:, 0]], j.argsort()[D.K[:, 1]]]
    again = kpg.match(D.source[i], D.target[j], K)
    assert_array_equal(j[again.partner], found.partner[i])
    assert_allclose(again.confidence, found.confidence[i], atol=1e-3)


def test_a_seed_gives_the_same_result_and_leaves_the_global_state_alone(found):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert pickle.dumps(kpg.match(D.source, D.target, D.K)) == pickle.dumps(
        kpg.match(D.source, D.target, D.K)
    )
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_identical_rows_share_their_probability():
    found = kpg.match(D.source, np.vstack([D.target, D.target[D.truth[:20]]]), D.K)
    indices, probabilities = found.candidates(2)
    assert_array_equal(indices[:20], np.c_[D.truth[:20], 300 + np.arange(20)])
    assert_allclose(probabilities[:20], 0.5, atol=0.1)


def test_an_item_may_stand_in_several_pairs():
    i, j = D.K[0]
    twin = D.target[j] + 1e-3 * D.target.std(0)
    found = kpg.match(D.source, np.vstack([D.target, twin]), [*D.K, (i, 300)])
    assert D.accuracy(found) > 0.98 and set(found.candidates(2)[0][i]) == {j, 300}


def test_labels_alone_are_evidence(rng):
    views, ys, yt = populations(rng, [60] * 4, [60] * 4)
    few = np.where(np.isin(np.arange(240), views.K[:, 1]), yt, -1)
    found = kpg.match(views.source, views.target, labels=(ys, few))
    assert np.mean(found.transfer_labels(ys)[0] == yt) > 0.95 and found.reliable


def test_weak_common_features_alone_are_evidence(rng):
    shared = D.source[:, :8] + 0.7 * D.source.std() * rng.normal(size=(300, 8))
    ours, theirs = D.source[:, :8], shared[D.truth.argsort()]
    assert np.mean(cdist(ours, theirs).argmin(1) == D.truth) < 0.5
    assert D.accuracy(kpg.match(D.source, D.target, common=(ours, theirs))) > 0.95


def test_candidates_are_ranked_distinct_and_padded(found):
    indices, probabilities = found.candidates(100)
    assert_array_equal(indices[:, 0], found.partner)
    assert_array_equal(probabilities[:, 0], found.confidence)
    assert (np.diff(probabilities) <= 1e-12).all() and probabilities.sum(1).max() < 1 + 1e-6
    assert (indices == -1).any() and not probabilities[indices == -1].any()
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in indices)


def test_the_plan_holds_the_partners(found):
    assert found.plan.shape == (300, 300) and found.plan.sum() == pytest.approx(1)
    assert found.plan[np.arange(300), D.truth].sum() > 0.95
    assert_allclose(found.T.plan.toarray(), found.plan.toarray().T)
    assert_allclose(kpg.barycentric_map(found, D.target), kpg.barycentric_map(found.plan, D.target))


def test_values_are_carried_to_the_partners(found):
    values = np.arange(300)
    copied = found.transfer(values, nearest=True)
    assert copied.dtype == values.dtype and np.mean(copied == D.truth.argsort()) > 0.98
    assert np.median(np.abs(found.transfer(values) - D.truth.argsort())) < 0.5


@pytest.mark.parametrize("nearest", [False, True])
def test_nan_among_values_is_skipped(found, nearest):
    values = np.c_[np.where(np.arange(300) % 3, 2.0, np.nan), np.ones(300)]
    assert_allclose(found.transfer(values, nearest), np.tile([2, 1], (300, 1)))


def test_the_map_serves_new_rows():
    new, kept, shares = np.arange(100), np.arange(100, 400), []
    for rng in map(np.random.default_rng, range(5)):
        D = encoded(rng, 400)
        found = kpg.match(D.source[kept], D.target[D.truth[kept]], [(i, i) for i in range(12)])
        W, b = found.affine_map()
        images = found.transform(D.source[new]), D.source[new] @ W + b
        shares.append([np.mean(cdist(X, D.target).argmin(1) == D.truth[new]) for X in images])
    transformed, affine = np.transpose(shares)
    assert transformed.mean() > 0.8 and affine.min() > 0.9


def test_the_map_is_continuous_and_the_same_row_by_row(found):
    def longest_step(count):
        images = found.transform(np.linspace(D.source[0], D.source[1], count))
        return np.linalg.norm(np.diff(images, axis=0), axis=1).max()

    assert longest_step(4000) < longest_step(400) / 5
    assert_allclose(found.transform(D.source[3:4] + 0.1), found.transform(D.source + 0.1)[3:4])


def test_the_affine_map_of_an_affine_copy_is_that_map(rng):
    X, A = rng.normal(size=(200, 4)), rng.normal(size=(4, 6))
    W, b = kpg.match(X, X @ A + 3, [(i, i) for i in range(10)]).affine_map()
    assert_allclose(W, A, atol=1e-8)
    assert_allclose(b, 3, atol=1e-8)


def test_the_embedding_puts_partners_together(found):
    Zs, Zt = found.embed()
    assert Zs.shape == Zt.shape == (300, 20) and foscttm(Zs, Zt[D.truth]) < 0.005
    assert found.embed(100)[0].shape == (300, 100)


def test_the_embedding_mixes_the_sides_but_not_the_classes(rng):
    views, ys, yt = populations(rng, [60] * 4, [60] * 4)
    Z = np.vstack(kpg.match(views.source, views.target, views.K).embed())
    nearest, y = cdist(Z, Z).argsort(1)[:, 1:16], np.append(ys, yt)
    assert np.mean((nearest < 240) != (np.arange(480) < 240)[:, None]) > 0.35
    assert np.mean(y[nearest] == y[:, None]) > 0.95


def test_a_pickle_gives_the_same_answers(found):
    again = pickle.loads(pickle.dumps(found))
    assert repr(again) == repr(found)
    assert_array_equal(again.candidates(5), found.candidates(5))
    assert_array_equal(again.transform(D.source + 0.1), found.transform(D.source + 0.1))


def test_the_pickle_of_2500_cells_a_side_is_small(rng, monkeypatch):
    views, _, _ = populations(rng, [500] * 5, [500] * 5)
    Xs, Xt = (X @ rng.normal(size=(X.shape[1], 50)) for X in views[:2])
    # The smooth plan has the most entries, and the search for a finer one would take half a minute.
    monkeypatch.setattr(FeatureScore, "applies", lambda *_: False)
    found = kpg.match(*(X + rng.normal(size=X.shape) for X in (Xs, Xt)), views.K)
    found.embed()
    assert len(pickle.dumps(found)) < 1e7


def test_the_result_shares_no_memory_with_the_caller():
    source, K = D.source.copy(), D.K.copy()
    found = kpg.match(source, D.target, K)
    before = pickle.dumps(found)
    for array in (source, K, found.partner, found.confidence, found.keypoint_trust):
        array[:] = 0
    assert pickle.dumps(found) == before and D.accuracy(found) > 0.98


def test_only_verbose_prints(capsys):
    kpg.match(D.source, D.target, D.K)
    assert capsys.readouterr() == ("", "")
    kpg.match(D.source, D.target, D.K, verbose=True)
    assert "round" in "".join(capsys.readouterr())


def test_ctrl_c_stops_it(rng):
    source, target = rng.normal(size=(2, 1000, 30))
    assert lines_after_ctrl_c(lambda: kpg.match(source, target, D.K, verbose=True)) <= 1


@pytest.mark.filterwarnings("ignore:The match is not reliable")
@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 30), (2, 2), (3, 40), (40, 3), (8, 8)])
def test_tiny_sides_get_an_answer(rng, m, n):
    found = kpg.match(rng.normal(size=(m, 3)), rng.normal(size=(n, 5)), [(0, 0)])
    assert found.partner.shape == (m,) and set(found.partner) <= set(range(n))
    assert (
        np.isfinite(found.transform(np.ones((1, 3)))).all() and np.isfinite(found.embed()[0]).all()
    )


NAN = np.where(np.arange(300)[:, None] == 7, np.nan, D.source)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"K": (), "labels": (np.zeros(300, int), np.ones(300, int))}, "no class is on both"),
        ({"source": NAN}, r"source.*\[7, 0\].*NaN"),
        ({"target": np.zeros((0, 3))}, "target"),
        ({"target": np.ones((300, 3))}, "rows of target are all the same"),
        ({"target": kpg.Graph(np.eye(300))}, "two of a kind"),
        ({"K": [(0, 300)]}, "target position 300.*out of the range"),
        ({"K": [(-1, 0)]}, "source position -1"),
        ({"K": [(0.5, 1)]}, "0.5.*whole numbers"),
        ({"K": [0, 1, 2]}, r"K must hold \(source, target\) pairs"),
        ({"exclude": D.K[:1]}, "in both K and exclude"),
        ({"source": (D.source, D.K)}, "pass Mesh"),
        ({"labels": ("type", "type")}, "labels names 'type'.*no AnnData"),
        ({"by": "index"}, "by"),
        ({"labels": np.zeros(300)}, r"labels must be the pair \(ys, yt\)"),
        ({"labels": ([0, 1], [0, 1])}, r"labels\[0\].*300"),
        ({"common": (D.source, D.target)}, "same features"),
        ({"common": (D.source, D.source[:5])}, r"common\[1\] must have a row for each"),
    ],
)
def test_impossible_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        kpg.match(**{"source": D.source, "target": D.target, "K": D.K} | changes)


def test_too_many_points_are_refused(rng, monkeypatch):
    X = rng.random((250_000, 2))
    with pytest.raises(kpg.TooLargeError, match="a few pairs"):
        kpg.match(X, X)
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.1")
    with pytest.raises(kpg.TooLargeError, match="fewer rows"):
        kpg.match(X[:20_000], X[:20_000], D.K)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda found: found.candidates(101), "1 to 100"),
        (lambda found: found.to_frame(top=101), "top.*1 to 100"),
        (lambda found: found.to_frame(top=2, one_to_one=True), "top must be 1"),
        (lambda found: found.transform(D.target), "24 features, but the source has 16"),
        (lambda found: found.transfer(np.ones(5)), "300"),
        (lambda found: found.transfer(np.ones(5), nearest=True), "300"),
        (lambda found: found.transfer_labels(np.full(300, -1)), "label"),
        (lambda found: found.suggest(300), "more than"),
        (lambda found: found.embed(0), "n_components"),
    ],
)
def test_impossible_questions_are_refused(found, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(found)


def test_a_block_of_empty_rows_leaves_the_others_sure():
    X, Y, empty = D.source.copy(), D.target.copy(), np.setdiff1d(np.arange(300), D.K[:, 0])[:80]
    X[empty], Y[D.truth[empty]] = 0, 0
    found = kpg.match(X, Y, D.K)
    sure = found.confidence > 0.9
    assert sure.sum() > 200 and not sure[empty].any() and (found.partner == D.truth)[sure].all()


def test_wild_rows_with_partners_do_not_rule_a_motion(rng):
    X, turn = rng.normal(size=(300, 8)), np.linalg.qr(rng.normal(size=(8, 8)))[0]
    turn[0] *= np.linalg.det(turn)
    Y = X @ turn
    X[-3:] *= 300
    W, b = kpg.match(X, Y, [(i, i) for i in range(12)]).affine_map("similarity")
    assert_allclose(np.vstack([W, b]), np.vstack([turn, 0 * b]), atol=1e-6)
