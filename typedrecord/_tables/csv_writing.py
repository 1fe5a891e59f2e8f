"""Writes rows of CSV or TSV so that they read back the same."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from typedrecord._tables.cells import defused


@contextmanager
def row_writer(
    stream: IO[bytes], separator: str, header: Sequence[str]
) -> Iterator[Callable[[Sequence[str]], None]]:
    """Writes the header, and gives the function that writes a row. The stream stays open."""
    text = io.TextIOWrapper(stream, "utf-8", newline="", write_through=True)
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
    yield write
    text.detach()
