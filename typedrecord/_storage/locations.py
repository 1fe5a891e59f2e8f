"""What readers and writers need from a place that holds bytes.

An `Input` can be read. A `Location` is an input with a name in a file system, so it can also be
listed, moved and written, through a `Sink`. For a new kind of store, see `RemoteLocation`.
"""

from __future__ import annotations

import errno
import glob
import io
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._storage.system import LockFile


@dataclass(frozen=True, slots=True)
class Status:
    """As much as a file system has said about a file."""

    size: int | None = None
    modified: float | None = None
    """When the file last changed, in seconds."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Values that change with the contents, such as an ETag, the most telling first."""
    is_folder: bool = False

    def differs_from(self, other: Status) -> bool:
        """A listing and a look at one file may not tell the same things, or tell them alike."""
        if self.size is not None and other.size is not None and self.size != other.size:
            return True
        if shared := next((kind for kind in self.versions if kind in other.versions), None):
            return self.versions[shared].strip('"') != other.versions[shared].strip('"')
        if self.modified is None or other.modified is None:
            return False
        is_rounded = not (self.modified % 1 and other.modified % 1)
        return abs(self.modified - other.modified) >= (1 if is_rounded else 1e-5)


FOLDER = Status(is_folder=True)


class FileChangedError(CorruptRecordError):
    """The file is no longer the one that was opened."""


class FileShrankError(FileChangedError, TruncatedFileError):
    """The file that took the place of the opened one is shorter."""


def file_changed(name: str, then: Status, now: Status) -> FileChangedError:
    if now.size is not None and now.size < (then.size or 0):
        cause = "the file has changed since it was opened, and is shorter: open it again"
        return FileShrankError(cause, path=name)
    return FileChangedError("the file has changed since it was opened: open it again", path=name)


