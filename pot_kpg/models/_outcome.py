"""A solved problem, and the forms in which it crosses the public boundary, with its warnings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..base._backends import Array, Output, is_traced
from ..base._derivatives import attach_gradients
from ..base._errors import warn
from ..base._stored import Stored
from ..costs._cost import Cost
from ..problem._options import Options
from ..solvers._solution import Solution
from ..solvers.pot._sinkhorn import SINKHORN_METHODS
from ._constraints import Constraints, complete_potentials


class Log(Stored, dict[str, Any]):
    """A solver's log. Only one method has a history of errors to plot, so that is not a key."""

    errors: tuple[float, ...] = ()


@dataclass(frozen=True)
class Outcome:
    constraints: Constraints
    options: Options
    found: Solution
    gradient: Cost  # of the objective in the plan, without entropy
    linear: float
    quadratic: float = 0.0
    structure_gradients: Callable[[], tuple[np.ndarray, ...]] = tuple
    history: dict[str, Any] = field(default_factory=dict)
    failure: str = ""  # why it is not converged, where the solver's own test does not tell

    @property
    def output(self) -> Output:
        return self.constraints.problem.output

    def cost(self) -> float:
        return self.linear + self.quadratic + self.constraints.penalty(self.found, self.options.reg)

    @cached_property
    def objective(self) -> float:
        reg = self.options.reg
        return self.cost() + (reg * self.constraints.entropy(self.found.plan) if reg else 0.0)

    def value(self) -> Array:
        """The minimised objective. By the envelope theorem its gradients hold the plan fixed."""
        constraints, found, reg = self.constraints, self.found, self.options.reg
        problem = constraints.problem
        gradients: list[tuple[Array, np.ndarray]] = []
        if any(map(is_traced, problem.given_weights)):
            u, v = complete_potentials(
                constraints, found.u, found.v, self.gradient, reg, alone=True
            )
            slopes = constraints.weight_gradients(u, v, self.gradient, reg)
            gradients += zip(problem.given_weights, slopes, strict=True)
        traced = [term for term in problem.costs if is_traced(term.given)]
        gradients += [(term.given, term.weight * found.plan.toarray()) for term in traced]
        if any(map(is_traced, structures := [term.given for term in problem.structures])):
            gradients += zip(structures, self.structure_gradients(), strict=True)
        return attach_gradients(self.output, self.objective, gradients)

    def log(self, converged: bool) -> Log:
        log = Log(
            cost=self.cost(),
            converged=converged,
            niter=int(self.found.niter),
            err=float(self.found.err),
            u=self.output.send(self.found.u),
            v=self.output.send(self.found.v),
            **self.history,
        )
        log.errors = self.found.errors
        return log


def report_plan(outcome: Outcome, log: bool) -> Array:
    """What a solver in POT's style returns: the plan, or ``(plan, log)``."""
    plan = outcome.found.plan.toarray()
    converged = warn_of(outcome, plan=plan)
    return (outcome.output.send(plan), outcome.log(converged)) if log else outcome.output.send(plan)


def report_value(outcome: Outcome, log: bool) -> Array:
    """What its ``2`` variant returns: the value, or ``(value, log)``."""
    converged = warn_of(outcome, value=outcome.objective)
    return (outcome.value(), outcome.log(converged)) if log else outcome.value()


def warn_of(outcome: Outcome, **delivered: Any) -> bool:
    """Warn of all that is in doubt, the cast of the `delivered` numbers too. True if converged."""
    for doubt in outcome.constraints.problem.doubts:
        warn(doubt)
    failure = (
        outcome.failure or _missed_tolerance(outcome) or cast_failure(outcome.output, delivered)
    )
    if failure:
        warn(failure, ConvergenceWarning)
    return not failure


def cast_failure(output: Output, delivered: dict[str, Any]) -> str:
    for name, numbers in delivered.items():
        # A value that is 0 but for rounding may vanish, so only its overflow counts.
        error = output.cast_error(np.maximum(abs(numbers), 1) if name == "value" else numbers)
        if error:
            return (
                f"The {name} does not fit in {output.like.dtype}, the dtype of the input: the cast "
                f"changes it by {error:.1%}. Pass the input in a wider dtype."
            )
    return ""


def _missed_tolerance(outcome: Outcome) -> str:
    found, options = outcome.found, outcome.options
    if found.converged:
        return ""
    gap = f", gap {outcome.history['gap']:.1e}" if outcome.history else ""
    by_pot = options.method in (*SINKHORN_METHODS, "pot")
    return (
        f"The solver did not converge: error {found.err:.1e}{gap} after {found.niter} iterations, "
        f"for a tolerance of {options.tol:g}. Raise the tolerance{', reg,' if options.reg else ''} "
        "or the iteration limit if that was reached"
        + (', or use method="auto".' if by_pot else ".")
    )
