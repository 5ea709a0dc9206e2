"""A domain that is a triangle mesh."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import eigsh

from ..base._arrays import read_finite, read_matrix, refuse_entries
from ..base._backends import Array
from ..base._entries import listed, with_narrow_indices
from ..base._names import row_names
from ..base._stored import Stored
from ._distances import safe_units
from ._geometry import Geometry
from ._mesh_repair import area_vectors, bridges_between, edge_matrix, half_edges, orient, weld

MOST_MODES = 100  # more give detail, and cost time
_LEAST_GAP = 0.2  # of the mean gap between eigenvalues: nearer ones count as repeated
_BODY_GAP = 0.1  # at unit area: nearer components are one broken body, and farther ones move apart
_DEBRIS = 0.02  # of the area: a smaller body is held by its neighbour, and gets no modes of its own
_LOOSE = 1e-3  # the stiffness between larger bodies, which must not bend each other's modes
_FLAT_SIGNATURE = 0.01  # the variance below which a signature fades, as on a sphere it is noise
_SIGNATURE_TIMES = (0.005, 0.02, 0.08)  # at unit area: from a hand to a limb
_FAR = 1e6  # times the size of the mesh: farther vertices would cost their distances all digits
_BRACKET_TIME = 0.006  # of the diffusion that smooths a bracket


class Mesh(Stored):
    """A triangle mesh, as one side of :func:`match`.

    Its pose, scale and vertex order do not matter. It may have holes, several components, repeated
    or unused vertices, and faces of zero area or of either winding.

    Parameters
    ----------
    vertices : array-like, shape (n, 3) or (n, 2)
        The coordinates.
    faces : array-like of int, shape (f, 3)
        The vertices of each triangle, counted from 0.

    Examples
    --------
    >>> Mesh([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])
    Mesh(3 vertices, 1 faces)
    """

    def __init__(self, vertices: Array, faces: Array) -> None:
        points, corners = read_finite("vertices", vertices), read_matrix("faces", faces)
        if points.shape[1] not in (2, 3):
            raise ValueError(f"vertices must have 2 or 3 columns, got shape {points.shape}.")
        if corners.shape[1] != 3:
            raise ValueError(
                f"faces must be triangles, of shape (f, 3), got {corners.shape}. "
                "Split other polygons."
            )
        outside = ~((corners >= 0) & (corners < len(points)) & (corners % 1 == 0))
        expected = f"vertex indices in the range 0 to {len(points) - 1}"
        refuse_entries("faces", corners, outside, expected)
        self._faces, self._names = corners.astype(np.intp), row_names(vertices)
        self._vertices = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
        if not area_vectors(self._in_safe_units(), self._faces).any():
            raise ValueError("faces holds no triangle of positive area, so there is no surface.")

    def __repr__(self) -> str:
        return f"Mesh({len(self._vertices):,} vertices, {len(self._faces):,} faces)"

    def _in_safe_units(self) -> np.ndarray:
        with np.errstate(over="ignore"):  # an unused vertex may hold any placeholder
            vertices = safe_units(self._vertices[np.unique(self._faces)])(self._vertices)
        return vertices.clip(-_FAR, _FAR)


class Surface(Geometry):
    """A mesh as a domain. Its `nodes` are found once the size of the problem has been checked."""

    def __init__(self, name: str, mesh: Mesh) -> None:
        super().__init__(name, mesh._names)
        self._mesh = mesh

    def __len__(self) -> int:
        return len(self._mesh._vertices)

    @cached_property
    def nodes(self) -> "SurfaceNodes":
        return SurfaceNodes(self._mesh._in_safe_units(), self._mesh._faces)

    @property
    def node_of(self) -> np.ndarray:
        return self.nodes.node_of

    @property
    def sweep(self) -> np.ndarray:
        return np.linalg.norm(self.nodes.points, axis=1)


class SurfaceNodes:
    """A mesh that is welded, wound outward, connected and scaled to unit area.

    Its methods count in welded nodes. `node_of` and `vertex_of` translate from and to vertices,
    of which those in `unused` are on no face. Components that nearly touch have the same `body`.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        points, faces, self.node_of, self.vertex_of, self.unused = weld(vertices, faces)
        n, area = len(points), np.linalg.norm(area_vectors(points, faces), axis=1)
        if not area.sum() > 0:
            raise ValueError(
                "A mesh has no triangle of positive area once its vertices are welded."
            )
        points = (points - points.mean(0)) / np.sqrt(area.sum())
        area = np.repeat(area / area.sum(), 3)
        self.points, self._faces = points.astype(np.float32), orient(points, faces)
        i, j, k = half_edges(faces)
        length = np.linalg.norm(points[i] - points[j], axis=1)
        spacing = np.median(length)
        p, q = bridges_between(points, i, j, spacing / 2)
        near = np.linalg.norm(points[p] - points[q], axis=1) < _BODY_GAP
        joined = edge_matrix(np.r_[i, p[near]], np.r_[j, q[near]], n)
        self.body = connected_components(joined, directed=False)[1]
        large = (np.bincount(self.body[i], area / 3) > _DEBRIS)[self.body]
        holds = np.where(large[p] & large[q] & (self.body[p] != self.body[q]), _LOOSE, 1)

        # A floor on the area scales a sliver's whole stiffness, which stays positive semidefinite.
        area = np.maximum(area, 1e-3 * np.repeat(length.reshape(-1, 3).max(1), 3) ** 2)
        cotangents = ((points[i] - points[k]) * (points[j] - points[k])).sum(1) / (2 * area)
        stiffness = edge_matrix(np.r_[i, p], np.r_[j, q], n, np.r_[cotangents, holds] / 2)
        mass = np.maximum(np.bincount(i, area / 3, n), 1e-4 / n)
        self.mass = (mass / mass.sum()).astype(np.float32)
        self._eigenvalues, self._modes = _spectrum(stiffness + stiffness.T, mass, MOST_MODES + 1)

        sides = edge_matrix(np.r_[i, j], np.r_[j, i], n).tocoo()
        length = np.linalg.norm(points[sides.row] - points[sides.col], axis=1)
        bridges = spacing * edge_matrix(np.r_[p, q], np.r_[q, p], n).sign()
        edges = edge_matrix(sides.row, sides.col, n, length).maximum(bridges)
        self.edges = with_narrow_indices(edges)
        self._incidence = listed(1, i, np.arange(len(i)) // 3, (n, len(faces)))

    def modes(self, rank: int) -> np.ndarray:
        """Up to `rank` Laplace-Beltrami modes: all of a nearly repeated eigenvalue's, or none.

        Some of them alone would span other functions on each side.
        """
        values = self._eigenvalues
        while 1 < rank < len(values) and values[rank - 1] > values[rank] * (1 - _LEAST_GAP / rank):
            rank -= 1
        return self._modes[:, :rank]

    def distance(self, nodes: Any, limit: float = np.inf) -> np.ndarray:
        """From each node to the nearest of these, along the edges."""
        return dijkstra(self.edges, indices=nodes, min_only=True, limit=limit)

    def distance_in_body(self, nodes: Any) -> np.ndarray:
        """The same, but constant on other bodies, which may have moved on their own."""
        distance, reached = self.distance(nodes), np.isin(self.body, self.body[nodes])
        return np.where(reached, distance, distance[reached].max())

    def farthest(self, seeds: Any, count: int, among: np.ndarray) -> np.ndarray:
        """The seeds, and then each time the farthest node of `among`, up to `count`."""
        chosen, distance = list(seeds), self.distance(seeds)
        while len(chosen) < min(count, len(among)):
            chosen.append(among[distance[among].argmax()])
            distance = np.minimum(distance, self.distance(chosen[-1], distance[chosen[-1]]))
        return np.array(chosen)

    def sample(self, seeds: Any, count: int) -> np.ndarray:
        """The area nearest to each of `count` evenly spread nodes, the seeds among them; else 0."""
        n = len(self.mass)
        if n <= count:
            return self.mass.astype(np.float64)
        chosen = np.unique(self.farthest(seeds, count, np.arange(n)))
        cell = dijkstra(self.edges, indices=chosen, min_only=True, return_predecessors=True)[2]
        return np.bincount(cell, self.mass, n)

    def smooth(self, values: np.ndarray, time: float = 0.0, rank: int = MOST_MODES) -> np.ndarray:
        """Project functions on the modes, and let them diffuse for some time."""
        modes = self.modes(rank)
        decay = np.exp(-time * self._eigenvalues[: modes.shape[1], None]).astype(np.float32)
        return modes @ (decay * (modes.T @ (self.mass[:, None] * values)))

    def standardised(self, values: np.ndarray, floor: float = 1e-8) -> np.ndarray:
        """Functions of mean 0 whose variances sum to 1, unless they are as small as the floor."""
        values = values - self.mass @ values
        return (values / np.sqrt(self.mass @ (values**2).sum(1) + floor)).astype(np.float32)

    def signature(self) -> np.ndarray:
        """The log heat kernel signature (Sun et al., 2009): high on thin parts, in any pose."""
        modes = self.modes(MOST_MODES)
        decay = np.exp(-np.outer(self._eigenvalues[: modes.shape[1]], _SIGNATURE_TIMES))
        return self.standardised(np.log(modes**2 @ decay), _FLAT_SIGNATURE)

    def brackets(self, values: np.ndarray) -> np.ndarray:
        """``normal · (grad f x grad g)`` for each two functions, smoothed. A mirror negates it."""
        p, q, r = values[self._faces.T]
        u, v, (f, g) = q - p, r - p, np.triu_indices(values.shape[1], 1)
        density = self._incidence @ (u[:, f] * v[:, g] - u[:, g] * v[:, f]) / self.mass[:, None]
        return self.standardised(self.smooth(density, _BRACKET_TIME))

    def normals(self, positions: np.ndarray) -> np.ndarray:
        """The unit normals that the surface would have with its nodes at `positions`."""
        normals = self._incidence @ area_vectors(positions, self._faces)
        # They fade where the surface has collapsed, as fingers do, and the direction is noise.
        return normals / (np.linalg.norm(normals, axis=1) + 0.03 * self.mass)[:, None]


def _spectrum(weights: Any, mass: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalues of the Laplacian, and its modes, orthonormal under the mass."""
    root = scipy.sparse.diags_array(mass**-0.5)
    operator = (root @ (scipy.sparse.diags_array(weights.sum(1)) - weights) @ root).tocsc()
    if len(mass) <= 5 * count:
        values, vectors = np.linalg.eigh(operator.toarray())
    else:
        start = np.random.default_rng(0).standard_normal(len(mass))
        values, vectors = eigsh(operator, count, sigma=-1.0, v0=start, tol=1e-7)
    lowest = np.argsort(values)[:count]
    return values[lowest].clip(0), (root @ vectors[:, lowest]).astype(np.float32)
