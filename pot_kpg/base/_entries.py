"""One view of a dense matrix, a tensor and a CSR matrix, for work that goes entry by entry."""

from typing import Any

import numpy as np
import scipy.sparse

from ._devices import fetch, is_torch
from ._indices import slices


def entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stored values, not a copy, with row and column indices that broadcast to them."""
    m, n = matrix.shape
    if scipy.sparse.issparse(matrix):
        rows = np.repeat(np.arange(m, dtype=matrix.indices.dtype), np.diff(matrix.indptr))
        return matrix.data, rows, matrix.indices
    return matrix, np.arange(m)[:, None], np.arange(n)


def stored_values(matrix: Any) -> np.ndarray:
    return matrix.data if scipy.sparse.issparse(matrix) else matrix


def values_at(matrix: scipy.sparse.csr_array, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """A sparse matrix's values at a list of places. A long list is quicker on a dense copy."""
    m, n = matrix.shape
    if m * n < 8 * len(i):
        return matrix.toarray().take(i * np.intp(n) + j)
    return np.ravel(matrix[i, j]) if len(i) else np.zeros(0, matrix.dtype)


def with_values(matrix: scipy.sparse.csr_array, values: np.ndarray) -> scipy.sparse.csr_array:
    """Other values in the same places. SciPy sorts indices in place, so they are not shared."""
    return scipy.sparse.csr_array((values, matrix.indices.copy(), matrix.indptr), matrix.shape)


def listed(
    values: Any, i: np.ndarray, j: np.ndarray, shape: tuple[int, ...]
) -> scipy.sparse.csr_array:
    """A CSR matrix in float32, with the narrow indices that keep its products small."""
    values = np.broadcast_to(np.asarray(values, np.float32), len(i))
    return scipy.sparse.csr_array((values, (i.astype(np.int32), j.astype(np.int32))), shape)


def with_narrow_indices(matrix: Any) -> scipy.sparse.csr_array:
    """The shortest paths of SciPy 1.12 take no others."""
    matrix = scipy.sparse.csr_array(matrix)
    places = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return scipy.sparse.csr_array((matrix.data, *places), matrix.shape)


def minima(matrix: Any, axis: int) -> np.ndarray:
    """Of the stored values along an axis; 0 where there are none."""
    if is_torch(matrix):
        lowest = fetch(matrix.amin(axis))
    elif not scipy.sparse.issparse(matrix):
        lowest = matrix.min(axis)
    else:
        values, i, j = entries(matrix)
        lowest = np.full(matrix.shape[1 - axis], np.inf, values.dtype)
        np.minimum.at(lowest, i if axis == 1 else j, values)
    return np.where(lowest < np.inf, lowest, 0)


def argmax_in_rows(matrix: Any) -> np.ndarray:
    """Of a sparse matrix without negative entries, or a dense one. SciPy's loops in Python."""
    if not scipy.sparse.issparse(matrix):
        return matrix.argmax(1)
    matrix = scipy.sparse.csr_array(matrix)
    (values, i, j), (m, n) = entries(matrix), matrix.shape
    top, found = (values == -minima(-matrix, 1)[i]) & (values > 0), np.full(m, n)
    np.minimum.at(found, i[top], j[top].astype(found.dtype))
    return found % n


def largest_in_rows(matrix: Any, count: int) -> scipy.sparse.csr_array:
    """The `count` largest entries of each row, as a sparse matrix."""
    m, n = matrix.shape
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.csr_array(matrix)
        values, i, j = entries(matrix)
        order = np.lexsort((-values, i))
        kept = order[np.arange(len(order)) - matrix.indptr[i] < count]
        return listed(values[kept], i[kept], j[kept], (m, n))
    count, parts = min(count, n), slices(m, 2**20 // n)
    if is_torch(matrix):
        values, j = map(fetch, matrix.topk(count))
    else:
        j = np.vstack([np.argpartition(matrix[rows], -count)[:, -count:].copy() for rows in parts])
        values = np.take_along_axis(matrix, j, axis=1)
    return listed(values.ravel(), np.repeat(np.arange(m), count), j.ravel(), (m, n))


def restricted(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> scipy.sparse.csr_array:
    """A copy of some sorted rows and columns of a CSR matrix. SciPy's indexing is slower."""
    matrix, places = matrix[rows], np.full(matrix.shape[1], -1, np.int32)
    places[columns] = np.arange(len(columns))
    j = places[matrix.indices]
    starts = np.append(0, np.cumsum(j >= 0, dtype=np.int32))[matrix.indptr].astype(np.int32)
    return scipy.sparse.csr_array(
        (matrix.data[j >= 0], j[j >= 0], starts), (len(rows), len(columns))
    )
