"""`KeypointTransport`: a fitted plan that maps points and labels between two domains."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..models._result import barycentric_map
from ..problem._arrays import Array, to_host
from ..problem._checks import read_points
from ..problem._keypoints import read_pairs
from ..problem._problem import fit_weights
from ._coupling import Plan, Recipe, domain, without_centres
from ._labels import is_continuous, one_hot


class KeypointTransport(TransformerMixin, BaseEstimator):
    """Align two data sets that share no features, from a few pairs or a few labels.

    The methods are named as in ``ot.da``. By default the keypoints are diffused along each domain's
    neighbour graph, and the plan is then refined with a cost that is learned from it.

    Parameters
    ----------
    relation : {"diffusion", "softmax"}
        ``"softmax"`` is the paper's relation, without refinement.
    model, alpha, mass, unbalanced
        As in :func:`solve_sample`.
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

    Examples
    --------
    >>> from pot_kpg.datasets import make_blobs
    >>> data = make_blobs(random_state=0)
    >>> transport = KeypointTransport().fit(Xs=data.Xs, Xt=data.Xt, K=data.K)
    >>> float((transport.transform_labels(data.ys).argmax(axis=1) == data.yt).mean())
    1.0
    """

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

        With labels, each labelled target row is paired with its class's source centre, and gets its
        mass from that class's rows. -1 marks an unlabelled row. `a` and `b` are sample weights;
        each is scaled to a total of 1.
        """
        if (K is None) == (yt is None):
            raise ValueError("Give the keypoints in one way: either the pairs K, or ys and yt.")
        source, target = domain("Xs", read_points("Xs", Xs)), domain("Xt", read_points("Xt", Xt))
        validate_data(self, Xs, skip_check_array=True)
        shape = len(source), len(target)
        a, b = (weights / weights.sum() for weights in fit_weights(a, b, shape))
        recipe = Recipe(**self.get_params(deep=False))
        if K is not None:
            plan = recipe.from_pairs(source, target, np.column_stack(read_pairs(K, shape)), a, b)
        else:
            Ys, classes = one_hot("ys", ys, len(source))
            Yt, _ = one_hot("yt", yt, len(target), classes)
            plan = without_centres(*recipe.from_labels(source, target, Ys, Yt, a, b))
        self.coupling_, self.xs_, self.xt_ = plan, source.given.copy(), target.given.copy()
        self._graphs, self._target_columns = (source.graph, target.graph), _columns(Xt)
        return self

    def fit_transform(
        self, Xs: Array, ys: Array = None, Xt: Array = None, yt: Array = None, **arguments: Any
    ) -> np.ndarray:
        """`fit`, then `transform` of Xs."""
        return self.fit(Xs, ys, Xt, yt, **arguments).transform(Xs)

    def transform(self, Xs: Array) -> np.ndarray:
        """Map source rows into the target's space, by the barycentric map.

        A new row follows its neighbours among the fitted ones. A row that moves no mass gets NaN.
        """
        check_is_fitted(self)
        rows = read_points("Xs", Xs)
        validate_data(self, Xs, reset=False, skip_check_array=True)
        return _means(self.coupling_, self.xt_, self._graphs[0].locate(rows)[0])

    def inverse_transform(self, Xt: Array) -> np.ndarray:
        """Map target rows into the source's space, as `transform` does the other way."""
        check_is_fitted(self)
        rows, columns = read_points("Xt", Xt), _columns(Xt)
        if rows.shape[1] != self.xt_.shape[1]:
            raise ValueError(
                f"Xt has {rows.shape[1]} features, but it had {self.xt_.shape[1]} features in fit."
            )
        if columns and self._target_columns and columns != self._target_columns:
            raise ValueError("Xt must have the columns that it had in fit, in the same order.")
        return _means(self.coupling_.T, self.xs_, self._graphs[1].locate(rows)[0])

    def transform_labels(self, ys: Array, *, continuous: bool | None = None) -> np.ndarray:
        """Carry the labels of the fitted source rows to the fitted target rows.

        Classes give an (n, classes) matrix of probabilities, with the columns in sorted order.
        Continuous values, a vector or a matrix, give weighted means. By default a matrix and a
        vector with fractions are continuous. A row that receives no mass gets NaN.
        """
        check_is_fitted(self)
        return _carry(self.coupling_.T, "ys", ys, continuous)

    def inverse_transform_labels(self, yt: Array, *, continuous: bool | None = None) -> np.ndarray:
        """Carry the target's labels to the source, as `transform_labels` does the other way."""
        check_is_fitted(self)
        return _carry(self.coupling_, "yt", yt, continuous)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _columns(X: Array) -> list:
    return list(getattr(X, "columns", []))


def _means(plan: Plan, X: Array, mixtures: Array) -> np.ndarray:
    """The barycentric map of mixtures of the plan's rows."""
    return _over(mixtures @ (plan @ to_host("X", X)), mixtures @ plan.sum(1))


def _over(totals: np.ndarray, masses: np.ndarray) -> np.ndarray:
    return totals / np.where(masses > 0, masses, np.nan)[:, None]


def _carry(plan: Plan, name: str, labels: Array, continuous: bool | None) -> np.ndarray:
    if is_continuous(labels) if continuous is None else continuous:
        values = to_host(name, labels)
        if values.shape[:1] != plan.shape[1:] or not np.isfinite(values).all():
            raise ValueError(
                f"{name} must hold finite values for each of the {plan.shape[1]} fitted rows, got "
                f"shape {values.shape} with {np.count_nonzero(~np.isfinite(values))} not finite."
            )
        return barycentric_map(plan, values)
    Y, _ = one_hot(name, labels, plan.shape[1])
    votes = plan @ Y
    return _over(votes, votes.sum(1))
