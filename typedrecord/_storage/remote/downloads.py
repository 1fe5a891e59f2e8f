"""Reading one version of a remote file, through broken connections and forks."""

import sys
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from typedrecord._storage.concurrent import REQUESTS_AT_ONCE, PerProcess, Threads, map_at_once
from typedrecord._storage.locations import RandomAccess, Status, file_changed
from typedrecord._storage.remote import errors

T = TypeVar("T")
Chunks = Generator[bytes, None, None]

_BLOCK_BYTES = 1 << 22
_BLOCKS_AT_ONCE = 4
# Asking for a file's version counts against a store's quota, so one answer vouches for this many.
_BLOCKS_A_CHECK = 16
_LARGEST_GAP = 1 << 14  # Unwanted bytes that are worth fetching to save a request.
_LARGEST_REQUEST = 1 << 23

_request_slots = PerProcess(partial(threading.Semaphore, REQUESTS_AT_ONCE))


class Ranges(NamedTuple):
    """A client's open file."""

    fetch: Callable[[int, int], bytes]
    """Takes a start and a stop, and may give only the start of that range."""
    close: Callable[[], object] = lambda: None


class _Pinned(Protocol):
    name: str

    def status(self) -> Status: ...
    def look(self) -> Status: ...
    def chunks(self, offset: int) -> Chunks: ...
    def ask(self, request: Callable[[], T]) -> T: ...


class RemoteFile(RandomAccess):
    """The pinned version. No bytes are given out until they are known to be of that version.

    Unless the store `checks_version` at each request, it is asked once the bytes have come.
    """

    def __init__(
        self, file: _Pinned, open_ranges: Callable[[], Ranges], offset: int, checks_version: bool
    ) -> None:
        self._file, self.position, self._checks_version = file, offset, checks_version
        self._ranges = PerProcess(partial(file.ask, open_ranges))
        # So the stream goes on from its position, after a fork or an error.
        self._chunks = PerProcess(lambda: file.chunks(self.position))
        self._chunk = memoryview(b"")

    def _read_next(self, buffer: memoryview) -> int:
        if not self._chunk:
            try:
                self._chunk = memoryview(next(self._chunks.get(), b""))
            except BaseException:
                self._chunks.take()  # A generator that has raised would seem to have ended.
                raise
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    def read_at(self, offset: int, size: int) -> bytes:
        return self.read_many([offset], [size])[0]

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Ranges that lie close share a request, and the requests are made at once."""
        stops: dict[int, int] = {}  # Of each request, by its start.
        start = stop = -sys.maxsize
        for offset, size in sorted(zip(offsets, sizes, strict=True)):
            is_too_long = offset + size > max(stop, start + _LARGEST_REQUEST)
            if is_too_long or offset - stop > _LARGEST_GAP:
                start = offset
            stop = stops[start] = max(stop, offset + size)

        def fetch(start: int) -> bytes:
            with _request_slots.get():
                return self._fetch(start, stops[start] - start)

        fetched = map_at_once(fetch, starts := list(stops), REQUESTS_AT_ONCE)
        self._confirm()
        pieces = []
        for offset, size in zip(offsets, sizes, strict=True):
            index = bisect_right(starts, offset) - 1
            pieces.append(fetched[index][offset - starts[index] : offset - starts[index] + size])
        return pieces

    def blocks(self, is_thread_safe: bool) -> Chunks:
        """The file from `position` on, fetched further ahead the more the reader takes."""
        size = self._file.status().size
        starts = iter(range(self.position, sys.maxsize if size is None else size, _BLOCK_BYTES))
        most_ahead = _BLOCKS_AT_ONCE if self._checks_version else _BLOCKS_A_CHECK
        threads = Threads(_BLOCKS_AT_ONCE if is_thread_safe else 1, "typedrecord")
        ahead: deque[Future[bytes]] = deque()
        wanted, confirmed = 1, 0
        try:
            while True:
                while len(ahead) < wanted and (start := next(starts, None)) is not None:
                    ahead.append(threads.submit(self._fetch, start, _BLOCK_BYTES))
                if not ahead:
                    return
                if not (confirmed or self._checks_version):
                    # A block that failed raises in its turn, after the sound ones before it.
                    for block in ahead:
                        block.exception()
                    self._confirm()
                    confirmed = len(ahead)
                if not (data := ahead.popleft().result()):
                    return
                wanted, confirmed = min(wanted + 3, most_ahead), max(confirmed - 1, 0)
                yield data
        finally:
            # With no waiting: the garbage collector may call this in the very thread that fetches.
            threads.shutdown(wait=False, cancel_futures=True)
            self.close()

    def _fetch(self, offset: int, size: int) -> bytes:
        """The bytes may be another version's until `_confirm` has returned."""
        file, known = self._file, self._file.status().size
        wanted = size if known is None else min(size, known - offset)
        data = b""
        while len(data) < wanted and (
            more := errors.retried(partial(self._request, offset + len(data), offset + wanted))
        ):
            data += more
        if known is not None and len(data) < wanted:
            self._confirm(ask_anyway=True)
            raise errors.ended_early(file.name)
        return data

    def _request(self, start: int, stop: int) -> bytes:
        file = self._file
        try:
            ranges = self._ranges.get()
            data = bytes(file.ask(lambda: ranges.fetch(start, stop)))
        except OSError as error:
            if error.errno == errors.PAST_THE_END:
                return b""
            if error.errno == errors.OTHER_VERSION:
                raise file_changed(file.name, file.status(), file.look()) from None
            self._ranges.take()  # Its connection may be gone. Other threads may still use it.
            raise
        if len(data) > stop - start:
            raise errors.ranges_ignored(file.name)
        return data

    def _confirm(self, *, ask_anyway: bool = False) -> None:
        """Raises FileChangedError unless all that was fetched is of the pinned version."""
        if ask_anyway or not self._checks_version:
            then, now = self._file.status(), self._file.look()
            if now.differs_from(then):
                raise file_changed(self._file.name, then, now)

    def close(self) -> None:
        self._chunk = memoryview(b"")
        for chunks in self._chunks.take():
            chunks.close()
        for ranges in self._ranges.take():
            self._file.ask(ranges.close)
