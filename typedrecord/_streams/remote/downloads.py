"""Reading one version of a remote file, through broken connections and forks."""

from __future__ import annotations

import errno
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Protocol

from crc32c import crc32c

from typedrecord._streams.concurrent import Threads
from typedrecord._streams.remote.errors import OTHER_VERSION, PAST_THE_END, Patience, retried
from typedrecord._streams.status import CHANGES_FOLLOWED, FileChangedError, Status, file_changed

_BLOCK_BYTES = 1 << 22
_BLOCKS_AHEAD = 4

# What a forked child inherited. Closing or collecting it would break the parent's connections.
inherited: list[object] = []


class RangeSource(Protocol):
    checks_version: bool
    """Whether `fetch` fails by itself if the file is not the version that was opened."""

    def fetch(self, start: int, stop: int) -> bytes: ...

    def close(self) -> None: ...


class _RangedLocation(Protocol):
    name: str

    @property
    def takes_concurrent_requests(self) -> bool: ...

    def look(self) -> Status: ...

    def open_ranges(self, version: Status | None) -> RangeSource: ...


class RemoteFile:
    """Random access to one version. Reading raises FileChangedError once that is replaced.

    A larger version is read all the same if the file `may_grow`, or is known to be growing.
    """

    def __init__(
        self, location: _RangedLocation, version: Status, *, may_grow: bool = False
    ) -> None:
        self.location = location
        self.version = version
        self._may_grow = may_grow
        self._source: RangeSource | None = None
        self._lock = threading.Lock()
        self._process = os.getpid()

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            return retried(lambda: self.read_once(offset, size))
        except FileChangedError:
            if not self._may_grow:
                raise
        self.version, self._source = replace(self.version, is_growing=True), None
        return retried(lambda: self.read_once(offset, size))

    def read_once(self, offset: int, size: int) -> bytes:
        known = self.version.size
        stop = offset + size if known is None else min(offset + size, known)
        if stop <= offset:
            return b""
        source = self._open()
        try:
            data = source.fetch(offset, stop)
        except OSError as error:
            if error.errno == OTHER_VERSION:
                raise self._changed(self.location.look()) from None
            if error.errno != PAST_THE_END:
                self._source = None  # Its connection may be gone. Other threads may still use it.
                raise
            data = b""
        is_short = known is not None and len(data) < stop - offset
        if is_short or self.version.is_growing or not source.checks_version:
            self._confirm_version()
        if is_short:
            raise OSError(errno.EIO, "the store sent fewer bytes than asked", self.location.name)
        if len(data) > stop - offset:
            raise ranges_ignored(self.location.name)
        return data

    def _open(self) -> RangeSource:
        if self._process != os.getpid():
            inherited.append(self._source)
            self._source, self._lock, self._process = None, threading.Lock(), os.getpid()
        with self._lock:
            if self._source is None:
                self._source = self.location.open_ranges(
                    None if self.version.is_growing else self.version
                )
            return self._source

    def _confirm_version(self) -> None:
        now = self.location.look()
        if self.version.is_growing and now.is_larger_than(self.version):
            return
        if now.differs_from(self.version):
            raise self._changed(now)

    def _changed(self, now: Status) -> FileChangedError:
        return file_changed(self.location.name, self.version, now)

    def close(self) -> None:
        source, self._source = self._source, None
        if self._process != os.getpid():
            inherited.append(source)
        elif source is not None:
            source.close()


def ranges_ignored(name: str) -> OSError:
    cause = "the server ignores requests for byte ranges, so the file can only be read in order"
    return OSError(errno.ENOTSUP, cause, name)


class Transfer(Protocol):
    """One attempt to read a file from an offset to its end."""

    version: Status

    def next_chunk(self) -> bytes:
        """No bytes come back only at the end."""

    def close(self) -> None: ...


