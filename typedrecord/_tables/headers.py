"""Finds a CSV file's separator, and its header under any title."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from typedrecord._faults import brief
from typedrecord._tables import dates
from typedrecord._tables.cells import NOT_AVAILABLE, readings
from typedrecord._tables.rows import TextTable

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 200_000
# In a tie the rarer one wins: commas turn up in values, as tabs and semicolons seldom do.
_SEPARATORS = "\t;,|"
_DECLARATION = re.compile(r'"?sep=([^\r\n])"?\s*', re.IGNORECASE)
_MOST_TITLE_ROWS = 30
_YEAR = re.compile("(19|20)[0-9]{2}")
_NOT_TABLES = {
    # Labels, and then pairs such as 3:0.5. A line may have no pairs.
    re.compile(r"(?=[^:]*+:)(?:[-+0-9.,eE]*+(?:[ \t]++(?:qid|[0-9]++):[-+0-9.eE]++)*+\n)++"): (
        "libsvm text, with a label and index:value pairs on each line. Load it with "
        "sklearn.datasets.load_svmlight_file, and write its rows with typedrecord.Writer"
    ),
    re.compile(r"\s*+(?:\w++:[^\n,;\t|]*+\n\s*+)*+\w++:? ?\{\n.*+", re.DOTALL): (
        "a protobuf message in text form"
    ),
}


class _SampleRow(NamedTuple):
    line: int
    cells: list[str]
    filled: int
    follows_gap: bool


def find_header(
    table: TextTable, usual: str, is_field: Callable[[str], bool]
) -> tuple[str, int, list[str]]:
    """The separator, the line where the header starts, from 1, and its cells.

    `usual` is the separator that the file's name suggests. Raises DecodeError if in doubt.
    """
    # Each separator splits the first lines, and picks its header: the row that names the most
    # fields, or else the first that spans the table. The separator that matches the most fields,
    # and then gives the most regular rows, wins. Last, its choice must not lose a record.
    start = (given_line := table.reading.header_line) or 1
    separators, lines = _first_lines(table, start)
    options = []
    for separator in separators:
        if rows := _sample(lines, separator, start):
            named = [sum(map(is_field, set(row.cells))) for row in rows[: _MOST_TITLE_ROWS + 1]]
            index, matches = 0, 0 if given_line else max(named)
            if not given_line:
                index = named.index(matches) if matches else _by_shape(rows)
            width = len(rows[index].cells)
            regular = [row.cells for row in rows[index:] if len(row.cells) == width]
            # A header of one cell fits any text, so it comes last, and only its numbers count.
            fit = sum(width > 1 or bool(readings(cells[0], ".,")) for cells in regular)
            score = (matches, width > 1, fit, width == 1 and separator == usual)
            options.append((score, separator, rows, index))
    if given_line and not any(rows[0].line == given_line for _, _, rows, _ in options):
        raise table.refusal(f"--header-line names line {given_line}, and nothing is there")
    if not options:
        raise table.refusal("the file is empty: it has not even a header")
    (matches, *_), separator, rows, index = max(options, key=lambda option: option[0])
    line = rows[index].line
    is_prose = f"{separator} " in lines[line - start]
    if not given_line and (doubt := _doubt_about(rows, index, matches > 0, is_prose)):
        cause, cells = doubt
        remedy = f"If the file has no header, add one. If line {line} is the header, give "
        remedy += f"--header-line {line}, or else the number of the line that is"
        raise table.refusal(f"{cause}: {table.shown(brief(cells))}. {remedy}")
    return separator, line, rows[index].cells


def _first_lines(table: TextTable, start: int) -> tuple[str, list[str]]:
    """The separators to try, and the lines to try them on."""
    text, lines, size = table.lines(), [], 0
    declared = _DECLARATION.fullmatch(first := next(text, ""))
    for line in islice(chain(["\n" if declared else first], text), start - 1, None):
        lines.append(line)
        # Fewer of a wide table, so that one with too many columns is refused quickly.
        size += len(line) if len(lines) > 3 else 0
        if size > _SAMPLE_CHARACTERS or len(lines) == _SAMPLE_LINES:
            break
    uncommented = "".join(f"{line.partition('#')[0].strip()}\n" for line in lines)
    for pattern, what in _NOT_TABLES.items():
        if pattern.fullmatch(uncommented):
            raise table.refusal(f"this is not a table; it looks like {what}")
    return declared[1] if declared else _SEPARATORS, lines


def _sample(lines: Sequence[str], separator: str, start: int) -> list[_SampleRow]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line, follows_gap = [], start, False
    with suppress(csv.Error):  # Reading the file in earnest will say what is wrong.
        for cells in reader:
            if filled := sum(1 for cell in cells if cell.strip()):
                rows.append(_SampleRow(line, cells, filled, follows_gap))
            line, follows_gap = start + reader.line_num, not filled
    return rows


def _by_shape(rows: list[_SampleRow]) -> int:
    """The first row that spans the table, if it looks like a header; otherwise the very first."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda size: (widths[size], size))
    fullest = max(row.filled for row in rows if len(row.cells) == width)
    for index, row in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        below = rows[index + 1 : index + 4]
        # A header may leave a column unnamed, as pandas does its index. A title leaves most.
        lacks_few = row.filled >= fullest - (not row.cells[0].strip()) or (
            row.filled > max(2, fullest / 2) and not any(other.follows_gap for other in below)
        )
        if lacks_few:
            has_numbers = any(readings(cell, ".,") for cell in row.cells)
            # Rows with an unquoted separator make the true header look like a title.
            above = rows[max(index - 1, 0)]
            has_rival = width / 2 < above.filled == len(above.cells) < width
            return index if row.follows_gap or not (has_numbers or has_rival) else 0
    return 0


