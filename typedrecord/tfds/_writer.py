"""`SplitWriter`: adding a split to a folder, and keeping the splits that are there."""

import errno
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from typing_extensions import TypeVar

from typedrecord._errors import SchemaError
from typedrecord._files.sharded_writer import PartOutput, ShardOptions, manifest_schema
from typedrecord._files.writer import BaseWriter, Packer
from typedrecord._models.schema import Schema
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.publishing import begin_set, commit
from typedrecord._sets.staging import NewSet, Part, Staging
from typedrecord._sets.tfds_info import DEFAULT_TEMPLATE, FEATURES_NAME, INFO_NAME, stays_in_folder
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike, StorageOptions
from typedrecord._wire.frames.frame import OVERHEAD_BYTES
from typedrecord.tfds._describing import CheckingPacker, feature_files, to_bytes
from typedrecord.tfds._features import Features, class_names_in, labels_name
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._schema import feature_files_behind

T = TypeVar("T", default=Any)  # A `Schema` names no class.

_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")
_FIRST_VERSION = "1.0.0"
_MOST_RESTORATIONS = 20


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

    def __init__(
        self,
        folder: PathLike,
        split: str,
        schema: type[T] | Codec[T] | Schema,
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
        files = copied or feature_files(codec.as_written().binding)
        existing = Folder.at(folder, storage_options)
        if name is None:
            place = existing.location
            place = place.parent() if _VERSION.fullmatch(place.base_name) else place
            name = existing.info.name if existing.has_info else place.base_name
        _check_names(name, split)
        metadata = _SplitMetadata(name, split, files)
        forms = metadata.check(existing).forms
        options = ShardOptions(max_records, max_bytes, compression=None)
        pattern = existing.location.child(f"{name}-{split}.tfrecord")
        staging = Staging(NewSet(pattern, manifest_schema(codec), fsync, metadata.side_files))
        begin, publish = partial(begin_set, staging), partial(metadata.publish, staging)
        packer = CheckingPacker(codec, max_record_bytes, forms, is_copy=copied is not None)
        super().__init__(packer, PartOutput(staging, options, begin, publish))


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


@dataclass(frozen=True)
class _SplitMetadata:
    """`files` holds ``features.json`` and the files of class names."""

    dataset: str
    split: str
    files: dict[str, bytes]

    def check(self, folder: Folder) -> Features:
        """The features that TFDS will read the split by.

        Raises ValueError or SchemaError if the split does not belong with those in `folder`.
        """
        ours = Features(self.files[FEATURES_NAME], FEATURES_NAME)
        if not all(map(stays_in_folder, self.files)):
            raise SchemaError("a label's key cannot be part of a file's name: change its Key(...)")
        if not folder.has_info:
            return ours
        info, place = folder.info, folder.location.name
        if info.name != self.dataset:
            raise ValueError(
                f"{place!r} holds the dataset {info.name!r}, not {self.dataset!r}: "
                "give that name, or another folder"
            )
        if info.file_formats != ("tfrecord",):
            formats = " and ".join(map(repr, info.file_formats))
            raise ValueError(f"{place!r} holds a dataset in {formats}: give another folder")
        if info.splits.keys() <= {self.split}:
            return ours
        if difference := self._difference(ours, folder):
            raise SchemaError(
                f"all splits share one {FEATURES_NAME}, and {difference}. Use the model that "
                "wrote the others or their tfds.schema, or write to a new version's folder",
                path=place,
            )
        return folder.features or ours

    def _difference(self, ours: Features, folder: Folder) -> str | None:
        if folder.features is None:
            return "the folder's other splits have none"
        old, new = folder.features.forms, ours.forms
        if keys := sorted(key for key in old | new if old.get(key) != new.get(key)):
            return f"this model differs from it at {', '.join(map(repr, keys[:5]))}"
        for names, count in ours.labels.items():
            text = self.files.get(labels_name(names))
            theirs = folder.class_names(names, None)
            if text is not None and theirs != class_names_in(text):
                return f"{'/'.join(names)!r} has other class names there than these {count}"
        return None

    def side_files(self, location: Location, manifest: Manifest) -> dict[str, bytes | None]:
        """What to publish with the shards. None removes a file."""
        folder = Folder(SettledFolder(location))
        self.check(folder)  # Another split may have arrived since the writer was opened.
        entry = _split_entry(self.split, manifest)
        if not folder.has_info:
            return {**self.files, INFO_NAME: _with_splits(self._new_document(location), [entry])}
        info, document = folder.info, folder.info.document
        files: dict[str, bytes | None] = {}
        if info.splits.keys() <= {self.split}:  # No other split needs the old features.
            stale = map(labels_name, folder.features.labels if folder.features else ())
            files = {**dict.fromkeys(filter(stays_in_folder, stale)), **self.files}
            document = {k: v for k, v in document.items() if k not in ("features", "schema")}
        if old := info.splits.get(self.split):
            names = info.shard_names(old)
            files |= dict.fromkeys(n for n in names if "/" not in n and n not in manifest.shards)
        return files | {INFO_NAME: _with_splits(document, [entry])}

    def publish(self, staging: Staging, part: Part) -> None:
        commit(staging, [part])
        if not (folder := staging.new_set.folder).has_locks:
            self._restore_lost_splits(folder, staging.new_set.schema)
        if not part[0].records:
            Folder(SettledFolder(folder)).warn(
                f"the split {self.split!r} has no records. TFDS fails when it loads that split, or "
                "the dataset without naming a split: write records to it, or remove it from "
                f"{INFO_NAME} and delete its files"
            )

    def _restore_lost_splits(self, location: Location, schema: dict[str, Any] | None) -> None:
        """After publishing with no lock, list each split that another writer's metadata left out.

        No writer overwrites another split's manifest, so those tell what the metadata should say.
        Whoever writes it last looks again afterwards, and so leaves it whole. Raises as `check`
        does, if a writer of other features closed at the same time.
        """
        for _ in range(_MOST_RESTORATIONS):
            folder = Folder(SettledFolder(location))
            self.check(folder)
            document, now = folder.info.document, Folder(SettledFolder.listed(location))
            manifests = now.split_manifests(folder.info)
            # Only our own schema is known to fit the features.
            stored = (
                _split_entry(split, manifest)
                for split, manifest in manifests.items()
                if manifest.schema == schema and manifest.shards.keys() <= now.contents.names
            )
            listed = document.get("splits") or ()
            lost = [new for new in stored if not any(new.items() <= e.items() for e in listed)]
            if not lost:
                return
            location.child(INFO_NAME).write_bytes(_with_splits(document, lost), fsync=True)
        problem = "Other writers keep changing the metadata, and it may lack a split: write again"
        raise OSError(errno.EBUSY, problem, location.child(INFO_NAME).name)

    def _new_document(self, location: Location) -> dict[str, Any]:
        """TFDS lays datasets out as ``name/version`` or ``name/config/version``."""
        is_versioned = _VERSION.fullmatch(location.base_name)
        version = location.base_name if is_versioned else _FIRST_VERSION
        document = {"name": self.dataset, "version": version, "fileFormat": "tfrecord"}
        above = location.parent()
        if is_versioned and above.base_name != self.dataset == above.parent().base_name:
            document["configName"] = above.base_name
        return document


def _with_splits(document: dict[str, Any], entries: list[dict[str, Any]]) -> bytes:
    splits = {entry["name"]: entry for entry in (*(document.get("splits") or ()), *entries)}
    return to_bytes(document | {"splits": list(splits.values())})


def _split_entry(name: str, manifest: Manifest) -> dict[str, Any]:
    shards = manifest.entries
    return {
        "name": name,
        "filepathTemplate": DEFAULT_TEMPLATE,
        "numBytes": str(sum(shard.size - OVERHEAD_BYTES * shard.records for shard in shards)),
        "shardLengths": [str(shard.records) for shard in shards],
    }
