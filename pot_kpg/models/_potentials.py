"""Extends the dual potentials of the active points to all others."""

import numpy as np

from ..base._indices import slices
from ..costs._cost import Cost
from ..problem._options import Potentials
from ._constraints import Constraints, floored_log
from ._pinning import Pinning

_BLOCK = 2**20  # entries, at a time


def complete_potentials(
    constraints: Constraints, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float, alone: bool
) -> Potentials:
    """An inactive point is priced as if it had a trace of weight.

    For a gradient it has that `alone`. For potentials that are feasible on every allowed pair, all
    inactive points have it at once.
    """
    u, v, pinning, pairs = u.copy(), v.copy(), constraints.pinning, constraints.problem.keypoints
    rows = pinning.active[0] if alone else np.delete(np.arange(len(u)), pairs.i[pairs.takes_row])
    for side, own, other, partners in ((0, u, v, pinning.active[1]), (1, v, u, rows)):
        inactive, cheapest = cheapest_moves(pinning, side, cost, other, partners, reg)
        own[inactive] = constraints.inactive_potentials(side, inactive, cheapest, own, reg)
    pinning.settle(u, v, cost.entries(pairs.i, pairs.j) + reg * floored_log(pairs.mass))
    return u, v


def cheapest_moves(
    pinning: Pinning, side: int, cost: Cost, other: np.ndarray, partners: np.ndarray, reg: float
) -> tuple[np.ndarray, np.ndarray]:
    """One side's inactive points, and each one's cheapest way to move mass; +inf if it has none."""
    forbidden = pinning.problem.forbidden
    if side == 1:
        cost, forbidden = cost.T, None if forbidden is None else forbidden.T
    inactive = np.delete(np.arange(cost.shape[0]), pinning.active[side])
    cheapest = np.empty(len(inactive))
    for part in slices(len(inactive), _BLOCK // len(other)):
        slack = (cost.rows(inactive[part]) - other)[:, partners]
        if forbidden is not None:
            slack[forbidden[inactive[part]][:, partners]] = np.inf
        if reg:
            cheapest[part] = -reg * np.logaddexp.reduce(slack / -reg, axis=1)
        else:
            cheapest[part] = slack.min(1, initial=np.inf)
    return inactive, cheapest
