"""A cell of a CSV file: text that may stand for a number, a truth value or nothing."""

from __future__ import annotations

import re
import unicodedata

from typedrecord._faults import Fault, brief
from typedrecord._wire.digits import Numeral

NOT_AVAILABLE = frozenset(("na", "n/a", "#n/a", "<na>", "null", "none", "nat", "\\n", "-", "?"))

# Postcodes, account numbers, telephone numbers, and part numbers such as 12E3.
CODE = re.compile(r"\s*(-?0[0-9]|\+[0-9]{7,}\s*$|[0-9]{2,}E[0-9])")

_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_SIMPLE = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
NON_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_TYPOGRAPHIC = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-____")
_FULL_WIDTH = re.compile("[\uff0b-\uff19]")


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
