"""Checks on the arguments that readers and writers share."""

from __future__ import annotations

import operator
import sys
from typing import Any


def positive(name: str, value: Any) -> int:
    """Raises TypeError unless the option is an integer, and ValueError unless it is above 0."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    if value < 1:
        raise ValueError(f"{name} is {value!r}; it must be at least 1")
    return min(operator.index(value), sys.maxsize)
