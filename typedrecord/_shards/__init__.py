"""Writing records to a set of shards."""
