"""Threads and forks, and many remote files: their requests are made at once, or saved."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

from typedrecord._storage.locations import Input, Location, Status

Item = TypeVar("Item")
Result = TypeVar("Result")

# The files of one folder, by base name.
Statuses = Mapping[str, Status]

FILES_AT_ONCE = 16
REQUESTS_AT_ONCE = 32
# With no more files than this, asking for each is as quick as listing a folder that may be huge.
_FEW_FILES = 8

# What a forked child inherited. Closing or collecting it would break the parent's connections.
_inherited: list[object] = []


class PerProcess(Generic[Item]):
    """What does not survive a fork or pickling, such as a connection, made anew in each process."""

    def __init__(self, make: Callable[[], Item]) -> None:
        self._make = make
        self._values: list[Item] = []
        self._lock, self._process = threading.Lock(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._make,)

    def get(self) -> Item:
        self._leave_parent()
        # No lock is taken for a value that is there, since the garbage collector may ask for it.
        if not (values := self._values):
            with self._lock:
                values = self._values = self._values or [self._make()]
        return values[0]

    def take(self) -> list[Item]:
        """The value, if this process has one, which the next `get` makes anew."""
        self._leave_parent()
        values, self._values = self._values, []
        return values

    def _leave_parent(self) -> None:
        if self._process != os.getpid():
            _inherited.append(self._values)
            self._values, self._lock, self._process = [], threading.Lock(), os.getpid()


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


def listings_of(files: Iterable[Input]) -> dict[Input, Statuses]:
    """For each remote file that lies among many of the others, a listing that shows its size."""
    by_folder: dict[Hashable, list[Location]] = defaultdict(list)
    for file in files:
        if file.is_remote and isinstance(file, Location):
            by_folder[file.parent().identity].append(file)
    listings: dict[Input, Statuses] = {}

    def list_once(some: list[Location]) -> None:
        with suppress(OSError):  # Some folders may be read and not listed.
            listing = some[0].parent().listing()
            listings.update({f: listing for f in some if shows_size(listing, f.base_name)})

    map_at_once(list_once, [s for s in by_folder.values() if len(s) > _FEW_FILES], FILES_AT_ONCE)
    return listings


def shows_size(listing: Statuses, name: str) -> bool:
    """The listing of a disk or of a web page gives only names."""
    return name in listing and listing[name].size is not None
