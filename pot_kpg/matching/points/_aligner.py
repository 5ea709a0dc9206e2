"""The rounds between two tables of points: from which starts, and how fine."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...base._limits import require_memory
from ...costs._factored import FactoredCost
from ...costs._sparse import SparseCost
from ...geometry._points import Points
from ...solvers._marginals import AtMost
from .._aligner import Aligner, Findings, Refine, Run, Stage, require_pairs_within
from .._evidence import TRUSTED, Evidence
from .._ranking import MOST_CANDIDATES
from .._side import Side
from .._transport import Round, RoundPlan
from ._canonical import canonical_cost
from ._chance import chance_of_fit
from ._guides import MOST_ANCHORS, Anchors, Costs, Fit
from ._judgement import (
    Partners,
    beyond_chance,
    distinct_share,
    fits_closely,
    held_out,
    neighbourhood_trust,
    shows_partners,
)
from ._maps import FeatureMap
from ._populations import SMOOTH, Populations
from ._posterior import rarities

_MOST_PAIRS = 4e10  # 200,000 a side, which take hours
_NODE_BYTES = 16_000  # of the components, the candidates and their copies
_SWEEPS, _FULL_SWEEPS = 3, 100  # the second for a final plan, whose mass has far to go
_SHARPNESS = 6.5  # the typical cost of a row's best column over reg: decisive against stuck
_PRICE = 4  # times that cost, past which a partial plan leaves an item out
_LINEAR_REG = 0.1
_RARITY_REG, _RARITY_PRICE = 0.83, -1.15  # lower ones keep fewer and surer pairs
_SEARCH_RANK = 64  # fewer axes are found more easily, and more tell more partners apart
_ROWS_PER_AXIS = 6  # with fewer, whitening makes all rows equally far apart
_DECISIVE = 0.1  # the share of distinct partners at which no other start is tried
_DISTINCT = 0.1  # the share that makes a rigid start worth trying
_FEWEST_PAIRS = 8  # of which a control can spare some
_SIGNIFICANT = 0.05  # the share of random evidence that is taken for real
_SUGGESTIVE = 0.2  # the level for partners once a map is shown, where chance gives fewer than usual
_LINKS = 10  # of a node, that the result keeps
_FAILURE = (
    "The evidence fits the two structures no better than random rows do. Check it, and give more: "
    "about ten pairs, or a few for each class."
)


class _Tried(NamedTuple):
    run: Run
    share: float  # of distinct partners
    proven: float  # the part of it that no fit to noise explains


class PointAligner(Aligner):
    """A fine run aligns ever more principal components, and then does so again under the pairs
    that stand out from their neighbours. If none do, as among cells, a smooth plan is the answer.
    """

    @staticmethod
    def require_room(source: Points, target: Points, evidence: Evidence) -> None:
        require_pairs_within(_MOST_PAIRS, source, target, "points")
        tables = [side.bytes_for_components() for side in (source, target)]
        columns = min(len(evidence.pairs), MOST_ANCHORS) + len(evidence.shared_classes)
        columns += evidence.common[0].shape[1] if evidence.common else 0
        needed = sum(tables) + 2 * max(tables)
        needed += (_NODE_BYTES + 64 * columns) * (len(source) + len(target))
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
        self.device = source.gpu if source.gpu.is_gpu else target.gpu
        for name, side in zip(("source", "target"), self._sides, strict=True):
            if len(side.nodes) == 1 < len(side.node_of):
                raise ValueError(
                    f"The rows of {name} are all the same, so nothing tells its items apart. Pass "
                    "features in which they differ."
                )
        self._anchors = Anchors(self._sides, evidence)
        self._populations = Populations(self._sides, self._anchors, rng)
        self._smooth: Run | None = None
        self._size = min(len(side.nodes) for side in self._sides)
        width = max(side.nodes.shape[1] for side in self._sides)
        top = min(width, max(self._size // _ROWS_PER_AXIS, 3))
        self._fit = Fit(top)

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return self._sides[0].counts * 1.0, self._sides[1].counts * 1.0

    def search(self, refine: Refine) -> Run:
        tried: list[_Tried] = []
        for attempt in self._fine_runs(refine):
            tried.append(attempt)
            if attempt.proven > _DECISIVE:
                break
        strongest = max(tried, key=lambda attempt: attempt.proven)
        best = strongest if strongest.proven > 0 else self._confirmed(tried, refine)
        if best is None:
            return self._smooth_run(refine)
        if not self._has_partners(best):  # the sides share a map, but hardly any items
            return best.run
        return self._among_partners(best.run, refine)

    def _among_partners(self, run: Run, refine: Refine) -> Run:
        costs = run.round.state
        return refine(self._partial(costs), _partial_stages(costs.fit), other=self)

    def _has_partners(self, attempt: _Tried) -> bool:
        return beyond_chance(attempt.share, self._size, axes=0) > 0

    def _fine_runs(self, refine: Refine) -> Iterator[_Tried]:
        """From one start after another, the quickest first."""

        def attempt(start: Run) -> _Tried:
            fit = start.round.state.fit
            run = refine(start, _stages(fit))
            share = distinct_share(self._there(run.round.cost))
            return _Tried(
                run, share, beyond_chance(share, self._size, min(_SEARCH_RANK, fit.most_axes))
            )

        rigid = Costs(self._anchors.by_distances(), fit=self._fit)
        if distinct_share(self._there(rigid.cost)) > _DISTINCT:
            yield attempt(
                refine(replace(self._fine(rigid), marginals=(AtMost, AtMost), price=_PRICE))
            )
        linear = self._fine(Costs(self._anchors.by_cosines(), fit=self._fit))
        yield (first := attempt(refine(replace(linear, reg=_LINEAR_REG, relative=False))))
        smooth = self._smooth_run(refine)
        linear = replace(linear, weights=self._populations.shared_weights(smooth))
        axes = min(self._fit.most_axes, max(side.signal_rank for side in self._sides))
        denoised = Costs(linear.cost, fit=Fit(axes, True, self._fit.held_out))
        yield attempt(replace(smooth, round=replace(linear, state=denoised)))
        yield (second := attempt(replace(smooth, round=linear)))
        # Going back to the first rank shakes a run out of a local optimum.
        yield attempt(max(first, second, key=lambda tried: tried.share).run)

    def _smooth_run(self, refine: Refine) -> Run:
        self._smooth = self._smooth or self._populations.search(refine)
        return self._smooth

    def _confirmed(self, doubtful: list[_Tried], refine: Refine) -> _Tried | None:
        """A run whose kind of fit also holds on rows or pairs that a control does without.

        In many dimensions a run can fit noise, and memorise the pairs.
        """
        pairs = self.evidence.pairs
        spared = max(len(pairs) // 5, 3) if len(pairs) >= _FEWEST_PAIRS else 0
        hopeful = {}  # the best run of each kind, and whether it fits the pairs
        for attempt in sorted(doubtful, key=lambda attempt: attempt.share):
            fits = spared > 0 and fits_closely(attempt.run.round.cost, pairs)
            if fits or self._has_partners(attempt):
                hopeful[attempt.run.round.state.fit.by_likelihood] = attempt, fits
        if not hopeful:
            return None
        tested = self.rng.permutation(len(pairs)) < spared
        evidence = replace(self.evidence, pairs=pairs[~tested])
        control = PointAligner(self.source, self.target, evidence, self.rng)
        held = np.union1d(held_out(self._sides[0], pairs[:, 0]), pairs[tested, 0])
        control._fit = self._fit._replace(held_out=held)
        for check in control._fine_runs(functools.partial(refine, other=control)):
            cost, kind = check.run.round.cost, check.run.round.state.fit.by_likelihood
            if kind in hopeful:
                attempt, fits = hopeful[kind]
                if shows_partners(self._there(cost), held):
                    return attempt
                if fits and fits_closely(cost, pairs[tested]):  # which shows a map, and no more
                    # Where there are partners, a fit to the likeliest ones shows more of them.
                    cost = control._among_partners(check.run, refine).round.state.cost
                    suggestive = shows_partners(self._there(cost), held, _SUGGESTIVE)
                    return attempt if suggestive else attempt._replace(share=0.0)
        return None

    def next_round(self, last: Round, plan: RoundPlan, stage: Stage, step: int) -> Round:
        if stage is SMOOTH:
            return self._populations.next_round(last, plan)
        searching, rank = step if stage.rounds > 1 else None, int(stage.resolution)
        cost, alignment, merit = canonical_cost(
            self._sides, self._anchors, plan, rank, searching, last.state.alignment, last.state.fit
        )
        costs = Costs(self._anchors.with_common(cost, plan), alignment, last.state.fit)
        if isinstance(last.cost, SparseCost):
            return replace(self._partial(costs), merit=merit)
        fine = replace(self._fine(costs), weights=last.weights, merit=merit)
        return replace(fine, marginals=last.marginals, price=last.price)

    def is_settled(self, run: Run) -> bool:
        return isinstance(run.round.cost, SparseCost)

    def trust(self, run: Run, pairs: np.ndarray) -> np.ndarray:
        smooth = run.round.state.alignment is None
        cost = self._populations.without_guide(run) if smooth else run.round.state.cost
        cost += self._anchors.conflicts
        if not self.is_settled(run):
            return neighbourhood_trust(cost, pairs, self._anchors.ranks_by_others(pairs))
        unpinned = replace(self.evidence, pairs=pairs[:0])
        return Partners(self._there(cost), self.counts, unpinned).trust(pairs)

    def conclude(self, run: Run, trust: np.ndarray, refine: Refine) -> Findings:
        failure = "" if self._beats_chance(run, trust) else _FAILURE
        trusted = replace(self.evidence, pairs=self.given[trust >= TRUSTED])
        if self.is_settled(run):
            cost = self._there(run.round.state.cost + self._anchors.conflicts)
            found = Partners(cost, self.counts, trusted)
            plan, covered = found.plan(), found.coverage(self._sides)
        else:
            smooth = run if run.round.state.alignment is None else self._smooth_run(refine)
            if run is smooth:
                last = self._populations.on_all_nodes(run)
            else:
                weights = self._populations.shared_weights(smooth)
                last = replace(run.round, weights=weights, sweeps=_FULL_SWEEPS)
            plan = self.solve(last, trusted)
            found, covered = Partners.unknown(plan, self.counts), self._populations.coverage(smooth)
        kept, sides = plan.largest_entries(MOST_CANDIDATES), []
        for side, (confidence, present) in enumerate(found.at_best_of(kept)):
            nodes = self._sides[side]
            confidence *= 0.5 if failure else 1
            links = nodes.neighbours.links(_LINKS)
            near = np.maximum(covered[side], present)
            known = Side(nodes.node_of, self.counts[side], links, confidence, present, near)
            sides.append(replace(known, anchored=self._anchors.places[side].any(1)))
        maps = (
            FeatureMap(*self._sides, plan, self.source.columns),
            FeatureMap(self._sides[1], self._sides[0], plan.T, self.target.columns),
        )
        return Findings(kept, (sides[0], sides[1]), failure, maps)

    def _beats_chance(self, run: Run, trust: np.ndarray) -> bool:
        if run.round.state.alignment is not None and (trust >= TRUSTED).sum() >= len(trust) / 2:
            return True
        # All given pairs are tested, since those that were kept have been chosen to fit.
        anchors = Anchors(self._sides, replace(self.evidence, pairs=self.given))
        graphs = [side.neighbours for side in self._sides]
        return chance_of_fit(graphs, anchors.weights, self.rng) < _SIGNIFICANT

    def _there(self, cost: FactoredCost) -> FactoredCost:
        return cost.for_passes_on(self.device)

    def _fine(self, costs: Costs) -> Round:
        cost = costs.cost + self._anchors.conflicts
        round_ = Round(cost, self.counts, _SWEEPS, 1 / _SHARPNESS, relative=True, state=costs)
        return replace(round_, potentials=np.zeros(cost.shape[1]))

    def _partial(self, costs: Costs) -> Round:
        cost = SparseCost(rarities(self._there(costs.cost + self._anchors.conflicts)))
        round_ = Round(cost, self.counts, 20, _RARITY_REG, (AtMost, AtMost), price=_RARITY_PRICE)
        return replace(round_, potentials=np.zeros(cost.shape[1]), state=costs)


def _stages(fit: Fit) -> list[Stage]:
    first = min(_SEARCH_RANK, fit.most_axes)
    ranks = np.geomspace(first, fit.most_axes, 2 + int(3 * np.log2(fit.most_axes / first))).round()
    search = Stage(first, rounds=60, patience=6, gain=1.005, merits=(-math.inf, 0.99))
    return [search, *map(Stage, ranks[1:])]


def _partial_stages(fit: Fit) -> list[Stage]:
    """Going back to the first rank lets go of the wrong pairs that only confirm each other."""
    ranks = np.geomspace(min(_SEARCH_RANK, fit.most_axes), fit.most_axes, 6).round()
    return list(map(Stage, [*ranks, fit.most_axes]))
