"""S3 through one of Beam's boto3 clients. Beam's file system would make one for each request."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from apache_beam.io.aws.s3io import S3IO
from apache_beam.io.filesystems import FileSystems

from typedrecord._storage.locations import FOLDER, Status
from typedrecord._storage.remote.downloads import Ranges
from typedrecord._storage.remote.location import Abilities, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet

_SMALLEST_PART = 5 << 20  # S3's limit, for all but the last.

_connecting = threading.Lock()
_clients: dict[int, tuple[object, Any]] = {}  # By process: a pipeline's options, and their client.


def _client() -> Any:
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
    abilities = Abilities(checks_version=True)
    lists_by_prefix = True

    def call(self, method: str, **arguments: Any) -> Any:
        """A request about this object."""
        arguments |= _address(self.path)
        return self.ask_patiently(lambda: getattr(_client(), method)(**arguments))

    def _look(self) -> Status:
        if not _address(self.path)["Key"]:
            return FOLDER
        with suppress(FileNotFoundError):
            found = self.call("head_object")
            return _status(found["ContentLength"], found)
        if _client().list_objects_v2(**self._below(""), MaxKeys=1)["KeyCount"]:
            return FOLDER
        raise FileNotFoundError

    def _below(self, prefix: str) -> dict[str, str]:
        bucket, key = _address(self.path).values()
        return {"Bucket": bucket, "Prefix": f"{key}/{prefix}" if key else prefix}

    def _list(self, prefix: str) -> Iterator[tuple[str, Status]]:
        pages = _client().get_paginator("list_objects_v2")
        for page in pages.paginate(**self._below(prefix), Delimiter="/"):
            for folder in page.get("CommonPrefixes", ()):
                yield folder["Prefix"].split("/")[-2], FOLDER
            for file in page.get("Contents", ()):
                if name := file["Key"].rpartition("/")[2]:  # Not the folder's own marker.
                    yield name, _status(file["Size"], file)

    def _open_ranges(self) -> Ranges:
        version = _address(self.path) | {"IfMatch": self.status().versions["ETag"]}

        def get(start: int, stop: int) -> Any:
            answer = _client().get_object(Range=f"bytes={start}-{stop - 1}", **version)
            with closing(answer["Body"]) as body:
                return body.read()

        return Ranges(get)

    def _create(self) -> Outlet:
        upload = _Upload(self)
        return Outlet(upload.write, upload.finish, upload.abort)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        # boto3 sizes the parts to fit, copies several at once, and aborts a copy that fails.
        _client().copy(_address(self.path), **_address(target.path))

    def _delete(self) -> None:
        self.call("delete_object")


def _status(size: int, entry: dict[str, Any]) -> Status:
    return Status(size, entry["LastModified"].timestamp(), {"ETag": entry["ETag"]})


class _Upload:
    def __init__(self, url: BeamS3Url) -> None:
        self._url = url
        self._held = bytearray()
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
