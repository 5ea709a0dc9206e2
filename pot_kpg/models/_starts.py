"""Feasible plans for a Gromov-Wasserstein descent to start from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse

from ..engines._marginals import Capped, Marginal
from ..engines._quadratic import Quadratic
from ..problem._arrays import Array
from ..problem._checks import read_finite, refuse_entries
from ..problem._options import Options
from ._transport import Transport


def default_starts(
    transport: Transport, objective: Quadratic, options: Options
) -> Iterator[tuple[Array, np.ndarray]]:
    """The independent coupling, and the KPG-RL plan where keypoints make G a guide; with bends."""
    options, pairs = (
        replace(options, max_iter=None, start=None, verbose=False),
        transport.problem.keypoints,
    )
    p, q = (np.zeros(len(weights)) for weights in transport.weights)
    p[transport.in_play[0]], q[transport.in_play[1]] = map(_spread, transport.sides)
    pinned = scipy.sparse.csr_array((pairs.mass, (pairs.i, pairs.j)), (len(p), len(q)))
    plan, bend = np.outer(transport.mass * p, q), objective.bend(pinned, (transport.mass * p, q))
    plan[pairs.i, pairs.j] = pairs.mass
    if transport.problem.closed is not None:  # it uses closed pairs, so take the first step in full
        plan = transport.solve(bend + objective.linear, options).plan
        bend = objective.bend(plan)
    yield plan, bend
    guide = transport.problem.costs[0].values
    if len(pairs.i) and np.ptp(guide):
        plan = transport.solve(guide, options).plan
        yield plan, objective.bend(plan)


def read_start(transport: Transport, G0: Array) -> np.ndarray:
    plan = read_finite("G0", G0, transport.problem.costs[0].values.shape).copy()
    refuse_entries("G0", plan, plan < 0, "no negative mass")
    miss = violation(transport, plan)
    if miss > max(1e-5, transport.problem.rounding):
        raise ValueError(
            f"G0 must be a feasible plan, but it misses the marginals, the keypoints or the mask "
            f"by {miss:.2g} of its mass. Take it from kpg_rl or partial_kpg_rl, or leave it out."
        )
    if miss > 1e-13:  # rounding, which the descent would keep: project it away in KL
        cost = -np.log(np.maximum(plan / plan.max(), 1e-30))
        return transport.solve(cost, Options(reg=1.0, tol=1e-13)).plan
    return transport.embed(transport.block(plan) * transport.allowed())


def violation(transport: Transport, plan: np.ndarray) -> float:
    """How far a plan is from feasible, in L1 over the mass that it should have."""
    block = transport.block(plan) * transport.allowed()
    miss = np.abs(plan - transport.embed(block)).sum()
    if block.size:
        for side, marginal in zip(transport.sides, (block.sum(1), block.sum(0)), strict=True):
            miss += transport.mass * side.violation(marginal / transport.mass)
    return float(miss / (transport.mass + transport.problem.keypoints.mass.sum() or 1))


def _spread(side: Marginal) -> np.ndarray:
    """The marginal that serves all points in the same proportion, the forced ones apart."""
    if not isinstance(side, Capped):
        return side.weights
    share = (side.mass - side.weights[side.forced].sum()) / side.weights[~side.forced].sum()
    return side.weights * np.where(side.forced, 1, share)
