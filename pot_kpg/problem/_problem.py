"""Weights, costs, keypoints and forbidden pairs as one checked, immutable value."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..base._backends import Array, Output
from ..base._devices import HOST, Device
from ..base._errors import InfeasibleError
from ..base._pairs import Pairs
from ..costs._cost import Cost
from ._weights import WIDENED_ROUNDING, Weights


@dataclass(frozen=True)
class Keypoints:
    """Pairs ``(i[u], j[u])``. A pair takes all the mass of its lighter point; in a tie, of both."""

    i: np.ndarray
    j: np.ndarray
    mass: np.ndarray
    takes_row: np.ndarray
    takes_column: np.ndarray

    @classmethod
    def of(cls, pairs: Pairs, weights: Weights) -> "Keypoints":
        a, b = weights.a[pairs.i], weights.b[pairs.j]
        tied = np.abs(a - b) <= weights.rounding * np.maximum(a, b)
        return cls(pairs.i, pairs.j, np.minimum(a, b), tied | (a < b), tied | (a > b))

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        allowed = np.ones(shape, dtype=bool)
        allowed[self.i[self.takes_row]] = False
        allowed[:, self.j[self.takes_column]] = False
        allowed[self.i, self.j] = True
        return allowed


@dataclass(frozen=True)
class Term:
    """A matrix of the objective. `given` is the caller's array, where gradients go."""

    name: str
    given: Array
    cost: Cost  # with 0 for +inf
    infinite: np.ndarray | None = None
    weight: float = 1.0

    @classmethod
    def of(cls, name: str, cost: Cost, weight: float = 1.0) -> "Term":
        """Of a finite cost that the package has computed."""
        return cls(name, getattr(cost, "values", None), cost, weight=weight)


@dataclass(frozen=True)
class Problem:
    """Weights, keypoints and forbidden pairs, with the terms of the objective."""

    a: np.ndarray
    b: np.ndarray
    given_weights: tuple[Array, Array]
    rounding: float
    keypoints: Keypoints
    forbidden: np.ndarray | None  # by the caller; the keypoints forbid more
    costs: tuple[Term, ...]
    structures: tuple[Term, ...]  # C1 and C2, or nothing
    output: Output
    doubts: tuple[str, ...] = ()  # what the caller is to be warned of

    def linear_cost(self, device: Device = HOST) -> Cost:
        """The weighted sum of the costs. It may be the caller's own array: never write to it."""
        terms = ((term.cost.on(device), term.weight) for term in self.costs)
        parts = (cost if weight == 1 else cost.affine(weight) for cost, weight in terms)
        return functools.reduce(operator.add, parts)

    def allowed(self) -> np.ndarray:
        """The paper's mask, without the pairs that the caller forbade."""
        mask = self.keypoints.mask((len(self.a), len(self.b)))
        return mask if self.forbidden is None else mask & ~self.forbidden

    @property
    def total_rounding(self) -> float:
        """As `rounding`, for totals. Those hide it when weights were once float32."""
        return max(self.rounding, WIDENED_ROUNDING)

    def require_equal_masses(self) -> None:
        source, target = self.a.sum(), self.b.sum()
        if abs(source - target) > self.total_rounding * max(source, target):
            raise InfeasibleError(
                f"a and b must have the same total mass, got {source:.10g} and {target:.10g}. "
                "Divide each by its sum, or move only a part of the mass with "
                f"partial_kpg_rl{'_gw' if self.structures else ''} (mass= in solve_sample)."
            )


def blend(ground: Term, guide: Term, alpha: float) -> list[Term]:
    return [replace(ground, weight=alpha), replace(guide, weight=1 - alpha)]


def state_problem(
    weights: Weights,
    pairs: Pairs,
    costs: Sequence[Term],
    structures: Sequence[Term] = (),
    masks: Mapping[str, np.ndarray | None] | None = None,
    output: Output | None = None,
    doubts: Sequence[str] = (),
) -> Problem:
    """Join checked parts. By default the results take the form of the terms' arrays."""
    causes = {f"+inf in {t.name}": t.infinite for t in costs if t.infinite is not None}
    causes |= {name: ~mask for name, mask in (masks or {}).items() if mask is not None}
    forbidden = None
    for cause, entries in causes.items():
        for u in np.flatnonzero(entries[pairs.i, pairs.j]):
            raise InfeasibleError(
                f"K has the keypoint pair ({pairs.i[u]}, {pairs.j[u]}), which is forbidden by "
                f"{cause}. Allow that pair, or take it out of K."
            )
        forbidden = entries if forbidden is None else forbidden | entries
    return Problem(
        a=weights.a,
        b=weights.b,
        given_weights=weights.given,
        rounding=weights.rounding,
        keypoints=Keypoints.of(pairs, weights),
        forbidden=forbidden,
        costs=tuple(costs),
        structures=tuple(structures),
        output=output or Output.of([t.given for t in (*costs, *structures)], weights.given),
        doubts=tuple(doubts),
    )
