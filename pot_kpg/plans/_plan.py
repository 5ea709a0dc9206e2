"""What every plan offers, however it is held."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..costs._cost import Cost


class Plan(ABC):
    """An m x n matrix of masses, in float64."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def T(self) -> "Plan": ...

    @abstractmethod
    def sum(self, axis: int | None = None) -> Any: ...

    @abstractmethod
    def __matmul__(self, values: Any) -> np.ndarray: ...

    @abstractmethod
    def scaled(self, factor: float) -> "Plan":
        """The plan times a number. The result may take over this one's memory."""

    @abstractmethod
    def embedded(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "Plan":
        """A larger plan, which has this one in the sorted `rows` and `columns`."""

    @abstractmethod
    def pinned_to(self, i: np.ndarray, j: np.ndarray, masses: np.ndarray) -> "Plan":
        """With the keypoint pairs' masses, which it lacks. It may take over this one's memory."""

    @abstractmethod
    def shared_out(self, rows: Any = None, columns: Any = None) -> "Plan":
        """``rows @ P @ columns.T`` for sparse matrices whose columns sum to 1."""

    @abstractmethod
    def negentropy(self) -> float:
        """``sum(P log P)``."""

    @abstractmethod
    def total_cost(self, cost: Cost, u: np.ndarray, v: np.ndarray, reg: float) -> float:
        """``<P, cost>``, for the cost that the plan solves with these potentials."""

    @abstractmethod
    def toarray(self) -> Any:
        """All entries, on the plan's device, in an array that may share the plan's memory."""
