"""KPG-RL and KPG-RL-KP: all the mass moves."""

import numpy as np

from ..engines._flow import largest_flow
from ..engines._linear import Engine, solve_linear
from ..engines._marginals import Fixed
from ..problem._arrays import Array
from ..problem._options import Potentials, read_options
from ..problem._problem import Problem, read_ground, read_linear
from ._outcome import Outcome, minimise_linear, returns_plan, twin
from ._transport import Transport, floored_log, negentropy


class Balanced(Transport):
    """Plans whose marginals are a and b."""

    balanced = True

    def __init__(self, problem: Problem, engine: Engine = solve_linear) -> None:
        problem.require_equal_masses()
        super().__init__(problem, engine)
        a, b = (weights[points] for weights, points in zip(self.weights, self.in_play, strict=True))
        if problem.closed is not None and len(a) and len(b):
            a, b = self._fit_mask(a, b * (a.sum() / b.sum()))
        if not (len(a) and len(b)):  # the keypoints hold all but rounding
            a, b, self.in_play = a[:0], b[:0], [points[:0] for points in self.in_play]
        self.mass = a.sum()
        self.sides = [Fixed(a / a.sum()), Fixed(b / b.sum())]

    def _fit_mask(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Refuse a mask that blocks mass, and take out of the weights what is only rounding."""
        flow = largest_flow(a, b, self.allowed(), self.problem.rounding)
        blocked = a.sum() - flow.sent.sum()
        if blocked > self.problem.rounding * self.problem.a.sum():
            stuck = [self.in_play[0][flow.stuck_rows], self.in_play[1][flow.stuck_columns]]
            side = int(0 < len(stuck[1]) < len(stuck[0]))
            remedy = "Open more pairs in the mask, or move less mass with partial_kpg_rl."
            raise self._refuse_unserved(side, stuck[side], remedy)
        self.in_play = [self.in_play[0][flow.sent > 0], self.in_play[1][flow.received > 0]]
        return flow.sent[flow.sent > 0], flow.received[flow.received > 0]

    def entropy(self, plan: np.ndarray) -> float:
        return negentropy(plan) - negentropy(plan.sum(1)) - negentropy(plan.sum(0))

    def weight_gradients(
        self, u: np.ndarray, v: np.ndarray, cost: np.ndarray, reg: float
    ) -> Potentials:
        return (
            u - reg * (floored_log(self.problem.a) + 1 / 2),
            v - reg * (floored_log(self.problem.b) + 1 / 2),
        )


@returns_plan
def kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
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
    r"""Keypoint-guided optimal transport by relation preservation (KPG-RL).

    .. math::
        \min_{P \ge 0} \ \langle P, G \rangle + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a b^\top)
        \quad \text{s.t.} \quad P 1 = a, \ P^\top 1 = b, \ P = 0 \text{ outside the mask}

    The mask is :func:`keypoint_mask`, which keeps the keypoints matched. With a ground cost M, G
    is replaced by ``alpha * M + (1 - alpha) * G``, which is KPG-RL-KP.

    Parameters
    ----------
    a : array-like, shape (m,)
        Source weights. ``[]`` or None is uniform.
    b : array-like, shape (n,)
        Target weights, with the same total.
    M : array-like, shape (m, n), or None
        A ground cost. It is not rescaled, so give it about the range of G. A boolean M is read as
        allowed pairs. Without `alpha`, a numeric M that equals the keypoint mask is that mask, and
        any other mix of only 0s and 1s is refused as ambiguous.
    G : array-like, shape (m, n)
        The guiding matrix, from :func:`guiding_matrix`. +inf in M or G closes a pair.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index), each index once a side. May be empty.
    alpha : float in [0, 1], optional
        The weight of M; 0.5 by default where M is a cost.
    reg : float, optional
        Entropic regularisation, in the units of the cost. None or 0 is exact.
    mask : array-like of bool, shape (m, n), optional
        False closes a pair, which then gets exactly 0.
    method : str
        ``"auto"`` is ``"emd"`` without reg and ``"accelerated"`` with it. With reg, also POT's
        ``"sinkhorn"``, ``"sinkhorn_log"``, ``"sinkhorn_stabilized"``,
        ``"sinkhorn_epsilon_scaling"`` and ``"greenkhorn"``.
    numItermax : int, optional
        The most iterations of the method; by default 10,000 sweeps with reg, and no limit without.
        An exact solver that runs out raises RuntimeError.
    stopThr : float
        The bound on the L1 error of both marginals over the total mass, in float64.
    warmstart : (array-like, array-like), optional
        The potentials ``(log["u"], log["v"])`` of a similar problem.
    verbose : bool
        Print progress.
    log : bool
        Also return the log.

    Returns
    -------
    P : array, shape (m, n)
        The plan, in the backend, device and dtype of the costs. It has no gradient.
    log : dict
        Only with ``log=True``. ``cost`` is the objective without entropy, ``err`` the error that
        `stopThr` bounds, ``converged`` whether it does, and ``niter`` the iterations. ``u`` and
        ``v`` are dual potentials in the units of the cost C: with reg,
        ``P = exp((u[:, None] + v - C) / reg)`` on open pairs.

    Raises
    ------
    InfeasibleError
        If the total masses differ, or the mask leaves no plan.

    Warns
    -----
    ConvergenceWarning
        If the plan misses `stopThr`.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> G = [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> kpg_rl([1, 1, 1], [1, 1, 1], None, G, K=[(0, 1)])
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 1.]])
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return minimise_linear(Balanced(problem), options)


@returns_plan
def kpg_rl_kp(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float = 0.5,
    reg: float | None = None,
    mask: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Outcome:
    r"""Keypoint-guided transport with a ground cost (KPG-RL-KP), for points in one space.

    .. math::
        \min_P \ \langle P, \alpha M + (1 - \alpha) G \rangle
        + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a b^\top)

    The constraints, arguments and results are those of :func:`kpg_rl`, except that M is always a
    cost. At ``alpha=0.5`` a warning says when the ranges of M and G differ more than tenfold.

    Examples
    --------
    >>> M, G = [[0, 1], [1, 0]], [[1, 0], [0, 1]]
    >>> kpg_rl_kp([], [], M, G, K=[], alpha=0.9)
    array([[0.5, 0. ],
           [0. , 0.5]])
    """
    problem = read_ground(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return minimise_linear(Balanced(problem), options)


BALANCED_VALUE = """With reg this is ``log["cost"] + reg * sum(P * log(P / outer(a, b)))``, as in
    ``ot.solve`` and unlike ``ot.sinkhorn2``."""
kpg_rl2 = twin(kpg_rl, BALANCED_VALUE)
kpg_rl_kp2 = twin(kpg_rl_kp, BALANCED_VALUE)
