"""The loop: fit a score to a plan, and transport by its odds. Held-out evidence picks the score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from ..base._entries import argmax_in_rows, entries
from ._evidence import TRUSTED, Evidence
from ._guessing import guess
from ._judge import (
    RELIABLE,
    SIGNIFICANT,
    Tests,
    folds,
    held_out_tests,
    pair_tests,
    shuffled,
    some_pairs,
    trust_in,
)
from ._score import Findings, Run, Score, Start
from ._transport import transport

Report = Callable[[str], None]
_MANY = 0.05  # of the smaller side: fewer sure partners may be those of a run that has stalled
_AGREEMENT = 0.6, 0.85  # the shares of partners that two runs have in common: if invented, if real
_FULL = 0.8, 0.9  # the overlap that invented partners may reach, and that which they do not


def refine(score: Score, start: Start, report: Report) -> Run:
    """Expectation-maximisation on a partial matching."""
    fit, plan = start.fit, transport(score, start.fit, None)
    for refit, rounds, patience, gain, still, above in start.stages:
        merits = []
        for step in range(rounds):
            before, fit = fit.merit, refit(fit, plan, step)
            plan = transport(score, fit, plan)
            merits.append(fit.merit)
            report(f"{type(score).__name__}, round {step + 1}: merit {fit.merit:.4g}")
            if 0 < patience <= step and fit.merit - merits[-1 - patience] <= gain * abs(fit.merit):
                break
            if fit.merit > above and abs(fit.merit - before) < still * fit.merit:
                break
    return Run(score, fit, plan)


@dataclass
class _Trial:
    """How a kind of score has done on the evidence that its runs were not given."""

    kind: type[Score]
    tests: Tests = Tests()
    tested: list[int] = field(default_factory=list)  # the numbers of those pairs
    runs: list[Run] = field(default_factory=list)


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
        if not self._evidence.pieces:
            score = self._trials[-1].kind(*self._sides, self._evidence, self._rng)
            findings, nats = guess(score, partial(refine, report=self._report))
            return findings, np.zeros(0), nats
        trial = self._cross_validate() or self._with_all_evidence()
        self._report(f"{trial.kind.__name__} is chosen, with {trial.tests.nats:.1f} nats")
        score = trial.kind(*self._sides, self._trusted(trial), self._rng)
        best = self._best(trial)
        self.last_run = run = score.finish(best, partial(refine, report=self._report))
        trust = trust_in(run, pairs, Tests())
        kept = pairs[trust >= TRUSTED]
        findings = run.settled(kept).doubted(_confirmed(best, trial), kept)
        return replace(findings, model=trial.kind.__name__), trust, trial.tests.nats

    def _cross_validate(self) -> _Trial | None:
        """Run each score without each fold. Stop at one that has plainly found the partners."""
        for number, fold in enumerate(folds(self._evidence, *self._sides)):
            # From the third fold on, only the scores that lead the simplest are still in the race.
            simplest = self._trials[0].tests.nats
            for trial in [t for t in self._trials if number < 2 or t.tests.nats >= simplest]:
                score, runs = trial.kind(*self._sides, fold.kept, self._rng), []
                for start in score.starts():
                    runs.append(refine(score, start, self._report))
                    # The start is chosen without the held-out evidence, which could flatter it.
                    run = max(runs, key=lambda run: run.fit.merit)
                    tests = held_out_tests(run, fold, self._whole)
                    if found := tests.nats > SIGNIFICANT and has_sure_partners(run):
                        break
                if runs:
                    trial.tests = trial.tests.joined(tests)
                    trial.tested += list(fold.pairs)
                    trial.runs.append(run)
                    if found and trial.tests.nats > 2 * SIGNIFICANT and _confirmed(run, trial) == 1:
                        return trial
        return None

    def _with_all_evidence(self) -> _Trial:
        """The best trial, with further runs. A score must clearly beat the simpler ones."""
        chosen, pairs = self._trials[0], self._evidence.pairs
        for trial in self._trials:
            runs = self._search(trial.kind, self._evidence)
            trial.runs += runs
            ahead = trial.kind is chosen.kind or trial.tests.nats > chosen.tests.nats + RELIABLE
            if (
                runs
                and not (ahead and trial.tests.nats > SIGNIFICANT)
                and self._rests_on_items(runs[0])
            ):
                # Its own partners outweigh the evidence, so a piece need only leave the last fit.
                every = folds(self._evidence, *self._sides)
                tests = Tests().joined(*(held_out_tests(runs[0], f, self._whole) for f in every))
                tests = tests._replace(pairs=pair_tests(runs[0], pairs).pairs)
                trial = _Trial(trial.kind, tests, list(range(len(pairs))), trial.runs)
                ahead = ahead or trial.tests.nats > SIGNIFICANT
            if ahead:
                chosen = trial
        trusted = self._trusted(chosen)
        if chosen.tests.nats > RELIABLE and len(trusted.pairs) < len(pairs):
            chosen.runs += self._search(chosen.kind, trusted)
        return chosen

    def _search(self, kind: type[Score], evidence: Evidence) -> list[Run]:
        """The best run, if the evidence gives the score a start."""
        score = kind(*self._sides, evidence, self._rng)
        runs = [refine(score, start, self._report) for start in score.starts()]
        return sorted(runs, key=lambda run: -run.fit.merit)[:1]

    def _rests_on_items(self, run: Run) -> bool:
        """Whether a run's partners stand out far more than they do from shuffled evidence."""
        if not has_sure_partners(run):
            return False
        evidence = shuffled(self._evidence, len(run.score.counts[1]), self._rng)
        controls = self._search(type(run.score), evidence)
        return all(run.fit.merit > 2 * control.fit.merit for control in controls)

    def _best(self, trial: _Trial) -> Run:
        """By merit, and of equals the last. A run that has lost hold of the pairs is left out: it
        fits them clearly worse than the runs that were not given them did, and has no reason.
        """
        runs = trial.runs
        if len(runs) > 1:
            nats = [pair_tests(run, some_pairs(self._evidence)).nats for run in runs]
            least = min(max(nats), Tests(trial.tests.pairs).nats) - RELIABLE
            kept = (
                own >= least or run.score.has_exchanged(run)
                for run, own in zip(runs, nats, strict=True)
            )
            runs = list(compress(runs, kept))
        return max(reversed(runs), key=lambda run: run.fit.merit)

    def _trusted(self, trial: _Trial) -> Evidence:
        """A pair that no fold held out is left out of the best run's last fit."""
        pairs = self._evidence.pairs
        rest = np.setdiff1d(np.arange(len(pairs)), trial.tested)
        run = self._best(trial) if len(rest) else trial.runs[0]
        trust = trust_in(run, pairs[rest], trial.tests)[np.argsort([*trial.tested, *rest])]
        return replace(self._evidence, pairs=pairs[trust >= TRUSTED])


def has_sure_partners(run: Run) -> bool:
    """Whether it is sure of many partners beside the given ones."""
    return run.sure_partners() > _MANY * min(map(len, run.score.counts))


def _confirmed(run: Run, trial: _Trial) -> float:
    """How far a run's likely partners are real, from 0 to 1.

    Invented ones differ from run to run, and never take in nearly all the items of a side.
    """
    if not run.score.overfits:
        return 1.0
    (mass, i, j), counts = entries(run.plan.matrix()), run.score.counts
    likely = (mass > counts[0][i] / 2) & ~np.isin(i, run.score.evidence.pairs[:, 0])
    others = (argmax_in_rows(r.plan.matrix()) for r in trial.runs if r is not run)
    same = max((np.sum(best[i[likely]] == j[likely]) for best in others), default=0)
    by_others = np.interp((same + 1) / (likely.sum() + 1), _AGREEMENT, (0, 1))
    return float(max(by_others, np.interp(mass.sum() / min(map(np.sum, counts)), _FULL, (0, 1))))
