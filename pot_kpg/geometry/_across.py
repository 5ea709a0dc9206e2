"""The distances between two sets of points in one space."""

import numpy as np
from scipy.spatial.distance import cdist

from ..base._arrays import extremes, to_host
from ..base._backends import Array, Output, backend_of, is_tensor
from ..base._indices import spread
from ..base._names import aligned_features
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ._distances import POWERS, distance_factors, distances, exact_distances, squared_distances
from ._geometry import Geometry
from ._points import Points, check_distances

_PROBES = 64  # rows, by which the centre and the spacing of the points are judged
_RESOLVED = 1e-9  # of a squared norm: a smaller spacing is lost in the expanded square


def require_common_space(source: Geometry, target: Geometry) -> tuple[Points, Points]:
    if not (isinstance(source, Points) and isinstance(target, Points)) or (
        source.metric != target.metric
    ):
        cause = 'one metric on points, not "precomputed" or two different ones'
    elif (counts := (source.rows.shape[1], target.rows.shape[1]))[0] != counts[1]:
        cause = f"the same features, but Xs has {counts[0]} and Xt has {counts[1]}"
    else:
        return source, target
    raise ValueError(
        f'model="kp" measures distances between the domains, so it needs {cause}. Use model="rl" '
        'or model="gw", which compare no features.'
    )


def factored_distances(source: Points, target: Points) -> FactoredCost:
    """The squared Euclidean distances, in some unit."""
    return distance_factors(*_in_common_units(source, target), centred=True)


def dense_distances(source: Points, target: Points) -> DenseCost:
    """In some unit, and in the backend of the tensors among the points."""
    metric = source.effective_metric
    if callable(metric) or metric not in POWERS:
        X, Y = _in_one_backend(*_in_common_order(source, target))
        C = distances(X, Y, metric)
        check_distances(source.name, metric, X, C, X)
        return DenseCost(C)
    X, Y = _in_one_backend(*_in_common_units(source, target))
    if metric != "sqeuclidean":
        return DenseCost(distances(X, Y, metric))
    C, hosts = squared_distances(X, Y, centred=True), [to_host("points", Z) for Z in (X, Y)]
    if not all(map(_is_resolved, hosts)):  # then the product supplies the gradient alone
        C = Output.of([C]).send(exact_distances(X, Y) ** 2) + (C - backend_of(C).detach(C))
    return DenseCost(C)


def _in_one_backend(X: Array, Y: Array) -> tuple[Array, Array]:
    output = Output.of([X, Y])
    return output.send(X), output.send(Y)


def _in_common_order(source: Points, target: Points) -> tuple[Array, Array]:
    """Both sides' coordinates, with the features in the source's order."""
    Y = aligned_features(target.name, target.coordinates, target.columns, source.columns)
    return source.coordinates, Y


def _in_common_units(source: Points, target: Points) -> tuple[Array, Array]:
    """About a median, which outliers do not move, and in units that neither overflow nor vanish."""
    X, Y = _in_common_order(source, target)
    # A tensor may be float32, and one of its own values is an origin that both sides hold exactly.
    probes = to_host("points", (Y if is_tensor(Y) else X)[spread(min(len(X), len(Y)), _PROBES)])
    origin = np.sort(probes, axis=0)[len(probes) // 2]
    X, Y = (Z - Output.of([Z]).send(origin) for Z in (X, Y))
    unit = max(abs(end) for Z in (X, Y) for end in extremes("points", Z)) or 1.0
    return X / unit, Y / unit


def _is_resolved(X: np.ndarray) -> bool:
    probes = X[spread(len(X), _PROBES)]
    squares = cdist(probes, probes, "sqeuclidean")
    spacings = np.where(squares > 0, squares, np.inf).min(1)
    return bool(np.mean(spacings < _RESOLVED * (probes**2).sum(1)) < 0.05)
