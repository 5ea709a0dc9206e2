"""One checked, immutable problem from a solver's arguments."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from ._arrays import Array, Output
from ._checks import (
    WIDENED_ROUNDING,
    read_finite,
    read_fraction,
    read_mask,
    read_matrix,
    read_weights,
    refuse_entries,
    rounding_of,
)
from ._errors import InfeasibleError, warn
from ._factors import Factors
from ._keypoints import Keypoints
from ._memory import SOLVER_COPIES, require_dense, require_gromov

_LARGEST_COST = 1e300  # leaves room for sums of costs


@dataclass(frozen=True)
class Term:
    """A matrix of the objective. `given` is the caller's array, where gradients go."""

    name: str
    given: Array
    values: Any  # a float64 array with 0 for +inf, or Factors
    infinite: np.ndarray | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Problem:
    """Weights, keypoints and closed pairs, with the terms of the objective."""

    a: np.ndarray
    b: np.ndarray
    given_weights: tuple[Array, Array]
    rounding: float
    keypoints: Keypoints
    closed: np.ndarray | None  # by the caller; the keypoints close more
    costs: tuple[Term, ...]
    structures: tuple[Term, ...]  # C1 and C2, or nothing
    output: Output

    def linear_cost(self) -> Any:
        """The weighted sum of the costs. It may be the caller's own array: never write to it."""
        first, *others = self.costs
        total = first.values if first.weight == 1 else first.weight * first.values
        return sum((term.weight * term.values for term in others), start=total)

    def allowed(self) -> np.ndarray:
        """The paper's mask, without the pairs that the caller closed."""
        mask = self.keypoints.mask((len(self.a), len(self.b)))
        return mask if self.closed is None else mask & ~self.closed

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


def read_linear(
    a: Array, b: Array, M: Array, G: Array, K: Array, alpha: float | None, mask: Array
) -> Problem:
    """The problem with the cost G, or ``alpha * M + (1 - alpha) * G`` where M is a cost."""
    alpha = None if alpha is None else read_fraction("alpha", alpha)
    guide = read_cost("G", G)
    ground = None if M is None else read_matrix("M", M, guide.values.shape)
    if ground is None or ground.dtype == bool:
        if alpha:
            raise ValueError(
                f"alpha={alpha} weighs a ground cost M against G, but M is "
                f"{'None' if M is None else 'boolean, which means allowed pairs'}. Pass a numeric "
                "M, or leave alpha out."
            )
        return state(a, b, K, [guide], {"mask": mask, "M": ground})
    if alpha is None and _is_binary(ground):
        problem = state(a, b, K, [guide], {"mask": mask})
        if np.array_equal(ground, problem.keypoints.mask(ground.shape)):
            return problem
        if ground.min() != ground.max():
            raise ValueError(
                "M holds only 0s and 1s, so it could be a mask or a ground cost. For allowed "
                "pairs, pass it as mask= or with dtype bool. For a cost, give alpha."
            )
    return _blended(a, b, M, guide, K, 0.5 if alpha is None else alpha, mask)


def read_ground(
    a: Array, b: Array, M: Array, G: Array, K: Array, alpha: float, mask: Array
) -> Problem:
    """The problem with the cost ``alpha * M + (1 - alpha) * G``, whatever M holds."""
    return _blended(a, b, M, read_cost("G", G), K, read_fraction("alpha", alpha), mask)


def _blended(
    a: Array, b: Array, M: Array, guide: Term, K: Array, alpha: float, mask: Array
) -> Problem:
    costs = blend(read_cost("M", M, guide.values.shape), guide, alpha)
    problem = state(a, b, K, costs, {"mask": mask})
    _warn_if_one_drowns(costs[0], costs[1], problem.closed)
    return problem


def read_quadratic(
    a: Array, b: Array, C1: Array, C2: Array, G: Array, K: Array, alpha: float, mask: Array
) -> Problem:
    """The problem with the objective ``alpha * GW(P) + (1 - alpha) * <P, G>``."""
    alpha = read_fraction("alpha", alpha)
    guide = replace(read_cost("G", G), weight=1 - alpha)
    require_gromov(guide.values.shape)
    structures = [
        Term(name, given, read_finite(name, given), weight=alpha)
        for name, given in (("C1", C1), ("C2", C2))
    ]
    for term, size in zip(structures, guide.values.shape, strict=True):
        if term.values.shape != (size, size):
            raise ValueError(
                f"{term.name} must have shape {(size, size)} to go with G of shape "
                f"{guide.values.shape}, got {term.values.shape}. C1 is square on G's rows, and C2 "
                "on its columns."
            )
    return state(a, b, K, [guide], {"mask": mask}, structures)


