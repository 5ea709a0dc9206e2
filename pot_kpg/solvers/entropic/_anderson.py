"""Anderson acceleration of the Sinkhorn iteration."""

import numpy as np

from ._kernel import Kernel, Sweep

_DEPTH = 32  # iterates: more converge faster, and cost their square
_MAX_LEAP = 30.0  # in log-scalings


class Anderson:
    """Mixes the last iterates so that their residuals cancel, unless that lowers the dual."""

    def __init__(self, size: int) -> None:
        self._residuals, self._images = np.empty((2, _DEPTH, size))
        self._count = 0

    def forget(self) -> None:
        self._count = 0

    def step(self, kernel: Kernel, now: Sweep) -> Sweep:
        image, residual = now.columns.scaling, now.residual
        following = kernel.sweep(image + self._leap(now)) if self._count else None
        if following is None or not following.value >= now.value - now.noise:
            self.forget()
            following = kernel.sweep(image)
        slot = self._count % _DEPTH
        self._residuals[slot], self._images[slot] = residual, image
        self._count += 1
        return following

    def _leap(self, now: Sweep) -> np.ndarray:
        residual, weight = now.residual, np.sqrt(now.columns.marginal)
        changes = (residual - self._residuals[: self._count]) * weight
        gram = changes @ changes.T
        norms = np.sqrt(gram.diagonal()) + 1e-150
        gram = gram / norms / norms[:, None] + 1e-10 * np.eye(len(gram))
        mix = np.linalg.solve(gram, changes @ (weight * residual) / norms) / norms
        leap = mix @ (self._images[: self._count] - now.columns.scaling)
        return leap / max(1, np.abs(leap).max() / _MAX_LEAP)
