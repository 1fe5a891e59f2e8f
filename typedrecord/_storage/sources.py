"""From the path or URL that a user gives to its location."""

import os
import re
from collections.abc import Mapping
from typing import Any

from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Location
from typedrecord._storage.redaction import redacted
from typedrecord._storage.system import without_file_scheme

PathLike = str | os.PathLike[str]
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
    if _COLLAPSED_URL.match(name):
        shown = redacted(name.replace(":/", "://", 1)).replace("://", ":/", 1)
        raise ValueError(
            f"{shown!r} is a URL that has lost a slash, as in pathlib: give the URL as a str with "
            "://, or a local name with ./ before it"
        )
    return name


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    if not _URL.match(name := without_file_scheme(path_text(path))):
        return LocalPath(os.path.expanduser(name))
    return _remote_location(name, storage_options or {})


def _remote_location(name: str, options: Mapping[str, Any]) -> Location:
    from typedrecord._storage.remote.url import S3Url, Url, connect  # Only URLs need fsspec.
    from typedrecord._storage.remote.web import WebAddress

    connection = (client := connect(name, options)).get()
    is_web = connection.path.startswith(("http://", "https://"))
    if is_web and hasattr(connection.files, "encode_url"):
        return WebAddress(name, client)
    return S3Url(name, client) if "s3" in connection.protocols else Url(name, client)
