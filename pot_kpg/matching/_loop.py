"""The loop: fit a score to a plan, and transport by its odds. Held-out evidence picks the score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from ..base._entries import minima
from ._evidence import SURE, TRUSTED, Evidence
from ._judge import RELIABLE, SIGNIFICANT, Tests, folds, held_out_tests, pair_tests, shuffled
from ._score import Findings, Run, Score, Start
from ._transport import transport

Report = Callable[[str], None]
_MANY = 0.05  # of the smaller side: fewer sure partners may be those of a run that has stalled


def refine(score: Score, start: Start, report: Report) -> Run:
    """Expectation-maximisation on a partial matching."""
    fit, plan = start.fit, transport(score, start.fit, None)
    for refit, rounds, patience, gain in start.stages:
        merits = []
        for step in range(rounds):
            fit = refit(fit, plan, step)
            plan = transport(score, fit, plan)
            merits.append(fit.merit)
            report(f"{type(score).__name__}, round {step + 1}: merit {fit.merit:.4g}")
            if 0 < patience <= step and fit.merit - merits[-1 - patience] <= gain * abs(fit.merit):
                break
    return Run(score, fit, plan)


@dataclass
class _Trial:
    """How a kind of score has done on the evidence that its runs were not given."""

    kind: type[Score]
    tests: Tests = Tests()
    tested: list[int] = field(default_factory=list)  # the numbers of those pairs
    runs: list[Run] = field(default_factory=list)

    @property
    def best(self) -> Run:
        """Of equals the last, which had all the evidence."""
        return max(reversed(self.runs), key=lambda run: run.fit.merit)


class Matcher:
    """`kinds` are the scores that may suit two geometries, the simplest first."""

    def __init__(
        self,
        kinds: Sequence[type[Score]],
        sides: tuple[Any, Any],
        evidence: Evidence,
        rng: np.random.Generator,
        report: Report,
    ) -> None:
        self._sides, self._evidence, self._rng, self._report = sides, evidence, rng, report
        self._trials = [_Trial(kind) for kind in kinds]
        self._whole = kinds[0](*sides, evidence, rng)

    def findings(self) -> tuple[Findings, np.ndarray, float]:
        """With the trust in each given pair, and the nats by which the evidence beats chance."""
        pairs = self._evidence.pairs
        if (exact := self._whole.exact()) is not None:
            self._report("the target is an exact copy of the source")
            return exact, np.ones(len(pairs)), np.inf
        trial = self._cross_validate()
        if trial is None:
            trial = self._with_all_evidence()
        trusted = self._trusted(trial)
        run, coarse = self._finish(trial, trusted)
        tests = pair_tests(run, pairs)
        run.score.evidence = replace(trusted, pairs=pairs[tests.trust >= TRUSTED])
        run = run._replace(plan=transport(run.score, run.fit, run.plan, certain=True))
        self._report(f"{trial.kind.__name__}: held-out evidence of {trial.tests.nats:.1f} nats")
        return run.score.findings(run, coarse), tests.trust, trial.tests.nats

    def _cross_validate(self) -> _Trial | None:
        """Run each score without each fold. Stop at one that finds the held-out items' partners."""
        for fold in folds(self._evidence, *self._sides):
            coarse = None
            for trial in self._trials:
                score, runs = trial.kind(*self._sides, fold.kept, self._rng), []
                for start in score.starts(coarse):
                    runs.append(refine(score, start, self._report))
                    # The start is chosen without the held-out evidence, which could flatter it.
                    run = max(runs, key=lambda run: run.fit.merit)
                    tests = held_out_tests(run, fold, self._whole)
                    self._report(f"{trial.kind.__name__}: a fold has {tests.nats:.1f} nats")
                    if tests.nats > 2 * SIGNIFICANT and _tells_items_apart(run):
                        return _Trial(trial.kind, tests, list(fold.pairs), [run])
                if not runs:
                    continue
                trial.tests = trial.tests.joined(tests)
                trial.tested += list(fold.pairs)
                trial.runs.append(run)
                coarse = coarse or run
        return None

    def _with_all_evidence(self) -> _Trial:
        """The best trial, with a further run. A score must clearly beat the simpler ones."""
        chosen, coarse, pairs = self._trials[0], None, self._evidence.pairs
        for trial in self._trials:
            if (run := self._search(trial.kind, self._evidence, coarse)) is None:
                continue
            trial.runs.append(run)
            if trial.tests.nats > RELIABLE and len((kept := self._trusted(trial)).pairs) < len(
                pairs
            ):
                run = self._search(trial.kind, kept, coarse) or run
                trial.runs.append(run)
            if trial.tests.nats <= SIGNIFICANT and self._rests_on_items(run):
                # Then no given pair steers it, and leaving one out of the last fit is a fair test.
                every = folds(self._evidence, *self._sides)
                tests = Tests().joined(*(held_out_tests(run, fold, self._whole) for fold in every))
                trial.tests = tests._replace(pairs=pair_tests(run, self._evidence.pairs).pairs)
                trial.tested, trial.runs = list(range(len(self._evidence.pairs))), [run]
            if trial.tests.nats > chosen.tests.nats + SIGNIFICANT / 2:
                chosen = trial
            coarse = coarse or run
        return chosen

    def _search(self, kind: type[Score], evidence: Evidence, coarse: Run | None) -> Run | None:
        score = kind(*self._sides, evidence, self._rng)
        runs = (refine(score, start, self._report) for start in score.starts(coarse))
        return max(runs, key=lambda run: run.fit.merit, default=None)

    def _rests_on_items(self, run: Run) -> bool:
        """Whether a run's partners stand out far more than they do from shuffled evidence."""
        if not _tells_items_apart(run):
            return False
        evidence = shuffled(run.score.evidence, len(run.score.counts[1]), self._rng)
        control = self._search(type(run.score), evidence, None)
        return control is not None and run.fit.merit > 2 * control.fit.merit

    def _trusted(self, trial: _Trial) -> Evidence:
        """A pair that no fold held out is left out of the best run's last fit."""
        pairs = self._evidence.pairs
        rest = np.setdiff1d(np.arange(len(pairs)), trial.tested)
        tested = Tests(trial.tests.pairs[: len(trial.tested)])
        trust = np.empty(len(pairs))
        trust[[*trial.tested, *rest]] = tested.joined(pair_tests(trial.best, pairs[rest])).trust
        return replace(self._evidence, pairs=pairs[trust >= TRUSTED])

    def _finish(self, trial: _Trial, evidence: Evidence) -> tuple[Run, Run | None]:
        """The last run, and the simplest score's beside it."""
        simplest = self._trials[0]
        coarse = simplest.runs[-1] if simplest.runs and simplest.kind is not trial.kind else None
        score = trial.kind(*self._sides, evidence, self._rng)
        return refine(score, score.resume(trial.best, coarse), self._report), coarse


def _tells_items_apart(run: Run) -> bool:
    """Whether it is sure of many partners beside the given ones."""
    if run.fit.marginals is not None:
        return False
    best = -minima(-scipy.sparse.csr_array(run.plan.matrix()), axis=1)
    found = np.sum(best > SURE * run.score.counts[0]) - len(run.score.evidence.pairs)
    return bool(found > _MANY * min(map(len, run.score.counts)))
