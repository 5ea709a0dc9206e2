"""Keypoint pairs, and the mask that Proposition A-1 builds from them."""

from dataclasses import dataclass

import numpy as np

from ..base._pairs import Pairs
from ._weights import Weights


@dataclass(frozen=True)
class Keypoints:
    """Pairs ``(i[u], j[u])``. A pair takes all the mass of its lighter point; in a tie, of both."""

    i: np.ndarray
    j: np.ndarray
    mass: np.ndarray
    takes_row: np.ndarray
    takes_column: np.ndarray

    @classmethod
    def of(cls, pairs: Pairs, weights: Weights) -> "Keypoints":
        a, b = weights.a[pairs.i], weights.b[pairs.j]
        tied = np.abs(a - b) <= weights.rounding * np.maximum(a, b)
        return cls(pairs.i, pairs.j, np.minimum(a, b), tied | (a < b), tied | (a > b))

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        allowed = np.ones(shape, dtype=bool)
        allowed[self.i[self.takes_row]] = False
        allowed[:, self.j[self.takes_column]] = False
        allowed[self.i, self.j] = True
        return allowed
