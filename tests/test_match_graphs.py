"""`match` between graphs. The truth is the renumbering that each test draws."""

import pickle
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import pot_kpg as kpg
from pot_kpg.geometry._edges import Edges
from pot_kpg.matching.scores import _graphs, _isomorphism
from pot_kpg.matching.scores._support import _WidestPaths

N = 150


def adjacency(graph):
    return nx.to_numpy_array(graph, weight=None)


def clustered(seed=0, n=N, edges=4):
    return adjacency(nx.powerlaw_cluster_graph(n, edges, 0.4, seed))


def thinned(A, keep, rng):
    kept = rng.random(A.shape) < keep
    return A * (np.triu(kept) + np.triu(kept, 1).T if (A == A.T).all() else kept)


def renumbered(A, truth):
    order = truth.argsort()
    return A[order][:, order]


def samples(A, rng, keep=0.9):
    """Two graphs that each keep some edges of A, and where the first's nodes are in the second."""
    truth = rng.permutation(len(A))
    return thinned(A, keep, rng), renumbered(thinned(A, keep, rng), truth), truth


def pairs(truth, count=10):
    rows = np.linspace(0, len(truth) - 1, count).astype(int)
    return np.c_[rows, truth[rows]]


def match(A, B, *args, **options):
    return kpg.match(kpg.Graph(A), kpg.Graph(B), *args, **options)


def accuracy(found, truth):
    return np.mean(found.partner == truth)


@pytest.fixture(params=["dense", "candidates"])
def route(request, monkeypatch):
    """Takes a small graph along the route of large ones too."""
    if request.param == "candidates":
        monkeypatch.setattr(_graphs, "_DENSE_UP_TO", 0)
        monkeypatch.setattr(_graphs, "_WORK_PER_EDGE", 0)
        monkeypatch.setattr(_graphs, "_LEAST_WORK", 1e5)


def test_ten_pairs_give_the_other_partners(rng, route):
    A, B, truth = samples(clustered(), rng)
    found = match(A, B, pairs(truth))
    assert accuracy(found, truth) > 0.95
    assert accuracy(found.T, truth.argsort()) > 0.95
    assert found.reliable and found.keypoint_trust.min() > 0.5
    assert min(found.overlap + found.coverage) > 0.95
    assert found.plan.sum() == pytest.approx(1)
    assert np.mean(found.transfer(np.arange(N), nearest=True) == truth.argsort()) > 0.95
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).partner, found.partner)


@pytest.mark.parametrize(
    "graph",
    [
        nx.cycle_graph(30),
        nx.grid_2d_graph(6, 6),
        nx.balanced_tree(2, 4),
        nx.petersen_graph(),
        nx.disjoint_union_all([nx.cycle_graph(n) for n in (3, 3, 6, 4, 8)]),
        nx.disjoint_union(nx.karate_club_graph(), nx.empty_graph(5)),
        nx.disjoint_union_all([nx.path_graph(2), nx.complete_graph(4), nx.star_graph(5)] * 3),
    ],
    ids=["cycle", "grid", "tree", "petersen", "cycles", "isolated", "repeated"],
)
def test_a_symmetric_copy_gets_an_isomorphism(graph, rng):
    A, truth = adjacency(graph), rng.permutation(len(graph))
    B = renumbered(A, truth)
    found = match(A, B, [(0, truth[0])])
    assert sorted(found.partner) == list(range(len(A)))
    np.testing.assert_array_equal(B[found.partner][:, found.partner], A)
    assert (found.partner == truth)[found.confidence > 0.9].all()


@pytest.mark.parametrize("given", [0, 995])
def test_the_copy_of_a_path_takes_few_rounds(given, monkeypatch):
    monkeypatch.setattr(_isomorphism.np, "unique", unique := Mock(wraps=np.unique))
    path = scipy.sparse.diags_array([np.ones(1999)] * 2, offsets=[1, -1])
    found = match(path, path, [(given, given)])
    assert accuracy(found, np.arange(2000)) == 1 and unique.call_count < 100


