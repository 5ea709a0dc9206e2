"""Balanced transport: all the mass moves."""

import numpy as np

from ..costs._cost import Cost
from ..plans._matrix import sum_x_log_x
from ..plans._plan import Plan
from ..problem._options import Potentials
from ..problem._problem import Problem
from ..solvers._marginals import Fixed
from ..solvers.exact._flow import largest_flow
from ._constraints import Constraints, floored_log


class Balanced(Constraints):
    """Plans whose marginals are a and b."""

    balanced = True

    def __init__(self, problem: Problem) -> None:
        problem.require_equal_masses()
        super().__init__(problem)
        a, b = self.pinning.of_active(self.pinning.weights)
        if problem.forbidden is not None and len(a) and len(b):
            a, b = self._fit_mask(a, b * (a.sum() / b.sum()))
        if not (len(a) and len(b)):  # the keypoints hold all but rounding
            a, b, self.pinning.active = a[:0], b[:0], [points[:0] for points in self.pinning.active]
        self.mass = a.sum()
        self.sides = [Fixed(a / a.sum()), Fixed(b / b.sum())]

    def _fit_mask(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Refuse a mask that blocks mass, and take out of the weights what is only rounding."""
        flow = largest_flow(a, b, self.pinning.allowed(), self.problem.rounding)
        blocked = a.sum() - flow.sent.sum()
        if blocked > self.problem.rounding * self.problem.a.sum():
            stuck = [
                self.pinning.active[0][flow.stuck_rows],
                self.pinning.active[1][flow.stuck_columns],
            ]
            side = int(0 < len(stuck[1]) < len(stuck[0]))
            remedy = "Allow more pairs, or move less mass with partial_kpg_rl."
            raise self.pinning.infeasible(side, stuck[side], remedy)
        self.pinning.active = [
            self.pinning.active[0][flow.sent > 0],
            self.pinning.active[1][flow.received > 0],
        ]
        return flow.sent[flow.sent > 0], flow.received[flow.received > 0]

    def entropy(self, plan: Plan) -> float:
        return plan.negentropy() - sum_x_log_x(plan.sum(1)) - sum_x_log_x(plan.sum(0))

    def weight_gradients(self, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float) -> Potentials:
        return (
            u - reg * (floored_log(self.problem.a) + 1 / 2),
            v - reg * (floored_log(self.problem.b) + 1 / 2),
        )
