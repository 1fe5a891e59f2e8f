"""Reading one version of a remote file, through broken connections and forks."""

from __future__ import annotations

import errno
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from typedrecord._storage.concurrent import Threads
from typedrecord._storage.remote.errors import OTHER_VERSION, PAST_THE_END, retried
from typedrecord._storage.status import file_changed

if TYPE_CHECKING:
    from typedrecord._storage.remote.base import RemoteLocation

Chunks = Generator[bytes, None, None]

_BLOCK_BYTES = 1 << 22
_BLOCKS_AT_ONCE = 4
# Asking for a file's version counts against a store's quota, so one answer vouches for this many.
_BLOCKS_A_CHECK = 16

# What a forked child inherited. Closing or collecting it would break the parent's connections.
inherited: list[object] = []


class RangeSource(NamedTuple):
    fetch: Callable[[int, int], bytes]
    """Takes a start and a stop, and may give only the start of that range."""
    close: Callable[[], object] = lambda: None


class RemoteFile:
    """Random access to the pinned version. Reading raises FileChangedError once that is gone."""

    def __init__(self, location: RemoteLocation) -> None:
        self._location = location
        self._version = location.status()
        self._source: RangeSource | None = None
        self._lock = threading.Lock()
        self._process = os.getpid()

    def read_at(self, offset: int, size: int) -> bytes:
        data = self.fetch(offset, size)
        self.confirm()
        return data

    def fetch(self, offset: int, size: int) -> bytes:
        """`read_at`, but the bytes may be another version's until `confirm` has returned."""
        known, name = self._version.size, self._location.name
        wanted = size if known is None else min(size, known - offset)
        data = b""
        try:
            while len(data) < wanted and (
                more := retried(partial(self._request, offset + len(data), offset + wanted))
            ):
                data += more
        except OSError as error:
            if error.errno != OTHER_VERSION:
                raise
            raise file_changed(name, self._version, self._location.look()) from None
        if known is not None and len(data) < wanted:
            self._compare_versions()
            raise ended_early(name)
        return data

    def confirm(self) -> None:
        """Raises FileChangedError unless all that was fetched is of the pinned version."""
        if not self._location.checks_version:
            self._compare_versions()

    def _compare_versions(self) -> None:
        if (now := self._location.look()).differs_from(self._version):
            raise file_changed(self._location.name, self._version, now)

    def _request(self, start: int, stop: int) -> bytes:
        try:
            data = self._open().fetch(start, stop)
        except OSError as error:
            if error.errno == PAST_THE_END:
                return b""
            self._source = None  # Its connection may be gone. Other threads may still use it.
            raise
        if len(data) > stop - start:
            raise ranges_ignored(self._location.name)
        return data

    def _open(self) -> RangeSource:
        if self._process != os.getpid():
            inherited.append(self._source)
            self._source, self._lock, self._process = None, threading.Lock(), os.getpid()
        with self._lock:
            source = self._source = self._source or self._location.open_ranges()
            return source

    def close(self) -> None:
        source, self._source = self._source, None
        if self._process != os.getpid():
            inherited.append(source)
        elif source is not None:
            source.close()


def ranges_ignored(name: str) -> OSError:
    cause = (
        "the server ignores requests for byte ranges, so the file can only be read in order: "
        "put simplecache:: before its address"
    )
    return OSError(errno.ENOTSUP, cause, name)


def ended_early(name: str) -> OSError:
    return OSError(errno.EIO, "the store sent fewer bytes than the file has", name)


def blocks_of(location: RemoteLocation, offset: int) -> Chunks:
    """The file from `offset` on, fetched further ahead as the reader shows that it wants more."""
    size = location.status().size
    starts = iter(range(offset, sys.maxsize if size is None else size, _BLOCK_BYTES))
    most_ahead = _BLOCKS_AT_ONCE if location.checks_version else _BLOCKS_A_CHECK
    threads = Threads(_BLOCKS_AT_ONCE if location.takes_concurrent_requests else 1, "typedrecord")
    ahead: deque[Future[bytes]] = deque()
    wanted, confirmed = 1, 0
    with closing(RemoteFile(location)) as file:
        try:
            while True:
                while len(ahead) < wanted and (start := next(starts, None)) is not None:
                    ahead.append(threads.submit(file.fetch, start, _BLOCK_BYTES))
                if not ahead:
                    return
                if not (confirmed or location.checks_version):
                    # A block that failed raises in its turn, after the sound ones before it.
                    for block in ahead:
                        block.exception()
                    file.confirm()
                    confirmed = len(ahead)
                if not (data := ahead.popleft().result()):
                    return
                wanted, confirmed = min(wanted + 3, most_ahead), max(confirmed - 1, 0)
                yield data
        finally:
            # With no waiting: the garbage collector may call this in the very thread that fetches.
            threads.shutdown(wait=False, cancel_futures=True)


class Download:
    """The pinned version as a stream, which goes on from its offset after a fork or an error."""

    def __init__(self, location: RemoteLocation, offset: int) -> None:
        self._location = location
        self._offset = offset
        self._chunks: Chunks | None = None
        self._chunk = memoryview(b"")
        self._process = os.getpid()

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._chunk:
            if self._process != os.getpid():
                self.close()
            chunks, self._chunks = self._chunks or self._location.chunks(self._offset), None
            self._chunk = memoryview(next(chunks, b""))
            self._chunks = chunks  # Not one that has raised, which would seem to have ended.
            self._offset += len(self._chunk)
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    def close(self) -> None:
        chunks, self._chunks = self._chunks, None
        if self._process != os.getpid():
            inherited.append(chunks)
            self._process = os.getpid()
        elif chunks is not None:
            chunks.close()
