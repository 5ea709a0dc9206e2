"""What a cost between points says about its own partners."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse
from scipy.stats import binom, halfnorm

from ...base._devices import fetch
from ...base._entries import entries, listed
from ...costs._candidates import cheapest
from ...costs._factored import FactoredCost
from ...geometry._components import Components
from ...plans._matrix import SparsePlan
from .._evidence import Evidence
from .._transport import RoundPlan
from ._posterior import counterparts, rarities

_RIVALS = 10  # the next cheapest pairs, against which the cheapest is judged
_WIDE = 3  # a first gap this many times the others' mean stands out; by chance 1 in 14 does
_BY_CHANCE = 0.04  # the share of mere neighbours that stand out and are mutual
_FLATTERY = 8  # times the axes for each row: the share that a fit to noise adds to that
_MOST_FLATTERED = 0.5  # the share that no fit to noise reaches
_PAIR_RANK = 0.02  # the median rank of the given partners that shows a map as fine as theirs
_SIGNIFICANT = 1e-3  # low, since each start is tested
_HELD_SHARE, _MOST_HELD = 0.15, 200  # more judge a map better, and fewer leave more to fit it
_PRIOR_ODDS = 9  # that a given pair is right
_LEAST_RANK = 0.03  # that a right pair may have in a smooth cost, however well the others fit
_RANK_SPREAD = 1.2  # of right pairs, over the median rank: lower drops more pairs, right ones too
_STRAY_RANK = 0.02  # the typical rank of a counterpart that a fine cost has missed
_MISLED = 1e-3  # the probability that a partner is wrong although it seems certain
_LISTED = 40  # candidates of each node
_SHIFT = 100  # more than any rarity
_FAINT = 0.05  # of its mass, that a node without a counterpart sends
_SCARCE = 0.12  # of the usual share of neighbours with a counterpart, where a population ends


def held_out(side: Components, known: np.ndarray) -> np.ndarray:
    """Nodes that judge a map without helping to fit it. The choice is the same in any row order."""
    free = np.setdiff1d(np.arange(len(side.nodes)), known)
    free = free[np.argsort(np.linalg.norm(side.nodes[free], axis=1), kind="stable")]
    count = min(int(_HELD_SHARE * len(free)), _MOST_HELD)
    return free[((np.arange(count) + 0.5) * len(free) / max(count, 1)).astype(int)]


def leads(
    cost: FactoredCost, rows: np.ndarray | slice = slice(None)
) -> tuple[np.ndarray, np.ndarray]:
    """How far each row's cheapest pair stands out, and whether no row wants that column more.

    Among mere neighbours, the j-th gap between the logarithms of the lowest costs is exponential
    with a mean proportional to 1 / j, in any dimension. A true partner makes the first gap wider.
    """
    columns, values = cheapest(cost, _RIVALS + 1)
    lowest = np.full(cost.shape[1], np.inf)
    np.minimum.at(lowest, columns[:, 0], values[:, 0])
    mutual = values[:, 0] <= lowest[columns[:, 0]]
    if values.shape[1] < 3:
        return np.zeros(len(values))[rows], mutual[rows]
    gaps = np.diff(np.log(np.maximum(values, 10 * np.finfo(values.dtype).eps)))
    gaps *= np.arange(1, values.shape[1])
    return (gaps[:, 0] / np.maximum(gaps[:, 1:].mean(1), 1e-12))[rows], mutual[rows]


def distinct_share(cost: FactoredCost) -> float:
    """The share of the smaller side whose cheapest pair is mutual and stands out."""
    lead, mutual = leads(cost.T if cost.shape[0] > cost.shape[1] else cost)
    return float(np.mean((lead > _WIDE) & mutual))


def beyond_chance(share: float, size: int, axes: int) -> float:
    """How far a distinct share of so many rows exceeds what a search in so many axes can fake."""
    return share - _upper_bound(min(_BY_CHANCE + _FLATTERY * axes / size, _MOST_FLATTERED), size)


def shows_partners(cost: FactoredCost, held: np.ndarray, level: float = _SIGNIFICANT) -> bool:
    """Whether more of the rows that were held out have a distinct partner than chance gives."""
    lead, mutual = leads(cost, held)
    distinct = np.sum((lead > _WIDE) & mutual)
    return bool(distinct > len(held) * _upper_bound(_BY_CHANCE, len(held), level))


def _upper_bound(share: float, count: int, level: float = _SIGNIFICANT) -> float:
    """Of the share that chance gives among so many rows."""
    return float(binom.isf(level, count, share)) / max(count, 1)


def pair_ranks(cost: FactoredCost, pairs: np.ndarray) -> np.ndarray:
    """The share of the columns that each given row prefers to its given partner."""
    rows = (fetch(cost.rows(i)) for i in pairs[:, 0].tolist())
    return np.array([np.mean(row < row[j]) for row, j in zip(rows, pairs[:, 1], strict=True)])


def fits_closely(cost: FactoredCost, pairs: np.ndarray) -> bool:
    """Whether most of the pairs are among their rows' very cheapest."""
    return bool(np.median(pair_ranks(cost, pairs)) < _PAIR_RANK)


