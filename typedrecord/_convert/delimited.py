"""CSV and TSV, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

from typedrecord._base.errors import DecodeError
from typedrecord._base.fault import brief
from typedrecord._convert import numerals
from typedrecord._convert.cells import CELL_FOR, defused, readings, restored
from typedrecord._convert.csv_writing import row_writer
from typedrecord._convert.formats import SEPARATORS, format_to_write
from typedrecord._convert.headers import SAMPLE_LINES, IsField, find_header
from typedrecord._convert.matching import FieldFinder
from typedrecord._convert.rows import CopyRow, Row, TableFile, remark
from typedrecord._convert.text import TextFile
from typedrecord._reader.faults import Report
from typedrecord._schema import nodes
from typedrecord._streams.local import LocalPath

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|totale)\s*:?\s*", re.IGNORECASE)
_NEGATIVE = re.compile(r"-[0-9.,]+([eE][+-]?[0-9]+)?")
_LINE_END = re.compile(r"[\r\n]")
# Labels, and then pairs such as 3:0.5. A line may have no pairs.
_LIBSVM = re.compile(r"[-+0-9.,eE]*+(?P<pairs>(?:\s++(?:qid|[0-9]++):[-+0-9.eE]++)++)?")


class DelimitedTable(TableFile):
    """`fields` finds a model's columns, and `decimal` is the mark if the user gave it."""

    def __init__(
        self,
        file: LocalPath,
        usual_separator: str,
        *,
        encoding: str | None,
        decimal: str | None,
        fields: FieldFinder | None,
    ) -> None:
        csv.field_size_limit(2**31 - 1)
        self.name = file.name
        self._text = TextFile(file, encoding)
        sample = list(islice(self._text.lines(), SAMPLE_LINES))
        if _is_libsvm(sample):
            raise DecodeError(
                "this is not a table; it looks like libsvm text, with a label and index:value "
                "pairs on each line. Load it with sklearn.datasets.load_svmlight_file, and write "
                "its rows with typedrecord.Writer",
                path=self.name,
            )
        is_field = None if fields is None else fields.has
        header = find_header(sample, usual_separator, is_field)
        if header is None:
            raise DecodeError("the file is empty: it has not even a header", path=self.name)
        self._header = header
        line = sample[header.line - 1]
        _, *later = next(csv.reader([line], delimiter=header.separator))
        self._is_padded = bool(later) and all(cell[:1] in " " for cell in later) and any(later)
        needs_quotes = set(header.cells[0]) & set(f'{header.separator}"\r\n')
        self._quotes_all = line.startswith('"') and not needs_quotes
        self._has_quoting = True
        if header.separator == "\t":
            self._has_quoting = not self._has_literal_quotes()
        if header.skipped:
            first = next(line.strip() for line in sample if line.strip())
            above = f"what is above it is left out, starting with {brief(first)}"
            remark(self.name, f"line {header.line} is taken as the header, and {above}")
        numbers = self._number_columns(fields)
        names = self._column_names(self._survey(numbers), is_field)
        numerals.settle_marks(list(numbers.values()), decimal)
        self._columns = [
            (index, name, CELL_FOR[numbers[index].marks if index in numbers else "."])
            for index, name in names.items()
        ]
        numbers = {at: column for at, column in numbers.items() if column.holds_numbers}
        self._has_decimal_commas = any(column.marks == "," for column in numbers.values())
        self._remark_on_numbers(numbers, fields is None, decimal is None)

    def rows(self, report: Report) -> Iterator[Row]:
        width, needed = len(self._header.cells), self._columns[-1][0] + 1
        for line, cells in self._records():
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                report(self._misshapen(line, cells))
            else:
                values = {name: cell(restored(cells[at])) for at, name, cell in self._columns}
                yield Row(self, line, values, cells)

    def heading(self) -> object:
        return self._header.cells

    @contextmanager
    def copier(self, stream: IO[bytes], name: str) -> Iterator[CopyRow]:
        separator = SEPARATORS[format_to_write(name)]
        if self._has_decimal_commas or self._header.separator == ";":
            # It tells the spreadsheet that saved them, and our reader, to expect such commas.
            separator = ";" if separator == "," else separator
        with row_writer(stream, separator, list(map(restored, self._header.cells))) as write:
            yield lambda cells: write(list(map(_for_a_spreadsheet, cells)))
        if self._has_decimal_commas:
            remark(name, "its numbers have decimal commas: convert it with --decimal comma")

    def _table_lines(self) -> Iterator[str]:
        return islice(self._text.lines(), self._header.line - 1, None)

    def _records(self, empty_lines: list[int] | None = None) -> Iterator[tuple[int, list[str]]]:
        """The rows under the header, each with the line where it starts.

        `empty_lines` gets that of the first row that is left out for having only empty cells.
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
        line = self._header.line
        try:
            for cells in reader:
                # Blank cells in quotes are how a record with no values is written.
                has_content = any(map(str.strip, cells)) or ('"' in latest and not self._quotes_all)
                if has_content and line > self._header.line:
                    yield line, cells
                elif empty_lines == [] and line > self._header.line:
                    # A blank line is such a row only where there is one column.
                    empty_lines += [line] * (max(len(cells), 1) == len(self._header.cells))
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
        doubt = f"a quote in line {first[0]} could start a value of several lines"
        remark(self.name, f"{doubt}, but each line is a full row, so quotes are taken as text")
        return True

    def _is_all_in_quotes(self, line: int, cells: list[str]) -> bool:
        """No chance puts quotes around every cell, so that is how such a row is exported."""
        quoted = "\t".join('"' + cell.replace('"', '""') + '"' for cell in cells)
        stop = line + len(_LINE_END.findall(quoted))
        return "".join(islice(self._text.lines(), line - 1, stop)).startswith(quoted)

    def _number_columns(self, fields: FieldFinder | None) -> dict[int, numerals.NumberColumn]:
        """By index, all the columns but those that a model declares as something else."""
        columns, expects_comma = {}, self._header.separator == ";"
        for index, cell in enumerate(self._header.cells):
            name = restored(cell.strip()) or f"column_{index + 1}"
            node = None if fields is None else fields.type_of(name)
            element = node.stored_as if isinstance(node, nodes.Scalar) else None
            if node is None or (element is not None and element.notation in ("whole", "number")):
                columns[index] = numerals.NumberColumn(name, element, expects_comma)
        return columns

    def _remark_on_numbers(
        self, columns: dict[int, numerals.NumberColumn], is_inferred: bool, is_guessed: bool
    ) -> None:
        stored = {at: one for at, one in columns.items() if is_inferred or one.element is not None}
        for column in stored.values():
            doubt = numerals.doubt_about(column, list(columns.values())) if is_guessed else None
            if said := doubt or (is_inferred and numerals.unusual_number(column)):
                remark(self.name, f"column {column.name!r} {said}")
        suspects = {at: column for at, column in stored.items() if column.may_merge_codes}
        for column, merge in numerals.merged_codes(suspects, self._records()):
            remark(self.name, f"column {column.name!r} {merge}")

    def _survey(self, numbers: dict[int, numerals.NumberColumn]) -> set[int]:
        """Shows each number column its cells, and returns the columns that hold anything."""
        width = len(self._header.cells)
        unused = set(range(width))
        line, cells = 0, [""]
        empty_lines: list[int] = []
        for line, cells in self._records(empty_lines):
            if cells == self._header.cells:
                remark(self.name, f"line {line} repeats the header: if it is no record, remove it")
                continue
            if unused:
                unused -= {at for at, cell in enumerate(cells) if cell.strip()}
            for at, column in numbers.items():
                if at < len(cells):
                    column.add(restored(cells[at]), line)
        if empty_lines and empty_lines[0] < line:  # Spreadsheets add empty rows at the end.
            remedy = "fill in a cell" if self._quotes_all else 'write "" in its first cell'
            cause = f"line {empty_lines[0]} has only empty cells, and such rows are left out"
            remark(self.name, f"{cause}: if it is a record, {remedy}")
        if label := next(filter(_TOTAL.fullmatch, cells[:2]), None):
            remark(
                self.name,
                f"line {line} looks like a row of totals ({brief(label)}): if it is, remove it",
            )
        return set(range(width)) - unused

    def _column_names(self, used: set[int], is_field: IsField | None) -> dict[int, str]:
        line, given = self._header.line, [restored(cell.strip()) for cell in self._header.cells]
        if is_field is not None and not any(map(is_field, given)):
            cause = f"no header names a field of the model; the first row is {brief(given)}"
            raise self.error(line, cause)
        if is_field is None and (number := next((n for n in given if readings(n, ".,")), None)):
            remark(
                self.name, f"line {line} is taken as the header, though it has the number {number}"
            )
        names: dict[int, str] = {}
        for index, name in enumerate(given):
            if not name and index in used:
                name = f"column_{index + 1}"
                remark(self.name, f"column {index + 1} has no name, so it is called {name!r}")
            if name in names.values():
                raise self.error(line, f"the header has {name!r} twice: rename one")
            if name:
                names[index] = name
        return names

    def _misshapen(self, line: int, cells: list[str]) -> DecodeError:
        width, separator = len(self._header.cells), self._header.separator
        cause = f"the header has {width} cell{'s' * (width > 1)}, and this row has {len(cells)}: "
        cause += brief(separator.join(cells))
        if len(cells) > width:
            cause += f". A value with {separator!r} in it needs quotes"
            if line == self._header.line + 1:
                cause += f"; if line {line - 1} is a title, put an empty line under it"
            return self.error(line, cause, original=cells)
        missing = next(name for at, name, _ in self._columns if at >= len(cells))
        return self.error(line, cause, missing, cells)


def _for_a_spreadsheet(cell: str) -> str:
    """A cell that starts like a formula is kept as text, unless it is just a negative number."""
    return cell if _NEGATIVE.fullmatch(cell) else defused(restored(cell))


def _is_libsvm(lines: list[str]) -> bool:
    matches = [_LIBSVM.fullmatch(line.partition("#")[0].strip()) for line in lines]
    return all(matches) and any(match and match["pairs"] for match in matches)
