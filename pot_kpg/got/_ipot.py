"""Algorithm 1 of Chen et al. (2020): exact transport by proximal steps."""

import functools

from ..base._backends import Array, not_compiled
from ..base._scalars import read_positive
from ..models._balanced import Balanced
from ..models._linear import minimise_linear
from ..models._outcome import report_plan
from ..models._route import route_of_problem
from ..problem._matrices import read_cost, read_problem
from ..problem._options import read_options
from ..solvers.exact._limit import solve_proximal


@not_compiled
def ipot(
    a: Array,
    b: Array,
    M: Array,
    *,
    beta: float = 0.5,
    numItermax: int | None = None,
    stopThr: float = 1e-9,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    r"""Optimal transport by the proximal-point method (IPOT). The value is that of ``ot.emd``.

    .. math::
        T^{t+1} = \arg\min_P \ \langle P, M \rangle + \beta \, \mathrm{KL}(P \,|\, T^t)
        \quad \text{s.t.} \quad P 1 = a, \ P^\top 1 = b

    Steps of one length need thousands of iterations to tell near ties apart. Here they are taken
    in growing strides, to t = 1, 4, 16 and on, until the duality gap is closed.

    Parameters
    ----------
    a, b : array-like, shapes (m,) and (n,)
        Weights with the same total. ``[]`` or None is uniform.
    M : array-like, shape (m, n)
        The cost. +inf forbids a pair. Do not use a huge number for that: `stopThr` is relative to
        the range of the finite costs, so the value would be that much less exact.
    beta : float
        The weight of the proximal term, in the units of the cost. It sets the first step, and not
        the limit; any value above 0 is stable.
    numItermax : int, optional
        The most Sinkhorn sweeps of all steps together; 10,000 by default.
    stopThr : float
        The bound on the L1 error of the marginals over the mass, and on the duality gap over the
        mass and the cost's range.
    verbose, log : bool
        As in :func:`kpg_rl`.

    Returns
    -------
    P : array, shape (m, n)
        The plan. Among several optimal plans it tends to the most even, not to a sparse one.
    log : dict
        Only with ``log=True``, as for :func:`kpg_rl`.

    Warns
    -----
    ConvergenceWarning
        If the plan misses `stopThr`.

    References
    ----------
    Chen, Gan, Cheng, Li, Carin and Liu (2020). Graph Optimal Transport for Cross-Domain Alignment.
    ICML.

    Examples
    --------
    >>> ipot([], [], [[0, 1], [1, 0]]).round(6)
    array([[0.5, 0. ],
           [0. , 0.5]])
    """
    beta = read_positive("beta", beta)
    problem = read_problem(a, b, [], [read_cost("M", M)], {})
    options = read_options(problem, None, "emd", numItermax, stopThr, None, verbose)
    options = route_of_problem(problem, balanced=True, options=options)
    solver = functools.partial(solve_proximal, beta=beta)
    return report_plan(minimise_linear(Balanced(problem), options, solver), log)
