"""S3 through one of Beam's boto3 clients. Beam's file system would make one for each request."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from apache_beam.io.aws.s3io import S3IO
from apache_beam.io.filesystems import FileSystems

from typedrecord._storage.locations import Location
from typedrecord._storage.remote.base import Contents
from typedrecord._storage.remote.downloads import RangeSource
from typedrecord._storage.remote.errors import retried, translated
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._storage.status import Status
from typedrecord.beam._names import BeamName

Result = TypeVar("Result")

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


class BeamS3Url(BeamName):
    uploads_whole = takes_concurrent_requests = checks_version = True
    can_rename = False

    def ask(self, request: Callable[[Any], Result]) -> Result:
        """Call `request` with the client."""
        return translated(self.path, self.name, lambda: request(_client()))

    def call(self, method: str, **arguments: Any) -> Any:
        """A request about this object."""
        arguments |= _address(self.path)
        return retried(lambda: self.ask(lambda s3: getattr(s3, method)(**arguments)))

    def look(self) -> Status:
        if not _address(self.path)["Key"]:
            return Status(is_folder=True)
        with suppress(FileNotFoundError):
            found = self.call("head_object")
            return _status(found["ContentLength"], found)
        if self._list("", MaxKeys=1)["KeyCount"]:
            return Status(is_folder=True)
        raise self._absent()

    def _list(self, prefix: str, **options: Any) -> Any:
        bucket, key = _address(self.path).values()
        options |= {"Bucket": bucket, "Prefix": f"{key}/{prefix}" if key else prefix}
        return retried(lambda: self.ask(lambda s3: s3.list_objects_v2(**options)))

    def contents(self, prefix: str = "") -> Contents:
        found, pages = Contents(), [self._list(prefix, Delimiter="/")]
        while token := pages[-1].get("NextContinuationToken"):
            pages.append(self._list(prefix, Delimiter="/", ContinuationToken=token))
        for page in pages:
            for folder in page.get("CommonPrefixes", ()):
                found.folders.add(folder["Prefix"].split("/")[-2])
            for file in page.get("Contents", ()):
                if name := file["Key"].rpartition("/")[2]:  # Not the folder's own marker.
                    found.files[name] = _status(file["Size"], file)
        return found

    def open_ranges(self) -> RangeSource:
        version = _address(self.path) | {"IfMatch": self.status().versions["ETag"]}

        def get(s3: Any, start: int, stop: int) -> bytes:
            answer = s3.get_object(Range=f"bytes={start}-{stop - 1}", **version)
            with closing(answer["Body"]) as body:
                return bytes(body.read())

        return RangeSource(lambda start, stop: self.ask(lambda s3: get(s3, start, stop)))

    def create(self) -> Outlet:
        return _Upload(self)

    def _copy_to(self, target: Location, size: int) -> None:
        # boto3 sizes the parts to fit, copies several at once, and aborts a copy that fails.
        source, copy = _address(self.path), _address(target.path)
        retried(lambda: self.ask(lambda s3: s3.copy(source, **copy)))

    def _rename_to(self, target: Location) -> None:
        raise NotImplementedError("S3 has no rename")

    def remove(self) -> None:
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
