"""Plans that are held as a dense or as a sparse matrix."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import xlogy

from ..base._devices import HOST, Device, device_of, fetch, inner, is_torch
from ..costs._cost import Cost
from ._plan import Plan

_SPARSE_BELOW, _SPARSE_FROM = 0.02, 10_000  # the density and size at which products gain


@dataclass(frozen=True)
class MatrixPlan(Plan):
    matrix: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def T(self) -> "MatrixPlan":
        return plan_of(self.matrix.T)

    def sum(self, axis: int | None = None) -> Any:
        return self.matrix.sum(axis)

    def __matmul__(self, values: Any) -> np.ndarray:
        return self.matrix @ values

    def __sub__(self, other: "MatrixPlan") -> "MatrixPlan":
        return plan_of(self.matrix - other.matrix)

    def moved(self, length: float, step: "MatrixPlan") -> "MatrixPlan":
        return plan_of(self.matrix + length * step.matrix)

    def scaled(self, factor: float) -> "MatrixPlan":
        matrix = self.matrix
        matrix *= float(factor)
        return self

    def shared_out(self, rows: Any = None, columns: Any = None) -> "MatrixPlan":
        matrix = self.matrix if rows is None else rows @ self.matrix
        return plan_of(matrix if columns is None else matrix @ columns.T)

    def negentropy(self) -> float:
        return sum_x_log_x(self.stored()[0])

    def total_cost(self, cost: Cost, u: np.ndarray, v: np.ndarray, reg: float) -> float:
        return self.inner(cost)

    def inner(self, cost: Cost) -> float:
        return inner(*self.stored(cost))

    def on(self, device: Device) -> "MatrixPlan":
        """For a solver on that device, where all plans are dense."""
        return self if device == HOST else DevicePlan(device.put(self.toarray()))

    def compressed(self) -> "MatrixPlan":
        """In the form in which products are fastest."""
        return self

    @abstractmethod
    def stored(self, *costs: Cost) -> list[np.ndarray]:
        """The masses that are stored, then each cost's entries in the same places."""

    @abstractmethod
    def nonzero_rows(self) -> np.ndarray: ...


class DensePlan(MatrixPlan):
    def sum(self, axis: int | None = None) -> Any:
        if axis is None or self.matrix.dtype != np.float64:
            return self.matrix.sum(axis)
        ones = np.ones(self.shape[axis])  # BLAS is twice as fast as a reduction
        return self.matrix @ ones if axis else ones @ self.matrix

    def embedded(
        self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
    ) -> "DensePlan":
        whole, has_row, has_column = (
            np.zeros(shape, self.matrix.dtype),
            *(np.zeros(size, bool) for size in shape),
        )
        has_row[rows] = has_column[columns] = True
        # NumPy scatters by a mask twice as fast as by two lists of indices.
        whole[np.outer(has_row, has_column)] = self.matrix.ravel()
        return DensePlan(whole)

    def pinned_to(self, i: np.ndarray, j: np.ndarray, masses: np.ndarray) -> "DensePlan":
        self.matrix[i, j] = masses
        return self

    def toarray(self) -> np.ndarray:
        return self.matrix

    def compressed(self) -> MatrixPlan:
        size = self.matrix.size
        if size > _SPARSE_FROM and np.count_nonzero(self.matrix) < _SPARSE_BELOW * size:
            return SparsePlan(scipy.sparse.csr_array(self.matrix))
        return self

    def stored(self, *costs: Cost) -> list[np.ndarray]:
        return [self.matrix, *(cost.toarray() for cost in costs)]

    def nonzero_rows(self) -> np.ndarray:
        return np.flatnonzero(self.matrix.any(1))


class DevicePlan(MatrixPlan):
    """Dense, on a device of torch. Its sums come to the host, and `toarray` does not."""

    def sum(self, axis: int | None = None) -> Any:
        return float(self.matrix.sum()) if axis is None else fetch(self.matrix.sum(axis))

    def embedded(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> MatrixPlan:
        device, whole = device_of(self.matrix), self.matrix.new_zeros(shape)
        i, j = device.put(rows), device.put(columns)
        for part in device.row_blocks((len(rows), shape[1])):
            block = self.matrix[part]
            lines = block.new_zeros((len(block), shape[1]))
            whole.index_copy_(0, i[part], lines.scatter_(1, j.expand(len(block), -1), block))
        return DevicePlan(whole)

    def pinned_to(self, i: np.ndarray, j: np.ndarray, masses: np.ndarray) -> "DevicePlan":
        put = device_of(self.matrix).put
        self.matrix[put(i), put(j)] = put(masses, self.matrix.dtype)
        return self

    def negentropy(self) -> float:
        blocks = (self.matrix[rows] for rows in device_of(self.matrix).row_blocks(self.shape))
        return float(sum((block * block.clip(min=1e-300).log()).sum() for block in blocks))

    def toarray(self) -> Any:
        return self.matrix

    def stored(self, *costs: Cost) -> list[Any]:
        return [self.matrix, *(cost.toarray() for cost in costs)]

    def nonzero_rows(self) -> np.ndarray:
        return np.flatnonzero(fetch(self.matrix.any(1)))


class SparsePlan(MatrixPlan):
    def on(self, device: Device) -> MatrixPlan:
        if device == HOST:
            return self
        listed = self.matrix.tocoo()
        i, j = listed.row.astype(np.int64), listed.col.astype(np.int64)
        return DevicePlan(device.zeros(self.shape)).pinned_to(i, j, listed.data)

    def embedded(self, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> MatrixPlan:
        matrix, lengths = self.matrix, np.zeros(shape[0] + 1, self.matrix.indptr.dtype)
        lengths[rows + 1] = np.diff(matrix.indptr)
        places = (
            columns.astype(lengths.dtype)[matrix.indices],
            np.cumsum(lengths, dtype=lengths.dtype),
        )
        return SparsePlan(scipy.sparse.csr_array((matrix.data, *places), shape))

    def pinned_to(self, i: np.ndarray, j: np.ndarray, masses: np.ndarray) -> "SparsePlan":
        return SparsePlan(self.matrix + scipy.sparse.csr_array((masses, (i, j)), self.shape))

    def toarray(self) -> np.ndarray:
        return self.matrix.toarray()

    def stored(self, *costs: Cost) -> list[np.ndarray]:
        listed = self.matrix.tocoo()
        return [listed.data, *(cost.entries(listed.row, listed.col) for cost in costs)]

    def nonzero_rows(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.matrix.indptr))


def plan_of(matrix: Any) -> MatrixPlan:
    """The plan that holds what a product or a sum of matrices gave."""
    if is_torch(matrix):
        return DevicePlan(matrix)
    return SparsePlan(matrix.tocsr()) if scipy.sparse.issparse(matrix) else DensePlan(matrix)


def sum_x_log_x(x: np.ndarray) -> float:
    return float(xlogy(x, x).sum())
