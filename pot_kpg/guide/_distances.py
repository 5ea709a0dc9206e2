"""Distances inside a domain and between two, in any backend and differentiable in the points."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import ot

from ..problem._arrays import Array, backend_of, is_tensor, to_host
from ..problem._factors import Factors
from ._callables import pairwise

Metric: TypeAlias = str | Callable
POWERS = {"sqeuclidean": 2, "euclidean": 1, "minkowski": 1}  # ot.dist's minkowski has p = 2


def distance_factors(X: Array, Y: Array) -> Factors:
    """``|x - y|²`` as one matrix product, about a common centre so that offsets do not cancel."""
    nx = backend_of(X)
    centre = nx.mean(nx.detach(Y), axis=0)

    def with_norms(Z: Array, sign: float, order: int) -> Array:
        squares = nx.einsum("ij,ij->i", Z, Z)[:, None]
        return nx.concatenate([sign * Z, *[squares, 0 * squares + 1][::order]], axis=1)

    return Factors(with_norms(X - centre, 1, 1), with_norms(Y - centre, -2, -1))


def squared_distances(X: Array, Y: Array) -> Array:
    nx, squares = backend_of(X), distance_factors(X, Y)[:]
    return nx.clip(squares, 0) if is_tensor(squares) else np.maximum(squares, 0, out=squares)


def distances(X: Array, Y: Array, metric: Metric) -> Array:
    """As ``ot.dist``, with exact zeros and finite gradients where two points coincide."""
    nx = backend_of(X)
    if callable(metric):
        return pairwise("metric", metric, X, Y)
    if metric == "sqeuclidean":
        return squared_distances(X, Y)
    if metric in POWERS and is_tensor(X):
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
