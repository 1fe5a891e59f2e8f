"""Adding a split to a folder's metadata, and keeping the splits that are there."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._sets.folders import SettledFolder
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.shard_names import manifest_names
from typedrecord._sets.tfds_info import FEATURES_NAME, INFO_NAME, DatasetInfo, stays_in_folder
from typedrecord._storage.locations import Location
from typedrecord.tfds import _documents, _features
from typedrecord.tfds._features import TfdsFeature, labelled
from typedrecord.tfds._folder import Folder
from typedrecord.tfds._mapping import fields_for

_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")
_FIRST_VERSION = "1.0.0"
_MOST_RESTORATIONS = 20


@dataclass(frozen=True)
class SplitMetadata:
    """`files` holds ``features.json`` and the files of class names."""

    dataset: str
    split: str
    files: dict[str, bytes]

    def check(self, folder: Folder) -> None:
        """Raises ValueError or SchemaError if the split does not belong with those in `folder`."""
        if not all(map(stays_in_folder, self.files)):
            raise SchemaError("a label's key cannot be part of a file's name: change its Key(...)")
        if not folder.has_info:
            return
        info, place = folder.info, folder.location.name
        if info.name != self.dataset:
            raise ValueError(
                f"{place!r} holds the dataset {info.name!r}, not {self.dataset!r}: "
                "give that name, or another folder"
            )
        if info.file_formats != ("tfrecord",):
            formats = " and ".join(map(repr, info.file_formats))
            raise ValueError(f"{place!r} holds a dataset in {formats}: give another folder")
        if self._has_others(info) and (difference := self._difference(folder)):
            raise SchemaError(
                f"all splits share one {FEATURES_NAME}, and {difference}. Use the model that "
                "wrote the others or their tfds.schema, or write to a new version's folder",
                path=place,
            )

    def _has_others(self, info: DatasetInfo) -> bool:
        return bool(info.splits.keys() - {self.split})

    def _difference(self, folder: Folder) -> str | None:
        if folder.features is None:
            return "the folder's other splits have none"
        ours = _features.from_json(self.files[FEATURES_NAME], FEATURES_NAME)
        if ours != folder.features:
            old, new = _stored_forms(folder.features), _stored_forms(ours)
            if keys := sorted(key for key in old | new if old.get(key) != new.get(key)):
                return f"this model differs from it at {', '.join(map(repr, keys[:5]))}"
        for names, count in labelled(ours):
            text = self.files.get(_features.labels_name(names))
            theirs = folder.class_names(names, None)
            if text is not None and theirs != _features.class_names_in(text):
                return f"{'/'.join(names)!r} has other class names there than these {count}"
        return None

    def side_files(self, location: Location, manifest: Manifest) -> dict[str, bytes | None]:
        """What to publish with the shards. None removes a file."""
        folder = Folder(SettledFolder(location))
        self.check(folder)  # Another split may have arrived since the writer was opened.
        files: dict[str, bytes | None] = {}
        document = dict(folder.info.document) if folder.has_info else self._new_document(location)
        if not folder.has_info or not self._has_others(folder.info):
            stale = labelled(folder.features) if folder.has_info and folder.features else []
            files |= dict.fromkeys(
                filter(stays_in_folder, (_features.labels_name(n) for n, _ in stale))
            )
            files |= self.files
            for outdated in ("features", "schema"):
                document.pop(outdated, None)
        if folder.has_info and (old := folder.info.splits.get(self.split)):
            names = folder.info.shard_names(old)
            files |= dict.fromkeys(n for n in names if "/" not in n and n not in manifest.shards)
        files[INFO_NAME] = _with_splits(document, [_documents.split_entry(self.split, manifest)])
        return files

    def restore_lost_splits(self, location: Location, schema: dict[str, Any] | None) -> None:
        """After publishing with no lock, list each split that another writer's metadata left out.

        No writer overwrites another split's manifest, so those tell what the metadata should say.
        Whoever writes it last looks again afterwards, and so leaves it whole. Raises as `check`
        does, if a writer of other features closed at the same time.
        """
        for _ in range(_MOST_RESTORATIONS):
            folder = Folder(SettledFolder(location))
            self.check(folder)
            document = folder.info.document
            entries = document.get("splits") or ()
            lost = [
                entry
                for entry, manifest in _stored_splits(folder)
                if manifest.schema == schema  # Only our own is known to fit the features.
                and not any(entry.items() <= listed.items() for listed in entries)
            ]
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
    return _documents.to_bytes(document | {"splits": list(splits.values())})


def _stored_splits(folder: Folder) -> Iterator[tuple[dict[str, Any], Manifest]]:
    """The entry and the manifest of each split whose shards are all there."""
    contents = SettledFolder.listed(folder.location)
    firsts = folder.info.first_shards(contents.names)
    names = {split: manifest_names(shard)[0] for split, shard in firsts.items()}
    contents.load(names.values())
    incomplete = {manifest for _, manifest in contents.missing}
    for split, name in names.items():
        if name in contents.manifests and name not in incomplete:
            yield _documents.split_entry(split, contents.manifests[name]), contents.manifests[name]


def default_name(folder: Folder) -> str:
    """That in the folder's metadata, or else that of the folder above the version's."""
    if folder.has_info:
        return folder.info.name
    location = folder.location
    return (location.parent() if _VERSION.fullmatch(location.base_name) else location).base_name


def _stored_forms(features: TfdsFeature) -> dict[str, Any]:
    """What decides how each feature is read, by its first key on the wire."""
    layout = Schema(fields_for(features))._layout
    return {layout.slots[column.slots[0]].key: column.leaf for column in layout.columns}
