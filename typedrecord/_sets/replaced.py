"""Which files in a folder belong to the older set that a new one replaces."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count, takewhile

from typedrecord._errors import CorruptRecordError
from typedrecord._sets.manifest import Manifest, contents_of
from typedrecord._sets.shard_names import (
    INDEX_SUFFIXES,
    ShardNames,
    counted_set,
    index_names,
    manifest_names,
)
from typedrecord._storage.locations import Location
from typedrecord._wire.frames.compression import split_suffix


def old_shards(folder: Location, names: ShardNames, present: Collection[str]) -> set[str]:
    """The shards among `present` of the set that has the same manifest name.

    They may have another compression suffix than `names` has.
    """
    start, manifest_name = names.start, names.manifest
    alike = {n for n in present if n.startswith(start) and manifest_name in manifest_names(n)}
    old = alike.intersection(_listed_in(folder.child(manifest_name))) if alike else set()
    if names.need_total:
        sets = {name: counted_set(name) for name in alike}
        return old | {
            n for n, found in sets.items() if found and found[0].manifest == manifest_name
        }
    stem = split_suffix(names.pattern)[0]
    for suffix in {split_suffix(name)[1] for name in alike}:
        spelled = ShardNames(stem + suffix)
        first = 0 if spelled.shard(0) in alike else 1  # Some people number their files from 1.
        old.update(following_shards(folder, spelled, present, first))
    return old


def following_shards(
    folder: Location, names: ShardNames, present: Collection[str], first: int
) -> list[str]:
    """The files that continue a ``{}`` pattern's numbering from `first`, with no gap.

    No others count as its shards, since ``data-{}`` also fits somebody's ``data-2024``.
    """
    if names.need_total:
        return []
    numbered = takewhile(present.__contains__, map(names.shard, count(first)))
    return [name for name in numbered if not is_in_another_set(folder, names, name, present)]


def outdated_indexes(leaving: Collection[str], present: Collection[str]) -> set[str]:
    """The indexes of the files that are replaced or removed.

    ``a.idx`` stays if it may be another file's, as it is that of MXNet's ``a.rec``.
    """
    found = {index for name in leaving for index in index_names(name) if index in present}
    staying = (n for n in present if n not in leaving and not n.endswith(INDEX_SUFFIXES))
    stems = {os.path.splitext(name)[0] for name in staying} if found else set()
    return {
        index
        for index in found
        if (stem := os.path.splitext(index)[0]) in leaving or stem not in stems
    }


def is_in_another_set(
    folder: Location, names: ShardNames, shard: str, present: Collection[str]
) -> bool:
    others = (m for m in manifest_names(shard) if m != names.manifest and m in present)
    return any(shard in _listed_in(folder.child(other)) for other in others)


def _listed_in(manifest: Location) -> Collection[str]:
    with suppress(CorruptRecordError):
        if (text := contents_of(manifest)) is not None:
            return Manifest.from_json(text, manifest.name).shards
    return ()


def refuse_other_compression(folder: Location, names: ShardNames, old: Iterable[str]) -> None:
    """Raises FileExistsError if the older set has another suffix, and so looks unrelated."""
    if others := [name for name in old if split_suffix(name)[1] != names.suffix]:
        raise FileExistsError(
            errno.EEXIST,
            f"A set that differs from {names.pattern!r} only in its compression suffix is there, "
            "and the two would share one manifest. Use another name or folder, or delete that set "
            "first. To change its compression in place, use `typedrecord convert`",
            folder.child(min(others)).name,
        )
