"""What a true pair of nodes looks like, and its odds from the neighbours' partners.

The two graphs are samples of one. The odds of (i, j) are a product of

- the prior, and how well their degrees agree;
- for each neighbour of i or j, the probability that its edge to them is not conserved;
- for each conserved edge, its lift: how much likelier it is between partners than by chance.

Each neighbour of i has one partner at most, so the sum over the conserved edges has a factor
``1 + sum(lift * plan / unconserved)`` for each. It lets several neighbours claim one of j's. The
same product over j's neighbours errs the other way round, and the smaller of the two is taken.
"""

from copy import copy
from typing import Any

import numpy as np
import scipy.sparse

from ...base._entries import entries, listed, stored_values, values_at
from ...geometry._edges import Edges
from ...plans._matrix import plan_of
from .._transport import prior_log_odds
from ._affinity import Affinity

MOST_LAYERS = (
    9  # types, up to which a product for each is quicker than a visit to the pairs of arcs
)
_PRIOR_EDGES = 18, 2  # kept and lost, before any is counted: enough to carry the first rounds
_MOST_KEPT = 0.98  # a search avoids lost edges, and so finds too few: one must never veto a pair
_SOFT_KEPT = 0.7, 0.9  # a soft plan conserves few edges, and stays soft if that is believed
_DEGREE_NATS = 3  # at most, for or against a pair: degrees have heavier tails than a Gaussian


def kept_share(conserved: Any, edges: Any) -> Any:
    return np.minimum((conserved + _PRIOR_EDGES[0]) / (edges + sum(_PRIOR_EDGES)), _MOST_KEPT)