class BlockTransfer:
    """Fetches a block at a time, and further ahead as the reader shows that it wants more."""

    def __init__(self, file: RemoteFile, offset: int) -> None:
        self.version = file.version
        self._file = file
        self._offset = offset
        self._blocks_given = 0
        self._threads = Threads(_BLOCKS_AHEAD, "typedrecord")
        self._ahead: deque[Future[bytes]] = deque()

    def next_chunk(self) -> bytes:
        size = self.version.size
        if size is not None and self._file.location.takes_concurrent_requests:
            wanted = min(2 * self._blocks_given, _BLOCKS_AHEAD)
            while len(self._ahead) < wanted and self._offset < size:
                block = self._threads.submit(self._file.read_once, self._offset, _BLOCK_BYTES)
                self._ahead.append(block)
                self._offset += _BLOCK_BYTES
        self._blocks_given += 1
        if self._ahead:
            return self._ahead.popleft().result()
        # A client that takes one request at a time gets larger ones instead.
        size = _BLOCK_BYTES * min(self._blocks_given, _BLOCKS_AHEAD)
        data = self._file.read_once(self._offset, size)
        self._offset += len(data)
        return data

    def close(self) -> None:
        # With no waiting: the garbage collector may call this in the very thread that fetches.
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._ahead.clear()
        self._file.close()


# Takes the offset, the version to insist on, and an earlier version that the file has outgrown.
StartTransfer = Callable[[int, Status | None, Status | None], Transfer]


class Download:
    """A stream whose bytes all belong to one version of the file.

    A transfer that breaks starts again from its offset. If the file is replaced meanwhile, as a
    live writer does with each flush, the stream goes on only if the new version holds the very
    bytes that were read so far.
    """

    def __init__(
        self, name: str, start_transfer: StartTransfer, offset: int, version: Status | None
    ) -> None:
        self._name = name
        self._start_transfer = start_transfer
        self._version = version
        self._outgrown: Status | None = None
        self._changes = 0
        self._transfer: Transfer | None = None
        self._process = os.getpid()
        self._first = self._offset = offset  # The transfer's next byte is at `_offset`.
        self._checksum = 0  # Of the bytes from `_first` to `_offset`.
        self._chunk = memoryview(b"")

    @property
    def version(self) -> Status:
        """The version that the bytes so far belong to."""
        return self._version or Status()

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._chunk:
            self._chunk = memoryview(self._next_chunk())
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    def read_rest(self) -> bytes:
        return b"".join([self._chunk, *iter(self._next_chunk, b"")])

    def close(self) -> None:
        transfer, self._transfer = self._transfer, None
        if self._process != os.getpid():
            inherited.append(transfer)
            self._process = os.getpid()
        elif transfer is not None:
            transfer.close()

    def _next_chunk(self) -> bytes:
        read = self._receive
        while True:
            try:
                return read()
            except FileChangedError:
                self._changes += 1
                if self._changes > CHANGES_FOLLOWED:
                    raise
            if read == self._receive:
                read = self._catching_up()
            self.close()
            # A first change before the first byte says nothing about how the file is written.
            is_telling = self._changes > 1 or self._offset > self._first
            self._outgrown = self._version if is_telling else None
            self._version, self._offset, self._checksum = None, self._first, 0

    def _catching_up(self) -> Callable[[], bytes]:
        """A function that reads a new version as far as the old one was read, and compares."""
        offset, checksum, version = self._offset, self._checksum, self.version

        def catch_up() -> bytes:
            found, rest = 0, b""
            while self._offset < offset and (chunk := self._receive()):
                seen = len(chunk) - max(0, self._offset - offset)
                found, rest = crc32c(chunk[:seen], found), chunk[seen:]
            if self._offset < offset or found != checksum:
                self._changes = CHANGES_FOLLOWED
                raise file_changed(self._name, version, self.version)
            return rest or self._receive()

        return catch_up

    def _receive(self) -> bytes:
        if self._process != os.getpid():
            self.close()
        patience = Patience()
        while True:
            try:
                if self._transfer is None:
                    self._transfer = self._start_transfer(
                        self._offset, self._version, self._outgrown
                    )
                    self._version = self._transfer.version
                chunk = self._transfer.next_chunk()
            except OSError as error:
                self.close()
                if not patience.allows_retry(error):
                    raise
            else:
                self._offset += len(chunk)
                self._checksum = crc32c(chunk, self._checksum)
                return chunk
