"""`Writer`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, cast, get_args, overload

from typedrecord._files.outputs import FileOutput, Mode, open_file, refuse_to_append
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._files.writer_base import BaseWriter, Packer
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec, PackFeatures
from typedrecord._storage.objects import BinaryWriter, ObjectSink, is_file_object, name_of
from typedrecord._storage.redaction import redacted
from typedrecord._storage.sources import PathLike, StorageOptions, location_of, path_text
from typedrecord._wire.compression import check_level, compression_for

T = TypeVar("T")

Destination = PathLike | BinaryWriter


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
        self: Writer[dict[str, Any]],
        destination: Destination,
        schema: type[dict[Any, Any]],
        **options: Unpack[WriterOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, destination: Destination, schema: type[T] | Codec[T], **options: Unpack[WriterOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Writer[Any],
        destination: Destination,
        schema: Schema,
        **options: Unpack[WriterOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, destination: Destination, schema: PackFeatures[T], **options: Unpack[WriterOptions]
    ) -> None: ...
    def __init__(
        self,
        destination: Destination,
        schema: Any,
        *,
        compression: str | None = "auto",
        compression_level: int | None = None,
        mode: Mode = "replace",
        fsync: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        packer: Packer[T] = Packer(schema, max_record_bytes)
        open_output = output_opener(
            destination,
            compression=compression,
            level=compression_level,
            mode=mode,
            fsync=fsync,
            max_record_bytes=packer.max_record_bytes,
            storage_options=storage_options,
        )
        super().__init__(packer, open_output())


def output_opener(
    destination: Destination,
    *,
    compression: str | None,
    level: int | None,
    mode: Mode,
    fsync: bool,
    max_record_bytes: int,
    storage_options: StorageOptions,
) -> Callable[[], FileOutput]:
    """Check a writer's options now, and leave the I/O to the function returned."""
    if mode not in get_args(Mode):
        raise ValueError(f"mode is {mode!r}; it can be 'replace', 'live' or 'append'")
    check_level(level)
    is_object = is_file_object(destination, "write")
    name = destination_name(destination)
    # A file object's name says nothing: it may be compressing already, as gzip.open's does.
    chosen = compression_for("" if is_object else name, compression)
    if mode == "append":
        refuse_to_append(name, chosen)
    if is_object:
        sink = ObjectSink(cast(BinaryWriter, destination))
        return partial(FileOutput, sink, name, chosen, level, keeps_partial=mode != "replace")
    return lambda: open_file(
        location_of(cast(PathLike, destination), storage_options),
        chosen,
        level,
        mode=mode,
        fsync=fsync,
        max_record_bytes=max_record_bytes,
    )


def destination_name(destination: object) -> str:
    is_object = is_file_object(destination, "write")
    return name_of(destination) if is_object else redacted(path_text(destination))
