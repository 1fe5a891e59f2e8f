"""CSV and TSV, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import IO

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault, brief
from typedrecord._files.fault_policy import Report
from typedrecord._schema import nodes
from typedrecord._storage.local import LocalPath
from typedrecord._tables.cells import Cell, defused, restored
from typedrecord._tables.csv_writing import row_writer
from typedrecord._tables.formats import SEPARATORS, format_to_write
from typedrecord._tables.headers import find_header
from typedrecord._tables.matching import FieldFinder
from typedrecord._tables.numerals import CELL_FOR, NumberColumn
from typedrecord._tables.rows import CopyRow, Row, TableFile, TableOptions, check_width
from typedrecord._tables.text import TextFile

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale)\s*:?\s*", re.IGNORECASE)
_NEGATIVE = re.compile(r"-[0-9.,]+([eE][+-]?[0-9]+)?")
_LINE_END = re.compile(r"[\r\n]")


class DelimitedTable(TableFile):
    """`fields` finds a model's columns, if there is a model."""

    def __init__(
        self, file: LocalPath, usual: str, options: TableOptions, fields: FieldFinder | None
    ) -> None:
        csv.field_size_limit(2**31 - 1)
        self.name = file.name
        self._text = TextFile(file, options.encoding)
        self._guesses_rows = options.header_line is None
        is_field = None if fields is None else fields.has
        try:
            header = find_header(self._text.lines(), usual, is_field, options.header_line)
        except Fault as fault:
            raise self.header_error(fault) from None
        self._header = header
        names = [restored(cell.strip()) for cell in header.cells]
        if is_field is None:
            check_width(len(names), self.name)
        elif not any(map(is_field, names)):
            cause = f"no header names a field of the model; the first row is {brief(names)}"
            raise self.error(header.line, f"{cause}. If the file has no header, add one")
        line = next(self._table_lines())
        _, *later = next(csv.reader([line], delimiter=header.separator))
        self._is_padded = bool(later) and all(cell[:1] in " " for cell in later) and any(later)
        needs_quotes = set(header.cells[0]) & set(f'{header.separator}"\r\n')
        self._quotes_all = line.startswith('"') and not needs_quotes
        self._has_quoting = True
        if header.separator == "\t":
            self._has_quoting = not self._has_literal_quotes()
        self._survey(names, fields, options.decimal)

    def _survey(self, names: list[str], fields: FieldFinder | None, decimal: str | None) -> None:
        """One pass over the rows, to learn which columns are used and how they write numbers."""
        separator = self._header.separator
        labels = [name or f"column_{at + 1}" for at, name in enumerate(names)]
        numbers = {}
        for at, label in enumerate(labels):
            node = None if fields is None else fields.type_of(label)
            notation = node.stored_as.notation if isinstance(node, nodes.Scalar) else None
            if node is None or notation in ("whole", "number"):
                numbers[at] = NumberColumn(separator, is_declared=node is not None)
        used, always_filled = {at for at, name in enumerate(names) if name}, set(range(len(names)))
        for _, cells, doubt in self._judged_rows():
            if cells and not doubt:
                filled = {at for at, cell in enumerate(cells[: len(names)]) if cell.strip()}
                used |= filled
                always_filled &= filled
                for at in filled & numbers.keys():
                    numbers[at].add(restored(cells[at]))
        self.columns = [labels[at] for at in sorted(used)]
        if twice := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise self.error(self._header.line, f"the header has {twice[0]!r} twice: rename one")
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
        remedy = f"remove it, or keep it as a record with --header-line {self._header.line}"
        for line, cells, doubt in self._judged_rows():
            if not cells:
                if not self._has_empty_records:
                    continue
                cells = [""] * width
            if doubt:
                report(self.error(line, f"{doubt}: {remedy}", original=cells))
            elif len(cells) < needed or any(map(str.strip, cells[width:])):
                report(self._misshapen(line, cells))
            else:
                values = {name: cell(restored(cells[at])) for at, name, cell in self._cells}
                yield Row(self, line, values, cells)

    def _judged_rows(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row with its line, and with the reason why it may be no record, if there is one."""
        if not self._guesses_rows:
            yield from ((line, cells, None) for line, cells in self._records())
            return
        header = self._header.cells
        for (line, cells), (next_line, _) in pairwise(chain(self._records(), [(0, [])])):
            doubt = None
            if not cells:
                doubt = "the row is empty, and may be a gap or a record with no values"
            # Files that were joined keep their byte-order marks.
            elif cells[1:] == header[1:] and cells[0].removeprefix("\ufeff") == header[0]:
                doubt = "the row repeats the header"
            elif not next_line and (label := next(filter(_TOTAL.fullmatch, cells[:2]), None)):
                doubt = f"the row looks like one of totals ({brief(label)})"
            yield line, cells, doubt

    def heading(self) -> object:
        return self._header.cells

    @contextmanager
    def copier(self, stream: IO[bytes], name: str) -> Iterator[CopyRow]:
        # Semicolons keep our reader, and a spreadsheet, from taking 1.234 for a decimal point.
        separator = ";" if self._expects_commas else SEPARATORS[format_to_write(name)]
        with row_writer(stream, separator, list(map(restored, self._header.cells))) as write:
            yield lambda cells: write(list(map(_for_a_spreadsheet, cells)))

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
        cause += brief(separator.join(cells))
        if len(cells) > width:
            cause += f". A value with {separator!r} in it needs quotes"
            if line == self._header.line + 1:
                cause += f"; if line {line - 1} is a title, give --header-line {line}"
            return self.error(line, cause, original=cells)
        missing = next(name for at, name, _ in self._cells if at >= len(cells))
        return self.error(line, cause, missing, cells)


def _for_a_spreadsheet(cell: str) -> str:
    """A cell that starts like a formula is kept as text, unless it is just a negative number."""
    return cell if _NEGATIVE.fullmatch(cell) else defused(restored(cell))
