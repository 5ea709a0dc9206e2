"""The loop that grows keypoints: solve, take the plan as further keypoints, and solve again."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from ..base._entries import stored_values
from ..geometry._geometry import Geometry
from ..plans._matrix import plan_of
from ._aligner import Aligner, Findings, Run, Stage
from ._evidence import TRUSTED, Evidence
from ._transport import Round, RoundPlan

_NEGLIGIBLE = 1e-4  # of a node's weight: a damped sparse plan drops smaller entries
_STEERING = 0.05  # the share of wrong pairs from which the search is repeated without them


def grow(
    kind: type[Aligner],
    source: Geometry,
    target: Geometry,
    evidence: Evidence,
    rng: np.random.Generator,
    report: Callable[[str], None],
) -> tuple[Findings, np.ndarray]:
    """The findings, and the trust in each given pair."""
    kind.require_room(source, target, evidence)
    evidence = evidence.on_nodes(kind.nodes(source), kind.nodes(target))
    if evidence.common is not None:
        evidence = replace(
            evidence, common=(_filled(evidence.common[0]), _filled(evidence.common[1]))
        )
    pairs, aligner = evidence.pairs, kind(source, target, evidence, rng)
    if (findings := aligner.shortcut()) is not None:
        report("the target is an exact copy of the source")
        return findings, np.ones(len(pairs))
    run = aligner.search(partial(refine, aligner, report))
    trust = aligner.trust(run, pairs)
    wrong = trust < TRUSTED
    if 0 < wrong.sum() < len(pairs) / 2:  # or else it is the match that is wrong
        report(f"{wrong.sum()} of {len(pairs)} pairs are set aside")
        aligner = kind(source, target, replace(evidence, pairs=pairs[~wrong]), rng)
        aligner.given = pairs
        if wrong.mean() >= _STEERING and not aligner.is_settled(run):
            run = aligner.search(partial(refine, aligner, report))
            trust = aligner.trust(run, pairs)
        aligner.evidence = replace(evidence, pairs=pairs[trust >= TRUSTED])
        run = replace(run, plan=aligner.solve(run.round))
    findings = aligner.conclude(run, trust, partial(refine, aligner, report))
    # A match that has failed cannot vouch for the pairs that it was made to fit.
    return findings, np.minimum(trust, TRUSTED) if findings.failure else trust


def _filled(F: np.ndarray) -> np.ndarray:
    """A missing value becomes its column's mean. A sparse table has none."""
    if scipy.sparse.issparse(F) or not np.isnan(F).any():
        return F
    return np.where(np.isnan(F), np.nanmean(F, axis=0), F)


def refine(
    aligner: Aligner,
    report: Callable[[str], None],
    start: Round | Run,
    stages: Iterable[Stage] = (),
    other: Aligner | None = None,
) -> Run:
    """Alternate plans and costs through the stages. A control passes its own aligner as `other`."""
    aligner = other or aligner
    solve = aligner.solve
    round_, plan = (start.round, start.plan) if isinstance(start, Run) else (start, solve(start))
    count = 0
    for stage in stages:
        merits = []
        for step in range(stage.rounds):
            round_ = aligner.next_round(round_, plan, stage, step)
            plan, moved = _damped(plan, solve(round_), stage.damping)
            merits.append(aligner.merit(round_, plan) if stage.rounds > 1 else round_.merit)
            count += 1
            report(f"round {count:3d}  resolution {stage.resolution:<6.3g} merit {merits[-1]:.4g}")
            if moved <= stage.tolerance or _has_stalled(stage, merits):
                break
    return Run(round_, plan, count)


def _has_stalled(stage: Stage, merits: list[float]) -> bool:
    if not stage.merits[0] < merits[-1] < stage.merits[1]:
        return True
    return (
        0 < stage.patience < len(merits) and merits[-1] < stage.gain * merits[-1 - stage.patience]
    )


def _damped(old: RoundPlan, new: RoundPlan, damping: float) -> tuple[RoundPlan, float]:
    """A mix of two plans on the same nodes, and the share of the mass that it has moved."""
    if not damping:
        return new, math.inf
    before = old.block.matrix
    if scipy.sparse.issparse(before):
        before.data[before.data < _NEGLIGIBLE] = 0
        before.eliminate_zeros()
    change = (1 - damping) * (new.block.matrix - before)
    mixed = plan_of(before + change)
    mass = stored_values(mixed.matrix).sum() + new.pinned.sum()
    return replace(new, block=mixed), float(np.abs(stored_values(change)).sum() / (mass or 1))
