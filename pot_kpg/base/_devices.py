"""Where the m x n arrays of a solver are held: in NumPy, or on a device of torch.

The two libraries share most names, so code for both takes its functions from `namespace`.
"""

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._indices import slices

# Entries at a time. A processor wants them in its cache, and a GPU wants few, large calls.
_NUMPY_BLOCK, _TORCH_BLOCK, _GPU_BLOCK = 2**16, 2**17, 2**25


@dataclass(frozen=True)
class Device:
    place: Any = None  # a ``torch.device``; None is NumPy

    @property
    def xp(self) -> Any:
        return np if self.place is None else sys.modules["torch"]

    @property
    def is_gpu(self) -> bool:
        return self.place is not None and self.place.type == "cuda"

    @property
    def has_float64(self) -> bool:
        """Apple's MPS has none."""
        try:
            self.empty((0,))
        except (TypeError, RuntimeError):
            return False
        return True

    def for_float64(self) -> "Device":
        """Where this device's tensors are worked on in float64: here, or else on torch's CPU."""
        return self if self.has_float64 else Device(self.xp.device("cpu"))

    def put(self, array: Any, dtype: Any = None) -> Any:
        """An array or a tensor as one of this device, without gradient. It may share memory."""
        if self.place is None:
            return np.asarray(array, dtype)
        if is_torch(array):
            return self.move(array.detach(), dtype)
        # Torch takes neither read-only arrays nor negative strides. CUDA has read pageable memory
        # by the time the call returns, so the host need not wait for the device's queue.
        copy = self.xp.from_numpy(np.array(array))
        return copy.to(self.place, self._dtype(dtype or copy.dtype), non_blocking=self.is_gpu)

    def put_all(self, arrays: list[Any]) -> list[Any]:
        """Vectors and numbers in float64 from the host, in a single copy."""
        parts = self.put(np.hstack(arrays)).split([np.size(x) for x in arrays])
        return [part if np.ndim(x) else part[0] for x, part in zip(arrays, parts, strict=True)]

    def move(self, tensor: Any, dtype: Any = None) -> Any:
        """A tensor on this device, with its gradient. Only the side that has float64 sees it."""
        dtype = self._dtype(dtype or tensor.dtype)
        if dtype == self.xp.float64:
            return tensor.to(self.place).to(dtype)
        return tensor.to(dtype).to(self.place)

    def empty(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
        if self.place is None:
            return np.empty(shape, dtype)
        return self.xp.empty(shape, dtype=self._dtype(dtype), device=self.place)

    def zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
        return np.zeros(shape, dtype) if self.place is None else self.empty(shape, dtype).zero_()

    @property
    def block(self) -> int:
        """How many entries to work on at a time."""
        return _NUMPY_BLOCK if self.place is None else _GPU_BLOCK if self.is_gpu else _TORCH_BLOCK

    def row_blocks(self, shape: tuple[int, ...]) -> list[slice]:
        return slices(shape[0], self.block // max(shape[1], 1))

    def without_autocast(self) -> contextlib.AbstractContextManager:
        """The caller's autocast would run float32 products in half precision."""
        if self.place is None:
            return contextlib.nullcontext()
        return self.xp.autocast(self.place.type, enabled=False)

    def _dtype(self, dtype: Any) -> Any:
        return dtype if isinstance(dtype, self.xp.dtype) else getattr(self.xp, np.dtype(dtype).name)


HOST = Device()


def is_torch(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def device_of(array: Any) -> Device:
    """`HOST` for all that is no tensor of torch."""
    return Device(array.device) if is_torch(array) else HOST


def namespace(array: Any) -> Any:
    return sys.modules["torch"] if is_torch(array) else np


def fetch(array: Any) -> np.ndarray:
    """As a NumPy array. The host waits for the device."""
    return array.detach().cpu().numpy() if is_torch(array) else array


def fetch_all(arrays: list[Any]) -> list[Any]:
    """Vectors and numbers in float64 from one device, with a single wait."""
    joined = fetch(namespace(arrays[0]).hstack(arrays))
    parts = np.split(joined, np.cumsum([len(x) if x.ndim else 1 for x in arrays])[:-1])
    return [part if x.ndim else float(part[0]) for x, part in zip(arrays, parts, strict=True)]


def inner(first: Any, second: Any) -> float:
    """The sum of the products of all entries."""
    if not is_torch(first):
        return float(np.vdot(first, second))
    wide, blocks = first.new_zeros(()).double(), device_of(first).row_blocks(first.shape)
    for rows in blocks:
        wide += first[rows].double().ravel() @ second[rows].double().ravel()
    return float(wide)


def running_sums(vector: Any) -> Any:
    """``cumsum``, which CUDA refuses on floats once deterministic algorithms are asked for."""
    xp = namespace(vector)
    if not (device_of(vector).is_gpu and xp.are_deterministic_algorithms_enabled()):
        return vector.cumsum(0)
    for shift in (2**k for k in range((len(vector) - 1).bit_length())):
        vector = xp.cat([vector[:shift], vector[shift:] + vector[:-shift]])
    return vector


def log_tail_sums(logs: Any) -> Any:
    """``log(sum(exp(logs[k:])))`` for each k."""
    if is_torch(logs):
        return logs.flip(0).logcumsumexp(0).flip(0)
    return np.logaddexp.accumulate(logs[::-1])[::-1]


def solve_system(matrix: Any, vector: Any) -> Any:
    """``torch.linalg.solve`` would wait for the device, to see whether the matrix is singular."""
    if is_torch(matrix):
        return namespace(matrix).linalg.solve_ex(matrix, vector)[0]
    # Not SciPy's Cholesky: its BLAS has its own thread pool, which fights NumPy's for the cores.
    return np.linalg.solve(matrix, vector)


def add_to_diagonal(matrix: Any, number: float) -> None:
    diagonal = matrix.diagonal() if is_torch(matrix) else np.einsum("ii->i", matrix)
    diagonal += number
