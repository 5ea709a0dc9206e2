"""The public solvers on matrices that move all the mass: KPG-RL and KPG-RL-KP."""

from ..base._backends import Array, not_compiled
from ..problem._matrices import read_ground, read_linear
from ..problem._options import read_options
from ._balanced import Balanced
from ._minimise import minimise
from ._outcome import report_plan, report_value


@not_compiled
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
) -> Array:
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
        The guiding matrix, from :func:`guiding_matrix`. +inf in M or G forbids a pair.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index), each index once a side. May be empty.
    alpha : float in [0, 1], optional
        The weight of M; 0.5 by default where M is a cost.
    reg : float, optional
        Entropic regularisation, in the units of the cost. None or 0 is exact.
    mask : array-like of bool, shape (m, n), optional
        False forbids a pair, which then gets exactly 0.
    method : str
        ``"auto"`` is ``"emd"`` without reg and ``"accelerated"`` with it, both on the host.
        ``"device"`` runs the latter on the device of torch tensors, and is what ``"auto"`` takes
        for CUDA tensors with reg. With reg, also POT's ``"sinkhorn"``, ``"sinkhorn_log"``,
        ``"sinkhorn_stabilized"``, ``"sinkhorn_epsilon_scaling"`` and ``"greenkhorn"``.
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
        ``P = exp((u[:, None] + v - C) / reg)`` on allowed pairs.

    Raises
    ------
    InfeasibleError
        If the total masses differ, or the mask leaves no plan.

    Warns
    -----
    ConvergenceWarning
        If the plan misses `stopThr`, or does not fit in the dtype of the costs.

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
    return report_plan(minimise(Balanced(problem), options), log)


@not_compiled
def kpg_rl2(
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
) -> Array:
    """What :func:`kpg_rl` minimises.

    With reg this is ``log["cost"] + reg * sum(P * log(P / outer(a, b)))``, as in ``ot.solve`` and
    unlike ``ot.sinkhorn2``.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, M, G, K
        As in :func:`kpg_rl`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Balanced(problem), options), log)


@not_compiled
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
) -> Array:
    r"""Keypoint-guided transport with a ground cost (KPG-RL-KP), for points in one space.

    .. math::
        \min_P \ \langle P, \alpha M + (1 - \alpha) G \rangle
        + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a b^\top)

    The constraints, arguments and results are those of :func:`kpg_rl`, except that M is always a
    cost. At ``alpha=0.5`` a warning says when the ranges of M and G differ more than tenfold.

    Parameters
    ----------
    alpha : float in [0, 1]
        The weight of M.

    Returns
    -------
    P : array, shape (m, n)
        The plan, and with ``log=True`` also the log, as for :func:`kpg_rl`.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> M, G = [[0, 1], [1, 0]], [[1, 0], [0, 1]]
    >>> kpg_rl_kp([], [], M, G, K=[], alpha=0.9)
    array([[0.5, 0. ],
           [0. , 0.5]])
    """
    problem = read_ground(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_plan(minimise(Balanced(problem), options), log)


@not_compiled
def kpg_rl_kp2(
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
) -> Array:
    """What :func:`kpg_rl_kp` minimises.

    With reg this is ``log["cost"] + reg * sum(P * log(P / outer(a, b)))``, as in ``ot.solve`` and
    unlike ``ot.sinkhorn2``.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, M, G, K
        As in :func:`kpg_rl_kp`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_ground(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Balanced(problem), options), log)
