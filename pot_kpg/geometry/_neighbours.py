"""A domain's neighbour graph, and the diffusion of values along it."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from ..base._backends import Array
from ..base._entries import largest_in_rows, listed
from ..base._indices import spread
from ..base._stored import Stored
from ..base._threads import GLOBAL_STATE
from ..costs._search import is_indexed, nearest
from ._embedding import Embedding, embedding_bytes
from ._scaling import standardise

_ONE_WAY = 0.07  # the weight of a link that only one of its ends chose
_PERSISTENCE = 0.95  # the share of a value that each step of the diffusion passes on
_STEPS = 45  # of Chebyshev's iteration, each of which cuts the error to 0.72
_SAME = 1e-6  # rows this close on the unit sphere are the same row
_COARSE = 700  # nodes: more show smaller populations, and take longer
_BLENDED = 5  # nearest of those, between which another node lies
_NODE_BYTES = 6000  # of the embedding and the links, while they are built


def graph_bytes(X: Array) -> float:
    """What building the graph of a dense or sparse X allocates."""
    return embedding_bytes(X) + _NODE_BYTES * X.shape[0]


class NeighbourGraph(Stored):
    """Identical rows share one node, so that copies neither fill a neighbourhood nor disagree.

    `nodes` holds the embedded nodes in an order that does not depend on that of the rows, and
    `node_of` the node of each row.
    """

    def __init__(self, X: Array) -> None:
        self._embed = Embedding(X)
        Z = self._embed(X)
        _, self.first_rows, nodes = np.unique(
            Z.round(8), axis=0, return_index=True, return_inverse=True
        )
        self.node_of = nodes.ravel()  # NumPy 2.0.0 gives a column
        self._connect(Z[self.first_rows])

    def among(self, nodes: np.ndarray) -> "NeighbourGraph":
        """The graph whose rows are some of these nodes, linked afresh in the same embedding."""
        graph = copy.copy(self)
        graph.first_rows = graph.node_of = np.arange(len(nodes))
        graph._connect(self.nodes[nodes])
        return graph

    @cached_property
    def coarse(self) -> "CoarseGraph":
        return CoarseGraph(self)

    def _connect(self, nodes: np.ndarray) -> None:
        self.nodes, shares = nodes, 1 / np.bincount(self.node_of)[self.node_of]
        self._pool = scipy.sparse.csr_array((shares, (self.node_of, np.arange(len(shares)))))
        self._size = int(np.clip(np.sqrt(len(nodes)), 5, 30))
        self._search: Any = None
        chosen = scipy.sparse.eye_array(1, format="csr")
        if len(nodes) > 1:
            chosen = self._links(*self._nearest(None, min(self._size, len(nodes) - 1)))
        W = (chosen * chosen.T).sqrt() + _ONE_WAY * (chosen + chosen.T)
        self._degrees = W.sum(1)[:, None]
        self._walk = scipy.sparse.csr_array(W * (_PERSISTENCE / self._degrees))

    def links(self, count: int) -> scipy.sparse.csr_array:
        """Each row's strongest links, to one row of each neighbouring node."""
        strongest = largest_in_rows(self._walk, count)[self.node_of].tocoo()
        size = len(self.node_of)
        return listed(strongest.data, strongest.row, self.first_rows[strongest.col], (size, size))

    def pool(self, values: np.ndarray) -> np.ndarray:
        """From values on the rows to their means on the nodes."""
        return self._pool @ values

    def diffuse(self, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """``(D - 0.95 W)⁻¹ values`` on the nodes, for the links W and their sums D.

        From a `start`, as in a loop whose values settle, it removes only 98% of that one's error.
        """
        source, weight = values / self._degrees, 2.0
        before, now = (
            (0 * source, source) if start is None else (start, self._walk @ start + source)
        )
        for _ in range(_STEPS if start is None else _STEPS // 3):
            weight = 1 / (1 - _PERSISTENCE**2 * weight / 4)
            before, now = now, before + weight * (self._walk @ now + source - before)
        return now

    def averaged(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Each node's mean of values on the nodes, over the ends of random walks from it."""
        for _ in range(steps):
            values = self._walk @ values / _PERSISTENCE
        return values

    def components(self, weakest: float = 0.0) -> np.ndarray:
        """The connected component of each node, without this share of each node's link weight."""
        links = self._walk.tocoo()
        order = np.lexsort((links.data, links.row))
        shares = np.cumsum(links.data[order]) / _PERSISTENCE - links.row[order]  # up to each link
        kept = order[shares > weakest] if weakest else links.data > 0
        strong = listed(1, links.row[kept], links.col[kept], links.shape)
        return connected_components(strong, directed=False)[1]

    def leak(self, groups: np.ndarray) -> float:
        """The share of a group's links that leave it, averaged over the groups of nodes."""
        members = np.equal.outer(groups, np.unique(groups)) * 1.0
        inside = (self._degrees * members * (self._walk @ members)).sum(0) / _PERSISTENCE
        return float(np.mean(1 - inside / (self._degrees * members).sum(0)))

    def assortativity(self, groups: np.ndarray) -> float:
        """The share of all links that stay in a group, scaled so that chance is 0 (Newman 2003)."""
        members = np.equal.outer(groups, np.unique(groups)) * 1.0
        shares = self._degrees * members / self._degrees.sum()
        inside = (shares * (self._walk @ members)).sum() / _PERSISTENCE
        chance = (shares.sum(0) ** 2).sum()
        return float((inside - chance) / (1 - chance)) if members.shape[1] > 1 else 0.0

    def neighbourhoods(self, X: Array = None) -> tuple[np.ndarray, np.ndarray]:
        """The distances to the nearest nodes, and those nodes: of X's rows, or of each node."""
        points = self.nodes if X is None else self._embed(X)
        return self._nearest(points, min(self._size + 1, len(self.nodes)))

    def embedded(self, X: Array) -> np.ndarray:
        return self._embed(X)

    def seeds(self, rows: np.ndarray) -> np.ndarray:
        """A column for each of some rows, which marks its node."""
        return np.equal.outer(np.arange(len(self.nodes)), self.node_of[rows]) * 1.0

    def relate(self, seeds: np.ndarray) -> np.ndarray:
        """Standardised scores of how close each node is to those marked in each column."""
        # The direct likeness decides where a component of the graph holds no seed.
        direct = self.nodes @ (self.nodes.T @ seeds)
        return standardise(self.diffuse(seeds)) + 0.1 * standardise(direct)

    def relation_to(self, keypoints: np.ndarray) -> np.ndarray:
        """Those scores for each row, with a column for each keypoint."""
        return self.relate(self.seeds(keypoints))[self.node_of]

    def locate(self, X: Array) -> tuple[scipy.sparse.csr_array, np.ndarray]:
        """Weights that write rows as means of the graph's own rows, and which rows are its own."""
        count = min(self._size // 2 + 1, len(self.first_rows))
        distances, nodes = self._nearest(self._embed(X), count)
        seen = distances[:, 0] < _SAME
        return self._links(distances, nodes, only_first=seen) @ self._pool, seen

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_search": None}  # a pickle of it is tied to scikit-learn's version

    def _nearest(self, points: np.ndarray | None, count: int) -> tuple[np.ndarray, np.ndarray]:
        size = len(self.nodes)
        if points is None and is_indexed(size, size):
            nodes = self.nodes.astype(np.float32)
            found, squares = nearest(nodes, nodes, count + 1)
            return np.sqrt(squares[:, 1:], dtype=float), found[:, 1:]
        with GLOBAL_STATE:
            self._search = self._search or NearestNeighbors().fit(self.nodes)
            return self._search.kneighbors(points, count)

    def _links(
        self, distances: np.ndarray, nodes: np.ndarray, only_first: np.ndarray | None = None
    ) -> scipy.sparse.csr_array:
        """Weights fall to 0 at the last neighbour, so a tie for that place changes nothing."""
        weights = distances[:, -1:] ** 2 - distances**2
        weights[weights[:, 0] < _SAME**2] = 1  # all are equally far
        if only_first is not None:
            weights[only_first] = np.arange(weights.shape[1]) == 0
        weights /= weights.sum(1, keepdims=True)
        rows = np.repeat(np.arange(len(nodes)), nodes.shape[1])
        shape = len(nodes), len(self.first_rows)
        return scipy.sparse.csr_array((weights.ravel(), (rows, nodes.ravel())), shape)


class CoarseGraph:
    """A graph among a sample of the nodes, on which a step is as long however many there are."""

    def __init__(self, graph: NeighbourGraph) -> None:
        nodes = spread(len(graph.nodes), _COARSE)
        self.rows, self._graph = graph.first_rows[nodes], graph.among(nodes)
        distances, near = self._graph._nearest(graph.nodes, min(_BLENDED, len(nodes)))
        self._blend = self._graph._links(distances, near, distances[:, 0] < _SAME)[graph.node_of]
        self._pool = scipy.sparse.diags_array(1 / (self._blend.sum(0) + 1e-30)) @ self._blend.T

    def averaged(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Each row's mean of values on the rows, over the ends of random walks from it."""
        return self._blend @ self._graph.averaged(self._pool @ values, steps)
