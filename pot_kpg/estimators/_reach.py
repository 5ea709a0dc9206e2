"""Which rows a label can reach: those that no gap parts from every labelled row."""

import numpy as np

from ..base._backends import Array
from ..base._errors import name_lines
from ..geometry._neighbours import NeighbourGraph

_WEAK = 0.1  # of a node's link weight: less misses small clusters, more cuts up classes
_GAP = 1.5  # in radii of a neighbourhood: less strands a class's fringe, more misses outliers
_GUESS = 0.01  # the weight that a guess keeps, so that it still decides the likeliest class


class Reach:
    """A node is reached if strong links join it to a label, and it is no outlier.

    Every node links to some others, however far they are. In a cluster smaller than a
    neighbourhood, those links are weak beside the ones within it. A lone node has no such
    yardstick, so it is measured by its neighbours' own neighbourhoods.

    `reached` marks the rows, and `islands` those in clusters without a label. `spans` says for each
    node how far off a row may lie to be reached through it, and is -1 where it is not reached.
    """

    def __init__(self, graph: NeighbourGraph, Y: np.ndarray) -> None:
        labelled, components = graph.pool(Y).any(1), graph.components(_WEAK)
        distances, nodes = graph.neighbourhoods()
        radii = distances[:, -1]
        spans = _GAP * np.maximum(radii, np.median(radii))  # near-copies have no radius
        outlying = (distances > spans[nodes])[:, 1:].all(1)  # a node's nearest is itself
        islands = ~np.isin(components, components[labelled])
        reached = labelled | ~(islands | outlying)
        self.graph, self.spans = graph, np.where(reached, spans, -1)
        self.reached, self.islands = reached[graph.node_of], islands[graph.node_of]


def beyond_reach(graph: NeighbourGraph, spans: np.ndarray, X: Array) -> np.ndarray:
    """Which new rows lie nearest to an unreached node, or within the span of no neighbour."""
    distances, nodes = graph.neighbourhoods(X)
    return (spans[nodes[:, 0]] < 0) | (distances > spans[nodes]).all(1)


def as_guesses(distributions: np.ndarray, rows: np.ndarray, possible: Array) -> np.ndarray:
    """With nearly equal probabilities of the `possible` classes on the marked rows."""
    guesses = _GUESS * distributions + (1 - _GUESS) * possible / possible.sum()
    return np.where(rows[:, None], guesses, distributions)


def islands_message(rows: np.ndarray, remedy: str) -> str:
    return (
        f"No label reaches {name_lines('row', np.flatnonzero(rows))} of X across a gap in the "
        f"data, so the class there is a guess. Label a row beyond each gap, or {remedy}."
    )
