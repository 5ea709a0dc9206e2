"""One test for every kind of data: is evidence that a run has not seen likelier than if shuffled?

A given pair, a labelled item and an item's common features are each a piece of evidence. A run
predicts the item's partner. The piece's likelihood ratio is its probability under that prediction
over the mean of its alternatives', so for shuffled evidence the ratio has a mean of 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from ..base._indices import slices, spread
from ..geometry._geometry import Geometry
from ._evidence import PRIOR_ODDS, Evidence
from ._score import Run, Score

SIGNIFICANT = math.log(100)  # nats, which shuffled evidence reaches about once in a hundred times
RELIABLE = math.log(10)  # nats for the verdict, which it reaches less than once in twenty times
_FOLDS = 4  # more leave more evidence to each run, and take more runs
_TESTED = 40  # pieces of a kind: more would add time, and change no verdict
_ALTERNATIVES = 200  # items whose labels or features stand in for shuffled ones
_MOST_NODES = 20_000  # of a side, beyond which a sample stands in for the unlikely ones
_BLOCK = 2**22  # predicted probabilities at a time
# A prediction is tempered by the power that fits best, since pairs may be only nearly right.
_POWERS = np.append(0, 0.5 ** np.arange(0, 12, 0.5))


@dataclass(frozen=True)
class Fold:
    """The evidence that a run gets, and what is held out: pairs by number, and nodes of `side`."""

    kept: Evidence
    pairs: np.ndarray
    classes: np.ndarray
    common: np.ndarray
    side: int


def folds(evidence: Evidence, source: Geometry, target: Geometry) -> Iterator[Fold]:
    """The pieces are dealt in an order that the data give, so that of the input does not matter."""
    sweeps = source.sweep, target.sweep
    i, j = evidence.pairs.T
    order, side = np.lexsort((sweeps[1][j], sweeps[0][i])), 1
    labelled = known = np.zeros(0, np.intp)
    if evidence.classes:
        # The side with many labels would only confirm that its own classes are coherent.
        shared = [np.flatnonzero(np.isin(y, evidence.shared_classes)) for y in evidence.classes]
        side = int(len(shared[1]) <= len(shared[0]))
        labelled = shared[side]
        labelled = labelled[np.lexsort((sweeps[side][labelled], evidence.classes[side][labelled]))]
    if evidence.common:
        known = np.flatnonzero(~np.isnan(evidence.common[side]).all(1))
        known = known[np.argsort(sweeps[side][known], kind="stable")]
    pieces = order, labelled, known
    if sum(map(len, pieces)) < 2:
        return
    fewest = min(len(piece) for piece in pieces if len(piece))
    for number in range(min(_FOLDS, max(map(len, pieces)), -(-_TESTED * _FOLDS // fewest))):
        held = [piece[number::_FOLDS] for piece in pieces]
        held = [piece[spread(len(piece), _TESTED)] for piece in held]
        kept = replace(evidence, pairs=np.delete(evidence.pairs, held[0], axis=0))
        if evidence.classes:
            kept = replace(kept, classes=_without(evidence.classes, side, held[1], -1))
        if evidence.common:
            kept = replace(kept, common=_without(evidence.common, side, held[2], np.nan))
        if len(kept.pairs) or len(kept.shared_classes) or len(known) > len(held[2]):
            yield Fold(kept, held[0], held[1], held[2], side)


def _without(values: tuple, side: int, nodes: np.ndarray, missing: float) -> tuple:
    hidden = values[side].copy()
    hidden[nodes] = missing
    return (values[0], hidden) if side else (hidden, values[1])


class Tests(NamedTuple):
    """For each kind of evidence, the log likelihood ratio of each piece under each power."""

    pairs: np.ndarray = np.zeros((0, len(_POWERS)))
    classes: np.ndarray = np.zeros((0, len(_POWERS)))
    common: np.ndarray = np.zeros((0, len(_POWERS)))

    def joined(self, *others: "Tests") -> "Tests":
        return Tests(*map(np.vstack, zip(self, *others, strict=True)))

    @property
    def nats(self) -> float:
        """The log likelihood ratio of it all, where any piece may be wrong."""
        return sum(float(_totals(ratios).max()) for ratios in self)


def trust_in(run: Run, pairs: np.ndarray, held_out: Tests) -> np.ndarray:
    """The probability that each pair is right: those that were `held_out`, and then the `pairs`."""
    some = spread(len(pairs), _FOLDS * _TESTED)
    ratios = held_out.joined(pair_tests(run, pairs[some])).pairs
    # At even odds, or the power would fall until the wrong pairs looked right.
    power = np.logaddexp(ratios, 0).sum(0).argmax()
    nats = ratios[:, power]
    if len(some) < len(pairs):
        rest = pair_tests(run, pairs, _POWERS[[power]]).pairs
        nats = np.append(held_out.pairs[:, power], rest)
    return expit(np.log(PRIOR_ODDS) + nats)


def _totals(ratios: np.ndarray) -> np.ndarray:
    return (np.logaddexp(np.log(PRIOR_ODDS) + ratios, 0) - np.log1p(PRIOR_ODDS)).sum(0)


def held_out_tests(run: Run, fold: Fold, whole: Score) -> Tests:
    """`whole` is a score with all the evidence."""
    evidence, side = whole.evidence, fold.side
    found = {"pairs": pair_tests(run, evidence.pairs[fold.pairs]).pairs}
    if len(fold.classes):
        own, other = evidence.classes[side], evidence.classes[1 - side]  # type: ignore[index]
        pool = np.flatnonzero(np.isin(own, evidence.shared_classes))
        others = np.append(fold.classes, pool[spread(len(pool), _ALTERNATIVES)])
        fits = np.equal.outer(other, own[others])
        # By the mean over a class's members, or the largest class would fit any node best.
        found["classes"] = _ratios(run, side, fold.classes, fits / fits.sum(0))
    if len(fold.common):
        pool = np.flatnonzero(~np.isnan(evidence.common[side]).all(1))  # type: ignore[index]
        others = np.append(fold.common, pool[spread(len(pool), _ALTERNATIVES)])
        odds = _against_all(whole.attributes.common, side, others, len(run.score.counts[1 - side]))
        found["common"] = _ratios(run, side, fold.common, np.exp(odds.T))
    return Tests(**found)


def some_pairs(evidence: Evidence) -> np.ndarray:
    return evidence.pairs[spread(len(evidence.pairs), _TESTED)]


def pair_tests(run: Run, pairs: np.ndarray, powers: np.ndarray = _POWERS) -> Tests:
    """From both ends, by the run's own predictions."""
    forth, back = (_ratios(run, k, pairs[:, k], None, pairs[:, 1 - k], powers) for k in (0, 1))
    return Tests(pairs=(forth + back) / 2)


