"""Exact transport on a shortlist of promising pairs, which ``ot.emd`` solves.

All other pairs are then priced with the potentials found, and those that would gain join the list.
When none would, the plan is optimal.
"""

import contextlib
from collections.abc import Iterable
from functools import partial

import numpy as np
import scipy.sparse

from ...base._indices import spread
from ...costs._cost import Cost
from ...costs._sampling import noise
from ...costs._scanner import Pass, Scanner, Tally
from ...costs._sparse import SparseCost
from ...plans._matrix import MatrixPlan, SparsePlan
from ...problem._options import Options, Potentials
from ..pot._emd import sparse_simplex
from ._rough import rough_potentials

_FROM, _LONG_FROM = 600**2, 2000  # pairs, or points on one side: the dense simplex wins below both
_PAIRS_PER_POINT = 24  # more make each round slower, and fewer need more rounds
_GROUPS = 4  # for each pair that a row picks: with fewer, it picks more than it should
_NEAR = 0.01  # of a cold start's error
_GAIN = 1e-12  # of the cost's range, below which a price is rounding

Optimum = tuple[MatrixPlan, np.ndarray, np.ndarray]  # the plan, u and v


def suits_shortlist(cost: np.ndarray, options: Options) -> bool:
    if (cost.size < _FROM and max(cost.shape) < _LONG_FROM) or options.max_iter is not None:
        return False
    rows = cost[spread(len(cost), 64)]
    # Where many pairs tie at the lowest cost, the dense solver is done at once. Reducing the cost
    # has itself put a 0 in each row and column.
    return bool(np.mean(rows == rows.min(1, keepdims=True)) < 0.1 + 2 / min(cost.shape))


def on_shortlist(
    a: np.ndarray, b: np.ndarray, cost: Cost, span: float, options: Options, rounds: Iterable[int]
) -> Optimum | None:
    """For unit mass and finite costs of about the size `span`. None if the list does not settle."""
    m, n = cost.shape
    with (
        contextlib.closing(options.passes.scanner(cost, "pricing")) as scanner,
        np.errstate(all="ignore"),
    ):
        (u, v), off = _first_guess(cost, options.start, span)
        if off:
            u, v = rough_potentials(scanner, a, b, (u, v), off)
        listed, fresh = _staircase(a, b), _first_list(scanner, a, b, (u, v), span)
        for round_ in rounds:
            size, listed = len(listed), np.sort(np.append(listed, fresh))
            listed = listed[np.diff(listed, prepend=-1) > 0]  # many times faster than np.unique
            i, j = np.divmod(listed, n)
            # The simplex is many times faster on prices than on the costs themselves.
            prices = cost.entries(i, j) - u[i] - v[j]
            low, span = prices.min(), max(span, np.ptp(prices) / 8)
            prices = (prices - low) / span
            shortlist = SparseCost.listing(i, j, prices, (m, n))
            optimum = sparse_simplex(a, b, shortlist, options.max_iter)
            if optimum is None or (round_ and len(listed) == size):
                return None
            plan, u, v = optimum[0], u + optimum[1] * span + low, v + optimum[2] * span
            u, v = u - np.median(u), v + np.median(u)
            # The certificate rests on these potentials, so they are checked and not trusted.
            prices = (cost.entries(i, j) - u[i] - v[j]) / span
            paid = plan.data @ prices[np.searchsorted(listed, plan.row * np.intp(n) + plan.col)]
            rounding = max(-prices.min(), paid)
            if not rounding <= 1000 * _GAIN:
                return None
            fresh = _cheapest(scanner, a, (u, v), span, below=-max(_GAIN, 2 * rounding))
            options.report(f"round {round_ + 1}: {len(listed):,} pairs, {len(fresh):,} to add")
            if not len(fresh):
                return SparsePlan(scipy.sparse.csr_array(plan)), u, v
    return None


def _first_guess(cost: Cost, start: Potentials | None, span: float) -> tuple[Potentials, float]:
    """Potentials, and about how far they are off; 0 if that does not matter."""
    (m, n), seen = cost.shape, cost.sample()
    reduced = seen - seen.min(1, keepdims=True)
    cold = max(float((reduced - reduced.min(0)).mean()) / 10, 1e-9 * span)
    if start is not None:
        rows = spread(m, 64)
        off = float((cost.rows(rows) - start[1] - start[0][rows, None]).min(1).std())
        if off < cold:
            return start, off if off > _NEAR * cold else 0.0
    return (np.full(m, seen.min()), np.zeros(n)), cold


def _first_list(
    scanner: Scanner, a: np.ndarray, b: np.ndarray, potentials: Potentials, span: float
) -> np.ndarray:
    """The cheapest pairs of each row, and of each column that is left with few."""
    (m, n), (u, v) = scanner.cost.shape, potentials
    listed = _cheapest(scanner, a, potentials, span)
    wanted = _PAIRS_PER_POINT * np.maximum(b * m, 1)
    short = np.flatnonzero(np.bincount(listed % n, minlength=n) < np.minimum(wanted / 3, m))
    if not len(short):
        return listed
    theirs = Scanner(scanner.cost.take(np.arange(m), short).T)
    j, i = np.divmod(_cheapest(theirs, b[short], (v[short], u), span), m)
    return np.append(listed, i * n + short[j])


def _cheapest(
    scanner: Scanner,
    weights: np.ndarray,
    potentials: Potentials,
    span: float,
    below: float = np.inf,
) -> np.ndarray:
    """The flat indices of the cheapest pairs of each row that has a price `below`."""
    n = scanner.cost.shape[1]
    # In a few sizes, since each size takes a call of its own. A heavy row gets more pairs.
    heaviness = 2 ** np.round(np.log2(np.maximum(weights * n, 1)))
    counts = np.minimum(_PAIRS_PER_POINT * heaviness, n).astype(int)
    pick = partial(_pick, counts=counts, below=below)
    return scanner.run(Pass(pick, *potentials, 1 / span)).joined[0]


def _pick(prices: np.ndarray, rows: slice, counts: np.ndarray, below: float) -> Tally:
    n, picked = prices.shape[1], [np.zeros(0, np.intp)]
    wanted = counts[rows] if below == np.inf else np.where(prices.min(1) < below, counts[rows], 0)
    ties = noise(len(counts), n)[rows]
    for count in set(wanted.tolist()) - {0}:
        i = np.flatnonzero(wanted == count)
        chosen = i if len(i) < len(prices) else slice(None)
        part = prices[chosen]
        part += ties[chosen] * np.float32(_GAIN / 4)  # or like rows would pick the same columns
        # The minima of groups of columns give nearly the same bound as all prices, and sooner.
        depth = max(n // (_GROUPS * count), 1)
        minima = part[:, : n - n % depth].reshape(len(i), depth, -1).min(1)
        for values in (minima, part):
            places = np.flatnonzero(part <= np.partition(values, count - 1)[:, count - 1, None])
            if len(places) <= 2 * count * len(i):  # else the cheap columns lie in a few groups
                break
        k, j = np.divmod(places, n)
        picked.append((rows.start + i[k]) * n + j)
    return Tally((np.concatenate(picked),))


def _staircase(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The flat indices of the north-west corner plan, which keeps every shortlist feasible."""
    steps_down = np.argsort(np.append(np.cumsum(a)[:-1], np.cumsum(b)[:-1])) < len(a) - 1
    return np.append(0, np.cumsum(np.where(steps_down, len(b), 1)))
