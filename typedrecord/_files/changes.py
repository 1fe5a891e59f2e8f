"""Notices when a local file is no longer the one that was indexed.

Its inode and time also change when it is only touched or copied, or seen through another mount. So
a new version of the same size leads to a look at its checksums.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.hopping import find_frames
from typedrecord._sets.settled import ArrivingFile
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Input

# The inode, the size and the time. Every read makes one, and a plain tuple is the quickest.
Version = tuple[int, int, int]


def local_version(path_or_descriptor: str | int) -> Version:
    status = os.stat(path_or_descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns


def version_of(file: Input) -> Version | None:
    """Of a local file. A remote one is pinned to its version, and checks that by itself."""
    if isinstance(file, ArrivingFile):
        return file.where_it_is(version_of)  # A rename changes none of it.
    return local_version(file.path) if isinstance(file, LocalPath) else None


@dataclass
class ChangeCheck:
    """What is known of one file from the time that it was indexed."""

    file: Input
    version: Version | None
    size: int
    digest: str | None
    """From the manifest or the records' checksums. An index file alone gives none."""
    refused: Version | None = None

    def confirm(self, version: Version) -> None:
        """Raises CorruptRecordError unless that version of the file holds the indexed records."""
        if version == self.refused or not self._holds_records(version):
            self.refused = version
            kind = TruncatedFileError if version[1] < self.size else CorruptRecordError
            cause = "the file has changed since it was indexed: open the dataset again"
            raise kind(cause, path=self.file.name)
        self.version = version

    def _holds_records(self, version: Version) -> bool:
        if self.version is None or version[1] != self.size:
            return False
        if self.digest is None:
            return version[2] == self.version[2]
        try:
            _, tally = find_frames(self.file, self.size, self.size)
        except CorruptRecordError:
            return False
        # The contents were read by name, which may have led to a later version still.
        return tally.digest == self.digest and version_of(self.file) == version
