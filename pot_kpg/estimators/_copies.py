"""Copies of the items that stand in several pairs, since the paper's mask allows each only one."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..base._pairs import Pairs
from ..geometry._points import Points
from ..plans._plan import Plan
from ..problem._weights import Weights


class Copies:
    """Such an item gets a copy for each further pair, and its pairs share its weight equally.

    `rows` gives on each side the item behind each row: first all items, then the copies.
    """

    def __init__(self, pairs: Pairs, weights: Weights) -> None:
        self._sizes = len(weights.a), len(weights.b)
        self.rows, ends, shared = [], [], []
        for items, masses in zip(pairs, (weights.a, weights.b), strict=True):
            again = np.ones(len(items), dtype=bool)
            again[np.unique(items, return_index=True)[1]] = False
            rows = np.append(np.arange(len(masses)), items[again])
            self.rows.append(rows)
            ends.append(np.where(again, len(masses) + np.cumsum(again) - 1, items))
            shared.append((masses / np.bincount(rows))[rows])
        self.pairs, self.weights = Pairs(*ends), replace(weights, a=shared[0], b=shared[1])

    def extended(self, source: Points, target: Points) -> tuple[Points, Points]:
        source, target = (
            Points(side.name, side.rows[rows], columns=side.columns)
            if len(rows) > len(side)
            else side
            for side, rows in zip((source, target), self.rows, strict=True)
        )
        return source, target

    def handed_back(self, plan: Plan) -> Plan:
        """The plan with what the copies move given to their items."""
        merges = [
            scipy.sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))
            if len(rows) > size
            else None
            for rows, size in zip(self.rows, self._sizes, strict=True)
        ]
        return plan if plan.shape == self._sizes else plan.shared_out(*merges)
