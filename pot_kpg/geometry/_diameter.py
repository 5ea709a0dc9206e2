"""The largest distance among points, without the matrix of all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base._indices import slices, spread
from ..base._limits import require_memory
from ..costs._extremes import PROBES, largest_entry, likely_rows
from ..costs._scanner import Passes
from ._distances import distance_factors, squared_distances

_BLOCK = 2**21  # distances, at a time


def farthest_pair(
    points: Callable[[Any], np.ndarray], size: int, passes: Passes
) -> tuple[int, int]:
    """The ends of the Euclidean diameter. `points` gives some rows, so that none copies all."""
    probes = points(spread(size, PROBES))
    if passes.sampled:
        kept = likely_rows(lambda rows: squared_distances(points(rows), probes), size)
    else:  # points too close to the centre cannot be an end
        centre, parts = probes.mean(0), slices(size, min(1024, _BLOCK // probes.shape[1]))
        radii = np.concatenate([np.linalg.norm(points(rows) - centre, axis=1) for rows in parts])
        outer = points(np.argsort(radii)[-PROBES:])
        reached = max(squared_distances(outer, others).max() for others in (probes, outer))
        kept = np.flatnonzero((radii + radii.max()) ** 2 >= reached * (1 - 1e-9))
    what = f"The largest distance among {len(kept):,} points of {probes.shape[1]:,} features"
    require_memory(what, 72 * len(kept) * probes.shape[1], "Use fewer features, as from PCA.")
    X = points(kept)
    first, second = largest_entry(distance_factors(X, X), passes)
    return int(kept[first]), int(kept[second])


def largest_distance(X: np.ndarray, distances: Callable, passes: Passes) -> float:
    """The diameter in any metric."""
    if passes.sampled:
        probes = X[spread(len(X), PROBES)]
        X = X[likely_rows(lambda rows: distances(X[rows], probes), len(X))]
    return max(distances(X[rows], X).max() for rows in slices(len(X), _BLOCK // len(X)))
