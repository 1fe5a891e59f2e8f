"""A schema for a table that comes with no model. It never picks a type that would lose anything."""

from __future__ import annotations

import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from typedrecord._errors import SchemaError
from typedrecord._faults import Fault, brief
from typedrecord._infer.fields import TOP_NAME, FieldDraft, nested_name, struct_of
from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._tables.cells import CODE, NOT_AVAILABLE, AmbiguousNumber, Cell, number_in
from typedrecord._tables.jsonlines import parse_json
from typedrecord._tables.rows import ColumnHint, HintsByPath, Row, check_width, remark
from typedrecord._types.aliases import NON_FINITE
from typedrecord._wire.numbers import (
    INT64_MAX,
    INT64_MIN,
    Number,
    Numeral,
    fits_float32,
    fits_float64,
)

_DEEPEST = 8
_MOST_MEMBERS = 200
_AMOUNT = re.compile(
    r"-?[$\u00a3\u00a5\u20ac] ?-?[0-9][0-9.,]*"
    r"|-?[0-9][0-9.,]*(\s?[%$\u00a3\u00a5\u20ac]|\s[a-z\u00b0\u00b5/]{1,4})"
)
_ELEMENT_OF: dict[type, str] = {
    bool: "bool",
    bytes: "bytes",
    Decimal: "decimal",
    UUID: "uuid",
    # As a count of days or microseconds, only a manifest could say what these mean.
    **dict.fromkeys((date, time, timedelta), "str"),
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NUMBERS = {"int", "float", "nan"}


class _IrregularError(Exception):
    """No field can hold all of a column's values."""


class _ColumnSurvey:
    """The values in one column, or at one place inside it.

    `add` sorts each value into a kind. `node` then gives the narrowest type that holds all the
    kinds seen: text if any cell is a word, and JSON if nothing else will do.
    """

    def __init__(self, path: tuple[str, ...] = (), depth: int = 0, lists: int = 0) -> None:
        self._path, self._depth = path, depth
        self._lists_above = lists  # Since the nearest object around these values.
        self.count = 0
        """Of the values that are not null."""
        self.kinds: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        """The first of each kind, and of each thing that deserves a remark."""
        self.is_cells = False
        self._fewest_decimals, self._most_padded_decimals = math.inf, -math.inf
        self.item: _ColumnSurvey | None = None
        self.items = 0
        self.members: dict[str, _ColumnSurvey] = {}

    def add(self, value: Any, row: Row) -> None:
        if isinstance(value, Cell):
            self.is_cells = True
            kind = self._kind_of_cell(value, row)
        else:
            kind = self._kind_of(value, row)
        if kind is not None:
            self.count += 1
            self.kinds[kind] += 1
            self._keep(kind, row, value)

    def _keep(self, reason: str, row: Row, value: Any) -> None:
        if reason not in self.examples:
            shown = value if isinstance(value, Decimal) else brief(value)
            self.examples[reason] = f"{shown} ({row.place})"

    def _kind_of_cell(self, cell: Cell, row: Row) -> str | None:
        word = cell.strip().lower()
        if not cell:
            return None
        if not word or word in NOT_AVAILABLE:
            return "blank" if not word else "n/a"
        if word in ("true", "false"):
            return "bool"
        if word[0] == "[":
            with suppress(Fault):
                return self._kind_of(parse_json(cell), row)
        try:
            number = number_in(cell, cell.marks)
        except AmbiguousNumber:
            return "float"  # Reading the row will ask which is meant.
        if number is None:
            return "amount" if _AMOUNT.fullmatch(word) else "str"
        if CODE.match(cell):
            return "code"
        if word[-1] in "nfy":
            return "nan"
        decimals = _decimals(number)
        if decimals < self._fewest_decimals:
            self._fewest_decimals = decimals
        if decimals > self._most_padded_decimals and str(number).partition("E")[0][-1] == "0":
            self._most_padded_decimals = decimals
        return self._kind_of_number(number, row)

    @property
    def may_spell_a_number_twice(self) -> bool:
        """Whether some number has trailing zeros, and another has fewer decimals than it."""
        return self._most_padded_decimals > self._fewest_decimals

    def _kind_of(self, value: Any, row: Row) -> str | None:
        if value is None:
            return None
        if type(value) in (int, float, Numeral):
            return self._kind_of_number(value, row)
        if isinstance(value, str):
            return "nan" if value in NON_FINITE else "str"
        if isinstance(value, tuple) and len(value) == 2:  # An entry of a Parquet map.
            value = {"keys": value[0], "values": value[1]}
        if isinstance(value, list) and self._depth < _DEEPEST:
            self.item = self.item or _ColumnSurvey(
                self._path, self._depth + 1, self._lists_above + 1
            )
            self.items += len(value)
            for item in value:
                self.item.add(item, row)
            return "list"
        is_small = len(self.members) <= _MOST_MEMBERS
        if isinstance(value, dict) and self._depth < _DEEPEST and is_small:
            self.add_members(value, row)
            return "object"
        return next((name for kind, name in _ELEMENT_OF.items() if isinstance(value, kind)), "json")

    def add_members(self, values: dict[str, Any], row: Row) -> None:
        for key, value in values.items():
            if key not in self.members:
                self.members[key] = _ColumnSurvey((*self._path, key), self._depth + 1)
            self.members[key].add(value, row)

    def _kind_of_number(self, number: Number, row: Row) -> str:
        if isinstance(number, int) and abs(number) <= 2**24:
            return "int"
        if "wide" in self.examples or not fits_float32(number):
            self._keep("wide", row, number)
            if not fits_float64(number):
                self._keep("exact", row, number)
            elif _FLOAT32_MAX < abs(float(number)) < math.inf:
                self._keep("vast", row, number)
        if isinstance(number, int) and not INT64_MIN <= number <= INT64_MAX:
            self._keep("huge", row, number)
        return "int" if isinstance(number, int) else "float"

    def node(self, among: int, hints: HintsByPath, remarks: list[str]) -> nodes.Node:
        """The type of these values, which `among` rows or items could have had."""
        kinds = set(self.kinds) - {"blank", "n/a"}
        is_text = kinds <= {"nan"} or kinds & {"str", "code", "amount"}
        if len(kinds) > 1 and not (
            kinds <= _NUMBERS or kinds <= {"str", "nan"} or (is_text and self.is_cells)
        ):
            first, second, *_ = (self.examples[kind] for kind in self.kinds if kind in kinds)
            raise _IrregularError(f"it has both {first} and {second}")
        node: nodes.Node
        if is_text:
            node = nodes.Scalar("str")
            if kinds & {"int", "float"} and "str" in kinds and "code" not in kinds:
                word = self.examples["str"]
                remarks.append(f"is stored as text, since it has {word} as well as numbers")
            elif "amount" in kinds and "str" not in kinds:
                remarks.append(f"is stored as text, since {self.examples['amount']} has a unit")
        elif kinds <= _NUMBERS:
            node = self._number(kinds, remarks)
        elif "json" in kinds:
            raise _IrregularError("it is nested too deeply, or has too many keys")
        elif self.item is not None:
            hint = hints.get(self._path, ColumnHint())
            tensor = hint.tensor if hint.lists_above == self._lists_above else None
            if tensor and _is_dense(self.item.node(self.items, hints, [])):
                node = tensor
            else:
                is_steps = hint.is_steps and not self._lists_above
                node = nodes.Many(self.item.node(self.items, hints, remarks), steps=is_steps)
        elif "object" in kinds:
            members = self.members.items()
            fields = [
                FieldDraft(key, key, one.node(self.count, hints, remarks)) for key, one in members
            ]
            node = struct_of(nested_name(self._path[-1]), fields)
        else:
            node = nodes.Scalar(min(kinds))
        count = self.count if is_text else sum(self.kinds[kind] for kind in kinds)
        return nodes.Maybe(node) if count < among else node

    def _number(self, kinds: set[str], remarks: list[str]) -> nodes.Scalar:
        examples, is_whole = self.examples, kinds == {"int"}
        if example := examples.get("huge" if is_whole else "exact"):
            limit = "int64" if is_whole else "float64"
            remarks.append(f"is stored as decimal text, since {limit} cannot hold {example}")
            return nodes.Scalar("decimal", nodes.Constraints(allow_inf_nan=True))
        if not is_whole and (example := examples.get("vast")):
            remarks.append(f"is stored as Float64, 8 bytes a value, since {example} is so large")
            return nodes.Scalar("float64")
        return nodes.Scalar("int" if is_whole else "float" if "wide" in examples else "float32")


def guess_schema(
    rows: Callable[[], Iterable[Row]], path: str, hints: HintsByPath, ignored: Collection[str]
) -> tuple[Schema, list[str]]:
    """The schema, and the column that each of its fields stands for.

    Raises SchemaError if there are no rows, or if the columns' keys collide.
    """
    table, count = _ColumnSurvey(), 0
    for count, row in enumerate(rows(), 1):  # noqa: B007
        table.add_members(row.values, row)
        check_width(len(table.members), path)
    if not count:
        raise SchemaError("there are no rows to infer a model from", path=path)
    for name in set(ignored):
        if table.members.pop(name, None) is None:  # The column that was meant would be stored.
            cause = f"there is no column {name!r} to ignore among {brief(list(table.members))}"
            raise SchemaError(cause, path=path)
    suspects = [name for name, column in table.members.items() if column.may_spell_a_number_twice]
    for name in _with_two_spellings(suspects, rows()) if suspects else ():
        table.members[name].kinds["code"] += 1
    entries = [_entry(name, column, count, path, hints) for name, column in table.members.items()]
    root = struct_of(TOP_NAME, entries)
    Layout(root, Problems(path))
    return Schema(root), list(table.members)


def _with_two_spellings(names: list[str], rows: Iterable[Row]) -> list[str]:
    """The columns in which two cells, such as 250.1 and 250.10, would become one number."""
    pairs = {name: array("d") for name in names}  # Each number, and then its count of decimals.
    for row in rows:
        for name, found in pairs.items():
            with suppress(AmbiguousNumber):
                cell = row.values.get(name)
                number = number_in(cell, cell.marks) if isinstance(cell, Cell) else None
                if number is not None and math.isfinite(near := float(Decimal(number))):
                    found.extend((near, _decimals(number)))
    spellings = {name: np.unique(np.frombuffer(found, complex)) for name, found in pairs.items()}
    return [name for name, each in spellings.items() if (each.real[1:] == each.real[:-1]).any()]


def _decimals(number: int | Numeral) -> int:
    return 0 if isinstance(number, int) else -int(number.as_tuple().exponent)


def _entry(
    name: str, column: _ColumnSurvey, rows: int, path: str, hints: HintsByPath
) -> FieldDraft:
    remarks: list[str] = []
    try:
        node = column.node(rows, hints, remarks)
        Layout(struct_of(TOP_NAME, [FieldDraft(name, "key", node)]), Problems(TOP_NAME))
    except (_IrregularError, SchemaError) as error:
        is_irregular = isinstance(error, _IrregularError)
        cause = error if is_irregular else "features cannot hold its nulls or empty objects"
        element, form = ("str", "text") if column.is_cells else ("json", "JSON text")
        remarks = [f"is stored as {form}, since {cause}"]
        node = nodes.Scalar(element)
        node = nodes.Maybe(node) if column.count < rows else node
    for text in remarks:
        remark(path, f"column {name!r} {text}")
    key = hints.get((name,), ColumnHint()).key
    return FieldDraft(name, name if key is None else key, node)


def _is_dense(node: nodes.Node) -> bool:
    return _is_dense(node.item) if isinstance(node, nodes.Many) else isinstance(node, nodes.Scalar)
