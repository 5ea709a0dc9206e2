"""The Sinkhorn iteration, on a kernel of any kind."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ...base._devices import HOST, Device, fetch_all, namespace
from ...problem._options import Options
from .._marginals import Marginal, Response

PROGRESS = 0.9  # an error below this share of the lowest so far shows that a run has not stalled
_MAX_DRIFT = 200.0  # of the log-scalings, beyond which their products would leave float64


class Sweep(NamedTuple):
    """One Sinkhorn iteration from the column log-scaling `start`, in NumPy or on a device."""

    start: Any
    rows: Response
    columns: Response
    received: Any  # the column sums of the plan before the columns respond
    err: Any
    value: Any  # the dual objective over reg, up to a constant; a plain iteration raises it
    rounding: float  # the relative error of the kernel's sums beyond float64's; part of `err`
    skipped: float = 0.0  # a bound on the share of the mass that the sums leave out; likewise

    @classmethod
    def of(
        cls,
        start: np.ndarray,
        rows: Response,
        columns: Response,
        log_sums: np.ndarray,
        rounding: float,
    ) -> "Sweep":
        received = namespace(start).exp(start + log_sums)
        err = abs(received - columns.marginal).sum() / rows.marginal.sum() + rounding
        value = rows.value + columns.value - columns.marginal.sum()
        if isinstance(start, np.ndarray):
            err, value = float(err), float(value)
        return cls(start, rows, columns, received, err, value, rounding)

    @property
    def residual(self) -> np.ndarray:
        return self.columns.scaling - self.start

    @property
    def noise(self) -> float:
        """How far rounding can move `value`."""
        sides = self.rows, self.columns
        size = sum(side.marginal @ (1 + abs(side.scaling)) for side in sides)
        return 1e-14 * size + (self.rounding + self.skipped) * self.received.sum()

    def on(self, device: Device) -> "Sweep":
        return self if device == HOST else self._of_parts(device.put_all(self._parts))

    def fetched(self, numbers: list[Any]) -> tuple["Sweep", list[float]]:
        """Back on the host, together with some other numbers."""
        parts = fetch_all([*numbers, *self._parts])
        return self._of_parts(parts[len(numbers) :]), parts[: len(numbers)]

    def or_else(self, other: "Sweep", condition: Any) -> "Sweep":
        """This one if the condition holds, which is decided on its device."""
        where, pairs = namespace(self.start).where, zip(self._parts, other._parts, strict=True)
        return self._of_parts([where(condition, *pair) for pair in pairs])

    @property
    def _parts(self) -> list[Any]:
        return [*self.rows, *self.columns, self.start, self.received, self.err, self.value]

    def _of_parts(self, parts: list[Any]) -> "Sweep":
        start, received, err, value = parts[8:]
        rows, columns = Response(*parts[:4]), Response(*parts[4:8])
        return Sweep(start, rows, columns, received, err, value, self.rounding)


class Kernel(ABC):
    """``exp((f + g - cost) / reg)`` for base potentials f and g, between two marginals."""

    base: tuple[np.ndarray, np.ndarray]
    reg: float
    device = HOST  # a `start` that is a tensor there is swept without a wait
    rounding = 0.0  # of the last sums, as in `Sweep`
    misled = False  # whether a plan has shown that the iteration's precision was too low
    slow = False  # whether an iteration takes so long that Newton steps pay from the start
    direct = False  # whether Newton's system is solved by a factorisation

    def __init__(self, cost: Any, rows: Marginal, columns: Marginal, options: Options) -> None:
        self.cost, self.sides = cost, (rows, columns)

    @classmethod
    def prefers_transposed(cls, rows: Marginal, columns: Marginal) -> bool:
        """Newton's system is as large as the second side, so that is made the smaller one."""
        return len(rows.weights) < len(columns.weights)

    def first_potentials(self, low: float, reg: float, solve: Any) -> tuple[np.ndarray, np.ndarray]:
        """For a cold start, given the lowest cost and a solver for coarser problems."""
        m, n = self.cost.shape
        return np.full(m, low), np.zeros(n)

    def rebuild(self, f: np.ndarray, g: np.ndarray, reg: float) -> Sweep:
        """Take new base potentials, and iterate once from them."""
        self.base, self.reg = (f, g), reg
        self._absorb()
        return self.sweep(np.zeros_like(g))

    def refresh(self, sweep: Sweep) -> Sweep:
        """The same iterate, on a kernel that is stale no more."""
        return self.rebuild(*self.potentials(sweep), self.reg)

    def sweep(self, start: np.ndarray) -> Sweep:
        """The rows respond to the columns' log-scaling `start`, and the columns to the rows."""
        rows, _ = self._respond(0, start)
        columns, log_sums = self._respond(1, rows.scaling)
        return Sweep.of(start, rows, columns, log_sums, self.rounding)

    def potentials(self, sweep: Sweep) -> tuple[np.ndarray, np.ndarray]:
        return self.base[0] + self.reg * sweep.rows.scaling, self.base[1] + self.reg * sweep.start

    def is_stale(self, sweep: Sweep) -> bool:
        """Whether the scalings have grown so much that they belong in the base potentials."""
        return np.abs(sweep.rows.scaling).max() + np.abs(sweep.start).max() > _MAX_DRIFT

    def check(self, sweep: Sweep, sent: np.ndarray, received: np.ndarray, tol: float) -> None:
        """Compare the sums of a plan in float64 with what the iteration believed."""
        missed = (
            abs(sent - sweep.rows.marginal).sum() + abs(received - sweep.columns.marginal).sum()
        )
        self.misled |= bool(sweep.rounding and not max(missed / sent.sum(), sweep.err) <= tol)

    def leave_float32(self) -> None:  # noqa: B027
        """Newton steps are about to begin. A kernel in too low a precision is then stale."""

    @property
    def floor(self) -> float:
        """The error below which the kernel is stale, because its precision is too low."""
        return 0.0

    def close(self) -> None:  # noqa: B027
        """Release what the iterations needed."""

    @abstractmethod
    def plan(self, sweep: Sweep, final: bool = False) -> Any:
        """The plan whose rows have responded to ``sweep.start``. A `final` one ends the kernel."""

    @abstractmethod
    def curvature(self, sweep: Sweep, floor: float) -> Any:
        """The plan as a matrix, or a sparse sample of it. Entries below `floor` may be left out."""

    @abstractmethod
    def _absorb(self) -> None:
        """Follow a change of `base` or `reg`."""

    @abstractmethod
    def _respond(self, side: int, other: np.ndarray) -> tuple[Response, np.ndarray]:
        """One side's response to the other's log-scaling, and the log-sums that it rests on."""
