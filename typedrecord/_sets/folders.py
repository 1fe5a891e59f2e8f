"""A folder as it will be once its journals are carried out, for readers, who change nothing."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain

from typedrecord._errors import CorruptRecordError
from typedrecord._sets import shard_names
from typedrecord._sets.journal import Journal, read_journal
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.shard_names import HiddenNames, Series, manifest_names
from typedrecord._storage.concurrent import Statuses, map_files
from typedrecord._storage.locations import FileChangedError, Input, Location, RandomAccess, Status


class SettledFolder:
    """One look at a folder. With no `listing`, each journal and manifest is asked for by name."""

    def __init__(self, location: Location, listing: Statuses | None = None) -> None:
        self.location, self.listing = location, listing
        self.journals: dict[str, Journal] = {}
        """By the name of their manifest."""
        self.manifests: dict[str, Manifest] = {}
        """Those that `load` has found, by name."""
        self.unreadable: dict[str, CorruptRecordError | OSError] = {}
        """The errors of journals and manifests, by name. Each stops only its own set."""
        self.removed: set[str] = set()
        """The names that journals remove."""
        self._asked_for: set[str] = set()
        self._staged: dict[str, str] = {}

    @classmethod
    def listed(cls, location: Location, listing: Statuses | None = None) -> SettledFolder:
        """Raises OSError if the folder is there and cannot be listed."""
        folder = cls(location, listed := _list(location) if listing is None else listing)
        # If a journal has gone, it was carried out meanwhile, and the listing is a state between.
        is_whole = folder._follow_journals(filter(shard_names.is_journal_name, listed))
        return cls.listed(location) if not is_whole and folder.has_changed() else folder

    def _follow_journals(self, names: Iterable[str]) -> bool:
        """Whether they were all there."""

        def follow(place: Location) -> bool:
            try:
                journal = read_journal(place)
            except (CorruptRecordError, OSError) as error:
                self.unreadable[place.base_name] = error
                return True
            if journal is not None:
                self.journals[journal.manifest.final] = journal
                self._staged.update({rename.final: rename.staged for rename in journal.renames()})
                self.removed.update(journal.removals)
            return journal is not None

        return all(map_files(follow, list(map(self.location.child, names))))

    def ask_for_journals(self, manifests: Iterable[str]) -> None:
        """Follow the journals of these sets, unless a listing has already shown them all."""
        if self.listing is None and not self.location.is_read_only:
            self._follow_journals(HiddenNames(manifest).journal for manifest in manifests)

    def load(self, manifests: Iterable[str]) -> None:
        """Read those of these manifests that are there."""

        def load_one(place: Location) -> None:
            try:
                if (text := self.read(place.base_name)) is not None:
                    self.manifests[place.base_name] = Manifest.from_json(text, place.name)
            except (CorruptRecordError, OSError) as error:
                self.unreadable[place.base_name] = error

        new = set(manifests) - self._asked_for
        self._asked_for |= new
        self.ask_for_journals(new)
        wanted = new if self.listing is None else new & self.names
        map_files(load_one, list(map(self.location.child, wanted)))

    @cached_property
    def names(self) -> frozenset[str]:
        """The listed files, less those that journals remove, and each under its final name."""
        listed = self.listing or {}

        def is_there(final: str, staged: str) -> bool:
            # A listing can miss both names of a file that is renamed while it is made.
            places = map(self.location.child, (staged, final))
            return staged in listed or final in listed or any(p.is_file() for p in places)

        arriving = {final for final, staged in self._staged.items() if is_there(final, staged)}
        return frozenset(listed.keys() - self.removed - set(self._staged.values()) | arriving)

    @cached_property
    def sorted_names(self) -> list[str]:
        return sorted(self.names)

    @cached_property
    def series(self) -> dict[Series, set[int]]:
        """The numbers that are here, of each run of names like ``-00001-of-00004``."""
        numbers: dict[Series, set[int]] = {}
        for series, number in filter(None, map(shard_names.series_of, self.names)):
            numbers.setdefault(series, set()).add(number)
        return numbers

    @cached_property
    def missing(self) -> list[tuple[str, str]]:
        """Each shard that a loaded manifest lists and that is not here, with that one's name."""
        listed = ((s, name) for name, manifest in self.manifests.items() for s in manifest.shards)
        return sorted((shard, name) for shard, name in listed if shard not in self.names)

    def has_changed(self) -> bool:
        """Whether a listing would now show other names."""
        return self.listing is not None and _list(self.location).keys() != self.listing.keys()

    def path_of(self, name: str) -> str:
        """What messages call a file in this folder."""
        return self.location.child(name).name

    def file(self, name: str) -> Input:
        final = self.location.child(name)
        staged = self._staged.get(name)
        return final if staged is None else ArrivingFile(self.location.child(staged), final)

    def read(self, name: str) -> bytes | None:
        """The contents of a small file, if it is there."""
        if name in self.removed:
            return None
        for spelling in filter(None, (self._staged.get(name), name)):
            if (text := self.location.child(spelling).contents()) is not None:
                return text
        return None

    def owner_of(self, shard: str) -> str | None:
        """The name of the loaded manifest that lists the file."""
        loaded = (name for name in manifest_names(shard) if name in self.manifests)
        return next((name for name in loaded if shard in self.manifests[name].shards), None)

    def is_unfinished(self, manifest: str) -> bool:
        """Whether the set's shards appear as they fill, and its writer has not closed it."""
        marker = HiddenNames(manifest).unfinished
        return self.read(marker) == b"" if self.listing is None else marker in self.names


