"""Keeps what `--skip-invalid` passes over, in the format that it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from typedrecord._errors import DecodeError
from typedrecord._files.writer import Writer
from typedrecord._storage.sources import location_of
from typedrecord._tables.exports import table_stream
from typedrecord._tables.formats import (
    SEPARATORS,
    WrongRequestError,
    format_to_write,
    table_compression,
)
from typedrecord._tables.inputs import RecordFiles, TableFiles
from typedrecord._tables.rows import RowError


@contextmanager
def rejects_file(
    name: str, source: RecordFiles | TableFiles
) -> Iterator[Callable[[DecodeError], None]]:
    """Gives the function that keeps an error's row or record.

    The file appears if the block ends well, even if it is empty, so that an older one cannot pass
    for this run's. Raises WrongRequestError if the name does not suit the input.
    """
    kinds = {format_to_write(name), source.format}
    if len(kinds) > 1 and not kinds <= SEPARATORS.keys():
        raise WrongRequestError(
            f"rejects keep the format of the input: end their name with .{source.format}"
        )
    if isinstance(source, RecordFiles):
        with Writer(name, bytes) as writer:
            yield lambda error: writer.write(error.payload or b"")
        return
    first, *others = source.tables
    if odd := next((table for table in others if table.heading() != first.heading()), None):
        raise WrongRequestError(
            f"{first.name} and {odd.name} differ in format or columns, so one file cannot keep "
            "the rejects of both: convert them one at a time"
        )
    compression = table_compression(name, "auto")
    with (
        table_stream(location_of(name), compression) as stream,
        first.copier(stream, name) as copy,
    ):

        def keep(error: DecodeError) -> None:
            assert isinstance(error, RowError)
            copy(error.original)

        yield keep
