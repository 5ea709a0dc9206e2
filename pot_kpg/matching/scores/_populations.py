"""The simplest score between two tables of points: it matches neighbourhoods, and not items.

The odds of a pair are a cosine: partly between the nodes' diffused relations to the evidence, and
partly between their coordinates, turned to agree under the last plan. The marginals lie between two
models of the populations' sizes, at a `freedom` from 0 to 1 that a fit keeps as its state:

- Equal sizes. The plan is balanced, which also places populations that no evidence lies in.
- Free sizes. Each pair and each class weighs the same on both sides, spread over its surroundings,
  and the marginals are only penalised.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse
from scipy.special import expit, softmax

from ...base._entries import minima
from ...base._indices import spread
from ...costs._factored import FactoredCost
from ...geometry._scaling import standardise
from ...solvers._marginals import Fixed, Penalised
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Refine, Run, Stage, Start
from .._side import Side
from .._smooth import diffusion_guide, turned_cost
from .._transport import Fit, RoundPlan, transport
from ._points import PointScore

_COLUMNS = 64  # of pairs and of common features in the guide: more add time, and no finer detail
_ROUNDS = 4  # after which a plan hardly changes
_REG = 0.04  # on cosines: softer is safer, but blurs
_TAIL = 8  # the power by which a prediction falls with the cost, before the judge tempers it
_PENALTY = 0.1  # on free marginals: lower follows unlike sizes, but gathers in dense cores
_NOISE = 0.11  # the share of the mass that unlike noise alone can shift between equal populations
_STEPS = 6  # along the coarse graph: more fill a population, but leak into the next
_FAINT = 0.05  # of a usual level: what is next to nothing, and the floor under any weight
_SCARCE = 3  # standard deviations below the usual density ratio, where a population is missing
_LINKS = 10  # of a node, that the result keeps


class PopulationScore(PointScore):
    def starts(self) -> Iterator[Start]:
        rounds = Stage(self._refit, _ROUNDS)
        yield Start(self._first_fit(freedom=0), [rounds, Stage(self._choose_sizes), rounds])

    def resume(self, run: Run) -> Start:
        """The run may have lacked the evidence that shows unequal sizes, so it chooses again."""
        stages = [Stage(self._choose_sizes), Stage(self._refit, _ROUNDS), Stage(self._on_all_nodes)]
        return Start(self._refit(run.fit, run.plan, 0), stages)

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run:
        """Its rounds are few, and the evidence guides them all."""
        return self.finish(refine(self, next(self.starts())), refine)

    def for_finer_score(self) -> Start:
        """Rounds that end in a plan between all nodes, with the weights that it has found."""
        fit, stages = next(self.starts())
        return Start(fit, [*stages, Stage(self._on_all_nodes)])

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """Between neighbourhoods, and with heavy tails: a right pair may hold an atypical item.

        A node in a given pair goes by the coordinates alone, since the guide would vouch for it.
        """
        given = np.isin(nodes, self.evidence.pairs[:, side])
        costs = np.empty((len(nodes), len(self.counts[1 - side])))
        for rows in filter(np.any, (given, ~given)):
            cost = self._turned(run.plan) if rows is given else run.fit.cost
            factors = zip((s.neighbours for s in self.sides), (cost.left, cost.right), strict=True)
            cost = FactoredCost(*(g.averaged(g.pool(Z), steps=2)[g.node_of] for g, Z in factors))
            costs[rows] = (cost.T if side else cost).rows(nodes[rows])
        return -_TAIL * np.log(costs.clip(0) + _REG)

    def findings(self, run: Run) -> Findings:
        kept, sides = run.plan.largest_entries(MOST_CANDIDATES), []
        coverage, (found, claimed) = self._coverage(run), self._chances_of_pairs(run)
        for side, (plan, entries) in enumerate([(run.plan, kept), (run.plan.T, kept.T)]):
            best = -minima(-scipy.sparse.csr_array(entries), axis=1) / (plan.marginals[0] + 1e-300)
            # The plan may be sharper than the truth, so the given pairs set the level.
            chances = np.minimum(best, found * np.sqrt(best / claimed)) * coverage[side]
            given, nodes = plan.pinned.sign().sum(1), self.sides[side]
            sure, anchored = np.maximum(chances, given / self.counts[side]).clip(0, 1), given > 0
            if self.evidence.classes:
                anchored |= np.isin(self.evidence.classes[side], self.evidence.shared_classes)
            known = nodes.neighbours.links(_LINKS), sure, sure, np.maximum(coverage[side], sure)
            sides.append(Side(nodes.node_of, self.counts[side], *known, anchored=anchored))
        images = [
            plan @ other.nodes / (plan.marginals[0][:, None] + 1e-300)
            for plan, other in zip((run.plan, run.plan.T), self.sides[::-1], strict=True)
        ]
        maps = self.maps(run.plan, self.evidence.pairs, images)
        return Findings(kept, (sides[0], sides[1]), maps)

    def _first_fit(self, freedom: float) -> Fit:
        """Softer, since the guide knows only the evidence."""
        guide = diffusion_guide(*self._relations)
        return replace(self._fit(guide, freedom, self._samples), reg=2 * _REG)

    def _refit(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        (guide, agreement), turned = self._guide(plan), self._turned(plan)
        mass = plan.marginals[0].sum()
        residuals = np.array([np.vdot(c.left, plan @ c.right) / mass for c in (turned, guide)])
        # Each counts by the inverse square of what it leaves unexplained.
        share = (residuals[0] ** 2 + 1e-12) / (residuals @ residuals + 2e-12)
        cost = turned.affine(1 - share) + guide.affine(share)
        # Free sizes would always fit better, so only balanced runs vie, by both kinds of misfit.
        misfit = max(residuals[0], 1e-6) * max(1 - agreement, 1e-6)
        merit = 0.0 if fit.state else -float(np.log(misfit))
        return replace(self._fit(cost, fit.state, self._samples), merit=merit)

    def _on_all_nodes(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        return self._fit(self._refit(fit, plan, step).cost, fit.state, self.counts)

    def _choose_sizes(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        """If whole populations would shift without the balance, start anew with freer sizes."""
        if not fit.state:
            # The coordinates have been turned to suit the balance, so the guide gets an equal say.
            cost = (self._turned(plan) + self._guide(plan)[0]).affine(0.5)
            ratios = zip(self._density_ratios(cost), self.counts, strict=True)
            shifts = [np.average(np.maximum(1 - ratio, 0), weights=c) for ratio, c in ratios]
            if (shift := float(np.mean(shifts))) > _NOISE:
                return self._first_fit(freedom=1 - (_NOISE / shift) ** 2)  # James and Stein, 1961
        return self._refit(fit, plan, step)

    def _density_ratios(self, cost: FactoredCost) -> list[np.ndarray]:
        """Around each node, the other side's density over its own, by a penalised plan."""
        released = replace(self._fit(cost, 0, self._samples), marginals=_marginals(freedom=1))
        plan, used, ratios = transport(self, released, None), [], []
        for side, (mass, even) in enumerate(zip(plan.marginals, self._samples, strict=True)):
            used.append(self._mean(side, mass / mass.sum(), even / even.sum()))
        for side, P in enumerate((plan, plan.T)):
            # Both marginals gather in the dense cores alike, which cancels in their ratio.
            ratios.append(used[side] / self._mean(side, P @ used[1 - side], plan.marginals[side]))
        return ratios

    def _fit(self, cost: FactoredCost, freedom: float, counts: tuple | list) -> Fit:
        if freedom:
            counts = [c * d**freedom for c, d in zip(counts, self._densities, strict=True)]
        a, b = (c / c.sum() for c in counts)
        cost = FactoredCost(cost.left.astype(np.float32), cost.right.astype(np.float32))
        fit = Fit(cost, _marginals(freedom), (a, b), _REG, potentials=np.zeros(len(b)))
        return replace(fit, smooth=True, state=freedom)

    def _turned(self, plan: RoundPlan) -> FactoredCost:
        bases = [side.neighbours.nodes[side.neighbours.node_of] for side in self.sides]
        return turned_cost(bases, plan.marginals, plan)

    def _guide(self, plan: RoundPlan) -> tuple[FactoredCost, float]:
        """With the relations' mean correlation under the plan. Each counts by its own, so a wrong
        pair or a weak feature counts little.
        """
        masses = [mass / mass.sum() for mass in plan.marginals]
        Rs, Rt = (R - mass @ R for R, mass in zip(self._relations, masses, strict=True))
        scale = np.sqrt((masses[0] @ Rs**2) * (masses[1] @ Rt**2)) * plan.marginals[0].sum()
        agreement = np.maximum((Rs * (plan @ Rt)).sum(0) / (scale + 1e-30), _FAINT)
        return diffusion_guide(*(R * agreement for R in self._relations)), agreement.mean()

    def _chances_of_pairs(self, run: Run) -> tuple[float, float]:
        """The mean probability of the given partners, and what it would be if the odds were right.

        One more node, whose partner is drawn at random, stands in where there are no pairs.
        """
        i, j = self.evidence.pairs[spread(len(self.evidence.pairs), _COLUMNS)].T
        costs = self._turned(run.plan).rows(np.append(i, self.source.sweep.argmin()))
        chances = softmax(costs / -_REG, axis=1)
        found = np.append(chances[np.arange(len(j)), j], chances[-1].mean())
        return found.mean(), (chances**2).sum(1).mean()

    def _coverage(self, run: Run) -> list[np.ndarray]:
        """The probability that each node's population is on the other side too."""
        reach, ratios = list(map(self._reach, (0, 1))), self._density_ratios(run.fit.cost)
        cut_off = [np.exp(-((self._averaged(s, reach[s][0]) / _FAINT) ** 2)) for s in (0, 1)]
        coverage = []
        for side, plan in enumerate((run.plan, run.plan.T)):
            mass = plan.marginals[0]
            # The evidence that reaches a population would also reach its counterpart.
            stray = cut_off[side] * (1 - self._mean(side, plan @ cut_off[1 - side], mass))
            logs = np.log(ratios[side]) - np.average(np.log(ratios[side]), weights=mass)
            deviations = logs / (np.sqrt(np.average(logs**2, weights=mass)) + _FAINT)
            missing = np.maximum(stray, expit(-2 * (deviations + _SCARCE)))
            own, foreign = (2 * reach[side]) ** 4  # as odds, which are even at half the full level
            coverage.append((1 + own - missing) / (1 + own + foreign))
        return coverage

    def _reach(self, side: int) -> np.ndarray:
        """How far the evidence fills each node's population, and how far one-sided classes do."""
        marks = np.c_[self.places[side].any(1), np.zeros(len(self.counts[side]))]
        if classes := self.evidence.classes:
            own, other = classes[side] >= 0, classes[1 - side] >= 0
            # Few labels may well omit a class that is there.
            lacking = min(other.mean() / (own.mean() or 1), 1)
            marks[:, 1] = lacking * (own & ~np.isin(classes[side], classes[1 - side]))
        # Over their own level, marks fill a large population as well as a small one: to about 1.
        levels = self._averaged(side, marks.any(1) * 1.0) + 1e-9
        return np.maximum(self._averaged(side, marks / levels[:, None]), marks).T

    @cached_property
    def _relations(self) -> list[np.ndarray]:
        """How near each node is to each piece of the evidence, by diffusion."""
        graphs = [side.neighbours for side in self.sides]
        marks = [graph.pool(M) for graph, M in zip(graphs, self._marks, strict=True)]
        weights = np.ones(marks[0].shape[1])
        if self.evidence.common:
            features, alike = [], []
            for graph, columns in zip(graphs, self.columns, strict=True):
                features.append(F := standardise(graph.pool(columns[:, self.places[0].shape[1] :])))
                alike.append((F * graph.averaged(F, steps=1)).mean(0) - 2 / np.sqrt(len(F)))
            # A feature tells of a neighbourhood as far as neighbours are alike in it beyond chance.
            strengths = np.sqrt(np.minimum(*alike).clip(1e-8))
            best = np.argsort(-strengths)[:_COLUMNS]
            marks = [np.c_[M, F[:, best]] for M, F in zip(marks, features, strict=True)]
            weights = np.append(weights, strengths[best])
        return [g.relate(M)[g.node_of] * weights for g, M in zip(graphs, marks, strict=True)]

    @cached_property
    def _marks(self) -> list[np.ndarray]:
        """The `places`. Many pairs are pooled with those that lie near them in the source."""
        count = self.places[0].shape[1] - len(self.evidence.shared_classes)
        if count <= _COLUMNS:
            return self.places
        ends, graph = self.places[0][:, :count].argmax(0), self.sides[0].neighbours
        Z = graph.nodes[graph.node_of[ends]]
        centres = Z[np.argsort(self.source.sweep[ends])[spread(count, _COLUMNS)]]
        nearest = (Z @ centres.T).argmax(1)
        pools = np.equal.outer(nearest, np.unique(nearest))
        return [np.c_[P[:, :count] @ (pools / pools.sum(0)), P[:, count:]] for P in self.places]

    @cached_property
    def _densities(self) -> list[np.ndarray]:
        """Of the evidence around each node, with a floor for the populations that have none."""
        found = [self._averaged(side, places.sum(1)) for side, places in enumerate(self.places)]
        return [density / (density.mean() or 1) + _FAINT for density in found]

    @cached_property
    def _samples(self) -> list[np.ndarray]:
        """The counts of some nodes from all over each side, and of some that the evidence names."""
        samples = []
        for side, counts in enumerate(self.counts):
            drawn = np.append(self.sides[side].neighbours.coarse.rows, self.evidence.pairs[:, side])
            if self.evidence.classes:
                codes, sweep = self.evidence.classes[side], (self.source, self.target)[side].sweep
                for code in self.evidence.shared_classes:
                    members = np.flatnonzero(codes == code)
                    members = members[sweep[members].argsort()]
                    drawn = np.append(drawn, members[spread(len(members), 3)])
            samples.append(counts * np.isin(np.arange(len(counts)), drawn))
        return samples

    def _mean(self, side: int, totals: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Around each node, the one over the other."""
        around = self._averaged(side, np.c_[totals, masses]) + 1e-30
        return around[:, 0] / around[:, 1]

    def _averaged(self, side: int, values: np.ndarray) -> np.ndarray:
        return self.sides[side].neighbours.coarse.averaged(values, _STEPS)


def _marginals(freedom: float) -> tuple:
    return (partial(Penalised, strength=_PENALTY / freedom) if freedom else Fixed,) * 2
