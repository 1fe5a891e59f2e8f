"""CSV and TSV: read as spreadsheets and people save them, and written so as to read back."""

from __future__ import annotations

import codecs
import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from itertools import chain, islice, pairwise
from operator import getitem
from typing import IO, Any, NamedTuple

from typedrecord._errors import DecodeError, EncodeError, SchemaError
from typedrecord._faults import brief
from typedrecord._files.fault_policy import Report
from typedrecord._schema import nodes
from typedrecord._storage.local import LocalPath
from typedrecord._tables.cells import (
    CELL_FOR,
    NON_FINITE,
    NOT_AVAILABLE,
    Cell,
    NumberColumn,
    defused,
    restored,
)
from typedrecord._tables.formats import SEPARATORS, TextFile, format_to_write
from typedrecord._tables.headers import find_header
from typedrecord._tables.jsonlines import json_text
from typedrecord._tables.rows import (
    CopyRow,
    FieldFinder,
    Reading,
    Row,
    TableFile,
    check_width,
    required,
)
from typedrecord._tables.spelling import View
from typedrecord._types.elements.element import Notation

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale)\s*:?\s*", re.IGNORECASE)
_VALUE = re.compile(r"\W*\d(?!/\D)")  # How a number, an amount or a date starts, but not 1/s.
_NEGATIVE = re.compile(r"-[0-9.,]+([eE][+-]?[0-9]+)?")
_LINE_END = re.compile(r"[\r\n]")

_MISSING = object()


