"""Integers, bools and floats."""

import json
import math
import operator
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from typedrecord._faults import Fault, brief
from typedrecord._types import aliases
from typedrecord._types.elements.element import BOUNDS, NUMERIC, Element, Require, instance
from typedrecord._wire import numbers as wire
from typedrecord._wire.examples.slots import Kind

_INTEGERS = (int, np.integer)
_REALS = (float, int, np.floating, np.integer)
_WIDER_INTEGERS = (
    "UInt64 holds up to 2**64 - 1, and Via(str, pack=str, unpack=int) any integer. Put either in "
    "the annotation, or in codec_for's overrides."
)
_DOUBLE = struct.Struct("<d")


class Ordered(Element):
    """An element whose plain values NumPy can compare with bounds."""

    def check_column(self, values: Any, limits: Mapping[str, Any], require: Require) -> None:
        if not limits.get("allow_inf_nan", True):
            require(np.isfinite(values))
        bounds = [name for name in BOUNDS if name in limits]
        if not bounds or wire.all_between(values, *self.range_inside(limits)):
            return
        # In float64, or NumPy would round the bound as well.
        exact = values.astype(np.float64) if values.dtype == np.float32 else values
        for name in bounds:
            require(getattr(operator, name)(exact, limits[name]))

    def range_inside(self, limits: Mapping[str, Any]) -> tuple[Any, Any]:
        """An inclusive range whose values all pass the bounds."""
        low, high = self.span or (-math.inf, math.inf)
        low, high = limits.get("ge", low), limits.get("le", high)
        if "gt" in limits:
            low = max(low, _just_past(limits["gt"], 1))
        if "lt" in limits:
            high = min(high, _just_past(limits["lt"], -1))
        return low, high


def _just_past(bound: float, step: int) -> float:
    if isinstance(bound, int):
        return bound + step
    # Nothing lies past infinity, and nothing passes a NaN.
    return math.nextafter(bound, step * math.inf) if step * bound < math.inf else math.nan


class Int(Ordered):
    name, python_type, kind, dtype = "int", int, "int64", "int64"
    constraints, span, as_is, notation = NUMERIC, (wire.INT64_MIN, wire.INT64_MAX), True, "whole"

    def store(self, value: Any) -> int:
        try:
            return wire.to_int64(int(instance(value, _INTEGERS, "int")))
        except ValueError as error:
            raise Fault(str(error)).advising(_WIDER_INTEGERS) from None

    def store_bound(self, bound: Any) -> Any:
        if bound % 1 == 0:
            return int(bound)
        return (
            None if self.annotation is int else float(bound)
        )  # Pydantic's own int takes no other.


class UInt64(Int):
    name, annotation, dtype = "uint64", aliases.UInt64, "uint64"
    span, as_is, is_cast = (0, wire.UINT64_MAX), False, True

    def store(self, value: Any) -> int:
        return wire.to_uint64(int(instance(value, _INTEGERS, "int")))

    def to_wire(self, plain: int) -> int:
        return plain - 2**64 if plain > wire.INT64_MAX else plain

    def from_wire(self, value: int) -> int:
        return value % 2**64

    def column_from_wire(self, values: Any, require: Require) -> Any:
        return values.view(np.uint64)

    def column_to_wire(self, values: Any) -> Any:
        return values.view(np.int64)


class Bool(Ordered):
    name, python_type, kind, dtype, notation = "bool", bool, "int64", "bool", "truth"
    is_cast = True

    def store(self, value: Any) -> bool:
        return bool(instance(value, (bool, np.bool_), "bool"))

    def to_wire(self, plain: bool) -> int:
        return int(plain)

    def from_wire(self, value: int) -> bool:
        if value not in (0, 1):
            cause = f"{value} is not a bool, which is stored as 0 or 1"
            raise Fault(cause, rule="bool_parsing", input=value)
        return value == 1

    def column_from_wire(self, values: Any, require: Require) -> Any:
        require((values >= 0) & (values <= 1))
        return values.astype(bool)

    def column_to_wire(self, values: Any) -> Any:
        return values.astype(np.int64)


def _as_double(value: Any) -> float:
    if isinstance(instance(value, _REALS, "float"), _INTEGERS):
        is_changed = abs(value) > 2**1023 or float(value) != int(value)
    else:  # A long double has more digits, and a wider range.
        is_changed = type(value) is np.longdouble and float(value) != value and value == value
    if is_changed:
        raise Fault(f"{brief(value)} would lose digits as a float64")
    return float(value)


def spell_float(value: float) -> float | str:
    """JSON has no NaN or infinity, so those become text."""
    return value if math.isfinite(value) else json.dumps(value)


class Float(Ordered):
    """A bare `float`: a float32 for other readers, and a companion for the digits that it lacks."""

    name, python_type, dtype, meaning = "float", float, "float64", "float32"
    kind: Kind = "float"
    has_companion = True
    constraints, as_is, notation = (*NUMERIC, "allow_inf_nan"), True, "number"

    def store(self, value: Any) -> float:
        wire.to_float32(instance(value, _REALS, "float"))  # It refuses what would overflow.
        return _as_double(value)

    def store_bound(self, bound: Any) -> Any:
        return float(bound)

    def spell(self, plain: float) -> float | str:
        return spell_float(plain)


class Unrounded(Fault):
    """A Float32 field holds a value that validation has not rounded."""


class Float32(Float):
    name, annotation, dtype, exact = "float32", aliases.Float32, "float32", True
    has_companion = False

    def store(self, value: Any) -> float:
        rounded = wire.to_float32(instance(value, _REALS, "float"))
        if rounded != value and value == value:
            raise Unrounded(
                f"{brief(value)} would read back as {rounded!r}. A Float32 is rounded when it is "
                "validated: build the model again, or use validate_assignment=True"
            )
        return rounded

    def spell(self, plain: float) -> float | str:
        return spell_float(wire.shortest_float32(plain))


class Float64(Float):
    name, annotation, kind, has_companion = "float64", aliases.Float64, "bytes", False
    meaning, width, as_is, is_cast = "float64", 8, False, True
    store = staticmethod(_as_double)

    def to_wire(self, plain: float) -> bytes:
        return _DOUBLE.pack(plain)

    def from_wire(self, value: bytes) -> Any:
        if len(value) != 8:
            raise Fault(f"a Float64 is 8 bytes, found {len(value)}")
        return _DOUBLE.unpack(value)[0]

    def column_from_wire(self, values: Any, require: Require) -> Any:
        return values.view("<f8")

    def column_to_wire(self, values: Any) -> Any:
        return np.ascontiguousarray(values, "<f8").view(np.uint8)
