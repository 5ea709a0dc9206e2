"""A surface as nodes with areas, distances along it, and its Laplace-Beltrami modes."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import eigsh

from ..base._entries import listed, with_narrow_indices
from ._mesh_repair import Triangulation, area_vectors, bridges_between, edge_matrix, half_edges
from ._scaling import unit_rows
from ._surface_sample import Sample

MOST_MODES = 100  # more give detail, and cost time
_LEAST_GAP = 0.2  # of the mean gap between eigenvalues: nearer ones count as repeated
_BODY_GAP = 0.1  # at unit area: nearer components are one broken body, and farther ones move apart
_DEBRIS = 0.02  # of the area: a smaller body is held by its neighbour, and gets no modes of its own
_LOOSE = 1e-3  # the stiffness between larger bodies, which must not bend each other's modes
_FLAT_SIGNATURE = 0.01  # the variance below which a signature fades, as on a sphere it is noise
_SIGNATURE_TIMES = (0.005, 0.02, 0.08)  # at unit area: from a hand to a limb
_OPEN = 0.005  # of the area, on a boundary
_NORMAL_REACH, _MOST_STEPS = 0.02, 30  # of the smoothing of normals: more lose limbs, or time


class SurfaceNodes:
    """A surface that is welded, wound outward, connected and scaled to unit area.

    Its methods count in welded nodes. `node_of` and `vertex_of` translate from and to vertices,
    of which those in `unused` are on no face. Components that nearly touch have the same `body`.
    """

    def __init__(self, surface: Triangulation) -> None:
        self.node_of, self.vertex_of, self.unused = surface[2:5]
        self._faces, self.boundary, n = surface.faces, surface.boundary, len(surface.points)
        points = (surface.points - surface.points.mean(0)) / np.sqrt(surface.area.sum())
        mass = np.maximum(surface.area / surface.area.sum(), 1e-4 / n)
        self.points, self.mass = points.astype(np.float32), (mass / mass.sum()).astype(np.float32)
        i, j, _ = half_edges(self._faces)
        self._incidence = listed(1, i, np.arange(len(i)) // 3, (n, len(self._faces)))
        spacing = np.median(np.linalg.norm(points[i] - points[j], axis=1))
        p, q = bridges_between(points, i, j, spacing / 2)
        near = np.linalg.norm(points[p] - points[q], axis=1) < _BODY_GAP
        joined = edge_matrix(np.r_[i, p[near]], np.r_[j, q[near]], n)
        self.body = connected_components(joined, directed=False)[1]
        large = (np.bincount(self.body, mass) > _DEBRIS)[self.body]
        holds = np.where(large[p] & large[q] & (self.body[p] != self.body[q]), _LOOSE, 1) / 2
        bridges = edge_matrix(np.r_[p, q], np.r_[q, p], n, np.r_[holds, holds])
        self._stiffness = surface.stiffness + bridges
        sides = edge_matrix(np.r_[i, j], np.r_[j, i], n).tocoo()
        length = np.linalg.norm(points[sides.row] - points[sides.col], axis=1)
        edges = edge_matrix(sides.row, sides.col, n, length).maximum(spacing * bridges.sign())
        self.edges = with_narrow_indices(edges)
        self._spread = np.array([np.linalg.norm(points, axis=1).argmax()])
        self._samples: dict[int, Sample] = {}
        self._distances: dict[bytes, np.ndarray] = {}

    @property
    def is_open(self) -> bool:
        """Whether it has so much boundary that its inside and its outside may be mistaken."""
        return bool(self.mass @ self.boundary > _OPEN)

    def modes(self, rank: int) -> np.ndarray:
        """Up to `rank` Laplace-Beltrami modes: all of a nearly repeated eigenvalue's, or none.

        Some of them alone would span other functions on each side.
        """
        values, modes = self._spectrum
        while 1 < rank < len(values) and values[rank - 1] > values[rank] * (1 - _LEAST_GAP / rank):
            rank -= 1
        return modes[:, :rank]

    def distance(self, nodes: Any, limit: float = np.inf) -> np.ndarray:
        """From each node to the nearest of these, along the edges."""
        return dijkstra(self.edges, indices=nodes, min_only=True, limit=limit)

    def distance_in_body(self, nodes: np.ndarray) -> np.ndarray:
        """The same, but constant on other bodies, which may have moved on their own."""
        if (key := nodes.tobytes()) not in self._distances:
            distance, reached = self.distance(nodes), np.isin(self.body, self.body[nodes])
            self._distances[key] = np.where(reached, distance, distance[reached].max())
        return self._distances[key]

    def farthest(self, seeds: Any, count: int, among: np.ndarray) -> np.ndarray:
        """The seeds, and then each time the farthest node of `among`, up to `count`."""
        chosen, distance = list(seeds), self.distance(seeds)
        while len(chosen) < min(count, len(among)):
            chosen.append(among[distance[among].argmax()])
            distance = np.minimum(distance, self.distance(chosen[-1], distance[chosen[-1]]))
        return np.array(chosen)

    def sample(self, count: int) -> Sample:
        """Evenly spread nodes. A larger sample holds the smaller ones."""
        count = min(count, len(self.mass))
        if count not in self._samples:
            if count == len(self.mass):
                nodes = np.arange(count)
            else:
                self._spread = self.farthest(self._spread, count, np.arange(len(self.mass)))
                nodes = np.unique(self._spread[:count])
            self._samples[count] = Sample(self.points, self.mass, self.edges, self.body, nodes)
        return self._samples[count]

    @cached_property
    def facing(self) -> np.ndarray:
        """Its own normals, without the noise of single faces."""
        normals, links = self._incidence @ area_vectors(self.points, self._faces), self.edges.sign()
        steps = (_NORMAL_REACH / np.median(self.edges.data)) ** 2
        for _ in range(min(round(steps), _MOST_STEPS)):
            normals = (normals + links @ normals) / (1 + links.sum(1))[:, None]
        return unit_rows(normals)

    def smooth(self, values: np.ndarray, time: float = 0.0, rank: int = MOST_MODES) -> np.ndarray:
        """Project functions on the modes, and let them diffuse for some time."""
        modes = self.modes(rank)
        decay = np.exp(-time * self._spectrum[0][: modes.shape[1], None]).astype(np.float32)
        return modes @ (decay * (modes.T @ (self.mass[:, None] * values)))

    def standardised(self, values: np.ndarray, floor: float = 1e-8) -> np.ndarray:
        """Functions of mean 0 whose variances sum to 1, unless they are as small as the floor."""
        values = values - self.mass @ values
        return (values / np.sqrt(self.mass @ (values**2).sum(1) + floor)).astype(np.float32)

    def signature(self) -> np.ndarray:
        """The log heat kernel signature (Sun et al., 2009): high on thin parts, in any pose."""
        modes = self.modes(MOST_MODES)
        decay = np.exp(-np.outer(self._spectrum[0][: modes.shape[1]], _SIGNATURE_TIMES))
        return self.standardised(np.log(modes**2 @ decay), _FLAT_SIGNATURE)

    def brackets(self, values: np.ndarray) -> np.ndarray:
        """``normal · (grad f x grad g)`` for each two functions. A mirror negates it."""
        p, q, r = values[self._faces.T]
        u, v, (f, g) = q - p, r - p, np.triu_indices(values.shape[1], 1)
        areas = self._incidence @ np.linalg.norm(area_vectors(self.points, self._faces), axis=1)
        products = self._incidence @ (u[:, f] * v[:, g] - u[:, g] * v[:, f])
        return products / (2 * areas[:, None] + 1e-30)

    def normals(self, positions: np.ndarray) -> np.ndarray:
        """The unit normals that the surface would have with its nodes at `positions`."""
        normals = self._incidence @ area_vectors(positions, self._faces)
        # They fade where the surface has collapsed, as fingers do, and the direction is noise.
        return normals / (np.linalg.norm(normals, axis=1) + 0.03 * self.mass)[:, None]

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest eigenvalues of the Laplacian, and its modes, orthonormal under the mass."""
        weights, count = self._stiffness, MOST_MODES + 1
        root = scipy.sparse.diags_array(self.mass.astype(float) ** -0.5)
        operator = (root @ (scipy.sparse.diags_array(weights.sum(1)) - weights) @ root).tocsc()
        if len(self.mass) <= 5 * count:
            values, vectors = np.linalg.eigh(operator.toarray())
        else:
            start = np.random.default_rng(0).standard_normal(len(self.mass))
            values, vectors = eigsh(operator, count, sigma=-1.0, v0=start, tol=1e-7)
        lowest = np.argsort(values)[:count]
        return values[lowest].clip(0), (root @ vectors[:, lowest]).astype(np.float32)
