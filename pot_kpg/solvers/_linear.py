"""Hands a linear cost to the solver that the options name, and checks the plan that it returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..costs._cost import Cost
from ..problem._options import Options
from ._landmarks import is_small, solve_on_landmarks
from ._marginals import Marginal
from ._solution import Solution
from .entropic._sinkhorn import solve_entropic
from .exact._limit import solve_exact_unbalanced
from .exact._simplex import solve_exact
from .pot._sinkhorn import SINKHORN_METHODS, sinkhorn_by_pot

LinearSolver: TypeAlias = Callable[[Cost, Marginal, Marginal, Options], Solution]
_EXACT_ROUNDING = 1e-10  # the marginal error that an exact plan may have at any tolerance


def solve_linear(cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> Solution:
    """Solve a feasible problem of about unit mass in which each point has an allowed pair.

    It may overwrite the cost.
    """
    if options.method == "landmarks" or (options.lazy and is_small(cost.shape, options)):
        found = solve_on_landmarks(cost, rows, columns, options, solve_linear)
    elif options.method in SINKHORN_METHODS:
        found = sinkhorn_by_pot(rows.weights, columns.weights, cost.toarray(), options)
    elif options.reg:
        found = solve_entropic(cost, rows, columns, options)
    elif rows.penalty or columns.penalty:
        found = solve_exact_unbalanced(cost, rows, columns, options)
    else:
        found = solve_exact(cost, rows, columns, options)
    sent, received = found.plan.sum(1), found.plan.sum(0)
    if not np.isfinite(sent.sum() + found.err):
        raise FloatingPointError(
            f"The solver overflowed at reg={options.reg:g}. Bring the costs, reg and the weights "
            "closer together in magnitude."
        )
    err = max(found.err, rows.violation(sent) + columns.violation(received))
    tol = options.tol if options.reg else max(options.tol, _EXACT_ROUNDING)
    return replace(found, err=err, converged=found.converged and err <= tol)
