"""Which model is asked for, and how it is to be solved."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..base._arrays import refuse_entries, to_host
from ..base._devices import HOST, Device, device_of
from ..base._scalars import (
    read_choice,
    read_count,
    read_fraction,
    read_nonnegative,
    read_number,
    read_sides,
)
from ..costs._scanner import Passes
from ._problem import Problem

Potentials = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Model:
    name: str = "rl"  # what joins G: nothing, a ground cost ("kp") or the structures ("gw")
    alpha: float = 0.5
    mass: float | None = None  # of a partial plan
    strengths: tuple[float, float] | None = None  # of an unbalanced plan's penalties

    @property
    def balanced(self) -> bool:
        return self.mass is None and self.strengths is None


def read_model(model: str, alpha: float, mass: float | None, unbalanced: Any) -> Model:
    model, alpha = read_choice("model", model, ("rl", "kp", "gw")), read_fraction("alpha", alpha)
    if unbalanced is not None and (mass is not None or model == "gw"):
        raise ValueError(
            f"There is no solver for unbalanced= together with "
            f"""{"mass=" if mass is not None else 'model="gw"'}. Use mass= alone, or unbalanced= """
            'with model "rl" or "kp".'
        )
    strengths = None if unbalanced is None else read_penalties("unbalanced", unbalanced)
    return Model(model, alpha, read_mass("mass", mass), strengths)


def read_mass(name: str, value: Any) -> float | None:
    if value is None:
        return None
    return read_number(name, value, "a number or None", lambda x: not math.isnan(x))


def read_penalties(name: str, value: Any) -> tuple[float, float]:
    """The strengths of the KL penalties on the source's and the target's marginal."""
    expected = "above 0 (inf keeps a marginal exact, a small value all but frees it)"
    source, target = read_sides(name, value)
    return (
        read_number(name, source, expected, lambda x: x > 0),
        read_number(name, target, expected, lambda x: x > 0),
    )


@dataclass(frozen=True)
class Options:
    reg: float = 0.0  # 0 is exact
    method: str = "auto"
    max_iter: int | None = None  # None: the solver's own default
    tol: float = 1e-9
    start: Potentials | None = None
    verbose: bool = False
    lazy: bool = False  # whether costs and plans go without m x n arrays
    passes: Passes = field(default_factory=Passes)
    guide_accuracy: float = 0.0  # of a factored G
    settled: bool = False  # whether the route is chosen, and its memory counted

    @property
    def device(self) -> Device:
        """Where the work on pairs runs. Until the method is chosen, where the tensors are."""
        return self.passes.device

    def on(self, device: Device) -> "Options":
        return replace(self, passes=replace(self.passes, device=device))

    def inner(self, **changes: Any) -> "Options":
        """For a solve inside another, which has its own limit and shows no progress."""
        passes = Passes(self.passes.client, device=self.device)
        return replace(self, max_iter=None, verbose=False, passes=passes, **changes)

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
    device = HOST if problem is None else device_of(problem.output.like)
    return Options(
        reg=0.0 if reg is None else read_nonnegative("reg", reg),
        method=method.lower() if isinstance(method, str) else method,
        max_iter=None if numItermax is None else read_count(names[0], numItermax),
        tol=read_nonnegative(names[1], stopThr),
        start=None if warmstart is None or problem is None else _read_warmstart(warmstart, problem),
        verbose=bool(verbose),
        passes=Passes(verbose=bool(verbose), device=device),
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
