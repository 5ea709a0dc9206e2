"""What a model says about its plans: their marginals, their entropy, and their dual potentials."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ..base._indices import slices
from ..costs._cost import Cost
from ..plans._plan import Plan
from ..problem._options import Options, Potentials
from ..problem._problem import Problem
from ..solvers._linear import LinearSolver
from ..solvers._marginals import Marginal
from ..solvers._solution import Solution
from ._pinning import Pinning

LOG_ZERO = -750.0  # finite, and yet its exponential is 0
_BLOCK = 2**20  # entries, at a time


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


def complete_potentials(
    constraints: Constraints, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float, alone: bool
) -> Potentials:
    """An inactive point is priced as if it had a trace of weight.

    For a gradient it has that `alone`. For potentials that are feasible on every allowed pair, all
    inactive points have it at once.
    """
    u, v, pinning, pairs = u.copy(), v.copy(), constraints.pinning, constraints.problem.keypoints
    rows = pinning.active[0] if alone else np.delete(np.arange(len(u)), pairs.i[pairs.takes_row])
    for side, own, other, partners in ((0, u, v, pinning.active[1]), (1, v, u, rows)):
        inactive, cheapest = cheapest_moves(pinning, side, cost, other, partners, reg)
        own[inactive] = constraints.inactive_potentials(side, inactive, cheapest, own, reg)
    pinning.settle(u, v, cost.entries(pairs.i, pairs.j) + reg * floored_log(pairs.mass))
    return u, v


def cheapest_moves(
    pinning: Pinning, side: int, cost: Cost, other: np.ndarray, partners: np.ndarray, reg: float
) -> tuple[np.ndarray, np.ndarray]:
    """One side's inactive points, and each one's cheapest way to move mass; +inf if it has none."""
    forbidden = pinning.problem.forbidden
    if side == 1:
        cost, forbidden = cost.T, None if forbidden is None else forbidden.T
    inactive = np.delete(np.arange(cost.shape[0]), pinning.active[side])
    cheapest = np.empty(len(inactive))
    for part in slices(len(inactive), _BLOCK // len(other)):
        slack = (cost.rows(inactive[part]) - other)[:, partners]
        if forbidden is not None:
            slack[forbidden[inactive[part]][:, partners]] = np.inf
        if reg:
            cheapest[part] = -reg * np.logaddexp.reduce(slack / -reg, axis=1)
        else:
            cheapest[part] = slack.min(1, initial=np.inf)
    return inactive, cheapest
