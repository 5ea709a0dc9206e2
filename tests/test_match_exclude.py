"""An excluded pair is in no answer, even where the plan holds all its mass there."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay

import pot_kpg as kpg
from pot_kpg.matching._evidence import Evidence

N = 40
X, K = np.random.default_rng(0).random((N, 3)), [(i, i) for i in range(8)]
TWICE = np.r_[X, X[[20]]]  # rows 20 and N are identical


def excluding(found, pairs):
    """As if the solve had not known of them."""
    return replace(found, _excluded=np.array(pairs))


def assert_holds(found, pairs):
    for one, excluded in ((found, pairs), (found.T, [pair[::-1] for pair in pairs])):
        rows, plan = np.arange(len(one.partner)), one.plan.toarray()
        indices, probabilities = one.candidates(100)
        assert (probabilities.sum(1) < 1 + 1e-6).all()
        for i, j in excluded:
            assert j not in indices[i] and one.partner[i] != j and plan[i, j] == 0
            assert not one.transfer(1.0 * (rows == i))[j] > 0
            assert np.isnan(one.transfer({i: 1.0})[j])
            assert one.transfer(rows, nearest=True).tolist()[j] != i
            assert one.transfer({i: "only"}, nearest=True).tolist()[j] is None
            for table in (one.to_frame(top=3), one.to_frame(one_to_one=True)):
                assert not ((table.source == i) & (table.target == j)).any()


@pytest.fixture(scope="module")
def twins():
    return kpg.match(X, TWICE, K)


@pytest.mark.parametrize("solved", [False, True])
def test_no_unrelated_row_takes_the_place_of_identical_ones(twins, solved):
    pairs = [(20, 20), (20, N)]
    found = kpg.match(X, TWICE, K, exclude=pairs) if solved else excluding(twins, pairs)
    assert_holds(pickle.loads(pickle.dumps(found)), pairs)
    assert found.candidates(5)[1][20].max() < 0.1 and found.T.confidence[[20, N]].max() < 0.1
    assert 20 not in found.to_frame(one_to_one=True).source.values
    assert found.transfer_labels(np.arange(N))[1][[20, N]].max() < 0.9
    assert_allclose(found.affine_map()[0], np.eye(3), atol=1e-6)


def test_the_identical_row_that_is_left_is_the_partner():
    found = kpg.match(X, TWICE, K, exclude=[(20, 20)])
    assert_holds(found, [(20, 20)])
    assert found.partner[20] == N and found.candidates(2)[1][20, 1] < 0.01
    assert found.transfer(np.arange(N))[N] == pytest.approx(20, abs=0.01)
    assert found.T.confidence[20] < 0.01 < 0.4 < found.T.confidence[N]
    assert found.to_frame(one_to_one=True).set_index("source").target[20] == N


def test_the_last_of_many_identical_rows_is_found():
    found = kpg.match(X, np.r_[X, X[[20] * 120]], K)
    pairs = [(20, j) for j in (20, *range(N, N + 119))]
    assert excluding(found, pairs).partner[20] == N + 119


def test_other_items_keep_their_answers(twins):
    found, others = excluding(twins, [(20, 20), (30, 30)]), np.r_[:20, 21:30, 31:N]
    assert_array_equal(found.partner[others], twins.partner[others])
    assert_allclose(found.confidence[others], twins.confidence[others])
    assert_allclose(found.transfer(X)[others], twins.transfer(X)[others], atol=1e-3)


def test_the_embedding_does_not_draw_an_excluded_pair_together(twins):
    plan = twins._plan.tolil()
    plan[twins._source.node_of[30], twins._target.node_of[30]] = 0
    expected = replace(twins, _plan=scipy.sparse.csr_array(plan)).embed(2)
    assert_allclose(excluding(twins, [(30, 30)]).embed(2)[0], expected[0], atol=1e-9)


def test_an_item_that_the_plan_does_not_reach(twins):
    reached = scipy.sparse.diags_array(1.0 * (np.arange(N) != twins._source.node_of[30]))
    found = replace(twins, _plan=scipy.sparse.csr_array(reached @ twins._plan))
    pairs = [(30, int(found.partner[30])), (int(found.T.partner[30]), 30)]
    assert_holds(excluding(found, pairs), pairs)


def test_an_item_whose_pairs_are_all_excluded_has_no_partner(twins):
    found = excluding(twins, [(30, j) for j in range(N + 1)])
    assert (found.partner[30], found.confidence[30]) == (-1, 0)
    assert 30 not in found.to_frame().source.values
    assert_array_equal(found.T.transfer(np.arange(N + 1), nearest=True).mask, np.arange(N) == 30)


@pytest.mark.parametrize("kind", ["graph", "mesh"])
def test_between_graphs_and_meshes(kind):
    faces = Delaunay(X[:, :2]).simplices
    edges = scipy.sparse.csr_array((np.ones(len(faces)), faces[:, :2].T), (N, N))
    side = kpg.Graph(edges) if kind == "graph" else kpg.Mesh(X[:, :2], faces)
    pairs = [(20, 20), (30, 30)]
    assert_holds(kpg.match(side, side, K, exclude=pairs), pairs)
    unsolved = excluding(kpg.match(side, side, K), pairs)
    assert_holds(unsolved, pairs)
    assert unsolved.confidence[20] < 0.1 and np.isfinite(unsolved.embed(2)[0]).all()


def test_the_solve_drops_a_pair_of_nodes_whose_items_are_all_excluded():
    excluded = np.array([(0, 0), (0, 1), (1, 0), (1, 0), (1, 2)])
    evidence = Evidence(excluded[:0], excluded, None, None)
    assert evidence.on_nodes(np.arange(2), np.array([0, 0, 1])).excluded.tolist() == [
        [0, 0],
        [1, 1],
    ]
