"""`Writer`, and what all writers share: packing records for an output."""

import functools
from collections.abc import Iterable
from typing import Any, Generic, Self, TypedDict, Unpack, overload

from typedrecord._batches.inputs import Columns
from typedrecord._batches.writing import BatchEncoder, batch_encoder
from typedrecord._errors import EncodeError, locate
from typedrecord._files import T, takes_options_of
from typedrecord._files.outputs import Destination, GuardedOutput, Mode, RecordOutput, output_opener
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES, positive
from typedrecord._records.codec import Codec, PackFeatures
from typedrecord._records.resolve import stream_codec
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.payloads import Payloads

WriterSchema = type[T] | Codec[T] | PackFeatures[T] | Schema


class Packer(Generic[T]):
    """Turns records into payloads that a reader with the same limit accepts."""

    def __init__(self, schema: Any, max_record_bytes: int) -> None:
        self.max_record_bytes = positive("max_record_bytes", max_record_bytes)
        self.codec: Codec[T] = stream_codec(schema, self.max_record_bytes)

    def pack(self, record: T, path: str, number: int) -> bytes:
        try:
            payload = self.codec.pack(record)
            if len(payload) > self.max_record_bytes:
                raise self._too_large(payload)
        except EncodeError as error:
            locate(error, path, number, None)
            raise
        return payload

    def encode_batch(self, batch: Columns, path: str) -> list[Payloads]:
        try:
            runs, first = self._batch_encoder.encode(batch), 0
            for run in runs:
                if len(run.buffer) > self.max_record_bytes:
                    too_large = run.ends - run.starts > self.max_record_bytes
                    if too_large[row := int(too_large.argmax())]:
                        raise locate(self._too_large(run[row]), path, first + row, None)
                first += len(run)
        except EncodeError as error:
            error.path = path
            raise
        return runs

    @functools.cached_property
    def _batch_encoder(self) -> BatchEncoder:
        return batch_encoder(self.codec)

    def _too_large(self, payload: bytes | memoryview) -> EncodeError:
        return EncodeError(
            f"the record takes {len(payload):,} bytes, more than max_record_bytes "
            f"({self.max_record_bytes:,})"
        )


class BaseWriter(Generic[T]):
    def __init__(self, packer: Packer[T], output: RecordOutput) -> None:
        self._packer = packer
        self._output = output
        self._guard = GuardedOutput(output)

    def write(self, record: T) -> None:
        """Write one record.

        Raises EncodeError if it is refused, which writes nothing and leaves the writer usable;
        OSError if storing fails, which ends the writer; and ValueError once it is closed, or in a
        forked child.
        """
        output, guard = self._output, self._guard
        payload = self._packer.pack(record, output.name, output.records)
        with guard.lock:  # This is `guard.storing`, spelled out because it runs once a record.
            if not guard.is_open:
                raise guard.not_open()
            try:
                output.add(payload)
            except BaseException as error:
                guard.fail(error)
                raise

    def write_sample(self, sample: T) -> None:
        """Write `sample` as `write` does, for code that is built around pack functions."""
        self.write(sample)

    def write_many(self, records: Iterable[T]) -> None:
        """Write each of `records` in turn.

        Raises as `write` does, and the records before the one that failed stay written.
        """
        for record in records:
            self.write(record)

    def write_batch(self, batch: Columns) -> None:
        """Write columns as records.

        `batch` is a `Batch`, a mapping of paths to columns, a data frame, or anything that has
        `__arrow_c_stream__`.

        Raises as `write` does. If a row is refused none is written, and the error's `record` is
        that row. Raises SchemaError unless the schema is a model.
        """
        runs = self._packer.encode_batch(batch, self._output.name)
        with self._guard.storing() as output:
            for run in runs:
                output.add_many(run)

    def flush(self) -> None:
        """Store the records so far. In live and append modes readers then see them.

        Raises OSError if storing fails, and ValueError once the writer is closed.
        """
        self._guard.flush()

    def close(self) -> None:
        """Finish and publish. Closing again does nothing.

        Raises OSError if that fails, or if an earlier failure lost records.
        """
        self._guard.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close() if kind is None else self._guard.interrupt()


class StoringOptions(TypedDict, total=False):
    compression: str | None
    compression_level: int | None
    fsync: bool
    max_record_bytes: int
    storage_options: StorageOptions


class WriterOptions(StoringOptions, total=False):
    mode: Mode


class Writer(BaseWriter[T]):
    """Writes records to one TFRecord file. Use it in a ``with`` block, or call `close`.

    Threads can share a writer. Each process needs its own.

    Args:
        destination: a path or URL, whose folders are created, or a binary file object, which the
            caller closes.
        schema: a model, `bytes`, `dict`, a protobuf class, a `Schema`, a `Codec`, or a function
            from a record to ``{key: Feature}``.
        compression: "auto" (by the path's suffix), "gzip", "zlib" or None.
        compression_level: from 0 to 9.
        mode: "replace" publishes the file on closing, and not if the ``with`` block raises. "live"
            writes in place, readable after each `flush`. "append" adds to an uncompressed file.
        fsync: whether flushing and closing wait for the disk.
        max_record_bytes: a larger record is refused, as is one whose arrays would take more once
            decoded.
        storage_options: passed to fsspec for URLs.

    Raises:
        SchemaError: `schema` cannot be stored.
        ValueError: an option is wrong, or the file to append to is compressed.
        CorruptRecordError: the file to append to ends in the middle of a record, or has a damaged
            header.
        OSError: the file cannot be created.
    """

    @overload
    def __init__(
        self: "Writer[dict[str, Any]]",
        destination: Destination,
        schema: type[dict[Any, Any]],
        **options: Unpack[WriterOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, destination: Destination, schema: WriterSchema[T], **options: Unpack[WriterOptions]
    ) -> None: ...
    @takes_options_of(output_opener)
    def __init__(self, destination: Destination, schema: Any, **options: Any) -> None:
        packer: Packer[T] = Packer(schema, options.get("max_record_bytes", MAX_RECORD_BYTES))
        super().__init__(packer, output_opener(destination, **options)())
