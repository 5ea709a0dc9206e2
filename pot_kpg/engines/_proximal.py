"""The proximal-point method for balanced transport, to a certified duality gap.

The step ``T <- argmin <P, cost> + beta * KL(P | T)``, taken t times from the independent coupling,
gives the entropic plan at ``reg = beta / t``. So the iterates are visited at t = 1, 4, 16 and on.
"""

import numpy as np

from ..problem._options import Options
from ._accelerated import Scaler, ladder
from ._marginals import Marginal
from ._solution import Solution, finite_range, marginal_error, reduce_cost


def solve_proximal(
    cost: np.ndarray, rows: Marginal, columns: Marginal, options: Options, beta: float
) -> Solution:
    """`err` is the larger of the marginal error and the duality gap over the cost's range."""
    cost, low_u, low_v = reduce_cost(cost)
    span = finite_range(cost)[1] or 1.0
    cost /= span
    scaler = Scaler(cost, rows, columns, options)
    # A longer first step is cheaper as several.
    reg = scaler.top_rung(min(max(beta / span, 1e-300), 1e3))
    with np.errstate(all="ignore"):
        for reg_now, sweep in scaler.descend(ladder(reg, options.tol / 10)):
            step = scaler.solution(sweep, options.tol, final=False)
            v = (cost - (step.u - reg_now * np.log(rows.weights))[:, None]).min(0)
            u = (cost - v).min(1)
            used = step.plan > 0
            gap = float(step.plan[used] @ (cost - (u[:, None] + v))[used])
            err = max(gap, marginal_error(step.plan, rows.weights, columns.weights))
            if err <= options.tol or scaler.exhausted or reg_now < 1e-15:
                break
    u, v = low_u + span * u, low_v + span * v
    return Solution(step.plan, u, v, scaler.niter, err, err <= options.tol)
