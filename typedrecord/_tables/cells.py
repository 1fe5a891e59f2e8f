"""A cell of a CSV file: text that may stand for a number, a truth value or nothing."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from typedrecord._faults import Fault, brief
from typedrecord._wire.numbers import Numeral

NOT_AVAILABLE = frozenset(("na", "n/a", "#n/a", "<na>", "null", "none", "nat", "\\n", "-", "?"))

# Postcodes, account numbers, telephone numbers, and part numbers such as 12E3.
CODE = re.compile(r"\s*(-?0[0-9]|\+[0-9]{7,}\s*$|[0-9]{2,}E[0-9])")

_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_SIMPLE = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
NON_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_TYPOGRAPHIC = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-____")
_FULL_WIDTH = re.compile("[\uff0b-\uff19]")


_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(?:\.([0-9]+))?")
_MARKED = re.compile(r"\s*[^\w.,]?[\d'\s]*[.,][\d.,]+([eE][+-]?\d+)?\s*")


def _pattern(decimal: str, groups: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<group>[{groups}_'])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    return re.compile(
        rf"(?P<whole>[+-]?(?:{grouped}|[0-9]+|(?=[{decimal}][0-9])))"
        rf"(?:[{decimal}](?P<fraction>[0-9]*))?(?P<exponent>[eE][+-]?[0-9]{{1,4}})?"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Cell(str):
    marks = "."
    """What its column may use as the decimal mark."""


class CommaCell(Cell):
    marks = ","


class UndecidedCell(Cell):
    marks = ".,"


CELL_FOR = {".": Cell, ",": CommaCell}


class AmbiguousNumber(Fault):
    pass


def number_in(text: str, marks: str) -> int | Numeral | None:
    """None if it is not a number. Raises AmbiguousNumber if each mark gives another."""
    if marks == "." and (simple := _SIMPLE.fullmatch(text)):
        return Numeral(text) if simple[1] else int(text)
    found = list(readings(text, marks).values())
    if len(found) > 1 and str(found[0]) != str(found[1]):
        raise AmbiguousNumber(
            f"{brief(text)} could be {found[0]} or {found[1]}: "
            "say which with --decimal point or --decimal comma",
            rule="decimal_mark",
        )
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
        if match := _PATTERNS[mark].fullmatch(text):
            whole = match["whole"].replace(match["group"] or "_", "")
            if match["fraction"] is None and match["exponent"] is None:
                found[mark] = int(whole)
            else:
                found[mark] = Numeral(f"{whole}.{match['fraction'] or ''}{match['exponent'] or ''}")
    return found


def defused(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(text: str) -> str:
    """Undoes `defused`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def loosely(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


class NumberColumn:
    """A column that may hold numbers. `is_declared` if a model says that it does."""

    def __init__(self, separator: str, is_declared: bool) -> None:
        self._separator = separator
        self._is_declared = is_declared
        self._has_text = self._has_number = False
        self._shown: set[str] = set()
        """The marks of the numbers that can be read in only one way."""
        self._doubtful: set[str] = set()
        """The marks in numbers such as 1,234, which read both ways."""

    def add(self, cell: str) -> None:
        if plain := _PLAIN.fullmatch(cell):  # Most cells are like this.
            self._has_number = True
            if decimals := plain[2]:
                is_doubtful = len(decimals) == 3 and plain[1] != "0" and len(plain[1]) <= 3
                (self._doubtful if is_doubtful else self._shown).add(".")
        elif _MARKED.fullmatch(cell) and (marks := list(readings(cell, ".,"))):
            if len(marks) > 1:
                self._doubtful.add("," if "," in cell else ".")
            # Outside a file with semicolons, 192.168.100.200 is more likely an address.
            elif marks == ["."] or "," in cell or self._separator == ";":
                self._shown.add(marks[0])
            self._has_number = True
            self._has_text |= CODE.match(cell) is not None
        elif not self._has_text and (word := cell.strip().lower()) and word not in NOT_AVAILABLE:
            self._has_text = not readings(cell, ".,") or CODE.match(cell) is not None
            self._has_number |= not self._has_text

    @property
    def is_all_numbers(self) -> bool:
        return self._has_number and not self._has_text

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
