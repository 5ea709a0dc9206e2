"""Tells points that differ from points that differ only by rounding error."""

import numpy as np

from ..base._arrays import to_host
from ..base._backends import Array
from ..base._errors import warn
from ..base._sparse import is_sparse

# Ranges relative to the values, by the width of their floats. Up to the first, values are equal:
# more absorbs the error of longer computations, and erases real differences on a large offset.
_EQUAL = {64: 32 * 2.0**-52, 32: 16 * 2.0**-23, 16: 16 * 2.0**-23}
# Up to the second they are kept, with a warning: more catches more noise, and more real data.
_DOUBTFUL = {64: 1e-12, 32: 1e-5, 16: 4e-3}


def are_one_point(name: str, X: Array, bits: int, size: float = 0.0) -> bool:
    """Whether all rows are equal up to rounding. No column counts as smaller than `size`."""
    return _widest_range(name, X, _EQUAL[bits], size) <= _EQUAL[bits]


def constant_rows(X: np.ndarray, bits: int) -> np.ndarray:
    """For each row, whether its entries are equal up to rounding."""
    return _relative_ranges(X.T) <= _EQUAL[bits]


def warn_of_rounding(name: str, X: Array, bits: int) -> None:
    """Distances are divided by the largest, so they would hide how little the rows differ."""
    if 0 < (widest := _widest_range(name, X, _DOUBTFUL[bits])) <= _DOUBTFUL[bits]:
        outcome = "They count as one point" if widest <= _EQUAL[bits] else "They are kept apart"
        warn(
            f"All rows of {name} are equal to within {widest:.0e} of their size, which may be only "
            f"rounding error. {outcome}. If the differences are real, subtract the common offset."
        )


def _widest_range(name: str, X: Array, limit: float, size: float = 0.0) -> float:
    """Of any column, or inf as soon as it is known to pass the limit."""
    if is_sparse(X):
        count, X = X.shape[0], X.tocsr()
        if np.ptp(np.diff(X.indptr)) or np.ptp(X.indices.reshape(count, -1), axis=0).any():
            return np.inf
        X = X.data.reshape(count, -1)
    ends = to_host(name, X[np.array([0, len(X) - 1])])
    if _relative_ranges(ends, size).max(initial=0) > limit:
        return np.inf
    return float(_relative_ranges(to_host(name, X), size).max(initial=0))


def _relative_ranges(X: np.ndarray, size: float = 0.0) -> np.ndarray:
    low, high = X.min(0), X.max(0)
    sizes = np.maximum(np.maximum(high, -low), size)
    sizes[sizes == 0] = 1
    return high / sizes - low / sizes  # high - low may overflow
