"""Plans and classes, read into the forms that the pictures use."""

from typing import TypeAlias

import numpy as np
import scipy.sparse
from ot.utils import OTResult

from ..da._labels import read_labels
from ..problem._arrays import Array, backend_of, is_tensor, to_host
from ..problem._checks import read_matrix, refuse_entries

Plan: TypeAlias = np.ndarray | scipy.sparse.coo_array
UNLABELLED = -1


def read_plan(P: Array) -> Plan:
    """A plan or a mask on the host. A sparse one stays sparse, since it may be huge."""
    if isinstance(P, OTResult):
        sparse = None if P.lazy_plan is None else P.sparse_plan
        P = P.plan if sparse is None else sparse
        if P is None:
            raise ValueError(
                "P is a result that stores no plan, as a lazy one with reg. Draw some of its rows, "
                "such as result.lazy_plan[:1000], with those rows' points and labels."
            )
    if is_tensor(P) and backend_of(P).__name__ == "torch" and "sparse" in str(P.layout):
        P = P.detach().to_sparse_coo().coalesce()
        P = scipy.sparse.coo_array((to_host("P", P.values()), to_host("P", P.indices())), P.shape)
    if scipy.sparse.issparse(P) and P.ndim == 2 and min(P.shape):
        plan = scipy.sparse.coo_array(P, copy=True)
        plan.sum_duplicates()
        name, entries = "P.data", plan.data
    else:
        name = "P"
        plan = entries = read_matrix("P", P)
    refuse_entries(name, entries, ~((entries >= 0) & (entries < np.inf)), "non-negative masses")
    return plan


def read_classes(
    ys: Array, yt: Array, shape: tuple[int, ...]
) -> tuple[list[np.ndarray], list[str]]:
    """For each side, each row's place among the classes of both; and those classes' names."""
    sides = [
        read_labels(name, [None] * size if y is None else _plain(name, y), size)
        for name, y, size in zip(("ys", "yt"), (ys, yt), shape, strict=True)
    ]
    given = [labels for _, labels in sides if len(labels)]
    if len({labels.dtype.kind == "U" for labels in given}) > 1:
        raise ValueError("One of ys and yt holds strings and the other numbers. Use one type.")
    classes = np.unique(np.concatenate(given or [np.empty(0)]))
    codes = [np.full(size, UNLABELLED) for size in shape]
    for code, (labelled, labels) in zip(codes, sides, strict=True):
        code[labelled] = np.searchsorted(classes, labels)
    return codes, [str(int(name) if isinstance(name, float) else name) for name in classes.tolist()]


def _plain(name: str, y: Array) -> Array:
    return to_host(name, y) if is_tensor(y) else y
