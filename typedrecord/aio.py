"""`Reader`, `Writer` and `Dataset` for asyncio. Files are read and written off the event loop."""

import asyncio
import inspect
import io
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any, Generic, Protocol, Self, SupportsIndex, Unpack, overload

from numpy.typing import NDArray

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._batches.inputs import Columns
from typedrecord._errors import TypedRecordError
from typedrecord._files import T, takes_options_of
from typedrecord._files.dataset import DatasetOptions, Indices, RecordTable, indexer
from typedrecord._files.decoding import Groups
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._files.outputs import (
    GATHER_BYTES,
    Destination,
    GuardedOutput,
    destination_name,
    output_opener,
    writer_is_closed,
)
from typedrecord._files.reader import BaseReader, ReaderOptions, ReaderSchema, SpanReader
from typedrecord._files.writer import Packer, WriterOptions, WriterSchema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._sets.shards import Source, items_of
from typedrecord._storage.objects import is_async, name_of
from typedrecord._wire.frames.frame import OVERHEAD_BYTES
from typedrecord._wire.frames.scanner import CHUNK_BYTES
from typedrecord._wire.payloads import Payloads

__all__ = ["Dataset", "Reader", "Writer"]

_Step = Callable[[GuardedOutput], None]
_POLL_SECONDS = 0.01  # For a non-blocking file, which cannot say when it has bytes.


class AsyncReadable(Protocol):
    def read(self, size: int, /) -> Awaitable[bytes]: ...


_Source = Source | AsyncReadable


