"""How many rows belong to no known class, and which."""

import math

import numpy as np

from ..geometry._neighbours import NeighbourGraph
from ..geometry._scaling import unit_rows
from ._propagation import relative_density, settled_groups
from ._reach import Reach

_PART, _PART_PER_CLASS = 1000, 50  # unlabelled nodes that are judged together

# A row fails a test below its level. Higher levels flag more known rows, and lower miss unknown.
_DENSITY = 0.9  # over the density that is typical within a class
_COSINE = 0.9  # between smoothed positions

# The error rates of the tests where classes touch: larger ones push the estimate to the ends.
_FALSE_ALARMS, _MISSES = 0.2, 0.1
_TOUCHING = 0.1  # the mixing from which these rates apply in full
_MOST = 0.9  # beyond which the tests cannot tell, and the known classes would be left no rows

# A true border mixes at most so many times as much as those between the known classes, plus this
# share of a cut through them. Less overlooks unknown classes, and more cuts up known ones.
_BORDERS, _CUTS = 3, 0.3


def estimate_unknown_fraction(reach: Reach, Y: np.ndarray) -> float:
    """The share of the unlabelled rows that no label reaches, or that lie outside all classes.

    Among many rows a label does not diffuse across its class, so they are judged in parts.
    """
    graph, seeds = reach.graph, reach.graph.pool(Y)
    labelled = np.flatnonzero(seeds.any(1))
    free = np.flatnonzero(~seeds.any(1) & reach.reached[graph.first_rows])
    count = math.ceil(len(free) / max(_PART, _PART_PER_CLASS * Y.shape[1], len(labelled)))
    rows, unknown = np.bincount(graph.node_of), float(np.sum(~reach.reached))
    for part in (free[first::count] for first in range(count)):
        nodes = np.union1d(labelled, part)
        unknown += rows[part].sum() * _share_outside(graph.among(nodes), seeds[nodes], rows[part])
    return unknown / max(int(np.sum(~Y.any(1))), 1)


def _share_outside(graph: NeighbourGraph, seeds: np.ndarray, rows: np.ndarray) -> float:
    """Count the unlabelled nodes, of so many `rows` each, that fail two tests of belonging.

    One is positive-unlabelled learning after Elkan and Noto (2008), with diffusion as the
    classifier: the diffused labels have about one level within a class, and fall outside it. It
    flags too much with few features, where they also fall within a class. The other compares
    smoothed positions, and flags too much with noisy features. So the smaller count is taken, and
    adjusted for the tests' error rates as in Forman (2008).
    """
    free, components = ~seeds.any(1), graph.components()
    classes_in_component = (np.equal.outer(np.unique(components), components) @ seeds > 0).sum(1)
    if seeds.shape[1] > 1 and classes_in_component.max() == 1:
        return 0.0  # no link joins two known classes, so none is likely to join an unknown one
    density = relative_density(graph, seeds).max(1)
    faint, unlike = density < _DENSITY, _likeness(graph, seeds).max(1) < _COSINE
    outside = faint & unlike & free
    mixing = _mixing(graph, outside)
    cut = _mixing(graph, density > np.median(density[~outside]))  # through the known classes
    limit = cut / 2  # one class has no border to compare with
    if seeds.shape[1] > 1:
        limit = _BORDERS * _mixing(graph, settled_groups(graph, seeds)) + _CUTS * cut
    if mixing > limit:
        return 0.0  # the flagged nodes are only the far side of a known class
    flagged = min(np.average(fails[free], weights=rows) for fails in (faint, unlike))
    doubt = min(mixing / _TOUCHING, 1)
    adjusted = (flagged - doubt * _FALSE_ALARMS) / (1 - doubt * (_FALSE_ALARMS + _MISSES))
    return float(np.clip(adjusted, 0, max(_MOST, flagged)))


def _mixing(graph: NeighbourGraph, groups: np.ndarray) -> float:
    """The links between groups, as a share of what chance would give."""
    return 1 - graph.assortativity(groups)


def _likeness(graph: NeighbourGraph, seeds: np.ndarray) -> np.ndarray:
    """The cosines between nodes and labels, once diffusion has drawn each cluster together."""
    everything = graph.diffuse(np.ones((len(seeds), 1)))
    positions = graph.nodes - graph.nodes.mean(0)
    for _ in range(2):
        positions = graph.diffuse(positions) / everything
    positions = unit_rows(positions)
    return positions @ unit_rows(seeds.T @ positions).T


def unknown_margins(reach: Reach, fit: np.ndarray, Y: np.ndarray, fraction: float) -> np.ndarray:
    """Scores that are positive on the `fraction` of unlabelled rows with the worst `fit`.

    Rows that no label reaches come first, whatever their fit.
    """
    graph, reached = reach.graph, reach.reached
    free = graph.pool(Y)[graph.node_of].sum(1) == 0
    if not reached.all():
        fit = fit - ~reached * max(fit[~reached].max() - fit[reached].min() + 1, 0)
    # The ends lie so far out that no fraction leaves a doubt.
    ranked = np.concatenate([[fit.min() - 60], np.sort(fit[free]), [fit.max() + 60]])
    count = min(round(fraction * int(np.sum(~Y.any(1)))), int(free.sum()))
    above = ranked[np.searchsorted(ranked, ranked[count], side="right")]  # copies stay together
    margins = (ranked[count] + above) / 2 - fit
    return np.where(free, margins, min(margins.min(), 0) - 1)
