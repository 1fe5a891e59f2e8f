"""`aio.Reader` and `aio.Dataset`, which fetch and decode each chunk of records in a thread."""

import asyncio
import io
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Protocol,
    Self,
    SupportsIndex,
    Unpack,
    cast,
    overload,
)

from numpy.typing import NDArray

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._errors import TypedRecordError
from typedrecord._files import T
from typedrecord._files.dataset import BaseDataset, DatasetOptions
from typedrecord._files.decoding import Groups
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord._files.reader import BaseReader, ReaderOptions, ReaderSchema
from typedrecord._files.record_table import Indices, RecordTable
from typedrecord._sets.shards import Source
from typedrecord._storage.objects import is_async, name_of
from typedrecord._wire.frames.scanner import CHUNK_BYTES
from typedrecord.aio._lane import Lane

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

    if TYPE_CHECKING:  # The base class implements these.

        @overload  # type: ignore[no-overload-impl]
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

    def _take_source(self, source: Any) -> None:
        self._inbox = _Inbox(source) if is_async(source, "read") else None
        self._plan = _OnFirstUse(partial(self._spans.plan, self._inbox or source))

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
            yield from self._spans.groups(self._plan.get(), batcher, report=report)

        self._spans.faults.skipped = 0
        begun = _Pass(groups, self._spans.faults, self._inbox)
        self._open_passes.add(begun)
        return begun


class Dataset(BaseDataset[T]):
    """`typedrecord.Dataset` for asyncio, with the same arguments and errors.

    The files are indexed on first use. `len` cannot wait for that, so before calling it enter
    ``async with``, or ``await`` the dataset itself.
    """

    if TYPE_CHECKING:  # The base class implements these.

        @overload  # type: ignore[no-overload-impl]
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

    def _take_table(self, make: Callable[[], RecordTable[T]]) -> None:
        self._table = _OnFirstUse(make)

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
        def groups(_: Report) -> Groups[T]:
            yield from self._table.get().groups()

        return _Pass(groups, self._reader.faults)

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

    def __init__(self, make: Callable[[], T] | None, made: T | None = None) -> None:
        self.made = made
        self._make = make
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnFirstUse, (self._make, self.made)

    def get(self) -> T:
        with self._lock:
            if self._make is not None:
                # Its source may be a generator, which would not pickle.
                self.made, self._make = self._make(), None
        return cast(T, self.made)


@dataclass(frozen=True)
class _QueuedError:
    """Queued between the records, to be handled on the loop and in its turn."""

    error: TypedRecordError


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
        self,
        make_groups: Callable[[Report], Groups[T]],
        faults: FaultPolicy,
        inbox: _Inbox | None = None,
    ) -> None:
        ready: deque[T | _QueuedError] = deque()

        def report(error: TypedRecordError) -> None:
            # It must not refer to the pass, or a dropped one would keep its file open in a cycle.
            if faults.is_fatal(error):
                raise error
            ready.append(_QueuedError(error))

        self._ready, self._groups = ready, make_groups(report)
        self._faults, self._inbox = faults, inbox
        self._lane, self._lock = Lane(), threading.Lock()
        self._is_starved = self._is_cut_short = False
        self._ending: BaseException | None = None  # What to raise after all that is ready.

    async def __anext__(self) -> T:
        while not self._is_cut_short:
            if self._ready:
                if not isinstance(item := self._ready.popleft(), _QueuedError):
                    return item
                self._faults.report(item.error)
            elif isinstance(self._ending, StopAsyncIteration):
                raise StopAsyncIteration
            elif self._ending is not None:
                raise self._ending
            else:
                if not self._lane.is_busy:
                    self._lane.start(self._fetch())
                await self._lane.settle()
        raise ValueError("the reader was closed in the middle of this pass")

    async def _fetch(self) -> None:
        try:
            if self._is_starved:
                await (self._inbox.fill() if self._inbox else asyncio.sleep(_POLL_SECONDS))
            self._ending = await asyncio.to_thread(self._take_group)
        except BaseException as error:
            self._ending = error
            if not isinstance(error, Exception):
                raise

    def _take_group(self) -> Exception | None:
        with self._lock:
            try:
                group = next(self._groups)
                self._is_starved = group is None
                self._ready.extend(group or ())
            except StopIteration:
                return StopAsyncIteration()
            except Exception as error:
                self._groups.close()
                return error
        return None

    async def aclose(self) -> None:
        """Let go of the file. If the pass was unfinished, going on with it raises ValueError."""

        def close() -> None:
            with self._lock:
                self._groups.close()
                self._ready.clear()

        self._is_cut_short |= bool(self._ready) or self._ending is None
        self._lane.cancel()
        await asyncio.shield(asyncio.to_thread(close))
