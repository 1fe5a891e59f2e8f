"""Finds the manifests that speak for a set of files."""

from __future__ import annotations

import copy
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from typedrecord._base.errors import CorruptRecordError, printable
from typedrecord._manifest.document import (
    Manifest,
    ShardEntry,
    missing_shard,
    replaced_set,
    unlisted_shard,
)
from typedrecord._streams.concurrent import map_files
from typedrecord._streams.listings import RemoteFolders, Statuses
from typedrecord._streams.locations import Input, Location
from typedrecord._streams.searches import Search
from typedrecord._streams.settled import by_folder, can_be_written, settled
from typedrecord._streams.shard_names import (
    HiddenNames,
    by_manifest,
    counted_set,
    is_manifest_name,
    manifest_names,
)
from typedrecord._streams.sources import Sources

# Names with several numbers could belong to many sets, and each costs requests on every pass.
_MOST_WATCHED = 8

_log = logging.getLogger("typedrecord")
# What browsers, Windows, macOS and people add to the name of a copy.
_COPY_MARK = re.compile(r" ?\(\d+\)| - Copy( \(\d+\))?| copy( \d+)?|\.bak$|\.orig$")


@dataclass(frozen=True)
class _FolderSets:
    """A folder's manifests by name, and each absent shard with the name of its manifest."""

    manifests: dict[str, Manifest]
    missing: list[tuple[str, str]]

    def faults_of(self, search: Search) -> Iterator[CorruptRecordError]:
        folder, manifests = search.folder, self.manifests
        for shard, name in self.missing:
            if search.would_match(shard):
                yield missing_shard(folder.child(shard).name, name)
        for shard in search.matches() if manifests else ():
            owners = [name for name in manifest_names(shard) if name in manifests]
            if owners and not any(shard in manifests[name].shards for name in owners):
                yield unlisted_shard(folder.child(shard).name, owners[0])


