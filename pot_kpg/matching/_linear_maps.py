"""The affine map between two sides' components that best finds held-out partners.

Regression shrinks away the weak axes that tell rows apart, unless pairs are plenty. A rotation
keeps them, but cannot stretch. Between the two lie rotations of partly whitened sides.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..base._indices import spread
from ..geometry._components import Components
from ..geometry._scaling import on_sphere

Affine: TypeAlias = tuple[np.ndarray, np.ndarray]

_FOLDS, _TESTED = 5, 100  # pairs, after which no further fold is held out
_RIVALS = 2000  # target rows, among which a held-out partner is ranked
# The weight of the soft plan beside the sure pairs, the whitening's ridge in mean variances, and
# the power of the canonical correlations: 0 turns, and 1 regresses.
_FORMS = [(0.1, 10.0, 0.0), (0.1, 1.0, 0.0), (0.0, 1.0, 0.5), (0.0, 0.0, 1.0)]


def fit_linear(
    source: Components, target: Components, plan: Any, pairs: np.ndarray
) -> tuple[Affine, list[tuple[np.ndarray, Affine]]]:
    """The map, and for each fold its pairs with the map that was fitted without them."""
    X, Y = source.nodes, target.nodes
    pairs = pairs[np.argsort(X[pairs[:, 0], 0], kind="stable")]
    # Fewer pairs than axes have shaped the soft plan, and would favour the form that overfits it.
    forms = _FORMS if len(pairs) > min(X.shape[1], Y.shape[1]) else _FORMS[:1]
    soft, sure = _soft_moments(X, Y, plan, pairs), _moments(X[pairs[:, 0]], Y[pairs[:, 1]])
    rivals, ranks, tests = Y[np.argsort(Y[:, 0], kind="stable")[spread(len(Y), _RIVALS)]], [], []
    for first in range(min(_FOLDS, len(pairs), -(-_TESTED * _FOLDS // max(len(pairs), 1)))):
        held = pairs[first::_FOLDS]
        held = held[spread(len(held), 2 * _TESTED)]
        own = _moments(X[held[:, 0]], Y[held[:, 1]])
        maps = list(_maps([a - b for a, b in zip(sure, own, strict=True)], soft, forms))
        ranks.append([_log_ranks(X[held[:, 0]] @ W + b, Y[held[:, 1]], rivals) for W, b in maps])
        tests.append((held, maps))
    best = 0
    if tests:
        losses = np.hstack(ranks)
        # A form must beat the first by two standard errors.
        gains = losses - losses[0]
        best = int(np.argmin(gains.sum(1) + 2 * np.linalg.norm(gains, axis=1)))
    final = next(_maps(sure, soft, [forms[best]]))
    return final, [(held, maps[best]) for held, maps in tests]


def fit_motion(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, kind: str, mirrors: bool = False
) -> Affine:
    """The rigid motion or the similarity that takes x nearest to y (Umeyama, 1991)."""
    centres = [np.average(z, 0, weights) for z in (x, y)]
    sizes = [abs(z - centre).max() or 1 for z, centre in zip((x, y), centres, strict=True)]
    a, b = (x - centres[0]) / sizes[0], (y - centres[1]) / sizes[1]
    moments = (a.T * weights) @ b
    W = nearest_turn(moments, mirrors)
    if kind == "similarity":
        W = W * (np.vdot(W, moments) / (weights @ (a * a).sum(1) or 1) * sizes[1] / sizes[0])
    return W, centres[1] - centres[0] @ W


def nearest_turn(moments: np.ndarray, mirrors: bool) -> np.ndarray:
    """The rotations, or else the reflections, that are nearest to some matrices."""
    U, _, Vt = np.linalg.svd(moments, full_matrices=False)
    if moments.shape[-1] == moments.shape[-2]:
        U[..., -1] *= np.sign(np.linalg.det(U @ Vt))[..., None] * (-1 if mirrors else 1)
    return U @ Vt


def _moments(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    A, B = (np.c_[np.ones(len(Z)), Z] for Z in (x, y))
    return [A.T @ A, B.T @ B, A.T @ B]


def _soft_moments(X: np.ndarray, Y: np.ndarray, plan: Any, pairs: np.ndarray) -> list[np.ndarray]:
    """Of the source nodes that are in no pair."""
    doubtful, sent = np.ones(len(X)), plan @ np.ones(len(Y))
    doubtful[pairs[:, 0]] = 0
    doubtful /= sent.mean() + 1e-300
    A, B = np.c_[np.ones(len(X)), X], np.c_[np.ones(len(Y)), Y]
    a, b = doubtful * sent, plan.T @ doubtful
    return [(A.T * a) @ A, (B.T * b) @ B, (A.T * doubtful) @ (plan @ B)]


def _maps(sure: list[np.ndarray], soft: list[np.ndarray], forms: list) -> Iterator[Affine]:
    """From the moments of the pairs and of the soft plan."""
    for weight, ridge, power in forms:
        Sx, Sy, C = (one + (weight + 1e-14) * other for one, other in zip(sure, soft, strict=True))
        count = C[0, 0] + 1e-300
        x, y = C[1:, 0] / count, C[0, 1:] / count
        Sx, Sy = Sx[1:, 1:] / count - np.outer(x, x), Sy[1:, 1:] / count - np.outer(y, y)
        (P, p), (Q, q) = _roots(Sx, ridge), _roots(Sy, ridge)
        cross = (P / p).T @ (C[1:, 1:] / count - np.outer(x, y)) @ (Q / q)
        U, s, Vt = np.linalg.svd(cross, full_matrices=False)
        left, right = (P / p) @ U, Vt @ (Q * q).T
        W = (left * s**power) @ right
        if power < 1:  # the images then spread as far as the target does along the same axes
            wanted = (Q / q) @ Vt.T @ right
            W *= np.sqrt(abs(np.vdot(wanted, Sy @ wanted) / (np.vdot(W, Sx @ W) or 1)))
        yield W, y - x @ W


def _roots(covariance: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    variances, V = np.linalg.eigh(covariance)
    return V, np.sqrt(variances.clip(0) + (ridge + 1e-12) * (abs(variances.mean()) or 1))


def _log_ranks(images: np.ndarray, partners: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Of each image's partner, by direction. Where all come first, the distance decides."""
    radius = np.sqrt((rivals**2).sum(1).mean()) or 1
    x, y, others = (on_sphere(Z / radius, Z.shape[1]) for Z in (images, partners, rivals))
    own = 1 - (x * y).sum(1)
    return np.log1p((1 - x @ others.T < own[:, None] - 1e-9).sum(1) + own)
