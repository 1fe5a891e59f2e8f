"""From what a user gives as `source` to the shards that it stands for.

1. Each path is looked at. One that is a file is taken by its name. Any other is a directory, a glob
   or the name of a set, and its folders are listed and searched (`searches.py`).
2. A folder is seen as its journals will leave it (`folders.py`), so that a set which is being
   published is found whole.
3. Each file becomes a `Shard`, with its manifest's entry and the version of its set.
"""

import errno
import logging
import os
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from typedrecord._errors import CorruptRecordError, printable
from typedrecord._sets import searches, shard_names
from typedrecord._sets.folders import SettledFolder, matching_folders
from typedrecord._sets.searches import Search, is_bare
from typedrecord._sets.shard_names import HiddenNames, by_manifest, manifest_names, pattern_of
from typedrecord._sets.shards import Listing, SetVersion, Shard, Sources, items_of, listed_in
from typedrecord._storage.concurrent import Statuses, listings_of, map_files
from typedrecord._storage.locations import Input, Location, Status
from typedrecord._storage.objects import FileObject, is_file_object
from typedrecord._storage.sources import StorageOptions, location_of
from typedrecord._wire.frames.lookalikes import HUGGING_FACE_FOLDER

_LOOKS = 3
# Names with several numbers could belong to many sets, and each costs requests on every pass.
_MOST_WATCHED = 8
_UNCOMMITTED = "_temporary"  # Spark's and Hadoop's attempts, which are no part of their output.

_log = logging.getLogger("typedrecord")


def resolve(
    source: Any, storage_options: StorageOptions = None, *, whole_sets: bool = False
) -> Sources:
    """Find the files, and read their manifests.

    With `whole_sets`, a shard that is given by name stands for its set in one way: it is a fault
    if another of that set is not there.

    Raises:
        FileNotFoundError: a path, glob or directory gives no file.
        ValueError: a glob or a directory would double, mix or leave out records.
        CorruptRecordError: a set is being published, and its journal cannot be read.
    """
    items = [_item(each, storage_options) for each in items_of(source)]
    # A look that a writer's renames cross can show a gap or a double that never was.
    for looks_left in reversed(range(_LOOKS)):
        look = _Look(whole_sets)
        try:
            sources = look.sources(items)
            if not (sources.faults and looks_left and look.is_outdated()):
                break
        except (FileNotFoundError, ValueError):
            if not (looks_left and look.is_outdated()):
                raise
    for pattern in look.pending:
        _log.warning(
            "%s is being published, or its writer was stopped while doing so. It is read whole. "
            "For other tools, finish the renames with typedrecord.commit_parts(pattern)",
            printable(pattern),
        )
    return sources


def _item(given: Any, storage_options: StorageOptions) -> Location | Listing | Shard:
    if isinstance(given, Listing | Shard):
        return given
    if is_file_object(given, "read"):
        return Shard(FileObject(given))
    path = given if isinstance(given, Input) else location_of(given, storage_options)
    if not isinstance(path, Location):
        return Shard(path)
    # As in a shell, ``runs/*/`` matches folders.
    return path.child("*") if path.ends_in_slash and path.is_glob and not path.is_folder() else path


