"""A URL as Beam spells it."""

from __future__ import annotations

import errno
import io
import os
import posixpath
from typing import Self

from typedrecord._storage.locations import Sink
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote.base import RemoteLocation


class BeamName(RemoteLocation):
    def __init__(self, url: str) -> None:
        self.name = redacted(url)
        self.path = url if url.endswith("://") else url.rstrip("/")

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    def child(self, base_name: str) -> Self:
        return type(self)(posixpath.join(self.path, base_name))

    def parent(self) -> Self:
        scheme, _, path = self.path.partition("://")
        return type(self)(f"{scheme}://{posixpath.dirname(path)}")

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        if append:
            raise io.UnsupportedOperation(f"Beam's file systems cannot append to {self.name!r}")
        return self.open_direct(fsync=fsync)

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name)
