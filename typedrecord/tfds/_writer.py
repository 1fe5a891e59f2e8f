"""`SplitWriter`."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from typedrecord._errors import SchemaError
from typedrecord._files.scan import MAX_RECORD_BYTES
from typedrecord._files.sharded_writer import PartOutput, ShardOptions, manifest_schema
from typedrecord._files.writer import BaseWriter, Packer
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.publishing import begin_set, commit
from typedrecord._sets.staging import NewSet, Part, Staging
from typedrecord._sets.tfds_info import INFO_NAME
from typedrecord._storage.sources import PathLike, StorageOptions
from typedrecord.tfds._checking import CheckingPacker
from typedrecord.tfds._describing import describe_model
from typedrecord.tfds._documents import feature_files
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._metadata import SplitMetadata, default_name
from typedrecord.tfds._schema import feature_files_behind

T = TypeVar("T")


class _Options(TypedDict, total=False):
    name: str | None
    max_records: int | None
    max_bytes: int | None
    fsync: bool
    max_record_bytes: int
    storage_options: StorageOptions


class SplitWriter(BaseWriter[T]):
    """Writes one split of a folder that TensorFlow Datasets loads with `builder_from_directory`.

    The shards and the metadata are published in one transaction, on closing. That replaces a
    split of the same name, and keeps the others.

    Args:
        folder: the path or URL of one version of the dataset, such as ``"mine/1.0.0"``.
        split: the split's name, of letters, digits, ``_`` and ``-``.
        schema: a model, its codec, or a `Schema`. One from `tfds.schema` brings along the
            features and class names of its own folder.
        name: the dataset's name. By default it is the one in the folder's metadata, or else that
            of the folder above the version's.

    The methods and the other arguments are those of `ShardedWriter`.

    Raises:
        SchemaError: TFDS would not read the model back equal, or the other splits have other
            features.
        ValueError: a name or an option is wrong, or the folder holds another dataset.
        OSError: as for `ShardedWriter`.
    """

    @overload
    def __init__(
        self, folder: PathLike, split: str, schema: type[T] | Codec[T], **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
        self: SplitWriter[Any],
        folder: PathLike,
        split: str,
        schema: Schema,
        **options: Unpack[_Options],
    ) -> None: ...
    def __init__(
        self,
        folder: PathLike,
        split: str,
        schema: Any,
        *,
        name: str | None = None,
        max_records: int | None = None,
        max_bytes: int | None = None,
        fsync: bool = True,
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        codec = Packer[T](schema, max_record_bytes).codec
        if not isinstance(codec, ModelCodec):
            raise SchemaError("TFDS needs to know the features: give a model or a Schema")
        copied = feature_files_behind(schema)
        files = copied or feature_files(describe_model(codec.as_written().binding))
        existing = Folder.at(folder, storage_options)
        name = default_name(existing) if name is None else name
        _check_names(name, split)
        metadata = SplitMetadata(name, split, files)
        metadata.check(existing)
        options = ShardOptions(max_records, max_bytes, compression=None)
        pattern = existing.location.child(f"{name}-{split}.tfrecord")
        staging = Staging(NewSet(pattern, manifest_schema(codec), fsync, metadata.side_files))
        begin, publish = partial(begin_set, staging), partial(_publish, staging, metadata)
        packer = CheckingPacker(codec, max_record_bytes, is_copy=copied is not None)
        super().__init__(packer, PartOutput(staging, options, begin, publish))


def _publish(staging: Staging, metadata: SplitMetadata, part: Part) -> None:
    commit(staging, [part])
    folder = staging.new_set.folder
    if staging.lock is None:
        metadata.restore_lost_splits(folder, staging.new_set.schema)
    if not part[0].records:
        Folder(SettledFolder(folder)).warn(
            f"the split {metadata.split!r} has no records. TFDS fails when it loads that split, or "
            "the dataset without naming a split: write records to it, or remove it from "
            f"{INFO_NAME} and delete its files"
        )


def _check_names(name: str, split: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(
            f"TFDS cannot call a dataset {name!r}: give a name= that starts with a letter, and has "
            "only letters, digits and _"
        )
    if not re.fullmatch(r"[\w-]*[A-Za-z0-9][\w-]*", split, re.ASCII) or split == "all":
        raise ValueError(
            f"TFDS cannot call a split {split!r}: use letters, digits, _ and -, but not 'all'"
        )
