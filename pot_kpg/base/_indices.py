"""Indices for working on a part of the rows."""

import numpy as np

_CACHED = 2**16  # entries that stay in the processor's cache


def spread(size: int, count: int) -> np.ndarray:
    """Up to `count` indices at even steps."""
    return np.linspace(0, size - 1, min(size, count)).astype(int)


def slices(size: int, step: int) -> list[slice]:
    """scikit-learn's ``gen_batches``, without the 90 µs that it takes to check its arguments."""
    step = max(step, 1)
    return [slice(first, min(first + step, size)) for first in range(0, size, step)]


def submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``matrix[np.ix_(rows, columns)]``, several times as fast."""
    block = np.empty((len(rows), len(columns)), matrix.dtype)
    for part in slices(len(rows), _CACHED // matrix.shape[1]):
        matrix[rows[part]].take(columns, axis=1, out=block[part], mode="clip")
    return block
