"""How many rows belong to no known class, and which."""

import numpy as np

from ..guide._graph import NeighbourGraph
from ._propagation import relative_density

_REACHED = 0.55  # of the density that is typical within a class


def estimate_unknown_fraction(graph: NeighbourGraph, Y: np.ndarray) -> float:
    """Positive-unlabelled learning after Elkan and Noto (2008), with diffusion as the classifier.

    The diffused labels estimate how likely a row was to be labelled. Within a known class that is
    about one level, and outside it falls towards 0.
    """
    seeds = graph.pool(Y)
    free = ~seeds.any(1)
    if not free.any():
        return 0.0
    outside = (relative_density(graph, seeds)[free] <= _REACHED).all(1)
    pieces = graph.pieces()
    classes_in_piece = (np.equal.outer(np.unique(pieces), pieces) @ seeds > 0).sum(1)
    if Y.shape[1] > 1 and classes_in_piece.max() == 1:
        # No link joins two known classes, so none is likely to join an unknown one to them.
        outside = classes_in_piece[pieces[free]] == 0
    return float(np.bincount(graph.node_of)[free] @ outside / np.count_nonzero(~Y.any(1)))


def unknown_margins(
    graph: NeighbourGraph, fit: np.ndarray, Y: np.ndarray, fraction: float
) -> np.ndarray:
    """Scores that are positive on the `fraction` of unlabelled rows with the worst `fit`."""
    free = graph.pool(Y)[graph.node_of].sum(1) == 0
    # The ends lie so far out that no fraction leaves a doubt.
    ranked = np.concatenate([[fit.min() - 60], np.sort(fit[free]), [fit.max() + 60]])
    count = min(round(fraction * int(np.sum(~Y.any(1)))), int(free.sum()))
    above = ranked[np.searchsorted(ranked, ranked[count], side="right")]  # copies stay together
    margins = (ranked[count] + above) / 2 - fit
    return np.where(free, margins, min(margins.min(), 0) - 1)