def test_twins_share_their_confidence(rng):
    A, truth = adjacency(nx.star_graph(4)), rng.permutation(5)
    found = match(A, renumbered(A, truth), [(0, truth[0])])
    np.testing.assert_allclose(found.confidence, [1, 0.25, 0.25, 0.25, 0.25])
    indices, probabilities = found.candidates(4)
    np.testing.assert_array_equal(np.sort(indices[1]), np.sort(truth[1:]))
    np.testing.assert_allclose(probabilities[1:], 0.25, rtol=0.01)


def test_weights_tell_apart_the_nodes_of_a_complete_graph(rng):
    W, truth = rng.lognormal(size=(60, 60)), rng.permutation(60)
    A, B = (np.triu(W * rng.lognormal(0, 0.2, W.shape), 1) for _ in range(2))
    found = match(A + A.T, renumbered(B + B.T, truth), pairs(truth, 6))
    assert accuracy(found, truth) > 0.95 and found.reliable


def test_directions_tell_apart_the_nodes_of_a_tournament(rng):
    wins = np.triu(rng.random((60, 60)) < 0.5, 1)
    A, B, truth = samples(1.0 * (wins + np.tril(~wins.T, -1)), rng, keep=0.98)
    found = match(A, B, pairs(truth, 6))
    assert accuracy(found, truth) > 0.95 and found.reliable


def test_a_weighted_directed_graph_matches_its_plain_version(rng, route):
    A, B, truth = samples(clustered(), rng)
    found = match(np.triu(A) * rng.random(A.shape) + np.eye(N), B, pairs(truth))
    assert accuracy(found, truth) > 0.9


def test_components_and_isolated_nodes(rng, route):
    parts = [clustered(1, 80), clustered(2, 70), np.zeros((10, 10))]
    A, B, truth = samples(scipy.sparse.block_diag(parts).toarray(), rng)
    found = match(A, B, pairs(truth[:N], 16))
    assert np.mean((found.partner == truth)[:N]) > 0.9
    assert found.confidence[N:].max() < 0.3
    assert found.partner.min() >= 0


def test_common_features_alone(rng, route):
    A, B, truth = samples(clustered(), rng)
    Fs, Ft = rng.normal(size=(N, 4)) + 0.5 * rng.normal(size=(2, N, 4))
    assert np.mean(((Fs[:, None] - Ft) ** 2).sum(2).argmin(1) == np.arange(N)) < 0.4
    found = match(A, B, common=(Fs, Ft[truth.argsort()]))
    assert accuracy(found, truth) > 0.9 and found.reliable


def test_common_features_match_isolated_nodes(rng):
    A, B, truth = samples(np.pad(clustered(), (0, 20)), rng)
    Fs, Ft = rng.normal(size=(N + 20, 8)) + 0.05 * rng.normal(size=(2, N + 20, 8))
    found = match(A, B, pairs(truth), common=(Fs, Ft[truth.argsort()]))
    assert np.mean((found.partner == truth)[N:]) > 0.9


@pytest.mark.parametrize("feature", [np.ones, np.random.default_rng(1).random])
def test_useless_features_do_no_harm(feature, rng):
    A, B, truth = samples(clustered(), rng)
    found = match(A, B, pairs(truth), common=(feature(N), feature(N)))
    assert accuracy(found, truth) > 0.95


def test_labels_alone(rng, route):
    A, B, truth = samples(clustered(), rng)
    ys = np.where(rng.random(N) < 0.7, rng.integers(12, size=N), -1)
    found = match(A, B, labels=(ys, ys[truth.argsort()]))
    assert accuracy(found, truth) > 0.9 and found.reliable


def test_networkx_graphs_go_by_name(rng):
    A, B, truth = samples(clustered(), rng)
    source = nx.relabel_nodes(nx.from_numpy_array(A), "s{}".format)
    target = nx.relabel_nodes(nx.from_numpy_array(B, create_using=nx.MultiGraph), lambda j: (j, 0))
    table = kpg.match(source, target, {f"s{i}": (j, 0) for i, j in pairs(truth)}).to_frame()
    assert list(table.source) == list(source) and table.given.sum() == 10
    assert [j for j, _ in table.target] == list(match(A, B, pairs(truth)).partner)
    with pytest.raises(ValueError, match="'nobody'"):
        kpg.match(source, target, {"nobody": (0, 0)})


