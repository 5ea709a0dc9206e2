"""Descent on a Gromov-Wasserstein objective, given a solver for its linear problem.

The exact form is Frank-Wolfe (A-17 to A-20) with the exact line search of ``ot.gromov``. Unlike
POT's own loop it keeps vertices sparse, warm-starts each linear solve, and stops on the gap. It
sees the gradient as a `Cost`, so the same steps serve whole matrices and factors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse

from ...base._devices import inner, namespace
from ...costs._cost import Cost
from ...costs._dense import DenseCost
from ...plans._matrix import SparsePlan, plan_of
from ...plans._plan import Plan
from ...problem._options import Options
from .._solution import Solution
from ..pot._gromov import line_search
from ._hull import Hull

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
    """The run from one feasible plan, on a `Quadratic` or a `FactoredQuadratic`.

    `gradient` is that of the quadratic term at `plan`, and `quadratic` and `linear` are the two
    terms there. `loss` is the minimised objective at the start and after each step. `gap` is what
    the linearised objective can still gain at `plan`: 0 at a stationary point.
    """

    plan: Any
    gradient: Cost

    def __init__(
        self,
        objective: Any,
        couplings: Couplings,
        options: Options,
        plan: Plan,
        gradient: Cost | None = None,
    ) -> None:
        self._objective, self._couplings, self._options = objective, couplings, options
        self._inner = options.inner() if options.lazy else options.inner(tol=options.tol / 100)
        self.loss: list[float] = []
        self.gap, self._stationary = np.inf, False
        self._move_to(plan, gradient)

    def run(self) -> Solution:
        """Descend to a stationary point. The potentials are those of the linear problem there."""
        if self._options.reg:
            self._entropic_steps()
        else:
            self._frank_wolfe_steps()
            self._hull_steps()
        return self._solution(len(self.loss) - 1)

    def judge(self, plan: Plan, steps: int) -> Solution:
        """End at the plan that another solver has reached, with the same test of its gap."""
        self._move_to(plan)
        self._aim()
        return self._solution(steps)

    def _solution(self, steps: int) -> Solution:
        converged = self._stationary and self._target.converged
        if self._options.reg and not self._options.lazy:  # reg times the KL from the target
            plan, target = self.plan.toarray(), self._target.plan.toarray()
            self.gap = self._options.reg * max(inner(plan, _log(plan) - _log(target)), 0.0)
        return replace(self._target, plan=self.plan, niter=steps, converged=converged)

    @property
    def _exhausted(self) -> bool:
        return len(self.loss) > (self._options.max_iter or MAX_STEPS)

    def _move_to(self, plan: Any, gradient: Cost | None = None) -> None:
        self.plan = plan
        self.gradient = self._objective.gradient(plan) if gradient is None else gradient
        self._record(plan.inner(self.gradient) / 2, plan.inner(self._objective.linear))

    def _record(self, quadratic: float, linear: float) -> None:
        self.quadratic, self.linear, reg = quadratic, linear, self._options.reg
        value = quadratic + linear + (reg * self._couplings.entropy(self.plan) if reg else 0.0)
        self._options.report(f"step {len(self.loss):5d}  objective {value:.9e}")
        self.loss.append(float(value))

    def _solve(self, cost: Cost) -> None:
        self._target = self._couplings.solve(cost, self._inner)
        self._inner = replace(self._inner, start=(self._target.u, self._target.v))

    def _aim(self) -> Any:
        """Solve the linear problem at the current plan, measure the gap, and give the step."""
        cost, tol = self.gradient + self._objective.linear, self._options.tol
        if self._options.reg:
            self._solve(cost)
            step = self._target.plan - self.plan
            self._stationary = float(abs(step.matrix).sum()) <= tol * self.plan.sum()
            return step
        scale = self._objective.scale(self.plan, self.linear)
        self._solve(self._untied(cost, scale))
        step = self._target.plan - self.plan
        self.gap = max(0.0, -step.inner(cost))
        self._enough = tol * scale + _ROUNDING * (scale + abs(self.loss[-1]))
        self._stationary = self.gap <= self._enough
        return step

    def _untied(self, cost: Cost, scale: float) -> Cost:
        """Fixed noise far below the tolerance, so that rounding does not pick among tied vertices.

        They lead to different stationary points, and the value would jump with the last digit.
        """
        if self._options.lazy or math.prod(cost.shape) > _TIES_UP_TO:
            return cost
        size = min(self._inner.tol, 1e-11) * scale / (self.plan.sum() or 1)
        return cost + DenseCost(size * np.random.default_rng(0).random(cost.shape))

    def _frank_wolfe_steps(self) -> None:
        # These steps add gradients up, and sums of factors would grow without end.
        objective, whole = self._objective, not self._options.lazy
        short_steps_left = _MAX_SHORT_STEPS if whole else 0
        while True:
            step, vertex, before = self._aim(), self._target.plan, self.loss[-1]
            if not step.matrix.max() > 0:
                return
            # From a vertex, few rows change. From inside, the vertex is the sparser of the two.
            if whole and step.matrix.size < math.prod(step.shape):
                there = objective.gradient(step) + self.gradient
            else:
                there = objective.gradient(vertex)
            masses, *costs = step.stored(self.gradient, there, objective.linear)
            length, value = line_search(masses, before, *costs)
            short_steps_left -= length < 1
            # At a saddle the gap is 0, and yet the step can gain.
            done = self._stationary and before - value <= self._enough
            if done or value >= before or self._exhausted or short_steps_left < 0:
                return
            if length < 1:
                vertex = self.plan.moved(length, step)
                there = there.affine(length) + self.gradient.affine(1 - length)
            del step, masses, costs  # before the next linear problem takes its room
            self._move_to(vertex, there)
            self.loss[-1] = min(self.loss[-2:])  # a running sum keeps the start's rounding

    def _hull_steps(self) -> None:
        if self._stationary or self._exhausted:
            return
        member, products, linear = self._for_hull(self.plan, [])
        hull = Hull(member, products[0], linear)
        while not (self._stationary or self._exhausted):
            hull.extend(*self._for_hull(self._target.plan, hull.members))
            i, j, masses = zip(*hull.members, strict=True)
            shares = np.repeat(hull.weights, list(map(len, masses))) * np.concatenate(masses)
            places = np.concatenate(i), np.concatenate(j)
            self._move_to(SparsePlan(scipy.sparse.csr_array((shares, places), self.plan.shape)))
            self._aim()

    def _for_hull(self, plan: Any, others: list[Any]) -> tuple[Any, np.ndarray, float]:
        """A plan as its rows, columns and masses, with the numbers that `Hull` needs of it."""
        member, gradient = scipy.sparse.find(plan.matrix), self._objective.gradient(plan)
        products = [gradient.entries(i, j) @ masses for i, j, masses in (*others, member)]
        return member, np.array(products), plan.inner(self._objective.linear)

    def _entropic_steps(self) -> None:
        """The iteration of POT's entropic GW, with the step cut short where it would overshoot."""
        while True:
            step = self._aim()
            if self._stationary or self._exhausted or not self._target.converged:
                return
            plan, target = self.plan.toarray(), self._target.plan.toarray()
            change = self._objective.gradient(step)
            length = _entropic_step(plan, target, step.inner(change) / self._options.reg)
            del step
            mixed = plan_of((1 - length) * plan + length * target)
            self._move_to(mixed, self.gradient + change.affine(length))
            del plan, target, change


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
