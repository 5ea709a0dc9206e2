"""Unbalanced transport: the marginals may leave the weights, at a price."""

from dataclasses import replace

import numpy as np

from ..costs._cost import Cost
from ..plans._matrix import sum_x_log_x
from ..plans._plan import Plan
from ..problem._options import Options, Potentials
from ..problem._problem import Problem
from ..solvers._linear import LinearSolver
from ..solvers._marginals import Fixed, Penalised, kl_divergence
from ..solvers._solution import Solution
from ._balanced import Balanced
from ._constraints import Constraints, cheapest_moves, floored_log


class Unbalanced(Constraints):
    """Pinned keypoints, and KL penalties on the marginals of the rest."""

    def __init__(self, problem: Problem, strengths: tuple[float, float]) -> None:
        super().__init__(problem)
        self._strengths = strengths
        if min(strengths) == np.inf:
            fixed = Balanced(problem)
            self.pinning, self.mass, self.sides = fixed.pinning, fixed.mass, fixed.sides
            return
        if max(strengths) == np.inf:
            side = strengths.index(np.inf)
            points = self.pinning.active[side]
            isolated = points[~self.pinning.reaches(side, self.pinning.active[1 - side])[points]]
            if len(isolated):
                raise self.pinning.infeasible(side, isolated, "Give that side a finite penalty.")
        self.pinning.drop_isolated_points()
        weights = [self.pinning.weights[side][self.pinning.active[side]] for side in (0, 1)]
        self._totals = [w.sum() for w in weights]
        self.sides = [
            Fixed(w / w.sum()) if strength == np.inf else Penalised(w / w.sum(), strength)
            for w, strength in zip(weights, strengths, strict=True)
        ]

    def solve_active(self, cost: Cost, options: Options, solver: LinearSolver) -> Solution:
        """Solve with unit weights and a lowest cost of 0. Undoing that only rescales the plan."""
        if min(self._strengths) == np.inf:
            return super().solve_active(cost, options, solver)
        reg, low, logs = options.reg, cost.finite_range()[0], np.log(self._totals)
        soft = int(self._strengths[1] < self._strengths[0])  # the side that is sure to be finite
        r, r_other = self._strengths[soft], self._strengths[1 - soft]
        shrink = (r * logs[1 - soft] - (r + reg) * logs[soft] + low) / (r + r_other + reg)
        log_mass = logs[1 - soft] - shrink
        if log_mass > 700:
            raise OverflowError(
                f"The plan's mass, e^{log_mass:.0f}, overflows: a cost of {low:g} pays for "
                "creating mass. Raise reg_m, or shift the costs up."
            )
        shift = r * (logs[soft] - log_mass) + reg * logs[soft]
        rest = low + reg * log_mass - shift
        shifts = (rest, shift) if soft else (shift, rest)
        if options.start is not None:
            start = options.start[0] - shifts[0], options.start[1] - shifts[1]
            options = replace(options, start=start)
        cost = cost.affine(shift=-low)
        found = solver(cost, self.sides[0], self.sides[1], options)
        plan = found.plan.scaled(np.exp(log_mass))
        return replace(found, plan=plan, u=found.u + shifts[0], v=found.v + shifts[1])

    def _free_marginals(self, plan: Plan) -> list[np.ndarray]:
        """Without the pinned mass."""
        pairs, marginals = self.problem.keypoints, [plan.sum(1), plan.sum(0)]
        for marginal, points in zip(marginals, (pairs.i, pairs.j), strict=True):
            marginal[points] = np.maximum(marginal[points] - pairs.mass, 0)
        return marginals

    def penalty(self, found: Solution, reg: float) -> float:
        total, marginals = 0.0, self._free_marginals(found.plan)
        for side, potentials in enumerate((found.u, found.v)):
            r, weights, points = (
                self._strengths[side],
                self.pinning.weights[side],
                self.pinning.active[side],
            )
            if r < np.inf and reg and found.converged:
                # A large r would magnify the error that stopThr leaves in the plan's own marginal.
                f = potentials[points] - reg * np.log(weights[points])
                marginals[side][points] = weights[points] * np.exp(-f / r)
            total += r * kl_divergence(marginals[side], weights) if r < np.inf else 0
        return total

    def entropy(self, plan: Plan) -> float:
        (x, y), (a, b) = self._free_marginals(plan), self.pinning.weights
        cross = x @ floored_log(a) + y @ floored_log(b)
        free = plan.negentropy() - sum_x_log_x(self.problem.keypoints.mass)
        return float(free - cross - x.sum() + a.sum() * b.sum())

    def weight_gradients(self, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float) -> Potentials:
        gradients, pairs = [], self.problem.keypoints
        for side, (own, other) in enumerate(((u, v), (v, u))):
            r, f = self._strengths[side], own - reg * floored_log(self.pinning.weights[side])
            if r < np.inf:
                partners = self.pinning.active[1 - side]
                inactive, cheapest = cheapest_moves(self.pinning, side, cost, other, partners, reg)
                f[inactive] = cheapest / (1 + reg / r)
                f = -(r + reg) * np.expm1(np.minimum(-f / r, 600))  # of marginal / weight - 1
            gradients.append(f + reg * (self.pinning.weights[1 - side].sum() - 1))
        self.pinning.settle(gradients[0], gradients[1], cost.entries(pairs.i, pairs.j))
        return gradients[0], gradients[1]