def _doubt_about(
    rows: list[_SampleRow], index: int, names_fields: bool, is_prose: bool
) -> tuple[str, list[str]] | None:
    """Why taking this row as the header might lose a record, if it might, and that record."""
    header, above = rows[index], rows[:index]
    names = list(map(_kind, header.cells))
    values = set(names) - {"text", ""}
    if not above and (names_fields or not values):
        return None
    columns = zip_longest(*(row.cells for row in rows[index + 1 : index + 21]), fillvalue="")
    below = [set(map(_kind, column)) - {""} for column in columns]
    # A word above numbers can only be a name. Years are names too, where there are several.
    possible_names = {"text", "date", *["year"] * (names.count("year") > 1)}
    is_evident = (
        names_fields
        or (header.follows_gap and bool(above))
        or any(
            name in possible_names and kinds and not kinds & {name, "text"}
            for name, kinds in zip(names, below, strict=False)
        )
    )
    is_all_numbers = set(names) - {""} <= {"number", "year"} and not names_fields
    if values and (is_all_numbers or not is_evident):
        return f"line {header.line} looks like data, not like a header", header.cells
    # Among rows of text, only a line of its own above a row with no prose in it is a title.
    for row in above:
        is_full = len(row.cells) == len(header.cells)
        if _fits(row, below, is_full) or (not is_evident and (is_full or index > 1 or is_prose)):
            return f"line {row.line}, above the header, may be data", row.cells
    return None


def _fits(row: _SampleRow, columns: list[set[str]], is_full: bool) -> bool:
    """Whether a row could be one of the table's. One word alone is taken for a title."""
    kinds = [_kind(cell).replace("year", "number") for cell in row.cells]
    if set(kinds) <= {"number", ""}:
        return True
    agrees = all(
        not kind or column <= {"text"} or kind in column or (kind == "number" and "year" in column)
        for kind, column in zip(kinds, columns, strict=False)
    )
    return is_full and agrees and (row.filled > 1 or len(kinds) == 1)


def _kind(cell: str) -> str:
    word = cell.strip().lower()
    if not word or word in NOT_AVAILABLE:
        return ""
    if readings(word, ".,") and not word.isalpha():
        return "year" if _YEAR.fullmatch(word) else "number"
    return "truth" if word in ("true", "false") else "date" if dates.readings(word) else "text"
