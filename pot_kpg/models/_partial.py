"""Partial KPG-RL: a given mass moves, the keypoints' among it."""

import numpy as np

from ..engines._flow import largest_flow, open_flow, smallest_mass
from ..engines._marginals import Capped, Fixed, Marginal
from ..problem._arrays import Array
from ..problem._checks import read_number
from ..problem._errors import InfeasibleError
from ..problem._options import Potentials, read_options
from ..problem._problem import Problem, read_linear
from ._outcome import Outcome, minimise_linear, returns_plan, twin
from ._transport import LOG_ZERO, Transport, floored_log, negentropy

_SAME = 1e-13  # the relative difference below which two sums of weights are one


class Partial(Transport):
    """Plans of mass m within the weights, which move every keypoint in full (A-31)."""

    def __init__(self, problem: Problem, m: float | None, name: str = "m") -> None:
        super().__init__(problem)
        pairs = problem.keypoints
        self._forced = [np.zeros(len(weights), dtype=bool) for weights in self.weights]
        self._forced[0][pairs.i], self._forced[1][pairs.j] = True, True
        for side in (0, 1):
            self._serve_keypoints(side)
        self._drop_isolated_points()
        # How the moved mass grows with each weight. It does only where m is None.
        self._growth = [np.zeros(len(weights)) for weights in self.weights]
        self.mass = self._most_mass()
        if m is not None:
            self.mass = self._read_mass(name, m, most=self.mass)
            self._growth = [0 * growth for growth in self._growth]
        for side, forced in enumerate(self._forced):
            if self.mass <= (1 + _SAME) * self.weights[side][forced].sum():
                self.in_play[side] = self.in_play[side][forced[self.in_play[side]]]
        self._drop_isolated_points()
        self.sides = [self._marginal(side) for side in (0, 1)]

    def _playing(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return values[0][self.in_play[0]], values[1][self.in_play[1]]

    def _serve_keypoints(self, side: int) -> None:
        """Check that what the heavier keypoints of one side have left can go somewhere."""
        forced, weights = self._playing(self._forced)[side], self._playing(self.weights)
        if forced.any():
            allowed = (self.allowed().T if side else self.allowed())[forced]
            own, points = weights[side][forced], self.in_play[side][forced]
            flow = largest_flow(own, weights[1 - side], allowed, self.problem.rounding)
            if own.sum() - flow.sent.sum() > self.problem.rounding * self.problem.a.sum():
                remedy = "Keypoints move in full for every m: lower their weights, or open pairs."
                raise self._refuse_unserved(side, points[flow.stuck_rows], remedy)
            self.weights[side][points] = flow.sent
            self.in_play[side] = np.flatnonzero(self.weights[side])

    def _most_mass(self) -> float:
        (a, b), slack = self._playing(self.weights), self.problem.rounding
        if self.problem.closed is None:
            flow = open_flow(a, b, slack)
        else:
            flow = largest_flow(a, b, self.allowed(), slack)
        stuck = self.in_play[0][flow.stuck_rows], self.in_play[1][flow.stuck_columns]
        for side in (0, 1):
            partners = self.in_play[1 - side]
            wanted = self.reaches(1 - side, stuck[side])[partners]
            # 1 next to a partner with mass to spare, 0 if all are fought over, and else a kink.
            spare, calm = self.reaches(side, stuck[1 - side]), self.reaches(side, partners[~wanted])
            self._growth[side][:] = spare / 2 + calm / 2
        self.settle(self._growth[0], self._growth[1], 1.0)
        return float(flow.sent.sum())

    def _read_mass(self, name: str, m: float, most: float) -> float:
        """What is left of m for the points in play."""
        m = read_number(name, m, "a number or None", lambda x: not np.isnan(x))
        (a, b), forced = self._playing(self.weights), self._playing(self._forced)
        least = max(a[forced[0]].sum(), b[forced[1]].sum())
        if self.problem.closed is not None and forced[0].any() and forced[1].any():
            least = smallest_mass(a, b, self.allowed(), forced)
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
        weights = self._playing(self.weights)[side]
        if weights.sum() <= (1 + _SAME) * self.mass or not len(weights):
            return Fixed(weights / weights.sum())
        return Capped(weights / self.mass, self._playing(self._forced)[side], 1.0)

    def _level(self, side: int, potentials: np.ndarray) -> float:
        """The potential that all points share which keep some of their weight."""
        free = np.flatnonzero(~self._forced[side])
        playing = np.intersect1d(free, self.in_play[side], assume_unique=True)
        return float(potentials[playing if len(playing) else free].max()) if len(free) else 0.0

    def _idle_potentials(
        self, side: int, idle: np.ndarray, reach: np.ndarray, own: np.ndarray, reg: float
    ) -> np.ndarray:
        own[idle] = reach.min(initial=0) + reg * LOG_ZERO  # the level, if no free point is in play
        moving = reach + reg * floored_log(self.weights[side][idle])
        must_move = (self._growth[side][idle] > 0) & (reach < np.inf)
        return np.where(must_move, moving, np.minimum(moving, self._level(side, own)))

    def entropy(self, plan: np.ndarray) -> float:
        return negentropy(plan)

    def weight_gradients(
        self, u: np.ndarray, v: np.ndarray, cost: np.ndarray, reg: float
    ) -> Potentials:
        levels = self._level(0, u), self._level(1, v)
        price_of_mass = sum(levels) + reg
        return (
            u - levels[0] + price_of_mass * self._growth[0],
            v - levels[1] + price_of_mass * self._growth[1],
        )


@returns_plan
def partial_kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    m: float | None = None,
    *,
    alpha: float | None = None,
    reg: float | None = None,
    mask: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Outcome:
    r"""Partial KPG-RL: move a mass m only, and every keypoint in full.

    .. math::
        \min_{P \ge 0} \ \langle P, G \rangle + \mathrm{reg} \sum P \log P
        \quad \text{s.t.} \quad P 1 \le a, \ P^\top 1 \le b, \ 1^\top P 1 = m

    P is 0 outside the mask, and the inequalities are equalities on the keypoints. With a ground
    cost M this is partial KPG-RL-KP. The totals of a and b may differ. The other arguments and the
    results are those of :func:`kpg_rl`; with reg, the method is ``"accelerated"``.

    Parameters
    ----------
    m : float, optional
        The mass to move, in the units of the weights. None moves as much as can move.

    Raises
    ------
    InfeasibleError
        If m is outside the feasible range, which the message states.

    Examples
    --------
    >>> G = [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> partial_kpg_rl([1, 1, 1], [1, 1, 1], None, G, K=[(0, 1)], m=2)
    array([[0., 1., 0.],
           [0., 0., 0.],
           [0., 0., 1.]])
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return minimise_linear(Partial(problem, m), options)


PARTIAL_VALUE = """With reg this is ``log["cost"] + reg * sum(P * log(P))``, whose minimiser is
    the plan of POT's entropic partial solvers."""
partial_kpg_rl2 = twin(partial_kpg_rl, PARTIAL_VALUE)
