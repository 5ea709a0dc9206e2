"""A cost that is held as a product of two thin matrices, and never as a whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base._devices import HOST, Device, device_of
from ..base._indices import slices
from ..base._stored import Stored
from ._candidates import candidate_list
from ._cost import Cost, Fill
from ._extremes import largest_entry
from ._scanner import Passes

# Rows and entries of a block: enough for a fast product, in bounded memory.
_ROWS, _FEWEST_ROWS, _BLOCK = 192, 64, 2**23
_COLUMNS = 2048  # of a product on a processor: their factors stay in the cache once gathered
_AT_ONCE = 1024  # rows of a factor, whose copies stay in the cache


@dataclass(frozen=True)
class FactoredCost(Stored, Cost):
    """``left @ right.T``."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> "FactoredCost":
        return cls(np.zeros((shape[0], 1)), np.zeros((shape[1], 1)))

    @classmethod
    def one_minus_product(cls, first: np.ndarray, second: np.ndarray) -> "FactoredCost":
        """``1 - first @ second.T``."""
        return cls(first, second).affine(scale=-1, shift=1)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def T(self) -> "FactoredCost":
        return FactoredCost(self.right, self.left)

    @property
    def device(self) -> Device:
        return device_of(self.left)

    def for_passes_on(self, device: Device) -> "FactoredCost":
        return FactoredCost(device.put(self.left), device.put(self.right))

    def rows(self, indices: Any) -> np.ndarray:
        return self.left[indices] @ self.right.T

    def entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        parts = slices(len(i), _AT_ONCE) or [slice(0)]
        return np.concatenate([(self.left[i[s]] * self.right[j[s]]).sum(1) for s in parts])

    def take(self, rows: Any, columns: Any) -> "FactoredCost":
        return FactoredCost(self.left[rows], self.right[columns])

    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        part = self.take(rows, columns)
        return part.toarray() if candidates is None else candidate_list(part, candidates)

    def affine(self, scale: float = 1.0, shift: float = 0.0) -> "FactoredCost":
        (m, n), scaled = self.shape, FactoredCost(scale * self.left, self.right)
        return scaled + FactoredCost(np.full((m, 1), shift), np.ones((n, 1))) if shift else scaled

    def __add__(self, other: "FactoredCost") -> "FactoredCost":
        left = np.hstack([self.left, other.left], dtype=self.left.dtype)
        right = np.hstack([self.right, other.right], dtype=self.right.dtype)
        return FactoredCost(left, right)

    def over_maximum(self, passes: Any = None) -> "FactoredCost":
        row, column = largest_entry(self, passes or Passes())
        top = self.left[row] @ self.right[column]
        return self.affine(1 / top) if top > 0 else self

    def with_dummies(self, barred_rows: np.ndarray, barred_columns: np.ndarray) -> "FactoredCost":
        # Factors cannot forbid a pair. But all real pairs are allowed, so a detour is short, and a
        # finite penalty serves. The solver checks the marginals.
        (m, n), (low, high) = self.shape, self.finite_range()
        penalty = 4 * max(high - low, abs(low), abs(high), 1.0)
        new_row, new_column = np.arange(len(barred_rows)) == m, np.arange(len(barred_columns)) == n
        penalties = FactoredCost(
            penalty * np.column_stack([barred_rows, new_row]),
            np.column_stack([new_column, barred_columns]) * 1.0,
        )
        left = np.pad(self.left, ((0, len(barred_rows) - m), (0, 0)))
        right = np.pad(self.right, ((0, len(barred_columns) - n), (0, 0)))
        return penalties + FactoredCost(left, right)

    @property
    def block_rows(self) -> int:
        n = self.shape[1]
        if self.device.is_gpu:
            return max(_FEWEST_ROWS, 2 * self.device.block // n)
        return max(super().block_rows, min(_ROWS, max(_FEWEST_ROWS, _BLOCK // n)))

    def filler(self, u: np.ndarray, v: np.ndarray, scale: float, dtype: type) -> Fill:
        device, (n, rank) = self.device, self.right.shape
        xp, put, right = device.xp, device.put, device.empty((n, rank + 2), dtype)
        right[:, :rank], right[:, rank], right[:, -1] = self.right, 1, put(-v)
        shifts = put(np.column_stack([-u, np.ones(len(u))]))

        def fill(rows: Any, block: Any, columns: np.ndarray | None = None) -> None:
            left = put(scale * xp.hstack([self.left[rows], shifts[rows]]), dtype)
            if columns is None:
                xp.matmul(left, right.T, out=block)
                return
            for part in slices(len(columns), _COLUMNS if device == HOST else n):
                xp.matmul(left, right[put(columns[part])].T, out=block[:, part])

        return fill

    def float32_rounding(self) -> np.ndarray:
        """For each row, a bound on the error of its entries in float32."""
        reach = np.maximum(self.right.max(0), -self.right.min(0))
        sizes = [np.abs(self.left[rows]) @ reach for rows in slices(len(self.left), _AT_ONCE)]
        return (len(reach) + 4) * np.finfo(np.float32).eps * np.concatenate(sizes)
