"""From distances between rows to the odds that they are partners, and not merely neighbours.

Around any row, the strangers lie roughly as a Poisson process, whose density and dimension its
nearest ones show. A pair's *rarity* is the log of how many strangers would be as near. The odds
are the ratio of two histograms of rarities under the last plan: that of partners, and that of
decoys, which are pairs known to be wrong.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import isotonic_regression
from scipy.special import digamma

from ...base._devices import Device
from ...base._entries import entries, with_values
from ...base._indices import spread
from ...costs._candidates import candidate_list
from ...costs._factored import FactoredCost
from ...costs._search import nearest
from .._transport import prior_log_odds

NEIGHBOURS = 16  # that show a row's surroundings: more are steadier, and fewer more local
_SAMPLE = 300  # rows, on which two distances are compared
_BINS = np.linspace(-5, 3, 65)  # of the arcsinh of a rarity
_THINNING = 1.7  # the power of chance's tail: above 1, as a rarity is the mean of two ends'
_STRETCH = 1.2  # of a decoy's rarity in a learned metric, where ties flatten its surroundings
_ORDINARY = 0.99  # the quantile of the nodes' counts, up to a few times which they are typical
_FEW = 5  # given pairs, which have half of the say that many would have
_BLUR = 4  # the power of a partner's cosine by which a prediction keeps near rows apart
_PRIOR = 0.15  # the pull of a small overlap towards one half, as faint partners are easily missed
_NEAR_COPIES = 25  # times both sides' leverage: more doubts partners that have near copies


class Distances(NamedTuple):
    """``cost - own`` is one minus a cosine, where `own` is sparse.

    `directions` are the target's rows, of length 1, in the space of that cosine.
    """

    cost: FactoredCost
    own: scipy.sparse.csr_array
    directions: np.ndarray
    learned: bool  # whether the metric was fitted to the pairs

    def rows(self, side: int, nodes: np.ndarray) -> np.ndarray:
        cost, own = (self.cost.T, self.own.T.tocsr()) if side else self[:2]
        return cost.rows(nodes) - own[nodes].toarray()


def as_typical(expected: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Weights of the same sum, under which pairs are typical of partners.

    Only the given ones were not chosen for being near, so they get up to half of the say.
    """
    known = expected[given].sum() + 1e-9
    say = known / (known + _FEW) / 2
    return expected * (1 - say + say * given * expected.sum() / known)


def better_of(
    first: Distances, second: Distances, plan: scipy.sparse.csr_array, order: np.ndarray
) -> Distances:
    """The second, if the plan's pairs are rarer under it by two standard errors."""
    likely = scipy.sparse.csr_array(plan * (plan > 1 / NEIGHBOURS))
    rows = order[likely.sum(1)[order] > 0]
    if not len(rows):
        return first
    rows = rows[spread(len(rows), _SAMPLE)]
    (mass, i, j), rarities = entries(likely[rows]), []
    for distances in (first, second):
        block = distances.rows(0, rows)
        count = min(NEIGHBOURS, block.shape[1])
        least = np.sort(np.partition(block, count - 1)[:, :count])
        floor = _floor(least)
        origin, slope = _surroundings(np.log(least.clip(0) + floor))
        rarities.append(np.arcsinh((np.log(block[i, j].clip(0) + floor) - origin[i]) / slope[i]))
    gains = mass * (rarities[0] - rarities[1])
    return second if gains.sum() > 2 * np.linalg.norm(gains) else first


