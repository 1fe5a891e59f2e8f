"""Finds the manifests that speak for a set of files."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from typedrecord._base.errors import CorruptRecordError, printable
from typedrecord._manifest.document import Manifest, ShardEntry, missing_shard, unlisted_shard
from typedrecord._manifest.naming import counted_set, is_manifest_name, manifest_names
from typedrecord._streams.locations import Input, Location
from typedrecord._streams.sources import Search, Sources

_log = logging.getLogger("typedrecord")


class Catalog:
    """Reads each manifest once. Make a new one to see later changes."""

    def __init__(self, sources: Sources) -> None:
        self._searches = sources.searches
        self._listings = {search.folder.path: search.names for search in sources.searches}
        self._manifests: dict[str, Manifest | CorruptRecordError | None] = {}

    def manifest_of(self, file: Input) -> Manifest | None:
        """The manifest that lists the file. Raises CorruptRecordError, once, for a bad one."""
        if not isinstance(file, Location):
            return None
        folder = file.parent()
        listing = self._listings.get(folder.path)
        for name in manifest_names(file.base_name):
            if listing is not None and name not in listing:
                continue
            place = folder.child(name)
            manifest = self._load(place)
            if isinstance(manifest, CorruptRecordError):
                self._manifests[place.path] = None
                raise manifest
            if manifest is not None and file.base_name in manifest.shards:
                return manifest
        return None

    def entry_of(self, file: Input) -> ShardEntry | None:
        """What the file should hold, if a manifest says. Raises as `manifest_of` does."""
        manifest = self.manifest_of(file)
        return None if manifest is None else manifest.shards[file.base_name]

    def faults(self) -> Iterator[CorruptRecordError]:
        """Shards that a glob or directory should have found and did not, and the reverse."""
        for search in self._searches:
            yield from self._faults_in(search)
            _warn_of_gaps(search)

    def _faults_in(self, search: Search) -> Iterator[CorruptRecordError]:
        folder = search.folder
        names = sorted(filter(is_manifest_name, search.names))
        loaded = {name: self._load(folder.child(name)) for name in names}
        # An unreadable manifest matters only once one of its shards is read.
        manifests = {name: found for name, found in loaded.items() if isinstance(found, Manifest)}
        for name, manifest in manifests.items():
            for shard in manifest.shards:
                if shard not in search.names and search.would_match(shard):
                    yield missing_shard(folder.child(shard).name, name)
        for shard in search.matches() if manifests else ():
            owners = [name for name in manifest_names(shard) if name in manifests]
            if owners and not any(shard in manifests[name].shards for name in owners):
                yield unlisted_shard(folder.child(shard).name, owners[0])

    def _load(self, place: Location) -> Manifest | CorruptRecordError | None:
        if place.path not in self._manifests:
            try:
                self._manifests[place.path] = read_manifest(place)
            except CorruptRecordError as error:
                self._manifests[place.path] = error
        return self._manifests[place.path]


def _warn_of_gaps(search: Search) -> None:
    """With no manifest a gap in the names is only suspect: people fetch a few shards of a set."""
    for names, total in dict.fromkeys(filter(None, map(counted_set, search.matches()))):
        if names.manifest in search.names:
            continue
        # If there is a gap, it comes within as many names as there are files.
        expected = (names.shard(i, total) for i in range(min(total, len(search.names) + 1)))
        absent = (name for name in expected if name not in search.names)
        if gap := next(filter(search.would_match, absent), None):
            path = printable(search.folder.child(gap).name)
            _log.warning("%s is missing, going by the names of the shards beside it", path)


def read_manifest(place: Location) -> Manifest | None:
    """None if nothing is there. Raises CorruptRecordError if it is not a manifest."""
    text = place.read_sidecar(place.base_name)
    return None if text is None else Manifest.from_json(text, place.name)