def read_cost(name: str, given: Array, shape: tuple[int, int] | None = None) -> Term:
    if isinstance(given, Factors):
        return Term(name, np.zeros(0), given)
    if scipy.sparse.issparse(given):
        raise ValueError(
            f"{name} is sparse, and a missing entry could mean a cost of 0 or a closed pair. "
            "Pass a dense array, with +inf on closed pairs."
        )
    values = read_matrix(name, given, shape)
    require_dense("A dense solver", values.shape, SOLVER_COPIES)
    values = values.astype(np.float64, copy=False)
    if values.min() >= -_LARGEST_COST and values.max() <= _LARGEST_COST:
        return Term(name, given, values)
    infinite = values == np.inf
    bad = ~((np.abs(values) <= _LARGEST_COST) | infinite)
    refuse_entries(name, values, bad, "costs within ±1e300, or +inf to close a pair")
    return Term(name, given, np.where(infinite, 0.0, values), infinite)


def blend(ground: Term, guide: Term, alpha: float) -> list[Term]:
    return [replace(ground, weight=alpha), replace(guide, weight=1 - alpha)]


def state(
    a: Array,
    b: Array,
    K: Array,
    costs: list[Term],
    masks: dict[str, Array],
    structures: list[Term] | None = None,
) -> Problem:
    """Check weights, keypoints and masks against the shape of the costs."""
    shape, terms = costs[0].values.shape, [*costs, *(structures or [])]
    source, target = fit_weights(a, b, shape)
    rounding = rounding_of((a, b), (source, target))
    keypoints = Keypoints.read(K, source, target, rounding)
    closures = {f"+inf in {t.name}": t.infinite for t in costs if t.infinite is not None} | {
        name: ~read_mask(name, mask, shape) for name, mask in masks.items() if mask is not None
    }
    closed = None
    for cause, closure in closures.items():
        for u in np.flatnonzero(closure[keypoints.i, keypoints.j]):
            raise InfeasibleError(
                f"K has the keypoint pair ({keypoints.i[u]}, {keypoints.j[u]}), which is closed by "
                f"{cause}. Open that pair, or take it out of K."
            )
        closed = closure if closed is None else closed | closure
    output = Output.of([term.given for term in terms], [a, b])
    return Problem(
        a=source,
        b=target,
        given_weights=(a, b),
        rounding=rounding,
        keypoints=keypoints,
        closed=closed,
        costs=tuple(costs),
        structures=tuple(structures or []),
        output=output,
    )


def fit_weights(a: Array, b: Array, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    source, target = (
        np.full(size, 1 / size) if weights is None else weights
        for weights, size in zip((read_weights("a", a), read_weights("b", b)), shape, strict=True)
    )
    sizes = len(source), len(target)
    if sizes != shape:
        hint = " G looks transposed, or a and b swapped." if sizes == shape[::-1] else ""
        raise ValueError(
            f"a and b need one weight for each source and each target point, but they have "
            f"{sizes[0]} and {sizes[1]}: G should have shape {sizes}, and has {shape}.{hint}"
        )
    return source, target


def _is_binary(matrix: np.ndarray) -> bool:
    # The first row settles it for nearly every real cost.
    return all(((part == 0) | (part == 1)).all() for part in (matrix[0], matrix))


def _warn_if_one_drowns(ground: Term, guide: Term, closed: np.ndarray | None) -> None:
    if ground.weight != 0.5 or (closed is not None and closed.all()):
        return
    ranges = [np.ptp(t.values if closed is None else t.values[~closed]) for t in (ground, guide)]
    if 0 < 10 * min(ranges) < max(ranges):
        warn(
            f"M has a range of {ranges[0]:.3g} and G of {ranges[1]:.3g}, so at alpha=0.5 one of "
            "them drowns the other. Pass M / M.max() and G / G.max(), or choose alpha."
        )
