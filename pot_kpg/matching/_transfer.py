"""Carries values and labels from the source's items to the target's."""

from typing import Any

import numpy as np
import scipy.sparse

from ..base._limits import require_dense
from ..plans._barycentres import barycentres
from ._side import Side

_UNCOVERED = 0.1  # the probability below which nothing of the source counts as near a node
_NEIGHBOURLY, _STEPS = 0.9, 10  # more smoothing mends more errors, but swallows small classes
_SHARPENING = 2  # the power that undoes the blur of a smooth plan and of that smoothing
_OVERLOOKED = 0.05  # the probability that the evidence leaves out a class, however large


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


def class_probabilities(plan: Any, source: Side, target: Side, Y: np.ndarray) -> np.ndarray:
    """For each target item, the probability of each class of the one-hot Y."""
    require_dense("Transferring labels", (len(target), Y.shape[1]), 5, "Merge classes.")
    votes = _senders(plan, source) @ Y
    totals = votes.sum(1, keepdims=True)
    shares = (votes / np.maximum(totals, 1e-300))[target.nearest_of(totals[:, 0] > 0)]
    chance = Y.sum(0) / Y.sum()
    shares = own = np.where(shares.any(1, keepdims=True), shares, chance)
    # Where its partner is in doubt, a node's own neighbours tell its class better than the plan.
    doubt = (_NEIGHBOURLY * (1 - target.present) * (target.links.sum(1) > 0))[:, None]
    if target.anchored is not None:
        doubt[target.anchored] = 0
        own = own * _class_weights(own, target.anchored) ** (doubt / _NEIGHBOURLY)
        shares = own = own / own.sum(1, keepdims=True)
    for _ in range(_STEPS):
        shares = (1 - doubt) * own + doubt * target.smoothed(shares)
    shares **= 1 + (_SHARPENING - 1) * doubt / _NEIGHBOURLY
    shares /= shares.sum(1, keepdims=True)
    return (shares * np.maximum(target.covered, 1e-3)[:, None])[target.node_of]


def _class_weights(shares: np.ndarray, anchored: np.ndarray) -> np.ndarray:
    """For a class that the evidence lacks, the chance of that if it were as large as the plan says.

    Where an absent class lies beside a present one in the source, the plan cannot part them.
    """
    missed = np.maximum((1 - shares.mean(0)) ** anchored.sum(), _OVERLOOKED)
    return np.where(shares[anchored].sum(0) > 0.5, 1, missed)


def _senders(plan: Any, source: Side) -> scipy.sparse.csr_array:
    """What each target node receives from each source item."""
    return scipy.sparse.csr_array(plan.T.astype(np.float64) @ source.members())
