"""What each model asks of one marginal, as the half-step of a Sinkhorn iteration.

A kernel holds base potentials, and a half-step finds the log-scaling on top of them that is best
for given sums of the kernel. This is the scaling algorithm of Chizat, Peyré, Schmitzer and
Vialard (2018); balanced, unbalanced and partial transport differ only in this step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div


class Response(NamedTuple):
    scaling: np.ndarray  # in logs
    marginal: np.ndarray  # that the scaling gives
    slope: np.ndarray  # of -scaling in the log-sums; 0 on the points that share one potential
    value: float  # this side's part of the dual objective over reg, up to a constant


@dataclass(frozen=True)
class Fixed:
    """The marginal equals the weights."""

    weights: np.ndarray

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        scaling = np.log(self.weights) - log_sums
        return Response(scaling, self.weights, np.ones_like(scaling), self.weights @ scaling)

    def violation(self, marginal: np.ndarray) -> float:
        return float(np.abs(marginal - self.weights).sum())


@dataclass(frozen=True)
class Penalised:
    """The marginal pays ``strength * KL(marginal | weights)``.

    The weights are also this side's factor of the entropy's reference measure, as in POT.
    """

    weights: np.ndarray
    strength: float

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        ratio = reg / self.strength
        log_wanted = (1 + ratio) * np.log(self.weights) - base / self.strength
        scaling = (log_wanted - log_sums) / (1 + ratio)
        log_marginal = log_sums + scaling
        # wanted - marginal, without cancellation and without 0 * inf
        change = -np.expm1(-ratio * np.abs(scaling)) * np.sign(scaling)
        value = np.exp(np.maximum(log_wanted, log_marginal)) @ change / ratio
        slope = np.full_like(scaling, 1 / (1 + ratio))
        return Response(scaling, np.exp(log_marginal), slope, value)

    def violation(self, marginal: np.ndarray) -> float:
        return 0.0


@dataclass(frozen=True)
class Capped:
    """The marginal sums to `mass`, stays within the weights, and equals them where `forced`.

    `mass` lies strictly between the forced weights' total and that of all weights.
    """

    weights: np.ndarray
    forced: np.ndarray
    mass: float

    def respond(self, log_sums: np.ndarray, base: np.ndarray, reg: float) -> Response:
        # Points below their cap share one potential. It rises until the mass is met.
        free = np.flatnonzero(~self.forced)
        depth = (base[free].max() - base) / reg
        full = np.log(self.weights) - log_sums
        order = free[np.argsort((full - depth)[free])]
        caps = self.weights[order]
        left = self.mass - self.weights[self.forced].sum() - (np.cumsum(caps) - caps)
        log_rest = np.logaddexp.accumulate((log_sums + depth)[order[::-1]])[::-1]
        levels = np.log(left[left > 0]) - log_rest[left > 0]
        fits = levels <= (full - depth)[order[: len(levels)]]
        n_full = int(fits.argmax()) if fits.any() else len(levels) - 1
        below = order[n_full:]
        scaling, slope, marginal = full, np.ones_like(full), self.weights.copy()
        scaling[below], slope[below] = levels[n_full] + depth[below], 0
        marginal[below] = np.exp(scaling[below] + log_sums[below])
        value = marginal @ scaling + (self.weights - marginal) @ depth
        return Response(scaling, marginal, slope, value)

    def violation(self, marginal: np.ndarray) -> float:
        excess = marginal - self.weights
        astray = np.where(self.forced, np.abs(excess), np.maximum(excess, 0))
        return float(max(astray.sum(), abs(marginal.sum() - self.mass)))


Marginal = Fixed | Penalised | Capped


def kl_divergence(x: np.ndarray, weights: np.ndarray) -> float:
    """``sum(x log(x / weights) - x + weights)``, accurate also where the two nearly agree."""
    terms = kl_div(x, weights)
    near = np.abs(x - weights) < 1e-4 * weights
    step = (x[near] - weights[near]) / weights[near]
    terms[near] = weights[near] * step**2 * (1 / 2 - step / 6 + step**2 / 12)
    return float(terms.sum())
