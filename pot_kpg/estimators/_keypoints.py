"""Which rows to make keypoints, and which keypoints to doubt."""

from collections.abc import Set

import numpy as np
from sklearn.cluster import KMeans

from ..base._arrays import to_host
from ..base._backends import Array
from ..base._errors import warn
from ..base._pairs import read_pairs
from ..base._scalars import read_count
from ..base._threads import GLOBAL_STATE
from ..geometry._neighbours import NeighbourGraph
from ..geometry._reading import read_table
from ..geometry._scaling import standardise, unit_rows
from ._coupling import identical_rows
from ._propagation import require_propagation


def suggest_keypoints(X: Array, budget: int, *, chosen: Array = ()) -> np.ndarray:
    """The rows that are most worth labelling or pairing next: the centres of clusters.

    Parameters
    ----------
    X : array-like or sparse matrix, shape (n, d)
        One of the data sets.
    budget : int
        How many rows to suggest.
    chosen : array-like of int
        The rows that are keypoints already. Their clusters are passed over.

    Returns
    -------
    ndarray of int, shape (budget,)
        Row indices, from the largest cluster to the smallest.

    Examples
    --------
    >>> from pot_kpg.datasets import make_blobs
    >>> data = make_blobs(random_state=0)
    >>> np.sort(data.yt[suggest_keypoints(data.Xt, 3)])
    array([0, 1, 2])
    """
    points, budget = read_table("X", X), read_count("budget", budget)
    chosen = to_host("chosen", list(chosen) if isinstance(chosen, Set) else chosen)
    if chosen.ndim != 1 or chosen.dtype == bool or not np.isin(chosen, range(len(points))).all():
        raise ValueError(f"chosen must list row indices from 0 to {len(points) - 1}, got {chosen}.")
    require_propagation([points], 1)
    graph = points.neighbours
    taken = np.unique(graph.node_of[chosen.astype(int)])
    if budget + len(taken) > len(graph.first_rows):
        raise ValueError(
            f"budget={budget} is more than the {len(graph.first_rows) - len(taken)} distinct rows "
            "of X that are not chosen yet. Lower it."
        )
    # Diffusion draws each cluster together, whatever its shape.
    smooth = graph.diffuse(graph.nodes) / graph.diffuse(np.ones((len(graph.nodes), 1)))
    with GLOBAL_STATE:
        means = KMeans(budget + len(taken), n_init=10, random_state=0)
        means.fit(smooth + 0.1 * graph.nodes)
    sizes = np.bincount(means.labels_)
    sizes[means.labels_[taken]] = 0
    picks = []
    for cluster in np.argsort(-sizes, kind="stable")[:budget]:
        members = np.flatnonzero(means.labels_ == cluster)
        nodes = graph.nodes[members]
        picks.append(members[np.argmax(nodes @ nodes.mean(0))])
    return graph.first_rows[picks]


def audit_keypoints(Xs: Array, Xt: Array, K: Array) -> np.ndarray:
    """A score for each keypoint pair: the higher, the more likely the pair is wrong.

    The two points of a right pair are close to the same other keypoints. The score is 1 minus the
    correlation of those two profiles, in which doubtful pairs count less. So it lies in [0, 2],
    and a wrong pair is near 1. It takes at least five pairs, and works better with many.

    Parameters
    ----------
    Xs, Xt : array-like or sparse matrix, shapes (m, d) and (n, e)
        The two data sets.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index). Pairs that share an item do not judge each
        other.

    Returns
    -------
    ndarray, shape (U,)

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> K = [(0, 50), *((k, k) for k in range(1, 20))]
    >>> int(audit_keypoints(X, 3 * X[:, ::-1], K).argmax())
    0
    """
    sides = [read_table("Xs", Xs), read_table("Xt", Xt)]
    pairs = read_pairs(K, (len(sides[0]), len(sides[1])), repeats=True)
    count = len(pairs[0])
    if count < 5:
        raise ValueError(f"K has {count} pairs, but a pair is judged by at least four others.")
    require_propagation(sides, count)
    judges = np.not_equal.outer(pairs.i, pairs.i) & np.not_equal.outer(pairs.j, pairs.j)
    if (fewest := judges.sum(1).min()) < 4:
        raise ValueError(
            f"A pair is judged by at least four others that share no item with it, but one pair "
            f"of K has only {fewest} such. Add pairs of other items."
        )
    for doubt in (*identical_rows(sides[0]), *identical_rows(sides[1])):
        warn(doubt)
    profiles = [
        _closeness(side.neighbours, points) for side, points in zip(sides, pairs, strict=True)
    ]
    trust = np.ones(count)
    for _ in range(5):
        weights = trust * judges
        weights /= weights.sum(1, keepdims=True)
        first, second = (
            unit_rows((C - (weights * C).sum(1, keepdims=True)) * np.sqrt(weights))
            for C in profiles
        )
        agreement = (first * second).sum(1)
        trust = np.maximum(agreement, 0.05)
    return np.clip(1 - agreement, 0, 2)


def _closeness(graph: NeighbourGraph, points: np.ndarray) -> np.ndarray:
    """Between keypoints, both directly and along the graph."""
    seeds = graph.seeds(points)
    direct = graph.nodes @ (graph.nodes.T @ seeds)
    return (standardise(direct) + standardise(graph.diffuse(graph.diffuse(seeds))))[
        graph.node_of[points]
    ]
