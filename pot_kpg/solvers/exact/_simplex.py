"""Exact balanced and partial transport with forbidden pairs, on ``ot.emd``.

``ot.emd`` is right only for unit mass and finite costs in about [0, 1]. It resolves costs to
about 1e-14 of their range for each point, and it has no mask on dense input.
"""

import itertools
from dataclasses import replace
from functools import singledispatch

import numpy as np

from ...costs._cost import Cost
from ...costs._dense import DenseCost, reduce_cost
from ...plans._matrix import DensePlan, MatrixPlan, plan_of
from ...problem._options import Options, Potentials
from .._marginals import Marginal
from .._solution import Solution, marginal_error
from ..pot._emd import network_simplex
from ._shortlist import on_shortlist, suits_shortlist

_ROUNDING = 1e-11  # of the total mass
_MAX_ROUNDS = 16  # of a shortlist, after which the dense solver is the better bet
_MAX_REFINEMENTS = 40  # each gains at least seven of float64's 308 decimal orders


def solve_exact(cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> Solution:
    """Minimise ``<plan, cost>`` between fixed or capped marginals, which must admit a plan.

    A dense cost is overwritten.
    """
    m, n = cost.shape
    cost, a, b, start = with_dummies(cost, rows, columns, options.start)
    solution = _solve(cost, a, b, replace(options, start=start))
    err = marginal_error(solution.plan, a, b)
    if not err <= _ROUNDING:
        raise RuntimeError(f"ot.emd returned a plan whose marginals are off by {err:.1e}.")
    options.report(f"network simplex: optimal, marginal error {err:.1e}")
    plan = solution.plan if cost.shape == (m, n) else plan_of(solution.plan.matrix[:m, :n])
    return replace(solution, plan=plan, u=solution.u[:m], v=solution.v[:n], err=err)


@singledispatch
def _solve(cost: Cost, a: np.ndarray, b: np.ndarray, options: Options) -> Solution:
    """A finite cost that is not at hand as a whole has the shortlist alone."""
    span = float(np.abs(cost.sample()).max()) or 1.0
    optimum = on_shortlist(a / a.sum(), b / b.sum(), cost, span, options, itertools.count())
    if optimum is None:
        raise RuntimeError(
            "The exact lazy solver could not prove its plan optimal. Use reg > 0, or lazy=False."
        )
    plan, u, v = optimum
    return Solution(plan.scaled(a.sum()), u, v, 1, err=0.0, converged=True)


@_solve.register
def _solve_dense(whole: DenseCost, a: np.ndarray, b: np.ndarray, options: Options) -> Solution:
    cost, u, v = reduce_cost(whole.toarray(), out=whole.toarray())
    start = None if options.start is None else (options.start[0] - u, options.start[1] - v)
    span = cost.max()
    if span < np.inf:
        solution = _solve_finite(a, b, cost, span, options, start)
    else:
        forbidden = cost == np.inf
        span = cost.max(where=~forbidden, initial=0) or 1.0
        # A penalty that no mass pays has acted as a mask. The last one is more than any detour
        # can cost, so nothing but rounding pays it.
        for penalty in (2, 2 * min(cost.shape)):
            cost[forbidden] = penalty * span
            solution = _solve_finite(a, b, cost, penalty * span, options, start)
            plan = solution.plan.toarray()
            if plan[forbidden].sum() <= 1e-15 * a.sum():
                break
        plan[forbidden] = 0
        solution = replace(solution, plan=DensePlan(plan))
    return replace(solution, u=u + solution.u, v=v + solution.v)


def _solve_finite(
    a: np.ndarray,
    b: np.ndarray,
    cost: np.ndarray,
    span: float,
    options: Options,
    start: Potentials | None,
) -> Solution:
    """Solve, then solve again on reduced costs for as long as huge entries drown the others."""
    plan, u, v = _solve_scaled(a, b, cost, span, options, start)
    paid = cost[(plan.matrix > 0).nonzero()]
    paid = np.sort(paid[paid > 0])
    typical = paid[(len(paid) - 1) // 4] if len(paid) else np.inf
    runs, shift_u, shift_v = 1, u, v
    while typical < 1e-6 * span and runs <= _MAX_REFINEMENTS:
        # Adding the potentials first cancels large opposite ones exactly.
        cost = cost - (shift_u[:, None] + shift_v)
        rounding = max(-cost.min(), cost[(plan.matrix > 0).nonzero()].max())
        if rounding <= 1e-9 * typical:
            break
        # No cycle through a dearer pair can gain, so capping there keeps the optimum.
        cost = np.minimum(cost, 2 * sum(cost.shape) * rounding) + rounding
        span = cost.max()
        plan, shift_u, shift_v = _solve_scaled(a, b, cost, span, options, None)
        runs, u, v = runs + 1, u + shift_u - rounding, v + shift_v
    return Solution(plan, u, v, runs, err=0.0, converged=True)


def _solve_scaled(
    a: np.ndarray,
    b: np.ndarray,
    cost: np.ndarray,
    span: float,
    options: Options,
    start: Potentials | None,
) -> tuple[MatrixPlan, np.ndarray, np.ndarray]:
    mass, span = a.sum(), span or 1.0
    a, b = a / mass, b / b.sum()
    if suits_shortlist(cost, options):
        optimum = on_shortlist(
            a, b, DenseCost(cost), span, replace(options, start=start), range(_MAX_ROUNDS)
        )
        if optimum is not None:
            return optimum[0].scaled(mass), *optimum[1:]
    if start is not None:
        level = np.median(start[0])
        start = np.clip((start[0] - level) / span, -2, 2), np.clip((start[1] + level) / span, -2, 2)
    plan, u, v = network_simplex(a, b, cost / span, options.max_iter, start)
    return DensePlan(plan).scaled(mass), u * span, v * span


def with_dummies(
    cost: Cost, rows: Marginal, columns: Marginal, start: Potentials | None
) -> tuple[Cost, np.ndarray, np.ndarray, Potentials | None]:
    """The cost, a, b and the start, where each capped side has a dummy for the mass that it keeps.

    The two dummies are forbidden to each other and to forced points, so that exactly the wanted
    mass moves, whatever the sign of the costs (Theorem A-3).
    """
    m, n = cost.shape
    (a, kept_by_rows), (b, kept_by_columns) = rows.with_dummy(), columns.with_dummy()
    if not (kept_by_rows or kept_by_columns):
        return cost, a, b, start
    a, b = np.append(a, kept_by_columns), np.append(b, kept_by_rows)
    # The points that may not use the other side's dummy, their own dummy among them.
    barred_rows, barred_columns = (np.append(side.set_apart, True) for side in (rows, columns))
    cost = cost.with_dummies(barred_rows[: len(a)], barred_columns[: len(b)])
    if start is not None:
        u, v = start
        dummy_u = (cost.rows(slice(m, None))[:, :n] - v).min(1)
        dummy_v = (cost.T.rows(slice(n, None))[:, :m] - u).min(1)
        start = np.append(u, dummy_u), np.append(v, dummy_v)
    return cost, a, b, start
