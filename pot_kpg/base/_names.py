"""Lines up a Series or a frame with the rows that its index names."""

from typing import Any, TypeAlias

import numpy as np

from ._backends import Array
from ._errors import warn

Names: TypeAlias = list | None  # None where rows go by position


def row_names(table: Array) -> Names:
    return _names(getattr(table, "index", None))


def column_names(table: Array) -> Names:
    return _names(getattr(table, "columns", None))


def _names(index: Any) -> Names:
    """pandas' default index, 0, 1, 2 and on as a range, names nothing."""
    if not hasattr(index, "get_indexer"):
        return None
    default = (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return None if default else index.tolist()


def aligned(name: str, values: Array, rows: Names, columns: Names = None) -> Array:
    """The values in the order of the named rows and columns, where both sides have names."""
    for axis, wanted in enumerate((rows, columns)):
        own = None if wanted is None else (row_names, column_names)[axis](values)
        if wanted is None or own is None or own == wanted:
            continue
        places = {label: place for place, label in enumerate(own)}
        missing = [label for label in wanted if label not in places]
        if not missing and len(places) == len(own):
            values = values.take([places[label] for label in wanted], axis=axis)
        elif len(missing) < len(wanted) == len(own):
            cause = f"lacks {missing[0]!r}" if missing else "repeats names"
            warn(
                f"{name} is read by position, although its {('index', 'header')[axis]} has the "
                f"data's names in another order: it {cause}. Reindex it, or pass {name}.to_numpy()."
            )
    return values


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
