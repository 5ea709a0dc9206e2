"""One data set with its metric, and what is derived from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from ..problem._arrays import Array, Output, backend_of, is_tensor, to_host
from ..problem._checks import read_finite, read_points, refuse_entries
from ._distances import POWERS, Metric, distances
from ._graph import NeighbourGraph

_BLOCK = 2**20  # entries


@dataclass(frozen=True)
class Domain:
    """One data set with its metric. Its distances are in units of the largest one."""

    name: str
    given: Array  # the points, or their distance matrix if the metric is "precomputed"
    metric: Metric
    output: Output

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
        X = _in_safe_units(self.points) if self.metric in POWERS else self.points
        return _unit_range(f"dist({self.name}, {self.name})", distances(X, X, self.metric))

    def distances_to(self, indices: np.ndarray) -> Array:
        """Some columns of `structure`. A Euclidean metric never builds the others."""
        if not isinstance(self.metric, str) or self.metric not in POWERS:
            return self.structure[:, indices]
        X, nx = _in_safe_units(self.points), backend_of(self.points)
        first, second = _farthest_pair(to_host(self.name, X))
        near = distances(X, X[indices], self.metric)
        if first == second:
            return near
        return near / nx.sum((X[first] - X[second]) ** 2) ** (POWERS[self.metric] / 2)


def cross_distances(source: Domain, target: Domain) -> Array:
    """The distances between two domains with one metric, over their maximum."""
    X, Y = source.points, target.points
    if source.metric in POWERS:
        both = _in_safe_units(backend_of(X).concatenate([X, Y]))
        X, Y = both[: len(X)], both[len(X) :]
    return _unit_range("dist(Xs, Xt)", distances(X, Y, source.metric))


def _in_safe_units(X: Array) -> Array:
    """The points in units whose squares neither overflow nor vanish."""
    nx = backend_of(X)
    X = X - nx.detach(X)[0]
    return X / (float(nx.max(nx.abs(nx.detach(X)))) or 1.0)


def _unit_range(name: str, C: Array) -> Array:
    """Distances over their maximum, unless that is 0."""
    host = read_finite(name, C)
    top = host.max()
    refuse_entries(name, host, host < -1e-6 * max(top, 1e-6), "distances, which are not negative")
    return C / backend_of(C).max(C) if top > 0 else C


def _farthest_pair(X: np.ndarray) -> tuple[int, int]:
    """The ends of the diameter. Points too close to the centre to be one are skipped."""
    X = X - X.mean(0)
    squares = np.einsum("ij,ij->i", X, X)
    order = np.argsort(-squares)
    X, squares = X[order], squares[order]
    radii, best, pair = np.sqrt(squares), 0.0, (0, 0)
    start, size = 0, 8
    while start < len(X) and 2 * radii[start] > np.sqrt(best):
        stop = np.count_nonzero(radii + radii[start] >= np.sqrt(best))
        rows = slice(start, start + size)
        block = squares[rows, None] + squares[start:stop] - 2 * X[rows] @ X[start:stop].T
        row, column = np.unravel_index(block.argmax(), block.shape)
        if block[row, column] > best:
            best, pair = block[row, column], (int(order[start + row]), int(order[start + column]))
        start, size = start + size, max(8, min(2 * size, _BLOCK // len(X)))
    return pair
