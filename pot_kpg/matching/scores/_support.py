"""A pair of nodes is only as sure as its chain of conserved edges back to the evidence.

Any patch of a lattice fits any other, and its pairs all vouch for each other. What gives it away is
its cut: the edges between it and the rest are conserved far less often than edges elsewhere.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree
from scipy.special import betainc

from ...base._entries import listed, values_at
from ...geometry._edges import Edges
from ._cavity import Candidates
from ._neighbour_odds import kept_share


class Supported(NamedTuple):
    plan: scipy.sparse.csr_array
    conserved: scipy.sparse.csr_array  # arcs of each type that meet one of each type
    chains: list["Chains"]  # of each side
    shares: np.ndarray  # of each candidate's probability, that the plan has kept


def supported(
    candidates: Candidates, plan: scipy.sparse.csr_array, anchored: np.ndarray, settled: bool
) -> Supported:
    """A plan, cut down to its support. `anchored` is the evidence's own share in each candidate."""
    chances = values_at(plan, *candidates.nodes).astype(np.float64)
    squares = chances[candidates.pair] * candidates.conserved
    graphs, scale, chains = candidates.rates.graphs, np.ones(len(chances)), []
    for graph, nodes, arcs in zip(graphs, candidates.nodes, candidates.arcs, strict=True):
        present, roots = (
            np.bincount(nodes, chances * x, len(graph.degrees)) for x in (1, anchored)
        )
        ties = np.minimum(np.bincount(arcs, squares, len(graph.heads)), 1)
        chains.append(Chains(graph, (ties + ties[graph.reverse]) / 2, roots, present))
        scale = np.minimum(scale, chains[-1].shares(settled)[nodes])
    (A, B), (a, b) = graphs, candidates.arcs
    shape, met = (len(A.shares), len(B.shares)), (A.type_of[a], B.type_of[b])
    conserved = scipy.sparse.csr_array((squares * scale[candidates.pair], met), shape)
    kept = listed(chances * scale, *candidates.nodes, plan.shape)
    return Supported(kept, conserved, chains, scale)


