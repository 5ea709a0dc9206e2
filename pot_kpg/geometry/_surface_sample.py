"""Some nodes of a surface, each of which stands for the area nearest to it."""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from ..base._entries import largest_in_rows, listed

_NEIGHBOURS = 12  # two rings, so that a neighbourhood resists bending as well as stretching
_BLENDED = 6  # of the sample's nodes, that any node follows


class Sample:
    """`cell` is each of the surface's nodes' nearest in the sample, by number."""

    def __init__(
        self,
        points: np.ndarray,
        mass: np.ndarray,
        edges: scipy.sparse.csr_array,
        body: np.ndarray,
        nodes: np.ndarray,
    ) -> None:
        nearest = dijkstra(edges, indices=nodes, min_only=True, return_predecessors=True)[2]
        self.nodes, self.cell, self.body = nodes, np.searchsorted(nodes, nearest), body[nodes]
        self.points, self.mass = points[nodes].astype(float), np.bincount(self.cell, mass)
        self._all_points, self._all_mass, (i, j) = points, mass, edges.nonzero()
        self.links = listed(1, self.cell[i], self.cell[j], (len(nodes),) * 2).sign()

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """Of functions on the surface's nodes, the means over each cell and those next to it."""
        sums = listed(self._all_mass, self.cell, np.arange(len(values)), self.blend.shape[::-1])
        around = self.links + scipy.sparse.eye_array(len(self.nodes))
        return around @ (sums @ values) / (around @ self.mass)[:, None]

    def near(self, marked: np.ndarray) -> np.ndarray:
        """1 for the surface's nodes that share a cell with a marked one."""
        return np.sign(np.bincount(self.cell, marked))[self.cell]

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs that are near along the surface, in both orders."""
        i, j = (self.links @ self.links).nonzero()
        i, j = i[i != j], j[i != j]
        gaps = np.linalg.norm(self.points[i] - self.points[j], axis=1)
        near = largest_in_rows(listed(1 / (gaps + 1e-9), i, j, self.links.shape), _NEIGHBOURS)
        return (
            near + near.T + self.links - scipy.sparse.diags_array(self.links.diagonal())
        ).nonzero()

    @cached_property
    def blend(self) -> scipy.sparse.csr_array:
        """For each of the surface's nodes, weights of sum 1 on the sample's nearest."""
        around = self.links + scipy.sparse.eye_array(len(self.nodes))
        i, j = scipy.sparse.csr_array(around)[self.cell].nonzero()
        squares = ((self._all_points[i] - self.points[j]) ** 2).sum(1) + 0.1 * self.mass.mean()
        shape = len(self.cell), len(self.nodes)
        weights = largest_in_rows(listed(squares**-2.0, i, j, shape), _BLENDED)
        return scipy.sparse.csr_array(scipy.sparse.diags_array(1 / weights.sum(1)) @ weights)
