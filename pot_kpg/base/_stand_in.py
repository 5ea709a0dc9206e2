"""A backend for the arrays of torch or JAX, where POT has not loaded its own.

POT leaves one out, without a word, if its library is too old or ``POT_BACKEND_DISABLE_*`` is set.
"""

import sys
from typing import Any

import numpy as np

from ._devices import is_torch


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
