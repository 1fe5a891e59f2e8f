"""What all stores do alike, on top of a few requests that each back end makes in its own way."""

from __future__ import annotations

import copy
import errno
import posixpath
import sys
import threading
import time
from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self, TypeVar

from typedrecord._storage import concurrent, locations
from typedrecord._storage.concurrent import REQUESTS_AT_ONCE, PerProcess
from typedrecord._storage.locations import FOLDER, Location, RandomAccess, Sink, Status
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote import errors
from typedrecord._storage.remote.uploads import DirectUpload, Outlet, RepeatedUpload, StagedUpload

Result = TypeVar("Result")
Chunks = Generator[bytes, None, None]

# A copy that a store finishes in the background gets this long, and more for each byte.
_COPY_SECONDS = 60.0
_COPY_BYTES_A_SECOND = 10_000_000
_REREADS = 3  # Of a small file that is replaced while it is read.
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


class Abilities(NamedTuple):
    """What a store can do. The defaults are those of a plain object store."""

    uploads_whole: bool = True
    """An upload shows nothing until it is finished."""
    can_rename: bool = False
    """It has `_rename_to`. If not, a move is a copy and a removal."""
    is_thread_safe: bool = True
    checks_version: bool = False
    """A request for a range fails by itself, with OTHER_VERSION, once the file is replaced."""


