"""One data set with its metric, and what is derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from ..problem._arrays import Array, Output, backend_of, is_tensor, to_host
from ..problem._checks import read_finite, read_points, refuse_entries
from ..problem._factors import Factors, slices
from ..problem._memory import require_dense
from ..problem._options import Options
from ._distances import POWERS, Metric, distance_factors, distances
from ._extremes import farthest_pair, largest_distance, over_maximum
from ._graph import NeighbourGraph

_BLOCK = 2**21  # entries of the points, at a time
_WHOLE_SET_METRICS = ("mahalanobis", "seuclidean")  # SciPy fits them to the rows that it gets


@dataclass(frozen=True)
class Domain:
    """One data set with its metric. Its distances are in units of the largest one."""

    name: str
    given: Array  # the points, or their distance matrix if the metric is "precomputed"
    metric: Metric
    output: Output
    lazy: Options | None = None  # how to go block by block; what is derived is then factored

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str) and not callable(self.metric):
            raise ValueError(f"metric must be a name or a callable, got {self.metric!r}.")

    def __len__(self) -> int:
        return (self.given if scipy.sparse.issparse(self.given) else self.points).shape[0]

    @cached_property
    def points(self) -> Array:
        """Dense, checked, and in the output's backend."""
        host = read_finite(self.name, self.given)
        if self.metric == "precomputed" and host.shape[0] != host.shape[1]:
            raise ValueError(
                f'With metric="precomputed", {self.name} must be the square matrix of distances '
                f"inside its domain, got shape {host.shape}."
            )
        return self.output.send(self.given if is_tensor(self.given) else host)

    @cached_property
    def graph(self) -> NeighbourGraph:
        if self.metric != "sqeuclidean":
            raise ValueError(
                f'relation="diffusion" finds neighbours in an embedding of its own, so it cannot '
                f'use metric={self.metric!r}. Leave the metric out, or use relation="softmax".'
            )
        return NeighbourGraph(read_points(self.name, self.given))

    @cached_property
    def structure(self) -> Array:
        """All distances inside the domain."""
        if self.metric == "precomputed":
            return _unit_range(f"{self.name} (precomputed)", self.points)
        require_dense(f"dist({self.name}, {self.name})", (len(self), len(self)), 2)
        X = _safe_units(self.points)(self.points) if self.metric in POWERS else self.points
        return _unit_range(f"dist({self.name}, {self.name})", distances(X, X, self.metric))

    def distances_to(self, indices: np.ndarray) -> Array:
        """Some columns of `structure`. A Euclidean metric never builds the others."""
        if self.metric == "precomputed":
            return self.structure[:, indices]
        if not isinstance(self.metric, str) or self.metric not in POWERS:
            return (
                self._streamed_to(indices, self.lazy) if self.lazy else self.structure[:, indices]
            )
        X, nx, safe = self.points, backend_of(self.points), _safe_units(self.points)
        host = to_host(self.name, X)
        safe_host = _safe_units(host) if is_tensor(X) else safe
        first, second = farthest_pair(
            lambda rows: safe_host(host[rows]), len(X), self.lazy or Options()
        )
        keypoints, parts = safe(X[indices]), slices(len(X), _BLOCK // X.shape[1])
        near = nx.concatenate([distances(safe(X[rows]), keypoints, self.metric) for rows in parts])
        square = nx.sum((safe(X[first]) - safe(X[second])) ** 2)
        return near / square ** (POWERS[self.metric] / 2) if square > 0 else near

    def _streamed_to(self, indices: np.ndarray, options: Options) -> np.ndarray:
        if self.metric in _WHOLE_SET_METRICS:
            raise ValueError(
                f"metric={self.metric!r} depends on all points at once, so it cannot go block by "
                f'block. Standardise {self.name} first, and use "euclidean".'
            )

        def checked(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
            return _read_distances(f"dist({self.name}, {self.name})", distances(X, Y, self.metric))

        top = largest_distance(self.points, checked, options)
        return checked(self.points, self.points[indices]) / (top if top > 0 else 1)


def cross_distances(source: Domain, target: Domain) -> Array | Factors:
    """The distances between two domains with one metric, over their maximum."""
    X, Y = source.points, target.points
    if source.metric in POWERS:
        X, Y = map(_safe_units(X, Y), (X, Y))
    if source.lazy:
        return over_maximum(distance_factors(X, Y), source.lazy)
    return _unit_range("dist(Xs, Xt)", distances(X, Y, source.metric))


def _safe_units(*sets: Array) -> Callable[[Array], Array]:
    """A map into units in which the squares of these points neither overflow nor vanish."""
    nx = backend_of(sets[0])
    origin = nx.detach(sets[0])[0]
    corners = [bound(nx.detach(X), axis=0) for X in sets for bound in (nx.min, nx.max)]
    unit = max(float(nx.max(nx.abs(corner - origin))) for corner in corners) or 1.0
    return lambda X: (X - origin) / unit


def _unit_range(name: str, C: Array) -> Array:
    """Distances over their maximum, unless that is 0."""
    return C / backend_of(C).max(C) if _read_distances(name, C).max() > 0 else C


def _read_distances(name: str, C: Array) -> np.ndarray:
    host = read_finite(name, C)
    negative = host < -1e-6 * max(host.max(), 1e-6)
    refuse_entries(name, host, negative, "distances, which are not negative")
    return host
