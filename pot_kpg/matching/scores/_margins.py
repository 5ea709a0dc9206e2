"""The odds that two rows of large tables are partners, from their margin over the next rows.

A pair's *rarity* is the log of how many strangers would have such a margin. Decoys show that:
queries that miss a row as real ones do, but may not find it. They go through the same index, so
what that overlooks makes no pair look rarer.
"""

import numpy as np
import scipy.sparse
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import isotonic_regression

from ...base._entries import entries
from ...base._indices import spread
from ...costs._factored import FactoredCost
from ...costs._scanner import Passes
from ...costs._search import Search
from ...geometry._scaling import unit_rows
from .._transport import prior_log_odds

LISTED = 5  # candidates of a row: more take memory, and seldom win
_NEXT = slice(1, 3)  # the ranks that a margin is over: later ones may lie in another cluster
_DECOYS, _TAIL = 2500, 15  # queries, and the rarest of their finds, past which it is extrapolated
_BINS = np.linspace(-20, 17, 149)
_RANDOM = 1000  # rows of each side, that show the distances between strangers
_SAFETY = 1.3  # times the decoys' count: the two ends of a pair of strangers can be rare together


class Margins:
    """`found` are each query's nearest rows, and `squares` their distances. All have length 1."""

    def __init__(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        passes: Passes,
        regret: float,
        rng: np.random.Generator,
    ) -> None:
        search = Search(rows, passes, regret)
        self.found, self.squares = search.nearest(queries, LISTED)
        self._floor = 1e-4 * float(np.median(self.squares[:, -1])) + 1e-10  # of rounding
        self._next = self._logs(self.squares[:, _NEXT]).mean(1)
        some, own = (rng.integers(len(Z), size=_DECOYS) for Z in (queries, rows))
        decoys = unit_rows(rows[own] + queries[some] - rows[self.found[some, 0]])
        found, squares = search.nearest(decoys, LISTED + 1)
        logs = self._logs(np.sort(np.where(found == own[:, None], np.inf, squares))[:, :LISTED])
        margins = logs - logs[:, _NEXT].mean(1, keepdims=True)
        self._by_chance = np.sort(margins, axis=None)
        self._usual = np.median(margins[:, 0])

    def excess(self, nodes: np.ndarray) -> float:
        """The share whose nearest row stands out, beyond chance's half (Storey, 2002)."""
        ahead = np.sum(self.of(nodes, self.squares[nodes, 0]) < self._usual)
        return float(2 * ahead / max(len(nodes), 1) - 1)

    def of(self, nodes: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """The margins of some queries at these distances: the lower, the nearer."""
        return self._logs(squares) - self._next[nodes]

    def rarities(self, nodes: np.ndarray, squares: np.ndarray) -> np.ndarray:
        margins, known = self.of(nodes, squares), self._by_chance
        counts, middle = np.log((np.arange(len(known)) + 0.5) / _DECOYS), _DECOYS // 8
        slope = (counts[middle] - counts[_TAIL]) / (known[middle] - known[_TAIL] + 1e-6)
        beyond = counts[_TAIL] + slope * (margins - known[_TAIL])
        found = np.where(margins < known[_TAIL], beyond, np.interp(margins, known, counts))
        return found.clip(-50).astype(np.float32)

    def _logs(self, squares: np.ndarray) -> np.ndarray:
        return np.log(squares + self._floor)


def listed_rarities(
    left: np.ndarray, right: np.ndarray, ends: list[Margins], always: scipy.sparse.csr_array
) -> scipy.sparse.csr_array:
    """The means of both ends', for the pairs that either has found, and those in `always`."""
    (m, n), (_, i, j), (forth, back) = always.shape, entries(always), ends
    keys = [i * np.intp(n) + j, np.arange(m)[:, None] * n + forth.found]
    keys.append(back.found * np.intp(n) + np.arange(n)[:, None])
    given = (2 - 2 * FactoredCost(left, right).entries(i, j)).clip(0)
    unique, first = np.unique(np.concatenate(keys, axis=None), return_index=True)
    squares = np.concatenate([given, forth.squares, back.squares], axis=None)[first]
    i, j = (nodes.astype(np.int32) for nodes in np.divmod(unique, n))
    rarities = (forth.rarities(i, squares) + back.rarities(j, squares)) / 2
    # Beyond both lists a margin says only that, so there the rank among random pairs counts.
    far = np.flatnonzero((squares > forth.squares[i, -1]) & (squares > back.squares[j, -1]))
    some = [Z[spread(len(Z), _RANDOM)] for Z in (left, right)]
    usual = np.sort(2 - 2 * some[0] @ some[1].T, axis=None)
    nearer = np.searchsorted(usual, squares[far]) / len(usual) * np.sqrt(m * n)
    rarities[far] = np.log(nearer + np.exp(rarities[far]))
    return scipy.sparse.csr_array((rarities, (i, j)), (m, n))


def log_odds(
    rarities: np.ndarray, expected: np.ndarray, m: float, n: float, most: float
) -> np.ndarray:
    """Of the listed pairs, from the partners `expected` in each, among m and n items.

    Where partners look like strangers, any number of them would fit. So `most` bounds it.
    """
    expected = expected * min(most / (expected.sum(dtype=float) + 1e-9), 1)
    width, matched = _BINS[1] - _BINS[0], expected.sum(dtype=float) + 1e-9
    bins = np.rint((rarities - _BINS[0]) / width).clip(0, len(_BINS) - 1).astype(int)
    partners = gaussian_filter1d(np.bincount(bins, expected, len(_BINS)), 2, mode="nearest") / width
    strangers = _SAFETY * np.sqrt(m * n) * np.exp(_BINS)
    ratios = isotonic_regression(
        partners / strangers + 0.01 / max(m, n), weights=strangers, increasing=False
    )
    prior = np.log(m * n / matched) + prior_log_odds(matched, m, n)
    tilt = (rarities + 1) / 50  # so that the nearer pair wins a tie
    return (np.interp(rarities, _BINS, np.log(ratios.x) + prior) - tilt).astype(np.float32)
