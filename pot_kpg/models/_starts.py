"""Feasible plans for a Gromov-Wasserstein descent to start from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from ..base._arrays import extremes, read_finite, refuse_entries
from ..base._backends import Array
from ..base._devices import HOST, Device, device_of, is_torch
from ..base._sparse import is_sparse
from ..costs._cost import Cost
from ..costs._dense import whole_cost
from ..plans._matrix import MatrixPlan, SparsePlan, plan_of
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
        plan = _read_start(constraints, G0, objective.device)
        yield plan, objective.gradient(plan)
        return
    problem, options = constraints.problem, options.inner(start=None)
    plan, gradient = _independent_coupling(constraints, objective)
    if problem.forbidden is not None:  # it uses forbidden pairs, so take the first step in full
        plan = solve_pinned(constraints, whole_cost(gradient + objective.linear), options).plan
        gradient = objective.gradient(plan)
    yield plan, gradient
    del gradient  # before the next descent takes its room
    guide = problem.costs[0].cost.on(objective.device)
    if starts_from_guide(constraints, guide):
        plan = solve_pinned(constraints, guide, options).plan
        yield plan, objective.gradient(plan)


def starts_from_guide(constraints: Constraints, guide: Cost) -> bool:
    return bool(len(constraints.problem.keypoints.i) and np.ptp(guide.finite_range()))


def independent_marginals(constraints: Constraints) -> tuple[np.ndarray, np.ndarray]:
    """Their outer product is the independent coupling, without the pinned mass."""
    pinning = constraints.pinning
    p, q = (np.zeros(len(weights)) for weights in pinning.weights)
    p[pinning.active[0]] = constraints.mass * constraints.sides[0].evenly_spread()
    q[pinning.active[1]] = constraints.sides[1].evenly_spread()
    return p, q


def violation(constraints: Constraints, plan: Array) -> float:
    """How far a plan is from feasible, in L1 over the mass that it should have."""
    block, mass = _allowed_block(constraints, plan), constraints.mass
    miss = float(abs(plan - constraints.pinning.whole_plan(block).toarray()).sum())
    if min(block.shape):
        for side, marginal in zip(constraints.sides, (block.sum(1), block.sum(0)), strict=True):
            miss += mass * side.violation(marginal / mass)
    return float(miss / (mass + constraints.problem.keypoints.mass.sum() or 1))


def _allowed_block(constraints: Constraints, plan: Array) -> MatrixPlan:
    block = constraints.pinning.block(plan)
    if constraints.problem.forbidden is not None:
        block *= device_of(plan).put(constraints.pinning.allowed())
    return plan_of(block)


def _independent_coupling(
    constraints: Constraints, objective: Quadratic
) -> tuple[MatrixPlan, np.ndarray]:
    (p, q), pairs = independent_marginals(constraints), constraints.problem.keypoints
    pinned = scipy.sparse.csr_array((pairs.mass, (pairs.i, pairs.j)), (len(p), len(q)))
    put = objective.device.put
    plan: Any = plan_of(put(p)[:, None] * put(q)).pinned_to(pairs.i, pairs.j, pairs.mass)
    return plan, objective.gradient(SparsePlan(pinned).on(objective.device), (p, q))


def _read_start(constraints: Constraints, G0: Array, device: Device) -> MatrixPlan:
    shape = constraints.problem.costs[0].cost.shape
    stays = device != HOST and is_torch(G0) and not is_sparse(G0) and G0.shape == shape
    if not (stays and all(0 <= end < np.inf for end in extremes("G0", G0))):
        G0 = read_finite("G0", G0, shape)
        refuse_entries("G0", G0, G0 < 0, "no negative mass")
    plan = device.put(G0, np.float64)
    miss = violation(constraints, plan)
    if miss > max(_NEARLY_FEASIBLE, constraints.problem.rounding):
        raise ValueError(
            f"G0 must be a feasible plan, but it misses the marginals, the keypoints or the mask "
            f"by {miss:.2g} of its mass. Take it from kpg_rl or partial_kpg_rl, or leave it out."
        )
    if miss > 1e-13:  # rounding, which the descent would keep: project it away in KL
        cost = whole_cost(-device.xp.log((plan / plan.max()).clip(min=1e-30)))
        return solve_pinned(constraints, cost, Options(reg=1.0, tol=1e-13).on(device)).plan
    return constraints.pinning.whole_plan(_allowed_block(constraints, plan))
