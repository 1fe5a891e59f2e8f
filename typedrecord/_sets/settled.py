"""Files of a set that is published, and whose renames are not yet over."""

from __future__ import annotations

import errno
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from typing import TypeVar

from typedrecord._sets.journal import read_journal
from typedrecord._sets.shard_names import HiddenNames, manifest_names
from typedrecord._storage.locations import Input, Location, RandomAccess
from typedrecord._storage.status import FileChangedError, Status
from typedrecord._wire.compression import Readable

T = TypeVar("T")


class ArrivingFile(Input):
    """A file that its writer may move from its hidden name to its final one at any moment."""

    def __init__(self, staged: Location, final: Location) -> None:
        self.staged, self.final = staged, final
        self.name, self.seek_bytes, self.is_remote = final.name, final.seek_bytes, final.is_remote

    @property
    def base_name(self) -> str:
        return self.final.base_name

    def where_it_is(self, use: Callable[[Location], T]) -> T:
        try:
            return use(self.staged)
        except FileNotFoundError:
            return use(self.final)

    def status(self) -> Status:
        return self.where_it_is(lambda file: file.status())

    def size(self) -> int | None:
        return self.status().size

    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        if self.is_remote:
            return closing(_OpenArrivingFile(self, offset))
        return self.where_it_is(lambda file: file.open(offset))

    def open_random(self) -> RandomAccess:
        if self.is_remote:
            return _OpenArrivingFile(self, 0)
        return self.where_it_is(lambda file: file.open_random())


class _OpenArrivingFile:
    """A store, unlike a disk, loses an open file when that is moved."""

    def __init__(self, file: ArrivingFile, offset: int) -> None:
        self._final = file.final
        self._offset = offset
        self._opened = [file.where_it_is(lambda place: place.open_random())]

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            return self._opened[-1].read_at(offset, size)
        except (FileNotFoundError, FileChangedError):
            self._opened.append(self._final.open_random())  # Other threads may be in the first.
            return self._opened[-1].read_at(offset, size)

    def readinto(self, buffer: memoryview, /) -> int:
        data = self.read_at(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        for opened in self._opened:
            opened.close()


def final_location(file: Input) -> Location | None:
    """Where the file is, or is about to be. None for a file object."""
    if isinstance(file, ArrivingFile):
        return file.final
    return file if isinstance(file, Location) else None


def refuse_if_unsettled(file: Location) -> None:
    """Raises OSError if a journal will replace or remove the file, with all that is put in it."""
    if not can_be_written(file) or not file.parent().path:  # A bucket lies in no folder.
        return
    for manifest in manifest_names(file.base_name):
        journal = read_journal(file.sibling(HiddenNames(manifest).journal))
        if journal and file.base_name in {*journal.removals, *(r.final for r in journal.renames())}:
            raise OSError(
                errno.EBUSY,
                "The file belongs to a set that is being published, or whose writer was "
                "stopped while doing so. Finish that with typedrecord.commit_parts(pattern)",
                file.name,
            )


def can_be_written(place: Location) -> bool:
    """False for a web address, where no set is ever under way, so no hidden file is asked for."""
    return not place.name.startswith(("http://", "https://"))
