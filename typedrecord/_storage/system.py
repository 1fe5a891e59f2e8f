"""The operations on local files that differ between Linux, macOS and Windows.

Locks keep writers on one machine apart, and die with their process. `filelock` will not do: it has
no shared lock on the data file itself, which appending writers need, and it leaves its lock files
among the user's data.
"""

import errno
import io
import os
import re
import stat
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

IS_WINDOWS = sys.platform == "win32"

# macOS refuses a read of 2 GiB or more, where Linux would give a part of it.
_LARGEST_READ = 1 << 30

# Access denied, and a sharing violation: Windows gives either for a file that is open elsewhere.
_IN_USE = (5, 32)
# Virus scanners and search indexers open each new file for a moment.
_IN_USE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)
_LOCK_IS_HELD = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)
_LOCK_PAUSE = 0.02

_ACCESS_LIST = "system.posix_acl_access"

_RESERVED_ON_WINDOWS = re.compile(
    r'[<>:"|?*\0-\x1f]|[. ]\Z|\A(CON|PRN|AUX|NUL|COM[1-9]|LPT[1-9]) *(\.|\Z)', re.IGNORECASE
)
_FILE_URL = re.compile(r"\A(file|local)://(localhost(?=/))?")
_SLASH_BEFORE_DRIVE = re.compile(r"\A/(?=[A-Za-z]:)")


class FileInUseError(PermissionError):
    """Windows cannot replace or remove a file while any program has it open."""


def when_not_in_use(change: Callable[..., None], *paths: str) -> None:
    """Call `os.replace` or `os.remove`, and give Windows about two seconds to allow it."""
    for pause in (*_IN_USE_PAUSES, None):
        try:
            return change(*paths)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        if pause is not None:
            time.sleep(pause)
    problem = (
        "Windows cannot replace or remove a file that is open or read-only: close any Dataset, "
        "unfinished Reader or other program that has it open"
    )
    raise FileInUseError(errno.EACCES, problem, paths[-1])


def copy_access(model: str, path: str) -> None:
    """Give a file the owner, group and permissions of `model`, as far as this process may."""
    with suppress(OSError):
        wanted = os.stat(model)
        if sys.platform != "win32":
            for owner in (-1, wanted.st_uid):  # Only root may give a file away.
                with suppress(OSError):
                    os.chown(path, owner, wanted.st_gid)
        mode = stat.S_IMODE(wanted.st_mode)
        if os.stat(path).st_gid != wanted.st_gid:  # Another group gets no more than everyone had.
            mode &= ~stat.S_IRWXG | mode << 3
        elif sys.platform == "linux":
            with suppress(OSError):
                os.setxattr(path, _ACCESS_LIST, os.getxattr(model, _ACCESS_LIST))
        os.chmod(path, mode)


def sync_file(descriptor: int) -> None:
    """Wait until the disk has the file."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        # There, fsync stops at the drive's own cache. Network file systems lack this request.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(path: str) -> None:
    """Wait until the disk has the folder's names, where the system offers that."""
    with suppress(OSError):  # Windows cannot open a folder, and its files are in place either way.
        folder = os.open(path, os.O_RDONLY)
        try:
            sync_file(folder)
        finally:
            os.close(folder)


def raw_file(file: Any) -> io.FileIO | None:
    """The operating system's own file, if the object gives exactly its bytes."""
    # Exact types only, since a subclass may count or change the bytes that it reads.
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return raw if type(raw) is io.FileIO else None


def can_seek(file: Any) -> bool:
    """On Windows a pipe claims that it can seek, and then ignores each request to."""
    raw = raw_file(file)
    is_pipe = IS_WINDOWS and raw is not None and stat.S_ISFIFO(os.fstat(raw.fileno()).st_mode)
    return bool(file.seekable()) and not is_pipe


def read_at(descriptor: int, size: int, position: int) -> bytes:
    """At most `size` bytes. It leaves alone the file's position, which forked processes share."""
    if sys.platform == "win32":
        raise NotImplementedError("Windows cannot read without moving the file's position")
    return os.pread(descriptor, min(size, _LARGEST_READ), position)


def read_at_into(descriptor: int, buffer: memoryview, position: int) -> int:
    """`read_at`, without a copy where the system allows it."""
    if sys.platform != "win32" and hasattr(os, "preadv"):
        return os.preadv(descriptor, [buffer[:_LARGEST_READ]], position)
    data = read_at(descriptor, len(buffer), position)
    buffer[: len(data)] = data
    return len(data)


def refuse_reserved_name(path: str) -> None:
    """Raises OSError for a name that Windows would refuse, shorten or take for a device's."""
    name = os.path.basename(path)
    if IS_WINDOWS and name.lower() != os.devnull and (found := _RESERVED_ON_WINDOWS.search(name)):
        problem = f"Windows does not allow {found[0]!r} at that place in a file's name"
        raise OSError(errno.EINVAL, problem, path)


