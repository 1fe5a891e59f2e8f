"""URLs, through fsspec. This module is imported only when one is used."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

from typedrecord._base.extras import needs_extra
from typedrecord._compression import Readable
from typedrecord._framing.scanner import CHUNK_BYTES
from typedrecord._streams.locations import (
    Location,
    RandomAccess,
    Sink,
    staging_name,
    strays_into_hidden,
)
from typedrecord._streams.objects import Cursor

with needs_extra("cloud", "Opening a URL"):
    from fsspec.core import url_to_fs
    from fsspec.spec import AbstractBufferedFile

# What errors and logs must not show: a password, and the signature of a web address.
_SECRETS = re.compile(r"(?<=://)[^/@]*:[^/]*@|\?[^/?]*=.*")


class _Store:
    """A file system that is connected again in each process, since clients do not survive forks."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._options = dict(options)
        self._connection: tuple[int, Any, str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Store, (self._url, self._options)

    def connect(self) -> tuple[Any, str]:
        """The file system, and the URL's path in it."""
        if self._connection is None or self._connection[0] != os.getpid():
            filesystem, path = url_to_fs(self._url, **self._options)
            self._connection = os.getpid(), filesystem, path
        return self._connection[1:]


class Url(Location):
    seek_bytes = 1 << 21

    def __init__(self, store: _Store, path: str, name: str) -> None:
        self._store = store
        self.path = path
        self.name = _SECRETS.sub("", name)

    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any]) -> Url:
        store = _Store(url, options)
        return cls(store, store.connect()[1], url)

    @property
    def filesystem(self) -> Any:
        return self._store.connect()[0]

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def _is_web_address(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    def _at(self, path: str) -> Url:
        return Url(self._store, path, self.filesystem.unstrip_protocol(path))

    def child(self, base_name: str) -> Url:
        return self._at(posixpath.join(self.path, base_name))

    def parent(self) -> Url:
        return self._at(posixpath.dirname(self.path))

    def _kind(self) -> str | None:
        # Not isfile or isdir, which report a refusal or an outage as "nothing there".
        self.filesystem.invalidate_cache(self.path)
        try:
            return str(self.filesystem.info(self.path)["type"])
        except FileNotFoundError:
            return None

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() not in (None, "directory")

    def file_names(self) -> list[str]:
        self.filesystem.invalidate_cache(self.path)
        entries = self.filesystem.ls(self.path, detail=True)
        names = (posixpath.basename(e["name"]) for e in entries if e["type"] != "directory")
        return [name for name in names if name]  # Some stores list a folder's own marker.

    def matching_folders(self) -> list[Location]:
        self.filesystem.invalidate_cache()
        found = self.filesystem.glob(self.path, detail=True)
        return [
            self._at(path)
            for path, entry in found.items()
            if entry["type"] == "directory" and not strays_into_hidden(self.path, path)
        ]

    def can_reread(self) -> bool:
        return True

    def size(self) -> int | None:
        self.filesystem.invalidate_cache(self.path)  # Another client may have replaced the file.
        size: int | None = self.filesystem.size(self.path)
        return size

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[Readable]:
        self.filesystem.invalidate_cache(self.path)  # A remembered size would cut the file short.
        # A plain download needs no ranges, which not every web server offers.
        options = {"block_size": 0} if self._is_web_address and not offset else {}
        with self.filesystem.open(self.path, "rb", **options) as file:
            if offset:
                file.seek(offset)
            yield Cursor(file)

    def open_random(self) -> RandomAccess:
        return _RangedFile(self)

    def read_sidecar(self, base_name: str) -> bytes | None:
        if self._is_web_address and "?" in self.path:
            return None  # A signed web address grants one file only.
        try:
            return bytes(self.filesystem.cat_file(self.sibling(base_name).path))
        except (FileNotFoundError, KeyError, PermissionError):
            # Archives raise KeyError, and stores that may not be listed refuse absent names.
            return None
        except Exception as error:
            if getattr(error, "status", None) == HTTPStatus.FORBIDDEN:
                return None
            raise

    def modified(self) -> float | None:
        try:
            return float(self.filesystem.modified(self.path).timestamp())
        except NotImplementedError:
            return None

    def remove(self) -> None:
        self.filesystem.rm_file(self.path)

    def open_staged(self, *, fsync: bool) -> Sink:
        self._refuse_folder()  # Or `mv` would put the file inside, under its hidden name.
        return _StagedUpload(self)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._refuse_folder()
        return _RepeatedUpload(self, append=append)


class _RangedFile:
    def __init__(self, url: Url) -> None:
        self._url = url

    def read_at(self, offset: int, size: int) -> bytes:
        data = bytes(self._url.filesystem.cat_file(self._url.path, start=offset, end=offset + size))
        if len(data) > size:
            raise OSError(f"the server of {self._url.name!r} ignores requests for byte ranges")
        return data

    def close(self) -> None:
        pass


class _StagedUpload(Sink):
    """Uploads under a hidden name: many file objects publish what they hold when collected."""

    is_staged = True

    def __init__(self, target: Url) -> None:
        self._target = target
        self._staged = target.parent().child(staging_name(target.base_name))
        self.holder = self._staged.name
        # Object stores have no folders, and would take this as leave to create a bucket.
        if not target.filesystem.async_impl:
            target.filesystem.makedirs(target.parent().path, exist_ok=True)
        self._file = target.filesystem.open(self._staged.path, "wb")

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def flush(self) -> None:
        pass

    def seal(self) -> None:
        self._file.close()

    def publish(self, base_name: str | None = None) -> None:
        target = self._target.sibling(base_name) if base_name else self._target
        filesystem = self._target.filesystem
        if glob.has_magic(self._staged.path):  # Which `mv` would expand.
            filesystem.cp_file(self._staged.path, target.path)
            self._staged.remove()
        else:
            filesystem.mv(self._staged.path, target.path)

    def discard(self) -> None:
        with suppress(Exception):
            if isinstance(self._file, AbstractBufferedFile):
                self._file.closed = True  # Or closing would upload the rest.
                self._file.discard()
            else:
                self._file.close()
        with suppress(Exception):
            self._staged.remove()


class _RepeatedUpload(Sink):
    """Objects cannot grow, so each flush uploads the whole file again from a local copy."""

    def __init__(self, target: Url, *, append: bool) -> None:
        self.holder = target.name
        self._target = target
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_uploaded = append and target.is_file()
        if self._is_uploaded:
            with target.filesystem.open(target.path, "rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    self._copy.write(chunk)

    def write(self, data: bytes) -> None:
        self._copy.write(data)
        self._is_uploaded = False

    def flush(self) -> None:
        if not self._is_uploaded:
            self._target.replace_contents(self._upload, fsync=False)
            self._is_uploaded = True

    def _upload(self, sink: Sink) -> None:
        self._copy.seek(0)
        while chunk := self._copy.read(CHUNK_BYTES):
            sink.write(chunk)

    def seal(self) -> None:
        self.flush()
        self._copy.close()

    def discard(self) -> None:
        with suppress(OSError):
            self._copy.close()
