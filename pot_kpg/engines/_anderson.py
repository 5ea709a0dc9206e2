"""Anderson acceleration of the Sinkhorn iteration."""

from collections import deque

import numpy as np

from ._kernel import Kernel, Sweep

_DEPTH = 12
_MAX_LEAP = 30.0  # in log-scalings


class Anderson:
    """Mixes the last iterates so that their residuals cancel, unless that lowers the dual."""

    def __init__(self) -> None:
        self._past: deque[Sweep] = deque(maxlen=_DEPTH)

    def forget(self) -> None:
        self._past.clear()

    def step(self, kernel: Kernel, now: Sweep) -> Sweep:
        plain = now.columns.scaling
        if self._past:
            weight = np.sqrt(now.columns.marginal)
            changes = np.array([weight * (now.residual - old.residual) for old in self._past])
            norms = np.linalg.norm(changes, axis=1) + 1e-300
            changes /= norms[:, None]
            gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
            mix = np.linalg.solve(gram, changes @ (weight * now.residual)) / norms
            leap = -mix @ np.array([plain - old.columns.scaling for old in self._past])
            trial = kernel.sweep(plain + leap / max(1, np.abs(leap).max() / _MAX_LEAP))
            if trial.value >= now.value - now.noise:
                self._past.append(now)
                return trial
            self.forget()
        self._past.append(now)
        return kernel.sweep(plain)
