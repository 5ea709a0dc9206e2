"""From log odds to a plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ..base._devices import device_of, fetch
from ..base._entries import entries, largest_in_rows, listed, stored_values, with_values
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan, plan_of
from ..solvers._marginals import Fixed, Marginal
from ..solvers.entropic._rough import scale_roughly
from ._evidence import PRIOR_ODDS

DENSE_UP_TO = 2**25  # pairs: a list takes less memory, but cuts a soft plan's tails
DENSE_BYTES = 24  # of a pair, with the last round's plan
_IMPOSSIBLE = 1e4  # nats against an excluded pair
_CERTAIN = 600  # nats: beyond them, a sum of odds overflows


@dataclass(frozen=True)
class Fit:
    """A score, fitted to a plan: ``-cost / reg`` is the log odds that two nodes are partners.

    Without `marginals` the odds are against having no partner, the cost is a list of candidates,
    and the plan holds probabilities. With them, the plan is entropic transport between `weights`.
    That serves while the odds are still rough, and where partners are not one to one.
    """

    cost: Any
    marginals: tuple[Callable[[np.ndarray], Marginal], ...] | None = None
    weights: tuple[np.ndarray, np.ndarray] | None = None  # the nodes' counts by default
    reg: float = 1.0
    sweeps: int = 20
    pinned: bool = True  # whether transport pins the given pairs, or only gives them better odds
    potentials: np.ndarray | None = None  # of the columns, to start from
    dense_up_to: float = np.inf  # pairs, if fewer than the memory allows
    candidates: int = 32  # of each row and column, on such a list
    smooth: bool = False  # whether it is too flat within a neighbourhood to refute other odds
    merit: float = 0.0  # how well the structures alone support the plan that it was fitted to
    state: Any = None  # what the score wants to know in the next round


@dataclass(frozen=True)
class RoundPlan:
    """A plan in float32 between the active nodes, and the pinned pairs beside it."""

    block: MatrixPlan
    rows: np.ndarray
    columns: np.ndarray
    pinned: scipy.sparse.csr_array
    potentials: np.ndarray  # of all columns

    @property
    def T(self) -> "RoundPlan":
        block = DensePlan(self.block.matrix.T)  # of a sparse matrix, a view that takes products
        return RoundPlan(block, self.columns, self.rows, self.pinned.T.tocsr(), np.zeros(0))

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        product = self.pinned @ values
        there = device_of(self.block.matrix).put(values[self.columns], np.float32)
        product[self.rows] += fetch(self.block @ there)
        return product

    @cached_property
    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        m, n = self.pinned.shape
        return self @ np.ones(n), self.T @ np.ones(m)

    def matrix(self) -> Any:
        """The whole plan, dense or CSR as the block is."""
        pins = self.pinned.tocoo()
        whole: Any = self.block.embedded(self.rows, self.columns, pins.shape)
        return whole.pinned_to(pins.row, pins.col, pins.data).matrix

    def largest_entries(self, count: int) -> scipy.sparse.csr_array:
        """Those among the `count` largest of their row or of their column."""
        matrix = self.block.matrix
        if min(matrix.shape):
            matrix = largest_in_rows(matrix, count).maximum(largest_in_rows(matrix.T, count).T)
        return replace(self, block=SparsePlan(scipy.sparse.csr_array(matrix))).matrix()


def transport(score: Any, fit: Fit, last: RoundPlan | None, certain: bool = False) -> RoundPlan:
    """The plan of a fit, with the odds of the score's evidence added. `last` is the plan before.

    In a plan of probabilities the given pairs only get better odds, unless they are `certain`.
    The odds of common features are estimated anew from `last`.
    """
    evidence, weights = score.evidence, fit.weights or score.counts
    certain = certain or (fit.pinned and fit.marginals is not None)
    pins = evidence.pairs if certain else evidence.pairs[:0]
    pinned, (a, b) = _pin(pins, weights, score.counts)
    rows, columns, potentials = np.flatnonzero(a), np.flatnonzero(b), np.zeros(len(b))
    if not len(rows) or not len(columns):
        nothing = scipy.sparse.csr_array((len(rows), len(columns)), dtype=np.float32)
        return RoundPlan(SparsePlan(nothing), rows, columns, pinned, potentials)
    dense = len(rows) * len(columns) <= min(fit.dense_up_to, DENSE_UP_TO)
    cost = fit.cost.for_passes_on(score.device)
    matrix = cost.working_matrix(rows, columns, None if dense else fit.candidates)
    score.attributes.add_to(matrix, rows, columns, fit, last)
    _add(matrix, evidence.excluded, rows, columns, _IMPOSSIBLE * fit.reg)
    if not certain:
        _add(matrix, evidence.pairs, rows, columns, -fit.reg * np.log(PRIOR_ODDS * max(cost.shape)))
    if fit.marginals is None:
        plan, potentials[columns] = beliefs(matrix, a[rows], b[columns], fit.sweeps)
        return RoundPlan(SparsePlan(plan), rows, columns, pinned, potentials)
    a, b = a[rows], b[columns]
    if fit.marginals == (Fixed, Fixed):
        b *= a.sum() / b.sum()
    start = None if fit.potentials is None else fit.potentials[columns]
    sides = fit.marginals[0](a), fit.marginals[1](b)
    if start is None and isinstance(sides[1], Fixed) and not isinstance(sides[0], Fixed):
        # A rough plan holds only its rows, and would leave some of these columns without mass.
        turned = scale_roughly(_transposed(matrix), *sides[::-1], fit.reg, fit.sweeps, None).plan
        return RoundPlan(plan_of(_transposed(turned.matrix)), rows, columns, pinned, potentials)
    found = scale_roughly(matrix, *sides, fit.reg, fit.sweeps, start)
    potentials[columns] = found.v
    return RoundPlan(found.plan, rows, columns, pinned, potentials)


def beliefs(
    cost: scipy.sparse.csr_array, a: np.ndarray, b: np.ndarray, sweeps: int
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The expected partners in each listed pair of nodes, with at most one for each item.

    The nodes stand for `a` and `b` identical items. This is belief propagation (Williams and Lau,
    2014). It also gives the log probability that an item of each column is left free.
    """
    values, i, j = entries(cost)
    odds, free = np.exp(-values.astype(np.float64).clip(-_CERTAIN, 80)), np.ones(len(values))
    for _ in range(sweeps):
        claims = odds / (1 + rivals(odds * free, i, b[j]))
        free = 1 / (1 + rivals(claims, j, a[i]))
    offers = odds * free * b[j]
    expected = offers * a[i] / (1 + np.bincount(i, offers, len(a))[i])
    expected /= np.maximum(np.bincount(j, expected, len(b)) / b, 1)[j]  # if it has not converged
    wanted = np.bincount(j, claims * a[i], len(b))
    return with_values(cost, expected.astype(np.float32)), -np.log1p(wanted)


