"""Plans and classes, read into the forms that the pictures use."""

from typing import TypeAlias

import numpy as np
import scipy.sparse
from ot.utils import OTResult

from ..base._arrays import read_matrix, read_sparse, refuse_entries
from ..base._backends import Array
from ..base._labels import read_labels, shared_codes
from ..base._names import Names, by_name, feature_names, row_names
from ..base._pairs import Pairs, read_pairs
from ..base._sparse import is_sparse
from ..matching._matching import Matching

Drawable: TypeAlias = np.ndarray | scipy.sparse.coo_array
UNLABELLED = -1


def read_plan(P: Array) -> Drawable:
    """A plan or a mask on the host. A sparse one stays sparse, since it may be huge."""
    if isinstance(P, Matching):
        P = P.plan
    elif isinstance(P, OTResult):
        sparse = None if P.lazy_plan is None else P.sparse_plan
        P = P.plan if sparse is None else sparse
        if P is None:
            raise ValueError(
                "P is a result that stores no plan, as a lazy one with reg. Draw some of its rows, "
                "such as result.lazy_plan[:1000], with those rows' points and labels."
            )
    if is_sparse(P):
        plan = read_sparse("P", P).tocoo()
        name, entries = "P.data", plan.data
    else:
        name = "P"
        plan = entries = read_matrix("P", P)
    refuse_entries(name, entries, ~((entries >= 0) & (entries < np.inf)), "non-negative masses")
    return plan


def read_keypoints(K: Array, P: Array, shape: tuple[int, ...]) -> Pairs:
    """By default, those that a `Matching` was given."""
    if K is None:
        K = P._paired if isinstance(P, Matching) else []
    return read_pairs(K, shape, repeats=True)


def read_class_codes(
    ys: Array, yt: Array, shape: tuple[int, ...], names: tuple[Names, Names]
) -> tuple[list[np.ndarray], list[str]]:
    """For each side, each row's place among the classes of both; and those classes' names."""
    sides = [
        read_labels(name, by_name(name, [None] * size if y is None else y, rows, size), size, rows)
        for name, y, size, rows in zip(("ys", "yt"), (ys, yt), shape, names, strict=True)
    ]
    codes, classes = shared_codes(sides)
    return codes, [str(int(name) if isinstance(name, float) else name) for name in classes.tolist()]


def names_of(P: Array) -> tuple[Names, Names]:
    """Those of the rows that a result was solved for, or of a frame."""
    return getattr(P, "_names", None) or (row_names(P), feature_names(P))
