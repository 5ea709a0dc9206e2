"""What the scores between two tables of points share: their evidence, limits and findings."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ...base._entries import entries, listed
from ...base._indices import spread
from ...base._limits import require_memory
from ...geometry._points import Points
from .._evidence import SURE, Evidence
from .._maps import FeatureMap
from .._score import Findings, Run, Score
from .._side import Side
from .._transport import DENSE_BYTES, DENSE_UP_TO, RoundPlan
from ._attributes import standardised

_MOST_ANCHORS = 1024  # pairs that enter a first cost: more add memory, and all are pinned anyway
_NODE_BYTES = 16_000  # of the components, the candidates and their copies
_FAINT = 0.05  # of its mass, that a row without a partner sends
LINKS = 10  # of a node, that the result keeps


class PointScore(Score):
    """What the scores between two tables of points have in common."""

    @staticmethod
    def require_room(source: Points, target: Points, evidence: Evidence) -> None:
        tables = [side.bytes_for_components() for side in (source, target)]
        columns = min(len(evidence.pairs), _MOST_ANCHORS) + len(evidence.shared_classes)
        columns += evidence.common[0].shape[1] if evidence.common else 0
        needed = sum(tables) + 2 * max(tables)
        needed += (_NODE_BYTES + 64 * columns) * (len(source) + len(target))
        needed += DENSE_BYTES * min(len(source) * len(target), DENSE_UP_TO)
        what = f"match on {len(source):,} x {len(target):,} points"
        require_memory(what, needed, "Use fewer rows, features or classes.")
        for side in (source, target):
            if len(side.counts) == 1 < len(side):
                raise ValueError(
                    f"The rows of {side.name} are all the same, so nothing tells its items apart. "
                    "Pass features in which they differ."
                )

    @property
    def sides(self) -> tuple:
        return self.source.components, self.target.components

    def maps(self, plan: Any, pairs: np.ndarray, images: Sequence) -> tuple[FeatureMap, FeatureMap]:
        """In both directions."""
        source, target = self.sides
        return (
            FeatureMap(source, target, self.source.columns, plan, pairs, images[0]),
            FeatureMap(target, source, self.target.columns, plan.T, pairs[:, ::-1], images[1]),
        )

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For each side's nodes, a column of sum 1 for each pair and each shared class."""
        evidence, places = self.evidence, []
        pairs = evidence.pairs[spread(len(evidence.pairs), _MOST_ANCHORS)]
        for side, counts in enumerate(self.counts):
            marks = np.equal.outer(np.arange(len(counts)), pairs[:, side])
            if evidence.classes:
                members = np.equal.outer(evidence.classes[side], evidence.shared_classes)
                marks = np.hstack([marks, members])
            places.append(marks / marks.sum(0))
        return places

    @cached_property
    def columns(self) -> list[np.ndarray]:
        """The `places`, and a column for each common feature: each means the same on both sides."""
        if not self.evidence.common:
            return self.places
        features = (F - F.mean(0) for F in standardised(self.evidence.common))
        return [np.hstack(parts) for parts in zip(self.places, features, strict=True)]


class PartnerScore(PointScore):
    """One whose last plans hold the probabilities that two rows are the same item."""

    @cached_property
    def given(self) -> scipy.sparse.csr_array:
        i, j = self.evidence.pairs.T
        return listed(1, i, j, (len(self.counts[0]), len(self.counts[1])))

    def findings(self, run: Run) -> Findings:
        expected = run.plan.matrix()
        plan = with_faint_mass(run.plan, run.fit.cost.matrix, self.counts)
        sides = [
            Side.of_partners(nodes.node_of, nodes.neighbours.links(LINKS), matrix)
            for nodes, matrix in zip(self.sides, (expected, expected.T), strict=True)
        ]
        source, target = (
            replace(side, anchored=places.sum(1) > 0)
            for side, places in zip(sides, self.places, strict=True)
        )
        sure = sure_pairs(expected, self.counts)
        soft, images = self.for_maps(run)
        return Findings(plan, (source, target), self.maps(soft, sure, (images, None)))

    @abstractmethod
    def for_maps(self, run: Run) -> tuple[Any, np.ndarray | None]:
        """The soft plan that the maps are fitted to, and the source's images if it knows them."""


def with_faint_mass(plan: RoundPlan, cost: scipy.sparse.csr_array, counts: Sequence) -> Any:
    """A row without a partner sends a little mass to its likeliest ones, which carries values."""
    (values, i, j), faint = entries(cost), 0
    likeness = np.exp(-values.clip(0, 80), dtype=np.float64)
    for nodes, own, has in zip((i, j), counts, plan.marginals, strict=True):
        shares = likeness / np.bincount(nodes, likeness)[nodes]
        faint = faint + _FAINT * (own - has).clip(0)[nodes] * shares
    return plan.matrix() + listed(faint, i, j, cost.shape)


def sure_pairs(expected: scipy.sparse.csr_array, counts: Sequence) -> np.ndarray:
    """The pairs of nodes in which nearly all the items of one are expected to have partners."""
    mass, i, j = entries(expected)
    return np.c_[i, j][mass > SURE * np.minimum(counts[0][i], counts[1][j])]