def _list(folder: Location) -> Statuses:
    try:
        return folder.listing()
    except (FileNotFoundError, NotADirectoryError):
        return {}


def matching_folders(pattern: Location) -> list[Location]:
    """Those that a glob matches. One that several links or ``**`` lead to is given once.

    Not `glob.glob`, which passes over a folder that it may not read, and goes round looping links.
    """
    if pattern.is_folder():
        return [pattern]
    if not pattern.is_glob:
        return []
    level, is_deep = matching_folders(pattern.parent()), pattern.base_name == "**"
    if not is_deep:
        level = _subfolders(level, pattern.base_name)
    found: dict[str, Location] = {}
    while level:
        new = []
        for folder in level:
            known = found.get(real := folder.real_path())
            if known is None or _preference(folder) < _preference(known):
                found[real] = folder
                new.append(folder)
        level = _subfolders(new, "*") if is_deep else []
    return sorted(found.values(), key=_preference)


def _preference(folder: Location) -> tuple[int, str]:
    """Among the names of one folder. A search may pass over one that starts with ``_``."""
    return folder.path.count(f"{os.sep}_"), os.path.join(folder.path, "")


def _subfolders(parents: list[Location], pattern: str) -> list[Location]:
    def below(parent: Location) -> list[Location]:
        if not glob.has_magic(pattern):
            return [child] if (child := parent.child(pattern)).is_folder() else []
        with suppress(FileNotFoundError):  # It has just been removed.
            names = parent.subfolder_names()
            shown = (n for n in names if pattern.startswith(".") or not n.startswith("."))
            return [parent.child(n) for n in shown if n == pattern or fnmatchcase(n, pattern)]
        return []

    return list(chain(*map_files(below, parents)))


class ArrivingFile(Input):
    """A file that its writer may move from its hidden name to its final one at any moment."""

    base_name = ""

    def __init__(self, staged: Location, final: Location) -> None:
        self.staged, self.final, self.base_name = staged, final, final.base_name
        self.name, self.seek_bytes, self.is_remote = final.name, final.seek_bytes, final.is_remote

    def status(self) -> Status:
        with suppress(FileNotFoundError):
            return self.staged.status()
        return self.final.status()

    def open(self, offset: int = 0) -> RandomAccess:
        with suppress(FileNotFoundError):
            return _OpenArrivingFile(self.staged.open(), self.final, offset)
        return _OpenArrivingFile(self.final.open(), self.final, offset)


class _OpenArrivingFile(RandomAccess):
    """A store, unlike a disk, loses an open file when that is moved."""

    def __init__(self, opened: RandomAccess, final: Location, offset: int) -> None:
        self._opened, self._final, self.position = [opened], final, offset

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            return self._opened[-1].read_at(offset, size)
        except (FileNotFoundError, FileChangedError):
            self._opened.append(self._final.open())  # Other threads may be in the first.
            return self._opened[-1].read_at(offset, size)

    def version(self) -> tuple[int, int, int] | None:
        return self._opened[-1].version()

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
    if file.is_read_only or not file.parent().path:  # A bucket lies in no folder.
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
