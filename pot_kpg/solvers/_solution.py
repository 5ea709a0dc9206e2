"""What every solver returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..plans._plan import Plan


@dataclass(frozen=True)
class Solution:
    """A plan with its dual potentials.

    Exact: ``u[i] + v[j] <= cost[i, j]``, with equality where mass moves.
    Entropic: ``plan[i, j] = exp((u[i] + v[j] - cost[i, j]) / reg)``.
    """

    plan: Any  # a `Plan`
    u: np.ndarray
    v: np.ndarray
    niter: int
    err: float
    converged: bool
    errors: tuple[float, ...] = ()  # after each iteration of the accelerated solver


def marginal_error(plan: Plan, a: np.ndarray, b: np.ndarray) -> float:
    """The L1 error of both marginals over the total mass."""
    return float((np.abs(plan.sum(1) - a).sum() + np.abs(plan.sum(0) - b).sum()) / a.sum())
