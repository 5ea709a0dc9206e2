"""The fine cost between two tables of points: canonical correlation analysis under the plan."""

from collections.abc import Sequence

import numpy as np

from ...costs._factored import FactoredCost
from ...geometry._components import Components
from ...geometry._scaling import unit_rows
from .._transport import RoundPlan
from ._guides import Anchors, Fit, half_squares, on_sphere

_AXIS_POWER = 0.75  # of an axis's correlation: trusting aligned axes against learning new ones
_ANCHOR_SHARE, _ANCHOR_ROUNDS = 0.2, 10  # the evidence's weight beside the plan, and how it fades
_MOMENTUM_BELOW = 0.9  # the correlation up to which the alignment's last change is made again
_MOST_CORRELATION = 0.99  # that an axis is credited with, or one would outweigh all others
_SINGLE_FROM = 9  # axes; in fewer, neighbours are closer than float32 resolves


def canonical_cost(
    sides: Sequence[Components],
    anchors: Anchors,
    plan: RoundPlan,
    rank: int,
    step: int | None,
    before: np.ndarray | None,
    fit: Fit,
) -> tuple[FactoredCost, np.ndarray, float]:
    """The cost, the alignment, and the mean canonical correlation of `rank` components.

    `step` counts the rounds of the search at the first rank, and is None after it. `before` is the
    last round's alignment.
    """
    fitted = np.ones(len(sides[0].nodes))
    fitted[fit.held_out] = 0
    mass = plan.marginals[0] * fitted
    weights = mass, plan.T @ fitted if len(fit.held_out) else plan.marginals[1]
    A, B = (_whitened_under(s.whitened(rank), w) for s, w in zip(sides, weights, strict=True))
    if not fit.by_likelihood:  # where it would spread the noisy axes' noise over the others
        A, B = _drawn_in(A), _drawn_in(B)
    images = plan @ B * fitted[:, None]
    total = mass.sum()
    images /= total
    cross = A.T @ images
    merit = float(np.linalg.svd(cross, compute_uv=False).mean())
    if step is not None and step < _ANCHOR_ROUNDS:
        x, y = (unit_rows(W.T @ Z) for W, Z in zip(anchors.weights, (A, B), strict=True))
        strength = np.linalg.norm(images, axis=1).sum() * np.sqrt(A.shape[1]) / len(x)
        cross += _ANCHOR_SHARE * (1 - step / _ANCHOR_ROUNDS) * (1 - merit) * strength * x.T @ y
    alignment = cross / (np.linalg.norm(cross) or 1)
    if step is not None and step > 1 and merit < _MOMENTUM_BELOW:
        cross += np.linalg.norm(cross) * (alignment - before)
    _, s, Vt = np.linalg.svd(cross, full_matrices=False)
    s = s.clip(0.01 * s[0] + 1e-12)
    # Each row is predicted without its own term, or it would only confirm its last partner. The
    # search keeps that term, which lets right guesses settle sooner.
    lengths = (A * A).sum(1, keepdims=True) * (step is None)
    leverage = np.minimum(lengths * mass[:, None] / total, 0.9)
    scales = s**_AXIS_POWER
    if fit.by_likelihood:
        scales = scales / np.sqrt(1 - np.minimum(s / max(s[0], 1), _MOST_CORRELATION) ** 2)
    x = (A @ cross - lengths * images) / (1 - leverage) @ Vt.T * (scales / s)
    y = B @ Vt.T * scales
    dtype = np.float32 if len(s) >= _SINGLE_FROM else np.float64
    x, y = (on_sphere(z, w).astype(dtype) for z, w in zip((x, y), plan.marginals, strict=True))
    return half_squares(x, y), alignment, merit


def _whitened_under(Z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Z with mean 0 and unit covariance under the weights, so that a part matches its whole."""
    weights = weights / weights.sum()
    Z = Z - weights @ Z
    variances, V = np.linalg.eigh((Z.T * weights) @ Z)
    return Z @ (V / np.sqrt(variances.clip(1e-6)) @ V.T)


def _drawn_in(Z: np.ndarray) -> np.ndarray:
    """Whitened rows with more even lengths, so that a few far ones do not decide the fit."""
    return Z * np.sqrt((Z.shape[1] + 4) / ((Z * Z).sum(1, keepdims=True) + 4))
