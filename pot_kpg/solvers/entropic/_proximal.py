"""The proximal-point method for balanced transport, to a certified duality gap.

The step ``T <- argmin <P, cost> + beta * KL(P | T)``, taken t times from the independent coupling,
gives the entropic plan at ``reg = beta / t``. So the iterates are visited at t = 1, 4, 16 and on.
"""

from dataclasses import replace

import numpy as np

from ...costs._cost import Cost
from ...costs._dense import DenseCost, reduce_cost
from ...problem._options import Options
from .._marginals import Marginal
from .._solution import Solution, marginal_error
from ._duality import stages_with_gaps
from ._sinkhorn import Sinkhorn


def solve_proximal(
    cost: Cost, rows: Marginal, columns: Marginal, options: Options, beta: float
) -> Solution:
    """`err` is the larger of the marginal error and the duality gap over the cost's range."""
    reduced, low_u, low_v = reduce_cost(cost.toarray(), out=cost.toarray())
    span = DenseCost(reduced).finite_range()[1] or 1.0
    reduced /= span
    sinkhorn = Sinkhorn(DenseCost(reduced), rows, columns, options)
    # A longer first step is cheaper as several.
    first = sinkhorn.first_stage(min(max(beta / span, 1e-300), 1e3))
    with np.errstate(all="ignore"):
        for reg, found in stages_with_gaps(sinkhorn, reduced, rows, columns, first, options.tol):
            err = max(found.err, marginal_error(found.plan, rows.weights, columns.weights))
            if err <= options.tol or reg < 1e-15:
                break
    u, v = low_u + span * found.u, low_v + span * found.v
    return replace(found, u=u, v=v, err=err, converged=err <= options.tol)
