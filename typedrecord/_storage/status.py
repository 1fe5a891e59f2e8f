"""What a file system says about a file, and telling from it that the file has changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from typedrecord._errors import CorruptRecordError, TruncatedFileError


@dataclass(frozen=True, slots=True)
class Status:
    size: int | None = None
    modified: float | None = None
    """When the file last changed, in seconds."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Values that change with the contents, such as an ETag, the most telling first."""
    is_folder: bool = False

    def differs_from(self, other: Status) -> bool:
        """A listing and a look at one file may not tell the same things, or tell them alike."""
        if self.size is not None and other.size is not None and self.size != other.size:
            return True
        if shared := next((kind for kind in self.versions if kind in other.versions), None):
            return self.versions[shared].strip('"') != other.versions[shared].strip('"')
        if self.modified is None or other.modified is None:
            return False
        is_rounded = not (self.modified % 1 and other.modified % 1)
        return abs(self.modified - other.modified) >= (1 if is_rounded else 1e-5)


class FileChangedError(CorruptRecordError):
    """The file is no longer the one that was opened."""


class FileShrankError(FileChangedError, TruncatedFileError):
    """The file that took the place of the opened one is shorter."""


def file_changed(name: str, then: Status, now: Status) -> FileChangedError:
    if now.size is not None and now.size < (then.size or 0):
        cause = "the file has changed since it was opened, and is shorter: open it again"
        return FileShrankError(cause, path=name)
    return FileChangedError("the file has changed since it was opened: open it again", path=name)
