"""The reference solvers, under the names and arguments of those that they check."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..base._backends import Array, not_compiled
from ..base._errors import warn
from ..problem._matrices import read_ground, read_linear
from ..problem._options import Options, read_options, read_penalties
from ._programs import BalancedProgram, PartialProgram, Program, UnbalancedProgram


@not_compiled
def kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float | None = None,
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.kpg_rl`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    P : array, shape (m, n)
        The plan. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(BalancedProgram(problem), options, "plan", log)


@not_compiled
def kpg_rl2(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float | None = None,
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.kpg_rl2`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    value : scalar
        The minimum, without a gradient. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(BalancedProgram(problem), options, "value", log)


@not_compiled
def kpg_rl_kp(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float = 0.5,
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.kpg_rl_kp`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    P : array, shape (m, n)
        The plan. With ``log=True``, also the log.
    """
    problem = read_ground(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(BalancedProgram(problem), options, "plan", log)


@not_compiled
def kpg_rl_kp2(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float = 0.5,
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.kpg_rl_kp2`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    value : scalar
        The minimum, without a gradient. With ``log=True``, also the log.
    """
    problem = read_ground(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(BalancedProgram(problem), options, "value", log)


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
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.partial_kpg_rl`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K, m
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    P : array, shape (m, n)
        The plan. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(PartialProgram(problem, m), options, "plan", log)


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
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.partial_kpg_rl2`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K, m
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    value : scalar
        The minimum, without a gradient. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    return _solve(PartialProgram(problem, m), options, "value", log)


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
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.unbalanced_kpg_rl`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K, reg_m
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    P : array, shape (m, n)
        The plan. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    program = UnbalancedProgram(problem, read_penalties("reg_m", reg_m))
    return _solve(program, options, "plan", log)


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
    mask: Array = None,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    """As :func:`pot_kpg.unbalanced_kpg_rl2`, solved by cvxpy.

    Parameters
    ----------
    a, b, M, G, K, reg_m
        As there, and so are the keywords, but for what :mod:`pot_kpg.reference` lists.

    Returns
    -------
    value : scalar
        The minimum, without a gradient. With ``log=True``, also the log.
    """
    problem = read_linear(a, b, M, G, K, alpha, mask)
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    program = UnbalancedProgram(problem, read_penalties("reg_m", reg_m))
    return _solve(program, options, "value", log)


def _solve(program: Program, options: Options, wanted: str, log: bool) -> Array:
    """The "plan" or the "value" in the caller's dtype, with a warning for all that is in doubt."""
    problem, cost = program.problem, program.problem.linear_cost().toarray()
    for doubt in problem.doubts:
        warn(doubt)
    answer, output = program.solve(cost, options), problem.output
    err = program.marginal_error(answer.plan)
    result: Array = answer.plan
    if wanted == "value":
        result = program.evaluate(answer.plan, cost, options.reg)
    # A value that is 0 but for rounding may vanish, so only its overflow counts.
    lost = output.cast_error(np.maximum(abs(result), 1) if wanted == "value" else result)
    failure = ""
    if not (answer.optimal and err <= options.tol):
        failure = f"cvxpy did not converge to a trusted optimum; its plan's error is {err:.1e}."
    elif lost:
        failure = (
            f"The {wanted} does not fit in {output.like.dtype}, the dtype of the input: the cast "
            f"changes it by {lost:.1%}. Pass the input in a wider dtype."
        )
    if failure:
        warn(failure, ConvergenceWarning)
    if not log:
        return output.send(result)
    return output.send(result), {
        "cost": program.evaluate(answer.plan, cost, reg=0),
        "converged": not failure,
        "niter": answer.niter,
        "err": err,
    }
