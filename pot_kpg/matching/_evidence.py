"""What is known about the two sides of a match: pairs, classes and common features."""

import numbers
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base._arrays import read_points, to_host
from ..base._backends import Array, is_tensor
from ..base._entries import listed
from ..base._errors import warn
from ..base._labels import read_labels, shared_codes
from ..base._names import aligned, aligned_features, by_name, feature_names, table_of
from ..base._scalars import read_choice
from ..geometry._geometry import Geometry

_UNLABELLED = ("unknown", "unlabelled", "unlabeled", "unassigned")  # as annotation tools write it
PRIOR_ODDS = 9  # that a piece of the evidence is right
TRUSTED = 0.5  # the probability from which a given pair is kept
SURE = 0.9  # and from which a partner is called confident


@dataclass(frozen=True)
class Evidence:
    """Indices are those of items, until `on_nodes` makes them those of a geometry's nodes."""

    pairs: np.ndarray  # (U, 2); an index may repeat
    excluded: np.ndarray  # likewise
    classes: tuple[np.ndarray, np.ndarray] | None  # codes that both sides share, and -1 for none
    common: tuple[Array, Array] | None  # NaN where a value is missing; dense on the nodes

    def on_nodes(self, source: np.ndarray, target: np.ndarray) -> "Evidence":
        """From the node of each item. The pairs stay in their order."""
        pairs, excluded = (
            np.c_[source[K[:, 0]], target[K[:, 1]]] for K in (self.pairs, self.excluded)
        )
        # A node of several items may still have the pair, through another of them.
        alone = (np.bincount(source)[excluded[:, 0]] == 1) & (
            np.bincount(target)[excluded[:, 1]] == 1
        )
        classes, common = self.classes, self.common
        return Evidence(
            pairs,
            excluded[alone],
            classes and (_commonest(classes[0], source), _commonest(classes[1], target)),
            common and (_means(common[0], source), _means(common[1], target)),
        )

    @property
    def shared_classes(self) -> np.ndarray:
        if self.classes is None:
            return np.zeros(0, np.intp)
        return np.setdiff1d(np.intersect1d(*self.classes), -1)


def read_evidence(
    source: Geometry, target: Geometry, K: Any, labels: Any, common: Any, exclude: Any, by: Any
) -> Evidence:
    by = by if by is None else read_choice("by", by, ("name", "position"), " or None")
    evidence = Evidence(
        _read_pairs("K", K, source, target, by),
        _read_pairs("exclude", exclude, source, target, by),
        None if labels is None else _read_classes(labels, source, target),
        None if common is None else _read_common(common, source, target),
    )
    if not len(evidence.pairs) and not len(evidence.shared_classes) and common is None:
        lack = "K is empty" if labels is None else "K is empty and no class is on both sides"
        raise ValueError(
            f"match needs evidence, but {lack}. Structure alone cannot tell which of two alike "
            "parts is which. Give a few pairs in K, classes in labels=, or features in common=."
        )
    for i, j in set(map(tuple, evidence.pairs.tolist())) & set(
        map(tuple, evidence.excluded.tolist())
    ):
        raise ValueError(f"The pair at positions ({i}, {j}) is in both K and exclude. Keep one.")
    return evidence


def _read_pairs(
    name: str, K: Any, source: Geometry, target: Geometry, by: str | None
) -> np.ndarray:
    if isinstance(K, Mapping) or (hasattr(K, "items") and np.ndim(K) == 1):
        K = K.items()
    elif hasattr(K, "shape"):
        K = (to_host(name, K) if is_tensor(K) else np.asarray(K, dtype=object)).tolist()
    pairs = list(K) if np.iterable(K) and not isinstance(K, str) else [K]
    if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            f"{name} must hold (source, target) pairs, as a dict, a list or a table of two "
            f"columns, got {reprlib.repr(K)}."
        )
    sides = enumerate((source, target))
    return np.column_stack([_positions(name, [p[s] for p in pairs], side, by) for s, side in sides])


def _positions(name: str, keys: list, side: Geometry, by: str | None) -> np.ndarray:
    places: dict[Any, list[int]] = {}
    for place, label in enumerate(side.names if side.names and by != "position" and keys else ()):
        places.setdefault(label, []).append(place)

    # Names that are integers, such as ids, cannot be positions if one is past the end.
    integers = [key for key in keys if isinstance(key, numbers.Integral) and key in places]
    if len(integers) == len(keys) and not all(key in range(len(side)) for key in integers):
        by = "name"

    def position(key: Any) -> int:
        key = key.item() if isinstance(key, np.generic) else key
        key = tuple(key) if isinstance(key, list | np.ndarray) else key
        whole = isinstance(key, numbers.Real) and not isinstance(key, bool) and key % 1 == 0
        if whole and not (by == "name" and places):
            if places.get(key, [key]) != [key]:
                raise ValueError(
                    f"{name} has {key!r}, which could be a position in the {side.name} or the name "
                    'of another of its items. Pass by="name" or by="position".'
                )
            if not 0 <= key < len(side):  # type: ignore[operator]
                raise ValueError(
                    f"{name} has the {side.name} position {key!r}, which is out of the range 0 to "
                    f"{len(side) - 1}."
                )
            return int(key)
        if len(found := places.get(key, [])) != 1:
            cause = (
                f"{len(found)} items of the {side.name} have"
                if found
                else f"no item of the {side.name} has"
            )
            remedy = (
                " A pair is (source, target)."
                if places
                else " It goes by position, so use whole numbers."
            )
            raise ValueError(f"{name} has {key!r}, a name that {cause}.{remedy}")
        return found[0]

    return np.array([position(key) for key in keys], np.intp)


def _read_two(name: str, value: Any, letters: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{name} must be the pair {letters}, got {reprlib.repr(value)}.")
    return value[0], value[1]


def _read_classes(labels: Any, source: Geometry, target: Geometry) -> tuple[np.ndarray, np.ndarray]:
    ys, yt = _read_two("labels", labels, "(ys, yt)")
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
    Fs, Ft = _read_two("common", common, "(Fs, Ft)")
    tables = []
    for name, F, side in (("common[0]", Fs, source), ("common[1]", Ft, target)):
        columns, F = feature_names(F), table_of(name, aligned(name, F, side.names))
        if np.ndim(F) == 1:
            F = to_host(name, F)[:, None]
        tables.append(aligned_features(name, read_points(name, F), columns, feature_names(Fs)))
        if tables[-1].shape[0] != len(side):
            raise ValueError(
                f"{name} must have a row for each of the {len(side)} items of the {side.name}, got "
                f"{tables[-1].shape[0]}."
            )
    if tables[0].shape[1] != tables[1].shape[1]:
        raise ValueError(
            f"common must hold the same features on both sides, got {tables[0].shape[1]} and "
            f"{tables[1].shape[1]} columns."
        )
    return tables[0], tables[1]


def _commonest(codes: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Of each node's classes, or -1 if none of its items has one."""
    shape = nodes.max() + 1, codes.max() + 2
    return np.ravel(listed(codes >= 0, nodes, codes + 1, shape).argmax(axis=1)) - 1


def _means(table: Array, nodes: np.ndarray) -> np.ndarray:
    """Of each node's rows, without the missing values."""
    table, items = to_host("common", table), np.arange(len(nodes))
    members = listed(1, nodes, items, (nodes.max() + 1, len(nodes)))
    with np.errstate(invalid="ignore"):
        return (members @ np.nan_to_num(table)) / (members @ ~np.isnan(table))
