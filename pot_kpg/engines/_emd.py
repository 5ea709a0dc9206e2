"""The adapter to ``ot.emd``: exact balanced transport with closed pairs.

``ot.emd`` is right only for unit mass and finite costs in about [0, 1]. It resolves costs to
about 1e-14 of their range for each point, and it has no mask on dense input.
"""

from dataclasses import replace

import numpy as np

from ..problem._options import Options, Potentials
from ._simplex import network_simplex
from ._solution import Solution, finite_range, marginal_error, reduce_cost

_ROUNDING = 1e-11  # of the total mass
_MAX_REFINEMENTS = 40  # each gains at least seven of float64's 308 decimal orders


def solve_exact(a: np.ndarray, b: np.ndarray, cost: np.ndarray, options: Options) -> Solution:
    """Minimise ``<plan, cost>``. The totals must agree, and a plan must exist on the open pairs."""
    reduced, u, v = reduce_cost(cost)
    start = None if options.start is None else (options.start[0] - u, options.start[1] - v)
    closed = reduced == np.inf
    span = finite_range(reduced)[1] or 1.0
    if not closed.any():
        solution = _solve_finite(a, b, reduced, options, start)
    else:
        # A penalty that no mass pays has acted as a mask. The last one is more than any detour
        # can cost, so nothing but rounding pays it.
        for penalty in (2, 2 * min(cost.shape)):
            solution = _solve_finite(a, b, np.minimum(reduced, penalty * span), options, start)
            if solution.plan[closed].sum() <= 1e-15 * a.sum():
                break
        solution.plan[closed] = 0
    err = marginal_error(solution.plan, a, b)
    if not err <= _ROUNDING:
        raise RuntimeError(f"ot.emd returned a plan whose marginals are off by {err:.1e}.")
    options.report(f"network simplex: optimal, marginal error {err:.1e}")
    return replace(solution, u=u + solution.u, v=v + solution.v, err=err)


def _solve_finite(
    a: np.ndarray, b: np.ndarray, cost: np.ndarray, options: Options, start: Potentials | None
) -> Solution:
    """Solve, then solve again on reduced costs for as long as huge entries blur the others."""
    span = cost.max()
    plan, u, v = _solve_scaled(a, b, cost, span, options, start)
    paid = cost[plan > 0]
    typical = np.percentile(paid[paid > 0], 25, method="lower") if paid.any() else np.inf
    runs, shift_u, shift_v = 1, u, v
    while typical < 1e-6 * span and runs <= _MAX_REFINEMENTS:
        # Adding the potentials first cancels large opposite ones exactly.
        cost = cost - (shift_u[:, None] + shift_v)
        blur = max(-cost.min(), cost[plan > 0].max())
        if blur <= 1e-9 * typical:
            break
        # No cycle through a dearer pair can gain, so capping there keeps the optimum.
        cost = np.minimum(cost, 2 * sum(cost.shape) * blur) + blur
        span = cost.max()
        plan, shift_u, shift_v = _solve_scaled(a, b, cost, span, options, None)
        runs, u, v = runs + 1, u + shift_u - blur, v + shift_v
    return Solution(plan, u, v, runs, err=0.0, converged=True)


def _solve_scaled(
    a: np.ndarray,
    b: np.ndarray,
    cost: np.ndarray,
    span: float,
    options: Options,
    start: Potentials | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mass, span = a.sum(), span or 1.0
    if start is not None:
        level = np.median(start[0])
        start = np.clip((start[0] - level) / span, -2, 2), np.clip((start[1] + level) / span, -2, 2)
    plan, u, v = network_simplex(a / mass, b / b.sum(), cost / span, options.max_iter, start)
    plan *= mass
    return plan, u * span, v * span
