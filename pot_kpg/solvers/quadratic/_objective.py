"""The objective ``alpha * GW(P) + <P, linear>``, for plans with any marginals.

POT's ``gwloss`` assumes that the marginals are the weights, which is wrong for partial plans.
"""

import numpy as np
from sklearn.utils.extmath import randomized_range_finder

from ...base._indices import slices, spread
from ...base._threads import GLOBAL_STATE
from ...costs._dense import DenseCost
from ...plans._matrix import DensePlan, MatrixPlan

_FACTORISE_FROM = 600  # points, below which finding the rank costs more than it saves


class Quadratic:
    """``GW(P) = sum((C1[i, k] - C2[j, l]) ** 2 * P[i, j] * P[k, l])`` over i, j, k and l."""

    def __init__(self, C1: np.ndarray, C2: np.ndarray, alpha: float, linear: np.ndarray) -> None:
        self.alpha, self.linear, self._lowest = alpha, linear, linear.min()
        # A common shift leaves GW as it is, and the expanded square then cancels least.
        centre = (C1.mean() + C2.mean()) / 2
        self.C1, self.C2 = C1 - centre, C2 - centre
        self._squares = [np.square(C) for C in (self.C1, self.C2)]
        self._symmetric = all(_is_symmetric(C) for C in (self.C1, self.C2))
        self._factors = [_factorise(C) if self._symmetric else None for C in (self.C1, self.C2)]

    def gradient(
        self, plan: MatrixPlan, product: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The gradient of ``alpha * GW`` at the plan, plus the outer `product` if one is given.

        It is linear in the plan, and is found as one matrix product of the least inner size.
        """
        (C1, C2), sent, received = (self.C1, self.C2), plan.sum(1), plan.sum(0)
        plan, parts = plan.compressed(), []
        for A, B in [(C1, C2)] if self._symmetric else [(C1, C2.T), (C1.T, C2)]:
            parts.append(self._through(A, plan, B))
            if product is not None:
                parts.append(((A @ product[0])[:, None], (product[1] @ B)[None]))
        if product is not None:
            sent, received = (
                sent + product[0] * product[1].sum(),
                received + product[1] * product[0].sum(),
            )
        source, target = self._spreads(sent, received)
        lefts, rights = zip(*parts, strict=True)
        left = np.column_stack([*lefts, source, np.ones_like(source)])
        left[:, :-2] *= -4 if self._symmetric else -2
        left *= self.alpha
        return left @ np.vstack([*rights, np.ones_like(target), target])

    def value(self, plan: MatrixPlan, gradient: np.ndarray) -> float:
        return plan.inner(DenseCost(gradient)) / 2 + plan.inner(DenseCost(self.linear))

    def scale(self, plan: MatrixPlan) -> float:
        """The size of the objective's terms, which no shift of the inputs changes."""
        return self._size(plan) + max(
            plan.inner(DenseCost(self.linear)) - self._lowest * plan.sum(), 0
        )

    def distortion(self, plan: np.ndarray, gradient: np.ndarray) -> float:
        """``alpha * GW(plan)``: never negative, and exactly 0 for an isometry."""
        value = float(np.vdot(plan, gradient) / 2)
        i, j = np.nonzero(plan)
        if value > 1e-9 * self._size(DensePlan(plan)) or len(i) > 2 * sum(plan.shape):
            return max(value, 0.0)
        mass = plan[i, j]  # the expansion has cancelled to noise, so add up the squares themselves
        rows = (mass @ (self.C1[k, i] - self.C2[l, j]) ** 2 for k, l in zip(i, j, strict=True))  # noqa: E741
        return self.alpha * float(mass @ np.fromiter(rows, float))

    def structure_gradients(self, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of ``alpha * GW(plan)`` in C1 and C2."""
        p, q = plan.sum(1), plan.sum(0)
        return (
            2 * self.alpha * (self.C1 * np.outer(p, p) - plan @ self.C2 @ plan.T),
            2 * self.alpha * (self.C2 * np.outer(q, q) - plan.T @ self.C1 @ plan),
        )

    def _through(
        self, A: np.ndarray, plan: MatrixPlan, B: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two factors of ``A @ plan @ B``."""
        rows = plan.nonzero_rows()
        first, second = self._factors
        if first and second and len(rows) > min(len(first[1]), len(second[1])):
            return first[0] @ (first[1] @ (plan @ second[0])), second[1]
        return (
            (A, plan @ B) if len(rows) == len(A) else (A.take(rows, axis=1), plan.matrix[rows] @ B)
        )

    def _spreads(self, *marginals: np.ndarray) -> list[np.ndarray]:
        sides = zip(self._squares, marginals, strict=True)
        return [2 * (S @ p) if self._symmetric else S @ p + p @ S for S, p in sides]

    def _size(self, plan: MatrixPlan) -> float:
        sent, received = plan.sum(1), plan.sum(0)
        source, target = self._spreads(sent, received)
        return self.alpha * float(sent @ source + received @ target) / 2


def _is_symmetric(C: np.ndarray) -> bool:
    noise = 1e-14 * max(C.max(), -C.min())
    strips = (C[rows, rows.start :] - C[rows.start :, rows].T for rows in slices(len(C), 64))
    return all(np.abs(strip).max() <= noise for strip in strips)


def _factorise(C: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """``C = Q @ B`` to rounding, if C is large and of low rank, as squared distances often are."""
    if len(C) < _FACTORISE_FROM:
        return None
    seen = spread(len(C), min(len(C) // 8, 400))
    rank = np.linalg.matrix_rank(C[np.ix_(seen, seen)], hermitian=True)
    if rank > len(seen) - 8:
        return None
    with GLOBAL_STATE:
        Q = randomized_range_finder(C, size=rank + 8, n_iter=0, random_state=0)
    probes = C @ np.random.default_rng(0).normal(size=(len(C), 4))
    if np.linalg.norm(probes - Q @ (Q.T @ probes)) > 1e-13 * np.linalg.norm(probes):
        return None
    return Q, Q.T @ C
