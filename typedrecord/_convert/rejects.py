"""Keeps what `--skip-invalid` passes over, in the format that it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from typedrecord._base.errors import DecodeError
from typedrecord._convert.exports import table_stream
from typedrecord._convert.formats import (
    SEPARATORS,
    WrongRequestError,
    format_to_write,
    table_compression,
)
from typedrecord._convert.inputs import RecordFiles, TableFiles
from typedrecord._convert.rows import RowError, remark
from typedrecord._streams.sources import location_of
from typedrecord._writer.writer import Writer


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
            for importer in source.importers:
                importer.note_reject(error)

        yield keep
    if source.reading.dates.order is None:
        _remark_on_date_orders(name, source)


def _remark_on_date_orders(name: str, source: TableFiles) -> None:
    lost = {item for each in source.importers for item in each.orders_lost_in_rejects().items()}
    formats = {"%d/%m/%Y" if order == "day" else "%m/%d/%Y" for _, order in lost}
    if not lost:
        return
    facts = " and ".join(f"{path!r} has the {order} first" for path, order in sorted(lost))
    remedy = f"convert it with --date-format {min(formats)}"
    if len(formats) > 1:
        remedy = "no one --date-format fits, so write those dates as YYYY-MM-DD"
    remark(name, f"{facts}, which these rows alone do not show: {remedy}")
