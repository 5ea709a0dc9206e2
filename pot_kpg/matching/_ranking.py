"""Lists from the plan between the nodes: candidates, a table of pairs, and items to ask about."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from ..base._entries import entries, listed
from ..base._indices import slices
from ..base._names import as_index
from ._exclusion import best_left
from ._side import Side

MOST_CANDIDATES = 100
_TAIL = 1e-3  # of a row: no more than a solve leaves on the pairs that it forbids
_ROWS = 2048  # that are ranked at a time
_NO_PARTNER = 0.05  # what that answer teaches, against a pair
_NEAR = 0.3  # what is left of a node's doubt once a neighbour is known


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


def suggestions(
    side: Side, confidence: np.ndarray, present: np.ndarray, known: np.ndarray, count: int
) -> np.ndarray:
    """An item's doubt times that of its neighbours, with each choice easing the doubt around it."""
    nodes, first = np.unique(side.node_of, return_index=True)
    free = side.counts > 0
    free[side.node_of[known]] = False
    if count > free.sum():
        raise ValueError(f"n={count} is more than the {free.sum()} distinct items without a pair.")
    doubt = np.zeros(len(free))
    doubt[nodes] = (1 - confidence[first]) * side.covered[nodes] + 1e-9
    # An answer teaches most if it is a pair.
    worth = _NO_PARTNER + present / (present[free].max(initial=0) + 1e-9)
    doubt[~free], links, chosen = 0, side.links.sign(), []
    for _ in range(count):
        chosen.append(int(np.where(free, worth * doubt * (links @ doubt), -1).argmax()))
        free[chosen[-1]], doubt[chosen[-1]] = False, 0
        doubt[links[[chosen[-1]]].indices] *= _NEAR
    return first[np.searchsorted(nodes, chosen)]


def table(
    sides: tuple[Side, Side],
    i: np.ndarray,
    j: np.ndarray,
    confidence: np.ndarray,
    pairs: np.ndarray,
) -> Any:
    import pandas

    source, target = (
        as_index(side.names, len(side)).take(rows) for side, rows in zip(sides, (i, j), strict=True)
    )
    given = np.isin(i * len(sides[1]) + j, pairs[:, 0] * len(sides[1]) + pairs[:, 1])
    return pandas.DataFrame(
        {"source": source, "target": target, "confidence": confidence, "given": given}
    )


def assigned(
    indices: np.ndarray, probabilities: np.ndarray, allowed: np.ndarray, n: int
) -> np.ndarray:
    """The allowed candidates that repeat no target, and are expected to be right most often."""
    (i, _), m = allowed.nonzero(), len(indices)
    # Each row has a column of its own, for staying out.
    costs = np.append(2 - probabilities[allowed], np.full(m, 2.0))
    places = np.append(i, np.arange(m)), np.append(indices[allowed], n + np.arange(m))
    graph = scipy.sparse.csr_array((costs, tuple(p.astype(np.int32) for p in places)), (m, n + m))
    return allowed & (indices == min_weight_full_bipartite_matching(graph)[1][:, None])
