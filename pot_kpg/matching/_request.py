"""The way from two domains and their evidence, through the loop, to a `Matching`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_random_state

from ..base._errors import warn
from ..costs._scanner import Passes
from ..geometry._geometry import Geometry
from ..geometry._graph import Network
from ..geometry._mesh import Surface
from ..geometry._points import Points
from ..problem._options import Options
from ._anchors import with_anchors
from ._columns import looked_up
from ._evidence import PRIOR_ODDS, SURE, TRUSTED, Evidence
from ._judge import RELIABLE, SIGNIFICANT
from ._large import Sampled, is_large, require_room
from ._loop import Matcher, Report, refine
from ._matching import Matching
from ._reading import read_evidence
from ._restart import restart
from ._score import Findings, Score, require_pairs
from ._side import Side
from .scores._features import FeatureScore
from .scores._graphs import GraphScore
from .scores._modes import ModeScore
from .scores._populations import PopulationScore
from .scores._slices import WarpScore
from .scores._surfaces import SurfaceScore

# The scores for each kind of data, the simplest first.
_SCORES: dict[type, tuple[str, list[type[Score]]]] = {
    Points: ("a table of points", [PopulationScore, WarpScore, FeatureScore]),
    Network: ("a graph", [GraphScore]),
    Surface: ("a mesh", [ModeScore, SurfaceScore]),
}
_FAILURE = (
    "Evidence that was held out is predicted no better than shuffled evidence. Check the pairs, "
    "and give more: about ten, spread over the data, or a few labels for each class. Cut "
    "surfaces need at least three."
)
_MIRRORED = (
    "The source is matched to its mirror image. Unless the target is mirrored, the given pairs "
    "have left and right swapped: check them."
)
_NO_STRUCTURE = (
    "Without evidence, separate searches found no partners that stand out and that they agree on. "
    "Give about ten pairs in K, a few labels for each class, or features in common=."
)


def read_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


@dataclass(frozen=True)
class Request:
    """`sides` and `evidence` have the anchors in them, and `own` are the sides without."""

    sides: tuple[Any, Any]
    own: tuple[Geometry, Geometry]
    evidence: Evidence
    answers: np.ndarray  # the rows of K, with -1 for "has no partner"
    reported: int  # the first pairs of the evidence, which are the caller's
    columns: tuple[dict, dict]  # each side's labels, if they were given by name

    @classmethod
    def read(
        cls,
        own: tuple[Geometry, Geometry],
        data: tuple[Any, Any],
        K: Any,
        labels: Any,
        common: Any = None,
        exclude: Any = (),
        by: Any = None,
        anchors: Any = None,
    ) -> "Request":
        (first, kinds), (second, _) = (_SCORES[type(side)] for side in own)
        if first != second:
            raise ValueError(
                f"{own[0].name} is {first} and {own[1].name} is {second}, but match takes two of a "
                "kind. A bare matrix is always points: wrap an adjacency in Graph, and a scan's "
                "points in Mesh."
            )
        classes, common = looked_up("labels", labels, data), looked_up("common", common, data)
        given, answers = read_evidence(*own, K, classes, common, exclude, by)
        sides, evidence = with_anchors(own, given, anchors)
        if is_large(sides, evidence):
            require_room(sides, evidence)
        else:
            if not isinstance(sides[0], Network):
                require_pairs(*sides)
            sides = sides[0].whole(), sides[1].whole()
            for kind in kinds:
                kind.require_room(*sides, evidence)
        keys = (
            (None, None) if labels is None else (labels,) * 2 if isinstance(labels, str) else labels
        )
        ours, theirs = (
            {key: classes[s].copy()} if isinstance(key := keys[-s], str) else {} for s in (0, 1)
        )
        return cls(sides, own, evidence, answers, len(evidence.pairs), (ours, theirs))

    def with_pairs(self, pairs: np.ndarray) -> "Request":
        """Further ones, which the result does not list as given."""
        return replace(
            self, evidence=replace(self.evidence, pairs=np.r_[self.evidence.pairs, pairs])
        )

    def answer(
        self,
        rng: np.random.Generator,
        verbose: bool,
        start: Matching | None = None,
        client: Any = None,
    ) -> Matching:
        sides, report, searched = self.sides, Options(verbose=verbose).report, self.evidence.pieces
        with sides[0].gpu.without_autocast(), sides[1].gpu.without_autocast():
            if is_large(sides, self.evidence):
                kinds, passes = _SCORES[type(sides[0])][1], Passes(client, verbose)
                large = Sampled(kinds, sides, self.evidence, rng, report, passes)
                findings, trust, nats = large.findings(start)
            else:
                (findings, trust, nats), searched = self._on_all_nodes(rng, report, start)
        if findings.mirrors and nats > RELIABLE:
            warn(_MIRRORED)
        of_items = any(map(_tells_items_apart, findings.sides, self.evidence.pairs.T))
        return self._matching(findings, trust, of_items, nats, searched)

    def _on_all_nodes(
        self, rng: np.random.Generator, report: Report, start: Matching | None
    ) -> tuple[tuple[Findings, np.ndarray, float], int]:
        """With the pieces of evidence at the last full search."""
        sides = self.sides
        on_nodes = self.evidence.on_nodes(sides[0].node_of, sides[1].node_of)
        (evidence, numbers), found = on_nodes.with_distinct_pairs(), None
        kinds = [kind for kind in _SCORES[type(sides[0])][1] if kind.applies(*sides, evidence)]
        if start is not None and evidence.pieces:
            found = restart(start, kinds, sides, evidence, rng, partial(refine, report=report))
        searched = start._history[2] if start and found else evidence.pieces
        findings, trust, nats = found or Matcher(kinds, sides, evidence, rng, report).findings()
        return (findings, trust[numbers], nats), searched

    def failed(self, rng: np.random.Generator) -> Matching:
        """Where nothing is known: a plan from one arbitrary pair, which is not believed."""
        found = self.with_pairs(np.zeros((1, 2), np.intp)).answer(rng, False)
        source, target = (replace(side, confidence=0 * side.confidence) for side in found._sides)
        return replace(found, _source=source, _target=target, _failure=_NO_STRUCTURE)

    def _matching(
        self, findings: Findings, trust: np.ndarray, of_items: bool, nats: float, searched: int
    ) -> Matching:
        # All that was found holds only if the evidence is more than chance.
        belief, plan, sides = float(expit(nats - SIGNIFICANT)), findings.plan, []
        failure = "" if nats > RELIABLE else _FAILURE if self.evidence.pieces else _NO_STRUCTURE
        paired, trust = (
            (self.answers >= 0).all(1),
            trust[: self.reported] * (belief if failure else 1),
        )
        in_order = np.zeros(len(self.answers))
        in_order[paired] = trust[: paired.sum()]
        for s, (side, own) in enumerate(zip(findings.sides, self.own, strict=True)):
            side = replace(side, node_of=side.node_of[: len(own)], names=own.names)
            side = replace(
                side,
                confidence=belief * side.confidence,
                columns=self.columns[s],
                use_rep=own.use_rep,
            )
            said = self.answers[:, 1 - s] < 0
            items = self.answers[said, s]
            # The run was not told, so its own belief in a partner tests the answer.
            has = belief * (side.confidence if side.by_area else side.present)[side.node_of[items]]
            in_order[said] = PRIOR_ODDS * (1 - has) / (PRIOR_ODDS * (1 - has) + has)
            sides.append(side.without_partners(items[in_order[said] >= TRUSTED]))
        return Matching(
            plan,
            sides[0],
            sides[1],
            self.answers,
            np.r_[in_order, trust[paired.sum() :]],
            self.evidence.excluded,
            failure,
            of_items,
            findings.maps,
            (findings.model, min(nats, 1e3), searched),
        )


def _tells_items_apart(side: Side, given: np.ndarray) -> bool:
    """Whether a third of the partners that were not given are likely, and more than a few."""
    confidence, present = (
        np.delete(x, side.node_of[given]) for x in (side.confidence, side.present)
    )
    # Between two scans the nearest vertex may be likely, but it is never sure.
    likely = confidence[confidence > (SURE if side.by_area else TRUSTED)].sum()
    return bool(likely >= min(max(present.sum() / 3, 3, len(present) / 200), len(present) / 2))
