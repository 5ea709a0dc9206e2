"""What all models share: pin the keypoints, solve what remains, and put the two together.

The mask of Proposition A-1 leaves a keypoint pair no choice but to move the lighter point's whole
weight. With that mass set aside, the other points form a problem without keypoints.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from ..engines._linear import Engine, choose_method, solve_linear
from ..engines._marginals import Marginal
from ..engines._solution import Solution
from ..problem._errors import InfeasibleError, name_lines
from ..problem._options import Options, Potentials
from ..problem._problem import Problem

LOG_ZERO = -750.0  # finite, and yet its exponential is 0


class Transport(ABC):
    """The plans that a model admits. Lists of two hold the source's side, then the target's."""

    balanced = False
    mass = 1.0  # that the engine's unit of mass stands for
    sides: list[Marginal]  # what the engine is to meet, on the points in play

    def __init__(self, problem: Problem, engine: Engine = solve_linear) -> None:
        self.problem, self.engine, pairs = problem, engine, problem.keypoints
        self.weights = [problem.a.copy(), problem.b.copy()]  # that remain after pinning
        self.weights[0][pairs.i] = np.where(pairs.closes_row, 0, problem.a[pairs.i] - pairs.mass)
        self.weights[1][pairs.j] = np.where(pairs.closes_column, 0, problem.b[pairs.j] - pairs.mass)
        self.in_play = [np.flatnonzero(weights) for weights in self.weights]

    @abstractmethod
    def entropy(self, plan: np.ndarray) -> float:
        """What reg multiplies in the objective."""

    @abstractmethod
    def weight_gradients(
        self, u: np.ndarray, v: np.ndarray, cost: np.ndarray, reg: float
    ) -> Potentials:
        """The gradients of the optimal value in a and b."""

    def penalty(self, found: Solution, reg: float) -> float:
        """The part of the objective that depends on the marginals alone."""
        return 0.0

    def solve(self, cost: np.ndarray, options: Options) -> Solution:
        """Minimise a linear cost, which is finite everywhere."""
        options = choose_method(options, self.balanced)
        rows, columns = self.in_play
        u, v = np.zeros(cost.shape[0]), np.zeros(cost.shape[1])
        found = Solution(np.zeros((len(rows), len(columns))), u[rows], v[columns], 0, 0.0, True)
        if found.plan.size:
            block = self.block(cost)
            if self.problem.closed is not None:
                block[self.block(self.problem.closed)] = np.inf
            if options.start is not None:
                options = replace(
                    options, start=(options.start[0][rows], options.start[1][columns])
                )
            found = self._solve_block(block, options)
        u[rows], v[columns] = found.u, found.v
        u, v = self.complete(u, v, cost, options.reg, alone=False)
        return replace(found, plan=self.embed(found.plan), u=u, v=v)

    def complete(
        self, u: np.ndarray, v: np.ndarray, cost: np.ndarray, reg: float, alone: bool
    ) -> Potentials:
        """Extend the potentials of the points in play to the idle ones and the closed keypoints.

        An idle point is priced as if it had a trace of weight. For a gradient it has that `alone`;
        for potentials that are feasible on every open pair, all idle points have it at once.
        """
        u, v, pairs = u.copy(), v.copy(), self.problem.keypoints
        rows = self.in_play[0] if alone else np.delete(np.arange(len(u)), pairs.i[pairs.closes_row])
        for side, own, other, partners in ((0, u, v, self.in_play[1]), (1, v, u, rows)):
            idle, reach = self._reach(side, cost, other, partners, reg)
            own[idle] = self._idle_potentials(side, idle, reach, own, reg)
        self.settle(u, v, cost[pairs.i, pairs.j] + reg * floored_log(pairs.mass))
        return u, v

    def block(self, matrix: np.ndarray) -> np.ndarray:
        """A copy of the part of a matrix that joins the points in play."""
        return matrix[self._pairs_in_play()].reshape([len(points) for points in self.in_play])

    def allowed(self) -> np.ndarray:
        """The open pairs among the points in play."""
        if self.problem.closed is None:
            return np.ones([len(points) for points in self.in_play], dtype=bool)
        return ~self.block(self.problem.closed)

    def embed(self, block: np.ndarray) -> np.ndarray:
        """The whole plan, from its part between the points in play."""
        pairs = self.problem.keypoints
        plan = np.zeros([len(weights) for weights in self.weights])
        plan[self._pairs_in_play()] = block.ravel()
        plan[pairs.i, pairs.j] = pairs.mass
        return plan

    def settle(self, u: np.ndarray, v: np.ndarray, price: np.ndarray | float) -> None:
        """Make ``u[i] + v[j] = price`` on each pair, by changing the points that it closes."""
        pairs = self.problem.keypoints
        tied = pairs.closes_row & pairs.closes_column
        share = np.where(pairs.closes_row, price - v[pairs.j], u[pairs.i])
        u[pairs.i] = np.where(tied, price / 2, share)
        v[pairs.j] = np.where(pairs.closes_column, price - u[pairs.i], v[pairs.j])

    def _pairs_in_play(self) -> np.ndarray:
        """As a mask, which NumPy gathers and scatters twice as fast as two lists of indices."""
        rows, columns = (np.zeros(len(weights), dtype=bool) for weights in self.weights)
        rows[self.in_play[0]] = columns[self.in_play[1]] = True
        return np.outer(rows, columns)

    def _solve_block(self, cost: np.ndarray, options: Options) -> Solution:
        found = self.engine(cost, self.sides[0], self.sides[1], options)
        np.multiply(found.plan, self.mass, out=found.plan)
        u = found.u + options.reg * np.log(self.mass)
        # A common level, as in POT; moving it between u and v changes nothing.
        level = (np.median(u) - np.median(found.v)) / 2
        return replace(found, u=u - level, v=found.v + level)

    def _reach(
        self, side: int, cost: np.ndarray, other: np.ndarray, partners: np.ndarray, reg: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """One side's idle points, and each one's cheapest way to move mass; +inf if it has none."""
        idle = np.delete(np.arange(cost.shape[side]), self.in_play[side])
        slack = (cost.T if side else cost)[np.ix_(idle, partners)] - other[partners]
        if self.problem.closed is not None:
            closed = self.problem.closed.T if side else self.problem.closed
            slack[closed[np.ix_(idle, partners)]] = np.inf
        if reg:
            return idle, -reg * np.logaddexp.reduce(slack / -reg, axis=1)
        return idle, slack.min(1, initial=np.inf)

    def _idle_potentials(
        self, side: int, idle: np.ndarray, reach: np.ndarray, own: np.ndarray, reg: float
    ) -> np.ndarray:
        return np.where(reach < np.inf, reach, 0) + reg * LOG_ZERO

    def _drop_isolated_points(self) -> None:
        if self.problem.closed is not None or not all(map(len, self.in_play)):
            allowed = self.allowed()
            self.in_play = [self.in_play[0][allowed.any(1)], self.in_play[1][allowed.any(0)]]

    def _refuse_unserved(self, side: int, points: np.ndarray, remedy: str) -> InfeasibleError:
        """The error for points that weigh more than all the partners open to them."""
        allowed = self.allowed().T if side else self.allowed()
        partners = self.in_play[1 - side][allowed[np.isin(self.in_play[side], points)].any(0)]
        own, other = ("row", "column") if side == 0 else ("column", "row")
        limit = f"no {other} with mass to spare is open"
        if len(partners):
            offer = self.weights[1 - side][partners].sum()
            limit = f"only {name_lines(other, partners)} can take part, with {offer:.6g}"
        return InfeasibleError(
            f"No feasible plan exists: {name_lines(own, points)} cannot be served. A mass of "
            f"{self.weights[side][points].sum():.6g} must move there, and {limit}. {remedy}"
        )


def floored_log(x: np.ndarray) -> np.ndarray:
    return np.log(x, out=np.full_like(x, LOG_ZERO), where=x > 0)


def negentropy(x: np.ndarray) -> float:
    return float(xlogy(x, x).sum())
