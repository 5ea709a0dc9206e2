"""Classifiers for a target with a few labels, helped by a labelled source in other features."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from ..base._arrays import read_points, to_host
from ..base._backends import Array
from ..base._errors import warn
from ..base._labels import read_labels
from ..base._names import aligned, row_names
from ..base._scalars import read_choice, read_fraction
from ..base._stored import Stored
from ..geometry._neighbours import NeighbourGraph
from ..geometry._points import Points
from ..geometry._reading import read_table
from ..guide._registry import RELATIONS
from ..models._outcome import warn_of
from ..models._result import operands
from ..plans._barycentres import barycentres
from ..problem._weights import read_weight_pair
from ._coupling import couple_by_labels, identical_rows
from ._propagation import class_logits, classify, probabilities, require_propagation
from ._settings import read_settings
from ._unknown import estimate_unknown_fraction, unknown_margins


class _Transductive(Stored, ClassifierMixin, BaseEstimator):
    """Keeps a distribution for each fitted row. A new row follows its neighbours among them."""

    classes_: np.ndarray
    label_distributions_: np.ndarray
    _graph: NeighbourGraph

    def predict_proba(self, X: Array) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (k, d)
            Fitted or new rows.

        Returns
        -------
        ndarray, shape (k, classes)
            In the order of ``classes_``.
        """
        return self._graph_proba(X)[0]

    def predict(self, X: Array) -> np.ndarray:
        """The likeliest class of each row.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (k, d)
            Fitted or new rows.

        Returns
        -------
        ndarray, shape (k,)
            On a fitted row this is ``transduction_``.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """The accuracy on the labelled rows, so that a search can use the y of `fit`.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (k, d)
            Fitted or new rows.
        y : array-like, shape (k,)
            Rows marked -1 are left out, also where -1 is `unknown_label`: for those, see
            :func:`pot_kpg.metrics.open_set_scores`.
        sample_weight : array-like, shape (k,), optional
            The weight of each row.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        labels = read_labels("y", y, len(predicted), row_names(X))
        labelled, sample_weight = (
            labels.labelled,
            aligned("sample_weight", sample_weight, row_names(X)),
        )
        if not labelled.any():
            raise ValueError("y has no labelled row to score. Use folds that each hold some.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(np.average(predicted[labelled] == labels.values, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(
        self, X: Array, y: Array, source: tuple[Array, Array] | None, one_class: bool = False
    ) -> tuple[Points | None, Points, Any, np.ndarray, np.ndarray]:
        """The source, the target, their labels one-hot, and the classes.

        `one_class` says that a single labelled class is no cause for doubt.
        """
        target, given, Ys, classes = read_table("X", X), None, None, None
        validate_data(self, X, skip_check_array=True)
        if source is not None:
            if not isinstance(source, tuple | list) or len(source) != 2:
                raise ValueError(f"source must be the pair (Xs, ys), got {type(source).__name__}.")
            given = read_table("Xs", source[0])
            labels = read_labels("ys", source[1], len(given), given.names)
            if labels.may_hide_a_class:
                raise ValueError(labels.hidden_class_message)
            Ys, classes = labels.one_hot()
        labels = read_labels("y", y, len(target), target.names)
        if given is None and labels.may_hide_a_class and not one_class:
            warn(labels.hidden_class_message)
        Yt, classes = labels.one_hot(classes)
        require_propagation([target] if given is None else [given, target], len(classes))
        for doubt in identical_rows(target):
            warn(doubt)
        return given, target, Ys, Yt, classes

    def _keep(self, target: Points, classes: np.ndarray, distributions: np.ndarray) -> Self:
        self._graph, self.classes_, self.label_distributions_ = (
            target.neighbours,
            classes,
            distributions,
        )
        self.transduction_ = classes[distributions.argmax(1)]
        return self

    def _graph_proba(self, X: Array) -> tuple[np.ndarray, np.ndarray, Array]:
        """The neighbours' mean distribution, which rows were fitted, and the checked rows."""
        check_is_fitted(self)
        rows = read_points("X", X)
        validate_data(self, X, reset=False, skip_check_array=True)
        weights, seen = self._graph.locate(rows)
        return weights @ self.label_distributions_, seen, rows


