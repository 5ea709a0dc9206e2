"""Feasible plans for a Gromov-Wasserstein descent to start from."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from ..base._arrays import extremes, read_finite, refuse_entries
from ..base._backends import Array
from ..base._devices import HOST, Device, device_of, is_torch
from ..base._sparse import is_sparse
from ..costs._cost import Cost
from ..costs._dense import whole_cost
from ..plans._lazy import LazyPlan
from ..plans._matrix import DensePlan, MatrixPlan, SparsePlan, plan_of
from ..plans._plan import Plan
from ..problem._options import Options
from ..solvers._solution import Solution
from ._constraints import Constraints
from ._linear import solve_pinned

_NEARLY_FEASIBLE = 1e-5  # the share of its mass by which a caller's start may miss


def starts(
    constraints: Constraints,
    objective: Any,
    solve: Callable[[Cost, Options], Solution],
    options: Options,
    G0: Array,
) -> Iterator[tuple[Plan, Cost | None]]:
    """Each with the quadratic term's gradient there, if that is known.

    Without G0: the independent coupling, and the KPG-RL plan where keypoints make G a guide.
    """
    if G0 is not None:
        yield _read_start(constraints, G0, options.device), None
        return
    problem, options = constraints.problem, options.inner(start=None)
    start = _independent_coupling(constraints, objective, options.lazy)
    # It uses the forbidden pairs, and is no sparse plan. Then the first step is taken in full.
    if problem.forbidden is not None or (options.lazy and not options.reg):
        gradient = objective.gradient(start[0]) if start[1] is None else start[1]
        start = solve(gradient + objective.linear, options).plan, None
        del gradient
    yield start
    del start  # before the next descent takes its room
    guide = problem.costs[0].cost.on(options.device)
    if len(problem.keypoints.i) and np.ptp(guide.finite_range()):
        yield solve(guide, options).plan, None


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
    constraints: Constraints, objective: Any, lazy: bool
) -> tuple[Plan, Cost | None]:
    pinning, pairs = constraints.pinning, constraints.problem.keypoints
    p, q = (np.zeros(len(weights)) for weights in pinning.weights)
    p[pinning.active[0]] = constraints.mass * constraints.sides[0].evenly_spread()
    q[pinning.active[1]] = constraints.sides[1].evenly_spread()
    if lazy:
        cell = LazyPlan.of(DensePlan(np.full((1, 1), p.sum() * q.sum())))
        shares = (scipy.sparse.csr_array(side[:, None] / (side.sum() or 1)) for side in (p, q))
        return cell.shared_out(*shares).pinned_to(pairs.i, pairs.j, pairs.mass), None
    pinned = scipy.sparse.csr_array((pairs.mass, (pairs.i, pairs.j)), (len(p), len(q)))
    put = objective.device.put
    plan = plan_of(put(p)[:, None] * put(q)).pinned_to(pairs.i, pairs.j, pairs.mass)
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
