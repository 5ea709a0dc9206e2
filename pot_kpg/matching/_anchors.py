"""Pairs from outside the two sides: further rows of the tables, or positions on the surfaces."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from ..base._arrays import read_finite, read_points, to_host
from ..base._names import aligned_features, feature_names, table_of
from ..geometry._geometry import Geometry
from ..geometry._mesh import Surface
from ..geometry._points import Points
from ._columns import represented
from ._evidence import Evidence
from ._reading import read_two

_NEAR = 0.25  # of a surface's extent: a farther position is in other coordinates


def with_anchors(
    sides: tuple[Geometry, Geometry], evidence: Evidence, anchors: Any
) -> tuple[tuple[Geometry, Geometry], Evidence]:
    """The anchors follow the given pairs. Those of points follow the tables' own rows too."""
    if anchors is None:
        return sides, evidence
    if not isinstance(sides[0], Points | Surface):
        raise ValueError("anchors are rows or positions, which a graph lacks. Give its pairs in K.")
    place: Any = _appended if isinstance(sides[0], Points) else _snapped
    (source, i), (target, j) = (
        place(f"anchors[{s}]", given, sides[s])
        for s, given in enumerate(read_two("anchors", anchors, "(As, At)"))
    )
    if len(i) != len(j):
        raise ValueError(
            f"anchors must be paired row by row, but has {len(i)} rows for the source and {len(j)} "
            "for the target."
        )
    added, classes, common = len(source) - len(sides[0]), evidence.classes, evidence.common
    if added and classes:
        classes = _padded(classes[0], added, -1), _padded(classes[1], added, -1)
    if added and common:
        common = _padded(common[0], added, np.nan), _padded(common[1], added, np.nan)
    pairs = np.r_[evidence.pairs, np.c_[i, j]]
    return (source, target), replace(evidence, pairs=pairs, classes=classes, common=common)


def _appended(name: str, given: Any, side: Points) -> tuple[Points, np.ndarray]:
    given = represented(name, given, side.use_rep)
    rows = read_points(name, table_of(name, given))
    _require_columns(name, rows, side, side.rows.shape[1])
    rows = aligned_features(name, rows, feature_names(given), side.columns)
    longer = Points(side.name, side.rows, columns=side.columns)
    longer.gpu, longer.more, longer.anchors = side.gpu, rows, rows.shape[0]
    return longer, np.arange(len(side), len(longer))


def _snapped(name: str, given: Any, side: Surface) -> tuple[Surface, np.ndarray]:
    """To the nearest vertices."""
    positions, mesh = read_finite(name, given), side.mesh
    _require_columns(name, positions, side, mesh._columns)
    positions = mesh._in_safe_units(np.pad(positions, ((0, 0), (0, 3 - mesh._columns))))
    vertices = mesh._in_safe_units()[mesh._used]
    gaps, nearest = KDTree(vertices).query(positions)
    for row in np.flatnonzero(gaps > _NEAR * np.ptp(vertices, axis=0).max()):
        raise ValueError(
            f"Row {row} of {name} is far from every vertex of the {side.name}. Give positions in "
            "its own coordinates, with those on the source first, and subdivide long faces."
        )
    return side, mesh._used[nearest]


def _require_columns(name: str, rows: Any, side: Geometry, count: int) -> None:
    if rows.shape[1] != count:
        raise ValueError(
            f"{name} has {rows.shape[1]} columns, but the {side.name} has {count}. Pass "
            "(rows like the source's, rows like the target's)."
        )


def _padded(values: Any, count: int, missing: float) -> np.ndarray:
    values = to_host("common", values) if scipy.sparse.issparse(values) else values
    return np.concatenate([values, np.full((count, *values.shape[1:]), missing)])
