"""Carries values from the source's items to the target's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ..base._entries import argmax_in_rows, listed
from ..base._limits import require_dense
from ..base._names import Names, is_pandas, take_rows
from ..base._values import as_array, is_missing, narrowed
from ..plans._plan import barycentres
from ._side import Side

_HALF = ("float16", "torch.float16")  # tensors that are widened on their way to the host
_UNCOVERED = 0.1  # the probability below which nothing of the source counts as near a node


def mean_values(
    plan: Any, source: Side, target: Side, excluded: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Of a matrix of floats, with NaN skipped. The plan and sides are `without_excluded`."""
    require_dense("Transferring values", (len(target), values.shape[1]), 5, "Take fewer columns.")
    senders, forbidden = _senders(plan, source), _forbidden(source, target, excluded)
    means, barred = barycentres(senders, values), np.flatnonzero(forbidden.sum(1))
    for column in np.flatnonzero(np.isnan(means).any(0)):
        nearest = target.nearest_of(~np.isnan(means[:, column]))
        means[:, column] = means[nearest, column]
        if len(barred):  # what a node takes over from its neighbour must be allowed to it too
            borrowed = senders[nearest[barred]]
            allowed = borrowed - borrowed * forbidden[barred]
            means[barred, column] = barycentres(allowed, values[:, column])
    means[target.covered < _UNCOVERED] = np.nan
    return means[target.node_of]


def likeliest_items(
    plan: Any, source: Side, target: Side, excluded: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """For each target item, its likeliest allowed source item among those in a mask, or -1."""
    density = known / source.weights[source.node_of] * source.counts[source.node_of]
    senders = scipy.sparse.csr_array(_senders(plan, source) @ scipy.sparse.diags_array(density))
    senders = senders[target.nearest_of(senders.sum(1) > 0)]
    senders = senders - senders * _forbidden(source, target, excluded)
    return np.where(senders.sum(1) > 0, argmax_in_rows(senders), -1)[target.node_of]


def copied_values(values: Any, choose: Callable[[np.ndarray], np.ndarray], names: Names) -> Any:
    """Each column's entries as they are, from the rows that `choose` takes given the known ones.

    Where it takes none, the entry is missing or masked.
    """
    if is_pandas(values):
        missing = values.isna().to_numpy(bool)
    else:
        held = np.ma.getdata(values) if np.ma.isMaskedArray(values) else _as_given(values)
        missing = is_missing(held) | (
            np.ma.getmask(values) if np.ma.isMaskedArray(values) else False
        )
    rows = choose(~missing)
    if is_pandas(values):
        if (rows == rows[:, :1]).all():
            return take_rows(values, rows[:, 0], names)
        import pandas

        columns = [take_rows(values.iloc[:, k], taken, names) for k, taken in enumerate(rows.T)]
        return pandas.concat(columns, axis=1).set_axis(values.columns, axis=1)
    rows = rows.reshape(-1, *held.shape[1:])
    copied = np.take_along_axis(held, rows, axis=0)
    if np.ma.isMaskedArray(values) or (rows < 0).any():
        return np.ma.masked_array(copied, np.take_along_axis(missing, rows, axis=0) | (rows < 0))
    return copied


def _as_given(values: Any) -> np.ndarray:
    held = as_array("values", values)
    if isinstance(values, list | tuple):
        return narrowed(held)
    return held.astype(np.float16) if str(getattr(values, "dtype", "")) in _HALF else held


def _forbidden(source: Side, target: Side, excluded: np.ndarray) -> scipy.sparse.csr_array:
    """The excluded pairs, laid out as `_senders`."""
    shape = len(target.weights), len(source)
    return listed(1, target.node_of[excluded[:, 1]], excluded[:, 0], shape).sign()


def _senders(plan: Any, source: Side) -> scipy.sparse.csr_array:
    """What each target node receives from each source item."""
    return scipy.sparse.csr_array(plan.T.astype(np.float64) @ source.members())
