"""The model that a set of arguments asks for, where one function offers them all."""

from ..problem._options import Options
from ..problem._problem import Problem
from ._balanced import Balanced
from ._gromov import minimise_quadratic
from ._outcome import Outcome, minimise_linear
from ._partial import Partial
from ._transport import Transport
from ._unbalanced import Unbalanced


def minimise(
    problem: Problem,
    options: Options,
    mass: float | None = None,
    strengths: tuple[float, float] | None = None,
    mass_name: str = "mass",
) -> Outcome:
    transport: Transport
    if strengths is not None:
        transport = Unbalanced(problem, strengths)
    else:
        transport = Balanced(problem) if mass is None else Partial(problem, mass, mass_name)
    return (minimise_quadratic if problem.structures else minimise_linear)(transport, options)
