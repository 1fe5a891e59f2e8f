"""One value of a table as the plain value of a leaf. Each parser raises Fault or ValueError."""

import base64
import json
import math
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from typedrecord._batches.columns import COMPLEX_PARTS
from typedrecord._faults import Fault, brief, each
from typedrecord._schema import nodes
from typedrecord._tables import dates
from typedrecord._tables.jsonlines import parse_json
from typedrecord._types.elements import Element
from typedrecord._types.elements.times import Timedelta
from typedrecord._types.markers import fit_shape
from typedrecord._wire.numbers import Number, Numeral, fits_float64, to_array

Parse = Callable[[Any], Any]

NOT_AVAILABLE = frozenset(("na", "n/a", "#n/a", "<na>", "null", "none", "nat", "\\n", "-", "?"))
NON_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
# Postcodes, account numbers, telephone numbers, and part numbers such as 12E3.
CODE = re.compile(r"\s*(-?0[0-9]|\+[0-9]{7,}\s*$|[0-9]{2,}E[0-9])")

_SIMPLE = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
_TYPOGRAPHIC = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-____")
_FULL_WIDTH = re.compile("[\uff0b-\uff19]")
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"(?P<whole>[+-]?(?:[1-9][0-9]{{0,2}}(?P<group>[{group}_'])[0-9]{{3}}"
        rf"(?:(?P=group)[0-9]{{3}})*|[0-9]+|(?=[{mark}][0-9])))"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][+-]?[0-9]{{1,4}})?"
    )
    for mark, group in ((".", ","), (",", "."))
}
_DURATION = Timedelta()
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}


class Cell(str):
    """From a CSV file: text that may stand for a number, a truth value, JSON or nothing."""

    marks = "."  # What its column may use as the decimal mark.


class CommaCell(Cell):
    marks = ","


class UndecidedCell(Cell):
    marks = ".,"


class FlatTensor(list[Any]):
    """A tensor that a table holds flat. A list field takes it so, and an array field in shape."""

    shape: list[int]
    axes: list[int] | None


def number_in(text: str, marks: str) -> int | Numeral | None:
    """None if it is not a number. Raises Fault if each mark gives another."""
    if marks == "." and (simple := _SIMPLE.fullmatch(text)):
        return Numeral(text) if simple[1] else int(text)
    found = list(readings(text, marks).values())
    if len(found) > 1 and str(found[0]) != str(found[1]):
        cause = f"{brief(text)} could be {found[0]} or {found[1]}"
        remedy = "say which with --decimal point or --decimal comma"
        raise Fault(f"{cause}: {remedy}", rule="decimal_mark")
    return found[0] if found else None


