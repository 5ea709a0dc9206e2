"""The Jensen-Shannon divergence between all pairs of relations, as one matrix product.

For one coordinate, ``k(x, y) = ((x + y) log(x + y) - x log x - y log y) / 2`` is a positive
definite kernel, and the divergence is half the squared distance that it induces. A pivoted
Cholesky factorisation of k gives 10 to 35 features a coordinate for an error below 1e-10.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..base._arrays import to_host
from ..base._backends import Array, backend_of, is_tensor
from ..base._derivatives import increment
from ..base._indices import slices
from ..geometry._distances import squared_distances

_LOG_FLOOR = -32  # a score below this power of e is 0 for the wanted accuracy
_RESIDUAL = 4e-11  # of the kernel: a smaller one takes more features
_MOST_FEATURES = 36  # of a keypoint
_SCORES_AT_ONCE = 1024  # keeps the temporaries in the cache
_KEYPOINTS_AT_ONCE = 32  # keeps the features small beside G


def jensen_shannon(source: Array, target: Array) -> Array:
    """From the logs of two sets of relations."""
    G = None
    for part, features in feature_maps(source, target):
        term = squared_distances(features(source[:, part]), features(target[:, part]))
        G = term if G is None else G + term
        del term  # before the next takes its room
    return G


def features_held(count: int, traced: bool) -> float:
    """About how many numbers `jensen_shannon` holds for a row, with their copies."""
    at_once = min(count, _KEYPOINTS_AT_ONCE)
    return _MOST_FEATURES * (4.5 * at_once + 3 * count * traced)


def feature_maps(source: Array, target: Array) -> list[tuple[slice, Callable[[Array], Array]]]:
    """Groups of keypoints, and what turns the logs of a group's scores into features."""
    hosts = [to_host("relations", logs) for logs in (source, target)]
    # In quarters of a power of e, so that similar calls find their basis in the cache.
    low = math.floor(4 * max(min(host.min() for host in hosts), _LOG_FLOOR) - 1) / 4
    high = min(math.ceil(4 * max(host.max() for host in hosts) + 1) / 4, 0)
    pivots, whiten = _basis(low, high, source.shape[1])
    features = functools.partial(_features, pivots=pivots, whiten=whiten)
    return [(part, features) for part in slices(source.shape[1], _KEYPOINTS_AT_ONCE)]


def _kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    total = x + y
    kernel = np.log(total)
    kernel *= total
    kernel -= x * np.log(x)
    kernel -= y * np.log(y)
    kernel /= 2
    return kernel


@functools.lru_cache(maxsize=64)
def _basis(low: float, high: float, n_keypoints: int) -> tuple[np.ndarray, np.ndarray]:
    """Pivots for scores between two powers of e, and the map from ``k(x, pivots)`` to features."""
    grid = np.exp(np.linspace(low, high, 1000))
    # Scores sum to 1, so these bounds sum to 2 * _RESIDUAL over the keypoints.
    bound = _RESIDUAL * (grid + 1 / n_keypoints)
    residual, factor, pivots = grid * math.log(2), np.zeros((len(grid), 0)), []
    while (residual > bound).any():
        pivot = int(np.argmax(residual / bound))
        column = _kernel(grid, grid[pivot]) - factor @ factor[pivot]
        factor = np.column_stack([factor, column / math.sqrt(column[pivot])])
        residual = residual - factor[:, -1] ** 2
        pivots.append(pivot)
    half = np.eye(len(pivots)) / math.sqrt(2)
    return grid[pivots], scipy.linalg.solve_triangular(factor[pivots], half, lower=True).T


def _features(logs: Array, pivots: np.ndarray, whiten: np.ndarray) -> Array:
    """Rows whose squared distances are the divergences."""
    host = to_host("relations", logs).astype(np.float64)
    x = np.exp(np.maximum(host, 2 * _LOG_FLOOR)).reshape(-1, 1)
    parts = np.array_split(x, 1 + len(x) // _SCORES_AT_ONCE)
    features = np.concatenate([_kernel(part, pivots) @ whiten for part in parts])
    if not is_tensor(logs):
        return features.reshape(len(host), -1)
    # The whitening needs float64, which JAX may lack. So it stays on the host, slopes included.
    nx = backend_of(logs)
    fixed = nx.detach(logs)
    slopes = (x * np.log1p(pivots / x) / 2) @ whiten
    features, slopes = (nx.from_numpy(part, type_as=fixed) for part in (features, slopes))
    return (features + slopes * increment(logs).reshape(-1, 1)).reshape(len(host), -1)
