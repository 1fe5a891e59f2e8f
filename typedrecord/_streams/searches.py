"""Looking in folders for the files that a glob or a directory stands for."""

from __future__ import annotations

import json
import logging
import os
import re
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePath
from typing import Any

from typedrecord._base.errors import CorruptRecordError, printable
from typedrecord._compression import detect
from typedrecord._framing.frames import HEADER_BYTES, declared_length
from typedrecord._streams.concurrent import map_files
from typedrecord._streams.documents import member
from typedrecord._streams.locations import Input, Location
from typedrecord._streams.settled import SettledListing
from typedrecord._streams.shard_names import by_manifest, manifest_names
from typedrecord._streams.status import Status

_LITERAL_START = re.compile(r"[^*?[]*")
_SIDECAR_SUFFIXES = (
    *(".idx", ".tfindex", ".crc", ".json", ".yaml", ".yml"),
    *(".txt", ".md", ".pb", ".pbtxt", ".spec"),
)
_TELLING_BYTES = 1 << 12  # Enough of a compressed file to inflate its first header.
_UNDERSCORED = (
    "names that start with _: to read it, use a glob that says more, such as *.tfrecord or _*"
)
_NAMED_LIKE_A_SIDECAR = (
    "names that start with a dot or have a suffix such as .json or .pb: to read its set, use a "
    "glob that spells out that dot or suffix"
)

_log = logging.getLogger("typedrecord")


@dataclass(frozen=True)
class Search:
    """One folder that a glob or a directory looked in, and all the files that were there."""

    folder: Location
    pattern: str
    names: frozenset[str]
    statuses: Mapping[str, Status] = field(default_factory=dict)
    """What a remote store said of the files as it listed them."""
    in_order: Sequence[str] = ()
    """The names again, sorted. Searches of one folder share both."""

    def would_match(self, name: str) -> bool:
        if not fnmatchcase(name, self.pattern) and name != self.pattern:
            return False
        suffix = os.path.splitext(name)[1].lower()
        if name.startswith((".", "_")) and name[0] != self.pattern[0]:
            # Tools keep their own notes under such names, but some data sets have them too.
            is_asked_for = name[0] == "_" and not _is_bare(self.pattern)
            return is_asked_for and suffix not in _SIDECAR_SUFFIXES
        return suffix not in _SIDECAR_SUFFIXES or self.pattern.lower().rstrip("*").endswith(suffix)

    def each_match(self) -> Iterator[str]:
        start, names = _LITERAL_START.findall(self.pattern)[0], self.in_order
        following = (names[i] for i in range(bisect_left(names, start), len(names)))
        return filter(self.would_match, takewhile(lambda name: name.startswith(start), following))

    def matches(self) -> list[str]:
        return list(self.each_match())

    def files(self) -> Iterator[tuple[str, Location]]:
        """Each matching file, after the path by which it is sorted.

        ``t-10`` sorts before ``t-2``, so a set whose manifest is "ordered" has its shards swap
        places until they are in the order of their numbers.
        """
        matches = self.matches()
        sorted_as: dict[str, str] = {}
        if len(set(map(len, matches))) > 1:
            for manifest, shards in by_manifest(matches).items():
                by_number = sorted(shards, key=len)
                may_be_ordered = by_number != shards and manifest in self.names
                if may_be_ordered and _is_ordered(self.folder.child(manifest)):
                    sorted_as |= zip(by_number, shards, strict=True)
        for name in matches:
            file = self.folder.child(name)
            yield (file.sibling(sorted_as[name]) if name in sorted_as else file).path, file

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "in_order" not in state:  # A pickle of version 0.1.
            state |= {"statuses": {}, "in_order": sorted(state["names"])}
        vars(self).update(state)


# What was found in each folder, by its name.
Looks = dict[str, tuple[Search, SettledListing]]


def search_for(location: Location, earlier: Looks, *, is_folder: bool) -> list[Search]:
    """`earlier` keeps a search of each folder, so that many globs in one list it only once."""
    folder_pattern, pattern = location.parent(), location.base_name
    if is_folder:
        folder_pattern, pattern = location, "*"
        folders = [location]
    elif not location.is_glob:
        return []
    elif pattern == "**":
        folder_pattern, pattern = location, "*"
        folders = location.matching_folders()
    elif folder_pattern.is_glob and not folder_pattern.is_folder():
        folders = folder_pattern.matching_folders()
    else:
        folders = [folder_pattern]
    searches = []
    for folder in folders:
        if _strays(folder_pattern.path, folder.path):
            with suppress(OSError):
                search = _look_in(folder, pattern, earlier)
                _warn_if_records(search, search.matches())
        else:
            searches.append(folder)
    found = map_files(lambda folder: _look_in(folder, pattern, earlier), searches)
    for search in found if _is_bare(pattern) else ():
        _warn_if_records(search, replace(search, pattern="_*").matches())
        _warn_if_records(search, _hidden_shards(search), _NAMED_LIKE_A_SIDECAR)
    return found


def _look_in(folder: Location, pattern: str, earlier: Looks) -> Search:
    def look() -> Mapping[str, Status | None]:
        try:
            return folder.listing() if folder.is_remote else dict.fromkeys(folder.file_names())
        except (FileNotFoundError, NotADirectoryError):
            return {}

    if folder.name not in earlier:
        listing = SettledListing(folder, look)
        found = listing.found
        statuses = {name: status for name, status in found.items() if status is not None}
        search = Search(listing.folder, pattern, frozenset(found), statuses, sorted(found))
        earlier.setdefault(folder.name, (search, listing))
    search, listing = earlier[folder.name]
    search = replace(search, pattern=pattern)
    listing.report_on(search.each_match())
    return search


def _is_ordered(manifest: Location) -> bool:
    """Whoever reads the shards reports a manifest that cannot be read."""
    with suppress(ValueError, RecursionError):
        document = json.loads(manifest.read_sidecar(manifest.base_name) or b"")
        return member(document, "ordered", bool) is True
    return False


def _is_bare(pattern: str) -> bool:
    return not pattern.strip("*")


def _strays(pattern: str, match: str) -> bool:
    """Whether only a bare wildcard led through a folder such as Spark's ``_temporary``."""
    asked_for = [part for part in PurePath(pattern).parts if not _is_bare(part)]
    return any(
        part.startswith("_") and not any(part == p or fnmatchcase(part, p) for p in asked_for)
        for part in PurePath(match).parts
    )


def _hidden_shards(search: Search) -> list[str]:
    """Files that are passed over for a dot or a suffix, and that have a set's manifest."""
    passed_over = (n for n in search.in_order if n[0] != "_" and not search.would_match(n))
    return [name for name in passed_over if not search.names.isdisjoint(manifest_names(name))]


def _warn_if_records(search: Search, passed_over: list[str], why: str = _UNDERSCORED) -> None:
    files = (search.folder.child(name).pinned(search.statuses.get(name)) for name in passed_over)
    if file := next(filter(_holds_records, files), None):
        _log.warning(
            "%s holds records, but is passed over, since a folder or a bare * leaves out %s",
            *(printable(file.name), why),
        )


def _holds_records(file: Input) -> bool:
    with suppress(OSError, CorruptRecordError, zlib.error):
        if file.size():
            with closing(file.open_random()) as opened:
                head = opened.read_at(0, _TELLING_BYTES)
            if detect(head) != "none":
                head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, HEADER_BYTES)
            return declared_length(head) is not None
    return False
