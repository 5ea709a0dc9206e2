"""`match` on samples and through an index, with the sizes at which it does so lowered."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg
from pot_kpg.costs import _search
from pot_kpg.geometry import _reading
from pot_kpg.matching import _judge, _large, _lookup
from pot_kpg.matching.scores import _graphs, _tables

N = 2500


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        limits = {"_ALL_PAIRS": 10**6, "_SAMPLE": 400, "_DENSE_SCAN": 2000}
        for name, value in limits.items():
            patch.setattr(_large, name, value)
        patch.setattr(_lookup, "_START", 500)
        patch.setattr(_lookup, "_MAPPED", 1000)
        patch.setattr(_tables, "_BATCH", 1200)
        patch.setattr(_reading, "_LONG", 1000)
        patch.setattr(_search, "_FEWEST_QUERIES", 2000)
        patch.setattr(_search, "_FEWEST_ROWS", 2000)
        yield


def tables(shared=N, m=N, n=N, seed=0, noise=0.03):
    """Two linear views of 12 clusters in 20 dimensions, 20 pairs, and the source's partners."""
    rng = np.random.default_rng(seed)
    total = m + n - shared
    Z = rng.normal(size=(12, 20))[rng.integers(12, size=total)] + rng.normal(size=(total, 20))
    Z /= np.arange(1, 21) ** 0.3
    theirs = rng.permutation(np.arange(total - n, total))
    truth = np.full(total, -1)
    truth[theirs] = np.arange(n)
    X, Y = (
        z @ np.linalg.qr(rng.normal(size=(d, 20)))[0].T + noise * rng.normal(size=(len(z), d))
        for z, d in ((Z[:m], 24), (Z[theirs], 32))
    )
    given = rng.permutation(np.flatnonzero(truth[:m] >= 0))[:20]
    return X, Y, np.c_[given, truth[given]], truth[:m]


X, Y, K, TRUTH = tables()


@pytest.fixture(scope="module")
def found(small_limits):
    return kpg.match(X, Y, np.r_[K, [[7, TRUTH[8]]]], exclude=[(5, TRUTH[5])])


def test_partners_trust_and_exclusions(found):
    assert found._history[0] == "TableScore" and found.level == "items"
    assert np.mean(found.partner == TRUTH) > 0.99 and np.mean(found.confidence > 0.9) > 0.95
    assert np.mean(found.T.partner[TRUTH] == np.arange(N)) > 0.99
    assert_array_equal(found.keypoint_trust > 0.5, np.arange(21) < 20)
    assert found.partner[7] == TRUTH[7] and found.partner[5] != TRUTH[5]


def test_all_that_a_matching_answers_survives_a_pickle(found):
    again = pickle.loads(pickle.dumps(found))
    assert np.mean(again.transfer(np.arange(N), nearest=True)[TRUTH] == np.arange(N)) > 0.99
    W, b = again.affine_map()
    for images in (X @ W + b, again.transform(X)):
        assert np.var(images - Y[TRUTH]) < 0.02 * Y.var(0).mean()
    Zs, Zt = again.embed(5)
    assert np.var(Zs - Zt[TRUTH]) < 0.02 * Zs.var() and again.map_score > 0.98
    assert len(again.to_frame(one_to_one=True)) > 0.98 * N and len(set(again.suggest(3))) == 3


@pytest.mark.parametrize(("shared", "m", "n"), [(1000, N, N), (600, 600, 4000), (600, 4000, 600)])
def test_partial_overlap_and_unequal_sizes(shared, m, n):
    X, Y, K, truth = tables(shared, m, n, seed=1)
    found = kpg.match(X, Y, K)
    right, sure = found.partner == truth, found.confidence > 0.9
    assert right[truth >= 0].mean() > 0.95 and right[sure].mean() > 0.95
    assert_allclose(found.overlap, (shared / m, shared / n), atol=0.1)


