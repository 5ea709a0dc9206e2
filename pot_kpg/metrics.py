"""Scores for matchings and open-set predictions, and validation without target labels."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import KFold

from .models._result import barycentric_map
from .problem._arrays import Array, to_host
from .problem._checks import read_count, read_finite, read_points
from .problem._keypoints import read_pairs

__all__ = ["OpenSetScores", "foscttm", "holdout_error", "matching_accuracy", "open_set_scores"]


def matching_accuracy(P: Array, Xt: Array, ys: Array, yt: Array) -> float:
    """The share of source points whose image is nearest to a target point of their own class.

    The image is the barycentric one under the plan P, as in Table A-4 of Gu et al. (2022). Points
    that move no mass are left out.

    Examples
    --------
    >>> matching_accuracy([[0.5, 0], [0, 0.5]], [[0], [1]], ys=["a", "b"], yt=["a", "a"])
    0.5
    """
    Xt = read_finite("Xt", Xt)
    images = to_host("P", barycentric_map(P, Xt))
    ys, yt = _read_classes("ys", ys, len(images)), _read_classes("yt", yt, len(Xt))
    moved = ~np.isnan(images).any(1)
    if not moved.any():
        raise ValueError("P moves no mass, so it has no accuracy.")
    centre = Xt.mean(0)
    return float(
        np.mean(yt[pairwise_distances_argmin(images[moved] - centre, Xt - centre)] == ys[moved])
    )


class OpenSetScores(NamedTuple):
    """OS*, the mean accuracy of the known classes; UNK, the recall of unknown rows; and HOS."""

    os_star: float
    unk: float
    hos: float


def open_set_scores(y_true: Array, y_pred: Array, *, unknown_label: Any = -1) -> OpenSetScores:
    """OS*, UNK and their harmonic mean HOS. `y_true` has `unknown_label` on the unknown rows.

    Examples
    --------
    >>> open_set_scores([0, 0, 1, -1, -1], [0, -1, 1, -1, 1])
    OpenSetScores(os_star=0.75, unk=0.5, hos=0.6)
    """
    y_true = _read_classes("y_true", y_true, len(y_true))
    right, unknown = _read_classes("y_pred", y_pred, len(y_true)) == y_true, y_true == unknown_label
    if unknown.all() or not unknown.any():
        raise ValueError(
            f"y_true needs both known rows and unknown ones, which are marked {unknown_label!r}. "
            "Give the unknown classes that label, or pass unknown_label."
        )
    known = float(np.mean([right[y_true == label].mean() for label in np.unique(y_true[~unknown])]))
    unk = float(right[unknown].mean())
    return OpenSetScores(known, unk, 2 * known * unk / (known + unk or 1))


def foscttm(X: Array, Y: Array) -> float:
    """The fraction of samples closer than the true match, averaged over both directions.

    Row k of X and row k of Y are a true pair in one space, such as an image and its partner. 0 is
    perfect and 0.5 is chance. A tie counts as half.

    Examples
    --------
    >>> foscttm([[0], [1], [2]], [[0], [1], [2]]), foscttm([[0], [1]], [[1], [0]])
    (0.0, 1.0)
    """
    X = read_finite("X", X)
    Y = read_finite("Y", Y, X.shape)
    if len(X) < 2:
        raise ValueError("X and Y need at least two rows to rank.")
    rows = np.arange(len(X))
    return float(np.mean([_ranks(X, Y, rows), _ranks(Y, X, rows)]))


def holdout_error(transport: Any, Xs: Array, Xt: Array, K: Array, *, cv: int = 5) -> float:
    """Judge the parameters of a `KeypointTransport` by keypoints that it was not given.

    In each of `cv` folds, some pairs of K are held out. The error is the share of target rows that
    lie closer to a held-out point's image than its partner does: 0 is perfect and 0.5 is chance. A
    point without an image counts as chance.

    Examples
    --------
    >>> from pot_kpg import KeypointTransport
    >>> X = np.random.default_rng(0).normal(size=(80, 3))
    >>> holdout_error(KeypointTransport(), X, 2 * X, [(k, k) for k in range(15)]) < 0.05
    True
    """
    source, target = read_points("Xs", Xs), read_finite("Xt", Xt)
    pairs = np.column_stack(read_pairs(K, (source.shape[0], len(target))))
    if len(pairs) < 4 or read_count("cv", cv) < 2:
        raise ValueError(f"It takes 4 pairs and 2 folds, but K has {len(pairs)} and cv is {cv}.")
    pairs = pairs[pairs[:, 0].argsort()]
    errors = np.full(len(pairs), 0.5)
    for kept, held in KFold(min(cv, len(pairs)), shuffle=True, random_state=0).split(pairs):
        images = clone(transport).fit(Xs=source, Xt=target, K=pairs[kept]).transform(source)
        images = images[pairs[held, 0]]
        moved = ~np.isnan(images).any(1)
        errors[held[moved]] = _ranks(images[moved], target, pairs[held[moved], 1])
    return float(errors.mean())


def _ranks(X: np.ndarray, Y: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """For each row of X, the share of Y's other rows that are closer than its partner."""
    ranks = np.empty(len(X))
    for first in range(0, len(X), 256):
        part = slice(first, first + 256)
        distances = cdist(X[part], Y, "sqeuclidean")
        own = np.take_along_axis(distances, partners[part, None], axis=1)
        ranks[part] = (distances < own).sum(1) + ((distances == own).sum(1) - 1) / 2
    return ranks / (len(Y) - 1)


def _read_classes(name: str, y: Array, size: int) -> np.ndarray:
    y = np.asarray(y, dtype=object)
    if y.shape != (size,):
        raise ValueError(
            f"{name} must have one label for each of {size} rows, got shape {y.shape}."
        )
    return y
