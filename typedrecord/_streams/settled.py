"""A folder as it will be once its journals are carried out, for readers, who change nothing."""

from __future__ import annotations

import copy
import io
import logging
from collections import Counter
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


def settled_listing(
    folder: Location,
    look: Callable[[], Mapping[str, Status | None]],
    matches: Callable[[str], bool],
) -> tuple[Location, Mapping[str, Status | None]]:
    """The folder and what `look` lists in it, as they will be. Warns of sets that are under way.

    `matches` says which names the reader wants, since other sets do not concern it.
    """
    found = look()
    journals, gone = _listed_journals(folder, found, matches)
    while gone:  # It was carried out meanwhile, so the listing shows a state in between.
        found = look()
        journals, gone = _listed_journals(folder, found, matches)
    if journals:
        found = _Changes.of(journals).applied_to(found)
    for journal in journals:
        if any(matches(rename.final) for rename in journal.shards):
            _warn_of_journal(folder, journal)
    _warn_of_unfinished(folder, filter(is_unfinished_name, found), filter(matches, found))
    return _through(folder, journals), found


def _listed_journals(
    folder: Location, names: Collection[str], matches: Callable[[str], bool]
) -> tuple[list[Journal], bool]:
    journals, gone = [], False
    for name in filter(is_journal_name, names):
        try:
            journal = read_journal(folder.child(name), is_listed=True)
        except (CorruptRecordError, PermissionError):
            if _first_shards([name], filter(matches, names)):
                raise
        else:
            journals += [journal] if journal else []
            gone |= journal is None
    return journals, gone


def _first_shards(hidden: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """For each journal or marker, a wanted name that could be a shard of its set, if any is."""
    starts = {name.rpartition(".")[0] + "." for name in hidden}
    first: dict[str, str] = {}
    for name in sorted(wanted) if starts else ():
        for manifest in manifest_names(name):
            if (start := HiddenNames(manifest).start) in starts:
                first.setdefault(start, name)
    return list(first.values())


def _warn_of_unfinished(folder: Location, markers: Iterable[str], wanted: Iterable[str]) -> None:
    for shard in _first_shards(markers, wanted):
        _log.warning(
            "the set of %s is not finished: it is still being written, or its writer was "
            "stopped. Only the shards so far are read. Wait for the writer, or run it again",
            printable(folder.child(shard).name),
        )


def _warn_of_journal(folder: Location, journal: Journal) -> None:
    _log.warning(
        "the set of %s is being published, or its writer was stopped while doing so. It is read "
        "whole, but other tools would misread it until typedrecord.commit_parts(pattern), or the "
        "next writer, has finished the renames",
        printable(folder.child(journal.manifest.final).name),
    )


def settled_files(files: Sequence[Location], listed: RemoteFolders) -> list[Location]:
    """Files that were asked for by name, each as the journal of its set, if any, will leave it."""
    views, possible = {}, []
    numbered = [file for file in files if can_be_written(file) and manifest_names(file.base_name)]
    for folder, names in by_folder(numbered):
        manifests = Counter(manifest for name in names for manifest in manifest_names(name))
        present = listed.beside(folder.child(min(names)))
        for name in sorted(HiddenNames(manifest).journal for manifest in manifests):
            if present is None or name in present:
                possible.append(folder.child(name))
        # One shard that is named alone is whole, but several may be meant as their whole set.
        markers = [HiddenNames(name).unfinished for name, count in manifests.items() if count > 1]
        if present is None:
            markers = [name for name in markers if folder.child(name).read_sidecar(name) == b""]
        _warn_of_unfinished(folder, [m for m in markers if present is None or m in present], names)
    journals: dict[str, list[Journal]] = {}
    for place, journal in zip(possible, map_files(read_journal, possible), strict=True):
        if journal is not None:
            folder = place.parent()
            journals.setdefault(folder.path, []).append(journal)
            views[folder.path] = _through(folder, journals[folder.path])
            _warn_of_journal(folder, journal)
    folders = (views.get(file.parent().path) if views else None for file in files)
    return [
        folder.child(file.base_name) if folder else file
        for file, folder in zip(files, folders, strict=True)
    ]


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
    return _Settled(folder, _Changes.of(journals)) if journals else folder


@dataclass(frozen=True)
class _Changes:
    staged: dict[str, str]
    """The hidden names, by the names that they will have."""
    removed: frozenset[str]

    @classmethod
    def of(cls, journals: list[Journal]) -> _Changes:
        staged = {r.final: r.staged for journal in journals for r in journal.renames()}
        return cls(staged, frozenset(name for journal in journals for name in journal.removals))

    def applied_to(self, found: Mapping[str, T]) -> dict[str, T]:
        leaving = self.removed | set(self.staged.values())
        arriving = {final: found[name] for final, name in self.staged.items() if name in found}
        return {name: value for name, value in found.items() if name not in leaving} | arriving


class _Settled(Location):
    """The folder, or a file in it. Its writer may finish the renames at any moment."""

    def __init__(self, plain: Location, changes: _Changes, folder: _Settled | None = None) -> None:
        self.name, self.path = plain.name, plain.path
        self.seek_bytes, self.is_remote = plain.seek_bytes, plain.is_remote
        self._plain = plain
        self._changes = changes
        self._folder = folder
        staged = changes.staged.get(plain.base_name) if folder else None
        self._staged = None if staged is None else plain.sibling(staged)
        self._is_removed = folder is not None and plain.base_name in changes.removed

    @property
    def base_name(self) -> str:
        return self._plain.base_name

    def child(self, base_name: str) -> Location:
        child = self._plain.child(base_name)
        return child if self._folder else _Settled(child, self._changes, self)

    def parent(self) -> Location:
        return self._folder or self._plain.parent()

    def is_folder(self) -> bool:
        return self._staged is None and self._plain.is_folder()

    def is_file(self) -> bool:
        is_staged = self._staged is not None and self._staged.is_file()
        return not self._is_removed and (is_staged or self._plain.is_file())

    def listing(self, prefix: str = "") -> dict[str, Status]:
        found = self._changes.applied_to(self._plain.listing())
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
            if base_name in self._changes.removed:
                return None
            staged = self._changes.staged.get(base_name)
            if staged is not None and (text := self._plain.read_sidecar(staged)) is not None:
                return text
        return self._plain.read_sidecar(base_name)

    def open_staged(self, *, fsync: bool) -> Sink:
        """For an index beside a shard."""
        return self._plain.open_staged(fsync=fsync)

    def _refuse_change(self, *arguments: object, **options: object) -> NoReturn:
        raise io.UnsupportedOperation(f"{self.name!r} belongs to a set that is being published")

    remove = move_to = open_direct = open_in_place = _refuse_change
