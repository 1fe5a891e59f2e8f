"""What all stores do alike, on top of a few requests that each back end makes in its own way."""

from __future__ import annotations

import copy
import errno
import glob
import posixpath
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from typing import NamedTuple, Self, TypeVar

from typedrecord._storage import locations
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import FOLDER, Location, RandomAccess, Sink, Status
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote.downloads import Chunks, Ranges, RemoteFile
from typedrecord._storage.remote.errors import is_refusal, retried, translated
from typedrecord._storage.remote.uploads import DirectUpload, Outlet, RepeatedUpload, StagedUpload

Result = TypeVar("Result")

# A copy that a store finishes in the background gets this long, and more for each byte.
_COPY_SECONDS = 60.0
_COPY_BYTES_A_SECOND = 10_000_000
_REREADS = 3  # Of a small file that is replaced while it is read.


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

    is_remote = holds_version = True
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
        target._upload().fill(lambda sink: list(map(sink.write, self.pinned().chunks(0))))

    def _rename_to(self, target: RemoteLocation) -> None:
        raise NotImplementedError

    def ask(self, request: Callable[[], Result]) -> Result:
        """Make a request once. What it raises comes out as an OSError that holds no secret."""
        return translated(self._url, self.name, request)

    def ask_patiently(self, request: Callable[[], Result]) -> Result:
        return retried(lambda: self.ask(request))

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
            if isinstance(error, FileNotFoundError) or (self.is_glob and is_refusal(error)):
                return None
            raise
        # An object store lets a file and a folder share a name, and tools leave such markers.
        if not status.is_folder and (status.size == 0 or self.name.endswith("/")):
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

    def matching_folders(self) -> list[Self]:
        if not self.is_glob:
            return [self] if self.is_folder() else []
        pattern, parent = self.base_name, self.parent()

        def below(folders: list[Self], pattern: str) -> list[Self]:
            return list(chain(*map_files(lambda folder: folder._subfolders(pattern), folders)))

        found = level = [parent] if parent.is_folder() else parent.matching_folders()
        if pattern != "**":
            return below(found, pattern)
        while level := below(level, "*"):
            found = found + level
        return list({folder.path: folder for folder in found}.values())

    def _subfolders(self, pattern: str) -> list[Self]:
        if not glob.has_magic(pattern):
            return [child] if (child := self.child(pattern)).is_folder() else []
        names = sorted({name for name, status in self._entries() if status.is_folder})
        shown = (name for name in names if pattern.startswith(".") or not name.startswith("."))
        return [self.child(name) for name in shown if name == pattern or fnmatchcase(name, pattern)]

    # Reading

    def can_reread(self) -> bool:
        return True

    def open(self, offset: int = 0) -> RandomAccess:
        return self.pinned(self._pin)._open_file(offset)

    def chunks(self, offset: int) -> Chunks:
        """The pinned version, from `offset` to its end."""
        return self._open_file(offset).blocks(self.abilities.is_thread_safe)

    def _open_file(self, offset: int) -> RemoteFile:
        return RemoteFile(self, self._open_ranges, offset, self.abilities.checks_version)

    def read_bytes(self) -> bytes:
        """One whole version of a small file."""
        for _ in range(_REREADS):
            with suppress(locations.FileChangedError):
                return b"".join(self.pinned().chunks(0))
        return b"".join(self.pinned().chunks(0))

    def read_sidecar(self, base_name: str) -> bytes | None:
        """A store may refuse an absent file, so a refusal is an error only for one that shows."""
        file = (folder := self.parent()).child(base_name)
        try:
            return file.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            return None
        except OSError as error:
            if not is_refusal(error):
                raise
        for by_listing in (True, False):
            try:
                is_there = base_name in folder.listing(base_name) if by_listing else file.is_file()
            except OSError as error:
                if not is_refusal(error):
                    raise
            else:  # It may have appeared since the refusal. If not, this raises the store's answer.
                return file.read_bytes() if is_there else None
        return None

    # Writing

    def open_direct(self, *, fsync: bool) -> Sink:
        return self._upload(is_new_name=True)

    def open_staged(self, *, fsync: bool) -> Sink:
        self._refuse_folder()  # Or a move would put the file inside, under its hidden name.
        return self._stage(is_only_copy=True)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._refuse_folder()
        # Not through `open`, which may read a cached copy.
        return RepeatedUpload(self, lambda stored: self.pinned(stored).chunks(0), append=append)

    def replace_contents(self, write: Callable[[Sink], object], *, fsync: bool) -> None:
        if self.abilities.uploads_whole:
            retried(lambda: self._upload().fill(write))
        else:
            self._stage(is_only_copy=False).fill(write)

    def _upload(self, *, is_new_name: bool = False) -> DirectUpload:
        return DirectUpload(self, self.ask(self._create), self.ask, is_new_name)

    def _stage(self, *, is_only_copy: bool) -> Sink:
        hidden = self.parent().child(locations.staging_name(self.base_name))
        sink = StagedUpload(self, hidden, lambda: hidden._take_place_of(self), is_only_copy)
        if not self.abilities.uploads_whole:
            sink.begin()
        return sink

    def remove(self) -> None:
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
