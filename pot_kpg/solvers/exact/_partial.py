"""Exact partial transport, as balanced transport with dummy points (Theorem A-3)."""

from dataclasses import replace

import numpy as np

from ...costs._cost import Cost
from ...plans._matrix import plan_of
from ...problem._options import Options
from .._marginals import Marginal
from .._solution import Solution
from ._balanced import solve_exact


def solve_exact_partial(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """Each capped side gets a dummy partner for the mass that it keeps.

    The two dummies are forbidden to each other and to forced points, so that exactly the wanted
    mass moves, whatever the sign of the costs. With no capped side this is balanced transport.
    """
    m, n = cost.shape
    (a, kept_by_rows), (b, kept_by_columns) = rows.with_dummy(), columns.with_dummy()
    if not (kept_by_rows or kept_by_columns):
        return solve_exact(a, b, cost, options)
    a, b = np.append(a, kept_by_columns), np.append(b, kept_by_rows)
    # The points that may not use the other side's dummy, their own dummy among them.
    barred_rows, barred_columns = (np.append(side.set_apart, True) for side in (rows, columns))
    cost = cost.with_dummies(barred_rows[: len(a)], barred_columns[: len(b)])
    if options.start is not None:
        u, v = options.start
        dummy_u = (cost.rows(slice(m, None))[:, :n] - v).min(1)
        dummy_v = (cost.T.rows(slice(n, None))[:, :m] - u).min(1)
        options = replace(options, start=(np.append(u, dummy_u), np.append(v, dummy_v)))
    found = solve_exact(a, b, cost, options)
    return replace(found, plan=plan_of(found.plan.matrix[:m, :n]), u=found.u[:m], v=found.v[:n])
