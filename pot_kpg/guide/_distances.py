"""Distances inside a domain and between two, in any backend and differentiable in the points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import ot

from ..problem._arrays import Array, Output, backend_of, is_tensor, to_host
from ..problem._checks import read_finite, refuse_entries
from ._callables import pairwise

Metric: TypeAlias = str | Callable
_POWERS = {"sqeuclidean": 2, "euclidean": 1, "minkowski": 1}  # ot.dist's minkowski has p = 2
_BLOCK = 2**20  # entries


def squared_distances(X: Array, Y: Array) -> Array:
    """``|x - y|²`` as one matrix product, about a common centre so that offsets do not cancel."""
    nx = backend_of(X)
    centre = nx.mean(nx.detach(Y), axis=0)
    X, Y = X - centre, Y - centre
    x, y = (nx.einsum("ij,ij->i", Z, Z)[:, None] for Z in (X, Y))
    left = nx.concatenate([X, x, 0 * x + 1], axis=1)
    right = nx.concatenate([-2 * Y, 0 * y + 1, y], axis=1)
    squares = left @ right.T
    return nx.clip(squares, 0) if is_tensor(squares) else np.maximum(squares, 0, out=squares)


def distances(X: Array, Y: Array, metric: Metric) -> Array:
    """As ``ot.dist``, with exact zeros and finite gradients where two points coincide."""
    nx = backend_of(X)
    if callable(metric):
        return pairwise("metric", metric, X, Y)
    if metric == "sqeuclidean":
        return squared_distances(X, Y)
    if metric in _POWERS and is_tensor(X):
        # The root would magnify the rounding of the squares, so they supply the gradient alone.
        roots = ot.dist(to_host("X", X), to_host("Y", Y), metric="euclidean", backend="scipy")
        slopes = np.divide(0.5, roots, out=np.zeros_like(roots), where=roots > 1e-14 * roots.max())
        squares = squared_distances(X, Y)
        fixed = nx.detach(squares)
        roots, slopes = (nx.from_numpy(part, type_as=fixed) for part in (roots, slopes))
        return roots + slopes * (squares - fixed)
    try:
        with np.errstate(all="ignore"):  # the caller checks the result
            if is_tensor(X):
                return ot.dist(X, Y, metric=metric)
            return ot.dist(X, Y, metric=metric, backend="scipy")
    except NotImplementedError:
        raise ValueError(
            f"metric={metric!r} is not one that ot.dist has on {nx.__name__}. Use NumPy arrays, a "
            'callable or "precomputed".'
        ) from None
    except (ValueError, TypeError) as error:
        raise ValueError(
            f'metric must be ot.dist\'s, a callable or "precomputed", got {metric!r}: {error}'
        ) from None


@dataclass(frozen=True)
class Domain:
    """One data set with its metric. Its distances are in units of the largest one."""

    name: str
    points: Array  # or the distance matrix, if the metric is "precomputed"
    metric: Metric

    @classmethod
    def read(cls, name: str, X: Array, metric: Metric, output: Output) -> "Domain":
        if not isinstance(metric, str) and not callable(metric):
            raise ValueError(f"metric must be a name or a callable, got {metric!r}.")
        host = read_finite(name, X)
        if metric == "precomputed" and host.shape[0] != host.shape[1]:
            raise ValueError(
                f'With metric="precomputed", {name} must be the square matrix of distances inside '
                f"its domain, got shape {host.shape}."
            )
        return cls(name, output.send(X if is_tensor(X) else host), metric)

    def __len__(self) -> int:
        return self.points.shape[0]

    @cached_property
    def structure(self) -> Array:
        """All distances inside the domain."""
        if self.metric == "precomputed":
            return _unit_range(f"{self.name} (precomputed)", self.points)
        X = _standardise(self.points) if self.metric in _POWERS else self.points
        return _unit_range(f"dist({self.name}, {self.name})", distances(X, X, self.metric))

    def distances_to(self, indices: np.ndarray) -> Array:
        """Some columns of `structure`. A Euclidean metric never builds the others."""
        if not isinstance(self.metric, str) or self.metric not in _POWERS:
            return self.structure[:, indices]
        X, nx = _standardise(self.points), backend_of(self.points)
        first, second = _farthest_pair(to_host(self.name, X))
        near = distances(X, X[indices], self.metric)
        if first == second:
            return near
        return near / nx.sum((X[first] - X[second]) ** 2) ** (_POWERS[self.metric] / 2)


def cross_distances(source: Domain, target: Domain) -> Array:
    """The distances between two domains with one metric, over their maximum."""
    X, Y = source.points, target.points
    if source.metric in _POWERS:
        both = _standardise(backend_of(X).concatenate([X, Y]))
        X, Y = both[: len(X)], both[len(X) :]
    return _unit_range("dist(Xs, Xt)", distances(X, Y, source.metric))


def _standardise(X: Array) -> Array:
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