class KeypointClassifier(_Transductive):
    """Classify a target data set from as little as one label a class, and a labelled source.

    The source may have other features. By default the labels are diffused along the target's
    neighbour graph and refined by transport from rows to classes. The source lends the geometry of
    its classes, as far as the target's agrees with it. The paper's recipe is
    ``KeypointClassifier(relation="softmax", classifier=SVC(gamma="auto"))``.

    Parameters
    ----------
    relation : {"diffusion", "softmax"}
        With ``"softmax"``, the labels come from the paper's KPG-RL plan between the two domains.
    classifier : scikit-learn classifier, optional
        A last step, which gets arrays and no column names.
        With ``"diffusion"`` it learns from the target's rows and their found labels.
        With ``"softmax"`` it learns from the source's barycentric images and the labelled rows.
    reg, rho, divergence
        As in :class:`KeypointTransport`. They apply to ``"softmax"`` alone.

    Attributes
    ----------
    classes_ : ndarray
        The source's classes. With ``"diffusion"``, one without a labelled target row is taken to be
        absent from the target, and gets probability 0.
    transduction_ : ndarray, shape (n,)
        The class of each fitted row. Labelled rows keep theirs, unless identical rows disagree.
    label_distributions_ : ndarray, shape (n, classes)
        The probabilities of the fitted rows.
    classifier_ : scikit-learn classifier or None
        The fitted last step.

    Examples
    --------
    >>> from pot_kpg.datasets import make_blobs
    >>> data = make_blobs(random_state=0)
    >>> y = np.full(60, -1)
    >>> y[data.K[:, 1]] = data.yt[data.K[:, 1]]
    >>> KeypointClassifier().fit(data.Xt, y, source=(data.Xs, data.ys)).score(data.Xt, data.yt)
    1.0
    """

    def __init__(
        self,
        *,
        relation: str = "diffusion",
        classifier: Any = None,
        reg: float | str | None = "auto",
        rho: float | tuple[float, float] = 0.1,
        divergence: str | Callable = "js",
    ) -> None:
        self.relation = relation
        self.classifier = classifier
        self.reg = reg
        self.rho = rho
        self.divergence = divergence

    def fit(self, X: Array, y: Array, source: tuple[Array, Array] | None = None) -> Self:
        """Find the class of every target row.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (n, d)
            The target.
        y : array-like, shape (n,)
            Its classes, with -1, None or NaN on unlabelled rows.
        source : (array-like, array-like), optional
            ``(Xs, ys)``. The default relation also works without one.

        Returns
        -------
        self
        """
        given, target, Ys, Yt, classes = self._read(X, y, source)
        if read_choice("relation", self.relation, RELATIONS) == "diffusion":
            found = classify(
                target.neighbours, Yt, None if given is None else (given.neighbours, Ys)
            )
            examples = target.rows, found.argmax(1)
        elif given is None:
            raise ValueError('relation="softmax" needs a source: fit(X, y, source=(Xs, ys)).')
        else:
            found, examples = self._transport_labels(given, target, Ys, Yt)
        self.classifier_ = None
        if self.classifier is not None:
            self._learned_sparse = scipy.sparse.issparse(examples[0])
            self.classifier_ = clone(self.classifier).fit(examples[0].copy(), classes[examples[1]])
            found = self._last_step(target.rows, classes)
        with np.errstate(divide="ignore"):
            return self._keep(target, classes, probabilities(target.neighbours, np.log(found), Yt))

    def predict_proba(self, X: Array) -> np.ndarray:
        """The probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix, shape (k, d)
            Fitted or new rows.

        Returns
        -------
        ndarray, shape (k, classes)
            In the order of ``classes_``; 0 or 1 from a last step that has no probabilities.
        """
        found, seen, rows = self._graph_proba(X)
        if self.classifier_ is not None and not seen.all():
            found[~seen] = self._last_step(rows[~seen], self.classes_)
        return found

    def _transport_labels(
        self, source: Points, target: Points, Ys: np.ndarray, Yt: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """The labels that the paper's plan carries, and the examples that the source becomes."""
        weights = read_weight_pair(None, None, (len(source), len(target)))
        settings = read_settings("softmax", self.reg, self.rho, self.divergence)
        outcome, centres = couple_by_labels(source, target, Ys, Yt, weights, settings)
        for doubt in centres.doubts:
            warn(doubt)
        warn_of(outcome)
        plan, points, labelled = outcome.found.plan, to_host("X", target.rows), Yt.any(1)
        moved = np.flatnonzero(Ys.any(1) & (plan.sum(1)[: len(Ys)] > 0))
        images = barycentres(*operands(plan, "X", points))[moved]
        labels = np.append(Ys[moved].argmax(1), Yt[labelled].argmax(1))
        votes = plan.T @ np.pad(Ys, ((0, plan.shape[0] - len(Ys)), (0, 0)))  # the centres have none
        return votes + 1e-300, (np.vstack([images, points[labelled]]), labels)

    def _last_step(self, rows: Array, classes: np.ndarray) -> np.ndarray:
        model: Any = self.classifier_
        if not self._learned_sparse:
            rows = to_host("X", rows)
        rows = rows.copy()  # a pipeline may work in place
        if hasattr(model, "predict_proba"):
            return model.predict_proba(rows) @ np.equal.outer(model.classes_, classes)
        return np.equal.outer(model.predict(rows), classes) * 1.0


class OpenSetKeypointClassifier(_Transductive):
    """As :class:`KeypointClassifier`, for a target that also holds classes unknown to the source.

    Partial transport moves only the known share of the unlabelled rows to the classes. The rows
    that it favours least are marked as unknown.

    Parameters
    ----------
    unknown_fraction : float in [0, 1] or "auto"
        The share of the unlabelled rows that belong to no class. ``"auto"`` estimates it by
        positive-unlabelled learning, which is rough with few labels: give it if you know it.
    unknown_label : int or str
        What such rows are called. Among string labels it must be a string.

    Attributes
    ----------
    classes_ : ndarray
        The known classes, then `unknown_label`.
    transduction_, label_distributions_
        As in :class:`KeypointClassifier`.
    unknown_fraction_ : float
        The fraction that was used.
    unknown_score_ : ndarray, shape (n,)
        For each fitted row, the log odds of being unknown against its best class: positive on the
        unknown ones. For new rows, use the last column of `predict_proba`.

    Examples
    --------
    >>> from pot_kpg.datasets import make_blobs
    >>> data = make_blobs(random_state=0)
    >>> y, source = np.full(60, -1), (data.Xs[data.ys < 2], data.ys[data.ys < 2])
    >>> y[data.K[:2, 1]] = 0, 1
    >>> model = OpenSetKeypointClassifier(unknown_fraction=20 / 58).fit(data.Xt, y, source=source)
    >>> np.unique(model.transduction_[data.yt == 2])
    array([-1])
    """

    def __init__(self, unknown_fraction: float | str = "auto", unknown_label: Any = -1) -> None:
        self.unknown_fraction = unknown_fraction
        self.unknown_label = unknown_label

    def fit(self, X: Array, y: Array, source: tuple[Array, Array] | None = None) -> Self:
        """Find the class of every target row, or that it has none.

        Parameters
        ----------
        X, y, source
            As in :meth:`KeypointClassifier.fit`.

        Returns
        -------
        self
        """
        given, target, Ys, Yt, classes = self._read(X, y, source, one_class=True)
        classes = self._with_unknown(classes)
        if isinstance(self.unknown_fraction, str):
            read_choice("unknown_fraction", self.unknown_fraction, ["auto"], " or a number")
            fraction = estimate_unknown_fraction(target.neighbours, Yt[:, Yt.any(0)])
        else:
            fraction = read_fraction("unknown_fraction", self.unknown_fraction)
        helper = None if given is None else (given.neighbours, Ys)
        logits = class_logits(target.neighbours, Yt, helper, known=1 - fraction)
        best = logits.max(1)
        margins = unknown_margins(target.neighbours, best, Yt, fraction)
        self.unknown_fraction_, self.unknown_score_ = fraction, margins
        logits, Yt = np.column_stack([logits, best + margins]), np.pad(Yt, ((0, 0), (0, 1)))
        return self._keep(target, classes, probabilities(target.neighbours, logits, Yt))

    def _with_unknown(self, classes: np.ndarray) -> np.ndarray:
        label = self.unknown_label
        if label in classes.tolist() or isinstance(label, str) != (classes.dtype.kind == "U"):
            raise ValueError(
                f"unknown_label must be a new label of the same type as the classes "
                f'{classes.tolist()}, got {label!r}. Among strings, pass unknown_label="unknown".'
            )
        return np.array([*classes.tolist(), label])
