"""`OpenSetKeypointClassifier`: a target that also holds classes which no label names."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..base._backends import Array
from ..base._errors import warn
from ..base._scalars import read_choice, read_fraction
from ..base._values import narrowed
from ..geometry._neighbours import NeighbourGraph
from ._carried import carry_labels
from ._propagation import class_logits, probabilities
from ._reach import Reach, as_guesses, islands_message
from ._settings import read_settings
from ._transductive import _Transductive
from ._unknown import estimate_unknown_fraction, unknown_margins

_TIE_BREAK = 1e-6  # far above rounding, and far below a difference that matters


class OpenSetKeypointClassifier(_Transductive):
    """As :class:`KeypointClassifier`, for a target that also holds classes unknown to the source.

    Partial transport moves only the known share of the unlabelled rows to the classes. The rows
    that no label reaches, and then those that it favours least, are marked as unknown. The paper's
    recipe is ``OpenSetKeypointClassifier(eta, relation="softmax", classifier=SVC(gamma="auto"))``.

    Parameters
    ----------
    unknown_fraction : float in [0, 1] or "auto"
        The share of the unlabelled rows that belong to no class. ``"auto"`` estimates it by
        positive-unlabelled learning, which is rough with few labels: give it if you know it.
    unknown_label : int or str
        What such rows are called. Among string labels it must be a string.
    sort_classes : bool
        Whether `unknown_label` takes its sorted place in ``classes_``, and not the last. The
        metrics and scorers of scikit-learn that read probabilities need that order.
    relation : {"diffusion", "softmax"}
        With ``"softmax"``, the paper's partial KPG-RL plan moves the source onto the known share of
        the target, and the rows that receive least are unknown.
    classifier, reg, rho, divergence
        As in :class:`KeypointClassifier`. The last step chooses among the known classes.

    Attributes
    ----------
    classes_ : ndarray
        The known classes, then `unknown_label`; sorted with `sort_classes`.
    transduction_, label_distributions_, classifier_
        As in :class:`KeypointClassifier`.
    unknown_fraction_ : float
        The fraction that was used.
    unknown_score_ : ndarray, shape (n,)
        For each fitted row, the log odds of being unknown against its best class: positive on the
        unknown ones. For new rows, use the column of `unknown_label` in `predict_proba`.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS. Appendix B.2.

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

    def __init__(
        self,
        unknown_fraction: float | str = "auto",
        unknown_label: Any = -1,
        *,
        sort_classes: bool = False,
        relation: str = "diffusion",
        classifier: Any = None,
        reg: float | str | None = "auto",
        rho: float | tuple[float, float] = 0.1,
        divergence: str | Callable = "js",
    ) -> None:
        self.unknown_fraction = unknown_fraction
        self.unknown_label = unknown_label
        self.sort_classes = sort_classes
        self.relation = relation
        self.classifier = classifier
        self.reg = reg
        self.rho = rho
        self.divergence = divergence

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
        given, target, Ys, Yt, known = self._read(X, y, source, one_class=True)
        classes, diffuses = self._with_unknown(known), self._diffuses(given)
        order = classes.argsort() if self.sort_classes else np.arange(len(classes))
        graph, reach = target.neighbours, Reach(target.neighbours, Yt)
        fraction = self._fraction(reach, Yt)
        if diffuses or given is None:
            helper = None if given is None else (given.neighbours, Ys)
            logits = class_logits(graph, Yt, helper, known=1 - fraction)
            margins = unknown_margins(reach, logits.max(1), Yt, fraction)
            found, taught = probabilities(graph, logits, Yt), reach.reached & (margins < 0)
            self._fit_last_step(target.rows[taught], known[found[taught].argmax(1)])
        else:
            settings = read_settings("softmax", self.reg, self.rho, self.divergence)
            carried = carry_labels(given, target, Ys, Yt, settings, known=1 - fraction)
            margins = unknown_margins(reach, _by_mass(graph, carried.received), Yt, fraction)
            found = carried.votes / carried.votes.sum(1, keepdims=True)
            self._fit_last_step(carried.examples, known[carried.labels])
        if self.classifier_ is not None:
            found = self._last_step(target.rows, known)
        guessed = ~reach.reached & (margins < 0)
        if (reach.islands & guessed).any():
            warn(islands_message(reach.islands & guessed, "raise unknown_fraction"))
        with np.errstate(divide="ignore"):
            logits = np.log(as_guesses(found, guessed, Yt.any(0) | found.any(0)))
        logits = np.column_stack([logits, logits.max(1) + margins])
        found = probabilities(graph, logits, np.pad(Yt, ((0, 0), (0, 1))))
        self.unknown_fraction_, self.unknown_score_ = fraction, margins
        self._unknown_column = int(order.argmax())
        return self._keep(reach, classes[order], found[:, order])

    def _fraction(self, reach: Reach, Yt: np.ndarray) -> float:
        if not isinstance(self.unknown_fraction, str):
            return read_fraction("unknown_fraction", self.unknown_fraction)
        read_choice("unknown_fraction", self.unknown_fraction, ["auto"], " or a number")
        return estimate_unknown_fraction(reach, Yt[:, Yt.any(0)])

    def _of_new_rows(self, rows: Array, found: np.ndarray) -> np.ndarray:
        """The neighbours say how likely a row is to be unknown, unless it is far from them all."""
        known = np.arange(len(self.classes_)) != self._unknown_column
        if self.classifier_ is not None:
            shares = found[:, known].sum(1, keepdims=True)
            found[:, known] = shares * self._last_step(rows, self.classes_[known])
        # Such a row is unknown, or a guess where the caller has ruled that out.
        possible = (
            known & self.label_distributions_.any(0) if self.unknown_fraction == 0 else ~known
        )
        return as_guesses(found, self._beyond_reach(rows), possible)

    def _with_unknown(self, classes: np.ndarray) -> np.ndarray:
        label = self.unknown_label
        if label in classes.tolist() or isinstance(label, str) != (classes.dtype.kind == "U"):
            raise ValueError(
                f"unknown_label must be a new label of the same type as the classes "
                f'{classes.tolist()}, got {label!r}. Among strings, pass unknown_label="unknown".'
            )
        return narrowed(np.array([*classes.tolist(), label], dtype=object))


def _by_mass(graph: NeighbourGraph, received: np.ndarray) -> np.ndarray:
    """Its logarithm. An exact plan gives many rows the same, which rank by what is around them."""
    masses = graph.pool(received)
    around = graph.diffuse(np.column_stack([masses / masses.max(), np.ones(len(masses))]))
    return (np.log(masses) + _TIE_BREAK * around[:, 0] / around[:, 1])[graph.node_of]
