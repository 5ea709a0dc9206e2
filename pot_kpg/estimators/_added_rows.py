"""Rows that are added to a side, so that each keypoint has a partner of its own.

They are copies of the items that stand in several pairs, since the paper's mask allows each only
one, or the source's class centres, as the partners of labelled target rows.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._limits import require_memory
from ..base._pairs import Pairs
from ..geometry._points import Points
from ..plans._plan import Plan
from ..problem._weights import Weights

_SHARE_BYTES = 48  # of a row's share in a centre, with its copies
_OUTWEIGHED = (
    "The labelled target rows of a class weigh more than it does in the source, so the plan "
    "departs from the source's weights. To keep them, give that class more weight."
)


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


def require_centres(source: Points, count: int) -> None:
    what = f"Pairing {count:,} labelled target rows with the classes of {len(source):,} rows"
    remedy = "A few labels a class are enough: mark the others with -1."
    require_memory(what, _SHARE_BYTES * count * len(source), remedy)


class ClassCentres:
    """A centre for each labelled target row. It takes its mass from the rows of its class."""

    def __init__(self, members: np.ndarray, Yt: np.ndarray, weights: Weights) -> None:
        a, labelled = weights.a, Yt.any(1)
        members = members * np.where(a @ members > 0, a[:, None], 1)
        shares = (members / members.sum(0))[:, Yt[labelled].argmax(1)].T
        self._shares, masses = scipy.sparse.csr_array(shares), weights.b[labelled]
        left, room = a - masses @ shares, a.sum() - masses.sum()
        self.doubts = [] if left.min() >= -1e-9 * a.max() else [_OUTWEIGHED]
        left = np.maximum(left, 0)
        # Rounding must not leave mass to one side when the other has none.
        left *= room / left.sum() if room > 1e-12 * a.sum() else 0
        self.weights = replace(weights, a=np.append(left, masses))

    def below(self, rows: Array) -> Array:
        """Values on the source's rows, with their means on the centres below them."""
        stack = scipy.sparse.vstack if scipy.sparse.issparse(rows) else np.vstack
        return stack([rows, self._shares @ rows])

    def handed_back(self, plan: Plan) -> Plan:
        """The plan with what the centres send given to the rows that they are the means of."""
        rows = scipy.sparse.eye_array(self._shares.shape[1])
        return plan.shared_out(scipy.sparse.hstack([rows, self._shares.T], format="csr"))
