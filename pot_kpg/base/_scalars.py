"""Readers of numbers and options. An error says what came, and what was expected."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ._arrays import to_host
from ._backends import is_traced


def read_number(name: str, value: Any, expected: str, accepts: Callable[[float], bool]) -> float:
    if is_traced(value):
        raise ValueError(
            f"{name} asks for a gradient, but it is a setting and gets none. Pass float({name})."
        )
    try:
        host = to_host(name, value)
    except ValueError:
        host = np.empty(0)
    if host.ndim or host.dtype == bool or not accepts(float(host)):
        raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return float(host)


def read_fraction(name: str, value: Any) -> float:
    return read_number(name, value, "a number in [0, 1]", lambda x: 0 <= x <= 1)


def read_nonnegative(name: str, value: Any) -> float:
    return read_number(name, value, "a finite number >= 0", lambda x: 0 <= x < math.inf)


def read_positive(name: str, value: Any) -> float:
    return read_number(name, value, "a finite number above 0", lambda x: 0 < x < math.inf)


def read_threshold(value: Any) -> float:
    return read_number("threshold", value, "a cosine in [-1, 1]", lambda x: -1 <= x <= 1)


def read_count(name: str, value: Any) -> int:
    return int(read_number(name, value, "a whole number >= 1", lambda x: x >= 1 and x % 1 == 0))


def read_choice(name: str, value: Any, choices: Collection[str], context: str = "") -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}{context}, got {value!r}.")
    return value.lower()


def read_sides(name: str, value: Any) -> tuple[Any, Any]:
    """One setting for both domains, or a (source, target) pair."""
    if not isinstance(value, tuple | list) and not getattr(value, "ndim", 0):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a (source, target) pair, got {value!r}.")
    return value[0], value[1]
