"""URLs, through Beam's file systems and so with the pipeline's credentials."""

from __future__ import annotations

import glob
import io
import os
import posixpath
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from typedrecord._storage.locations import Location
from typedrecord._storage.remote.base import Contents
from typedrecord._storage.remote.downloads import RangeSource
from typedrecord._storage.remote.errors import retried, translated
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._storage.sources import PathLike, location_of, path_text
from typedrecord._storage.status import Status
from typedrecord.beam._names import BeamName
from typedrecord.beam._s3 import BeamS3Url

Result = TypeVar("Result")


def beam_location(path: PathLike) -> Location:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Beam's workers need a path or a URL, got {type(path).__name__}")
    name = path_text(path)
    if (scheme := FileSystems.get_scheme(name)) in (None, "file"):
        return location_of(name)
    return BeamS3Url(name) if scheme == "s3" else BeamUrl(name)


class BeamUrl(BeamName):
    """Beam has two kinds of store.

    One with folders, such as HDFS, lists a level at a time, and does not say which entries are
    folders. An object store lists every file below a prefix, and a folder is whatever has some.
    """

    def ask(self, request: Callable[[Any], Result]) -> Result:
        """Call `request` with the file system."""
        return translated(
            self.path, self.name, lambda: request(FileSystems.get_filesystem(self.path))
        )

    @property
    def _has_folders(self) -> bool:
        return bool(self.ask(lambda files: files.has_dirs()))

    @property
    def uploads_whole(self) -> bool:
        return not self._has_folders

    @property
    def can_rename(self) -> bool:
        return self._has_folders

    @property
    def takes_concurrent_requests(self) -> bool:
        return False

    def _matches(self, pattern: str, limit: int | None = None) -> list[Any]:
        below = posixpath.join(glob.escape(self.path), pattern)
        (result,) = retried(lambda: self.ask(lambda files: files.match([below], [limit])))
        return list(result.metadata_list)

    def _exists(self) -> bool:
        return bool(self.ask(lambda files: files.exists(self.path)))

    def look(self) -> Status:
        if "/" not in self.path.partition("://")[2] and not self._has_folders:
            return Status(is_folder=True)  # A bucket.
        if (metadata := retried(self._metadata)) is not None:
            return self._status(metadata)
        # For a name with a wildcard, Beam would list all that lies before that.
        could_be_folder = not self._has_folders and not {"*", "?"} & set(self.path)
        if could_be_folder and self._matches("**", limit=1):
            return Status(is_folder=True)
        raise self._absent()

    def _metadata(self) -> Any:
        try:
            return self.ask(lambda files: files.metadata(self.path))
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and self._exists():
                raise
            return None

    def _status(self, metadata: Any) -> Status:
        is_empty = not metadata.size_in_bytes
        if is_empty and self._has_folders and BeamUrl(metadata.path)._can_be_listed():
            return Status(is_folder=True)
        return Status(metadata.size_in_bytes, metadata.last_updated_in_seconds or None)

    def _can_be_listed(self) -> bool:
        try:
            self.ask(lambda files: files.match([f"{glob.escape(self.path)}/*"], [1]))
        except OSError as error:
            if "not a directory" not in str(error).lower():
                raise
            return False
        return True

    def contents(self, prefix: str = "") -> Contents:
        found, has_folders = Contents(), self._has_folders
        if has_folders and not retried(self._exists):
            raise self._absent()
        for metadata in self._matches(glob.escape(prefix) + ("*" if has_folders else "**")):
            name, slash, _ = metadata.path.removeprefix(self.path).lstrip("/").partition("/")
            status = Status(is_folder=True) if slash else self._status(metadata)
            if status.is_folder:
                found.folders.add(name)
            elif name:  # Some stores list a folder's own marker.
                found.files[name] = status
        return found

    def open_ranges(self) -> RangeSource:
        file = self.ask(
            lambda files: files.open(self.path, compression_type=CompressionTypes.UNCOMPRESSED)
        )
        # Its buffer would fetch megabytes for each header.
        file = file.detach() if isinstance(file, io.BufferedReader) else file
        lock = threading.Lock()

        def read(start: int, stop: int) -> bytes:
            with lock:
                file.seek(start)
                return bytes(file.read(stop - start))

        return RangeSource(
            lambda start, stop: self.ask(lambda _: read(start, stop)),
            lambda: self.ask(lambda _: file.close()),
        )

    def create(self) -> Outlet:
        return _BeamOutlet(self)

    def _copy_to(self, target: Location, size: int) -> None:
        def copy(files: Any) -> None:
            # The Azure client returns its errors.
            for *_, error in files.copy([self.path], [target.path]) or ():
                if error is not None:
                    raise error

        retried(lambda: self.ask(copy))

    def _rename_to(self, target: Location) -> None:
        self.ask(lambda files: files.rename([self.path], [target.path]))

    def remove(self) -> None:
        path = name_to_delete(FileSystems.get_scheme(self.path), self.path)
        retried(lambda: self.ask(lambda files: files.delete([path])))


def name_to_delete(scheme: str, path: str) -> str:
    """On Google Cloud Storage, Beam deletes all that a name matches as a glob."""
    return glob.escape(path) if scheme == "gs" else path


class _BeamOutlet:
    def __init__(self, url: BeamUrl) -> None:
        self._url = url
        self._file = url.ask(
            lambda files: files.create(url.path, compression_type=CompressionTypes.UNCOMPRESSED)
        )

    def write(self, data: bytes) -> None:
        self._url.ask(lambda _: self._file.write(data))

    def finish(self) -> None:
        self._url.ask(lambda _: self._file.close())

    def abort(self) -> None:
        self.finish()  # Beam's files cannot be abandoned. Even collecting one stores it.
