"""Populations that differ in size between the sides: a guide that allows it, and a test for it."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse

from ..base._indices import spread
from ..base._limits import has_room
from ..base._pairs import NO_PAIRS, Pairs
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..geometry._neighbours import NeighbourGraph
from ..geometry._scaling import unit_rows
from ..matching._smooth import diffusion_guide
from ..models._minimise import constraints_of, minimise
from ..problem._options import Model, Options
from ..problem._problem import Term, state_problem
from ..problem._weights import Weights

_SAMPLE, _KEYPOINTS = 1000, 256  # that the test looks at: more cost time, and tell no more
_PAIR_BYTES, _FEWEST = 80, 125  # where memory is short, the sample shrinks to as few nodes
_REG, _TOL = 0.03, 1e-3  # of its plan: softer spills mass on costly pairs that nothing forces
_FORCED_COST = 0.2  # of the largest, above both ends' cheapest: less also counts a class's fringe
_FORCED_MASS = 0.05  # from which it warns: noise alone forces less, and milder shifts go unseen
_CHANCE = 1.8  # over √rows, the mass by which two samples of the same ten populations differ


class ProportionsWarning(UserWarning):
    """The evidence contradicts the marginals."""


def size_free_guide(graphs: Sequence[NeighbourGraph], seeds: Sequence[np.ndarray]) -> FactoredCost:
    """A cost between the nodes, from the columns of `seeds`, which mean the same on both sides.

    The diffusion relation is standardised over all nodes, so it fades in a population that holds
    most of them. The shares in which the seeds reach a node do not, but they are noisier at its
    border. Each gives half of the cost.
    """
    relations = []
    for graph, marks in zip(graphs, seeds, strict=True):
        roots = np.sqrt(np.maximum(graph.averaged(graph.diffuse(marks), steps=1), 0))
        parts = roots - roots.mean(1, keepdims=True), graph.relate(marks)
        relations.append(np.hstack([unit_rows(part) for part in parts]))
    return diffusion_guide(*relations)


def marks_of_pairs(graphs: Sequence[NeighbourGraph], pairs: Pairs) -> list[np.ndarray]:
    """For each side's rows, a column for each of the pairs that the test looks at."""
    order = np.lexsort([graph.node_of[ends] for graph, ends in zip(graphs, pairs, strict=True)])
    kept = order[spread(len(order), _KEYPOINTS)]
    return [
        np.equal.outer(np.arange(len(graph.node_of)), ends[kept])
        for graph, ends in zip(graphs, pairs, strict=True)
    ]


def unlike_proportions(
    graphs: Sequence[NeighbourGraph], marks: Sequence[np.ndarray], weights: Weights
) -> Iterator[str]:
    """A doubt, if the marginals force mass between rows that the `marks` set far apart.

    `marks` are boolean, with a column for each pair or class.
    """
    shared = marks[0].any(0) & marks[1].any(0)
    if shared.sum() < 2:
        return
    sides = zip(graphs, marks, (weights.a, weights.b), strict=True)
    size = _SAMPLE
    while size > _FEWEST and not has_room(_PAIR_BYTES * (size + shared.sum()) ** 2):
        size //= 2
    drawn = (_sample(graph, Y[:, shared], w, size) for graph, Y, w in sides)
    samples, seeds, masses = zip(*drawn, strict=True)
    G = DenseCost(size_free_guide(samples, seeds).toarray()).over_maximum()
    problem = state_problem(Weights(*masses), NO_PAIRS, [Term.of("G", G)])
    plan = minimise(constraints_of(problem, Model()), Options(reg=_REG, tol=_TOL)).found.plan
    cost = G.toarray()
    cheapest = np.maximum(cost[:, masses[1] > 0].min(1)[:, None], cost[masses[0] > 0].min(0))
    forced = plan.toarray()[cost > cheapest + _FORCED_COST].sum()
    if forced > max(_FORCED_MASS, _CHANCE / np.sqrt(min(*map(len, marks), 2 * size))):
        yield (
            f"Xs and Xt seem to hold their populations in unlike proportions: to keep the "
            f"marginals, about {forced:.0%} of the mass must join rows that lie near different "
            "keypoints. Pass unbalanced=0.03 or the weights a and b, or use match. Wrong "
            "keypoints, and populations without one, can have the same effect."
        )


def _sample(
    graph: NeighbourGraph, marks: np.ndarray, weights: np.ndarray, size: int
) -> tuple[NeighbourGraph, np.ndarray, np.ndarray]:
    """A graph on nodes drawn by weight and a node of each column, with their seeds and masses."""
    masses, (rows, columns) = np.bincount(graph.node_of, weights), marks.nonzero()
    seeds = scipy.sparse.csr_array(
        (np.ones(len(rows)), (graph.node_of[rows], columns)), (len(masses), marks.shape[1])
    )
    if len(masses) > size:
        steps = (np.arange(size) + 0.5) * masses.sum() / size
        masses = np.bincount(np.searchsorted(masses.cumsum(), steps), minlength=len(masses))
        nodes = np.union1d(np.flatnonzero(masses), seeds.argmax(axis=0))
        graph, seeds, masses = graph.among(nodes), seeds[nodes], masses[nodes]
    return graph, seeds.toarray() / seeds.sum(0), masses / masses.sum()
