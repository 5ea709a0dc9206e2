"""A Gibbs kernel that is computed afresh from a cost's factors in each iteration."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ...base._indices import spread
from ...costs._factored import FactoredCost
from ...costs._sampling import assemble, draw, exponentiate, noise
from ...costs._scanner import Pass, Tally
from ...plans._lazy import Gibbs, LazyPlan
from ...problem._options import Options
from .._marginals import Marginal, Response
from ._kernel import PROGRESS, Kernel, Sweep

_PAIRS_PER_POINT = 32  # and as many again
_FLOAT32 = 6e-8  # the relative rounding
_PATIENCE = 20  # iterations in float32 without progress
_FRESH = 0.3  # the mean change of the log-scalings up to which a sample still serves


class StreamedKernel(Kernel):
    """An iteration is one pass over the blocks, and two where the rows are coupled.

    It runs in float32 until its rounding would hide an error as small as the present one, or it
    stalls.
    """

    cost: FactoredCost
    _err: float  # the lowest since the last rebuild
    slow = True

    def __init__(self, cost: Any, rows: Marginal, columns: Marginal, options: Options) -> None:
        super().__init__(cost, rows, columns, options)
        sizes = (np.abs(side[spread(len(side), 256)]) for side in (cost.left, cost.right))
        self._size = float(FactoredCost(*sizes).toarray().mean())  # of the terms of an entry
        self._counts = _PAIRS_PER_POINT * np.clip(rows.weights * cost.shape[1], 1, 16)
        self._scanner, self._tol = options.passes.scanner(cost, "iteration"), options.tol

    @classmethod
    def prefers_transposed(cls, rows: Marginal, columns: Marginal) -> bool:
        if rows.coupled != columns.coupled:
            return rows.coupled  # which saves a pass
        return super().prefers_transposed(rows, columns)

    def close(self) -> None:
        self._scanner.close()

    def sweep(self, start: np.ndarray) -> Sweep:
        sweep = super().sweep(start)
        if sweep.err < PROGRESS * self._err:
            self._err, self._stalled = sweep.err, 0
        self._stalled += 1
        return sweep

    def curvature(self, sweep: Sweep, floor: float) -> scipy.sparse.csr_array:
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
        self.misled |= bool(sweep.rounding and max(sweep.err, err / sent.sum()) > self._tol)
        return LazyPlan.around(Gibbs(self.cost, u, v, self.reg), (sent, received), terms.sum())

    def _absorb(self) -> None:
        self._err, self._stalled = np.inf, 0
        self._sampled_at: np.ndarray | None = None

    def _respond(self, side: int, other: np.ndarray) -> tuple[Response, np.ndarray]:
        if side == 0:  # the rows respond inside the pass, so that it gives the columns' sums too
            self._log_sums = self._pass(other)
        log_sums = self._log_sums[side]
        return self.sides[side].respond(log_sums, self.base[side], self.reg), log_sums

    def _pass(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        f, v, reg = self.base[0], self.base[1] + self.reg * start, self.reg
        rounding = _FLOAT32 * (10 + (self._size + np.abs(f).mean() + np.abs(v).mean()) / reg)
        trusted = self._stalled < _PATIENCE and not self.misled
        rough = trusted and max(self._err / 10, self._tol) > 2 * rounding
        self.rounding = rounding if rough else 0.0
        job = partial(Pass, u=f, v=v, scale=-1 / reg, dtype=np.float32 if rough else np.float64)
        # The response of a row that acts alone is affine in its log-sum, so any guess gives it.
        rows = self.sides[0]
        known = self._scanner.run(job(_log_sums)).joined[0] if rows.coupled else np.zeros_like(f)
        guess = rows.respond(known, f, reg)
        resample = self._sampled_at is None or self._drift(start) > _FRESH
        visit = partial(
            _iterate,
            intercepts=guess.scaling + guess.slope * known,
            slopes=guess.slope,
            counts=self._counts if resample else None,
        )
        (row_sums, *drawn), received = self._scanner.run(job(visit))
        if resample:
            self._sampled_at, self._sample = start, assemble(drawn, len(v))
        return row_sums, np.log(np.maximum(received, 1e-300)) - start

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