def readings(text: str, marks: str) -> dict[str, int | Numeral]:
    """The number that the text spells under each decimal mark that fits it."""
    text = text.strip()
    if NON_FINITE.fullmatch(text):
        return dict.fromkeys(marks, Numeral(float(text)))
    if "_" in text or len(text) > 400:
        return {}
    if not text.isascii():
        text = _FULL_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        text = text.translate(_TYPOGRAPHIC)
    found: dict[str, int | Numeral] = {}
    for mark in marks:
        if match := _NUMBER_BY_MARK[mark].fullmatch(text):
            whole = match["whole"].replace(match["group"] or "_", "")
            if match["fraction"] is None and match["exponent"] is None:
                found[mark] = int(whole)
            else:
                found[mark] = Numeral(f"{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    return found


def mismatch(expected: str, value: Any, rule: str) -> Fault:
    plain = str(value) if isinstance(value, str) else value
    shown = value if isinstance(value, Decimal) else brief(plain)
    return Fault(f"expected {expected}, found {'null' if value is None else shown}", rule=rule)


def parser_for(node: nodes.Scalar, is_typed: bool, column: dates.DateColumn) -> Parse:
    """A table that `is_typed` holds bytes as they are, and the others spell them."""
    element, choices = node.stored_as, node.choices
    match element.notation:
        case "word" if element.python_type in (date, datetime):
            return partial(_moment, element, column)
        case "word" if element.python_type is time:
            return lambda value: _word(element, dates.time_of_day(value) or value)
        case "word":
            return partial(_word, element)
        case "whole":
            return parse_int
        case "number" if element.text:
            return lambda value: str(parse_number(value, "decimal_parsing"))
        case "number":
            return parse_float
        case "truth":
            return parse_bool
        case "text" if choices:
            return lambda value: _text(value) if value in choices else _text(value).strip()
        case "text":
            return _text
        case "bytes" if is_typed:
            return lambda value: value if isinstance(value, bytes) else _text(value).encode()
        case "bytes":
            return _base64
        case "json":
            return as_json


def parse_array(node: nodes.Tensor, value: Any) -> NDArray[Any]:
    dtype = np.dtype(node.dtype)
    by_kind: dict[str, Parse] = {"b": parse_bool, "c": parse_complex}
    parse_item = parse_int if dtype.kind in "iu" else by_kind.get(dtype.kind, parse_float)

    def nested(part: Any) -> Any:
        return each(nested, part) if isinstance(part, list) else parse_item(part)

    match value:
        case {"shape": list(shape)} if 0 in shape:
            return fit_shape(np.zeros(each(parse_int, shape), dtype), node.shape)
    array = to_array(nested(value), dtype)
    if isinstance(value, FlatTensor) and len(node.shape) > 1:
        array = np.transpose(array.reshape(value.shape), value.axes)
    return fit_shape(array, node.shape)


def parse_number(value: Any, rule: str = "float_parsing") -> Number:
    if isinstance(value, str):
        # Text in JSON has no column to go by, and 1,234 is too doubtful to guess.
        marks = value.marks if isinstance(value, Cell) else "" if "," in value else "."
        if (number := number_in(value, marks)) is not None:
            return number
    elif isinstance(value, Number) and not isinstance(value, bool):
        return value
    elif isinstance(value, np.float16):  # As older versions of pyarrow give it.
        return float(value)
    raise mismatch("a number", value, rule)


def parse_int(value: Any) -> int:
    number = value if type(value) is int else parse_number(value, "int_parsing")
    if isinstance(number, int):
        return number
    if not math.isfinite(number) or number != int(number):
        raise mismatch("a whole number", value, "int_from_float")
    # A spreadsheet shows a long number as 1.23457E+15, and saves what it shows.
    size = abs(int(number))
    if size >= 2**53 or (size >= 10**11 and "E" in str(number)):
        cause = f"{number} is written as a float, and may have lost its last digits"
        raise Fault(cause, rule="int_from_float")
    return int(number)


def parse_float(value: Any) -> float:
    """The nearest double, unless that is another whole number, zero or infinity."""
    number = parse_number(value)
    exact = Decimal(number) if isinstance(number, int) else number
    near = float(exact)
    if (not near or math.isinf(near)) and near != exact:
        raise Fault(f"{exact:.6g} is too {'large' if near else 'small'} for a float")
    if isinstance(number, int) and near != number:
        raise Fault(f"{brief(number)} would lose digits as a float: declare int or Decimal")
    return near


def parse_bool(value: Any) -> bool:
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise mismatch("true or false", value, "bool_parsing")
    return truth


def parse_complex(value: Any) -> complex:
    if isinstance(value, dict) and value.keys() == set(COMPLEX_PARTS):
        return complex(*(parse_float(value[part]) for part in COMPLEX_PARTS))
    try:
        return complex(value) if isinstance(value, str) else complex(parse_float(value))
    except ValueError:
        raise mismatch("a complex number such as (1+2j)", value, "complex_str_parsing") from None


def _text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(_DURATION.spell(_DURATION.store(value)))
    if not isinstance(value, str):
        raise mismatch("text", value, "string_type")
    return str(value)


def _base64(value: Any) -> bytes:
    try:
        return base64.b64decode(_text(value).strip(), validate=True)
    except ValueError:
        raise mismatch("bytes in base64", value, "bytes_invalid_encoding") from None


def as_json(value: Any) -> str:
    if isinstance(value, Cell):  # A lone number, as for `int | float`, has its column's marks.
        number = number_in(value, value.marks) if "." in value or "," in value else None
        value = parse_json(value) if number is None or CODE.match(value) else number
    return json.dumps(value, default=_jsonable)


def typed_json(spells_json: bool, value: Any) -> str:
    """From Parquet, whose text may be JSON already. Another program's 123 may well be text."""
    if not isinstance(value, str):
        return as_json(value)
    if spells_json or value.lstrip().startswith(("{", "[", '"')):
        return value
    remedy = "declare the field as str, or convert the table first: to .jsonl for text, "
    remedy += "or to .csv for JSON"
    raise Fault(f"{brief(value)} could be text or JSON: {remedy}", rule="json_invalid")


def _jsonable(item: Any) -> Any:
    if isinstance(item, date | timedelta):  # Pydantic would drop pandas's nanoseconds.
        return _text(item)
    if not isinstance(item, Numeral):
        return to_jsonable_python(item, bytes_mode="base64")
    if not fits_float64(item):
        raise Fault(f"a float cannot hold {item}: round it, or put it in quotes")
    return float(item)


def _word(element: Element, value: Any) -> Any:
    name = element.python_type.__name__.lower().replace("timedelta", "time_delta")
    if isinstance(value, str):
        try:
            return element.parse(value.strip())
        except ValueError:
            raise mismatch(element.example, value, f"{name}_parsing") from None
    if not isinstance(value, element.python_type | date | time | timedelta):
        raise mismatch(element.example, value, f"{name}_type")
    return element.store(value)


def _moment(element: Element, column: dates.DateColumn, value: Any) -> Any:
    """A date or a datetime."""
    is_text = isinstance(value, str)
    moment = column.read(value) if is_text else value
    if element.python_type is date and is_text:
        # Spreadsheets and pandas add a midnight. Any other time would be lost.
        moment = moment.date() if moment and moment.time() == time.min else None
    elif element.has_zone and isinstance(moment, datetime) and moment.tzinfo is None:
        moment = column.in_zone(moment)
    elif isinstance(value, datetime) and str(value.tzinfo) == "UTC":
        moment = value.replace(tzinfo=UTC)  # Arrow gives a zone of that name.
    try:
        return _word(element, value if moment is None else moment)
    except Fault as fault:
        if moment is None and fault.rule.endswith("parsing"):
            fault.cause += f"; {dates.remedy_for(value)}"
        elif fault.rule == "timezone_aware":
            fault.cause += "; --timezone gives a zone to such times"
        raise
