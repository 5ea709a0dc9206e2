"""The Gromov-Wasserstein objective between two sets of points, without their distance matrices.

Squared Euclidean distances have a rank of two more than the number of features. So the objective
depends on a plan only through a few sums, and its gradient is a product of two thin matrices
(Scetbon, Peyré and Cuturi, 2022).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base._indices import slices
from ...costs._factored import FactoredCost
from ...geometry._distances import distance_core
from ...plans._plan import Plan

_AT_ONCE = 1024  # rows of a factor, whose copies stay in the cache


class Moments(NamedTuple):
    """All that the quadratic term knows of a plan P. Each part is linear in P."""

    sent: np.ndarray
    received: np.ndarray
    source_squares: np.ndarray  # C1 ** 2 @ sent
    target_squares: np.ndarray  # C2 ** 2 @ received
    cross: np.ndarray  # C1.left.T @ P @ C2.left

    def __sub__(self, other: "Moments") -> "Moments":
        return mixture([1, -1], [self, other])


def mixture(weights: Any, moments: Sequence[Moments]) -> Moments:
    return Moments(*(np.tensordot(weights, parts, 1) for parts in zip(*moments, strict=True)))


class FactoredQuadratic:
    """``alpha * GW(P)``, for structures that `distance_factors` has made."""

    def __init__(self, C1: FactoredCost, C2: FactoredCost, alpha: float) -> None:
        self._sides, self._alpha = (C1, C2), alpha
        self._cores = [distance_core(C.left.shape[1]) for C in self._sides]
        self._known: list[tuple[np.ndarray, np.ndarray] | None] = [None, None]

    def moments(self, plan: Plan) -> Moments:
        """Of a lazy entropic plan, they take one pass over all pairs."""
        (Zs, Zt), sent, received = (C.left for C in self._sides), plan.sum(1), plan.sum(0)
        cross = Zs.T @ (plan @ Zt) if Zt.shape[1] <= Zs.shape[1] else (plan.T @ Zs).T @ Zt
        return Moments(
            sent, received, self._squared_times(0, sent), self._squared_times(1, received), cross
        )

    def gradient(self, at: Moments) -> FactoredCost:
        (Zs, Zt), middle = (C.left for C in self._sides), -4 * self._alpha * self._middle(at)
        # The last column of each side holds ones, which carry the terms of the other side alone.
        source, target = 2 * self._alpha * at.source_squares, 2 * self._alpha * at.target_squares
        if Zt.shape[1] <= Zs.shape[1]:
            left, right = Zs @ middle, Zt
            left[:, -1] += source
            return FactoredCost(np.c_[left, Zs[:, -1]], np.c_[right, target])
        left, right = Zs, Zt @ middle.T
        right[:, -1] += target
        return FactoredCost(np.c_[left, source], np.c_[right, Zt[:, -1]])

    def product(self, first: Moments, second: Moments) -> float:
        """The inner product of one plan with the gradient at another."""
        cross = np.vdot(first.cross, self._middle(second))
        return 2 * self._alpha * _squares(first, second) - 4 * self._alpha * float(cross)

    def scale(self, at: Moments) -> float:
        """The size of the objective's terms, with the distances taken about their common mean."""
        sides = zip(self._sides, (at.sent, at.received), strict=True)
        total = sum((masses @ C.left) @ (masses @ C.right) for C, masses in sides)
        centring = total**2 / (2 * at.sent.sum() ** 2 or 1)
        return self._alpha * max(_squares(at, at) - float(centring), 0.0)

    def _middle(self, at: Moments) -> np.ndarray:
        """``C1 @ P @ C2`` is this between the two left factors."""
        return self._cores[0] @ at.cross @ self._cores[1]

    def _squared_times(self, side: int, masses: np.ndarray) -> np.ndarray:
        """``C ** 2 @ masses``. Exact balanced plans all have the same masses."""
        known, C = self._known[side], self._sides[side]
        if known is None or not np.allclose(known[0], masses, rtol=1e-14, atol=0):
            parts = slices(len(masses), _AT_ONCE)
            scatter = sum((C.right[rows].T * masses[rows]) @ C.right[rows] for rows in parts)
            squares = [
                np.einsum("ij,ij->i", C.left[rows] @ scatter, C.left[rows]) for rows in parts
            ]
            known = self._known[side] = masses, np.concatenate(squares)
        return known[1]


def _squares(first: Moments, second: Moments) -> float:
    """The terms of the expanded square that the marginals decide."""
    return float(first.sent @ second.source_squares + first.received @ second.target_squares)
