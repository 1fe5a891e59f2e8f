"""Files on this machine."""

from __future__ import annotations

import glob
import io
import logging
import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath

from typedrecord._base.errors import printable
from typedrecord._streams import system
from typedrecord._streams.locations import Location, Sink, staging_name
from typedrecord._streams.locks import close_locked, lock_file
from typedrecord._streams.objects import OpenFile, SharedFile, read_only_once
from typedrecord._streams.status import Status

_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)|/(dev|proc/[^/]+)/fd/[0-9]+")

_log = logging.getLogger("typedrecord")


class LocalPath(Location):
    _was_drained = False
    # Kept once known, since opening a small file asks for them many times.
    _base_name: str | None = None
    _parent: LocalPath | None = None

    def __init__(self, name: str, path: str | None = None) -> None:
        self.name = name
        # Fixed now, so that a later change of working directory does not move it.
        self.path = path or str(PurePath(name) if os.path.isabs(name) else _in_cwd(name))

    @property
    def base_name(self) -> str:
        if self._base_name is None:
            self._base_name = os.path.basename(self.path)
        return self._base_name

    def child(self, base_name: str) -> LocalPath:
        return LocalPath(os.path.join(self.name, base_name), os.path.join(self.path, base_name))

    def parent(self) -> LocalPath:
        if self._parent is None:
            self._parent = LocalPath(os.path.dirname(self.name), os.path.dirname(self.path))
        return self._parent

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def is_file(self) -> bool:
        return os.path.lexists(self.path) and not self.is_folder()

    def file_names(self, prefix: str = "") -> list[str]:
        with os.scandir(self.path) as entries:
            return [e.name for e in entries if e.name.startswith(prefix) and not e.is_dir()]

    def listing(self, prefix: str = "") -> dict[str, Status]:
        found = {}
        for name in self.file_names(prefix):
            with suppress(FileNotFoundError):  # A broken link, or a file that has just gone.
                found[name] = self.child(name).status()
        return found

    def matching_folders(self) -> list[Location]:
        found = glob.glob(os.path.join(self.name, ""), recursive=True)
        if self.name == "**":
            found.append("")  # The glob module leaves the working directory out.
        # A link such as `latest`, or a second `**`, leads to the same folder again.
        folders: dict[str, Location] = {}
        for name in sorted(found, key=lambda name: (name.count(f"{os.sep}_"), name)):
            folders.setdefault(os.path.realpath(name), LocalPath(name))
        return list(folders.values())

    def size(self) -> int | None:
        return self.status().size

    def status(self) -> Status:
        found = os.stat(self.path)
        return Status(found.st_size if stat.S_ISREG(found.st_mode) else None, found.st_mtime)

    def open(self, offset: int = 0) -> OpenFile:
        return OpenFile(self._open(), self.name, offset)

    def _open(self) -> io.FileIO:
        if self._was_drained:
            raise read_only_once(self.name)
        file = io.FileIO(self.path)
        # A named pipe waits for its next writer, but this kind would just be empty.
        self._was_drained = not system.can_seek(file) and bool(_DESCRIPTOR.fullmatch(self.path))
        return file

    def open_random(self) -> SharedFile:
        return SharedFile(self._open(), owned=True)

    def read_sidecar(self, base_name: str) -> bytes | None:
        path = os.path.join(self.parent().path, base_name)
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            return file.read()

    def remove(self) -> None:
        system.remove_file(self.path)

    def move_to(self, target: Location) -> None:
        with suppress(OSError):
            shutil.copymode(target.path, self.path)
        system.replace_file(self.path, target.path)

    def sync_folder(self) -> None:
        system.sync_folder(self.path)

    def open_direct(self, *, fsync: bool) -> Sink:
        self._prepare_to_write()
        return _NewFile(self.path, "wb", fsync=fsync)

    def open_staged(self, *, fsync: bool) -> Sink:
        # Renaming would destroy a pipe or a device, and would miss a file that is already open.
        if self._is_special():
            return self.open_in_place(append=False, fsync=fsync)
        self._prepare_to_write()
        return _StagedFile(os.path.realpath(self.path), fsync=fsync)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._prepare_to_write()
        if self._is_special():
            return _LocalFile(self.path, "ab" if append else "wb", fsync=fsync)
        return _LockedFile(self, append=append, fsync=fsync)

    def _is_special(self) -> bool:
        is_pipe_or_device = os.path.exists(self.path) and self.size() is None
        return is_pipe_or_device or bool(_DESCRIPTOR.fullmatch(self.path))

    def _prepare_to_write(self) -> None:
        self._refuse_folder()
        system.refuse_reserved_name(self.path)
        os.makedirs(os.path.dirname(self.path), exist_ok=True)