class Rates:
    """The model's parameters, from a plan and how many edges of each two types it conserves.

    Until the plan has `settled`, a node without a partner may only not have been reached yet.
    """

    def __init__(
        self, graphs: tuple[Edges, Edges], plan: Any, conserved: Any, settled: bool = False
    ) -> None:
        self.graphs, (A, B) = graphs, graphs
        self.chances = [A.chance, B.chance]
        self.present = [np.minimum(plan.sum(axis), 1).astype(np.float64) for axis in (1, 0)]
        ends = [(r[G.tails], r[G.heads]) for G, r in zip(graphs, self.present, strict=True)]
        # Among matched nodes, the share of each side's edges that the other side has too.
        among = np.array([u @ v for u, v in ends])
        self.kept = kept_share(conserved.sum(), among)
        self.affinity = Affinity(graphs, conserved)
        # How much likelier than by chance an edge's ends lack or have a partner. Each graph has
        # half of the say.
        joints = (np.array([1 - u, u]) @ np.array([1 - v, v]).T + 1 for u, v in ends)
        lifts = (J * J.sum() / np.outer(J.sum(1), J.sum(0)) for J in joints)
        self._coupling = [lift ** (settled / 2) for lift in lifts]
        self._sizes = [_standard_degrees(G, r) for G, r in zip(graphs, self.present, strict=True)]
        matched = self.present[0].sum()
        self._correlation = float(self._sizes[0] @ (plan @ self._sizes[1]) / (matched + 3))
        self.prior = max(prior_log_odds(matched, *plan.shape), -np.log(max(plan.shape)))
        if settled:
            self.prior = self._prior_with_unseen_partners()

    def emboldened(self) -> "Rates":
        """For a search from a soft plan: edges are mostly kept, and count as much at a hub."""
        bold, (least, most) = copy(self), _SOFT_KEPT
        bold.kept = np.minimum(self.kept * max(least / self.kept.max(), 1), most)
        bold.chances = [np.full(len(G.heads), G.all.mean()) for G in self.graphs]
        return bold

    def degree_odds(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """In nats, where the logarithms of two partners' degrees are jointly Gaussian."""
        x, y, rho = self._sizes[0][i], self._sizes[1][j], self._correlation
        odds = (y**2 - (y - rho * x) ** 2 / (1 - rho**2) - float(np.log1p(-(rho**2)))) / 2
        return odds.clip(-_DEGREE_NATS, _DEGREE_NATS)

    def unconserved(self, side: int, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of an edge to a neighbour that has a partner with probability `r`: the probability that
        it is not conserved, and then its nats for a pair against having no partner.
        """
        ((neither, one), (_, both)), kept = self._coupling[side], self.kept[side]
        lost = (1 - r) * one / both + r * (1 - kept)
        # The last term is for the edges that chance would give either side, and that both lack.
        return lost, np.log(lost * both / ((1 - r) * neither + r * one)) + kept * r / 2

    def without_support(self, side: int) -> np.ndarray:
        """Each node's nats for a pair that conserves none of its edges."""
        return self.graphs[side].all @ self.unconserved(side, self.present[side])[1]

    def unlisted(self, side: int) -> float:
        """The log of the odds that a node's partner is none or any free node, against none."""
        return np.log1p(np.exp(self.prior) * (1 - self.present[1 - side]).sum())

    def _prior_with_unseen_partners(self) -> float:
        """A plan lists no pair that conserves no edge, but such pairs count towards the overlap."""
        (m, n), seen = map(len, self.present), self.present[0].sum()
        fits = [np.exp(np.minimum(self.without_support(side), 0)) for side in (0, 1)]
        unseen = [np.zeros(m), np.zeros(n)]
        for side in (0, 1) * 5:
            prior = prior_log_odds(seen + min(map(np.sum, unseen)), m, n)
            free = 1 - self.present[1 - side] - unseen[1 - side]
            odds = np.exp(prior) * fits[side] * (fits[1 - side] @ free)
            unseen[side] = (1 - self.present[side]) * odds / (1 + odds)
        return prior


def _standard_degrees(graph: Edges, present: np.ndarray) -> np.ndarray:
    sizes, weights = np.log1p(graph.degrees), present + 1e-9
    sizes -= np.average(sizes, weights=weights)
    return (sizes / np.sqrt(np.average(sizes**2, weights=weights) + 0.01)).astype(np.float32)


def conserved_edges(A: Edges, B: Edges, plan: Any) -> scipy.sparse.csr_array:
    """The expected number of arcs of each type that meet one of each type."""
    if _by_arcs(A, B, plan):
        mass, a, b = entries(_arcs_by_heads(A, B, plan))
        mass *= values_at(plan, A.tails[a], B.tails[b])
        met = mass > 0
        return listed(
            mass[met], A.type_of[a[met]], B.type_of[b[met]], (len(A.shares), len(B.shares))
        )
    rights, lefts = [plan @ layer for layer in B.layers], (layer @ plan for layer in A.layers)
    counts = [[stored_values(left * right).sum() for right in rights] for left in lefts]
    return scipy.sparse.csr_array(np.array(counts))


def _by_arcs(A: Edges, B: Edges, plan: Any) -> bool:
    """Whether to visit the pairs of arcs, rather than take a product for each type."""
    return scipy.sparse.issparse(plan) and max(len(A.shares), len(B.shares)) > MOST_LAYERS


def _arcs_by_heads(A: Edges, B: Edges, plan: Any) -> scipy.sparse.csr_array:
    """For each two arcs, the plan's entry for their heads."""
    return plan[A.heads] @ listed(
        1, B.heads, np.arange(len(B.heads)), (plan.shape[1], len(B.heads))
    )


def mean_field_odds(rates: Rates, plan: Any, always: Any, among: list | None = None) -> Any:
    """The edges' nats for all pairs at once, where a pair does vouch for itself via its neighbours.

    Of a sparse plan they are sparse too: on the pairs with matched neighbours, and those `always`.
    `among` may have a mask of each side's nodes, to which they are then confined.
    """
    (A, B), shares = rates.graphs, plan.copy()
    values, i, j = entries(shares)
    for side, nodes in enumerate((i, j)):
        values /= rates.unconserved(side, rates.present[side])[0].astype(np.float32)[nodes]
    lifts = rates.kept[0] / rates.chances[1], rates.kept[1] / rates.chances[0]
    if among:
        (A, a), (B, b) = A.leaving(among[0]), B.leaving(among[1])
        lifts = lifts[0][b], lifts[1][a]
    if _by_arcs(A, B, plan):
        squares = _arcs_by_heads(A, B, shares)
        values, a, b = entries(squares)
        values *= rates.affinity.of_types(A.type_of[a], B.type_of[b])
        forward = _support_by_arcs(A, B, squares, lifts[0])
        backward = _support_by_arcs(B, A, squares.T, lifts[1])
    else:
        forward = _support(A, B, shares, rates.affinity.table, lifts[0])
        backward = _support(B, A, plan_of(shares).T.matrix, rates.affinity.table.T, lifts[1])
    backward = plan_of(backward).T.matrix
    sparse = scipy.sparse.issparse(plan)
    odds = forward.minimum(backward) if sparse else np.minimum(forward, backward)
    odds = odds if always is None else scipy.sparse.csr_array(odds) + always
    values, i, j = entries(odds)
    for side, nodes in enumerate((i, j)):
        values += rates.without_support(side).astype(np.float32)[nodes]
    return odds


def _support(own: Edges, other: Edges, shares: Any, affinity: np.ndarray, lift: np.ndarray) -> Any:
    """For each (i, j), the sum over i's neighbours of log(1 + the odds of matching one of j's)."""
    total = None
    for layer, by_type in zip(own.layers, affinity, strict=True):
        term = shares @ other.weighted(by_type[other.type_of] * lift).T
        np.log1p(stored_values(term), out=stored_values(term))
        total = layer @ term if total is None else total + layer @ term
    return total


def _support_by_arcs(own: Edges, other: Edges, squares: Any, lift: np.ndarray) -> Any:
    """The same, from the odds for each two arcs."""
    ours, theirs = (np.arange(len(G.tails)) for G in (own, other))
    term = squares @ listed(lift, theirs, other.tails, (len(theirs), len(other.degrees)))
    np.log1p(term.data, out=term.data)
    return listed(1, own.tails, ours, (len(own.degrees), len(ours))) @ term
