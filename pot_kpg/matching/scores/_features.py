"""Two tables of features: a true pair's rows relate alike to the other pairs."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit

from ...base._entries import entries, with_values
from ...costs._sparse import SparseCost
from ...geometry._points import Points
from ...geometry._scaling import unit_rows
from .._evidence import Evidence
from .._score import Refine, Run, Stage, Start, searches
from .._transport import Fit, RoundPlan, transport
from ._canonical import canonical_distance
from ._odds import NEIGHBOURS, Distances, Rarities, as_typical, better_of, log_odds
from ._points import PartnerScore
from ._populations import PopulationScore
from ._relations import Relations, signature

_ROWS_PER_AXIS = 10  # that is whitened: with fewer, all rows become equally far apart
_ROWS_PER_ROUGH_AXIS = 80, 25  # for each start, where only the broad structure is shared
_NOISE = 4  # times the median axis's variance: more hides noise from a fit, and weak axes too
_ROUNDS, _STEPS = 15, 3  # on probabilities, and those of them that share one distance
_CLEAR = 1.3  # times the merit of chance: less would stop a search that is still gathering pace
_NUDGE = 0.3  # of a signature's spread: more parts two searches further, and loses the signal


class FeatureScore(PartnerScore):
    """It searches by `Relations`, and then turns the better of two distances into odds."""

    overfits = True
    _rows_per_axis = _ROWS_PER_AXIS

    @staticmethod
    def applies(source: Points, target: Points, evidence: Evidence) -> bool:
        return min(len(source.counts), len(target.counts)) > NEIGHBOURS // 4

    def starts(self) -> Iterator[Start]:
        stages = self._stages
        yield Start(self._relations.first_fit(self.places), stages)
        # Where the populations differ in size, the search must know by how much.
        coarse = PopulationScore(self.source, self.target, self.evidence, self.rng)
        fit, first_stages = coarse.for_finer_score()
        yield Start(fit, [*first_stages, *stages])
        # Enough pairs fix a map by themselves, whatever else the two tables hold.
        if len(self.evidence.pairs) > min((Z * Z).sum(1).mean() for Z in self._denoised):
            growth = Stage(self._refit, 3 * _ROUNDS, patience=2 * _STEPS, gain=0.1)
            yield Start(Fit(SparseCost(self.given)), [growth])

    def rough_plan(self, number: int, refine: Refine) -> scipy.sparse.csr_array:
        """The search alone, from one of the `starts`. It serves without any rows in common."""
        self._rows_per_axis = _ROWS_PER_ROUGH_AXIS[number]
        fit, stages = next(islice(self.starts(), number, None))
        search = stages[-3]._replace(rounds=_ROUNDS + 5)
        return refine(self, Start(fit, [*stages[:-3], search])).plan.largest_entries(
            NEIGHBOURS // 2
        )

    def resume(self, run: Run) -> Start:
        return Start(run.fit, [Stage(self._refit, 2 * _ROUNDS, patience=_STEPS, gain=0.02)])

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run:
        fit = self._fit(self._rarities(plan + self.given, plan + self.given), plan)
        return refine(self, Start(fit, [Stage(self._refit, _STEPS)]))

    def guesses(self, refine: Refine) -> Iterator[Run]:
        bases = zip(self.sides, self._whitened(1), strict=True)
        sides = [np.c_[signature(side.nodes), signature(whitened)] for side, whitened in bases]
        for _ in range(searches(self.counts)):
            # With noise, or each search would break a tie in the same way.
            ours, theirs = (Z + _NUDGE * Z.std() * self.rng.normal(size=Z.shape) for Z in sides)
            yield refine(self, Start(Relations.by_signature(ours, theirs), self._stages))

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        return -2 * run.fit.state.rows(side, nodes)  # sharper than the odds, as it is tempered

    def for_maps(self, run: Run) -> tuple[Any, np.ndarray | None]:
        """Rows without a partner still have neighbours, which the soft plan of the search finds."""
        plan, rounds = run.plan, round(_ROUNDS / 2 * (1 - self._overlap(run.plan.matrix())))
        if run.sure_partners() < self.places[0].shape[1] and rounds > _ROUNDS / 3:
            # So few may be invented, and would lead it astray.
            plan, rounds = transport(self, self._relations.first_fit(self.places), None), _ROUNDS
        for _ in range(rounds):
            plan = transport(self, self._relations.anneal(run.fit, plan, 0), None)
        # Evenly, or the map would take a fitted row to its nearest neighbour.
        return plan.largest_entries(5 * NEIGHBOURS // 2).sign(), None

    @property
    def _stages(self) -> list[Stage]:
        search = Stage(self._relations.anneal, rounds=60, patience=5, gain=0.002)
        # The best of n random scores has this merit. Far above it, a search need not wait.
        chance = np.sqrt(2 * np.log(max(map(len, self.counts))))
        search = search._replace(still=0.005, above=_CLEAR * chance)
        # Where partners stand out by less than a nat a row, the overlap settles slowly.
        rest = Stage(
            self._refit, _ROUNDS - 2 * _STEPS, still=0.02, above=min(map(len, self.counts))
        )
        return [search, Stage(self._refit, 2 * _STEPS), rest]

    def _refit(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        if fit.state is not None:
            matrix = plan.matrix()
            if step % _STEPS:
                return self._fit(fit.state, matrix)
            return self._fit(self._rarities(self._keypoints(matrix, fit.state), matrix), matrix)
        # The plan of the search claims a partner for every row. Only the rare ones are believed.
        matrix = plan.largest_entries(NEIGHBOURS // 2)
        rarities = self._rarities(matrix, matrix)
        values, i, _ = entries(rarities.listed)
        chances = expit(-3 - 1.5 * values)
        chances /= np.maximum(np.bincount(i, chances), 1)[i]
        return self._fit(rarities, with_values(rarities.listed, chances))

    def _fit(self, rarities: Rarities, plan: scipy.sparse.csr_array) -> Fit:
        _, i, j = entries(rarities.listed)
        expected, given = np.ravel(plan[i, j]).astype(float), np.ravel(self.given[i, j]) > 0
        leverage = np.mean([(Z * Z).mean(0).sum() / len(Z) for Z in self._whitened(1)])
        odds, merit = log_odds(rarities, expected, given, self.counts, leverage)
        cost = SparseCost(with_values(rarities.listed, -odds))
        return Fit(cost, sweeps=10, merit=merit, state=rarities)

    def _keypoints(
        self, plan: scipy.sparse.csr_array, rarities: Rarities
    ) -> scipy.sparse.csr_array:
        """The likely pairs. What is left of a node's mass is spread over its near candidates.

        Wrong pairs would come to support each other. They are among the items without a partner,
        so a pair counts only as far as the sides overlap.
        """
        mass, i, j = entries(plan)
        sure = mass.clip(0, 1) * np.maximum(np.ravel(self.given[i, j]), self._overlap(plan))
        mass = np.maximum(mass.clip(0, 1 / NEIGHBOURS), sure)
        near = np.exp(-np.ravel(rarities.listed[i, j]).clip(0, 50) / 1.5)
        left = [
            (1 - np.bincount(k, mass)).clip(0)[k] * near / np.bincount(k, near)[k] for k in (i, j)
        ]
        return with_values(plan, mass + (1 - self._overlap(plan)) * (left[0] + left[1]) / 2)

    def _overlap(self, plan: scipy.sparse.csr_array) -> float:
        return min(float(plan.sum() / min(counts.sum() for counts in self.counts)), 1)

    def _rarities(
        self, keypoints: scipy.sparse.csr_array, plan: scipy.sparse.csr_array
    ) -> Rarities:
        (mass, i, j), order = entries(keypoints), np.argsort(self.source.sweep, kind="stable")
        cost, by_row, by_column = self._relations.minus_cosines(keypoints)
        own = with_values(keypoints, mass * by_row[i] * by_column[j])
        variates = canonical_distance(self._denoised, plan, order)
        canonical = Distances(variates, 0 * own, unit_rows(variates.right[:, :-1]), learned=True)
        related = Distances(cost.affine(shift=1), own, self._relations.directions, learned=False)
        mass, i, j = entries(plan)
        typical = with_values(plan, as_typical(mass, np.ravel(self.given[i, j]) > 0))
        best = better_of(related, canonical, typical, order)
        always = self.given
        if self.attributes.common:
            always = always + self.attributes.common.nearest(NEIGHBOURS // 2)
        return Rarities(best, always, self.device)

    @cached_property
    def _relations(self) -> Relations:
        return Relations(self._whitened(1))

    @cached_property
    def _denoised(self) -> list[np.ndarray]:
        return self._whitened(_NOISE)

    def _whitened(self, noise: float) -> list[np.ndarray]:
        """The components under a ridge, of at least `noise` times the median variance."""
        first_weak, bases = min(map(len, self.counts)) // self._rows_per_axis, []
        for side in self.sides:
            variances = np.mean(side.nodes**2, 0)
            ridge = max(noise * np.median(variances), variances[first_weak:].max(initial=1e-300))
            bases.append(side.nodes / np.sqrt(variances + ridge))
        return bases
