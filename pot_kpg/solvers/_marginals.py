"""What each model asks of one marginal, as the half-step of a Sinkhorn iteration.

A kernel holds base potentials, and a half-step finds the log-scaling on top of them that is best
for given sums of the kernel. This is the scaling algorithm of Chizat, Peyré, Schmitzer and
Vialard (2018); balanced, unbalanced and partial transport differ only in this step.
It takes no decision on the host, so that it runs on a device without a wait.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import kl_div

from ..base._devices import Device, log_tail_sums, namespace, running_sums


class Response(NamedTuple):
    scaling: Any  # in logs
    marginal: Any  # that the scaling gives
    slope: Any  # of -scaling in the log-sums; 0 on the points that share one potential
    value: Any  # this side's part of the dual objective over reg, up to a constant


@dataclass(frozen=True)
class Marginal(ABC):
    """What one side of a plan must meet. The defaults suit a side whose points act alone."""

    weights: np.ndarray

    coupled: ClassVar[bool] = False  # whether a point's response depends on the others' sums

    @abstractmethod
    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response: ...

    def on(self, device: Device) -> "Marginal":
        """A copy that responds to the tensors of a device."""
        arrays = {k: x for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, **{name: device.put(array) for name, array in arrays.items()})

    def violation(self, marginal: np.ndarray) -> float:
        return 0.0

    @property
    def penalty(self) -> float:
        """The strength of the KL penalty; 0 for a constraint."""
        return 0.0

    def duality_gap(self, marginal: np.ndarray, potential: np.ndarray) -> float:
        """This side's part of the gap of a feasible plan."""
        return 0.0

    def correction(self, marginal: np.ndarray) -> np.ndarray:
        """The factors that make a nearly feasible marginal feasible."""
        return np.ones_like(marginal)

    def evenly_spread(self) -> np.ndarray:
        """The marginal that moves the same share of each point that is free to choose."""
        return self.weights

    @property
    def set_apart(self) -> np.ndarray:
        """The points whose constraint is stricter than that of the others."""
        return np.zeros(len(self.weights), bool)

    def merged(self, weights: np.ndarray, first: np.ndarray) -> "Marginal":
        """The same for cells of points, given their weights and a point of each."""
        return replace(self, weights=weights)

    def with_dummy(self) -> tuple[np.ndarray, list[float]]:
        """The weights, and the mass of the dummy partner that this side needs, if any."""
        return self.weights, []


@dataclass(frozen=True)
class Fixed(Marginal):
    """The marginal equals the weights."""

    def correction(self, marginal: np.ndarray) -> np.ndarray:
        return self.weights / np.maximum(marginal, 1e-300)

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        xp = namespace(log_sums)
        scaling = xp.log(self.weights) - log_sums
        return Response(scaling, self.weights, xp.ones_like(scaling), self.weights @ scaling)

    def violation(self, marginal: np.ndarray) -> float:
        return float(np.abs(marginal - self.weights).sum())


@dataclass(frozen=True)
class Penalised(Marginal):
    """The marginal pays ``strength * KL(marginal | weights)``.

    The weights are also this side's factor of the entropy's reference measure, as in POT.
    """

    strength: float

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        xp, ratio = namespace(log_sums), reg / self.strength
        log_wanted = (1 + ratio) * xp.log(self.weights) - base / self.strength
        scaling = (log_wanted - log_sums) / (1 + ratio)
        log_marginal = log_sums + scaling
        # wanted - marginal, without cancellation and without 0 * inf
        change = -xp.expm1(-ratio * abs(scaling)) * xp.sign(scaling)
        value = xp.exp(xp.maximum(log_wanted, log_marginal)) @ change / ratio
        slope = xp.full_like(scaling, 1 / (1 + ratio))
        return Response(scaling, xp.exp(log_marginal), slope, value)

    @property
    def penalty(self) -> float:
        return self.strength

    def duality_gap(self, marginal: np.ndarray, potential: np.ndarray) -> float:
        wanted = np.maximum(self.weights * np.exp(-potential / self.strength), 1e-300)
        return self.strength * kl_divergence(marginal, wanted)


@dataclass(frozen=True)
class Capped(Marginal):
    """The marginal sums to `mass`, stays within the weights, and equals them where `forced`.

    `mass` lies strictly between the forced weights' total and that of all weights.
    """

    forced: np.ndarray
    mass: float

    coupled = True

    def evenly_spread(self) -> np.ndarray:
        share = (self.mass - self.weights[self.forced].sum()) / self.weights[~self.forced].sum()
        return self.weights * np.where(self.forced, 1, share)

    @property
    def set_apart(self) -> np.ndarray:
        return self.forced

    def merged(self, weights: np.ndarray, first: np.ndarray) -> "Capped":
        return Capped(weights, self.forced[first], self.mass)

    def with_dummy(self) -> tuple[np.ndarray, list[float]]:
        # Weight far beyond the moved mass is never used, and would drown that mass in rounding.
        weights = np.minimum(self.weights, 2 * self.mass)
        return weights, [weights.sum() - self.mass]

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        # Points below their cap share one potential. It rises until the mass is met.
        xp, forced = namespace(log_sums), self.forced
        depth = (xp.where(forced, -np.inf, base).max() - base) / reg
        full = xp.log(self.weights) - log_sums
        fills_at = xp.where(forced, -np.inf, full - depth)
        order, ranks = fills_at.argsort(), xp.ones_like(forced).cumsum(0)
        caps = (self.weights * ~forced)[order]
        left = self.mass - (self.weights * forced).sum() - (running_sums(caps) - caps)
        possible = (left > 0) & ~forced[order]
        levels = xp.log(xp.where(possible, left, 1.0)) - log_tail_sums((log_sums + depth)[order])
        fits = possible & (levels <= fills_at[order])
        first_below = xp.where(fits, ranks, (ranks * possible).max()).min()
        level, below = xp.where(ranks == first_below, levels, 0.0).sum(), xp.empty_like(forced)
        below[order] = ranks >= first_below
        scaling, slope = xp.where(below, level + depth, full), xp.ones_like(full) * ~below
        marginal = xp.where(below, xp.exp(scaling + log_sums), self.weights)
        value = marginal @ scaling + (self.weights - marginal) @ depth
        return Response(scaling, marginal, slope, value)

    def violation(self, marginal: np.ndarray) -> float:
        excess = marginal - self.weights
        astray = np.where(self.forced, np.abs(excess), np.maximum(excess, 0))
        return float(max(astray.sum(), abs(marginal.sum() - self.mass)))


@dataclass(frozen=True)
class AtMost(Marginal):
    """The marginal stays within the weights. Mass moves only where its cost is below 0."""

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        xp = namespace(log_sums)
        full = xp.log(self.weights) - log_sums
        scaling = xp.minimum(full, -base / reg)  # the potential is at most 0
        slope = xp.ones_like(full) * (scaling == full)
        return Response(scaling, xp.exp(scaling + log_sums), slope, self.weights @ scaling)

    def violation(self, marginal: np.ndarray) -> float:
        return float(np.maximum(marginal - self.weights, 0).sum())


def kl_divergence(x: np.ndarray, weights: np.ndarray) -> float:
    """``sum(x log(x / weights) - x + weights)``, accurate also where the two nearly agree."""
    terms = kl_div(x, weights)
    near = np.abs(x - weights) < 1e-4 * weights
    step = (x[near] - weights[near]) / weights[near]
    terms[near] = weights[near] * step**2 * (1 / 2 - step / 6 + step**2 / 12)
    return float(terms.sum())
