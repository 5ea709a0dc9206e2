"""Kernels that are held in memory. They give log-domain results at the price of plain products."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

from ...base._devices import HOST, fetch, is_torch, namespace
from ...base._indices import slices
from ...costs._cost import Cost
from ...plans._matrix import MatrixPlan, SparsePlan, plan_of
from ...problem._options import Options
from .._marginals import Marginal, Response
from ._kernel import Kernel, Sweep

# Entries and scalings below these powers of e are dropped, which keeps every product a normal
# float: subnormal ones are many times slower. A sum above the last power is exact all the same.
_LOG_ENTRY, _LOG_SCALING, _TRUSTED = -400.0, -300.0, math.exp(-250)
# The same in float32, where they are floors, and factors are lifted to the middle of its range.
_LOG_ENTRY_32, _LOG_SCALING_32, _LOG_LIFT = -70.0, -75.0, 60.0
_MAX_RANGE_32 = 45.0  # of the log-scalings, beyond which those floors would show in the sums
_ROUNDING_32 = 3e-7  # of the sums in float32, measured
_FLOOR_32 = 4 * _ROUNDING_32  # the error from which float64 takes over: lower ones stall first
_FLOAT32_FROM = 2**20  # entries; a smaller kernel is in the processor's cache in float64 too
_SPARSE_BELOW = 0.03  # the density at which sparse products make Newton's system faster


class StoredKernel(Kernel):
    offset: Any  # the log of a factor that the stored entries lack: one, or one for each row

    @abstractmethod
    def _sums(self, side: int, factors: np.ndarray) -> np.ndarray:
        """The product of the stored entries with factors on the other side."""

    @abstractmethod
    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The same in logs and from the cost, for a mask of points whose sums underflow."""

    def _respond(self, side: int, other: np.ndarray) -> tuple[Response, np.ndarray]:
        log_sums, unsure = self._log_sums(side, other, self.offset)
        response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        if unsure.any() and _matters(response, unsure):
            log_sums[unsure] = self._exact_log_sums(side, unsure, other)
            response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        return response, log_sums

    def _log_sums(self, side: int, other: Any, offset: Any) -> tuple[Any, Any]:
        """With a mask of those that are only upper bounds."""
        xp, logs = namespace(other), other + offset if side else other
        top = logs.max()
        logs = logs - top
        sums = self._sums(side, xp.exp(logs) * (logs >= _LOG_SCALING))
        log_sums = xp.log(sums.clip(min=_TRUSTED)) + (top if side else top + offset)
        return log_sums, sums < _TRUSTED


def _matters(response: Response, unsure: Any) -> Any:
    """For a point that stays out of a partial plan, an upper bound on the sum is enough."""
    return ((response.slope + response.marginal) * unsure).max() > 1e-30