def test_integer_names_need_by(rng):
    A, B, truth = samples(clustered(), rng)
    source, K = nx.from_numpy_array(A), pairs(truth)
    target = nx.relabel_nodes(nx.from_numpy_array(B), lambda j: N - 1 - j)
    with pytest.raises(ValueError, match='by="name"'):
        kpg.match(source, target, K)
    by_name = kpg.match(source, target, {i: N - 1 - j for i, j in K}, by="name")
    by_position = kpg.match(source, target, K, by="position")
    np.testing.assert_array_equal(by_name.partner, by_position.partner)
    assert np.mean(by_name.to_frame().target == N - 1 - truth) > 0.95


@pytest.mark.parametrize("keep", [0.9, 1])
def test_an_excluded_pair_is_no_candidate(keep, rng, route):
    A, B, truth = samples(clustered(), rng, keep)
    found = match(A, B, pairs(truth), exclude=[(50, truth[50])])
    assert truth[50] not in found.candidates(100)[0][50]
    assert found.plan[[50], [truth[50]]] == 0 and accuracy(found, truth) > 0.9


def test_a_node_may_stand_in_two_pairs(rng):
    A, B, truth = samples(clustered(), rng)
    twice = np.append(np.arange(N), truth[0])
    found = match(A, B[twice][:, twice], [*pairs(truth), (0, N)])
    assert set(found.candidates(2)[0][0]) == {truth[0], N} and accuracy(found, truth) > 0.9


def test_the_same_seed_gives_the_same_result_and_the_input_stays(rng, route):
    A, B, truth = samples(clustered(), rng)
    A, B = scipy.sparse.csr_array(A), scipy.sparse.coo_matrix(B)
    A.data[:3] = 0
    given = A, B, pairs(truth), rng.normal(size=(2, N, 3))
    before = pickle.dumps([A.data, A.indices, A.indptr, B.data, B.row, *given[2:]])
    one, other = (match(*given[:3], common=tuple(given[3]), random_state=3) for _ in range(2))
    np.testing.assert_array_equal(one.candidates(5), other.candidates(5))
    assert pickle.dumps([A.data, A.indices, A.indptr, B.data, B.row, *given[2:]]) == before


def test_node_order_and_units_do_not_matter(rng, route):
    W = rng.lognormal(size=(N, N))
    A, B, truth = samples(clustered() * (W + W.T), rng, keep=0.8)
    K, place = pairs(truth), rng.permutation(N)
    one = match(A, B, K)
    other = match(1e-60 * renumbered(A, place), 1e60 * B, np.c_[place[K[:, 0]], K[:, 1]])
    np.testing.assert_allclose(other.confidence[place], one.confidence, atol=0.02)
    assert (other.partner[place] == one.partner)[one.confidence > 0.55].all()


def test_a_large_graph_takes_the_candidate_route(rng, monkeypatch):
    monkeypatch.setattr(_graphs, "_LEAST_WORK", 1e6)
    n = 3200
    edges, truth = rng.integers(n, size=(5 * n, 2)), rng.permutation(n)
    kept = (e[rng.random(len(e)) < 0.9] for e in (edges, truth[edges]))
    A, B = (scipy.sparse.coo_array((np.ones(len(e)), e.T), (n, n)) for e in kept)
    assert n * n > _graphs._DENSE_UP_TO
    found = match((A + A.T).sign(), (B + B.T).sign(), pairs(truth, 40))
    assert accuracy(found, truth) > 0.99 and found.reliable


@pytest.mark.parametrize(
    "graph",
    [
        nx.les_miserables_graph(),
        nx.random_geometric_graph(N, 0.16, seed=0),
        nx.barabasi_albert_graph(N, 2, seed=0),
    ],
    ids=["novel", "geometric", "hubs"],
)
def test_confidence_means_what_it_says(graph, rng):
    right, confidence = [], []
    for _ in range(3):
        A, B, truth = samples(adjacency(graph), rng)
        found = match(A, B, pairs(truth))
        right.extend(found.partner == truth)
        confidence.extend(found.confidence)
    right, confidence = np.array(right), np.array(confidence)
    assert right[confidence >= 0.9].mean() > 0.85
    assert np.mean(confidence[right] >= 0.9) > 0.6
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.1)


