"""Learning about many remote files from one listing of their folder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Input, Location
from typedrecord._storage.status import Status

File = TypeVar("File", bound=Input)

# The files of one folder, by base name.
Statuses = Mapping[str, Status]

# With no more files than this, asking for each is as quick as listing a folder that may be huge.
_FEW_FILES = 8


class RemoteFolders:
    """The listings of remote folders, each as it was when it was first needed."""

    def __init__(self) -> None:
        self._listed: dict[str, Statuses | None] = {}

    def add(self, file: Location, statuses: Statuses) -> None:
        """Note the listing that `file` was found in."""
        self._listed[file.parent().name] = statuses

    def list_around(self, files: Iterable[Input]) -> None:
        """List each folder that holds many of the files, if that is allowed."""
        wanted: dict[str, list[Location]] = defaultdict(list)
        for file in files:
            if file.is_remote and isinstance(file, Location):
                wanted[file.parent().name].append(file)
        folders = [
            some[0].parent()
            for name, some in wanted.items()
            if name not in self._listed and len(some) > _FEW_FILES
        ]
        for folder, statuses in zip(folders, map_files(_listing, folders), strict=True):
            self._listed[folder.name] = statuses

    def beside(self, file: Input) -> Statuses | None:
        """The listing that shows the file and its size, if there is one. Web pages give none."""
        if not (file.is_remote and isinstance(file, Location)):
            return None
        statuses = self._listed.get(file.parent().name)
        status = statuses.get(file.base_name) if statuses else None
        return None if status is None or status.size is None else statuses

    def pinned(self, files: Sequence[File]) -> list[File]:
        """Each file as it is listed, or else as it is now. Reading reports one that is missing."""
        if not any(file.is_remote for file in files):
            return list(files)
        self.list_around(files)

        def pin(file: File) -> File:
            statuses = self.beside(file)
            with suppress(OSError):
                return file.pinned(statuses[file.base_name] if statuses else None)
            return file

        return map_files(pin, files)


def _listing(folder: Location) -> Statuses | None:
    try:
        return folder.listing()
    except OSError:
        return None
