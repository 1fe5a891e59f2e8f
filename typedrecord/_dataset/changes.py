"""Notices when a local file no longer holds the records that were indexed.

A file's version (its size and time, say) is cheap to ask for, but it also changes when the file is
touched, copied or appended to. So a new version leads to a look at the contents.
"""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from typedrecord._base.errors import CorruptRecordError
from typedrecord._framing.frames import FOOTER_BYTES
from typedrecord._index.hopping import Bounds, Frames, find_frames
from typedrecord._streams.local import LocalPath
from typedrecord._streams.locations import Input

_SAMPLED_RECORDS = 8
_CHANGED = (
    "the file has changed since it was indexed, and its records may not belong with those that "
    "were read before: open the dataset again"
)


class LocalVersion(NamedTuple):
    inode: int
    size: int
    modified: int


def local_version(path_or_descriptor: str | int) -> tuple[int, int, int]:
    """The fields of a `LocalVersion`. This runs for every read, and a plain tuple is quicker."""
    status = os.stat(path_or_descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns


def version_of(file: Input) -> Hashable:
    """Of a local file. A remote one is pinned to its version, and checks that by itself."""
    return local_version(file.path) if isinstance(file, LocalPath) else None


@dataclass
class ChangeCheck:
    """What is known of one file from the time that it was indexed."""

    file: Input
    version: Hashable
    size: int
    digest: str | None
    """From the manifest or the records' checksums. An index file alone gives none."""
    max_record_bytes: int

    def __post_init__(self) -> None:
        self._accepted = self.version
        self._refused: Hashable = None
        self._samples: list[bytes] | None = None

    def take_samples(self, bounds: Bounds) -> None:
        """With no digest, a few checksums are all that can be known of a local file cheaply."""
        if self.digest is None and isinstance(self.file, LocalPath):
            self._samples = self._read_samples(bounds)

    def accepts(self, version: Hashable) -> bool:
        """Whether `confirm` has nothing to do."""
        return version == self._accepted

    def confirm(self, version: Hashable, frames: Frames) -> None:
        """Raises CorruptRecordError unless that version of the file holds the indexed records."""
        if version == self._refused or not self._holds(version, frames):
            self._refused = version
            raise CorruptRecordError(_CHANGED, path=self.file.name)
        self._accepted = version

    def _holds(self, version: Hashable, frames: Frames) -> bool:
        old, new = (LocalVersion(*each) for each in (self.version, version))  # type: ignore[misc]
        if new.inode == old.inode and frames.marks is not None:
            return True  # Damage in place spoils single records, and each read checks its own.
        is_copy = (new.size, new.modified) == (old.size, old.modified)
        is_touched_or_longer = new.inode == old.inode and new.size >= old.size
        if self.digest is None:
            may_hold = is_copy or is_touched_or_longer
            holds = may_hold and self._read_samples(frames.bounds) == self._samples
        else:
            holds = self._has_same_checksums(frames)
        # The contents were read by name, which may have led to a later version still.
        return holds and version_of(self.file) == version

    def _has_same_checksums(self, frames: Frames) -> bool:
        size = self.file.size() or 0
        try:
            found, tally = find_frames(self.file, size, self.max_record_bytes)
        except CorruptRecordError:
            return False
        if size <= self.size or frames.marks is None:
            return tally.digest == self.digest
        # The file was replaced by a longer one.
        return (found.marks or b"").startswith(frames.marks)

    def _read_samples(self, bounds: Bounds) -> list[bytes]:
        count = len(bounds) - 1
        ends = bounds[np.linspace(1, count, min(count, _SAMPLED_RECORDS), dtype=np.int64)]
        with closing(self.file.open_random()) as opened:
            return [opened.read_at(end - FOOTER_BYTES, FOOTER_BYTES) for end in ends.tolist()]
