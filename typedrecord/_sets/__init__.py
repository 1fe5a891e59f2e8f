"""Sets of shards: their names and manifests, and finding and publishing them."""
