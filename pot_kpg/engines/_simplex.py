"""The calls to ``ot.emd``, for unit mass and finite costs in [0, 1].

A large problem is solved on a shortlist of promising pairs. All other pairs are then priced with
the potentials found, and those that would gain join the list. When none would, the plan is optimal.
"""

import warnings
from typing import Any

import numpy as np
import ot
import scipy.sparse

from ..problem._options import Potentials

_OPTIMAL, _OUT_OF_ITERATIONS = 1, 3  # ot.emd's result codes
_NO_LIMIT = 2**62
_SHORTLIST_FROM = 600  # points on the smaller side
_PAIRS_PER_POINT = 20
_MAX_ROUNDS = 16
_GAIN = 1e-12  # below which a price is rounding

Optimum = tuple[np.ndarray, np.ndarray, np.ndarray]  # the plan, u and v


def network_simplex(
    a: np.ndarray, b: np.ndarray, cost: np.ndarray, max_pivots: int | None, start: Potentials | None
) -> Optimum:
    # Where many pairs tie at the lowest cost, the dense solver is done at once.
    if min(cost.shape) >= _SHORTLIST_FROM and max_pivots is None and np.mean(cost[::16] == 0) < 0.1:
        optimum = _on_shortlist(a, b, cost)
        if optimum is not None:
            return optimum
    plan, log = _emd(a, b, cost, min(max_pivots or _NO_LIMIT, _NO_LIMIT), start)
    if log["result_code"] == _OUT_OF_ITERATIONS:
        raise RuntimeError(
            f"The exact solver did not converge in numItermax={max_pivots} pivots, and its plan "
            "lacks mass. Raise the limit, or leave it at None."
        )
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"ot.emd failed on a feasible problem: {log['warning']}")
    return plan, log["u"], log["v"]


def _emd(
    a: np.ndarray, b: np.ndarray, cost: Any, max_pivots: int, start: Potentials | None
) -> tuple[Any, dict[str, Any]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the result code tells the same
        return ot.emd(
            a, b, cost, max_pivots, log=True, check_marginals=False, potentials_init=start
        )


def _on_shortlist(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> Optimum | None:
    """The optimum, or None if the shortlist does not settle."""
    m, n = cost.shape
    with np.errstate(all="ignore"):
        u, v = _rough_potentials(a, b, cost)
    listed, prices = _staircase(a, b), cost - v
    prices -= u[:, None]
    rows, columns = np.arange(m), np.arange(n)
    for _ in range(_MAX_ROUNDS):
        i, j = _cheapest(prices, rows, _PAIRS_PER_POINT * max(1, n // m))
        l, k = _cheapest(prices.T, columns, _PAIRS_PER_POINT * max(1, m // n))  # noqa: E741
        listed = np.sort(np.concatenate([listed, i * n + j, k * n + l]))
        listed = listed[np.diff(listed, prepend=-1) > 0]  # many times faster than np.unique
        pairs = np.divmod(listed, n)
        plan, log = _emd(
            a, b, scipy.sparse.coo_array((cost[pairs], pairs), (m, n)), _NO_LIMIT, None
        )
        u, v = log["u"], log["v"]
        np.subtract(cost, v, out=prices)
        prices -= u[:, None]
        # The certificate rests on these potentials, so they are checked and not trusted.
        blur = max(-prices[pairs].min(), plan.data @ prices[plan.row, plan.col])
        if log["result_code"] != _OPTIMAL or blur > 1000 * _GAIN:
            return None
        rows = np.flatnonzero(prices.min(1) < -max(_GAIN, 2 * blur))
        if not len(rows):
            return plan.toarray(), u, v
        columns = np.flatnonzero(prices[rows].min(0) < -max(_GAIN, 2 * blur))
    return None


def _rough_potentials(a: np.ndarray, b: np.ndarray, cost: np.ndarray) -> Potentials:
    """Over-relaxed Sinkhorn iterations in float32 at a falling reg. They affect the speed alone."""
    reg = max(float(cost[::8].mean()) / 10, 1e-30)
    density = np.multiply(cost, -1 / reg, dtype=np.float32)
    np.exp(np.maximum(density, -40, out=density), out=density)
    p, q = (np.maximum(weights, 1e-12).astype(np.float32) for weights in (a, b))
    u, v, x, y = np.zeros(len(a)), np.zeros(len(b)), p, q
    for rung in range(7):
        if rung:  # squaring the plan's density halves reg
            density *= (x / p)[:, None]
            density *= y / q
            np.square(np.clip(density, 1e-9, 1e9, out=density), out=density)
            reg, x, y = reg / 2, p, q
        for power in [1] * 2 + [1.8] * 17 + [1]:
            x = np.clip(x * (p / (x * (density @ y))) ** power, 1e-15, 1e15)
            y = np.clip(y * (q / (y * (x @ density))) ** power, 1e-15, 1e15)
        u, v = u + reg * np.log(x / p), v + reg * np.log(y / q)
    return np.nan_to_num(u), np.nan_to_num(v)


def _staircase(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The flat indices of the north-west corner plan, which keeps every shortlist feasible."""
    steps_down = np.argsort(np.append(np.cumsum(a)[:-1], np.cumsum(b)[:-1])) < len(a) - 1
    return np.append(0, np.cumsum(np.where(steps_down, len(b), 1)))


def _cheapest(prices: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` cheapest pairs of each of some rows."""
    count, columns = min(count, prices.shape[1] - 1), []
    for first in range(0, len(rows), 64):  # blocks that fit the cache
        # Each block starts at another column, or rows with equal prices would all pick the same.
        turn = first * prices.shape[1] // len(rows)
        block = np.roll(prices[rows[first : first + 64]], -turn, axis=1)
        columns.append((np.argpartition(block, count, axis=1)[:, :count] + turn) % prices.shape[1])
    return np.repeat(rows, count), np.concatenate(columns).ravel()
