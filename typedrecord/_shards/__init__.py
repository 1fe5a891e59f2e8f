"""Writing records to a set of shards."""

from typedrecord._shards.writer import ShardedWriter as ShardedWriter
