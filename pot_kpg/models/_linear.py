"""Minimises a linear cost: solve between the active points, and put the keypoints back."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..costs._cost import Cost
from ..plans._lazy import LazyPlan
from ..plans._matrix import SparsePlan, plan_of
from ..problem._options import Options
from ..solvers._linear import LinearSolver, solve_linear
from ..solvers._solution import Solution
from ._constraints import Constraints, complete_potentials
from ._outcome import Outcome


def minimise_linear(
    constraints: Constraints, options: Options, solver: LinearSolver = solve_linear
) -> Outcome:
    cost = constraints.problem.linear_cost(options.device)
    found = solve_pinned(constraints, cost, options, solver)
    paid = found.plan.total_cost(cost, found.u, found.v, options.reg)
    plan = LazyPlan.of(found.plan) if options.lazy else plan_of(found.plan.toarray())
    return Outcome(constraints, options, replace(found, plan=plan), cost, paid)


def solve_pinned(
    constraints: Constraints, cost: Cost, options: Options, solver: LinearSolver = solve_linear
) -> Solution:
    """For a cost that is finite everywhere."""
    pinning, (rows, columns) = constraints.pinning, constraints.pinning.active
    u, v = np.zeros(cost.shape[0]), np.zeros(cost.shape[1])
    if len(rows) and len(columns):
        if options.start is not None:
            options = replace(options, start=pinning.of_active(list(options.start)))
        found = constraints.solve_active(pinning.active_cost(cost), options, solver)
    else:
        nothing = SparsePlan(scipy.sparse.csr_array((len(rows), len(columns))))
        found = Solution(nothing.on(cost.device), u[rows], v[columns], 0, 0.0, True)
    u[rows], v[columns] = found.u, found.v
    u, v = complete_potentials(constraints, u, v, cost, options.reg, alone=False)
    return replace(found, plan=pinning.whole_plan(found.plan), u=u, v=v)
