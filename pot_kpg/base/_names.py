"""Lines up a Series or a frame with the rows that its index names."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ._backends import Array
from ._errors import warn

Names: TypeAlias = list | None  # None where rows go by position


def row_names(table: Array) -> Names:
    return _names(table.obs_names if is_anndata(table) else getattr(table, "index", None))


def column_names(table: Array) -> Names:
    return _names(getattr(table, "columns", None))


def feature_names(table: Array) -> Names:
    """As `column_names`, and also those of Polars and Arrow, whose headers are plain lists."""
    if is_anndata(table):
        return _names(table.var_names)
    header = getattr(table, "column_names", None)
    if not isinstance(header, list):  # in pandas, that would be a column of this name
        header = getattr(table, "columns", None)
    return header if isinstance(header, list) else _names(header)


def table_of(name: str, given: Any) -> Array:
    """The matrix of an AnnData object, a tensor without its gradient, or else what was given."""
    if not is_anndata(given):
        return given.detach() if hasattr(type(given), "detach") else given
    if given.X is None:
        raise ValueError(f"{name} is an AnnData object without X. Pass one of its obsm or layers.")
    return given.X[:] if given.isbacked else given.X


def is_anndata(table: Any) -> bool:
    return hasattr(type(table), "obs_names")


def _names(index: Any) -> Names:
    """pandas' default index, 0, 1, 2 and on as a range, names nothing."""
    if not hasattr(index, "get_indexer"):
        return None
    default = (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return None if default else index.tolist()


def aligned(name: str, values: Array, rows: Names, columns: Names = None) -> Array:
    """The values in the order of the named rows and columns, where both sides have names."""
    if rows is not None and (order := _order(name, "index", row_names(values), rows)):
        values = values[order] if is_anndata(values) else values.take(order, axis=0)
    if columns is not None and (order := _order(name, "header", column_names(values), columns)):
        values = values.take(order, axis=1)
    return values


def by_name(name: str, values: Array, rows: Names, size: int) -> Array:
    """A dict, or a Series of some of the rows, as one value a row, with None for the others."""
    partial = getattr(values, "ndim", 0) == 1 and len(values) < size and rows and row_names(values)
    if not partial and (not isinstance(values, Mapping) or hasattr(values, "shape")):
        return values
    keys = range(size) if rows is None else rows
    if strangers := set(values.keys()) - set(keys):
        raise ValueError(f"{name} has the key {strangers.pop()!r}, which names no item.")
    if not partial:
        return [values.get(key) for key in keys]
    # Whole numbers would become floats beside NaN.
    return (values.convert_dtypes() if values.dtype.kind in "biu" else values).reindex(rows)


def aligned_features(name: str, X: Array, own: Names, wanted: Names) -> Array:
    """An array whose columns are called `own`, in the order of the other side's features."""
    order = _order(name, "header", own, wanted, may_repeat=False)
    return X if order is None else X[:, np.array(order)]


def _order(
    name: str, part: str, own: Names, wanted: Names, may_repeat: bool = True
) -> list[int] | None:
    """The place of each wanted name among its own, or None to go by position."""
    if wanted is None or own is None or own == wanted:
        return None
    places = {label: place for place, label in enumerate(own)}
    missing = [label for label in wanted if label not in places]
    if not missing and len(places) == len(own) and (may_repeat or len(set(wanted)) == len(wanted)):
        return [places[label] for label in wanted]
    if len(missing) < len(wanted) == len(own):
        cause = f"it lacks {missing[0]!r}" if missing else "there are repeated names"
        warn(
            f"{name} is read by position, although its {part} has the data's names in another "
            f"order: {cause}. Reindex it, or pass {name}.to_numpy()."
        )
    return None


def like_pandas(given: Any, values: np.ndarray, names: Names, same_dtype: bool = False) -> Any:
    """The values on other rows, as a Series or a frame if the `given` ones were."""
    if not hasattr(getattr(given, "index", None), "get_indexer"):
        return values
    import pandas

    if values.ndim == 1:
        found = pandas.Series(values, names, name=getattr(given, "name", None))
    else:
        found = pandas.DataFrame(values, names, given.columns)
    return found.astype(given.dtypes) if same_dtype and given.ndim == found.ndim else found