def _ratios(
    run: Run,
    side: int,
    nodes: np.ndarray,
    fits: np.ndarray | None,
    own: np.ndarray | None = None,
    powers: np.ndarray = _POWERS,
) -> np.ndarray:
    """`fits` says how well each node of the other side fits each alternative, of which the first
    are the `own` ones. Without it, the alternatives are those nodes.
    """
    own, count = np.arange(len(nodes)) if own is None else own, len(run.score.counts[1 - side])
    found = np.zeros((len(nodes), len(powers)))
    groups = run.score.peers(run, 1 - side) if fits is None else None
    for part in slices(len(nodes), _BLOCK // count):
        odds = run.score.predict(run, side, nodes[part]).astype(np.float32)
        if fits is None and run.score.attributes:
            odds += _against_all(run.score.attributes, side, nodes[part], count)
        some, weights = _stand_ins(odds, own[part] if fits is None else own[:0])
        odds, peers = (
            odds[:, some],
            True if groups is None else groups[own[part], None] == groups[some],
        )
        if fits is None:
            places, sizes = np.searchsorted(some, own[part]), weights
        else:
            places, sizes = own[part], np.ones(fits.shape[1])
        for column in np.flatnonzero(powers):
            chances = softmax(np.float32(powers[column]) * odds, axis=1) * weights
            chances = (chances if fits is None else chances @ fits[some]) + 1e-30
            usual = [chances.sum(1, where=x) / np.sum(sizes * x, -1) for x in (True, peers)]
            ratios = chances[np.arange(len(odds)), places] / np.maximum(*usual)
            found[part, column] = np.log(ratios)
    return found


def _stand_ins(odds: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `own` columns, the likeliest of each row and a sample of the rest, with their weights."""
    if odds.shape[1] <= _MOST_NODES:
        return np.arange(odds.shape[1]), np.ones(odds.shape[1], np.float32)
    sample = spread(odds.shape[1], _MOST_NODES // 4)
    high = np.flatnonzero((odds > np.sort(odds[:, sample])[:, -5:-4]).any(0))
    exact = np.union1d(own, high)
    some = np.union1d(exact, sample)
    weight = (odds.shape[1] - len(exact)) / max(len(some) - len(exact), 1)
    return some, np.where(np.isin(some, exact), 1, weight).astype(np.float32)


def _against_all(attributes: Any, side: int, nodes: np.ndarray, count: int) -> np.ndarray:
    """The attributes' log odds between some nodes of a side and all of the other."""
    log_odds, others = attributes.log_odds, np.arange(count)
    return log_odds(others[:, None], nodes).T if side else log_odds(nodes[:, None], others)


def shuffled(evidence: Evidence, nodes: int, rng: np.random.Generator) -> Evidence:
    """The same evidence on random nodes of the target."""
    place, (i, j) = rng.permutation(nodes), evidence.pairs.T
    classes, common = (
        sides and (sides[0], sides[1][place.argsort()])
        for sides in (evidence.classes, evidence.common)
    )
    return replace(evidence, pairs=np.c_[i, place[j]], classes=classes, common=common)
