"""What every plan offers, however it is held."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..base._backends import Array, backend_of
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


def barycentres(plan: Any, values: Array, mixtures: Any = None) -> Array:
    """For each row of the plan, the weighted mean of the values on its columns.

    NaN is skipped, and a row that reaches no value gets NaN. `mixtures` writes other rows as sums
    of the plan's. The plan may be a `Plan` or a matrix in the backend of the values.
    """
    nx = backend_of(values)
    missing = nx.isnan(values)
    if nx.any(missing):
        known = nx.where(missing, 0.0, nx.ones(values.shape, type_as=values))
        totals, masses = plan @ nx.where(missing, 0.0, values), plan @ known
    else:
        totals, masses = plan @ values, plan.sum(1).reshape((-1,) + (1,) * (values.ndim - 1))
    if mixtures is not None:
        totals, masses = mixtures @ totals, mixtures @ masses
    return nx.where(masses > 0, totals / nx.where(masses > 0, masses, 1.0), np.nan)