def guessed(chains: list["Chains"], i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The probability that each pair is a mere guess among siblings, as both sides must say."""
    return np.minimum(chains[0].guessed[i], chains[1].guessed[j])


class Chains:
    """On one side, the probabilities that each arc is conserved (`ties`), that the evidence gives
    a node its partner (`roots`), and that it has one (`present`).
    """

    def __init__(
        self, graph: Edges, ties: np.ndarray, roots: np.ndarray, present: np.ndarray
    ) -> None:
        self._graph, self._ties, self._roots, self._present = graph, ties, roots, present
        self.tree = _WidestPaths(graph, ties, roots)

    def shares(self, settled: bool) -> np.ndarray:
        """Of each node's probability, how much is supported: along its best chain, or by all the
        neighbours that its different candidates lean on.
        """
        bounds = self.bounds if settled else self.tree.bottlenecks
        own, ties = (
            np.minimum(bounds / (self._present + 1e-30), 1),
            self._graph.weighted(self._ties),
        )
        return np.maximum(own, ties @ own / (ties.sum(1) + 1e-9))

    @cached_property
    def bounds(self) -> np.ndarray:
        """The bottlenecks, where a tie across a poor cut fails, and a fair cut needs no tie."""
        graph, ties, present, size = self._graph, self._ties, self._present, len(self._present)
        tails, heads = graph.tails, graph.heads
        blocks, rate = self._blocks, kept_share(ties.sum(), present @ graph.degrees)
        holds = self._plausible(blocks, blocks[tails] != blocks[heads], present[tails], rate)
        holds, roots = np.maximum(holds, ~self._loose), self._roots
        reach = _WidestPaths(graph, ties * holds[tails] * holds[heads], roots * holds).bottlenecks
        # A component of the nodes out of reach may have been cut off by the loss of a few edges.
        # Then it has few edges to the others, and keeps its own as well as they do.
        far = reach < 0.5
        inside, border = far[tails] & far[heads], far[tails] & ~far[heads]
        part, claimed = self._components(inside), np.zeros(size)
        np.maximum.at(claimed, part, present)
        rate = kept_share(ties @ ~far[tails], present[tails] @ ~far[tails])
        cut_off = self._plausible(part, border, 1, rate)
        whole = self._plausible(part, inside / 2, claimed[part[tails]], rate)
        return np.maximum(reach, far * np.minimum(cut_off, whole))

    @cached_property
    def guessed(self) -> np.ndarray:
        """The probability that each node's choice among its siblings is a mere guess.

        Away from the paths between two roots, only its shape tells a branch from its mirror image.
        If siblings differ in degree by no more than lost edges explain, a search that prefers one
        has only lined up the two sides' losses.
        """
        degrees, parent, present = self._graph.degrees, self.tree.parent[:-1], self._present
        sizes, weights = np.log1p(degrees), present * (parent < len(parent)) + 1e-9
        counts, sums = (np.bincount(parent, weights * x)[parent] for x in (1, sizes))
        variety = weights @ (sizes - sums / counts) ** 2
        lost = 1 - kept_share(self._ties.sum(), present @ degrees)
        noise = lost * (weights * (1 - 1 / counts).clip(0)) @ (degrees / (1 + degrees) ** 2)
        return self._loose * (1 - self._roots).clip(0) * min(noise / (variety + 1e-9), 1) ** 2

    @cached_property
    def _blocks(self) -> np.ndarray:
        """The components of the likely ties, apart from bridges: ties that alone lead to a root."""
        no_bridge = self.tree.on_arcs(self.tree.cuts(self._ties) > 1.5)
        return self._components((self._ties > 0.5) * no_bridge)

    @cached_property
    def _loose(self) -> np.ndarray:
        """Whether a node's block has one root at most. A block can grow from any wrong pair."""
        return np.bincount(self._blocks, self._roots)[self._blocks] < 1.5

    def _plausible(self, part: np.ndarray, arcs: np.ndarray, tried: Any, rate: float) -> np.ndarray:
        """For each node, the probability that as few of its part's `arcs` are conserved at this
        rate, in any of about as many parts as there are edges.
        """
        ties, owner = self._ties, part[self._graph.tails]
        kept, lost = (np.bincount(owner, arcs * x, len(part)) for x in (ties, tried - ties))
        tail = betainc(lost.clip(1e-9), kept + 1, 1 - rate)
        return np.minimum((len(ties) / 2 + 1) * tail, 1)[part]

    def _components(self, arcs: np.ndarray) -> np.ndarray:
        return connected_components(self._graph.all * self._graph.weighted(arcs))[1]


class _WidestPaths:
    """The tree of the paths whose weakest tie is strongest. `bottlenecks` has that for each node.

    The paths start from one more node, to which the `roots` are the ties.
    """

    def __init__(self, graph: Edges, ties: np.ndarray, roots: np.ndarray) -> None:
        self._graph, n = graph, len(roots)
        nodes, once = np.arange(n + 1), (graph.tails < graph.heads) & (ties > 0)
        tails, heads = np.r_[graph.tails[once], nodes[:n]], np.r_[graph.heads[once], [n] * n]
        tree = minimum_spanning_tree(
            listed(2 - np.r_[ties[once], roots], tails, heads, (n + 1,) * 2)
        )
        self.parent = np.append(breadth_first_order(tree, n, directed=False)[1][:n], n)
        self._jumps = [self.parent]  # to the first ancestor, the second, the fourth and so on
        while (self._jumps[-1] != n).any():
            self._jumps.append(self._jumps[-1][self._jumps[-1]])
        weakest = 2 - values_at(scipy.sparse.csr_array(tree + tree.T), nodes, self.parent)
        for up in self._jumps:
            weakest = np.minimum(weakest, weakest[up])
        self.bottlenecks = weakest[:n]

    def on_arcs(self, by_node: np.ndarray) -> np.ndarray:
        """A node's value for both arcs between it and its parent, and 1 for all other arcs."""
        graph = self._graph
        upwards = np.where(self.parent[graph.tails] == graph.heads, by_node[graph.tails], 1)
        return upwards * upwards[graph.reverse]

    def cuts(self, by_arc: np.ndarray) -> np.ndarray:
        """For each node, the sum over the arcs that leave its subtree."""
        graph, size = self._graph, len(self.parent)
        depth = 1 * (np.arange(size) < size - 1)
        for up in self._jumps:
            depth += depth[up]
        # An arc leaves the subtrees from its tail up to where its two ends meet.
        once = np.flatnonzero((graph.tails < graph.heads) & (by_arc + by_arc[graph.reverse] != 0))
        u, v = graph.tails[once], graph.heads[once]
        meet, other = np.where(depth[u] > depth[v], [u, v], [v, u])
        gap = abs(depth[u] - depth[v])
        for power, up in enumerate(self._jumps):
            meet = np.where(gap >> power & 1, up[meet], meet)
        for up in self._jumps[::-1]:
            above, beside = up[meet], up[other]
            meet, other = (
                np.where(above != beside, above, meet),
                np.where(above != beside, beside, other),
            )
        meet = np.where(meet == other, meet, self.parent[meet])
        sums = np.bincount(graph.tails, by_arc, size)
        sums -= np.bincount(meet, by_arc[once] + by_arc[graph.reverse[once]], size)
        for up in self._jumps:
            sums = sums + np.bincount(up, sums, size)
        return sums
