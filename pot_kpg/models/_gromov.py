"""KPG-RL-GW and its partial form: the plan also preserves each domain's inner structure."""

import functools
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..engines._gromov import Couplings, Descent
from ..engines._quadratic import Quadratic
from ..engines._solution import dense
from ..problem._arrays import Array
from ..problem._options import Options, read_options
from ..problem._problem import read_quadratic
from ._balanced import BALANCED_VALUE, Balanced
from ._outcome import Outcome, returns_plan, twin
from ._partial import PARTIAL_VALUE, Partial
from ._starts import default_starts, read_start, violation
from ._transport import Transport


def minimise_quadratic(transport: Transport, options: Options, G0: Array = None) -> Outcome:
    """Descend from each start, and keep the lowest stationary point."""
    problem = transport.problem
    (C1, C2), guide = problem.structures, problem.linear_cost()
    objective = Quadratic(C1.values, C2.values, C1.weight, guide)
    couplings = Couplings(transport.solve, transport.entropy)
    starts: Iterable[tuple[Array, np.ndarray]]
    if G0 is None:
        starts = default_starts(transport, objective, options)
    else:
        start = read_start(transport, G0)
        starts = [(start, objective.bend(start))]
    descents = (Descent(objective, couplings, P, bend, options) for P, bend in starts)
    found, best = min(((d.run(), d) for d in descents), key=lambda run: run[1].loss[-1])
    plan, pairs = dense(found.plan), problem.keypoints
    if not options.reg:  # steps between vertices leave dust where no mass belongs
        i, j = np.nonzero(plan)
        plan[i, j] *= plan[i, j] > 1e-14 * np.minimum(problem.a[i], problem.b[j])
    plan[pairs.i, pairs.j] = pairs.mass  # mixing plans rounds it
    return Outcome(
        transport,
        options,
        replace(found, plan=plan, err=violation(transport, plan)),
        gradient=best.bend + guide,
        linear=float(np.vdot(plan, guide)),
        quadratic=objective.distortion(plan, best.bend),
        structure_gradients=functools.partial(objective.structure_gradients, plan),
        history={"loss": best.loss, "gap": best.gap},
    )


@returns_plan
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
) -> Outcome:
    r"""Keypoint-guided Gromov-Wasserstein transport (KPG-RL-GW).

    .. math::
        \min_P \ \alpha \sum_{i,j,k,l} (C_{1,ik} - C_{2,jl})^2 P_{ij} P_{kl}
        + (1 - \alpha) \langle P, G \rangle + \mathrm{reg} \cdot \mathrm{KL}(P \,|\, a b^\top)

    The problem is not convex, and the result is a stationary point, found by Frank-Wolfe with the
    exact line search. The constraints, the other arguments and the results are those of
    :func:`kpg_rl`; `method` and `warmstart` go to the linear problem of each step.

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
    return minimise_quadratic(Balanced(problem), options, G0)


@returns_plan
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
) -> Outcome:
    r"""Partial KPG-RL-GW: match the structures of a part of each domain.

    .. math::
        \min_P \ \alpha \sum_{i,j,k,l} (C_{1,ik} - C_{2,jl})^2 P_{ij} P_{kl}
        + (1 - \alpha) \langle P, G \rangle + \mathrm{reg} \sum P \log P

    The constraints and `m` are those of :func:`partial_kpg_rl`. The other arguments and the results
    are those of :func:`kpg_rl_gw`.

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
    return minimise_quadratic(Partial(problem, m), options, G0)


kpg_rl_gw2 = twin(kpg_rl_gw, BALANCED_VALUE)
partial_kpg_rl_gw2 = twin(partial_kpg_rl_gw, PARTIAL_VALUE)
