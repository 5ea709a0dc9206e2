"""Scores for matchings and open-set predictions, and validation without target labels."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import KFold

from .base._arrays import read_finite, read_points, to_host
from .base._backends import Array
from .base._indices import slices
from .base._labels import Labels, read_labels
from .base._names import Names, aligned, aligned_features, feature_names, named, row_names
from .base._pairs import read_pairs
from .base._scalars import read_count
from .base._threads import GLOBAL_STATE, ignoring
from .estimators._proportions import ProportionsWarning
from .models._barycentric import read_any_plan
from .models._result import operands
from .plans._plan import barycentres

__all__ = ["OpenSetScores", "foscttm", "holdout_error", "matching_accuracy", "open_set_scores"]


def matching_accuracy(P: Array, Xt: Array, ys: Array, yt: Array) -> float:
    """The share of source points whose image is nearest to a target point of their own class.

    The image is the barycentric one under the plan P, as in Table A-4 of Gu et al. (2022).

    Parameters
    ----------
    P : array-like, shape (m, n), or OTResult
        The plan. Points that move no mass are left out.
    Xt : array-like, shape (n, e)
        The target points.
    ys, yt : array-like, shapes (m,) and (n,)
        The true classes. A point is left out if it or its nearest has none. -1 marks that, unless
        there is only one other class.

    Returns
    -------
    float

    Examples
    --------
    >>> matching_accuracy([[0.5, 0], [0, 0.5]], [[0], [1]], ys=["a", "b"], yt=["a", "a"])
    0.5
    """
    plan, _, names = read_any_plan(P)
    points = read_finite("Xt", aligned("Xt", Xt, names[1]))
    images = to_host("P", barycentres(*operands(plan, "Xt", points)))
    source = _read_truth("ys", ys, len(images), names[0])
    target = _read_truth("yt", yt, len(points), named(names[1]) or row_names(Xt) or names[1])
    moved, centre = ~np.isnan(images).any(1), points.mean(0)
    if not moved.any():
        raise ValueError("P moves no mass, so it has no accuracy.")
    with GLOBAL_STATE:
        nearest = pairwise_distances_argmin(images[moved] - centre, points - centre)
    judged = source.labelled[moved] & target.labelled[nearest]
    if not judged.any():
        raise ValueError("ys and yt label no point together with its nearest, so none is judged.")
    return float(np.mean(_by_row(source)[moved][judged] == _by_row(target)[nearest][judged]))


def _read_truth(name: str, y: Array, size: int, names: Names) -> Labels:
    labels = read_labels(name, y, size, names)
    if labels.may_hide_a_class:  # a single class has no accuracy, so -1 is the other one
        return read_labels(name, y, size, names, unknown=None)
    return labels


def _by_row(labels: Labels) -> np.ndarray:
    """With None on the unlabelled rows."""
    rows = np.full(len(labels.labelled), None)
    rows[labels.labelled] = labels.values
    return rows


class OpenSetScores(NamedTuple):
    """OS*, the mean accuracy of the known classes; UNK, the recall of unknown rows; and HOS."""

    os_star: float
    unk: float
    hos: float


def open_set_scores(y_true: Array, y_pred: Array, *, unknown_label: Any = -1) -> OpenSetScores:
    """OS*, UNK and their harmonic mean HOS.

    Parameters
    ----------
    y_true, y_pred : array-like, shape (n,)
        The true and the predicted classes.
    unknown_label : int or str
        What both call the rows of no known class.

    Returns
    -------
    OpenSetScores

    Examples
    --------
    >>> open_set_scores([0, 0, 1, -1, -1], [0, -1, 1, -1, 1])
    OpenSetScores(os_star=0.75, unk=0.5, hos=0.6)
    """
    names = row_names(y_true)
    y_true = _with_unknown("y_true", y_true, None, None, unknown_label)
    right = _with_unknown("y_pred", y_pred, len(y_true), names, unknown_label) == y_true
    unknown = np.equal(y_true, None)  # type: ignore[call-overload]
    if unknown.all() or not unknown.any():
        raise ValueError(
            f"y_true needs both known rows and unknown ones, which are marked {unknown_label!r}. "
            "Give the unknown classes that label, or pass unknown_label."
        )
    known = float(np.mean([right[y_true == label].mean() for label in np.unique(y_true[~unknown])]))
    unk = float(right[unknown].mean())
    return OpenSetScores(known, unk, 2 * known * unk / (known + unk or 1))


def _with_unknown(name: str, y: Array, size: int | None, names: Names, unknown: Any) -> np.ndarray:
    """The classes, with None on the unknown rows."""
    labels = read_labels(name, y, size, names, unknown=unknown)
    if not (labels.labelled | labels.unknown).all():
        raise ValueError(
            f"{name} has rows without a class. Leave them out, or call them {unknown!r}."
        )
    return _by_row(labels)


def foscttm(X: Array, Y: Array) -> float:
    """The fraction of samples closer than the true match, averaged over both directions.

    Parameters
    ----------
    X, Y : array-like, shape (n, d)
        Row k of X and row k of Y are a true pair in one space, such as an image and its partner.
        Two frames are aligned by their index and their columns.

    Returns
    -------
    float
        0 is perfect and 0.5 is chance. A tie counts as half.

    References
    ----------
    Liu, Huang, Singh, Vert and Noble (2019). Jointly Embedding Multiple Single-Cell Omics
    Measurements. WABI.

    Examples
    --------
    >>> foscttm([[0], [1], [2]], [[0], [1], [2]]), foscttm([[0], [1]], [[1], [0]])
    (0.0, 1.0)
    """
    features = feature_names(Y), feature_names(X)
    X, Y = read_finite("X", X), aligned("Y", Y, row_names(X))
    Y = aligned_features("Y", read_finite("Y", Y, X.shape), *features)
    if len(X) < 2:
        raise ValueError("X and Y need at least two rows to rank.")
    rows = np.arange(len(X))
    return float(np.mean([_ranks(X, Y, rows), _ranks(Y, X, rows)]))


def holdout_error(transport: Any, Xs: Array, Xt: Array, K: Array, *, cv: int = 5) -> float:
    """Judge the parameters of a `KeypointTransport` by keypoints that it was not given.

    Parameters
    ----------
    transport : KeypointTransport
        It is cloned.
    Xs, Xt, K
        As in its `fit`.
    cv : int
        The number of folds, each of which holds out some pairs of K. Pairs that share an item
        are held out together.

    Returns
    -------
    float
        The share of target rows that lie closer to a held-out point's image than its partner does:
        0 is perfect and 0.5 is chance. A point without an image counts as chance.

    Examples
    --------
    >>> from pot_kpg import KeypointTransport
    >>> X = np.random.default_rng(0).normal(size=(80, 3))
    >>> holdout_error(KeypointTransport(), X, 2 * X, [(k, k) for k in range(15)]) < 0.05
    True
    """
    source, target = read_points("Xs", Xs), read_finite("Xt", Xt)
    given = read_pairs(K, (source.shape[0], len(target)), repeats=True)
    pairs = np.unique(np.column_stack(given), axis=0)
    shares_an_item = (pairs[:, None] == pairs).any(2)
    count, groups = connected_components(shares_an_item, directed=False)
    if count < 4 or read_count("cv", cv) < 2:
        raise ValueError(
            f"It takes 4 pairs and 2 folds, but K has {count} and cv is {cv}. Pairs that share an "
            "item count as one."
        )
    errors = np.full(len(pairs), 0.5)
    for _, fold in KFold(min(cv, count), shuffle=True, random_state=0).split(np.arange(count)):
        held = np.flatnonzero(np.isin(groups, fold))
        with ignoring(ProportionsWarning):  # a fold may hold all the pairs of a population
            fitted = clone(transport).fit(Xs=source, Xt=target, K=np.delete(pairs, held, axis=0))
        images = np.asarray(fitted.transform(source))  # `set_output` may make it a frame
        images = images[pairs[held, 0]]
        moved = ~np.isnan(images).any(1)
        errors[held[moved]] = _ranks(images[moved], target, pairs[held[moved], 1])
    return float(errors.mean())


def _ranks(X: np.ndarray, Y: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """For each row of X, the share of Y's other rows that are closer than its partner."""
    ranks = np.empty(len(X))
    for part in slices(len(X), 2**20 // len(Y)):
        distances = cdist(X[part], Y, "sqeuclidean")
        own = np.take_along_axis(distances, partners[part, None], axis=1)
        ranks[part] = (distances < own).sum(1) + ((distances == own).sum(1) - 1) / 2
    return ranks / (len(Y) - 1)
