"""Minimises a quadratic over the convex hull of a few plans (Wolfe's minor cycles).

Plain Frank-Wolfe zigzags without end when the minimum lies inside a face of the polytope. Weighing
all of its vertices again after each step ends that.
"""

from typing import Any

import numpy as np
from ot.optim import solve_1d_linesearch_quad


class Hull:
    """It knows a plan by its linear term, and its inner products with the gradients at others.

    `members` stand for the plans, in any form, and `weights` give the minimum.
    """

    def __init__(self, member: Any, product: float, linear: float) -> None:
        self.members, self.weights = [member], np.ones(1)
        self._gram, self._linear = np.array([[product]]), np.array([linear])

    def extend(self, vertex: Any, products: np.ndarray, linear: float) -> None:
        """Take in a vertex, and find a local minimum that is no worse than the last one.

        `products` are those with each member, and then with itself.
        """
        self.members.append(vertex)
        self._gram, self._linear = np.pad(self._gram, (0, 1)), np.append(self._linear, linear)
        self._gram[-1] = self._gram[:, -1] = products
        weights = np.append(self.weights, 0)
        towards = np.append(-self.weights, 1)
        slope = (self._gram @ weights + self._linear) @ towards
        weights += solve_1d_linesearch_quad(towards @ self._gram @ towards / 2, slope) * towards
        self._keep(weights)
        while len(self.weights) > 1 and self._drop_one():
            pass

    def _drop_one(self) -> bool:
        """Head for the minimum of the affine hull. True if a weight reached 0 on the way."""
        gram, weights = self._gram, self.weights
        gradient = gram @ weights + self._linear
        slope = gradient[1:] - gradient[0]
        curvature = gram[1:, 1:] - gram[1:, :1] - gram[:1, 1:] + gram[0, 0]
        try:
            np.linalg.cholesky(curvature)
            step, reach = -np.linalg.solve(curvature, slope), 1.0
        except np.linalg.LinAlgError:  # no minimum: follow the lowest curvature downhill
            step, reach = np.linalg.eigh(curvature)[1][:, 0], np.inf
            step *= -1 if step @ slope > 0 else 1
        step = np.append(-step.sum(), step)
        room = np.divide(weights, -step, out=np.full_like(weights, np.inf), where=step < 0)
        blocked = room.min() <= reach
        weights = weights + min(room.min(), reach) * step
        if blocked:
            weights[room.argmin()] = 0
        self._keep(weights)
        return bool(blocked)

    def _keep(self, weights: np.ndarray) -> None:
        kept = np.flatnonzero(weights > 0)
        if len(kept) < len(weights):
            self.members, self._linear = [self.members[k] for k in kept], self._linear[kept]
            self._gram = self._gram[np.ix_(kept, kept)]
        self.weights = weights[kept] / weights[kept].sum()
