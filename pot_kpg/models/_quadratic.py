"""Minimises a Gromov-Wasserstein objective, by our own descent or by POT's."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._indices import submatrix
from ..costs._cost import Cost
from ..costs._dense import DenseCost
from ..plans._lazy import LazyPlan
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan, plan_of
from ..problem._options import Options
from ..solvers._linear import solve_linear
from ..solvers._solution import Solution
from ..solvers.pot._gromov import conditional_gradient_by_pot, fused_gromov_by_pot
from ..solvers.quadratic._descent import MAX_STEPS, Couplings, Descent
from ..solvers.quadratic._moments import FactoredQuadratic, MomentDescent
from ..solvers.quadratic._objective import Quadratic
from ._constraints import Constraints
from ._linear import solve_pinned
from ._outcome import Outcome
from ._starts import starts, violation

_DUST = 1e-14  # of a point's weight: what steps between vertices leave where no mass belongs
_ENTROPIC_POT_STEPS = 1000  # POT's own limit; each step is a Sinkhorn run from a cold start


def minimise_quadratic(constraints: Constraints, options: Options, G0: Array = None) -> Outcome:
    """Descend from each start, and keep the lowest stationary point."""
    problem, pairs = constraints.problem, constraints.problem.keypoints
    (C1, C2), linear = problem.structures, problem.linear_cost(options.device)
    form: Any = FactoredQuadratic if options.lazy else Quadratic
    objective = form(C1.cost, C2.cost, C1.weight, linear)

    def solve(cost: Cost, options: Options) -> Solution:
        found = solve_pinned(constraints, cost, options)
        if options.lazy and not options.reg:
            return replace(found, plan=SparsePlan(LazyPlan.of(found.plan).sparse()))
        return found

    def run(descent: Descent) -> tuple[Solution, Descent]:
        if options.method == "pot":
            return descent.judge(*_by_pot(constraints, objective, descent.plan, options)), descent
        return descent.run(), descent

    kind = MomentDescent if options.lazy and options.reg else Descent
    begin = partial(kind, objective, Couplings(solve, constraints.entropy), options)
    descents = itertools.starmap(begin, starts(constraints, objective, solve, options, G0))
    found, best = min(map(run, descents), key=lambda run: run[1].loss[-1])
    outcome = partial(
        Outcome,
        constraints,
        options,
        gradient=best.gradient + linear,
        linear=best.linear,
        history={"loss": best.loss, "gap": best.gap},
    )
    if options.lazy:
        if not options.reg:
            moving = pairs.mass > 0  # mixing plans rounds their mass
            found.plan.matrix[pairs.i[moving], pairs.j[moving]] = pairs.mass[moving]
        found = replace(found, plan=LazyPlan.of(found.plan))
        return outcome(found, quadratic=max(best.quadratic, 0.0))
    plan = found.plan.toarray()
    if not options.reg:
        i, j = found.plan.matrix.nonzero()
        plan[i, j] *= plan[i, j] > _DUST * np.minimum(problem.a[i], problem.b[j])
    whole = plan_of(plan).pinned_to(pairs.i, pairs.j, pairs.mass)  # likewise
    return outcome(
        replace(found, plan=whole, err=violation(constraints, plan)),
        quadratic=objective.distortion(plan, best.quadratic),
        structure_gradients=partial(objective.structure_gradients, plan),
    )


def _by_pot(
    constraints: Constraints, objective: Quadratic, start: MatrixPlan, options: Options
) -> tuple[MatrixPlan, int]:
    """The plan that POT's steps reach between the active points, and their number.

    With the keypoints pinned, what they add to the objective is linear in the rest of the plan.
    """
    pinning, mass = constraints.pinning, constraints.mass
    (rows, columns), block = pinning.active, pinning.block(start.toarray()) / (mass or 1)
    if not block.size:
        return start, 0
    pinned = pinning.whole_plan(SparsePlan(scipy.sparse.csr_array(block.shape)))
    linear = objective.linear + objective.gradient(pinned)
    root = np.sqrt(objective.alpha * mass)  # gives the block unit mass, and its GW a weight of 1
    C1, C2 = (
        root * submatrix(objective.C1, rows, rows),
        root * submatrix(objective.C2, columns, columns),
    )
    limit = options.max_iter or (_ENTROPIC_POT_STEPS if options.reg else MAX_STEPS)
    options = replace(options, max_iter=limit)
    if options.reg or (constraints.balanced and constraints.problem.forbidden is None):
        cost = pinning.active_cost(linear).toarray()
        block, steps = fused_gromov_by_pot(C1, C2, cost, constraints.sides, block, options)
    else:
        cost, exact = pinning.block(linear.toarray()), options.inner(start=None)
        quadratic = Quadratic(DenseCost(C1), DenseCost(C2), 1.0, DenseCost(cost))

        def solve(gradient: np.ndarray) -> np.ndarray:
            masked = DenseCost(np.where(pinning.allowed(), gradient, np.inf))
            return solve_linear(
                masked, constraints.sides[0], constraints.sides[1], exact
            ).plan.toarray()

        block, steps = conditional_gradient_by_pot(
            lambda plan: quadratic.gradient(DensePlan(plan)).toarray(), cost, solve, block, options
        )
    return pinning.whole_plan(DensePlan(mass * block)), steps