class Catalog:
    """Reads each manifest once. Make a new one to see later changes."""

    def __init__(self, sources: Sources) -> None:
        self._searches = sources.searches
        self._missing = sources.faults
        self._listings: dict[str, frozenset[str] | None] = {
            search.folder.path: search.names for search in sources.searches
        }
        self._manifests: dict[str, Manifest | CorruptRecordError | None] = dict(
            sources.manifests or {}
        )
        self._is_fixed = sources.manifests is not None
        self._folders = sources.folders if self._is_fixed else RemoteFolders()
        self._pins: dict[int, Input] = {}

    def pin(self, files: Sequence[Input]) -> None:
        """Learn the sizes and versions of remote files all at once, for `pinned` to give."""
        if not self._is_fixed and (remote := [file for file in files if file.is_remote]):
            self._pins |= zip(map(id, remote), self._folders.pinned(remote), strict=True)

    def pinned(self, file: Input) -> Input:
        return self._pins.get(id(file), file)

    def beside(self, file: Input) -> Statuses | None:
        """The listing of a remote file's folder, if one was made."""
        return self._folders.beside(file)

    def manifest_of(self, file: Input) -> Manifest | None:
        """The manifest that lists the file. Raises CorruptRecordError, once, for a bad one."""
        for place, manifest in self._candidates(file):
            if isinstance(manifest, CorruptRecordError):
                self._manifests[place.path] = None
                raise manifest
            if file.base_name in manifest.shards:
                return manifest
        return None

    def manifests_of(self, files: Sequence[Input]) -> list[Manifest]:
        """Each manifest that lists one of the files. A bad one is left to `manifest_of`."""
        self._list_folders(files)
        found = (
            manifest
            for file in files
            for _, manifest in self._candidates(file)
            if isinstance(manifest, Manifest) and file.base_name in manifest.shards
        )
        return list(dict.fromkeys(found))

    def _list_folders(self, files: Sequence[Input]) -> None:
        """Find and read the manifests of remote files, with as few waits as may be."""
        remote = [file for file in files if file.is_remote and isinstance(file, Location)]
        if not remote:
            return
        self._folders.list_around(f for f in remote if f.parent().path not in self._listings)
        places: list[Location] = []
        for folder, names in by_folder(remote):
            if folder.path not in self._listings:
                listed = self._folders.beside(folder.child(min(names)))
                self._listings[folder.path] = None if listed is None else frozenset(listed)
            listing = self._listings[folder.path]
            manifests = set(by_manifest(names))
            places += map(folder.child, manifests if listing is None else manifests & listing)
        self._load_all(places)

    def _load_all(self, places: list[Location]) -> None:
        map_files(self._load, [place for place in places if place.path not in self._manifests])

    def _candidates(self, file: Input) -> Iterator[tuple[Location, Manifest | CorruptRecordError]]:
        """The manifests that could list the file, up to the first that does."""
        if not isinstance(file, Location):
            return
        folder = file.parent()
        listing = self._listings.get(folder.path)
        for name in manifest_names(file.base_name):
            if listing is not None and name not in listing:
                continue
            if (manifest := self._load(place := folder.child(name))) is not None:
                yield place, manifest
                if isinstance(manifest, Manifest) and file.base_name in manifest.shards:
                    return

    def watch(self, files: Sequence[Input]) -> Callable[[], Iterator[CorruptRecordError]]:
        """Call this before reading the files, and the function that it returns afterwards.

        Files with a manifest are held to it. The function finds any other set that a writer has
        replaced meanwhile, by the journal or the manifest that has appeared.
        """
        if len(files) == 1 and not self._searches:
            files = ()  # A file that was named alone is no mix.
        self._list_folders(files)
        watched = [
            (folder, manifest)
            for folder, names in by_folder(files)
            if can_be_written(folder)
            for manifest in self._absent_manifests(folder, names)
        ]

        def faults() -> Iterator[CorruptRecordError]:
            for folder, manifest in watched:
                # In this order, since the journal goes only once the manifest is there.
                names = HiddenNames(manifest).journal, manifest
                if any(folder.child(name).read_sidecar(name) is not None for name in names):
                    yield replaced_set(folder.child(manifest).name)

        return faults

    def _absent_manifests(self, folder: Location, names: set[str]) -> Iterator[str]:
        """The manifests that several of the files would have if they were a set."""
        listing = self._listings.get(folder.path)

        def is_there(name: str) -> bool:
            return name in listing if listing else folder.child(name).read_sidecar(name) is not None

        unlisted = (n for n in names if not any(self._candidates(folder.child(n))))
        shared = Counter(manifest for name in unlisted for manifest in manifest_names(name))
        for manifest, count in shared.most_common(_MOST_WATCHED):
            # If a search found just one file, the new set may have more.
            could_be_set = count > 1 or (len(names) == 1 and listing is not None)
            # A first set keeps the shards that it has shown, so closing it changes nothing.
            if could_be_set and not is_there(HiddenNames(manifest).unfinished):
                yield manifest

    def later_faults_of(self, file: Input) -> Iterator[CorruptRecordError]:
        """For a file that was read only in part, so that its digest could not show a new set."""
        # A remote file is held to its version as it is read.
        for place, manifest in () if file.is_remote else self._candidates(file):
            if isinstance(manifest, Manifest) and (entry := manifest.shards.get(file.base_name)):
                now = read_manifest(settled(place.parent()).child(place.base_name))
                if now is not None and now.shards.get(file.base_name) != entry:
                    yield replaced_set(place.name)

    def entry_of(self, file: Input) -> ShardEntry | None:
        """What the file should hold, if a manifest says. Raises as `manifest_of` does."""
        manifest = self.manifest_of(file)
        return None if manifest is None else manifest.shards[file.base_name]

    def faults(self) -> Iterator[CorruptRecordError]:
        """Shards that a source should have found and did not, and the reverse."""
        yield from map(copy.copy, self._missing)  # Each pass raises its own.
        self._load_all(self._listed_manifests())
        by_listing: dict[int, _FolderSets] = {}  # Many globs may share one listing.
        for search in self._searches:
            if id(search.names) not in by_listing:
                by_listing[id(search.names)] = self._sets_in(search)
            yield from by_listing[id(search.names)].faults_of(search)
            matches = search.matches()
            _warn_of_gaps(search, matches)
            _warn_of_copies(search, set(matches))

    def _listed_manifests(self) -> list[Location]:
        by_listing = {id(search.names): search for search in self._searches}
        return [
            search.folder.child(name)
            for search in by_listing.values()
            if search.folder.is_remote
            for name in filter(is_manifest_name, search.names)
        ]

    def _sets_in(self, search: Search) -> _FolderSets:
        names = sorted(filter(is_manifest_name, search.names))
        loaded = {name: self._load(search.folder.child(name)) for name in names}
        # An unreadable manifest matters only once one of its shards is read.
        manifests = {name: found for name, found in loaded.items() if isinstance(found, Manifest)}
        missing = [
            (shard, name)
            for name, manifest in manifests.items()
            for shard in manifest.shards
            if shard not in search.names
        ]
        return _FolderSets(manifests, missing)

    def _load(self, place: Location) -> Manifest | CorruptRecordError | None:
        if place.path not in self._manifests:
            try:
                self._manifests[place.path] = read_manifest(place)
            except CorruptRecordError as error:
                self._manifests[place.path] = error
        return self._manifests[place.path]


def fixed(sources: Sources) -> Sources:
    """Remote files and their manifests as they were found, so that no pass or worker asks again."""
    if sources.manifests is not None or not any(file.is_remote for file in sources.files):
        return sources
    sources = replace(sources, files=sources.folders.pinned(sources.files), manifests={})
    catalog = Catalog(sources)
    catalog._load_all(catalog._listed_manifests())
    catalog._list_folders(sources.files)
    return replace(sources, manifests=catalog._manifests)


def _warn_of_gaps(search: Search, matches: list[str]) -> None:
    """With no manifest a gap in the names is only suspect: people fetch a few shards of a set."""
    for names, total in dict.fromkeys(filter(None, map(counted_set, matches))):
        if names.manifest in search.names:
            continue
        # If there is a gap, it comes within as many names as there are files.
        expected = (names.shard(i, total) for i in range(min(total, len(search.names) + 1)))
        absent = (name for name in expected if name not in search.names)
        if gap := next(filter(search.would_match, absent), None):
            path = printable(search.folder.child(gap).name)
            _log.warning("%s is missing, going by the names of the shards beside it", path)


def _warn_of_copies(search: Search, matches: set[str]) -> None:
    originals = ((name, _COPY_MARK.sub("", name, count=1)) for name in matches)
    copies = (name for name, original in originals if original != name and original in matches)
    if name := min(copies, default=None):
        _log.warning(
            "%s is named like a copy of a file beside it, and both are read: move it if it is one",
            printable(search.folder.child(name).name),
        )


def read_manifest(place: Location) -> Manifest | None:
    """None if nothing is there. Raises CorruptRecordError if it is not a manifest."""
    text = place.read_sidecar(place.base_name)
    return None if text is None else Manifest.from_json(text, place.name)