def test_tables_without_common_rows_get_a_map_and_no_sure_partner():
    X, Y, K, truth = tables(120, seed=2)
    new = np.setdiff1d(np.flatnonzero(truth >= 0), K[:, 0])
    kept = np.setdiff1d(np.arange(N), new)
    found = kpg.match(X[kept], Y, np.c_[np.searchsorted(kept, K[:, 0]), K[:, 1]])
    assert found.level == "neighbourhoods" and np.sum(found.confidence > 0.9) < 30
    assert np.var(found.transform(X[new]) - Y[truth[new]]) < 0.5 * Y.var(0).mean()


def test_few_cells_against_many_invent_no_partners():
    rng = np.random.default_rng(2)
    centres, ys, yt = (
        2.5 * rng.normal(size=(6, 10)),
        rng.integers(6, size=20_000),
        np.arange(400) % 6,
    )
    Xs, Xt = (
        (centres[y] + rng.normal(size=(len(y), 10))) @ rng.normal(size=(10, 24)) for y in (ys, yt)
    )
    found = kpg.match(Xs, Xt, [(np.flatnonzero(ys == yt[j])[j], j) for j in range(30)])
    assert found.level == "neighbourhoods" and max(found.overlap) < 0.15
    assert np.sum(found.confidence > 0.5) <= 30


def test_repeated_rows_share_their_partners():
    found = kpg.match(np.tile(X, (2, 1)), np.tile(Y, (2, 1)), K)
    assert np.mean(found.partner % N == np.tile(TRUTH, 2)) > 0.99 and min(found.overlap) > 0.95
    assert_allclose(np.median(found.confidence), 0.5, atol=0.02)


@pytest.mark.parametrize("seed", [3, 4])
def test_unrelated_tables_are_not_reliable(seed):
    with pytest.warns(UserWarning, match="not reliable"):
        found = kpg.match(X, tables(seed=seed)[1], K)
    assert found.confidence.max() < 0.5


def test_an_index_that_misses_partners_makes_no_stranger_sure(monkeypatch):
    """Each row of a third of the target is hidden from it."""
    call = _search._Indexed.__call__

    def blind(index, some):
        found, squares = call(_search.replace(index, count=index.count + 10), some)
        return _search._lowest(found, np.where(found % 3, squares, squares + 9), index.count)

    monkeypatch.setattr(_search._Indexed, "__call__", blind)
    monkeypatch.setattr(_search._Indexed, "widened", lambda index, regret: index)
    found = kpg.match(X, Y, K)
    right, sure = found.partner == TRUTH, found.confidence > 0.9
    assert 0.5 < right.mean() < 0.95 and right[sure].mean() > 0.99 and sure.mean() > 0.3


def test_mapped_half_floats_with_anchors_and_repeated_rows(tmp_path):
    rows = np.r_[np.setdiff1d(np.arange(N), K[:, 0]), 30]
    np.save(tmp_path / "old.npy", X[rows].astype(np.float16))
    source = np.load(tmp_path / "old.npy", mmap_mode="r")
    found = kpg.match(source, scipy.sparse.csr_array(Y), anchors=(X[K[:, 0]], Y[K[:, 1]]))
    assert len(found.partner) == len(rows) and np.mean(found.partner == TRUTH[rows]) > 0.99
    assert found.confidence[-1] <= 0.5 and (found.keypoint_trust > 0.5).all()


def test_a_long_table_is_read_without_a_copy():
    rows = np.zeros((200_000, 64), np.float16)
    rows[::2] = 1
    tracemalloc.start()
    _reading.read_domain("source", rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4
    rows[150_000, 3] = np.nan
    with pytest.raises(ValueError, match=r"source\[150000, 3\] is NaN"):
        kpg.match(rows, Y, K)


@pytest.mark.parametrize("noise", [0.03, 0.45])
def test_common_features_find_partners_that_the_tables_alone_may_not(noise):
    X, Y, K, truth = tables(noise=noise)
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(N, 8))
    common = shared[truth], shared + 0.1 * rng.normal(size=(N, 8))
    found = kpg.match(X, Y, K if noise > 0.1 else (), common=common)
    assert found.level == "items" and np.mean(found.partner == truth) > 0.95


