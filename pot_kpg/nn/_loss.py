"""A module whose settings are checked whenever they are set."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch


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
