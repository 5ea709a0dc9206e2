"""A cost that is held as a whole matrix, in any backend."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..base._arrays import to_host
from ..base._backends import Array, backend_of, is_tensor
from ..base._devices import HOST, Device, is_torch
from ..base._indices import submatrix
from ._cost import Cost
from ._device import DeviceCost


@dataclass(frozen=True)
class DenseCost(Cost):
    """`values` stay on their backend, with their gradient, until NumPy arrays are asked for."""

    values: Array
    name: str = "the cost"

    @cached_property
    def _host(self) -> np.ndarray:
        host = to_host(self.name, self.values) if is_tensor(self.values) else self.values
        return host.astype(np.float64, copy=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def T(self) -> "DenseCost":
        return DenseCost(self._host.T)

    def on(self, device: Device) -> Cost:
        if device == HOST:
            return self
        return DeviceCost(device.put(self.values if is_torch(self.values) else self._host))

    def rows(self, indices: Any) -> np.ndarray:
        return self._host[indices]

    def entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._host[i, j]

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "DenseCost":
        return DenseCost(submatrix(self._host, rows, columns))

    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        return submatrix(self.values, rows, columns)

    def affine(self, scale: float = 1.0, shift: float = 0.0) -> "DenseCost":
        values = scale * self._host
        if shift:
            values += shift
        return DenseCost(values)

    def __add__(self, other: "DenseCost") -> "DenseCost":
        return DenseCost(self._host + other._host)

    def over_maximum(self, passes: Any = None) -> "DenseCost":
        nx = backend_of(self.values)
        top = max(nx.max(self.values), -nx.min(self.values))
        return DenseCost(self.values / top, self.name) if top > 0 else self

    def with_dummies(self, barred_rows: np.ndarray, barred_columns: np.ndarray) -> "DenseCost":
        m, n = self.shape
        room = (0, len(barred_rows) - m), (0, len(barred_columns) - n)
        values = np.pad(self._host, room, constant_values=self._host.min())
        values[barred_rows, n:] = values[m:, barred_columns] = np.inf
        return DenseCost(values)

    def _seen(self) -> np.ndarray:
        return self._host


def whole_cost(matrix: Any) -> Cost:
    """The cost that holds a solver's own matrix, and leaves it where it is."""
    return DeviceCost(matrix) if is_torch(matrix) else DenseCost(matrix)


def reduce_cost(
    cost: np.ndarray, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``cost - u - v`` with a 0 in each row and column and nothing below it, then u and v."""
    u = cost.min(1)
    reduced = np.subtract(cost, u[:, None], out=out)
    v = reduced.min(0)
    reduced -= v
    return reduced, u, v
