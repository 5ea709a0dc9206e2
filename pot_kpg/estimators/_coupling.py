"""The plan between two domains that the estimators rest on, from pairs or from labels."""

from collections.abc import Iterator

import numpy as np

from ..base._pairs import Pairs
from ..costs._factored import FactoredCost
from ..geometry._points import Points
from ..guide._guide import SINGLE_KEYPOINT, read_guide_settings
from ..matching._smooth import diffusion_guide
from ..models._guided import solve_with_relations
from ..models._outcome import Outcome
from ..models._route import Task
from ..problem._weights import Weights
from ._added_rows import ClassCentres, Copies, require_centres
from ._propagation import classify
from ._proportions import size_free_guide
from ._refinement import Refinement, require_room_for_refinement
from ._settings import Settings

_LEARNED, _LEARNED_WITH_LABELS = 0.8, 0.5  # the learned cost's weight beside the first guide


def couple_by_pairs(
    source: Points, target: Points, pairs: Pairs, weights: Weights, settings: Settings
) -> tuple[Outcome, Copies]:
    """The plan has each side's rows, and then the copies of those in several pairs."""
    copies = Copies(pairs, weights)
    task = Task(*copies.extended(source, target), copies.pairs, copies.weights, settings.model)
    if not settings.refines or not len(pairs.i):
        return _by_relations(task, settings), copies
    refinement = Refinement(task, settings.options)
    first, second = source.neighbours, target.neighbours
    if settings.model.strengths is None:
        G = diffusion_guide(first.relation_to(pairs.i), second.relation_to(pairs.j))
    else:
        G = size_free_guide((first, second), (first.seeds(pairs.i), second.seeds(pairs.j)))
        G = G.take(first.node_of, second.node_of)
    bases = source.basis[copies.rows[0]], target.basis[copies.rows[1]]
    doubts = _doubts(source, target, pairs)
    return refinement.run(G.take(*copies.rows), bases, _LEARNED, doubts), copies


def couple_by_labels(
    source: Points,
    target: Points,
    Ys: np.ndarray,
    Yt: np.ndarray,
    weights: Weights,
    settings: Settings,
) -> tuple[Outcome, ClassCentres]:
    """Pair each labelled target row with its class's source centre (B.2).

    The plan has the source's rows and then the centres.
    """
    labelled = np.flatnonzero(Yt.any(1))
    require_centres(source, len(labelled))
    pairs = Pairs(len(source) + np.arange(len(labelled)), labelled)
    found = Ys
    if settings.refines:
        unextended = Task(source, target, pairs, weights, settings.model)
        require_room_for_refinement(unextended, settings.options)
        found = classify(source.neighbours, Ys)
    centres = ClassCentres(np.where(Ys.any(1, keepdims=True), Ys, found), Yt, weights)
    extended = Points(source.name, centres.below(source.rows), columns=source.columns)
    task = Task(extended, target, pairs, centres.weights, settings.model)
    if not settings.refines:
        return _by_relations(task, settings), centres
    theirs = classify(target.neighbours, Yt, (source.neighbours, Ys))
    G = FactoredCost.one_minus_product(centres.below(found), theirs)
    bases = centres.below(source.basis), target.basis
    doubts = (*identical_rows(source), *identical_rows(target))
    if np.count_nonzero(Yt.any(0)) == 1:
        doubts += (f"yt labels one class, which counts as one keypoint. {SINGLE_KEYPOINT}",)
    return Refinement(task, settings.options).run(G, bases, _LEARNED_WITH_LABELS, doubts), centres


def identical_rows(side: Points) -> Iterator[str]:
    if len(side) > 1 and len(side.neighbours.nodes) == 1:
        yield f"All rows of {side.name} are identical, so none can be told apart. Check them."


def _by_relations(task: Task, settings: Settings) -> Outcome:
    guide = settings.guide or read_guide_settings("softmax", 0.1, "js")  # unused, without pairs
    return solve_with_relations(task, guide, settings.options, if_large="auto")


def _doubts(source: Points, target: Points, pairs: Pairs) -> tuple[str, ...]:
    doubts = [*identical_rows(source), *identical_rows(target)]
    if len(pairs.i) == 1:
        return (*doubts, SINGLE_KEYPOINT)
    for side, keypoints in zip((source, target), pairs, strict=True):
        graph = side.neighbours
        on_one_node = len(np.unique(graph.node_of[keypoints])) == 1
        if on_one_node and len(graph.nodes) > 1:
            doubts.append(f"All keypoints of {side.name} are identical, so they count as one.")
    return tuple(doubts)
