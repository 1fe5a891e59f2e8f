"""CSV and TSV: read as spreadsheets and people save them, and written so as to read back."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import reduce
from itertools import chain, islice, pairwise
from operator import getitem
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

from typedrecord._errors import DecodeError, SchemaError
from typedrecord._faults import Fault, brief
from typedrecord._files.fault_policy import Report
from typedrecord._schema import nodes
from typedrecord._storage.local import LocalPath
from typedrecord._tables.cells import (
    CODE,
    NON_FINITE,
    NOT_AVAILABLE,
    Cell,
    CommaCell,
    UndecidedCell,
    readings,
)
from typedrecord._tables.formats import SEPARATORS, format_to_read
from typedrecord._tables.headers import find_header
from typedrecord._tables.jsonlines import json_text
from typedrecord._tables.parsing import FieldFinder, required
from typedrecord._tables.rows import CopyRow, FieldPath, Reading, Row, TextTable, check_width
from typedrecord._tables.spelling import LineOf, View
from typedrecord._types.elements.element import Notation

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale)\s*:?\s*", re.IGNORECASE)
_VALUE = re.compile(r"\W*\d(?!/\D)")  # How a number, an amount or a date starts, but not 1/s.
_NEGATIVE = re.compile(r"-[0-9.,]+([eE][+-]?[0-9]+)?")
_LINE_END = re.compile(r"[\r\n]")
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(?:\.([0-9]+))?")
_MARKED = re.compile(r"\s*[^\w.,]?[\d'\s]*[.,][\d.,]+([eE][+-]?\d+)?\s*")

_MISSING = object()


def defused(text: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(text: str) -> str:
    """Undoes `defused`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


