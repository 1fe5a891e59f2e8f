"""What a CSV file's numbers show when taken together: the decimal mark, and codes among them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from typedrecord._base.fault import brief
from typedrecord._convert.cells import CODE, NOT_AVAILABLE, AmbiguousNumber, number_in, readings
from typedrecord._types.elements import Element

_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.([0-9]+))?")
_MARKED = re.compile(r"\s*[^\w.,]?[\d'\s]*[.,][\d.,]+([eE][+-]?\d+)?\s*")
_DECIMALS = re.compile(r"[.,]([0-9]+)\s*$")
_MARK_NAMES = {".": "point", ",": "comma"}
# Over all the columns of a file. A column with more distinct values holds measurements, not codes.
_MOST_REMEMBERED = 500_000


class _CellAt(NamedTuple):
    cell: str
    line: int

    def __str__(self) -> str:
        return f"{brief(self.cell)} (line {self.line})"


class NumberColumn:
    """A column that may hold numbers. `element` is what a model declares for it, if one does."""

    def __init__(self, name: str, element: Element | None, expects_comma: bool) -> None:
        self.name = name
        self.element = element
        self._expects_comma = expects_comma
        self.certain: dict[str, _CellAt] = {}
        """For each decimal mark, the first number that can be read only with it."""
        self.doubtful: dict[str, _CellAt] = {}
        """For each mark, the first number like 1,234 that has it, and so reads both ways."""
        self.unusual: _CellAt | None = None
        """The first certain number that Python would not read, such as 12,5."""
        self.marks = "."
        """What it may use as the decimal mark, once `settle_marks` has run."""
        self._has_text = self._has_addresses = False
        self._fewest_decimals, self._most_padded_decimals = 1000, 0

    def add(self, cell: str, line: int) -> None:
        if self._has_text and not _MARKED.fullmatch(cell):
            return
        plain = _PLAIN.fullmatch(cell)
        if plain and (plain[1] is None or "." in self.certain):
            self._count_decimals(plain[1] or "")
        elif fitting := readings(cell, ".,"):
            self._has_text |= CODE.match(cell) is not None and self.element is None
            self._count_decimals(match[1] if (match := _DECIMALS.search(cell)) else "")
            if _MARKED.fullmatch(cell):
                self._add_marked(_CellAt(cell, line), list(fitting))
        elif (word := cell.strip().lower()) and word not in NOT_AVAILABLE:
            self._has_text = self.element is None

    def _add_marked(self, number: _CellAt, fitting: list[str]) -> None:
        has_comma = "," in number.cell
        if len(fitting) > 1:
            self.doubtful.setdefault("," if has_comma else ".", number)
        elif has_comma or fitting == ["."] or self._expects_comma:
            self.certain.setdefault(fitting[0], number)
            if has_comma or fitting == [","]:
                self.unusual = self.unusual or number
        else:  # Outside a file with semicolons, 192.168.100.200 is more likely an address.
            self._has_addresses = True

    def _count_decimals(self, decimals: str) -> None:
        if len(decimals) < self._fewest_decimals:
            self._fewest_decimals = len(decimals)
        if len(decimals) > self._most_padded_decimals and decimals[-1] == "0":
            self._most_padded_decimals = len(decimals)

    @property
    def holds_numbers(self) -> bool:
        """Whether it will be stored as numbers. Only then may it speak for other columns."""
        if self.element is not None:
            return True
        return not self._has_text and ("," in self.certain or not self._has_addresses)

    @property
    def may_merge_codes(self) -> bool:
        """Whether some number has trailing zeros, and another has fewer decimals than it."""
        is_float = self.element is None or self.element.python_type is float
        return is_float and self._most_padded_decimals > self._fewest_decimals

    def settle(self, in_file: set[str]) -> None:
        if self.certain:
            self.marks = "".join(mark for mark in ".," if mark in self.certain)
        elif not self.doubtful or in_file == {"."}:
            self.marks = "."
        elif self._expects_comma:
            self.marks = "," if in_file == {","} else ".,"
        else:
            self.marks = "." if list(self.doubtful) == ["."] and not in_file else ".,"


def settle_marks(columns: Sequence[NumberColumn], given: str | None) -> None:
    """1,234 and 1.234 read both ways, so they go by the numbers that read only one."""
    in_file = {mark for column in columns if column.holds_numbers for mark in column.certain}
    for column in columns:
        if given is None:
            column.settle(in_file)
        else:
            column.marks = given


def doubt_about(column: NumberColumn, columns: Sequence[NumberColumn]) -> str | None:
    """A warning, if other numbers settled how one of this column's is read."""
    mark = column.marks
    number = (
        column.doubtful.get(",") if mark == "." else min(column.doubtful.values(), default=None)
    )
    if number is None or mark not in _MARK_NAMES:
        return None
    witness = next(c for c in (column, *columns) if c.holds_numbers and mark in c.certain)
    elsewhere = "" if witness is column else f" in column {witness.name!r}"
    return (
        f"has {number}, read as {number_in(number.cell, mark)}, since {witness.certain[mark]}"
        f"{elsewhere} shows a decimal {_MARK_NAMES[mark]}: "
        "say which is meant with --decimal point or --decimal comma"
    )


def unusual_number(column: NumberColumn) -> str | None:
    """A warning for an inferred column, where 12,5 might have been meant as text."""
    if column.unusual and (number := number_in(column.unusual.cell, column.marks)) is not None:
        return f"has {column.unusual}, read as {number}"
    return None


def merged_codes(
    columns: dict[int, NumberColumn], rows: Iterable[tuple[int, list[str]]]
) -> Iterator[tuple[NumberColumn, str]]:
    """A warning for each column in which two spellings, such as 250.1 and 250.10, become one."""
    room = _MOST_REMEMBERED // max(len(columns), 1)
    watched: dict[int, dict[object, tuple[str, _CellAt]]] = {at: {} for at in columns}
    for line, cells in rows if watched else ():
        for at, seen in list(watched.items()):
            with suppress(AmbiguousNumber, IndexError):  # Reading the row will report these.
                number = number_in(cells[at], columns[at].marks)
                if number is None or number != number:
                    continue
                here = _CellAt(cells[at], line)
                digits, first = seen.setdefault(number, (str(number), here))
                if digits != str(number):
                    remedy = "if they are codes, declare the field as str in a --model"
                    yield columns[at], f"has {first} and {here}, which become one number: {remedy}"
                if digits != str(number) or len(seen) > room:
                    del watched[at]
        if not watched:
            return