def rivals(odds: np.ndarray, groups: np.ndarray, counts: Any = 1) -> np.ndarray:
    """The sum of the other odds in each one's group, where each occurs `counts` times."""
    weighted = odds * counts
    totals = np.bincount(groups, weighted)[groups]
    # Beside odds that make up most of their total, the others would be lost in rounding.
    most = weighted > 0.9 * totals
    rest = np.bincount(groups, weighted * ~most)[groups]
    return np.where(most, rest + (weighted - odds), totals - odds)


def prior_log_odds(matched: float, m: float, n: float) -> float:
    """Of a pair of items, if so many among m and n have a partner."""
    return float(np.log((matched + 1e-9) / (max(m - matched, 0) + 1) / (max(n - matched, 0) + 1)))


def _transposed(matrix: Any) -> Any:
    return matrix.T.tocsr() if scipy.sparse.issparse(matrix) else matrix.T


def _pin(
    pairs: np.ndarray, weights: tuple[np.ndarray, np.ndarray], counts: tuple[np.ndarray, np.ndarray]
) -> tuple[scipy.sparse.csr_array, list[np.ndarray]]:
    """The pinned masses, and the weights that remain. A node in several pairs shares itself out."""
    shares, remaining = [], []
    for nodes, weight, count in zip(pairs.T, weights, counts, strict=True):
        pins = np.bincount(nodes, minlength=len(weight))
        shares.append((weight / np.maximum(pins, count))[nodes])
        remaining.append(weight * np.maximum(1 - pins / count, 0))
    shape = len(weights[0]), len(weights[1])
    return listed(np.minimum(*shares), pairs[:, 0], pairs[:, 1], shape), remaining


def _add(
    matrix: Any, pairs: np.ndarray, rows: np.ndarray, columns: np.ndarray, amount: float
) -> None:
    """To the cost of some pairs, in a matrix between some rows and columns."""
    pairs = pairs[np.isin(pairs[:, 0], rows) & np.isin(pairs[:, 1], columns)]
    if len(pairs):
        (values, i, j), n = entries(matrix), len(columns)
        keys = np.searchsorted(rows, pairs[:, 0]) * n + np.searchsorted(columns, pairs[:, 1])
        if values.ndim == 2:
            stored_values(matrix)[np.divmod(keys, n)] += float(amount)
        else:
            values[np.isin(i * np.intp(n) + j, keys)] += amount
