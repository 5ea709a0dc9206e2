"""Descent on a Gromov-Wasserstein objective that knows its plans by their moments.

It holds no dense plan. Exact plans are mixtures of sparse vertices. Entropic ones cannot be mixed,
so there only the moments are, and the result is the solution of the last linear problem.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...costs._cost import Cost
from ...costs._dense import DenseCost
from ...costs._factored import FactoredCost
from ...plans._lazy import LazyPlan
from ...plans._matrix import SparsePlan
from ...plans._plan import Plan
from ...problem._options import Options, Potentials
from .._solution import Solution
from ._descent import MAX_STEPS, Couplings, negligible_gain
from ._hull import Hull
from ._moments import FactoredQuadratic, Moments, mixture


@dataclass(frozen=True)
class Iterate:
    """What is kept of a plan."""

    moments: Moments
    linear: float  # the weighted linear term
    entropy: float  # times reg


@dataclass(frozen=True)
class Run:
    """The end of a descent. `loss` and `gap` are as in `Descent`."""

    found: Solution
    end: Iterate
    loss: list[float]
    gap: float


class MomentDescent:
    """Minimises ``quadratic + weight * <P, guide>``, and with reg the entropy too."""

    def __init__(
        self,
        quadratic: FactoredQuadratic,
        guide: Cost,
        weight: float,
        couplings: Couplings,
        options: Options,
    ) -> None:
        self._quadratic, self._guide, self._weight = quadratic, guide, weight
        self._couplings, self._options = couplings, options
        self._limit = options.max_iter or MAX_STEPS

    def iterate(self, plan: Plan, guided: float) -> Iterate:
        """Of a plan that pays `guided` under the guide."""
        reg = self._options.reg
        entropy = reg * self._couplings.entropy(plan) if reg else 0.0
        return Iterate(self._quadratic.moments(plan), self._weight * guided, entropy)

    def run(self, start: Iterate) -> Run:
        """The first step is taken in full, since the start's plan is not kept."""
        loss: list[float] = []

        def record(iterate: Iterate) -> int:
            self._options.report(f"step {len(loss):5d}  objective {self._value(iterate):.9e}")
            loss.append(self._value(iterate))
            return len(loss) - 1

        record(start)
        steps = self._entropic_steps if self._options.reg else self._exact_steps
        found, end, gap = steps(start.moments, record)
        return Run(replace(found, niter=len(loss) - 1), end, loss, gap)

    def cost(self, at: Moments) -> Cost:
        """The gradient of the objective without entropy, in the guide's form."""
        gradient = self._quadratic.gradient(at)
        if isinstance(self._guide, FactoredCost):
            cost = self._guide + gradient
            cost.left[:, : self._guide.left.shape[1]] *= self._weight
            return cost
        values, guide = gradient.toarray(), self._guide.toarray()
        for rows in self._guide.device.row_blocks(values.shape):
            values[rows] += self._weight * guide[rows]
        return DenseCost(values)

    def _value(self, iterate: Iterate) -> float:
        quadratic = self._quadratic.product(iterate.moments, iterate.moments) / 2
        return quadratic + iterate.linear + iterate.entropy

    def _solve(self, at: Moments, start: Potentials | None) -> tuple[Solution, Iterate]:
        """The linear problem at some moments."""
        cost, reg = self.cost(at), self._options.reg
        found = self._couplings.solve(cost, self._options.inner(start=start))
        if not reg:
            plan = SparsePlan(LazyPlan.of(found.plan).sparse())
            return replace(found, plan=plan), self.iterate(plan, plan.inner(self._guide))
        iterate, paid = (
            self.iterate(found.plan, 0),
            found.plan.total_cost(cost, found.u, found.v, reg),
        )
        return found, replace(iterate, linear=paid - self._quadratic.product(iterate.moments, at))

    def _exact_steps(
        self, at: Moments, record: Callable[[Iterate], int]
    ) -> tuple[Solution, Iterate, float]:
        """Frank-Wolfe, with all vertices that are in use weighed again at each step."""
        product = self._quadratic.product
        found, here = self._solve(at, None)
        plan, step = found.plan, record(here)
        hull = Hull((plan, here), product(here.moments, here.moments), here.linear)
        while True:
            found, vertex = self._solve(here.moments, (found.u, found.v))
            away = here.moments - vertex.moments
            gap = max(0.0, product(away, here.moments) + here.linear - vertex.linear)
            scale = self._quadratic.scale(here.moments) + abs(here.linear)
            enough = negligible_gain(self._options.tol, scale, self._value(here))
            others = [iterate.moments for _, iterate in hull.members]
            products = [product(vertex.moments, other) for other in (*others, vertex.moments)]
            hull.extend((found.plan, vertex), np.array(products), vertex.linear)
            there = _mixed(hull.weights, [iterate for _, iterate in hull.members])
            # At a saddle the gap is 0, and yet the step can gain.
            gain = self._value(here) - self._value(there)
            if (gap <= enough and gain <= enough) or step >= self._limit:
                converged = found.converged and gap <= enough
                return replace(found, plan=plan, converged=converged), here, gap
            shares = zip(hull.weights, hull.members, strict=True)
            plan = SparsePlan(sum(weight * member.matrix for weight, (member, _) in shares))
            here, step = there, record(there)

    def _entropic_steps(
        self, at: Moments, record: Callable[[Iterate], int]
    ) -> tuple[Solution, Iterate, float]:
        """Solve the linear problem again and again, until its solution stays.

        The symmetric KL divergence between two solutions bounds their L1 distance by Pinsker's
        inequality. Their logs differ by a thin matrix, so it takes no pass over the pairs.
        """
        reg, product = self._options.reg, self._quadratic.product
        found, here = self._solve(at, None)
        step, length, gap, stationary = record(here), 1.0, math.inf, False
        while found.converged and not stationary and step < self._limit:
            (u, v), before, move = (found.u, found.v), here, here.moments - at
            at = mixture([1, length], [at, move])
            del found  # before the next cost takes its room
            found, here = self._solve(at, (u, v))
            step, change = record(here), here.moments - before.moments
            shifts = change.sent @ (found.u - u) + change.received @ (found.v - v)
            divergence = abs(shifts - length * product(change, move)) / reg
            # A step in full would have moved the solution 1 / length times as far.
            mass, full = here.moments.sent.sum(), divergence / length**2
            gap, stationary = reg * full / 2, full <= self._options.tol**2 * mass
            # Where the quadratic term curves upwards, a step in full overshoots.
            curvature = max(product(change, change), 0) / reg
            length = divergence / (divergence + curvature) if divergence else 1.0
        return replace(found, converged=found.converged and stationary), here, gap


def _mixed(weights: Any, vertices: list[Iterate]) -> Iterate:
    moments = mixture(weights, [vertex.moments for vertex in vertices])
    return Iterate(moments, float(weights @ [vertex.linear for vertex in vertices]), 0.0)