class DelimitedTable(TableFile):
    """`usual` is the separator that the file's name suggests.

    Opening it finds the header and the quoting, and surveys the rows, since a cell such as 1,234
    can be read only by the rest of its column. A row that may be no record is invalid, unless the
    user has named the header's line.
    """

    def __init__(self, file: LocalPath, reading: Reading, usual: str) -> None:
        super().__init__(file.name, reading)
        csv.field_size_limit(2**31 - 1)
        self._text = TextFile(file, reading.encoding)
        self._units_line: int | None = None
        fields = FieldFinder(model.root) if (model := reading.typed_model()) else None
        is_field = None if fields is None else fields.has
        header = self._header = find_header(self, self._text.lines(), usual, is_field)
        names = [restored(cell.strip()) for cell in header.cells]
        if is_field is None:
            check_width(len(names), self.name)
        elif not any(map(is_field, names)):
            first_row = self.shown(brief(names))
            cause = f"no header names a field of the model; the first row is {first_row}"
            raise self.error(header.line, f"{cause}. If the file has no header, add one")
        line = next(self._table_lines())
        _, *later = next(csv.reader([line], delimiter=header.separator))
        self._is_padded = bool(later) and all(cell[:1] in " " for cell in later) and any(later)
        needs_quotes = set(header.cells[0]) & set(f'{header.separator}"\r\n')
        self._quotes_all = line.startswith('"') and not needs_quotes
        self._has_quoting = True
        if header.separator == "\t":
            self._has_quoting = not self._has_literal_quotes()
        self._survey(names, fields)

    def _survey(self, names: list[str], fields: FieldFinder | None) -> None:
        """One pass over the rows, to learn which columns are used and how they write numbers."""
        separator, decimal = self._header.separator, self.reading.decimal
        labels = [name or f"column_{at + 1}" for at, name in enumerate(names)]
        numbers = {}
        for at, label in enumerate(labels):
            node = None if fields is None else fields.type_of(label)
            notation = node.stored_as.notation if isinstance(node, nodes.Scalar) else None
            if node is None or notation in ("whole", "number"):
                numbers[at] = NumberColumn(separator, is_declared=node is not None)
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
        of_numbers = [
            at
            for at, column in numbers.items()
            if column.is_all_numbers and labels[at] not in self.reading.ignored
        ]
        # A model refuses units by itself, as it does any word in a field of numbers.
        if not (fields or self.reading.header_line) and _may_be_units(first, of_numbers):
            self._units_line = first_line
        elif first:
            take_in(first)
        self.columns = [labels[at] for at in sorted(used)]
        if twice := [name for name, count in Counter(self.columns).items() if count > 1]:
            cause = f"the header has {self.shown(repr(twice[0]))} twice: rename one"
            raise self.error(self._header.line, cause)
        # A column that every record fills shows that an empty row is only a gap.
        self._has_empty_records = len(used) == 1 or not always_filled
        self._expects_commas = separator == ";" or any(
            column.shows_decimal_comma for column in numbers.values()
        )
        makers: dict[int, Callable[[str], Cell]] = {
            at: CELL_FOR[decimal] if decimal else column.cell_maker(self._expects_commas)
            for at, column in numbers.items()
        }
        self._expects_commas |= decimal == ","
        self._cells = [(at, labels[at], makers.get(at, Cell)) for at in sorted(used)]

    def rows(self, report: Report) -> Iterator[Row]:
        width, needed = len(self._header.cells), self._cells[-1][0] + 1
        remedy = "remove it, convert with --skip-invalid, or keep it as a record with "
        remedy += f"--header-line {self._header.line}"
        for line, cells, doubt in self._judged_rows():
            if not (cells or self._has_empty_records):
                continue
            cells = cells or [""] * width
            if doubt:
                report(self.error(line, f"{doubt}: {remedy}", original=cells))
            elif len(cells) < needed or any(map(str.strip, cells[width:])):
                report(self._misshapen(line, cells))
            else:
                values = {name: cell(restored(cells[at])) for at, name, cell in self._cells}
                yield Row(self, line, values, cells)

    def _judged_rows(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row with its line, and with the reason why it may be no record, if there is one."""
        if self.reading.header_line:
            yield from ((line, cells, None) for line, cells in self._records())
            return
        header = list(map(_as_name, self._header.cells))
        for (line, cells), (next_line, _) in pairwise(chain(self._records(), [(0, [])])):
            doubt = None
            if not cells:
                doubt = "the row is empty, and may be a gap or a record with no values"
            elif _as_name(cells[0]) == header[0] and list(map(_as_name, cells)) == header:
                doubt = "the row repeats the header"
            elif not next_line and (label := next(filter(_TOTAL.fullmatch, cells[:2]), None)):
                doubt = f"the row looks like one of totals ({self.shown(brief(label))})"
            elif line == self._units_line:
                doubt = f"the row has words above numbers, and may be one of units ({brief(cells)})"
            yield line, cells, doubt

    def heading(self) -> object:
        return self._header.cells

    def copier(self, stream: IO[bytes], name: str) -> AbstractContextManager[CopyRow]:
        # Semicolons keep our reader, and a spreadsheet, from taking 1.234 for a decimal point.
        separator = ";" if self._expects_commas else SEPARATORS[format_to_write(name)]
        write = _row_writer(stream, separator, list(map(restored, self._header.cells)))
        # A cell that starts like a formula is kept as text, unless it is just a negative number.
        return nullcontext(
            lambda row: write([c if _NEGATIVE.fullmatch(c) else defused(restored(c)) for c in row])
        )

    def _table_lines(self) -> Iterator[str]:
        return islice(self._text.lines(), self._header.line - 1, None)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows under the header, each with the line where it starts.

        One with an empty cell for each column is given with no cells, unless only such rows
        follow, as spreadsheets add them.
        """
        latest = ""

        def lines() -> Iterator[str]:
            nonlocal latest
            for text in self._table_lines():
                yield (latest := text)

        reader = csv.reader(
            lines(),
            delimiter=self._header.separator,
            quoting=csv.QUOTE_MINIMAL if self._has_quoting else csv.QUOTE_NONE,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        line, empty_lines = self._header.line, array("q")
        try:
            for cells in reader:
                # Blank cells in quotes are how a record with no values is written.
                has_content = any(map(str.strip, cells)) or ('"' in latest and not self._quotes_all)
                if has_content and line > self._header.line:
                    if empty_lines:
                        yield from ((empty, []) for empty in empty_lines)
                        del empty_lines[:]
                    yield line, cells
                elif line > self._header.line and max(len(cells), 1) == len(self._header.cells):
                    empty_lines.append(line)
                line = self._header.line + reader.line_num
        except csv.Error as error:
            cause = f"a quote is not closed, or has text after it ({error})"
            raise self.error(line, f'{cause}: inside quotes, write a quote as ""') from None

    def _has_literal_quotes(self) -> bool:
        """Many TSV files know no quoting, and a stray quote would swallow the lines after it."""
        tabs = Counter(line.count("\t") for line in self._table_lines() if line.strip())
        if len(tabs) > 1 or 0 in tabs:
            return False
        try:
            spanning = (row for row in self._records() if _LINE_END.search("".join(row[1])))
            first = min(spanning, default=None)
        except DecodeError:
            return True
        if first is None or self._is_all_in_quotes(*first):
            return False
        raise self.error(
            first[0],
            "a quote may start a value of several lines, though each of them is a full row. If it "
            'does, put every cell of that row in quotes. If not, write the cell "a as """a"',
        )

    def _is_all_in_quotes(self, line: int, cells: list[str]) -> bool:
        """No chance puts quotes around every cell, so that is how such a row is exported."""
        quoted = "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells)
        stop = line + len(_LINE_END.findall(quoted))
        return "".join(islice(self._text.lines(), line - 1, stop)).startswith(quoted)

    def _misshapen(self, line: int, cells: list[str]) -> DecodeError:
        width, separator = len(self._header.cells), self._header.separator
        cause = f"the header has {width} cell{'s' * (width > 1)}, and this row has {len(cells)}: "
        cause += self.shown(brief(separator.join(cells)))
        if len(cells) > width:
            cause += f". A value with {separator!r} in it needs quotes"
            if line == self._header.line + 1:
                cause += f"; if line {line - 1} is a title, give --header-line {line}"
            return self.error(line, cause, original=cells)
        missing = next(name for at, name, _ in self._cells if at >= len(cells))
        return self.error(line, cause, missing, cells)


def _may_be_units(cells: list[str], of_numbers: list[int]) -> bool:
    """Whether a row has no value at all, and a word in a column that is otherwise all numbers."""
    words = [cell.strip().lower() for cell in cells]
    if any(_VALUE.match(word) or NON_FINITE.fullmatch(word) for word in words):
        return False
    return any(words[at] and words[at] not in NOT_AVAILABLE for at in of_numbers if at < len(words))


def _row_writer(stream: IO[bytes], separator: str, header: Sequence[str]) -> CopyRow:
    """Writes the header, and gives the function that writes a row."""
    text = codecs.getwriter("utf-8")(stream)
    plainly = csv.writer(text, delimiter=separator)
    in_quotes = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)

    def write(cells: Sequence[str]) -> None:
        # Unquoted, blank cells would pass for an empty row, and a lone cell's text for several.
        is_plain = len(cells) > 1 and any(map(str.strip, cells))
        if separator == "\t" and not {"\r", "\n"}.isdisjoint("".join(cells)):
            is_plain = False  # Many TSV files know no quoting, so show that this one does.
        (plainly if is_plain else in_quotes).writerow(cells)

    if header:
        plainly.writerow(map(defused, header))
    return write


class _OutputColumn(NamedTuple):
    path: tuple[str, ...]
    notation: Notation
    is_optional: bool
    is_boxed: bool

    def cell(self, record: dict[str, Any]) -> str:
        *above, last = self.path
        value = reduce(getitem, above, record).get(last, _MISSING)
        if value is _MISSING or (value is None and self.is_optional and not self.is_boxed):
            return ""
        if self.is_optional and (value is None or (value == "" and self.notation != "json")):
            raise EncodeError(
                f"an empty cell in column {'.'.join(self.path)!r} stands for "
                f"{'a missing key' if self.is_boxed else 'None'}, and so cannot for {value!r}: "
                "write .jsonl or .parquet"
            )
        if not isinstance(value, str) or self.notation == "json":
            return json_text(value)
        return value if self.notation == "number" else defused(value)


def _columns(
    struct: nodes.Struct, above: tuple[str, ...], labels: Sequence[str], by_key: bool
) -> Iterator[_OutputColumn]:
    """A nested model has a column for each field. Anything else that is not a scalar is JSON."""
    for label, field in zip(labels, struct.fields, strict=True):
        node, path = field.type, (*above, label)
        if isinstance(node, nodes.Struct):
            yield from _columns(
                node, path, [f.key if by_key else f.name for f in node.fields], by_key
            )
        else:
            inner, boxed = required(node), nodes.in_box(node)
            notation = inner.stored_as.notation if isinstance(inner, nodes.Scalar) else "json"
            yield _OutputColumn(path, notation, inner != (boxed or node), bool(boxed))
    if struct.keeps_extras:
        yield _OutputColumn((*above, nodes.EXTRA), "json", is_optional=False, is_boxed=False)


def write_delimited(
    stream: IO[bytes], objects: Iterable[dict[str, Any]], view: View, separator: str
) -> None:
    columns = list(_columns(view.root, (), view.labels, view.shows_keys))
    header = [".".join(column.path) for column in columns]
    if repeated := [label for label, count in Counter(header).items() if count > 1]:
        raise SchemaError(f"two columns would be called {repeated[0]!r}: write JSON Lines instead")
    write = _row_writer(stream, separator, header)
    for record in objects:
        write([column.cell(record) for column in columns])


def _as_name(cell: str) -> str:
    """Files that were joined keep their byte-order marks, and may differ in quotes or case."""
    return cell.strip('\ufeff" ').casefold()
