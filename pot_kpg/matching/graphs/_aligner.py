"""The rounds between two graphs. A cost is minus the log odds that two nodes are counterparts.

So a plan holds probabilities: a row or a column sums to at most 1, and the rest is the chance that
the node has no counterpart.
"""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ...base._entries import entries, largest_in_rows, listed, minima, stored_values
from ...base._limits import require_memory
from ...costs._dense import DenseCost
from ...costs._sparse import SparseCost
from ...geometry._graph import Graph, Network
from ...solvers._marginals import AtMost
from .._aligner import Aligner, Findings, Refine, Run, Stage
from .._evidence import TRUSTED, Evidence
from .._loop import refine
from .._ranking import MOST_CANDIDATES
from .._side import Side
from .._transport import Round, RoundPlan
from ._attributes import CommonFeatures, class_evidence
from ._isomorphism import isomorphism, twins
from ._likelihood import neighbour_evidence

_WALK_WEIGHT = 3  # of the cosine between positions in the first cost, in nats
_DENSE_UP_TO = 1e7  # pairs times edge types: accuracy from few pairs against time
_WORK_PER_EDGE, _LEAST_WORK = 20, 5e6  # pairs of neighbours that a sparse round may visit
_WORK_BYTES = 80  # of each
_SWEEPS = 20  # a round starts from the last one's potentials, so few are enough
_NEGLIGIBLE = 1e-4  # the probability below which a pair is no evidence on a sparse plan
_LAST_SWEEPS = 100  # where a plan is read as probabilities
# A stage's resolution weighs the neighbours' evidence. At 1, early errors would confirm themselves.
_GROWTH = Stage(0.7, rounds=100, damping=0.5, tolerance=0.01)
_RELEASE = Stage(0.7, rounds=4, damping=0.5)  # more rounds expose wrong pairs, but right ones drift
_POSTERIOR = Stage(1)
_MARGIN = 1.1  # times the edges that random evidence leads to, which a match must conserve
_DEVIATIONS = 3  # by which it must exceed them too: on a small graph, chance varies more
_LIKE_DEGREE = 10  # nodes that a control swaps: hubs stay hubs, since any two of them fit well
_SLOWER = 3  # times fewer nodes that a control may match, and still be said to have grown
_PLAIN = 0.6  # the share of a large graph's edges whose being conserved needs no such control
_TWIN_MASS = 1e-9  # lists a copy's symmetric nodes as candidates, and leaves its plan a permutation
_DOUBTED = 1e-3  # of its source's best partner: the probability of a pair that is as likely wrong


