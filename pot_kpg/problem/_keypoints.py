"""Keypoint pairs, and the mask that Proposition A-1 builds from them."""

import reprlib
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from ._arrays import Array, Output, to_host
from ._checks import read_weights, rounding_of
from ._memory import require_dense


def read_pairs(K: Array, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The source and the target indices of the keypoints, in the caller's order."""
    expected = "K must be a list of (source, target) index pairs or a (U, 2) array"
    try:
        pairs = to_host("K", list(K) if isinstance(K, Iterator | Set) else K)
    except ValueError:
        raise ValueError(f"{expected}, got {reprlib.repr(K)}. Pass [] for no keypoints.") from None
    if pairs.shape == (0,):
        pairs = pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype == bool:
        raise ValueError(f"{expected}, got shape {pairs.shape} and dtype {pairs.dtype}.")

    def show(number: np.integer) -> str:
        return "({:.15g}, {:.15g})".format(*pairs[number])

    for indices, size, side in zip(pairs.T, shape, ("source", "target"), strict=True):
        for number in np.flatnonzero(
            (indices != np.round(indices)) | (indices < 0) | (indices >= size)
        ):
            raise ValueError(
                f"K has the keypoint pair {show(number)}, but a {side} index must be a whole "
                f"number in the range 0 to {size - 1}."
            )
        order = np.argsort(indices, kind="stable")
        for place in np.flatnonzero(np.diff(indices[order]) == 0):
            first, second = order[place : place + 2]
            raise ValueError(
                f"K uses {side} point {int(indices[first])} twice, in the keypoint pairs "
                f"{show(first)} and {show(second)}. Keep one of them."
            )
    return pairs[:, 0].astype(np.intp), pairs[:, 1].astype(np.intp)


@dataclass(frozen=True)
class Keypoints:
    """Pairs ``(i[u], j[u])``. A pair closes its lighter point to all others; in a tie, both."""

    i: np.ndarray
    j: np.ndarray
    mass: np.ndarray
    closes_row: np.ndarray
    closes_column: np.ndarray

    @classmethod
    def read(cls, K: Array, a: np.ndarray, b: np.ndarray, rounding: float) -> "Keypoints":
        i, j = read_pairs(K, (len(a), len(b)))
        tied = np.abs(a[i] - b[j]) <= rounding * np.maximum(a[i], b[j])
        return cls(i, j, np.minimum(a[i], b[j]), tied | (a[i] < b[j]), tied | (a[i] > b[j]))

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        allowed = np.ones(shape, dtype=bool)
        allowed[self.i[self.closes_row]] = False
        allowed[:, self.j[self.closes_column]] = False
        allowed[self.i, self.j] = True
        return allowed


def keypoint_mask(a: Array, b: Array, K: Array) -> Array:
    """The pairs that a plan may use if it is to keep the keypoints matched.

    For a keypoint pair (i, j), row i is closed outside the pair if ``a[i] <= b[j]``, and column j
    if ``a[i] >= b[j]`` (Proposition A-1 of Gu et al., 2022). Weights that differ only by rounding
    are equal. The solvers apply this mask by themselves.

    Parameters
    ----------
    a : array-like, shape (m,)
        Source weights.
    b : array-like, shape (n,)
        Target weights. The totals need not agree.
    K : array-like, shape (U, 2)
        Keypoint pairs (source index, target index).

    Returns
    -------
    array of bool, shape (m, n)
        True where mass may move, in the backend of the weights.

    Examples
    --------
    >>> keypoint_mask([0.5, 0.5], [0.25, 0.25, 0.5], [(0, 1)])
    array([[ True,  True,  True],
           [ True, False,  True]])
    """
    source, target = read_weights("a", a), read_weights("b", b)
    if source is None or target is None:
        raise ValueError(
            f"{'a' if source is None else 'b'} is empty, so the size of the mask is unknown. "
            "For n uniform weights, pass ot.unif(n)."
        )
    require_dense("keypoint_mask", (len(source), len(target)), 1 / 8)
    keypoints = Keypoints.read(K, source, target, rounding_of((a, b), (source, target)))
    allowed = keypoints.mask((len(source), len(target)))
    output = Output.of([a, b])
    return output.nx.from_numpy(allowed, type_as=output.like > 0)
