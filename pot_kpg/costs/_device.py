"""A whole cost that stays on a device of torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base._devices import Device, device_of, fetch
from ._cost import Cost


@dataclass(frozen=True)
class DeviceCost(Cost):
    """`values` have no gradient. They keep the caller's dtype until arithmetic would round them."""

    values: Any

    @property
    def device(self) -> Device:
        return device_of(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def T(self) -> "DeviceCost":
        return DeviceCost(self.values.T)

    def toarray(self) -> Any:
        return self.values

    def rows(self, indices: Any) -> np.ndarray:
        return fetch(self.values[indices].double())

    def entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return fetch(self.values[self.device.put(i), self.device.put(j)].double())

    def take(self, rows: np.ndarray, columns: np.ndarray) -> "DeviceCost":
        return DeviceCost(device_submatrix(self.values, rows, columns))

    def working_matrix(self, rows: np.ndarray, columns: np.ndarray, candidates: int | None) -> Any:
        return self.take(rows, columns).values

    def affine(self, scale: float = 1.0, shift: float = 0.0) -> "DeviceCost":
        return DeviceCost((float(scale) * self.values.double()).add_(float(shift)))

    def __add__(self, other: "DeviceCost") -> "DeviceCost":
        return DeviceCost(self.values.double() + other.values)

    def over_maximum(self, passes: Any = None) -> "DeviceCost":
        return self.affine(1 / (max(map(abs, self.finite_range())) or 1))

    def finite_range(self) -> tuple[float, float]:
        low, high = map(float, self.values.aminmax())
        if high == np.inf:
            high = float(self.values.nan_to_num(posinf=low).max())
        return low, high

    def forbids_pairs(self) -> bool:
        return bool(self.values.max() == np.inf)


def device_submatrix(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
    device = device_of(matrix)
    i, j, block = device.put(rows), device.put(columns), matrix.new_empty((len(rows), len(columns)))
    for part in device.row_blocks((len(rows), matrix.shape[1])):
        lines = matrix.index_select(0, i[part])
        device.xp.gather(lines, 1, j.expand(len(lines), -1), out=block[part])
    return block
