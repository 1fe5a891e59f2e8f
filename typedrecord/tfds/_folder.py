"""One version of a dataset: the folder, and the metadata in it."""

from __future__ import annotations

import errno
import json
import logging
import posixpath
from contextlib import suppress
from functools import cached_property

from typedrecord._errors import CorruptRecordError, SchemaError, printable
from typedrecord._files.indexes import count_frames
from typedrecord._options import MAX_RECORD_BYTES
from typedrecord._sets.folders import SettledFolder, matching_folders
from typedrecord._sets.manifest import READ_THE_REST, Manifest
from typedrecord._sets.searches import is_hugging_faces
from typedrecord._sets.shard_names import manifest_names
from typedrecord._sets.tfds_info import (
    FEATURES_NAME,
    INFO_NAME,
    DatasetInfo,
    SplitInfo,
    stays_in_folder,
)
from typedrecord._storage.locations import Location
from typedrecord._storage.sources import PathLike, StorageOptions, location_of
from typedrecord._wire.frames.lookalikes import HUGGING_FACE_FOLDER
from typedrecord.tfds._features import Features, Names, class_names_in, labels_name

_FORMAT_NAMES = {"array_record": "ArrayRecord", "parquet": "Parquet", "riegeli": "Riegeli"}

_log = logging.getLogger("typedrecord")


class Folder:
    """Each metadata file is read once, when it is first needed. A folder pickles."""

    def __init__(self, contents: SettledFolder) -> None:
        self.contents = contents
        self.location = contents.location
        self._warnings: set[str] = set()

    @classmethod
    def at(cls, path: PathLike, storage_options: StorageOptions) -> Folder:
        return cls.listed(location_of(path, storage_options))

    @classmethod
    def listed(cls, location: Location) -> Folder:
        """As its journals will leave it. Raises CorruptRecordError for a bad one."""
        try:
            contents = SettledFolder.listed(location)
        except (OSError, NotImplementedError):  # Some folders may be read and not listed.
            contents = SettledFolder(location)
        for error in contents.unreadable.values():
            raise error
        return cls(contents)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning("%s", printable(f"{self.location.name}: {message}"))

    def file(self, relative_name: str) -> Location:
        place = self.location
        for name in relative_name.split("/"):
            place = place.child(name)
        return place

    def read(self, base_name: str) -> bytes | None:
        return self.contents.read(base_name) if stays_in_folder(base_name) else None

    @cached_property
    def _info_text(self) -> bytes | None:
        return self.read(INFO_NAME)

    @property
    def has_info(self) -> bool:
        return self._info_text is not None

    @cached_property
    def info(self) -> DatasetInfo:
        """Raises FileNotFoundError if there is none, and CorruptRecordError if it is damaged."""
        if is_hugging_faces(self.contents):
            problem = f"This is not a TFDS folder, but {HUGGING_FACE_FOLDER}"
            raise FileNotFoundError(errno.ENOENT, problem, self.location.name)
        if (text := self._info_text) is None:
            problem = f"There is no {INFO_NAME}, so this is not a TFDS folder{self._hint()}"
            raise FileNotFoundError(errno.ENOENT, problem, self.location.name)
        return DatasetInfo(text, self.file(INFO_NAME).name)

    def _hint(self) -> str:
        """People often stop at the dataset's name, or go on to one of its files."""
        with suppress(Exception):  # The folder may be missing, or not to be listed.
            if self.location.is_file():
                return " (give the folder that holds this file)"
            for pattern in ("*.*.*", "*/*.*.*", "*/*/*.*.*"):
                if versions := matching_folders(self.file(pattern)):
                    return f" (give a version's own folder, such as {versions[-1].name!r})"
        return ""

    @cached_property
    def features(self) -> Features | None:
        """None for a folder that is too old to record them. Raises as `Features` and `info` do."""
        if (text := self.read(FEATURES_NAME)) is None:
            if not (embedded := self.info.document.get("features")):
                return None
            text = json.dumps(embedded).encode()
        return Features(text, self.file(FEATURES_NAME).name)

    def class_names(self, names: Names, count: int | None) -> list[str] | None:
        """Those of the feature that `names` lead to. Raises SchemaError for a bad file."""
        base_name = labels_name(names)
        if (text := self.read(base_name)) is None:
            return None
        path = self.file(base_name).name
        try:
            found = class_names_in(text)
        except UnicodeDecodeError as error:
            raise SchemaError(f"the class names are not UTF-8: {error}", path=path) from None
        if count is not None and len(found) != count:
            cause = f"it has {len(found):,} class names, but the feature has {count:,} classes"
            raise SchemaError(cause, path=path)
        return found

    def lists_splits(self) -> bool:
        """Other tools write a file of the same name, and a folder of theirs is not TFDS's."""
        with suppress(CorruptRecordError):
            return self.has_info and bool(self.info.splits)
        return False

    def unlisted_splits(self) -> dict[str, str]:
        """The first shard of each split that has some here, and none in the metadata."""
        listed = {split.name for split in self.info.splits.values() if split.shard_count}
        found = self.info.first_shards(self.contents.names)
        return {split: shard for split, shard in found.items() if split not in listed}

    def split_manifests(self, info: DatasetInfo) -> dict[str, Manifest]:
        """By split, the manifest of each that we wrote, whether or not `info` lists it."""
        firsts = info.first_shards(self.contents.names)
        names = {split: manifest_names(shard)[0] for split, shard in firsts.items()}
        self.contents.load(names.values())
        found = self.contents.manifests
        return {split: found[name] for split, name in names.items() if name in found}

    @property
    def format_name(self) -> str:
        formats = self.info.file_formats
        return "TFRecord" if "tfrecord" in formats else _FORMAT_NAMES.get(formats[0], formats[0])

    def require_tfrecord(self) -> None:
        """Raises CorruptRecordError, naming the format, if the shards are in another."""
        if "tfrecord" not in self.info.file_formats:
            raise CorruptRecordError(
                f"the dataset is stored as {printable(self.format_name)}, not TFRecord: read it "
                "with TFDS's as_data_source(), or prepare it again with file_format='tfrecord'",
                path=self.location.name,
            )

    def shard_lengths(self, split: SplitInfo) -> tuple[int, ...]:
        """As listed. Where a very old folder does not list them, the records are counted."""
        if split.shard_lengths or not (split.shard_count or split.records):
            return split.shard_lengths
        names = self.info.shard_names(split)
        if missing := self.missing(names):
            raise self.missing_shard(next(filter(missing.__contains__, names)))
        files = map(self.file, names)
        lengths = tuple(count_frames(file, file.size() or 0, MAX_RECORD_BYTES) for file in files)
        if split.records not in (None, sum(lengths)):
            raise CorruptRecordError(
                f"it gives the split {split.name!r} {split.records:,} records, but the shards "
                f"have {sum(lengths):,}: fetch them again",
                path=self.info.path,
            )
        return lengths

    def missing(self, relative_names: list[str]) -> set[str]:
        """Those that are not there. Where a folder cannot be listed, opening a file will tell."""
        if not self.contents.listing:
            return set()
        absent = set(relative_names) - self.contents.names
        for parent in {posixpath.dirname(name) for name in absent} - {""}:
            with suppress(OSError):
                absent -= {posixpath.join(parent, name) for name in self.file(parent).listing()}
        # A web server's listing can leave files out.
        return {name for name in absent if not self.file(name).is_file()}

    def missing_shard(self, relative_name: str) -> CorruptRecordError:
        return CorruptRecordError(
            f"the shard is missing, though {INFO_NAME} lists it: fetch it. {READ_THE_REST}",
            path=self.file(relative_name).name,
        )
