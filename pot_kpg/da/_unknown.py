"""How many rows belong to no known class, and which."""

import numpy as np

from ..guide._graph import NeighbourGraph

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
    density = graph.diffuse(seeds)[free]
    typical = (density**2).sum(0) / np.maximum(density.sum(0), 1e-300)
    outside = (density <= _REACHED * typical).all(1)
    return float(np.bincount(graph.node_of)[free] @ outside / np.count_nonzero(~Y.any(1)))


def unknown_margins(
    graph: NeighbourGraph, fit: np.ndarray, Y: np.ndarray, fraction: float
) -> np.ndarray:
    """Scores that are positive on the `fraction` of unlabelled rows with the worst `fit`."""
    free = ~graph.pool(Y).any(1)[graph.node_of]
    # The ends lie so far out that no fraction leaves a doubt.
    ranked = np.concatenate([[fit.min() - 60], np.sort(fit[free]), [fit.max() + 60]])
    count = min(round(fraction * np.count_nonzero(~Y.any(1))), np.count_nonzero(free))
    above = ranked[np.searchsorted(ranked, ranked[count], side="right")]  # copies stay together
    margins = (ranked[count] + above) / 2 - fit
    return np.where(free, margins, min(margins.min(), 0) - 1)
