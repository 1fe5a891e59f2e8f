"""One pass over the sync code's groups, each fetched and decoded in a thread."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from typedrecord._errors import TypedRecordError
from typedrecord._files.decoding import Groups
from typedrecord._files.fault_policy import FaultPolicy, Report
from typedrecord.aio._jobs import Lane
from typedrecord.aio._streams import Inbox

T = TypeVar("T")

_POLL_SECONDS = 0.01  # For a non-blocking file, which cannot say when it has bytes.


class OnFirstUse(Generic[T]):
    """Looks for files when a thread first needs them, since a constructor runs on the loop."""

    def __init__(self, make: Callable[[], T] | None, made: T | None = None) -> None:
        self.made = made
        self._make = make
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return OnFirstUse, (self._make, self.made)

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


class Pass(AsyncIterator[T]):
    """Not an async generator, because cancelling one of those ends it."""

    def __init__(
        self,
        make_groups: Callable[[Report], Groups[T]],
        faults: FaultPolicy,
        inbox: Inbox | None = None,
    ) -> None:
        self._fetcher = _Fetcher(make_groups, faults)
        self._faults = faults
        self._inbox = inbox
        self._lane = Lane()
        self._ready: deque[T | _QueuedError] = deque()
        self._ending: BaseException | None = None

    async def __anext__(self) -> T:
        while True:
            if self._ready:
                item = self._ready.popleft()
                if not isinstance(item, _QueuedError):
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

    async def _fetch(self) -> None:
        try:
            if self._fetcher.is_starved:
                await (self._inbox.fill() if self._inbox else asyncio.sleep(_POLL_SECONDS))
            items, self._ending = await asyncio.to_thread(self._fetcher.fetch)
        except BaseException as error:
            self._ending = self._ending or error
            if not isinstance(error, Exception):
                raise
        else:
            self._ready += items

    async def aclose(self) -> None:
        """Let go of the file. If the pass was unfinished, going on with it raises ValueError."""
        if self._ready or self._ending is None:
            self._ending = ValueError("the reader was closed in the middle of this pass")
        self._ready.clear()
        self._lane.cancel()
        await asyncio.shield(asyncio.to_thread(self._fetcher.close))


class _Fetcher(Generic[T]):
    """The half that runs in threads."""

    def __init__(self, make_groups: Callable[[Report], Groups[T]], faults: FaultPolicy) -> None:
        items: list[T | _QueuedError] = []

        def report(error: TypedRecordError) -> None:
            if faults.is_fatal(error):
                raise error
            items.append(_QueuedError(error))

        self.is_starved = False
        self._items = items
        self._groups = make_groups(report)
        self._lock = threading.Lock()

    def fetch(self) -> tuple[list[T | _QueuedError], BaseException | None]:
        """What the next chunk gives, and what to raise after that, if anything."""
        ending: BaseException | None = None
        with self._lock:
            try:
                group = next(self._groups)
                self.is_starved = group is None
                for item in group or ():
                    self._items.append(item)
            except StopIteration:
                ending = StopAsyncIteration()
            except Exception as error:
                ending = error
                self._groups.close()
            items = self._items.copy()
            self._items.clear()
        return items, ending

    def close(self) -> None:
        with self._lock:
            self._groups.close()
