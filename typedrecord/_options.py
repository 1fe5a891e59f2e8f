"""Checks on the arguments that readers and writers share."""

import operator
import sys
from typing import Any

MAX_RECORD_BYTES = 1 << 30


def positive(name: str, value: Any) -> int:
    """Raises TypeError unless the option is an integer, and ValueError unless it is above 0."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    if value < 1:
        raise ValueError(f"{name} is {value!r}; it must be at least 1")
    return min(operator.index(value), sys.maxsize)


def index_and_count(name: str, value: Any) -> tuple[int, int]:
    """Raises TypeError unless the option is two integers, and ValueError unless they fit."""
    try:
        index, count = map(operator.index, value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}; it must be two integers, (index, count)") from None
    if not 0 <= index < count:
        raise ValueError(f"{name} is {value!r}; in (index, count), 0 <= index < count must hold")
    return index, count
