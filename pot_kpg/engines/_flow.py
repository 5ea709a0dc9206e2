"""How much mass the open pairs can carry, and which points stand in the way."""

from dataclasses import dataclass

import numpy as np

from ..problem._options import Options
from ._emd import solve_exact
from ._solution import dense


@dataclass(frozen=True)
class Flow:
    """The marginals of a largest flow, and the point sets that it cannot serve in full.

    `stuck_rows` weigh more than all columns open to them, and `stuck_columns` likewise.
    """

    sent: np.ndarray
    received: np.ndarray
    stuck_rows: np.ndarray
    stuck_columns: np.ndarray


def largest_flow(a: np.ndarray, b: np.ndarray, allowed: np.ndarray, slack: float) -> Flow:
    """A point counts as served if it misses no more than `slack` of its weight."""
    if not allowed.any():
        return Flow(0 * a, 0 * b, a > 0, b > 0)
    source, target = a.sum(), b.sum()
    closed = ~allowed
    # Hall's condition can only fail where a closed rectangle spans more than the whole mass.
    if (closed @ b).max() / target + (a @ closed).max() / source <= 1:
        return open_flow(a, b, slack)
    # A spare row and a spare column take up the difference of the totals.
    cost = np.pad(closed, (0, 1), constant_values=True).astype(np.float64)
    plan = dense(solve_exact(np.append(a, target), np.append(b, source), cost, Options()).plan)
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


def open_flow(a: np.ndarray, b: np.ndarray, slack: float) -> Flow:
    """The same where no closed pair stands in the way."""
    mass = min(a.sum(), b.sum())
    sent, received = (w * (mass / w.sum()) if mass else 0 * w for w in (a, b))
    return Flow(sent, received, sent < a * (1 - slack), received < b * (1 - slack))


def _competitors(short: np.ndarray, allowed: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The rows that are short, with all that use up columns which those could have had."""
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
    """The least mass of a plan within the weights that serves the forced points in full."""
    cost = np.pad(np.where(allowed, 1.0, np.inf), (0, 1))
    cost[:-1, -1][forced[0]] = cost[-1, :-1][forced[1]] = np.inf
    plan = dense(solve_exact(np.append(a, b.sum()), np.append(b, a.sum()), cost, Options()).plan)
    return float(plan[:-1, :-1].sum())
