"""A folder as it will be once its journals are carried out, for readers, who change nothing."""

from __future__ import annotations

import copy
import errno
import io
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import NoReturn, Self, TypeVar

from typedrecord._base.errors import CorruptRecordError, printable
from typedrecord._compression import Readable
from typedrecord._streams.concurrent import map_files
from typedrecord._streams.journal import Journal, read_journal
from typedrecord._streams.listings import RemoteFolders
from typedrecord._streams.locations import Input, Location, RandomAccess, Sink
from typedrecord._streams.shard_names import (
    HiddenNames,
    by_manifest,
    is_journal_name,
    is_unfinished_name,
    manifest_names,
)
from typedrecord._streams.status import Status

T = TypeVar("T")

_log = logging.getLogger("typedrecord")


def settled(folder: Location) -> Location:
    """The same object, unless a journal is there. Raises CorruptRecordError for a bad one."""
    try:
        names = folder.file_names(".")
    except OSError:  # Some folders may be read and not listed.
        return folder
    journals = (read_journal(folder.child(name)) for name in names if is_journal_name(name))
    return _through(folder, list(filter(None, journals)))


class SettledListing:
    """A folder and what `look` lists in it, as they will be. One serves many globs."""

    def __init__(self, folder: Location, look: Callable[[], Mapping[str, Status | None]]) -> None:
        found = look()
        # A journal that has gone was carried out meanwhile, so the listing shows a state between.
        while (journals := _listed_journals(folder, found)) is None:
            found = look()
        readable = [journal for journal in journals.values() if isinstance(journal, Journal)]
        self.folder = _through(folder, readable)
        self.found = _PendingSteps.of(readable).applied_to(found) if readable else found
        self._journals = journals
        self._markers = set(filter(is_unfinished_name, self.found))

    def report_on(self, wanted: Iterable[str]) -> None:
        """Warn, once, of each set that is under way and that a wanted name could belong to.

        Raises the error of such a set's journal, if that cannot be read.
        """
        for name in wanted if self._journals or self._markers else ():
            for hidden in map(HiddenNames, manifest_names(name)):
                if isinstance(problem := self._journals.get(hidden.journal), Exception):
                    raise problem
                if isinstance(journal := self._journals.pop(hidden.journal, None), Journal):
                    _warn_of_journal(self.folder, journal)
                if hidden.unfinished in self._markers:
                    self._markers.discard(hidden.unfinished)
                    _warn_of_unfinished(self.folder.child(name))


def _listed_journals(
    folder: Location, names: Iterable[str]
) -> dict[str, Journal | Exception] | None:
    """Each journal among the names, or the error in reading it. None if one has gone."""
    journals: dict[str, Journal | Exception] = {}
    for name in filter(is_journal_name, names):
        try:
            if (journal := read_journal(folder.child(name), is_listed=True)) is None:
                return None
            journals[name] = journal
        except (CorruptRecordError, PermissionError) as error:
            journals[name] = error
    return journals


def _warn_of_unfinished(shard: Location) -> None:
    _log.warning(
        "the set of %s is not finished: it is still being written, or its writer was "
        "stopped. Only the shards so far are read. Wait for the writer, or run it again",
        printable(shard.name),
    )


def _warn_of_journal(folder: Location, journal: Journal, left_out: str | None = None) -> None:
    outcome = "It is read whole, but other tools would misread it"
    if left_out is not None:
        outcome = (
            f"The list of files leaves out its shard {left_out!r}, which a listing may not show. "
            "To read it whole, give a folder or a glob, or wait"
        )
    _log.warning(
        "the set of %s is being published, or its writer was stopped while doing so. %s until "
        "typedrecord.commit_parts(pattern), or the next writer, has finished the renames",
        printable(folder.child(journal.manifest.final).name),
        printable(outcome),
    )


def settled_files(files: Sequence[Location], listed: RemoteFolders) -> list[Location]:
    """Files that were asked for by name, each as the journal of its set, if any, will leave it."""
    possible: list[tuple[Location, set[str]]] = []
    for folder, names in by_folder([file for file in files if can_be_written(file)]):
        present = listed.beside(folder.child(min(names)))
        for manifest, shards in by_manifest(sorted(names)).items():
            hidden = HiddenNames(manifest)
            if present is None or hidden.journal in present:
                possible.append((folder.child(hidden.journal), names))
            # One shard that is named alone is whole, but several may be meant as their whole set.
            if len(shards) > 1 and _has_marker(folder.child(hidden.unfinished), present):
                _warn_of_unfinished(folder.child(shards[0]))
    journals: dict[str, list[Journal]] = {}
    found = map_files(read_journal, [place for place, _ in possible])
    for (place, names), journal in zip(possible, found, strict=True):
        if journal is not None:
            journals.setdefault(place.parent().path, []).append(journal)
            left_out = (rename.final for rename in journal.shards if rename.final not in names)
            _warn_of_journal(place.parent(), journal, next(left_out, None))
    if not journals:
        return list(files)
    views = {
        f.path: _through(f, journals[f.path]) for f, _ in by_folder(files) if f.path in journals
    }
    folders = (views.get(file.parent().path) for file in files)
    return [
        folder.child(file.base_name) if folder else file
        for file, folder in zip(files, folders, strict=True)
    ]


