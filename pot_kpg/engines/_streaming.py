"""A Gibbs kernel that is computed afresh from a cost's factors in each iteration."""

from functools import partial

import numpy as np
import scipy.sparse

from ..blocks._plan import Gibbs, LazyPlan
from ..blocks._sampling import assemble, draw, exponentiate, noise
from ..blocks._scanner import Pass, Scanner, Tally
from ..problem._factors import Factors, spread
from ._kernel import BaseKernel, Sweep
from ._marginals import Capped, Marginal

_PAIRS_PER_POINT = 32  # and as many again
_FLOAT32 = 6e-8  # the relative rounding
_PATIENCE = 20  # iterations in float32 without progress
_FRESH = 0.3  # the mean change of the log-scalings up to which a sample still serves


class StreamedKernel(BaseKernel):
    """An iteration is one pass over the blocks, and two where the rows are capped.

    It runs in float32 until that would blur an error as small as the present one, or it stalls.
    """

    cost: Factors

    def __init__(self, scanner: Scanner, rows: Marginal, columns: Marginal, tol: float) -> None:
        super().__init__(scanner.cost, rows, columns)
        self._scanner, self._tol = scanner, tol
        parts = (np.abs(side[spread(len(side), 256)]) for side in (self.cost.left, self.cost.right))
        self._size = float(Factors(*parts)[:].mean())  # of the terms that an entry sums
        self._counts = _PAIRS_PER_POINT * np.clip(rows.weights * self.cost.shape[1], 1, 16)

    def rebuild(self, f: np.ndarray, g: np.ndarray, reg: float) -> Sweep:
        self.base, self.reg, self._err, self._idle = (f, g), reg, np.inf, 0
        self._sampled_at: np.ndarray | None = None
        return self.sweep(np.zeros_like(g))

    def sweep(self, start: np.ndarray) -> Sweep:
        (f, g), (own, other), reg = self.base, self.sides, self.reg
        size = self._size + np.abs(f).mean() + np.abs(g + reg * start).mean()
        blur = _FLOAT32 * (10 + size / reg)
        trusted = self._idle < _PATIENCE and not self.misled
        rough = trusted and max(self._err / 10, self._tol) > 2 * blur
        job = partial(
            Pass, u=f, v=g + reg * start, scale=-1 / reg, dtype=np.float32 if rough else np.float64
        )
        if isinstance(own, Capped):  # then a row's answer depends on all others
            (known,) = self._scanner.run(job(_log_sums)).joined
        else:  # and else it is affine in its own log-sum
            known = np.zeros_like(f)
        guess = own.respond(known, f, reg)
        resample = self._sampled_at is None or self._drift(start) > _FRESH
        visit = partial(
            _iterate,
            intercepts=guess.scaling + guess.slope * known,
            slopes=guess.slope,
            counts=self._counts if resample else None,
        )
        (row_sums, *drawn), received = self._scanner.run(job(visit))
        if resample:
            self._sampled_at, self._sample = start, assemble(drawn, len(g))
        column_sums = np.log(np.maximum(received, 1e-300)) - start
        rows, columns = own.respond(row_sums, f, reg), other.respond(column_sums, g, reg)
        sweep = Sweep.of(start, rows, columns, column_sums, blur if rough else 0.0)
        if sweep.err < 0.9 * self._err:
            self._err, self._idle = sweep.err, 0
        self._idle += 1
        return sweep

    def sample(self, sweep: Sweep) -> scipy.sparse.csr_array:
        """A sparse matrix whose expectation is about the plan."""
        change = np.clip(sweep.start - self._sampled_at, -30, 30)
        shares = self._sample @ scipy.sparse.diags_array(np.exp(change))
        scaling = sweep.rows.marginal / np.maximum(shares.sum(1), 1e-100)
        return scipy.sparse.diags_array(scaling) @ shares

    def plan(self, sweep: Sweep, final: bool = False) -> LazyPlan:
        """The plan, with its sums measured in float64."""
        u, v = self.potentials(sweep)
        (sent, terms), received = self._scanner.run(Pass(_measure, u, v, -1 / self.reg))
        err = (
            np.abs(sent - sweep.rows.marginal).sum()
            + np.abs(received - sweep.columns.marginal).sum()
        )
        self.misled |= bool(sweep.blur and max(sweep.err, err / sent.sum()) > self._tol)
        return LazyPlan.around(Gibbs(self.cost, u, v, self.reg), (sent, received), terms.sum())

    def _drift(self, start: np.ndarray) -> float:
        change = start - self._sampled_at
        return float(np.abs(change - np.median(change)).mean())


def _log_sums(block: np.ndarray, rows: slice) -> Tally:
    shifts, sums = exponentiate(block)
    return Tally((shifts + np.log(sums),))


def _iterate(
    block: np.ndarray,
    rows: slice,
    intercepts: np.ndarray,
    slopes: np.ndarray,
    counts: np.ndarray | None,
) -> Tally:
    shifts, sums = exponentiate(block)
    log_sums = shifts + np.log(sums)
    scaling = intercepts[rows] - slopes[rows] * log_sums + shifts
    top = scaling.max()  # keeps the factors within float32
    received = np.exp(np.maximum(scaling - top, _lowest(block))).astype(block.dtype) @ block
    drawn: tuple[np.ndarray, ...] = ()
    if counts is not None:
        luck = noise(len(counts), block.shape[1])[rows]
        drawn = draw(block, sums, counts[rows], luck, widely=True)
    return Tally((log_sums, *drawn), np.exp(top) * received.astype(np.float64))


def _lowest(block: np.ndarray) -> float:
    """The log of the smallest factor whose product with an entry is a normal float."""
    return -37.0 if block.dtype == np.float32 else -400.0


def _measure(block: np.ndarray, rows: slice) -> Tally:
    """The row sums, each row's ``sum(P log P)``, and the column sums."""
    sent, terms, received = np.empty(len(block)), np.empty(len(block)), np.zeros(block.shape[1])
    for row, logs in enumerate(np.maximum(block, -600, out=block)):  # a row stays in the cache
        masses = np.exp(logs)
        sent[row], terms[row] = masses.sum(), masses @ logs
        received += masses
    return Tally((sent, terms), received)
