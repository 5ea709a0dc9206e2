"""A domain that is a graph."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.stats import rankdata

from ..base._arrays import read_matrix, read_sparse
from ..base._entries import entries
from ..base._indices import spread
from ..base._names import Names, aligned, is_anndata, row_names, table_of
from ..base._sparse import is_sparse
from ..base._stored import Stored
from ._edge_table import WEIGHT_ADVICE, read_edges, read_typed_networkx
from ._edges import Edges
from ._geometry import Geometry

_SAMPLE = 200  # nodes whose triangles are counted


class Graph(Stored):
    """A graph, as one side of :func:`match`.

    Parameters
    ----------
    adjacency : array-like or sparse matrix, shape (n, n), or a networkx graph
        Entry (i, j) is the weight of the edge from i to j, and a larger weight means closer. The
        graph may be directed, and have several components or isolated nodes. A frame's index, or a
        networkx graph's keys, name the nodes. Of a networkx graph, ``weight`` is read.
    edge_type : hashable, optional
        The attribute that holds the type of each edge of a networkx graph, such as a relation, a
        layer or a sign. The two sides need not share their types' names or number.

    Examples
    --------
    >>> Graph([[0, 2, 0], [2, 0, 1], [0, 1, 0]])
    Graph(3 nodes, 4 entries)
    """

    _names: Names
    _typed: np.ndarray | None = None  # rows of (tail, head, type)

    def __init__(self, adjacency: Any, *, edge_type: Any = None) -> None:
        if edge_type is not None:
            self._names, self._adjacency, self._typed = read_typed_networkx(adjacency, edge_type)
            return
        if _is_stack(adjacency):
            raise ValueError(
                "adjacency is a stack of matrices, but must be one. A layer is a type of edge: "
                "list all edges in Graph.from_edges(sources, targets, types=layers)."
            )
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
                f"adjacency must be square, got shape {matrix.shape}. For a table of edges, use "
                "Graph.from_edges(sources, targets)."
            )
        values, i, j = entries(matrix)
        for k in np.flatnonzero(~((values >= 0) & (values < np.inf))):
            shown = "NaN" if np.isnan(values[k]) else f"{values[k]:g}"
            raise ValueError(
                f"An edge weight must be finite and not negative, but adjacency[{i[k]}, {j[k]}] is "
                f"{shown}. {WEIGHT_ADVICE}"
            )
        matrix.eliminate_zeros()
        self._adjacency = matrix

    @classmethod
    def from_edges(
        cls,
        sources: Any,
        targets: Any,
        *,
        types: Any = None,
        weights: Any = None,
        nodes: Any = None,
        directed: bool = False,
    ) -> "Graph":
        """A graph from the columns of a table with a row for each edge.

        Parameters
        ----------
        sources, targets : array-like, shape (e,)
            The names of each edge's two nodes: any hashables.
        types : array-like, shape (e,), optional
            Each edge's relation, layer or sign. Two nodes may have edges of several types. The two
            sides of a match need not share their types' names or number.
        weights : array-like, shape (e,), optional
            A larger weight means closer. Those of a repeated edge add up. Without weights, it
            counts once.
        nodes : array-like, optional
            All nodes, in the order of their positions. By default they come as the table first
            names them, row by row. For nodes that are positions already, pass ``range(n)``.
        directed : bool
            Whether an edge leads only from its source to its target, as in a knowledge graph.

        Returns
        -------
        Graph

        Examples
        --------
        >>> Graph.from_edges(["Oslo", "Ibsen"], ["Norway", "Oslo"], types=["in", "died in"])
        Graph(3 nodes, 4 entries, 2 types)
        """
        graph = cls.__new__(cls)
        graph._names, graph._adjacency, graph._typed = read_edges(
            sources, targets, types, weights, nodes, directed
        )
        return graph

    def __repr__(self) -> str:
        types = "" if self._typed is None else f", {len(np.unique(self._typed[:, 2])):,} types"
        return f"Graph({self._adjacency.shape[0]:,} nodes, {self._adjacency.nnz:,} entries{types})"


def _is_stack(given: Any) -> bool:
    first = given[0] if isinstance(given, list | tuple) and given else None
    return getattr(given, "ndim", 0) == 3 or getattr(first, "ndim", 0) == 2


class Network(Geometry):
    """A graph as a domain."""

    def __init__(self, name: str, graph: Graph) -> None:
        super().__init__(name, graph._names)
        self.adjacency, self._typed = graph._adjacency, graph._typed

    def __len__(self) -> int:
        return self.adjacency.shape[0]

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.adjacency, self._typed)

    @property
    def coloured(self) -> scipy.sparse.csr_array:
        """The adjacency, with equal values on the edges that are alike."""
        edges = self.edges
        return edges.weighted(edges.type_of + 1) if edges.named else self.adjacency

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
