"""Keeps ``torch.compile`` out of code that works on concrete values."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable)


def not_compiled(function: _Function) -> _Function:
    """Run a public function as it is, also when its caller is being compiled."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" not in sys.modules:  # then nothing compiles, and loading it is slow
            return function(*args, **kwargs)
        return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)

    return call  # type: ignore[return-value]