class RandomAccess(io.RawIOBase):
    """An open file. It is a stream from `position` on, and threads can `read_at` places at once."""

    position = 0
    on_read: Callable[[int], None] | None = None

    @abstractmethod
    def read_at(self, offset: int, size: int) -> bytes:
        """Fewer bytes come back only at the end of the file."""

    def read_many(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """`read_at` for each range, in the way that is quickest for this kind of file."""
        return list(map(self.read_at, offsets, sizes))

    def version(self) -> tuple[int, int, int] | None:
        """The inode, size and time of a local file that was opened by its name."""
        return None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int | None:
        count = self._read_next(memoryview(buffer))
        self.position += count or 0
        if self.on_read is not None:
            self.on_read(self.position)
        return count

    def _read_next(self, buffer: memoryview) -> int | None:
        data = self.read_at(self.position, len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Sink(ABC):
    """Takes the bytes of one file. It ends in `commit` or `discard`, or stays sealed."""

    holder: str
    """The name of whatever holds the bytes so far."""
    is_staged = False
    """Whether readers see nothing before `commit`."""
    flush_uploads = False
    """Whether each flush sends the whole file to a store, and loses nothing if it fails."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Let readers see the bytes so far, unless the file is staged."""

    def seal(self) -> None:
        """Store everything under the name `holder`, and let go of the file. It can be repeated."""
        self.flush()

    def commit(self) -> None:
        """Seal the file, and give a staged one its own name."""
        self.seal()

    def discard(self) -> None:  # noqa: B027
        """Let go of the file, and remove it if it is still staged. Raises nothing."""

    def fill(self, write: Callable[[Sink], object]) -> None:
        """Commit all that `write` puts in the sink, or nothing."""
        try:
            write(self)
            self.commit()
        except BaseException:
            self.discard()
            raise


class Input(ABC):
    """Something to read: a `Location`, or a file object."""

    name: str
    """What errors call it."""
    seek_bytes = 1 << 14
    """Reading this many bytes costs about as much as jumping over them."""
    is_remote = False
    """Whether each request waits for a network, so that it pays to make few, and many at once."""
    on_read: Callable[[int], None] | None = None
    """Is told each place that `reading` gets to."""

    @abstractmethod
    def open(self, offset: int = 0) -> RandomAccess: ...

    def reading(self, offset: int = 0) -> Any:
        """`open`, for a pass over the records."""
        stream = self.open(offset)
        stream.on_read = self.on_read
        return stream

    @abstractmethod
    def status(self) -> Status: ...

    def size(self) -> int | None:
        """The stored size, or None for a pipe or anything else that cannot seek."""
        return self.status().size

    def pinned(self, status: Status | None = None) -> Self:
        """The file as it is now, or as `status` describes it, so that no store is asked again."""
        return self

    def can_reread(self) -> bool:
        return self.is_remote or self.size() is not None

    @property
    def base_name(self) -> str:
        return ""


class Location(Input):
    """A name in a file system, whether or not anything is there. Locations pickle."""

    path: str
    """The full name within its file system."""
    has_locks = False
    is_read_only = False
    lists_by_prefix = False
    """Whether to list only some prefixes, since a folder may cost as much as all below it."""

    @abstractmethod
    def child(self, base_name: str) -> Location: ...

    @abstractmethod
    def parent(self) -> Location: ...

    @abstractmethod
    def find(self) -> Status | None:
        """None if nothing is there. Only `is_folder` need be filled in."""

    @abstractmethod
    def listing(self, prefix: str = "") -> dict[str, Status]:
        """This folder's files that start with `prefix`. A disk or a web page tells only names."""

    @abstractmethod
    def subfolder_names(self) -> Iterable[str]: ...

    @abstractmethod
    def paths_below(self) -> Iterator[str]:
        """The relative paths of all the files in this folder and its subfolders."""

    @abstractmethod
    def contents(self) -> bytes | None:
        """Those of a small file, such as a manifest, if it is there."""

    @abstractmethod
    def remove(self) -> None:
        """Raises OSError if that is refused, but not if nothing is there."""

    @abstractmethod
    def move_to(self, target: Location) -> None:
        """Put this file in the place of `target`, which is in the same file system.

        It returns once the target is whole. If it fails or is stopped, the file is under its old
        name, its new one, or both.
        """

    @abstractmethod
    def open_direct(self, *, fsync: bool) -> Sink:
        """Write a new file that nobody looks for yet. Sealing stores it, discarding removes it."""

    @abstractmethod
    def open_staged(self, *, fsync: bool) -> Sink:
        """Write under a hidden name, to replace this file when committed."""

    @abstractmethod
    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        """Write so that readers see each flush."""

    @abstractmethod
    def replace_contents(self, write: Callable[[Sink], object], *, fsync: bool) -> None:
        """Publish all that `write` puts in the sink, or nothing. A store may call it again."""

    def write_bytes(self, data: bytes, *, fsync: bool) -> None:
        self.replace_contents(lambda sink: sink.write(data), fsync=fsync)

    def is_folder(self) -> bool:
        return (status := self.find()) is not None and status.is_folder

    def is_file(self) -> bool:
        return (status := self.find()) is not None and not status.is_folder

    def sibling(self, base_name: str) -> Location:
        return self.parent().child(base_name)

    @property
    def identity(self) -> Hashable:
        """Tells places apart. Two archives or two hosts may have the same names and paths."""
        return self.path

    @property
    def is_glob(self) -> bool:
        return glob.has_magic(self._own_name)

    @property
    def ends_in_slash(self) -> bool:
        return self._own_name.endswith(("/", os.sep))

    @property
    def _own_name(self) -> str:
        """Without that of an archive that holds the file."""
        return self.name

    def _refuse_folder(self) -> None:
        # A store that may not be listed refuses to say, and can still be written.
        with suppress(PermissionError):
            if self.ends_in_slash or self.is_folder():
                raise IsADirectoryError(errno.EISDIR, "a folder, not a file name", self.name)

    # The rest does something only on a disk.

    def real_path(self) -> str:
        """`path`, with every link followed."""
        return self.path

    def stamp(self) -> object:
        """A value that changes with the file, even to absent, or None if asking is not free."""
        return None

    def as_private_as(self, choose: Callable[[Collection[str]], Iterable[str]]) -> Location:
        """This folder, for new files to be as private as any that `choose` picks from its own."""
        return self

    def lock(self, guarded_name: str) -> LockFile:
        """This file as a lock, not yet acquired, whose errors speak of `guarded_name`."""
        return LockFile(None, guarded_name)

    def check_name(self) -> None:
        """Raises OSError if the disk refuses the name, or takes it for a folder's or another's."""

    def sync_folder(self) -> None:
        """Wait until the disk has the names in this folder."""


def staging_name(base_name: str) -> str:
    """A unique name that globs pass over."""
    return hidden_name(base_name, f"{secrets.token_hex(6)}.tmp")


def hidden_name(base_name: str, ending: str) -> str:
    """A name like `base_name` that starts with a dot, and fits a disk's limit of 255 bytes."""
    # TensorBoard loads every file that has this word in its name, hidden or not.
    return f".{base_name.replace('tfevents', 'tf-events')[:50]}.{ending}"
