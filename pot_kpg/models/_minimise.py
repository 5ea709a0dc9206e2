"""From a model's constraints to its outcome."""

from ..base._backends import Array
from ..problem._options import Model, Options
from ..problem._problem import Problem
from ._balanced import Balanced
from ._constraints import Constraints
from ._linear import minimise_linear
from ._outcome import Outcome
from ._partial import Partial
from ._quadratic import minimise_quadratic
from ._route import route_of_problem
from ._unbalanced import Unbalanced


def minimise(constraints: Constraints, options: Options, G0: Array = None) -> Outcome:
    if not options.settled:
        options = route_of_problem(constraints.problem, constraints.balanced, options)
    if constraints.problem.structures:
        return minimise_quadratic(constraints, options, G0)
    return minimise_linear(constraints, options)


def constraints_of(problem: Problem, model: Model, mass_name: str = "mass") -> Constraints:
    if model.strengths is not None:
        return Unbalanced(problem, model.strengths)
    return Balanced(problem) if model.mass is None else Partial(problem, model.mass, mass_name)
