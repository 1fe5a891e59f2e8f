"""From what a user gives as `source` to the files that it stands for."""

from __future__ import annotations

import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from typedrecord._base.errors import CorruptRecordError
from typedrecord._compression import split_suffix
from typedrecord._streams.concurrent import map_files
from typedrecord._streams.listings import RemoteFolders
from typedrecord._streams.local import LocalPath
from typedrecord._streams.locations import Input, Location
from typedrecord._streams.objects import BinaryReader, FileObject, is_file_object
from typedrecord._streams.redaction import redacted
from typedrecord._streams.searches import Looks, Search, search_for
from typedrecord._streams.settled import can_be_written, settled, settled_files
from typedrecord._streams.shard_names import is_receipt_name, manifest_names
from typedrecord._streams.system import without_file_scheme
from typedrecord._streams.tfds_info import INFO_NAME, warn_if_splits_are_mixed

PathLike = str | os.PathLike[str]


class Listing(ABC):
    """A source whose own metadata names its files, and gives each of them a `selection`."""

    @abstractmethod
    def add_to(self, sources: Sources) -> None:
        """Add the files that are there, and a fault for each that is not. Raises if none is."""

    @abstractmethod
    def schema(self) -> Any:
        """The `Schema` that the metadata declares."""


Source = PathLike | BinaryReader | Listing | Iterable[PathLike | BinaryReader | Listing]
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_COLLAPSED_URL = re.compile(r"[A-Za-z][\w+.-]+:/(?!/)")


def path_text(path: object) -> str:
    """Raises TypeError for anything but a path or a URL, and ValueError for a bad one."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, a URL or a binary file, got {type(path).__name__}")
    name = os.fsdecode(path)
    if not name:
        raise ValueError("the path is empty")
    if name[0].isspace() and _URL.match(name.lstrip()):
        raise ValueError(f"the URL {redacted(name)!r} starts with white space: remove that")
    if isinstance(path, PurePath) and _COLLAPSED_URL.match(name):
        shown = redacted(name.replace(":/", "://", 1)).replace("://", ":/", 1)
        raise ValueError(f"pathlib has turned a URL into {shown!r}: give the URL as a str")
    return name


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    name = path_text(path)
    if name.startswith("file://") or not _URL.match(name):
        return LocalPath(os.path.expanduser(without_file_scheme(name)))
    from typedrecord._streams.remote.parsing import parse_url

    return parse_url(name, storage_options or {})


@dataclass
class Sources:
    """The files to read, in order, and the searches that found some of them."""

    files: list[Input] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    faults: list[CorruptRecordError] = field(default_factory=list)
    """One for each file that a listing names, and that is not there."""
    folders: RemoteFolders = field(default_factory=RemoteFolders)
    """The remote listings that were made to find the files."""
    manifests: dict[str, Any] | None = None
    """If set, the files are pinned, and these manifests, by path, serve every pass."""

    def extend(self, more: Sources) -> None:
        self.files += more.files
        self.searches += more.searches

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Sources()) | state)  # Pickles of version 0.1 have fewer fields.


def find_sources(source: Source | Input, storage_options: StorageOptions = None) -> Sources:
    """Raises FileNotFoundError if any path, glob or directory gives no file."""
    is_single = isinstance(source, str | bytes | bytearray | os.PathLike) or hasattr(source, "read")
    items: list[Any] = [source]
    if isinstance(source, Iterable) and not is_single:
        # A set has no order of its own, and shards must agree on one.
        items = sorted(source, key=str) if isinstance(source, set | frozenset) else list(source)
    if not items:
        raise FileNotFoundError("the list of files to read is empty")
    sources = Sources()
    given: list[Input] = []
    named = set()  # Those that may stand for other files, as a glob does.
    for item in items:
        if isinstance(item, Listing):
            sources.listings.append(item)
            item.add_to(listed := Sources(faults=sources.faults))
            given += listed.files
        elif isinstance(item, Input):
            given.append(item)
        else:
            given.append(_input_of(item, storage_options))
            named.add(id(given[-1]))

    paths = [file for file in given if isinstance(file, Location) and id(file) in named]
    matches = dict(zip(map(id, paths), find_matches(paths, sources.folders), strict=True))
    for file in given:
        sources.extend(matches.get(id(file)) or Sources([file]))
    return sources


def _input_of(item: Any, storage_options: StorageOptions) -> Input:
    return FileObject(item) if is_file_object(item, "read") else location_of(item, storage_options)


def find_matches(paths: list[Location], folders: RemoteFolders | None = None) -> list[Sources]:
    """What each path, glob or directory stands for. Raises FileNotFoundError if that is nothing."""
    folders = folders or RemoteFolders()
    folders.list_around(path for path in paths if not path.is_glob)
    found = map_files(partial(_matches_of, folders, {}, {}), paths)
    by_name = [(p, each) for p, each in zip(paths, found, strict=True) if not each.searches]
    views = settled_files([path for path, _ in by_name], folders)
    for (path, each), view in zip(by_name, views, strict=True):
        if view is not path and not view.is_file():
            raise FileNotFoundError(errno.ENOENT, "The shard's set has been replaced", path.name)
        each.files = [view]
    return found


def _matches_of(
    folders: RemoteFolders, earlier: Looks, views: dict[str, Location | None], location: Location
) -> Sources:
    listed = folders.beside(location)
    status = listed[location.base_name] if listed else None
    if status is None or not status.size:  # An empty object may only mark a folder.
        status = location.find()
    if status is not None and not status.is_folder:
        return Sources([location])
    searches = search_for(location, earlier, is_folder=status is not None)
    for search in searches:
        if INFO_NAME in search.names:
            warn_if_splits_are_mixed(search.folder, search.matches())
        if search.statuses:
            folders.add(search.folder.child(next(iter(search.statuses))), search.statuses)
    files = sorted((each for search in searches for each in search.files()), key=itemgetter(0))
    if not files:
        if any(is_receipt_name(name) for search in searches for name in search.names):
            problem = "No shard is published yet, but parts of a set are waiting for commit_parts"
        elif status is not None:
            problem = "The folder holds no record files (subfolders need a glob, such as **/*)"
        elif location.is_glob:
            problem = "No record file matches"
        elif _is_arriving(location, views):
            return Sources([location])
        else:
            problem = os.strerror(errno.ENOENT) + _shards_hint(location)
        raise FileNotFoundError(errno.ENOENT, problem, location.name)
    return Sources([file for _, file in files], searches)


def _is_arriving(location: Location, views: dict[str, Location | None]) -> bool:
    """Whether the name is that of a shard which is published, but still under its hidden name.

    `views` keeps each folder that has a journal, so that a long list of names reads that once.
    """
    if not (can_be_written(location) and manifest_names(location.base_name)):
        return False
    folder = location.parent()
    if folder.path not in views:
        views[folder.path] = None if (found := settled(folder)) is folder else found
    view = views[folder.path]
    return view is not None and view.child(location.base_name).is_file()


def _shards_hint(location: Location) -> str:
    """A set of shards is written under a name that none of them has."""
    stem, suffix = split_suffix(location.base_name)
    pattern = f"{stem}-*-of-*{suffix}"
    with suppress(Exception):  # The folder may be missing too, or not to be listed.
        if any(fnmatchcase(name, pattern) for name in location.parent().file_names()):
            return f" (for its shards, read {pattern!r})"
    return ""
