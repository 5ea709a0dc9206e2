"""The rounds between two tables of points: from which starts, and how fine."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...base._limits import require_memory
from ...costs._factored import FactoredCost
from ...geometry._points import Points
from ...solvers._marginals import AtMost
from .._aligner import Aligner, Findings, Refine, Run, Stage, require_pairs_within
from .._evidence import Evidence
from .._ranking import MOST_CANDIDATES
from .._side import Side
from .._smooth import turned_cost
from .._transport import Round, RoundPlan
from ._canonical import canonical_cost
from ._guides import MOST_ANCHORS, Anchors
from ._judgement import distinct_share, pair_ranks, partner_probabilities
from ._maps import FeatureMap

_MOST_PAIRS = 4e10  # 200,000 a side, which take hours
_NODE_BYTES = 16_000  # of the components, the candidates and their copies
_SWEEPS, _FULL_SWEEPS = 3, 100  # the second for smooth and final plans, whose mass has far to go
_SHARPNESS = 6.5  # the typical cost of a row's best column over reg: decisive against stuck
_PRICE = 4  # times that cost, past which a partial plan leaves an item out
_LINEAR_REG = 0.1
_SMOOTH_REG, _GUIDE_SHARE = 0.06, 0.1  # softer is safer on cells, but blurs
_SMOOTH = Stage(resolution=0, rounds=8)
_SEARCH_RANK = 64  # fewer axes are found more easily, and more tell more partners apart
_ROWS_PER_AXIS = 6  # with fewer, whitening makes all rows equally far apart
_DECISIVE = 0.25  # the share of distinct partners at which no other start is tried
_DISTINCT = 0.1  # the share below which partners count as unknown; chance gives up to 0.05
_PAIR_RANK = 0.01  # the median rank of the given partners that also shows them known
_LINKS = 10  # of a node, that the result keeps


class PointAligner(Aligner):
    """A fine run aligns ever more principal components. If no partners stand out from their
    neighbours at its end, as among cells, the smooth plan is the answer."""

    @staticmethod
    def require_room(source: Points, target: Points, evidence: Evidence) -> None:
        require_pairs_within(_MOST_PAIRS, source, target, "points")
        tables = [side.bytes_for_components() for side in (source, target)]
        columns = min(len(evidence.pairs), MOST_ANCHORS) + len(evidence.shared_classes)
        columns += evidence.common[0].shape[1] if evidence.common else 0
        needed = (
            sum(tables)
            + 2 * max(tables)
            + (_NODE_BYTES + 64 * columns) * (len(source) + len(target))
        )
        what = f"match on {len(source):,} x {len(target):,} points"
        require_memory(what, needed, "Use fewer rows, features or classes.")

    @staticmethod
    def nodes(geometry: Points) -> np.ndarray:
        return geometry.components.node_of

    def __init__(
        self, source: Points, target: Points, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        super().__init__(source, target, evidence, rng)
        self._sides = source.components, target.components
        self._anchors = Anchors(self._sides, evidence)
        size = min(len(side.nodes) for side in self._sides)
        width = max(side.nodes.shape[1] for side in self._sides)
        top = min(width, max(size // _ROWS_PER_AXIS, 3))
        first = min(_SEARCH_RANK, top)
        ranks = np.geomspace(first, top, 2 + int(3 * np.log2(top / first))).round()
        search = Stage(first, rounds=60, patience=6, gain=1.005, merits=(-math.inf, 0.99))
        self._stages = [search, *map(Stage, ranks[1:])]

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return self._sides[0].counts * 1.0, self._sides[1].counts * 1.0

    def search(self, refine: Refine) -> Run:
        best, lead, smooth = None, -1.0, functools.cache(lambda: self._smooth_run(refine))

        def starts() -> Iterator[Round | Run]:
            rigid = self._anchors.by_distances()
            if distinct_share(rigid) > _DISTINCT:
                yield replace(self._fine(rigid), marginals=(AtMost, AtMost), price=_PRICE)
            yield self._round(self._anchors.by_cosines(), _LINEAR_REG, _SWEEPS)
            yield smooth()
            # Going back to the first rank shakes a half-solved match out of its local optimum.
            yield best  # type: ignore[misc]

        for start in starts():
            run = refine(start, self._stages)
            if (share := distinct_share(run.round.cost)) > lead:
                best, lead = run, share
            if share > _DECISIVE:
                break
        assert best is not None
        ranks = pair_ranks(best.round.cost, self.evidence.pairs)
        known = lead > _DISTINCT or (len(ranks) >= 5 and np.median(ranks) < _PAIR_RANK)
        return best if known else smooth()

    def next_round(self, last: Round, plan: RoundPlan, stage: Stage, step: int) -> Round:
        if stage is _SMOOTH:
            graphs = [side.neighbours for side in self._sides]
            bases = [graph.nodes[graph.node_of] for graph in graphs]
            cost = turned_cost(bases, self.counts, plan, self._anchors.by_diffusion, _GUIDE_SHARE)
            return self._round(_single(cost), _SMOOTH_REG, _FULL_SWEEPS)
        searching = step if stage.rounds > 1 else None
        cost, alignment, merit = canonical_cost(
            self._sides, self._anchors, plan, int(stage.resolution), searching, last.state
        )
        following = replace(self._fine(cost), merit=merit, state=alignment)
        return replace(following, marginals=last.marginals, price=last.price)

    def trust(self, run: Run, pairs: np.ndarray) -> np.ndarray:
        # A wrong partner's rank is uniform, and a right one's about as low as the others'.
        ranks = pair_ranks(run.round.cost, pairs)
        scale = 2 * np.median(ranks) + 0.01 if len(ranks) else 1.0
        odds = 9 * 2 / scale / (1 + ranks / scale) ** 3
        return odds / (1 + odds)

    def conclude(self, run: Run, trust: np.ndarray, refine: Refine) -> Findings:
        plan, cost = refine(replace(run.round, sweeps=_FULL_SWEEPS)).plan, run.round.cost
        sides, failure = [], ""
        if len(trust) and np.median(pair_ranks(cost, self.evidence.pairs)) > 0.3:
            failure = "The given pairs do not fit the two structures. Check them, or give more."
        for components, directed in zip(self._sides, (cost, cost.T), strict=True):
            confidence, _ = partner_probabilities(directed)
            confidence *= run.round.relative and not failure
            links, ones = components.neighbours.links(_LINKS), np.ones(len(confidence))
            sides.append(
                Side(
                    components.node_of, components.counts * 1.0, links, confidence, confidence, ones
                )
            )
        maps = (
            FeatureMap(*self._sides, plan, self.source.columns),
            FeatureMap(self._sides[1], self._sides[0], plan.T, self.target.columns),
        )
        return Findings(plan.largest_entries(MOST_CANDIDATES), (sides[0], sides[1]), failure, maps)

    def _smooth_run(self, refine: Refine) -> Run:
        guide = _single(self._anchors.by_diffusion)
        return refine(self._round(guide, 2 * _SMOOTH_REG, _FULL_SWEEPS), [_SMOOTH])

    def _fine(self, cost: FactoredCost) -> Round:
        return replace(self._round(cost, 1 / _SHARPNESS, _SWEEPS), relative=True)

    def _round(self, cost: FactoredCost, reg: float, sweeps: int) -> Round:
        start = np.zeros(cost.shape[1])
        return Round(cost + self._anchors.conflicts, self.counts, sweeps, reg, potentials=start)


def _single(cost: FactoredCost) -> FactoredCost:
    return FactoredCost(cost.left.astype(np.float32), cost.right.astype(np.float32))
