"""`aio.Reader`."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Self, TypeVar, Unpack, cast, overload
from weakref import WeakSet

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._files.decoding import Decoder, Groups, batch_groups, record_groups
from typedrecord._files.fault_policy import FaultPolicy, OnCorrupt, OnInvalid, Report
from typedrecord._files.read_ahead import Preparer
from typedrecord._files.reader_base import BaseReader, ReaderOptions
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._records.compressed import RecordPreparer
from typedrecord._sets.shards import Source
from typedrecord._storage.objects import is_async
from typedrecord._storage.sources import StorageOptions
from typedrecord.aio._passes import Pass
from typedrecord.aio._streams import AsyncReadable, Inbox

T = TypeVar("T")
Item = TypeVar("Item")


class Reader(BaseReader[T]):
    """`typedrecord.Reader` for ``async for``, with the same arguments and errors.

    `source` can also be an asyncio stream, or anything with ``async read(size)``. Files are looked
    for on first use. Cancelling a wait loses nothing: the same iterator goes on where it was.
    Functions given as `on_invalid` and `on_corrupt` are called on the event loop.
    """

    @overload
    def __init__(
        self: Reader[dict[str, Any]],
        source: Source | AsyncReadable,
        schema: type[dict[Any, Any]],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: Source | AsyncReadable,
        schema: type[T] | Codec[T],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Reader[Any],
        source: Source | AsyncReadable,
        schema: Schema,
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: Source | AsyncReadable,
        schema: UnpackFeatures[T],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    def __init__(
        self,
        source: Source | AsyncReadable,
        schema: Any,
        *,
        compression: str | None = "auto",
        check_integrity: bool = True,
        check_schema: bool = True,
        on_invalid: OnInvalid = "raise",
        on_corrupt: OnCorrupt = "raise",
        shard: tuple[int, int] | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
        threads: int = 1,
    ) -> None:
        super().__init__(
            Inbox(source) if is_async(source, "read") else cast(Source, source),
            schema,
            compression=compression,
            check_integrity=check_integrity,
            check_schema=check_schema,
            faults=FaultPolicy(on_invalid, on_corrupt),
            shard=shard,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
            threads=threads,
        )

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._inbox = self._source if isinstance(self._source, Inbox) else None
        self._planning = threading.Lock()
        self._open_passes: WeakSet[Pass[Any]] = WeakSet()
        self._samples: Pass[T] | None = None

    def __aiter__(self) -> AsyncIterator[T]:
        # A stream cannot start again, so a second loop takes over from the first.
        return self._lasting_pass() if self._inbox else self._record_pass()

    def batches(self, size: int, *, drop_remainder: bool = False) -> AsyncIterator[Batch[T]]:
        """Iterate over batches. The arguments are those of `typedrecord.Reader.batches`.

        Raises as that does.
        """
        batcher = Batcher(self._codec, size, drop_remainder)
        return self._begin(partial(batch_groups, batcher), batcher)

    async def read_sample(self) -> T | None:
        """Return the next record, or None at the end. Raises as iterating does."""
        return await anext(self._lasting_pass(), None)

    async def close(self) -> None:
        """Close the files of unfinished passes, which then raise ValueError. New ones can start."""
        self._samples = None
        for unfinished in list(self._open_passes):
            await unfinished.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _lasting_pass(self) -> Pass[T]:
        self._samples = self._samples or self._record_pass()
        return self._samples

    def _record_pass(self) -> Pass[T]:
        return self._begin(partial(record_groups, self._codec), RecordPreparer.of(self._codec))

    def _begin(self, decode: Decoder[Item], preparer: Preparer | None = None) -> Pass[Item]:
        def groups(report: Report) -> Groups[Item]:
            with self._planning:
                plan = self._find_plan()
            yield from decode(self._runs_of(plan, report, preparer), report)

        self._faults.skipped = 0
        begun = Pass(groups, self._faults, self._inbox)
        self._open_passes.add(begun)
        return begun
