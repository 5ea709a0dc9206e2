"""What the classifiers share: their input, their last step, and their answers for any row."""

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
from ..base._scalars import read_choice
from ..base._stored import Stored
from ..geometry._neighbours import NeighbourGraph
from ..geometry._points import Points
from ..geometry._reading import read_table
from ..guide._registry import RELATIONS
from ._coupling import identical_rows
from ._propagation import require_propagation
from ._reach import Reach, beyond_reach


class _Transductive(Stored, ClassifierMixin, BaseEstimator):
    """Keeps a distribution for each fitted row. A new row follows its neighbours among them."""

    relation: str
    classifier: Any
    reg: float | str | None
    rho: float | tuple[float, float]
    divergence: str | Callable
    classes_: np.ndarray
    label_distributions_: np.ndarray
    _graph: NeighbourGraph
    _spans: np.ndarray | None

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
            They are nearly equal on a row that no label reaches.
        """
        check_is_fitted(self)
        rows = read_points("X", X)
        validate_data(self, X, reset=False, skip_check_array=True)
        weights, seen = self._graph.locate(rows)
        found = weights @ self.label_distributions_
        if not seen.all():
            found[~seen] = self._of_new_rows(rows[~seen], found[~seen])
        return found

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
        if np.ma.is_masked(sample_weight):
            sample_weight = sample_weight.filled(0)
        weights = (
            None if sample_weight is None else to_host("sample_weight", sample_weight)[labelled]
        )
        return float(np.average(predicted[labelled] == labels.values, weights=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transduction_")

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
        self.__dict__.pop("transduction_", None)  # or a failed fit would leave parts of two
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

    def _diffuses(self, source: Points | None) -> bool:
        diffuses = read_choice("relation", self.relation, RELATIONS) == "diffusion"
        if source is None and not diffuses:
            raise ValueError('relation="softmax" needs a source: fit(X, y, source=(Xs, ys)).')
        return diffuses

    def _fit_last_step(self, rows: Array, labels: np.ndarray) -> None:
        self.classifier_ = None
        if self.classifier is not None:
            self._learned_sparse = scipy.sparse.issparse(rows)
            self.classifier_ = clone(self.classifier).fit(rows.copy(), labels)

    def _last_step(self, rows: Array, classes: np.ndarray) -> np.ndarray:
        model: Any = self.classifier_
        if not self._learned_sparse:
            rows = to_host("X", rows)
        rows = rows.copy()  # a pipeline may work in place
        if hasattr(model, "predict_proba"):
            return model.predict_proba(rows) @ np.equal.outer(model.classes_, classes)
        return np.equal.outer(model.predict(rows), classes) * 1.0

    def _keep(self, reach: Reach, classes: np.ndarray, distributions: np.ndarray) -> Self:
        self._graph, self._spans = reach.graph, reach.spans
        self.classes_, self.label_distributions_ = classes, distributions
        self.transduction_ = classes[distributions.argmax(1)]
        return self

    def _beyond_reach(self, rows: Array) -> np.ndarray:
        if self._spans is None:
            return np.zeros(rows.shape[0], dtype=bool)
        return beyond_reach(self._graph, self._spans, rows)

    def _of_new_rows(self, rows: Array, found: np.ndarray) -> np.ndarray:
        """The distributions of rows that were not fitted, given their neighbours' mean."""
        raise NotImplementedError
