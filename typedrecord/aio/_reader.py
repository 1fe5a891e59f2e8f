"""`aio.Reader`."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Generic, Self, TypeVar, Unpack, cast, overload
from weakref import WeakSet

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._files.decoding import Groups
from typedrecord._files.fault_policy import OnCorrupt, OnInvalid, Report
from typedrecord._files.reader import ReaderOptions, SpanReader
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._sets.shards import Source
from typedrecord._storage.objects import is_async
from typedrecord._storage.sources import StorageOptions
from typedrecord.aio._passes import OnFirstUse, Pass
from typedrecord.aio._streams import AsyncReadable, Inbox

T = TypeVar("T")


class Reader(Generic[T]):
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
        progress: bool = False,
    ) -> None:
        self._spans: SpanReader[T] = SpanReader(
            schema,
            compression=compression,
            check_integrity=check_integrity,
            check_schema=check_schema,
            on_invalid=on_invalid,
            on_corrupt=on_corrupt,
            shard=shard,
            max_record_bytes=max_record_bytes,
            storage_options=storage_options,
            threads=threads,
            progress=progress,
        )
        self._inbox = Inbox(source) if is_async(source, "read") else None
        self._plan = OnFirstUse(partial(self._spans.plan, self._inbox or cast(Source, source)))
        self._open_passes: WeakSet[Pass[Any]] = WeakSet()
        self._samples: Pass[T] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_spans": copy.copy(self._spans), "_plan": self._plan, "_inbox": self._inbox}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _open_passes=WeakSet(), _samples=None)

    @property
    def skipped(self) -> int:
        """How many invalid records and damaged stretches the latest pass has gone past."""
        return self._spans.faults.skipped

    def __aiter__(self) -> AsyncIterator[T]:
        # A stream cannot start again, so a second loop takes over from the first.
        return self._lasting_pass() if self._inbox else self._begin(None)

    def batches(self, size: int, *, drop_remainder: bool = False) -> AsyncIterator[Batch[T]]:
        """Iterate over batches. The arguments are those of `typedrecord.Reader.batches`.

        Raises as that does.
        """
        return self._begin(Batcher(self._spans.codec, size, drop_remainder))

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
        self._samples = self._samples or self._begin(None)
        return self._samples

    def _begin(self, batcher: Batcher | None) -> Pass[Any]:
        def groups(report: Report) -> Groups[Any]:
            yield from self._spans.groups(self._plan.get(), batcher, report=report)

        self._spans.faults.skipped = 0
        begun = Pass(groups, self._spans.faults, self._inbox)
        self._open_passes.add(begun)
        return begun
