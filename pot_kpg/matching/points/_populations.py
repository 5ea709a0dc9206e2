"""The smooth plan between two tables of points, whose populations may differ in size.

It matches neighbourhoods, and not single points.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ...base._devices import device_of
from ...costs._factored import FactoredCost
from ...geometry._components import Components
from ...solvers._marginals import Fixed, Penalised
from .._aligner import Refine, Run, Stage
from .._smooth import turned_cost
from .._transport import Round, RoundPlan
from ._guides import Anchors, Costs

SMOOTH = Stage(resolution=0, rounds=6)
_REG, _FINAL_REG = 0.06, 0.04  # softer is safer, but blurs
_SWEEPS = 30
_PENALTY = 0.04  # on both marginals: lower follows unlike proportions, but gathers in dense cores
_GUIDE_SHARES = 0.3, 0.1  # in an unbalanced cost and a balanced one, which the marginals also hold
_MEMORY = 0.7  # the power of its marginals that a plan passes on as weights; 1 would run away
_ONE_SIDED = 0.1  # of its weight, that a class of one side alone keeps: it loses a tie, no more
_POPULATION = 10  # steps along the neighbour graph, over which a weight is averaged
_SAMPLE = 2500  # nodes in a round, which is enough for neighbourhoods
_FORCED_COST = 0.3  # above a point's cheapest pair: such a pair joins two populations
_FORCED, _SHIFTED = 0.025, 0.045  # the shares of the mass from which the proportions differ
_CONTRAST = 3  # the power of being beyond reach: lower also doubts the fringes of a continuum
_SCARCE = 0.45  # the other side's relative density at which a population is as likely absent


class Populations:
    """It starts with an unbalanced plan, and takes a balanced one if that finds no difference."""

    def __init__(
        self, sides: tuple[Components, Components], anchors: Anchors, rng: np.random.Generator
    ) -> None:
        self._sides, self._anchors = sides, anchors
        self._counts = sides[0].counts * 1.0, sides[1].counts * 1.0
        self._sampled = []
        for counts, places in zip(self._counts, anchors.places, strict=True):
            order = np.argsort(rng.random(len(counts)) - (places == 1).any(1))
            self._sampled.append(counts * np.isin(np.arange(len(counts)), order[:_SAMPLE]))

    def search(self, refine: Refine) -> Run:
        guide = Costs(self._anchors.by_diffusion)
        run = refine(self._round(guide, self._sampled, 2 * _REG, balanced=False), [SMOOTH])
        if not self._are_unlike(run, refine):
            run = refine(self._round(guide, self._sampled, 2 * _REG, balanced=True), [SMOOTH])
        return run

    def next_round(self, last: Round, plan: RoundPlan) -> Round:
        balanced = _is_balanced(last)
        bases = self._bases if balanced else self._averaged_bases
        share, guide = _GUIDE_SHARES[balanced], self._anchors.by_diffusion
        cost = self._anchors.with_common(
            turned_cost(bases, plan.marginals, plan, guide, share), plan
        )
        weights = self._sampled if balanced else self._weights(plan, self._sampled)
        return self._round(Costs(cost), weights, _REG, balanced)

    def without_guide(self, run: Run) -> FactoredCost:
        """The cost that the plan alone implies. The guide would vouch for its own pairs."""
        guide = self._anchors.by_diffusion
        return turned_cost(self._bases, run.plan.marginals, run.plan, guide, share=0)

    def on_all_nodes(self, run: Run) -> Round:
        balanced = _is_balanced(run.round)
        weights = self._counts if balanced else self._weights(run.plan, self._counts)
        return self._round(run.round.state, weights, _FINAL_REG if balanced else _REG, balanced)

    def shared_weights(self, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """On each side, the part of the counts that the other side has room for."""
        source, target = (
            counts * ratio.clip(1e-3, 1)
            for counts, ratio in zip(self._counts, self._density_ratios(run), strict=True)
        )
        return source, target

    def coverage(self, run: Run) -> list[np.ndarray]:
        """The probability that each node's population is on the other side."""
        ratios = self._density_ratios(run)
        absent = [1 / (1 + (ratio / _SCARCE) ** 4) for ratio in ratios]
        reach = [
            r * (1 - x) for r, x in zip(self._anchors.reach, self._anchors.one_sided, strict=True)
        ]
        covered = []
        for side, plan in enumerate((run.plan, run.plan.T)):
            # The evidence that reaches a population would also reach its counterpart.
            theirs = self._received(side, plan, reach[1 - side])
            beyond = 1 - reach[side]
            covered.append(1 - beyond * np.maximum(absent[side], beyond**_CONTRAST * theirs))
        return covered

    @cached_property
    def _bases(self) -> list[np.ndarray]:
        return [side.neighbours.nodes[side.neighbours.node_of] for side in self._sides]

    @cached_property
    def _averaged_bases(self) -> list[np.ndarray]:
        """Less noise keeps an unbalanced plan from gathering on the least noisy points."""
        return [self._averaged(side, Z, steps=1) for side, Z in enumerate(self._bases)]

    def _round(self, costs: Costs, weights: tuple | list, reg: float, balanced: bool) -> Round:
        cost = costs.cost + self._anchors.conflicts
        cost = FactoredCost(cost.left.astype(np.float32), cost.right.astype(np.float32))
        if not balanced:
            lacking = self._anchors.one_sided
            weights = [w * _ONE_SIDED**x for w, x in zip(weights, lacking, strict=True)]
        a, b = (w / w.sum() for w in weights)
        marginal = Fixed if balanced else partial(Penalised, strength=_PENALTY)
        round_ = Round(cost, (a, b), _SWEEPS, reg, (marginal, marginal), state=costs)
        return replace(round_, potentials=np.zeros(len(b)))

    def _are_unlike(self, run: Run, refine: Refine) -> bool:
        """Whether a balanced plan would join unlike points, or all mass of a side would shift."""
        even = refine(self._round(run.round.state, self._sampled, _REG, balanced=True)).plan
        if not len(even.rows) or not len(even.columns):
            return False
        cost = run.round.cost.take(even.rows, even.columns).toarray()
        far = cost > np.maximum(cost.min(1)[:, None], cost.min(0)) + _FORCED_COST
        shifts = []
        for side, plan in enumerate((run.plan, run.plan.T)):
            own, other = (self._sampled[s] / self._sampled[s].sum() for s in (side, 1 - side))
            wanted = plan @ (other / np.maximum(plan.marginals[1], 1e-300))
            ratio = self._density(side, wanted, 3 * _POPULATION)
            shifts.append(own @ (1 - np.minimum(ratio, 1)))
        plan = even.block.matrix
        forced = float((plan * device_of(plan).put(far)).sum())
        return bool(forced > _FORCED or np.mean(shifts) > _SHIFTED)

    def _density_ratios(self, run: Run) -> list[np.ndarray]:
        """Around each node, the other side's density over its own."""
        if _is_balanced(run.round):
            return [np.ones(len(counts)) for counts in self._counts]
        # Both marginals gather in the dense cores alike, which cancels in their ratio.
        used = [self._density(side, mass) for side, mass in enumerate(run.plan.marginals)]
        ratios = []
        for side, plan in enumerate((run.plan, run.plan.T)):
            ratios.append(
                used[side] / np.maximum(self._received(side, plan, used[1 - side]), 1e-300)
            )
        return ratios

    def _received(self, side: int, plan: RoundPlan, values: np.ndarray) -> np.ndarray:
        """Around each node, the mean of the other side's values under the plan."""
        masses = np.maximum(self._averaged(side, plan.marginals[0]), 1e-300)
        return self._averaged(side, plan @ values) / masses

    def _weights(self, plan: RoundPlan, counts: tuple | list) -> list[np.ndarray]:
        densities = (self._density(side, mass) for side, mass in enumerate(plan.marginals))
        return [c * (d**_MEMORY + 1e-9) for c, d in zip(counts, densities, strict=True)]

    def _density(self, side: int, mass: np.ndarray, steps: int = _POPULATION) -> np.ndarray:
        """Around each node, the mass on the sample over an even spread of it."""
        even = self._averaged(side, self._sampled[side] / self._sampled[side].sum(), steps)
        return (self._averaged(side, mass / mass.sum(), steps) + 1e-30) / (even + 1e-30)

    def _averaged(self, side: int, values: np.ndarray, steps: int = _POPULATION) -> np.ndarray:
        graph = self._sides[side].neighbours
        return graph.averaged(graph.pool(values), steps)[graph.node_of]


def _is_balanced(round_: Round) -> bool:
    return round_.marginals == (Fixed, Fixed)
