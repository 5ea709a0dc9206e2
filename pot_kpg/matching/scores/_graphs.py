"""Partners between two graphs: a pair is likely where its nodes' neighbours are partners."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from ...base._entries import entries, largest_in_rows, listed, stored_values
from ...base._limits import require_memory
from ...costs._dense import DenseCost
from ...costs._sparse import SparseCost
from ...geometry._graph import Network
from ...solvers._marginals import AtMost
from .._evidence import Evidence
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Run, Score, Stage, Start
from .._side import Side
from .._transport import Fit, RoundPlan
from ._isomorphism import isomorphism, twins
from ._neighbour_odds import neighbour_evidence

_WALK_WEIGHT = 3  # of the cosine between positions in the first cost, in nats
_DENSE_UP_TO = 1e7  # pairs times edge types: accuracy from few pairs against time
_WORK_PER_EDGE, _LEAST_WORK = 20, 5e6  # pairs of neighbours that a sparse round may visit
_NEGLIGIBLE = 1e-4  # the probability below which a pair is no evidence on a sparse plan
_TEMPERING = 0.7  # of the neighbours' evidence: at 1, early errors would confirm themselves


class GraphScore(Score):
    @staticmethod
    def require_room(source: Network, target: Network, evidence: Evidence) -> None:
        (m, n), arcs = (len(source), len(target)), source.adjacency.nnz + target.adjacency.nnz
        needed = 80 * min(max(_LEAST_WORK, _WORK_PER_EDGE * arcs / 2), 2 * m * n) + 200 * arcs
        needed += (400 + (32 * evidence.common[0].shape[1] if evidence.common else 0)) * (m + n)
        require_memory(
            f"match on {m:,} x {n:,} nodes with {arcs:,} arcs", needed, "Drop weak edges."
        )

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
        self._always = None if self._dense else self._standing_candidates()

    def exact(self) -> Findings | None:
        colours = scipy.sparse.vstack(self._anchors) @ self.rng.random(self._anchors[0].shape[1])
        if self.evidence.common is not None:
            weights = self.rng.random(self.evidence.common[0].shape[1])
            colours = colours + 1j * (np.vstack(self.evidence.common) * weights).sum(1)
        colours = np.unique(colours, return_inverse=True)[1]
        exact = isomorphism(self.source.adjacency, self.target.adjacency, colours, self.rng)
        i, j = self.evidence.excluded.T
        if exact is None or (exact[0][i] == j).any():
            return None
        (partner, classes), ones = exact, np.ones(self._shape[0])
        # Nodes that refinement cannot tell apart are equally likely.
        chances = np.split(2 / np.bincount(classes)[classes], 2)
        plan = listed(1, np.arange(len(partner)), partner, self._shape)
        plan = plan + 1e-9 * twins(classes[: len(partner)], MOST_CANDIDATES) @ plan
        ours, theirs = (
            Side(np.arange(len(ones)), ones, edges.all, chance, ones, ones)
            for edges, chance in zip(self._edges, chances, strict=True)
        )
        return Findings(plan, (ours, theirs))

    def starts(self, coarse: Run | None) -> Iterator[Start]:
        if self._always is not None:
            odds = self._always.copy()
        elif self._anchors[0].shape[1]:
            ours, theirs = (
                e.positions(a.toarray()) for e, a in zip(self._edges, self._anchors, strict=True)
            )
            odds = (_WALK_WEIGHT * ours @ theirs.T).astype(np.float32)
        else:
            odds = np.zeros(self._shape, np.float32)
        stored_values(odds)[...] -= np.log(min(self._shape))
        yield Start(self._rough(odds, 0, None), self._stages())

    def resume(self, run: Run, coarse: Run | None) -> Start:
        return Start(self._grow(run.fit, run.plan, 0), self._stages())

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        odds = super().predict(run, side, nodes)
        return np.maximum(odds, -np.log(max(self._shape)))

    def findings(self, run: Run, coarse: Run | None) -> Findings:
        plan, (A, B), (m, n) = run.plan.matrix(), self._edges, self._shape
        sides = (
            Side.of_partners(np.arange(m), A.all, plan),
            Side.of_partners(np.arange(n), B.all, plan.T),
        )
        return Findings(run.plan.largest_entries(MOST_CANDIDATES), sides)

    def _stages(self) -> list[Stage]:
        return [Stage(self._grow, 100, 3, 0.01), Stage(self._conclude)]

    def _grow(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        odds, merit = self._odds(plan, _TEMPERING)
        if self._dense and isinstance(fit.cost, DenseCost):
            odds = (odds - fit.cost.toarray().astype(np.float32)) / 2
        return self._rough(odds, merit, plan.potentials if step else None)

    def _conclude(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        odds, merit = self._odds(plan, 1)
        if self._dense:
            odds = largest_in_rows(odds, MOST_CANDIDATES)
        return Fit(SparseCost(-odds), merit=merit)

    def _rough(self, odds: Any, merit: float, potentials: np.ndarray | None) -> Fit:
        cost = DenseCost(-odds) if self._dense else SparseCost(-odds)
        potentials = np.zeros(self._shape[1]) if potentials is None else potentials
        return Fit(cost, (AtMost, AtMost), potentials=potentials, merit=merit)

    def _odds(self, plan: RoundPlan, power: float) -> tuple[Any, float]:
        matrix, (m, n) = plan.matrix(), self._shape
        matched = float(stored_values(matrix).sum())
        if not self._dense:
            matrix = self._affordable(scipy.sparse.csr_array(matrix))
        elif scipy.sparse.issparse(matrix):
            matrix = matrix.toarray()
        odds, conserved = neighbour_evidence(*self._edges, matrix, self._always)
        prior = matched / (max(m - matched, 0) + 1) / (max(n - matched, 0) + 1)
        values = stored_values(odds)
        values[...] = power * values + np.log(max(prior, 1 / min(m, n)))
        return odds, max(float(conserved[0]) - 2 * matched, 0)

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
        common = self.attributes.common
        i, j = (allowed + common.nearest(10) if common else allowed).nonzero()
        return listed(1e-9, i, j, self._shape)

    def _affordable(self, plan: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """The pairs of a sparse plan that bring the most mass for their work, up to the budget."""
        mass, i, j = (part[plan.data >= _NEGLIGIBLE] for part in entries(plan))
        work = self._edges[0].degrees[i] * self._edges[1].degrees[j]
        order = np.argsort(work / mass)
        kept = order[np.cumsum(work[order], dtype=float) <= self._work]
        return listed(mass[kept], i[kept], j[kept], self._shape)
