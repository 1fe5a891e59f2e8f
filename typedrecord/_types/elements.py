"""The scalar types: how each is checked, made plain, and put on the wire."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import NaiveDatetime

from typedrecord._base.fault import Fault, brief, unexpected
from typedrecord._base.numbers import INT64_MAX, to_float32, to_int64, to_uint64
from typedrecord._types.aliases import Float32, Float64, UInt64
from typedrecord._wire.slots import Kind

Convert = Callable[[Any], Any]

_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_DAY = timedelta(days=1) // _MICROSECOND
_INSTANTS = (
    (datetime.min - _NAIVE_EPOCH) // _MICROSECOND,
    (datetime.max - _NAIVE_EPOCH) // _MICROSECOND,
)
_DAYS = ((date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days)
_FLOAT64 = struct.Struct("<d")


@dataclass(frozen=True)
class Element:
    """`store` checks an object and makes it plain, and `load` undoes that. `to_wire` and
    `from_wire` go between plain and a value of the wire kind. None means no change."""

    annotation: Any
    kind: Kind
    dtype: str  # Of its column in a batch.
    store: Convert
    load: Convert | None = None
    to_wire: Convert | None = None
    from_wire: Convert | None = None
    text: bool = False
    span: tuple[int, int] | None = None  # The plain values that `load` can take.


def _checked(value: Any, accepted: Any, name: str) -> Any:
    if not isinstance(value, accepted):
        raise unexpected(name, value)
    return value


def _store_int(value: Any) -> int:
    return to_int64(int(_checked(value, (int, np.integer), "int")))


def _store_uint64(value: Any) -> int:
    return to_uint64(int(_checked(value, (int, np.integer), "int")))


def _store_bool(value: Any) -> bool:
    return bool(_checked(value, (bool, np.bool_), "bool"))


def _bool_from_wire(value: int) -> bool:
    if value not in (0, 1):
        raise Fault(f"{value} is not a bool, which is stored as 0 or 1")
    return value == 1


def _store_float(value: Any) -> float:
    return to_float32(_checked(value, (float, int, np.floating, np.integer), "float"))


class Unrounded(Fault):
    pass


def _store_float32(value: Any) -> float:
    if (rounded := _store_float(value)) != value and value == value:
        raise Unrounded(
            f"{brief(value)} would read back as {rounded!r}. A Float32 is rounded when it is "
            "validated: build the model again, or use validate_assignment=True"
        )
    return rounded


def _store_float64(value: Any) -> float:
    _checked(value, (float, int, np.floating, np.integer), "float")
    if not isinstance(value, float | np.floating) and (
        abs(value) > 2**1023 or float(value) != int(value)
    ):
        raise Fault(f"{brief(value)} would lose digits as a float64")
    return float(value)


def _float64_from_wire(value: bytes) -> Any:
    if len(value) != 8:
        raise Fault(f"a Float64 is 8 bytes, found {len(value)}")
    return _FLOAT64.unpack(value)[0]


def _store_str(value: Any) -> str:
    if not _checked(value, str, "str").isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise Fault(f"{brief(value)} has a lone surrogate at index {error.start}") from None
    return str.__str__(value)


def _store_bytes(value: Any) -> bytes:
    return bytes(_checked(value, (bytes, bytearray), "bytes"))


def _microseconds(delta: timedelta, value: Any) -> int:
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # From pandas.
        raise Fault(f"{value} has nanoseconds, and microseconds are stored")
    return delta // _MICROSECOND


def _store_datetime(value: Any) -> int:
    if _checked(value, datetime, "datetime").utcoffset() is None:
        raise Fault(f"{value} has no time zone: give it one, or declare pydantic.NaiveDatetime")
    instant = _microseconds(value - _EPOCH, value)
    if not _INSTANTS[0] <= instant <= _INSTANTS[1]:
        raise Fault(f"{value} is outside the years 1 to 9999 in UTC")
    return instant


def _store_naive_datetime(value: Any) -> int:
    if _checked(value, datetime, "datetime").utcoffset() is not None:
        raise Fault(f"{value} has a time zone, and the field is a NaiveDatetime")
    return _microseconds(value - _NAIVE_EPOCH, value)


def _store_date(value: Any) -> int:
    if isinstance(value, datetime) or not isinstance(value, date):
        raise unexpected("date", value)
    return (value - _EPOCH.date()).days


def _store_time(value: Any) -> int:
    if _checked(value, time, "time").tzinfo is not None:
        raise Fault(f"{value} has a time zone, which a stored time cannot keep: use a datetime")
    return (datetime.combine(_EPOCH.date(), value) - _NAIVE_EPOCH) // _MICROSECOND


def _store_timedelta(value: Any) -> int:
    count = _microseconds(_checked(value, timedelta, "timedelta"), value)
    if abs(count) > INT64_MAX:
        raise Fault(f"{value} is more microseconds than int64 holds")
    return count


def _temporal(
    annotation: Any, dtype: str, store: Convert, load: Convert, span: tuple[int, int], noun: str
) -> Element:
    def load_in_span(plain: int) -> Any:
        if not span[0] <= plain <= span[1]:
            raise Fault(f"{plain} is out of range for {noun}")
        return load(plain)

    return Element(annotation, "int64", dtype, store, load_in_span, span=span)


def _textual(annotation: type, accepted: type) -> Element:
    def store(value: Any) -> str:
        return _store_str(str(_checked(value, accepted, annotation.__name__)))

    def load(text: str) -> Any:
        try:
            return annotation(text)
        except (ValueError, ArithmeticError):
            raise Fault(f"{brief(text)} is not a {annotation.__name__}") from None

    return Element(annotation, "bytes", "object", store, load, text=True)


ELEMENTS: dict[str, Element] = {
    "int": Element(int, "int64", "int64", _store_int),
    "uint64": Element(
        UInt64,
        "int64",
        "uint64",
        _store_uint64,
        to_wire=lambda value: value - 2**64 if value > INT64_MAX else value,
        from_wire=lambda value: value % 2**64,
    ),
    "bool": Element(bool, "int64", "bool", _store_bool, to_wire=int, from_wire=_bool_from_wire),
    "float": Element(float, "float", "float32", _store_float),
    "float32": Element(Float32, "float", "float32", _store_float32),
    "float64": Element(
        Float64,
        "bytes",
        "float64",
        _store_float64,
        to_wire=_FLOAT64.pack,
        from_wire=_float64_from_wire,
    ),
    "str": Element(str, "bytes", "object", _store_str, text=True),
    "json": Element(str, "bytes", "object", _store_str, text=True),
    "bytes": Element(bytes, "bytes", "object", _store_bytes),
    "uuid": _textual(UUID, UUID),
    "decimal": _textual(Decimal, Decimal),
    "path": _textual(Path, PurePath),
    "datetime": _temporal(
        datetime,
        "datetime64[us]",
        _store_datetime,
        lambda plain: _EPOCH + plain * _MICROSECOND,
        _INSTANTS,
        "a datetime, in microseconds since 1970",
    ),
    "naive_datetime": _temporal(
        NaiveDatetime,
        "datetime64[us]",
        _store_naive_datetime,
        lambda plain: _NAIVE_EPOCH + plain * _MICROSECOND,
        _INSTANTS,
        "a datetime, in microseconds since 1970",
    ),
    "date": _temporal(
        date,
        "datetime64[D]",
        _store_date,
        lambda plain: _EPOCH.date() + timedelta(days=plain),
        _DAYS,
        "a date, in days since 1970",
    ),
    "time": _temporal(
        time,
        "timedelta64[us]",
        _store_time,
        lambda plain: (_NAIVE_EPOCH + plain * _MICROSECOND).time(),
        (0, _DAY - 1),
        "a time, in microseconds since midnight",
    ),
    # The lowest int64 is NumPy's NaT, so a batch could not hold it.
    "timedelta": _temporal(
        timedelta,
        "timedelta64[us]",
        _store_timedelta,
        lambda plain: plain * _MICROSECOND,
        (-INT64_MAX, INT64_MAX),
        "a timedelta, in microseconds",
    ),
}
