"""The search for partners between two large tables: its starts, and what it leads to."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ..base._entries import entries, listed
from ..costs._scanner import Passes
from ..geometry._table import Table
from ._evidence import Evidence
from ._judge import folds, pair_tests
from ._loop import Report, has_sure_partners, refine
from ._maps import FeatureMap
from ._sampling import sampled
from ._score import Run, Start
from .scores._features import FeatureScore
from .scores._points import with_faint_mass
from .scores._tables import TableScore

_START = 2500  # nodes of a side, that give a first map
_MAPPED = 10_000  # pairs, to which the result's maps are fitted
_HIGH = np.log(50)  # nats, of a partner that is among the nearest two rows in a hundred


class Lookup:
    """The source is the smaller side. The starts are plans between small samples."""

    def __init__(
        self,
        sides: tuple[Table, Table],
        evidence: Evidence,
        rng: np.random.Generator,
        report: Report,
        passes: Passes,
    ) -> None:
        self._sides, self._evidence, self._rng = sides, evidence, rng
        self._refine = partial(refine, report=report)
        self._samples, self._known, self._kept = sampled(sides, evidence, (_START,) * 2, rng)
        source, target = (sample.geometry.components for sample in self._samples)
        self._score = partial(TableScore, sides, rng=rng, bases=(source, target), passes=passes)

    def run(self, known: np.ndarray | None, usual: float) -> tuple[Run, float] | None:
        """A run, with the nats of the pairs that it lacked. Its partners stand out, or else it
        ranks those pairs high, and far above the `usual` nats of a pair.
        """
        whole, runs = self._score(self._evidence), []
        for score, start, held in self._starts(known):
            run = self._refine(score, start)
            nats = pair_tests(*score.among_rivals(run.fit.state[0], held)).nats if len(held) else 0
            finds, is_high = score.finds_partners(run), nats >= len(held) * max(usual + 1, _HIGH)
            runs.append((finds, is_high and len(held) > 0, run.fit.merit, run, nats))
            if finds and nats >= len(held) * _HIGH:  # else it may have found only a part
                break
        finds, is_high, _, run, nats = max(runs, key=lambda found: found[:3])
        if not (finds or is_high or self._evidence.common):
            return None
        run = whole.finish(run, self._refine)  # common features may tell the partners apart
        return (run, nats) if finds or is_high or has_sure_partners(run) else None

    def settled(self, run: Run, pairs: np.ndarray) -> tuple[Any, Any]:
        """The expected partners once these pairs are certain, and the plan."""
        plan = run.with_certain(pairs).plan
        return plan.matrix(), with_faint_mass(plan, run.fit.cost.matrix, run.score.counts)

    def maps(self, soft: scipy.sparse.csr_array, sure: np.ndarray) -> tuple[FeatureMap, FeatureMap]:
        """Between the rows of some `sure` pairs, and those of a `soft` plan if they are few."""
        sure = self._rng.permutation(sure)[:_MAPPED]
        mass, i, j = entries(soft)
        some = np.argsort(-mass, kind="stable")[: _MAPPED - len(sure)]
        ends = np.r_[sure, np.c_[i, j][some]].T
        nodes, places = zip(*(np.unique(end, return_inverse=True) for end in ends), strict=True)
        source, target = (side.sample(k) for side, k in zip(self._sides, nodes, strict=True))
        plan, pairs = (
            listed(1, places[0], places[1], (len(source), len(target))),
            np.column_stack(places)[: len(sure)],
        )
        return (
            FeatureMap(source.components, target.components, source.columns, plan, pairs),
            FeatureMap(
                target.components, source.components, target.columns, plan.T, pairs[:, ::-1]
            ),
        )

    def _starts(self, known: np.ndarray | None) -> Iterator[tuple[TableScore, Start, np.ndarray]]:
        """Each with its score, and the fold of the pairs that it lacks."""
        (source, target), none = self._samples, np.zeros(0, np.intp)
        sides, shape = (source.geometry, target.geometry), [len(t.first_rows) for t in self._sides]
        left_out = [fold.pairs for fold in folds(self._known, *sides)] or [none]
        for number, rows in enumerate((left_out[0], left_out[-1])):
            held, few = self._evidence.pairs[self._kept[rows]], _without(self._known, rows)
            score = self._score(_without(self._evidence, self._kept[rows]))
            if not number and known is not None:
                yield (
                    score,
                    score.from_plan(listed(1, known[:, 0], known[:, 1], tuple(shape))),
                    held,
                )
            if not number:
                yield from ((score, start, held) for start in score.starts())
            rough = FeatureScore(*sides, few, self._rng).rough_plan(number, self._refine)
            mass, i, j = entries(rough)
            plan = listed(mass, source.nodes[i], target.nodes[j], tuple(shape))
            yield score, score.from_plan(plan), held


def _without(evidence: Evidence, pairs: np.ndarray) -> Evidence:
    return replace(evidence, pairs=np.delete(evidence.pairs, pairs, axis=0))
