"""How many rows belong to no known class, and which."""

import math

import numpy as np

from ..geometry._neighbours import NeighbourGraph
from ._propagation import relative_density

_REACHED = 0.55  # of the density that is typical within a class
_PART, _PART_PER_CLASS = 1000, 50  # unlabelled nodes that are judged together


def estimate_unknown_fraction(graph: NeighbourGraph, Y: np.ndarray) -> float:
    """Positive-unlabelled learning after Elkan and Noto (2008), with diffusion as the classifier.

    The diffused labels estimate how likely a row was to be labelled. Within a known class that is
    about one level, and outside it falls towards 0.

    Among many rows a label does not reach across its class, so they are judged in parts.
    """
    seeds = graph.pool(Y)
    labelled, free = np.flatnonzero(seeds.any(1)), np.flatnonzero(~seeds.any(1))
    if not len(free):
        return 0.0
    count = math.ceil(len(free) / max(_PART, _PART_PER_CLASS * Y.shape[1], len(labelled)))
    rows, unknown = np.bincount(graph.node_of), 0
    for part in (free[first::count] for first in range(count)):
        nodes = np.union1d(labelled, part)
        unknown += rows[part] @ _unreached(graph.among(nodes), seeds[nodes])
    return float(unknown / np.count_nonzero(~Y.any(1)))


def _unreached(graph: NeighbourGraph, seeds: np.ndarray) -> np.ndarray:
    """Which of the unlabelled nodes lie outside all classes."""
    free, components = ~seeds.any(1), graph.components()
    classes_in_component = (np.equal.outer(np.unique(components), components) @ seeds > 0).sum(1)
    if seeds.shape[1] > 1 and classes_in_component.max() == 1:
        # No link joins two known classes, so none is likely to join an unknown one to them.
        return classes_in_component[components[free]] == 0
    return relative_density(graph, seeds)[free].max(1) <= _REACHED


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
