"""Two surfaces with landmarks: the source is bent onto the target, from each reading of them.

The best registration then starts a finer score, if the surfaces allow one: that for positions if
they share their vertices, and that for modes if both are whole.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from ...geometry._distances import distance_factors
from ...geometry._mesh import Surface
from .._evidence import Evidence
from .._score import Findings, Refine, Run, Score, Stage, Start
from .._transport import Fit, RoundPlan
from ._landmarks import Landmarks, are_enough
from ._modes import ModeScore, heavy_tailed
from ._registration import Registration
from ._surface_findings import chances, nearest_plan, shared_parts, surface_findings
from ._vertices import VertexScore

_FINE = 900  # nodes of the last sample, to the unit of area
_ROUNDS, _RESUMED = 12, 0.4  # and the progress at which the last ones start
_DOUBT = 1.3  # how much better a reading must fit, if it exchanges two landmarks or mirrors
_HELD = 4  # the power of the landmarks' number in the merit: with fewer, any shape fits better
_GUESSES = 10  # ways of pairing the tips, where there is no evidence
_STANDS_OUT = 1.5  # times their median merit, which the best on a sphere stays below
_ALIKE = 0.12  # the misfit of the modes between two poses: more would pass unrelated smooth shapes
_NEAR = 0.08  # at unit area: nearer partners are the same answer
_WHOLE = 0.95  # of each side's area: with less in common, their modes differ
_DOUBT_AREA = 0.08  # within which a partner lies, over the misfit


class SurfaceScore(Score):
    require_room = staticmethod(ModeScore.require_room)

    @staticmethod
    def applies(source: Surface, target: Surface, evidence: Evidence) -> bool:
        return are_enough(evidence)

    def starts(self) -> Iterator[Start]:
        """The landmarks as they are, mirrored, inside out, and with likely mistakes mended."""
        sides = self.source.nodes, self.target.nodes
        if not len(given := Landmarks.of(sides, self.evidence)):
            return
        readings = [Registration.start(given), Registration.start(given, mirrors=True)]
        if any(side.is_open for side in sides):
            readings.append(Registration.start(given, sign=-1))
        for reading in [*readings, *map(Registration.start, given.repairs())]:
            yield Start(reading.fit(), [Stage(partial(self._refit, 0.0), _ROUNDS)])

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run | None:
        """A registration keeps nothing of an earlier one, but spares the folds."""
        runs = [refine(self, start) for start in self.starts()]
        return self.finish(max(runs, key=lambda run: run.fit.merit), refine) if runs else None

    def guesses(self, refine: Refine) -> Iterator[Run]:
        for marks in Landmarks.guessed((self.source.nodes, self.target.nodes), _GUESSES):
            for mirrors in (False, True):
                fit = Registration.start(marks, mirrors).fit()
                yield refine(self, Start(fit, [Stage(partial(self._refit, 0.0), _ROUNDS)]))

    def stands_out(self, runs: Sequence[Run], same: np.ndarray, finished: Run) -> bool:
        """Over the wrong ways of pairing the tips, and in the modes, which no search has used."""
        ahead = runs[0].fit.merit > _STANDS_OUT * np.median([run.fit.merit for run in runs])
        if isinstance(finished.score, ModeScore):
            return bool(ahead and finished.score.misfit(finished.plan) < _ALIKE)
        return isinstance(finished.score, VertexScore)

    def has_exchanged(self, run: Run) -> bool:
        return bool(run.fit.state.landmarks.exchanged)

    def partners(self, run: Run) -> np.ndarray:
        ours, theirs = run.fit.state.settled()
        return KDTree(theirs).query(ours)[1]

    def are_near(self, some: np.ndarray, others: np.ndarray) -> np.ndarray:
        points = self.target.nodes.points
        return np.linalg.norm(points[some] - points[others], axis=1) < _NEAR

    def resume(self, run: Run) -> Start:
        fit = run.fit.state.on_samples(_FINE, _RESUMED).fit()
        return Start(fit, [Stage(partial(self._refit, _RESUMED), _ROUNDS)])

    def finish(self, run: Run, refine: Refine) -> Run:
        run = super().finish(run, refine)
        state: Registration = run.fit.state
        places, marks = state.settled(), state.landmarks
        shared = shared_parts(marks.sides, places)
        evidence = replace(self.evidence, pairs=marks.without_mistakes(self.evidence))
        arguments = self.source, self.target, evidence, self.rng
        if found := VertexScore(*arguments, state).best_run(refine):
            return found
        areas = (side.mass @ part for side, part in zip(marks.sides, shared, strict=True))
        if min(areas) < _WHOLE:
            return run
        modes = ModeScore(*arguments)
        start = modes.from_registration(state, shared)
        return modes.finish(refine(modes, start), refine)

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        others = np.arange(len(self.counts[1 - side]))
        a, b = run.fit.state.features(*((others, nodes) if side else (nodes, others)))
        return heavy_tailed(-distance_factors(*((b, a) if side else (a, b))).toarray())

    def findings(self, run: Run) -> Findings:
        state: Registration = run.fit.state
        sides, places = state.landmarks.sides, state.settled()
        plan, shared = nearest_plan(sides, places, self.attributes), shared_parts(sides, places)
        doubt = _DOUBT_AREA * state.misfit(run.plan) * state.unit**2
        confidence = chances(sides, plan, shared, (doubt / state.landmarks.scale**2, doubt))
        return surface_findings(self, plan, confidence, shared, state.deformation.mirrors)

    def _refit(self, first: float, last: Fit, plan: RoundPlan, step: int) -> Fit:
        state, marks = last.state, last.state.landmarks
        fit = state.drawn_by(plan, first + (1 - first) * (step + 1) / _ROUNDS).fit()
        if step < _ROUNDS - 1:
            return fit
        doubts = marks.exchanged + state.deformation.mirrors + (state.sign < 0) / 2
        return replace(fit, merit=state.merit(plan) * len(marks) ** _HELD / _DOUBT**doubts)
