"""A cost that is held as a product of two thin matrices, and never as a whole."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True)
class Factors:
    """``left @ right.T``, with as much of an array's interface as the solvers use."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> "Factors":
        return cls(np.zeros((shape[0], 1)), np.zeros((shape[1], 1)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def T(self) -> "Factors":
        return Factors(self.right, self.left)

    def __getitem__(self, key: Any) -> np.ndarray:
        """Dense rows for a slice or for indices, and single entries for a pair of index arrays."""
        if not isinstance(key, tuple):
            return self.left[key] @ self.right.T
        i, j = key
        parts = slices(len(i), 1024) or [slice(0)]
        return np.concatenate([(self.left[i[s]] * self.right[j[s]]).sum(1) for s in parts])

    def __rmul__(self, weight: float) -> "Factors":
        return Factors(weight * self.left, self.right)

    def __add__(self, other: "Factors") -> "Factors":
        return Factors(np.hstack([self.left, other.left]), np.hstack([self.right, other.right]))

    def __sub__(self, shift: float) -> "Factors":
        m, n = self.shape
        return self + Factors(np.full((m, 1), -shift), np.ones((n, 1)))


Cost: TypeAlias = np.ndarray | Factors


def take(cost: Cost, rows: np.ndarray, columns: np.ndarray) -> Cost:
    """The part of a cost between some rows and some columns."""
    if isinstance(cost, Factors):
        return Factors(cost.left[rows], cost.right[columns])
    return cost[np.ix_(rows, columns)]


def glimpse(cost: Cost) -> np.ndarray:
    """Up to 256 x 256 entries from all over a cost, to judge its scale by."""
    return take(cost, *(spread(size, 256) for size in cost.shape))[:]


def spread(size: int, count: int) -> np.ndarray:
    """Up to `count` indices at even steps."""
    return np.linspace(0, size - 1, min(size, count)).astype(int)


def slices(size: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(first, min(first + step, size)) for first in range(0, size, step)]
