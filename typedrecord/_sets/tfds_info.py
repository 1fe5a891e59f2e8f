"""`dataset_info.json`, in which a TensorFlow Datasets folder lists its splits and their shards."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from typedrecord._errors import CorruptRecordError, describe

INFO_NAME = "dataset_info.json"
FEATURES_NAME = "features.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"

# These two keep a small file from naming more than memory holds.
_MAX_UNLISTED_SHARDS = 100_000
_LONGEST_NAME = 1024
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_REQUIRED: Any = object()


def member(parent: Any, name: str, kind: type, default: Any = _REQUIRED) -> Any:
    """A member of an object in protobuf's JSON, which may spell `name` in camelCase.

    Raises ValueError if it is of another kind, or is missing and has no default.
    """
    if not isinstance(parent, dict):
        raise ValueError(f"expected an object with {name!r}, found {parent!r:.60}")
    camel_case = re.sub("_(.)", lambda letter: letter[1].upper(), name)
    value = parent.get(camel_case, parent.get(name))
    if value is None:
        if default is _REQUIRED:
            raise ValueError(f"{camel_case!r} is missing")
        return default
    if kind is int:
        return integer(value, camel_case)
    if not isinstance(value, kind):
        raise ValueError(f"{camel_case!r} is {value!r:.60}, which is not a {kind.__name__}")
    return value


def integer(value: Any, name: str) -> int:
    """Protobuf's JSON has 64-bit integers as strings, and other writers have them as numbers."""
    if not re.fullmatch(r"-?[0-9]{1,18}(\.0)?", text := str(value)):
        raise ValueError(f"{name!r} has {value!r:.60}, which is not an integer")
    return int(text.removesuffix(".0"))


def stays_in_folder(relative_name: str) -> bool:
    """Whether the name leads to a place under its folder, on any system and in a web address."""
    name = unquote(relative_name)
    return not re.search(r"[\\\0]|^[A-Za-z]:|::", name) and not {"", ".."} & set(name.split("/"))


@dataclass(frozen=True)
class SplitInfo:
    name: str
    template: str
    shard_count: int
    shard_lengths: tuple[int, ...] | None
    """The records in each shard. Very old folders give only the total, or not even that."""
    records: int | None


@dataclass(frozen=True)
class DatasetInfo:
    path: str
    document: dict[str, Any]
    name: str
    file_formats: tuple[str, ...]
    splits: dict[str, SplitInfo]

    @classmethod
    def from_json(cls, text: bytes, path: str) -> DatasetInfo:
        """Raises CorruptRecordError, naming `path`, if the text is not such a file's."""
        try:
            document = json.loads(text)
            splits = list(map(_split_info, member(document, "splits", list, [])))
            if len({split.name for split in splits}) < len(splits):
                raise ValueError("it lists a split twice")
            if sum(s.shard_count for s in splits if not s.shard_lengths) > _MAX_UNLISTED_SHARDS:
                raise ValueError(f"it has over {_MAX_UNLISTED_SHARDS:,} shards with no lengths")
            formats = [member(document, "file_format", str, "") or "tfrecord"]
            formats += map(str, member(document, "alternative_file_formats", list, []))
            name = member(document, "name", str, "")
            texts = (name, *(text for split in splits for text in (split.name, split.template)))
            if max(map(len, texts)) > _LONGEST_NAME:
                raise ValueError(f"a name or a template has over {_LONGEST_NAME:,} characters")
        except (ValueError, RecursionError) as error:
            cause = str(error) if type(error) is ValueError else describe(error)
            raise CorruptRecordError(f"the metadata cannot be read: {cause}", path=path) from None
        return cls(
            path,
            document,
            name,
            tuple(map(str.lower, formats)),
            {split.name: split for split in splits},
        )

    def shard_names(self, split: SplitInfo) -> list[str]:
        """Each shard's name within the folder. Raises CorruptRecordError for a bad template."""
        try:
            names = [self._shard_name(split, index) for index in range(split.shard_count)]
            if len(set(names)) < len(names):
                raise ValueError("gives every shard the same name")
        except ValueError as problem:
            cause = f"the file template {split.template!r} of the split {split.name!r} {problem}"
            raise CorruptRecordError(cause, path=self.path) from None
        return names

    def first_shards(self, names: Iterable[str]) -> dict[str, str]:
        """By split, the first of the files that are named as TFDS names that split's shards."""
        form = re.compile(rf"{re.escape(self.name)}-([\w-]+)\.tfrecord-[0-9]+-of-[0-9]+")
        matches = filter(None, map(form.fullmatch, sorted(names, reverse=True)))
        return {match[1]: match[0] for match in matches}

    def _shard_name(self, split: SplitInfo, index: int) -> str:
        digits = max(5, len(str(split.shard_count)))
        number, count = f"{index:0{digits}d}", f"{split.shard_count:0{digits}d}"
        values = {
            "DATASET": self.name,
            "SPLIT": split.name,
            "FILEFORMAT": "tfrecord",
            "SHARD_INDEX": number,
            "NUM_SHARDS": count,
            "SHARD_X_OF_Y": f"{number}-of-{count}",
        }
        try:
            # Not `str.format`, which would let the file look up attributes.
            name = _PLACEHOLDER.sub(lambda found: values[found[1]], split.template)
        except KeyError as unknown:
            raise ValueError(f"has the unknown placeholder {unknown}") from None
        if len(name) > _LONGEST_NAME:
            raise ValueError(f"gives a name of over {_LONGEST_NAME:,} characters")
        if not stays_in_folder(name):
            raise ValueError(f"gives {name!r}, which is outside the folder")
        return name


def _split_info(item: Any) -> SplitInfo:
    name = member(item, "name", str)
    template = member(item, "filepath_template", str, "") or DEFAULT_TEMPLATE
    lengths = tuple(integer(n, "shardLengths") for n in member(item, "shard_lengths", list, []))
    count = len(lengths) or member(item, "num_shards", int, 0)
    if min(lengths, default=0) < 0 or count < 0:
        raise ValueError(f"the split {name!r} has a count below 0")
    records = member(member(item, "statistics", dict, {}), "num_examples", int, None)
    if lengths or not (count or records):
        return SplitInfo(name, template, count, lengths, sum(lengths))
    return SplitInfo(name, template, count, None, records)
