"""The accelerated entropic engine, for balanced, partial and unbalanced marginals.

Sinkhorn's iteration runs on a stabilised kernel with Anderson acceleration, and turns to Newton
steps where that stalls. A small reg is approached through a ladder of larger ones.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..blocks._placement import scanning
from ..problem._factors import Cost, Factors
from ..problem._options import Options, Potentials
from ._anderson import Anderson
from ._kernel import BaseKernel, Kernel, Sweep
from ._marginals import Capped, Marginal, Penalised
from ._newton import Newton, price_in_sweeps
from ._solution import Solution, finite_range
from ._streaming import StreamedKernel

_MAX_ITER = 10_000
_FIRST_RUNG = 256  # the cost's range over the largest reg of a ladder
_RUNG = 4  # the ratio of one reg to the next
_WARM_ITER = 200
_PATIENCE = 30  # Newton steps without progress


class Scaler:
    """Solves one problem at one reg after another, within one budget of iterations."""

    def __init__(
        self,
        cost: Cost,
        rows: Marginal,
        columns: Marginal,
        options: Options,
        kernel: Callable[[Any, Marginal, Marginal], BaseKernel] = Kernel,
    ):
        # Newton's system is as large as the second side, so that is made the smaller one.
        self._order = 1 if cost.shape[0] >= cost.shape[1] else -1
        if isinstance(cost, Factors) and isinstance(rows, Capped) != isinstance(columns, Capped):
            self._order = -1 if isinstance(rows, Capped) else 1  # which saves a pass
        self._kernel = kernel(
            cost if self._order == 1 else cost.T, *(rows, columns)[:: self._order]
        )
        self._options, self._budget = options, options.max_iter or _MAX_ITER
        self.low, high = finite_range(cost)
        reach = high - self.low
        strengths = [side.strength for side in (rows, columns) if isinstance(side, Penalised)]
        if strengths and isinstance(cost, np.ndarray) and cost.max() == np.inf:
            reach = max(reach, *strengths)  # the potentials can grow with the penalties
        self.first_reg = reach / _FIRST_RUNG
        self.errors: list[float] = []

    @property
    def niter(self) -> int:
        return len(self.errors)

    @property
    def exhausted(self) -> bool:
        return self.niter >= self._budget

    @property
    def misled(self) -> bool:
        return self._kernel.misled

    def top_rung(self, reg: float) -> float:
        """Where a ladder starts that has a rung at `reg`."""
        while reg < self.first_reg:
            reg *= _RUNG
        return reg

    def descend(self, ladder: Iterable[tuple[float, float]]) -> Iterator[tuple[float, Sweep]]:
        """Solve for each ``(reg, tol)``, starting on the line through the last two solutions."""
        m, n = self._kernel.cost.shape
        f, g = np.full(m, self.low), np.zeros(n)
        slope_f = slope_g = np.zeros(1)
        last = None
        for reg, tol in ladder:
            fall = 0.0 if last is None else reg - last
            sweep = self._converge(f + fall * slope_f, g + fall * slope_g, reg, tol, self._budget)
            new_f, new_g = self._kernel.potentials(sweep)
            if last is not None and sweep.err <= tol:
                slope_f, slope_g = (new_f - f) / fall, (new_g - g) / fall
            f, g, last = new_f, new_g, reg
            yield reg, sweep

    def resume(self, start: Potentials, reg: float, tol: float) -> Sweep | None:
        """Solve from a warm start, or return None if it proves too far off."""
        f, g = start[:: self._order]
        limit = min(self._budget, _WARM_ITER)
        sweep = self._converge(f, g, reg, tol, limit, give_up_above=0.5)
        return sweep if sweep.err <= tol or self.exhausted else None

    def go_on(self, sweep: Sweep, tol: float) -> Sweep:
        return self._converge(*self._kernel.potentials(sweep), self._kernel.reg, tol, self._budget)

    def solution(self, sweep: Sweep, tol: float, final: bool = True) -> Solution:
        """A `final` plan takes the kernel's memory."""
        plan = self._kernel.plan(sweep, final)
        u, v = self._kernel.potentials(sweep)[:: self._order]
        plan = plan if self._order == 1 else plan.T
        return Solution(plan, u, v, self.niter, sweep.err, sweep.err <= tol, tuple(self.errors))

    def _converge(
        self,
        f: np.ndarray,
        g: np.ndarray,
        reg: float,
        tol: float,
        limit: int,
        give_up_above: float = math.inf,
    ) -> Sweep:
        kernel, anderson, newton = self._kernel, Anderson(len(g)), None
        price, streams = price_in_sweeps(kernel.cost.shape), isinstance(kernel, StreamedKernel)
        sweep = kernel.rebuild(f, g, reg)
        if not self.exhausted:
            self.errors.append(sweep.err)
        if not sweep.err <= give_up_above:
            return sweep
        lowest, idle = [sweep.err], 0
        while not sweep.err <= tol and self.niter < limit and idle < _PATIENCE:
            if kernel.is_stale(sweep):
                sweep = kernel.rebuild(*kernel.potentials(sweep), reg)
                anderson.forget()
            if newton is None and (streams or _sweeps_left(lowest, tol) > 6 * price):
                newton = Newton(tol)
            before, sweep = sweep, (newton or anderson).step(kernel, sweep)
            advanced = sweep.err < 0.9 * lowest[-1] or sweep.value > before.value + before.noise
            idle = 0 if advanced or newton is None else idle + 1
            lowest.append(min(lowest[-1], sweep.err))
            self.errors.append(sweep.err)
            if self.niter % 10 == 0 or streams:
                self._report(reg, sweep)
        self._report(reg, sweep)
        return sweep

    def _report(self, reg: float, sweep: Sweep) -> None:
        self._options.report(f"iteration {self.niter:5d}  reg {reg:.2e}  error {sweep.err:.2e}")


