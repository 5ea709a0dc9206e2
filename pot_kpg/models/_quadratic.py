"""Minimises a Gromov-Wasserstein objective, by our own descent or by POT's."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._devices import inner
from ..base._indices import submatrix
from ..costs._dense import DenseCost, whole_cost
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan, plan_of
from ..problem._options import Options
from ..solvers._linear import solve_linear
from ..solvers._solution import Solution
from ..solvers.pot._gromov import conditional_gradient_by_pot, fused_gromov_by_pot
from ..solvers.quadratic._descent import MAX_STEPS, Couplings, Descent
from ..solvers.quadratic._objective import Quadratic
from ._constraints import Constraints
from ._linear import solve_pinned
from ._outcome import Outcome
from ._starts import starts, violation

_DUST = 1e-14  # of a point's weight: what steps between vertices leave where no mass belongs
_ENTROPIC_POT_STEPS = 1000  # POT's own limit; each step is a Sinkhorn run from a cold start


def minimise_quadratic(constraints: Constraints, options: Options, G0: Array = None) -> Outcome:
    """Descend from each start, and keep the lowest stationary point."""
    problem, device = constraints.problem, options.device
    C1, C2 = (term.cost.on(device).toarray() for term in problem.structures)
    alpha = problem.structures[0].weight
    objective = Quadratic(C1, C2, alpha, problem.linear_cost(device).toarray())
    couplings = Couplings(partial(solve_pinned, constraints), constraints.entropy)

    def descend(start: MatrixPlan, gradient: np.ndarray) -> tuple[Solution, Descent]:
        descent = Descent(objective, couplings, start, gradient, options)
        if options.method == "pot":
            return descent.judge(*_by_pot(constraints, objective, start, options)), descent
        return descent.run(), descent

    runs = itertools.starmap(descend, starts(constraints, objective, options, G0))
    found, best = min(runs, key=lambda run: run[1].loss[-1])
    plan, pairs = found.plan.toarray(), problem.keypoints
    if not options.reg:
        i, j = np.nonzero(plan)
        plan[i, j] *= plan[i, j] > _DUST * np.minimum(problem.a[i], problem.b[j])
    whole = plan_of(plan).pinned_to(pairs.i, pairs.j, pairs.mass)  # mixing plans rounds their mass
    return Outcome(
        constraints,
        options,
        replace(found, plan=whole, err=violation(constraints, plan)),
        gradient=whole_cost(best.gradient + objective.linear),
        linear=inner(plan, objective.linear),
        quadratic=objective.distortion(plan, best.gradient),
        structure_gradients=partial(objective.structure_gradients, plan),
        history={"loss": best.loss, "gap": best.gap},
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
    linear = DenseCost(objective.linear + objective.gradient(pinned))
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
        quadratic = Quadratic(C1, C2, 1.0, cost)

        def solve(gradient: np.ndarray) -> np.ndarray:
            masked = DenseCost(np.where(pinning.allowed(), gradient, np.inf))
            return solve_linear(
                masked, constraints.sides[0], constraints.sides[1], exact
            ).plan.toarray()

        block, steps = conditional_gradient_by_pot(
            lambda plan: quadratic.gradient(DensePlan(plan)), cost, solve, block, options
        )
    return pinning.whole_plan(DensePlan(mass * block)), steps
