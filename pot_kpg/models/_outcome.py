"""A solved problem, and the two forms in which the public solvers return it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..blocks._plan import LazyPlan
from ..engines._pot_sinkhorn import POT_METHODS
from ..engines._solution import Solution, dense, inner
from ..problem._arrays import NUMPY, Array
from ..problem._errors import warn
from ..problem._options import Options
from ._transport import Transport, negentropy

Arguments = ParamSpec("Arguments")


class Log(dict[str, Any]):
    """A solver's log. Only one method has a history of errors to plot, so that is not a key."""

    errors: tuple[float, ...] = ()


@dataclass(frozen=True)
class Outcome:
    transport: Transport
    options: Options
    found: Solution
    gradient: Any  # of the objective in the plan, without entropy
    linear: float
    quadratic: float = 0.0
    structure_gradients: Callable[[], tuple[np.ndarray, ...]] = tuple
    history: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.found.converged:
            gap = f", gap {self.history['gap']:.1e}" if self.history else ""
            warn(
                f"The solver did not converge: error {self.found.err:.1e}{gap} after "
                f"{self.found.niter} iterations, for a tolerance of {self.options.tol:g}. Raise "
                "the tolerance, reg, or the iteration limit if that was reached"
                + (', or use method="auto".' if self.options.method in POT_METHODS else "."),
                ConvergenceWarning,
            )

    def plan(self) -> Array:
        return self.transport.problem.output.send(self.found.plan)

    def cost(self) -> float:
        return self.linear + self.quadratic + self.transport.penalty(self.found, self.options.reg)

    def value(self) -> Array:
        """The minimised objective. By the envelope theorem its gradients hold the plan fixed."""
        problem, plan, reg = self.transport.problem, self.found.plan, self.options.reg
        value = self.cost() + (reg * self.transport.entropy(plan) if reg else 0.0)
        if problem.output.nx is NUMPY or isinstance(plan, LazyPlan):
            return problem.output.send(value)
        u, v = self.transport.complete(self.found.u, self.found.v, self.gradient, reg, alone=True)
        weight_gradients = self.transport.weight_gradients(u, v, self.gradient, reg)
        structures = (term.given for term in problem.structures)
        gradients = [
            *zip(problem.given_weights, weight_gradients, strict=True),
            *((term.given, term.weight * plan) for term in problem.costs),
            *zip(structures, self.structure_gradients(), strict=True),
        ]
        return problem.output.attach(value, gradients)

    def log(self) -> Log:
        found, send = self.found, self.transport.problem.output.send
        log = Log(
            cost=self.cost(),
            converged=bool(found.converged),
            niter=int(found.niter),
            err=float(found.err),
            u=send(found.u),
            v=send(found.v),
            **self.history,
        )
        log.errors = found.errors
        return log


def minimise_linear(transport: Transport, options: Options) -> Outcome:
    cost = transport.problem.linear_cost()
    found = transport.solve(cost, options)
    plan = found.plan
    if isinstance(plan, LazyPlan):  # where mass moves, the cost is u + v - reg * log(plan)
        paid = found.u @ plan.sum(1) + found.v @ plan.sum(0) - options.reg * negentropy(plan)
    else:
        paid, found = inner(plan, cost), replace(found, plan=dense(plan))
    return Outcome(transport, options, found, cost, float(paid))


def returns_plan(model: Callable[Arguments, Outcome]) -> Callable[Arguments, Array]:
    """Make a model a solver in POT's style: it returns the plan, or ``(plan, log)``."""
    return _publish(model, Outcome.plan)


def twin(solver: Callable[Arguments, Array], value: str) -> Callable[Arguments, Array]:
    """The solver whose name ends in 2: the same arguments, and the minimised value."""
    published = _publish(inspect.unwrap(solver), Outcome.value)
    published.__name__ = published.__qualname__ = solver.__name__ + "2"
    published.__doc__ = f"""What :func:`{solver.__name__}` minimises, for the same arguments.

    {value}

    On torch and JAX the value has first derivatives in the matrices and the weights. Where the two
    weights of a keypoint pair tie there is a kink, and the gradient is the one for moving both.

    Returns
    -------
    value : scalar
        In the backend and dtype of the costs.
    log : dict
        Only with ``log=True``, as for :func:`{solver.__name__}`.
    """
    return published


def _publish(
    model: Callable[Arguments, Outcome], read: Callable[[Outcome], Array]
) -> Callable[Arguments, Array]:
    @functools.wraps(model)
    def solver(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Array:
        outcome = model(*args, **kwargs)
        return (read(outcome), outcome.log()) if kwargs.get("log") else read(outcome)

    signature = inspect.signature(model).replace(return_annotation=Array)
    solver.__dict__["__signature__"] = signature
    return solver
