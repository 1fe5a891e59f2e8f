"""Writes an input in another format, publishing all of it or nothing."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from typedrecord._base.errors import DecodeError, SchemaError
from typedrecord._compression import compression_for
from typedrecord._convert.exports import table_stream, write_delimited, write_json_lines
from typedrecord._convert.formats import (
    SEPARATORS,
    WrongRequestError,
    format_to_write,
    table_compression,
)
from typedrecord._convert.inputs import BATCH_RECORDS, RecordFiles, TableFiles
from typedrecord._convert.records import decoded
from typedrecord._convert.views import View
from typedrecord._manifest.naming import has_placeholder
from typedrecord._manifest.publishing import old_shards
from typedrecord._reader.decoding import batch_decoder
from typedrecord._reader.reader import Reader
from typedrecord._shards import ShardedWriter, shard_names
from typedrecord._streams.locations import Location
from typedrecord._streams.sources import location_of
from typedrecord._writer.base import BaseWriter
from typedrecord._writer.writer import Writer

T = TypeVar("T")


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
        return list(map(folder.child, old_shards(folder, self._names, 0)))

    def run(self, source: RecordFiles | TableFiles) -> None:
        if self.format == "tfrecord":
            self._write_records(source.schema(), self._counted(source.payloads(), source))
            if isinstance(source, TableFiles) and not self.is_sharded:
                source.remark_on_bare_times(self.destination)
            return
        view = source.view()
        with table_stream(self._location, self._compression) as stream:
            self._export(source, view, stream)
            if self.written and not view.fields and self.format != "jsonl":
                raise SchemaError("the records have no features, and a table needs a column")
        if self.format != "parquet" and isinstance(source, RecordFiles):
            view.remark_on_feature_lists(self.destination)

    def _write_records(self, schema: Any, payloads: Iterable[bytes]) -> None:
        with ExitStack() as stack:
            if has_placeholder(self._location.base_name):
                # These shards appear as they fill: too soon if a bad row follows, or if they
                # replace the very files that are being read.
                spool = stack.enter_context(tempfile.TemporaryFile())
                with Writer(spool, bytes) as spooler:
                    spooler.write_many(payloads)
                spool.seek(0)
                payloads = Reader(spool, bytes)
            with self._writer(schema) as writer:
                writer._add_payloads(payloads)

    def _writer(self, schema: Any) -> BaseWriter[Any]:
        if not self.is_sharded:
            return Writer(self.destination, schema, compression=self._compression)
        return ShardedWriter(
            self.destination,
            schema,
            compression=self._compression,
            max_records=self.max_records,
            max_bytes=self.max_bytes,
        )

    def _export(self, source: RecordFiles | TableFiles, view: View, stream: IO[bytes]) -> None:
        report = source.reading.faults.report
        if self.format == "parquet":
            from typedrecord._convert.parquet import write_parquet

            decoder = batch_decoder(view.codec, BATCH_RECORDS, drop_remainder=False)
            batches = decoded(decoder, source.runs(), report)
            counted = self._counted(batches, source, lambda batch: batch.size)
            write_parquet(stream, view, counted)
            return
        objects = self._counted(view.objects(source.runs(), report), source)
        if self.format == "jsonl":
            write_json_lines(stream, objects)
        else:
            write_delimited(stream, objects, view, SEPARATORS[self.format], self.destination)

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
