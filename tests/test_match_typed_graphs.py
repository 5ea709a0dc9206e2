"""Graphs from tables of edges, and edges with types."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg
from pot_kpg.geometry._graph import Network
from pot_kpg.matching.scores import _neighbour_odds as odds

N = 400
FIRST = [(i, i) for i in range(40)]
TABLE = pd.DataFrame({"u": [*"abca"], "v": [*"bcab"], "kind": [*"xyxy"], "w": [1, 2, 3, 4]})


def graph(triples, typed=True, directed=True, n=N):
    u, v, kinds = triples.T
    return kpg.Graph.from_edges(
        u, v, types=kinds if typed else None, nodes=range(n), directed=directed
    )


def knowledge(rng, types=40):
    """Most nodes have two edges to a few hubs. The target renames, splits and reverses types."""
    hubs = np.c_[np.repeat(np.arange(N), 2), rng.integers(20, size=2 * N)]
    edges = np.r_[hubs, rng.integers(N, size=(N // 4, 2))]
    triples = np.c_[edges, rng.integers(types, size=len(edges))]
    ours, theirs = (triples[rng.random(len(triples)) < 0.95] for _ in range(2))
    turned = theirs[:, 2] % 3 == 0
    theirs[turned, :2] = theirs[turned, 1::-1]
    theirs[:, 2] = rng.permutation(types)[theirs[:, 2]] + types * rng.integers(2, size=len(theirs))
    return ours, theirs


def match(source, target, rng, K=FIRST, **options):
    """Whether each partner is right, and its confidence, with the target's nodes shuffled."""
    place = rng.permutation(n := options.get("n", N))
    target = np.c_[place[target[:, :2]], target[:, 2]]
    found = kpg.match(
        graph(source, **options), graph(target, **options), [(i, place[j]) for i, j in K]
    )
    return (found.partner == place)[len(K) : n], found.confidence[len(K) :]


def test_types_tell_apart_what_edges_cannot_whatever_their_names_and_directions(rng):
    sides = knowledge(rng)
    (right, confidence), plain = match(*sides, rng), match(*sides, rng, typed=False)[0]
    assert right.mean() > max(plain.mean() + 0.2, 0.8)
    assert right[confidence >= 0.9].mean() > 0.95 and np.mean(confidence[right] >= 0.9) > 0.6


def test_shuffled_types_cost_nothing(rng):
    edges = rng.integers(N, size=(3 * N, 2))
    sides = [
        np.c_[edges, rng.integers(50, size=len(edges))][rng.random(len(edges)) < 0.85]
        for _ in range(2)
    ]
    (right, confidence), plain = match(*sides, rng), match(*sides, rng, typed=False)[0]
    assert right.mean() > plain.mean() - 0.02 and right[confidence >= 0.9].mean() > 0.95


def test_signs_match_a_complete_graph(rng):
    u, v = np.triu_indices(40, 1)
    signed = np.c_[u, v, rng.choice([-1, 1], len(u))]
    noisy = signed * np.c_[np.ones((len(u), 2), int), rng.choice([-1, 1], len(u), p=[0.9, 0.1])]
    assert match(signed, noisy, rng, FIRST[:8], directed=False, n=40)[0].all()


def test_types_break_the_symmetry_of_an_exact_copy(rng):
    ring = np.c_[np.arange(60), np.roll(np.arange(60), 1), np.zeros(60, int)]
    leaves = np.c_[np.repeat(np.arange(60), 2), 60 + np.arange(120), np.tile([1, 2], 60)]
    order = np.r_[60:100, 0:60, 100:180].argsort()  # so that the given pairs are leaves
    triples = np.r_[ring, leaves]
    triples[:, :2] = order[triples[:, :2]]
    right, confidence = match(triples, triples, rng, n=180)
    assert right.all() and np.median(confidence) > 0.9


