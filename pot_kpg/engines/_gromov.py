"""Descent on a Gromov-Wasserstein objective, given a solver for its linear problem.

The exact form is Frank-Wolfe (A-17 to A-20) with the exact line search of ``ot.gromov``. POT's own
GW solvers take no mask, keep plans dense, and stop on the change of the objective, which says
nothing about stationarity.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from ot.gromov import solve_partial_gromov_linesearch

from ..problem._arrays import NUMPY
from ..problem._options import Options
from ._hull import Hull
from ._quadratic import Quadratic
from ._solution import Solution, dense, inner

_MAX_ITER = 10_000
_MAX_SHORT_STEPS = 100  # that stop short of their vertex, before the hull takes over
_ROUNDING = 1e-14  # of the objective's scale
_TIES_UP_TO = 10_000  # pairs; a larger problem with many ties is much faster with them than without


@dataclass(frozen=True)
class Couplings:
    """The feasible plans, known through their linear problem."""

    solve: Callable[[np.ndarray, Options], Solution]
    entropy: Callable[[np.ndarray], float]


class Descent:
    """The run from one feasible plan.

    `loss` is the minimised objective at the start and after each step. `gap` is what the linearised
    objective can still gain at `plan`: 0 at a stationary point.
    """

    def __init__(
        self,
        objective: Quadratic,
        couplings: Couplings,
        plan: Any,
        bend: np.ndarray,
        options: Options,
    ) -> None:
        self._objective, self._couplings, self._options = objective, couplings, options
        self._inner = replace(options, max_iter=None, tol=options.tol / 100, verbose=False)
        self._limit = options.max_iter or _MAX_ITER
        self.plan, self.bend = plan, bend
        self.loss: list[float] = []
        self.gap, self._stationary = np.inf, False
        self._record(self._value())

    def run(self) -> Solution:
        """Descend to a stationary point. The potentials are those of the linear problem there."""
        if self._options.reg:
            self._entropic_steps()
        else:
            self._frank_wolfe_steps()
            self._hull_steps()
        converged = self._stationary and self._target.converged
        return replace(self._target, plan=self.plan, niter=len(self.loss) - 1, converged=converged)

    @property
    def _exhausted(self) -> bool:
        return len(self.loss) > self._limit

    def _value(self) -> float:
        reg = self._options.reg
        entropy = reg * self._couplings.entropy(self.plan) if reg else 0.0
        return self._objective.value(self.plan, self.bend) + entropy

    def _record(self, value: float) -> None:
        self._options.report(f"step {len(self.loss):5d}  objective {value:.9e}")
        self.loss.append(float(value))

    def _aim(self, gradient: np.ndarray) -> Any:
        """Solve the linear problem at the current plan, and measure the gap."""
        self._target = self._couplings.solve(self._untied(gradient), self._inner)
        self._inner = replace(self._inner, start=(self._target.u, self._target.v))
        self.gap = max(inner(self.plan - self._target.plan, gradient), 0.0)
        scale = self._objective.scale(self.plan)
        self._enough = self._options.tol * scale + _ROUNDING * (scale + abs(self.loss[-1]))
        self._stationary = self.gap <= self._enough
        return self._target.plan

    def _untied(self, gradient: np.ndarray) -> np.ndarray:
        """Fixed noise far below the tolerance, so that rounding does not pick among tied vertices.

        They lead to different stationary points, and the value would jump with the last digit.
        """
        if self._options.reg or gradient.size > _TIES_UP_TO:
            return gradient
        typical = self._objective.scale(self.plan) / (self.plan.sum() or 1)
        size = min(self._inner.tol, 1e-11) * typical
        return gradient + size * np.random.default_rng(0).random(gradient.shape)

    def _frank_wolfe_steps(self) -> None:
        objective, short_steps = self._objective, 0
        while True:
            vertex, before = self._aim(self.bend + objective.linear), self.loss[-1]
            delta = vertex - self.plan
            if not delta.max() > 0:
                return
            # From a vertex, few rows change. From inside, the vertex is the sparser of the two.
            if scipy.sparse.issparse(delta):
                vertex_bend = objective.bend(delta)
                vertex_bend += self.bend
            else:
                vertex_bend = objective.bend(vertex)
            length, value = _line_search(delta, before, self.bend, vertex_bend, objective.linear)
            short_steps += length < 1
            # At a saddle the gap is 0, and yet the step can gain.
            done = self._stationary and before - value <= self._enough
            if done or value >= before or self._exhausted or short_steps > _MAX_SHORT_STEPS:
                return
            if length < 1:
                vertex = self.plan + length * delta
                vertex_bend = self.bend + length * (vertex_bend - self.bend)
            self.plan, self.bend = vertex, vertex_bend
            self._record(min(self._value(), before))  # a running sum keeps the start's rounding

    def _hull_steps(self) -> None:
        hull = None
        while not (self._stationary or self._exhausted):
            hull = hull or Hull(self._objective, dense(self.plan))
            self.plan = hull.extend(dense(self._target.plan))
            self.bend = self._objective.bend(self.plan)
            self._record(self._value())
            self._aim(self.bend + self._objective.linear)

    def _entropic_steps(self) -> None:
        """The iteration of POT's entropic GW, with the step cut short where it would overshoot."""
        reg, mass = self._options.reg, self.plan.sum()
        while True:
            target = self._aim(self.bend + self._objective.linear)
            delta = target - self.plan
            self._stationary = np.abs(delta).sum() <= self._options.tol * mass
            if self._stationary or self._exhausted or not self._target.converged:
                break
            change = self._objective.bend(delta)
            length = _entropic_step(self.plan, target, np.vdot(change, delta) / reg)
            self.plan = (1 - length) * self.plan + length * target
            self.bend += length * change
            self._record(self._value())
        # With entropy, the gap is reg times the KL divergence from the linear problem's plan.
        self.gap = reg * max(float(np.vdot(self.plan, _log(self.plan) - _log(target))), 0.0)


def _line_search(delta: Any, value: float, *matrices: np.ndarray) -> tuple[float, float]:
    """The best length and its value, from the bends at both ends and the linear cost."""
    if scipy.sparse.issparse(delta):  # only the entries that change count
        entries = delta.tocoo()
        delta, matrices = entries.data, tuple(M[entries.row, entries.col] for M in matrices)
    # This line search holds for any marginals and for directed graphs.
    length, _, value, _ = solve_partial_gromov_linesearch(
        delta, delta, value, *matrices, 1, nx=NUMPY
    )
    return length, value


def _entropic_step(plan: np.ndarray, target: np.ndarray, curvature: float) -> float:
    """The exact line search. It follows the slope, because values cancel near the end."""
    if curvature <= 0:
        return 1.0
    delta, log_target = target - plan, _log(target)

    def slope(t: float) -> float:
        return t * curvature + float(np.vdot(_log((1 - t) * plan + t * target) - log_target, delta))

    return scipy.optimize.brentq(slope, 0, 1, xtol=1e-9, rtol=1e-2) if slope(0) < 0 else 1.0


def _log(plan: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(plan, 1e-300))
