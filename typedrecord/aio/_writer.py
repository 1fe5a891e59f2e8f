"""`aio.Writer`."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from typedrecord._batches.batch import Batch
from typedrecord._files.outputs import (
    GATHER_BYTES,
    Destination,
    GuardedOutput,
    Mode,
    destination_name,
    output_opener,
    writer_is_closed,
)
from typedrecord._files.writer import Packer, WriterOptions
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.codec import Codec, PackFeatures
from typedrecord._storage.objects import is_async
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.frames.frame import OVERHEAD_BYTES
from typedrecord.aio._jobs import Lane
from typedrecord.aio._streams import Outbox

T = TypeVar("T")

_Step = Callable[[GuardedOutput], None]


class Writer(Generic[T]):
    """`typedrecord.Writer` for ``async with``, with the same arguments and errors.

    `destination` can also be an asyncio stream, or anything with ``async write(data)``. The file
    is opened on first use. A cancelled `write` or `write_batch` has written nothing, and a
    cancelled `flush` or `close` can be repeated. Concurrent calls take effect in their order.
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
        self._packer: Packer[T] = Packer(schema, max_record_bytes)
        self._name = destination_name(destination)
        self._outbox = Outbox(destination) if is_async(destination, "write") else None
        self._open_output = output_opener(
            self._outbox or destination,
            compression=compression,
            level=compression_level,
            mode=mode,
            fsync=fsync,
            max_record_bytes=self._packer.max_record_bytes,
            storage_options=storage_options,
        )
        self._lane = Lane()
        self._turn = asyncio.Lock()  # Callers queue here, so that a job wakes one and not all.
        self._guard: GuardedOutput | None = None
        self._gathered: list[bytes] = []
        self._gathered_bytes = 0
        self._records = 0
        self._is_closed = False
        self._stored: threading.Event | None = None
        """Set when the latest job has left its thread."""

    async def write(self, record: T) -> None:
        """Write one record. Raises as `typedrecord.Writer.write` does."""
        async with self._turn:
            await self._make_room()
            self._gather(self._packer.pack(record, self._name, self._records))

    async def write_sample(self, sample: T) -> None:
        """Write `sample` as `write` does, for code that is built around pack functions."""
        await self.write(sample)

    async def write_many(self, records: Iterable[T] | AsyncIterable[T]) -> None:
        """Write each of `records` in turn.

        Raises as `write` does, and the records before the one that failed stay written.
        """
        if isinstance(records, AsyncIterable):
            async for record in records:
                await self.write(record)
        else:
            for record in records:
                await self.write(record)

    async def write_batch(self, batch: Batch | Mapping[str, Any]) -> None:
        """Write the columns of `batch`. Raises as `typedrecord.Writer.write_batch` does."""
        async with self._turn:
            runs = await asyncio.to_thread(self._packer.encode_batch, batch, self._name)
            await self._make_room()
            for run in runs:
                for row in range(len(run)):
                    self._gather(bytes(run[row]))

    async def flush(self) -> None:
        """Store the records so far. Raises as `typedrecord.Writer.flush` does."""
        async with self._turn:
            await self._run(GuardedOutput.flush)

    async def close(self) -> None:
        """Finish and publish. Raises as `typedrecord.Writer.close` does."""
        async with self._turn:
            await self._end(GuardedOutput.close)

    async def __aenter__(self) -> Self:
        with self._interrupting_if_cancelled():
            await self._make_room()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._interrupting_if_cancelled():
            if kind is None:
                await self.close()
                return
            if self._outbox is not None:
                self._lane.cancel()  # The peer may never read again.
            # The block's own exception is the one to see.
            with suppress(Exception):
                await self._lane.settle()
            with suppress(Exception):
                await self._end(GuardedOutput.interrupt)

    @contextmanager
    def _interrupting_if_cancelled(self) -> Iterator[None]:
        """No later call would remove the hidden file, so a thread does, with nobody waiting."""
        try:
            yield
        except asyncio.CancelledError:
            if not self._is_closed and self._outbox is None and self._stored is not None:
                self._is_closed = True
                asyncio.get_running_loop().run_in_executor(
                    None, self._interrupt_after, self._stored
                )
            raise

    def _interrupt_after(self, stored: threading.Event) -> None:
        stored.wait()
        if self._guard is not None:
            with suppress(Exception):
                self._store(self._take_gathered(), GuardedOutput.interrupt)

    def _gather(self, payload: bytes) -> None:
        self._gathered.append(payload)
        self._gathered_bytes += len(payload) + OVERHEAD_BYTES
        self._records += 1

    async def _make_room(self) -> None:
        """All waiting comes before a record is taken, so a cancelled call has taken none."""
        while not self._is_closed and (self._guard is None or self._gathered_bytes >= GATHER_BYTES):
            await self._run(None)
        if self._is_closed:
            raise writer_is_closed(self._name)
        if self._guard is not None and not self._guard.is_open:
            raise self._guard.not_open()

    async def _end(self, step: _Step) -> None:
        await self._lane.settle()
        if not self._is_closed:
            self._is_closed = True
            self._start(step)
            await self._lane.settle()

    async def _run(self, step: _Step | None) -> None:
        await self._lane.settle()
        if self._is_closed:
            raise writer_is_closed(self._name)
        self._start(step)
        await self._lane.settle()

    def _take_gathered(self) -> list[bytes]:
        payloads = self._gathered.copy()
        self._gathered.clear()
        self._gathered_bytes = 0
        return payloads

    def _start(self, step: _Step | None) -> None:
        payloads = self._take_gathered()
        self._stored = stored = threading.Event()

        def store() -> GuardedOutput:
            try:
                return self._store(payloads, step)
            finally:
                stored.set()

        # No task, since a loop that is ending cancels them all, and these records would be lost.
        job = asyncio.get_running_loop().run_in_executor(None, store)
        if self._outbox is None or step is GuardedOutput.interrupt:
            self._lane.start(job)
        else:
            self._lane.start(_send(job, self._outbox, flush=step is not None))

    def _store(self, payloads: list[bytes], step: _Step | None) -> GuardedOutput:
        if self._guard is None:
            output = self._open_output()
            self._records = output.records
            self._guard = GuardedOutput(output)
            weakref.finalize(self, _hand_over, self._guard, self._gathered, self._outbox)
        if payloads:
            self._guard.add_all(payloads)
        if step is not None:
            step(self._guard)
        return self._guard


async def _send(stored: Awaitable[GuardedOutput], outbox: Outbox, *, flush: bool) -> None:
    guard = await stored
    try:
        await outbox.send(flush=flush)
    except Exception as error:
        guard.fail(error)
        raise


def _hand_over(guard: GuardedOutput, gathered: list[bytes], outbox: Outbox | None) -> None:
    """Give a writer that was never closed its last records, before it warns where they are."""
    if outbox is not None:
        outbox.close()  # No loop is at hand to send them, and the warning should say so.
    with suppress(Exception):
        guard.add_all(gathered)