def neighbourhood_trust(cost: FactoredCost, pairs: np.ndarray, by_others: np.ndarray) -> np.ndarray:
    """The probability that each pair joins like neighbourhoods, by the plan or by the other pairs.

    A wrong partner's rank is uniform, and a right one's about as low as the others'.
    """
    if not len(pairs):
        return np.zeros(0)
    by_plan = (pair_ranks(cost, pairs) + pair_ranks(cost.T, pairs[:, ::-1])) / 2
    densities = [
        halfnorm.pdf(ranks, scale=_RANK_SPREAD * np.median(ranks) + _LEAST_RANK)
        for ranks in (by_plan, by_others)
    ]
    odds = _PRIOR_ODDS * np.maximum(*densities)
    return odds / (1 + odds)


class Partners:
    """What a cost says about each node's counterpart, with the pairs of the evidence as certain."""

    def __init__(
        self, cost: FactoredCost, counts: tuple[np.ndarray, np.ndarray], evidence: Evidence
    ) -> None:
        self._cost, self._counts = cost, counts
        self._pins, wrong = (
            listed(1, K[:, 0], K[:, 1], cost.shape).sign()
            for K in (evidence.pairs, evidence.excluded)
        )
        rarity = rarities(cost, _LISTED)
        rarity.data += _SHIFT  # so that no listed pair is 0, and lost in a sum
        rarity = scipy.sparse.csr_array(rarity + _SHIFT * (self._pins - self._pins * rarity.sign()))
        rarity.data -= _SHIFT
        _, i, j = entries(rarity)
        self._rarity = rarity
        self._expected = counterparts(rarity, counts, np.ravel((self._pins - wrong)[i, j]))

    @classmethod
    def unknown(cls, plan: RoundPlan, counts: tuple[np.ndarray, np.ndarray]) -> "Partners":
        """Where only the neighbourhoods are known: the pinned pairs, and no others."""
        found = cls.__new__(cls)
        found._counts, found._expected = counts, plan.pinned.sign()
        return found

    def trust(self, pairs: np.ndarray) -> np.ndarray:
        """The probability that each pair are counterparts."""
        if not len(pairs):
            return np.zeros(0)
        (i, j), ranks = pairs.T, pair_ranks(self._cost, pairs)
        chances = np.minimum(np.ravel(self._expected[i, j]), 1)
        # A right pair can be far down the list, but not if its items have other counterparts.
        free = np.minimum(1 - self._present(0)[i], 1 - self._present(1)[j]) + _MISLED
        stray = free * 2 / _STRAY_RANK / (1 + ranks / _STRAY_RANK) ** 3
        odds = _PRIOR_ODDS * (self._cost.shape[1] * chances + stray)
        return odds / (1 + odds)

    def plan(self) -> RoundPlan:
        """The expected counterparts, and a little mass from the other nodes to their neighbours."""
        (rarity, i, j), masses = entries(self._rarity), self._expected.data.copy()
        for side, nodes in enumerate((i, j)):
            likeness = np.exp(-rarity.clip(-5))
            lacking = self._counts[side] * (1 - self._present(side))
            masses += _FAINT * lacking[nodes] * likeness / np.bincount(nodes, likeness)[nodes]
        (m, n), pinned = self._rarity.shape, self._pins * self._expected
        block = SparsePlan(listed(masses * np.ravel(self._pins[i, j] == 0), i, j, (m, n)))
        return RoundPlan(block, np.arange(m), np.arange(n), pinned.tocsr(), np.zeros(n))

    def coverage(self, sides: Sequence[Components]) -> list[np.ndarray]:
        """The probability that a node's population is on the other side: its neighbours are."""
        covered = []
        for side, nodes in enumerate(sides):
            graph, present = nodes.neighbours, self._present(side)
            around = graph.averaged(graph.pool(present), steps=2)[graph.node_of]
            usual = np.average(around, weights=present + 1e-300)
            covered.append(1 - 1 / (1 + (around / (_SCARCE * usual + 1e-30)) ** 4))
        return covered

    def at_best_of(self, plan: scipy.sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each side, the probability of the plan's best pair, and of any counterpart."""
        for side, (P, E) in enumerate([(plan, self._expected), (plan.T, self._expected.T)]):
            density = scipy.sparse.csr_array(
                P @ scipy.sparse.diags_array(1 / self._counts[1 - side])
            )
            best = np.ravel(density.argmax(axis=1))
            expected = np.ravel(E.tocsr()[np.arange(len(best)), best])
            yield np.minimum(expected / self._counts[side], 1), self._present(side)

    def _present(self, side: int) -> np.ndarray:
        return np.minimum(self._expected.sum(1 - side) / self._counts[side], 1)
