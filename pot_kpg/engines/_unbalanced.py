"""Unbalanced transport without entropy, to a certified duality gap.

POT's solver for this, ``mm_unbalanced``, converges sublinearly and takes no fixed marginal. Here
reg falls until the gap is closed. The marginals found are then joined by an exact, sparse plan.
"""

import itertools

import numpy as np

from ..problem._options import Options
from ._accelerated import Scaler, ladder
from ._emd import solve_exact
from ._marginals import Fixed, Marginal, Penalised, kl_divergence
from ._solution import Solution, dense

_MAX_RUNGS = 60


def solve_exact_unbalanced(
    cost: np.ndarray, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """The weights have unit mass and the lowest cost is 0. `err` is the relative duality gap."""
    scaler = Scaler(cost, rows, columns, options)
    strength = sum(side.strength for side in (rows, columns) if isinstance(side, Penalised))
    paid = cost[(cost > 0) & (cost < np.inf)]
    scale = min(strength, np.percentile(paid, 10)) if paid.size else strength
    rungs = itertools.islice(ladder(scaler.first_reg or scale, options.tol / 10), _MAX_RUNGS)
    best, marginals = None, np.zeros(1)
    with np.errstate(all="ignore"):
        for reg, sweep in scaler.descend(rungs):
            smooth = scaler.solution(sweep, options.tol, final=False)
            plan = _fit_fixed(smooth.plan, rows, columns)
            v = (cost - (smooth.u - reg * np.log(rows.weights))[:, None]).min(0)
            u = (cost - v).min(1)
            used = plan > 0
            gap = plan[used] @ (cost - (u[:, None] + v))[used]
            gap += _side_gap(rows, plan.sum(1), u) + _side_gap(columns, plan.sum(0), v)
            err = float(gap / (scale * plan.sum() + plan[used] @ cost[used]))
            options.report(f"reg {reg:.2e}  duality gap {err:.2e}")
            # The gap is quadratic in the marginals' error, so they must also have come to rest.
            before, marginals = marginals, np.append(plan.sum(1), plan.sum(0))
            at_rest = np.abs(marginals - before).sum() <= 100 * options.tol * plan.sum()
            if best is None or err <= max(best.err, options.tol):
                best = Solution(plan, u, v, scaler.niter, err, err <= options.tol)
            if (best.converged and at_rest) or scaler.exhausted or reg < 1e-15 * scale:
                break
    assert best is not None
    sent, received = best.plan.sum(1), best.plan.sum(0)
    block = np.ix_(sent > 0, received > 0)
    joined = solve_exact(sent[sent > 0], received[received > 0], cost[block], Options())
    best.plan[block] = dense(joined.plan)
    return best


def _fit_fixed(plan: np.ndarray, rows: Marginal, columns: Marginal) -> np.ndarray:
    """Make a fixed marginal exact, since the gap bounds the error of a feasible plan only."""
    for side, axis in ((rows, 1), (columns, 0)):
        if isinstance(side, Fixed):
            plan *= np.expand_dims(side.weights / np.maximum(plan.sum(axis), 1e-300), axis)
    return plan


def _side_gap(side: Marginal, marginal: np.ndarray, potential: np.ndarray) -> float:
    if not isinstance(side, Penalised):
        return 0.0
    wanted = np.maximum(side.weights * np.exp(-potential / side.strength), 1e-300)
    return side.strength * kl_divergence(marginal, wanted)
