"""Samples of surfaces, whose parameters are the truth."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, Delaunay
from scipy.spatial.transform import Rotation

import pot_kpg as kpg

N = 200
SPACING = np.sqrt(4 * np.pi / N)  # between neighbouring vertices, on the unit sphere
LIMBS = np.array([[0, 0, 1], [0.9, 0, -0.4], [-0.5, 0.8, -0.3], [-0.3, -0.9, 0.3]])
HEIGHTS = np.array([1.2, 0.9, 0.6, 0.35])


class Shape(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    spots: np.ndarray  # where each vertex is on the surface, in any pose


def sphere(n=N, seed=0):
    z, angle = np.linspace(-1, 1, 2 * n + 1)[1::2], np.pi * (1 + 5**0.5) * np.arange(n)
    spiral = np.c_[np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    spots = Rotation.random(random_state=seed).apply(
        np.random.default_rng(seed).permutation(spiral)
    )
    return Shape(spots, ConvexHull(spots).simplices, spots)  # of either winding


def creature(n=N, seed=0, bend=0.0, limbs=LIMBS, heights=HEIGHTS):
    _, faces, spots = sphere(n, seed)
    vertices = spots * (1 + np.exp(6 * (spots @ limbs.T - 1)) @ heights)[:, None]
    turns = np.outer(bend * np.maximum(vertices[:, 2] - 0.5, 0), [1, 0, 0])
    return Shape(Rotation.from_rotvec(turns).apply(vertices), faces, spots)


def sheet(seed, rolled=False, side=13):
    """A rectangle, flat or rolled up without stretching."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1).reshape(-1, 2)
    jitter = np.random.default_rng(seed).uniform(-0.3, 0.3, grid.shape) / side
    x, y = (spots := (grid + jitter * (grid % 1 > 0)) * [4, 3]).T
    vertices = np.c_[np.cos(x), y, np.sin(x)] if rolled else spots
    return Shape(vertices, Delaunay(spots).simplices, spots)


def part(shape, kept):
    faces = shape.faces[kept[shape.faces].all(1)]
    used, faces = np.unique(faces, return_inverse=True)
    return Shape(shape.vertices[used], faces.reshape(-1, 3), shape.spots[used])


def joined(one, other):
    faces = np.r_[one.faces, other.faces + len(one.vertices)]
    return Shape(np.r_[one.vertices, other.vertices], faces, np.r_[one.spots, other.spots])


def moved(shape, rng, scale=7.0):
    """Turned, shifted, scaled and renumbered."""
    order = rng.permutation(len(shape.vertices))
    vertices = scale * (Rotation.random(random_state=1).apply(shape.vertices) + [5, -3, 2])
    return Shape(vertices[order], order.argsort()[rng.permutation(shape.faces)], shape.spots[order])


def nearest(spots, shape):
    return np.linalg.norm(spots[:, None] - shape.spots, axis=2).argmin(1)


def pairs(source, target, count=5):
    rows = [0]
    while len(rows) < count:
        gaps = np.linalg.norm(source.spots[:, None] - source.spots[rows], axis=2)
        rows.append(gaps.min(1).argmax())
    return np.c_[rows, nearest(source.spots[rows], target)]


def match(source, target, K=None, **options):
    K = pairs(source, target) if K is None else K
    return kpg.match(kpg.Mesh(*source[:2]), kpg.Mesh(*target[:2]), K, **options)


def misses(found, source, target):
    """In spacings. The nearest vertex of another sample has a mean of 0.4, and a random one 5.3."""
    return np.linalg.norm(target.spots[found.partner] - source.spots, axis=1) / SPACING


def poses(seed):
    other = creature(240, 2 * seed + 1, bend=0.4)
    return creature(seed=2 * seed), moved(other, np.random.default_rng(seed))
