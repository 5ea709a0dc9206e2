"""Labels and values on the host, each entry as it was given: none is rounded or unmasked."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from ._arrays import from_tensor, is_frame, to_host
from ._backends import Array, is_tensor
from ._names import is_anndata, is_pandas, table_of
from ._sparse import is_sparse

# NumPy turns NaN among strings into a string, and pandas has marks of its own.
MISSING = ("nan", "<NA>", "NaT")
_EXACT_BELOW = 2.0**53  # float64 holds every whole number below this


def as_array(name: str, values: Array) -> np.ndarray:
    """With None for masked entries. A list's items keep their types."""
    if is_sparse(values) or is_anndata(values) or isinstance(values, Mapping | Set):
        return to_host(name, values)
    if is_tensor(values):
        return from_tensor(name, values)
    if np.ma.is_masked(values):
        return np.array(values.tolist(), dtype=object)
    if isinstance(values, list | tuple):
        return np.array(_plain(name, values), dtype=object)
    if is_sparse(values := table_of(name, values)):
        return to_host(name, values)
    held = np.asarray(values)
    if held.dtype.kind == "f" and (np.abs(held) >= np.float64(_EXACT_BELOW)).any():
        # A column of integers becomes floats beside a missing value or a column of floats.
        if is_frame(values):
            return np.array(frame_rows(values), dtype=object)
        if "float" not in str(getattr(values, "dtype", "")).lower():
            return np.array(_column(values), dtype=object)
    if held.dtype == object:
        return np.frompyfunc(lambda entry: _plain(name, entry), 1, 1)(held) if held.ndim else held
    return held


def frame_rows(frame: Any) -> list[tuple]:
    """The rows of a pandas, Polars or Arrow table, read without a dtype for all columns."""
    if is_pandas(frame):
        columns = [column for _, column in frame.items()]
    else:
        columns = frame.get_columns() if hasattr(frame, "get_columns") else frame.columns
    return list(zip(*map(_column, columns), strict=True))


def _column(column: Any) -> list:
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def _plain(name: str, entry: Any) -> Any:
    """Without the tensors, 0-d arrays and masks that a list may hold."""
    if entry is None or isinstance(entry, str | int | float | np.generic):
        return entry
    if entry is np.ma.masked:
        return None
    if isinstance(entry, list | tuple) or (np.ma.is_masked(entry) and entry.ndim):
        parts = [_plain(name, part) for part in entry]
        return tuple(parts) if isinstance(entry, tuple) else parts
    if is_tensor(entry):
        entry = from_tensor(name, entry)
    return _plain(name, entry[()]) if isinstance(entry, np.ndarray) and not entry.ndim else entry


def narrowed(objects: np.ndarray) -> np.ndarray:
    """An array of objects in the dtype that NumPy finds for them, if that changes no entry."""
    try:
        typed = np.array(objects.tolist())
    except ValueError:  # sequences of unequal lengths
        return objects
    if typed.shape != objects.shape:
        return objects
    if typed.dtype.kind == "U":
        return typed if all(isinstance(entry, str) for entry in objects.flat) else objects
    if typed.dtype.kind == "f":
        large = objects[np.abs(typed) >= np.float64(_EXACT_BELOW)]
        if any(isinstance(entry, int | np.integer) for entry in large):
            return objects
    return typed


def is_missing(values: np.ndarray) -> np.ndarray:
    """Where an array holds None, NaN or one of pandas' marks."""
    if values.dtype != object:
        return values != values
    marked = np.frompyfunc(
        lambda x: x is None or not isinstance(x, str) and str(x) in MISSING, 1, 1
    )
    return marked(values) > 0
