"""Unbalanced KPG-RL: the marginals may leave the weights, at a price."""

from dataclasses import replace

import numpy as np

from ..blocks._plan import LazyPlan
from ..engines._marginals import Fixed, Penalised, kl_divergence
from ..engines._solution import Solution, finite_range
from ..problem._arrays import Array
from ..problem._factors import Cost
from ..problem._options import Options, Potentials, read_options, read_penalties
from ..problem._problem import Problem, read_linear
from ._balanced import Balanced
from ._outcome import Outcome, minimise_linear, returns_plan, twin
from ._transport import Transport, floored_log, negentropy


class Unbalanced(Transport):
    """Pinned keypoints, and KL penalties on the marginals of the rest."""

    def __init__(self, problem: Problem, strengths: tuple[float, float]) -> None:
        super().__init__(problem)
        self._strengths = strengths
        if min(strengths) == np.inf:
            fixed = Balanced(problem)
            self.in_play, self.mass, self.sides = fixed.in_play, fixed.mass, fixed.sides
            return
        if max(strengths) == np.inf:
            side = strengths.index(np.inf)
            points = self.in_play[side]
            isolated = points[~self.reaches(side, self.in_play[1 - side])[points]]
            if len(isolated):
                raise self._refuse_unserved(side, isolated, "Give that side a finite penalty.")
        self._drop_isolated_points()
        weights = [self.weights[side][self.in_play[side]] for side in (0, 1)]
        self._totals = [w.sum() for w in weights]
        self.sides = [
            Fixed(w / w.sum()) if strength == np.inf else Penalised(w / w.sum(), strength)
            for w, strength in zip(weights, strengths, strict=True)
        ]

    def _solve_block(self, cost: Cost, options: Options) -> Solution:
        """Solve with unit weights and a lowest cost of 0. Undoing that only rescales the plan."""
        if min(self._strengths) == np.inf:
            return super()._solve_block(cost, options)
        reg, low, logs = options.reg, finite_range(cost)[0], np.log(self._totals)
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
        shifts = (shift, low + reg * log_mass - shift)[:: 1 - 2 * soft]
        if options.start is not None:
            start = options.start[0] - shifts[0], options.start[1] - shifts[1]
            options = replace(options, start=start)
        found = self.engine(cost - low, self.sides[0], self.sides[1], options)
        plan = found.plan * np.exp(log_mass)
        return replace(found, plan=plan, u=found.u + shifts[0], v=found.v + shifts[1])

    def _free_part(self, plan: Array) -> tuple[Array, list[np.ndarray]]:
        """The plan without the pinned mass, and its marginals."""
        pairs = self.problem.keypoints
        if isinstance(plan, LazyPlan):
            plan = plan.pin(pairs.i, pairs.j, 0 * pairs.mass)
        else:
            plan = plan.copy()
            plan[pairs.i, pairs.j] = 0
        return plan, [plan.sum(1), plan.sum(0)]

    def penalty(self, found: Solution, reg: float) -> float:
        total, marginals = 0.0, self._free_part(found.plan)[1]
        for side, potentials in enumerate((found.u, found.v)):
            r, weights, points = self._strengths[side], self.weights[side], self.in_play[side]
            if r < np.inf and reg and found.converged:
                # A large r would magnify the error that stopThr leaves in the plan's own marginal.
                f = potentials[points] - reg * np.log(weights[points])
                marginals[side][points] = weights[points] * np.exp(-f / r)
            total += r * kl_divergence(marginals[side], weights) if r < np.inf else 0
        return total

    def entropy(self, plan: np.ndarray) -> float:
        (plan, (x, y)), (a, b) = self._free_part(plan), self.weights
        cross = x @ floored_log(a) + y @ floored_log(b)
        return float(negentropy(plan) - cross - x.sum() + a.sum() * b.sum())

    def weight_gradients(
        self, u: np.ndarray, v: np.ndarray, cost: np.ndarray, reg: float
    ) -> Potentials:
        gradients, pairs = [], self.problem.keypoints
        for side, (own, other) in enumerate(((u, v), (v, u))):
            r, f = self._strengths[side], own - reg * floored_log(self.weights[side])
            if r < np.inf:
                idle, reach = self._reach(side, cost, other, self.in_play[1 - side], reg)
                f[idle] = reach / (1 + reg / r)
                f = -(r + reg) * np.expm1(np.minimum(-f / r, 600))  # of marginal / weight - 1
            gradients.append(f + reg * (self.weights[1 - side].sum() - 1))
        self.settle(gradients[0], gradients[1], cost[pairs.i, pairs.j])
        return gradients[0], gradients[1]


@returns_plan
def unbalanced_kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    reg_m: float | tuple[float, float],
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
    r"""Unbalanced KPG-RL, for data sets whose class proportions differ.

    Each keypoint pair gets ``min(a[i], b[j])``. For the weights a' and b' that remain, the rest of
    the plan solves POT's unbalanced problem, with the KL divergence of positive measures:

    .. math::
        \min_{P \ge 0} \ \langle P, G \rangle + r_1 \mathrm{KL}(P 1 \,|\, a')
        + r_2 \mathrm{KL}(P^\top 1 \,|\, b') + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a' b'^\top)

    A shift of the costs changes the plan's mass. The other arguments and the results are those of
    :func:`kpg_rl`, and ``log["cost"]`` includes the two penalties. With reg, the method is
    ``"accelerated"`` and `stopThr` bounds the L1 distance of the marginals from those that the
    potentials call for. Without reg it bounds the relative duality gap, and `warmstart` is unused.

    Parameters
    ----------
    reg_m : float or (float, float)
        The penalties :math:`r_1` and :math:`r_2`, above 0, in the units of the cost. inf keeps that
        marginal exact, which gives the semi-relaxed problem.

    Examples
    --------
    >>> G = [[0, 9, 9], [9, 0, 9]]
    >>> unbalanced_kpg_rl([1, 1], [1, 1, 1], None, G, K=[(0, 0)], reg_m=(np.inf, 1)).round(3)
    array([[1., 0., 0.],
           [0., 1., 0.]])
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return minimise_linear(Unbalanced(problem, read_penalties("reg_m", reg_m)), options)


unbalanced_kpg_rl2 = twin(
    unbalanced_kpg_rl, "This is the objective stated there, plus the cost of the pinned mass."
)
