"""What every engine returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Solution:
    """A plan with its dual potentials.

    Exact: ``u[i] + v[j] <= cost[i, j]``, with equality where mass moves.
    Entropic: ``plan[i, j] = exp((u[i] + v[j] - cost[i, j]) / reg)``.
    """

    plan: np.ndarray
    u: np.ndarray
    v: np.ndarray
    niter: int
    err: float
    converged: bool


def marginal_error(plan: np.ndarray, a: np.ndarray, b: np.ndarray) -> float:
    """The L1 error of both marginals over the total mass."""
    return float((np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()) / a.sum())


def finite_range(cost: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest cost of an open pair."""
    low, high = cost.min(), cost.max()
    if high == np.inf:
        high = cost.max(where=cost < np.inf, initial=low)
    return float(low), float(high)


def reduce_cost(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``cost - u - v`` with a 0 in each row and column and nothing below it, then u and v."""
    u = cost.min(1)
    reduced = cost - u[:, None]
    v = reduced.min(0)
    reduced -= v
    return reduced, u, v
