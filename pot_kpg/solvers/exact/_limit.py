"""Exact transport as the limit of entropic transport, to a certified duality gap.

For unbalanced marginals, POT's ``mm_unbalanced`` converges sublinearly and takes no fixed marginal.
Here reg falls until the gap is closed, and an exact, sparse plan then joins the marginals found.

The proximal step ``T <- argmin <P, cost> + beta * KL(P | T)``, taken t times from the independent
coupling, gives the entropic plan at ``reg = beta / t``. Its iterates are visited at t = 1, 4, 16...
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...costs._cost import Cost
from ...costs._dense import DenseCost, reduce_cost
from ...plans._matrix import DensePlan
from ...problem._options import Options
from .._marginals import Fixed, Marginal
from .._solution import Solution, marginal_error
from ..entropic._sinkhorn import Sinkhorn, epsilon_scaling
from ._simplex import solve_exact

_MAX_STAGES = 60  # more would take reg below what float64 can add to a cost


def solve_exact_unbalanced(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """The weights have unit mass and the lowest cost is 0. `err` is the relative duality gap."""
    sinkhorn, costs, tol = Sinkhorn(cost, rows, columns, options), cost.toarray(), options.tol
    scale = _scale(costs, rows.penalty + columns.penalty)
    first, best, marginals = sinkhorn.first_reg or scale, None, np.zeros(1)
    with np.errstate(all="ignore"):
        for reg, found in stages_with_gaps(sinkhorn, costs, rows, columns, first, tol):
            plan = found.plan.toarray()
            paid = np.vdot(plan, np.where(plan > 0, costs, 0))
            err = float(found.err / (scale * plan.sum() + paid))
            options.report(f"reg {reg:.2e}  duality gap {err:.2e}")
            # The gap is quadratic in the marginals' error, so they must also have come to rest.
            before, marginals = marginals, np.append(plan.sum(1), plan.sum(0))
            at_rest = np.abs(marginals - before).sum() <= 100 * tol * plan.sum()
            if best is None or err <= max(best.err, tol):
                best = replace(found, err=err, converged=err <= tol)
            if (best.converged and at_rest) or reg < 1e-15 * scale:
                break
    assert best is not None
    sent, received = best.plan.sum(1), best.plan.sum(0)
    i, j = np.flatnonzero(sent), np.flatnonzero(received)
    joined = solve_exact(cost.take(i, j), Fixed(sent[i]), Fixed(received[j]), Options())
    return replace(best, plan=joined.plan.embedded(i, j, cost.shape))


def _scale(costs: np.ndarray, strength: float) -> float:
    """The size of the small costs, against which the gap is measured."""
    positive = costs[(costs > 0) & (costs < np.inf)]
    return min(strength, float(np.percentile(positive, 10))) if positive.size else strength


def solve_proximal(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options, beta: float
) -> Solution:
    """`err` is the larger of the marginal error and the duality gap over the cost's range."""
    reduced, low_u, low_v = reduce_cost(cost.toarray(), out=cost.toarray())
    span = DenseCost(reduced).finite_range()[1] or 1.0
    reduced /= span
    sinkhorn = Sinkhorn(DenseCost(reduced), rows, columns, options)
    # A longer first step is cheaper as several.
    first = sinkhorn.first_stage(min(max(beta / span, 1e-300), 1e3))
    with np.errstate(all="ignore"):
        for reg, found in stages_with_gaps(sinkhorn, reduced, rows, columns, first, options.tol):
            err = max(found.err, marginal_error(found.plan, rows.weights, columns.weights))
            if err <= options.tol or reg < 1e-15:
                break
    u, v = low_u + span * found.u, low_v + span * found.v
    return replace(found, u=u, v=v, err=err, converged=err <= options.tol)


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
