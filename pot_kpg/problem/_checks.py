"""Checks of single arguments. An error says what came, what was expected, and how to mend it."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from ._arrays import Array, float_bits, is_tensor, to_host

WIDENED_ROUNDING = 2e-7  # that float32 leaves in weights which are then widened


def read_number(name: str, value: Any, expected: str, accepts: Callable[[float], bool]) -> float:
    try:
        host = to_host(name, value)
    except ValueError:
        host = np.empty(0)
    if host.ndim or host.dtype == bool or not accepts(float(host)):
        raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return float(host)


def read_fraction(name: str, value: Any) -> float:
    return read_number(name, value, "a number in [0, 1]", lambda x: 0 <= x <= 1)


def read_nonnegative(name: str, value: Any) -> float:
    return read_number(name, value, "a finite number >= 0", lambda x: 0 <= x < math.inf)


def read_positive(name: str, value: Any) -> float:
    return read_number(name, value, "a finite number above 0", lambda x: 0 < x < math.inf)


def read_threshold(value: Any) -> float:
    return read_number("threshold", value, "a cosine in [-1, 1]", lambda x: -1 <= x <= 1)


def read_count(name: str, value: Any) -> int:
    return int(read_number(name, value, "a whole number >= 1", lambda x: x >= 1 and x % 1 == 0))


def read_choice(name: str, value: Any, choices: Collection[str], context: str = "") -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}{context}, got {value!r}.")
    return value.lower()


def read_sides(name: str, value: Any) -> tuple[Any, Any]:
    """One setting for both domains, or a (source, target) pair."""
    if not isinstance(value, tuple | list) and not getattr(value, "ndim", 0):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a (source, target) pair, got {value!r}.")
    return value[0], value[1]


def read_matrix(name: str, array: Array, shape: tuple[int, int] | None = None) -> np.ndarray:
    """A non-empty matrix on the host, in the dtype that it came in."""
    matrix = to_host(name, array)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a non-empty 2-D array, got shape {matrix.shape}.")
    if shape is not None and matrix.shape != shape:
        hint = " It looks transposed." if matrix.shape == shape[::-1] else ""
        raise ValueError(f"{name} must have shape {shape}, got {matrix.shape}.{hint}")
    return matrix


def read_finite(name: str, array: Array, shape: tuple[int, int] | None = None) -> np.ndarray:
    matrix = read_matrix(name, array, shape).astype(np.float64, copy=False)
    refuse_entries(name, matrix, ~np.isfinite(matrix), "finite numbers")
    return matrix


def read_points(name: str, X: Array) -> Array:
    """Finite rows in float64, by scikit-learn's rules. Sparse ones stay sparse."""
    if X is None:
        raise ValueError(f"{name} must be an array with a row for each point, got None.")
    X = to_host(name, X) if is_tensor(X) else X
    X = check_array(X, accept_sparse="csr", dtype=np.float64, input_name=name)
    return scipy.sparse.csr_array(X) if scipy.sparse.issparse(X) else X


def refuse_entries(name: str, array: np.ndarray, bad: np.ndarray, expected: str) -> None:
    """Raise an error that shows the first bad entry, if there is one."""
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        shown = "NaN" if np.isnan(array[where]) else array[where]
        raise ValueError(
            f"{name} must hold {expected}, but {name}[{', '.join(map(str, where))}] is {shown}."
        )


def refuse_gradient(name: str, array: Array) -> None:
    if getattr(array, "requires_grad", False) or "Tracer" in type(array).__name__:
        raise ValueError(
            f"{name} asks for a gradient, which a lazy plan cannot give. Detach it, or use "
            "lazy=False on a smaller batch."
        )


def read_weights(name: str, array: Array) -> np.ndarray | None:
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


def rounding_of(given: tuple[Array, Array], weights: tuple[np.ndarray, np.ndarray]) -> float:
    """The relative difference up to which two of these masses count as equal."""
    rounding = {16: 8e-3, 32: 2e-6, 64: 1e-12}[min(map(float_bits, given))]
    return max(rounding, WIDENED_ROUNDING) if any(map(_was_float32, weights)) else rounding


def _was_float32(weights: np.ndarray) -> bool:
    """Whether fractions need most of float32's digits and no more, as after ``.tolist()``."""
    digits = np.frexp(weights)[0]
    return bool(
        not (digits * 2**24 % 1).any() and (digits * 2**12 % 1).any() and (weights % 1).any()
    )


def read_mask(name: str, array: Array, shape: tuple[int, int]) -> np.ndarray:
    mask = read_matrix(name, array, shape)
    if mask.dtype != bool:
        refuse_entries(name, mask, (mask != 0) & (mask != 1), "True (allowed) or False (closed)")
    return mask.astype(bool, copy=False)
