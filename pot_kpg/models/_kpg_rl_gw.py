"""The public solvers on matrices that also preserve each domain's inner structure."""

from ..base._backends import Array, not_compiled
from ..problem._matrices import read_quadratic
from ..problem._options import read_mass, read_options
from ._balanced import Balanced
from ._minimise import minimise
from ._outcome import report_plan, report_value
from ._partial import Partial


@not_compiled
def kpg_rl_gw(
    a: Array,
    b: Array,
    C1: Array,
    C2: Array,
    G: Array,
    K: Array,
    *,
    alpha: float = 0.5,
    reg: float | None = None,
    mask: Array = None,
    G0: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    r"""Keypoint-guided Gromov-Wasserstein transport (KPG-RL-GW).

    .. math::
        \min_P \ \alpha \sum_{i,j,k,l} (C_{1,ik} - C_{2,jl})^2 P_{ij} P_{kl}
        + (1 - \alpha) \langle P, G \rangle + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a b^\top)

    The problem is not convex, and the result is a stationary point, found by Frank-Wolfe with the
    exact line search. The constraints, the other arguments and the results are those of
    :func:`kpg_rl`; `warmstart` goes to the linear problem of each step.

    Parameters
    ----------
    C1 : array-like, shape (m, m)
        The source's structure: distances, similarities or a graph, which may be directed.
    C2 : array-like, shape (n, n)
        The target's structure, in the same units. Nothing is rescaled: divide C1, C2 and G by
        their maxima to weigh them evenly.
    alpha : float in [0, 1]
        The weight of the Gromov-Wasserstein term.
    G0 : array-like, shape (m, n), optional
        A feasible plan to start from. By default the solver starts from the independent coupling,
        as POT does; with keypoints it also starts from the KPG-RL plan, and keeps the lower result.
    method : str
        ``"pot"`` takes the steps with the solvers of ``ot.gromov``, and then measures their gap.
        It has no entropic partial form. Any other method is that of each step's linear problem.
    numItermax : int, optional
        The most steps from one start; 10,000 by default.
    stopThr : float
        Without reg, the bound on the Frank-Wolfe gap over the size of the objective's terms. With
        reg, on the L1 length of a step over the mass.

    Returns
    -------
    P : array, shape (m, n)
        The plan.
    log : dict
        Only with ``log=True``. It also has ``loss``, the minimised objective at the start and after
        each step, and ``gap``, the Frank-Wolfe gap of P, which is 0 at a stationary point.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    A path of three nodes can be matched with itself in two ways. One keypoint decides.

    >>> C = [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    >>> kpg_rl_gw([1, 1, 1], [1, 1, 1], C, C, np.zeros((3, 3)), K=[(0, 2)])
    array([[0., 0., 1.],
           [0., 1., 0.],
           [1., 0., 0.]])
    """
    problem = read_quadratic(a, b, C1, C2, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_plan(minimise(Balanced(problem), options, G0), log)


@not_compiled
def kpg_rl_gw2(
    a: Array,
    b: Array,
    C1: Array,
    C2: Array,
    G: Array,
    K: Array,
    *,
    alpha: float = 0.5,
    reg: float | None = None,
    mask: Array = None,
    G0: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """What :func:`kpg_rl_gw` minimises.

    With reg this is ``log["cost"] + reg * sum(P * log(P / outer(a, b)))``, as in ``ot.solve`` and
    unlike ``ot.sinkhorn2``.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, C1, C2, G, K
        As in :func:`kpg_rl_gw`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_quadratic(a, b, C1, C2, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Balanced(problem), options, G0), log)


@not_compiled
def partial_kpg_rl_gw(
    a: Array,
    b: Array,
    C1: Array,
    C2: Array,
    G: Array,
    K: Array,
    m: float | None = None,
    *,
    alpha: float = 0.5,
    reg: float | None = None,
    mask: Array = None,
    G0: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    r"""Partial KPG-RL-GW: match the structures of a part of each domain.

    .. math::
        \min_P \ \alpha \sum_{i,j,k,l} (C_{1,ik} - C_{2,jl})^2 P_{ij} P_{kl}
        + (1 - \alpha) \langle P, G \rangle + \mathrm{reg} \sum P \log P

    The constraints and `m` are those of :func:`partial_kpg_rl`. The other arguments and the results
    are those of :func:`kpg_rl_gw`.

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
    >>> C1, C2 = [[0, 1, 5], [1, 0, 4], [5, 4, 0]], [[0, 5], [5, 0]]
    >>> partial_kpg_rl_gw([1, 1, 1], [1, 1], C1, C2, np.zeros((3, 2)), K=[(0, 0)])
    array([[1., 0.],
           [0., 0.],
           [0., 1.]])
    """
    problem = read_quadratic(a, b, C1, C2, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_plan(minimise(Partial(problem, read_mass("m", m)), options, G0), log)


@not_compiled
def partial_kpg_rl_gw2(
    a: Array,
    b: Array,
    C1: Array,
    C2: Array,
    G: Array,
    K: Array,
    m: float | None = None,
    *,
    alpha: float = 0.5,
    reg: float | None = None,
    mask: Array = None,
    G0: Array = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """What :func:`partial_kpg_rl_gw` minimises.

    With reg this is ``log["cost"] + reg * sum(P * log(P))``, whose minimiser is the plan of POT's
    entropic partial solvers.

    On torch and JAX the value has first derivatives in the matrices and the weights.

    Parameters
    ----------
    a, b, C1, C2, G, K, m
        As in :func:`partial_kpg_rl_gw`, and so are the keyword arguments.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs. With ``log=True``, also the log.
    """
    problem = read_quadratic(a, b, C1, C2, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return report_value(minimise(Partial(problem, read_mass("m", m)), options, G0), log)
