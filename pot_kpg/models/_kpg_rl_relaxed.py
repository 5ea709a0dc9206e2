"""The public solvers on matrices whose marginals may leave the weights."""

from ..base._backends import Array, not_compiled
from ..problem._matrices import read_linear
from ..problem._options import read_mass, read_options, read_penalties
from ._minimise import minimise
from ._outcome import report_plan, report_value
from ._partial import Partial
from ._unbalanced import Unbalanced


@not_compiled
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
) -> Array:
    r"""Partial KPG-RL: move a mass m only, and every keypoint in full.

    .. math::
        \min_{P \ge 0} \ \langle P, G \rangle + \mathrm{reg} \sum P \log P
        \quad \text{s.t.} \quad P 1 \le a, \ P^\top 1 \le b, \ 1^\top P 1 = m

    P is 0 outside the mask, and the inequalities are equalities on the keypoints. With a ground
    cost M this is partial KPG-RL-KP. The totals of a and b may differ. The other arguments and the
    results are those of :func:`kpg_rl`; with reg, the method is ``"accelerated"`` or ``"device"``.

    Parameters
    ----------
    m : float, optional
        The mass to move, in the units of the weights. None moves as much as can move.

    Returns
    -------
    P : array, shape (m, n)
        The plan, and with ``log=True`` also the log, as for :func:`kpg_rl`.

    Raises
    ------
    InfeasibleError
        If m is outside the feasible range, which the message states.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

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
    return report_plan(minimise(Partial(problem, read_mass("m", m)), options), log)


@not_compiled
def partial_kpg_rl2(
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
) -> Array:
    """What :func:`partial_kpg_rl` minimises.

    With reg this is ``log["cost"] + reg * sum(P * log(P))``, whose minimiser is the plan of POT's
    entropic partial solvers.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, M, G, K, m
        As in :func:`partial_kpg_rl`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Partial(problem, read_mass("m", m)), options), log)


@not_compiled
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
) -> Array:
    r"""Unbalanced KPG-RL, for data sets whose class proportions differ.

    Each keypoint pair gets ``min(a[i], b[j])``. For the weights a' and b' that remain, the rest of
    the plan solves POT's unbalanced problem, with the KL divergence of positive measures:

    .. math::
        \min_{P \ge 0} \ \langle P, G \rangle + r_1 \mathrm{KL}(P 1 \,|\, a')
        + r_2 \mathrm{KL}(P^\top 1 \,|\, b') + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a' b'^\top)

    A shift of the costs changes the plan's mass. The other arguments and the results are those of
    :func:`kpg_rl`, and ``log["cost"]`` includes the two penalties. With reg, the method is
    ``"accelerated"`` or ``"device"``, and `stopThr` bounds the L1 distance of the marginals from
    those that the potentials call for. Without reg it bounds the relative duality gap, and
    `warmstart` is unused.

    Parameters
    ----------
    reg_m : float or (float, float)
        The penalties :math:`r_1` and :math:`r_2`, above 0, in the units of the cost. inf keeps that
        marginal exact, which gives the semi-relaxed problem.

    Returns
    -------
    P : array, shape (m, n)
        The plan, and with ``log=True`` also the log, as for :func:`kpg_rl`.

    References
    ----------
    Chizat, Peyré, Schmitzer and Vialard (2018). Scaling Algorithms for Unbalanced Optimal Transport
    Problems. Mathematics of Computation.

    Examples
    --------
    >>> G = [[0, 9, 9], [9, 0, 9]]
    >>> unbalanced_kpg_rl([1, 1], [1, 1, 1], None, G, K=[(0, 0)], reg_m=(np.inf, 1)).round(3)
    array([[1., 0., 0.],
           [0., 1., 0.]])
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_plan(minimise(Unbalanced(problem, read_penalties("reg_m", reg_m)), options), log)


@not_compiled
def unbalanced_kpg_rl2(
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
) -> Array:
    """What :func:`unbalanced_kpg_rl` minimises.

    This is the objective stated there, plus the cost of the pinned mass.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, M, G, K, reg_m
        As in :func:`unbalanced_kpg_rl`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Unbalanced(problem, read_penalties("reg_m", reg_m)), options), log)
