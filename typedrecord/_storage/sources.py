"""What a user can give as a source or a destination, and the location that a path names."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from typedrecord._errors import CorruptRecordError
from typedrecord._sets.selections import Selection
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Location
from typedrecord._storage.objects import BinaryReader
from typedrecord._storage.redaction import redacted
from typedrecord._storage.system import without_file_scheme

PathLike = str | os.PathLike[str]


class Listing(ABC):
    """A source whose own metadata names its files, and says which of their records to read."""

    @abstractmethod
    def files(self) -> list[tuple[Location, Selection] | CorruptRecordError]:
        """Each file that is there, and a fault for each that is not. Raises if none is."""

    @abstractmethod
    def schema(self) -> Any:
        """The `Schema` that the metadata declares."""


Source = PathLike | BinaryReader | Listing | Iterable[PathLike | BinaryReader | Listing]
StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_COLLAPSED_URL = re.compile(r"[A-Za-z][\w+.-]+:/(?!/)")


def path_text(path: object) -> str:
    """Raises TypeError for anything but a path or a URL, and ValueError for a bad one."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path, a URL or a binary file, got {type(path).__name__}")
    name = os.fsdecode(path)
    if not name:
        raise ValueError("the path is empty")
    if name[0].isspace() and _URL.match(name.lstrip()):
        raise ValueError(f"the URL {redacted(name)!r} starts with white space: remove that")
    if isinstance(path, PurePath) and _COLLAPSED_URL.match(name):
        shown = redacted(name.replace(":/", "://", 1)).replace("://", ":/", 1)
        raise ValueError(f"pathlib has turned a URL into {shown!r}: give the URL as a str")
    return name


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    name = path_text(path)
    if name.startswith("file://") or not _URL.match(name):
        return LocalPath(os.path.expanduser(without_file_scheme(name)))
    from typedrecord._storage.remote.parsing import parse_url

    return parse_url(name, storage_options or {})


def items_of(source: Source) -> list[Any]:
    """Raises TypeError for a mapping, and FileNotFoundError for an empty list."""
    if isinstance(source, Mapping):
        raise TypeError(
            "a source cannot be a mapping, whose values would be ignored: give list(mapping) to "
            "read each of its keys once, or make a reader for each"
        )
    is_single = isinstance(source, str | bytes | bytearray | os.PathLike) or hasattr(source, "read")
    if is_single or not isinstance(source, Iterable):
        return [source]
    # A set has no order of its own, and shards must agree on one.
    items = sorted(source, key=str) if isinstance(source, set | frozenset) else list(source)
    if not items:
        raise FileNotFoundError("the list of files to read is empty")
    return items
