"""`ShardedWriter`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from typedrecord._base.options import positive
from typedrecord._codec.base import Codec, PackFeatures
from typedrecord._codec.resolve import stored_schema
from typedrecord._compression import check_level, compression_for
from typedrecord._framing.frames import OVERHEAD_BYTES, Tally
from typedrecord._manifest.document import Manifest
from typedrecord._manifest.naming import ShardNames, has_placeholder
from typedrecord._manifest.publishing import publish_set
from typedrecord._models.schema import Schema
from typedrecord._streams.locations import Location
from typedrecord._streams.scan import MAX_RECORD_BYTES
from typedrecord._streams.sources import PathLike, StorageOptions, location_of
from typedrecord._writer.base import BaseWriter, Packer
from typedrecord._writer.outputs import FileOutput, Output
from typedrecord._writer.writer import StoringOptions

T = TypeVar("T")


class ShardingOptions(StoringOptions, total=False):
    max_records: int | None
    max_bytes: int | None


class ShardedWriter(BaseWriter[T]):
    """Writes records to a set of shards, and then a manifest that readers hold them to.

    Closing removes what is left of an older set of the same name.

    Args:
        pattern: a path or URL. ``train.tfrecord`` gives ``train.tfrecord-00000-of-00004`` and so
            on, all published on closing. A file name with ``{}`` or ``{shard:05d}`` in it
            publishes each shard as it fills.
        max_records: the most records in a shard.
        max_bytes: the most bytes in a shard, before compression. A larger record gets its own.

    The other arguments are those of `Writer`.

    Raises:
        SchemaError: `schema` cannot be stored.
        ValueError: the pattern or an option is wrong.
        OSError: the first shard cannot be created.
    """

    __module__ = "typedrecord"

    @overload
    def __init__(
        self: ShardedWriter[dict[str, Any]],
        pattern: PathLike,
        schema: type[dict[Any, Any]],
        **options: Unpack[ShardingOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, pattern: PathLike, schema: type[T] | Codec[T], **options: Unpack[ShardingOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: ShardedWriter[Any],
        pattern: PathLike,
        schema: Schema,
        **options: Unpack[ShardingOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, pattern: PathLike, schema: PackFeatures[T], **options: Unpack[ShardingOptions]
    ) -> None: ...
    def __init__(
        self,
        pattern: PathLike,
        schema: Any,
        *,
        max_records: int | None = None,
        max_bytes: int | None = None,
        compression: str | None = "auto",
        compression_level: int | None = None,
        fsync: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        packer: Packer[T] = Packer(schema, max_record_bytes)
        location = location_of(pattern, storage_options)
        chosen = compression_for(location.base_name, compression)
        check_level(compression_level)

        def open_shard(shard: Location) -> FileOutput:
            sink = shard.open_staged(fsync=fsync)
            return FileOutput(sink, shard.name, chosen, compression_level, tally=Tally())

        output = _ShardSet(
            location,
            open_shard,
            schema=manifest_schema(packer.codec),
            max_records=_limit("max_records", max_records),
            max_bytes=_limit("max_bytes", max_bytes),
            fsync=fsync,
        )
        super().__init__(packer, output)


def manifest_schema(codec: Codec[Any]) -> dict[str, Any] | None:
    schema = stored_schema(codec)
    return None if schema is None else dict(json.loads(schema.to_json()))


def shard_names(pattern: Location) -> ShardNames:
    """Raises ValueError unless the pattern ends in a file name, with any placeholder in that."""
    names = ShardNames(pattern.base_name)
    if pattern.name.endswith("/") or pattern.is_folder():
        raise ValueError(f"{pattern.name!r} is a folder: add a name for the shards to start with")
    if names.need_total and has_placeholder(pattern.parent().name):
        raise ValueError(f"the placeholder in {pattern.name!r} must be in the file's own name")
    return names


def _limit(name: str, value: int | None) -> int:
    return sys.maxsize if value is None else positive(name, value)


class _ShardSet(Output):
    def __init__(
        self,
        pattern: Location,
        open_shard: Callable[[Location], FileOutput],
        *,
        schema: dict[str, Any] | None,
        max_records: int,
        max_bytes: int,
        fsync: bool,
    ) -> None:
        self.name = pattern.name
        self.records = 0
        self._folder = pattern.parent()
        self._names = shard_names(pattern)
        self._open_shard = open_shard
        self._schema = schema
        self._max_records = max_records
        self._max_bytes = max_bytes
        self._fsync = fsync
        self._shards: list[FileOutput] = []
        self._filling: FileOutput | None = None
        self._filled_bytes = 0
        self._begin_shard()  # Now, so that a bad destination fails early and no set is empty.

    def _begin_shard(self) -> FileOutput:
        shard = self._open_shard(self._folder.child(self._names.shard(len(self._shards))))
        self._shards.append(shard)
        self._filling, self._filled_bytes = shard, 0
        return shard

    def _end_shard(self) -> None:
        if self._filling is None:
            return
        if self._names.need_total:
            self._filling.seal()
        else:
            self._filling.commit()
        self._filling = None

    def _unpublished(self) -> list[FileOutput]:
        if self._names.need_total:
            return self._shards
        return [] if self._filling is None else [self._filling]

    def add(self, payload: bytes) -> None:
        size = len(payload) + OVERHEAD_BYTES
        if self._filled_bytes and self._filled_bytes + size > self._max_bytes:
            self._end_shard()
        shard = self._filling or self._begin_shard()
        shard.add(payload)
        self.records += 1
        self._filled_bytes += size
        if shard.records >= self._max_records or self._filled_bytes >= self._max_bytes:
            self._end_shard()

    def flush(self) -> None:
        if self._filling is not None:
            self._filling.flush()

    def commit(self) -> None:
        self._end_shard()
        total = len(self._shards)
        shards = {self._names.shard(i, total): shard for i, shard in enumerate(self._shards)}
        manifest = Manifest((shard.entry(name) for name, shard in shards.items()), self._schema)
        staged = {name: shard.sink for name, shard in shards.items() if self._names.need_total}
        publish_set(self._folder, self._names, manifest, staged, fsync=self._fsync)

    def discard(self) -> None:
        for shard in self._unpublished():
            shard.discard()

    def abandon(self) -> str:
        if self._filling is not None:
            self._filling.seal()
        if holders := ", ".join(shard.sink.holder for shard in self._unpublished()):
            return f"there is no manifest, and its unpublished records are in {holders}"
        return "its shards are published, but there is no manifest"
