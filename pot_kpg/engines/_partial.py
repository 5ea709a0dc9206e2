"""Exact partial transport, as balanced transport with dummy points (Theorem A-3)."""

from dataclasses import replace

import numpy as np

from ..blocks._plan import LazyPlan
from ..problem._factors import Cost, Factors
from ..problem._options import Options
from ._emd import solve_exact
from ._marginals import Capped, Marginal
from ._solution import Solution, finite_range


def solve_exact_partial(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """Each capped side gets a dummy partner for the mass that it keeps.

    The two dummies are closed to each other and to forced points, so that exactly the wanted mass
    moves, whatever the sign of the costs. With no capped side this is balanced transport.
    """
    m, n = cost.shape
    (a, kept_by_rows), (b, kept_by_columns) = _split(rows), _split(columns)
    if kept_by_rows or kept_by_columns:
        a, b = np.append(a, kept_by_columns), np.append(b, kept_by_rows)
        # The points that may not use the other side's dummy, their own dummy among them.
        barred = [
            np.append(side.forced if isinstance(side, Capped) else np.zeros(size, bool), True)
            for side, size in ((rows, m), (columns, n))
        ]
        cost = _with_dummies(cost, barred[0][: len(a)], barred[1][: len(b)])
        if options.start is not None and isinstance(cost, np.ndarray):
            u, v = options.start
            dummy_u, dummy_v = (cost[m:, :n] - v).min(1), (cost[:m, n:] - u[:, None]).min(0)
            options = replace(options, start=(np.append(u, dummy_u), np.append(v, dummy_v)))
    found = solve_exact(a, b, cost, options)
    plan = found.plan[:m, :n]
    plan = plan if isinstance(plan, np.ndarray) else LazyPlan.of(plan)
    return replace(found, plan=plan, u=found.u[:m], v=found.v[:n])


def _with_dummies(cost: Cost, barred_rows: np.ndarray, barred_columns: np.ndarray) -> Cost:
    m, n = cost.shape
    room = (0, len(barred_rows) - m), (0, len(barred_columns) - n)
    if isinstance(cost, np.ndarray):
        cost = np.pad(cost, room, constant_values=cost.min())
        cost[barred_rows, n:] = cost[m:, barred_columns] = np.inf
        return cost
    # Factors cannot close a pair. But all real pairs are open, so a detour is short, and a finite
    # penalty serves. The caller checks the marginals.
    low, high = finite_range(cost)
    penalty = 4 * max(high - low, abs(low), abs(high), 1.0)
    last_row, last_column = np.arange(len(barred_rows)) == m, np.arange(len(barred_columns)) == n
    bars = Factors(
        penalty * np.column_stack([barred_rows, last_row]),
        np.column_stack([last_column, barred_columns]) * 1.0,
    )
    return bars + Factors(
        np.pad(cost.left, (room[0], (0, 0))), np.pad(cost.right, (room[1], (0, 0)))
    )


def _split(side: Marginal) -> tuple[np.ndarray, list[float]]:
    """The weights, and the mass of the dummy point that this side needs, if any."""
    if not isinstance(side, Capped):
        return side.weights, []
    # Weight far beyond the moved mass is never used, and would drown that mass in rounding.
    weights = np.minimum(side.weights, 2 * side.mass)
    return weights, [weights.sum() - side.mass]
