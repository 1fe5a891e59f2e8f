"""The manifest, how a file is held to its entry, and reading it and the other JSON of a set."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator, StrictBool, StrictInt, TypeAdapter

from typedrecord._errors import CorruptRecordError, TruncatedFileError, describe
from typedrecord._wire.frames.frame import OVERHEAD_BYTES

T = TypeVar("T")

READ_THE_REST = "To read the shards that are here, give a list of their names"
LONGEST_NAME = 1024  # That of a key on S3. Disks allow less.
MANIFEST_HEADER = {"format": "typedrecord-manifest", "version": 1}

_BEST_DEFLATE_RATIO = 1032

# Each is built when its first document is read, so that importing costs nothing.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_document(
    model: type[T], text: bytes, path: str, problem: str, header: dict[str, Any] | None = None
) -> T:
    """Raises CorruptRecordError, with the cause put into `problem`, unless the JSON fits."""
    try:
        document = json.loads(text)  # Unlike pydantic's parser, it takes a BOM and UTF-16.
        if header is not None:
            found = _adapter(_FormatVersion).validate_python(document)
            if found.format != header["format"]:
                raise ValueError(f"its format is not {header['format']!r}")
            if found.version != header["version"]:
                raise ValueError(f"version {found.version} needs a newer typedrecord")
        parsed: T = _adapter(model).validate_python(document)
    except (ValueError, RecursionError) as error:
        raise CorruptRecordError(problem.format(cause_of(error)), path=path) from None
    return parsed


def cause_of(error: Exception) -> str:
    """Why a document was refused, with the member at fault."""
    if not isinstance(error, pydantic.ValidationError):
        return str(error) if type(error) is ValueError else describe(error)
    first = error.errors()[0]
    member = repr(".".join(map(str, first["loc"]))) if first["loc"] else "it"
    if first["type"] == "missing":
        return f"{member} is missing"
    if first["type"] == "value_error":
        return f"in {member}, " * bool(first["loc"]) + str(first["ctx"]["error"])
    is_no_object = first["type"] in ("dataclass_type", "model_type")
    problem = "expected an object" if is_no_object else first["msg"].lower()
    return f"{member} is {first['input']!r:.60}: {problem}"


def _file_name(name: object) -> str:
    if (
        not isinstance(name, str)
        or name in ("", ".", "..")
        or len(name) > LONGEST_NAME
        or re.search("[/\0]", name)
        or os.path.basename(name) != name  # Windows has more separators.
    ):
        raise ValueError(f"{name!r:.100} is not the name of a file in the same folder")
    return name


def _whole_number(value: object) -> object:
    """JSON has one kind of number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


FileName = Annotated[str, PlainValidator(_file_name)]
Count = Annotated[StrictInt, Field(ge=0, lt=1 << 63), BeforeValidator(_whole_number)]


@dataclass
class _FormatVersion:
    format: str
    version: Count


@dataclass(frozen=True)
class ShardEntry:
    name: FileName
    records: Count
    size: Count
    """Bytes as stored, so after compression."""
    digest: Annotated[str, pydantic.StringConstraints(to_lower=True)]
    """See `RecordDigest`."""

    def __post_init__(self) -> None:
        # Counting trusts these numbers, so those that no file could have are refused here.
        if self.records * OVERHEAD_BYTES > self.size * _BEST_DEFLATE_RATIO:
            raise ValueError(f"{self.records:,} records cannot fit in the {self.size:,} bytes")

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
        remedy = "restore the file, or delete the manifest if the change was meant"
        return kind(f"the shard {found}: {remedy}", path=path)


@dataclass(eq=False)
class Manifest:
    """The defaults are what an older manifest means by leaving a member out."""

    entries: Annotated[list[ShardEntry], Field(validation_alias="shards")]
    schema: dict[str, Any] | None = None
    """`Schema.to_json()` as an object, if a model wrote or checked the shards."""
    schema_verified: StrictBool = False
    """Without it, the schema may be wrong."""
    ordered: StrictBool = False
    """Whether the shards are read by their numbers, and not by their names."""

    def __post_init__(self) -> None:
        self.shards = {entry.name: entry for entry in self.entries}
        if len(self.shards) != len(self.entries):
            raise ValueError("it lists a shard twice")
        self.schema_verified &= self.schema is not None
        self.path: str | None = None
        """Where it was read from."""
        self.checksum: str | None = None
        """Of the text that was read, which tells one writing of a set from the next."""

    def to_document(self) -> dict[str, Any]:
        flags = {"schema_verified": self.schema_verified, "ordered": self.ordered}
        return {
            **MANIFEST_HEADER,
            "schema": self.schema,
            **{name: True for name, is_set in flags.items() if is_set},
            "shards": [asdict(entry) for entry in self.entries],
        }

    def to_json(self) -> bytes:
        return json.dumps(self.to_document(), indent=2).encode() + b"\n"

    @classmethod
    def from_json(cls, text: bytes, path: str) -> Self:
        """Raises CorruptRecordError, naming `path`, for anything but a manifest of version 1."""
        problem = "the manifest cannot be read: {}. Delete it to read the shards unchecked"
        manifest = parse_document(cls, text, path, problem, MANIFEST_HEADER)
        manifest.path, manifest.checksum = path, checksum_of(text)
        return manifest


def checksum_of(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
