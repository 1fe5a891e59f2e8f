"""Locks that keep writers on one machine apart, and that die with their process.

`filelock` will not do: it has no shared lock on the data file itself, which appending writers need,
and it leaves its lock files among the user's data.
"""

import errno
import io
import os
import sys
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass

from typedrecord._storage.system import copy_access

_BUSY = (errno.EAGAIN, errno.EACCES, errno.EDEADLK)
_RETRY_SECONDS = 0.02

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
        if error.errno not in _BUSY:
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
                time.sleep(_RETRY_SECONDS)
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
