"""What a model says about its plans: their marginals, their entropy, and the value's gradients."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ..costs._cost import Cost
from ..plans._plan import Plan
from ..problem._options import Options, Potentials
from ..problem._problem import Problem
from ..solvers._linear import LinearSolver
from ..solvers._marginals import Marginal
from ..solvers._solution import Solution
from ._pinning import Pinning

LOG_ZERO = -750.0  # finite, and yet its exponential is 0


class Constraints(ABC):
    """The plans that a model admits, once the keypoints are pinned."""

    balanced = False
    mass = 1.0  # that the solver's unit of mass stands for
    sides: list[Marginal]  # what the solver is to meet, on the active points

    def __init__(self, problem: Problem) -> None:
        self.problem, self.pinning = problem, Pinning(problem)

    @abstractmethod
    def entropy(self, plan: Plan) -> float:
        """What reg multiplies in the objective."""

    @abstractmethod
    def weight_gradients(self, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float) -> Potentials:
        """The gradients of the optimal value in a and b."""

    def penalty(self, found: Solution, reg: float) -> float:
        """The part of the objective that depends on the marginals alone."""
        return 0.0

    def solve_active(self, cost: Cost, options: Options, solver: LinearSolver) -> Solution:
        """Solve between the active points with unit mass, and scale the solution back."""
        found = solver(cost, self.sides[0], self.sides[1], options)
        u = found.u + options.reg * np.log(self.mass)
        # A common level, as in POT; moving it between u and v changes nothing.
        level = (np.sort(u)[len(u) // 2] - np.sort(found.v)[len(found.v) // 2]) / 2
        return replace(found, plan=found.plan.scaled(self.mass), u=u - level, v=found.v + level)

    def inactive_potentials(
        self, side: int, inactive: np.ndarray, cheapest: np.ndarray, own: np.ndarray, reg: float
    ) -> np.ndarray:
        """Those of points that move no mass, from each one's cheapest way to move some."""
        return np.where(cheapest < np.inf, cheapest, 0) + reg * LOG_ZERO


def floored_log(x: np.ndarray) -> np.ndarray:
    return np.log(x, out=np.full_like(x, LOG_ZERO), where=x > 0)
