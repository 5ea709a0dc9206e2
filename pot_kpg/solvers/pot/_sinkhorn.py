"""The adapter to POT's Sinkhorn methods: entropic balanced transport on the masked kernel.

Each method has its own norm for the error, its own unit for a warm start and its own log keys,
and none says whether it converged. So the error is measured here, on the plan.
"""

from typing import Any

import numpy as np
import ot
from scipy.special import logsumexp

from ...base._threads import ignoring
from ...costs._dense import DenseCost, reduce_cost
from ...plans._matrix import DensePlan
from ...problem._options import Options
from .._solution import Solution, marginal_error

SINKHORN_METHODS = (
    "sinkhorn",
    "sinkhorn_log",
    "sinkhorn_stabilized",
    "sinkhorn_epsilon_scaling",
    "greenkhorn",
)
_SWEEPS = 10_000
_SWEEPS_PER_SCALE = 100  # the inner iterations of sinkhorn_epsilon_scaling


def sinkhorn_by_pot(a: np.ndarray, b: np.ndarray, cost: np.ndarray, options: Options) -> Solution:
    mass, method = a.sum(), options.method
    settings: dict[str, Any] = {}
    if options.start is None:
        reduced, u, v = reduce_cost(cost)
    else:  # folded into the cost, a warm start is 0 in every method's unit
        u = options.reg * (np.log(a / mass) - logsumexp((options.start[1] - cost) / options.reg, 1))
        v = options.reg * (np.log(b / mass) - logsumexp((u[:, None] - cost) / options.reg, 0))
        reduced, settings["warmstart"] = cost - (u[:, None] + v), (0 * u, 0 * v)
    if method == "sinkhorn_epsilon_scaling":
        settings["epsilon0"] = 1.0  # the cost's range; POT's 1e4 would cost four digits
    span = max(DenseCost(reduced).finite_range()[1], options.reg)
    reduced /= span
    threshold, limit = _stopping_rule(method, cost.shape, options.tol)
    with ignoring(UserWarning), np.errstate(all="ignore"):
        plan, log = ot.sinkhorn(
            a / mass,
            b / mass,
            reduced,
            options.reg / span,
            method=method,
            numItermax=options.max_iter or limit,
            stopThr=threshold,
            verbose=options.verbose,
            log=True,
            **settings,
        )
        if "alpha" in log:
            f, g = log["alpha"] * span, log["beta"] * span
        else:
            f, g = (options.reg * log.get(f"log_{key}", np.log(log[key])) for key in "uv")
    # A method that broke down leaves NaN. Its error then says so.
    plan, f, g = (np.nan_to_num(x, posinf=0, neginf=0) for x in (plan, f, g))
    plan = DensePlan(plan).scaled(mass)
    err = marginal_error(plan, a, b)
    niter = log.get("niter", log.get("n_iter")) + 1
    return Solution(plan, u + f + options.reg * np.log(mass), v + g, niter, err, err <= options.tol)


def _stopping_rule(method: str, shape: tuple[int, ...], tol: float) -> tuple[float, int]:
    """A threshold in the method's own norm that implies `tol` in ours, and an iteration limit."""
    points = sum(shape)
    if method == "greenkhorn":  # the largest single error; an iteration updates one point
        return tol / (2 * points), _SWEEPS * min(points, 100)
    if method == "sinkhorn_epsilon_scaling":  # squared L2 on both marginals
        return tol**2 / points, _SWEEPS // _SWEEPS_PER_SCALE
    return tol / np.sqrt(points), _SWEEPS  # L2 on the columns
