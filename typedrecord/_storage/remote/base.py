"""What all remote locations do alike, on top of a few requests that each client makes its way."""

from __future__ import annotations

import copy
import errno
import glob
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Self

from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location, RandomAccess, Sink, staging_name
from typedrecord._storage.remote.downloads import (
    Chunks,
    Download,
    RangeSource,
    RemoteFile,
    blocks_of,
)
from typedrecord._storage.remote.errors import is_refusal, retried
from typedrecord._storage.remote.uploads import DirectUpload, Outlet, StagedUpload
from typedrecord._storage.status import FileChangedError, Status
from typedrecord._wire.compression import Readable

# A copy that a store finishes in the background gets this long, and more for each byte.
_COPY_SECONDS = 60.0
_COPY_BYTES_A_SECOND = 10_000_000
_REREADS = 3  # Of a small file that is replaced while it is read.


@dataclass
class Contents:
    """What lies directly in a folder, by base name."""

    files: dict[str, Status] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


class RemoteLocation(Location):
    """No answer comes from a client's cache, and every error has been through `translated`."""

    is_remote = True
    seek_bytes = 1 << 21
    _pin: Status | None = None

    @property
    @abstractmethod
    def uploads_whole(self) -> bool:
        """Whether an upload shows nothing until it is finished, as on an object store."""

    @property
    @abstractmethod
    def can_rename(self) -> bool:
        """Whether the store has a move of its own. If not, a move is a copy and a removal."""

    @property
    @abstractmethod
    def takes_concurrent_requests(self) -> bool: ...

    @property
    def checks_version(self) -> bool:
        """Whether a request for a range fails by itself once the pinned version is replaced."""
        return False

    @abstractmethod
    def child(self, base_name: str) -> RemoteLocation: ...

    @abstractmethod
    def parent(self) -> RemoteLocation: ...

    @abstractmethod
    def look(self) -> Status:
        """Ask the store, pinned or not. Raises FileNotFoundError if nothing is there."""

    @abstractmethod
    def contents(self, prefix: str = "") -> Contents:
        """What the folder holds. Names that do not start with `prefix` may be left out."""

    @abstractmethod
    def open_ranges(self) -> RangeSource:
        """Only for a pinned location."""

    @abstractmethod
    def create(self) -> Outlet:
        """Begin an upload to this name."""

    @abstractmethod
    def _copy_to(self, target: Location, size: int) -> None: ...

    @abstractmethod
    def _rename_to(self, target: Location) -> None: ...

    def sibling(self, base_name: str) -> RemoteLocation:
        return self.parent().child(base_name)

    def pinned(self, status: Status | None = None) -> Self:
        fixed = copy.copy(self)
        fixed._pin = status or self.look()
        return fixed

    def status(self) -> Status:
        return self._pin or self.look()

    def size(self) -> int | None:
        return self.status().size

    def can_reread(self) -> bool:
        return True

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
                if (inside := self.contents()).files or inside.folders:
                    return Status(is_folder=True)
        return status

    def is_folder(self) -> bool:
        status = self.find()
        return status is not None and status.is_folder

    def is_file(self) -> bool:
        status = self.find()
        return status is not None and not status.is_folder

    def listing(self, prefix: str = "") -> dict[str, Status]:
        found = self.contents(prefix)
        return {
            name: status
            for name, status in found.files.items()
            if name.startswith(prefix) and (status.size or name not in found.folders)
        }

    def file_names(self, prefix: str = "") -> list[str]:
        return list(self.listing(prefix))

    def matching_folders(self) -> list[Location]:
        return list({folder.path: folder for folder in self._matching_folders()}.values())

    def _matching_folders(self) -> list[RemoteLocation]:
        if not self.is_glob:
            return [self] if self.is_folder() else []
        pattern, parent = self.base_name, self.parent()
        parents = [parent] if parent.is_folder() else parent._matching_folders()
        if pattern != "**":
            return _subfolders(parents, pattern)
        found, level = list(parents), parents
        while level := _subfolders(level, "*"):
            found += level
        return found

    def paths_below(self) -> Iterator[str]:
        """The relative paths of all the files in this folder and its subfolders."""
        found = self.contents()
        yield from found.files
        for name in found.folders:
            yield from (f"{name}/{path}" for path in self.child(name).paths_below())

    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        return closing(Download(self.pinned(self._pin), offset))

    def chunks(self, offset: int) -> Chunks:
        """The pinned version, from `offset` to its end."""
        return blocks_of(self, offset)

    def open_random(self) -> RandomAccess:
        return RemoteFile(self.pinned(self._pin))

    def read_sidecar(self, base_name: str) -> bytes | None:
        file = self.sibling(base_name)
        try:
            return file.read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            return None
        except OSError as error:
            if not is_refusal(error):
                raise
        # It may have appeared since the refusal. If not, this raises the store's answer.
        return file.read_bytes() if file._is_known_to_exist() else None

    def _is_known_to_exist(self) -> bool:
        """A store may refuse a file's bytes, and still show it in a listing or give its size."""
        questions: list[Callable[[], bool]] = [
            lambda: self.base_name in self.parent().listing(self.base_name),
            self.is_file,
        ]
        for question in questions:
            try:
                return question()
            except OSError as error:
                if not is_refusal(error):
                    raise
        return False

    def read_bytes(self) -> bytes:
        """One whole version of a small file."""
        for _ in range(_REREADS):
            with suppress(FileChangedError):
                return b"".join(self.pinned().chunks(0))
        return b"".join(self.pinned().chunks(0))

    def open_staged(self, *, fsync: bool) -> Sink:
        self._refuse_folder()  # Or a move would put the file inside, under its hidden name.
        return StagedUpload(self)

    def open_direct(self, *, fsync: bool) -> Sink:
        return DirectUpload(self, is_new_name=True)

    def write_bytes(self, data: bytes, *, fsync: bool) -> None:
        self.upload_whole(lambda sink: sink.write(data))

    def upload_whole(self, write: Callable[[Sink], object]) -> None:
        """`replace_contents` for bytes that the caller still has, so that a failure keeps none."""
        if self.uploads_whole:
            retried(lambda: DirectUpload(self).fill(write))
        else:
            StagedUpload(self, is_only_copy=False).fill(write)

    def move_to(self, target: Location) -> None:
        assert isinstance(target, RemoteLocation)
        if leftover := self.take_place_of(target):
            leftover.remove()

    def take_place_of(self, target: RemoteLocation) -> RemoteLocation | None:
        """A move, all but the removal of the file that it returns."""
        if self.can_rename:
            return self._rename_over(target)
        size = self.look().size
        self._copy_to(target, size or 0)
        target._await_copy(size)
        return self

    def _await_copy(self, size: int | None) -> None:
        """Azure answers at once, and fills the target later from a source that must still exist."""
        deadline = time.monotonic() + _COPY_SECONDS + (size or 0) / _COPY_BYTES_A_SECOND
        pause = 0.05
        while (stored := self.look().size) != size:
            if stored or time.monotonic() > deadline:
                cause = f"the store copied {stored or 0:,} of {size or 0:,} bytes"
                raise OSError(errno.EIO, cause, self.name)
            time.sleep(pause)
            pause = min(2 * pause, 5.0)

    def _rename_over(self, target: RemoteLocation) -> RemoteLocation | None:
        if self._try_renaming(target):
            return None
        # Some stores never rename onto a file. The old one steps aside, and is back on a failure.
        aside = target.sibling(staging_name(target.base_name))
        try:
            if not (
                target.is_file() and target._try_renaming(aside) and self._try_renaming(target)
            ):
                raise OSError(errno.EIO, f"the store did not rename {self.name!r}", target.name)
        except BaseException:
            with suppress(OSError):
                if not target.is_file():
                    aside._rename_to(target)
            raise
        return aside

    def _try_renaming(self, target: RemoteLocation) -> bool:
        """HDFS refuses by an answer that fsspec drops, so this looks at what became of the file."""
        size = self.look().size
        try:
            self._rename_to(target)
        except OSError as error:
            is_outage = isinstance(error, ConnectionError | TimeoutError | PermissionError)
            if is_outage or not (self.is_file() and target.is_file()):
                raise
            return False
        if self.is_file():
            return False
        target._await_copy(size)
        return True


def _subfolders(parents: list[RemoteLocation], pattern: str) -> list[RemoteLocation]:
    def matches(name: str) -> bool:
        is_wanted = pattern.startswith(".") or not name.startswith(".")
        return name == pattern or (is_wanted and fnmatchcase(name, pattern))

    if not glob.has_magic(pattern):
        named = [parent.child(pattern) for parent in parents]
        exist = map_files(RemoteLocation.is_folder, named)
        return [folder for folder, exists in zip(named, exist, strict=True) if exists]
    listed = map_files(lambda parent: parent.contents().folders, parents)
    return [
        parent.child(name)
        for parent, names in zip(parents, listed, strict=True)
        for name in sorted(filter(matches, names))
    ]
