"""File objects: those that the caller opened and will close, and our own on local files."""

import errno
import inspect
import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import repeat
from typing import Any, Protocol

from typedrecord._storage.concurrent import PerProcess
from typedrecord._storage.locations import Input, RandomAccess, Sink, Status
from typedrecord._storage.redaction import redacted
from typedrecord._storage.system import can_seek, raw_file, read_at, read_at_into


class BinaryReader(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class BinaryWriter(Protocol):
    def write(self, data: bytes, /) -> object: ...


def name_of(file: object) -> str:
    name = getattr(file, "name", None)
    return redacted(name) if isinstance(name, str) else f"<{type(file).__name__}>"


def is_file_object(candidate: object, method: str) -> bool:
    # Some paths have `read` and `write`, as pytest's `tmpdir` does, and some files have a path.
    is_path = isinstance(candidate, os.PathLike) and not hasattr(candidate, "close")
    return hasattr(candidate, method) and not is_path


def is_async(stream: object, method: str) -> bool:
    # The `write` of asyncio's StreamWriter is a plain function, and `drain` does its waiting.
    has_drain = method == "write" and hasattr(stream, "drain")
    return has_drain or inspect.iscoroutinefunction(getattr(stream, method, None))


def _check_usable(file: object, method: str) -> None:
    if is_async(file, method):
        raise TypeError(
            f"{name_of(file)!r} is asynchronous: only aio.Reader and aio.Writer take such a "
            "stream, and not in a list"
        )
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"{name_of(file)!r} is open as text: open it in binary mode")


def read_only_once(name: str) -> io.UnsupportedOperation:
    return io.UnsupportedOperation(f"{name!r} cannot seek, so it can be read only once")


class FileObject(Input):
    """A stream from its present position on. If it can seek, it can be read many times."""

    def __init__(self, file: Any, name: str | None = None) -> None:
        _check_usable(file, "read")
        self.name = name or name_of(file)
        self._file, self._origin = file, _position(file)
        self._process: int | None = None  # The first to open it.

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unlike a fork, pickling copies the file.
        vars(self).update(state, _process=state["_process"] and os.getpid())

    def open(self, offset: int = 0) -> "_BorrowedFile":
        if self._origin is None and self._process is not None:
            raise read_only_once(self.name)
        self._process = self._process or os.getpid()
        return _BorrowedFile(self._file, self.name, self._origin, offset, self._process)

    def can_reread(self) -> bool:
        return self._origin is not None

    def status(self) -> Status:
        return Status(self.open().size() if self.can_reread() else None)


def _position(file: Any) -> int | None:
    # A GzipFile claims to seek even over a pipe.
    inner = getattr(file, "fileobj", None) or file
    try:
        return int(file.tell()) if can_seek(file) and can_seek(inner) else None
    except (AttributeError, OSError):
        return None


class _BorrowedFile(RandomAccess):
    """Reads a file object, and leaves it open.

    Offsets count from `origin`, which is None if it cannot seek. One that can keeps its own place,
    whoever else reads. `process` is the one whose place in the file a forked child must not move.
    """

    # One for all, since objects may share a place in a file, as the members of a tar archive do.
    _lock = PerProcess(threading.RLock)

    def __init__(self, file: Any, name: str, origin: int | None, offset: int, process: int) -> None:
        self._file, self._name, self._process, self.position = file, name, process, offset
        self._origin, self._can_seek = origin or 0, origin is not None
        # Windows lacks `pread`, and also the forks that make it necessary.
        self._is_positional = self._can_seek and raw_file(file) is not None and hasattr(os, "pread")
        self._is_fork_unsafe = not (self._is_positional or isinstance(file, io.BytesIO))

    def size(self) -> int:
        with self._turn():
            self._file.seek(0, os.SEEK_END)
            return int(self._file.tell()) - self._origin

    def _read_next(self, buffer: memoryview) -> int | None:
        file, start = self._file, self._origin + self.position
        if self._is_positional:
            file.flush()
            size = read_at_into(file.fileno(), buffer, start)
            if self._process == os.getpid():  # The file's owner may watch how far it is read.
                with self._turn():
                    file.seek(start + size)
            return size
        with self._turn():
            if self._can_seek and file.tell() != start:
                file.seek(start)
            return _read_into(file, buffer)

    def read_at(self, offset: int, size: int) -> bytes:
        data, start = b"", self._origin + offset
        while len(data) < size and (more := self._read_some(start + len(data), size - len(data))):
            data += more
        return data

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        if sys.platform != "win32" and self._is_positional and not self._origin:
            # With small records, a Python call for each would cost more than the reading.
            pieces = list(map(os.pread, repeat(self._file.fileno()), sizes, offsets))
            if sum(map(len, pieces)) == sum(sizes):
                return pieces
        return super().read_many(offsets, sizes)

    def _read_some(self, position: int, size: int) -> bytes:
        if self._is_positional:
            return read_at(self._file.fileno(), size, position)
        with self._turn():
            self._file.seek(position)
            return bytes(self._file.read(size))

    def _turn(self) -> AbstractContextManager[object]:
        """To move the place in the file. A pipe takes no lock, since it may wait for long."""
        if self._is_fork_unsafe and self._process != os.getpid():
            raise ValueError(
                f"{self._name!r} is being read by the parent process, whose place in it would be "
                "lost: give a path, or open it again here"
            )
        return self._lock.get() if self._can_seek else nullcontext()


def _read_into(file: Any, buffer: memoryview) -> int | None:
    """Read by the best means that the object has, without waiting for a pipe to fill `buffer`."""
    if isinstance(file, io.BufferedReader) and not can_seek(file):
        data = file.read1(len(buffer))
        if not data:  # Only this call tells the end from a non-blocking stream's pause.
            return file.readinto1(buffer)
    else:
        with suppress(AttributeError, io.UnsupportedOperation, NotImplementedError):
            count: int | None = file.readinto(buffer)
            return count
        if (data := file.read(len(buffer))) is None:
            return None
    buffer[: len(data)] = data
    return len(data)


class OpenFile(_BorrowedFile):
    """A local file that we opened, and that other libraries can take for an ordinary one."""

    _file: io.FileIO

    def __init__(self, file: io.FileIO, name: str, offset: int) -> None:
        origin, offset = (0, offset or file.tell()) if can_seek(file) else (None, 0)
        super().__init__(file, name, origin, offset, os.getpid())
        self._lock = PerProcess(threading.RLock)

    def seekable(self) -> bool:
        return self._can_seek

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_CUR:
            offset, whence = self.position + offset, os.SEEK_SET
        self.position = self._file.seek(offset, whence)
        return self.position

    def fileno(self) -> int:
        return self._file.fileno()

    def version(self) -> tuple[int, int, int]:
        return version_of(os.fstat(self._file.fileno()))

    def close(self) -> None:
        self._file.close()
        super().close()


def version_of(found: os.stat_result) -> tuple[int, int, int]:
    return found.st_ino, found.st_size, found.st_mtime_ns


class ObjectSink(Sink):
    def __init__(self, file: BinaryWriter) -> None:
        _check_usable(file, "write")
        self._file, self.holder = file, name_of(file)

    def write(self, data: bytes) -> None:
        while data:
            written = self._file.write(data)
            if not written and isinstance(self._file, io.RawIOBase):
                raise BlockingIOError(errno.EAGAIN, "the stream takes no more bytes", self.holder)
            # Raw streams may take only a part, and some other objects return None or True.
            data = data[written:] if type(written) is int and written else b""

    def flush(self) -> None:
        if hasattr(self._file, "flush"):
            self._file.flush()
