"""A cost that allows only the pairs on a list."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from ..base._entries import restricted
from ._cost import Cost


@dataclass(frozen=True)
class SparseCost(Cost):
    """A stored entry is an allowed pair, even if it is 0. All others are forbidden."""

    matrix: scipy.sparse.csr_array

    @classmethod
    def listing(
        cls, i: np.ndarray, j: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> "SparseCost":
        """No pair may be listed twice."""
        return cls(scipy.sparse.csr_array((values, (i, j)), shape))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def T(self) -> "SparseCost":
        return SparseCost(self.matrix.T.tocsr())

    def rows(self, indices: Any) -> np.ndarray:
        listed = self.matrix[indices].tocoo()
        rows = np.full(listed.shape, np.inf)
        rows[listed.row, listed.col] = listed.data
        return rows

    def entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        if not len(i):
            return np.zeros(0)
        places = self._with(np.arange(1, self.matrix.nnz + 1)).matrix[i, j]
        return np.append(np.inf, self.matrix.data)[np.ravel(places)]

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "SparseCost":
        return SparseCost(self.matrix[rows][:, columns])

    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        return restricted(self.matrix, rows, columns)

    def affine(self, scale: float = 1.0, shift: float = 0.0) -> "SparseCost":
        return self._with(scale * self.matrix.data + shift)

    def __add__(self, other: Cost) -> "SparseCost":
        listed = self.matrix.tocoo()
        return self._with(listed.data + other.entries(listed.row, listed.col))

    def over_maximum(self, passes: Any = None) -> "SparseCost":
        return self.affine(1 / (max(map(abs, self.finite_range())) or 1))

    def forbids_pairs(self) -> bool:
        return self.matrix.nnz < math.prod(self.shape) or super().forbids_pairs()

    def _seen(self) -> np.ndarray:
        return self.matrix.data

    def _with(self, values: np.ndarray) -> "SparseCost":
        pattern = self.matrix.indices, self.matrix.indptr
        return SparseCost(scipy.sparse.csr_array((values, *pattern), self.shape))
