"""Minimises a quadratic over the convex hull of a few plans (Wolfe's minor cycles).

Plain Frank-Wolfe zigzags without end when the minimum lies inside a face of the polytope. Weighing
all of its vertices again after each step ends that.
"""

import numpy as np
import scipy.sparse
from ot.optim import solve_1d_linesearch_quad

from ...plans._matrix import DensePlan
from ._objective import Quadratic


class Hull:
    def __init__(self, objective: Quadratic, plan: np.ndarray) -> None:
        self._objective, self._shape = objective, plan.shape
        self._plans = scipy.sparse.csr_array((0, plan.size))
        self._gram, self._linear, self._weights = np.zeros((0, 0)), np.zeros(0), np.ones(1)
        self._append(plan)

    def extend(self, vertex: np.ndarray) -> np.ndarray:
        """Take in a vertex, and return a local minimum that is no worse than the last one."""
        self._append(vertex)
        weights = np.append(self._weights, 0)
        towards = np.append(-self._weights, 1)
        slope = (self._gram @ weights + self._linear) @ towards
        weights += solve_1d_linesearch_quad(towards @ self._gram @ towards / 2, slope) * towards
        self._keep(weights)
        while len(self._weights) > 1 and self._drop_one():
            pass
        return (self._weights @ self._plans).reshape(self._shape)

    def _append(self, plan: np.ndarray) -> None:
        row = scipy.sparse.csr_array(plan.reshape(1, -1))
        self._plans = scipy.sparse.vstack([self._plans, row], format="csr")
        self._gram = np.pad(self._gram, (0, 1))
        self._gram[-1] = self._gram[:, -1] = (
            self._plans @ self._objective.gradient(DensePlan(plan)).ravel()
        )
        self._linear = np.append(self._linear, np.vdot(plan, self._objective.linear))

    def _drop_one(self) -> bool:
        """Head for the minimum of the affine hull. True if a weight reached 0 on the way."""
        gram, weights = self._gram, self._weights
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
            self._plans, self._linear = self._plans[kept], self._linear[kept]
            self._gram = self._gram[np.ix_(kept, kept)]
        self._weights = weights[kept] / weights[kept].sum()
