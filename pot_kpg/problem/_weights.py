"""The weights of the two sides."""

from dataclasses import dataclass

import numpy as np

from ..base._arrays import refuse_entries, to_host
from ..base._backends import Array, float_bits
from ..base._names import Names, aligned

WIDENED_ROUNDING = 2e-7  # that float32 leaves in weights which are then widened
_ROUNDING = {16: 8e-3, 32: 2e-6, 64: 1e-12}  # of sums of weights, by the width of their floats


@dataclass(frozen=True)
class Weights:
    a: np.ndarray
    b: np.ndarray
    given: tuple[Array, Array] = (None, None)  # the caller's arrays, where gradients go
    rounding: float = _ROUNDING[64]  # the relative difference up to which two masses are equal


def read_weight_pair(
    a: Array,
    b: Array,
    shape: tuple[int, int] | None,
    names: tuple[Names, Names] = (None, None),
    matrix: str = "the plan",
) -> Weights:
    """Uniform where none are given. `shape` is that of `matrix`, and `names` those of its sides."""
    sides = []
    for side, (name, given) in enumerate((("a", a), ("b", b))):
        weights = _read_weights(name, aligned(name, given, names[side]))
        if weights is None and shape is not None:
            weights = np.full(shape[side], 1 / shape[side])
        if weights is None:
            raise ValueError(
                f"{name} is empty, so the size of the mask is unknown. For n uniform weights, "
                "pass ot.unif(n)."
            )
        sides.append(weights)
    sizes = len(sides[0]), len(sides[1])
    if shape not in (None, sizes):
        hint = f" Is {matrix} transposed, or are a and b swapped?" if sizes[::-1] == shape else ""
        raise ValueError(
            f"a and b need one weight for each source and each target point, but they have "
            f"{sizes[0]} and {sizes[1]}, and {matrix} has shape {shape}.{hint}"
        )
    rounding = _ROUNDING[min(float_bits(a), float_bits(b))]
    if any(map(_was_float32, sides)):
        rounding = max(rounding, WIDENED_ROUNDING)
    return Weights(sides[0], sides[1], (a, b), rounding)


def _read_weights(name: str, array: Array) -> np.ndarray | None:
    """Weights in float64, or None for uniform ones."""
    if array is None:
        return None
    weights = to_host(name, array).astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"{name} must be a 1-D array of weights, got shape {weights.shape}.")
    if not weights.size:
        return None
    bad = ~((weights >= 0) & (weights < np.inf))
    refuse_entries(name, weights, bad, "finite, non-negative weights")
    if not weights.any():
        raise ValueError(f"{name} has a total mass of 0. Give a positive weight to some point.")
    return weights


def _was_float32(weights: np.ndarray) -> bool:
    """Whether fractions need most of float32's digits and no more, as after ``.tolist()``."""
    digits = np.frexp(weights)[0]
    return bool(
        not (digits * 2**24 % 1).any() and (digits * 2**12 % 1).any() and (weights % 1).any()
    )
