"""Which decimal mark the numbers of a CSV file have."""

from __future__ import annotations

import re
from collections.abc import Callable

from typedrecord._tables.cells import (
    CODE,
    NOT_AVAILABLE,
    Cell,
    CommaCell,
    UndecidedCell,
    readings,
)

CELL_FOR = {".": Cell, ",": CommaCell}

_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(?:\.([0-9]+))?")
_MARKED = re.compile(r"\s*[^\w.,]?[\d'\s]*[.,][\d.,]+([eE][+-]?\d+)?\s*")


class NumberColumn:
    """A column that may hold numbers. `is_declared` if a model says that it does."""

    def __init__(self, separator: str, is_declared: bool) -> None:
        self._separator = separator
        self._is_declared = is_declared
        self._has_text = False
        self._shown: set[str] = set()
        """The marks of the numbers that can be read in only one way."""
        self._doubtful: set[str] = set()
        """The marks in numbers such as 1,234, which read both ways."""

    def add(self, cell: str) -> None:
        if plain := _PLAIN.fullmatch(cell):  # Most cells are like this.
            if decimals := plain[2]:
                is_doubtful = len(decimals) == 3 and plain[1] != "0" and len(plain[1]) <= 3
                (self._doubtful if is_doubtful else self._shown).add(".")
        elif _MARKED.fullmatch(cell) and (marks := list(readings(cell, ".,"))):
            if len(marks) > 1:
                self._doubtful.add("," if "," in cell else ".")
            # Outside a file with semicolons, 192.168.100.200 is more likely an address.
            elif marks == ["."] or "," in cell or self._separator == ";":
                self._shown.add(marks[0])
            self._has_text |= CODE.match(cell) is not None
        elif not self._has_text and (word := cell.strip().lower()) and word not in NOT_AVAILABLE:
            self._has_text = not readings(cell, ".,") or CODE.match(cell) is not None

    @property
    def shows_decimal_comma(self) -> bool:
        """Text has no say, so that a version 2,5 cannot put a weight in doubt."""
        return "," in self._shown and (self._is_declared or not self._has_text)

    def cell_maker(self, expects_commas: bool) -> Callable[[str], Cell]:
        """`expects_commas` if the file has semicolons, or any of its columns a decimal comma."""
        # Between commas, one mistyped "9,10" would shrink every "1,234" a thousandfold.
        if len(self._shown) == 1 and (self._separator != "," or not self._doubtful):
            return CELL_FOR[min(self._shown)]
        if not self._shown and not self._doubtful:
            return Cell
        if expects_commas or "," in self._shown:
            return UndecidedCell
        return lambda text: UndecidedCell(text) if "," in text else Cell(text)
