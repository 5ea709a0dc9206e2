"""The largest distance among points, without the matrix of all."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..base._indices import slices, spread
from ..base._limits import require_memory
from ..costs._extremes import PROBES, largest_entry, likely_rows, main_axes, projected, row_bounds
from ..costs._scanner import Passes
from ._distances import distance_factors, squared_distances

_FEW = 256  # points, whose distances are sooner computed than bounded
_MARGIN = 1e-9  # for rounding, which could rule out a true end
_BLOCK = 2**21  # distances, at a time


def farthest_pair(
    points: Callable[[Any], np.ndarray], size: int, passes: Passes
) -> tuple[int, int]:
    """The ends of the Euclidean diameter. `points` gives some rows, so that none copies all."""
    probes = points(spread(size, PROBES))
    if passes.sampled:
        kept = likely_rows(lambda rows: squared_distances(points(rows), probes), size)
    else:
        kept = _possible_ends(points, size, probes, passes) if size > _FEW else np.arange(size)
    what = f"The largest distance among {len(kept):,} points of {probes.shape[1]:,} features"
    require_memory(what, 72 * len(kept) * probes.shape[1], "Use fewer features, as from PCA.")
    X = points(kept)
    first, second = largest_entry(distance_factors(X, X), passes)
    return int(kept[first]), int(kept[second])


def _possible_ends(
    points: Callable[[Any], np.ndarray], size: int, probes: np.ndarray, passes: Passes
) -> np.ndarray:
    """Two points lie at most as far apart as if, beyond the main axes, they were opposite."""
    centre = probes.mean(0)
    axes, parts = main_axes(probes - centre), slices(size, min(_FEW, _BLOCK // len(centre)))
    thin = np.vstack([np.column_stack(projected(points(rows) - centre, axes)) for rows in parts])
    radii = np.linalg.norm(thin, axis=1)
    outer = points(np.argsort(radii)[-PROBES:])
    reached = max(squared_distances(outer, others).max() for others in (probes, outer))
    reached *= 1 - _MARGIN
    kept = np.flatnonzero((radii + radii.max()) ** 2 >= reached)
    if len(kept) <= _FEW or axes.shape[1] == len(centre):
        return kept
    thin = thin[kept]
    bound = distance_factors(thin, np.c_[thin[:, :-1], -thin[:, -1]], centred=True)
    return kept[row_bounds(bound, passes) >= reached]


def largest_distance(X: np.ndarray, distances: Callable, passes: Passes) -> float:
    """The diameter in any metric."""
    if passes.sampled:
        probes = X[spread(len(X), PROBES)]
        X = X[likely_rows(lambda rows: distances(X[rows], probes), len(X))]
    return max(distances(X[rows], X).max() for rows in slices(len(X), _BLOCK // len(X)))
