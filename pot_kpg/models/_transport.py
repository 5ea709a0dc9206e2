"""What all models share: pin the keypoints, solve what remains, and put the two together.

The mask of Proposition A-1 leaves a keypoint pair no choice but to move the lighter point's whole
weight. With that mass set aside, the other points form a problem without keypoints.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import xlogy

from ..blocks._plan import LazyPlan
from ..engines._linear import Engine, choose_method, solve_linear
from ..engines._marginals import Marginal
from ..engines._solution import Solution
from ..problem._errors import InfeasibleError, name_lines
from ..problem._factors import Cost, Factors, slices, take
from ..problem._options import Options, Potentials
from ..problem._problem import Problem

LOG_ZERO = -750.0  # finite, and yet its exponential is 0
_BLOCK = 2**16  # entries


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

    def solve(self, cost: Cost, options: Options) -> Solution:
        """Minimise a linear cost, which is finite everywhere.

        Factors give a lazy plan, and a large exact problem may give a sparse one.
        """
        (rows, columns), lazy = self.in_play, isinstance(cost, Factors)
        options = choose_method(options, self.balanced, lazy)
        u, v = np.zeros(cost.shape[0]), np.zeros(cost.shape[1])
        if len(rows) and len(columns):
            block: Any = take(cost, rows, columns) if lazy else self.block(cost)
            if self.problem.closed is not None:
                np.putmask(block, self.block(self.problem.closed), np.inf)
            if options.start is not None:
                options = replace(
                    options, start=(options.start[0][rows], options.start[1][columns])
                )
            found = self._solve_block(block, options)
            del block  # before the whole plan takes its room
        else:
            nothing: Any = np.zeros((len(rows), len(columns)))
            nothing = LazyPlan.of(scipy.sparse.csr_array(nothing)) if lazy else nothing
            found = Solution(nothing, u[rows], v[columns], 0, 0.0, True)
        u[rows], v[columns] = found.u, found.v
        u, v = self.complete(u, v, cost, options.reg, alone=False)
        plan = self.embed(found.plan)
        if isinstance(plan, LazyPlan) and not lazy:
            plan = plan.sparse()
        return replace(found, plan=plan, u=u, v=v)

    def complete(
        self, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float, alone: bool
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

    def block(self, matrix: Any) -> np.ndarray:
        """A copy of the part of a dense matrix that joins the points in play."""
        rows, columns = self.in_play
        block = np.empty((len(rows), len(columns)), matrix.dtype)
        for part in slices(len(rows), _BLOCK // matrix.shape[1]):
            matrix[rows[part]].take(columns, axis=1, out=block[part], mode="clip")
        return block

    def allowed(self) -> np.ndarray:
        """The open pairs among the points in play. Without a mask it is a read-only view."""
        if self.problem.closed is None:
            return np.broadcast_to(True, [len(points) for points in self.in_play])
        return ~self.block(self.problem.closed)

    def reaches(self, side: int, partners: np.ndarray) -> np.ndarray:
        """Whether the caller's mask leaves each point of a side a pair with one of `partners`."""
        closed = self.problem.closed
        if closed is None:
            return np.full(len(self.weights[side]), len(partners) > 0)
        return ~np.asarray(closed.take(partners, axis=1 - side).all(1 - side))

    def embed(self, block: Any) -> Any:
        """The whole plan, from its part between the points in play."""
        pairs, (rows, columns) = self.problem.keypoints, self.in_play
        m, n = map(len, self.weights)
        if isinstance(block, LazyPlan):
            places = (
                scipy.sparse.eye_array(size, format="csc")[:, points].tocsr()
                for size, points in ((m, rows), (n, columns))
            )
            return block.shared_out(*places).pin(pairs.i, pairs.j, pairs.mass)
        plan, in_play = np.zeros((m, n)), np.zeros((2, max(m, n)), dtype=bool)
        in_play[0, rows] = in_play[1, columns] = True
        # NumPy scatters by a mask twice as fast as by two lists of indices.
        plan[np.outer(in_play[0, :m], in_play[1, :n])] = block.ravel()
        plan[pairs.i, pairs.j] = pairs.mass
        return plan

    def settle(self, u: np.ndarray, v: np.ndarray, price: np.ndarray | float) -> None:
        """Make ``u[i] + v[j] = price`` on each pair, by changing the points that it closes."""
        pairs = self.problem.keypoints
        tied = pairs.closes_row & pairs.closes_column
        share = np.where(pairs.closes_row, price - v[pairs.j], u[pairs.i])
        u[pairs.i] = np.where(tied, price / 2, share)
        v[pairs.j] = np.where(pairs.closes_column, price - u[pairs.i], v[pairs.j])

    def _solve_block(self, cost: Cost, options: Options) -> Solution:
        found = self.engine(cost, self.sides[0], self.sides[1], options)
        plan = found.plan
        plan *= self.mass
        u = found.u + options.reg * np.log(self.mass)
        # A common level, as in POT; moving it between u and v changes nothing.
        level = (np.sort(u)[len(u) // 2] - np.sort(found.v)[len(found.v) // 2]) / 2
        return replace(found, plan=plan, u=u - level, v=found.v + level)

    def _reach(
        self, side: int, cost: Cost, other: np.ndarray, partners: np.ndarray, reg: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """One side's idle points, and each one's cheapest way to move mass; +inf if it has none."""
        idle = np.delete(np.arange(cost.shape[side]), self.in_play[side])
        reach, closed = np.empty(len(idle)), self.problem.closed
        for part in slices(len(idle), 16 * _BLOCK // len(other)):
            slack = ((cost.T if side else cost)[idle[part]] - other)[:, partners]
            if closed is not None:
                slack[(closed.T if side else closed)[idle[part]][:, partners]] = np.inf
            if reg:
                reach[part] = -reg * np.logaddexp.reduce(slack / -reg, axis=1)
            else:
                reach[part] = slack.min(1, initial=np.inf)
        return idle, reach

    def _idle_potentials(
        self, side: int, idle: np.ndarray, reach: np.ndarray, own: np.ndarray, reg: float
    ) -> np.ndarray:
        return np.where(reach < np.inf, reach, 0) + reg * LOG_ZERO

    def _drop_isolated_points(self) -> None:
        served = [self.reaches(side, self.in_play[1 - side]) for side in (0, 1)]
        self.in_play = [points[ok[points]] for points, ok in zip(self.in_play, served, strict=True)]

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


def negentropy(x: np.ndarray | LazyPlan) -> float:
    if isinstance(x, LazyPlan):
        # A pinned pair has no other mass, since it closes its row or its column.
        return float(x.negentropy) + negentropy(x.pinned.data)
    return float(xlogy(x, x).sum())
