"""What AnnData and networkx hold under a name: a representation, a column, a node attribute."""

from typing import Any

import numpy as np

from ..base._arrays import to_host
from ..base._errors import warn
from ..base._indices import spread
from ..base._names import is_anndata, row_names, table_of
from ..geometry._geometry import Geometry
from ..geometry._points import Points
from ..geometry._reading import read_domain

_SAMPLE = 200  # rows, that show whether a table holds counts
_MANY_COUNTS = 30  # a largest count from which sizes and a few features rule the distances


def read_side(name: str, given: Any, key: str | None) -> Geometry:
    """A domain, from the representation `key` if it is an AnnData object."""
    if key is None:
        side = read_domain(name, given)
        if is_anndata(given) and isinstance(side, Points):
            _warn_of_counts(side)
        return side
    if not is_anndata(given):
        raise ValueError(
            f"use_rep is {key!r}, but {name} is no AnnData object. Pass a pair, with None for it."
        )
    side = read_domain(name, represented(name, given, key))
    side.names, side.use_rep = row_names(given), key
    return side


def represented(name: str, given: Any, key: str | None) -> Any:
    """What an AnnData object holds under a key. Anything else is as it was given."""
    if key is None or not is_anndata(given):
        return given
    held = {**getattr(given, "layers", {}), **getattr(given, "obsm", {})}
    if key not in held and key != "X":
        keys = ", ".join(repr(other) for other in held if other) or "nothing"
        raise ValueError(
            f"use_rep is {key!r}, but {name} has {keys} in obsm and layers. For a key on each "
            "side, pass a pair."
        )
    return held.get(key, given)


def for_each_side(name: str, value: Any) -> tuple[Any, Any]:
    if isinstance(value, tuple | list) and len(value) == 2:
        return value[0], value[1]
    if value is not None and not isinstance(value, str):
        raise ValueError(f"{name} must be a key, or a pair of them with None for X, got {value!r}.")
    return value, value


def looked_up(name: str, value: Any, data: tuple[Any, Any]) -> Any:
    """`labels` or `common`, with values in place of names. A tuple has one for each side."""
    if are_keys(value):
        value = value, value
    if not isinstance(value, tuple | list) or len(value) != 2:
        return value
    return tuple(
        values_of(name, given, own, side) if _names_columns(name, own, given) else own
        for own, given, side in zip(value, data, ("source", "target"), strict=True)
    )


def are_keys(value: Any) -> bool:
    keys = value if isinstance(value, list) and value else [value]
    return all(isinstance(key, str) for key in keys)


def _names_columns(name: str, value: Any, given: Any) -> bool:
    """A list of strings in `labels` is the classes themselves, unless it has just one."""
    if name == "labels" and isinstance(value, list):
        return are_keys(value) and len(value) == 1 < len(given)
    return are_keys(value)


def values_of(name: str, given: Any, keys: str | list[str], side: str) -> Any:
    """In the order of the items. Several keys give a table."""
    keys = [keys] if isinstance(keys, str) else keys
    columns = [_column(name, given, key, side) for key in keys]
    if name == "labels":
        return columns[0]
    return np.column_stack([np.asarray(column) for column in columns])


def _column(name: str, given: Any, key: str, side: str) -> Any:
    if is_anndata(given):
        if key in getattr(given, "obs", ()):
            return given.obs[key]
        if key in given.var_names:
            return to_host(name, table_of(name, given[:, [key]]))[:, 0]
        if key in getattr(given, "obsm", ()):
            return to_host(name, table_of(name, given.obsm[key]))
        held = f"has no such column in obs, var_names or obsm. Its obs has {list(given.obs)[:10]}"
    elif hasattr(type(given), "is_directed"):
        values = [value for _, value in given.nodes(data=key)]
        if known := [value for value in values if value is not None]:
            blank = np.full(np.shape(known[0]), None).tolist()
            return [blank if value is None else value for value in values]
        held = "has no node with that attribute"
    else:
        held = "is no AnnData object or networkx graph. Pass the values themselves"
    raise ValueError(f"{name} names {key!r}, but the {side} {held}.")


def _warn_of_counts(side: Points) -> None:
    rows = to_host(side.name, side.rows[spread(len(side), _SAMPLE)])
    if rows.min() == 0 and rows.max() >= _MANY_COUNTS and not (rows % 1).any():
        warn(
            f"{side.name}.X holds raw counts, whose totals and largest features rule the match. "
            "Normalise them and take logarithms, as scanpy's normalize_total and log1p do, or pass "
            'use_rep="X_pca". To match them as they are, pass use_rep="X".'
        )
