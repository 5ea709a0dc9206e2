"""Sides that are too large for the loop: it runs on samples, and all rows are searched once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ..base._entries import listed
from ..base._indices import slices
from ..base._limits import TooLargeError, require_memory
from ..costs._scanner import Passes
from ..geometry._components import MOST_AXES
from ..geometry._mesh import Surface
from ..geometry._points import Points
from ..geometry._table import Table
from ._evidence import TRUSTED, Evidence
from ._judge import RELIABLE, Tests, trust_in
from ._lifting import lifted_plan
from ._lookup import Lookup
from ._loop import Matcher, Report
from ._matching import Matching
from ._sampling import sampled
from ._score import MOST_PAIRS, Findings, Score
from ._side import Side
from .scores._features import FeatureScore
from .scores._points import sure_pairs
from .scores._tables import TableScore

_MOST_ITEMS = 10**7  # of a side: they take hours, and more are untested
_ALL_PAIRS = 2**26  # of features, up to which the loop compares all
_LONG = 50_000  # rows of one table, beyond which it does not, however short the other is
_DENSE_SCAN = 20_000  # points: a finer scan tells no more than an even sample of it
_SAMPLE = 5000  # nodes of a side: more show smaller populations, and take longer
_FEWEST = 25  # distinct rows, among which a margin can be measured
_TESTED = 2000  # pairs at a time
_NODE_BYTES, _AXIS_BYTES = 1500, 5  # of the lists and the links; of a variate and its index


def is_large(sides: tuple[Any, Any], evidence: Evidence) -> bool:
    """Positions and meshes keep their own vertices as long as the loop can, for exact partners."""
    m, n = map(len, sides)
    if not evidence.pieces or not isinstance(sides[0], Points | Surface):
        return False
    if isinstance(sides[0], Surface):
        return m * n > MOST_PAIRS or any(map(_needs_sample, sides))
    if max(side.rows.shape[1] for side in sides) <= 3:
        return m * n > MOST_PAIRS or max(m, n) > 10 * _LONG
    return m * n > _ALL_PAIRS or max(m, n) > _LONG


def _needs_sample(side: Surface) -> bool:
    return len(side) > (_DENSE_SCAN if side.mesh._faces is None else MOST_PAIRS**0.5)


def require_room(sides: tuple[Any, Any], evidence: Evidence) -> None:
    m, n = map(len, sides)
    what, remedy = f"match on {m:,} x {n:,} points", "Match a subsample with the given pairs."
    if max(m, n) > _MOST_ITEMS:
        raise TooLargeError(f"{what} is past the limit of {_MOST_ITEMS:,} a side. {remedy}")
    widths = [side.rows.shape[1] if isinstance(side, Points) else 3 for side in sides]
    each = _NODE_BYTES + _AXIS_BYTES * min(*widths, MOST_AXES)
    each += 64 * evidence.common[0].shape[1] if evidence.common else 0
    dense = sum(w for w, side in zip(widths, sides, strict=True) if not _is_sparse(side))
    require_memory(what, each * (m + n) + 64 * _SAMPLE * dense + 2**29, remedy)


def _is_sparse(side: Any) -> bool:
    return scipy.sparse.issparse(getattr(side, "rows", None))


class Sampled:
    """In the place of `Matcher`, for evidence on the items."""

    def __init__(
        self,
        kinds: Sequence[type[Score]],
        sides: tuple[Any, Any],
        evidence: Evidence,
        rng: np.random.Generator,
        report: Report,
        passes: Passes,
    ) -> None:
        self._kinds = [kind for kind in kinds if kind is not FeatureScore]
        self._rng, self._report, self._passes, self._sizes = rng, report, passes, (_SAMPLE,) * 2
        if isinstance(sides[0], Points):
            sides = Table(sides[0]), Table(sides[1])
            evidence = evidence.on_nodes(sides[0].node_of, sides[1].node_of)
        else:
            m, n = (_SAMPLE if _needs_sample(side) else len(side) for side in sides)
            self._sizes, nodes = (m, n), (np.arange(len(side)) for side in sides)
            evidence = evidence.on_nodes(*nodes)
        self._sides = sides
        self._evidence, self._numbers = evidence.with_distinct_pairs()

    def findings(self, start: Matching | None) -> tuple[Findings, np.ndarray, float]:
        findings, trust, nats = self._lifted()
        if isinstance(self._sides[0], Table):
            findings, trust, nats = self._with_items(findings, trust, nats, start)
            for fitted, side in zip(findings.maps, self._sides, strict=True):
                fitted.over(side)
        return findings, trust[self._numbers], nats

    def _lifted(self) -> tuple[Findings, np.ndarray, float]:
        """The match between the samples, carried to all nodes."""
        samples, evidence, kept = sampled(self._sides, self._evidence, self._sizes, self._rng)
        sides = samples[0].geometry, samples[1].geometry
        evidence = evidence.on_nodes(sides[0].node_of, sides[1].node_of)
        evidence, places = evidence.with_distinct_pairs()
        kinds = [kind for kind in self._kinds if kind.applies(*sides, evidence)]
        for kind in kinds:
            kind.require_room(*sides, evidence)
        matcher = Matcher(kinds, sides, evidence, self._rng, self._report)
        found, sampled_trust, nats = matcher.findings()
        by_position = isinstance(sides[0], Surface) or found.model == "WarpScore"
        source, target = (
            sample.lift(side, by_position, self._passes, self._rng)
            for sample, side in zip(samples, found.sides, strict=True)
        )
        pairs, trust = self._evidence.pairs, np.zeros(len(self._evidence.pairs))
        trust[kept] = sampled_trust[places]
        if len(rest := np.setdiff1d(np.arange(len(pairs)), kept)):
            # A mesh's unused vertices are further nodes of the result, but not of the run.
            cells = np.c_[source.cell[pairs[rest, 0]], target.cell[pairs[rest, 1]]]
            cells = np.minimum(cells, [len(side.counts) - 1 for side in sides])
            trust[rest] = trust_in(matcher.last_run, cells, Tests())
        plan = lifted_plan(found.plan, source, target)
        i, j = pairs[trust >= TRUSTED].T
        plan = scipy.sparse.csr_array(plan + listed(10 * plan.sum(1)[i], i, j, plan.shape))
        return (
            replace(found, plan=plan, sides=(source.side(target), target.side(source))),
            trust,
            nats,
        )

    def _with_items(
        self, lifted: Findings, trust: np.ndarray, nats: float, start: Matching | None
    ) -> tuple[Findings, np.ndarray, float]:
        """Partners, if they stand out. The smaller side is looked up in the larger."""
        (source, target), evidence = self._sides, self._evidence
        if nats > RELIABLE:
            evidence = replace(evidence, pairs=evidence.pairs[trust >= TRUSTED])
        if min(len(source.first_rows), len(target.first_rows)) < _FEWEST:
            return lifted, trust, nats
        turned = len(source.first_rows) > len(target.first_rows)
        known = None if start is None or start.level != "items" else _sure(start, self._sides)
        search = Lookup(
            (target, source) if turned else (source, target),
            evidence.T if turned else evidence,
            self._rng,
            self._report,
            self._passes,
        )
        if turned and known is not None:
            known = known[:, ::-1]
        if (found := search.run(known, nats / max(min(len(evidence.pairs), 160), 1))) is None:
            return lifted, trust, nats
        (run, held_out), pairs = found, self._evidence.pairs[:, :: -1 if turned else 1]
        score, variates, nats = run.score, run.fit.state[0], max(nats, held_out)
        assert isinstance(score, TableScore)
        trust = np.zeros(len(pairs))
        for part in slices(len(pairs), _TESTED):
            trust[part] = trust_in(*score.among_rivals(variates, pairs[part]), Tests())
        expected, plan = search.settled(run, pairs[trust >= TRUSTED])
        maps = search.maps(variates.pairs, sure_pairs(expected, score.counts))
        if turned:
            expected, plan, maps = expected.T.tocsr(), plan.T.tocsr(), maps[::-1]
        ours, theirs = (
            replace(Side.of_partners(side.node_of, side.links, matrix), anchored=side.anchored)
            for side, matrix in zip(lifted.sides, (expected, expected.T), strict=True)
        )
        return Findings(plan, (ours, theirs), maps, TableScore.__name__), trust, nats


def _sure(start: Matching, sides: tuple[Table, Table]) -> np.ndarray:
    i = np.flatnonzero(start.confidence > TRUSTED)
    return np.c_[sides[0].node_of[i], sides[1].node_of[start.partner[i]]]
