"""From a match between two surfaces to what is known about each vertex."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ...base._entries import argmax_in_rows, entries, listed
from ...base._errors import warn
from ...geometry._mesh import Surface
from ...geometry._surface_nodes import SurfaceNodes
from .._evidence import SURE
from .._score import Findings, Score
from .._side import Side
from .._warp import Warp
from ._attributes import Attributes
from ._positions import nearest_pairs

_UNUSED = 1e-6  # of the nearest node's weight: an unused vertex gets values, but gives next to none
_LEAST_BODY_SHARE = 0.25  # of the body that it lands on: a smaller body is partly taken for debris
_CANDIDATES = 12  # of each node
_FAR = 0.05  # at unit area: nearer nodes of two registered surfaces lie on each other
_BEYOND = 0.2  # of a far region: if more of it is nearest to a boundary, it was cut off
_LARGE = 0.15  # of a side's area: a larger region is cut off in any case, and the cut was closed
_LONG = 0.2  # at unit area: longer edges miss a shape's parts
_CENTRES = 900  # of the warp: more follow finer detail, and its time grows as the cube


def surface_findings(
    score: Score,
    plan: scipy.sparse.csr_array,
    confidence: Sequence[np.ndarray],
    present: Sequence[np.ndarray],
    mirrors: bool,
) -> Findings:
    surfaces, sides, spreads, maps = (score.source, score.target), [], [], []
    for s, directed in enumerate((plan, plan.T.tocsr())):
        side, spread = _on_vertices(surfaces[s].nodes, confidence[s], present[s])
        sides.append(side)
        spreads.append(spread)
        pairs = score.evidence.pairs[:, [s, 1 - s]]
        ends = surfaces[s], surfaces[1 - s]
        maps.append(_warp(*ends, directed, pairs, confidence[s], present[s]))
    plan = scipy.sparse.csr_array(spreads[0] @ plan @ spreads[1].T, dtype=np.float32)
    plan.eliminate_zeros()
    _warn_of_long_faces(*surfaces)
    mirrors |= maps[0].shape == (2, 2) and np.linalg.det(maps[0].affine()[0]) < 0
    return Findings(plan, (sides[0], sides[1]), tuple(maps), mirrors=bool(mirrors))


def _warn_of_long_faces(source: Surface, target: Surface) -> None:
    for own, other in ((source, target), (target, source)):
        length, finer = (_spacing(side.nodes, side.nodes.points) for side in (own, other))
        if length > max(_LONG, 3 * finer):
            warn(
                f"The faces of the {own.name} are too long for a good match, since only vertices "
                "can be partners. Subdivide them, as trimesh's subdivide_to_size does."
            )


def chances(
    sides: Sequence[SurfaceNodes], plan: Any, present: Sequence[np.ndarray], doubts: Sequence[float]
) -> list[np.ndarray]:
    """Of the very node: its area, over that within which a partner may lie on its side."""
    found = []
    for s, directed in enumerate((plan, plan.T)):
        area = sides[1 - s].mass[_likeliest(directed, sides[1 - s])]
        found.append(present[s] * area / (area + doubts[1 - s]))
    return found


def _likeliest(plan: Any, target: SurfaceNodes) -> np.ndarray:
    density = scipy.sparse.csr_array(plan @ scipy.sparse.diags_array(1 / target.mass))
    return argmax_in_rows(density)


def nearest_plan(
    sides: Sequence[SurfaceNodes],
    places: Sequence[np.ndarray],
    attributes: Attributes,
    sure: Any = None,
) -> scipy.sparse.csr_array:
    """Between each node and its nearest on the other side. `sure` partners come before those."""
    i, j = nearest_pairs(places, (_CANDIDATES, _CANDIDATES), np.zeros((0, 2), np.intp))
    spacing = max(map(_spacing, sides, places))
    # With a heavy tail, so that a node far from all still has a nearest.
    kernel = (1 + ((places[0][i] - places[1][j]) ** 2).sum(1) / spacing**2 / 4) ** -8.0
    kernel = np.maximum(kernel, 1e-12 * kernel**0.1) * np.exp(attributes.class_odds(i, j))
    plan = listed(kernel, i, j, (len(places[0]), len(places[1])))
    plan = plan if sure is None else plan + 100 * kernel.max() * sure
    plan = scipy.sparse.diags_array(sides[0].mass) @ plan @ scipy.sparse.diags_array(sides[1].mass)
    return scipy.sparse.csr_array(plan / plan.sum())


def shared_parts(sides: Sequence[SurfaceNodes], places: Sequence[np.ndarray]) -> list[np.ndarray]:
    """1 for the nodes that the other side has too. A far region may be a limb that lags."""
    found, spacing = [], max(map(_spacing, sides, places))
    for s, own in enumerate(sides):
        gap, nearest = KDTree(places[1 - s]).query(places[s])
        beyond = sides[1 - s].boundary[nearest] & (gap > 0.7 * spacing)
        far = np.flatnonzero(beyond | (gap > max(_FAR, 1.5 * spacing)))
        absent = np.zeros(len(gap))
        if len(far):
            region = connected_components(own.edges[far][:, far], directed=False)[1]
            area = np.bincount(region, own.mass[far])
            cut = np.bincount(region, (own.mass * beyond)[far]) > _BEYOND * area
            alone = area[region] > 0.9 * np.bincount(own.body, own.mass)[own.body[far]]
            absent[far] = (cut | (area > _LARGE))[region] | alone
        found.append(1 - absent)
    return found


def _spacing(side: SurfaceNodes, places: np.ndarray) -> float:
    """The length of an edge at a typical spot."""
    _, i, j = entries(side.edges)
    lengths = np.linalg.norm(places[i, :3] - places[j, :3], axis=1)
    order = lengths.argsort()
    below = np.cumsum(side.mass[i[order]], dtype=float)
    return float(lengths[order[np.searchsorted(below, below[-1] / 2)]]) + 1e-9


def _warp(
    source: Surface,
    target: Surface,
    plan: scipy.sparse.csr_array,
    pairs: np.ndarray,
    confidence: np.ndarray,
    present: np.ndarray,
) -> Warp:
    """Through a sample's images. The given pairs and the other sure partners test it."""
    X, Y, sample = source.positions, target.positions, source.nodes.sample(_CENTRES)
    sent = plan.sum(1).astype(float)
    best = _likeliest(plan, target.nodes)
    images = np.where((confidence > SURE)[:, None], Y[best], plan @ Y / (sent[:, None] + 1e-300))
    free = ~np.isin(sample.nodes, pairs[:, 0]) & (sent[sample.nodes] > 0)
    kept = free & (present[sample.nodes] > 0.5)
    kept = kept if kept.sum() > 3 else sent[sample.nodes] > 0
    rows = sample.nodes[kept]
    sure = np.setdiff1d(np.flatnonzero(confidence > SURE), rows)[:_CENTRES]
    i, j = np.r_[pairs, np.c_[sure, best[sure]]].T
    return Warp(X[rows], images[rows], sample.mass[kept]).tested(X[i], Y[j])


