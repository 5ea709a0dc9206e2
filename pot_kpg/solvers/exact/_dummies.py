"""States partial transport as balanced transport with dummy points (Theorem A-3)."""

import numpy as np

from ...costs._cost import Cost
from ...problem._options import Potentials
from .._marginals import Marginal


def with_dummies(
    cost: Cost, rows: Marginal, columns: Marginal, start: Potentials | None
) -> tuple[Cost, np.ndarray, np.ndarray, Potentials | None]:
    """The cost, a, b and the start, where each capped side has a dummy for the mass that it keeps.

    The two dummies are forbidden to each other and to forced points, so that exactly the wanted
    mass moves, whatever the sign of the costs.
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
