"""One round of the loop: a keypoint-guided entropic problem, solved roughly."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ..base._devices import HOST, Device, device_of, fetch
from ..base._entries import entries, largest_in_rows, listed, minima, stored_values
from ..base._limits import has_room
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan, plan_of
from ..solvers._marginals import Fixed, Marginal
from ..solvers.entropic._rough import scale_roughly
from ._evidence import Evidence

_DENSE_BYTES = 24  # of a pair, with the last round's plan
_FORBIDDEN = 1e4  # times reg: what an excluded pair costs more


@dataclass(frozen=True)
class Round:
    """A cost, and what its plan must meet. A node of weight 0 takes no part."""

    cost: Any
    weights: tuple[np.ndarray, np.ndarray]
    sweeps: int
    reg: float
    marginals: tuple[Callable[[np.ndarray], Marginal], ...] = (Fixed, Fixed)
    # With it, reg and price are in units of the typical cost of a node's cheapest pair.
    relative: bool = False
    price: float = 0.0  # taken off all costs: under `AtMost`, what a pair may cost
    potentials: np.ndarray | None = None  # of the columns, to start from
    dense_up_to: float = 2**25  # pairs; a list takes less memory, but cuts a soft plan's tails
    candidates: int = 32  # of each row and column, on such a list
    merit: float = 0.0  # of the plan that the cost came from
    state: Any = None  # what the aligner wants to know in the next round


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


def transport(
    round_: Round, evidence: Evidence, counts: tuple[np.ndarray, np.ndarray], device: Device = HOST
) -> RoundPlan:
    """Each pair is pinned: it takes one item, of the `counts` that its two nodes stand for."""
    pinned, (a, b) = _pin(np.unique(evidence.pairs, axis=0), round_.weights, counts)
    rows, columns, potentials = np.flatnonzero(a), np.flatnonzero(b), np.zeros(len(b))
    if not len(rows) or not len(columns):
        nothing = DensePlan(np.zeros((len(rows), len(columns)), np.float32))
        return RoundPlan(nothing, rows, columns, pinned, potentials)
    size = len(rows) * len(columns)
    dense = size <= round_.dense_up_to and has_room(_DENSE_BYTES * size, device)
    cost = round_.cost.for_passes_on(device)
    matrix = cost.working_matrix(rows, columns, None if dense else round_.candidates)
    unit = _typical_cost(matrix) if round_.relative else 1.0
    reg, values = round_.reg * unit, stored_values(matrix)
    if round_.price:
        values -= round_.price * unit
    _forbid(matrix, evidence.excluded, rows, columns, _FORBIDDEN * reg)
    a, b = a[rows], b[columns]
    if round_.marginals == (Fixed, Fixed):
        b *= a.sum() / b.sum()
    start = None if round_.potentials is None else round_.potentials[columns]
    sides = round_.marginals[0](a), round_.marginals[1](b)
    if start is None and isinstance(sides[1], Fixed) and not isinstance(sides[0], Fixed):
        # A rough plan holds only its rows, and would leave some of these columns without mass.
        plan = scale_roughly(_transposed(matrix), *sides[::-1], reg, round_.sweeps, None).plan
        return RoundPlan(plan_of(_transposed(plan.matrix)), rows, columns, pinned, potentials)
    found = scale_roughly(matrix, *sides, reg, round_.sweeps, start)
    potentials[columns] = found.v
    return RoundPlan(found.plan, rows, columns, pinned, potentials)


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


def _typical_cost(matrix: Any) -> float:
    """Of a node's cheapest pair, on the smaller side: only there can all have a counterpart."""
    lowest = minima(matrix, axis=0 if matrix.shape[1] < matrix.shape[0] else 1)
    return max(float(np.median(lowest)), 100 * float(np.finfo(lowest.dtype).eps))


def _forbid(
    matrix: Any, pairs: np.ndarray, rows: np.ndarray, columns: np.ndarray, penalty: float
) -> None:
    pairs = pairs[np.isin(pairs[:, 0], rows) & np.isin(pairs[:, 1], columns)]
    if len(pairs):
        (values, i, j), n = entries(matrix), len(columns)
        keys = np.searchsorted(rows, pairs[:, 0]) * n + np.searchsorted(columns, pairs[:, 1])
        if values.ndim == 2:
            values[np.divmod(keys, n)] += penalty
        else:
            values[np.isin(i * np.intp(n) + j, keys)] += penalty
