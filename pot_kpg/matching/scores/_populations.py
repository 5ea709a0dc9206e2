"""The simplest score between two tables of points: it matches neighbourhoods, and not items."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...base._indices import spread
from ...costs._factored import FactoredCost
from ...solvers._marginals import Fixed
from .._maps import FeatureMap
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Run, Stage, Start
from .._side import Side
from .._smooth import diffusion_guide, turned_cost
from .._transport import Fit, RoundPlan
from ._points import PointScore

_ROUNDS = 6  # after which the plan hardly changes
_REG = 0.05  # on cosines: softer is safer, but blurs
_GUIDE_SHARE = 0.2  # of the cost: more holds on to the evidence, and less mends its noise
_SAMPLE = 800  # nodes of a side in a coarse round, which is enough for neighbourhoods
_LINKS = 10  # of a node, that the result keeps


class PopulationScore(PointScore):
    def starts(self, coarse: Run | None) -> Iterator[Start]:
        yield Start(self._fit(self._guide, self._samples, 2 * _REG), [Stage(self._refit, _ROUNDS)])

    def resume(self, run: Run, coarse: Run | None) -> Start:
        return Start(self._fit(self._turned(run.plan, _GUIDE_SHARE), self.counts, _REG))

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        cost = self._turned(run.plan, 0)
        return (cost.T if side else cost).rows(nodes) / -_REG

    def findings(self, run: Run, coarse: Run | None) -> Findings:
        kept, sides = run.plan.largest_entries(MOST_CANDIDATES), []
        for side, (nodes, plan) in enumerate(zip(self.sides, (run.plan, run.plan.T), strict=True)):
            given, links = plan.pinned.sum(1) > 0, nodes.neighbours.links(_LINKS)
            known = given * 1.0, given * 1.0, np.ones(len(given))
            anchored = self.places[side].any(1)
            sides.append(Side(nodes.node_of, self.counts[side], links, *known, anchored=anchored))
        maps = (
            FeatureMap(*self.sides, run.plan, self.source.columns),
            FeatureMap(*self.sides[::-1], run.plan.T, self.target.columns),
        )
        return Findings(kept, (sides[0], sides[1]), maps)

    @cached_property
    def _guide(self) -> FactoredCost:
        graphs = (side.neighbours for side in self.sides)
        anchors = zip(graphs, self.anchors, strict=True)
        return diffusion_guide(*(g.relate(g.pool(marks))[g.node_of] for g, marks in anchors))

    @cached_property
    def _samples(self) -> list[np.ndarray]:
        samples = []
        for side, geometry in enumerate((self.source, self.target)):
            drawn = np.argsort(geometry.sweep)[spread(len(geometry.sweep), _SAMPLE)]
            samples.append(self.counts[side] * np.isin(np.arange(len(geometry.sweep)), drawn))
        return samples

    def _turned(self, plan: RoundPlan, share: float) -> FactoredCost:
        bases = [side.neighbours.nodes[side.neighbours.node_of] for side in self.sides]
        return turned_cost(bases, plan.marginals, plan, self._guide, share)

    def _refit(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        return self._fit(self._turned(plan, _GUIDE_SHARE), self._samples, _REG)

    def _fit(self, cost: FactoredCost, weights: tuple | list, reg: float) -> Fit:
        cost = FactoredCost(cost.left.astype(np.float32), cost.right.astype(np.float32))
        a, b = (w / w.sum() for w in weights)
        return Fit(cost, (Fixed, Fixed), (a, b), reg)
