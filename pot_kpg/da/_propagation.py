"""From a few labelled rows to all: score the classes, transport the rows to them, and repeat.

The constants were chosen together on flat optima; docs/results.md has the tasks.
"""

import numpy as np
from scipy.special import softmax

from ..guide._graph import NeighbourGraph, standardise, unit_rows
from ..models._partial import partial_kpg_rl
from ..models._unbalanced import unbalanced_kpg_rl

_ROUNDS = 10
_REG, _OPEN_REG = 1 / 3, 1 / 2  # on scores with a spread of 1
_BALANCE = 0.27  # the penalty on classes of unequal size
_LARGEST_CLASS = 1.25  # over the mean size, where only a part of the rows belongs to any
_TOL = 1e-7


def class_geometry(Z: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The cosines between the classes' centred means: all that a source can tell a target."""
    means = _means(Z, Y)
    directions = unit_rows(means - means.mean(0))
    return directions @ directions.T


def propagate(
    graph: NeighbourGraph, Y: np.ndarray, geometry: np.ndarray | None, known: float | None = None
) -> np.ndarray:
    """Logits of each row for the classes of Y's columns, each of which has a labelled row.

    With `known`, only that share of the unlabelled rows belongs to any class, and the size of a
    row's logits says how well it does.
    """
    Y = graph.pool(Y)
    Y /= np.maximum(Y.sum(1, keepdims=True), 1e-300)
    if Y.any(1).all():
        return np.zeros_like(Y)[graph.node_of]
    seeds = Y / Y.sum(0)
    relation = graph.relate(seeds) if known is not None else standardise(graph.diffuse(seeds), 0)
    plan, logits = _assign(relation, Y, known)
    for _ in range(_ROUNDS):
        neighbours = standardise(graph.diffuse(plan - plan.mean(0)), evenness=0.5)
        likeness = _discriminant(graph.nodes, plan, centre_rows=known is None)
        weights = (0.5, 2, 1.5) if known is None else (1, 2, 1)
        scores = np.tensordot(weights, [relation, neighbours, likeness], axes=1)
        if geometry is not None:
            trust = _agreement(geometry, class_geometry(graph.nodes, plan))
            scores = (1 - trust) * scores + trust * scores @ geometry
        plan, logits = _assign(standardise(scores, evenness=0), Y, known)
    return logits[graph.node_of]


def probabilities(graph: NeighbourGraph, logits: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The softmax, with labelled rows and their copies held at their labels."""
    Y = graph.pool(Y)
    labelled, result = Y.any(1), graph.pool(softmax(logits, axis=1))
    result[labelled] = Y[labelled] / Y[labelled].sum(1, keepdims=True)
    return result[graph.node_of]


def _assign(
    scores: np.ndarray, Y: np.ndarray, known: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Transport the unlabelled rows to the classes, and return the plan with its logits."""
    rows = 1.0 - Y.any(1)
    if known is None:
        reg, classes = _REG, np.full(Y.shape[1], rows.sum() / Y.shape[1])
        plan, log = unbalanced_kpg_rl(
            rows, classes, None, -scores, [], (np.inf, _BALANCE), reg=reg, stopThr=_TOL, log=True
        )
    else:
        reg, mass = _OPEN_REG, max(known * rows.sum(), 1e-3)
        classes = np.full(Y.shape[1], _LARGEST_CLASS * mass / Y.shape[1])
        plan, log = partial_kpg_rl(
            rows, classes, None, -scores, [], mass, reg=reg, stopThr=_TOL, log=True
        )
    return plan + Y, (scores + log["v"]) / reg


def _means(Z: np.ndarray, plan: np.ndarray) -> np.ndarray:
    return plan.T @ Z / plan.sum(0)[:, None]


def _discriminant(Z: np.ndarray, plan: np.ndarray, centre_rows: bool) -> np.ndarray:
    """Linear discriminant scores, with the covariance shrunk halfway to a sphere."""
    Z = Z - Z.mean(0)
    means = _means(Z, plan)
    scatter = (Z.T * plan.sum(1)) @ Z - (means.T * plan.sum(0)) @ means
    sphere = (np.trace(scatter) / len(scatter) + 1e-9) * np.eye(len(scatter))
    directions = np.linalg.solve(scatter + sphere, means.T)
    scores = Z @ directions - (means * directions.T).sum(1) / 2
    scores -= scores.mean(1, keepdims=True) if centre_rows else scores.mean()
    return scores / (scores.std() or 1.0)


def _agreement(source: np.ndarray, target: np.ndarray) -> float:
    """How far two class geometries agree: their correlation, if it is positive."""
    pairs = np.triu_indices(len(source), 1)
    if len(source) < 3:
        return 0.0
    first, second = unit_rows(np.array([S[pairs] - S[pairs].mean() for S in (source, target)]))
    return max(float(first @ second), 0.0)
