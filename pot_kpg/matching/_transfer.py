"""Carries values from the source's items to the target's."""

from typing import Any

import numpy as np
import scipy.sparse

from ..base._limits import require_dense
from ..plans._barycentres import barycentres
from ._side import Side

_UNCOVERED = 0.1  # the probability below which nothing of the source counts as near a node


def mean_values(plan: Any, source: Side, target: Side, values: np.ndarray) -> np.ndarray:
    """Of a matrix of floats, with NaN skipped."""
    require_dense("Transferring values", (len(target), values.shape[1]), 5, "Take fewer columns.")
    means = barycentres(_senders(plan, source), values)
    for column in np.flatnonzero(np.isnan(means).any(0)):
        means[:, column] = means[target.nearest_of(~np.isnan(means[:, column])), column]
    means[target.covered < _UNCOVERED] = np.nan
    return means[target.node_of]


def likeliest_items(plan: Any, source: Side, target: Side, known: np.ndarray) -> np.ndarray:
    """For each target item, its likeliest source item among those in a mask, or else -1."""
    density = known / source.weights[source.node_of] * source.counts[source.node_of]
    senders = scipy.sparse.csr_array(_senders(plan, source) @ scipy.sparse.diags_array(density))
    reached = senders.sum(1) > 0
    best = np.where(reached, senders.argmax(axis=1).ravel(), -1)
    return best[target.nearest_of(reached)][target.node_of]


def _senders(plan: Any, source: Side) -> scipy.sparse.csr_array:
    """What each target node receives from each source item."""
    return scipy.sparse.csr_array(plan.T.astype(np.float64) @ source.members())
