"""The objective ``alpha * GW(P) + <P, linear>``, for plans with any marginals.

POT's ``gwloss`` assumes that the marginals are the weights, which is wrong for partial plans.
"""

import numpy as np
import scipy.sparse


class Quadratic:
    """``GW(P) = sum((C1[i, k] - C2[j, l]) ** 2 * P[i, j] * P[k, l])`` over i, j, k and l."""

    def __init__(self, C1: np.ndarray, C2: np.ndarray, alpha: float, linear: np.ndarray) -> None:
        self.alpha, self.linear, self._lowest = alpha, linear, linear.min()
        # A common shift leaves GW as it is, and the expanded square then cancels least.
        centre = (C1.mean() + C2.mean()) / 2
        self._C1, self._C2 = C1 - centre, C2 - centre
        self._squares = [np.square(C) for C in (self._C1, self._C2)]
        self._symmetric = all(_is_symmetric(C) for C in (self._C1, self._C2))
        first = _factorise(self._C1) if self._symmetric else None
        second = _factorise(self._C2) if first else None
        self._factors = (first, second) if first and second else None

    def bend(self, plan: np.ndarray) -> np.ndarray:
        """The gradient of ``alpha * GW``. It is linear in the plan."""
        C1, C2, moved = self._C1, self._C2, _compress(plan)
        if self._factors:
            (Q1, B1), (Q2, B2) = self._factors
            gradient = Q1 @ ((-4 * self.alpha * B1 @ (moved @ Q2)) @ B2)
        elif self._symmetric:
            gradient = C1 @ (moved @ C2)
            gradient *= -4 * self.alpha
        else:
            gradient = -2 * self.alpha * (C1 @ (moved @ C2.T) + C1.T @ (moved @ C2))
        source, target = self._spreads(plan)
        gradient += self.alpha * source[:, None]
        gradient += self.alpha * target
        return gradient

    def value(self, plan: np.ndarray, bend: np.ndarray) -> float:
        return float(np.vdot(plan, bend) / 2 + np.vdot(plan, self.linear))

    def scale(self, plan: np.ndarray) -> float:
        """The size of the objective's terms, which no shift of the inputs changes."""
        return float(self._size(plan) + np.vdot(plan, self.linear - self._lowest))

    def distortion(self, plan: np.ndarray, bend: np.ndarray) -> float:
        """``alpha * GW(plan)``: never negative, and exactly 0 for an isometry."""
        value = float(np.vdot(plan, bend) / 2)
        i, j = np.nonzero(plan)
        if value > 1e-9 * self._size(plan) or len(i) > 2 * sum(plan.shape):
            return max(value, 0.0)
        mass = plan[i, j]  # the expansion has cancelled to noise, so add up the squares themselves
        rows = (mass @ (self._C1[k, i] - self._C2[l, j]) ** 2 for k, l in zip(i, j, strict=True))  # noqa: E741
        return self.alpha * float(mass @ np.fromiter(rows, float))

    def structure_gradients(self, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of ``alpha * GW(plan)`` in C1 and C2."""
        p, q = plan.sum(1), plan.sum(0)
        return (
            2 * self.alpha * (self._C1 * np.outer(p, p) - plan @ self._C2 @ plan.T),
            2 * self.alpha * (self._C2 * np.outer(q, q) - plan.T @ self._C1 @ plan),
        )

    def _spreads(self, plan: np.ndarray) -> list[np.ndarray]:
        marginals = plan.sum(1), plan.sum(0)
        return [S @ p + p @ S for S, p in zip(self._squares, marginals, strict=True)]

    def _size(self, plan: np.ndarray) -> float:
        source, target = self._spreads(plan)
        return self.alpha * float(plan.sum(1) @ source + plan.sum(0) @ target) / 2


def _is_symmetric(C: np.ndarray) -> bool:
    return bool(np.abs(C - C.T).max() <= 1e-14 * np.abs(C).max())


def _factorise(C: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """``C = Q @ B`` to rounding, if C is large and of low rank, as squared distances often are."""
    if len(C) < 600:
        return None
    sketch = C @ np.random.default_rng(0).normal(size=(len(C), len(C) // 10))
    Q, probes = np.linalg.qr(sketch[:, 4:])[0], sketch[:, :4]
    if np.linalg.norm(probes - Q @ (Q.T @ probes)) > 1e-13 * np.linalg.norm(probes):
        return None
    return Q, Q.T @ C


def _compress(plan: np.ndarray) -> np.ndarray | scipy.sparse.csr_array:
    sparse = plan.size > 10_000 and np.count_nonzero(plan) < 0.02 * plan.size
    return scipy.sparse.csr_array(plan) if sparse else plan
