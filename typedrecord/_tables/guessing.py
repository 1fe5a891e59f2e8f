"""A schema for a table that comes with no model. It never picks a type that would lose anything."""

from __future__ import annotations

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any
from uuid import UUID

import numpy as np

from typedrecord._errors import SchemaError
from typedrecord._faults import Fault, brief
from typedrecord._infer.fields import (
    TOP_NAME,
    FieldDraft,
    nested_name,
    struct_of,
    with_whole_floats,
)
from typedrecord._infer.inference import RAISE
from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.problems import Problems
from typedrecord._tables.cells import CODE, NOT_AVAILABLE, Cell, number_in
from typedrecord._tables.jsonlines import parse_json
from typedrecord._tables.rows import ColumnHint, Hints, Row, TableFile, check_width, remark
from typedrecord._types.aliases import NON_FINITE
from typedrecord._wire import numbers
from typedrecord._wire.numbers import Number, Numeral

_DEEPEST, _MOST_MEMBERS = 8, 200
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


def guess_schema(tables: Sequence[TableFile], max_rows: int | None) -> tuple[Schema, list[str]]:
    """The schema, and the column that each of its fields stands for.

    Raises SchemaError if there are no rows, or if the columns' keys collide.
    """
    path, reading, hints = tables[0].name, tables[0].reading, _agreed_hints(tables)

    def rows() -> Iterator[Row]:
        # Rows that are to be skipped are reported when they are converted, not twice.
        report = RAISE if reading.faults.on_invalid == "raise" else lambda error: None
        return islice(chain.from_iterable(table.rows(report) for table in tables), max_rows)

    whole, count = _ColumnSurvey(), 0
    for count, row in enumerate(rows(), 1):  # noqa: B007
        whole.add_members(row.values, row)
        check_width(len(whole.members), path)
    if not count:
        raise SchemaError("there are no rows to infer a model from", path=path)
    reading.left_out.update(whole.members)
    reading.check_ignored()
    columns = {name: one for name, one in whole.members.items() if name not in reading.ignored}
    for name in reading.ignored:
        outer, *inner = name.split(".")
        nested = columns.get(outer)
        for key in inner:
            nested = nested and nested.members.get(key)
        if nested:
            remedy = f"ignore {outer!r} too, or give a --model"
            raise SchemaError(f"the ignored {name!r} is also inside {outer!r}: {remedy}", path=path)
    # Only where some number has trailing zeros, and another has fewer decimals than it.
    suspects = [name for name, one in columns.items() if one.padded_decimals > one.fewest_decimals]
    for name in _with_two_spellings(suspects, rows()) if suspects else ():
        columns[name].kinds["code"] += 1
    root = struct_of(TOP_NAME, [column.draft(count, path, hints) for column in columns.values()])
    Layout(root, Problems(path))
    # A row that was not looked at may have more digits.
    return Schema(with_whole_floats(root) if count == max_rows else root), list(columns)


def _agreed_hints(tables: Sequence[TableFile]) -> Hints:
    agreed: Hints = {}
    for table in tables:
        for path, hint in table.hints().items():
            if agreed.setdefault(path, hint) != hint:
                cause = f"column {'.'.join(path)!r} has another shape than in an earlier file"
                raise SchemaError(f"{cause}: give a --model that fits both", path=table.name)
    return agreed


