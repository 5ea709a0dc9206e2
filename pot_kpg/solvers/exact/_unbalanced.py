"""Unbalanced transport without entropy, to a certified duality gap.

POT's solver for this, ``mm_unbalanced``, converges sublinearly and takes no fixed marginal. Here
reg falls until the gap is closed. The marginals found are then joined by an exact, sparse plan.
"""

from dataclasses import replace

import numpy as np

from ...costs._cost import Cost
from ...problem._options import Options
from .._marginals import Fixed, Marginal
from .._solution import Solution
from ..entropic._duality import stages_with_gaps
from ..entropic._sinkhorn import Sinkhorn
from ._simplex import solve_exact


def solve_exact_unbalanced(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options
) -> Solution:
    """The weights have unit mass and the lowest cost is 0. `err` is the relative duality gap."""
    sinkhorn, costs, tol = Sinkhorn(cost, rows, columns, options), cost.toarray(), options.tol
    scale = _scale(costs, rows.penalty + columns.penalty)
    first, best, marginals = sinkhorn.first_reg or scale, None, np.zeros(1)
    with np.errstate(all="ignore"):
        for reg, found in stages_with_gaps(sinkhorn, costs, rows, columns, first, tol):
            plan = found.plan.toarray()
            paid = np.vdot(plan, np.where(plan > 0, costs, 0))
            err = float(found.err / (scale * plan.sum() + paid))
            options.report(f"reg {reg:.2e}  duality gap {err:.2e}")
            # The gap is quadratic in the marginals' error, so they must also have come to rest.
            before, marginals = marginals, np.append(plan.sum(1), plan.sum(0))
            at_rest = np.abs(marginals - before).sum() <= 100 * tol * plan.sum()
            if best is None or err <= max(best.err, tol):
                best = replace(found, err=err, converged=err <= tol)
            if (best.converged and at_rest) or reg < 1e-15 * scale:
                break
    assert best is not None
    sent, received = best.plan.sum(1), best.plan.sum(0)
    i, j = np.flatnonzero(sent), np.flatnonzero(received)
    joined = solve_exact(cost.take(i, j), Fixed(sent[i]), Fixed(received[j]), Options())
    return replace(best, plan=joined.plan.embedded(i, j, cost.shape))


def _scale(costs: np.ndarray, strength: float) -> float:
    """The size of the small costs, against which the gap is measured."""
    positive = costs[(costs > 0) & (costs < np.inf)]
    return min(strength, float(np.percentile(positive, 10))) if positive.size else strength
