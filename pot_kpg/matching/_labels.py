"""Carries classes from the source's items to the target's.

A node with a partner takes the partner's class. For the others, a field on the target's links joins
what the plan sends to their surroundings, the classes of the evidence near them, and those of their
neighbours. It counts as far as the classes follow the links, which the source shows.
"""

from typing import Any

import numpy as np
import scipy.sparse

from ..base._limits import require_dense
from ._side import Side

_NEAR = 3  # links: more mend more errors, but swallow small classes
_FAR = 20  # links over which the evidence spreads: more fill a population, but leak into the next
_ROUNDS = 4  # of the mean field, after which the classes hardly change
_FLOOR = 0.1  # shared out among the classes under each factor, so that none has a veto
_SPARSE = 4  # how fast that floor rises as the evidence overlooks classes, and again for those
_DISCOUNT = 0.7  # the power that allows for factors that repeat each other


def class_probabilities(plan: Any, source: Side, target: Side, Y: np.ndarray) -> np.ndarray:
    """For each target item, the probability of each class of the one-hot Y."""
    shape = len(source) + len(target), Y.shape[1]
    require_dense("Transferring labels", shape, 5, "Merge classes.")
    chance, known = Y.sum(0) / Y.sum(), _shares(source.members() @ Y)
    coherence, labelled = _coherence(source, known), known.any(1, keepdims=True)
    if not labelled.all():
        around = _filled(source, _spread(_walk(source), known, _FAR), chance)
        known = np.where(labelled, known, coherence * around + (1 - coherence) * chance)
    votes = _filled(target, plan.T.astype(np.float64) @ known, chance)
    anchored = np.zeros(len(votes), bool) if target.anchored is None else target.anchored
    sure = np.maximum(target.present, anchored | (target.links.sum(1) == 0))[:, None]
    shares = sure * votes + (1 - sure) * _field(_walk(target), votes, anchored, sure, coherence)
    return (shares * np.maximum(target.covered, 1e-3)[:, None])[target.node_of]


def _field(
    walk: Any, votes: np.ndarray, anchored: np.ndarray, sure: np.ndarray, coherence: float
) -> np.ndarray:
    """Each node's classes if it has no partner, by the mean field of a Potts model."""
    sent, floor = _shares(_spread(walk, votes, _NEAR)), _FLOOR / votes.shape[1]
    # The plan rests on the same evidence, so it counts half.
    own = np.sqrt(sent + floor) * _nearness(walk, votes, anchored)
    shares = _shares(own)
    for _ in range(_ROUNDS):
        shares = sure * votes + (1 - sure) * shares
        neighbours = walk @ _spread(walk, shares, _NEAR - 1)
        # The neighbours and the plan already hold most of what the classes' sizes tell.
        shares = _shares(own * (neighbours + floor) * np.cbrt(shares.mean(0)))
    # A field pools many links, so it fails far less often than one link does.
    return sent + (1 - (1 - coherence) ** 2) * (_shares(shares**_DISCOUNT) - sent)


def _nearness(walk: Any, votes: np.ndarray, anchored: np.ndarray) -> np.ndarray | float:
    """How much of each class of the evidence reaches each node."""
    if not anchored.any():
        return 1.0
    # Over their own level, marks fill a large population as well as a small one.
    marks = anchored / (_spread(walk, anchored * 1.0, _FAR) + 1e-30)
    reached = _spread(walk, votes * marks[:, None], _FAR)
    # The share of the classes that are met once is that of those not met at all (Good, 1953).
    met = votes[anchored].sum(0).round()
    unseen = np.sum(met == 1) / anchored.sum() * _SPARSE ** (1 + (met == 0))
    return reached / reached.sum(1).mean() + (_FLOOR + unseen) / len(met)


def _coherence(side: Side, classes: np.ndarray) -> float:
    """How far linked nodes share their class: 0 as by chance, and 1 always or if none is known."""
    labelled, theirs = classes.any(1), _walk(side) @ classes
    chance = classes[labelled].mean(0) @ classes[labelled].mean(0)
    unlike = theirs[labelled].sum() - np.vdot(classes, theirs)
    return max(1 - unlike / ((1 - chance) * theirs[labelled].sum() + 1), 0)


def _walk(side: Side) -> scipy.sparse.csr_array:
    links = side.links.astype(np.float64)
    links = links + links.T
    return scipy.sparse.csr_array(scipy.sparse.diags_array(1 / (links.sum(1) + 1e-30)) @ links)


def _spread(walk: Any, values: np.ndarray, steps: int) -> np.ndarray:
    """Each node's mean of the values along random walks from it."""
    total = values
    for _ in range(steps):
        values = walk @ values
        total = total + values
    return total / (steps + 1)


def _filled(side: Side, amounts: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """As shares. A node without any has those of the nearest that has some, or else `chance`."""
    shares = _shares(amounts)[side.nearest_of(amounts.sum(1) > 0)]
    return np.where(shares.any(1, keepdims=True), shares, chance)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / np.maximum(amounts.sum(1, keepdims=True), 1e-300)
