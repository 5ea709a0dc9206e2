"""A Gibbs kernel that is computed afresh from a cost's factors in each iteration."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ...base._devices import HOST, device_of, fetch
from ...base._indices import slices, spread
from ...costs._dense import DenseCost
from ...costs._extremes import pays_to_bound, upper_bound
from ...costs._factored import FactoredCost
from ...costs._sampling import assemble, draw, exponentiate, noise
from ...costs._scanner import Pass, Scanner, Tally
from ...plans._lazy import Gibbs, LazyPlan
from ...problem._options import Options
from .._cells import Cells, bisect
from .._marginals import Marginal, Response
from ._kernel import PROGRESS, Kernel, Sweep
from ._skipping import TileBounds, TiledPass

_PAIRS_PER_POINT = 32  # and as many again
_FLOAT32 = 6e-8  # the relative rounding
_PATIENCE = 20  # iterations in float32 without progress
_FRESH = 0.3  # the mean change of the log-scalings up to which a sample still serves
_CELLS, _SMALLEST_CELL = 1000, 16  # a side has about twice as many: more start nearer, and slower
_COARSE_TOL = 1e-3  # far below the error that the cells make
_SKIPPED = 0.02  # of the tolerance: the mass that an iteration may leave out
_SKIPPED_AT_LAST = 1e-15  # of the mass, which is the rounding of the plan's sums in float64
_CACHED = 2**18  # entries of a block that a processor works on at a time


class StreamedKernel(Kernel):
    """An iteration is one pass over the blocks, and two where the rows are coupled.

    It runs in float32 until its rounding would hide an error as small as the present one, or it
    stalls. It starts from the solution between cells of points, and skips the tiles without mass.
    """

    cost: FactoredCost
    _err: float  # the lowest since the last rebuild
    _skipped: float  # a bound on the share of the mass that the last pass left out
    slow = True

    def __init__(self, cost: Any, rows: Marginal, columns: Marginal, options: Options) -> None:
        super().__init__(cost, rows, columns, options)
        sizes = (np.abs(side[spread(len(side), 256)]) for side in (cost.left, cost.right))
        self._size = float(FactoredCost(*sizes).toarray().mean())  # of the terms of an entry
        self._counts = _PAIRS_PER_POINT * np.clip(rows.weights * cost.shape[1], 1, 16)
        self._scanner, self._tol = options.passes.scanner(cost, "iteration"), options.tol
        self._options, self.reg = options, np.nan
        sides = (cost, cost.T)
        self._cells = [bisect(side, max(side.shape[0] // _CELLS, _SMALLEST_CELL)) for side in sides]
        self._bounds = TileBounds(self._cells[0], self._cells[1], self._scanner.height)
        self._masses = [side.weights for side in self.sides]

    @classmethod
    def prefers_transposed(cls, rows: Marginal, columns: Marginal) -> bool:
        if rows.coupled != columns.coupled:
            return rows.coupled  # which saves a pass
        return super().prefers_transposed(rows, columns)

    def close(self) -> None:
        self._scanner.close()

    def first_potentials(self, low: float, reg: float, solve: Any) -> tuple[np.ndarray, np.ndarray]:
        cost, (rows, columns) = self.cost, self.sides
        source = Cells(cost, self._cells[0], rows, reg)
        target = Cells(cost.T, self._cells[1], columns, reg)
        between = DenseCost(source.cost_to(target)).on(self._options.device)
        options = self._options.inner(reg=reg, tol=_COARSE_TOL, start=None)
        found = solve(between, source.marginal, target.marginal, options)
        f = self._response_to_cells(0, target, found.v, reg)
        return f, self._response_to_cells(1, source, found.u, reg)

    def _response_to_cells(self, side: int, cells: Cells, theirs: np.ndarray, reg: float) -> Any:
        own = self.cost.right if side else self.cost.left
        scanner = Scanner(FactoredCost(own, cells.factor), device=self._options.device)
        job = Pass(_log_sums, np.zeros(len(own)), theirs - cells.entropy, -1 / reg)
        log_sums = scanner.run(job).joined[0]
        return reg * self.sides[side].respond(log_sums, 0 * log_sums, reg).scaling

    def rebuild(self, f: np.ndarray, g: np.ndarray, reg: float) -> Sweep:
        if reg != self.reg:
            self._bounds.forget()
            if pays_to_bound(self.cost) and self._options.device == HOST:
                self._screen(f, g, reg)
        return super().rebuild(f, g, reg)

    def _screen(self, f: np.ndarray, g: np.ndarray, reg: float) -> None:
        """Bound the mass of every tile by a thin bound of the cost, which spares a full pass."""
        bound, tiles = upper_bound(self.cost, sign=-1), self._bounds.all
        slack = bound.float32_rounding() + np.finfo(np.float32).eps * (abs(f) + abs(g).max()) * 8
        job = TiledPass(_column_sums, -(f + slack), -g, 1 / reg, np.float32, tiles=tiles)
        with contextlib.closing(self._options.passes.scanner(bound, "screening")) as scanner:
            self._bounds.record(f / reg, g / reg, tiles.kept, scanner.run(job).joined[0])

    def sweep(self, start: np.ndarray) -> Sweep:
        sweep = super().sweep(start)
        sweep = sweep._replace(err=sweep.err + 2 * self._skipped, skipped=self._skipped)
        for side, response in enumerate((sweep.rows, sweep.columns)):
            if self.sides[side].penalty:
                self._masses[side] = response.marginal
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
        kept = self._bounds.needed(u / self.reg, v / self.reg, self._masses, _SKIPPED_AT_LAST)
        (sent, terms, _), received = self._run(_measure, u, v, np.float64, kept)
        sent = self._bounds.all.restored(sent)
        self.check(sweep, sent, received, self._tol)
        gibbs = Gibbs(self.cost, u, v, self.reg, self._options.device)
        return LazyPlan.around(gibbs, (sent, received), terms.sum())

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
        dtype, rows, bounds = np.float32 if rough else np.float64, self.sides[0], self._bounds
        allowed, resample = _SKIPPED * self._tol, self._sampled_at is None
        resample = resample or self._drift(start) > _FRESH
        kept = bounds.needed(f / reg + self._likely_scaling(start), v / reg, self._masses, allowed)
        while True:
            # The response of a row that acts alone is affine in its log-sum, so any guess gives it.
            known = np.zeros_like(f)
            if rows.coupled:
                known = bounds.all.restored(self._run(_log_sums, f, v, dtype, kept).joined[0])
            guess = rows.respond(known, f, reg)
            visit = partial(
                _iterate,
                intercepts=guess.scaling + guess.slope * known,
                slopes=guess.slope,
                counts=self._counts if resample else None,
                width=len(v),
            )
            (row_sums, *drawn, masses), received = self._run(visit, f, v, dtype, kept)
            row_sums = bounds.all.restored(row_sums)
            u = f / reg + guess.scaling + guess.slope * (known - row_sums)
            skipped = bounds.record(u, v / reg, kept, masses) / self._masses[0].sum()
            if not skipped > 2 * allowed or kept.all():
                break
            wider = kept | bounds.needed(u, v / reg, self._masses, allowed)
            kept = wider if (wider != kept).any() else bounds.all.kept
        self._skipped, self.rounding = skipped, rounding * rough
        if resample:
            self._sampled_at, self._sampled_sums = start, row_sums
            self._sample = bounds.all.restored(assemble(drawn, len(v)))
        return row_sums, np.log(np.maximum(received, 1e-300)) - start

    def _run(self, visit: Any, u: np.ndarray, v: np.ndarray, dtype: Any, kept: np.ndarray) -> Tally:
        tiles = replace(self._bounds.all, kept=kept)
        return self._scanner.run(TiledPass(visit, u, v, -1 / self.reg, dtype, tiles=tiles))

    def _likely_scaling(self, start: np.ndarray) -> np.ndarray:
        """That of the rows, as the sample foretells it."""
        if self._sampled_at is None:
            return np.zeros_like(self.base[0])
        growth = self._sample @ np.exp(np.clip(start - self._sampled_at, -300, 300))
        log_sums = self._sampled_sums + np.log(growth / self._sample.sum(1))
        return self.sides[0].respond(np.nan_to_num(log_sums), self.base[0], self.reg).scaling

    def _drift(self, start: np.ndarray) -> float:
        change = start - self._sampled_at
        return float(np.abs(change - np.median(change)).mean())


def _parts(block: Any) -> list[slice]:
    """Rows of a block that stay in the cache while they are worked on."""
    return slices(len(block), len(block) if device_of(block).is_gpu else _CACHED // block.shape[1])


def _log_sums(block: Any, *_: Any) -> Tally:
    shifts, sums = exponentiate(block)
    return Tally((shifts + np.log(sums),), np.zeros(block.shape[1]))


def _column_sums(block: np.ndarray, *_: Any) -> Tally:
    """An entry that overflows makes its sum infinite, which is still an upper bound."""
    parts = (np.exp(np.maximum(block[part], -80)).sum(0) for part in _parts(block))
    return Tally((), sum(parts, np.zeros(block.shape[1])))


def _iterate(
    block: Any,
    rows: np.ndarray,
    columns: np.ndarray,
    intercepts: np.ndarray,
    slopes: np.ndarray,
    counts: np.ndarray | None,
    width: int,
) -> Tally:
    device = device_of(block)

    def visit(kernel: Any, rows: np.ndarray) -> Tally:
        shifts, sums = exponentiate(kernel)
        log_sums = shifts + np.log(sums)
        scaling = intercepts[rows] - slopes[rows] * log_sums + shifts
        top = scaling.max()  # keeps the factors within float32
        factors = device.put(np.exp(np.maximum(scaling - top, _lowest(kernel))), kernel.dtype)
        received = np.exp(top) * fetch(factors @ kernel).astype(np.float64)
        if counts is None:
            return Tally((log_sums,), received)
        first = min(rows[0], len(counts) - len(rows))
        luck = noise(len(counts), width, device)[first : first + len(rows), : len(columns)]
        sizes, places, shares = draw(kernel, sums, counts[rows], luck, widely=True)
        return Tally((log_sums, sizes, columns[places].astype(np.int32), shares), received)

    return Tally.merge(visit(block[part], rows[part]) for part in _parts(block))


def _lowest(block: np.ndarray) -> float:
    """The log of the smallest factor whose product with an entry is a normal float."""
    return -37.0 if block.itemsize == 4 else -400.0


def _measure(block: Any, *_: Any) -> Tally:
    """The row sums, the sums of ``P log P``, and the column sums."""
    xp = device_of(block).xp

    def visit(logs: Any) -> Tally:
        masses = xp.exp(xp.clip(logs, -600, None, out=logs))
        terms = (masses.ravel() @ logs.ravel()).reshape(1)
        return Tally((fetch(masses.sum(1)), fetch(terms)), fetch(masses.sum(0)))

    return Tally.merge(visit(block[part]) for part in _parts(block))
