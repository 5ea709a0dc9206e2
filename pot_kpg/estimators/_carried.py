"""The paper's way to classify: its plan carries the source's rows and labels to the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..base._arrays import to_host
from ..base._errors import warn
from ..geometry._points import Points
from ..models._outcome import warn_of
from ..models._result import operands
from ..plans._plan import barycentres
from ..problem._weights import read_weight_pair
from ._coupling import couple_by_labels
from ._settings import Settings

_TINY = 1e-300  # so that a row that receives nothing has a logarithm


class Carried(NamedTuple):
    votes: np.ndarray  # the mass that each target row gets from each class
    received: np.ndarray  # the mass that it gets in all
    examples: np.ndarray  # for a last step: the source's images, then the labelled target rows
    labels: np.ndarray  # their classes, as columns of the votes


def carry_labels(
    source: Points,
    target: Points,
    Ys: np.ndarray,
    Yt: np.ndarray,
    settings: Settings,
    known: float = 1.0,
) -> Carried:
    """The source weighs as much as the labelled rows and the `known` share of the others (B.2)."""
    weights, labelled = read_weight_pair(None, None, (len(source), len(target))), Yt.any(1)
    if known < 1 and not labelled.all():
        mass = float(weights.b @ np.where(labelled, 1, known))
        weights = replace(weights, a=mass * weights.a)
        settings = replace(settings, model=replace(settings.model, mass=mass))
    outcome, centres = couple_by_labels(source, target, Ys, Yt, weights, settings)
    for doubt in centres.doubts:
        warn(doubt)
    warn_of(outcome)
    plan, points = outcome.found.plan, to_host("X", target.rows)
    moved = np.flatnonzero(Ys.any(1) & (plan.sum(1)[: len(Ys)] > 0))
    images = barycentres(*operands(plan, "X", points))[moved]
    votes = plan.T @ np.pad(Ys, ((0, plan.shape[0] - len(Ys)), (0, 0)))  # the centres have none
    return Carried(
        votes + _TINY,
        plan.sum(0) + _TINY,
        np.vstack([images, points[labelled]]),
        np.append(Ys[moved].argmax(1), Yt[labelled].argmax(1)),
    )