class DelimitedTable(TextTable):
    """Opening it finds the header and the quoting, and surveys the rows.

    A cell such as 1,234 can be read only by the rest of its column. A row that may be no record is
    invalid, unless the user has named the header's line.
    """

    def __init__(self, file: LocalPath, reading: Reading, from_folders: dict[str, Any]) -> None:
        super().__init__(file, reading, from_folders)
        usual = SEPARATORS[format_to_read(file)]
        csv.field_size_limit(2**31 - 1)
        fields = FieldFinder(self.model.root if self.model else nodes.Struct("", ()))
        self._separator, self._line, self.heading = find_header(self, usual, fields.has)
        names = [restored(cell.strip()) for cell in self.heading]
        if self.model is None:
            check_width(len(names), self.name)
        elif not any(map(fields.has, names)):
            first_row = self.shown(brief(names))
            cause = f"no header names a field of the model; the first row is {first_row}"
            raise self.error(self._line, f"{cause}. If the file has no header, add one")
        line = next(self._lines_from(self._line))
        _, *later = next(csv.reader([line], delimiter=self._separator))
        self._is_padded = all(cell[:1] in " " for cell in later) and any(later)
        needs_quotes = set(self.heading[0]) & set(f'{self._separator}"\r\n')
        self._quotes_all = line.startswith('"') and not needs_quotes
        self._has_quoting, self._units_line = True, 0
        if self._separator == "\t":
            self._has_quoting = not self._has_literal_quotes()
        self._survey(names, fields)

    def _survey(self, names: list[str], fields: FieldFinder) -> None:
        """One pass over the rows, to learn which columns are used and how they write numbers."""
        labels, numbers = [name or f"column_{at + 1}" for at, name in enumerate(names)], {}
        for at, node in enumerate(map(fields.type_of, labels)):
            if node is None or _notation_of(node) in ("whole", "number", "json"):
                numbers[at] = _NumberColumn(self._separator, is_declared=node is not None)
        used, always_filled = {at for at, name in enumerate(names) if name}, set(range(len(names)))

        def take_in(cells: list[str]) -> None:
            filled = {at for at, cell in enumerate(cells[: len(names)]) if cell.strip()}
            used.update(filled)
            always_filled.intersection_update(filled)
            for at in filled & numbers.keys():
                numbers[at].add(restored(cells[at]))

        rows = ((line, cells) for line, cells, doubt in self._judged_rows() if cells and not doubt)
        first_line, first = next(rows, (0, []))  # It comes last, as it is judged by the others.
        for _, cells in rows:
            take_in(cells)
        stored = (at for at in numbers if labels[at] not in self.reading.ignored)
        of_numbers = [at for at in stored if numbers[at].has_number and not numbers[at].has_text]
        # A model refuses units by itself, as it does any word in a field of numbers.
        if not (self.model or self.reading.header_line) and _may_be_units(first, of_numbers):
            self._units_line = first_line
        elif first:
            take_in(first)
        self.from_folders = self.beside(labels)
        self.columns = [*(labels[at] for at in sorted(used)), *self.from_folders]
        if twice := _repeated(self.columns):
            cause = f"the header has {self.shown(repr(twice[0]))} twice: rename one"
            raise self.error(self._line, cause)
        # A column that every record fills shows that an empty row is only a gap.
        self._has_empty_records = len(used) == 1 or not always_filled
        commas = self._separator == ";" or any(one.shows_decimal_comma for one in numbers.values())
        given = {"point": Cell, "comma": CommaCell}.get(self.reading.decimal or "")
        makers = {at: given or column.cell_maker(commas) for at, column in numbers.items()}
        self._expects_commas = commas or given is CommaCell
        self._cells = [(at, labels[at], makers.get(at, Cell)) for at in sorted(used)]

    def rows(self, report: Report) -> Iterator[Row]:
        width, needed = len(self.heading), self._cells[-1][0] + 1
        remedy = "remove it, convert with --skip-invalid, or keep it as a record with "
        remedy += f"--header-line {self._line}"
        # Among the rejects these come first, where a row of the wrong length cannot shift them.
        added = ["" if value is None else str(value) for value in self.from_folders.values()]
        for line, cells, doubt in self._judged_rows():
            if not (cells or self._has_empty_records):
                continue
            cells = cells or [""] * width
            if doubt:
                report(self.error(line, f"{doubt}: {remedy}", original=added + cells))
            elif len(cells) < needed or any(map(str.strip, cells[width:])):
                report(self._misshapen(line, cells, added + cells))
            else:
                values = {name: cell(restored(cells[at])) for at, name, cell in self._cells}
                yield Row(self, line, values | self.from_folders, added + cells)

    def _judged_rows(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row with its line, and with the reason why it may be no record, if there is one."""
        if self.reading.header_line:
            yield from ((line, cells, None) for line, cells in self._records())
            return
        header = list(map(_as_name, self.heading))
        for (line, cells), (_, below) in pairwise(chain(self._records(), [(0, [])])):
            is_last = not below or (any(cells[1:]) and not any(below[1:]))  # But for a footnote.
            doubt = None
            if not cells:
                doubt = "the row is empty, and may be a gap or a record with no values"
            elif _as_name(cells[0]) == header[0] and list(map(_as_name, cells)) == header:
                doubt = "the row repeats the header"
            elif is_last and (label := next(filter(_TOTAL.fullmatch, cells[:2]), None)):
                doubt = f"the row looks like one of totals ({self.shown(brief(label))})"
            elif line == self._units_line:
                doubt = f"the row has words above numbers, and may be one of units ({brief(cells)})"
            yield line, cells, doubt

    def copier(self, stream: IO[bytes], format: str, stack: ExitStack) -> CopyRow:
        # Semicolons keep our reader, and a spreadsheet, from taking 1.234 for a decimal point.
        separator = ";" if self._expects_commas else SEPARATORS[format]
        line_of = _start(stream, separator, [*self.from_folders, *map(restored, self.heading)])
        # A cell that starts like a formula is kept as text, unless it is just a negative number.
        return lambda row: stream.write(
            line_of([c if _NEGATIVE.fullmatch(c) else defused(restored(c)) for c in row])
        )

    def _lines_from(self, line: int) -> Iterator[str]:
        return islice(self.lines(), line - 1, None)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows under the header, each with the line where it starts.

        One with an empty cell for each column is given with no cells, unless only such rows
        follow, as spreadsheets add them.
        """
        latest = ""

        def lines() -> Iterator[str]:
            nonlocal latest
            for text in self._lines_from(self._line):
                yield (latest := text)

        reader = csv.reader(
            lines(),
            delimiter=self._separator,
            quoting=csv.QUOTE_MINIMAL if self._has_quoting else csv.QUOTE_NONE,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        line, empty_lines = self._line, array("q")
        try:
            for cells in reader:
                # Blank cells in quotes are how a record with no values is written.
                has_content = any(map(str.strip, cells)) or ('"' in latest and not self._quotes_all)
                if has_content and line > self._line:
                    if empty_lines:
                        yield from ((empty, []) for empty in empty_lines)
                        del empty_lines[:]
                    yield line, cells
                elif line > self._line and max(len(cells), 1) == len(self.heading):
                    empty_lines.append(line)
                line = self._line + reader.line_num
        except csv.Error as error:
            cause = f"a quote is not closed, or has text after it ({error})"
            raise self.error(line, f'{cause}: inside quotes, write a quote as ""') from None

    def _has_literal_quotes(self) -> bool:
        """Many TSV files know no quoting, and a stray quote would swallow the lines after it."""
        tabs = Counter(line.count("\t") for line in self._lines_from(self._line) if line.strip())
        if len(tabs) > 1 or 0 in tabs:
            return False
        try:
            spanning = (row for row in self._records() if _LINE_END.search("".join(row[1])))
            line, cells = min(spanning, default=(0, []))
        except DecodeError:
            return True
        # No chance puts quotes around every cell, so that is how such a row is exported.
        quoted = "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells)
        count = 1 + len(_LINE_END.findall(quoted))
        if not line or "".join(islice(self._lines_from(line), count)).startswith(quoted):
            return False
        raise self.error(
            line,
            "a quote may start a value of several lines, though each of them is a full row. If it "
            'does, put every cell of that row in quotes. If not, write the cell "a as """a"',
        )

    def _misshapen(self, line: int, cells: list[str], original: list[str]) -> DecodeError:
        width, separator = len(self.heading), self._separator
        cause = f"the header has {width} cell{'s' * (width > 1)}, and this row has {len(cells)}: "
        cause += self.shown(brief(separator.join(cells)))
        if len(cells) > width:
            cause += f". A value with {separator!r} in it needs quotes"
            if line == self._line + 1:
                cause += f"; if line {line - 1} is a title, give --header-line {line}"
            return self.error(line, cause, original=original)
        missing = next(name for at, name, _ in self._cells if at >= len(cells))
        return self.error(line, f"{cause}. End it with the cells it lacks", missing, original)


class _NumberColumn:
    """A column that may hold numbers. `is_declared` if a model says that it does."""

    def __init__(self, separator: str, is_declared: bool) -> None:
        self._separator, self._is_declared = separator, is_declared
        self.has_text = self.has_number = False
        self._shown: set[str] = set()  # The marks of the numbers that can be read in only one way.
        self._is_doubtful = False  # Whether it has a number such as 1,234, which reads both ways.

    def add(self, cell: str) -> None:
        if plain := _PLAIN.fullmatch(cell):  # Most cells are like this.
            self.has_number = True
            if len(decimals := plain[2] or "") == 3 and plain[1] != "0" and len(plain[1]) <= 3:
                self._is_doubtful = True
            elif decimals:
                self._shown.add(".")
        elif _MARKED.fullmatch(cell) and (marks := list(readings(cell, ".,"))):
            if len(marks) > 1:
                self._is_doubtful = True
            # Outside a file with semicolons, 192.168.100.200 is more likely an address.
            elif marks == ["."] or "," in cell or self._separator == ";":
                self._shown.add(marks[0])
            self.has_number = True
            self.has_text |= CODE.match(cell) is not None
        elif not self.has_text and (word := cell.strip().lower()) and word not in NOT_AVAILABLE:
            self.has_text = not readings(cell, ".,") or CODE.match(cell) is not None
            self.has_number |= not self.has_text

    @property
    def shows_decimal_comma(self) -> bool:
        """Text has no say, so that a version 2,5 cannot put a weight in doubt."""
        return "," in self._shown and (self._is_declared or not self.has_text)

    def cell_maker(self, expects_commas: bool) -> Callable[[str], Cell]:
        """`expects_commas` if the file has semicolons, or any of its columns a decimal comma."""
        # Between commas, one mistyped "9,10" would shrink every "1,234" a thousandfold.
        is_settled = len(self._shown) == 1 and self._separator != ","
        if is_settled or (len(self._shown) < 2 and not self._is_doubtful):
            return CommaCell if "," in self._shown else Cell
        if expects_commas or "," in self._shown:
            return UndecidedCell
        return lambda text: UndecidedCell(text) if "," in text else Cell(text)


def _may_be_units(cells: list[str], of_numbers: list[int]) -> bool:
    """Whether a row has no value at all, and a word in a column that is otherwise all numbers."""
    words = [cell.strip().lower() for cell in cells]
    if any(_VALUE.match(word) or NON_FINITE.fullmatch(word) for word in words):
        return False
    return any(words[at] and words[at] not in NOT_AVAILABLE for at in of_numbers if at < len(words))


def _as_name(cell: str) -> str:
    """Files that were joined keep their byte-order marks, and may differ in quotes or case."""
    return cell.strip('\ufeff" ').casefold()


def _notation_of(node: nodes.Node) -> Notation:
    return node.stored_as.notation if isinstance(node, nodes.Scalar) else "json"


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _start(stream: IO[bytes], separator: str, header: Sequence[str]) -> LineOf:
    """Writes the header, and gives the function that makes a row's line."""
    encoder = SimpleNamespace(write=str.encode)  # `writerow` returns what `write` does.
    plainly = csv.writer(encoder, delimiter=separator)
    in_quotes = csv.writer(encoder, delimiter=separator, quoting=csv.QUOTE_ALL)

    def line_of(cells: Sequence[str]) -> Any:
        # Unquoted, blank cells would pass for an empty row, and a lone cell's text for several.
        is_plain = len(cells) > 1 and any(map(str.strip, cells))
        if separator == "\t" and not {"\r", "\n"}.isdisjoint("".join(cells)):
            is_plain = False  # Many TSV files know no quoting, so show that this one does.
        return (plainly if is_plain else in_quotes).writerow(cells)

    if header:
        stream.write(plainly.writerow(map(defused, header)))
    return line_of


class _OutputColumn(NamedTuple):
    path: FieldPath
    notation: Notation
    is_optional: bool
    is_boxed: bool

    def cell(self, record: dict[str, Any]) -> str:
        *above, last = self.path
        value = reduce(getitem, above, record).get(last, _MISSING)
        if value is _MISSING or (value is None and self.is_optional and not self.is_boxed):
            return ""
        if self.is_optional and (value is None or (value == "" and self.notation != "json")):
            cause = f"an empty cell in column {'.'.join(self.path)!r} stands for "
            cause += f"{'a missing key' if self.is_boxed else 'None'}, and so cannot for {value!r}"
            cause += ": write .jsonl or .parquet"
            raise Fault(cause, rule_in_words=cause)
        if not isinstance(value, str) or self.notation == "json":
            return json_text(value)
        return value if self.notation == "number" else defused(value)


def _columns(view: View, struct: nodes.Struct, above: FieldPath) -> Iterator[_OutputColumn]:
    """A nested model has a column for each field. Anything else that is not a scalar is JSON."""
    for field in struct.fields:
        node, path = field.type, (*above, view.label(field))
        if isinstance(node, nodes.Struct):
            yield from _columns(view, node, path)
        else:
            inner, boxed = required(node), nodes.in_box(node)
            yield _OutputColumn(path, _notation_of(inner), inner != (boxed or node), bool(boxed))
    if struct.keeps_extras:
        yield _OutputColumn((*above, nodes.EXTRA), "json", is_optional=False, is_boxed=False)


def start_delimited(stream: IO[bytes], view: View, separator: str) -> LineOf:
    columns = list(_columns(view, view.root, ()))
    header = [".".join(column.path) for column in columns]
    if twice := _repeated(header):
        raise SchemaError(f"two columns would be called {twice[0]!r}: write JSON Lines instead")
    line_of = _start(stream, separator, header)
    return lambda record: line_of([column.cell(record) for column in columns])