def _in_cwd(name: str) -> PurePath:
    if name.startswith("{:"):  # A pattern such as {:05d}, which Windows would take for a drive.
        name = os.curdir + os.sep + name
    return PurePath(os.getcwd(), name)  # Not abspath, which misreads `..` after a symlink.


class _LocalFile(Sink):
    def __init__(
        self, path: str, mode: str, *, fsync: bool, opener: Callable[[str, int], int] | None = None
    ) -> None:
        self.holder = path
        self._file = io.FileIO(path, mode, opener=opener)
        self._fsync = fsync and stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)

    def write(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += self._file.write(memoryview(data)[written:])
        except OSError as error:
            if written:  # Leave no torn record behind, so that appending can go on later.
                with suppress(OSError):
                    self._file.truncate(self._file.tell() - written)
            error.filename = self.holder
            raise

    def flush(self) -> None:
        if self._fsync:
            system.sync_file(self._file.fileno())

    def seal(self) -> None:
        self.flush()
        close_locked(self._file)

    def publish(self, base_name: str | None = None) -> None:
        if self._fsync:
            system.sync_folder(os.path.dirname(self.holder))

    def discard(self) -> None:
        with suppress(OSError):
            close_locked(self._file)


class _LockedFile(_LocalFile):
    """Written in place. Writers that append may share it, as each adds whole records at its end."""

    def __init__(self, path: LocalPath, *, append: bool, fsync: bool) -> None:
        super().__init__(path.path, "ab" if append else "wb", fsync=fsync, opener=_open_uncut)
        try:
            # Windows appends by a seek and a write, so two writers could overwrite each other.
            lock_file(self._file, path.name, shared=append and not system.IS_WINDOWS)
            if not append and os.fstat(self._file.fileno()).st_size:
                self._file.truncate(0)
        except BaseException:
            self.discard()
            raise

    def seal(self) -> None:
        if not self._file.closed and not os.fstat(self._file.fileno()).st_nlink:
            _log.warning(
                "%s was removed or replaced while it was being written, so this writer's records "
                "are lost. Give each writer a name of its own",
                printable(self.holder),
            )
        super().seal()


def _open_uncut(path: str, flags: int) -> int:
    """Until the lock is taken, the contents may be another writer's."""
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


class _NewFile(_LocalFile):
    is_staged = True
    _is_kept = False

    def discard(self) -> None:
        super().discard()
        if not self._is_kept:
            with suppress(OSError):
                system.remove_file(self.holder)


class _StagedFile(_NewFile):
    def __init__(self, target: str, *, fsync: bool) -> None:
        self._folder, self._base_name = os.path.split(target)
        staged = os.path.join(self._folder, staging_name(self._base_name))
        super().__init__(staged, "xb", fsync=fsync)
        self._inherit_permissions(target)

    def _inherit_permissions(self, target: str) -> None:
        with suppress(OSError):
            shutil.copymode(target, self.holder)

    def publish(self, base_name: str | None = None) -> None:
        target = os.path.join(self._folder, base_name or self._base_name)
        self._inherit_permissions(target)
        try:
            system.replace_file(self.holder, target)
        except system.FileInUseError as error:
            self._is_kept = True  # The file is whole, and may have taken hours to write.
            error.strerror = f"{error.strerror}. The new file is kept as {self.holder}"
            raise
        super().publish()
