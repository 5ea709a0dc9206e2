"""Makes one connected, outward surface of the triangles that a scanner gives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_WELD = 1e-4  # of the median edge: vertices that are closer are one
_CRACK = 0.05  # of their own shortest edges: and so are closer ones on a boundary
_COPIES = 12  # of a vertex, that are sought from each


class Triangulation(NamedTuple):
    """`node_of` and `vertex_of` translate from and to the caller's vertices."""

    points: np.ndarray
    faces: np.ndarray  # wound outward
    node_of: np.ndarray
    vertex_of: np.ndarray
    unused: np.ndarray  # the vertices that lie on no point
    area: np.ndarray  # about each point
    stiffness: scipy.sparse.csr_array  # the Laplacian's weights
    boundary: np.ndarray  # whether a point is on one


def triangulated_mesh(vertices: np.ndarray, faces: np.ndarray) -> Triangulation:
    points, faces, *translation = weld(vertices, faces)
    n, area = len(points), np.repeat(np.linalg.norm(area_vectors(points, faces), axis=1), 3)
    if not area.sum() > 0:
        raise ValueError("A mesh has no triangle of positive area once its vertices are welded.")
    i, j, k = half_edges(faces)
    longest = np.linalg.norm(points[i] - points[j], axis=1).reshape(-1, 3).max(1)
    # A floor on the area scales a sliver's whole stiffness, which stays positive semidefinite.
    area = np.maximum(area, 1e-3 * np.repeat(longest, 3) ** 2)
    cotangents = ((points[i] - points[k]) * (points[j] - points[k])).sum(1) / (2 * area)
    stiffness = edge_matrix(i, j, n, cotangents / 2)
    measures = np.bincount(i, area / 3, n), stiffness + stiffness.T, _on_boundary(i, j, n)
    return Triangulation(points, orient(points, faces), *translation, *measures)  # type: ignore[call-arg]


def edge_matrix(
    i: np.ndarray, j: np.ndarray, n: int, values: np.ndarray | None = None
) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(i)) if values is None else values, (i, j)), (n, n))


def half_edges(faces: np.ndarray) -> Iterator[np.ndarray]:
    """Each side (i, j) of each face, and the corner k that faces it."""
    return (np.roll(faces, -shift, axis=1).ravel() for shift in range(3))


def area_vectors(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    p, q, r = points[faces.T]
    return np.cross(q - p, r - p) / 2


def weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, ...]:
    """Merge coincident vertices, and drop repeated or collapsed faces and unused vertices.

    Returns the points, their faces, each vertex's nearest point, each point's own vertex, and the
    vertices that lie on no point.
    """
    used = np.unique(faces)
    distinct, first = np.unique(vertices[used], axis=0, return_index=True)
    tree = KDTree(distinct)
    gap, nearest = tree.query(vertices)
    i, j, _ = half_edges(nearest[faces])
    tolerance = _WELD * np.median(np.linalg.norm(distinct[i] - distinct[j], axis=1))
    close = np.c_[tree.query_pairs(tolerance, output_type="ndarray").T, _cracks(distinct, i, j)]
    group = connected_components(edge_matrix(close[0], close[1], len(distinct)), directed=False)[1]
    vertex_of = used[first[np.unique(group, return_index=True)[1]]]
    point_of = group[nearest].astype(np.intp)
    faces = point_of[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    faces = faces[np.unique(np.sort(faces, axis=1), axis=0, return_index=True)[1]]
    return vertices[vertex_of], faces, point_of, vertex_of, np.flatnonzero(gap > tolerance)


def _on_boundary(i: np.ndarray, j: np.ndarray, n: int) -> np.ndarray:
    """Whether a point has an edge of a single face."""
    return (edge_matrix(np.r_[i, j], np.r_[j, i], n) == 1).sum(1) > 0


def _cracks(points: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The pairs of points on a boundary that are far closer than either's edges are long."""
    shortest, rim = np.full(len(points), np.inf), np.flatnonzero(_on_boundary(i, j, len(points)))
    if len(rim) < 2:
        return np.zeros((2, 0), np.intp)
    lengths = np.linalg.norm(points[i] - points[j], axis=1)
    np.minimum.at(shortest, np.r_[i, j], np.tile(lengths, 2))
    gap, other = KDTree(points[rim]).query(points[rim], min(_COPIES, len(rim)))
    own, rank = np.nonzero(gap < _CRACK * np.minimum(shortest[rim, None], shortest[rim[other]]))
    return np.array([rim[own], rim[other[own, rank]]])


def orient(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Wind adjacent faces alike, and each connected patch so that its volume is positive."""
    i, j, _ = half_edges(faces)
    edge = np.minimum(i, j) * len(points) + np.maximum(i, j)
    _, edge, count = np.unique(edge, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(count[edge] == 2)
    one, other = shared[np.argsort(edge[shared])].reshape(-1, 2).T
    # Node f is a face as given and node f + n the same face flipped; edges join those that agree.
    n, f, g, clash = len(faces), one // 3, other // 3, i[one] == i[other]
    agree = edge_matrix(np.r_[f, f + n], np.r_[g + n * clash, g + n * ~clash], 2 * n)
    given, flipped = connected_components(agree, directed=False)[1].reshape(2, n)
    patch, own = np.minimum(given, flipped), np.where(given <= flipped, 1, -1)
    sign = own * outward(points[faces].mean(1), area_vectors(points, faces) * own[:, None], patch)
    # A flat patch keeps the winding of most of its faces.
    sign = np.where(sign, sign, own * np.sign(np.bincount(patch, own) + 0.5)[patch])
    return np.where(sign[:, None] < 0, faces[:, ::-1], faces)


def outward(centres: np.ndarray, normals: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """The sign of each patch's volume, or 0 if it is flat. A normal's length is its area."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(patch, values)[patch]

    area = np.linalg.norm(normals, axis=1) + 1e-30
    centres = centres - np.column_stack([total(area * x) / total(area) for x in centres.T])
    volume = total((normals * centres).sum(1))
    return np.sign(volume) * (abs(volume) > 1e-3 * total(area) ** 1.5)


def bridges_between(points: np.ndarray, i: np.ndarray, j: np.ndarray, slack: float) -> np.ndarray:
    """Edges that join the components of the graph (i, j) wherever they come closest (Boruvka)."""
    n, bridges = len(points), np.empty((2, 0), np.intp)
    while True:
        graph = edge_matrix(np.r_[i, bridges[0]], np.r_[j, bridges[1]], n)
        count, component = connected_components(graph, directed=False)
        if count == 1:
            return bridges
        gap, nearest = np.full(n, np.inf), np.zeros(n, np.intp)
        for bit in range(int(count - 1).bit_length()):  # any two components differ in some bit
            odd = (component >> bit) % 2 == 1
            for side in (odd, ~odd):
                here, there = np.flatnonzero(side), np.flatnonzero(~side)
                distance, index = KDTree(points[there], compact_nodes=False).query(points[here])
                nearer = distance < gap[here]
                gap[here[nearer]], nearest[here[nearer]] = distance[nearer], there[index[nearer]]
        least = np.full(count, np.inf)
        np.minimum.at(least, component, gap)
        ends = np.flatnonzero(gap <= least[component] + slack)
        bridges = np.c_[bridges, [ends, nearest[ends]]]
