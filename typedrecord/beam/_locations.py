"""URLs, through Beam's file systems and so with the pipeline's credentials."""

from __future__ import annotations

import glob
import io
import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from typedrecord._base.errors import describe
from typedrecord._compression import Readable
from typedrecord._streams.locations import (
    Location,
    RandomAccess,
    Sink,
    staging_name,
    strays_into_hidden,
)
from typedrecord._streams.objects import Cursor, SharedFile
from typedrecord._streams.sources import PathLike, location_of, path_text


def beam_location(path: PathLike) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Beam's workers need a path or a URL, got {type(path).__name__}")
    name = path_text(path)
    is_local = FileSystems.get_scheme(name) in (None, "file")
    return location_of(name) if is_local else BeamUrl(name)


def clear_away(folder: Location) -> None:
    """Remove a folder and all that is in it, as far as that is possible."""
    with suppress(OSError):
        if isinstance(folder, BeamUrl):
            FileSystems.delete([f"{folder.path}/"])
        else:
            shutil.rmtree(folder.path)


class BeamUrl(Location):
    """Beam lists only files, so a folder is whatever has some under it."""

    seek_bytes = 1 << 21

    def __init__(self, url: str) -> None:
        self.name = url
        self.path = url.rstrip("/")

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.path)

    def child(self, base_name: str) -> BeamUrl:
        return BeamUrl(f"{self.path}/{base_name}")

    def parent(self) -> BeamUrl:
        return BeamUrl(posixpath.dirname(self.path))

    def is_folder(self) -> bool:
        return bool(_matches(f"{glob.escape(self.path)}/**", limit=1))

    def is_file(self) -> bool:
        is_bucket = "/" not in self.path.partition("://")[2]
        return not is_bucket and FileSystems.exists(self.path) and not self.is_folder()

    def file_names(self) -> list[str]:
        names = map(posixpath.basename, _matches(f"{glob.escape(self.path)}/*"))
        return [name for name in names if name]  # Some stores list a folder's own marker.

    def matching_folders(self) -> list[Location]:
        # To Beam `**/` is at least one folder, and to a Reader it may be none.
        patterns = {f"{self.path}/*", f"{self.path}/*".replace("/**/", "/")}
        found = [path for pattern in patterns for path in _matches(pattern)]
        folders = sorted({posixpath.dirname(path) for path in found})
        return [BeamUrl(path) for path in folders if not strays_into_hidden(self.path, path)]

    def size(self) -> int:
        return int(FileSystems.get_filesystem(self.path).size(self.path))

    def _open(self) -> Any:
        return FileSystems.open(self.path, compression_type=CompressionTypes.UNCOMPRESSED)

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[Readable]:
        with self._open() as file:
            if offset:
                file.seek(offset)
            yield Cursor(file)

    def open_random(self) -> RandomAccess:
        file = self._open()
        # Its buffer would fetch megabytes for each header.
        return SharedFile(
            file.detach() if isinstance(file, io.BufferedReader) else file, owned=True
        )

    def read_sidecar(self, base_name: str) -> bytes | None:
        sidecar = self.parent().child(base_name)
        if not FileSystems.exists(sidecar.path):
            return None
        with sidecar._open() as file:
            return bytes(file.read())

    def remove(self) -> None:
        FileSystems.delete([self.path])

    def open_staged(self, *, fsync: bool) -> Sink:
        return _Upload(self.parent().child(staging_name(self.base_name)), self)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        if append:
            raise io.UnsupportedOperation(f"Beam's file systems cannot append to {self.name!r}")
        return _Upload(self, self)


def _matches(pattern: str, limit: int | None = None) -> list[str]:
    (result,) = FileSystems.match([pattern], [limit])
    return [metadata.path for metadata in result.metadata_list]


class _Upload(Sink):
    def __init__(self, holder: BeamUrl, target: BeamUrl) -> None:
        self.holder = holder.path
        self.is_staged = holder is not target
        self._target = target
        self._is_empty = True
        self._file = FileSystems.create(holder.path, compression_type=CompressionTypes.UNCOMPRESSED)

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._is_empty = False

    def flush(self) -> None:
        pass

    def seal(self) -> None:
        try:
            self._file.close()
        except Exception as error:
            if not self._is_empty:
                raise
            raise OSError(
                f"{self.holder}: an empty shard could not be stored, and Beam's S3 client never "
                f"can: compress the shards, or ask for fewer ({describe(error)})"
            ) from error

    def publish(self, base_name: str | None = None) -> None:
        if self.is_staged:
            target = self._target.sibling(base_name) if base_name else self._target
            FileSystems.rename([self.holder], [target.path])

    def discard(self) -> None:
        with suppress(Exception):
            self._file.close()
        with suppress(Exception):
            FileSystems.delete([self.holder])
