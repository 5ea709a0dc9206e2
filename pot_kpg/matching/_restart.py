"""Goes on from an earlier match, unless the evidence has come to contradict it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..base._entries import listed
from ..base._names import named
from ._evidence import SURE, TRUSTED, Evidence
from ._judge import RELIABLE, Tests, folds, held_out_tests, trust_in
from ._matching import Matching
from ._score import Findings, Refine, Score

_CANDIDATES = 10  # of an item, that are taken over
_GROWTH = 2  # of the evidence, after which partners are sought anew where none were found


def require_same_items(start: Any, sides: Sequence) -> None:
    if not isinstance(start, Matching):
        raise ValueError(f"start must be the result of match, got {type(start).__name__}.")
    for old, new in zip(start._sides, sides, strict=True):
        names = named(old.names), named(new.names)
        if len(old) != len(new) or (all(names) and repr(names[0]) != repr(names[1])):
            cause = f"has {len(old):,} items and this one has {len(new):,}"
            cause = cause if len(old) != len(new) else "has other names, or another order"
            raise ValueError(
                f"start must be a match of the same items in the same order, but its {new.name} "
                f"{cause}. Leave it out, or pass start.T if the sides have changed places."
            )


def restart(
    start: Matching,
    kinds: Sequence[type[Score]],
    sides: tuple[Any, Any],
    evidence: Evidence,
    rng: Any,
    refine: Refine,
) -> tuple[Findings, np.ndarray, float] | None:
    """As `Matcher.findings`, or None if it takes a new search. The verdict is the earlier one's."""
    model, nats, pieces = start._history
    chosen = [kind for kind in kinds if kind.__name__ == model or not model and start._of_items]
    if (
        not start.reliable
        or not chosen
        or not start._of_items
        and evidence.pieces > _GROWTH * pieces
    ):
        return None
    (rows, columns), pairs = (side.node_of for side in sides), evidence.pairs
    old = np.c_[rows[start._paired[:, 0]], columns[start._paired[:, 1]]] @ [len(columns), 1]
    trust = start._trust[: len(start._pairs)][(start._pairs >= 0).all(1)]
    trusted, keys = trust >= TRUSTED, pairs @ [len(columns), 1]
    if not np.isin(old[trusted], keys).all():
        return None
    doubted = np.isin(keys, old[~trusted])
    indices, chances = start.candidates(_CANDIDATES)
    sure = np.flatnonzero(chances[:, 0] > SURE)
    known = rows[sure], columns[indices[sure, 0]]
    touched = np.isin(pairs[:, 0], known[0]) | np.isin(pairs[:, 1], known[1])
    if (touched & ~np.isin(keys, np.r_[old, np.column_stack(known) @ [len(columns), 1]])).any():
        return None
    i, j = np.nonzero(indices >= 0)[0], indices[indices >= 0]
    kind = chosen[0] if chosen[0].__name__ == model or len(chosen) < 2 else chosen[1]
    score = kind(*sides, replace(evidence, pairs=pairs[~doubted]), rng)
    plan = listed(
        chances[indices >= 0] + 1e-9, rows[i], columns[j], (rows.max() + 1, columns.max() + 1)
    )
    if (run := score.go_on(plan, refine)) is None:
        return None
    trust = trust_in(run, pairs, Tests())
    if (trust[~doubted] < TRUSTED).any():
        return None
    if evidence.classes or evidence.common and not len(pairs):
        whole = kind(*sides, evidence, rng)
        tests = Tests().joined(*(held_out_tests(run, f, whole) for f in folds(evidence, *sides)))
        if tests._replace(pairs=Tests().pairs).nats < RELIABLE:
            return None
    findings = run.settled(pairs[trust >= TRUSTED])
    return replace(findings, model=kind.__name__), trust, nats
