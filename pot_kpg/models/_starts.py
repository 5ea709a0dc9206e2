"""Feasible plans for a Gromov-Wasserstein descent to start from."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from ..base._arrays import read_finite, refuse_entries
from ..base._backends import Array
from ..costs._dense import DenseCost
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan
from ..problem._options import Options
from ..solvers.quadratic._objective import Quadratic
from ._constraints import Constraints
from ._linear import solve_pinned

_NEARLY_FEASIBLE = 1e-5  # the share of its mass by which a caller's start may miss


def starts(
    constraints: Constraints, objective: Quadratic, options: Options, G0: Array
) -> Iterator[tuple[MatrixPlan, np.ndarray]]:
    """Each with the quadratic term's gradient there.

    Without G0: the independent coupling, and the KPG-RL plan where keypoints make G a guide.
    """
    if G0 is not None:
        plan = _read_start(constraints, G0)
        yield plan, objective.gradient(plan)
        return
    problem, options = constraints.problem, options.inner(start=None)
    plan, gradient = _independent_coupling(constraints, objective)
    if problem.forbidden is not None:  # it uses forbidden pairs, so take the first step in full
        plan = solve_pinned(constraints, DenseCost(gradient + objective.linear), options).plan
        gradient = objective.gradient(plan)
    yield plan, gradient
    del gradient  # before the next descent takes its room
    guide = problem.costs[0].cost
    if len(problem.keypoints.i) and np.ptp(guide.toarray()):
        plan = solve_pinned(constraints, guide, options).plan
        yield plan, objective.gradient(plan)


def violation(constraints: Constraints, plan: np.ndarray) -> float:
    """How far a plan is from feasible, in L1 over the mass that it should have."""
    pinning, mass = constraints.pinning, constraints.mass
    block = pinning.block(plan) * pinning.allowed()
    miss = np.abs(plan - pinning.whole_plan(DensePlan(block)).toarray()).sum()
    if block.size:
        for side, marginal in zip(constraints.sides, (block.sum(1), block.sum(0)), strict=True):
            miss += mass * side.violation(marginal / mass)
    return float(miss / (mass + constraints.problem.keypoints.mass.sum() or 1))


def _independent_coupling(
    constraints: Constraints, objective: Quadratic
) -> tuple[MatrixPlan, np.ndarray]:
    pinning, pairs = constraints.pinning, constraints.problem.keypoints
    p, q = (np.zeros(len(weights)) for weights in pinning.weights)
    p[pinning.active[0]] = constraints.mass * constraints.sides[0].evenly_spread()
    q[pinning.active[1]] = constraints.sides[1].evenly_spread()
    pinned = scipy.sparse.csr_array((pairs.mass, (pairs.i, pairs.j)), (len(p), len(q)))
    plan = DensePlan(np.outer(p, q)).pinned_to(pairs.i, pairs.j, pairs.mass)
    return plan, objective.gradient(SparsePlan(pinned), (p, q))


def _read_start(constraints: Constraints, G0: Array) -> MatrixPlan:
    pinning = constraints.pinning
    plan = read_finite("G0", G0, constraints.problem.costs[0].cost.shape)
    refuse_entries("G0", plan, plan < 0, "no negative mass")
    miss = violation(constraints, plan)
    if miss > max(_NEARLY_FEASIBLE, constraints.problem.rounding):
        raise ValueError(
            f"G0 must be a feasible plan, but it misses the marginals, the keypoints or the mask "
            f"by {miss:.2g} of its mass. Take it from kpg_rl or partial_kpg_rl, or leave it out."
        )
    if miss > 1e-13:  # rounding, which the descent would keep: project it away in KL
        cost = DenseCost(-np.log(np.maximum(plan / plan.max(), 1e-30)))
        return solve_pinned(constraints, cost, Options(reg=1.0, tol=1e-13)).plan
    return pinning.whole_plan(DensePlan(pinning.block(plan) * pinning.allowed()))
