"""Other libraries' Sinkhorn solvers on a given cost, in float64, each run to a marginal error.

Each takes uniform weights, a cost, reg and the error, and returns a function that gives the plan.
"""

import math
import warnings

import numpy as np
import ot
from harness import timed


def marginal_error(P):
    return np.abs(P.sum(0) - 1 / len(P)).sum() + np.abs(P.sum(1) - 1 / len(P)).sum()


def pot(a, cost, reg, tol, method="sinkhorn", limit=100_000):
    def solve():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the error that it reached is printed
            return ot.sinkhorn(a, a, cost, reg, method, limit, stopThr=tol / len(a) ** 0.5)

    return solve


def ott(a, cost, reg, tol, seconds):
    """Compiled ahead, in its faster log mode. It stops after about twice `seconds`."""
    import jax
    from ott.geometry.geometry import Geometry
    from ott.solvers.linear import solve

    jax.config.update("jax_enable_x64", True)
    cost = jax.numpy.asarray(cost)

    def limited(count):
        def plan(C):
            return solve(Geometry(C, epsilon=reg), a, a, threshold=tol, max_iterations=count).matrix

        compiled = jax.jit(plan).lower(cost).compile()
        return lambda: np.asarray(compiled(cost))

    return limited(20 * math.ceil(2 * seconds / timed(limited(20))[0]))


def geomloss(a, cost, reg, tol, seconds):
    """It takes no tolerance. Its iterations double until they suffice, or take over `seconds`."""
    import geomloss.ot
    import torch

    a, cost, count = torch.tensor(a), torch.tensor(cost), 4

    def solve():
        return geomloss.ot.solve(cost, reg=reg, a=a, b=a, max_iter=count).plan.numpy()

    while (run := timed(solve, 1))[0] < seconds and marginal_error(run[1]) > tol:
        count *= 2
    return solve
