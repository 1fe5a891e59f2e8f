"""`aio.Writer`."""

import asyncio
import inspect
import io
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Generic, Self, Unpack, overload

from typedrecord._batches.inputs import Columns
from typedrecord._files import T
from typedrecord._files.outputs import (
    GATHER_BYTES,
    Destination,
    GuardedOutput,
    Mode,
    destination_name,
    output_opener,
    writer_is_closed,
)
from typedrecord._files.writer import Packer, WriterOptions, WriterSchema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._storage.objects import is_async, name_of
from typedrecord._storage.sources import StorageOptions
from typedrecord._wire.frames.frame import OVERHEAD_BYTES
from typedrecord._wire.payloads import Payloads
from typedrecord.aio._lane import Lane

_Step = Callable[[GuardedOutput], None]


class Writer(Generic[T]):
    """`typedrecord.Writer` for ``async with``, with the same arguments and errors.

    `destination` can also be an asyncio stream, or anything with ``async write(data)``. The file
    is opened on first use. A cancelled `write` or `write_batch` has written nothing, and a
    cancelled `flush` or `close` can be repeated. Concurrent calls take effect in their order.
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
        self._outbox = _Outbox(destination) if is_async(destination, "write") else None
        self._open_output = output_opener(
            self._outbox or destination,
            compression=compression,
            level=compression_level,
            mode=mode,
            fsync=fsync,
            max_record_bytes=self._packer.max_record_bytes,
            storage_options=storage_options,
        )
        # The loop adds to the queue, and each job in a thread stores all that is in it by then.
        self._queue: deque[bytes | Payloads] = deque()
        self._queued_bytes = self._records = 0
        self._lane = Lane()
        self._turn = asyncio.Lock()  # Callers wait here, so that a job wakes one and not all.
        self._storing = threading.Lock()
        self._guard: GuardedOutput | None = None
        self._is_closed = False

    async def write(self, record: T) -> None:
        """Write one record. Raises as `typedrecord.Writer.write` does."""
        async with self._turn:
            await self._make_room()
            self._queue.append(payload := self._packer.pack(record, self._name, self._records))
            self._queued_bytes += len(payload) + OVERHEAD_BYTES
            self._records += 1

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

    async def write_batch(self, batch: Columns) -> None:
        """Write the columns of `batch`. Raises as `typedrecord.Writer.write_batch` does."""
        async with self._turn:
            runs = await asyncio.to_thread(self._packer.encode_batch, batch, self._name)
            await self._make_room()
            for run in runs:
                self._queue.append(run)
                self._queued_bytes += len(run.buffer) + OVERHEAD_BYTES * len(run)
                self._records += len(run)

    async def flush(self) -> None:
        """Store the records so far. Raises as `typedrecord.Writer.flush` does."""
        async with self._turn:
            await self._run(GuardedOutput.flush)

    async def close(self) -> None:
        """Finish and publish. Raises as `typedrecord.Writer.close` does."""
        async with self._turn:
            await self._lane.settle()
            if not self._is_closed:
                await self._run(GuardedOutput.close)

    async def __aenter__(self) -> Self:
        try:
            await self._make_room()
        except asyncio.CancelledError:
            self._interrupt()
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None and self._outbox is not None:
            self._lane.cancel()  # The peer may never read again.
        try:
            if kind is None:
                await self.close()
        finally:
            self._interrupt()  # Also if closing was cancelled before it began.
        with suppress(Exception):  # The block's own exception is the one to see.
            await self._lane.settle()

    def _interrupt(self) -> None:
        """No later call would remove the hidden file, so a thread does, even if nobody waits."""

        def interrupt() -> None:
            with suppress(Exception):
                self._store(GuardedOutput.interrupt)

        if not self._is_closed:
            self._is_closed = True
            self._lane.cancel()
            self._lane.start(asyncio.get_running_loop().run_in_executor(None, interrupt))

    async def _make_room(self) -> None:
        """All waiting comes before a record is taken, so a cancelled call has taken none."""
        while self._guard is None or self._queued_bytes >= GATHER_BYTES:
            await self._run(None)
        if self._is_closed:
            raise writer_is_closed(self._name)
        if not self._guard.is_open:
            raise self._guard.not_open()

    async def _run(self, step: _Step | None) -> None:
        await self._lane.settle()
        if self._is_closed:
            raise writer_is_closed(self._name)
        self._is_closed, self._queued_bytes = step is GuardedOutput.close, 0
        # No task, since a loop that is ending cancels them all, and these records would be lost.
        job = asyncio.get_running_loop().run_in_executor(None, self._store, step)
        outbox = self._outbox
        self._lane.start(job if outbox is None else _send(job, outbox, flush=step is not None))
        await self._lane.settle()

    def _store(self, step: _Step | None) -> GuardedOutput:
        with self._storing:
            if self._guard is None:
                output = self._open_output()
                self._records, self._guard = output.records, GuardedOutput(output)
                weakref.finalize(self, _hand_over, self._guard, self._queue, self._outbox)
            _empty(self._queue, self._guard)
            if step is not None:
                step(self._guard)
            return self._guard


class _Outbox(io.BytesIO):
    """A file that holds what is written until `send` passes it to the stream."""

    def __init__(self, stream: Any) -> None:
        super().__init__()
        self.name = name_of(stream)
        self._stream = stream

    async def send(self, *, flush: bool) -> None:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        if data:
            await self._call("write", data)
            await self._call("drain")
        if flush:
            await self._call("flush")

    async def _call(self, method: str, *arguments: object) -> None:
        if hasattr(self._stream, method):
            result = getattr(self._stream, method)(*arguments)
            if inspect.isawaitable(result):
                await result


def _empty(queue: deque[bytes | Payloads], guard: GuardedOutput) -> None:
    if taken := [queue.popleft() for _ in range(len(queue))]:
        with guard.storing() as output:
            for each in taken:
                output.add_many(each) if isinstance(each, Payloads) else output.add(each)


async def _send(stored: Awaitable[GuardedOutput], outbox: _Outbox, *, flush: bool) -> None:
    guard = await stored
    try:
        await outbox.send(flush=flush)
    except Exception as error:
        guard.fail(error)
        raise


def _hand_over(
    guard: GuardedOutput, queue: deque[bytes | Payloads], outbox: _Outbox | None
) -> None:
    """Give a writer that was never closed its last records, before it warns where they are."""
    if outbox is not None:
        outbox.close()  # No loop is at hand to send them, and the warning should say so.
    with suppress(Exception):
        _empty(queue, guard)
