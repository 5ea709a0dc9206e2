"""A Gibbs kernel that gives log-domain results at the price of matrix-vector products."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ._marginals import Marginal, Response

# Entries and scalings below these powers of e are dropped, which keeps every product a normal
# float: subnormal ones are many times slower. A sum above the last power is exact all the same.
_LOG_ENTRY, _LOG_SCALING, _LOG_TRUSTED = -400.0, -300.0, -250.0
_MAX_DRIFT = 200.0


class Sweep(NamedTuple):
    """One Sinkhorn iteration from the column log-scaling `start`."""

    start: np.ndarray
    rows: Response
    columns: Response
    received: np.ndarray  # the column sums of the plan before the columns respond
    err: float
    value: float  # the dual objective over reg, up to a constant; a plain iteration raises it
    blur: float  # the relative error of the kernel's sums, beyond float64's; it is part of `err`

    @classmethod
    def of(
        cls, start: np.ndarray, rows: Response, columns: Response, log_sums: np.ndarray, blur: float
    ) -> "Sweep":
        received = np.exp(start + log_sums)
        err = np.abs(received - columns.marginal).sum() / rows.marginal.sum() + blur
        value = rows.value + columns.value - columns.marginal.sum()
        return cls(start, rows, columns, received, float(err), float(value), blur)

    @property
    def residual(self) -> np.ndarray:
        return self.columns.scaling - self.start

    @property
    def noise(self) -> float:
        """How far rounding can move `value`."""
        sides = self.rows, self.columns
        size = sum(side.marginal @ (1 + np.abs(side.scaling)) for side in sides)
        return 1e-14 * size + self.blur * self.received.sum()


class BaseKernel(ABC):
    """``exp((f + g - cost) / reg)`` for base potentials f and g, between two marginals."""

    base: tuple[np.ndarray, np.ndarray]
    reg: float
    misled = False  # whether a plan has shown that the iteration's precision was too low

    def __init__(self, cost: Any, rows: Marginal, columns: Marginal) -> None:
        self.cost, self.sides = cost, (rows, columns)

    @abstractmethod
    def rebuild(self, f: np.ndarray, g: np.ndarray, reg: float) -> Sweep:
        """Take new base potentials, and iterate once from them."""

    @abstractmethod
    def sweep(self, start: np.ndarray) -> Sweep: ...

    @abstractmethod
    def plan(self, sweep: Sweep, final: bool = False) -> Any:
        """The plan whose rows have responded to ``sweep.start``. A `final` one ends the kernel."""

    def potentials(self, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
        return self.base[0] + self.reg * sweep.rows.scaling, self.base[1] + self.reg * sweep.start

    def is_stale(self, sweep: Sweep) -> bool:
        """Whether the scalings have grown so much that they belong in the base potentials."""
        return np.abs(sweep.rows.scaling).max() + np.abs(sweep.start).max() > _MAX_DRIFT


class Kernel(BaseKernel):
    """The kernel as a matrix."""

    def __init__(self, cost: np.ndarray, rows: Marginal, columns: Marginal) -> None:
        super().__init__(cost, rows, columns)
        self.matrix = np.empty_like(cost)

    def rebuild(self, f: np.ndarray, g: np.ndarray, reg: float) -> Sweep:
        # Adding the potentials first cancels large opposite ones exactly.
        exponent = np.add(f[:, None], g, out=self.matrix)
        exponent -= self.cost
        exponent *= 1 / reg
        top = exponent.max()
        self.offset = top if abs(top) > 30 else 0.0
        if self.offset:
            exponent -= self.offset
        if exponent.min() < _LOG_ENTRY:
            np.putmask(exponent, exponent < _LOG_ENTRY, -np.inf)
        np.exp(exponent, out=exponent)
        self.base, self.reg = (f, g), reg
        return self.sweep(np.zeros_like(g))

    def sweep(self, start: np.ndarray) -> Sweep:
        rows, _ = self._respond(0, start)
        columns, log_sums = self._respond(1, rows.scaling)
        return Sweep.of(start, rows, columns, log_sums, blur=0.0)

    def plan(self, sweep: Sweep, final: bool = False) -> np.ndarray:
        out = self.matrix if final else None
        if self.is_stale(sweep):
            exponent = self._exponent(0, slice(None), sweep.start) + sweep.rows.scaling[:, None]
            return np.exp(exponent, out=out)
        plan = np.multiply(self.matrix, np.exp(sweep.start), out=out)
        plan *= np.exp(sweep.rows.scaling + self.offset)[:, None]
        return plan

    def _respond(self, side: int, other: np.ndarray) -> tuple[Response, np.ndarray]:
        top = other.max()
        factors = np.exp(other - top)
        factors[other - top < _LOG_SCALING] = 0
        sums = self.matrix @ factors if side == 0 else factors @ self.matrix
        unsure = sums < np.exp(_LOG_TRUSTED)
        log_sums = np.log(np.maximum(sums, np.exp(_LOG_TRUSTED))) + (top + self.offset)
        response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        # For a point that stays out of a partial plan, an upper bound on the sum is enough.
        if unsure.any() and (response.slope + response.marginal)[unsure].max() > 1e-30:
            log_sums[unsure] = logsumexp(self._exponent(side, unsure, other), axis=1)
            response = self.sides[side].respond(log_sums, self.base[side], self.reg)
        return response, log_sums

    def _exponent(self, side: int, lines: np.ndarray | slice, other: np.ndarray) -> np.ndarray:
        cost = (self.cost if side == 0 else self.cost.T)[lines]
        return (self.base[side][lines, None] + self.base[1 - side] - cost) / self.reg + other