class GraphAligner(Aligner):
    @staticmethod
    def require_room(source: Network, target: Network, evidence: Evidence) -> None:
        (m, n), arcs = (len(source), len(target)), source.adjacency.nnz + target.adjacency.nnz
        needed = (
            _WORK_BYTES * min(max(_LEAST_WORK, _WORK_PER_EDGE * arcs / 2), 2 * m * n) + 200 * arcs
        )
        needed += (400 + (32 * evidence.common[0].shape[1] if evidence.common else 0)) * (m + n)
        require_memory(
            f"match on {m:,} x {n:,} nodes with {arcs:,} arcs", needed, "Drop weak edges."
        )

    @staticmethod
    def nodes(geometry: Network) -> np.ndarray:
        return np.arange(len(geometry))

    def __init__(
        self, source: Network, target: Network, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        super().__init__(source, target, evidence, rng)
        A, B = self._edges = source.edges, target.edges
        self._shape = m, n = len(source), len(target)
        self._work = max(_LEAST_WORK, _WORK_PER_EDGE * (A.all.nnz + B.all.nnz) / 2)
        types = max(len(A.types), len(B.types))
        self._dense = m * n <= max(_DENSE_UP_TO / types, _WORK_PER_EDGE * min(A.all.nnz, B.all.nnz))
        self._anchors = [self._anchors_of(0), self._anchors_of(1)]
        self._features = evidence.common and CommonFeatures(evidence.common, self._dense, rng)
        self._always = None if self._dense else self._standing_candidates()

    def shortcut(self) -> Findings | None:
        colours = scipy.sparse.vstack(self._anchors) @ self.rng.random(self._anchors[0].shape[1])
        if self.evidence.common is not None:
            weights = self.rng.random(self.evidence.common[0].shape[1])
            sums = [
                scipy.sparse.csr_array(F).sorted_indices() @ weights for F in self.evidence.common
            ]
            colours = colours + 1j * np.concatenate(sums)
        colours = np.unique(colours, return_inverse=True)[1]
        exact = isomorphism(self.source.adjacency, self.target.adjacency, colours, self.rng)
        if (
            exact is None
            or (exact[0][self.evidence.excluded[:, 0]] == self.evidence.excluded[:, 1]).any()
        ):
            return None
        (partner, classes), ones = exact, np.ones(self._shape[0])
        # Nodes that refinement cannot tell apart are equally likely.
        chances = np.split(2 / np.bincount(classes)[classes], 2)
        plan = listed(1, np.arange(len(partner)), partner, self._shape)
        plan = plan + _TWIN_MASS * twins(classes[: len(partner)], MOST_CANDIDATES) @ plan
        return Findings(plan, self._sides(chances, [ones, ones]))

    def search(self, refine: Refine) -> Run:
        return refine(self._first_round(), [_GROWTH])

    def next_round(self, last: Round, plan: RoundPlan, stage: Stage, step: int) -> Round:
        matrix, (m, n) = plan.matrix(), self._shape
        matched = float(stored_values(matrix).sum())
        matrix = matrix if self._dense else self._affordable(scipy.sparse.csr_array(matrix))
        score, conserved = neighbour_evidence(*self._edges, matrix, self._always)
        stored_values(score)[...] *= stage.resolution
        # The prior odds of a pair, when this many nodes have a counterpart.
        odds = matched / (max(m - matched, 0) + 1) / (max(n - matched, 0) + 1)
        potentials = np.zeros(n) if stage is _GROWTH and not step else plan.potentials
        return replace(
            self._round(score, max(odds, 1 / min(m, n)), matrix),
            sweeps=_LAST_SWEEPS if stage is _POSTERIOR else _SWEEPS,
            potentials=potentials,
            merit=conserved[0],
            state=conserved,
        )

    def trust(self, run: Run, pairs: np.ndarray) -> np.ndarray:
        """From each pair's probability once no pair is pinned, over that of its source's best."""
        if not len(pairs):
            return np.zeros(0)
        rows = scipy.sparse.csr_array(self._released(run).plan.block.matrix[pairs[:, 0]])
        own = np.ravel(rows[np.arange(len(pairs)), pairs[:, 1]]).astype(np.float64)
        support = np.sqrt(own / np.maximum(-minima(-rows, axis=1), 1e-30))
        return support * (1 + _DOUBTED**0.5) / (support + _DOUBTED**0.5)

    def conclude(self, run: Run, trust: np.ndarray, refine: Refine) -> Findings:
        plan = refine(run, [_POSTERIOR]).plan.largest_entries(MOST_CANDIDATES)
        belief, failure = self._against_chance(run, plan, trust, refine), ""
        if belief < 1 or (len(trust) and np.mean(trust >= TRUSTED) <= 0.5):
            belief = min(belief, 0.5)
            failure = (
                "The evidence leads to no more common edges than random evidence does, or most "
                "pairs contradict the match. Check the pairs, and give more of them, or node "
                "attributes in common=."
            )
        best = [belief * np.minimum(-minima(-plan, axis), 1) for axis in (1, 0)]
        present = [np.minimum(mass, 1) for mass in run.plan.marginals]
        return Findings(plan, self._sides(best, present), failure)

    def _against_chance(self, run: Run, plan: Any, trust: np.ndarray, refine: Refine) -> float:
        """1 if the match beats a control, and else the share of the partners that they agree on.

        A failed run is confident too, so its own plan cannot tell.
        """
        edges = min(side.all.nnz for side in self._edges)
        plain = edges * (_PLAIN + (1 - _PLAIN) * max(side.density for side in self._edges))
        trusted = not len(trust) or trust.mean() > 0.9
        if not self._dense and run.round.merit > plain and trusted:
            return 1.0
        # Renumbering the target under the same evidence makes that evidence random.
        order = _shuffled_among_like(self._edges[1].degrees, self.rng)
        renumbered = Network("target", Graph(self.target.adjacency[order][:, order]))
        other = GraphAligner(self.source, renumbered, self.evidence, self.rng)
        control = refine(other._first_round(), [replace(_GROWTH, rounds=run.rounds)], other=other)
        # Any match conserves the edges of a complete graph, but not their types.
        conserved, chance = run.round.state, control.round.state
        # On lists of candidates a control may only have grown more slowly, at the same quality.
        matched = [float(r.plan.marginals[0].sum()) + 1 for r in (run, control)]
        chance = chance * np.clip(matched[0] / matched[1], 1, _SLOWER)
        noise = np.sqrt(np.maximum(edges - chance, 0))
        if (conserved > np.maximum(_MARGIN * chance, chance + _DEVIATIONS * noise)).any():
            return 1.0
        # Some graphs match from any start, and then the control finds the same partners.
        both = largest_in_rows(plan, 1)[:, order] * largest_in_rows(control.plan.matrix(), 1)
        same = both.nnz / min(self._shape)
        return 1.0 if same > 0.5 else same

    def _released(self, run: Run) -> Run:
        """With no pair pinned. A wrong pair has drawn its neighbours along, and they turn back."""
        free = copy(self)
        free.evidence = replace(self.evidence, pairs=self.evidence.pairs[:0])
        start = replace(run.round, sweeps=_LAST_SWEEPS, potentials=np.zeros(self._shape[1]))
        return refine(free, lambda line: None, start, [_RELEASE])

    def _first_round(self) -> Round:
        if self._always is not None:
            score = self._always.copy()
        elif self._anchors[0].shape[1]:
            ours, theirs = (
                e.positions(a.toarray()) for e, a in zip(self._edges, self._anchors, strict=True)
            )
            score = (_WALK_WEIGHT * ours @ theirs.T).astype(np.float32)
        else:
            score = np.zeros(self._shape, np.float32)
        return self._round(score, 1 / min(self._shape), None)

    def _round(self, score: Any, odds: float, plan: Any) -> Round:
        """With the prior odds and the nodes' own evidence added to a score, which it overwrites."""
        values, i, j = entries(score)
        values += np.float32(np.log(odds))
        if self._features:
            values += self._features.evidence(i, j, plan)
        if self.evidence.classes is not None:
            values += class_evidence(self.evidence.classes, i, j)
        values *= -1
        cost = DenseCost(score) if self._dense else SparseCost(score)
        return Round(
            cost, self.counts, _SWEEPS, 1.0, (AtMost, AtMost), potentials=np.zeros(self._shape[1])
        )

    def _anchors_of(self, side: int) -> scipy.sparse.csr_array:
        """A 0/1 matrix on one side's nodes, with a column for each pair and each shared class."""
        pairs, shared = np.unique(self.evidence.pairs, axis=0), self.evidence.shared_classes
        nodes, columns = pairs[:, side], np.arange(len(pairs))
        if self.evidence.classes is not None:
            labelled = np.flatnonzero(np.isin(classes := self.evidence.classes[side], shared))
            nodes = np.append(nodes, labelled)
            columns = np.append(columns, len(pairs) + np.searchsorted(shared, classes[labelled]))
        return listed(1, nodes, columns, (self._shape[side], len(pairs) + len(shared)))

    def _standing_candidates(self) -> scipy.sparse.csr_array:
        """Those of every sparse round: the pairs, the smallest classes, and alike features."""
        source, target = self._anchors
        sizes = source.sum(0) * target.sum(0)
        order = np.argsort(sizes, kind="stable")
        small = order[np.cumsum(sizes[order]) <= self._work]
        allowed = source[:, small] @ target[:, small].T
        i, j = (allowed + self._features.nearest() if self._features else allowed).nonzero()
        return listed(1e-9, i, j, self._shape)

    def _affordable(self, plan: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """The pairs of a sparse plan that bring the most mass for their work, up to the budget."""
        mass, i, j = (part[plan.data >= _NEGLIGIBLE] for part in entries(plan))
        work = self._edges[0].degrees[i] * self._edges[1].degrees[j]
        order = np.argsort(work / mass)
        kept = order[np.cumsum(work[order], dtype=float) <= self._work]
        return listed(mass[kept], i[kept], j[kept], self._shape)

    def _sides(self, confidence: list[np.ndarray], present: list[np.ndarray]) -> tuple[Side, Side]:
        sides = []
        for edges, best, has in zip(self._edges, confidence, present, strict=True):
            side = Side(np.arange(len(has)), np.ones(len(has)), edges.all, best, has, has)
            # A node is covered if its neighbours have counterparts as often as a matched node's do.
            around = side.smoothed(has)
            usual = has @ around / (has.sum() + 1e-30) + 1e-30
            sides.append(replace(side, covered=np.clip(around / usual, has, 1)))
        return sides[0], sides[1]


def _shuffled_among_like(degrees: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A permutation that gives each node the place of another of like degree."""
    ranked, order = np.lexsort((rng.random(len(degrees)), -degrees)), np.empty(len(degrees), int)
    for group in np.array_split(ranked, max(len(ranked) // _LIKE_DEGREE, 1)):
        group = rng.permutation(group)
        order[group] = np.roll(group, 1)
    return order
