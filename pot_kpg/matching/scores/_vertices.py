"""Two surfaces with the same vertices, as a shape and its smooth deformation have."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from ...base._entries import entries
from ...base._indices import spread
from ...geometry._mesh import Surface
from .._evidence import Evidence
from .._score import Findings, Refine, Run, Start
from .._transport import Fit, RoundPlan
from ._positions import PositionScore, Prediction, similarity
from ._registration import Registration
from ._surface_findings import nearest_plan, shared_parts, surface_findings

# Errors over the target's spacing: of the same node, of a patch that is worth following, and from
# which a node waits for its neighbours' partners. A separate sample's nearest has about 0.3.
_SAME, _PROMISING, _REACHED = 0.05, 0.15, 0.25
_PATCH = 20  # nodes about a landmark: a warp through fewer would fit any partners
_WAITING = 30  # nats against its pairs until then
_PATCHES, _RUNS = 8, 4  # that are tried, and that are followed
_MOST, _ALL = 0.7, 0.95  # of the nodes that land on the target: enough, and past improving
_TRIMS = 3  # fits of a warp, at most


class VertexScore(PositionScore):
    def __init__(
        self,
        source: Surface,
        target: Surface,
        evidence: Evidence,
        rng: np.random.Generator,
        registration: Registration,
    ) -> None:
        super().__init__(source, target, evidence, rng)
        self._registration = registration
        self._tables = [side.points.astype(float) for side in registration.landmarks.sides]
        self._inputs = self._tables[0]

    def starts(self) -> Iterator[Start]:
        """From a patch about each landmark that fits exactly. Elsewhere a registration slides."""
        (X, Y), marks = self._tables, self._registration.landmarks
        if min(len(X), len(Y)) < 2 * _PATCH:
            return
        ends = marks.means(0, X), marks.means(1, Y)
        placed = self._registration.placed(np.arange(len(X)))[0], similarity(*ends, X)
        for guess, k in product(placed, spread(len(marks), _PATCHES)):
            i, pair = marks.distances[0][:, k].argsort(kind="stable")[:_PATCH], marks.sets[k]
            images = guess[i]
            if len(pair[0]) == len(pair[1]) == 1 and len(self.evidence.pairs):
                images += Y[pair[1]] - images[0]
            design = np.c_[X[i], np.ones(_PATCH)]
            for _ in range(4):  # iterated closest points, of which some lie beyond a boundary
                gaps, j = self._tree.query(images)
                near = gaps <= 1.5 * np.median(gaps)
                images = design @ np.linalg.lstsq(design[near], Y[j[near]], rcond=1e-6)[0]
            if np.median(gaps / self._neighbours[1][0][j, :2].mean(1)) > _PROMISING:
                continue
            start = self.from_pairs(np.c_[i, j][near])
            if np.mean(self._is_exact(start.fit.state, _PROMISING)[i[near]]) > 0.5:
                yield start

    def best_run(self, refine: Refine) -> Run | None:
        """If most of the nodes that land on the target land on its very nodes."""
        runs = []
        for start in islice(self.starts(), _RUNS):
            run = refine(self, start)
            gaps, nearest = self._tree.query(run.fit.state.means)
            landed = len(np.unique(nearest[gaps < self._neighbours[1][0][nearest, 0]]))
            exact = run.plan.marginals[0] @ self._is_exact(run.fit.state)
            if exact > max(_MOST * landed, 2 * _PATCH) and self._fits_the_pairs(run):
                runs.append(run)
                if exact > _ALL * landed:
                    break
        return max(runs, key=lambda run: run.fit.merit, default=None)

    def findings(self, run: Run) -> Findings:
        state, sides = self._registration, self._registration.landmarks.sides
        places, expected = state.settled(run.fit.state.means), run.plan.matrix()
        plan = nearest_plan(sides, places, self.attributes, expected)
        confidence = [expected.max(axis).toarray().ravel() for axis in (1, 0)]
        shared = list(map(np.maximum, shared_parts(sides, places), confidence))
        return surface_findings(self, plan, confidence, shared, state.deformation.mirrors)

    def _warp(self, pairs: np.ndarray) -> Prediction:
        """Without those that the others miss, or a few wrong pairs would pass for noise."""
        for _ in range(_TRIMS):
            warp = super()._warp(pairs)
            misses = np.linalg.norm(warp.means[pairs[:, 0]] - self._tables[1][pairs[:, 1]], axis=1)
            kept = misses < np.maximum(
                2.5 * np.median(misses), _SAME * self._spacing(warp)[pairs[:, 0]]
            )
            if kept.all():
                break
            pairs = pairs[kept]
        return warp

    def _fit(self, warp: Prediction, plan: RoundPlan | None) -> Fit:
        """Among evenly spaced nodes one is always near, so the partners must spread slowly."""
        fit = super()._fit(warp, plan)
        costs, i, _ = entries(fit.cost.matrix)
        costs[~self._is_exact(warp, _REACHED)[i]] = _WAITING
        return fit

    def _is_exact(self, warp: Prediction, share: float = _SAME) -> np.ndarray:
        return np.sqrt(warp.variances) < share * self._spacing(warp)

    def _spacing(self, warp: Prediction) -> np.ndarray:
        return self._neighbours[1][0][self._tree.query(warp.means)[1], :2].mean(1)

    def _fits_the_pairs(self, run: Run) -> bool:
        """A rigid part, or an even grid that has slipped, is exact too, but misses the others."""
        marks = self._registration.landmarks
        misses = marks.means(0, run.fit.state.means) - marks.means(1, self._tables[1])
        reach = 2 * np.median(self._neighbours[1][0][:, -1])
        return bool(np.mean(np.linalg.norm(misses, axis=1) < reach) > 2 / 3)
