"""Groups like rows of a factored cost into cells, which stand for them in a coarse problem."""

import numpy as np
import scipy.sparse
from scipy.special import xlogy

from ..base._indices import spread
from ..costs._factored import FactoredCost
from ._marginals import Marginal

_DIMENSIONS = 32  # in which rows are compared: more are slower, and no better
_PROBES = 512  # columns, by which they are compared
_REFINEMENTS = 3  # steps of 2-means for each split


class Cells:
    """The rows of a cost in cells, with each cell's mean factor and what its marginal must meet."""

    def __init__(self, cost: FactoredCost, labels: np.ndarray, side: Marginal, reg: float) -> None:
        labels = labels.copy()
        labels[side.set_apart] = -1 - np.arange(np.count_nonzero(side.set_apart))
        _, self._first, self._cells = np.unique(labels, return_index=True, return_inverse=True)
        weights = np.bincount(self._cells, side.weights)
        shares = side.weights / weights[self._cells]
        self.shares = scipy.sparse.csr_array((shares, (np.arange(len(labels)), self._cells)))
        self.factor = self.shares.T @ cost.left
        self.marginal = side.merged(weights, self._first)
        self._offsets = reg * np.log(shares)
        # Where points compete for a total mass, a cell's inner entropy is part of its appeal.
        self.entropy = side.coupled * reg * np.bincount(self._cells, xlogy(shares, shares))

    def cost_to(self, other: "Cells") -> np.ndarray:
        return self.factor @ other.factor.T + self.entropy[:, None] + other.entropy

    def merged_potentials(self, of_points: np.ndarray) -> np.ndarray:
        """The inverse of `potentials`, from one point of each cell."""
        return (of_points - self._offsets)[self._first] + self.entropy

    def potentials(self, of_cells: np.ndarray) -> np.ndarray:
        return (of_cells - self.entropy)[self._cells] + self._offsets


def main_coordinates(cost: FactoredCost, learned: np.ndarray) -> np.ndarray:
    """The rows of the cost, in the main directions of those `learned`."""
    probes = cost.right[spread(cost.shape[1], _PROBES)]
    seen = cost.left[learned] @ probes.T
    centre = seen.mean(0)
    axes = np.linalg.svd(seen - centre, full_matrices=False)[2][:_DIMENSIONS].T
    points = (cost.left @ (probes.T @ axes)).astype(np.float32)
    points -= centre @ axes
    return points


def bisect(cost: FactoredCost, size: int) -> np.ndarray:
    """A cell of at most `size` for each row, by repeated 2-means. Near numbers mean like cells."""
    m = cost.shape[0]
    points = main_coordinates(cost, spread(m, _PROBES // 2))
    labels, count, waiting = np.empty(m, np.int32), 0, [np.arange(m)]
    while waiting:
        members = waiting.pop()
        if len(members) <= size:
            labels[members], count = count, count + 1
            continue
        centred = points[members]
        centred -= centred.mean(0)
        along = centred[:, np.einsum("ij,ij->j", centred, centred).argmax()]
        for _ in range(_REFINEMENTS):
            along = centred @ ((along > 0).astype(np.float32) @ centred)
        # Neither copies nor outliers may leave one part with nearly all.
        cut = np.clip(np.count_nonzero(along <= 0), 1 + len(along) // 8, len(along) * 7 // 8)
        waiting += np.split(members[np.argpartition(along, cut)], [cut])
    return labels
