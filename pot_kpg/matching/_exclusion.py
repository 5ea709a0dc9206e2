"""A plan between nodes without the excluded pairs, which are between items."""

from dataclasses import fields, replace

import numpy as np
import scipy.sparse

from ..base._entries import listed
from ._side import Side


def without_excluded(
    plan: scipy.sparse.csr_array, source: Side, target: Side, excluded: np.ndarray
) -> tuple[scipy.sparse.csr_array, Side, Side]:
    """Each item of an excluded pair gets a node of its own, and the pair loses its mass.

    A node that so loses its likeliest partner is present only as far as the next one was likely.
    """
    if not len(excluded):
        return plan, source, target
    (source, rows), (target, columns) = (
        _split(source, excluded[:, 0]),
        _split(target, excluded[:, 1]),
    )
    whole = scipy.sparse.csr_array(rows.T @ plan @ columns)
    i, j = source.node_of[excluded[:, 0]], target.node_of[excluded[:, 1]]
    plan = scipy.sparse.csr_array(whole - whole * listed(1, i, j, whole.shape).sign())
    per_source, per_target = (scipy.sparse.diags_array(1 / s.weights) for s in (source, target))
    forth = best_left(plan @ per_target, whole @ per_target)
    back = best_left(plan.T @ per_source, whole.T @ per_source)
    return (
        plan,
        replace(source, present=source.present * forth),
        replace(target, present=target.present * back),
    )


def allowed_mass(
    plan: scipy.sparse.csr_array, source: Side, target: Side, excluded: np.ndarray
) -> scipy.sparse.csr_array:
    """Between the same nodes: each entry without the share of its item pairs that are excluded."""
    if not len(excluded):
        return plan
    i, j = np.unique(excluded, axis=0).T
    i, j = source.node_of[i], target.node_of[j]
    counts = listed(1, i, j, plan.shape).tocoo()
    shares = counts.data / (source.counts[counts.row] * target.counts[counts.col])
    return scipy.sparse.csr_array(plan - plan * listed(shares, counts.row, counts.col, plan.shape))


def best_left(left: scipy.sparse.csr_array, whole: scipy.sparse.csr_array) -> np.ndarray:
    """Each row's largest entry that is left, over the largest that it had; 1 if it had none."""
    after, before = (matrix.max(axis=1).toarray().ravel() for matrix in (left, whole))
    return np.divide(after, before, out=np.ones(len(before)), where=before > 0)


def _split(side: Side, items: np.ndarray) -> tuple[Side, scipy.sparse.csr_array]:
    """With these items on nodes of their own; and each new node's share of its old one."""
    apart = np.zeros(len(side), np.intp)
    apart[items] = items + 1
    _, first, node_of, counts = np.unique(
        side.node_of.astype(np.int64) * (len(side) + 1) + apart, True, True, True
    )
    origin = side.node_of[first]
    shares, shape = counts / side.counts[origin], (len(side.weights), len(origin))
    spread = scipy.sparse.csr_array((shares, (origin, np.arange(len(origin)))), shape)
    of_nodes = {
        field.name: values[origin]
        for field in fields(side)
        if field.name not in ("node_of", "alone")
        and isinstance(values := getattr(side, field.name), np.ndarray)
    }
    of_nodes["weights"] = of_nodes["weights"] * shares
    links = scipy.sparse.csr_array(spread.T @ side.links @ spread)
    return replace(side, **of_nodes, node_of=node_of, links=links), spread
