"""What the losses share: checks of their settings and tensors, and their precision."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..base._devices import Device


class Loss(torch.nn.Module):
    """Settings are plain values. One that asks for a gradient is refused, as it would get none."""

    _readers: ClassVar[dict[str, Callable[[str, Any], Any]]]

    def __setattr__(self, name: str, value: Any) -> None:
        read = self._readers.get(name)
        super().__setattr__(name, value if read is None else read(name, value))

    def extra_repr(self) -> str:
        """The settings, for ``print(loss)``.

        Returns
        -------
        str
            Those that are not None, as keyword arguments.
        """
        values = {name: getattr(self, name) for name in self._readers}
        return ", ".join(f"{name}={value!r}" for name, value in values.items() if value is not None)


def optional(read: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    return lambda name, value: None if value is None else read(name, value)


def check_tensor(name: str, value: Any, **axes: int | None) -> None:
    """`axes` names each axis, with its size where that is known."""
    shape = tuple(value.shape) if isinstance(value, Tensor) else None
    sizes = axes.values()
    if (
        shape is None
        or len(shape) != len(axes)
        or any(got == 0 or size not in (None, got) for got, size in zip(shape, sizes, strict=True))
    ):
        wanted = ", ".join(
            axis if size is None else f"{axis}={size}" for axis, size in axes.items()
        )
        got = type(value).__name__ if shape is None else f"shape {shape}"
        raise ValueError(f"{name} must be a non-empty tensor of shape ({wanted}), got {got}.")


def widen(*tensors: Tensor) -> list[Tensor]:
    """On the first one's device, in their widest dtype that it has.

    That is at least float32: scalings overflow half precision.
    """
    dtype = functools.reduce(torch.promote_types, [t.dtype for t in tensors], torch.float32)
    if all(tensor.device == tensors[0].device for tensor in tensors):
        return [tensor.to(dtype) for tensor in tensors]
    device = Device(tensors[0].device)
    return [device.move(t, dtype if device.has_float64 else torch.float32) for t in tensors]


def full_precision(tensor: Tensor) -> AbstractContextManager:
    """Suspend autocast on the tensor's device."""
    kind = tensor.device.type
    # The compiler of torch 2.4 cannot trace the question, so the usual devices go without it.
    available = kind in ("cpu", "cuda") or torch.amp.is_autocast_available(kind)
    return torch.autocast(kind, enabled=False) if available else nullcontext()
