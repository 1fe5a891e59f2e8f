"""URLs, through Beam's file systems and so with the pipeline's credentials."""

import glob
import io
import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from apache_beam.io.aws.s3io import S3IO
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from typedrecord._storage.locations import FOLDER, Location, Status
from typedrecord._storage.remote.location import Abilities, Ranges, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._storage.sources import PathLike, location_of, path_text

_SMALLEST_PART = 5 << 20  # S3's limit, for all but the last.

_connecting = threading.Lock()
_clients: dict[int, tuple[object, Any]] = {}  # By process: a pipeline's options, and their client.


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
        return Abilities(not has_folders, can_rename=has_folders, is_thread_safe=False)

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


def _s3_client() -> Any:
    files: Any = FileSystems.get_filesystem("s3://")
    options, process = files._options, os.getpid()
    with _connecting:
        if process not in _clients or _clients[process][0] is not options:
            _clients[process] = options, S3IO(options=options).client.client
        return _clients[process][1]


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


class BeamS3Url(RemoteLocation):
    """Through one of Beam's boto3 clients. Its file system would make one for each request."""

    abilities = Abilities(checks_version=True)
    lists_by_prefix = True

    def call(self, method: str, **arguments: Any) -> Any:
        """A request about this object."""
        arguments |= _address(self.path)
        return self.ask_patiently(lambda: getattr(_s3_client(), method)(**arguments))

    def _look(self) -> Status:
        if not _address(self.path)["Key"]:
            return FOLDER
        with suppress(FileNotFoundError):
            found = self.call("head_object")
            return _s3_status(found["ContentLength"], found)
        if _s3_client().list_objects_v2(**self._below(""), MaxKeys=1)["KeyCount"]:
            return FOLDER
        raise FileNotFoundError

    def _below(self, prefix: str) -> dict[str, str]:
        bucket, key = _address(self.path).values()
        return {"Bucket": bucket, "Prefix": f"{key}/{prefix}" if key else prefix}

    def _list(self, prefix: str) -> Iterator[tuple[str, Status]]:
        pages = _s3_client().get_paginator("list_objects_v2")
        for page in pages.paginate(**self._below(prefix), Delimiter="/"):
            for folder in page.get("CommonPrefixes", ()):
                yield folder["Prefix"].split("/")[-2], FOLDER
            for file in page.get("Contents", ()):
                if name := file["Key"].rpartition("/")[2]:  # Not the folder's own marker.
                    yield name, _s3_status(file["Size"], file)

    def _open_ranges(self) -> Ranges:
        version = _address(self.path) | {"IfMatch": self.status().versions["ETag"]}

        def get(start: int, stop: int) -> Any:
            answer = _s3_client().get_object(Range=f"bytes={start}-{stop - 1}", **version)
            with closing(answer["Body"]) as body:
                return body.read()

        return Ranges(get)

    def _create(self) -> Outlet:
        upload = _S3Upload(self)
        return Outlet(upload.write, upload.finish, upload.abort)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        # boto3 sizes the parts to fit, copies several at once, and aborts a copy that fails.
        _s3_client().copy(_address(self.path), **_address(target.path))

    def _delete(self) -> None:
        self.call("delete_object")


def _s3_status(size: int, entry: dict[str, Any]) -> Status:
    return Status(size, entry["LastModified"].timestamp(), {"ETag": entry["ETag"]})


class _S3Upload:
    def __init__(self, url: BeamS3Url) -> None:
        self._url, self._held = url, bytearray()
        self._id: str | None = None
        self._parts: list[dict[str, Any]] = []

    def write(self, data: bytes) -> None:
        self._held += data
        if len(self._held) >= _SMALLEST_PART:
            self._send_part()

    def _send_part(self) -> None:
        self._id = self._id or self._url.call("create_multipart_upload")["UploadId"]
        part = {"PartNumber": len(self._parts) + 1}
        sent = self._url.call("upload_part", UploadId=self._id, Body=bytes(self._held), **part)
        self._parts.append(part | {"ETag": sent["ETag"]})
        self._held.clear()

    def finish(self) -> None:
        if self._id is None:
            self._url.call("put_object", Body=bytes(self._held))
            return
        if self._held:
            self._send_part()
        parts = {"Parts": self._parts}
        self._url.call("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts)

    def abort(self) -> None:
        if self._id is not None:
            self._url.call("abort_multipart_upload", UploadId=self._id)
