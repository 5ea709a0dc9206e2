"""The Gromov-Wasserstein objective between two sets of points, without their distance matrices.

Squared Euclidean distances have a rank of two more than the number of features. So the objective
depends on a plan only through a few sums, and its gradient is a product of two thin matrices
(Scetbon, Peyré and Cuturi, 2022).
"""

from typing import Any, NamedTuple

import numpy as np

from ...base._indices import slices
from ...costs._cost import Cost
from ...costs._factored import FactoredCost
from ...geometry._distances import distance_core
from ...plans._plan import Plan
from ._descent import Descent

_AT_ONCE = 1024  # rows of a factor, whose copies stay in the cache


class Moments(NamedTuple):
    """All that the quadratic term knows of a plan P. Each part is linear in P."""

    sent: np.ndarray
    received: np.ndarray
    source_squares: np.ndarray  # C1 ** 2 @ sent
    target_squares: np.ndarray  # C2 ** 2 @ received
    cross: np.ndarray  # C1.left.T @ P @ C2.left

    def plus(self, factor: float, other: "Moments") -> "Moments":
        return Moments(*(x + factor * y for x, y in zip(self, other, strict=True)))


class FactoredQuadratic:
    """``alpha * GW(P) + <P, linear>``, for structures that `distance_factors` has made."""

    def __init__(self, C1: Any, C2: Any, alpha: float, linear: Cost) -> None:
        self._sides, self._alpha, self.linear = (C1, C2), alpha, linear
        self._cores = [distance_core(C.left.shape[1]) for C in self._sides]
        self._known: list[tuple[np.ndarray, np.ndarray] | None] = [None, None]

    def moments(self, plan: Plan) -> Moments:
        """Of a lazy entropic plan, they take one pass over all pairs."""
        (Zs, Zt), sent, received = (C.left for C in self._sides), plan.sum(1), plan.sum(0)
        cross = Zs.T @ (plan @ Zt) if Zt.shape[1] <= Zs.shape[1] else (plan.T @ Zs).T @ Zt
        return Moments(
            sent, received, self._squared_times(0, sent), self._squared_times(1, received), cross
        )

    def gradient(self, plan: Plan) -> FactoredCost:
        return self.gradient_at(self.moments(plan))

    def gradient_at(self, at: Moments) -> FactoredCost:
        (Zs, Zt), middle = (C.left for C in self._sides), -4 * self._alpha * self._middle(at)
        # The last column of each side holds ones, which carry the terms of the other side alone.
        source, target = 2 * self._alpha * at.source_squares, 2 * self._alpha * at.target_squares
        if Zt.shape[1] <= Zs.shape[1]:
            left, right = Zs @ middle, Zt
            left[:, -1] += source
            return FactoredCost(np.c_[left, Zs[:, -1]], np.c_[right, target])
        left, right = Zs, Zt @ middle.T
        right[:, -1] += target
        return FactoredCost(np.c_[left, source], np.c_[right, Zt[:, -1]])

    def product(self, first: Moments, second: Moments) -> float:
        """The inner product of one plan with the gradient at another."""
        cross = np.vdot(first.cross, self._middle(second))
        squares = first.sent @ second.source_squares + first.received @ second.target_squares
        return self._alpha * float(2 * squares - 4 * cross)

    def scale(self, plan: Plan, linear: float) -> float:
        """The size of the objective's terms, with the distances taken about their common mean."""
        squares = total = 0.0
        for side, (C, masses) in enumerate(zip(self._sides, map(plan.sum, (1, 0)), strict=True)):
            squares += masses @ self._squared_times(side, masses)
            total += (masses @ C.left) @ (masses @ C.right)
        return self._alpha * max(squares - total**2 / (2 * plan.sum() ** 2 or 1), 0) + abs(linear)

    def _middle(self, at: Moments) -> np.ndarray:
        """``C1 @ P @ C2`` is this between the two left factors."""
        return self._cores[0] @ at.cross @ self._cores[1]

    def _squared_times(self, side: int, masses: np.ndarray) -> np.ndarray:
        """``C ** 2 @ masses``. Exact balanced plans all have the same masses."""
        known, C = self._known[side], self._sides[side]
        if known is None or not np.allclose(known[0], masses, rtol=1e-14, atol=0):
            parts = slices(len(masses), _AT_ONCE)
            scatter = sum((C.right[rows].T * masses[rows]) @ C.right[rows] for rows in parts)
            squares = [
                np.einsum("ij,ij->i", C.left[rows] @ scatter, C.left[rows]) for rows in parts
            ]
            known = self._known[side] = masses, np.concatenate(squares)
        return known[1]


class MomentDescent(Descent):
    """Lazy entropic plans cannot be mixed, so only their moments are.

    It only runs, and judges no other plan. Its `loss` begins with the solution of the first linear
    problem, and its result is that of the last.
    """

    def _move_to(self, plan: Any, gradient: Cost | None = None) -> None:
        self._at = self._objective.moments(plan)

    def _entropic_steps(self) -> None:
        """Solve the linear problem again and again, until its solution stays.

        The symmetric KL divergence between two solutions bounds their L1 distance by Pinsker's
        inequality. Their logs differ by a thin matrix, so it takes no pass over the pairs.
        """
        reg, product = self._options.reg, self._objective.product
        here, length = self._respond(), 1.0
        while self._target.converged and not (self._stationary or self._exhausted):
            (u, v), before = (self._target.u, self._target.v), here
            move = here.plus(-1, self._at)
            self._at = self._at.plus(length, move)
            del self._target, self.plan  # before the next cost takes its room
            here = self._respond()
            change = here.plus(-1, before)
            shifts = change.sent @ (self._target.u - u) + change.received @ (self._target.v - v)
            divergence = abs(shifts - length * product(change, move)) / reg
            full = divergence / length**2  # a step in full would have moved the solution so far
            self.gap = reg * full / 2
            self._stationary = full <= self._options.tol**2 * here.sent.sum()
            # Where the quadratic term curves upwards, a step in full overshoots.
            curvature = max(product(change, change), 0) / reg
            length = divergence / (divergence + curvature) if divergence else 1.0
        self.gradient = self._objective.gradient_at(here)

    def _respond(self) -> Moments:
        """Solve the linear problem at the mixed moments, and give those of its solution."""
        objective = self._objective
        self._solve(cost := objective.linear + objective.gradient_at(self._at))
        self.plan, found = self._target.plan, self._target
        here = objective.moments(self.plan)
        paid = self.plan.total_cost(cost, found.u, found.v, self._options.reg)
        self._record(objective.product(here, here) / 2, paid - objective.product(here, self._at))
        return here
