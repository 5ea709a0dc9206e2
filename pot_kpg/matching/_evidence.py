"""What is known about the two sides of a match: pairs, classes and common features."""

from dataclasses import dataclass, replace

import numpy as np

from ..base._arrays import to_host
from ..base._backends import Array
from ..base._entries import argmax_in_rows, listed

PRIOR_ODDS = 9  # that a piece of the evidence is right
TRUSTED = 0.5  # the probability from which a given pair is kept
SURE = 0.9  # and from which a partner is called confident


@dataclass(frozen=True)
class Evidence:
    """Indices are those of items, until `on_nodes` makes them those of a geometry's nodes."""

    pairs: np.ndarray  # (U, 2); an index may repeat
    excluded: np.ndarray  # likewise
    classes: tuple[np.ndarray, np.ndarray] | None  # codes that both sides share, and -1 for none
    common: tuple[Array, Array] | None  # NaN where a value is missing; dense on the nodes

    def on_nodes(self, source: np.ndarray, target: np.ndarray) -> "Evidence":
        """From the node of each item. The pairs stay in their order."""
        pairs, excluded = (
            np.c_[source[K[:, 0]], target[K[:, 1]]]
            for K in (self.pairs, np.unique(self.excluded, axis=0))
        )
        # A node of several items may still have the pair, through another of them.
        excluded, counts = np.unique(excluded, axis=0, return_counts=True)
        possible = np.bincount(source)[excluded[:, 0]] * np.bincount(target)[excluded[:, 1]]
        classes, common = self.classes, self.common
        return Evidence(
            pairs,
            excluded[counts == possible],
            classes and (_commonest(classes[0], source), _commonest(classes[1], target)),
            common and (_means(common[0], source), _means(common[1], target)),
        )

    def with_distinct_pairs(self) -> tuple["Evidence", np.ndarray]:
        """Sorted, so that their order and repetition change nothing; and each old pair's place."""
        pairs, places = np.unique(self.pairs, axis=0, return_inverse=True)
        return replace(self, pairs=pairs), places.ravel()

    @property
    def T(self) -> "Evidence":
        classes, common = (two and (two[1], two[0]) for two in (self.classes, self.common))
        return Evidence(self.pairs[:, ::-1], self.excluded[:, ::-1], classes, common)

    @property
    def pieces(self) -> int:
        """The pairs, the labels of the side with fewer, and one for common features."""
        labelled = min(
            (np.isin(y, self.shared_classes).sum() for y in self.classes or ()), default=0
        )
        return len(self.pairs) + int(labelled) + bool(self.common)

    @property
    def shared_classes(self) -> np.ndarray:
        if self.classes is None:
            return np.zeros(0, np.intp)
        return np.setdiff1d(np.intersect1d(*self.classes), -1)


def _commonest(codes: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Of each node's classes, or -1 if none of its items has one."""
    shape = nodes.max() + 1, codes.max() + 2
    return argmax_in_rows(listed(codes >= 0, nodes, codes + 1, shape)) - 1


def _means(table: Array, nodes: np.ndarray) -> np.ndarray:
    """Of each node's rows, without the missing values."""
    table, items = to_host("common", table), np.arange(len(nodes))
    members = listed(1, nodes, items, (nodes.max() + 1, len(nodes)))
    with np.errstate(invalid="ignore"):
        return (members @ np.nan_to_num(table)) / (members @ ~np.isnan(table))
