"""A match without evidence. Separate searches must find the same partners, or it is not believed.

A symmetric structure has several matches that fit equally well. Each search finds one of them, and
an item's confidence is at most the share of the good searches that agree on its partner.
"""

from dataclasses import replace

import numpy as np

from ._judge import SIGNIFICANT
from ._score import Findings, Refine, Score

_GOOD = 0.6  # of the best merit: a mirror image of a nearly symmetric shape reaches it
_NATS = 3 * SIGNIFICANT  # that a match counts for, if it stands out


def guess(score: Score, refine: Refine) -> tuple[Findings, float]:
    """With the nats by which it beats chance."""
    runs = sorted(score.guesses(refine), key=lambda run: -run.fit.merit)
    best, partners = runs[0], [run.score.partners(run) for run in runs]
    same = np.array([score.are_near(partners[0], others) for others in partners])
    finished = best.score.finish(best, refine)
    stands_out, findings = best.score.stands_out(runs, same, finished), finished.settled()
    good = [run.fit.merit >= _GOOD * best.fit.merit for run in runs]
    # Searches that agree on most items have found one match, and count once.
    matches = [k for k in np.flatnonzero(good) if not _is_repeated(score, partners, int(k))]
    shares = same[matches].mean(0)
    back = np.full(len(score.counts[1]), shares.mean())
    back[partners[0]] = shares
    source, target = (
        replace(side, confidence=np.minimum(side.confidence, np.resize(cap, len(side.weights))))
        for side, cap in zip(findings.sides, (shares, back), strict=True)
    )
    findings = replace(findings, sides=(source, target), model=type(score).__name__, mirrors=False)
    return findings, _NATS * stands_out


def _is_repeated(score: Score, partners: list[np.ndarray], k: int) -> bool:
    return any(score.are_near(partners[k], earlier).mean() > 2 / 3 for earlier in partners[:k])
