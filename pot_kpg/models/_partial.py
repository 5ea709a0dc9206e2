"""Partial transport: a given mass moves, the keypoints' among it."""

import numpy as np

from ..base._errors import InfeasibleError
from ..costs._cost import Cost
from ..plans._plan import Plan
from ..problem._options import Potentials
from ..problem._problem import Problem
from ..solvers._marginals import Capped, Fixed, Marginal
from ..solvers.exact._flow import largest_flow, smallest_mass, unmasked_flow
from ._constraints import LOG_ZERO, Constraints, floored_log

_SAME = 1e-13  # the relative difference below which two sums of weights are one


class Partial(Constraints):
    """Plans of mass m within the weights, which move every keypoint in full (A-31)."""

    def __init__(self, problem: Problem, m: float | None, name: str = "m") -> None:
        super().__init__(problem)
        pairs = problem.keypoints
        self._forced = [np.zeros(len(weights), dtype=bool) for weights in self.pinning.weights]
        self._forced[0][pairs.i], self._forced[1][pairs.j] = True, True
        for side in (0, 1):
            self._fit_keypoints(side)
        self.pinning.drop_isolated_points()
        # How the moved mass grows with each weight. It does only where m is None.
        self._growth = [np.zeros(len(weights)) for weights in self.pinning.weights]
        self.mass = self._most_mass()
        if m is not None:
            self.mass = self._remaining_mass(name, m, most=self.mass)
            self._growth = [0 * growth for growth in self._growth]
        for side, forced in enumerate(self._forced):
            if self.mass <= (1 + _SAME) * self.pinning.weights[side][forced].sum():
                self.pinning.active[side] = self.pinning.active[side][
                    forced[self.pinning.active[side]]
                ]
        self.pinning.drop_isolated_points()
        self.sides = [self._marginal(side) for side in (0, 1)]

    def _fit_keypoints(self, side: int) -> None:
        """Check that what the heavier keypoints of one side have left can go somewhere."""
        forced, weights = (
            self.pinning.of_active(self._forced)[side],
            self.pinning.of_active(self.pinning.weights),
        )
        if forced.any():
            allowed = (self.pinning.allowed().T if side else self.pinning.allowed())[forced]
            own, points = weights[side][forced], self.pinning.active[side][forced]
            flow = largest_flow(own, weights[1 - side], allowed, self.problem.rounding)
            if own.sum() - flow.sent.sum() > self.problem.rounding * self.problem.a.sum():
                remedy = (
                    "Keypoints move in full for every m: lower their weights, or allow more pairs."
                )
                raise self.pinning.infeasible(side, points[flow.stuck_rows], remedy)
            self.pinning.weights[side][points] = flow.sent
            self.pinning.active[side] = np.flatnonzero(self.pinning.weights[side])

    def _most_mass(self) -> float:
        (a, b), slack = self.pinning.of_active(self.pinning.weights), self.problem.rounding
        if self.problem.forbidden is None:
            flow = unmasked_flow(a, b, slack)
        else:
            flow = largest_flow(a, b, self.pinning.allowed(), slack)
        stuck = self.pinning.active[0][flow.stuck_rows], self.pinning.active[1][flow.stuck_columns]
        for side in (0, 1):
            partners = self.pinning.active[1 - side]
            wanted = self.pinning.reaches(1 - side, stuck[side])[partners]
            # 1 next to a partner with mass to spare, 0 if all are fought over, and else a kink.
            spare, calm = (
                self.pinning.reaches(side, stuck[1 - side]),
                self.pinning.reaches(side, partners[~wanted]),
            )
            self._growth[side][:] = spare / 2 + calm / 2
        self.pinning.settle(self._growth[0], self._growth[1], 1.0)
        return float(flow.sent.sum())

    def _remaining_mass(self, name: str, m: float, most: float) -> float:
        """What is left of m for the active points."""
        (a, b), forced = (
            self.pinning.of_active(self.pinning.weights),
            self.pinning.of_active(self._forced),
        )
        least = max(a[forced[0]].sum(), b[forced[1]].sum())
        if self.problem.forbidden is not None and forced[0].any() and forced[1].any():
            least = smallest_mass(a, b, self.pinning.allowed(), forced)
        pinned, rounding = self.problem.keypoints.mass.sum(), self.problem.total_rounding
        low, high = pinned + least, pinned + most
        if not low * (1 - rounding) <= m <= high * (1 + rounding):
            raise InfeasibleError(
                f"{name}={m:.10g} cannot be met: the feasible range is [{low:.10g}, {high:.10g}]. "
                "Its lower end moves the keypoints in full, and its upper end is all that the "
                "weights and the mask let move."
            )
        return min(most, m - pinned if m > low * (1 + _SAME) else least)

    def _marginal(self, side: int) -> Marginal:
        weights = self.pinning.of_active(self.pinning.weights)[side]
        if weights.sum() <= (1 + _SAME) * self.mass or not len(weights):
            return Fixed(weights / weights.sum())
        return Capped(weights / self.mass, self.pinning.of_active(self._forced)[side], 1.0)

    def _level(self, side: int, potentials: np.ndarray) -> float:
        """The potential that all points share which keep some of their weight."""
        free = np.flatnonzero(~self._forced[side])
        active = np.intersect1d(free, self.pinning.active[side], assume_unique=True)
        return float(potentials[active if len(active) else free].max()) if len(free) else 0.0

    def inactive_potentials(
        self, side: int, inactive: np.ndarray, cheapest: np.ndarray, own: np.ndarray, reg: float
    ) -> np.ndarray:
        own[inactive] = (
            cheapest.min(initial=0) + reg * LOG_ZERO
        )  # the level, if no free point is active
        moving = cheapest + reg * floored_log(self.pinning.weights[side][inactive])
        must_move = (self._growth[side][inactive] > 0) & (cheapest < np.inf)
        return np.where(must_move, moving, np.minimum(moving, self._level(side, own)))

    def entropy(self, plan: Plan) -> float:
        return plan.negentropy()

    def weight_gradients(self, u: np.ndarray, v: np.ndarray, cost: Cost, reg: float) -> Potentials:
        levels = self._level(0, u), self._level(1, v)
        price_of_mass = sum(levels) + reg
        return (
            u - levels[0] + price_of_mass * self._growth[0],
            v - levels[1] + price_of_mass * self._growth[1],
        )
