"""Makes a new set of shards take the place of an older one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, takewhile

from typedrecord._base.errors import CorruptRecordError
from typedrecord._manifest.catalog import read_manifest
from typedrecord._manifest.document import Manifest
from typedrecord._manifest.naming import ShardNames, manifest_names
from typedrecord._streams.locations import Location, Sink


def publish_set(
    folder: Location,
    names: ShardNames,
    manifest: Manifest,
    staged: Mapping[str, Sink],
    *,
    fsync: bool,
) -> None:
    """Publish the `staged` shards by name, remove the old set's others, and last the manifest.

    Until that last step the old manifest stands, so readers notice a set that is half replaced.
    """
    manifest_sink = folder.child(names.manifest).open_staged(fsync=fsync)
    try:
        # Stored first, so that a full disk stops the work while the old set is whole.
        manifest_sink.write(manifest.to_json())
        manifest_sink.seal()
        old = set(old_shards(folder, names, len(manifest.shards)))
        _publish_shards(folder, staged, old)
        for name in old - manifest.shards.keys():
            with suppress(FileNotFoundError):
                folder.child(name).remove()
        manifest_sink.publish()
    except BaseException:
        manifest_sink.discard()
        raise


def _publish_shards(folder: Location, staged: Mapping[str, Sink], old: set[str]) -> None:
    """A failure takes back the new names, since a first set has no manifest to show the gap."""
    begun = set()
    try:
        for name, sink in staged.items():
            begun.add(name)
            sink.publish(name)
    except BaseException:
        for name in begun - old:
            with suppress(Exception):
                folder.child(name).remove()
        raise


def old_shards(folder: Location, names: ShardNames, new_total: int) -> Iterator[str]:
    present = {name for name in folder.file_names() if names.manifest in manifest_names(name)}
    with suppress(CorruptRecordError):
        if old := read_manifest(folder.child(names.manifest)):
            yield from present & old.shards.keys()
    if names.need_total:
        yield from (name for name in present if manifest_names(name)[0] == names.manifest)
    else:
        # `data-{}` also fits somebody's `data-2024`, so take only what continues the numbering.
        following = takewhile(present.__contains__, map(names.shard, count(new_total)))
        yield from (name for name in following if not _is_in_another_set(folder, names, name))


def _is_in_another_set(folder: Location, names: ShardNames, shard: str) -> bool:
    for other in manifest_names(shard):
        with suppress(CorruptRecordError):
            manifest = None if other == names.manifest else read_manifest(folder.child(other))
            if manifest is not None and shard in manifest.shards:
                return True
    return False
