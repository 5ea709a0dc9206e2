"""The survey's families of graphs. Each draws a `World` of n nodes."""

import networkx as nx
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from survey_points import SIZE, World


def two_samples(edges, n, rng, kept, sweep=None, directed=False, weights=None):
    """Each view keeps an edge with the probability `kept`, and sees its weight with noise."""
    edges, views = np.asarray(edges), []
    for share in np.broadcast_to(kept, 2):
        seen = 1.0 * (rng.random(len(edges)) < share)
        if weights is not None:
            seen *= weights * rng.lognormal(0, 0.3, len(edges))
        A = sp.csr_array((seen, tuple(edges.T)), (n, n))
        A = A if directed else A.maximum(A.T)
        views.append(A.sign() if weights is None else A)
    return World(*views, sweep, kind="graph")


def _edges(graph):
    return list(nx.convert_node_labels_to_integers(graph).edges)


def _seed(rng):
    return int(rng.integers(2**31))


def _strip(rng, n, dimensions=2):
    X = rng.random((n, dimensions))
    X[:, 0] *= n / SIZE
    return X


def small_world(rng, n):
    graph = nx.watts_strogatz_graph(n, 6, 0.05, _seed(rng))
    return two_samples(_edges(graph), n, rng, 0.95, np.arange(n))


def ring(rng, n):
    return two_samples(_edges(nx.circulant_graph(n, [1, 2])), n, rng, 0.97, np.arange(n))


def blocks(rng, n):
    group = np.arange(n) // 50
    chance = np.where(group[:, None] == group, 0.18, 1.5 / n)
    return two_samples(np.argwhere(np.triu(rng.random((n, n)) < chance, 1)), n, rng, 0.9, group)


def geometric(rng, n):
    X = _strip(rng, n)
    return two_samples(KDTree(X).query_pairs(0.075, output_type="ndarray"), n, rng, 0.93, X[:, 0])


def sparse(rng, n):
    return two_samples(rng.integers(n, size=(2 * n, 2)), n, rng, 0.95)


def citations(rng, n):
    """Each node cites five earlier ones, and prefers the recent."""
    new = np.repeat(np.arange(1, n), 5)
    old = (new * rng.beta(3, 1, len(new))).astype(int)
    return two_samples(np.c_[new, old], n, rng, 0.85, directed=True)


def bipartite(rng, n):
    """Users choose four items each, by their popularity."""
    items = n // 3
    popularity = 1 / (np.arange(items) + 5)
    users = np.repeat(np.arange(items, n), 4)
    chosen = rng.choice(items, len(users), p=popularity / popularity.sum())
    return two_samples(np.c_[users, chosen], n, rng, 0.92)


def components(rng, n):
    """Islands of 20 nodes, most of which have no given pair."""
    start = np.repeat(np.arange(n), 2)
    end = np.minimum(start // 20 * 20 + rng.integers(20, size=2 * n), n - 1)
    return two_samples(np.c_[start, end], n, rng, 0.95, np.arange(n))


def dense(rng, n):
    return two_samples(np.argwhere(np.triu(rng.random((n, n)) < 0.1, 1)), n, rng, 0.7)


def cubic(rng, n):
    graph = nx.grid_graph([5, 6, n // 30 + 1])
    edges = np.array(_edges(graph))
    return two_samples(edges[edges.max(1) < n], n, rng, 0.95, np.arange(n))


def weighted(rng, n):
    """Each point's six nearest neighbours in space, with a weight that falls with the distance."""
    X = _strip(rng, n, 3)
    distances, nearest = KDTree(X).query(X, range(2, 8))
    edges = np.c_[np.repeat(np.arange(n), 6), nearest.ravel()]
    return two_samples(edges, n, rng, 0.9, X[:, 0], True, 1 / distances.ravel())


def honeycomb(rng, n):
    """A brick wall, 16 nodes high. Its shortest cycles have six edges."""
    node = np.arange(n)
    up, along = node[node % 16 < 15], node[(node // 16 + node) % 2 == 0]
    edges = np.r_[np.c_[up, up + 1], np.c_[along, along + 16]]
    return two_samples(edges[edges.max(1) < n], n, rng, 0.98, node)


def teams(rng, n):
    """Overlapping cliques of two to six nodes, as among co-authors."""
    members = [rng.choice(n, rng.integers(2, 7), replace=False) for _ in range(n // 2)]
    return two_samples(
        [(u, v) for team in members for u in team for v in team if u < v], n, rng, 0.9
    )


def hub_tree(rng, n):
    return two_samples(_edges(nx.barabasi_albert_graph(n, 1, _seed(rng))), n, rng, 0.98)


def uneven(rng, n):
    """One view has nearly all the edges, and the other half of them."""
    return two_samples(_edges(nx.barabasi_albert_graph(n, 8, _seed(rng))), n, rng, (0.95, 0.5))


def regular(rng, n):
    return two_samples(_edges(nx.random_regular_graph(6, n, _seed(rng))), n, rng, 0.95)


SEEN = [small_world, ring, blocks, geometric, sparse, citations, bipartite, components, dense]
UNSEEN = [cubic, weighted, honeycomb, teams, hub_tree, uneven, regular]
