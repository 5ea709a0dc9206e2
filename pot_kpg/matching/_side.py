"""What a match has found out about one side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from ..base._entries import largest_in_rows, listed, minima, with_narrow_indices
from ..base._names import Names
from ..base._stored import Stored


@dataclass(frozen=True)
class Side(Stored):
    """Items that cannot be told apart, such as identical rows, share a node.

    All arrays but `node_of` have an entry for each node.
    """

    node_of: np.ndarray
    weights: np.ndarray  # the mass that a node stands for in the plan
    links: scipy.sparse.csr_array  # to its neighbours
    confidence: np.ndarray  # the probability that its likeliest partner is its counterpart
    present: np.ndarray  # the probability that it has a counterpart of its own
    covered: np.ndarray  # the probability that its population is on the other side
    own_item: np.ndarray | None = None  # that a node is; else all its items are alike
    anchored: np.ndarray | None = None  # whether the evidence has a pair or a label for it
    names: Names = None
    by_area: bool = False  # whether a share of it counts weights, and not items
    alone: np.ndarray | None = None  # the items that are known to have no partner
    columns: dict | None = None  # its labels, by the name under which they were given
    use_rep: str | None = None

    @classmethod
    def of_partners(cls, node_of: np.ndarray, links: Any, expected: Any) -> "Side":
        """From the expected number of partners in each pair of nodes, with a row for each node."""
        counts, expected = np.bincount(node_of) * 1.0, scipy.sparse.csr_array(expected)
        best = np.minimum(-minima(-expected, axis=1) / counts, 1)
        present = np.minimum(expected.sum(1) / counts, 1)
        side = cls(node_of, counts, links, best, present, present)
        # Its population is there if its neighbours have partners half as often as a matched node's.
        around = side.smoothed(present, steps=2)
        usual = present @ around / (present.sum() + 1e-30) + 1e-30
        return replace(side, covered=np.clip((2 * around / usual) ** 2, present, 1))

    def __len__(self) -> int:
        return len(self.node_of)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.node_of, minlength=len(self.weights))

    def mean(self, values: np.ndarray) -> float:
        """Of a value for each node: over the items, or over a surface's area."""
        if not self.by_area:
            return float(values[self.node_of].mean())
        return float(np.average(values, weights=self.weights.astype(float)))

    def without_partners(self, items: np.ndarray) -> "Side":
        if not len(items):
            return self
        items = np.unique(items)
        gone = np.bincount(self.node_of[items], minlength=len(self.weights))
        kept = 1 - gone / np.maximum(self.counts, 1)
        return replace(
            self, alone=items, present=self.present * kept, confidence=self.confidence * (kept > 0)
        )

    @property
    def is_alone(self) -> np.ndarray:
        """For each item."""
        return np.isin(np.arange(len(self)), () if self.alone is None else self.alone)

    def members(self) -> scipy.sparse.csr_array:
        """Each item's share of its node, with a row for each node."""
        shape = len(self.weights), len(self)
        shares = 1 / self.counts[self.node_of]
        return scipy.sparse.csr_array((shares, (self.node_of, np.arange(len(self)))), shape)

    def partners(self, most: int) -> scipy.sparse.csr_array:
        """The items, up to `most`, that stand for each node as a partner."""
        if self.own_item is None:
            return largest_in_rows(self.members(), most).sign()
        return listed(
            1, np.arange(len(self.weights)), self.own_item, (len(self.weights), len(self))
        )

    def nearest_of(self, known: np.ndarray) -> np.ndarray:
        """For each node, the nearest along the links of those in a mask, or else itself."""
        nodes = np.arange(len(known))
        if known.all() or not known.any():
            return nodes
        options = {"directed": False, "unweighted": True, "min_only": True}
        links = with_narrow_indices(self.links)
        nearest = dijkstra(links, indices=nodes[known], return_predecessors=True, **options)[2]
        return np.where(nearest >= 0, nearest, nodes)

    def smoothed(self, values: np.ndarray, steps: int = 1) -> np.ndarray:
        """Each node's mean over its neighbours; 0 for one that has none."""
        degrees = np.maximum(self.links.sum(1), 1e-30).reshape((-1,) + (1,) * (values.ndim - 1))
        for _ in range(steps):
            values = self.links @ values / degrees
        return values
