"""From a plan between two surfaces to what is known about each vertex."""

import numpy as np
import scipy.sparse

from ...base._entries import listed, minima
from ...geometry._mesh import SurfaceNodes
from .._score import Findings
from .._side import Side

_UNUSED = 1e-6  # of the nearest node's weight: an unused vertex gets values, but gives next to none
_LEAST_BODY_SHARE = 0.25  # of the body that it lands on: a smaller body is partly taken for debris
_LEAST_COVERED = 0.101  # just enough for `transfer` to give each vertex the nearest value
_RIM_STEPS = 3  # of smoothing: more close gaps in the image of a part, but blur its rim


def surface_findings(
    plan: scipy.sparse.csr_array,
    surfaces: tuple[SurfaceNodes, SurfaceNodes],
    shares: tuple[float, float],
    belief: float,
) -> Findings:
    """`shares` of the two areas are matched, and `belief` scales every confidence."""
    sides, spreads = [], []
    for own, other, directed, share in zip(
        surfaces, surfaces[::-1], (plan, plan.T.tocsr()), shares, strict=True
    ):
        sent = np.maximum(directed.sum(1), 1e-30)
        present = np.ones(len(sent)) if share == 1 else _in_image(own, sent * share)
        if other.body.max() or own.body.max():
            present *= _has_body(own, other, directed)
        confidence = belief * present * -minima(-directed, axis=1) / sent
        side, spread = _on_vertices(own, confidence, present)
        sides.append(side)
        # Beyond the image of a part the plan is noise, and the nearest vertex within says more.
        spreads.append(spread @ scipy.sparse.diags_array(1.0 * ((present > 0) | (share == 1))))
    plan = scipy.sparse.csr_array(spreads[0] @ plan @ spreads[1].T, dtype=np.float32)
    plan.eliminate_zeros()
    return Findings(plan, (sides[0], sides[1]))


def _in_image(whole: SurfaceNodes, received: np.ndarray) -> np.ndarray:
    """1 where a whole receives its own area from a part, and 0 where it receives little."""
    links, area = whole.edges.sign(), whole.mass
    for _ in range(_RIM_STEPS):
        received, area = links @ received, links @ area
    return np.clip(2 * received / area - 0.5, 0, 1)


def _has_body(own: SurfaceNodes, other: SurfaceNodes, plan: scipy.sparse.csr_array) -> np.ndarray:
    """For each node, whether its body is a fair share of one on the other side."""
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
        np.maximum(present, _LEAST_COVERED)[origin],
        np.r_[nodes.vertex_of, nodes.unused],
    )
    return side, listed(scale, np.arange(n + count), origin, (n + count, n))
