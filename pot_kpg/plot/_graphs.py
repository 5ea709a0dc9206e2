"""Places in the plane for the nodes of two matched graphs, and their edges and names."""

from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from sklearn.manifold import smacof

from ..base._entries import with_narrow_indices
from ..base._indices import spread
from ..base._names import Names, named
from ..base._threads import GLOBAL_STATE
from ..geometry._graph import Graph
from ..plans._plan import barycentres
from ._canvas import PLAIN
from ._input import Drawable
from ._sides import in_plane

_PIVOTS = 50  # nodes, by whose hop counts the others are placed
_RELAXED_UP_TO = 600  # nodes, whose places are then fitted to all hop counts
_NAMED_UP_TO = 60  # nodes: more names would overlap
_MOST_EDGES = 20_000  # that are drawn


def read_graphs(source: Any, target: Any, fitted: tuple[Names, Names]) -> tuple[list, tuple]:
    """The adjacencies, and the nodes' names."""
    graphs = [given if isinstance(given, Graph) else Graph(given) for given in (source, target)]
    for name, graph, names in zip(("Xs", "Xt"), graphs, fitted, strict=True):
        if named(names) and named(graph._names) and names != graph._names:
            raise ValueError(f"{name} has other nodes than P, or in another order. Pass P's graph.")
    return [g._adjacency for g in graphs], tuple(g._names for g in graphs)


def layouts(plan: Drawable, source: Any) -> tuple[np.ndarray, np.ndarray]:
    """Multidimensional scaling of the hop counts, from pivots (Brandes and Pich, 2007)."""
    ours = _relaxed(source, in_plane(_hops(source, spread(source.shape[0], _PIVOTS)) ** 2))
    received = scipy.sparse.csr_array(plan.T)
    theirs = barycentres(received, ours)
    if max(plan.shape) <= _RELAXED_UP_TO:  # nodes that share their partners would share a place
        nodes, partners = linear_sum_assignment(masses := received.toarray(), maximize=True)
        joined = masses[nodes, partners] > 0
        theirs[nodes[joined]] = ours[partners[joined]]
    lost = np.isnan(theirs[:, 0])  # these go around the others
    angles = np.linspace(0, 2 * np.pi, lost.sum(), endpoint=False)
    theirs[lost] = np.abs(ours).max() * np.c_[np.cos(angles), np.sin(angles)]
    return ours, theirs


def draw_graph(ax: Axes, points: np.ndarray, adjacency: Any, names: Names) -> None:
    edges = np.column_stack(scipy.sparse.triu(adjacency + adjacency.T, 1).nonzero())
    edges = edges[spread(len(edges), _MOST_EDGES)]
    opacity = float(np.clip(6 / np.sqrt(len(edges) or 1), 0.05, 0.7))
    ax.add_collection(LineCollection(list(points[edges]), colors="k", alpha=opacity, lw=0.6))
    if names and len(names) <= _NAMED_UP_TO:
        for name, point in zip(names, points, strict=True):
            ax.annotate(str(name), point, (4, 4), textcoords="offset points", size=7, **PLAIN)


def _hops(adjacency: Any, nodes: np.ndarray) -> np.ndarray:
    adjacency = with_narrow_indices(adjacency)
    hops = shortest_path(adjacency, directed=False, unweighted=True, indices=nodes).T
    return np.minimum(hops, hops[np.isfinite(hops)].max() + 1)


def _relaxed(adjacency: Any, start: np.ndarray) -> np.ndarray:
    n = len(start)
    # Nodes with the same hop counts would share a place.
    start = start / (np.abs(start).max() or 1) + 0.01 * np.random.default_rng(0).normal(size=(n, 2))
    if not 2 < n <= _RELAXED_UP_TO:
        return start
    with GLOBAL_STATE:
        places = smacof(_hops(adjacency, np.arange(n)), init=start, n_init=1, max_iter=100)[0]
    return places - places.mean(0)