def test_wrong_pairs_are_found_and_set_aside(rng, route):
    A, B, truth = samples(clustered(), rng)
    K, wrong = pairs(truth, 15), np.arange(15) % 5 == 2
    K[wrong, 1] = truth[K[wrong, 0] + 3]
    found = match(A, B, K)
    assert roc_auc_score(~wrong, found.keypoint_trust) > 0.9
    np.testing.assert_array_equal(found.keypoint_trust < 0.5, wrong)
    np.testing.assert_array_equal(found.partner[K[:, 0]], truth[K[:, 0]])
    assert found.reliable and "3 of 15" in repr(found)


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.long) for s in (1, 4))])
@pytest.mark.parametrize("fault", ["random pairs", "unrelated graphs"])
def test_a_failure_says_so(fault, seed, route, request):
    if request.node.callspec.id == "dense-unrelated graphs-4":
        reason = "these unrelated graphs pass the verdict, which is a test at the 5% level"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    rng = np.random.default_rng(seed)
    A, B, truth = samples(clustered(), rng)
    if fault == "random pairs":
        truth = rng.permutation(N)
    else:
        B = renumbered(thinned(clustered(seed=1), 0.9, rng), truth)
    with pytest.warns(UserWarning, match="not reliable.*Check the pairs"):
        found = match(A, B, pairs(truth))
    assert not found.reliable
    assert np.delete(found.confidence, pairs(truth)[:, 0]).max() < 0.9


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.long) for s in (3, 5))])
def test_unrelated_graphs_whose_hubs_are_paired_say_so(seed):
    source, target = (nx.barabasi_albert_graph(200, 3, seed=s) for s in (seed, seed + 9))
    with pytest.warns(UserWarning, match="not reliable"):
        found = kpg.match(source, target, [(i, i) for i in range(10)])
    assert found.confidence[10:].max() < 0.9


def test_a_subgraph_has_its_share_of_the_whole(rng, route):
    A, B, truth = samples(clustered(n=200, edges=6), rng, keep=0.95)
    part = list(nx.bfs_tree(nx.from_numpy_array(A), 0))[:100]
    found = match(A[part][:, part], B, pairs(truth[part]))
    assert accuracy(found, truth[part]) > 0.9 and found.reliable
    assert found.overlap == pytest.approx((1, 0.5), abs=0.05)
    assert found.T.confidence[np.delete(truth, part)].max() < 0.9


def tiles(A, shared, rng, keep):
    """The first and the last nodes of a graph, of which some are `shared`. -1 is no partner."""
    size = (len(A) + shared) // 2
    order = rng.permutation(np.arange(len(A) - size, len(A)))
    truth = np.r_[np.full(size - shared, -1), order.argsort()[:shared]]
    rows = np.linspace(size - shared, size - 1, 12).astype(int)
    A, B = thinned(A, keep, rng)[:size, :size], thinned(A, keep, rng)[order][:, order]
    return match(A, B, np.c_[rows, truth[rows]]), truth


@pytest.mark.parametrize(
    "graph",
    [nx.grid_2d_graph(35, 10), nx.watts_strogatz_graph(350, 6, 0.1, seed=0)],
    ids=["lattice", "shortcuts"],
)
def test_tiles_are_not_matched_beyond_their_overlap(graph, rng):
    """The rest of one fits the rest of the other, and may even hang on a conserved shortcut."""
    found, truth = tiles(adjacency(graph), 70, rng, keep=0.97)
    assert found.reliable and np.mean((found.partner == truth)[truth >= 0]) > 0.9
    assert np.mean(found.confidence[truth < 0] > 0.5) < 0.03
    assert found.overlap == pytest.approx((1 / 3, 1 / 3), abs=0.05)


def test_mirrored_branches_are_not_told_apart_by_their_lost_edges(rng):
    A, B, truth = samples(adjacency(nx.balanced_tree(2, 7)), rng, keep=0.95)
    found = match(A, B, pairs(truth, 24))
    sure = np.setdiff1d(np.flatnonzero(found.confidence >= 0.9), pairs(truth, 24)[:, 0])
    assert len(sure) > 20 and np.mean((found.partner == truth)[sure]) > 0.9


