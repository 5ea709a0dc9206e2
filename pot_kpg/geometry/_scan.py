"""Makes a surface of points that have no faces.

Its Laplacian is that of Sharp and Crane (2020). Its normals are the principal axes of each point's
neighbours, turned alike along a spanning tree (Hoppe et al., 1992).
"""

import numpy as np
import robust_laplacian
import scipy.sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from ..base._entries import entries, with_narrow_indices
from ._mesh_repair import Triangulation, edge_matrix, outward
from ._scaling import unit_rows

FEWEST_POINTS = 10
_NEIGHBOURS = 12  # that give a tangent plane: more resist noise, but reach across thin parts
_STRAY = 5  # times the usual distance to the neighbours, from which a point is on no surface
_OPEN = 0.75 * np.pi  # the angle without neighbours that marks a boundary
_VOTES = 5  # rounds in which a normal follows most of its neighbours


def triangulated_scan(vertices: np.ndarray) -> Triangulation:
    """The faces are a fan about each point, so they cover the surface three times."""
    points, vertex_of = np.unique(vertices, axis=0, return_index=True)
    reach, near = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))
    stray = reach[:, -1] > _STRAY * np.median(reach[near, -1], axis=1)
    points, vertex_of = points[~stray], vertex_of[~stray]
    gap, node_of = KDTree(points).query(vertices)
    near = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))[1]
    around = points[near] - points[near].mean(1, keepdims=True)
    frames = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1]
    frames[:, :, 2] = np.cross(frames[:, :, 0], frames[:, :, 1])
    laplacian, mass = robust_laplacian.point_cloud_laplacian(
        points, n_neighbors=min(2 * _NEIGHBOURS, len(points) - 1)
    )
    stiffness = scipy.sparse.csr_array(scipy.sparse.diags_array(laplacian.diagonal()) - laplacian)
    i, j = entries(stiffness)[1:]
    i, j, area = i[i != j], j[i != j], mass.diagonal()
    signs = _orientation(points, frames[:, :, 0], area, i, j)
    frames[:, :, :2] *= signs[:, None, None]
    faces = _fans(points, frames, i, j)[0]
    wider = KDTree(points).query(points, range(2, min(2 * _NEIGHBOURS + 2, len(points) + 1)))[1]
    boundary = _fans(points, frames, np.arange(wider.size) // wider.shape[1], wider.ravel())[1]
    return Triangulation(
        points, faces, node_of, vertex_of, np.flatnonzero(gap > 0), area, stiffness, boundary
    )


def _orientation(
    points: np.ndarray, normals: np.ndarray, area: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """The signs that turn the normals outward."""
    n, along = len(points), unit_rows(points[j] - points[i])
    # On an arc through both points, one normal is the other's mirror image (Xie et al., 2003).
    tilts = (normals[i] * along).sum(1) * (normals[j] * along).sum(1)
    agreement = edge_matrix(i, j, n, (normals[i] * normals[j]).sum(1) - 2 * tilts)
    doubt = edge_matrix(i, j, n, 2 - abs(agreement[i, j]) + abs(tilts))
    p, q = minimum_spanning_tree(with_narrow_indices(doubt)).nonzero()
    # Node p is a normal as it is and node p + n the same reversed; edges join those that agree.
    clash = agreement[p, q] < 0
    agree = edge_matrix(np.r_[p, p + n], np.r_[q + n * clash, q + n * ~clash], 2 * n)
    given, flipped = connected_components(agree, directed=False)[1].reshape(2, n)
    signs = np.where(given <= flipped, 1.0, -1.0)
    for _ in range(_VOTES):
        signs = np.where(agreement @ signs + signs / 2 < 0, -1.0, 1.0)
    volume = outward(points, normals * (signs * area)[:, None], np.minimum(given, flipped))
    return np.where(volume < 0, -signs, signs)


def _fans(
    points: np.ndarray, frames: np.ndarray, i: np.ndarray, j: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Triangles between each point i and its neighbours j in turn, and whether they leave a gap."""
    _, x, y = np.einsum("ki,kij->jk", points[j] - points[i], frames[i])
    order = np.lexsort((angles := np.arctan2(y, x), i))
    i, j, angles, following = i[order], j[order], angles[order], np.arange(len(i)) + 1
    last = np.append(i[1:] != i[:-1], True)
    following[last] = np.searchsorted(i, i[last])
    gap = angles[following] - angles + 2 * np.pi * last > _OPEN
    return np.c_[i, j, j[following]][~gap], np.bincount(i, gap, len(points)) > 0
