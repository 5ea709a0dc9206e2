"""The border between the caller's arrays and the float64 NumPy arrays that the solvers use."""

import functools
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from ot.backend import NumpyBackend, get_backend

from ._devices import device_of, is_torch

Array: TypeAlias = Any  # of any POT backend; as an argument, also a list or a DataFrame
NUMPY = NumpyBackend()
_CAST_ROUNDING = {16: 8e-3, 32: 2e-7}  # relative; the first is that of bfloat16
_Function = TypeVar("_Function", bound=Callable)


class StandIn:
    """What the package asks of a POT backend. Most of it has the same name in the library."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    @classmethod
    def of(cls, array: Any) -> "StandIn | None":
        if is_torch(array):
            return cls("torch")
        jax = sys.modules.get("jax")
        return cls("jax") if jax and isinstance(array, jax.Array) else None

    def __getattr__(self, function: str) -> Any:
        library = sys.modules["torch" if self.__name__ == "torch" else "jax.numpy"]
        return getattr(library, {"min": "amin", "max": "amax"}.get(function, function))

    def detach(self, array: Any) -> Any:
        return array.detach() if is_torch(array) else sys.modules["jax"].lax.stop_gradient(array)

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.detach().cpu().numpy() if is_torch(array) else np.array(array)

    def from_numpy(self, array: np.ndarray, type_as: Any = None) -> Any:
        if type_as is None:
            return self.asarray(array)
        if is_torch(type_as):
            return self.as_tensor(array, dtype=type_as.dtype, device=type_as.device)
        device = next(iter(type_as.devices()))
        return sys.modules["jax"].device_put(self.asarray(array, type_as.dtype), device)

    def zeros(self, shape: tuple[int, ...], type_as: Any) -> Any:
        return self.from_numpy(np.zeros(shape), type_as)

    def ones(self, shape: tuple[int, ...], type_as: Any) -> Any:
        return self.from_numpy(np.ones(shape), type_as)


def backend_of(array: Array) -> Any:
    """The POT backend of an array. Whatever is no tensor counts as NumPy."""
    if array is None or isinstance(array, np.ndarray | list | tuple | float | int):
        return NUMPY
    try:
        backend = get_backend(array)
    except ValueError:
        return StandIn.of(array) or NUMPY
    return NUMPY if backend.__name__ == "numpy" else backend


def is_tensor(array: Array) -> bool:
    return backend_of(array) is not NUMPY


def is_unknown_to_pot(array: Array) -> bool:
    """Whether the array is a tensor that POT's own functions do not take."""
    return isinstance(backend_of(array), StandIn)


def float_bits(array: Array) -> int:
    """The width of an array's floats; 64 for all that holds none. Of a frame, the widest."""
    if hasattr(array, "dtype"):
        return _bits(array.dtype)
    return max(map(_bits, getattr(array, "dtypes", ())), default=64)


def _bits(dtype: Any) -> int:
    if isinstance(dtype, np.dtype) and dtype.kind == "f":  # its name is slow to get
        return min(8 * dtype.itemsize, 64)
    return next((bits for bits in (16, 32) if f"float{bits}" in str(dtype).lower()), 64)


def is_traced(array: Array) -> bool:
    """Whether a derivative is being recorded for the array."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        tangent = torch.autograd.forward_ad.unpack_dual(array).tangent
        return array.requires_grad or tangent is not None
    return bool(jax and isinstance(array, jax.core.Tracer))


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
        """The widest dtype of `typed`, on the device of the first tensor among all arguments.

        A device without float64 gets float32.
        """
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
        if dtype == np.float64 and not device_of(tensors[0]).has_float64:
            dtype = np.float32
        empty = nx.zeros((0,), type_as=nx.detach(tensors[0]))
        return cls(nx, cast(empty, widest.dtype if keeps_dtype else dtype))

    def widened(self) -> "Output":
        """The same backend in float64, for intermediate results; on the same device if it can."""
        if is_torch(self.like):
            return Output(self.nx, device_of(self.like).for_float64().empty((0,)))
        return Output(self.nx, cast(self.like, np.float64))

    def send(self, array: Array) -> Array:
        """Convert an array or a number. A tensor keeps its gradient, from whatever device."""
        if is_torch(array):
            return device_of(self.like).move(array, self.like.dtype)
        if is_tensor(array):
            if self.nx.__name__ == "jax":
                array = sys.modules["jax"].device_put(array, next(iter(self.like.devices())))
            return cast(array, self.like.dtype)
        with np.errstate(over="ignore"):  # `cast_error` reports it
            if self.nx is NUMPY:
                return np.asarray(array, self.like.dtype)[()]
            return self.nx.from_numpy(np.array(array, np.float64), type_as=self.like)

    def cast_error(self, array: Array) -> float:
        """The L1 share of a float64 array that `send` loses, or 0 if that is plain rounding."""
        size = math.prod(np.shape(array))
        if float_bits(self.like) == 64 or not size:
            return 0.0
        info = np.finfo(f"float{float_bits(self.like)}")
        array = array if is_torch(array) else np.asarray(array)
        largest = max(float(array.max()), -float(array.min()))
        if size * float(info.tiny / info.eps) < largest < float(info.max):
            return 0.0  # it would not matter if all that is subnormal became 0
        if is_torch(array):
            sent = array.to(self.like.dtype)
        else:
            sent = self.nx.to_numpy(cast(self.send(array), np.float32))
        error = float(abs(sent - array).sum()) / (float(abs(array).sum()) or 1)
        return error if error > _CAST_ROUNDING[float_bits(self.like)] else 0.0


ON_HOST = Output(NUMPY, np.zeros(0))


def not_compiled(function: _Function) -> _Function:
    """Run a public function as it is, also when its caller is being compiled."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:  # then nothing compiles, and loading it is slow
            return function(*args, **kwargs)
        return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)

    return call  # type: ignore[return-value]
