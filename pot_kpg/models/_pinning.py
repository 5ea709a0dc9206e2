"""Sets the keypoints' mass aside, which leaves a problem without keypoints.

The mask of Proposition A-1 leaves a keypoint pair no choice but to move the lighter point's whole
weight. The points that still have mass to move are the active ones.
"""

from typing import Any

import numpy as np

from ..base._devices import is_torch
from ..base._errors import InfeasibleError, name_lines
from ..base._indices import submatrix
from ..costs._cost import Cost
from ..costs._device import device_submatrix
from ..plans._plan import Plan
from ..problem._problem import Problem


class Pinning:
    """Lists of two hold the source's side, then the target's. A model may narrow `active`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, pairs = problem, problem.keypoints
        self.weights = [problem.a.copy(), problem.b.copy()]  # that remain after pinning
        self.weights[0][pairs.i] = np.where(pairs.takes_row, 0, problem.a[pairs.i] - pairs.mass)
        self.weights[1][pairs.j] = np.where(pairs.takes_column, 0, problem.b[pairs.j] - pairs.mass)
        self.active = [np.flatnonzero(weights) for weights in self.weights]

    def of_active(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return values[0][self.active[0]], values[1][self.active[1]]

    def block(self, matrix: Any) -> Any:
        """A copy of the part of a matrix that joins the active points."""
        return (device_submatrix if is_torch(matrix) else submatrix)(matrix, *self.active)

    def active_cost(self, cost: Cost) -> Cost:
        """A copy of a cost between the active points, with +inf on the forbidden pairs."""
        block = cost.take(*self.active)
        if self.problem.forbidden is not None:  # only a dense problem has a mask
            block.toarray()[block.device.put(self.block(self.problem.forbidden))] = np.inf
        return block

    def allowed(self) -> np.ndarray:
        """The allowed pairs among the active points. Without a mask it is a read-only view."""
        if self.problem.forbidden is None:
            return np.broadcast_to(True, [len(points) for points in self.active])
        return ~self.block(self.problem.forbidden)

    def reaches(self, side: int, partners: np.ndarray) -> np.ndarray:
        """Whether the caller's mask leaves each point of a side a pair with one of `partners`."""
        forbidden = self.problem.forbidden
        if forbidden is None:
            return np.full(len(self.weights[side]), len(partners) > 0)
        return ~np.asarray(forbidden.take(partners, axis=1 - side).all(1 - side))

    def drop_isolated_points(self) -> None:
        linked = [self.reaches(side, self.active[1 - side]) for side in (0, 1)]
        self.active = [points[ok[points]] for points, ok in zip(self.active, linked, strict=True)]

    def whole_plan(self, block: Plan) -> Any:
        """From the plan between the active points."""
        pairs, (m, n) = self.problem.keypoints, map(len, self.weights)
        rows, columns = self.active
        return block.embedded(rows, columns, (m, n)).pinned_to(pairs.i, pairs.j, pairs.mass)

    def settle(self, u: np.ndarray, v: np.ndarray, price: np.ndarray | float) -> None:
        """Make ``u[i] + v[j] = price`` on each pair, by changing the points that it exhausts."""
        pairs = self.problem.keypoints
        tied = pairs.takes_row & pairs.takes_column
        share = np.where(pairs.takes_row, price - v[pairs.j], u[pairs.i])
        u[pairs.i] = np.where(tied, price / 2, share)
        v[pairs.j] = np.where(pairs.takes_column, price - u[pairs.i], v[pairs.j])

    def infeasible(self, side: int, points: np.ndarray, remedy: str) -> InfeasibleError:
        """The error for points that weigh more than all the partners that they are allowed."""
        allowed = self.allowed().T if side else self.allowed()
        partners = self.active[1 - side][allowed[np.isin(self.active[side], points)].any(0)]
        own, other, verb = ("row", "column", "send") if side == 0 else ("column", "row", "receive")
        limit = f"no {other} with mass to spare is allowed"
        if len(partners):
            offer = self.weights[1 - side][partners].sum()
            limit = f"only {name_lines(other, partners)} can take part, with {offer:.6g}"
        return InfeasibleError(
            f"No feasible plan exists: {name_lines(own, points)} cannot {verb} a mass of "
            f"{self.weights[side][points].sum():.6g}, since {limit}. {remedy}"
        )
