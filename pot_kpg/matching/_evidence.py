"""What is known about the two sides of a match: pairs, classes and common features."""

from dataclasses import dataclass, replace

import numpy as np

from ..base._backends import Array

TRUSTED = 0.5  # the probability from which a given pair is kept


@dataclass(frozen=True)
class Evidence:
    """Indices are those of items, until `on_nodes` makes them those of a geometry's nodes."""

    pairs: np.ndarray  # (U, 2); an index may repeat
    excluded: np.ndarray  # likewise
    classes: tuple[np.ndarray, np.ndarray] | None  # codes that both sides share, and -1 for none
    common: tuple[Array, Array] | None

    def on_nodes(self, source: np.ndarray, target: np.ndarray) -> "Evidence":
        """With the pairs between the items' nodes. The rest stays on the items."""
        pairs, excluded = (
            np.c_[source[K[:, 0]], target[K[:, 1]]]
            for K in (self.pairs, np.unique(self.excluded, axis=0))
        )
        # A node of several items may still have the pair, through another of them.
        excluded, counts = np.unique(excluded, axis=0, return_counts=True)
        possible = np.bincount(source)[excluded[:, 0]] * np.bincount(target)[excluded[:, 1]]
        return replace(self, pairs=pairs, excluded=excluded[counts == possible])

    @property
    def shared_classes(self) -> np.ndarray:
        if self.classes is None:
            return np.zeros(0, np.intp)
        return np.setdiff1d(np.intersect1d(*self.classes), -1)
