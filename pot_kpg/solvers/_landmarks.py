"""An approximation for very many points: those with like costs share a cell, and move together.

The plan is the best one in which each point sends the same shares as the others of its cell. So it
meets the marginals as exactly as the cells' plan does.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import xlogy
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..base._indices import spread
from ..base._limits import SOLVER_COPIES, require_dense
from ..base._threads import GLOBAL_STATE, ignoring
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..costs._placement import Passes
from ..plans._lazy import LazyPlan
from ..plans._matrix import SparsePlan
from ..problem._options import Options
from ._marginals import Marginal
from ._solution import Solution

CELLS = 3000  # a side
_DIMENSIONS = 32  # in which k-means compares rows: more are slower, and no better
_POINTS_PER_CELL = 16  # that k-means learns from


def solve_on_landmarks(
    cost: Any,
    rows: Marginal,
    columns: Marginal,
    options: Options,
    solve: Callable[..., Solution],
) -> Solution:
    """`solve` takes the dense problem between the cells. Up to 3000 points have a cell each."""
    source, target = _Cells(cost, rows, options.reg), _Cells(cost.T, columns, options.reg)
    shape = len(source.factor), len(target.factor)
    require_dense("Transport between the cells", shape, SOLVER_COPIES - 1, "Use fewer rows.")
    between = source.factor @ target.factor.T + source.entropy[:, None] + target.entropy
    here = replace(options, method="auto", passes=Passes(verbose=options.verbose))
    found = solve(DenseCost(between), source.marginal, target.marginal, here)
    plan = LazyPlan.of(
        found.plan if options.reg else SparsePlan(scipy.sparse.csr_array(found.plan.matrix))
    )
    return replace(
        found,
        plan=plan.shared_out(source.shares, target.shares),
        u=source.potentials(found.u),
        v=target.potentials(found.v),
    )


class _Cells:
    """The rows of a cost in cells, with each cell's mean factor and what its marginal must meet."""

    def __init__(self, cost: FactoredCost, side: Marginal, reg: float) -> None:
        cells = _cluster(cost)
        cells[side.set_apart] = -1 - np.arange(np.count_nonzero(side.set_apart))
        _, first, self._cells = np.unique(cells, return_index=True, return_inverse=True)
        weights = np.bincount(self._cells, side.weights)
        shares = side.weights / weights[self._cells]
        self.shares = scipy.sparse.csr_array((shares, (np.arange(len(cells)), self._cells)))
        self.factor = self.shares.T @ cost.left
        self.marginal = side.merged(weights, first)
        self._offsets = reg * np.log(shares)
        # Where points compete for a total mass, a cell's inner entropy is part of its appeal.
        self.entropy = side.coupled * reg * np.bincount(self._cells, xlogy(shares, shares))

    def potentials(self, of_cells: np.ndarray) -> np.ndarray:
        return (of_cells - self.entropy)[self._cells] + self._offsets


def _cluster(cost: FactoredCost) -> np.ndarray:
    """k-means on the rows of the cost, in their main directions."""
    m, n = cost.shape
    if m <= CELLS:
        return np.arange(m)
    rng = np.random.default_rng(0)
    learned = rng.choice(m, min(m, CELLS * _POINTS_PER_CELL), replace=False)
    probes = cost.right[spread(n, 512)]
    seen = cost.left[learned[:2000]] @ probes.T
    centre = seen.mean(0)
    axes = np.linalg.svd(seen - centre, full_matrices=False)[2][:_DIMENSIONS].T
    points = (cost.left @ (probes.T @ axes)).astype(np.float32)
    points -= centre @ axes
    with GLOBAL_STATE, ignoring(ConvergenceWarning):  # copies leave cells empty
        means = KMeans(CELLS, init="random", n_init=1, max_iter=10, random_state=0)
        return means.fit(points[learned]).predict(points)