def without_file_scheme(name: str) -> str:
    """The path in a ``file://`` URL or in fsspec's ``local://``, or any other name as it is."""
    path = _FILE_URL.sub("", name)
    return _SLASH_BEFORE_DRIVE.sub("", path) if IS_WINDOWS and path != name else path


def is_closed_pipe(error: BaseException) -> bool:
    """Whether the reader of a pipe has left. Windows calls that an invalid argument."""
    if IS_WINDOWS and isinstance(error, OSError) and error.errno == errno.EINVAL:
        # Errors about a named file have its name, and those of system calls a Windows number.
        return error.filename is None and getattr(error, "winerror", None) is None
    return isinstance(error, BrokenPipeError)


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2

    class _Overlapped(ctypes.Structure):
        _fields_ = (
            ("internal", HANDLE * 2),
            ("offset", DWORD),
            ("offset_high", DWORD),
            ("event", HANDLE),
        )

    def _on_far_byte(function: str, file: io.FileIO, *flags: int) -> None:
        # Windows keeps readers out of a locked range, so the lock lies far beyond any data.
        # msvcrt.locking would have to seek there, which a file system may refuse.
        place = _Overlapped(offset_high=1 << 28)
        handle = HANDLE(msvcrt.get_osfhandle(file.fileno()))
        if not getattr(_kernel32, function)(handle, *flags, 0, 1, 0, ctypes.byref(place)):
            raise ctypes.WinError(ctypes.get_last_error())

    def _lock(file: io.FileIO, shared: bool) -> None:
        _on_far_byte("LockFileEx", file, _FAIL_IMMEDIATELY | (0 if shared else _EXCLUSIVE))

    def _unlock(file: io.FileIO) -> None:
        _on_far_byte("UnlockFileEx", file)
else:
    import fcntl

    def _lock(file: io.FileIO, shared: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _unlock(file: io.FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)


class NameInUseError(OSError):
    """Another writer holds the lock."""


def lock_file(file: io.FileIO, name: str, *, shared: bool = False) -> bool:
    """Lock an open file until `close_locked`. False if its file system has no locks.

    Raises NameInUseError, which speaks of `name`, if another writer holds the lock.
    """
    try:
        _lock(file, shared)
    except OSError as error:
        if error.errno not in _LOCK_IS_HELD:
            return False
        problem = "Another writer is writing this name: close that one first, or use another name"
        raise NameInUseError(errno.EBUSY, problem, name) from None
    _locked.add(file)
    return True


def close_locked(file: io.FileIO) -> None:
    # Closing alone would leave the lock to a child that was forked a moment ago.
    if file in _locked and not file.closed:
        with suppress(OSError):
            _unlock(file)
    file.close()


def refuse_if_locked(path: str, name: str, *, shared: bool) -> None:
    """Raises NameInUseError if such a lock could not be taken now."""
    with suppress(FileNotFoundError, PermissionError):
        file = io.FileIO(path)
        try:
            lock_file(file, name, shared=shared)
        finally:
            close_locked(file)


@dataclass
class LockFile:
    """An empty file that is there only to be locked, and is removed on release."""

    path: str | None
    """None on a store, where it locks nothing."""
    name: str
    access_model: str | None = None
    is_held: bool = False
    """False after `acquire` too, on a file system that has no locks."""
    _file: io.FileIO | None = None

    def acquire(self, *, wait: bool = False) -> None:
        """Raises NameInUseError if another writer holds the lock, unless `wait`."""
        if self.path is None:
            return
        if not os.path.isdir(folder := os.path.dirname(self.path)):
            os.makedirs(folder, exist_ok=True)
        while self._file is None:
            file = _open_to_lock(self.path)
            try:
                is_held = lock_file(file, self.name)
                # The last holder may have removed this file between the opening and the locking.
                with suppress(FileNotFoundError):
                    if not is_held or os.path.samestat(os.fstat(file.fileno()), os.stat(self.path)):
                        self._file, self.is_held = file, is_held
            except NameInUseError:
                if not wait:
                    raise
                time.sleep(_LOCK_PAUSE)
            finally:
                if self._file is None:
                    close_locked(file)
        if self.access_model:
            copy_access(self.access_model, self.path)

    def refuse_if_held(self) -> None:
        """Raises NameInUseError if a writer holds the lock. Many can ask at once."""
        if self.path is not None:
            refuse_if_locked(self.path, self.name, shared=True)

    def release(self) -> None:
        """Raises nothing: a file that stays behind does no harm, and the next holder removes it."""
        file, self._file, self.is_held = self._file, None, False
        if self.path is None or file is None or file.closed:
            return
        try:
            if sys.platform == "win32":  # There, only a file that nobody has open can be removed.
                close_locked(file)
            with suppress(OSError):
                os.remove(self.path)
        finally:
            close_locked(file)


def _open_to_lock(path: str) -> io.FileIO:
    try:
        return io.FileIO(path, "a")
    except PermissionError:
        if not os.path.exists(path):
            raise
        return io.FileIO(path)  # Another user's, in a shared folder.


_locked: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _close_inherited() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent died."""
    for file in list(_locked):
        with suppress(OSError):
            file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
