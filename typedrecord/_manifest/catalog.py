"""Pinning the files of a source."""

from typedrecord._manifest.shards import Sources

fixed = Sources.pinned