class Rarities:
    """`listed` has those of the nearest pairs of each row and column, and of those in `always`."""

    def __init__(
        self, distances: Distances, always: scipy.sparse.csr_array, device: Device
    ) -> None:
        self._distances, shape = distances, always.shape
        near = candidate_list(distances.cost.for_passes_on(device), NEIGHBOURS)
        pattern = with_values(near, np.ones(near.nnz)) + distances.own.sign() + always
        _, i, j = entries(scipy.sparse.csr_array(pattern).sorted_indices())
        values = distances.cost.entries(i, j) - np.ravel(distances.own[i, j])
        self._floor, self._around = _floor(values), []
        logs, kept = np.log(values.clip(0) + self._floor, dtype=float), np.ravel(always[i, j]) > 0
        for nodes, size, others in zip((i, j), shape, shape[::-1], strict=True):
            order = np.lexsort((logs, nodes))
            first = np.searchsorted(nodes[order], np.arange(size))
            least = order[first[:, None] + np.arange(min(NEIGHBOURS, others))]
            self._around.append(_surroundings(logs[least]))
            kept[least] = True
        i, j = i[kept], j[kept]
        self.listed = scipy.sparse.csr_array((self._of(logs[kept], i, j), (i, j)), shape)
        self._values = values[kept]

    def decoys(
        self, expected: np.ndarray, counts: tuple[np.ndarray, np.ndarray], leverage: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Of each kind: how many a row has of each of some rarities, and those rarities."""
        values, i, j = entries(self.listed)
        # One block of copies, as of empty rows, says nothing of how often other rows recur.
        a, b = (np.minimum(c, 4 * np.quantile(c, _ORDINARY)) for c in counts)
        expected = expected * np.minimum(a[i] / counts[0][i], b[j] / counts[1][j])
        # The other candidates of the rows and columns that have a partner. They seem less rare
        # than they are, since a row that is in a whitening is pushed away from its neighbours.
        by_row = np.bincount(i, expected, len(a))[i] * b[j] - expected
        by_column = np.bincount(j, expected, len(b))[j] * a[i] - expected
        weights = (by_row + by_column * b.sum() / a.sum()) / (2 * expected.sum() + 1e-9)
        yield weights, 2 + (_STRETCH if self._distances.learned else 1 + leverage) * (values - 2)
        # The target's rows against each other, with the noise of the nearest pair.
        rows, others, squares = self._among_targets
        noise = self._values.min().clip(0, 0.99)
        logs = np.log(noise + (1 - noise) * squares / 2 + self._floor)
        origin, slope = _surroundings(logs[:, 1:])
        weights = b[rows, None] * (b[others] - (others == rows[:, None])) / b[rows].sum()
        if not self._distances.learned:  # a noisy prediction blurs what sets near rows apart
            weights *= (1 - np.average(self._values, weights=expected + 1e-12)).clip(0) ** _BLUR
        yield weights.ravel(), ((logs - origin[:, None]) / slope[:, None]).ravel()

    def rows(self, side: int, nodes: np.ndarray) -> np.ndarray:
        logs = np.log(self._distances.rows(side, nodes).clip(0) + self._floor)
        own, others = nodes[:, None], np.arange(logs.shape[1])
        return self._of(logs, others, own) if side else self._of(logs, own, others)

    @cached_property
    def _among_targets(self) -> tuple[np.ndarray, ...]:
        Z = self._distances.directions
        rows = np.argsort(self._around[1][0], kind="stable")[spread(len(Z), 2 * _SAMPLE)]
        return rows, *nearest(Z[rows], Z, NEIGHBOURS + 1)

    def _of(self, logs: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        (row_origin, row_slope), (origin, slope) = self._around
        return (2 * logs - row_origin[i] - origin[j]) / (row_slope[i] + slope[j])


def _floor(distances: np.ndarray) -> float:
    """Below which a distance is rounding error."""
    return 1e-4 * float(np.median(np.abs(distances))) + 1e-12


def _surroundings(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the sorted log distances of each row's nearest: the log distance within which chance
    puts one stranger, and its slope in the log of that number.
    """
    used = slice(min(2, logs.shape[1] - 1), None)  # before them, the partner and a near copy
    # The expected log count at each rank, if half of the rows have a partner before them.
    counts = digamma(np.arange(logs.shape[1]) + 0.5)[used]
    centred, slope = counts - counts.mean(), np.ones(len(logs))
    if len(counts) > 1:
        slope = logs[:, used] @ centred / (centred @ centred)
        slope = (slope + slope.mean()) / 2 + 1e-6  # one row's estimate is noisy
    return logs[:, used].mean(1) - slope * counts.mean(), slope


def log_odds(
    rarities: Rarities,
    expected: np.ndarray,
    given: np.ndarray,
    counts: tuple[np.ndarray, np.ndarray],
    leverage: float,
) -> tuple[np.ndarray, float]:
    """Of the listed pairs, from the partners `expected` in each, and whether it is `given`.

    It also gives the nats by which those partners stand out from strangers. `leverage` is the
    mean weight of a row in the whitening of its own side.
    """
    values, (a, b) = rarities.listed.data, counts
    m, n, width = a.sum(), b.sum(), _BINS[1] - _BINS[0]

    def density(weights: np.ndarray, values: np.ndarray = values) -> np.ndarray:
        bins = np.rint((np.arcsinh(values) - _BINS[0]) / width).clip(0, len(_BINS) - 1).astype(int)
        return gaussian_filter1d(np.bincount(bins, weights, len(_BINS)), 2) / width

    matched, partners = expected.sum() + 1e-9, density(as_typical(expected, given))
    kinds = rarities.decoys(expected, counts, leverage)
    decoys = m * np.max([density(*kind) for kind in kinds], axis=0)
    chance = np.exp(1 + _THINNING * np.minimum(np.sinh(_BINS) - 1, 0)) * np.cosh(_BINS)
    # Whitening parts two near copies in one table. So decoys miss those between the tables, and
    # few decoys miss anything rare.
    unseen = _NEAR_COPIES * leverage**2 * max(1 - matched / min(m, n), 0) + 2 / (matched + 1)
    tail = unseen * 1.5 * np.exp(1.5 * _BINS.clip(None, 0))
    strangers = np.maximum(decoys, np.sqrt(m * n) * chance) + np.sqrt(m * n) * tail
    ratios = isotonic_regression((partners + 0.1) / strangers, weights=strangers, increasing=False)
    odds = np.interp(np.arcsinh(values), _BINS, np.log(ratios.x))
    tilt = (values.clip(-50) + 1) / 50  # so that the nearer pair wins a tie
    believed = matched + _PRIOR * max(min(m, n) / 2 - matched, 0)
    prior = np.log(m * n / matched) + prior_log_odds(believed, m, n)
    return odds + prior - tilt, float(expected @ np.logaddexp(odds, 0))
