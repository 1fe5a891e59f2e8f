"""`dataset_info.json`, in which a TensorFlow Datasets folder lists its splits and their shards."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Self
from urllib.parse import unquote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from typedrecord._errors import CorruptRecordError
from typedrecord._sets.manifest import LONGEST_NAME, parse_document

INFO_NAME = "dataset_info.json"
FEATURES_NAME = "features.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"

_MAX_UNLISTED_SHARDS = 100_000  # So that a small file cannot name more than memory holds.
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _integer(value: object) -> int:
    """Protobuf's JSON has 64-bit integers as strings, and other writers have them as numbers."""
    if not re.fullmatch(r"-?[0-9]{1,18}(\.0)?", text := str(value)):
        raise ValueError(f"{value!r:.60} is not an integer")
    return int(text.removesuffix(".0"))


Integer = Annotated[int, BeforeValidator(_integer)]
_Count = Annotated[Integer, Field(ge=0)]
_Name = Annotated[str, Field(max_length=LONGEST_NAME)]


class ProtoJson(BaseModel):
    """Protobuf's JSON, where a name has two spellings and null stands for the default."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, members: Any) -> Any:
        is_object = isinstance(members, dict)
        return {k: v for k, v in members.items() if v is not None} if is_object else members


class _Statistics(ProtoJson):
    num_examples: Integer | None = None


class SplitInfo(ProtoJson):
    name: _Name
    filepath_template: _Name = ""
    shard_lengths: tuple[_Count, ...] = ()
    """The records in each shard. Very old folders give only the next two, or only the first."""
    num_shards: _Count = 0
    statistics: _Statistics | None = None

    @property
    def shard_count(self) -> int:
        return len(self.shard_lengths) or self.num_shards

    @property
    def records(self) -> int | None:
        total = self.statistics.num_examples if self.statistics else None
        is_listed = self.shard_lengths or not (self.num_shards or total)
        return sum(self.shard_lengths) if is_listed else total


class _Info(ProtoJson):
    name: _Name = ""
    file_format: str = ""
    alternative_file_formats: tuple[str, ...] = ()
    splits: tuple[SplitInfo, ...] = ()

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if len({split.name for split in self.splits}) < len(self.splits):
            raise ValueError("it lists a split twice")
        if sum(s.num_shards for s in self.splits if not s.shard_lengths) > _MAX_UNLISTED_SHARDS:
            raise ValueError(f"it has over {_MAX_UNLISTED_SHARDS:,} shards with no lengths")
        return self


class DatasetInfo:
    """Raises CorruptRecordError, naming `path`, if the text is not such a file's."""

    def __init__(self, text: bytes, path: str) -> None:
        info = parse_document(_Info, text, path, "the metadata cannot be read: {}")
        self.path, self.name = path, info.name
        self.document: dict[str, Any] = json.loads(text)
        """With every member, since a writer must keep those that we do not use."""
        formats = info.file_format or "tfrecord", *info.alternative_file_formats
        self.file_formats = tuple(map(str.lower, formats))
        self.splits = {split.name: split for split in info.splits}

    def shard_names(self, split: SplitInfo) -> list[str]:
        """Each shard's name within the folder. Raises CorruptRecordError for a bad template."""
        template = split.filepath_template or DEFAULT_TEMPLATE
        count = f"{split.shard_count:05d}"
        values = {"DATASET": self.name, "SPLIT": split.name, "FILEFORMAT": "tfrecord"}

        def refusal(problem: str) -> CorruptRecordError:
            cause = f"the file template {template!r} of the split {split.name!r} {problem}"
            return CorruptRecordError(cause, path=self.path)

        names = []
        for number in (str(index).zfill(len(count)) for index in range(split.shard_count)):
            values.update(SHARD_INDEX=number, NUM_SHARDS=count, SHARD_X_OF_Y=f"{number}-of-{count}")
            try:
                # Not `str.format`, which would let the file look up attributes.
                names.append(name := _PLACEHOLDER.sub(lambda found: values[found[1]], template))
            except KeyError as unknown:
                raise refusal(f"has the unknown placeholder {unknown}") from None
            if len(name) > LONGEST_NAME:
                raise refusal(f"gives a name of over {LONGEST_NAME:,} characters")
            if not stays_in_folder(name):
                raise refusal(f"gives {name!r}, which is outside the folder")
        if len(set(names)) < len(names):
            raise refusal("gives every shard the same name")
        return names

    def first_shards(self, names: Iterable[str]) -> dict[str, str]:
        """By split, the first of the files that are named as TFDS names that split's shards."""
        form = re.compile(rf"{re.escape(self.name)}-([\w-]+)\.tfrecord-[0-9]+-of-[0-9]+")
        matches = filter(None, map(form.fullmatch, sorted(names, reverse=True)))
        return {match[1]: match[0] for match in matches}


def stays_in_folder(relative_name: str) -> bool:
    """Whether the name leads to a place under its folder, on any system and in a web address."""
    name = unquote(relative_name)
    return not re.search(r"[\\\0]|^[A-Za-z]:|::", name) and not {"", ".."} & set(name.split("/"))
