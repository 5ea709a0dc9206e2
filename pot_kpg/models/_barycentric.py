"""The barycentric map of any plan that a caller holds."""

from typing import Any

import numpy as np
import scipy.sparse
from ot.utils import OTResult

from ..base._arrays import read_finite, read_sparse, refuse_entries, to_host
from ..base._backends import Array, Output, is_tensor, not_compiled
from ..base._names import Names, aligned, feature_names, row_names
from ..base._sparse import dense_tensor
from ..plans._lazy import LazyPlan
from ..plans._plan import barycentres
from ._result import operands


@not_compiled
def barycentric_map(P: Array, X: Array, *, inverse: bool = False) -> Array:
    r"""Map each point to the mean of its partners, weighted by the plan (A-43).

    .. math::
        \hat x_i = \sum_j P_{ij} X_j \Big/ \sum_j P_{ij}

    Parameters
    ----------
    P : array-like, shape (m, n), OTResult or Matching
        A plan: dense, sparse or lazy.
    X : array-like, shape (n, d) or (n,)
        The target points, or any values on them; NaN is skipped. With `inverse`, the source's m
        points.
    inverse : bool
        Map the target into the source, instead of the source into the target.

    Returns
    -------
    array, shape (m, d) or (m,)
        With `inverse`, n rows. A point that moves no mass, as in a partial plan, has no image: its
        row is NaN.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> barycentric_map([[0.25, 0.25], [0, 0]], [[0, 2], [2, 4]])
    array([[ 1.,  3.],
           [nan, nan]])
    """
    plan, like, names = read_any_plan(P, dense=is_tensor(X))
    plan, X = (plan.T, aligned("X", X, names[0])) if inverse else (plan, aligned("X", X, names[1]))
    output, (plan, values) = Output.of([like, X]), operands(plan, "X", X)
    host = to_host("X", values)
    refuse_entries("X", host, np.isinf(host), "finite numbers, or NaN where one is missing")
    return output.send(barycentres(plan, values))


def read_any_plan(P: Array, dense: bool = False) -> tuple[Any, Array, tuple[Names, Names]]:
    """A plan in float64 that takes ``@``, an array of its dtype, and the names of its two sides."""
    names, like = (row_names(P), feature_names(P)), P
    if isinstance(P, OTResult):
        names, lazy = getattr(P, "_names", (None, None)), isinstance(P.lazy_plan, LazyPlan)
        P, like = (P.lazy_plan, P.potential_a) if lazy else (P.plan, P.plan)
    elif hasattr(type(P), "keypoint_trust"):  # a Matching, which is built on this layer
        names, P = P._names, P.plan
        like = P
    if isinstance(P, LazyPlan):
        return P, like, names
    if scipy.sparse.issparse(P) and not dense:
        plan = read_sparse("P", P).astype(np.float64, copy=False)
        name, entries = "P.data", plan.data
    else:
        name, entries = "P", read_finite("P", P)
        plan = Output.of([P]).widened().send(dense_tensor(P) if is_tensor(P) else entries)
    if entries.size and not 0 <= entries.min() <= entries.max() < np.inf:
        refuse_entries(name, entries, ~((entries >= 0) & (entries < np.inf)), "non-negative masses")
    return plan, like, names
