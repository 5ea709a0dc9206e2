"""Exact partial transport, as balanced transport with dummy points (Theorem A-3)."""

from dataclasses import replace

import numpy as np

from ..problem._options import Options
from ._emd import solve_exact
from ._marginals import Capped, Marginal
from ._solution import Solution


def solve_exact_partial(
    cost: np.ndarray, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """Each capped side gets a dummy partner for the mass that it keeps.

    The two dummies are closed to each other and to forced points, so that exactly the wanted mass
    moves, whatever the sign of the costs. With no capped side this is balanced transport.
    """
    m, n = cost.shape
    (a, kept_by_rows), (b, kept_by_columns) = _split(rows), _split(columns)
    if kept_by_rows or kept_by_columns:
        room = (0, len(kept_by_columns)), (0, len(kept_by_rows))
        cost = np.pad(cost, room, constant_values=cost.min())
        cost[m:, n:] = np.inf
    if isinstance(rows, Capped):
        cost[:m, n][rows.forced] = np.inf
    if isinstance(columns, Capped):
        cost[m, :n][columns.forced] = np.inf
    if options.start is not None:
        u, v = options.start
        dummy_u, dummy_v = (cost[m:, :n] - v).min(1), (cost[:m, n:] - u[:, None]).min(0)
        options = replace(options, start=(np.append(u, dummy_u), np.append(v, dummy_v)))
    found = solve_exact(np.append(a, kept_by_columns), np.append(b, kept_by_rows), cost, options)
    return replace(found, plan=found.plan[:m, :n], u=found.u[:m], v=found.v[:n])


def _split(side: Marginal) -> tuple[np.ndarray, list[float]]:
    """The weights, and the mass of the dummy point that this side needs, if any."""
    if not isinstance(side, Capped):
        return side.weights, []
    # Weight far beyond the moved mass is never used, and would drown that mass in rounding.
    weights = np.minimum(side.weights, 2 * side.mass)
    return weights, [weights.sum() - side.mass]
