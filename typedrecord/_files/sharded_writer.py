"""`ShardedWriter` and `commit_parts`."""

from __future__ import annotations

from typing import Any, TypeVar, Unpack, overload

from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._files.shard_output import ShardOptions, ShardSet
from typedrecord._files.writer import StoringOptions
from typedrecord._files.writer_base import BaseWriter, Packer
from typedrecord._models.schema import Schema
from typedrecord._options import index_and_count
from typedrecord._records.codec import Codec, PackFeatures
from typedrecord._sets.parts import publish_parts
from typedrecord._storage.sources import PathLike, StorageOptions, location_of

T = TypeVar("T")


class ShardingOptions(StoringOptions, total=False):
    max_records: int | None
    max_bytes: int | None
    part: tuple[int, int] | None
    run: str | None


class ShardedWriter(BaseWriter[T]):
    """Writes records to a set of shards, and then a manifest that readers hold them to.

    The new set replaces an older one of the same name in one transaction: whatever stops the
    writer, readers find all of the old set or all of the new one.

    Args:
        pattern: a path or URL. ``train.tfrecord`` gives ``train.tfrecord-00000-of-00004`` and so
            on, all published on closing. With ``{}`` or ``{shard:05d}`` in the file name, each
            shard is published as it fills, unless there is an older set.
        max_records: the most records in a shard.
        max_bytes: the most bytes in a shard, before compression. A larger record gets its own.
        part: ``(index, count)``, to write one of `count` parts, which stay hidden until
            `commit_parts` publishes them all. Writing a part again replaces it.
        run: with `part`, a text such as a job's id, which tells these parts from other runs'.

    The other arguments are those of `Writer`.

    Raises:
        SchemaError: `schema` cannot be stored.
        ValueError: the pattern or an option is wrong.
        FileExistsError: a set that differs only in its compression suffix is there.
        OSError: another writer is writing this set or part on a local disk, or the first shard
            cannot be created.
    """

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
        part: tuple[int, int] | None = None,
        run: str | None = None,
        compression: str | None = "auto",
        compression_level: int | None = None,
        fsync: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        packer: Packer[T] = Packer(schema, max_record_bytes)
        _check_run(run)
        if part is None and run is not None:
            raise ValueError("run tells apart the parts of different runs, so it needs part too")
        if part is not None and run is None:
            raise ValueError(
                "part needs run, or a part that an earlier job left could be published as this "
                "one's. Give every writer and commit_parts one text that is new for each job, "
                "such as run='job-17'"
            )
        options = ShardOptions(
            max_records=max_records,
            max_bytes=max_bytes,
            compression=compression,
            compression_level=compression_level,
            fsync=fsync,
            part=None if part is None else index_and_count("part", part),
            run=run,
        )
        location = location_of(pattern, storage_options)
        super().__init__(packer, ShardSet(location, packer.codec, options))


def commit_parts(
    pattern: PathLike, *, run: str | None = None, storage_options: StorageOptions = None
) -> None:
    """Publish the parts that ``ShardedWriter(pattern, part=...)`` wrote, as one set, in order.

    If it raises, the parts stay, and it can be called again. It also finishes the renames of any
    writer of `pattern` that was stopped while publishing.

    Args:
        run: that of the writers. A part that another run left counts as missing. None takes the
            parts that release 2 wrote with no run.
        storage_options: passed to fsspec for URLs.

    Raises:
        FileNotFoundError: a part is missing or unfinished, or there are none.
        SchemaError: the parts have different schemas.
        ValueError: they have different patterns or compressions.
        OSError: a part is still being written on a local disk, or publishing fails.
    """
    _check_run(run)
    publish_parts(location_of(pattern, storage_options), run)


def _check_run(run: object) -> None:
    if run is not None and not isinstance(run, str):
        raise TypeError(f"run is {run!r}; it must be text, such as {str(run)!r}")
