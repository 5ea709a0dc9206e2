"""The objective ``alpha * GW(P) + <P, linear>``, for plans with any marginals.

POT's ``gwloss`` assumes that the marginals are the weights, which is wrong for partial plans.
"""

from typing import Any

import numpy as np

from ...base._devices import device_of, fetch, namespace
from ...base._indices import slices, spread
from ...costs._cost import Cost
from ...costs._dense import whole_cost
from ...costs._factored import FactoredCost
from ...plans._matrix import MatrixPlan, plan_of

_FACTORISE_FROM = 600  # points, below which finding the rank costs more than it saves


class Quadratic:
    """``GW(P) = sum((C1[i, k] - C2[j, l]) ** 2 * P[i, j] * P[k, l])`` over i, j, k and l.

    Its matrices and the plans are on one device.
    """

    def __init__(self, C1: Cost, C2: Cost, alpha: float, linear: Cost) -> None:
        self.device, self.alpha = linear.device, alpha
        self.linear, self._lowest = linear, float(linear.toarray().min())
        first, second = (self.device.put(C.on(self.device).toarray(), np.float64) for C in (C1, C2))
        # A common shift leaves GW as it is, and the expanded square then cancels least.
        centre = (first.mean() + second.mean()) / 2
        self.C1, self.C2 = first - centre, second - centre
        self._squares = [C * C for C in (self.C1, self.C2)]
        self._factors: list[tuple[np.ndarray, np.ndarray] | None]
        if isinstance(C1, FactoredCost) and isinstance(C2, FactoredCost):  # of squared distances
            shifted = (C.affine(shift=-centre) for C in (C1, C2))
            self._symmetric, self._factors = True, [(C.left, C.right.T) for C in shifted]
        else:
            self._symmetric = all(map(_is_symmetric, (self.C1, self.C2)))
            self._factors = [_factorise(C) if self._symmetric else None for C in (self.C1, self.C2)]

    def gradient(self, plan: Any, product: tuple[np.ndarray, np.ndarray] | None = None) -> Cost:
        """The gradient of ``alpha * GW`` at the plan, plus the outer `product` if one is given.

        It is linear in the plan, and is found as one matrix product of the least inner size.
        """
        (C1, C2), sent, received = (self.C1, self.C2), plan.sum(1), plan.sum(0)
        plan, parts, xp, put = plan.compressed(), [], self.device.xp, self.device.put
        for A, B in [(C1, C2)] if self._symmetric else [(C1, C2.T), (C1.T, C2)]:
            parts.append(self._through(A, plan, B))
            if product is not None:
                parts.append(((A @ put(product[0]))[:, None], (put(product[1]) @ B)[None]))
        if product is not None:
            sent, received = (
                sent + product[0] * product[1].sum(),
                received + product[1] * product[0].sum(),
            )
        source, target = self._spreads(sent, received)
        lefts, rights = zip(*parts, strict=True)
        left = xp.column_stack([*lefts, source, xp.ones_like(source)])
        left[:, :-2] *= -4 if self._symmetric else -2
        left *= self.alpha
        return whole_cost(left @ xp.vstack([*rights, xp.ones_like(target), target]))

    def scale(self, plan: MatrixPlan, linear: float) -> float:
        """The size of the objective's terms, which no shift of the inputs changes."""
        return self._size(plan) + max(linear - self._lowest * plan.sum(), 0)

    def distortion(self, plan: np.ndarray, value: float) -> float:
        """``alpha * GW(plan)`` from its rounded value: never negative, and 0 for an isometry."""
        xp = self.device.xp
        if value > 1e-9 * self._size(plan_of(plan)) or xp.count_nonzero(plan) > 2 * sum(plan.shape):
            return max(value, 0.0)
        i, j = xp.where(plan != 0)
        mass = plan[i, j]  # the expansion has cancelled to noise, so add up the squares themselves
        rows = (mass @ (self.C1[k, i] - self.C2[l, j]) ** 2 for k, l in zip(i, j, strict=True))  # noqa: E741
        return self.alpha * float(fetch(mass) @ np.fromiter(map(float, rows), float))

    def structure_gradients(self, plan: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of ``alpha * GW(plan)`` in C1 and C2."""
        p, q = plan.sum(1), plan.sum(0)
        return (
            2 * self.alpha * (self.C1 * (p[:, None] * p) - plan @ self.C2 @ plan.T),
            2 * self.alpha * (self.C2 * (q[:, None] * q) - plan.T @ self.C1 @ plan),
        )

    def _through(
        self, A: np.ndarray, plan: MatrixPlan, B: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two factors of ``A @ plan @ B``."""
        rows = plan.nonzero_rows()
        first, second = self._factors
        if first and second and len(rows) > min(len(first[1]), len(second[1])):
            if len(first[1]) < len(second[1]):
                return first[0], ((plan.T @ first[1].T).T @ second[0]) @ second[1]
            return first[0] @ (first[1] @ (plan @ second[0])), second[1]
        return (A, plan @ B) if len(rows) == len(A) else (A[:, rows], plan.matrix[rows] @ B)

    def _spreads(self, *marginals: np.ndarray) -> list[np.ndarray]:
        sides = zip(self._squares, map(self.device.put, marginals), strict=True)
        return [2 * (S @ p) if self._symmetric else S @ p + p @ S for S, p in sides]

    def _size(self, plan: MatrixPlan) -> float:
        sent, received = plan.sum(1), plan.sum(0)
        source, target = map(fetch, self._spreads(sent, received))
        return self.alpha * float(sent @ source + received @ target) / 2


def _is_symmetric(C: np.ndarray) -> bool:
    noise, height = 1e-14 * max(C.max(), -C.min()), max(64, device_of(C).block // len(C))
    strips = (C[rows, rows.start :] - C[rows.start :, rows].T for rows in slices(len(C), height))
    return all(abs(strip).max() <= noise for strip in strips)


def _factorise(C: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """``C = Q @ B`` to rounding, if C is large and of low rank, as squared distances often are."""
    if len(C) < _FACTORISE_FROM:
        return None
    seen = spread(len(C), min(len(C) // 8, 400))
    linalg, put = namespace(C).linalg, device_of(C).put
    rank = int(linalg.matrix_rank(C[seen][:, seen], hermitian=True))
    if rank > len(seen) - 8:
        return None
    images = C @ put(np.random.default_rng(0).normal(size=(len(C), rank + 12)))
    Q, probes = linalg.qr(images[:, 4:])[0], images[:, :4]
    if linalg.norm(probes - Q @ (Q.T @ probes)) > 1e-13 * linalg.norm(probes):
        return None
    return Q, Q.T @ C
