"""Both sides of a match in one space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, eigsh

from ..base._entries import listed
from ..costs._search import nearest
from ..geometry._scaling import unit_rows
from ._side import Side

_NEIGHBOURS, _STEPS = 3, 3  # on the other side, and moves towards them: more mix, but blur
_DENSE_UP_TO = 1000  # nodes, whose eigenvectors a dense solver finds sooner


def embed_points(
    plan: Any, sides: tuple[Side, Side], maps: Any, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of each node's own features beside its image in the other's."""
    (source, in_target), (target, in_source) = (feature_map.node_images() for feature_map in maps)
    units = [np.sqrt(nodes.var(0).sum()) or 1 for nodes in (source, target)]
    Zs = np.c_[source / units[0], in_target / units[1]]
    Zt = np.c_[in_source / units[0], target / units[1]]
    Zs, Zt = _halfway(Zs, Zt, _means(plan, Zt, Zs), _means(plan.T, Zs, Zt), sides)
    Z = np.vstack([Zs, Zt])
    Z -= Z.mean(0)
    Z = Z @ np.linalg.eigh(Z.T @ Z)[1][:, ::-1][:, :count]
    Zs, Zt = Z[: len(Zs)], Z[len(Zs) :]
    # Each side keeps noise of its own, which would make its items each other's neighbours.
    for _ in range(_STEPS):
        Zs, Zt = _halfway(Zs, Zt, _nearest_means(Zs, Zt), _nearest_means(Zt, Zs), sides)
    return _on_items(Zs, Zt, sides, count)


def embed_links(plans: dict, sides: Sequence[Side], count: int) -> list[np.ndarray]:
    """A diffusion map (Coifman and Lafon, 2006) of the sides' links, joined by the plans.

    For two sides by number, `plans` has their plan and how far each one's nodes are covered.
    """
    across: dict[tuple[int, int], tuple[Any, np.ndarray]] = {}
    for (a, b), (plan, *covered) in plans.items():
        plan = scipy.sparse.csr_array(plan, dtype=np.float64)
        across |= {(a, b): (plan, covered[0]), (b, a): (plan.T, covered[1])}
    blocks = [[None] * len(sides) for _ in sides]
    for a, side in enumerate(sides):
        blocks[a][a] = _shares(side.links)
    for (a, b), (plan, share) in across.items():
        blocks[a][b] = scipy.sparse.diags_array(share) @ _shares(plan)
    W = scipy.sparse.block_array(blocks, format="csr")
    W = W + W.T
    scales = 1 / np.sqrt(W.sum(1) + 1e-300)
    W = scipy.sparse.diags_array(scales) @ W @ scipy.sparse.diags_array(scales)
    W = _without_components(W, 1 / scales)
    if (size := W.shape[0]) <= max(_DENSE_UP_TO, 2 * count):
        values, vectors = np.linalg.eigh(W @ np.eye(size))
    else:
        start = np.random.default_rng(0).normal(size=size)
        values, vectors = eigsh(W, count, which="LA", v0=start, tol=1e-4)
    Z = (vectors * values.clip(0) ** (len(sides) - 1))[:, np.argsort(-values)[:count]]
    Z = unit_rows(Z) * (np.linalg.norm(Z, axis=1, keepdims=True) > 1e-9)
    own = np.split(Z, np.cumsum([len(side.weights) for side in sides])[:-1])
    found = [Z.copy() for Z in own]
    for (a, b), (plan, share) in across.items():
        found[a] += share[:, None] / len(sides) * (_means(plan, own[b], own[a]) - own[a])
    padding = (0, 0), (0, count - Z.shape[1])
    return [np.pad(Z[side.node_of], padding) for Z, side in zip(found, sides, strict=True)]


def _without_components(W: Any, roots: np.ndarray) -> Any:
    """Each connected component has an eigenvalue of 1. Lower it, the more the smaller it is, so
    that the smallest do not take all the axes, and to 0 for the largest, as its vector is constant.
    """
    labels = connected_components(W, directed=False)[1]
    sizes = np.bincount(labels)
    lowering = np.where(np.arange(len(sizes)) == sizes.argmax(), 1, 1 / np.sqrt(sizes))
    lengths = np.sqrt(np.bincount(labels, roots**2) / lowering)
    V = aslinearoperator(
        listed(roots / lengths[labels], np.arange(len(labels)), labels, (len(labels), len(sizes)))
    )
    return aslinearoperator(W) - V @ V.T


def _shares(links: Any) -> Any:
    return scipy.sparse.diags_array(1 / (links.sum(1).astype(np.float64) + 1e-300)) @ links


def _means(plan: Any, others: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Of the other side's values under the plan. A node that sends nothing keeps its own."""
    sent = plan.sum(1).astype(np.float64)[:, None]
    return np.where(sent > 0, plan @ others / np.maximum(sent, 1e-300), own)


def _nearest_means(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    found, squares = nearest(own, others, _NEIGHBOURS, regret=0.05)
    weights = 1 / (squares.clip(0) + 1e-12)
    return np.einsum("ij,ijk->ik", weights / weights.sum(1, keepdims=True), others[found])


def _halfway(
    Zs: np.ndarray, Zt: np.ndarray, As: np.ndarray, At: np.ndarray, sides: tuple[Side, Side]
) -> tuple[np.ndarray, np.ndarray]:
    """From Z towards A. A population that the other side lacks stays where it is."""
    source, target = (side.covered[:, None] / 2 for side in sides)
    return Zs + source * (As - Zs), Zt + target * (At - Zt)


def _on_items(
    Zs: np.ndarray, Zt: np.ndarray, sides: tuple[Side, Side], count: int
) -> tuple[np.ndarray, np.ndarray]:
    padding = (0, 0), (0, count - Zs.shape[1])
    return np.pad(Zs[sides[0].node_of], padding), np.pad(Zt[sides[1].node_of], padding)
