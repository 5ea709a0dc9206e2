"""The reader of names: which row, column or item a name stands for."""

import numbers
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ._backends import Array
from ._errors import warn

# None where there is no index, and a range for pandas' default one, which may or may not be names.
Names: TypeAlias = list | range | None
ABSENT, REPEATED = -1, -2  # the places of a name that no item has, and that several have


def row_names(table: Array) -> Names:
    return _names(table.obs_names if is_anndata(table) else getattr(table, "index", None))


def feature_names(table: Array) -> Names:
    """The header of a table. Those of Polars and Arrow are plain lists."""
    if is_anndata(table):
        return _names(table.var_names)
    header = getattr(table, "column_names", None)
    if not isinstance(header, list):  # in pandas, that would be a column of this name
        header = getattr(table, "columns", None)
    return header if isinstance(header, list) else _names(header)


def _names(index: Any) -> Names:
    """A range with a name is no default: pandas 3 makes one of ``set_index("id")``."""
    if not hasattr(index, "get_indexer"):
        return None
    counts = (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return range(len(index)) if counts and index.name is None else index.tolist()


def named(names: Names) -> list | None:
    """The names, unless they are pandas' default."""
    return None if isinstance(names, range) else names


def is_default(names: Sequence) -> bool:
    """Whether they are what pandas, AnnData or Polars makes up in place of names."""
    return isinstance(names, range) or all(
        isinstance(name, str) and name in (f"{k}", f"column_{k}") for k, name in enumerate(names)
    )


def table_of(name: str, given: Any) -> Array:
    """The matrix of an AnnData object or of its ``raw``, in memory and without a gradient."""
    if is_anndata(given) and (given := getattr(given, "X", None)) is None:
        raise ValueError(f"{name} is an AnnData object without X. Pass one of its obsm or layers.")
    for method in ("to_memory", "compute", "detach"):  # backed, of Dask, and of torch
        if hasattr(type(given), method):
            given = getattr(given, method)()
    return given


def is_anndata(table: Any) -> bool:
    return hasattr(type(table), "obs_names")


def is_pandas(table: Any) -> bool:
    return hasattr(getattr(table, "index", None), "get_indexer")


def locate(keys: Sequence, names: Sequence, spelling: Callable | None = None) -> np.ndarray:
    """Each key's place among the names, or `ABSENT` or `REPEATED`.

    A key that equals no name is looked up by its `spelling`, unless another key shares that.
    """
    # NumPy's dates have no zone, and are in UTC where they come from an index that has one.
    zone = "UTC" if any(getattr(next(iter(s), None), "tzinfo", 0) for s in (keys, names)) else None
    keys, names = ([canonical(name, zone) for name in side] for side in (keys, names))
    places = _places(keys, names)
    if spelling is not None and (places == ABSENT).any():
        spelled = {key: spelling(key) for key in keys}
        uses = Counter(spelled.values())
        loose = _places([spelled[key] for key in keys], [spelling(name) for name in names])
        alone = np.array([uses[spelled[key]] == 1 for key in keys])
        places = np.where((places == ABSENT) & alone, loose, places)
    return places


def _places(keys: list, names: list) -> np.ndarray:
    places: dict[Any, int] = {}
    for place, name in enumerate(names):
        places[name] = REPEATED if name in places else place
    return np.array([places.get(key, ABSENT) for key in keys], np.intp)


def canonical(name: Any, zone: str | None = None) -> Any:
    """One hashable for all the types in which arrays, tensors and indices hand out a name."""
    if type(name) in (str, int):
        return name
    if isinstance(name, np.datetime64 | np.timedelta64):  # as items, nanoseconds become integers
        if (pandas := sys.modules.get("pandas")) is None:
            return name
        is_date = isinstance(name, np.datetime64)
        return pandas.Timestamp(name, tz=zone) if is_date else pandas.Timedelta(name)
    if hasattr(name, "tolist"):
        name = list(name) if isinstance(name, np.ndarray) and name.ndim else name.tolist()
    if isinstance(name, tuple | list):
        return tuple(canonical(part, zone) for part in name)
    missing = type(name).__name__ == "NAType" or (isinstance(name, float) and name != name)
    return np.nan if missing else name  # NaN equals nothing, and is found by its identity


def is_whole(name: Any) -> bool:
    return isinstance(name, numbers.Real) and not isinstance(name, bool) and name % 1 == 0


def as_text(name: Any) -> Any:
    """A name as AnnData or a file would write it, so that 7, 7.0, "7" and b"7" are alike."""
    if isinstance(name, tuple):
        return tuple(map(as_text, name))
    if isinstance(name, bytes):
        name = name.decode("utf-8", "replace")
    text = str(int(name) if isinstance(name, float) and is_whole(name) else name)
    return (text.lstrip("0") or "0") if text.isdigit() else text.removesuffix(" 00:00:00")


def in_any_case(name: Any) -> str:
    return str(as_text(name)).casefold()


def _order(
    name: str, part: str, own: Names, wanted: Names, values: Array = None
) -> np.ndarray | None:
    """The place of each wanted name among its own, or None to go by position.

    Where it could be either, there is a warning, unless the `values` are the same both ways.
    """
    if own is None or wanted is None or (isinstance(own, range) and isinstance(wanted, range)):
        return None
    doubtful = isinstance(own, range) or isinstance(wanted, range)
    if doubtful and not all(in_any_case(canonical(s[0])).isdigit() for s in (own, wanted) if s):
        return None  # one name that is no position settles it
    if [*map(canonical, own)] == [*map(canonical, wanted)]:
        return None
    places = locate(wanted, own, in_any_case)
    found, same_size = places >= 0, len(own) == len(wanted)
    if same_size and (places == np.arange(len(own))).all():
        return None
    complete = found.all() and (part == "index" or len(set(places)) == len(places))
    if is_default(own) or is_default(wanted):  # AnnData's are names only beside its own strings
        doubtful |= bool((locate(wanted, own) == ABSENT).all())
    if complete and not doubtful:
        return places
    if complete and same_size:
        if not (is_pandas(values) and values.take(places).set_axis(values.index).equals(values)):
            warn(
                f"{name} is read by position, although its {part} has the data's names in another "
                "order: one of the two is a default 0, 1, 2 and on, which may name nothing. To go "
                f"by position, pass {name}.to_numpy(). To go by name, give both the same names, "
                'and name a default index, as with rename_axis(index="id", columns="feature").'
            )
    elif same_size and not doubtful and (places != ABSENT).any():
        lacking = np.flatnonzero(places == ABSENT)
        cause = f"it lacks {wanted[lacking[0]]!r}" if len(lacking) else "there are repeated names"
        warn(
            f"{name} is read by position, although its {part} has the data's names in another "
            f"order: {cause}. Reindex it, or pass {name}.to_numpy()."
        )
    return None


def aligned(name: str, values: Array, rows: Names, columns: Names = None) -> Array:
    """The values in the order of the named rows and columns, where both sides have names."""
    if rows and (order := _order(name, "index", row_names(values), rows, values)) is not None:
        values = values.take(order) if is_pandas(values) else values[order]
    if columns and (order := _order(name, "header", feature_names(values), columns)) is not None:
        values = take_columns(values, order)
    return values


def aligned_features(name: str, X: Array, own: Names, wanted: Names) -> Array:
    """An array whose columns are called `own`, in the order of the other side's features."""
    order = _order(name, "header", own, wanted)
    return X if order is None else X[:, order]


def take_columns(table: Array, places: np.ndarray) -> Array:
    if hasattr(type(table), "select"):  # Polars and Arrow
        header: Any = feature_names(table)
        return table.select([header[place] for place in places])
    return table.take(places, axis=1) if is_pandas(table) else table[:, places]


def item_places(name: str, values: Array, rows: Names, size: int) -> np.ndarray | None:
    """Each item's place in a dict, or in a table of some items; `ABSENT` where it has none.

    None for any other values, which must have a row for each item.
    """
    is_dict = isinstance(values, Mapping) and not hasattr(values, "shape")
    own = list(values) if is_dict else named(row_names(values))
    if own is None or not (is_dict or (rows and len(own) < size)):
        return None
    if not is_dict and is_default(own) and (locate(own, rows or ()) == ABSENT).all():
        return None  # AnnData's default names, on a table that is merely too short
    places = locate(rows or range(size), own, in_any_case)
    if (places == REPEATED).any():
        repeated = (rows or range(size))[places.argmin()]
        raise ValueError(f"{name} has several entries for {repeated!r}. Keep one.")
    for stranger in np.setdiff1d(np.arange(len(own)), places):
        raise ValueError(f"{name} has the key {own[stranger]!r}, which names no item. Drop it.")
    return places


def by_name(name: str, values: Array, rows: Names, size: int) -> Array:
    """A dict, or a Series or frame of some items, with a row for each item. Others are missing."""
    if is_anndata(values) or (places := item_places(name, values, rows, size)) is None:
        return values
    if is_pandas(values):
        return take_rows(values, places, rows)
    entries = list(values.values())
    shape = next((np.shape(entry) for entry in entries if entry is not None), ())
    blank = np.full(shape, None).tolist()
    return [blank if k == ABSENT or entries[k] is None else entries[k] for k in places]


def take_rows(table: Any, places: np.ndarray, names: Names) -> Any:
    """Rows of a Series or a frame under other names, with missing values for `ABSENT`."""

    def nullable(column: Any) -> Any:  # whole numbers would become floats beside NaN
        return column.convert_dtypes() if column.dtype.kind in "biu" else column

    if (places == ABSENT).any():
        table = nullable(table) if table.ndim == 1 else table.apply(nullable)
    return table.reset_index(drop=True).reindex(places).set_axis(as_index(names, len(places)))


def as_index(names: Names, size: int) -> Any:
    """A pandas index that holds each name as it is."""
    import pandas

    if not names or isinstance(names, range):
        return pandas.RangeIndex(size)
    mixed = len(set(map(type, names))) > 1  # beside a float or None, an integer would be rounded
    return pandas.Index(names, dtype=object if mixed else None, tupleize_cols=False)


def like_pandas(given: Any, values: np.ndarray, names: Names, same_dtype: bool = False) -> Any:
    """The values on other rows, as a Series or a frame if the `given` ones were."""
    if not is_pandas(given):
        return values
    import pandas

    index = as_index(names, len(values))
    if values.ndim == 1:
        found = pandas.Series(values, index, name=given.name if given.ndim == 1 else None)
    else:
        found = pandas.DataFrame(values, index, given.columns)
    return found.astype(given.dtypes) if same_dtype and given.ndim == found.ndim else found
