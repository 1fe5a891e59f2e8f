"""The manifest's JSON form, and how a file is held to its entry."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from typedrecord._base.errors import CorruptRecordError, TruncatedFileError, describe
from typedrecord._framing.frames import Tally

_FORMAT = "typedrecord-manifest"
_VERSION = 1
_REMEDY = "restore the file, or delete the manifest if the change was meant"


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
        f"the shard is missing, though {manifest_name!r} lists it: {_REMEDY}", path=path
    )


def unlisted_shard(path: str, manifest_name: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"the file is named like a shard of {manifest_name!r}, which does not list it, so it may "
        "be left from another run: move it away, or delete the manifest",
        path=path,
    )


class Manifest:
    def __init__(self, shards: Iterable[ShardEntry], schema: dict[str, Any] | None) -> None:
        self.shards = {shard.name: shard for shard in shards}
        self.schema = schema
        """`Schema.to_json()` as an object, if a model wrote the shards."""

    def to_json(self) -> bytes:
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "schema": self.schema,
            "shards": [asdict(shard) for shard in self.shards.values()],
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes, path: str) -> Manifest:
        """Raises CorruptRecordError, naming `path`, for anything but a manifest of version 1."""
        try:
            return cls._from_document(json.loads(text))
        except (ValueError, RecursionError) as error:
            cause = str(error) if type(error) is ValueError else describe(error)
            raise CorruptRecordError(
                f"the manifest cannot be read: {cause}. Delete it to read the shards unchecked",
                path=path,
            ) from None

    @classmethod
    def _from_document(cls, document: Any) -> Manifest:
        if _member(document, "format", str) != _FORMAT:
            raise ValueError(f"its format is not {_FORMAT!r}")
        if (version := _member(document, "version", int)) != _VERSION:
            raise ValueError(f"version {version} needs a newer typedrecord")
        schema = None if document.get("schema") is None else _member(document, "schema", dict)
        shards = [_entry(item) for item in _member(document, "shards", list)]
        manifest = cls(shards, schema)
        if len(manifest.shards) != len(shards):
            raise ValueError("it lists a shard twice")
        return manifest


def _entry(item: Any) -> ShardEntry:
    name, digest = _member(item, "name", str), _member(item, "digest", str).lower()
    if not name or re.search("[/\0]", name):
        raise ValueError(f"{name!r} is not the name of a file in the manifest's folder")
    return ShardEntry(name, _member(item, "records", int), _member(item, "size", int), digest)


def _member(parent: Any, key: str, kind: type) -> Any:
    if not isinstance(parent, dict) or key not in parent:
        raise ValueError(f"{key!r} is missing")
    value = parent[key]
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)  # JSON has one kind of number.
    if type(value) is not kind:
        raise ValueError(f"{key!r} is {value!r:.60}, which is not of type {kind.__name__}")
    return value