def has_body(own: SurfaceNodes, other: SurfaceNodes, plan: scipy.sparse.csr_array) -> np.ndarray:
    """For each node, whether its body is a fair share of one on the other side."""
    if not own.body.max() and not other.body.max():
        return np.ones(len(own.body))
    ours, theirs = (
        listed(1, side.body, np.arange(len(side.body)), (side.body.max() + 1, len(side.body)))
        for side in (own, other)
    )
    between = ours @ plan @ theirs.T
    filled = between @ scipy.sparse.diags_array(1 / np.maximum(between.sum(0), 1e-30))
    fit = (between * filled).sum(1) / np.maximum(between.sum(1), 1e-30)
    return np.minimum(fit / _LEAST_BODY_SHARE, 1)[own.body]


def _on_vertices(
    nodes: SurfaceNodes, confidence: np.ndarray, present: np.ndarray
) -> tuple[Side, scipy.sparse.csr_array]:
    """With a further node for each unused vertex, and the matrix that extends a plan to those."""
    n, count = len(nodes.mass), len(nodes.unused)
    added, nearest = n + np.arange(count), nodes.node_of[nodes.unused]
    origin, node_of = np.r_[np.arange(n), nearest], nodes.node_of.copy()
    node_of[nodes.unused] = added
    scale, (i, j) = np.r_[np.ones(n), np.full(count, _UNUSED)], nodes.edges.nonzero()
    side = Side(
        node_of,
        nodes.mass[origin] * np.sqrt(scale),  # so it is less likely a partner than its node
        listed(1, np.r_[i, added, nearest], np.r_[j, nearest, added], (n + count,) * 2),
        np.pad(confidence, (0, count)),
        np.pad(present, (0, count)),
        present[origin],
        np.r_[nodes.vertex_of, nodes.unused],
        by_area=True,
    )
    return side, listed(scale, np.arange(n + count), origin, (n + count, n))
