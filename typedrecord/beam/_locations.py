"""URLs, through Beam's file systems and so with the pipeline's credentials."""

from __future__ import annotations

import glob
import io
import os
import posixpath
import threading
from collections.abc import Iterator
from typing import Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from typedrecord._storage.locations import FOLDER, Location, Status
from typedrecord._storage.remote.downloads import Ranges
from typedrecord._storage.remote.location import Abilities, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._storage.sources import PathLike, location_of, path_text
from typedrecord.beam._s3 import BeamS3Url


def beam_location(path: PathLike) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Beam's workers need a path or a URL, got {type(path).__name__}")
    name = path_text(path)
    if (scheme := FileSystems.get_scheme(name)) in (None, "file"):
        return location_of(name)
    return BeamS3Url(name) if scheme == "s3" else BeamUrl(name)


class BeamUrl(RemoteLocation):
    """Beam has two kinds of store.

    One with folders, such as HDFS, lists a level at a time, and does not say which entries are
    folders. An object store lists every file below a prefix, and a folder is whatever has some.
    """

    lists_by_prefix = True

    @property
    def _files(self) -> Any:
        return self.ask(lambda: FileSystems.get_filesystem(self.path))

    @property
    def abilities(self) -> Abilities:
        has_folders = self._files.has_dirs()
        return Abilities(
            uploads_whole=not has_folders, can_rename=has_folders, is_thread_safe=False
        )

    def _matches(self, pattern: str, limit: int | None = None) -> list[Any]:
        (result,) = self._files.match([posixpath.join(glob.escape(self.path), pattern)], [limit])
        return list(result.metadata_list)

    def _look(self) -> Status:
        has_folders = self._files.has_dirs()
        if "/" not in self.path.partition("://")[2] and not has_folders:
            return FOLDER  # A bucket.
        try:
            metadata = self.ask(lambda: self._files.metadata(self.path))
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and self._files.exists(self.path):
                raise
        else:
            return self._status(metadata)
        # For a name with a wildcard, Beam would list all that lies before that.
        if not has_folders and not {"*", "?"} & set(self.path) and self._matches("**", limit=1):
            return FOLDER
        raise FileNotFoundError

    def _status(self, metadata: Any) -> Status:
        if not metadata.size_in_bytes and self._files.has_dirs():
            try:
                self.ask(lambda: self._files.match([f"{glob.escape(metadata.path)}/*"], [1]))
            except OSError as error:
                if "not a directory" not in str(error).lower():
                    raise
            else:
                return FOLDER
        return Status(metadata.size_in_bytes, metadata.last_updated_in_seconds or None)

    def _list(self, prefix: str) -> Iterator[tuple[str, Status]]:
        has_folders, folders = self._files.has_dirs(), set()
        if has_folders and not self._files.exists(self.path):
            raise FileNotFoundError
        for metadata in self._matches(glob.escape(prefix) + ("*" if has_folders else "**")):
            name, slash, _ = metadata.path.removeprefix(self.path).lstrip("/").partition("/")
            if slash:
                folders.add(name)
            elif name:  # Some stores list a folder's own marker.
                yield name, self._status(metadata)
        yield from ((name, FOLDER) for name in folders)

    def _open_ranges(self) -> Ranges:
        file = self._files.open(self.path, compression_type=CompressionTypes.UNCOMPRESSED)
        # Its buffer would fetch megabytes for each header.
        file = file.detach() if isinstance(file, io.BufferedReader) else file
        lock = threading.Lock()

        def read(start: int, stop: int) -> Any:
            with lock:
                file.seek(start)
                return file.read(stop - start)

        return Ranges(read, file.close)

    def _create(self) -> Outlet:
        file = self._files.create(self.path, compression_type=CompressionTypes.UNCOMPRESSED)
        # Beam's files cannot be abandoned. Even collecting one stores it.
        return Outlet(file.write, file.close, abort=file.close)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        # The Azure client returns its errors.
        for *_, error in self._files.copy([self.path], [target.path]) or ():
            if error is not None:
                raise error

    def _rename_to(self, target: RemoteLocation) -> None:
        self._files.rename([self.path], [target.path])

    def _delete(self) -> None:
        self._files.delete([name_to_delete(FileSystems.get_scheme(self.path), self.path)])


def name_to_delete(scheme: str, path: str) -> str:
    """On Google Cloud Storage, Beam deletes all that a name matches as a glob."""
    return glob.escape(path) if scheme == "gs" else path
