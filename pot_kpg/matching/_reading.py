"""From the caller's pairs, labels and common features to `Evidence`."""

import reprlib
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from ..base._arrays import advice_for_frames, is_frame, read_points, read_sparse, to_host
from ..base._backends import Array, is_tensor
from ..base._errors import name_lines, warn
from ..base._labels import read_labels, shared_codes
from ..base._names import (
    ABSENT,
    REPEATED,
    Names,
    aligned,
    aligned_features,
    as_text,
    by_name,
    canonical,
    feature_names,
    in_any_case,
    is_anndata,
    is_default,
    is_whole,
    item_places,
    locate,
    named,
    table_of,
    take_columns,
)
from ..base._pairs import source_first
from ..base._scalars import read_choice
from ..base._sparse import is_sparse
from ..base._values import as_array, frame_rows, is_missing
from ..geometry._geometry import Geometry
from ._evidence import Evidence

_UNLABELLED = ("unknown", "unlabelled", "unlabeled", "unassigned")  # as annotation tools write it


def read_evidence(
    source: Geometry, target: Geometry, K: Any, labels: Any, common: Any, exclude: Any, by: Any
) -> tuple[Evidence, np.ndarray]:
    """With all rows of K, where -1 stands for "has no partner"."""
    by = by if by is None else read_choice("by", by, ("name", "position"), " or None")
    answers, excluded = (
        _read_pairs(n, P, source, target, by) for n, P in (("K", K), ("exclude", exclude))
    )
    evidence = Evidence(
        answers[(answers >= 0).all(1)],
        excluded[(excluded >= 0).all(1)],
        None if labels is None else _read_classes(labels, source, target),
        None if common is None else _read_common(common, source, target),
    )
    for s, side in enumerate((source, target)):
        for item in np.intersect1d(answers[answers[:, 1 - s] < 0, s], evidence.pairs[:, s]):
            raise ValueError(
                f"K gives the {side.name} item at position {item} a partner and None. Keep one."
            )
    for i, j in set(map(tuple, evidence.pairs.tolist())) & set(
        map(tuple, evidence.excluded.tolist())
    ):
        raise ValueError(f"The pair at positions ({i}, {j}) is in both K and exclude. Keep one.")
    return evidence, answers


def _read_pairs(
    name: str, K: Any, source: Geometry, target: Geometry, by: str | None
) -> np.ndarray:
    if isinstance(K, Mapping) or (hasattr(K, "items") and np.ndim(K) == 1):
        K = K.items()
    elif is_frame(K):
        K = frame_rows(source_first(K))
    elif np.ma.is_masked(K) and K.ndim == 2:
        warn(f"{name} has masked entries, and their pairs are left out. Drop them first.")
        K = K.data[~K.mask.any(1)]
    if hasattr(K, "shape"):
        K = to_host(name, K) if is_tensor(K) else np.asarray(K)
        K = K.tolist() if K.dtype.names else K
    pairs = list(map(_ends, K)) if np.iterable(K) and not isinstance(K, str) else [()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"{name} must hold (source, target) pairs, as a dict, a list or a table of two "
            f"columns, got {reprlib.repr(K)}."
        )
    found = np.full((len(pairs), 2), -1)
    for s, side in enumerate((source, target)):
        ends = [pair[s] for pair in pairs]
        known = ~is_missing(np.fromiter(ends, object, len(ends)))
        if not known.all():  # an item may be named so
            known |= locate(ends, named(side.names) or []) != ABSENT
        found[known, s] = _positions(name, list(compress(ends, known)), side, by)
    for row in np.flatnonzero((found < 0).all(1)):
        raise ValueError(f"Row {row} of {name} has no item on either side. Drop it.")
    return found


def _ends(pair: Any) -> list:
    ndim = 1 if isinstance(pair, tuple | list) else getattr(pair, "ndim", 0)
    return list(pair) if ndim else []


def _positions(name: str, given: list, side: Geometry, by: str | None) -> np.ndarray:
    """Whole numbers are positions, unless they can only be names."""
    names = (named(side.names) if given and by != "position" else None) or []
    keys, places = [*map(canonical, given)], locate(given, names, as_text)
    whole = np.array([is_whole(key) for key in keys], bool)
    numbers = [key for key in keys if is_whole(key)]
    outside = [key for key in numbers if not 0 <= key < len(side)]
    all_names = (places[whole] != ABSENT).all()
    if not (names and by == "name" or outside and all_names and whole.all()):
        exact = locate(numbers, names)
        for k in np.flatnonzero((exact != ABSENT) & (exact != np.array(numbers, object))):
            raise ValueError(_doubt(name, numbers[k], side))
        for key in outside:
            raise ValueError(
                f"{name} has the {side.name} position {key!r}, which is out of the range 0 to "
                f"{len(side) - 1}."
            )
        if all_names and len(others := np.flatnonzero(places[whole] != numbers)):
            warn(f"{_doubt(name, numbers[others[0]], side)} It is read as a position.")
        places[whole] = numbers
    for k in np.flatnonzero(places < 0):
        cause = f"no item of the {side.name} has"
        remedy = (
            "A pair is (source, target)." if names else "It goes by position, so use whole numbers."
        )
        if places[k] == REPEATED:
            count = (locate(names, [keys[k]], as_text) == 0).sum()
            cause = f"{count or 'several'} items of the {side.name} have"
            remedy = "Give its position, or make the names unique."
        raise ValueError(f"{name} has {keys[k]!r}, a name that {cause}. {remedy}")
    return places


