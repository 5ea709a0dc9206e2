"""Whether the evidence fits two tables of points better than evidence on random rows would."""

from collections.abc import Sequence

import numpy as np

from ...base._indices import spread
from ...geometry._neighbours import NeighbourGraph
from ...geometry._scaling import unit_rows

_SHUFFLES = 400
_MOST_COLUMNS, _MOST_ROWS = 64, 1000  # of the evidence: more would add time, and no power


def chance_of_fit(
    graphs: Sequence[NeighbourGraph], anchors: Sequence[np.ndarray], rng: np.random.Generator
) -> float:
    """The p-value of a permutation test after Mantel (1967).

    `anchors` has weights on each graph's rows, with a column that means the same on both. Columns
    that lie close on one side should on the other, and a class or a feature should be close to
    itself.
    """
    places, weights, observed = [], [], []
    for graph, W in zip(graphs, anchors, strict=True):
        Z = graph.averaged(graph.nodes, steps=1)
        places.append(unit_rows(Z - Z.mean(0)))
        W = graph.pool(W[:, spread(W.shape[1], _MOST_COLUMNS)])
        rows = rng.permutation(np.flatnonzero(W.any(1)))[:_MOST_ROWS]
        weights.append(unit_rows(W[rows].T).T if len(rows) else W[rows])
        observed.append(_closeness(places[-1][rows], weights[-1]))
    fit, chances = np.vdot(*observed), []
    for Z, W, other in zip(places, weights, observed[::-1], strict=True):
        shuffled = (Z[rng.choice(len(Z), len(W), replace=False)] for _ in range(_SHUFFLES))
        chances.append(np.mean([np.vdot(_closeness(S, W), other) >= fit for S in shuffled]))
    return float(max(chances))


def _closeness(Z: np.ndarray, W: np.ndarray) -> np.ndarray:
    """Between the columns of W, summed over all pairs of different rows."""
    centres = Z.T @ W
    closeness = centres.T @ centres - (W.T * (Z * Z).sum(1)) @ W
    # Or rows of one large population, which are all close, would fit anything.
    return closeness / (np.linalg.norm(closeness) or 1)
