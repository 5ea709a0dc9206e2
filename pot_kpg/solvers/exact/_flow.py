"""How much mass the allowed pairs can carry, and which points stand in the way."""

from dataclasses import dataclass

import numpy as np

from ...costs._dense import DenseCost
from ...problem._options import Options
from .._marginals import Fixed
from ._simplex import solve_exact


@dataclass(frozen=True)
class Flow:
    """The marginals of a largest flow, and the points that cannot move all their mass.

    `stuck_rows` weigh more than all columns allowed to them, and `stuck_columns` likewise.
    """

    sent: np.ndarray
    received: np.ndarray
    stuck_rows: np.ndarray
    stuck_columns: np.ndarray


def largest_flow(a: np.ndarray, b: np.ndarray, allowed: np.ndarray, slack: float) -> Flow:
    """A point counts as moved in full if it misses no more than `slack` of its weight."""
    if not allowed.any():
        return Flow(0 * a, 0 * b, a > 0, b > 0)
    source, target = a.sum(), b.sum()
    forbidden = ~allowed
    # Hall's condition can only fail where a forbidden rectangle spans more than the whole mass.
    if (forbidden @ b).max() / target + (a @ forbidden).max() / source <= 1:
        return unmasked_flow(a, b, slack)
    # A spare row and a spare column take up the difference of the totals.
    cost = np.pad(forbidden, (0, 1), constant_values=True).astype(np.float64)
    plan = _solve_padded(a, b, cost)
    flow = plan[:-1, :-1] * allowed
    sent, received = flow.sum(1), flow.sum(0)
    noise = 1e-15 * (source + target)
    used = flow > noise
    return Flow(
        sent,
        received,
        _competitors(a - sent > slack * a + noise, allowed, used),
        _competitors(b - received > slack * b + noise, allowed.T, used.T),
    )


def unmasked_flow(a: np.ndarray, b: np.ndarray, slack: float) -> Flow:
    """The same where no forbidden pair stands in the way."""
    mass = min(a.sum(), b.sum())
    sent, received = (w * (mass / w.sum()) if mass else 0 * w for w in (a, b))
    return Flow(sent, received, sent < a * (1 - slack), received < b * (1 - slack))


def _solve_padded(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> np.ndarray:
    rows, columns = Fixed(np.append(a, b.sum())), Fixed(np.append(b, a.sum()))
    return solve_exact(DenseCost(cost), rows, columns, Options()).plan.toarray()


def _competitors(short: np.ndarray, allowed: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The rows that are short, with all that use up columns which those could have had.

    SciPy's graph search would need the dense mask as a list of edges, at twelve times its size.
    """
    rows, columns, new = short.copy(), np.zeros(allowed.shape[1], dtype=bool), short
    while new.any():
        reached = allowed[new].any(0) & ~columns
        columns |= reached
        new = used[:, reached].any(1) & ~rows
        rows |= new
    return rows


def smallest_mass(
    a: np.ndarray, b: np.ndarray, allowed: np.ndarray, forced: tuple[np.ndarray, np.ndarray]
) -> float:
    """The least mass of a plan within the weights that moves the forced points in full."""
    cost = np.pad(np.where(allowed, 1.0, np.inf), (0, 1))
    cost[:-1, -1][forced[0]] = cost[-1, :-1][forced[1]] = np.inf
    plan = _solve_padded(a, b, cost)
    return float(plan[:-1, :-1].sum())
