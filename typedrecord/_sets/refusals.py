"""Searches that would double, mix or leave out records. Each function raises ValueError."""

from __future__ import annotations

import glob
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress

from typedrecord._errors import CorruptRecordError
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.searches import Search, glob_search
from typedrecord._sets.shard_names import pattern_of, series_of
from typedrecord._sets.tfds_info import FEATURES_NAME, INFO_NAME, DatasetInfo
from typedrecord._wire.compression import detect, split_suffix
from typedrecord._wire.frames import HEADER_BYTES, declared_length

# What browsers, Windows, macOS, editors and people add to the name of a copy.
_COPY_MARK = re.compile(r" ?\(\d+\)| - Copy( \(\d+\))?| copy( \d+)?|\.(bak|backup|orig|old)$|~$")
_NUMBER_IN_PATTERN = re.compile(r"[-_.]?\{\}")
_TELLING_BYTES = 1 << 12  # Enough of a compressed file to inflate its first header.


def refuse_doubles(search: Search) -> None:
    for first, second, relation in _doubles(search):
        raise ValueError(
            f"{search.folder.location.child(first).name!r} and {second!r} beside it are named like "
            f"{relation}, so their records would come twice. Move one of them away, or give a "
            "list of the files to read"
        )


def _doubles(search: Search) -> Iterator[tuple[str, str, str]]:
    stems: dict[str, str] = {}
    for name in search.matches:
        if (other := stems.setdefault(split_suffix(name)[0], name)) != name:
            yield other, name, "one file in two compressions"
    counts: dict[str, tuple[int, str]] = {}
    for stem, name in stems.items():
        original = split_suffix(_COPY_MARK.sub("", stem, count=1))[0]
        if original != stem and original in stems:
            yield stems[original], name, "a file and its copy"
        if found := series_of(name):
            set_name, total = found[0].set_name, found[0].total
            if (first := counts.setdefault(set_name, (total, name)))[0] != total:
                yield first[1], name, "shards of two writings of one set"
        elif manifest := search.folder.owner_of(name):
            set_name = _NUMBER_IN_PATTERN.sub("", pattern_of(stem, manifest))
        else:
            continue
        if set_name in stems:
            yield stems[set_name], name, "a file and a shard of the same records"


def refuse_mixture(search: Search) -> None:
    """For a directory, where train and test often lie side by side."""
    folder = search.folder
    everything = folder.location.child("*").name
    if len(splits := _tfds_splits(search)) > 1:
        raise ValueError(
            f"{folder.location.name!r} holds the TensorFlow Datasets splits {_listed(splits)}, "
            f"which would mix. Choose one with typedrecord.tfds.split({folder.location.name!r}, "
            f"{splits[0]!r}) or --split {splits[0]}, or read them together as the split 'all'"
        )
    shards = {owner: name for name in search.matches if (owner := folder.owner_of(name))}
    if len(shards) > 1:
        sets = [folder.location.child(pattern_of(s, owner)).name for owner, s in shards.items()]
        raise ValueError(
            f"{folder.location.name!r} holds several sets, whose records would mix: "
            f"{_listed(sets)}. Give one of those, or {everything!r} to read them all"
        )


def _tfds_splits(search: Search) -> list[str]:
    folder, names = search.folder, set(search.matches)
    if INFO_NAME not in folder.names:
        return []
    try:
        path = folder.location.child(INFO_NAME).name
        info = DatasetInfo.from_json(folder.read(INFO_NAME) or b"", path)
        listed = [s.name for s in info.splits.values() if not names.isdisjoint(info.shard_names(s))]
    except CorruptRecordError as error:
        # Other tools write a file of that name too, but none beside it that holds the features.
        if FEATURES_NAME not in folder.names:
            return []
        raise ValueError(
            f"{error}. Without it the splits cannot be told apart: give a glob of one split's "
            f"shards, or {folder.location.child('*').name!r} to read them all"
        ) from None
    return list(dict.fromkeys([*listed, *info.first_shards(names)]))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + " and more" * (len(names) > 5)


def refuse_passing_over(search: Search) -> None:
    """For a directory or a bare ``*``, which take some names for the notes of other tools."""
    folder, place = search.folder, search.folder.location.child
    underscored = set(glob_search(folder, "_*").matches)
    for name in sorted(folder.names.difference(search.matches)):
        if manifest := folder.owner_of(name):
            remedy = f"To read its set, give {place(pattern_of(name, manifest)).name!r}"
        elif name in underscored and _holds_records(folder, name):
            suffix = os.path.splitext(name)[1]
            fits_all = suffix and all(match.endswith(suffix) for match in search.matches)
            wider = f"*{glob.escape(suffix)}" if fits_all else "?*"
            remedy = f"To read it too, give {place(wider).name!r}"
        else:
            continue
        raise ValueError(
            f"{place(name).name!r} holds records, and a directory or a bare * passes over such a "
            f"name. {remedy}. To leave it out, give {place('[!_]*').name!r}"
        )


def refuse_passing_over_folder(folder: SettledFolder, pattern: str) -> None:
    """For a folder whose name starts with ``_``, and that only a bare ``*`` led to."""
    for name in glob_search(folder, pattern).matches:
        if _holds_records(folder, name):
            raise ValueError(
                f"{folder.location.child(name).name!r} holds records, and a bare * passes "
                "over a folder whose name starts with _. In the place of that *, write ?* to read "
                "it too, or [!_]* to leave it out"
            )


def _holds_records(folder: SettledFolder, name: str) -> bool:
    file = folder.file(name)
    with suppress(FileNotFoundError, PermissionError, CorruptRecordError, zlib.error):
        if (file := file.pinned((folder.listing or {}).get(name))).size():
            with closing(file.open_random()) as opened:
                head = opened.read_at(0, _TELLING_BYTES)
            if detect(head) != "none":
                head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, HEADER_BYTES)
            return declared_length(head) is not None
    return False
