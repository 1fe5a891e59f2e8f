"""Warns wherever the value that is stored differs from what the cell says."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from typedrecord._base.digits import Number, Numeral, fits_float64, shortest_float32
from typedrecord._base.fault import brief
from typedrecord._base.numbers import to_array, to_float32
from typedrecord._convert.scalars import as_float
from typedrecord._schema import nodes

_MOST_WARNINGS = 10_000  # JSON objects can bring any number of keys that the model lacks.
_KEEPS_DIGITS = {2: "float32", 4: "Float64", 8: "Decimal"}


class Changes:
    """Gives one warning for each field and cause, through `remark`."""

    def __init__(self, remark: Callable[[str], None], is_inferred: bool) -> None:
        self._remark = remark
        self._where = " in a --model" if is_inferred else ""
        self._given: set[tuple[str, str]] = set()

    def warn(self, path: str, cause: str, message: str) -> None:
        if (path, cause) not in self._given and len(self._given) < _MOST_WARNINGS:
            self._given.add((path, cause))
            self._remark(message)

    def about_field(self, path: str, cause: str, message: str) -> None:
        self.warn(path, cause, f"field {path!r} {message}")

    def rounder(self, path: str, dtype: np.dtype[Any]) -> Callable[[Number], float]:
        """The function that rounds a field's numbers to a float of this dtype."""
        nearest = _nearest(dtype)

        def rounded(number: Number) -> float:
            stored = nearest(as_float(number))
            if (path, "rounds") not in self._given and not _comes_back(number, stored, dtype):
                shown = stored if isinstance(number, float) else _printed(stored, dtype)
                remedy = f"declare {_KEEPS_DIGITS[dtype.itemsize]}{self._where} to keep every digit"
                cause = f"is a {dtype}, so {number} is rounded to {shown}"
                self.about_field(path, "rounds", f"{cause}: {remedy}")
            return stored

        return rounded

    def compare(self, root: nodes.Struct, given: Any, stored: Any) -> None:
        """Holds the plain record that the cells gave against what validation made of it."""
        for path, change in _differences(root, given, stored, ""):
            remedy = "change the model if that is not meant"
            self.about_field(path, "validation", f"is changed by the model, {change}: {remedy}")


def _nearest(dtype: np.dtype[Any]) -> Callable[[float], float]:
    if dtype.itemsize > 2:
        return to_float32 if dtype.itemsize == 4 else float
    return lambda value: float(to_array(value, dtype))


def _printed(stored: float, dtype: np.dtype[Any]) -> float:
    """The shortest number that stands for the stored one."""
    return shortest_float32(stored) if dtype.itemsize == 4 else float(str(dtype.type(stored)))


def _comes_back(number: Number, stored: float, dtype: np.dtype[Any]) -> bool:
    if isinstance(number, float):  # It has no digits of its own, so it must be kept exactly.
        return stored == number or number != number
    text = str(number)
    if (
        dtype.itemsize > 2
        and len(text) <= (7 if type(number) is Numeral else 6)
        and "E" not in text
    ):
        return True  # Six digits always survive.
    if not Decimal(number).is_finite() or Decimal(repr(_printed(stored, dtype))) == number:
        return True
    if dtype.itemsize == 2 and float(number) == shortest_float32(stored):
        return True  # Most programs print such a value through float32.
    return float(number) == stored and fits_float64(number)


def copied(plain: Any) -> Any:
    """Validation uses up the dicts and lists that it is given."""
    if isinstance(plain, dict):
        return {name: copied(value) for name, value in plain.items()}
    return list(map(copied, plain)) if type(plain) is list else plain


def _differences(node: nodes.Node, given: Any, stored: Any, path: str) -> Iterator[tuple[str, str]]:
    if given is None or stored is None:
        if given is not stored:
            yield path, "from None to a value" if given is None else "from a value to None"
        return
    match node:
        case nodes.Maybe():
            yield from _differences(node.item, given, stored, path)
        case nodes.Union():
            yield from _differences(node.member_for(stored[node.tag]), given, stored, path)
        case nodes.Struct():
            for field in node.fields:
                if (name := field.name) in given:
                    inside = f"{path}.{name}" if path else name
                    yield from _differences(field.type, given[name], stored[name], inside)
        case nodes.Many() | nodes.Fixed() if len(given) != len(stored):
            yield path, f"from {len(given):,} items to {len(stored):,}"
        case nodes.Many() | nodes.Fixed():
            for before, after in _paired(node, given, stored):
                yield from _differences(node.item, before, after, path)
        case nodes.Tensor() if not np.array_equal(given, stored, equal_nan=True):
            yield path, "to an array of other values"
        case nodes.Scalar() if given != stored and given == given:
            before, after = _meant(node, given), _meant(node, stored)
            if before != after and str(before) != str(after):
                yield path, f"from {_shown(before)} to {_shown(after)}"


def _paired(node: nodes.Many | nodes.Fixed, given: Any, stored: Any) -> Iterator[tuple[Any, Any]]:
    """Each item before and after. Sets and dicts are stored in an order of their own."""
    container = node.container if isinstance(node, nodes.Many) else "tuple"
    if container == "dict":
        entries = {entry["keys"]: entry for entry in stored}
        return ((entry, entries[entry["keys"]]) for entry in given if entry["keys"] in entries)
    return iter(()) if container in ("set", "frozenset") else zip(given, stored, strict=True)


def _meant(node: nodes.Scalar, plain: Any) -> Any:
    """The same for two spellings of one value, such as a UUID in capitals and in lower case."""
    if node.stored_as.notation == "json":
        return json.loads(plain, parse_constant=str)
    return node.stored_as.load(plain)


def _shown(value: Any) -> str:
    return brief(value if isinstance(value, int | float | bytes | list | dict) else str(value))