class DenseKernel(StoredKernel):
    """On the device of its cost. A copy in float32 gives the sums until it would hide the error."""

    direct = True

    def __init__(self, cost: Cost, rows: Marginal, columns: Marginal, options: Options) -> None:
        super().__init__(cost, rows, columns, options)
        self.device, self._costs, self._tol = cost.device, cost.toarray(), options.tol
        self._sides_there = [side.on(self.device) for side in self.sides]
        large = self.device != HOST or math.prod(cost.shape) >= _FLOAT32_FROM
        self._wants_float32 = bool(options.reg) and large
        self._matrix: Any = self.device.empty(cost.shape)
        self._single: Any = None

    @property
    def floor(self) -> float:
        return _FLOOR_32 if self.rounding else 0.0

    def leave_float32(self) -> None:
        self._wants_float32 = False

    def is_stale(self, sweep: Sweep) -> bool:
        if not self.rounding:
            return super().is_stale(sweep)
        self._wants_float32 &= sweep.err > _FLOOR_32
        return not self._wants_float32 or np.ptp(sweep.start) > _MAX_RANGE_32

    def refresh(self, sweep: Sweep) -> Sweep:
        if self._wants_float32 or super().is_stale(sweep):
            return super().refresh(sweep)
        self._single, self.rounding = None, 0.0
        return self.sweep(sweep.start)

    def plan(self, sweep: Sweep, final: bool = False) -> MatrixPlan:
        xp, put = self.device.xp, self.device.put
        matrix = self._matrix if final else self.device.empty(self.cost.shape)
        if super().is_stale(sweep) or np.ptp(sweep.start) > -_LOG_SCALING:
            start, scaling = put(sweep.start), put(sweep.rows.scaling)
            for rows in self.device.row_blocks(matrix.shape):
                exponent = self._exponent(rows, matrix[rows])
                exponent += start
                exponent += scaling[rows, None]
                xp.exp(exponent, out=exponent)
        else:
            columns = put(np.exp(sweep.start))
            scaling = put(np.exp(sweep.rows.scaling + self.offset))
            for rows in self.device.row_blocks(matrix.shape):
                block = xp.multiply(self._matrix[rows], columns, out=matrix[rows])
                block *= scaling[rows, None]
        plan = plan_of(matrix)
        if self.rounding:
            self.check(sweep, plan.sum(1), plan.sum(0), self._tol)
        return plan

    def curvature(self, sweep: Sweep, floor: float) -> Any:
        plan = self.plan(sweep).matrix
        plan[plan < floor] = 0
        sparse = self.device == HOST and np.mean(plan > 0) < _SPARSE_BELOW
        return scipy.sparse.csr_array(plan) if sparse else plan

    def _absorb(self) -> None:
        device, xp, shape = self.device, self.device.xp, self.cost.shape
        if not self._wants_float32 or self.misled:
            self._single = None
        elif self._single is None:
            self._single = device.empty(shape, np.float32)
        self.rounding = 0.0 if self._single is None else _ROUNDING_32
        self._base_there, tops = tuple(map(device.put, self.base)), device.empty(shape[:1])
        for rows in device.row_blocks(shape):
            block = self._exponent(rows, self._matrix[rows])
            tops[rows] = xp.amax(block, 1)
            block -= tops[rows, None]
            block[block < _LOG_ENTRY] = -np.inf
            xp.exp(block, out=block)
            if self.rounding:
                self._single[rows] = block.clip(min=math.exp(_LOG_ENTRY_32))
        self.offset, self._offset_there = fetch(tops), tops

    def _respond(self, side: int, other: Any) -> tuple[Response, Any]:
        if not is_torch(other):
            return super()._respond(side, other)
        log_sums, unsure = self._log_sums(side, other, self._offset_there)
        response = self._sides_there[side].respond(log_sums, self._base_there[side], self.reg)
        if self.rounding:
            return response, log_sums
        # Mending sums takes the host. NaN tells it so, when it next looks.
        spoiled = self.device.xp.where(_matters(response, unsure), np.nan, response.marginal)
        return response._replace(marginal=spoiled), log_sums

    def _sums(self, side: int, factors: Any) -> Any:
        there = self.device.put(factors)
        matrix = self._matrix if self._single is None else self._single
        if self.rounding:
            lifted = there.clip(min=math.exp(_LOG_SCALING_32)) * math.exp(_LOG_LIFT)
            there = self.device.put(lifted, np.float32)
        sums = matrix @ there if side == 0 else there @ matrix
        if self.rounding:
            sums = self.device.put(sums, np.float64) * math.exp(-_LOG_LIFT)
        return sums if is_torch(factors) else fetch(sums)

    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        lines, other = self.device.put(np.flatnonzero(points)), self.device.put(other)
        base, costs, found = self._base_there, self._costs.T if side else self._costs, []
        for part in slices(len(lines), 2**20 // len(other)):  # logsumexp makes several copies
            slack = base[side][lines[part], None] + base[1 - side] - costs[lines[part]]
            logs = slack / self.reg + other
            found.append(fetch(logs.logsumexp(1)) if is_torch(logs) else logsumexp(logs, 1))
        return np.concatenate(found)

    def _exponent(self, rows: slice, out: Any) -> Any:
        # Adding the potentials first cancels large opposite ones exactly.
        self.device.xp.add(self._base_there[0][rows, None], self._base_there[1], out=out)
        out -= self._costs[rows]
        out *= 1 / self.reg
        return out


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
        exponent = self._exponent()
        self.offset = exponent.max()
        exponent -= self.offset
        self._matrix.data = np.exp(np.where(exponent < _LOG_ENTRY, -np.inf, exponent))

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
