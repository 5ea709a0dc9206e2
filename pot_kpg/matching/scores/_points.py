"""The evidence between two tables of points, as weights on their nodes."""

from functools import cached_property

import numpy as np

from ...base._indices import spread
from ...base._limits import TooLargeError, require_memory
from ...geometry._points import Points
from .._evidence import Evidence
from .._score import Score
from .._transport import DENSE_BYTES, Fit
from ._attributes import standardised

_MOST_ANCHORS = 1024  # pairs that enter a first cost: more add memory, and all are pinned anyway
_MOST_PAIRS = 4e10  # 200,000 a side, which take hours
_NODE_BYTES = 16_000  # of the components, the candidates and their copies


class PointScore(Score):
    """What the scores between two tables of points have in common."""

    @staticmethod
    def require_room(source: Points, target: Points, evidence: Evidence) -> None:
        require_pairs(len(source), len(target), "points")
        tables = [side.bytes_for_components() for side in (source, target)]
        columns = min(len(evidence.pairs), _MOST_ANCHORS) + len(evidence.shared_classes)
        columns += evidence.common[0].shape[1] if evidence.common else 0
        needed = sum(tables) + 2 * max(tables)
        needed += (_NODE_BYTES + 64 * columns) * (len(source) + len(target))
        needed += DENSE_BYTES * min(len(source) * len(target), Fit.dense_up_to)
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
    def anchors(self) -> list[np.ndarray]:
        """The `places`, and a column for each common feature: each means the same on both sides."""
        if not self.evidence.common:
            return self.places
        features = (F - F.mean(0) for F in standardised(self.evidence.common))
        return [np.hstack(parts) for parts in zip(self.places, features, strict=True)]


def require_pairs(m: int, n: int, items: str) -> None:
    """For a kind of data on which each round compares all pairs."""
    if m * n > _MOST_PAIRS:
        raise TooLargeError(
            f"match compares all pairs of {items}, and is limited to {_MOST_PAIRS:.0e} of them, "
            f"but got {m:,} x {n:,}. Match a subsample that holds the given pairs."
        )
