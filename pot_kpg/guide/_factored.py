"""G as a product of two thin matrices, for the divergences that have that form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ..base._devices import HOST, fetch, namespace, running_sums
from ..base._indices import slices
from ..base._limits import require_memory
from ..costs._factored import FactoredCost
from ..problem._options import Options
from ._jensen_shannon import feature_maps
from ._relations import Relations

_ENTRIES = 2**20  # of the features, at a time


def factored_jensen_shannon(source: Relations, target: Relations, options: Options) -> FactoredCost:
    """The squared distance between features, of which only the main directions are kept."""
    accuracy, put = options.guide_accuracy, options.device.put
    sides = put(source.logs), put(target.logs)
    groups = [
        (part, features, *_main_directions(features, [logs[:, part] for logs in sides], accuracy))
        for part, features in feature_maps(*sides)
    ]
    rank = sum(axes.shape[1] for *_, axes in groups)
    remedy = 'Use fewer keypoints, a larger tol, or method="landmarks".'
    needed = 28 * (rank + 2) * sum(map(len, sides))  # with the solver's copies
    for device in {HOST, options.device}:
        require_memory(f"A guide with {rank} columns in its factors", needed, remedy, device)
    # The small terms come first, or a sum in float32 would lose them.
    left, right = factors = [np.zeros((len(logs), rank + 2)) for logs in sides]
    for logs, factor in zip(sides, factors, strict=True):
        first = 0
        for part, features, centre, axes in groups:
            for rows in slices(len(logs), _ENTRIES // len(centre)):
                centred = features(logs[rows, part]) - centre
                factor[rows, -1] += fetch(namespace(logs).einsum("ij,ij->i", centred, centred))
                factor[rows, first : first + axes.shape[1]] = fetch(centred @ axes)
            first += axes.shape[1]
    right[:, :-2] *= -2
    left[:, -2], right[:, -2] = 1, right[:, -1]
    right[:, -1] = 1
    return FactoredCost(left, right)


def _main_directions(
    features: Callable[[np.ndarray], np.ndarray], sides: list[np.ndarray], accuracy: float
) -> tuple[np.ndarray, np.ndarray]:
    """A centre, and axes that leave the features a mean squared rest below `accuracy`."""
    centre = features(sides[0][:: 1 + len(sides[0]) // 256]).mean(0)
    scatter: Any = 0
    for logs in sides:
        for rows in slices(len(logs), _ENTRIES // len(centre)):
            centred = features(logs[rows]) - centre
            scatter += centred.T @ centred / len(logs)
    variances, axes = namespace(centre).linalg.eigh(scatter)
    # Relative, since G is about to be divided by its maximum.
    return centre, axes[:, running_sums(variances) > accuracy * variances.sum()]


def factored_kullback_leibler(first: Relations, second: Relations) -> FactoredCost:
    """About the mean relation, or the terms would cancel where all relations are alike."""
    scores, centre = first.scores, logsumexp(second.logs, 0, b=1 / len(second.logs))
    mean, logs = np.exp(centre), centre - second.logs
    own = (scores * (first.logs - centre)).sum(1)
    return FactoredCost(
        np.column_stack([scores - mean, own, np.ones(len(own))]),
        np.column_stack([logs, np.ones(len(logs)), logs @ mean]),
    )
