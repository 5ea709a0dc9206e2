"""The border between the caller's arrays and the float64 NumPy arrays that the engines use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from ot.backend import NumpyBackend, get_backend

Array: TypeAlias = Any  # of any POT backend; as an argument, also a list or a DataFrame
NUMPY = NumpyBackend()


def backend_of(array: Array) -> Any:
    """The POT backend of an array. Whatever is no tensor counts as NumPy."""
    if array is None or isinstance(array, np.ndarray | list | tuple | float | int):
        return NUMPY
    try:
        backend = get_backend(array)
    except ValueError:
        return NUMPY
    return NUMPY if backend.__name__ == "numpy" else backend


def is_tensor(array: Array) -> bool:
    return backend_of(array) is not NUMPY


def float_bits(array: Array) -> int:
    """The width of an array's floats; 64 for all that holds none."""
    if is_tensor(array):
        name = str(array.dtype)
    elif hasattr(array, "dtypes") and not hasattr(array, "dtype"):  # a DataFrame
        return max(map(float_bits, (column for _, column in array.items())), default=64)
    else:
        name = str(getattr(array, "dtype", ""))
    return next((bits for bits in (16, 32) if f"float{bits}" in name.lower()), 64)


def to_host(name: str, array: Array) -> np.ndarray:
    """A NumPy array of booleans, integers or floats. It may share the caller's memory."""
    if scipy.sparse.issparse(array):
        return array.toarray()
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries, whose meaning is unclear. Fill them first.")
    backend = backend_of(array)
    if backend is not NUMPY:
        array = backend.detach(backend.todense(array) if backend.issparse(array) else array)
        if float_bits(array) == 16:  # NumPy has no bfloat16
            array = cast(array, np.float32)
        array = backend.to_numpy(array)
    try:
        host = np.asarray(array)
        if host.dtype == object and array is not None:
            host = np.array(host.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if host.dtype.kind not in "biuf":
        got = "None" if array is None else f"{type(array).__name__} with entries of {host.dtype}"
        raise ValueError(f"{name} must hold real numbers and no missing values, got {got}.")
    return host


def cast(array: Array, dtype: Any) -> Array:
    """Change the dtype, keeping device and gradient. JAX gives float64 only in its 64-bit mode."""
    backend = backend_of(array)
    if dtype in (np.float16, np.float32, np.float64):
        dtype = backend.from_numpy(np.zeros(0, dtype)).dtype
    return array.to(dtype) if backend.__name__ == "torch" else array.astype(dtype, copy=False)


@dataclass(frozen=True)
class Output:
    """The backend, device and dtype in which results go back."""

    nx: Any
    like: Array

    @classmethod
    def of(cls, typed: Iterable[Array], others: Iterable[Array] = ()) -> "Output":
        """The widest dtype of `typed`, on the device of the first tensor among all arguments."""
        typed = [array for array in typed if array is not None]
        tensors = [array for array in (*typed, *others) if is_tensor(array)]
        widest = max(typed, key=float_bits)
        dtype = {16: np.float16, 32: np.float32, 64: np.float64}[float_bits(widest)]
        if not tensors:
            return cls(NUMPY, np.zeros(0, dtype))
        names = sorted({backend_of(tensor).__name__ for tensor in tensors})
        if len(names) > 1:
            raise ValueError(f"The arguments mix {' and '.join(names)} arrays. Use one backend.")
        nx = backend_of(tensors[0])
        keeps_dtype = is_tensor(widest) and float_bits(widest) < 64
        empty = nx.zeros((0,), type_as=nx.detach(tensors[0]))
        return cls(nx, cast(empty, widest.dtype if keeps_dtype else dtype))

    def widened(self) -> "Output":
        """The same backend and device in float64, for intermediate results."""
        return Output(self.nx, cast(self.like, np.float64))

    def send(self, array: Array) -> Array:
        """Convert an array or a number. A tensor keeps its gradient."""
        if is_tensor(array):
            return cast(array, self.like.dtype)
        if self.nx is NUMPY:
            return np.asarray(array, self.like.dtype)[()]
        return self.nx.from_numpy(np.array(array, np.float64), type_as=self.like)

    def attach(self, value: float, gradients: Iterable[tuple[Array, np.ndarray]]) -> Array:
        """`value` as a scalar with the given gradient in each tensor.

        POT's ``set_gradients`` is not used, because on JAX it halves the gradients.
        """
        nx, result = self.nx, self.send(value)
        largest = float(np.finfo(f"float{float_bits(self.like)}").max)  # 0 * inf would be NaN
        for tensor, gradient in gradients:
            if is_tensor(tensor) and np.size(gradient) == np.prod(tensor.shape):
                finite = nx.where(nx.isfinite(tensor), tensor, nx.zeros((), type_as=self.like))
                nothing = self.send(finite - nx.detach(finite))
                result = result + nx.sum(nothing * self.send(np.clip(gradient, -largest, largest)))
        return result