def test_an_earlier_match_is_a_start(found):
    again = kpg.match(X, Y, K[:6], start=found)
    assert again.reliable and np.mean(again.partner == TRUTH) > 0.99


@pytest.mark.parametrize("evidence", ["pairs", "labels"])
def test_labels_reach_all_cells_but_those_far_from_the_sample(evidence):
    rng = np.random.default_rng(0)
    ys, yt = rng.choice(4, (2, 6000), p=[0.5, 0.3, 0.15, 0.05])
    Xs, Xt = (3 * rng.normal(size=(4, 15))[y] + rng.normal(size=(6000, 15)) for y in (ys, yt))
    Xt[-1] = 4 * Xt.mean(0) - 3 * Xt[yt == 3].mean(0)
    i, j = (np.hstack([np.flatnonzero(y == c)[:3] for c in range(4)]) for y in (ys, yt))
    known = np.where(np.isin(np.arange(6000), j), yt, -1)
    found = kpg.match(
        Xs, Xt, **({"K": np.c_[i, j]} if evidence == "pairs" else {"labels": (ys, known)})
    )
    labels, confidence = found.transfer_labels(ys)
    assert found.level == "neighbourhoods" and np.mean(labels == yt) > 0.99
    assert np.median(confidence) > 0.8 > confidence[-1]
    assert np.mean(yt[found.partner] == ys) > 0.95 and len(set(found.partner)) > 2000
    assert np.sum(found.confidence > 0.1) <= 12 and max(found.overlap) < 0.02


def test_a_dense_scan_is_matched_more_finely_than_its_sample():
    def relief(P):
        return np.c_[P, np.sin(3 * P[:, 0]) * np.cos(4 * P[:, 1]) / 5]

    rng = np.random.default_rng(0)
    piece, whole = relief(rng.random((8000, 2))), relief(rng.random((1500, 2)) * [2, 1])
    clicked = relief(np.array([[0.1, 0.1], [0.9, 0.1], [0.5, 0.5], [0.1, 0.9], [0.9, 0.9]]))
    found = kpg.match(kpg.Mesh(piece + 3), kpg.Mesh(whole), anchors=(clicked + 3, clicked))
    assert_allclose(found.overlap, (1, 0.5), atol=0.08)
    assert np.linalg.norm(whole[found.partner] - piece, axis=1).mean() < 0.05
    images = found.T.transfer(whole)
    assert np.nanmean(np.linalg.norm(images - piece, axis=1)) < 0.05
    assert len(np.unique(images.round(6), axis=0)) > 7000


def test_a_graph_past_the_work_budget(monkeypatch):
    monkeypatch.setattr(_graphs, "_LEAST_WORK", 2e5)
    monkeypatch.setattr(_judge, "_MOST_NODES", 1000)
    rng, n = np.random.default_rng(0), 5000
    edges, truth = rng.integers(n, size=(5 * n, 2)), rng.permutation(n)
    A, B = (
        kpg.Graph.from_edges(*e[rng.random(len(e)) < 0.9].T, nodes=range(n))
        for e in (edges, truth[edges])
    )
    K = np.c_[np.arange(30), truth[:30]]
    K[0, 1] = truth[99]
    found = kpg.match(A, B, K)
    assert np.mean(found.partner == truth) > 0.995 and np.mean(found.confidence > 0.9) > 0.99
    assert_array_equal(found.keypoint_trust > 0.5, np.arange(30) > 0)


def test_more_than_ten_million_rows_are_refused_at_once():
    rows = np.broadcast_to(np.arange(4, dtype=np.int8), (10**7 + 1, 4))
    with pytest.raises(kpg.TooLargeError, match="10,000,000 a side"):
        kpg.match(rows, Y, K)
