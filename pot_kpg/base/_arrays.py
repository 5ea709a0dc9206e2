"""Readers of arrays. An error says what came, what was expected, and how to mend it."""

import math
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from ._backends import NUMPY, Array, backend_of, cast, float_bits, is_tensor, is_traced
from ._errors import warn
from ._limits import require_dense_copy
from ._names import Names, aligned, feature_names, is_anndata, is_pandas
from ._sparse import dense_tensor, is_sparse, stored_entries
from ._threads import GLOBAL_STATE


def to_host(name: str, array: Array) -> np.ndarray:
    """A NumPy array of booleans, integers or floats. It may share the caller's memory."""
    _refuse_unless_table(name, array)
    if is_sparse(array):
        require_dense_copy(name, array.shape)
        if len(array.shape) == 2 and min(array.shape):
            return read_sparse(name, array).toarray()
        return (
            array.toarray() if scipy.sparse.issparse(array) else to_host(name, dense_tensor(array))
        )
    if is_tensor(array):
        array = from_tensor(name, array)
    try:
        try:
            host = np.asarray(array)
        except (TypeError, RuntimeError):  # as for a list of tensors on a device
            host = np.asarray(_with_host_items(name, array))
        if host.dtype == object and array is not None:
            host = np.array(host.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if host.dtype.kind not in "biuf":
        got = "None" if array is None else f"{type(array).__name__} with entries of {host.dtype}"
        dtypes = getattr(array, "dtypes", None)
        if dtypes is not None and hasattr(dtypes, "items"):  # those of a pandas frame
            texts = [column for column, dtype in dtypes.items() if dtype.kind not in "biuf"]
            got = f"the columns {texts[:5]}. Drop them, or make names the index" if texts else got
        raise ValueError(f"{name} must hold real numbers and no missing values, got {got}.")
    return host


def _with_host_items(name: str, items: Array) -> Array:
    if isinstance(items, list | tuple):
        return [_with_host_items(name, item) for item in items]
    return from_tensor(name, items) if is_tensor(items) and not is_traced(items) else items


def _refuse_unless_table(name: str, array: Array) -> None:
    """NumPy would read a graph as the list of its nodes, and a masked array without its mask."""
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries, whose meaning is unclear. Fill them first.")
    if isinstance(array, list | tuple) and any(
        isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in array
    ):
        warn(f"{name} is a list with masked entries, whose masks are ignored. Fill them first.")
    if hasattr(type(array), "is_directed"):
        raise ValueError(
            f"{name} is a graph, and not a table of numbers. Pass its adjacency matrix as a "
            'structure, or its shortest paths with metric="precomputed".'
        )
    if isinstance(array, Mapping | Set) and not scipy.sparse.issparse(array):
        raise ValueError(
            f"{name} is a {type(array).__name__}, whose order is unclear. Pass an array or a list."
        )
    if is_anndata(array):
        raise ValueError(f"{name} holds several tables. Pass one, such as {name}.X.")
    if hasattr(type(array), "to_memory") and hasattr(array, "format"):
        raise ValueError(f"{name} is a sparse matrix in a file. Pass {name}.to_memory().")
    if hasattr(type(array), "compute") and scipy.sparse.issparse(getattr(array, "_meta", None)):
        raise ValueError(f"{name} is a Dask array with sparse chunks. Pass {name}.compute().")


def is_frame(table: Array) -> bool:
    """Whether it is a table of pandas, Polars or Arrow."""
    return hasattr(type(table), "columns") and feature_names(table) is not None


@contextmanager
def advice_for_frames(table: Array) -> Iterator[None]:
    """Add the remedy to an error about what a frame holds."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if isinstance(error, MemoryError) or not is_frame(table) or not min(table.shape):
            raise
        raise ValueError(
            f"{error}\nTo turn strings, dates and missing values into numbers, use scikit-learn's "
            'ColumnTransformer: see "Frames with strings, dates or gaps" in docs/errors.md.'
        ) from error


def from_tensor(name: str, tensor: Array) -> np.ndarray:
    nx = backend_of(tensor)
    tensor = nx.detach(tensor)
    if getattr(tensor, "is_quantized", False):
        tensor = tensor.dequantize()
    narrow = float_bits(tensor) == 16 or "float8" in str(tensor.dtype)
    try:  # NumPy has no bfloat16 and no float8
        return nx.to_numpy(cast(tensor, np.float32) if narrow else tensor)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"{name} has no concrete values, as under torch.func, jax.jit or jax.vmap, and the "
            "solvers need them. Use torch.autograd.grad or jax.grad, on one problem at a time."
        ) from error


def as_float64(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype != np.float64:
        require_dense_copy(name, array.shape)
    return array.astype(np.float64, copy=False)


def read_matrix(name: str, array: Array, shape: tuple[int, int] | None = None) -> np.ndarray:
    """A non-empty matrix on the host, in the dtype that it came in."""
    matrix = to_host(name, array)
    check_shape(name, matrix.shape, shape)
    return matrix


def check_shape(name: str, got: tuple[int, ...], shape: tuple[int, int] | None = None) -> None:
    if len(got) != 2 or not min(got):
        raise ValueError(f"{name} must be a non-empty 2-D array, got shape {got}.")
    if shape is not None and got != shape:
        hint = " It looks transposed." if got == shape[::-1] else ""
        raise ValueError(f"{name} must have shape {shape}, got {got}.{hint}")


def read_finite(name: str, array: Array, shape: tuple[int, int] | None = None) -> np.ndarray:
    with advice_for_frames(array):
        matrix = as_float64(name, to_host(name, array))
        if matrix.size and matrix.ndim == 2 and not np.isfinite([matrix.min(), matrix.max()]).all():
            refuse_entries(name, matrix, ~np.isfinite(matrix), "finite numbers")
    check_shape(name, matrix.shape, shape)
    return matrix


def read_points(name: str, X: Array) -> Array:
    """Finite rows in float64, by scikit-learn's rules. Sparse ones stay sparse, as a copy."""
    if X is None:
        raise ValueError(f"{name} must be an array with a row for each point, got None.")
    _refuse_unless_table(name, X)
    if is_sparse(X):
        X = read_sparse(name, X)
    elif is_tensor(X):
        X = to_host(name, X)
    elif is_pandas(X) and X.ndim == 2 and X.columns.has_duplicates:  # scikit-learn refuses those
        X = X.set_axis(range(X.shape[1]), axis=1)
    with advice_for_frames(X), GLOBAL_STATE:
        try:
            return check_array(X, accept_sparse="csr", dtype=np.float64, input_name=name)
        except (TypeError, ValueError) as error:
            if name in str(error) or (isinstance(error, TypeError) and not is_frame(X)):
                raise
            raise ValueError(f"{name} must be a table of numbers: {error}") from error


def read_sparse(name: str, matrix: Array) -> scipy.sparse.csr_array:
    """A copy of a sparse matrix of any backend. SciPy would sort the caller's indices in place."""
    check_shape(name, tuple(matrix.shape))
    if not scipy.sparse.issparse(matrix):
        values, indices = (to_host(name, part) for part in stored_entries(matrix))
        matrix = scipy.sparse.coo_array((values, tuple(indices)), tuple(matrix.shape))
    copy = matrix.copy()
    if matrix.dtype.kind in "iuf" and not getattr(copy, "has_canonical_format", True):
        # Repeated entries add up, which wraps or rounds in a narrow dtype. So does `astype`.
        copy.data = copy.data.astype(np.dtype(f"{matrix.dtype.kind}8"), copy=False)
    copy = scipy.sparse.csr_array(copy)
    copy.sum_duplicates()
    return copy.astype(matrix.dtype, copy=False) if copy.nnz == matrix.nnz else copy


def has_missing_entries(name: str, matrix: Array, diagonal: bool = True) -> bool:
    """Whether a matrix is sparse, and leaves out an entry that would be read as 0."""
    if hasattr(type(matrix), "sparse") and hasattr(matrix, "sparse"):  # pandas' sparse columns
        if any(dtype.fill_value != 0 for dtype in np.ravel(matrix.dtypes)):
            return False
        matrix = matrix.sparse.to_coo()
    if not is_sparse(matrix):
        return False
    stored = read_sparse(name, matrix).tocoo()
    m, n = stored.shape
    if diagonal:
        return stored.nnz < m * n
    return bool(np.count_nonzero(stored.row != stored.col) < m * n - min(m, n))


def refuse_entries(name: str, array: np.ndarray, bad: np.ndarray, expected: str) -> None:
    """Raise an error that shows the first bad entry, if there is one."""
    if bad.any():
        where = np.unravel_index(bad.argmax(), bad.shape)
        shown = "NaN" if np.isnan(array[where]) else array[where]
        raise ValueError(
            f"{name} must hold {expected}, but {name}[{', '.join(map(str, where))}] is {shown}."
        )


def refuse_gradient(name: str, array: Array) -> None:
    if is_traced(array):
        raise ValueError(
            f"{name} asks for a gradient, which a lazy plan cannot give. Detach it, or use "
            "lazy=False on a smaller batch."
        )


def read_mask(
    name: str, array: Array, shape: tuple[int, int], names: tuple[Names, Names]
) -> np.ndarray | None:
    if array is None:
        return None
    mask = read_matrix(name, aligned(name, array, *names), shape)
    if mask.dtype != bool:
        expected = "True (allowed) or False (forbidden)"
        refuse_entries(name, mask, (mask != 0) & (mask != 1), expected)
    return mask.astype(bool, copy=False)


def extremes(name: str, array: Array) -> tuple[float, float]:
    """The lowest and the highest entry, found on the array's own device. NaN gives both as inf."""
    nx = backend_of(array)
    if nx is NUMPY:
        low, high = array.min(), array.max()
    else:
        low, high = to_host(name, nx.stack([nx.min(nx.detach(array)), nx.max(nx.detach(array))]))
    return (-math.inf, math.inf) if np.isnan(low + 0.0) else (float(low), float(high))