class _Look:
    """One attempt. However many names and globs lead to a folder, it is listed once."""

    def __init__(self, whole_sets: bool) -> None:
        self.pending: dict[str, None] = {}
        """The sets that were found by way of a journal."""
        self._whole_sets = whole_sets
        self._listings: dict[Input, Statuses] = {}
        """Around the remote files that are given by name, where they are many."""
        self._listed: dict[Hashable, SettledFolder] = {}
        self._versions: dict[Hashable, SetVersion] = {}
        self._faults: list[CorruptRecordError] = []

    def is_outdated(self) -> bool:
        return any(folder.has_changed() for folder in self._listed.values())

    def sources(self, items: list[Location | Listing | Shard]) -> Sources:
        paths = [item for item in items if isinstance(item, Location)]
        self._listings = listings_of(path for path in paths if not path.is_glob)
        statuses = dict(zip(paths, map_files(self._status, paths), strict=True))
        named = [path for path, status in statuses.items() if status and not status.is_folder]
        directories = {path for path, status in statuses.items() if status and status.is_folder}
        searched = [path for path in statuses if path in directories or not statuses[path]]
        folders = {path: [path] if path in directories else _folders_of(path) for path in searched}
        wanted = {
            folder.identity: folder
            for path in searched
            for folder in folders[path]
            if path in directories or (path.is_glob and not _unasked_folders(path, folder))
        }
        map_files(self._list, list(wanted.values()))  # All at once, for the searches to find.
        found = {path: self._search(path, folders[path], path in directories) for path in searched}
        found |= {path: [shard] for path, shard in self._named(named, self._whole_sets).items()}
        shards: list[Shard] = []
        for item in items:
            if isinstance(item, Listing):
                shards += self._of_listing(item)
            else:
                shards += [item] if isinstance(item, Shard) else found[item]
        faults = {str(fault): fault for fault in self._faults}
        listings = [item for item in items if isinstance(item, Listing)]
        return Sources(shards, list(faults.values()), listings)

    def _status(self, path: Location) -> Status | None:
        listed = self._listings.get(path)
        status = listed[path.base_name] if listed else None
        return status if status and status.size else path.find()  # An empty object may be a folder.

    def _list(self, location: Location) -> SettledFolder:
        if location.identity not in self._listed:
            folder = SettledFolder.listed(location)
            folder.load(filter(shard_names.is_manifest_name, folder.names))
            self._listed[location.identity] = folder
        return self._listed[location.identity]

    def _of_listing(self, listing: Listing) -> list[Shard]:
        files = listing.files()
        self._faults += [each for each in files if isinstance(each, CorruptRecordError)]
        selected = [each for each in files if not isinstance(each, CorruptRecordError)]
        self._listings |= listings_of(file for file, _ in selected)
        shards = self._named([file for file, _ in selected], whole_sets=False)
        return [replace(shards[file], selection=selection) for file, selection in selected]

    def _named(self, files: list[Location], whole_sets: bool) -> dict[Location, Shard]:
        by_folder: dict[Hashable, list[Location]] = {}
        for file in files:
            by_folder.setdefault(file.parent().identity, []).append(file)
        found: dict[Location, Shard] = {}
        for some in by_folder.values():
            location, listing = some[0].parent(), self._listings.get(some[0])
            folder = SettledFolder.listed(location, listing) if listing else SettledFolder(location)
            names = [file.base_name for file in some]
            folder.load(by_manifest(names))
            shards = self._shards(folder, names, could_be_set=len(files) > 1)
            for file, shard in zip(some, shards, strict=True):
                if file.base_name in folder.removed:
                    raise FileNotFoundError(errno.ENOENT, "The shard's set was replaced", file.name)
                # As it was given, since a URL may carry a signature.
                found[file] = shard if shard.is_arriving else replace(shard, file=file)
            if whole_sets and not location.is_read_only and any(map(manifest_names, names)):
                with suppress(PermissionError):  # Some folders may be read and not listed.
                    self._faults += searches.left_out(self._list(location), names)
        return found

    def _search(self, path: Location, folders: list[Location], is_directory: bool) -> list[Shard]:
        pattern = "*" if is_directory else path.base_name
        found: list[tuple[str, Shard]] = []
        has_receipts = False
        for location in folders:
            if not is_directory and (unasked := _unasked_folders(path, location)):
                with suppress(PermissionError):
                    if _UNCOMMITTED not in unasked:
                        searches.refuse_passing_over_folder(self._list(location), pattern)
                continue
            try:
                folder = self._list(location)
            except (OSError, NotImplementedError):
                if is_directory or path.is_glob:
                    raise
                continue  # A mistyped name is missing, whether or not its folder may be listed.
            search = searches.glob_search(folder, pattern)
            if is_bare(pattern):
                searches.refuse_passing_over(search)
            elif pattern in folder.names and not path.is_glob:
                search = Search(folder, pattern.__eq__, pattern)  # It still has its hidden name.
            elif not search.matches:
                search = searches.set_search(folder, pattern) or search
            keys, shards = search.sort_keys(), self._shards(folder, search.matches, True)
            searches.refuse_doubles(search)  # After the journals, which may explain a double.
            if is_directory:
                searches.refuse_mixture(search)
            found += [(location.child(keys[shard.file.base_name]).path, shard) for shard in shards]
            self._faults += [*search.absences(), *search.strays()]
            has_receipts |= not found and any(map(shard_names.is_receipt_name, folder.names))
        if found:
            searches.refuse_links([shard.file for _, shard in found])
            return [shard for _, shard in sorted(found, key=itemgetter(0))]
        if has_receipts:
            problem = "No shard is published yet, but parts of a set are waiting for commit_parts"
        elif is_directory and searches.is_hugging_faces(self._list(path)):
            problem = f"This is {HUGGING_FACE_FOLDER}"
        elif is_directory:
            has_json = any(name.endswith(".json") for name in self._list(path).names)
            hint = "**/*, and JSON files need *.json" if has_json else "**/*"
            problem = f"The folder holds no record files (subfolders need a glob, such as {hint})"
        else:
            problem = "No record file matches" if path.is_glob else os.strerror(errno.ENOENT)
        raise FileNotFoundError(errno.ENOENT, problem, path.name)

    def _shards(self, folder: SettledFolder, names: list[str], could_be_set: bool) -> list[Shard]:
        owners = {name: folder.owner_of(name) for name in names}
        if folder.journals or folder.unreadable:
            self._note_documents(folder, owners)
        watched = {*filter(None, owners.values())}
        if could_be_set and not folder.location.is_read_only:
            watched.update(_possible_sets(folder, [name for name in owners if not owners[name]]))
        versions = {}
        for name in watched:
            manifest, place = folder.manifests.get(name), folder.location.child(name)
            version = SetVersion(place, manifest.checksum if manifest else None)
            # One object for each set, so that a pass asks after it once.
            versions[name] = self._versions.setdefault((place.identity, version.checksum), version)
        shards = []
        for name in names:
            manifest = folder.manifests.get(owners[name] or "")
            candidates = manifest_names(name) if manifest is None else [owners[name]]
            of_sets = tuple(versions[each] for each in candidates if each in versions)
            entry = manifest.shards[name] if manifest else None
            file, listed = folder.file(name), listed_in(folder.listing, name)
            shards.append(Shard(file, manifest, entry, versions=of_sets, listed=listed))
        return shards

    def _note_documents(self, folder: SettledFolder, owners: dict[str, str | None]) -> None:
        """Take note of the journals and unreadable manifests that bear on the files."""
        for manifest, shards in by_manifest(owners).items():
            if error := folder.unreadable.get(HiddenNames(manifest).journal):
                raise error
            if manifest in folder.journals:
                self.pending[folder.path_of(pattern_of(shards[0], manifest))] = None
            if (error := folder.unreadable.get(manifest)) and not all(map(owners.get, shards)):
                if not isinstance(error, CorruptRecordError):
                    raise error
                self._faults.append(error)


def _folders_of(path: Location) -> list[Location]:
    above = path if path.base_name == "**" else path.parent()
    return matching_folders(above) if above.is_glob else [above]


def _unasked_folders(pattern: Location, folder: Location) -> list[str]:
    """The names in a folder's path that start with ``_``, and that only a bare wildcard led to."""
    *above, _ = PurePath(pattern.path).parts
    asked_for = [part for part in above if not is_bare(part)]
    return [
        part
        for part in PurePath(folder.path).parts
        if part.startswith("_") and not any(part == p or fnmatchcase(part, p) for p in asked_for)
    ]


def _possible_sets(folder: SettledFolder, unlisted: list[str]) -> Iterator[str]:
    """The manifests that files which have none would have, if they were a set."""
    # If a search found just one file, the next set may have more.
    is_lone_match = len(unlisted) == 1 and folder.listing is not None
    shared = Counter(manifest for name in unlisted for manifest in manifest_names(name))
    for manifest, count in shared.most_common(_MOST_WATCHED):
        could_be_set = (count > 1 or is_lone_match) and manifest not in folder.unreadable
        # A first set keeps the shards that it has shown, so closing it changes nothing.
        if could_be_set and not folder.is_unfinished(manifest):
            yield manifest