def _doubt(name: str, key: Any, side: Geometry) -> str:
    return (
        f"{name} has {key!r}, which could be a position in the {side.name} or the name of another "
        'of its items. Pass by="name" or by="position".'
    )


def read_two(name: str, value: Any, letters: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{name} must be the pair {letters}, got {reprlib.repr(value)}.")
    return value[0], value[1]


def _read_classes(labels: Any, source: Geometry, target: Geometry) -> tuple[np.ndarray, np.ndarray]:
    ys, yt = read_two("labels", labels, "(ys, yt)")
    sides = [
        read_labels(name, by_name(name, y, side.names, len(side)), len(side), side.names)
        for name, y, side in (("labels[0]", ys, source), ("labels[1]", yt, target))
    ]
    if all(side.may_hide_a_class for side in sides):
        warn(sides[0].hidden_class_message)
    codes, classes = shared_codes(sides)
    for code in np.setdiff1d(np.setxor1d(codes[0], codes[1]), -1):
        if str(mark := classes[code]).lower() in _UNLABELLED:
            warn(f"labels has the class '{mark}' on one side. If it means no label, pass None.")
    return codes[0], codes[1]


def _read_common(common: Any, source: Geometry, target: Geometry) -> tuple[Array, Array]:
    """Two tables in float64 with the same columns, and NaN where a value is missing."""
    (Fs, ours), (Ft, theirs) = map(_with_header, read_two("common", common, "(Fs, Ft)"))
    if shared := _shared_columns(ours, theirs):
        Fs, Ft = (_columns_of(F, places) for F, places in zip((Fs, Ft), shared, strict=True))
    Fs, Ft = _read_features("common[0]", Fs, source), _read_features("common[1]", Ft, target)
    if Fs.shape[1] != Ft.shape[1]:
        raise ValueError(
            f"common must hold the same features on both sides, got {Fs.shape[1]} and "
            f"{Ft.shape[1]} columns. Give the shared ones the same names, or drop the others."
        )
    if not shared:
        Ft = aligned_features("common[1]", Ft, theirs, ours)
    empty = np.zeros(Fs.shape[1], bool)
    for F in (Fs, Ft):
        empty |= False if is_sparse(F) else np.isnan(F).all(0)
    if empty.all():
        raise ValueError(
            "common has no feature with values on both sides: on one, all are NaN or missing. "
            "Leave it out."
        )
    return (Fs[:, ~empty], Ft[:, ~empty]) if empty.any() else (Fs, Ft)


def _with_header(F: Any) -> tuple[Any, Names]:
    """A dict of records, such as networkx's node attributes, has their keys as its header."""
    records = {k: v for k, v in F.items() if v is not None} if isinstance(F, Mapping) else {}
    if not records or not all(hasattr(record, "keys") for record in records.values()):
        return F, feature_names(F)
    header = list({key: None for record in records.values() for key, _ in record.items()})
    return {item: [record.get(key) for key in header] for item, record in records.items()}, header


def _shared_columns(ours: Names, theirs: Names) -> tuple[np.ndarray, np.ndarray] | None:
    """The places of the names that each side has once, or None to go by position."""
    ours, theirs = named(ours), named(theirs)
    if not ours or not theirs or (is_default(ours) and is_default(theirs)):
        return None
    if [*map(canonical, ours)] == [*map(canonical, theirs)]:
        return None
    places = locate(ours, theirs, in_any_case)
    kept = np.flatnonzero((places >= 0) & (locate(ours, ours) >= 0))
    if not len(kept):
        return None
    rest = [
        f"{name_lines('column', [repr(header[k]) for k in others])} of common[{side}]"
        for side, (header, used) in enumerate(((ours, kept), (theirs, places[kept])))
        if len(others := np.setdiff1d(np.arange(len(header)), used))
    ]
    if rest:
        warn(
            f"common is compared on the {len(kept)} of its columns whose names each side has once, "
            f"and without {' and '.join(rest)}. Drop or rename those, or pass arrays to go by "
            "position."
        )
    return kept, places[kept]


def _columns_of(F: Any, places: np.ndarray) -> Any:
    if isinstance(F, Mapping):
        return {item: [row[place] for place in places] for item, row in F.items()}
    return take_columns(F, places)


def _read_features(name: str, F: Any, side: Geometry) -> Array:
    places = item_places(name, F, side.names, len(side)) if is_anndata(F) else None
    if places is None:
        F = aligned(name, by_name(name, F, side.names, len(side)), side.names)
    F = table_of(name, F)
    if is_sparse(F) and F.ndim == 2 and not np.isnan(read_sparse(name, F).data).any():
        table = read_points(name, F)
    else:
        table = _with_gaps(name, F)
    if places is not None:
        table = np.where((places == ABSENT)[:, None], np.nan, to_host(name, table[places]))
    if table.shape[0] != len(side):
        raise ValueError(
            f"{name} must have a row for each of the {len(side)} items of the {side.name}, got "
            f"{table.shape[0]}. For some items only, pass a dict or a frame with their names."
        )
    return table


def _with_gaps(name: str, F: Any) -> np.ndarray:
    held = as_array(name, F)
    if held.ndim not in (1, 2):
        raise ValueError(f"{name} must be a table with a row for each item, got {reprlib.repr(F)}.")
    held = held[:, None] if held.ndim == 1 else held
    missing = is_missing(held)
    if is_frame(F) and not missing.any():
        return read_points(name, F)
    held = held.copy()
    held[missing] = 0
    with advice_for_frames(F):
        try:
            return np.where(missing, np.nan, read_points(name, held))
        except TypeError as error:
            raise ValueError(f"{name} must be a table of numbers: {error}") from error
