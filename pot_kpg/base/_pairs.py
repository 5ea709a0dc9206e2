"""The reader of keypoint pairs."""

import reprlib
from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from ._arrays import is_frame, to_host
from ._backends import Array
from ._names import feature_names, locate, named, take_columns


class Pairs(NamedTuple):
    """The source and the target indices of the keypoints, in the caller's order."""

    i: np.ndarray
    j: np.ndarray

    def distinct(self) -> "Pairs":
        """Without the pairs that repeat an earlier one."""
        first = np.sort(np.unique(np.column_stack(self), axis=0, return_index=True)[1])
        return Pairs(self.i[first], self.j[first])


NO_PAIRS = Pairs(np.zeros(0, np.intp), np.zeros(0, np.intp))


def source_first(K: Array) -> Array:
    """A frame of pairs goes by its header, if that names the two sides."""
    if not is_frame(K):
        return K
    places = locate(["source", "target"], named(feature_names(K)) or [])
    return take_columns(K, places) if (places >= 0).all() else K


def read_pairs(K: Array, shape: tuple[int, ...], repeats: bool = False) -> Pairs:
    """With `repeats` an item may stand in several pairs."""
    expected = "K must be a list of (source, target) index pairs or a (U, 2) array"
    try:
        pairs = to_host("K", list(K) if isinstance(K, Iterator | Set) else source_first(K))
    except ValueError:
        raise ValueError(f"{expected}, got {reprlib.repr(K)}. Pass [] for no keypoints.") from None
    if pairs.shape == (0,):
        pairs = pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype == bool:
        raise ValueError(f"{expected}, got shape {pairs.shape} and dtype {pairs.dtype}.")

    def show(number: np.integer) -> str:
        return "({:.15g}, {:.15g})".format(*pairs[number])

    sides, wrong = ("source", "target"), (pairs != pairs.round()) | (pairs < 0) | (pairs >= shape)
    for side, number in zip(*wrong.T.nonzero(), strict=True):
        raise ValueError(
            f"K has the keypoint pair {show(number)}, but a {sides[side]} index must be a whole "
            f"number in the range 0 to {shape[side] - 1}."
        )
    if not repeats:
        ordered = np.sort(pairs.T)
        for side, place in np.argwhere(ordered[:, 1:] == ordered[:, :-1]):
            first, second = np.flatnonzero(pairs[:, side] == ordered[side, place])[:2]
            raise ValueError(
                f"K uses {sides[side]} point {int(ordered[side, place])} twice, in the keypoint "
                f"pairs {show(first)} and {show(second)}. Keep one of them."
            )
    return Pairs(pairs[:, 0].astype(np.intp), pairs[:, 1].astype(np.intp))
