"""Kernels that are held in memory. They give log-domain results at the price of plain products.

All work on the m x n entries is in the abstract methods of `StoredKernel`, and only vectors pass
through them. So a kernel on another backend or device fills in those alone.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

from ...base._indices import slices
from ...costs._cost import Cost
from ...plans._matrix import DensePlan, SparsePlan
from ...problem._options import Options
from .._marginals import Marginal, Response
from ._kernel import Kernel, Sweep

# Entries and scalings below these powers of e are dropped, which keeps every product a normal
# float: subnormal ones are many times slower. A sum above the last power is exact all the same.
_LOG_ENTRY, _LOG_SCALING, _LOG_TRUSTED = -400.0, -300.0, -250.0
_LOG_UNSHIFTED = 30.0  # a kernel whose largest entry is nearer to 1 is spared a shift
_SPARSE_BELOW = 0.03  # the density at which sparse products make Newton's system faster


class StoredKernel(Kernel):
    offset: float  # the log of a factor that the stored entries lack

    @abstractmethod
    def _sums(self, side: int, factors: np.ndarray) -> np.ndarray:
        """The product of the stored entries with factors on the other side."""

    @abstractmethod
    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The same in logs and from the cost, for a mask of points whose sums underflow."""

    def _respond(self, side: int, other: np.ndarray) -> tuple[Response, np.ndarray]:
        top = other.max()
        factors = np.exp(other - top)
        factors[other - top < _LOG_SCALING] = 0
        sums = self._sums(side, factors)
        unsure = sums < np.exp(_LOG_TRUSTED)
        log_sums = np.log(np.maximum(sums, np.exp(_LOG_TRUSTED))) + (top + self.offset)
        response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        # For a point that stays out of a partial plan, an upper bound on the sum is enough.
        if unsure.any() and (response.slope + response.marginal)[unsure].max() > 1e-30:
            log_sums[unsure] = self._exact_log_sums(side, unsure, other)
            response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        return response, log_sums

    def _exponentiate(self, exponent: np.ndarray) -> np.ndarray:
        """In place, setting `offset`."""
        top = exponent.max()
        self.offset = top if abs(top) > _LOG_UNSHIFTED else 0.0
        if self.offset:
            exponent -= self.offset
        if exponent.min() < _LOG_ENTRY:
            np.putmask(exponent, exponent < _LOG_ENTRY, -np.inf)
        return np.exp(exponent, out=exponent)


class DenseKernel(StoredKernel):
    direct = True

    def __init__(self, cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> None:
        super().__init__(cost, rows, columns, options)
        self._costs = cost.toarray()
        self._matrix = np.empty_like(self._costs)

    def plan(self, sweep: Sweep, final: bool = False) -> DensePlan:
        out = self._matrix if final else None
        if self.is_stale(sweep):
            exponent = self._exponent(0, slice(None), sweep.start) + sweep.rows.scaling[:, None]
            return DensePlan(np.exp(exponent, out=out))
        plan = np.multiply(self._matrix, np.exp(sweep.start), out=out)
        plan *= np.exp(sweep.rows.scaling + self.offset)[:, None]
        return DensePlan(plan)

    def curvature(self, sweep: Sweep, floor: float) -> Any:
        plan = self.plan(sweep).matrix
        plan[plan < floor] = 0
        return scipy.sparse.csr_array(plan) if np.mean(plan > 0) < _SPARSE_BELOW else plan

    def _absorb(self) -> None:
        # Adding the potentials first cancels large opposite ones exactly.
        exponent = np.add(self.base[0][:, None], self.base[1], out=self._matrix)
        exponent -= self._costs
        exponent *= 1 / self.reg
        self._exponentiate(exponent)

    def _sums(self, side: int, factors: np.ndarray) -> np.ndarray:
        return self._matrix @ factors if side == 0 else factors @ self._matrix

    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        lines = np.flatnonzero(points)
        parts = slices(len(lines), 2**20 // len(other))  # logsumexp makes several copies
        return np.concatenate([logsumexp(self._exponent(side, lines[s], other), 1) for s in parts])

    def _exponent(self, side: int, lines: np.ndarray | slice, other: np.ndarray) -> np.ndarray:
        cost = (self._costs if side == 0 else self._costs.T)[lines]
        return (self.base[side][lines, None] + self.base[1 - side] - cost) / self.reg + other


class SparseKernel(StoredKernel):
    def __init__(self, cost: Any, rows: Marginal, columns: Marginal, options: Options) -> None:
        super().__init__(cost, rows, columns, options)
        listed = cost.matrix.tocoo()
        self._ends, self._matrix = (listed.row, listed.col), cost.matrix.astype(np.float64)

    def plan(self, sweep: Sweep, final: bool = False) -> SparsePlan:
        (i, j), plan = self._ends, self._matrix.copy()
        plan.data = np.exp(self._exponent() + sweep.rows.scaling[i] + sweep.start[j])
        return SparsePlan(plan)

    def curvature(self, sweep: Sweep, floor: float) -> Any:
        return self.plan(sweep).matrix

    def _absorb(self) -> None:
        self._matrix.data = self._exponentiate(self._exponent())

    def _sums(self, side: int, factors: np.ndarray) -> np.ndarray:
        return self._matrix @ factors if side == 0 else factors @ self._matrix

    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        own, log_sums = self._ends[side], np.full(len(points), -np.inf)
        logs = self._exponent() + other[self._ends[1 - side]]
        np.logaddexp.at(log_sums, own[points[own]], logs[points[own]])
        return log_sums[points]

    def _exponent(self) -> np.ndarray:
        (f, g), (i, j) = self.base, self._ends
        return (f[i] + g[j] - self.cost.matrix.data) / self.reg
