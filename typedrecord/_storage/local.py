"""Files on this machine, and the three ways to write one."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from typedrecord._storage import system
from typedrecord._storage.locations import FOLDER, Location, Sink, Status, hidden_name, staging_name
from typedrecord._storage.objects import OpenFile, read_only_once, version_of
from typedrecord._storage.system import LockFile, close_locked, lock_file, refuse_if_locked

_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)|/(dev|proc/[^/]+)/fd/[0-9]+")
_FILE = Status()


class LocalPath(Location):
    has_locks = True
    base_name = ""
    _was_drained = False
    _parent: LocalPath | None = None  # Kept, since opening a small file asks for it many times.

    def __init__(self, name: str, path: str | None = None, access_model: str | None = None) -> None:
        self.name, self._access_model = name, access_model
        # Fixed now, so that a later change of working directory does not move it.
        self.path = path or str(PurePath(name) if os.path.isabs(name) else _in_cwd(name))
        self.base_name = os.path.basename(self.path)

    def child(self, base_name: str) -> LocalPath:
        name, path = os.path.join(self.name, base_name), os.path.join(self.path, base_name)
        return LocalPath(name, path, self._access_model)

    def parent(self) -> LocalPath:
        if self._parent is None:
            self._parent = LocalPath(os.path.dirname(self.name), os.path.dirname(self.path))
        return self._parent

    def find(self) -> Status | None:
        try:
            return FOLDER if stat.S_ISDIR(os.stat(self.path).st_mode) else _FILE
        except PermissionError:
            raise
        except (OSError, ValueError):
            return _FILE if os.path.lexists(self.path) else None  # A broken link.

    def status(self) -> Status:
        found = os.stat(self.path)
        return Status(found.st_size if stat.S_ISREG(found.st_mode) else None, found.st_mtime)

    def listing(self, prefix: str = "") -> dict[str, Status]:
        with os.scandir(self.path) as entries:
            found = (entry for entry in entries if entry.name.startswith(prefix))
            # A link that cannot be followed is an error only for whoever wants that name.
            files = (e for e in found if not (os.path.isdir(e) if e.is_symlink() else e.is_dir()))
            return {entry.name: _FILE for entry in files}

    def subfolder_names(self) -> list[str]:
        with os.scandir(self.path) as entries:
            return [entry.name for entry in entries if entry.is_dir()]

    def real_path(self) -> str:
        return os.path.realpath(self.path)

    def paths_below(self) -> Iterator[str]:
        root, visited = self.real_path(), set()
        for parent, children, names in os.walk(self.path, onerror=_unless_gone, followlinks=True):
            children.sort()
            real = PurePath(os.path.realpath(parent))
            inner = PurePath(parent).relative_to(self.path)
            # Links can form a loop, or give a folder a second name that moves, as `latest` does.
            if real in visited or (real.is_relative_to(root) and real != root / inner):
                children.clear()
            else:
                visited.add(real)
                yield from ((inner / name).as_posix() for name in names)

    def open(self, offset: int = 0) -> OpenFile:
        if self._was_drained:
            raise read_only_once(self.name)
        file = io.FileIO(self.path)
        # A named pipe waits for its next writer, but this kind would just be empty.
        self._was_drained = not system.can_seek(file) and bool(_DESCRIPTOR.fullmatch(self.path))
        return OpenFile(file, self.name, offset)

    def contents(self) -> bytes | None:
        if os.path.isfile(self.path):
            # A writer may rename or remove it at this very moment.
            with suppress(FileNotFoundError), open(self.path, "rb") as file:
                return file.read()
        return None

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            system.when_not_in_use(os.remove, self.path)

    def move_to(self, target: Location) -> None:
        _replace(self.path, target.path)

    def sync_folder(self) -> None:
        system.sync_folder(self.path)

    def stamp(self) -> object:
        with suppress(OSError):
            return version_of(os.stat(self.path))
        return ()

    def as_private_as(self, choose: Callable[[Collection[str]], Iterable[str]]) -> Location:
        modes = []
        for name in choose(self.listing()) if self.is_folder() else ():
            with suppress(FileNotFoundError):
                mode = os.stat(path := os.path.join(self.path, name)).st_mode
                modes.append((mode & stat.S_IRWXO, mode & stat.S_IRWXG, path))
        return LocalPath(self.name, self.path, min(modes)[-1]) if modes else self

    def lock(self, guarded_name: str) -> LockFile:
        return LockFile(self.path, guarded_name, self._access_model)

    def check_name(self) -> None:
        system.refuse_reserved_name(self.path)
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(self.path).st_mode):
                self._refuse_folder()
            if self.base_name not in os.listdir(self.parent().path):
                problem = (
                    "This disk does not tell the name from another file's, which differs in case "
                    "or in how an accent is encoded: spell it as that one, or choose another"
                )
                raise FileExistsError(errno.EEXIST, problem, self.name)

    def open_direct(self, *, fsync: bool) -> Sink:
        self._prepare_to_write()
        return _NewFile(self.path, "wb", self._access_model, fsync=fsync)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._prepare_to_write()
        if self._is_special():
            return _LocalFile(self.path, "ab" if append else "wb", fsync=fsync)
        return _LockedFile(self, append=append, fsync=fsync)

    def open_staged(self, *, fsync: bool, locked: bool = True) -> Sink:
        # Renaming would destroy a pipe or a device, and would miss a file that is already open.
        if self._is_special():
            return self.open_in_place(append=False, fsync=fsync)
        self._prepare_to_write()
        return _StagedFile(self, locked=locked, fsync=fsync)

    def replace_contents(self, write: Callable[[Sink], object], *, fsync: bool) -> None:
        # Processes that write one index or cached copy at once write the same bytes.
        self.open_staged(fsync=fsync, locked=False).fill(write)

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


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _replace(source: str, target: str) -> None:
    system.copy_access(target, source)
    system.when_not_in_use(os.replace, source, target)


def _replacing_lock(path: LocalPath) -> LockFile:
    """What a staged writer holds, since its rename would destroy another writer's records.

    A writer in place locks the file itself. Each kind takes its own lock and then looks for the
    other's, so one of two always sees.
    """
    folder, name = os.path.split(path.real_path())
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:12]
    return LockFile(os.path.join(folder, hidden_name(name, f"{digest}.lock")), path.name, path.path)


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
        if self._fsync and not self._file.closed:
            system.sync_file(self._file.fileno())

    def seal(self) -> None:
        self.flush()
        close_locked(self._file)

    def discard(self) -> None:
        with suppress(OSError):
            close_locked(self._file)


class _LockedFile(_LocalFile):
    """Written in place. Writers that append may share it, as each adds whole records at its end."""

    def __init__(self, path: LocalPath, *, append: bool, fsync: bool) -> None:
        def open_uncut(name: str, flags: int) -> int:
            # Until the lock is taken, the contents may be another writer's.
            return os.open(name, flags & ~os.O_TRUNC, 0o666)

        super().__init__(path.path, "ab" if append else "wb", fsync=fsync, opener=open_uncut)
        try:
            # Windows appends by a seek and a write, so two writers could overwrite each other.
            lock_file(self._file, path.name, shared=append and not system.IS_WINDOWS)
            _replacing_lock(path).refuse_if_held()
            if not append and os.fstat(self._file.fileno()).st_size:
                self._file.truncate(0)
        except BaseException:
            self.discard()
            raise

    def seal(self) -> None:
        is_gone = not self._file.closed and not os.fstat(self._file.fileno()).st_nlink
        super().seal()
        if is_gone:
            problem = "Another program removed or replaced the file, with this writer's records"
            raise FileNotFoundError(errno.ENOENT, problem, self.holder)

    def commit(self) -> None:
        self.seal()
        if self._fsync:
            system.sync_folder(os.path.dirname(self.holder))


class _NewFile(_LocalFile):
    is_staged = True

    def __init__(self, path: str, mode: str, access_model: str | None, *, fsync: bool) -> None:
        # Private at first, since whoever opens a file keeps it open after its mode has changed.
        first = 0o600 if access_model and os.path.exists(access_model) else 0o666
        super().__init__(path, mode, fsync=fsync, opener=partial(os.open, mode=first))
        if access_model:
            system.copy_access(access_model, path)

    def discard(self) -> None:
        super().discard()
        if self.is_staged:
            with suppress(OSError):
                system.when_not_in_use(os.remove, self.holder)


class _StagedFile(_NewFile):
    def __init__(self, path: LocalPath, *, locked: bool, fsync: bool) -> None:
        self._target, self._lock = path.real_path(), _replacing_lock(path)
        folder, name = os.path.split(self._target)
        try:
            if locked:
                self._lock.acquire()
                refuse_if_locked(path.path, path.name, shared=False)
            staged = os.path.join(folder, staging_name(name))
            super().__init__(staged, "xb", path._access_model or self._target, fsync=fsync)
        except BaseException:
            self._lock.release()
            raise

    def seal(self) -> None:
        super().seal()
        self._lock.release()

    def commit(self) -> None:
        super().seal()
        try:
            _replace(self.holder, self._target)
        except system.FileInUseError as error:
            self.is_staged = False  # It is whole, and may have taken hours, so it is kept.
            error.strerror = f"{error.strerror}. The new file is kept as {self.holder}"
            raise
        if self._fsync:
            system.sync_folder(os.path.dirname(self.holder))
        self._lock.release()

    def discard(self) -> None:
        super().discard()
        self._lock.release()
