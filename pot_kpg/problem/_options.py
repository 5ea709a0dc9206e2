"""How a problem is to be solved."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import to_host
from ._checks import read_count, read_nonnegative, read_number, read_sides, refuse_entries
from ._problem import Problem

Potentials = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Options:
    reg: float = 0.0  # 0 is exact
    method: str = "auto"
    max_iter: int | None = None  # None: the engine's own default
    tol: float = 1e-9
    start: Potentials | None = None
    verbose: bool = False
    client: Any = None  # of Dask, which then runs the passes over factors

    def report(self, line: str) -> None:
        if self.verbose:
            print(line, flush=True)


def read_options(
    problem: Problem | None,
    reg: float | None,
    method: str,
    numItermax: int | None,
    stopThr: float,
    warmstart: Any,
    verbose: bool,
    names: tuple[str, str] = ("numItermax", "stopThr"),
) -> Options:
    """`names` are what the caller calls the iteration limit and the tolerance."""
    return Options(
        reg=0.0 if reg is None else read_nonnegative("reg", reg),
        method=method,
        max_iter=None if numItermax is None else read_count(names[0], numItermax),
        tol=read_nonnegative(names[1], stopThr),
        start=None if warmstart is None or problem is None else _read_warmstart(warmstart, problem),
        verbose=bool(verbose),
    )


def read_sample_options(
    reg: float | None,
    max_iter: int | None,
    tol: float | None,
    method: str = "auto",
    verbose: bool = False,
) -> Options:
    """The options under the names that the solvers on points give them."""
    tol = Options.tol if tol is None else tol
    return read_options(None, reg, method, max_iter, tol, None, verbose, ("max_iter", "tol"))


def read_penalties(name: str, value: Any) -> tuple[float, float]:
    """The strengths of the KL penalties on the source's and the target's marginal."""
    expected = "above 0 (inf keeps a marginal exact, a small value all but frees it)"
    source, target = read_sides(name, value)
    return (
        read_number(name, source, expected, lambda x: x > 0),
        read_number(name, target, expected, lambda x: x > 0),
    )


def _read_warmstart(warmstart: Any, problem: Problem) -> Potentials:
    expected = [problem.a.shape, problem.b.shape]
    listed = isinstance(warmstart, tuple | list)
    potentials = [to_host("warmstart", p).astype(np.float64) for p in warmstart] if listed else []
    shapes = [p.shape for p in potentials]
    if shapes != expected:
        raise ValueError(
            f"warmstart must be a pair (u, v) with shapes {expected}, as in a solver's log, got "
            f"{shapes if listed else type(warmstart).__name__}."
        )
    for side, p in enumerate(potentials):
        refuse_entries(f"warmstart[{side}]", p, ~np.isfinite(p), "finite potentials")
    return potentials[0], potentials[1]
