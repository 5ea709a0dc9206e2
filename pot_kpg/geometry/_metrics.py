"""Reads a metric: a name, or a caller's function."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from ..base._arrays import has_missing_entries, to_host
from ..base._backends import Array, is_tensor
from ..base._sparse import dense_tensor

Metric: TypeAlias = str | Callable

# SciPy takes these short forms, in any case, and does not publish the list.
_SHORT_FORMS = {
    "chebyshev": ("chebychev", "cheby", "cheb", "ch"),
    "cityblock": ("cblock", "cb", "c"),
    "correlation": ("co",),
    "cosine": ("cos",),
    "euclidean": ("euclid", "eu", "e"),
    "hamming": ("matching", "hamm", "ha", "h"),
    "jaccard": ("jacc", "ja", "j"),
    "jensenshannon": ("js",),
    "mahalanobis": ("mahal", "mah"),
    "minkowski": ("pnorm", "mi", "m"),
    "seuclidean": ("se", "s"),
    "sqeuclidean": ("sqeuclid", "sqe"),
}
_FULL_NAMES = {short: name for name, forms in _SHORT_FORMS.items() for short in forms}


def read_metric(metric: Any) -> Metric:
    if callable(metric):
        return metric
    if not isinstance(metric, str):
        raise ValueError(f"metric must be a name or a callable, got {metric!r}.")
    name = metric.lower().removeprefix("test_")
    return _FULL_NAMES.get(name, name)


def pairwise(name: str, function: Callable, X: Array, Y: Array) -> Array:
    """Apply a function of two vectors, as ``ot.dist`` does, or one of two matrices of rows."""
    # Three rows do not broadcast against five, so a function of vectors cannot pass this test.
    try:
        shape = tuple(function(X[np.zeros(3, int)], Y[np.zeros(5, int)]).shape)
    except Exception:  # whatever a function of vectors makes of matrices
        shape = ()
    if shape == (3, 5):
        matrix = function(X, Y)
        if has_missing_entries(name, matrix, diagonal=X is not Y):
            raise ValueError(
                f"The callable {name} gave a sparse matrix, whose missing entries would be read as "
                "0. Return all entries, as a dense array."
            )
        return dense_tensor(matrix) if is_tensor(matrix) else to_host(name, matrix)
    if is_tensor(X) or np.ndim(function(X[0], Y[0])):
        raise ValueError(
            f"A callable {name} must map matrices of m and n rows to an (m, n) matrix. On NumPy "
            "arrays it may also map two vectors to a number."
        )
    return cdist(X, Y, function)