def solve_entropic(cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> Solution:
    """Minimise ``<P, cost> + reg * sum(P log P - P)`` with what the two marginals ask.

    The plan's mass should be of the order of 1, and each point must have an open pair.
    """
    if not isinstance(cost, Factors):
        return _climb_down(Scaler(cost, rows, columns, options), options)
    with ExitStack() as stack:

        def kernel(cost: Factors, rows: Marginal, columns: Marginal) -> StreamedKernel:
            scanner = stack.enter_context(scanning(cost, options, "iteration"))
            return StreamedKernel(scanner, rows, columns, options.tol)

        return _climb_down(Scaler(cost, rows, columns, options, kernel), options)


def _climb_down(scaler: Scaler, options: Options) -> Solution:
    # A margin, so that rounding in the plan's sums cannot carry its error past the tolerance.
    reg, tol = options.reg, 0.99 * options.tol
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then turned down
        sweep = None if options.start is None else scaler.resume(options.start, reg, tol)
        if sweep is None:
            first = scaler.top_rung(reg)
            rungs = itertools.takewhile(lambda rung: rung[0] > reg, ladder(first, tol))
            *_, (_, sweep) = scaler.descend([*rungs, (reg, tol)])
        found = scaler.solution(sweep, options.tol)
        if scaler.misled:  # then it goes on in float64
            found = scaler.solution(scaler.go_on(sweep, tol), options.tol)
        return found


def ladder(first_reg: float, tol: float) -> Iterator[tuple[float, float]]:
    """Ever smaller regs, each with a tolerance that falls towards `tol`.

    Mass that one rung leaves misplaced has ever farther to travel on the next ones.
    """
    reg, rung_tol = first_reg, 1e-3
    while True:
        yield reg, max(rung_tol, tol, 1e-12)
        reg, rung_tol = reg / _RUNG, rung_tol / 10


def _sweeps_left(lowest: list[float], tol: float) -> float:
    """How many more iterations the recent rate of progress would need."""
    window = max(10, len(lowest) // 2)
    if len(lowest) <= window:
        return 0
    rate = math.log(lowest[-1 - window] / lowest[-1]) / window
    return math.log(lowest[-1] / max(tol, 1e-17)) / rate if rate > 0 else math.inf
