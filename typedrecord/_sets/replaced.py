"""See `NewSet.old_shards`."""

from collections.abc import Collection

from typedrecord._sets.shard_names import ShardNames
from typedrecord._sets.staging import NewSet
from typedrecord._storage.locations import Location


def old_shards(folder: Location, names: ShardNames, present: Collection[str]) -> set[str]:
    return NewSet(folder.child(names.pattern)).old_shards(present)
