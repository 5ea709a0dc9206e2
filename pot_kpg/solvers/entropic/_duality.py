"""Epsilon scaling towards the exact problem, with the duality gap of each stage."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...plans._matrix import DensePlan
from .._marginals import Marginal
from .._solution import Solution
from ._sinkhorn import Sinkhorn, epsilon_scaling

_MAX_STAGES = 60  # more would take reg below what float64 can add to a cost


def stages_with_gaps(
    sinkhorn: Sinkhorn, cost: np.ndarray, rows: Marginal, columns: Marginal, reg: float, tol: float
) -> Iterator[tuple[float, Solution]]:
    """Each stage's reg, and its plan with feasible potentials and their duality gap as `err`."""
    stages = itertools.islice(epsilon_scaling(reg, tol / 10), _MAX_STAGES)
    for reg, sweep in sinkhorn.descend(stages):
        smooth = sinkhorn.solution(sweep, tol, final=False)
        # The gap bounds the error of a feasible plan only.
        plan = smooth.plan.toarray()
        plan *= rows.correction(plan.sum(1))[:, None]
        plan *= columns.correction(plan.sum(0))
        v = (cost - (smooth.u - reg * np.log(rows.weights))[:, None]).min(0)
        u = (cost - v).min(1)
        slack = cost - (u[:, None] + v)
        slack[plan == 0] = 0  # it is infinite on forbidden pairs
        gap = np.vdot(plan, slack)
        gap += rows.duality_gap(plan.sum(1), u) + columns.duality_gap(plan.sum(0), v)
        del slack
        yield reg, Solution(DensePlan(plan), u, v, sinkhorn.niter, float(gap), False)
        if sinkhorn.exhausted:
            return
