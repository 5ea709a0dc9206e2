"""Damped Newton steps for the Sinkhorn fixed point.

At small reg the plan falls into clusters that exchange almost no mass, and no first-order method
balances them in useful time. A step here solves for all of them at once.
"""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

from ...base._devices import add_to_diagonal, device_of, fetch, is_torch, solve_system
from ._kernel import Kernel, Sweep

_NEGLIGIBLE = 1e-30  # of the total mass
_MAX_LEAP = 1e4  # in log-scalings
_MAX_CG = 400  # steps of conjugate gradients, which together cost less than a pass
_FAST = 0.3  # a step that cuts the error to this share spares a slow kernel a plain iteration
_BACKTRACKS = 12  # each to a third of the length, before a plain iteration is taken


def price_in_sweeps(shape: tuple[int, ...]) -> float:
    """About how many Sinkhorn iterations take as long as one Newton step."""
    return 4 + min(shape) / 20


class Newton:
    def __init__(self, tol: float) -> None:
        self._tol = tol
        self._caution = 0.1  # the damping, over the error

    def step(self, kernel: Kernel, now: Sweep) -> Sweep:
        damping = max(self._caution * min(now.err, 1), 1e-14)
        leap = _direction(kernel, now, damping)
        length = min(1, _MAX_LEAP / (np.abs(leap).max() + 1e-300))
        for attempt in range(_BACKTRACKS):
            trial = kernel.sweep(now.columns.scaling + length * leap)
            gain = trial.value - now.value
            if gain > now.noise or (gain > -now.noise and trial.err < 2 * now.err):
                self._caution *= 0.25 if length == 1 else 2.0**attempt
                self._caution = min(max(self._caution, 1e-6), 1e6)
                if trial.err <= self._tol or (kernel.slow and trial.err < _FAST * now.err):
                    return trial
                return kernel.sweep(trial.columns.scaling)
            length /= 3
        self._caution = min(100 * self._caution, 1e6)
        return kernel.sweep(now.columns.scaling)


def _direction(kernel: Kernel, now: Sweep, damping: float) -> np.ndarray:
    """What Newton's method adds to the plain iteration's column scaling.

    The curvature may come from a sample of the plan. The gradient is always the plan's own.
    """
    floor = _NEGLIGIBLE * now.received.sum()
    links = kernel.curvature(now, floor)
    put = device_of(links).put
    # A column that the sample has missed would else take a huge step.
    masses = np.maximum(fetch(links.sum(0)), np.maximum(now.received / 2, floor))
    columns = _unknowns(now.columns.slope, masses, floor)
    links = _pooled(_unknowns(now.rows.slope, now.rows.marginal, floor), links)
    residual = np.clip(now.residual, -1, 1)
    # Weighed so that a sample's noise leaves the gradient on a cluster as it is.
    gradient = fetch(links.T @ (links @ put(residual * now.received / masses)))
    gradient += now.received * (np.expm1(residual) - residual)  # its part beyond first order
    links = _pooled(columns, links.T).T
    solve = _solve_directly if kernel.direct else _solve_iteratively
    return columns.T @ solve(links, damping, columns @ gradient)


def _pooled(unknowns: scipy.sparse.csr_array, links: Any) -> Any:
    """``unknowns @ links``, which may overwrite the links."""
    if not is_torch(links):
        return unknowns @ links
    put, by_point = device_of(links).put, unknowns.tocsc()  # each point is in one row
    links *= put(by_point.data)[:, None]
    pooled = links.new_zeros((unknowns.shape[0], links.shape[1]))
    return pooled.index_add_(0, put(by_point.indices, np.int64), links)


def _solve_directly(links: Any, damping: float, gradient: np.ndarray) -> np.ndarray:
    system = links.T @ links
    system = system.toarray() if scipy.sparse.issparse(system) else system
    system *= -1
    add_to_diagonal(system, 1 + damping)
    return fetch(solve_system(system, device_of(system).put(gradient)))


def _solve_iteratively(links: Any, damping: float, gradient: np.ndarray) -> np.ndarray:
    size, back = links.shape[1], links.T
    system = LinearOperator((size, size), lambda x: (1 + damping) * x - back @ (links @ x))
    return cg(system, gradient, rtol=1e-2, maxiter=_MAX_CG)[0]


def _unknowns(slope: np.ndarray, marginal: np.ndarray, floor: float) -> scipy.sparse.csr_array:
    """A row for each free potential, scaled so that the Newton system has a unit diagonal.

    The points below their cap in a partial plan share one potential, and so one row.
    """
    pooled = slope == 0
    masses = np.where(pooled, marginal[pooled].sum(), marginal)
    groups = np.where(pooled, np.count_nonzero(~pooled), np.cumsum(~pooled) - 1)
    scale = np.sqrt(np.where(pooled, 1, slope) / np.maximum(masses, floor)) * (masses > floor)
    return scipy.sparse.csr_array((scale, (groups, np.arange(len(slope)))))
