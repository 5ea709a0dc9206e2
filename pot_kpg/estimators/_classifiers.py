"""`KeypointClassifier`: a target with a few labels, helped by a source in other features."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..base._backends import Array
from ..base._errors import warn
from ._carried import carry_labels
from ._propagation import classify, probabilities
from ._reach import Reach, as_guesses, islands_message
from ._settings import read_settings
from ._transductive import _Transductive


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
        The probabilities of the fitted rows. Where a gap parts rows from all labelled ones, theirs
        are nearly equal and their class is a guess. `fit` warns if they form a cluster.
    classifier_ : scikit-learn classifier or None
        The fitted last step.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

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
        reach = Reach(target.neighbours, Yt)
        if self._diffuses(given) or given is None:
            helper = None if given is None else (given.neighbours, Ys)
            found = classify(target.neighbours, Yt, helper)
            self._fit_last_step(target.rows[reach.reached], classes[found[reach.reached].argmax(1)])
        else:
            settings = read_settings("softmax", self.reg, self.rho, self.divergence)
            carried = carry_labels(given, target, Ys, Yt, settings)
            found = carried.votes
            self._fit_last_step(carried.examples, classes[carried.labels])
        if self.classifier_ is not None:
            found = self._last_step(target.rows, classes)
        with np.errstate(divide="ignore"):
            found = probabilities(target.neighbours, np.log(found), Yt)
        if reach.islands.any():
            warn(islands_message(reach.islands, "use OpenSetKeypointClassifier"))
        return self._keep(reach, classes, as_guesses(found, ~reach.reached, found.any(0)))

    def _of_new_rows(self, rows: Array, found: np.ndarray) -> np.ndarray:
        if self.classifier_ is not None:
            found = self._last_step(rows, self.classes_)
        return as_guesses(found, self._beyond_reach(rows), self.label_distributions_.any(0))
