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

from ..base._arrays import extremes, to_host
from ..base._backends import Array, Output, is_tensor, is_traced
from ..base._derivatives import increment
from ..base._devices import device_of, is_torch, namespace
from ..base._indices import slices
from ..geometry._distances import squared_distances

_LOG_FLOOR = -32  # a score below this power of e is 0 for the wanted accuracy
_RESIDUAL = 4e-11  # of the kernel: a smaller one takes more features
_MOST_FEATURES = 36  # of a keypoint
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
    ends = [end for logs in (source, target) for end in extremes("relations", logs)]
    # In quarters of a power of e, so that similar calls find their basis in the cache.
    low = math.floor(4 * max(min(ends), _LOG_FLOOR) - 1) / 4
    high = min(math.ceil(4 * max(ends) + 1) / 4, 0)
    pivots, whiten = _basis(low, high, source.shape[1])
    features = functools.partial(_features, pivots=pivots, whiten=whiten)
    return [(part, features) for part in slices(source.shape[1], _KEYPOINTS_AT_ONCE)]


def _kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    total, log = x + y, namespace(x).log
    kernel = log(total)
    kernel *= total
    kernel -= x * log(x)
    kernel -= y * log(y)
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
    # The whitening needs float64, which JAX may lack. So there it is on the host, slopes included.
    device = device_of(logs)
    fixed = device.put(logs if is_torch(logs) else to_host("relations", logs), np.float64)
    xp, pivots, whiten = device.xp, device.put(pivots), device.put(whiten)
    x = xp.exp(fixed.clip(min=2 * _LOG_FLOOR)).reshape(-1, 1)
    features = device.empty((len(x), len(pivots)))
    for part in device.row_blocks((len(x), 2 * len(pivots))):
        xp.matmul(_kernel(x[part], pivots), whiten, out=features[part])
    send = Output.of([logs]).send if is_tensor(logs) else np.asarray
    features = send(features)
    if is_traced(logs):
        slopes = send((x * xp.log1p(pivots / x) / 2) @ whiten)
        features = features + slopes * increment(logs).reshape(-1, 1)
    return features.reshape(len(fixed), -1)
