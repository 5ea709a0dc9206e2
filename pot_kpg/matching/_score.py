"""What the loop asks of a model of a true pair."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from ..base._devices import fetch
from ..base._entries import argmax_in_rows, minima
from ..base._limits import TooLargeError
from ._evidence import SURE, Evidence
from ._side import Side
from ._transport import Fit, RoundPlan, transport
from .scores._attributes import Attributes

_MANY, _NEARLY_ALL = 0.2, 0.9  # of the smaller side: unrelated sets have fewer sure partners
MOST_PAIRS = 4e10  # 200,000 a side, which take hours


class Stage(NamedTuple):
    """Rounds of one kind. `refit` gets the last fit, its plan, and the round's number in the stage.

    The stage ends early once `patience` rounds have raised the merit by less than the share `gain`,
    or one round has changed it by less than the share `still`, at a merit `above` some level.
    """

    refit: Callable[[Fit, RoundPlan, int], Fit]
    rounds: int = 1
    patience: int = 0
    gain: float = 0.0
    still: float = 0.0
    above: float = 0.0


class Start(NamedTuple):
    fit: Fit
    stages: Sequence[Stage] = ()


class Run(NamedTuple):
    """Where the rounds from one start have led."""

    score: "Score"
    fit: Fit
    plan: RoundPlan

    def settled(self, pairs: np.ndarray | None = None) -> "Findings":
        """Its findings, once these pairs are certain; by default those that it started from."""
        return self.score.findings(self.with_certain(pairs))

    def with_certain(self, pairs: np.ndarray | None) -> "Run":
        if pairs is not None:
            self.score.evidence = replace(self.score.evidence, pairs=pairs)
        return self._replace(plan=transport(self.score, self.fit, self.plan, certain=True))

    def sure_partners(self) -> int:
        """Beside the given ones."""
        if self.fit.marginals is not None:
            return 0
        best = -minima(-scipy.sparse.csr_array(self.plan.matrix()), axis=1)
        return int(np.sum(best > SURE * self.score.counts[0])) - len(self.score.evidence.pairs)


Refine: TypeAlias = Callable[["Score", Start], Run]


@dataclass(frozen=True)
class Findings:
    """What a `Matching` is made of. The plan is between the nodes."""

    plan: scipy.sparse.csr_array
    sides: tuple[Side, Side]
    maps: Any = None
    model: str = ""  # the kind of score that was chosen
    mirrors: bool = False  # whether a surface is matched to its mirror image

    def doubted(self, belief: float, pairs: np.ndarray) -> "Findings":
        """Where the partners beside the given `pairs` are real only with this probability."""
        sides = []
        for side, given in zip(self.sides, pairs.T, strict=True):
            kept = np.where(np.isin(np.arange(len(side.present)), given), 1, belief)
            sides.append(
                replace(side, confidence=kept * side.confidence, present=kept * side.present)
            )
        return replace(self, sides=(sides[0], sides[1]))


class Score(ABC):
    """It offers starts, refits itself to a plan, and gives log odds. It knows no verdict.

    One instance serves one set of evidence, so what all of them need is cached on the geometries.
    """

    overfits = False  # whether it can invent partners that support each other, among spare items

    def __init__(
        self, source: Any, target: Any, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        self.source, self.target, self.evidence, self.rng = source, target, evidence, rng
        self.counts = source.counts, target.counts
        self.device = source.gpu if source.gpu.is_gpu else target.gpu
        self.attributes = Attributes(evidence, rng)

    @staticmethod
    @abstractmethod
    def require_room(source: Any, target: Any, evidence: Evidence) -> None:
        """Refuse what is too large, before any work."""

    @staticmethod
    def applies(source: Any, target: Any, evidence: Evidence) -> bool:
        return True

    def exact(self) -> Findings | None:
        """The answer, if the target is a copy of the source that agrees with all the evidence."""
        return None

    @abstractmethod
    def starts(self) -> Iterator[Start]:
        """From the evidence, the quickest first."""

    @abstractmethod
    def resume(self, run: Run) -> Start:
        """The last rounds, from the best run. That may have had other evidence."""

    def finish(self, run: Run, refine: Refine) -> Run:
        """Where those lead. A score may hand its partners on to a finer one."""
        return refine(self, self.resume(run))

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run | None:
        """The last rounds from the probabilities of an earlier match, if it can take those up."""
        return None

    def guesses(self, refine: Refine) -> Iterator[Run]:
        """Separate searches without any evidence. Their scores may hold pairs of their own."""
        raise NotImplementedError

    def stands_out(self, runs: Sequence[Run], same: np.ndarray, finished: Run) -> bool:
        """Whether the first of the `guesses`, which led to `finished`, is more than chance.

        `same` says on which nodes each agrees with it. Invented partners are few, or differ.
        """
        share = runs[0].sure_partners() / min(map(len, self.counts))
        sure = -minima(-scipy.sparse.csr_array(runs[0].plan.matrix()), axis=1) > SURE
        again = share > _MANY and np.mean(same[1:, sure].mean(1) > SURE) >= 0.4
        return bool(again or self.overfits and share > _NEARLY_ALL)

    def has_exchanged(self, run: Run) -> bool:
        """Whether a run rests on two given pairs having been taken for each other."""
        return False

    def partners(self, run: Run) -> np.ndarray:
        return argmax_in_rows(run.plan.matrix())

    def are_near(self, some: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether these target nodes and those would be the same answer."""
        return some == others

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """For some nodes of a side, the log probability that each of the other's is the partner.

        A row is right up to a constant, and finite. No pair vouches for itself: the row is that of
        a fit which was not told of this node's partner.
        """
        cost = run.fit.cost.T if side else run.fit.cost
        return fetch(cost.rows(nodes)) / -run.fit.reg

    def peers(self, run: Run, side: int) -> np.ndarray | None:
        """Groups of a side's nodes. To predict only a partner's group is then no evidence."""
        return None

    @abstractmethod
    def findings(self, run: Run) -> Findings:
        """Of the last run, in whose plan the trusted pairs are pinned."""


def require_pairs(source: Any, target: Any) -> None:
    """For a kind of data on which each round compares all pairs."""
    m, n = len(source), len(target)
    if m * n > MOST_PAIRS:
        raise TooLargeError(
            f"Without evidence, match compares all pairs of points, and is limited to "
            f"{MOST_PAIRS:.0e} of them, but got {m:,} x {n:,}. Give a few pairs in K."
        )


def searches(counts: Sequence[np.ndarray]) -> int:
    """How many `guesses` to make: more show more of a symmetry, and cost time."""
    return int(np.clip(6e6 / len(counts[0]) / len(counts[1]), 2, 6))
