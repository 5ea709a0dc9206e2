"""What the loop asks of two geometries of one kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from ..base._devices import HOST
from ..base._limits import TooLargeError
from ..geometry._geometry import Geometry
from ._evidence import Evidence
from ._side import Side
from ._transport import Round, RoundPlan, transport


@dataclass(frozen=True)
class Stage:
    """Rounds at one resolution, and when they are over."""

    resolution: float  # in the aligner's own unit
    rounds: int = 1
    patience: int = 0  # rounds, over which the merit must rise by the factor `gain`
    gain: float = 1.0
    merits: tuple[float, float] = (-math.inf, math.inf)  # outside these, more rounds do not pay
    damping: float = 0.0  # the share of the old plan that a round keeps
    tolerance: float = 0.0  # the share of a damped plan's mass that a round must move


@dataclass(frozen=True)
class Run:
    """Where the rounds from one start have led."""

    round: Round
    plan: RoundPlan
    rounds: int = 0


@dataclass(frozen=True)
class Findings:
    """What a `Matching` is made of. The plan is between the nodes."""

    plan: scipy.sparse.csr_array
    sides: tuple[Side, Side]
    failure: str = ""  # why it is not reliable
    maps: Any = None


Refine: TypeAlias = Callable[..., Run]  # the loop's `refine`, for this aligner


class Aligner(ABC):
    """The parts of the loop that depend on the kind of data: costs, and how to judge a plan."""

    device = HOST  # of the work on all pairs

    def __init__(
        self, source: Any, target: Any, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        """The pairs of `evidence` are between nodes."""
        self.source, self.target, self.evidence, self.rng = source, target, evidence, rng
        self.given = evidence.pairs  # also those that the loop sets aside

    @staticmethod
    @abstractmethod
    def require_room(source: Any, target: Any, evidence: Evidence) -> None:
        """Refuse what is too large, before any work."""

    @staticmethod
    @abstractmethod
    def nodes(geometry: Any) -> np.ndarray:
        """The node of each item."""

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The items that each node stands for, of which a pair takes one."""
        source, target = (
            np.ones(self.nodes(side).max() + 1) for side in (self.source, self.target)
        )
        return source, target

    def solve(self, round_: Round, evidence: Evidence | None = None) -> RoundPlan:
        return transport(round_, evidence or self.evidence, self.counts, self.device)

    def shortcut(self) -> Findings | None:
        """An exact answer that takes no rounds, if there is one."""
        return None

    @abstractmethod
    def search(self, refine: Refine) -> Run:
        """Refine one start after another, and give the best run."""

    @abstractmethod
    def next_round(self, last: Round, plan: RoundPlan, stage: Stage, step: int) -> Round:
        """The cost that a plan implies at the stage's resolution."""

    def merit(self, round_: Round, plan: RoundPlan) -> float:
        """How well a plan fits the two structures; higher is better."""
        return round_.merit

    def is_settled(self, run: Run) -> bool:
        """Whether a run rests on so many pairs of its own that no given one steers it."""
        return False

    @abstractmethod
    def trust(self, run: Run, pairs: np.ndarray) -> np.ndarray:
        """The probability that each pair is right, from what the rest of the plan says."""

    @abstractmethod
    def conclude(self, run: Run, trust: np.ndarray, refine: Refine) -> Findings:
        """From the best run, and the trust in all given pairs."""


def require_pairs_within(limit: float, source: Geometry, target: Geometry, kind: str) -> None:
    """For a kind of data on which each round compares all pairs."""
    if len(source) * len(target) > limit:
        raise TooLargeError(
            f"match compares all pairs of {kind}, and is limited to {limit:.0e} of them, but got "
            f"{len(source):,} x {len(target):,}. Match a subsample that holds the given pairs."
        )
