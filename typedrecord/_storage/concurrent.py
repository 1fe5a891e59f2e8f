"""Dealing with many remote files: making their requests at once, or saving them by a listing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from typedrecord._storage.locations import Input, Location, Status

Item = TypeVar("Item")
File = TypeVar("File", bound=Input)
Result = TypeVar("Result")

# The files of one folder, by base name.
Statuses = Mapping[str, Status]

FILES_AT_ONCE = 16
REQUESTS_AT_ONCE = 32
# With no more files than this, asking for each is as quick as listing a folder that may be huge.
_FEW_FILES = 8


class Threads(ThreadPoolExecutor):
    """A pool that works in the caller's thread once Python is exiting and starts no others."""

    def submit(self, work: Callable[..., Result], /, *args: Any, **options: Any) -> Future[Result]:
        try:
            return super().submit(work, *args, **options)
        except RuntimeError:
            done: Future[Result] = Future()
        try:
            done.set_result(work(*args, **options))
        except Exception as error:
            done.set_exception(error)
        return done


def map_at_once(work: Callable[[Item], Result], items: Sequence[Item], limit: int) -> list[Result]:
    """The results in order. The first error in that order is raised, and the rest is dropped."""
    if len(items) < 2 or limit == 1:
        return [work(item) for item in items]
    threads = Threads(limit, "typedrecord")
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def map_files(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    file_of: Callable[[Any], Input] = lambda item: item,
    limit: int = FILES_AT_ONCE,
) -> list[Result]:
    """`work` for each item: one by one on a local disk, and many at a time over a network."""
    return map_at_once(work, items, limit if any(file_of(i).is_remote for i in items) else 1)


class RemoteFolders:
    """The listings of remote folders, each as it was when it was first needed."""

    def __init__(self) -> None:
        self._listed: dict[str, Statuses] = {}

    def add(self, file: Location, statuses: Statuses) -> None:
        """Note the listing that `file` was found in."""
        self._listed[file.parent().name] = statuses

    def list_around(self, files: Iterable[Input]) -> None:
        """List each folder that holds many of the files, if that is allowed."""
        parents: dict[str, list[Location]] = defaultdict(list)
        for file in files:
            if file.is_remote and isinstance(file, Location):
                parents[file.parent().name].append(file.parent())

        def list_once(folder: Location) -> None:
            if folder.name not in self._listed:
                self._listed[folder.name] = {}
                with suppress(OSError):
                    self._listed[folder.name] = folder.listing()

        map_files(list_once, [some[0] for some in parents.values() if len(some) > _FEW_FILES])

    def beside(self, file: Input) -> Statuses | None:
        """The listing that shows the file and its size, if there is one. Web pages give none."""
        if not (file.is_remote and isinstance(file, Location)):
            return None
        statuses = self._listed.get(file.parent().name, {})
        return None if statuses.get(file.base_name, Status()).size is None else statuses

    def pinned(self, files: Sequence[File]) -> list[File]:
        """Each file as it is listed, or else as it is now. Reading reports one that is missing."""

        def pin(file: File) -> File:
            try:
                statuses = self.beside(file)
                return file.pinned(statuses[file.base_name] if statuses else None)
            except OSError:
                return file

        self.list_around(files)
        return map_files(pin, files)
