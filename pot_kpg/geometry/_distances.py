"""Distances and cosines between points, in any backend and differentiable in the points."""

from collections.abc import Callable

import numpy as np
import ot
import scipy.sparse

from ..base._arrays import to_host
from ..base._backends import Array, Output, backend_of, is_tensor, is_traced, is_unknown_to_pot
from ..base._derivatives import increment
from ..base._devices import device_of, is_torch, namespace
from ..base._limits import require_dense
from ..costs._factored import FactoredCost
from ._metrics import Metric, pairwise

POWERS = {"sqeuclidean": 2, "euclidean": 1, "minkowski": 1}  # ot.dist's minkowski has p = 2


def distance_factors(X: Array, Y: Array, centred: bool = False) -> FactoredCost:
    """``|x - y|²`` as one matrix product, about a common centre so that offsets do not cancel."""
    nx = backend_of(X)
    if not centred:
        centre = nx.mean(nx.detach(Y), axis=0)
        X, Y = X - centre, Y - centre
    x, y = (nx.einsum("ij,ij->i", Z, Z)[:, None] for Z in (X, Y))
    return FactoredCost(
        nx.concatenate([X, x, 0 * x + 1], axis=1), nx.concatenate([-2 * Y, 0 * y + 1, y], axis=1)
    )


def distance_core(rank: int) -> scipy.sparse.csr_array:
    """The symmetric matrix with ``right = left @ core``, in the factors of one set of points."""
    return scipy.sparse.block_diag([-2 * scipy.sparse.eye_array(rank - 2), [[0, 1], [1, 0]]], "csr")


def squared_distances(X: Array, Y: Array, centred: bool = False) -> Array:
    nx, factors = backend_of(X), distance_factors(X, Y, centred)
    squares = factors.left @ factors.right.T
    return nx.clip(squares, 0) if is_tensor(squares) else np.maximum(squares, 0, out=squares)


def exact_distances(X: Array, Y: Array) -> Array:
    """Euclidean ones from the differences, in float64 and without gradient. JAX's are in NumPy."""
    if is_torch(X):
        device = device_of(X).for_float64()
        X, Y = (device.put(Z, np.float64) for Z in (X, Y))
        roots = device.empty((len(X), len(Y)))
        for rows in device.row_blocks(roots.shape):  # CUDA's kernel takes fewer than 2³¹ pairs
            roots[rows] = device.xp.cdist(X[rows], Y, compute_mode="donot_use_mm_for_euclid_dist")
        return roots
    return ot.dist(to_host("X", X), to_host("Y", Y), metric="euclidean", backend="scipy")


def distances(X: Array, Y: Array, metric: Metric) -> Array:
    """As ``ot.dist``, with exact zeros and finite gradients where two points coincide."""
    nx = backend_of(X)
    if callable(metric):
        return pairwise("metric", metric, X, Y)
    if metric == "sqeuclidean":
        return squared_distances(X, Y)
    if metric in POWERS and is_tensor(X):
        # The root would magnify the rounding of the squares, so they supply the gradient alone.
        roots = exact_distances(X, Y)
        where, apart = namespace(roots).where, roots > 1e-14 * roots.max()
        slopes = apart / where(apart, 2 * roots, 1.0)
        squares = squared_distances(X, Y)
        roots, slopes = map(Output.of([squares]).send, (roots, slopes))
        return roots + slopes * increment(squares)
    if is_unknown_to_pot(X):
        if is_traced(X) or is_traced(Y):
            raise ValueError(
                f"The gradient of the {metric} distance needs POT's {nx.__name__} backend, which "
                f"POT has not loaded. Unset POT_BACKEND_DISABLE_* or upgrade {nx.__name__}, or use "
                "a Euclidean distance."
            )
        return Output.of([X]).send(distances(to_host("X", X), to_host("Y", Y), metric))
    if is_tensor(X):  # POT broadcasts the features against all pairs
        what, remedy = f"The {metric} distance on tensors", "Use NumPy arrays, or a Euclidean one."
        require_dense(what, (len(X), len(Y)), 3 * X.shape[1], remedy)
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


def safe_units(X: Array) -> Callable[[Array], Array]:
    """A map into units in which the squares of these points neither overflow nor vanish."""
    nx = backend_of(X)
    fixed = nx.detach(X)
    corners = nx.min(fixed, axis=0), nx.max(fixed, axis=0)
    unit = max(float(nx.max(nx.abs(corner - fixed[0]))) for corner in corners) or 1.0
    return lambda rows: (rows - fixed[0]) / unit


def directions(X: Array) -> Array:
    """Rows of unit length, in any units. A zero row stays 0, with a gradient of 0."""
    nx = backend_of(X)
    size = nx.max(nx.abs(nx.detach(X)), axis=1, keepdims=True)
    X = X / nx.where(size > 0, size, 1.0) * (size > 0)
    return X / nx.sqrt(nx.sum(X * X, axis=1, keepdims=True) + (size == 0))


def cosines(x: Array, y: Array) -> Array:
    """Between two sets of `directions`."""
    return backend_of(x).clip(x @ y.T, -1, 1)


def edges(similarities: Array, threshold: float) -> Array:
    return (similarities - threshold) * (similarities > threshold)
