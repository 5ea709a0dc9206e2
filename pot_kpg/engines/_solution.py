"""What every engine returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..problem._factors import Cost, Factors, glimpse


@dataclass(frozen=True)
class Solution:
    """A plan with its dual potentials.

    Exact: ``u[i] + v[j] <= cost[i, j]``, with equality where mass moves.
    Entropic: ``plan[i, j] = exp((u[i] + v[j] - cost[i, j]) / reg)``.
    """

    plan: Any  # an array, a LazyPlan, or inside the exact engine a sparse matrix
    u: np.ndarray
    v: np.ndarray
    niter: int
    err: float
    converged: bool
    errors: tuple[float, ...] = ()  # after each iteration of the accelerated engine


def marginal_error(plan: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The L1 error of both marginals over the total mass."""
    return float((np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()) / a.sum())


def finite_range(cost: Cost) -> tuple[float, float]:
    """The lowest and the highest cost of an open pair. For factors it is an estimate."""
    seen = glimpse(cost) if isinstance(cost, Factors) else cost
    low, high = seen.min(), seen.max()
    if high == np.inf:
        high = seen.max(where=seen < np.inf, initial=low)
    return float(low), float(high)


def reduce_cost(
    cost: np.ndarray, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``cost - u - v`` with a 0 in each row and column and nothing below it, then u and v."""
    u = cost.min(1)
    reduced = np.subtract(cost, u[:, None], out=out)
    v = reduced.min(0)
    reduced -= v
    return reduced, u, v


def inner(plan: Any, matrix: np.ndarray) -> float:
    """``<plan, matrix>`` for a dense or a sparse plan."""
    if isinstance(plan, np.ndarray):
        return float(np.vdot(plan, matrix))
    entries = plan.tocoo()
    return float(entries.data @ matrix[entries.row, entries.col])


def dense(plan: Any) -> np.ndarray:
    return plan if isinstance(plan, np.ndarray) else plan.toarray()
