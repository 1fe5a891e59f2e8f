"""Floats as people write them: how to print a float32, and whether rounding would show."""

from __future__ import annotations

import math
from decimal import Decimal

import numpy as np

from typedrecord._wire.numbers import to_float32

Number = int | float | Decimal


class Numeral(Decimal):
    """A float that is still as some file spelled it, with every digit."""


def shortest_float32(value: float) -> float:
    """1.15 for the float32 1.149999976158142. It rounds back to the same float32."""
    if 2**24 <= abs(value) < 1e16:  # Whole digits are all printed, so let them be the true ones.
        return value
    short = float(str(np.float32(value)))
    return short if abs(short) < 3e38 and to_float32(short) == value else value


def as_written(value: float) -> float:
    """For a float that may or may not have been stored as a float32."""
    return shortest_float32(value) if abs(value) < 3e38 and to_float32(value) == value else value


def fits_float32(number: Number) -> bool:
    """Whether it prints the same after rounding, as 0.1 does and 16777217 does not.

    A `float` has no digits of its own, so it must be kept exactly.
    """
    if type(number) is Numeral and len(text := str(number)) <= 7 and "E" not in text:
        return True  # Six digits always survive.
    try:
        rounded = to_float32(float(number))
    except (OverflowError, ValueError):
        return False
    if isinstance(number, float) or math.isnan(rounded):
        return rounded == number or math.isnan(rounded)
    return Decimal(repr(shortest_float32(rounded))) == number


def fits_float64(number: Number) -> bool:
    try:
        return isinstance(number, float) or _looks_the_same(number, float(number))
    except OverflowError:
        return False


def _looks_the_same(number: Number, rounded: float) -> bool:
    written = Decimal(repr(number) if isinstance(number, float) else number)
    if not written.is_finite():
        return True
    if not math.isfinite(rounded):
        return False
    if written == Decimal(repr(rounded)) and not isinstance(number, int):
        return True
    whole, _, fraction = str(written).lstrip("-").partition("E")[0].partition(".")
    digits = len((whole + fraction.rstrip("0")).lstrip("0"))
    return written == Decimal(f"{rounded:.{max(digits - 1, 0)}e}")
