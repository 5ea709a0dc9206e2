"""The reference solvers, under the names and arguments of those that they check."""

import inspect
from collections.abc import Callable
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ..base._backends import Array
from ..base._errors import warn
from ..problem._matrices import read_ground, read_linear
from ..problem._model import read_penalties
from ..problem._options import read_options
from ._programs import BalancedProgram, PartialProgram, Program, UnbalancedProgram


def _solve(
    program: Program,
    returns_value: bool,
    *,
    reg: float | None = None,
    method: str = "auto",
    numItermax: int | None = None,
    stopThr: float = 1e-6,
    warmstart: tuple[Array, Array] | None = None,
    verbose: bool = False,
    log: bool = False,
) -> Array:
    problem, cost = program.problem, program.problem.linear_cost().toarray()
    options = read_options(problem, reg, method, numItermax, stopThr, warmstart, verbose)
    for doubt in problem.doubts:
        warn(doubt)
    answer = program.solve(cost, options)
    err = program.marginal_error(answer.plan)
    converged = answer.optimal and err <= options.tol
    if not converged:
        warn(
            f"cvxpy did not converge to a trusted optimum; its plan's error is {err:.1e}.",
            ConvergenceWarning,
        )
    result = program.evaluate(answer.plan, cost, options.reg) if returns_value else answer.plan
    if not log:
        return problem.output.send(result)
    return problem.output.send(result), {
        "cost": program.evaluate(answer.plan, cost, reg=0),
        "converged": converged,
        "niter": answer.niter,
        "err": err,
    }


def _publish(state: Callable[..., Program], returns_value: bool) -> Callable[..., Array]:
    """A solver that takes the arguments of `state` and the keywords of `_solve`."""
    keywords = dict(list(inspect.signature(_solve).parameters.items())[2:])
    name = state.__name__.lstrip("_") + ("2" if returns_value else "")

    def solver(*args: Any, **kwargs: Any) -> Array:
        options = {key: kwargs.pop(key) for key in keywords if key in kwargs}
        return _solve(state(*args, **kwargs), returns_value, **options)

    solver.__name__ = solver.__qualname__ = name
    solver.__doc__ = f"As :func:`pot_kpg.{name}`, solved by cvxpy."
    parameters = [*inspect.signature(state).parameters.values(), *keywords.values()]
    solver.__dict__["__signature__"] = inspect.Signature(parameters)
    return solver


def _kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    *,
    alpha: float | None = None,
    mask: Array = None,
) -> Program:
    return BalancedProgram(read_linear(a, b, M, G, K, alpha, mask))


def _kpg_rl_kp(
    a: Array, b: Array, M: Array, G: Array, K: Array, *, alpha: float = 0.5, mask: Array = None
) -> Program:
    return BalancedProgram(read_ground(a, b, M, G, K, alpha, mask))


def _partial_kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    m: float | None = None,
    *,
    alpha: float | None = None,
    mask: Array = None,
) -> Program:
    return PartialProgram(read_linear(a, b, M, G, K, alpha, mask), m)


def _unbalanced_kpg_rl(
    a: Array,
    b: Array,
    M: Array,
    G: Array,
    K: Array,
    reg_m: float | tuple[float, float],
    *,
    alpha: float | None = None,
    mask: Array = None,
) -> Program:
    problem = read_linear(a, b, M, G, K, alpha, mask)
    return UnbalancedProgram(problem, read_penalties("reg_m", reg_m))


kpg_rl, kpg_rl2 = _publish(_kpg_rl, False), _publish(_kpg_rl, True)
kpg_rl_kp, kpg_rl_kp2 = _publish(_kpg_rl_kp, False), _publish(_kpg_rl_kp, True)
partial_kpg_rl, partial_kpg_rl2 = _publish(_partial_kpg_rl, False), _publish(_partial_kpg_rl, True)
unbalanced_kpg_rl = _publish(_unbalanced_kpg_rl, False)
unbalanced_kpg_rl2 = _publish(_unbalanced_kpg_rl, True)
