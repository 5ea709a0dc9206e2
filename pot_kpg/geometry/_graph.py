"""A domain that is a graph."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.stats import rankdata

from ..base._arrays import read_matrix, read_sparse
from ..base._entries import entries, listed, with_values
from ..base._indices import spread
from ..base._names import aligned, is_anndata, row_names, table_of
from ..base._sparse import is_sparse
from ..base._stored import Stored
from ._geometry import Geometry
from ._scaling import unit_rows

_WEIGHT_LEVELS = 3  # quantiles: more tell edges apart, and fewer are easier to estimate
_SAMPLE = 200  # nodes whose triangles are counted
_WALK_STEPS, _PERSISTENCE = 15, 0.85  # of the personalised PageRank


class Graph(Stored):
    """A graph, as one side of :func:`match`.

    Parameters
    ----------
    adjacency : array-like or sparse matrix, shape (n, n), or a networkx graph
        Entry (i, j) is the weight of the edge from i to j, and a larger weight means closer. The
        graph may be directed, and have several components or isolated nodes. A frame's index, or a
        networkx graph's keys, name the nodes. Of a networkx graph, ``weight`` is read.

    Examples
    --------
    >>> Graph([[0, 2, 0], [2, 0, 1], [0, 1, 0]])
    Graph(3 nodes, 4 entries)
    """

    def __init__(self, adjacency: Any) -> None:
        self._names = row_names(adjacency)
        if hasattr(type(adjacency), "is_directed"):
            import networkx

            self._names = list(adjacency)
            adjacency = (
                networkx.to_scipy_sparse_array(adjacency, dtype=float) if self._names else [[]]
            )
        if not is_anndata(adjacency):
            adjacency = table_of("adjacency", adjacency)
        if not is_sparse(adjacency):
            dense = read_matrix("adjacency", aligned("adjacency", adjacency, None, self._names))
            adjacency = scipy.sparse.csr_array(
                dense.astype(np.result_type(dense, np.float32), copy=False)
            )
        matrix = read_sparse("adjacency", adjacency).astype(np.float64, copy=False)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"adjacency must be square, got shape {matrix.shape}. From a list of edges, make "
                "scipy.sparse.csr_array((weights, (sources, targets)), (n, n))."
            )
        values, i, j = entries(matrix)
        for k in np.flatnonzero(~((values >= 0) & (values < np.inf))):
            shown = "NaN" if np.isnan(values[k]) else f"{values[k]:g}"
            raise ValueError(
                f"An edge weight must be finite and not negative, but adjacency[{i[k]}, {j[k]}] is "
                f"{shown}. A larger weight means closer, and 0 means no edge."
            )
        matrix.eliminate_zeros()
        self._adjacency = matrix

    def __repr__(self) -> str:
        return f"Graph({self._adjacency.shape[0]:,} nodes, {self._adjacency.nnz:,} entries)"


class Network(Geometry):
    """A graph as a domain."""

    def __init__(self, name: str, graph: Graph) -> None:
        super().__init__(name, graph._names)
        self.adjacency = graph._adjacency

    def __len__(self) -> int:
        return self.adjacency.shape[0]

    @cached_property
    def edges(self) -> "Edges":
        return Edges(self.adjacency)

    @cached_property
    def sweep(self) -> np.ndarray:
        """The degree, with ties broken by the neighbours' degrees and so on."""
        links, sweep = self.edges.all.astype(np.float64), self.edges.degrees
        for _ in range(4):
            sweep = self.edges.degrees + (links @ np.sin(sweep)).round(9) / (2 * len(self)) ** 0.5
        return sweep

    @cached_property
    def order(self) -> np.ndarray:
        """Each node's place in the sweep, from 1."""
        return rankdata(self.sweep, "ordinal")

    @cached_property
    def triangles(self) -> float:
        """On an edge of a typical node, beyond those that the degrees give by chance."""
        links, degrees = self.edges.all, self.edges.degrees
        nodes = self.order.argsort()[spread(len(self), _SAMPLE)]
        own, rows = degrees[nodes], links[nodes]
        chance = (
            (own - 1) / np.maximum(own, 1) ** 2 * (rows @ (degrees - 1)) ** 2 / max(links.nnz, 1)
        )
        found = ((rows @ links) * rows).sum(1) / np.maximum(own, 1)
        return max(float((found - chance).sum() / max(np.count_nonzero(own), 1)), 0)


class Edges:
    """Each node's neighbours, typed by direction (out, in, both) and by the quantile of the weight.

    An edge is two arcs, which `all` lists with a 1. Each arc has a tail, a head, a `reverse`, a
    `type_of` it in `types`, and the `chance` that two nodes of these degrees are linked.
    """

    def __init__(self, adjacency: scipy.sparse.csr_array) -> None:
        A = scipy.sparse.csr_array(adjacency - scipy.sparse.diags_array(adjacency.diagonal()))
        A.eliminate_zeros()
        quantiles = (rankdata(A.data) - 0.5) / max(A.nnz, 1)
        level, arcs = with_values(A, 1 + np.floor(_WEIGHT_LEVELS * quantiles)), A.sign()
        # A type's name is 4 times its level, plus its direction.
        types = scipy.sparse.csr_array(
            arcs + 2 * arcs.T + 4 * level.maximum(level.T)
        ).sorted_indices()
        _, self.tails, self.heads = entries(types)
        self.all = listed(1, self.tails, self.heads, A.shape)
        self.reverse = np.lexsort((self.tails, self.heads))
        self.types, self.type_of = np.unique(types.data, return_inverse=True)
        if not types.nnz:
            self.types = np.zeros(1)
        self.shares = np.bincount(self.type_of) / types.nnz if types.nnz else np.ones(1)
        self.layers = [self.all * self.weighted(self.type_of == t) for t in range(len(self.types))]
        self.degrees = np.diff(self.all.indptr).astype(np.float64)
        stubs = self.degrees[self.tails] * self.degrees[self.heads] / max(types.nnz, 1)
        self.chance = -np.expm1(-stubs)

    def weighted(self, by_arc: np.ndarray) -> scipy.sparse.csr_array:
        return with_values(self.all, by_arc.astype(np.float32))

    def positions(self, anchors: np.ndarray) -> np.ndarray:
        """Each node's centred, unit-length profile of personalised PageRank from the anchors."""
        if not anchors.size:
            return anchors
        links, reach = self.weighted(self.types[self.type_of] // 4), anchors
        walk = scipy.sparse.diags_array(_PERSISTENCE / np.maximum(links.sum(1), 1)) @ links
        for _ in range(_WALK_STEPS):
            reach = anchors + walk @ reach
        reach = np.sqrt(reach / reach.sum(0))
        return unit_rows(reach - reach.mean(0))
