"""Writes an input in another format, publishing all of it or nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC
from typing import IO, Any, TypeVar

from typedrecord._batches.batcher import Batcher
from typedrecord._errors import DecodeError, SchemaError
from typedrecord._files.decoding import batches_in
from typedrecord._files.outputs import GuardedOutput, Output, output_opener
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._files.sharded_writer import ShardOptions, manifest_schema, whole_set
from typedrecord._files.writer import Packer, Writer
from typedrecord._records.codec import Codec
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.replaced import old_shards
from typedrecord._sets.shard_names import has_placeholder
from typedrecord._sets.staging import NewSet, shard_names
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import location_of
from typedrecord._tables.delimited import write_delimited
from typedrecord._tables.formats import (
    SEPARATORS,
    WrongRequestError,
    format_to_write,
    table_compression,
    table_stream,
)
from typedrecord._tables.inputs import BATCH_RECORDS, RecordFiles, TableFiles
from typedrecord._tables.jsonlines import write_json_lines
from typedrecord._tables.rows import RowError
from typedrecord._tables.spelling import View
from typedrecord._wire.compression import compression_for

T = TypeVar("T")

_log = logging.getLogger("typedrecord")


@dataclass
class Conversion:
    """Raises ValueError if the options do not suit the destination."""

    destination: str
    compression: str = "auto"
    max_records: int | None = None
    max_bytes: int | None = None
    written: int = 0

    def __post_init__(self) -> None:
        self.format = format_to_write(self.destination)
        self._location = location_of(self.destination)
        self._compression = compression_for(self.destination, self.compression)
        limit = self.max_records or self.max_bytes
        self.is_sharded = bool(limit or has_placeholder(self._location.base_name))
        if self.format != "tfrecord" and self.is_sharded:
            raise WrongRequestError("only TFRecord output can be split into shards")
        if self.format != "tfrecord":
            self._compression = table_compression(self.destination, self.compression)
        if self.is_sharded:
            self._names = shard_names(self._location)

    def replaces(self) -> list[Location]:
        """The files that writing will overwrite or remove."""
        if not self.is_sharded:
            return [self._location]
        folder = self._location.parent()
        if not folder.is_folder():
            return []
        old = old_shards(folder, self._names, SettledFolder.listed(folder).names)
        return list(map(folder.child, sorted(old)))

    def run(self, source: RecordFiles | TableFiles, *, in_place: bool = False) -> None:
        """`in_place` if what it replaces is the input, which may then change its compression."""
        if self.format == "tfrecord":
            self._write_records(source, in_place)
            return
        view = source.view()
        with table_stream(self._location, self._compression) as stream:
            self._export(source, view, stream)
            if (
                self.written
                and not (view.fields or view.root.keeps_extras)
                and self.format != "jsonl"
            ):
                raise SchemaError("the records have no features, and a table needs a column")

    def _write_records(self, source: RecordFiles | TableFiles, in_place: bool) -> None:
        payloads = self._counted(source.payloads(), source)
        if not self.is_sharded:
            output: Output = output_opener(self.destination, compression=self._compression)()
        else:
            codec = Packer[Any](source.schema(), MAX_RECORD_BYTES).codec
            new_set = NewSet(self._location, manifest_schema(codec), recompress=in_place)
            if isinstance(source, RecordFiles) and not source.vouches_for_schema():
                payloads = _held_to(codec, payloads, new_set)
            # Not early: shards that appeared as they filled would stay if a bad row followed.
            options = ShardOptions(self.max_records, self.max_bytes, self._compression)
            output = whole_set(new_set, options)
        with GuardedOutput(output) as guard:
            guard.add_all(payloads)

    def _export(self, source: RecordFiles | TableFiles, view: View, stream: IO[bytes]) -> None:
        report = source.reading.faults.report
        if self.format == "parquet":
            from typedrecord._tables.parquet import write_parquet

            batcher = Batcher(view.codec, BATCH_RECORDS, drop_remainder=False)
            batches = batches_in(source.runs(), batcher, report)
            counted = self._counted(batches, source, lambda batch: batch.size)
            write_parquet(stream, view, counted, source.reading.options.timezone is UTC)
            return
        objects = self._counted(view.objects(source.runs(), report, self.format), source)
        if self.format == "jsonl":
            write_json_lines(stream, objects)
        else:
            write_delimited(stream, objects, view, SEPARATORS[self.format])

    def _counted(
        self,
        items: Iterable[T],
        source: RecordFiles | TableFiles,
        size: Callable[[T], int] = lambda item: 1,
    ) -> Iterator[T]:
        for item in items:
            self.written += size(item)
            yield item
        if source.reading.faults.skipped and not self.written:
            raise DecodeError("every record was skipped, so nothing is written")


def _held_to(codec: Codec[Any], payloads: Iterator[bytes], new_set: NewSet) -> Iterator[bytes]:
    """The same payloads. If one does not fit the codec, the manifest will not name its schema."""
    for payload in payloads:
        yield payload
        try:
            codec.unpack(payload)
        except DecodeError as error:
            _log.warning(
                "the copy's manifest names no schema, since a record does not fit the one in the "
                "input's manifest. Give --model to name another. %s",
                error,
            )
            new_set.schema = None
            yield from payloads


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
