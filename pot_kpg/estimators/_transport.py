"""`KeypointTransport`: a fitted plan that maps points and labels between two domains."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..base._arrays import read_points, to_host
from ..base._backends import Array
from ..base._errors import warn
from ..base._labels import is_continuous, read_classes, read_labels, read_values
from ..base._limits import require_dense
from ..base._names import Names, feature_names
from ..base._pairs import read_pairs
from ..base._stored import Stored
from ..geometry._neighbours import NeighbourGraph
from ..geometry._reading import read_table
from ..models._outcome import warn_of
from ..models._result import operands
from ..plans._plan import barycentres
from ..problem._weights import Weights, read_weight_pair
from ._coupling import couple_by_labels, couple_by_pairs
from ._proportions import ProportionsWarning, marks_of_pairs, unlike_proportions
from ._settings import read_settings


class KeypointTransport(Stored, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Align two data sets that share no features, from a few pairs or a few labels.

    By default the keypoints are diffused along each domain's neighbour graph, and the plan is then
    refined with a cost that is learned from it. The methods are named as in ``ot.da``. As there,
    each takes the keywords ``Xs``, ``ys``, ``Xt`` and ``yt`` and ignores those that it does not
    list, and so do the two maps with ``batch_size``.

    Parameters
    ----------
    relation : {"diffusion", "softmax"}
        ``"softmax"`` is the paper's relation, without refinement.
    model, alpha, mass
        As in :func:`solve_sample`.
    unbalanced : float or (float, float), optional
        The penalty on the marginals, as in :func:`solve_sample`. 0.03 suits populations that differ
        in size between the sides. Without it or `mass` the plan keeps the marginals, and `fit`
        warns if the keypoints contradict them.
    reg : float, "auto" or None
        Entropic regularisation; None is exact. ``"auto"`` is 0.025, and 0.005 with ``"softmax"``.
    rho, divergence
        As in :func:`guiding_matrix`. They apply to ``"softmax"`` alone.

    Attributes
    ----------
    coupling_ : ndarray, shape (m, n)
        The plan between the rows of Xs and Xt. Above 2 ** 25 pairs (about 5800 rows a side) it is
        a lazy plan, as in :func:`solve_sample`, and meets the marginals to 1e-4.
    xs_, xt_ : array
        The two data sets.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> from pot_kpg.datasets import make_blobs
    >>> data = make_blobs(random_state=0)
    >>> transport = KeypointTransport().fit(Xs=data.Xs, Xt=data.Xt, K=data.K)
    >>> float((transport.transform_labels(data.ys).argmax(axis=1) == data.yt).mean())
    1.0
    """

    # scikit-learn takes these two names for its own X and y, and would not route them.
    __metadata_request__fit: ClassVar = {"Xt": None, "yt": None}

    def __init__(
        self,
        *,
        relation: str = "diffusion",
        model: str = "rl",
        alpha: float = 0.5,
        reg: float | str | None = "auto",
        mass: float | None = None,
        unbalanced: float | tuple[float, float] | None = None,
        rho: float | tuple[float, float] = 0.1,
        divergence: str | Callable = "js",
    ) -> None:
        self.relation = relation
        self.model = model
        self.alpha = alpha
        self.reg = reg
        self.mass = mass
        self.unbalanced = unbalanced
        self.rho = rho
        self.divergence = divergence

    def fit(
        self,
        Xs: Array,
        ys: Array = None,
        Xt: Array = None,
        yt: Array = None,
        *,
        K: Array = None,
        a: Array = None,
        b: Array = None,
    ) -> Self:
        """Find the plan from the pairs K, or from the labels ys and yt.

        Parameters
        ----------
        Xs, Xt : array-like or sparse matrix, shapes (m, d) and (n, e)
            The source and the target. Where they have an index, later Series and frames are
            aligned with it.
        ys, yt : array-like, shapes (m,) and (n,), optional
            Classes, with -1 on unlabelled rows. Each labelled target row is paired with its class's
            source centre, and gets its mass from that class's rows.
        K : array-like, shape (U, 2), optional
            Keypoint pairs (source position, target position), in place of yt. An item may stand in
            several, which then share its weight equally.
        a, b : array-like, optional
            Sample weights. Each is scaled to a total of 1.

        Returns
        -------
        self
        """
        self.__dict__.pop("coupling_", None)  # or a failed fit would leave parts of two
        if (K is None) == (yt is None):
            raise ValueError("Give the keypoints in one way: either the pairs K, or ys and yt.")
        source, target = read_table("Xs", Xs), read_table("Xt", Xt)
        validate_data(self, Xs, skip_check_array=True)
        shape, names = (len(source), len(target)), (source.names, target.names)
        given = read_weight_pair(a, b, shape, names)
        weights = Weights(given.a / given.a.sum(), given.b / given.b.sum())
        settings = read_settings(
            self.relation,
            self.reg,
            self.rho,
            self.divergence,
            self.model,
            self.alpha,
            self.mass,
            self.unbalanced,
        )
        if K is not None:
            pairs = read_pairs(K, shape, repeats=True).distinct()
            outcome, copies = couple_by_pairs(source, target, pairs, weights, settings)
            plan = copies.handed_back(outcome.found.plan)
            marks = marks_of_pairs((source.neighbours, target.neighbours), pairs)
        else:
            Ys, classes = read_classes("ys", ys, len(source), source.names)
            Yt, _ = read_labels("yt", yt, len(target), target.names).one_hot(classes)
            outcome, centres = couple_by_labels(source, target, Ys, Yt, weights, settings)
            plan, marks = centres.handed_back(outcome.found.plan), [Ys > 0, Yt > 0]
            for doubt in centres.doubts:
                warn(doubt)
        warn_of(outcome)
        graphs = source.neighbours, target.neighbours
        if settings.model.balanced:
            for doubt in unlike_proportions(graphs, marks, weights):
                warn(doubt, ProportionsWarning)
        self.coupling_ = plan if outcome.options.lazy else plan.toarray()
        self.xs_, self.xt_ = source.rows.copy(), target.rows.copy()
        self._graphs, self._target_columns = graphs, _columns(Xt)
        self._names = names
        return self

    def fit_transform(
        self, Xs: Array, ys: Array = None, Xt: Array = None, yt: Array = None, **arguments: Any
    ) -> np.ndarray:
        """`fit`, then `transform` of Xs.

        Parameters
        ----------
        Xs, ys, Xt, yt, **arguments
            As in `fit`.

        Returns
        -------
        ndarray, shape (m, e)
        """
        return self.fit(Xs, ys, Xt, yt, **arguments).transform(Xs)

    def transform(self, Xs: Array) -> np.ndarray:
        """Map source rows into the target's space, by the barycentric map.

        Parameters
        ----------
        Xs : array-like or sparse matrix, shape (k, d)
            Fitted or new rows. A new row follows its neighbours among the fitted ones.

        Returns
        -------
        ndarray, shape (k, e)
            A row that moves no mass gets NaN.
        """
        check_is_fitted(self)
        rows = read_points("Xs", Xs)
        validate_data(self, Xs, reset=False, skip_check_array=True)
        return _images(self.coupling_, "Xt", self.xt_, self._graphs[0], rows)

    def inverse_transform(self, Xt: Array) -> np.ndarray:
        """Map target rows into the source's space, as `transform` does the other way.

        Parameters
        ----------
        Xt : array-like or sparse matrix, shape (k, e)
            Fitted or new rows.

        Returns
        -------
        ndarray, shape (k, d)
        """
        check_is_fitted(self)
        rows, columns = read_points("Xt", Xt), _columns(Xt)
        if rows.shape[1] != self.xt_.shape[1]:
            raise ValueError(
                f"Xt has {rows.shape[1]} features, but it had {self.xt_.shape[1]} features in fit."
            )
        known = self._target_columns, self.get_feature_names_out().tolist()
        if columns and self._target_columns and columns not in known:
            raise ValueError("Xt must have the columns that it had in fit, in the same order.")
        return _images(self.coupling_.T, "Xs", self.xs_, self._graphs[1], rows)

    def transform_labels(self, ys: Array, *, continuous: bool | None = None) -> np.ndarray:
        """Carry the labels of the fitted source rows to the fitted target rows.

        Parameters
        ----------
        ys : array-like, shape (m,) or (m, k)
            Classes, with -1 for none; or measurements, in which NaN is skipped.
        continuous : bool, optional
            Whether they are measurements. By default a matrix and a column with fractions are, and
            a column of whole numbers is refused if it has too many values to be classes.

        Returns
        -------
        ndarray
            Of classes, an (n, classes) matrix of probabilities with the columns in sorted order. Of
            measurements, their weighted means. A row that receives none gets NaN.
        """
        check_is_fitted(self)
        return _carry(self.coupling_.T, "ys", ys, self._names[0], continuous)

    def inverse_transform_labels(self, yt: Array, *, continuous: bool | None = None) -> np.ndarray:
        """Carry the target's labels to the source, as `transform_labels` does the other way.

        Parameters
        ----------
        yt : array-like, shape (n,) or (n, k)
            Classes or measurements.
        continuous : bool, optional
            Whether they are measurements.

        Returns
        -------
        ndarray
            With a row for each fitted source row.
        """
        check_is_fitted(self)
        return _carry(self.coupling_, "yt", yt, self._names[1], continuous)

    def get_feature_names_out(self, input_features: Array = None) -> np.ndarray:
        """The names of the columns that `transform` gives, which `set_output` puts on a frame.

        Parameters
        ----------
        input_features : array-like of str, optional
            The source's columns. They are only checked against those of `fit`.

        Returns
        -------
        ndarray of str objects, shape (e,)
            The target's columns if strings name them, or else ``keypointtransport0`` and so on.
        """
        check_is_fitted(self)
        numbered = super().get_feature_names_out(input_features)
        if self._target_columns and all(isinstance(name, str) for name in self._target_columns):
            return np.array(self._target_columns, dtype=object)
        return numbered

    @property
    def _n_features_out(self) -> int:
        return self.xt_.shape[1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coupling_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _with_keywords(method: Callable, first: str) -> Callable:
    """Take scikit-learn's X for the `first` argument, and all of ``ot.da``'s keywords.

    Those that a method has no use for stay out of its signature, or scikit-learn would route them.
    """
    unused = {"Xs", "ys", "Xt", "yt", "batch_size"} - set(inspect.signature(method).parameters)
    if method.__name__ not in ("transform", "inverse_transform"):
        unused.remove("batch_size")
    spellings = (first, "X") if first.startswith("X") else (first,)

    @functools.wraps(method)
    def call(self: KeypointTransport, *args: Any, **kwargs: Any) -> Any:
        given = [kwargs.pop(name) for name in spellings if name in kwargs]
        if len(given) + bool(args) > 1:
            raise TypeError(
                f"{method.__name__}() got multiple values for {' or '.join(spellings)}."
            )
        used = {name: value for name, value in kwargs.items() if name not in unused}
        return method(self, *given, *args, **used)

    return call


# This comes after the class, since scikit-learn wraps two of these methods as the class is made.
for _name, _first in {
    "fit": "Xs",
    "fit_transform": "Xs",
    "transform": "Xs",
    "inverse_transform": "Xt",
    "transform_labels": "ys",
    "inverse_transform_labels": "yt",
}.items():
    setattr(KeypointTransport, _name, _with_keywords(getattr(KeypointTransport, _name), _first))


def _columns(X: Array) -> list:
    return list(feature_names(X) or ())


def _images(plan: Any, name: str, others: Array, graph: NeighbourGraph, rows: Array) -> np.ndarray:
    """The barycentric map of rows that are written as mixtures of the plan's."""
    shape = max(rows.shape[0], plan.shape[0]), others.shape[1]
    require_dense(f"Mapping rows to the features of {name}", shape, 4, "Use fewer features.")
    return barycentres(plan, to_host(name, others), graph.locate(rows)[0])


def _carry(
    plan: Any, name: str, labels: Array, names: Names, continuous: bool | None
) -> np.ndarray:
    if is_continuous(name, labels) if continuous is None else continuous:
        return barycentres(*operands(plan, name, read_values(name, labels, plan.shape[1], names)))
    Y, _ = read_classes(name, labels, plan.shape[1], names)
    votes = plan @ Y
    totals = votes.sum(1, keepdims=True)
    return votes / np.where(totals > 0, totals, np.nan)
