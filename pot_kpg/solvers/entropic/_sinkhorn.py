"""The accelerated entropic solver, for balanced, partial and unbalanced marginals.

Sinkhorn's iteration runs on a stabilised kernel with Anderson acceleration, and turns to Newton
steps where that stalls. A small reg is approached by epsilon scaling, in stages of larger ones.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from ...costs._cost import Cost
from ...costs._dense import DenseCost
from ...costs._device import DeviceCost
from ...costs._factored import FactoredCost
from ...costs._sparse import SparseCost
from ...problem._options import Options, Potentials
from .._marginals import Marginal
from .._solution import Solution
from ._anderson import Anderson
from ._kernel import PROGRESS, Kernel, Sweep
from ._newton import Newton, price_in_sweeps
from ._stored import DenseKernel, SparseKernel
from ._streaming import StreamedKernel

_KERNELS: dict[type, type[Kernel]] = {
    DenseCost: DenseKernel,
    DeviceCost: DenseKernel,
    SparseCost: SparseKernel,
    FactoredCost: StreamedKernel,
}
_MAX_ITER = 10_000
_FIRST_STAGE = 256  # the cost's range over the largest reg of the epsilon scaling
_STAGE = 4  # the ratio of one reg to the next
_WARM_ITER, _WARM_ERROR = 200, 0.5  # beyond which a warm start is given up for a cold one
_NEWTON_STEPS = 6  # that a stage takes, about: Newton's method starts once that is cheaper
_PATIENCE = 30  # Newton steps without progress


def solve_entropic(cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> Solution:
    """Minimise ``<P, cost> + reg * sum(P log P - P)`` with what the two marginals ask.

    The plan's mass should be of the order of 1, and each point must have an allowed pair.
    """
    # A margin, so that rounding in the plan's sums cannot carry its error past the tolerance.
    reg, tol = options.reg, 0.99 * options.tol
    sinkhorn = Sinkhorn(cost, rows, columns, options)
    # A trial step may overflow, and is then turned down.
    with (
        contextlib.closing(sinkhorn.kernel),
        np.errstate(all="ignore"),
        options.device.without_autocast(),
    ):
        sweep = None if options.start is None else sinkhorn.resume(options.start, reg, tol)
        if sweep is None:
            stages = epsilon_scaling(sinkhorn.first_stage(reg), tol)
            larger = itertools.takewhile(lambda stage: stage[0] > reg, stages)
            *_, (_, sweep) = sinkhorn.descend([*larger, (reg, tol)])
        found = sinkhorn.solution(sweep, options.tol)
        if sinkhorn.kernel.misled:  # then it goes on in float64
            del found
            found = sinkhorn.solution(sinkhorn.go_on(sweep, tol), options.tol)
        return found


class Sinkhorn:
    """Solves one problem at one reg after another, within one budget of iterations."""

    def __init__(self, cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> None:
        self._options, self._budget = options, options.max_iter or _MAX_ITER
        self._low, high = cost.finite_range()
        reach, penalty = high - self._low, max(rows.penalty, columns.penalty)
        if penalty and cost.forbids_pairs():
            reach = max(reach, penalty)  # the potentials can grow with the penalties
        self.first_reg = reach / _FIRST_STAGE
        self.errors: list[float] = []
        kind = _KERNELS[type(cost)]
        self._transposed = kind.prefers_transposed(rows, columns)
        if self._transposed:
            cost, rows, columns = cost.T, columns, rows
        self.kernel = kind(cost, rows, columns, options)

    @property
    def niter(self) -> int:
        return len(self.errors)

    @property
    def exhausted(self) -> bool:
        return self.niter >= self._budget

    def first_stage(self, reg: float) -> float:
        """Where an epsilon scaling starts that has a stage at `reg`."""
        while reg < self.first_reg:
            reg *= _STAGE
        return reg

    def descend(self, stages: Iterable[tuple[float, float]]) -> Iterator[tuple[float, Sweep]]:
        """Solve for each ``(reg, tol)``, starting on the line through the last two solutions."""
        slope_f = slope_g = np.zeros(1)
        last = None
        for reg, tol in stages:
            if last is None:
                f, g = self.kernel.first_potentials(self._low, reg, solve_entropic)
            fall = 0.0 if last is None else reg - last
            sweep = self._converge(f + fall * slope_f, g + fall * slope_g, reg, tol, self._budget)
            new_f, new_g = self.kernel.potentials(sweep)
            if last is not None and sweep.err <= tol:
                slope_f, slope_g = (new_f - f) / fall, (new_g - g) / fall
            f, g, last = new_f, new_g, reg
            yield reg, sweep

    def resume(self, start: Potentials, reg: float, tol: float) -> Sweep | None:
        """Solve from a warm start, or return None if it proves too far off."""
        f, g = reversed(start) if self._transposed else start
        limit = min(self._budget, _WARM_ITER)
        sweep = self._converge(f, g, reg, tol, limit, give_up_above=_WARM_ERROR)
        return sweep if sweep.err <= tol or self.exhausted else None

    def go_on(self, sweep: Sweep, tol: float) -> Sweep:
        return self._converge(*self.kernel.potentials(sweep), self.kernel.reg, tol, self._budget)

    def solution(self, sweep: Sweep, tol: float, final: bool = True) -> Solution:
        """A `final` plan takes the kernel's memory."""
        plan, (u, v) = self.kernel.plan(sweep, final), self.kernel.potentials(sweep)
        if self._transposed:
            plan, u, v = plan.T, v, u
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
        kernel, anderson, newton = self.kernel, Anderson(self.kernel), None
        price = _NEWTON_STEPS * price_in_sweeps(kernel.cost.shape)
        sweep = kernel.rebuild(f, g, reg)
        if not self.exhausted:
            self.errors.append(sweep.err)
        if not sweep.err <= give_up_above:
            return sweep
        lowest, stalled = [sweep.err], 0
        while not sweep.err <= tol and self.niter < limit and stalled < _PATIENCE:
            if newton is None and (kernel.slow or _sweeps_left(lowest, tol) > price):
                newton = Newton(tol)
                kernel.leave_float32()
            if kernel.is_stale(sweep):
                stale, sweep = sweep, kernel.refresh(sweep)
                if stale.rounding:  # float32 is often stale, while the iterates are still of use
                    anderson.rebase(stale.start - sweep.start)
                else:
                    anderson.forget()
                if sweep.err <= tol and self.errors:
                    self.errors[-1] = sweep.err
                    break
            before = sweep
            if newton is None:
                sweep, errors = anderson.advance(sweep, max(tol, kernel.floor), limit - self.niter)
            else:
                sweep = newton.step(kernel, sweep)
                errors = [sweep.err]
            gained = sweep.err < PROGRESS * lowest[-1] or sweep.value > before.value + before.noise
            stalled = 0 if gained or newton is None else stalled + 1
            for err in errors:
                lowest.append(min(lowest[-1], err))
                self.errors.append(err)
            if self.niter % 10 < len(errors) or kernel.slow:
                self._report(reg, sweep)
        self._report(reg, sweep)
        return sweep

    def _report(self, reg: float, sweep: Sweep) -> None:
        self._options.report(f"iteration {self.niter:5d}  reg {reg:.2e}  error {sweep.err:.2e}")


def epsilon_scaling(first_reg: float, tol: float) -> Iterator[tuple[float, float]]:
    """Ever smaller regs, each with a tolerance that falls towards `tol`.

    Mass that one stage leaves misplaced has ever farther to travel in the next ones.
    """
    reg, stage_tol = first_reg, 1e-3
    while True:
        yield reg, max(stage_tol, tol, 1e-12)
        reg, stage_tol = reg / _STAGE, stage_tol / 10


def _sweeps_left(lowest: list[float], tol: float) -> float:
    """How many more iterations the recent rate of progress would need."""
    window = max(10, len(lowest) // 2)
    if len(lowest) <= window:
        return 0
    rate = math.log(lowest[-1 - window] / lowest[-1]) / window
    return math.log(lowest[-1] / max(tol, 1e-17)) / rate if rate > 0 else math.inf
