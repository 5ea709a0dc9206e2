"""What every cost offers, however it is held."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from ..base._devices import HOST, Device
from ..base._indices import spread

# Writes some rows into a block. That of factors also takes some columns.
Fill: TypeAlias = Callable[..., None]

_SAMPLE = 256  # rows and columns: enough to judge a scale by, and quick
_BLOCK = 2**17  # entries, which stay in the cache


class Cost(ABC):
    """An m x n matrix, with +inf on the forbidden pairs. It answers in float64 NumPy arrays.

    Only `toarray` and `working_matrix` leave their answer on the cost's `device`.
    """

    @property
    def device(self) -> Device:
        return HOST

    def on(self, device: Device) -> "Cost":
        """For a solver on that device. Only a whole matrix moves."""
        return self

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def T(self) -> Self: ...

    @abstractmethod
    def rows(self, indices: Any) -> np.ndarray:
        """Some rows, as an array that may share the cost's memory."""

    @abstractmethod
    def entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def take(self, rows: np.ndarray, columns: np.ndarray) -> Self:
        """A copy of the part between some rows and some columns."""

    @abstractmethod
    def affine(self, scale: float = 1.0, shift: float = 0.0) -> Self:
        """``scale * cost + shift``."""

    @abstractmethod
    def __add__(self, other: Any) -> Self:
        """The sum with a cost of the same kind."""

    @abstractmethod
    def over_maximum(self, passes: Any = None) -> Self:
        """The cost divided by its largest entry, unless that is 0."""

    @abstractmethod
    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        """A dense or CSR copy of a part, in the cost's own dtype, for a solver to overwrite.

        With `candidates`, factors list only that many of the cheapest pairs of each row and column.
        """

    def for_passes_on(self, device: Device) -> "Cost":
        """What fills the blocks of a pass on that device."""
        return self

    def toarray(self) -> Any:
        return self.rows(slice(None))

    def sample(self) -> np.ndarray:
        """Entries from all over the cost, to judge its scale by."""
        return self.take(*(spread(size, _SAMPLE) for size in self.shape)).rows(slice(None))

    def finite_range(self) -> tuple[float, float]:
        """The lowest and the highest cost of an allowed pair; of factors, an estimate."""
        seen = self._seen()
        low, high = seen.min(), seen.max()
        if high == np.inf:
            high = seen.max(where=seen < np.inf, initial=low)
        return float(low), float(high)

    def forbids_pairs(self) -> bool:
        return bool(self._seen().max() == np.inf)

    def with_dummies(self, barred_rows: np.ndarray, barred_columns: np.ndarray) -> "Cost":
        """Extended to the lengths of two masks, which say who may not use the new points."""
        raise NotImplementedError

    @property
    def block_rows(self) -> int:
        """How many rows a pass visits at a time."""
        return _BLOCK // self.shape[1]

    def filler(self, u: np.ndarray, v: np.ndarray, scale: float, dtype: type) -> Fill:
        """What writes blocks of ``scale * (cost - u[:, None] - v)``."""
        u, v = u.astype(dtype), v.astype(dtype)

        def fill(rows: slice, block: np.ndarray) -> None:
            block[...] = self.rows(rows)
            block -= v
            block -= u[rows, None]
            block *= scale

        return fill

    def _seen(self) -> np.ndarray:
        """All entries if they are at hand, and else a sample."""
        return self.sample()
