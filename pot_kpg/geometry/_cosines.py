"""Cosines between tokens and the graphs built from them, in any backend."""

from ..base._backends import Array, backend_of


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
