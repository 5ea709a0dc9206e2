"""Makes one connected, outward surface of the triangles that a scan gives."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_WELD = 1e-4  # of the median edge: vertices that are closer are one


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
    i, j, _ = half_edges(faces)
    tolerance = _WELD * np.median(np.linalg.norm(vertices[i] - vertices[j], axis=1))
    tree = KDTree(distinct)
    close = tree.query_pairs(tolerance, output_type="ndarray")
    group = connected_components(
        edge_matrix(close[:, 0], close[:, 1], len(distinct)), directed=False
    )[1]
    vertex_of = used[first[np.unique(group, return_index=True)[1]]]
    gap, nearest = tree.query(vertices)
    point_of = group[nearest].astype(np.intp)
    faces = point_of[faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    faces = faces[np.unique(np.sort(faces, axis=1), axis=0, return_index=True)[1]]
    return vertices[vertex_of], faces, point_of, vertex_of, np.flatnonzero(gap > tolerance)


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
    patch, sign = np.minimum(given, flipped), np.where(given <= flipped, 1, -1)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(patch, values)[patch]

    normals, centres = area_vectors(points, faces), points[faces].mean(1)
    area = np.linalg.norm(normals, axis=1) + 1e-30
    centres -= np.column_stack([total(area * x) / total(area) for x in centres.T])
    volume = total(sign * (normals * centres).sum(1))
    vote = 1e-3 * total(sign * area) * np.sqrt(total(area))  # a flat patch keeps the user's winding
    return np.where((sign * (volume + vote) < 0)[:, None], faces[:, ::-1], faces)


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
