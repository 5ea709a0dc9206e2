"""Anderson acceleration of the Sinkhorn iteration."""

from typing import Any

import numpy as np

from ...base._devices import HOST, add_to_diagonal, fetch, solve_system
from ._kernel import Kernel, Sweep

_DEPTH = 32  # iterates: more converge faster, and cost their square
_MAX_LEAP = 30.0  # in log-scalings
_STRIDE = 5  # iterations between two waits for a device: more run on further past the goal


class Anderson:
    """Mixes the last iterates so that their residuals cancel, unless that lowers the dual."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._device = kernel, kernel.device
        self._residuals, self._images = self._device.zeros((2, _DEPTH, kernel.cost.shape[1]))
        self._known = self._device.zeros((_DEPTH,))  # 1 where a slot holds an iterate
        self._count = 0
        self._must_wait = self._device == HOST

    def forget(self) -> None:
        self._count = 0

    def rebase(self, start: np.ndarray) -> None:
        """Follow a kernel that has taken the log-scaling `start` into its base potentials."""
        self._images -= self._device.put(start)

    def advance(self, now: Sweep, goal: float, most: int) -> tuple[Sweep, list[float]]:
        """One iteration, or on a device a few. Gives the last, and the error after each."""
        if not self._must_wait:
            last, errors = self._run_ahead(now, goal, min(most, _STRIDE))
            if np.isfinite(errors).all():
                return last, errors
            self._must_wait = True  # some sums underflow, and the host must pick them out
            self.forget()
        there = now.on(self._device)
        following = self._kernel.sweep(fetch(self._trial(there))) if self._count else None
        if following is None or not _gains(now, following):
            self.forget()
            following = self._kernel.sweep(now.columns.scaling)
        self._remember(there)
        return following, [following.err]

    def _run_ahead(self, now: Sweep, goal: float, steps: int) -> tuple[Sweep, list[float]]:
        """The same with no decision on the host. After a step that is undone comes a plain one."""
        now, errors = now.on(self._device), []
        for _ in range(steps):
            plain = self._known[: self._count].sum() == 0
            trial = self._kernel.sweep(self._trial(now))
            kept, reached = _gains(now, trial) | plain, now.err <= goal
            self._remember(now)
            self._known *= kept | reached
            now = trial.or_else(now, kept & ~reached)
            errors.append(now.err)
        now, errors = now.fetched(errors)
        return now, errors[: 1 + sum(not err <= goal for err in errors)]

    def _remember(self, now: Sweep) -> None:
        slot = self._count % _DEPTH
        self._residuals[slot], self._images[slot] = now.residual, now.columns.scaling
        self._known[slot : slot + 1] = 1
        self._count += 1

    def _trial(self, now: Sweep) -> Any:
        xp, used, image = self._device.xp, slice(self._count), now.columns.scaling
        if not self._count:
            return image
        residual, weight = now.residual, xp.sqrt(now.columns.marginal)
        changes = (residual - self._residuals[used]) * weight
        gram, known = changes @ changes.T, self._known[used]
        scales = known / (xp.sqrt(gram.diagonal()) + 1e-150)
        gram = gram * scales * scales[:, None]
        add_to_diagonal(gram, 1e-10)
        mix = solve_system(gram, changes @ (weight * residual) * scales) * scales
        leap = mix @ (self._images[used] - image)
        return image + leap / (abs(leap).max() / _MAX_LEAP).clip(min=1)


def _gains(now: Sweep, following: Sweep) -> Any:
    return following.value >= now.value - now.noise
