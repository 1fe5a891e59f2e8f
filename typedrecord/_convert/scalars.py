"""One value of a table as the plain value of an element. Each parser raises Fault or ValueError."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from typedrecord._base.digits import Number, Numeral
from typedrecord._base.fault import Fault, brief
from typedrecord._batches.dataframes import COMPLEX_PARTS
from typedrecord._convert.cells import Cell, number_in
from typedrecord._convert.jsonlines import parse_json
from typedrecord._types.elements import ELEMENTS

Parse = Callable[[Any], Any]

DURATIONS = TypeAdapter(timedelta)

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_BEYOND_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
# Python also takes 20240131 and any character for the T, which makes a date of many a number.
_STARTS_AS_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}($|[Tt ])|[0-9]{8}($|T)")


def mismatch(expected: str, value: Any) -> Fault:
    shown = (
        value
        if isinstance(value, Decimal)
        else brief(str(value) if isinstance(value, str) else value)
    )
    return Fault(f"expected {expected}, found {'null' if value is None else shown}")


def parse_number(value: Any) -> Number:
    if isinstance(value, str):
        # Text in JSON has no column to go by, and 1,234 is too doubtful to guess.
        marks = value.marks if isinstance(value, Cell) else "" if "," in value else "."
        if (number := number_in(value, marks)) is not None:
            return number
    elif isinstance(value, Number) and not isinstance(value, bool):
        return value
    raise mismatch("a number", value)


def parse_int(value: Any) -> int:
    number = value if type(value) is int else parse_number(value)
    if isinstance(number, int):
        return number
    if not math.isfinite(number) or number != int(number):
        raise mismatch("a whole number", value)
    # A spreadsheet shows a long number as 1.23457E+15, and saves what it shows.
    size = abs(int(number))
    if size >= 2**53 or (size >= 10**11 and "E" in str(number)):
        raise Fault(f"{number} is written as a float, and may have lost its last digits")
    return int(number)


def parse_float(value: Any) -> float:
    return as_float(parse_number(value))


def as_float(number: Number) -> float:
    exact = Decimal(number) if isinstance(number, int) else number
    if math.isinf(near := float(exact)) and near != exact:
        raise Fault(f"{exact:.6g} is too large for a float")
    return near


def parse_bool(value: Any) -> bool:
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise mismatch("true or false", value)
    return truth


def parse_complex(value: Any) -> complex:
    if isinstance(value, dict) and value.keys() == set(COMPLEX_PARTS):
        return complex(*(parse_float(value[part]) for part in COMPLEX_PARTS))
    try:
        return complex(value) if isinstance(value, str) else complex(parse_float(value))
    except ValueError:
        raise mismatch("a complex number such as (1+2j)", value) from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise mismatch("text", value)
    return str(value)


def _base64(value: Any) -> bytes:
    try:
        return base64.b64decode(_text(value).strip(), validate=True)
    except ValueError:
        raise mismatch("bytes in base64", value) from None


def _own_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _text(value).encode()


def _json(value: Any) -> str:
    def plainer(item: Any) -> Any:
        if isinstance(item, Numeral):
            return as_float(item)
        return to_jsonable_python(item, bytes_mode="base64")

    return json.dumps(parse_json(value) if isinstance(value, Cell) else value, default=plainer)


def _own_json(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _moment(text: str) -> datetime:
    if not _STARTS_AS_DATE.match(text):
        raise ValueError(text)
    return datetime.fromisoformat(text)


def _date(text: str) -> date:
    moment = _moment(text)  # Spreadsheets and pandas add a midnight.
    if moment.time() != time.min:
        raise ValueError(text)
    return moment.date()


def _time(text: str) -> time:
    if ":" not in text:
        raise ValueError(text)
    return time.fromisoformat(text if text[1] != ":" else f"0{text}")


def _duration(text: str) -> timedelta:
    if "M" in text.upper().partition("T")[0]:  # Pydantic would take any month for 30 days.
        raise ValueError(text)
    try:
        return DURATIONS.validate_python(text)
    except ValidationError:
        raise ValueError(text) from None


def _temporal(element: str, read: Callable[[str], Any], expected: str) -> Parse:
    def parse(value: Any) -> Any:
        if isinstance(value, str):
            if _BEYOND_MICROSECONDS.search(value):
                raise Fault(f"{brief(value.strip())} has nanoseconds, and microseconds are stored")
            try:
                value = read(value.strip())
            except ValueError:
                raise mismatch(expected, value) from None
        elif not isinstance(value, date | time | timedelta):
            raise mismatch(expected, value)
        return ELEMENTS[element].store(value)

    return parse


_PARSERS: dict[str, Parse] = {
    "int": parse_int,
    "uint64": parse_int,
    "bool": parse_bool,
    "float64": parse_float,
    "str": _text,
    "path": _text,
    "bytes": _base64,
    "json": _json,
    "uuid": lambda value: str(value).strip(),
    "decimal": lambda value: str(parse_number(value)),
    "datetime": _temporal("datetime", _moment, "a time such as 2024-01-31T09:30:00Z"),
    "naive_datetime": _temporal("naive_datetime", _moment, "a time such as 2024-01-31T09:30:00"),
    "date": _temporal("date", _date, "a date such as 2024-01-31"),
    "time": _temporal("time", _time, "a time of day such as 09:30:00"),
    "timedelta": _temporal("timedelta", _duration, "a duration such as PT90S or 00:01:30"),
}


def parser_for(element: str, is_typed: bool) -> Parse:
    """For any element but float32, whose rounding the caller has to report."""
    if is_typed and element in ("bytes", "json"):
        return _own_bytes if element == "bytes" else _own_json
    return _PARSERS[element]
