"""Each source item's candidates, from the plan between the nodes."""

import numpy as np
import scipy.sparse

from ..base._entries import entries, listed
from ..base._indices import slices
from ._exclusion import best_left
from ._side import Side

MOST_CANDIDATES = 100
_TAIL = 1e-3  # of a row: no more than a solve leaves on the pairs that it forbids
_ROWS = 2048  # that are ranked at a time


def ranked_candidates(
    plan: scipy.sparse.csr_array,
    source: Side,
    target: Side,
    given: scipy.sparse.csr_array,
    excluded: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Indices and probabilities, best first. `given` holds the trust in the pairs that are kept."""
    # By mass for each unit of weight, or a heavy node would win its light neighbours' partners.
    members = target.partners(MOST_CANDIDATES + 1 + np.bincount(excluded[:, 0]).max(initial=0))
    if target.alone is not None:
        members = scipy.sparse.csr_array(members * ~target.is_alone)
        members.eliminate_zeros()
    alike = np.minimum(np.diff(members.indptr), MOST_CANDIDATES + 1)
    density = plan.astype(np.float64) @ scipy.sparse.diags_array(1 / target.weights)
    forbidden = listed(1, excluded[:, 0], excluded[:, 1], given.shape).sign()
    indices, probabilities = np.full((len(source), count), -1), np.zeros((len(source), count))
    for rows in slices(len(source), _ROWS):
        nodes = source.node_of[rows]
        whole = density[nodes] @ members
        # An excluded pair's probability is lost, and passes to no other candidate.
        dropped = whole * forbidden[rows]
        confidence = source.confidence[nodes] * best_left(whole - dropped, whole)
        block = whole - dropped - whole * given[rows].sign()
        gone = dropped.sum(1) * (dropped.sum(1) > _TAIL * whole.sum(1))
        totals = np.maximum(block.sum(1) + gone, 1e-300)
        block = scipy.sparse.diags_array(1 / totals) @ block
        block = scipy.sparse.csr_array(block + 4 * given[rows])  # which puts those first
        block.eliminate_zeros()
        values, i, j = entries(block)
        order = np.lexsort((j, -values, i))
        values, j, rank = values[order], j[order], np.arange(len(i)) - block.indptr[i]
        first = block.indptr[i]
        is_given, top = values[first] > 1.5, values[first]
        best = confidence[i] / alike[target.node_of[j[first]]]
        best = np.where(is_given, top / 4 / np.maximum(np.diff(given[rows].indptr), 1)[i], best)
        left = np.maximum(np.where(is_given, 1, source.present[nodes][i]) - best, 0)
        rest = np.bincount(i, values * (rank > 0))[i] + (gone / totals)[i]
        chances = np.where(
            rank > 0, np.minimum(best, left * values / np.maximum(rest, 1e-300)), best
        )
        kept = rank < count
        indices[rows][i[kept], rank[kept]] = j[kept]
        probabilities[rows][i[kept], rank[kept]] = chances[kept]
    # An item that no evidence has reached gets the target items that the others want least.
    lost = np.flatnonzero(indices[:, 0] < 0)
    spare = np.argsort((plan.sum(0) / target.weights)[target.node_of], kind="stable")
    spare = spare[~target.is_alone[spare]]
    indices[lost, 0] = np.resize(spare, len(lost)) if len(spare) else -1
    for item in np.intersect1d(lost, excluded[indices[excluded[:, 0], 0] == excluded[:, 1], 0]):
        allowed = spare[~np.isin(spare, forbidden[[item]].indices)]
        indices[item, 0] = allowed[0] if len(allowed) else -1
    indices[source.is_alone], probabilities[source.is_alone] = -1, 0
    return indices, probabilities
