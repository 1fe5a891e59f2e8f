"""The manifest's JSON form, and how a file is held to its entry."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._sets.documents import (
    check_format,
    count_in,
    member,
    name_in,
    parse_document,
)
from typedrecord._storage.locations import Location
from typedrecord._wire.frames import OVERHEAD_BYTES, Tally

READ_THE_REST = "To read the shards that are here, give a list of their names"

_FORMAT = "typedrecord-manifest"
_VERSION = 1
_REMEDY = "restore the file, or delete the manifest if the change was meant"
_BEST_DEFLATE_RATIO = 1032


@dataclass(frozen=True)
class ShardEntry:
    name: str
    """The base name."""
    records: int
    size: int
    """Bytes as stored, so after compression."""
    digest: str
    """See `Tally`."""

    def mismatch(
        self, path: str, size: int | None, records: int | None = None, digest: str | None = None
    ) -> CorruptRecordError | None:
        """How the file differs from this entry, judging by whatever is known of it."""
        if records is not None and records != self.records:
            found = f"has {records:,} records, but its manifest lists {self.records:,}"
            is_short = records < self.records and (size is None or size < self.size)
        elif size is not None and size != self.size:
            found = f"has {size:,} bytes, but its manifest lists {self.size:,}"
            is_short = records is None and size < self.size
        elif digest is not None and digest != self.digest:
            found, is_short = "holds other records than its manifest lists", False
        else:
            return None
        kind = TruncatedFileError if is_short else CorruptRecordError
        return kind(f"the shard {found}: {_REMEDY}", path=path)

    def tally_mismatch(
        self, path: str, size: int | None, tally: Tally
    ) -> CorruptRecordError | None:
        return self.mismatch(path, size, tally.records, tally.digest)


def missing_shard(path: str, manifest_name: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"the shard is missing, though {manifest_name!r} lists it: restore it. {READ_THE_REST}",
        path=path,
    )


def unlisted_shard(path: str, manifest_name: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"the file is named like a shard of {manifest_name!r}, which does not list it, so it may "
        "be left from another run: move it away, or delete the manifest",
        path=path,
    )


class Manifest:
    def __init__(
        self,
        shards: Iterable[ShardEntry],
        schema: dict[str, Any] | None,
        *,
        schema_verified: bool = True,
        ordered: bool = True,
    ) -> None:
        self.path: str | None = None
        """Where it was read from."""
        self.checksum: str | None = None
        """Of the text that was read, which tells one writing of a set from the next."""
        self.shards = {shard.name: shard for shard in shards}
        self.schema = schema
        """`Schema.to_json()` as an object, if a model wrote or checked the shards."""
        self.schema_verified = schema_verified and schema is not None
        """False for a manifest from before this was recorded, which may name a wrong schema."""
        self.ordered = ordered
        """Whether the shards are read by their numbers. Older sets are read by their names."""

    def to_document(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "schema": self.schema,
            **({"schema_verified": True} if self.schema_verified else {}),
            **({"ordered": True} if self.ordered else {}),
            "shards": [asdict(shard) for shard in self.shards.values()],
        }

    def to_json(self) -> bytes:
        return json.dumps(self.to_document(), indent=2).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes, path: str) -> Manifest:
        """Raises CorruptRecordError, naming `path`, for anything but a manifest of version 1."""
        problem = "the manifest cannot be read: {}. Delete it to read the shards unchecked"
        manifest = parse_document(text, cls.from_document, path, problem)
        manifest.path, manifest.checksum = path, checksum_of(text)
        return manifest

    @classmethod
    def from_document(cls, document: Any) -> Manifest:
        """Raises ValueError where `from_json` raises."""
        check_format(document, _FORMAT, _VERSION)
        schema = None if document.get("schema") is None else member(document, "schema", dict)
        is_verified = "schema_verified" in document and member(document, "schema_verified", bool)
        shards = [_entry(item) for item in member(document, "shards", list)]
        is_ordered = document.get("ordered") is True
        manifest = cls(shards, schema, schema_verified=is_verified, ordered=is_ordered)
        if len(manifest.shards) != len(shards):
            raise ValueError("it lists a shard twice")
        return manifest


def checksum_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()


def read_manifest(place: Location) -> Manifest | None:
    """None if nothing is there. Raises CorruptRecordError if it is not a manifest."""
    text = place.read_sidecar(place.base_name)
    return None if text is None else Manifest.from_json(text, place.name)


def _entry(item: Any) -> ShardEntry:
    name, digest = name_in(item, "name"), member(item, "digest", str).lower()
    records, size = count_in(item, "records"), count_in(item, "size")
    # Counting trusts these numbers, so those that no file could have are refused here.
    if records * OVERHEAD_BYTES > size * _BEST_DEFLATE_RATIO:
        raise ValueError(f"{records:,} records cannot fit in the {size:,} bytes of {name!r:.100}")
    return ShardEntry(name, records, size, digest)
