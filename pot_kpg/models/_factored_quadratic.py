"""Minimises a Gromov-Wasserstein objective whose structures are held as factors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ..costs._cost import Cost
from ..costs._factored import FactoredCost
from ..plans._lazy import LazyPlan
from ..plans._matrix import DensePlan
from ..problem._options import Options
from ..solvers.quadratic._descent import Couplings
from ..solvers.quadratic._moment_descent import Iterate, MomentDescent
from ..solvers.quadratic._moments import FactoredQuadratic
from ._constraints import Constraints
from ._linear import solve_pinned
from ._outcome import Outcome
from ._starts import independent_marginals, starts_from_guide


def minimise_factored_quadratic(constraints: Constraints, options: Options) -> Outcome:
    """As `minimise_quadratic`, from the same starts. The guide may be dense; there is no mask."""
    problem, pairs = constraints.problem, constraints.problem.keypoints
    structures: Any = [term.cost for term in problem.structures]
    quadratic = FactoredQuadratic(structures[0], structures[1], problem.structures[0].weight)
    couplings = Couplings(partial(solve_pinned, constraints), constraints.entropy)
    (guide,) = problem.costs
    descent = MomentDescent(quadratic, guide.cost, guide.weight, couplings, options)
    runs = map(descent.run, _starts(constraints, descent, options))
    best = min(runs, key=lambda run: run.loss[-1])
    plan, moments = best.found.plan, best.end.moments
    if not options.reg:
        moving = pairs.mass > 0  # mixing plans rounds their mass
        plan.matrix[pairs.i[moving], pairs.j[moving]] = pairs.mass[moving]
    plan = LazyPlan.of(plan) if options.lazy else DensePlan(plan.toarray())
    return Outcome(
        constraints,
        options,
        replace(best.found, plan=plan),
        gradient=descent.cost(moments),
        linear=best.end.linear,
        quadratic=max(quadratic.product(moments, moments) / 2, 0.0),
        history={"loss": best.loss, "gap": best.gap},
    )


def _starts(
    constraints: Constraints, descent: MomentDescent, options: Options
) -> Iterator[Iterate]:
    guide = constraints.problem.costs[0].cost
    yield descent.iterate(*_independent_coupling(constraints, guide))
    if starts_from_guide(constraints, guide):
        found = solve_pinned(constraints, guide, options.inner(start=None))
        paid = found.plan.total_cost(guide, found.u, found.v, options.reg)
        start = descent.iterate(found.plan, paid)
        del found  # before the next descent takes its room
        yield start


def _independent_coupling(constraints: Constraints, guide: Cost) -> tuple[LazyPlan, float]:
    """With what it pays under the guide."""
    (p, q), pairs = independent_marginals(constraints), constraints.problem.keypoints
    cell = LazyPlan.of(DensePlan(np.full((1, 1), p.sum() * q.sum())))
    shares = (scipy.sparse.csr_array(side[:, None] / (side.sum() or 1)) for side in (p, q))
    plan = cell.shared_out(*shares).pinned_to(pairs.i, pairs.j, pairs.mass)
    if isinstance(guide, FactoredCost):
        paid = (p @ guide.left) @ (q @ guide.right)
    else:
        paid = p @ guide.toarray() @ q
    return plan, float(paid + guide.entries(pairs.i, pairs.j) @ pairs.mass)