class Reader(BaseReader[T]):
    """`typedrecord.Reader` for ``async for``, with the same arguments and errors.

    `source` can also be an asyncio stream, or anything with ``async read(size)``. Files are looked
    for on first use. Cancelling a wait loses nothing: the same iterator goes on where it was.
    Functions given as `on_invalid` and `on_corrupt` are called on the event loop.
    """

    @overload
    def __init__(
        self: "Reader[dict[str, Any]]",
        source: _Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[ReaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: _Source, schema: ReaderSchema[T], **options: Unpack[ReaderOptions]
    ) -> None: ...
    @takes_options_of(SpanReader)
    def __init__(self, source: Any, schema: Any, **options: Any) -> None:
        super().__init__(SpanReader(schema, **options))
        self._inbox = _Inbox(source) if is_async(source, "read") else None
        self._plan = _OnFirstUse(self._spans.plan, self._inbox or source)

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

    def _lasting_pass(self) -> AsyncIterator[T]:
        self._samples = samples = self._samples or self._begin(None)
        return samples

    def _begin(self, batcher: Batcher | None) -> AsyncIterator[Any]:
        def groups(report: Report) -> Groups[Any]:
            return self._spans.groups(self._plan.get(), batcher, report=report)

        self._spans.faults.skipped = 0
        begun = _Pass(groups, self._spans.faults, self._inbox)
        self._open_passes.add(begun)
        return begun


class Dataset(Generic[T]):
    """`typedrecord.Dataset` for asyncio, with the same arguments and errors.

    The files are indexed on first use. `len` cannot wait for that, so before calling it enter
    ``async with``, or ``await`` the dataset itself.
    """

    @overload
    def __init__(
        self: "Dataset[dict[str, Any]]",
        source: Source,
        schema: type[dict[Any, Any]],
        **options: Unpack[DatasetOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, source: Source, schema: ReaderSchema[T], **options: Unpack[DatasetOptions]
    ) -> None: ...
    @takes_options_of(indexer)
    def __init__(self, source: Source, schema: Any, **options: Any) -> None:
        self._table = _OnFirstUse[RecordTable[T]](indexer(schema, **options), source)

    def __len__(self) -> int:
        if self._table.made is None:
            raise TypeError("the dataset has no length until it is indexed: await it first")
        return len(self._table.made)

    # An array has `__index__` too, so it comes first.
    @overload
    async def get(self, index: NDArray[Any]) -> list[T]: ...
    @overload
    async def get(self, index: SupportsIndex) -> T: ...
    @overload
    async def get(self, index: Indices) -> list[T]: ...
    async def get(self, index: SupportsIndex | Indices) -> T | list[T]:
        """Return the record at `index`, or a list of them for a slice or several indices.

        Raises IndexError, DecodeError or CorruptRecordError.
        """
        return await asyncio.to_thread(lambda: self._table.get().look_up(index))

    async def batch(self, indices: Indices) -> Batch[T]:
        """The records at a slice or several indices as columns, as `Dataset.batch` gives them.

        Raises SchemaError, IndexError, DecodeError or CorruptRecordError.
        """
        return await asyncio.to_thread(lambda: self._table.get().batch(indices))

    def __aiter__(self) -> AsyncIterator[T]:
        return _Pass(lambda report: self._table.get().groups(), FaultPolicy("raise", "raise"))

    async def close(self) -> None:
        """Close the open files. Reading again opens them again."""
        if self._table.made is not None:
            await asyncio.to_thread(self._table.made.pool.close)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._table.get)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class _OnFirstUse(Generic[T]):
    """Looks for files when a thread first needs them, since a constructor runs on the loop."""

    def __init__(self, make: Callable[[Source], T], source: Source, made: T | None = None) -> None:
        self._make, self._source, self.made = make, source, made
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnFirstUse, (self._make, self._source, self.made)

    def get(self) -> T:
        with self._lock:
            if self.made is None:
                if hasattr(source := self._source, "__next__"):
                    self._source = []  # If it fails, the next try must not take the rest for all.
                    self._source = items_of(source)
                self.made = self._make(self._source)
            return self.made


class _Inbox:
    """A non-blocking file: it has no bytes until `fill` fetches some from the stream."""

    def __init__(self, stream: Any) -> None:
        self.name = name_of(stream)
        self._stream = stream
        self._chunk: io.BytesIO = io.BytesIO()
        self._has_ended = False

    async def fill(self) -> None:
        data = await self._stream.read(CHUNK_BYTES)
        self._chunk, self._has_ended = io.BytesIO(data), not data

    def read(self, size: int, /) -> bytes | None:
        return self._chunk.read(size) or (b"" if self._has_ended else None)


class _Pass(AsyncIterator[T]):
    """One pass over the sync code's groups. Cancelling an async generator would end it."""

    def __init__(
        self, begin: Callable[[Report], Groups[T]], faults: FaultPolicy, inbox: _Inbox | None = None
    ) -> None:
        # Faults wait among the records, to be handled on the loop and in their turn.
        self._ready: deque[T | TypedRecordError] = deque()
        self._steps = _queueing(begin, faults, self._ready)
        self._faults, self._inbox = faults, inbox
        self._lane, self._lock = _Lane(), threading.Lock()
        self._is_starved = self._is_cut_short = False
        self._ending: BaseException | None = None  # What to raise after all that is ready.

    async def __anext__(self) -> T:
        while not self._is_cut_short:
            if self._ready:
                if not isinstance(item := self._ready.popleft(), TypedRecordError):
                    return item
                self._faults.report(item)
            elif self._ending is not None:
                raise self._ending
            else:
                if not self._lane.is_busy:
                    self._lane.start(self._fetch())
                await self._lane.settle()
        raise ValueError("the reader was closed in the middle of this pass")

    async def _fetch(self) -> None:
        def step() -> None:
            with self._lock:
                self._is_starved = next(self._steps, False)

        try:
            if self._is_starved:
                await (self._inbox.fill() if self._inbox else asyncio.sleep(_POLL_SECONDS))
            await asyncio.to_thread(step)
        except BaseException as error:
            self._ending = error
            if not isinstance(error, Exception):
                raise

    async def aclose(self) -> None:
        """Let go of the file. If the pass was unfinished, going on with it raises ValueError."""

        def close() -> None:
            with self._lock:
                self._steps.close()
                self._ready.clear()

        self._is_cut_short |= bool(self._ready) or self._ending is None
        self._lane.cancel()
        await asyncio.shield(asyncio.to_thread(close))


def _queueing(
    begin: Callable[[Report], Groups[T]], faults: FaultPolicy, ready: deque[T | TypedRecordError]
) -> Generator[bool, None, None]:
    """Queues a group at each step, and yields whether the stream had no bytes for one.

    It is no method of the pass, or a dropped one would keep its file open in a cycle.
    """

    def report(error: TypedRecordError) -> None:
        if faults.is_fatal(error):
            raise error
        ready.append(error)

    with closing(begin(report)) as groups:
        for group in groups:
            ready.extend(group or ())
            yield group is None
    raise StopAsyncIteration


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
    @takes_options_of(output_opener)
    def __init__(self, destination: Destination, schema: Any, **options: Any) -> None:
        self._packer: Packer[T] = Packer(schema, options.get("max_record_bytes", MAX_RECORD_BYTES))
        self._name = destination_name(destination)
        self._outbox = _Outbox(destination) if is_async(destination, "write") else None
        self._keeps_partial = options.get("mode", "replace") != "replace"
        self._open_output = output_opener(self._outbox or destination, **options)
        # The loop adds to the queue, and each job in a thread stores all that is in it by then.
        self._queue: deque[bytes | Payloads] = deque()
        self._queued_bytes = self._records = 0
        self._lane = _Lane()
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
        outbox = None if kind is None else self._outbox
        if is_stalled := outbox is not None and self._lane.is_busy:
            self._lane.cancel()  # The peer may never read again.
        try:
            if kind is None:
                await self.close()
        finally:
            self._interrupt()  # Also if closing was cancelled before it began.
        with suppress(Exception):  # The block's own exception is the one to see.
            await self._lane.settle()
            if outbox is not None and self._keeps_partial and not is_stalled:
                await outbox.send(flush=True)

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
        while data:
            written = await self._call("write", data)
            await self._call("drain")
            # An unbuffered file may take only a part, and other streams return nothing.
            data = data[written:] if isinstance(written, int) and written else b""
        if flush:
            await self._call("flush")

    async def _call(self, method: str, *arguments: object) -> object:
        if not hasattr(self._stream, method):
            return None
        result = getattr(self._stream, method)(*arguments)
        return await result if inspect.isawaitable(result) else result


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


class _Lane:
    """Holds at most one job, which runs on if its waiter is cancelled, for the next to collect."""

    def __init__(self) -> None:
        self._job: asyncio.Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def start(self, work: Awaitable[object]) -> None:
        """Call this only on an idle lane: right after `settle`, with no await between."""
        self._job = asyncio.ensure_future(work)

    async def settle(self) -> None:
        """Wait until the lane is idle. One waiter gets the job's exception."""
        while (job := self._job) is not None:
            if not job.done():
                await asyncio.wait([job])
            if self._job is job:
                self._job = None
                job.result()

    def cancel(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            job.cancel()
