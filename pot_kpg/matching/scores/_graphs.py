"""Partners between two graphs: a pair is likely where its nodes' neighbours are partners.

A match grows outwards from the evidence. Each round lists the pairs that the mean field proposes
beside the likeliest of the last plan, and belief propagation gives their odds. The mean field on
all pairs is a bolder search: it offers a second opinion, and the best guesses in the end.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from ...base._entries import argmax_in_rows, entries, listed, minima, values_at, with_values
from ...base._limits import require_memory
from ...costs._dense import DenseCost
from ...costs._sparse import SparseCost
from ...geometry._graph import Network
from ...solvers._marginals import AtMost
from .._evidence import PRIOR_ODDS, SURE, Evidence
from .._loop import refine
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Refine, Run, Score, Stage, Start, searches
from .._side import Side
from .._transport import Fit, RoundPlan
from ._cavity import Candidates
from ._isomorphism import Refinement, isomorphism, twins
from ._neighbour_odds import MOST_LAYERS, Rates, conserved_edges, mean_field_odds
from ._support import Supported, guessed, supported

_DENSE_UP_TO = 1e7  # pairs times edge types, which the mean field may visit: accuracy against time
_WORK_PER_EDGE, _LEAST_WORK = 20, 5e6  # pairs of neighbours that a round on lists may visit
_WIDTH = 9  # candidates of a node, where the work allows: more tell alike nodes' odds better
_LONGEST = 1.25  # pairs for each node, up to which a large graph's list takes new ones
_NEGLIGIBLE = 1e-3  # the probability below which a pair leaves the list
_HOPELESS = 40  # nats below its row's and column's best: more than a few edges could make up
_ROUNDS = 8  # of a stage that only has to settle
_GAIN = 0.02  # of the merit: a search that gains less in a few rounds has stopped
_TEMPERING = 0.7  # of the mean field's odds: at 1, its early errors confirm themselves
_FEW = 0.05  # of the nodes: so many sure partners can be had between two unrelated graphs' hubs
_KEYPOINTS = 20  # that a search without evidence picks for itself
_WALK_NATS = 3  # for the cosine between two nodes' positions, from which the mean field starts


class GraphScore(Score):
    """A fit on a list has its `Candidates` as the state, and a second opinion the first one."""

    _guessed = False  # whether the pairs are its own, and so break no symmetry

    @staticmethod
    def require_room(source: Network, target: Network, evidence: Evidence) -> None:
        (m, n), arcs = (len(source), len(target)), source.adjacency.nnz + target.adjacency.nnz
        needed = 40 * min(_work_for(arcs), 2 * m * n) + 250 * arcs
        needed += (400 + (32 * evidence.common[0].shape[1] if evidence.common else 0)) * (m + n)
        require_memory(
            f"match on {m:,} x {n:,} nodes with {arcs:,} arcs", needed, "Drop weak edges."
        )

    def __init__(
        self, source: Network, target: Network, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        super().__init__(source, target, evidence, rng)
        self._graphs = A, B = source.edges, target.edges
        self._shape = m, n = len(source), len(target)
        self._work = _work_for(A.all.nnz + B.all.nnz)
        types, arcs = max(len(A.shares), len(B.shares)), sorted((A.all.nnz, B.all.nnz))
        self._dense = m * n <= max(_DENSE_UP_TO / types, _WORK_PER_EDGE * arcs[0])
        self._dense &= types <= MOST_LAYERS
        # Along an arc, each candidate of one end meets each of the other. Without the mean field on
        # all pairs, the lists must be longer.
        work = min(_LEAST_WORK * (0.1 if self._dense else 3), 4 * m * n)
        squares = max(work / (arcs[1] + 1), _WORK_PER_EDGE)
        self._width = int(np.clip(np.sqrt(squares), 3, _WIDTH))
        self._large = self._work > _LEAST_WORK and not self._dense  # so that no work is to spare
        self._anchors = self._anchors_of(0), self._anchors_of(1)
        self._last: tuple[RoundPlan, Supported] | None = None
        self._gains: tuple = (None,)  # the judge asks many times of one run

    def exact(self) -> Findings | None:
        graphs, (i, j) = (self.source.adjacency, self.target.adjacency), self.evidence.excluded.T
        found = isomorphism(*graphs, np.concatenate(self._colours()), self.rng)
        if found is None or (found[0][i] == j).any():
            return None
        (partner, classes), n = found, len(self.source)
        if np.bincount(classes).max() > 2 and any(G.named for G in self._graphs):
            return None  # the types may tell apart what the edges alone cannot
        plan = listed(1, np.arange(n), partner, self._shape)
        # Nodes that refinement cannot tell apart are equally likely. The plan lists them all.
        chances = np.split(2 / np.bincount(classes)[classes], 2)
        ranking = plan + 1e-9 * twins(classes[:n], MOST_CANDIDATES) @ plan
        return Findings(ranking, self._sides(plan, chances))

    def starts(self) -> Iterator[Start]:
        # Luck gives up to a nat for each node, so no run below that counts as twice another.
        rating = Stage(lambda fit, plan, step: replace(fit, merit=fit.merit + min(self._shape)))
        if len(self.evidence.pairs) or not self._dense:
            yield Start(self._at_evidence(), [self._growth(), rating])
        if self._dense:
            search = Stage(self._mean_field, 100, 2, _GAIN)
            yield Start(self._by_position(), [search, Stage(self._propagate, 3), rating])

    def resume(self, run: Run) -> Start:
        second_opinion = [
            Stage(lambda fit, plan, step: replace(self._by_position(), state=(fit, plan))),
            Stage(self._mean_field, 100, 2, _GAIN),
            Stage(self._reconcile),
        ]
        settling = Stage(partial(self._propagate, settled=True), _ROUNDS, 3, _GAIN / 10)
        settling = settling._replace(still=self._large * _GAIN / 4)
        # What has grown from a wrong pair would outlast it.
        clean = self._given(*run.score.evidence.pairs.T).all()
        return Start(
            replace(run.fit, merit=run.fit.merit - min(self._shape))
            if clean
            else self._at_evidence(),
            [self._growth(), *second_opinion * self._dense, settling],
        )

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run:
        chances = plan.data.clip(1e-9, 1 - 1e-6)
        cost = with_values(plan, np.log1p(-chances) - np.log(chances)) + self._standing
        rounds = Stage(partial(self._propagate, settled=True), min(self._shape), 2, _GAIN / 4)
        return refine(self, Start(Fit(SparseCost(cost)), [rounds]))

    def guesses(self, refine: Refine) -> Iterator[Run]:
        """The mean field from the degrees gives keypoints, from which the match then grows."""
        if not self._dense:
            raise ValueError(
                "Without evidence, match compares all pairs of nodes, and these graphs have too "
                "many nodes or types for that. Give a few pairs in K, labels= or common=."
            )
        (A, B), search = self._graphs, [Stage(self._mean_field, 100, 2, _GAIN)]
        for _ in range(searches(self.counts)):
            # With noise, or each search would break a tie in the same way.
            ours, theirs = (
                Z + 0.1 * self.rng.normal(size=Z.shape) for Z in (A.signature, B.signature)
            )
            cost = DenseCost(
                (cdist(ours, theirs) - _WALK_NATS).astype("f4") + np.log(len(theirs), dtype="f4")
            )
            first = Fit(cost, (AtMost, AtMost), potentials=np.zeros(len(theirs)))
            plan = refine(self, Start(first, search)).plan.largest_entries(1)
            mass, i, j = entries(plan)
            # The pairs that conserve many edges, and lose few.
            kept = values_at(A.all @ plan @ B.all.T, i, j)
            best = np.argsort(-mass * kept**2 / (A.degrees[i] + B.degrees[j] + 1))
            pairs = np.c_[i, j][best[: int(np.clip(_FEW * len(ours), 1, _KEYPOINTS))]]
            score = GraphScore(
                self.source, self.target, replace(self.evidence, pairs=pairs), self.rng
            )
            score._guessed = True
            yield refine(score, next(score.starts()))

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """By the edges, as far as they have support. A pair that is not listed conserves none."""
        if self._gains[0] is not run.plan:
            candidates, shares = run.fit.state, self._in_the_end(run).shares
            none = [np.minimum(candidates.rates.without_support(k), 0) for k in (0, 1)]
            i, j = candidates.nodes
            nats = np.minimum(candidates.nats, shares * candidates.nats) + np.log(shares + 1e-6)
            gains = listed(nats - none[0][i] - none[1][j], i, j, self._shape)
            self._gains = run.plan, (gains, gains.T.tocsr()), [x.astype("f4") for x in none]
        rows = self._gains[1][side][nodes].toarray() + self._gains[2][1 - side]
        # Far beyond certainty, the judge could temper the rows at no cost, and so hide wrong pairs.
        return np.maximum(rows - rows.max(1, keepdims=True), -3 * math.log(rows.shape[1]))

    def peers(self, run: Run, side: int) -> np.ndarray:
        """By degree, in groups that grow towards the leaves: any two hubs fit each other well.

        The fewer partners a run has found, the less else it has to go on, and the finer they are.
        """
        found = np.sum(self._found(self._in_the_end(run).plan) > SURE)
        ranks = rankdata(-self._graphs[side].degrees, "max")
        first = np.exp((found / _FEW / len(ranks)) ** 2)
        return (4 * np.log2(1 + (ranks - 1) / first)).astype(int)

    def findings(self, run: Run) -> Findings:
        plan, _, chains, _ = self._in_the_end(run)
        chances, i, j = entries(plan)
        ranking, bound = self._second_opinion(plan, self._open(run.fit, plan))
        # Belief propagation tips alike branches one way, so their symmetry is counted afterwards.
        orbits = []
        for network, colours in zip((self.source, self.target), self._colours(), strict=True):
            classes = Refinement([network.coloured], self.rng).stable(colours)
            orbits.append(np.bincount(classes)[classes])
        right = np.minimum(chances, 1 / np.maximum(orbits[0][i], orbits[1][j]))
        right = with_values(plan, np.minimum(right, 1 - guessed(chains, i, j) / 2).clip(0, bound))
        (m, n), firsts = self._shape, [argmax_in_rows(M) for M in (ranking, ranking.T)]
        best = values_at(right, np.arange(m), firsts[0]), values_at(right, firsts[1], np.arange(n))
        return Findings(ranking, self._sides(plan, best))

    def _second_opinion(
        self, plan: scipy.sparse.csr_array, among: list | None
    ) -> tuple[scipy.sparse.csr_array, Any]:
        """The plan, mixed with the mean field's from it, and a bound on each pair's confidence.

        Where little is sure, short lists miss rivals that a soft plan on all pairs keeps, so that
        runs for longer and has more say.
        """
        found = self._found(plan)
        sure, unsure = found[found > SURE].sum() + 1, found[found <= SURE].sum() + 1
        say = unsure / (unsure + (1 - SURE) * sure)
        polish = Stage(self._mean_field, round(2 * _ROUNDS * say) * self._dense)
        guesses = refine(self, Start(self._rough(plan, among), [polish]), lambda line: None).plan
        guesses = guesses.largest_entries(MOST_CANDIDATES)
        # A soft plan has no doubt of a pair that holds half of a node's mass.
        agreed = np.minimum(2 * values_at(guesses, *entries(plan)[1:]), 1) if self._dense else 1
        offered = plan * (plan > SURE) + SURE * guesses
        return (1 - say) * plan + say * offered, 1 - say + say * agreed

    def _found(self, plan: scipy.sparse.csr_array) -> np.ndarray:
        """The probabilities of the pairs that were not given."""
        chances, i, j = entries(plan)
        return chances[~self._given(i, j)]

    def _sides(self, plan: scipy.sparse.csr_array, confidence: Any) -> tuple[Side, Side]:
        ours, theirs = (
            replace(Side.of_partners(np.arange(len(best)), graph.all, rows), confidence=best)
            for graph, rows, best in zip(self._graphs, (plan, plan.T), confidence, strict=True)
        )
        return ours, theirs

    def _at_evidence(self) -> Fit:
        cost = with_values(self._standing, self._standing.data + np.log(max(self._shape)))
        return Fit(SparseCost(cost))

    def _growth(self) -> Stage:
        """A round reaches one edge further."""
        return Stage(self._propagate, min(self._shape), 3, _GAIN, self._large * _GAIN / 10)

    def _propagate(self, fit: Fit, plan: RoundPlan, step: int, settled: bool = False) -> Fit:
        """A round of belief propagation, on the plan's likeliest pairs and some new ones."""
        if isinstance(fit.state, Candidates):
            known, conserved, _, _ = self._supported(fit, plan, settled)
            rates = Rates(self._graphs, known, conserved, settled)
            candidates = self._candidates(known, rates, self._open(fit, known))
            candidates.take_over(fit.state)
        else:
            known = plan.largest_entries(self._width)
            rates = Rates(self._graphs, known, conserved_edges(*self._graphs, known))
            candidates = self._candidates(known, rates)
            candidates.consider(known, np.zeros(len(candidates.keys)))
        return self._believed(candidates, known)

    def _reconcile(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        """A round from the grown match and the mean field's at once. Where they disagree, the one
        that fits the surroundings prevails. The mean field is heard only where it has support.
        """
        last, last_plan = fit.state
        grown, conserved, chains, _ = self._supported(last, last_plan, settled=True)
        offered = plan.largest_entries(self._width)
        values, i, j = entries(offered)
        values *= np.minimum(chains[0].bounds[i], chains[1].bounds[j])
        known = grown + offered
        values, i, j = entries(known)
        values /= np.maximum(np.maximum(known.sum(1)[i], known.sum(0)[j]), 1)
        candidates = self._candidates(known, Rates(self._graphs, grown, conserved, settled=True))
        candidates.take_over(last.state)
        candidates.consider(offered, guessed(chains, *candidates.nodes))
        return self._believed(candidates, known)

    def _believed(self, candidates: Candidates, plan: scipy.sparse.csr_array) -> Fit:
        (i, j), rates, size = candidates.nodes, candidates.rates, max(self._shape)
        own = rates.prior + rates.degree_odds(i, j)
        evidence = self.attributes.log_odds(i, j) + self._given(i, j) * np.log(PRIOR_ODDS * size)
        # The neighbours in a triangle repeat each other, which messages take for further evidence.
        power = 1 / np.sqrt(1 + np.sqrt(self.source.triangles * self.target.triangles))
        for _ in range(2):  # to the new pairs, and back from them
            candidates.sweep(own + evidence, power)
        nats = candidates.nats
        merit = float(values_at(plan, i, j) @ np.maximum(nats - np.log(size), 0))
        cost = SparseCost(listed(-own - nats, i, j, self._shape))
        # More sweeps would drive two nearly equal assignments to certainty for the better one.
        return Fit(cost, sweeps=3, merit=merit, state=candidates)

    def _candidates(
        self, plan: scipy.sparse.csr_array, rates: Rates, among: list | None = None
    ) -> Candidates:
        """The given pairs, the plan's likeliest, and the mean field's next best."""
        kept = self._likeliest(plan * (plan > _NEGLIGIBLE), self._width)
        work = self._graphs[0].degrees @ (kept.sign() @ self._graphs[1].degrees)
        dense = self._dense and work > np.prod(self._shape) / 4
        offers = mean_field_odds(
            rates, kept.toarray() if dense else self._affordable(kept, among), self._standing, among
        )
        values, i, j = entries(offers)
        values += rates.degree_odds(i, j) + self.attributes.log_odds(i, j)
        hopeful = values + _HOPELESS > -np.maximum(minima(-offers, 1)[i], minima(-offers, 0)[j])
        offers = listed(values[hopeful], i[hopeful], j[hopeful], self._shape)
        new = self._likeliest(offers - offers * kept.sign(), self._width // 3)
        pairs = [*(np.column_stack(entries(M)[1:]) for M in (kept, new)), self.evidence.pairs]
        if self._large:  # the messages of a node's pairs take the memory
            room = max(round(_LONGEST * max(self._shape)) - kept.nnz, kept.nnz // 10)
            pairs[1] = pairs[1][np.argsort(-new.data, kind="stable")[:room]]
        keys = np.setdiff1d(self._keys(np.vstack(pairs)), self._keys(self.evidence.excluded))
        return Candidates(rates, keys)

    def _likeliest(self, matrix: scipy.sparse.csr_array, count: int) -> scipy.sparse.csr_array:
        """The entries among the `count` largest of their row or of their column."""
        values, i, j = entries(matrix)
        # Ties are broken evenly, and in the same way however the nodes are numbered.
        noise = np.sin(self.source.order[i] * (self.target.order[j] + 0.5) % 1000)
        noisy = values + 1e-3 * noise * np.abs(values).clip(0, 1)
        kept, span = np.zeros(len(values), bool), 2 * np.abs(noisy).max(initial=0) + 1
        for nodes in (i, j):
            order, sizes = np.argsort(nodes * span - noisy), np.bincount(nodes)
            ranks = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            kept[order[ranks < count]] = True
        return listed(values[kept], i[kept], j[kept], self._shape)

    def _open(self, fit: Fit, plan: scipy.sparse.csr_array) -> list[np.ndarray] | None:
        """The nodes for which new partners are still proposed, if not all."""
        return fit.state.open_nodes(plan) if self._large else None

    def _affordable(
        self, plan: scipy.sparse.csr_array, among: list | None = None
    ) -> scipy.sparse.csr_array:
        """The pairs of a sparse plan that bring the most mass for their work, up to the budget."""
        mass, i, j = (part[plan.data >= _NEGLIGIBLE] for part in entries(plan))
        A, B = self._graphs
        work = (
            (A.all @ among[0])[i] * (B.all @ among[1])[j] if among else A.degrees[i] * B.degrees[j]
        )
        order = np.argsort(work / mass)
        kept = order[np.cumsum(work[order]) <= self._work]
        return listed(mass[kept], i[kept], j[kept], self._shape)

    def _supported(self, fit: Fit, plan: RoundPlan, settled: bool) -> Supported:
        i, j = fit.state.nodes
        anchored = np.maximum(self._given(i, j), -np.expm1(-self.attributes.log_odds(i, j)))
        return supported(fit.state, plan.matrix(), anchored, settled)

    def _in_the_end(self, run: Run) -> Supported:
        if self._last is None or self._last[0] is not run.plan:
            self._last = run.plan, self._supported(run.fit, run.plan, settled=True)
        return self._last[1]

    def _given(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return np.isin(self._keys(np.c_[i, j]), self._keys(self.evidence.pairs))

    def _keys(self, pairs: np.ndarray) -> np.ndarray:
        return pairs @ np.array([self._shape[1], 1], np.int64)

    def _by_position(self) -> Fit:
        """The mean field's start: how near two nodes are to the same pieces of evidence."""
        ours, theirs = (self._graphs[k].positions(self._anchors[k].toarray()) for k in (0, 1))
        cost = np.log(max(self._shape)) - _WALK_NATS * ours @ theirs.T
        return Fit(DenseCost(cost.astype("f4")), (AtMost, AtMost), potentials=np.zeros(len(theirs)))

    def _mean_field(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        """A round on all pairs. It goes half the way, or the plan would swing."""
        new = self._rough(plan.matrix())
        cost = DenseCost((new.cost.toarray() + fit.cost.toarray()).astype(np.float32) / 2)
        potentials = plan.potentials if step else new.potentials
        return replace(new, cost=cost, potentials=potentials, state=fit.state)

    def _rough(self, plan: Any, among: list | None = None) -> Fit:
        if scipy.sparse.issparse(plan):
            plan = plan.toarray() if self._dense else self._affordable(plan, among)
        conserved = conserved_edges(*self._graphs, plan)
        rates = Rates(self._graphs, plan, conserved).emboldened()
        odds = _TEMPERING * mean_field_odds(
            rates, plan, None if self._dense else self._standing, among
        )
        values, i, j = entries(odds)
        values += rates.degree_odds(i, j) + np.float32(rates.prior)
        cost = DenseCost(-odds) if self._dense else SparseCost(-odds)
        return Fit(
            cost, (AtMost, AtMost), potentials=np.zeros(plan.shape[1]), merit=conserved.sum()
        )

    def _colours(self) -> list[np.ndarray]:
        """Integers on each side's nodes, which are equal where all the evidence on them is."""
        marks = scipy.sparse.vstack(self._anchors) @ self.rng.random(self._anchors[0].shape[1])
        marks *= not self._guessed
        if self.evidence.common:
            features = np.vstack(self.evidence.common)
            marks = marks + 1j * np.nansum(features * self.rng.random(features.shape[1]), axis=1)
        return np.split(np.unique(marks, return_inverse=True)[1], [len(self.source)])

    def _anchors_of(self, side: int) -> scipy.sparse.csr_array:
        """A 0/1 matrix on one side's nodes, with a column for each pair and each shared class."""
        pairs, shared = self.evidence.pairs, self.evidence.shared_classes
        nodes, columns = pairs[:, side], np.arange(len(pairs))
        if self.evidence.classes is not None:
            labelled = np.flatnonzero(np.isin(classes := self.evidence.classes[side], shared))
            nodes = np.append(nodes, labelled)
            columns = np.append(columns, len(pairs) + np.searchsorted(shared, classes[labelled]))
        return listed(1, nodes, columns, (self._shape[side], len(pairs) + len(shared)))

    @cached_property
    def _standing(self) -> scipy.sparse.csr_array:
        """What every round proposes from: the pairs, the smallest classes, and alike features."""
        source, target = self._anchors
        sizes = source.sum(0) * target.sum(0)
        order = np.argsort(sizes, kind="stable")
        small = order[np.cumsum(sizes[order]) <= self._work]
        allowed = source[:, small] @ target[:, small].T
        common = self.attributes.common
        i, j = (allowed + common.nearest(_WIDTH) if common else allowed).nonzero()
        return listed(1e-9, i, j, self._shape)


def _work_for(arcs: int) -> float:
    """Of both graphs. Where there are millions, a round is given less, and one more may follow."""
    return max(_LEAST_WORK, min(_WORK_PER_EDGE * arcs / 2, _LEAST_WORK + _WORK_PER_EDGE * arcs / 8))
