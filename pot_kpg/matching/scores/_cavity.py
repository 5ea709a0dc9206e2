"""The odds of a list of pairs of nodes by belief propagation, so that none vouches for itself.

A pair (i, j) tells each neighbour of i how likely it would be without that neighbour, and likewise
each neighbour of j. Two listed pairs hear each other if they conserve an edge: they form a square.
"""

import numpy as np
import scipy.sparse

from ...base._entries import values_at, with_values
from ...geometry._edges import Edges
from .._transport import rivals
from ._neighbour_odds import Rates

_CERTAIN = 0.999


class _Messages:
    """One side's: a `belief` for each listed `pair` and each `arc` that leaves its node."""

    def __init__(self, graph: Edges, nodes: np.ndarray) -> None:
        self.graph, self.nodes = graph, nodes
        self.pair, self.arc, self.offset = _ranges(graph.all.indptr, nodes)
        self.belief = np.zeros(len(self.arc))

    def heard(self) -> np.ndarray:
        """For each arc, the probability that its head has a partner, were it not for its tail."""
        sent = np.bincount(self.arc, self.belief, len(self.graph.heads))
        return np.minimum(sent, 1)[self.graph.reverse]

    def send(self, odds: np.ndarray, power: float) -> None:
        """From log odds. The `power` tempers the choice among a node's pairs, but not their sum."""
        top = np.zeros(len(self.graph.heads))
        np.maximum.at(top, self.arc, odds)
        shifted = np.maximum(odds - top[self.arc], -50)
        total, tempered = np.bincount(self.arc, np.exp(shifted), len(top)), np.exp(power * shifted)
        present = total / (np.exp(-top) + total)
        self.belief = present[self.arc] * tempered / np.bincount(self.arc, tempered)[self.arc]


class Candidates:
    """Pairs, by their sorted `keys` i * n + j, and the `nats` that their edges give them.

    A square is listed from both of its pairs. It has that `pair`, an arc on each side in `arcs`,
    and the probability that it is `conserved` if the pair is right.
    """

    def __init__(self, rates: Rates, keys: np.ndarray) -> None:
        (A, B), self.rates, self.keys = rates.graphs, rates, keys
        self.nodes = i, j = np.divmod(keys, len(B.degrees))
        self._sides = ours, theirs = _Messages(A, i), _Messages(B, j)
        rows = np.searchsorted(i, np.arange(len(A.degrees) + 1))
        message, other, _ = _ranges(rows, A.heads[ours.arc])
        numbers = with_values(B.all, np.arange(1, B.all.nnz + 1, dtype=np.int32))
        b = values_at(numbers, j[ours.pair][message], j[other])
        linked = np.flatnonzero(b)
        message, other, b = message[linked], other[linked], b[linked] - 1
        self.pair, a = ours.pair[message], ours.arc[message]
        self.arcs, self.conserved, self.nats = (a, b), np.zeros(len(a)), np.zeros(len(keys))
        self._affinities = rates.affinity.of_arcs(a, b)
        self._near = message, theirs.offset[self.pair] + b
        self._far = ours.offset[other] + A.reverse[a], theirs.offset[other] + B.reverse[b]

    def take_over(self, last: "Candidates") -> None:
        """The messages of the pairs that an earlier list had too."""
        known, place = np.isin(self.keys, last.keys), np.searchsorted(last.keys, self.keys)
        for new, old in zip(self._sides, last._sides, strict=True):
            both = known[new.pair]
            new.belief[both] = old.belief[old.offset[place[new.pair[both]]] + new.arc[both]]

    def consider(self, plan: scipy.sparse.csr_array, guessed: np.ndarray) -> None:
        """Another plan's pairs: on equal terms, or in place of those that were only `guessed`."""
        for side in self._sides:
            side.belief *= 1 - guessed[side.pair]
            side.belief += values_at(plan, *self.nodes)[side.pair]
            side.belief /= np.maximum(np.bincount(side.arc, side.belief), 1)[side.arc]

    def open_nodes(self, plan: scipy.sparse.csr_array) -> list[np.ndarray]:
        """Masks without the sure pairs that conserve most edges of both their nodes."""
        (A, B), (i, j) = self.rates.graphs, self.nodes
        edges = np.bincount(self.pair, self.conserved, len(i))
        done = (values_at(plan, i, j) > _CERTAIN) & (
            2 * edges > np.maximum(A.degrees[i], B.degrees[j])
        )
        return [np.bincount(k, done, len(G.degrees)) == 0 for k, G in ((i, A), (j, B))]

    def sweep(self, own: np.ndarray, power: float) -> None:
        """Renew all messages, and the `nats`. `own` are each pair's other log odds."""
        (A, B), (a, b), count = self.rates.graphs, self.arcs, len(own)
        rates, sides, near = self.rates, self._sides, self._near
        lift = np.sqrt(rates.kept.prod() / A.chance)[a] / np.sqrt(B.chance)[b]
        lift *= self._affinities
        misses = []
        for k, side in enumerate(sides):
            lost, nats = rates.unconserved(k, side.heard())
            lift /= lost[self.arcs[k]]
            misses.append(nats[side.arc])
        gains, shares = [], []
        for k, side in enumerate(sides):
            weights = lift * side.belief[self._far[k]]
            sums = 1 + np.bincount(near[k], weights, len(side.arc))
            gains.append(np.log(sums))
            shares.append(weights / sums[near[k]])
        missed = np.add(*(np.bincount(sides[k].pair, misses[k], count) for k in (0, 1)))
        support = [np.bincount(sides[k].pair, gains[k], count) for k in (0, 1)]
        self.conserved = np.where((support[0] < support[1])[self.pair], shares[0], shares[1])
        self.nats = missed + np.minimum(*support)
        odds = np.exp((own + self.nats).clip(-50, 600))
        for k, side in enumerate(sides):
            # With a neighbour go its miss and its gain, and those of its partner on the other side.
            size = len(side.arc)
            other_gain = -np.bincount(near[k], np.log1p(-shares[1 - k]), size)
            other_miss = np.minimum(*shares) * np.expm1(-misses[1 - k])[near[1 - k]]
            rest = np.minimum(
                support[k][side.pair] - gains[k], support[1 - k][side.pair] - other_gain
            ).clip(0)
            rest += missed[side.pair] - misses[k]
            rest += np.log1p(np.bincount(near[k], other_miss, size).clip(-0.99))
            # Rivals for the partner count half. In full, they would tip alike branches one way.
            claims = rivals(odds / (1 + rivals(odds, side.nodes)), sides[1 - k].nodes)
            side.send((own - np.log1p(claims) / 2)[side.pair] + rest - rates.unlisted(k), power)


def _ranges(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries of some rows of a CSR matrix, joined: the row and place of each, and the offset
    of each row from its places to the joined ones.
    """
    counts = np.diff(starts)[rows]
    offset = np.cumsum(counts) - counts - starts[rows]
    places = np.arange(counts.sum()) - np.repeat(offset, counts)
    return np.repeat(np.arange(len(rows)), counts), places, offset