class RemoteLocation(Location):
    """A back end is a subclass with the five abstract methods, and a line in `location_of`.

    Each of them calls its client for `self.path`, never from a cache, and lets the client's errors
    out. This class translates those, retries, holds versions, and publishes atomically. `child` and
    `parent` copy the object, so options that `__init__` keeps carry over. They must pickle.
    """

    is_remote = True
    seek_bytes = 1 << 21
    _pin: Status | None = None

    def __init__(self, url: str) -> None:
        self._url, self.name = url, redacted(url)
        self.path = url if url.endswith("://") else url.rstrip("/")

    @abstractmethod
    def _look(self) -> Status:
        """The file's status, or FOLDER. Raises FileNotFoundError if nothing is there."""

    @abstractmethod
    def _list(self, prefix: str) -> Iterable[tuple[str, Status]]:
        """Each file and folder directly in this one. Names without `prefix` can be left out."""

    @abstractmethod
    def _open_ranges(self) -> Ranges:
        """Begin to read the file, whose pinned version is `self.status()`."""

    @abstractmethod
    def _create(self) -> Outlet:
        """Begin an upload to this name."""

    @abstractmethod
    def _delete(self) -> None: ...

    @property
    def abilities(self) -> Abilities:
        return Abilities()

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        """Through this machine, unless the store has a copy of its own."""
        target._upload(lambda sink: list(map(sink.write, self.pinned().chunks(0))))

    def _rename_to(self, target: RemoteLocation) -> None:
        raise NotImplementedError

    def ask(self, request: Callable[[], Result]) -> Result:
        """Make a request once. What it raises comes out as an OSError that holds no secret."""
        return errors.translated(self._url, self.name, request)

    def ask_patiently(self, request: Callable[[], Result]) -> Result:
        return errors.retried(lambda: self.ask(request))

    # Names

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.path)

    def child(self, base_name: str) -> Self:
        return self._at(posixpath.join(self.path, base_name))

    def parent(self) -> Self:
        scheme, mark, path = self.path.rpartition("://")
        return self._at(scheme + mark + posixpath.dirname(path))

    def _at(self, path: str) -> Self:
        other = copy.copy(self)
        other.path, other.name, other._pin = path, redacted(self._url_of(path)), None
        return other

    def _url_of(self, path: str) -> str:
        return path

    # Finding

    def look(self) -> Status:
        """Ask the store, pinned or not."""
        return self.ask_patiently(self._look)

    def _entries(self, prefix: str = "") -> list[tuple[str, Status]]:
        return self.ask_patiently(lambda: list(self._list(prefix)))

    def pinned(self, status: Status | None = None) -> Self:
        fixed = copy.copy(self)
        fixed._pin = status or self.look()
        return fixed

    def status(self) -> Status:
        return self._pin or self.look()

    def find(self) -> Status | None:
        try:
            status = self.status()
        except OSError as error:
            # A glob is no name, and a store may refuse to speak of it at all.
            if isinstance(error, FileNotFoundError) or (self.is_glob and errors.is_refusal(error)):
                return None
            raise
        # An object store lets a file and a folder share a name, and tools leave such markers.
        if not status.is_folder and (status.size == 0 or self.ends_in_slash):
            with suppress(OSError):
                return FOLDER if self._entries() else status
        return status

    def listing(self, prefix: str = "") -> dict[str, Status]:
        entries = [entry for entry in self._entries(prefix) if entry[0].startswith(prefix)]
        folders = {name for name, status in entries if status.is_folder}
        return {name: status for name, status in entries if status.size or name not in folders}

    def paths_below(self) -> Iterator[str]:
        for name, status in self._entries():
            if status.is_folder:
                yield from (f"{name}/{path}" for path in self.child(name).paths_below())
            else:
                yield name

    def subfolder_names(self) -> set[str]:
        return {name for name, status in self._entries() if status.is_folder}

    # Reading

    def open(self, offset: int = 0) -> RandomAccess:
        return _RemoteFile(self.pinned(self._pin), offset)

    def chunks(self, offset: int) -> Chunks:
        """The pinned version, from `offset` to its end."""
        return _RemoteFile(self, offset).blocks()

    def read_bytes(self) -> bytes:
        """One whole version of a small file."""
        for _ in range(_REREADS):
            with suppress(locations.FileChangedError):
                return b"".join(self.pinned().chunks(0))
        return b"".join(self.pinned().chunks(0))

    def contents(self) -> bytes | None:
        """A store may refuse an absent file, so a refusal is an error only for one that shows."""
        try:
            return self.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            return None
        except OSError as error:
            if not errors.is_refusal(error):
                raise
        name = self.base_name
        for by_listing in (True, False):
            try:
                is_there = name in self.parent().listing(name) if by_listing else self.is_file()
            except OSError as error:
                if not errors.is_refusal(error):
                    raise
            else:  # It may have appeared since the refusal. If not, this raises the store's answer.
                return self.read_bytes() if is_there else None
        return None

    # Writing

    def open_direct(self, *, fsync: bool) -> Sink:
        return DirectUpload(self, self.ask(self._create), self.ask, is_new_name=True)

    def open_staged(self, *, fsync: bool) -> Sink:
        self._refuse_folder()  # Or a move would put the file inside, under its hidden name.
        return self._stage(is_only_copy=True)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._refuse_folder()
        # Not through `open`, which may read a cached copy.
        return RepeatedUpload(self, lambda stored: self.pinned(stored).chunks(0), append=append)

    def replace_contents(self, write: Callable[[Sink], object], *, fsync: bool) -> None:
        if self.abilities.uploads_whole:
            errors.retried(lambda: self._upload(write))
        else:
            self._stage(is_only_copy=False).fill(write)

    def _upload(self, write: Callable[[Sink], object]) -> None:
        DirectUpload(self, self.ask(self._create), self.ask, is_new_name=False).fill(write)

    def _stage(self, *, is_only_copy: bool) -> Sink:
        hidden = self.parent().child(locations.staging_name(self.base_name))
        sink = StagedUpload(self, hidden, lambda: hidden._take_place_of(self), is_only_copy)
        if not self.abilities.uploads_whole:
            sink.begin()
        return sink

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.ask_patiently(self._delete)

    def move_to(self, target: Location) -> None:
        assert isinstance(target, RemoteLocation)
        if leftover := self._take_place_of(target):
            leftover.remove()

    def _take_place_of(self, target: RemoteLocation) -> Location | None:
        """A move, all but the removal of the file that it returns."""
        if not self.abilities.can_rename:
            size = self.look().size
            self.ask_patiently(lambda: self._copy_to(target, size or 0))
            target._await_size(size)
            return self
        if self._try_renaming(target):
            return None
        # Some stores never rename onto a file. The old one steps aside, and is back on a failure.
        aside = target.parent().child(locations.staging_name(target.base_name))
        try:
            if target.is_file() and target._try_renaming(aside) and self._try_renaming(target):
                return aside
            raise OSError(errno.EIO, f"the store did not rename {self.name!r}", target.name)
        except BaseException:
            with suppress(OSError):
                if not target.is_file():
                    aside.ask(lambda: aside._rename_to(target))
            raise

    def _try_renaming(self, target: RemoteLocation) -> bool:
        """HDFS refuses by an answer that fsspec drops, so this looks at what became of the file."""
        size = self.look().size
        try:
            self.ask(lambda: self._rename_to(target))
        except OSError as error:
            is_outage = isinstance(error, ConnectionError | TimeoutError | PermissionError)
            if is_outage or not (self.is_file() and target.is_file()):
                raise
            return False
        if self.is_file():
            return False
        target._await_size(size)
        return True

    def _await_size(self, size: int | None) -> None:
        """Azure answers at once, and fills the target later from a source that must still exist."""
        deadline = time.monotonic() + _COPY_SECONDS + (size or 0) / _COPY_BYTES_A_SECOND
        pause = 0.05
        while (stored := self.look().size) != size:
            if stored or time.monotonic() > deadline:
                cause = f"the store copied {stored or 0:,} of {size or 0:,} bytes"
                raise OSError(errno.EIO, cause, self.name)
            time.sleep(pause)
            pause = min(2 * pause, 5.0)


