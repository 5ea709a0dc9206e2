"""An approximation for very many points: those with like costs share a cell, and move together.

The plan is the best one in which each point sends the same shares as the others of its cell. So it
meets the marginals as exactly as the cells' plan does.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..base._devices import HOST
from ..base._limits import SOLVER_COPIES, require_dense
from ..base._threads import GLOBAL_STATE, ignoring
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..costs._scanner import Passes
from ..plans._lazy import LazyPlan
from ..plans._matrix import SparsePlan
from ..problem._options import Options
from ._cells import Cells, main_coordinates
from ._marginals import Marginal
from ._solution import Solution

CELLS = 3000  # a side
_POINTS_PER_CELL = 16  # that k-means learns from
_ONE_BLOCK = 2**18  # pairs, up to which multiplying factors out is quicker than any pass


def is_small(shape: tuple[int, int], options: Options) -> bool:
    """Whether a lazy problem is best solved with a cell for each point, and so as it is."""
    return math.prod(shape) <= _ONE_BLOCK and max(shape) <= CELLS and options.device == HOST


def solve_on_landmarks(
    cost: Any,
    rows: Marginal,
    columns: Marginal,
    options: Options,
    solve: Callable[..., Solution],
) -> Solution:
    """`solve` takes the dense problem between the cells. Up to 3000 points have a cell each."""
    source = Cells(cost, _cluster(cost), rows, options.reg)
    target = Cells(cost.T, _cluster(cost.T), columns, options.reg)
    shape = len(source.factor), len(target.factor)
    require_dense("Transport between the cells", shape, SOLVER_COPIES - 1, "Use fewer rows.")
    here = replace(options, method="auto", lazy=False, passes=Passes(verbose=options.verbose))
    if options.start is not None:
        u, v = options.start
        here = replace(here, start=(source.merged_potentials(u), target.merged_potentials(v)))
    found = solve(DenseCost(source.cost_to(target)), source.marginal, target.marginal, here)
    plan = LazyPlan.of(
        found.plan if options.reg else SparsePlan(scipy.sparse.csr_array(found.plan.matrix))
    )
    return replace(
        found,
        plan=plan.shared_out(source.shares, target.shares),
        u=source.potentials(found.u),
        v=target.potentials(found.v),
    )


def _cluster(cost: FactoredCost) -> np.ndarray:
    """k-means on the rows of the cost, in their main directions."""
    m = cost.shape[0]
    if m <= CELLS:
        return np.arange(m)
    rng = np.random.default_rng(0)
    learned = rng.choice(m, min(m, CELLS * _POINTS_PER_CELL), replace=False)
    points = main_coordinates(cost, learned[:2000])
    with GLOBAL_STATE, ignoring(ConvergenceWarning):  # copies leave cells empty
        means = KMeans(CELLS, init="random", n_init=1, max_iter=10, random_state=0)
        return means.fit(points[learned]).predict(points)
