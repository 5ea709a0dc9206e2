"""Picks the engine for a linear cost, and checks the plan that it returns."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem._checks import read_choice
from ..problem._factors import Cost, Factors
from ..problem._options import Options
from ._accelerated import solve_entropic
from ._landmarks import CELLS, solve_on_landmarks
from ._marginals import Marginal, Penalised
from ._partial import solve_exact_partial
from ._pot_sinkhorn import POT_METHODS, solve_with_pot
from ._solution import Solution
from ._unbalanced import solve_exact_unbalanced

Engine = Callable[[Any, Marginal, Marginal, Options], Solution]
_ONE_BLOCK = 2**18  # pairs, up to which factors are simply multiplied out


def methods_for(reg: float, balanced: bool, lazy: bool = False) -> tuple[str, ...]:
    """The methods that can solve a problem. The first is what ``"auto"`` picks."""
    own = "accelerated" if reg else "emd"
    return (own, "landmarks") if lazy else (own, *(POT_METHODS if balanced and reg else ()))


def choose_method(options: Options, balanced: bool, lazy: bool = False) -> Options:
    methods = methods_for(options.reg, balanced, lazy)
    context = f" for this {'lazy ' * lazy}model " + (
        "with reg > 0" if options.reg else "without reg"
    )
    method = read_choice("method", options.method, ("auto", *methods), context)
    return replace(options, method=methods[0] if method == "auto" else method)


def solve_linear(cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> Solution:
    """Solve a feasible problem of about unit mass in which each point has an open pair.

    It may overwrite the cost. Factors give a lazy plan, and so may a large exact problem.
    """
    small = math.prod(cost.shape) <= _ONE_BLOCK and max(cost.shape) <= CELLS
    if isinstance(cost, Factors) and (options.method == "landmarks" or small):
        found = solve_on_landmarks(cost, rows, columns, options, solve_linear)
    elif options.method in POT_METHODS:
        found = solve_with_pot(rows.weights, columns.weights, cost[:], options)
    elif options.reg:
        found = solve_entropic(cost, rows, columns, options)
    elif isinstance(rows, Penalised) or isinstance(columns, Penalised):
        found = solve_exact_unbalanced(cost[:], rows, columns, options)
    else:
        found = solve_exact_partial(cost, rows, columns, options)
    sent, received = found.plan.sum(1), found.plan.sum(0)
    if not np.isfinite(sent.sum() + found.err):
        raise FloatingPointError(
            f"The solver overflowed at reg={options.reg:g}. Bring the costs, reg and the weights "
            "closer together in magnitude."
        )
    err = max(found.err, rows.violation(sent) + columns.violation(received))
    tol = options.tol if options.reg else max(options.tol, 1e-10)  # an exact plan has rounding only
    return replace(found, err=err, converged=found.converged and err <= tol)