def test_the_pairs_of_arcs_give_what_a_product_for_each_type_gives(rng, monkeypatch):
    A, B = graphs = tuple(Network("", graph(side)).edges for side in knowledge(rng, 2))
    plan = scipy.sparse.csr_array((np.eye(N) + (rng.random((N, N)) < 0.002)).astype("f4") / 3)
    found = []
    for most in (0, 1000):
        monkeypatch.setattr(odds, "MOST_LAYERS", most)
        conserved = odds.conserved_edges(A, B, plan)
        nats = odds.mean_field_odds(odds.Rates(graphs, plan, conserved), plan, None)
        found.append(np.r_[conserved.toarray().ravel(), nats.toarray().ravel()])
    assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    "table", [TABLE, pl.DataFrame(TABLE.to_dict("list")), TABLE.to_dict("list")]
)
def test_a_table_gives_the_graph_that_networkx_gives(table, directed):
    kind = nx.MultiDiGraph if directed else nx.MultiGraph
    theirs = nx.from_pandas_edgelist(TABLE.rename(columns={"w": "weight"}), "u", "v", True, kind)
    columns = {"types": table["kind"], "weights": table["w"], "directed": directed}
    ours = pickle.loads(pickle.dumps(kpg.Graph.from_edges(table["u"], table["v"], **columns)))
    for found in (ours, kpg.Graph(theirs, edge_type="kind")):
        assert found._names == [*"abc"] and repr(found).endswith("2 types)")
        assert_array_equal(found._adjacency.toarray(), nx.to_numpy_array(theirs))
        assert len(found._typed) == (4 if directed else 8)


def test_nodes_set_the_order_and_may_be_isolated_or_tuples():
    found = kpg.Graph.from_edges([(0, 1)] * 2, [(1, 1)] * 2, nodes=[(2, 2), (1, 1), (0, 1)])
    assert_array_equal(found._adjacency.toarray(), [[0, 0, 0], [0, 0, 1], [0, 1, 0]])
    large = kpg.Graph.from_edges(np.array([2**60 + 1]), np.array([2**60]))
    assert large._names == [2**60 + 1, 2**60]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"targets": [*"bc"]}, "targets has 2 rows and sources has 4, so row 2"),
        ({"sources": ["a", None, "c", "a"]}, "Row 1 of sources is missing"),
        ({"types": pd.Series(["x", "y", pd.NA, "y"])}, "Row 2 of types is missing"),
        ({"weights": np.array([1, 1, 1, np.nan])}, "Row 3 of weights is missing"),
        ({"weights": [1, -1, 1, 1]}, "row 1 of weights is -1.*sign is a type"),
        ({"weights": TABLE.kind}, "Row 0 of weights is 'x'"),
        ({"nodes": [*"ab"]}, "Row 1 of targets has the node 'c', which nodes lacks"),
        ({"nodes": [*"abcb"]}, "Row 1 of nodes has 'b', which is repeated"),
        ({"sources": TABLE}, "sources must be one column"),
        ({"sources": [], "targets": []}, "empty"),
    ],
)
def test_a_bad_table_is_refused_by_its_row(change, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.Graph.from_edges(**{"sources": TABLE.u, "targets": TABLE.v} | change)


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ([[0, -1], [1, 0]], {}, "sign is a type"),
        (np.ones((2, 3, 3)), {}, "layer is a type"),
        ([scipy.sparse.eye_array(3)] * 2, {}, "layer is a type"),
        (np.ones((5, 2)), {}, "from_edges"),
        (np.eye(3), {"edge_type": "kind"}, "networkx.*from_edges"),
        (nx.path_graph(3), {"edge_type": "kind"}, r"edge \(0, 1\) has no value"),
    ],
)
def test_other_forms_of_types_are_pointed_to_from_edges(given, options, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.Graph(given, **options)


def test_a_relation_that_is_not_read_is_warned_of():
    frucht = nx.frucht_graph()
    nx.set_edge_attributes(frucht, "knows", "relation")
    with pytest.warns(UserWarning, match="Graph.source, edge_type='relation'"):
        kpg.match(frucht, kpg.Graph(frucht), [(0, 0)])