class _RemoteFile(RandomAccess):
    """The pinned version. No bytes are given out until they are known to be of that version.

    Unless the store `checks_version` at each request, it is asked once the bytes have come.
    """

    def __init__(self, file: RemoteLocation, offset: int) -> None:
        self._file, self.position = file, offset
        self._ranges = PerProcess(partial(file.ask, file._open_ranges))
        # So the stream goes on from its position, after a fork or an error.
        self._chunks = PerProcess(lambda: file.chunks(self.position))
        self._chunk = memoryview(b"")
        self._checks_version = file.abilities.checks_version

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

        fetched = concurrent.map_at_once(fetch, starts := list(stops), REQUESTS_AT_ONCE)
        if not self._checks_version:
            self._confirm()
        pieces = []
        for offset, size in zip(offsets, sizes, strict=True):
            index = bisect_right(starts, offset) - 1
            pieces.append(fetched[index][offset - starts[index] : offset - starts[index] + size])
        return pieces

    def blocks(self) -> Chunks:
        """The file from `position` on, fetched further ahead the more the reader takes."""
        size = self._file.status().size
        starts = iter(range(self.position, sys.maxsize if size is None else size, _BLOCK_BYTES))
        most_ahead = _BLOCKS_AT_ONCE if self._checks_version else _BLOCKS_A_CHECK
        at_once = _BLOCKS_AT_ONCE if self._file.abilities.is_thread_safe else 1
        threads = concurrent.Threads(at_once, "typedrecord")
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
        known, data = self._file.status().size, b""
        stop = offset + size if known is None else min(offset + size, known)
        while (start := offset + len(data)) < stop:
            if more := errors.retried(partial(self._request, start, stop)):
                data += more
            elif known is None:
                break
            else:
                self._confirm()
                raise errors.ended_early(self._file.name)
        return data

    def _request(self, start: int, stop: int) -> bytes:
        file = self._file
        try:
            data = bytes(file.ask(partial(self._ranges.get().fetch, start, stop)))
        except OSError as error:
            if error.errno == errors.PAST_THE_END:
                return b""
            if error.errno == errors.OTHER_VERSION:
                raise locations.file_changed(file.name, file.status(), file.look()) from None
            self._ranges.take()  # Its connection may be gone. Other threads may still use it.
            raise
        if len(data) > stop - start:
            raise errors.ranges_ignored(file.name)
        return data

    def _confirm(self) -> None:
        """Raises FileChangedError unless all that was fetched is of the pinned version."""
        if (now := self._file.look()).differs_from(then := self._file.status()):
            raise locations.file_changed(self._file.name, then, now)

    def close(self) -> None:
        self._chunk = memoryview(b"")
        for chunks in self._chunks.take():
            chunks.close()
        for ranges in self._ranges.take():
            self._file.ask(ranges.close)
