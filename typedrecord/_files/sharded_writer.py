"""`ShardedWriter` and `commit_parts`, and dividing payloads among shards."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack, overload

from typedrecord._files import T
from typedrecord._files.outputs import FileOutput, RecordOutput
from typedrecord._files.shuffling import ShuffledOutput, key_stream
from typedrecord._files.writer import BaseWriter, Packer, StoringOptions, WriterSchema
from typedrecord._options import MAX_RECORD_BYTES, index_and_count, positive
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import model_of
from typedrecord._sets.manifest import ShardEntry
from typedrecord._sets.publishing import (
    PartLabel,
    begin_part,
    begin_set,
    commit,
    commit_receipts,
    leave_receipt,
)
from typedrecord._sets.staging import NewSet, Part, Staging
from typedrecord._storage.sources import PathLike, StorageOptions, location_of
from typedrecord._wire.frames.compression import check_level, compression_for
from typedrecord._wire.frames.frame import OVERHEAD_BYTES, RecordDigest
from typedrecord._wire.payloads import Payloads


@dataclass
class ShardOptions:
    """How a part is divided and stored. Raises ValueError for a wrong limit or level."""

    max_records: int | None = None
    max_bytes: int | None = None
    compression: str | None = "auto"
    compression_level: int | None = None

    def __post_init__(self) -> None:
        check_level(self.compression_level)
        self.most_records, self.most_bytes = (
            sys.maxsize if limit is None else positive(name, limit)
            for name, limit in (("max_records", self.max_records), ("max_bytes", self.max_bytes))
        )


def manifest_schema(codec: Codec[Any]) -> dict[str, Any] | None:
    return dict(json.loads(model.schema.to_json())) if (model := model_of(codec)) else None


class PartOutput(RecordOutput):
    """Divides payloads among the hidden shards of one part, which `finish` returns.

    For a writer that publishes or announces its own part, `begin` is called before the first shard
    is made, and `commit` gives the part to `deliver`.
    """

    def __init__(
        self,
        staging: Staging,
        options: ShardOptions,
        begin: Callable[[], object] = lambda: None,
        deliver: Callable[[Part], object] = lambda part: None,
    ) -> None:
        pattern = staging.new_set.pattern
        self.name, self.records = pattern.name, 0
        self._staging, self._deliver = staging, deliver
        self._compression = compression_for(pattern.base_name, options.compression)
        self._level = options.compression_level
        self._max_records, self._max_bytes = options.most_records, options.most_bytes
        self._entries: list[ShardEntry] = []
        self._filling: FileOutput | None = None
        self._filled_bytes = 0
        try:
            begin()
            self._begin_shard()  # Now, so that a bad destination fails early and no part is empty.
        except BaseException:
            self.discard()
            raise

    def _begin_shard(self) -> FileOutput:
        place = self._staging.stage()
        sink = place.open_direct(fsync=self._staging.new_set.fsync)
        shard = FileOutput(sink, place.base_name, self._compression, self._level, RecordDigest())
        self._filling = shard
        return shard

    def _end_shard(self, *, is_last: bool = False) -> None:
        if (shard := self._filling) is not None:
            shard.seal()
            index = len(self._entries)
            name = shard.name if is_last else self._staging.show_early(index, shard.name)
            self._entries.append(shard.entry(name))
            self._filling, self._filled_bytes = None, 0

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

    def add_many(self, payloads: Payloads) -> None:
        totals = (payloads.ends - payloads.starts + OVERHEAD_BYTES).cumsum()
        first = 0
        while first < len(payloads):
            before = int(totals[first - 1]) if first else 0
            room = min(self._max_bytes - self._filled_bytes, int(totals[-1]) - before)
            fitting = int(totals.searchsorted(before + room, "right")) - first
            if not fitting and self._filled_bytes:
                self._end_shard()
                continue
            shard = self._filling or self._begin_shard()
            count = min(max(fitting, 1), self._max_records - shard.records)
            shard.add_many(payloads.select(slice(first, first + count)))
            first += count
            self.records += count
            self._filled_bytes += int(totals[first - 1]) - before
            if shard.records >= self._max_records or self._filled_bytes >= self._max_bytes:
                self._end_shard()

    def flush(self) -> None:
        if self._filling is not None:
            self._filling.flush()

    def finish(self) -> Part:
        self._end_shard(is_last=True)
        return tuple(self._entries)

    def commit(self) -> None:
        try:
            self._deliver(self.finish())
        finally:
            self._staging.unlock()

    def discard(self) -> None:
        with self._staging:
            if self._filling is not None:
                self._filling.discard()
            self._staging.discard()

    def abandon(self) -> str:
        with self._staging:
            if self._filling is not None:
                self._filling.seal()
            if holders := self._staging.keep():
                return f"until the set is written again, its unpublished records are in {holders}"
        return "its shards are published, but there is no manifest"


def whole_set(new_set: NewSet, options: ShardOptions, *, early: bool = False) -> PartOutput:
    """The output of a lone writer, whose one part is the set. Raises as `begin_set` does."""
    staging = Staging(new_set)
    begin = partial(begin_set, staging, early=early)
    return PartOutput(staging, options, begin, lambda part: commit(staging, [part]))


class ShardingOptions(StoringOptions, total=False):
    max_records: int | None
    max_bytes: int | None
    part: tuple[int, int] | None
    run: str | None
    shuffle: int | None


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
        shuffle: a seed, to store the records in a random order. They wait in the temporary folder,
            uncompressed, and no shard appears before closing. Each part is shuffled by itself.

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
        self: "ShardedWriter[dict[str, Any]]",
        pattern: PathLike,
        schema: type[dict[Any, Any]],
        **options: Unpack[ShardingOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, pattern: PathLike, schema: WriterSchema[T], **options: Unpack[ShardingOptions]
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
        shuffle: int | None = None,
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
        options = ShardOptions(max_records, max_bytes, compression, compression_level)
        index, count = (0, 1) if part is None else index_and_count("part", part)
        keys = None if shuffle is None else key_stream(shuffle, index)
        location = location_of(pattern, storage_options)
        new_set = NewSet(location, manifest_schema(packer.codec), fsync)
        if part is None:
            output = whole_set(new_set, options, early=keys is None)
        else:
            chosen = compression_for(location.base_name, compression)
            label = PartLabel(index, count, location.base_name, chosen, run)
            staging = Staging(new_set, label.owner)
            deliver = partial(leave_receipt, staging, label)
            output = PartOutput(staging, options, partial(begin_part, staging), deliver)
        super().__init__(packer, output if keys is None else ShuffledOutput(output, keys))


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
    commit_receipts(location_of(pattern, storage_options), run)


def _check_run(run: object) -> None:
    if run is not None and not isinstance(run, str):
        raise TypeError(f"run is {run!r}; it must be text, such as {str(run)!r}")
