"""The operations on local files that differ between Linux, macOS and Windows. Locks are apart."""

from __future__ import annotations

import errno
import io
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

IS_WINDOWS = sys.platform == "win32"

# macOS refuses a read of 2 GiB or more, where Linux would give a part of it.
_LARGEST_READ = 1 << 30

# Access denied, and a sharing violation: Windows gives either for a file that is open elsewhere.
_IN_USE = (5, 32)
# Virus scanners and search indexers open each new file for a moment.
_IN_USE_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)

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
        import fcntl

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


def can_read_at(file: Any) -> bool:
    """Whether `read_at` works. Windows lacks it, and also the forks that make it necessary."""
    return raw_file(file) is not None and hasattr(os, "pread")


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