@dataclass
class _ColumnSurvey:
    """The values in one column, or at one place inside it.

    `add` sorts each value into a kind. `node` then gives the narrowest type that holds all the
    kinds seen: text if any cell is a word, and JSON if nothing else will do.
    """

    path: tuple[str, ...] = ()
    depth: int = 0
    lists_above: int = 0  # Since the nearest object around these values.
    kinds: Counter[str] = field(default_factory=Counter)  # Of the values that are not null.
    # The first of each kind, and of each thing that deserves a remark.
    examples: dict[str, str] = field(default_factory=dict)
    is_cells: bool = False
    fewest_decimals: float = math.inf
    padded_decimals: float = -math.inf  # The most in a number that ends in zero.
    item: _ColumnSurvey | None = None
    items: int = 0
    members: dict[str, _ColumnSurvey] = field(default_factory=dict)

    def add(self, value: Any, row: Row) -> None:
        if isinstance(value, Cell):
            self.is_cells, kind = True, self._kind_of_cell(value, row)
        else:
            kind = self._kind_of(value, row)
        if kind is not None:
            self.kinds[kind] += 1
            self._keep(kind, row, value)

    def add_members(self, values: dict[str, Any], row: Row) -> None:
        for key, value in values.items():
            if key not in self.members:
                self.members[key] = _ColumnSurvey((*self.path, key), self.depth + 1)
            self.members[key].add(value, row)

    def _keep(self, reason: str, row: Row, value: Any) -> None:
        if reason not in self.examples:
            shown = value if isinstance(value, Decimal) else brief(value)
            self.examples[reason] = f"{shown} ({row.place})"

    def _kind_of_cell(self, cell: Cell, row: Row) -> str | None:
        word = cell.strip().lower()
        if not cell:
            return None
        if not word or word in NOT_AVAILABLE:
            return "blank"
        if word in ("true", "false"):
            return "bool"
        if word[0] == "[":
            with suppress(Fault):
                return self._kind_of(parse_json(cell), row)
        try:
            number = number_in(cell, cell.marks)
        except Fault:
            return "float"  # Reading the row will ask which is meant.
        if number is None:
            return "amount" if _AMOUNT.fullmatch(word) else "str"
        if CODE.match(cell):
            return "code"
        if word[-1] in "nfy":
            return "nan"
        decimals = _decimals(number)
        if decimals < self.fewest_decimals:
            self.fewest_decimals = decimals
        if decimals > self.padded_decimals and str(number).partition("E")[0][-1] == "0":
            self.padded_decimals = decimals
        return self._kind_of_number(number, row)

    def _kind_of(self, value: Any, row: Row) -> str | None:
        if value is None:
            return None
        if type(value) in (int, float, Numeral):
            return self._kind_of_number(value, row)
        if isinstance(value, str):
            return "nan" if value in NON_FINITE else "str"
        if isinstance(value, tuple) and len(value) == 2:  # An entry of a Parquet map.
            value = {"keys": value[0], "values": value[1]}
        if isinstance(value, list) and self.depth < _DEEPEST:
            self.item = self.item or _ColumnSurvey(self.path, self.depth + 1, self.lists_above + 1)
            self.items += len(value)
            for item in value:
                self.item.add(item, row)
            return "list"
        if isinstance(value, dict) and self.depth < _DEEPEST and "json" not in self.kinds:
            self.add_members(value, row)
            return "object" if len(self.members) <= _MOST_MEMBERS else "json"
        return next((name for kind, name in _ELEMENT_OF.items() if isinstance(value, kind)), "json")

    def _kind_of_number(self, number: Number, row: Row) -> str:
        if isinstance(number, int) and abs(number) <= 2**24:
            return "int"
        if "wide" in self.examples or not numbers.fits_float32(number):
            self._keep("wide", row, number)
            if not numbers.fits_float64(number):
                self._keep("exact", row, number)
            elif _FLOAT32_MAX < abs(float(number)) < math.inf:
                self._keep("vast", row, number)
        if isinstance(number, int) and not numbers.INT64_MIN <= number <= numbers.INT64_MAX:
            self._keep("huge", row, number)
        return "int" if isinstance(number, int) else "float"

    def draft(self, rows: int, file: str, hints: Hints) -> FieldDraft:
        """The field for a column of the table itself."""
        name = self.path[0]
        remarks: list[str] = []
        try:
            node = self.node(rows, hints, remarks)
            Layout(struct_of(TOP_NAME, [FieldDraft(name, "key", node)]), Problems(TOP_NAME))
        except (Fault, SchemaError) as error:
            unstorable = "features cannot hold its nulls or empty objects"
            cause = error.cause if isinstance(error, Fault) else unstorable
            element, form = ("str", "text") if self.is_cells else ("json", "JSON text")
            remarks, node = [f"is stored as {form}, since {cause}"], nodes.Scalar(element)
            node = nodes.Maybe(node) if self.kinds.total() < rows else node
        for text in remarks:
            remark(file, f"column {name!r} {text}")
        key = hints.get(self.path, ColumnHint(self.path)).key
        return FieldDraft(name, name if key is None else key, node)

    def node(self, among: int, hints: Hints, remarks: list[str]) -> nodes.Node:
        """The type of these values, which `among` rows or items could have had, or a Fault."""
        kinds = set(self.kinds) - {"blank"}
        is_text = kinds <= {"nan"} or kinds & {"str", "code", "amount"}
        if "json" in kinds:
            raise Fault("it is nested too deeply, or has too many keys")
        if len(kinds) > 1 and not (
            kinds <= _NUMBERS or kinds <= {"str", "nan"} or (is_text and self.is_cells)
        ):
            first, second, *_ = (self.examples[kind] for kind in self.kinds if kind in kinds)
            raise Fault(f"it has both {first} and {second}")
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
        elif self.item is not None:
            hint = hints.get(self.path, ColumnHint(self.path))
            is_tensor = hint.dtype in nodes.DTYPES and hint.lists == self.lists_above
            if is_tensor and _is_dense(self.item.node(self.items, hints, [])):
                node = nodes.Tensor(str(hint.dtype), hint.shape or ())
            else:
                is_steps = hint.steps and not self.lists_above
                node = nodes.Many(self.item.node(self.items, hints, remarks), steps=is_steps)
        elif "object" in kinds:
            members, count = self.members.items(), self.kinds.total()
            fields = [FieldDraft(key, key, one.node(count, hints, remarks)) for key, one in members]
            node = struct_of(nested_name(self.path[-1]), fields)
        else:
            node = nodes.Scalar(min(kinds))
        count = self.kinds.total() if is_text else sum(self.kinds[kind] for kind in kinds)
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


def _with_two_spellings(names: list[str], rows: Iterable[Row]) -> list[str]:
    """The columns in which two cells, such as 250.1 and 250.10, would become one number."""
    pairs = {name: array("d") for name in names}  # Each number, and then its count of decimals.
    for row in rows:
        for name, found in pairs.items():
            with suppress(Fault):
                cell = row.values.get(name)
                number = number_in(cell, cell.marks) if isinstance(cell, Cell) else None
                if number is not None and math.isfinite(near := float(Decimal(number))):
                    found.extend((near, _decimals(number)))
    spellings = {name: np.unique(np.frombuffer(found, complex)) for name, found in pairs.items()}
    return [name for name, each in spellings.items() if (each.real[1:] == each.real[:-1]).any()]


def _decimals(number: int | Numeral) -> int:
    return 0 if isinstance(number, int) else -int(number.as_tuple().exponent)


def _is_dense(node: nodes.Node) -> bool:
    return _is_dense(node.item) if isinstance(node, nodes.Many) else isinstance(node, nodes.Scalar)