def _has_marker(marker: Location, present: Collection[str] | None) -> bool:
    name = marker.base_name
    return marker.read_sidecar(name) == b"" if present is None else name in present


def refuse_if_unsettled(file: Location) -> None:
    """Raises OSError if a journal will replace or remove the file, with all that is put in it."""
    if not can_be_written(file) or not file.parent().path:  # A bucket lies in no folder.
        return
    for manifest in manifest_names(file.base_name):
        if journal := read_journal(file.sibling(HiddenNames(manifest).journal)):
            steps = _PendingSteps.of([journal])
            if file.base_name in steps.staged or file.base_name in steps.removed:
                raise _unsettled(file)


def _unsettled(file: Location) -> OSError:
    return OSError(
        errno.EBUSY,
        "The file belongs to a set that is being published, or whose writer was "
        "stopped while doing so. Finish that with typedrecord.commit_parts(pattern)",
        file.name,
    )


def by_folder(files: Iterable[Input]) -> Iterable[tuple[Location, set[str]]]:
    """Each folder that holds some of the files, with their base names."""
    folders: dict[str, tuple[Location, set[str]]] = {}
    for file in files:
        if isinstance(file, Location):
            folder = file.parent()
            folders.setdefault(folder.path, (folder, set()))[1].add(file.base_name)
    return folders.values()


def can_be_written(place: Location) -> bool:
    """False for a web address, where no set is ever under way, so no hidden file is asked for."""
    return not place.name.startswith(("http://", "https://"))


def _through(folder: Location, journals: list[Journal]) -> Location:
    return _Settled(folder, _PendingSteps.of(journals)) if journals else folder


@dataclass(frozen=True)
class _PendingSteps:
    staged: dict[str, str]
    """The hidden names, by the names that they will have."""
    removed: frozenset[str]

    @classmethod
    def of(cls, journals: list[Journal]) -> _PendingSteps:
        staged = {r.final: r.staged for journal in journals for r in journal.renames()}
        return cls(staged, frozenset(name for journal in journals for name in journal.removals))

    def applied_to(self, found: Mapping[str, T]) -> dict[str, T]:
        leaving = self.removed | set(self.staged.values())
        arriving = {final: found[name] for final, name in self.staged.items() if name in found}
        return {name: value for name, value in found.items() if name not in leaving} | arriving


class _Settled(Location):
    """The folder, or a file in it. Its writer may finish the renames at any moment."""

    def __init__(
        self, plain: Location, steps: _PendingSteps, folder: _Settled | None = None
    ) -> None:
        self.name, self.path = plain.name, plain.path
        self.seek_bytes, self.is_remote = plain.seek_bytes, plain.is_remote
        self._plain = plain
        self._steps = steps
        self._folder = folder
        staged = steps.staged.get(plain.base_name) if folder else None
        self._staged = None if staged is None else plain.sibling(staged)
        self._is_removed = folder is not None and plain.base_name in steps.removed

    @property
    def base_name(self) -> str:
        return self._plain.base_name

    def child(self, base_name: str) -> Location:
        child = self._plain.child(base_name)
        return child if self._folder else _Settled(child, self._steps, self)

    def parent(self) -> Location:
        return self._folder or self._plain.parent()

    def is_folder(self) -> bool:
        return self._staged is None and self._plain.is_folder()

    def is_file(self) -> bool:
        is_staged = self._staged is not None and self._staged.is_file()
        return not self._is_removed and (is_staged or self._plain.is_file())

    def listing(self, prefix: str = "") -> dict[str, Status]:
        found = self._steps.applied_to(self._plain.listing())
        return {name: status for name, status in found.items() if name.startswith(prefix)}

    def file_names(self, prefix: str = "") -> list[str]:
        return list(self.listing(prefix))

    def matching_folders(self) -> list[Location]:
        return self._plain.matching_folders()

    def _where_it_is(self, use: Callable[[Location], T]) -> T:
        if self._staged is not None:
            with suppress(FileNotFoundError):
                self._staged.status()  # Not every store looks for a file as it is opened.
                return use(self._staged)
        return use(self._plain)

    def size(self) -> int | None:
        return self.status().size

    def status(self) -> Status:
        return self._where_it_is(lambda file: file.status())

    def pinned(self, status: Status | None = None) -> Self:
        """A file that is about to move cannot be pinned, since a move changes its version."""
        fixed = copy.copy(self)
        if self._staged is None:
            fixed._plain = self._plain.pinned(status)
        return fixed

    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        return self._where_it_is(lambda file: file.open(offset))

    def open_random(self) -> RandomAccess:
        return self._where_it_is(lambda file: file.open_random())

    def read_sidecar(self, base_name: str) -> bytes | None:
        if self._folder is not None:
            if base_name in self._steps.removed:
                return None
            staged = self._steps.staged.get(base_name)
            if staged is not None and (text := self._plain.read_sidecar(staged)) is not None:
                return text
        return self._plain.read_sidecar(base_name)

    def open_staged(self, *, fsync: bool) -> Sink:
        """For an index beside a shard, unless the journal would remove it with the old one."""
        if self._is_removed:
            raise _unsettled(self)
        return self._plain.open_staged(fsync=fsync)

    def _refuse_change(self, *arguments: object, **options: object) -> NoReturn:
        raise io.UnsupportedOperation(f"{self.name!r} belongs to a set that is being published")

    remove = move_to = open_direct = open_in_place = _refuse_change
