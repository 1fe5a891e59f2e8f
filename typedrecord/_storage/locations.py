"""What readers and writers need from a place that holds bytes."""

from __future__ import annotations

import errno
import glob
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Protocol, Self

from typedrecord._storage.status import Status
from typedrecord._wire.compression import Readable


class RandomAccess(Protocol):
    """An open file that several threads can read at once."""

    def read_at(self, offset: int, size: int) -> bytes:
        """Fewer bytes come back only at the end of the file."""

    def close(self) -> None: ...


class Sink(ABC):
    """Takes the bytes of one file. It ends in `commit`, `seal` and `publish`, or `discard`."""

    holder: str
    """The name of whatever holds the bytes so far."""
    is_staged = False
    """Whether readers see nothing before `publish`."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def seal(self) -> None:
        """Store everything, and let go of the file."""

    @abstractmethod
    def discard(self) -> None:
        """Let go of the file, and remove what was never published. Raises nothing."""

    def publish(self, base_name: str | None = None) -> None:  # noqa: B027
        """Make a staged file visible, under another name in its folder if one is given."""

    def commit(self) -> None:
        """`seal` and `publish`, in one step where the store has one."""
        self.seal()
        self.publish()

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
    """Whether each request waits for a network, so that it pays to make many at once."""

    @abstractmethod
    def open(self, offset: int = 0) -> AbstractContextManager[Readable]: ...

    @abstractmethod
    def open_random(self) -> RandomAccess: ...

    @abstractmethod
    def size(self) -> int | None:
        """The stored size, or None for a pipe or anything else that cannot seek."""

    def status(self) -> Status:
        return Status(self.size())

    def pinned(self, status: Status | None = None) -> Self:
        """The file as it is now, or as `status` describes it, so that no store is asked again.

        Reading a remote file raises FileChangedError once it is replaced. A local file is held by
        opening it.
        """
        return self

    def can_reread(self) -> bool:
        return self.size() is not None

    def read_sidecar(self, base_name: str) -> bytes | None:
        """The contents of the file of that name beside this one, if there is one."""
        return None

    @property
    def base_name(self) -> str:
        return ""


class Location(Input):
    """A name in a file system, whether or not anything is there. Locations pickle."""

    path: str
    """The full name within its file system."""

    @abstractmethod
    def child(self, base_name: str) -> Location: ...

    @abstractmethod
    def parent(self) -> Location: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def is_file(self) -> bool:
        """Whether anything but a folder is there."""

    @abstractmethod
    def file_names(self, prefix: str = "") -> list[str]:
        """The base names of all in this folder that starts with `prefix`, except folders."""

    @abstractmethod
    def listing(self, prefix: str = "") -> dict[str, Status]:
        """`file_names`, each with its status. A store gives these in the same request."""

    @abstractmethod
    def matching_folders(self) -> list[Location]:
        """The folders that this name matches as a glob. No wildcard matches a leading dot."""

    @abstractmethod
    def remove(self) -> None:
        """Raises OSError if that is refused. Not every store minds a file that is not there."""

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
        """Write under a hidden name, to replace this file when published."""

    @abstractmethod
    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        """Write so that readers see each flush."""

    def find(self) -> Status | None:
        """None if nothing is there. Only `is_folder` need be filled in."""
        if self.is_file():
            return Status()
        return Status(is_folder=True) if self.is_folder() else None

    def modified(self) -> float | None:
        """When the file last changed, in seconds, if the file system says."""
        return self.status().modified

    def with_access_of(self, model: Location | None) -> Location:
        """This name, for a new file that is to be as private as `model`, where files have modes."""
        return self

    def sync_folder(self) -> None:
        """Wait until the disk has the names in this folder, if it has a disk to wait for."""

    @property
    def is_glob(self) -> bool:
        return glob.has_magic(self.name)

    def sibling(self, base_name: str) -> Location:
        return self.parent().child(base_name)

    def _refuse_folder(self) -> None:
        # A store that may not be listed refuses to say, and can still be written.
        with suppress(PermissionError):
            if self.name.endswith(("/", os.sep)) or self.is_folder():
                raise IsADirectoryError(errno.EISDIR, "a folder, not a file name", self.name)

    def replace_contents(self, write: Callable[[Sink], object], *, fsync: bool) -> None:
        """Publish all that `write` puts in the sink, or nothing."""
        self.open_staged(fsync=fsync).fill(write)

    def write_bytes(self, data: bytes, *, fsync: bool) -> None:
        """Replace the file with `data`, all at once."""
        self.replace_contents(lambda sink: sink.write(data), fsync=fsync)


def staging_name(base_name: str) -> str:
    """A unique name that globs pass over."""
    return hidden_name(base_name, f"{secrets.token_hex(6)}.tmp")


def hidden_name(base_name: str, ending: str) -> str:
    """A name like `base_name` that starts with a dot, and fits a disk's limit of 255 bytes."""
    # TensorBoard loads every file that has this word in its name, hidden or not.
    return f".{base_name.replace('tfevents', 'tf-events')[:50]}.{ending}"
