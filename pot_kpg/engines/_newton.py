"""Damped Newton steps for the Sinkhorn fixed point.

At small reg the plan falls into clusters that exchange almost no mass, and no first-order method
balances them in useful time. A step here solves for all of them at once.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

from ._kernel import BaseKernel, Sweep
from ._streaming import StreamedKernel

_NEGLIGIBLE = 1e-30  # of the total mass
_MAX_LEAP = 1e4  # in log-scalings
_MAX_CG = 400


def price_in_sweeps(shape: tuple[int, ...]) -> float:
    """About how many Sinkhorn iterations take as long as one Newton step."""
    return 4 + min(shape) / 20


class Newton:
    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._caution = 0.1  # the damping, over the error

    def step(self, kernel: BaseKernel, now: Sweep) -> Sweep:
        damping = max(self._caution * min(now.err, 1), 1e-14)
        if isinstance(kernel, StreamedKernel):
            leap = _sampled_direction(kernel.sample(now), now, damping)
        else:
            leap = _direction(kernel, now, damping)
        length = min(1, _MAX_LEAP / (np.abs(leap).max() + 1e-300))
        for attempt in range(12):
            trial = kernel.sweep(now.columns.scaling + length * leap)
            gain = trial.value - now.value
            if gain > now.noise or (gain > -now.noise and trial.err < 2 * now.err):
                self._caution *= 0.25 if length == 1 else 2.0**attempt
                self._caution = min(max(self._caution, 1e-6), 1e6)
                return trial if trial.err <= self._tol else kernel.sweep(trial.columns.scaling)
            length /= 3
        self._caution = min(100 * self._caution, 1e6)
        return kernel.sweep(now.columns.scaling)


def _direction(kernel: BaseKernel, now: Sweep, damping: float) -> np.ndarray:
    """What Newton's method adds to the plain iteration's column scaling."""
    floor = _NEGLIGIBLE * now.received.sum()
    rows = _unknowns(now.rows.slope, now.rows.marginal, floor)
    columns = _unknowns(now.columns.slope, np.maximum(now.received, floor), floor)
    plan = kernel.plan(now)
    plan[plan < floor] = 0
    links = rows @ (scipy.sparse.csr_array(plan) if np.mean(plan > 0) < 0.03 else plan)
    residual = np.clip(now.residual, -1, 1)
    # The last term makes the right-hand side the dual's own gradient, beyond first order.
    force = links.T @ (links @ residual) + now.received * (np.expm1(residual) - residual)
    links = links @ columns.T
    system = links.T @ links
    system = -(system.toarray() if scipy.sparse.issparse(system) else system)
    system[np.diag_indices_from(system)] += 1 + damping
    # Not SciPy's Cholesky: its BLAS has its own thread pool, which fights NumPy's for the cores.
    return columns.T @ np.linalg.solve(system, columns @ force)


def _sampled_direction(sample: scipy.sparse.csr_array, now: Sweep, damping: float) -> np.ndarray:
    """The same with the curvature of a sparse sample of the plan, and the plan's own gradient."""
    floor = _NEGLIGIBLE * now.received.sum()
    masses = np.maximum(sample.sum(0), floor)
    columns = _unknowns(now.columns.slope, masses, floor)
    links = _unknowns(now.rows.slope, now.rows.marginal, floor) @ sample
    residual = np.clip(now.residual, -1, 1)
    # Weighed so that the sample's noise leaves the force on a cluster as it is.
    force = links.T @ (links @ (residual * now.received / masses))
    force += now.received * (np.expm1(residual) - residual)
    links = links @ columns.T
    size, back = links.shape[1], links.T
    system = LinearOperator((size, size), lambda x: (1 + damping) * x - back @ (links @ x))
    return columns.T @ cg(system, columns @ force, rtol=1e-2, maxiter=_MAX_CG)[0]


def _unknowns(slope: np.ndarray, marginal: np.ndarray, floor: float) -> scipy.sparse.csr_array:
    """A row for each free potential, scaled so that the Newton system has a unit diagonal.

    The points below their cap in a partial plan share one potential, and so one row.
    """
    pooled = slope == 0
    masses = np.where(pooled, marginal[pooled].sum(), marginal)
    groups = np.where(pooled, np.count_nonzero(~pooled), np.cumsum(~pooled) - 1)
    scale = np.sqrt(np.where(pooled, 1, slope) / np.maximum(masses, floor)) * (masses > floor)
    return scipy.sparse.csr_array((scale, (groups, np.arange(len(slope)))))
