"""URLs, through fsspec."""

from __future__ import annotations

import errno
import os
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from typedrecord._storage.locations import Location, Sink
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote.base import Contents, RemoteLocation
from typedrecord._storage.remote.client import Client, Connection
from typedrecord._storage.remote.downloads import RangeSource
from typedrecord._storage.remote.errors import (
    OTHER_VERSION,
    PAST_THE_END,
    StoreBusyError,
    retried,
    translated,
)
from typedrecord._storage.remote.s3 import copy_object, get_range
from typedrecord._storage.remote.uploads import Outlet, RepeatedUpload
from typedrecord._storage.status import Status

Result = TypeVar("Result")

# What the clients call a file's version and its time.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "xet_hash", "sha", "CRC")
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "modificationTime", "modified", "created")

_hub_locks: dict[int, threading.Lock] = {}  # By process, since a fork may copy one that is held.


class Url(RemoteLocation):
    def __init__(self, client: Client, path: str, name: str) -> None:
        self._client = client
        self.path = path
        self.name = redacted(name)

    @property
    def connection(self) -> Connection:
        return self._client.connect()

    def ask(self, request: Callable[[Any], Result]) -> Result:
        """Call `request` with the file system."""
        connection = self.connection
        with connection.lock:
            return translated(self._client.url, self.name, lambda: request(connection.files))

    def ask_patiently(self, request: Callable[[Any], Result]) -> Result:
        return retried(lambda: self.ask(request))

    def commit(self, change: Callable[[Any], object]) -> None:
        """`ask` for a change. The Hugging Face Hub takes one at a time, and only so many."""
        if not self.connection.is_hub:
            self.ask(change)
            return
        try:
            with _hub_locks.setdefault(os.getpid(), threading.Lock()):
                self.ask(change)
        except OSError as error:
            if error.errno not in (errno.EBUSY, OTHER_VERSION):
                raise
            busy = StoreBusyError(
                errno.EBUSY,
                f"{error.strerror}. The Hub limits commits, and each file takes up to three: "
                "write to a local folder, and send that in one commit with `hf upload`",
                self.name,
            )
            busy.retry_after = getattr(error, "retry_after", 0)
            raise busy from None

    @property
    def uploads_whole(self) -> bool:
        return self.connection.is_object_store

    @property
    def can_rename(self) -> bool:
        return self.connection.can_rename

    @property
    def takes_concurrent_requests(self) -> bool:
        return self.connection.is_thread_safe

    @property
    def checks_version(self) -> bool:
        return self.connection.is_s3 and "ETag" in self.status().versions

    @property
    def base_name(self) -> str:
        return posixpath.basename(self.path)

    def _at(self, path: str) -> Url:
        return type(self)(self._client, path, self.connection.files.unstrip_protocol(path))

    def child(self, base_name: str) -> Url:
        return self._at(posixpath.join(self.path, base_name))

    def parent(self) -> Url:
        return self._at(posixpath.dirname(self.path))

    def forget(self) -> None:
        """Drop the listings that the client may answer from. Not all drop a path's parent too."""
        self.ask(lambda files: files.invalidate_cache(self.path))
        self.ask(lambda files: files.invalidate_cache(posixpath.dirname(self.path)))

    def look(self) -> Status:
        # Not isfile or isdir, which report a refusal or an outage as "nothing there".
        refresh = self.connection.refresh
        if not refresh:
            self.forget()
        return status_of(self.ask_patiently(lambda files: files.info(self.path, **refresh)))

    def contents(self, prefix: str = "") -> Contents:
        self.forget()
        found = Contents()
        for entry in self.ask_patiently(lambda files: files.ls(self.path, detail=True)):
            path, status = entry["name"].strip("/"), status_of(entry)
            if path == self.path.strip("/"):  # A folder's own marker, or a file listed as itself.
                continue
            if status.is_folder:
                found.folders.add(posixpath.basename(path))
            else:
                found.files[posixpath.basename(path)] = status
        return found

    def paths_below(self) -> Iterator[str]:
        self.ask(lambda files: files.invalidate_cache())
        for path in self.ask_patiently(lambda files: files.find(self.path)):
            yield posixpath.relpath(path, self.path)

    def open_ranges(self) -> RangeSource:
        if self.checks_version:
            return RangeSource(partial(get_range, self))
        if self.connection.fetches_ranges:
            return RangeSource(self._request_range)
        file = self.ask(self._open_pinned)

        def read(start: int, stop: int) -> Any:
            if hasattr(file, "_fetch_range"):  # What `read` calls, with megabytes added.
                return file._fetch_range(start, stop)
            if file.tell() != start:
                file.seek(start)
            return file.read(stop - start)

        return RangeSource(
            lambda start, stop: bytes(self.ask(lambda _: read(start, stop))),
            lambda: self.ask(lambda _: file.close()),
        )

    def _request_range(self, start: int, stop: int) -> bytes:
        return bytes(self.ask(lambda files: files.cat_file(self.path, start=start, end=stop)))

    def _open_pinned(self, files: Any) -> Any:
        # Opening takes the file's size from the client's listing, which may be out of date.
        with suppress(FileNotFoundError):
            file = files.open(self.path, "rb")
            if getattr(file, "size", self.size()) == self.size():
                return file
            file.close()
        self.forget()
        return files.open(self.path, "rb")

    def read_bytes(self) -> bytes:
        if not self.connection.is_async:
            return super().read_bytes()
        # One request gives one version. Given no start, s3fs would ask for the size first.
        start = 0 if self.connection.is_s3 else None
        try:
            return bytes(self.ask_patiently(lambda files: files.cat_file(self.path, start=start)))
        except OSError as error:
            if error.errno == PAST_THE_END:
                return b""
            raise

    def create(self) -> Outlet:
        # Object stores have no folders, and would take this as leave to create a bucket.
        if not self.connection.is_async:
            self.ask(lambda files: files.makedirs(self.parent().path, exist_ok=True))
        return _FsspecOutlet(self)

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        self._refuse_folder()
        return RepeatedUpload(self, append=append)

    def _copy_to(self, target: Location, size: int) -> None:
        if self.connection.is_s3:
            copy_object(self, target.path, size)
            self._at(target.path).forget()
        else:
            # Not `copy` or `mv`, which take a name for a glob, and pass over a refusal to delete.
            retried(lambda: self.commit(lambda files: files.cp_file(self.path, target.path)))

    def _rename_to(self, target: Location) -> None:
        self.ask(lambda files: files.mv(self.path, target.path))

    def remove(self) -> None:
        retried(lambda: self.commit(lambda files: files.rm_file(self.path)))


def status_of(entry: Mapping[str, Any]) -> Status:
    if entry["type"] == "directory":
        return Status(is_folder=True)
    versions = {key: str(entry[key]) for key in _VERSION_KEYS if entry.get(key)}
    time = next((entry[key] for key in _TIME_KEYS if entry.get(key)), None)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    return Status(
        entry.get("size"), seconds if isinstance(seconds, int | float) else None, versions
    )


class _FsspecOutlet:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._file = url.ask(lambda files: files.open(url.path, "wb"))
        # Some S3 stores want all parts of one size, and their users tell s3fs so.
        has_fixed_parts = getattr(url.connection.files, "fixed_upload_size", False)
        self._sets_parts = url.connection.is_s3 and not has_fixed_parts

    def write(self, data: bytes) -> None:
        if self._sets_parts:
            self._file.blocksize = max(self._file.blocksize, len(data))
        self._url.ask(lambda _: self._file.write(data))

    def finish(self) -> None:
        self._url.commit(lambda _: self._file.close())

    def abort(self) -> None:
        if hasattr(self._file, "_upload_chunk"):
            self._file.closed = True  # Or closing, or collecting it, would upload the rest.
            self._url.ask(lambda _: self._file.discard())
        else:
            self.finish()
