"""Which files in a folder belong to the older set that a new one replaces."""

from __future__ import annotations

import errno
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count, takewhile

from typedrecord._base.errors import CorruptRecordError
from typedrecord._compression import split_suffix
from typedrecord._manifest.catalog import read_manifest
from typedrecord._streams.locations import Location
from typedrecord._streams.shard_names import ShardNames, counted_set, manifest_names


def old_shards(
    folder: Location, names: ShardNames, present: Collection[str], new_total: int = 0
) -> set[str]:
    """The shards among `present` that a set of `new_total` shards overwrites or removes.

    They may have another compression suffix than `names` has, since the manifest is the same.
    """
    start, manifest_name = names.start, names.manifest
    alike = {n for n in present if n.startswith(start) and manifest_name in manifest_names(n)}
    old: set[str] = set()
    with suppress(CorruptRecordError):
        if alike and (manifest := read_manifest(folder.child(names.manifest))):
            old = alike & manifest.shards.keys()
    if names.need_total:
        sets = {name: counted_set(name) for name in alike}
        return old | {
            n for n, found in sets.items() if found and found[0].manifest == names.manifest
        }
    # `data-{}` also fits somebody's `data-2024`, so take only what continues the numbering.
    stem = split_suffix(names.pattern)[0]
    for suffix in {split_suffix(name)[1] for name in alike}:
        shard = ShardNames(stem + suffix).shard
        overwritten = max(new_total, 1)  # Some people number their files from 1.
        numbered = [
            *filter(alike.__contains__, map(shard, range(overwritten))),
            *takewhile(alike.__contains__, map(shard, count(overwritten))),
        ]
        unlisted = [name for name in numbered if name not in old]
        old.update(n for n in unlisted if not _is_in_another_set(folder, names, n, present))
    return old


def _is_in_another_set(
    folder: Location, names: ShardNames, shard: str, present: Collection[str]
) -> bool:
    for other in manifest_names(shard):
        if other != names.manifest and other in present:
            with suppress(CorruptRecordError):
                manifest = read_manifest(folder.child(other))
                if manifest is not None and shard in manifest.shards:
                    return True
    return False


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
