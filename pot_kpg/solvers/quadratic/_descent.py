"""Descent on a Gromov-Wasserstein objective, given a solver for its linear problem.

The exact form is Frank-Wolfe (A-17 to A-20) with the exact line search of ``ot.gromov``. Unlike
POT's own loop it keeps vertices sparse, warm-starts each linear solve, and stops on the gap.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize

from ...base._devices import inner, namespace
from ...costs._cost import Cost
from ...costs._dense import DenseCost, whole_cost
from ...plans._matrix import DensePlan, MatrixPlan, plan_of
from ...plans._plan import Plan
from ...problem._options import Options
from .._solution import Solution
from ..pot._gromov import line_search
from ._hull import Hull
from ._objective import Quadratic

MAX_STEPS = 10_000
_MAX_SHORT_STEPS = 100  # that stop short of their vertex, before the hull takes over
_ROUNDING = 1e-14  # of the objective's scale
_TIES_UP_TO = 10_000  # pairs; a larger problem with many ties is much faster with them than without


@dataclass(frozen=True)
class Couplings:
    """The feasible plans, known through their linear problem."""

    solve: Callable[[Cost, Options], Solution]
    entropy: Callable[[Plan], float]


class Descent:
    """The run from one feasible plan.

    `gradient` is that of the quadratic term at `plan`. `loss` is the minimised objective at the
    start and after each step. `gap` is what the linearised objective can still gain at `plan`: 0 at
    a stationary point.
    """

    def __init__(
        self,
        objective: Quadratic,
        couplings: Couplings,
        plan: MatrixPlan,
        gradient: np.ndarray,
        options: Options,
    ) -> None:
        self._objective, self._couplings, self._options = objective, couplings, options
        self._inner = options.inner(tol=options.tol / 100)
        self._limit = options.max_iter or MAX_STEPS
        self.plan, self.gradient = plan, gradient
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
        return self._solution(len(self.loss) - 1)

    def judge(self, plan: MatrixPlan, steps: int) -> Solution:
        """End at the plan that another solver has reached, with the same test of its gap."""
        self._move_to(plan)
        self._aim()
        return self._solution(steps)

    def _solution(self, steps: int) -> Solution:
        converged = self._stationary and self._target.converged
        if self._options.reg:  # then the gap is reg times the KL divergence from the target
            plan, target = self.plan.toarray(), self._target.plan.toarray()
            self.gap = self._options.reg * max(inner(plan, _log(plan) - _log(target)), 0.0)
        return replace(self._target, plan=self.plan, niter=steps, converged=converged)

    @property
    def _exhausted(self) -> bool:
        return len(self.loss) > self._limit

    def _value(self) -> float:
        reg = self._options.reg
        entropy = reg * self._couplings.entropy(self.plan) if reg else 0.0
        return self._objective.value(self.plan, self.gradient) + entropy

    def _record(self, value: float) -> None:
        self._options.report(f"step {len(self.loss):5d}  objective {value:.9e}")
        self.loss.append(float(value))

    def _move_to(self, plan: MatrixPlan) -> None:
        self.plan, self.gradient = plan, self._objective.gradient(plan)
        self._record(self._value())

    def _aim(self) -> MatrixPlan:
        """Solve the linear problem at the current plan, measure the gap, and give the step."""
        gradient = self.gradient + self._objective.linear
        self._target = self._couplings.solve(whole_cost(self._untied(gradient)), self._inner)
        self._inner = replace(self._inner, start=(self._target.u, self._target.v))
        step, tol = self._target.plan - self.plan, self._options.tol
        if self._options.reg:
            self._stationary = float(abs(step.matrix).sum()) <= tol * self.plan.sum()
        else:
            scale = self._objective.scale(self.plan)
            self.gap = max(0.0, -step.inner(DenseCost(gradient)))
            self._enough = negligible_gain(tol, scale, self.loss[-1])
            self._stationary = self.gap <= self._enough
        return step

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
            step, vertex, before = self._aim(), self._target.plan, self.loss[-1]
            if not step.matrix.max() > 0:
                return
            # From a vertex, few rows change. From inside, the vertex is the sparser of the two.
            if step.matrix.size < math.prod(step.shape):
                there = objective.gradient(step)
                there += self.gradient
            else:
                there = objective.gradient(vertex)
            masses, *costs = step.stored(*map(DenseCost, (self.gradient, there, objective.linear)))
            length, value = line_search(masses, before, *costs)
            short_steps += length < 1
            # At a saddle the gap is 0, and yet the step can gain.
            done = self._stationary and before - value <= self._enough
            if done or value >= before or self._exhausted or short_steps > _MAX_SHORT_STEPS:
                return
            if length < 1:
                vertex = self.plan.moved(length, step)
                there = self.gradient + length * (there - self.gradient)
            self.plan, self.gradient = vertex, there
            del step, masses, costs  # before the next linear problem takes its room
            self._record(min(self._value(), before))  # a running sum keeps the start's rounding

    def _hull_steps(self) -> None:
        if self._stationary or self._exhausted:
            return
        member, products, linear = self._for_hull(self.plan.toarray(), [])
        hull = Hull(member, products[0], linear)
        while not (self._stationary or self._exhausted):
            hull.extend(*self._for_hull(self._target.plan.toarray(), hull.members))
            places, masses = zip(*hull.members, strict=True)
            shares = np.repeat(hull.weights, list(map(len, masses))) * np.concatenate(masses)
            mixed = np.bincount(np.concatenate(places), shares, self.gradient.size)
            self._move_to(DensePlan(mixed.reshape(self.gradient.shape)))
            self._aim()

    def _for_hull(self, plan: np.ndarray, others: list[Any]) -> tuple[Any, np.ndarray, float]:
        """A plan as its flat indices and masses, with the numbers that `Hull` needs of it."""
        member = np.flatnonzero(plan), plan[plan != 0]
        gradient = self._objective.gradient(DensePlan(plan)).ravel()
        products = [gradient[places] @ masses for places, masses in (*others, member)]
        return member, np.array(products), inner(plan, self._objective.linear)

    def _entropic_steps(self) -> None:
        """The iteration of POT's entropic GW, with the step cut short where it would overshoot."""
        while True:
            step = self._aim()
            if self._stationary or self._exhausted or not self._target.converged:
                return
            plan, target = self.plan.toarray(), self._target.plan.toarray()
            change = self._objective.gradient(step)
            length = _entropic_step(
                plan, target, step.inner(whole_cost(change)) / self._options.reg
            )
            self.plan = plan_of((1 - length) * plan + length * target)
            self.gradient += length * change
            del step, plan, target, change
            self._record(self._value())


def negligible_gain(tol: float, scale: float, value: float) -> float:
    """For an objective whose terms have the size `scale`."""
    return tol * scale + _ROUNDING * (scale + abs(value))


def _entropic_step(plan: np.ndarray, target: np.ndarray, curvature: float) -> float:
    """The exact line search. It follows the slope, because values cancel near the end."""
    if curvature <= 0:
        return 1.0
    delta, log_target = target - plan, _log(target)

    def slope(t: float) -> float:
        return t * curvature + inner(_log((1 - t) * plan + t * target) - log_target, delta)

    return scipy.optimize.brentq(slope, 0, 1, xtol=1e-9, rtol=1e-2) if slope(0) < 0 else 1.0


def _log(plan: np.ndarray) -> np.ndarray:
    return namespace(plan).log(plan.clip(min=1e-300))
