"""What a plan says about each pair of nodes, through their neighbours' partners.

The two graphs are taken for samples of one. Each neighbour of i adds the log likelihood ratio that
its partner is a neighbour of j. The logarithm keeps one neighbour from deciding all.
"""

import math
from typing import Any

import numpy as np

from ...base._entries import entries, stored_values
from ...geometry._graph import Edges
from ...plans._matrix import plan_of

# Bounds on the share of the sparser graph's edges that the other has too. A soft plan conserves few
# edges, and without the floor it stays soft. Without the cap one missing edge vetoes a pair.
_LEAST_KEPT, _MOST_KEPT = 0.7, 0.9
_TYPE_PRIOR = 0.5  # the weight of the belief that like edge types meet, against the plan's counts


def neighbour_evidence(A: Edges, B: Edges, plan: Any, always: Any) -> tuple[Any, np.ndarray]:
    """The evidence in nats, and how many edges the plan conserves: at all, and with their type.

    Of a sparse plan it is sparse too: on the pairs with matched neighbours, and those in `always`.
    """
    rows, columns = np.minimum(plan.sum(1), 1), np.minimum(plan.sum(0), 1)
    conserved = _conserved(A, B, plan)
    # Among matched nodes, the share of each side's edges that the other side has too.
    edges = np.array([rows @ (A.all @ rows), columns @ (B.all @ columns)]) + 1
    kept = np.minimum(max(conserved.sum(), _LEAST_KEPT * edges.min()) / edges, _MOST_KEPT)
    lost_source, lost_target = 1 - np.float32(kept[0]) * rows, 1 - np.float32(kept[1]) * columns
    # With this factor, a neighbour whose partner could be anyone gives no evidence.
    neutral = 1 - (1 - kept[0]) * (1 - kept[1])
    density = np.sqrt(max(A.all.nnz, 1) * max(B.all.nnz, 1)) / math.prod(plan.shape)
    lift = _affinity(A, B, conserved) * neutral / density

    odds = plan.copy()
    values, i, j = entries(odds)
    values /= lost_source[i]
    values /= lost_target[j]
    forward = _support(A, B, odds, lift)
    backward = plan_of(_support(B, A, plan_of(odds).T.matrix, lift.T)).T.matrix
    # Each side's sum lets several neighbours claim one node, and the smaller sum does so least.
    score = np.minimum(forward, backward) if always is None else forward.minimum(backward) + always
    del forward, backward
    values, i, j = entries(score)
    values += (A.all @ np.log(lost_source))[i]
    values += (B.all @ np.log(lost_target))[j]
    return score, np.array([conserved.sum(), conserved[np.equal.outer(A.types, B.types)].sum()])


def _conserved(A: Edges, B: Edges, plan: Any) -> np.ndarray:
    """The expected number of edges of each type that meet one of each type."""
    rights, lefts = [plan @ layer for layer in B.layers], (layer @ plan for layer in A.layers)
    return np.array([[stored_values(left * right).sum() for right in rights] for left in lefts])


def _affinity(A: Edges, B: Edges, conserved: np.ndarray) -> np.ndarray:
    """How much likelier two edge types meet at counterparts than by chance."""
    chance = np.outer(A.shares, B.shares)
    prior = chance * (1 + np.equal.outer(A.types, B.types) / B.shares)
    prior /= prior.sum()
    counted = (conserved + prior) / (conserved.sum() + 1)
    return (_TYPE_PRIOR * prior + (1 - _TYPE_PRIOR) * counted) / chance


def _support(own: Edges, other: Edges, odds: Any, lift: np.ndarray) -> Any:
    """For each (i, j), the sum over i's neighbours of log(1 + the odds of matching one of j's)."""
    total = None
    for layer, by_type in zip(own.layers, lift, strict=True):
        term = odds @ other.weighted(by_type).T
        np.log1p(stored_values(term), out=stored_values(term))
        total = layer @ term if total is None else total + layer @ term
    return total
