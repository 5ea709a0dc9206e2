"""A domain that is a surface: a mesh, or a scan without faces."""

from functools import cached_property
from typing import Any

import numpy as np

from ..base._arrays import read_finite, read_matrix, refuse_entries
from ..base._backends import Array
from ..base._names import row_names
from ..base._stored import Stored
from ._distances import safe_units
from ._geometry import Geometry
from ._mesh_repair import area_vectors, triangulated_mesh
from ._scan import FEWEST_POINTS, triangulated_scan
from ._surface_nodes import SurfaceNodes

_FAR = 1e6  # times the size of the mesh: farther vertices would cost their distances all digits


class Mesh(Stored):
    """A surface, as one side of :func:`match`: a mesh, or without faces a scan.

    Its pose, scale and vertex order do not matter. It may be cut off, and have holes, several
    components, repeated or unused vertices, and faces of zero area or of either winding. An object
    with ``vertices`` and ``faces``, such as trimesh's, needs no wrapper.

    Parameters
    ----------
    vertices : array-like, shape (n, 3) or (n, 2)
        The coordinates. Those of a scan lie on a surface, and may be uneven and noisy.
    faces : array-like of int, shape (f, k), or a list of lists, optional
        The vertices around each triangle or other polygon, counted from 0.

    Examples
    --------
    >>> Mesh([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1, 2, 3]])
    Mesh(4 vertices, 2 faces)
    >>> Mesh(np.random.default_rng(0).random((100, 2)))
    Mesh(100 vertices, no faces)
    """

    _columns = 3  # that the caller's vertices had

    def __init__(self, vertices: Array, faces: Any = None) -> None:
        if faces is None and has_vertices(vertices):
            vertices, faces = vertices.vertices, getattr(vertices, "faces", ())
            faces = faces if faces is not None and len(faces) else None
        points = read_finite("vertices", vertices)
        if points.shape[1] not in (2, 3):
            raise ValueError(f"vertices must have 2 or 3 columns, got shape {points.shape}.")
        self._faces = None if faces is None else _read_triangles(faces, len(points))
        self._names, self._columns = row_names(vertices), points.shape[1]
        self._vertices = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
        if self._faces is None:
            distinct = np.unique(self._in_safe_units(), axis=0)
            spreads = np.linalg.svd(distinct - distinct.mean(0), compute_uv=False)
            if len(distinct) < FEWEST_POINTS or spreads[1] < 1e-6 * spreads[0]:
                raise ValueError(
                    f"Without faces, vertices must hold at least {FEWEST_POINTS} distinct points "
                    "that are not on one line. Pass faces, or match the points as a bare array."
                )
        elif not area_vectors(self._in_safe_units(), self._faces).any():
            raise ValueError("faces holds no triangle of positive area, so there is no surface.")

    def __repr__(self) -> str:
        faces = "no" if self._faces is None else f"{len(self._faces):,}"
        return f"Mesh({len(self._vertices):,} vertices, {faces} faces)"

    @property
    def _used(self) -> np.ndarray:
        return np.arange(len(self._vertices)) if self._faces is None else np.unique(self._faces)

    def _in_safe_units(self, positions: np.ndarray | None = None) -> np.ndarray:
        """The vertices, or other positions in their space."""
        convert = safe_units(self._vertices[self._used])
        with np.errstate(over="ignore"):  # an unused vertex may hold any placeholder
            return convert(self._vertices if positions is None else positions).clip(-_FAR, _FAR)


def has_vertices(given: Any) -> bool:
    """Whether it is another library's surface. A frame may just have a column of that name."""
    return not hasattr(given, "columns") and hasattr(given, "vertices")


def _read_triangles(faces: Any, count: int) -> np.ndarray:
    """A polygon is split into the fan about its first corner."""
    if isinstance(faces, list | tuple) or getattr(faces, "dtype", None) == np.dtype(object):
        sizes = [np.size(face) for face in faces]
        if len(set(sizes)) > 1 and min(sizes) >= 3:
            groups = ([face for face in faces if np.size(face) == size] for size in set(sizes))
            return np.vstack([_read_triangles(group, count) for group in groups])
        faces = list(faces)
    corners = read_matrix("faces", faces)
    if (sides := corners.shape[1]) < 3:
        raise ValueError(f"faces must have 3 or more corners each, got shape {corners.shape}.")
    if sides > 3 and len(corners) > count / 2 > sides and (corners[:, 0] == sides - 1).all():
        raise ValueError(
            f"The first column of faces is all {sides - 1}, which counts the corners as in VTK. "
            "Pass faces[:, 1:]."
        )
    outside = ~((corners >= 0) & (corners < count) & (corners % 1 == 0))
    refuse_entries("faces", corners, outside, f"vertex indices in the range 0 to {count - 1}")
    return np.vstack([corners[:, [0, k, k + 1]] for k in range(1, sides - 1)]).astype(np.intp)


class Surface(Geometry):
    """A `Mesh` as a domain. Its `nodes` are found once the size of the problem has been checked."""

    def __init__(self, name: str, mesh: Mesh) -> None:
        super().__init__(name, mesh._names)
        self.mesh = mesh

    def __len__(self) -> int:
        return len(self.mesh._vertices)

    @cached_property
    def nodes(self) -> SurfaceNodes:
        vertices, faces = self.mesh._in_safe_units(), self.mesh._faces
        return SurfaceNodes(
            triangulated_scan(vertices) if faces is None else triangulated_mesh(vertices, faces)
        )

    @property
    def positions(self) -> np.ndarray:
        """Of the nodes, in the caller's own units."""
        return self.mesh._vertices[self.nodes.vertex_of, : self.mesh._columns]

    @property
    def node_of(self) -> np.ndarray:
        return self.nodes.node_of

    @property
    def sweep(self) -> np.ndarray:
        return np.linalg.norm(self.nodes.points, axis=1)
