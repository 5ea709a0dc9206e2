"""A few plain Sinkhorn iterations in float32, for a cost that is about to be replaced anyway."""

from typing import Any

import numpy as np

from ...base._devices import device_of, fetch, is_torch
from ...base._entries import entries, minima, stored_values
from ...plans._matrix import MatrixPlan, plan_of
from ...problem._options import Options
from .._marginals import Marginal
from .._solution import Solution
from ._kernel import Sweep
from ._stored import StoredKernel

# Floors of the entries and the scalings, as powers of e. Their product is still a normal float32.
_LOG_ENTRY, _LOG_FACTOR = -50.0, -35.0


def scale_roughly(
    matrix: Any,
    rows: Marginal,
    columns: Marginal,
    reg: float,
    sweeps: int,
    start: np.ndarray | None,
) -> Solution:
    """The plan after some iterations on a cost, which it overwrites. Its rows hold.

    The cost is dense, on any device, or CSR. `start` holds the columns' potentials. By default they
    give each column a pair of cost 0.
    """
    (values, i, j), put = entries(matrix), device_of(matrix).put
    if start is not None:
        values -= put(start, values.dtype)[j]
    f = minima(matrix, axis=1)
    values -= put(f)[i]
    if start is None:
        start = minima(matrix, axis=0)
        values -= put(start)[j]
    kernel = _SingleKernel(matrix, rows, columns, Options())
    with np.errstate(all="ignore"):  # a row without candidates has a sum of 0
        sweep = kernel.rebuild(f.astype(np.float64), start.astype(np.float64), reg)
        for _ in range(sweeps):
            sweep = kernel.sweep(sweep.columns.scaling)
        return Solution(kernel.plan(sweep), *kernel.potentials(sweep), sweeps, sweep.err, False)


class _SingleKernel(StoredKernel):
    """Its `cost` is already reduced by the base potentials, and becomes the kernel in place."""

    offset = 0.0

    def plan(self, sweep: Sweep, final: bool = True) -> MatrixPlan:
        (values, i, j), top = entries(self.cost), sweep.start.max()
        device = device_of(values)
        values *= self._single(np.exp(sweep.start - top))[j]
        values *= device.put(np.exp(np.clip(sweep.rows.scaling + top, -25, 80)), np.float32)[i]
        device.xp.clip(values, 1e-30, None, out=values)  # subnormal floats are slow
        return plan_of(self.cost)

    def curvature(self, sweep: Sweep, floor: float) -> Any:
        raise NotImplementedError("It takes no Newton steps.")

    def _absorb(self) -> None:
        stored_values(self.cost)[...] *= -1 / self.reg
        self.cost = self.cost.float() if is_torch(self.cost) else self.cost.astype("f4", copy=False)
        exponents, xp = stored_values(self.cost), device_of(self.cost).xp
        xp.exp(xp.clip(exponents, _LOG_ENTRY, None, out=exponents), out=exponents)

    def _sums(self, side: int, factors: np.ndarray) -> np.ndarray:
        single = self._single(factors)
        return fetch(self.cost @ single if side == 0 else single @ self.cost).astype(np.float64)

    def _exact_log_sums(self, side: int, points: np.ndarray, other: np.ndarray) -> np.ndarray:
        """By the floors, only empty sums underflow."""
        return np.full(np.count_nonzero(points), -np.inf)

    def _single(self, factors: np.ndarray) -> Any:
        return device_of(self.cost).put(np.maximum(factors, np.exp(_LOG_FACTOR)), np.float32)