def test_bottlenecks_and_cuts_agree_with_brute_force(rng):
    W, roots = rng.random((40, 40)), np.r_[0.9, 0.6, np.zeros(38)]
    W = clustered(n=40, edges=2) * (W + W.T) / 2
    graph = Edges(scipy.sparse.csr_array(W))
    ties, widest = W[graph.tails, graph.heads], roots
    tree = _WidestPaths(graph, ties, roots)
    for _ in range(40):
        widest = np.maximum(widest, np.minimum(W, widest).max(1))
    np.testing.assert_allclose(tree.bottlenecks, widest, atol=1e-6)
    below = nx.DiGraph(zip(tree.parent[:40].tolist(), range(40), strict=True))
    for node, cut in enumerate(tree.cuts(ties)[:40]):
        inside = np.isin(np.arange(40), [node, *nx.descendants(below, node)])
        assert cut == pytest.approx(W[inside][:, ~inside].sum())


def test_a_community_that_one_side_lacks_is_not_covered(rng):
    whole = scipy.sparse.block_diag([clustered(), clustered(1, 50)]).toarray()
    whole[:3, -3:] = whole[-3:, :3] = np.eye(3)
    A, B, truth = samples(whole, rng)
    found = match(A[:N, :N], B, pairs(truth[:N]))
    assert found.coverage == pytest.approx((1, 0.75), abs=0.05)
    assert np.isnan(found.transfer(np.ones(N))[truth[N:]]).mean() > 0.5


def test_suggestions_go_where_a_pair_settles_many_nodes(rng):
    """Two alike branches can be swapped, and only a pair in one of them can tell."""
    branch = clustered(1, 20, 3)
    whole = scipy.sparse.block_diag([clustered(), branch, branch, np.zeros((5, 5))]).toarray()
    whole[0, [N, N + 20]] = whole[[N, N + 20], 0] = 1
    A, truth = whole.copy(), rng.permutation(len(whole))
    A[:N, :N] = thinned(A[:N, :N], 0.9, rng)
    B, K = renumbered(whole, truth), pairs(truth[:N])
    asked = (found := match(A, B, K)).suggest(3)
    assert found.confidence[N : N + 40].max() <= 0.5
    assert N <= asked[0] < N + 40 and len({*asked, *K[:, 0]}) == 13
    found = match(A, B, [*K, *zip(asked, truth[asked], strict=True)])
    assert np.mean((found.partner == truth)[N : N + 40]) > 0.9


@pytest.mark.filterwarnings("ignore:The match is not reliable")
@pytest.mark.parametrize(
    ("A", "B"),
    [
        (np.zeros((1, 1)), np.zeros((1, 1))),
        (np.zeros((1, 1)), np.ones((3, 3))),
        (np.zeros((4, 4)), np.zeros((3, 3))),
        (np.ones((2, 2)), np.eye(5)),
        (np.ones((6, 6)), np.ones((5, 5))),
    ],
)
def test_degenerate_graphs_get_an_answer_without_certainty(A, B, route):
    found = match(A, B, [(0, 0)])
    assert found.partner[0] == 0 and (found.confidence[1:] < 0.6).all()
    assert np.isfinite([*found.confidence, *found.keypoint_trust]).all()
    assert np.isfinite(found.overlap).all() == found.reliable


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([[0, -1], [1, 0]], r"negative.*\[0, 1\] is -1"),
        ([[0, np.nan], [1, 0]], "NaN"),
        (scipy.sparse.csr_array([[0, np.inf], [1, 0]]), "finite"),
        (nx.Graph([("a", "b", {"weight": -2})]), "negative"),
        (np.ones((3, 2)), "square"),
        (np.zeros((0, 0)), "empty"),
        (scipy.sparse.csr_array((0, 0)), "empty"),
        (nx.Graph(), "empty"),
    ],
)
def test_a_bad_adjacency_is_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.Graph(given)


def test_bad_evidence_is_refused():
    A = adjacency(nx.path_graph(4))
    with pytest.raises(ValueError, match="needs evidence"):
        match(A, A, labels=([0] * 4, [1] * 4))
    with pytest.raises(ValueError, match="out of the range"):
        match(A, A, [(0, 4)])
    with pytest.raises(ValueError, match="NaN"):
        match(A, A, common=(np.ones(4), np.full(4, np.nan)))
    with pytest.raises(ValueError, match="two of a kind"):
        kpg.match(kpg.Graph(A), A, [(0, 0)])
