"""The names of metrics."""

from collections.abc import Callable
from typing import Any, TypeAlias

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
