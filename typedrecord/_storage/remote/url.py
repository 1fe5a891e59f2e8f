"""The back end for all that fsspec opens, and what we have to know about its clients' ways."""

from __future__ import annotations

import errno
import hashlib
import inspect
import os
import posixpath
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any, TypeVar

from typedrecord._extras import needs_extra
from typedrecord._storage.concurrent import Threads
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import FOLDER, RandomAccess, Status
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote.downloads import PerProcess, Ranges
from typedrecord._storage.remote.errors import OTHER_VERSION, PAST_THE_END, store_busy, translated
from typedrecord._storage.remote.location import Abilities, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet
from typedrecord._wire.frames.compression import Readable

with needs_extra("cloud", "Opening a URL"):
    from fsspec.asyn import get_loop, sync
    from fsspec.core import url_to_fs
    from fsspec.implementations.cached import CachingFileSystem
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.spec import AbstractFileSystem

Result = TypeVar("Result")

# Stores that show an upload only once it is finished. fsspec has no way to ask.
_OBJECT_STORES = {"s3", "gs", "gcs", "az", "abfs", "hf", "oss", "oci"}
# Clients that are not asynchronous, and yet can be shared by threads.
_THREAD_SAFE = {"hf", "webhdfs", "memory"}
# What the clients call a file's version and its time.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "xet_hash", "sha", "CRC")
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "modificationTime", "modified", "created")

_loops_prepared: weakref.WeakSet[Any] = weakref.WeakSet()
_hub_locks: dict[int, threading.Lock] = {}  # By process, since a fork may copy one that is held.


class Connection:
    """A file system in one process. `files` is below any cache, `store` below `dir::` too."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        files, self.path = url_to_fs(url, **options)
        self.cache_folders = files.storage if isinstance(files, CachingFileSystem) else []
        while isinstance(files, CachingFileSystem):
            files = files.fs
        store = files
        while isinstance(store, DirFileSystem):
            store = store.fs
        self.files, self.store = files, store
        names = self.protocols = (
            {store.protocol} if isinstance(store.protocol, str) else {*store.protocol}
        )
        is_object_store = bool(names & _OBJECT_STORES)
        is_thread_safe = bool(store.async_impl or names & _THREAD_SAFE)
        self.abilities = Abilities(
            is_object_store, not is_object_store and self.has_own("mv"), is_thread_safe
        )
        self.lock: AbstractContextManager[Any] = (
            nullcontext() if is_thread_safe else threading.RLock()
        )
        self.refresh: dict[str, bool] = {}
        """What makes `info` pass over its cache, if anything does."""
        if (
            "refresh"
            in inspect.signature(store._info if store.async_impl else store.info).parameters
        ):
            self.refresh["refresh"] = True
            if hasattr(store, "expand_info"):  # The Hub's client leaves the version out without it.
                self.refresh["expand_info"] = True
        if store.async_impl and (loop := get_loop()) not in _loops_prepared:
            # Host names are looked up in a thread pool, and Python ends those before `atexit` runs.
            _loops_prepared.add(loop)
            loop.set_default_executor(Threads(thread_name_prefix="fsspec"))

    def has_own(self, method: str) -> bool:
        inherited = getattr(AbstractFileSystem, method)
        return getattr(getattr(self.store, method), "__func__", None) is not inherited


class Client:
    """Connects again in each process, since connections do not survive forks. It pickles."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self._options = url, dict(options)
        self._connection: PerProcess[Connection] = PerProcess()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.url, self._options)

    def connect(self) -> Connection:
        url, options = self.url, self._options
        return self._connection.get(
            lambda: translated(url, redacted(url), lambda: Connection(url, options))
        )


class Url(RemoteLocation):
    def __init__(self, client: Client) -> None:
        super().__init__(client.url)
        self._client = client
        self.path = self.connection.path

    @property
    def connection(self) -> Connection:
        return self._client.connect()

    @property
    def files(self) -> Any:
        return self.connection.files

    @property
    def abilities(self) -> Abilities:
        return self.connection.abilities

    def ask(self, request: Callable[[], Result]) -> Result:
        with self.connection.lock:
            return super().ask(request)

    def wait_for(self, request: Any) -> Any:
        """`ask`, for a coroutine of an asynchronous client."""
        return self.ask(lambda: sync(self.connection.store.loop, lambda: request))

    def _url_of(self, path: str) -> str:
        return str(self.files.unstrip_protocol(path))

    def _forget(self, path: str) -> None:
        """Drop the listings that the client may answer from. Not all drop a path's parent too."""
        self.files.invalidate_cache(path)
        self.files.invalidate_cache(posixpath.dirname(path))

    def _look(self) -> Status:
        # Not isfile or isdir, which report a refusal or an outage as "nothing there".
        if not self.connection.refresh:
            self._forget(self.path)
        return _status_of(self.files.info(self.path, **self.connection.refresh))

    def _list(self, prefix: str) -> Iterator[tuple[str, Status]]:
        self._forget(self.path)
        for entry in self.files.ls(self.path, detail=True):
            # Not a folder's own marker, or a file listed as itself.
            if (path := entry["name"].strip("/")) != self.path.strip("/"):
                yield posixpath.basename(path), _status_of(entry)

    def paths_below(self) -> Iterator[str]:
        self.ask(self.files.invalidate_cache)
        for path in self.ask_patiently(lambda: self.files.find(self.path)):
            yield posixpath.relpath(path, self.path)

    def _open_ranges(self) -> Ranges:
        files, path = self.files, self.path
        if self.connection.has_own("cat_file"):  # The inherited one reads megabytes ahead.
            return Ranges(lambda start, stop: files.cat_file(path, start=start, end=stop))
        file = self._open_pinned()

        def read(start: int, stop: int) -> Any:
            if file.tell() != start:
                file.seek(start)
            return file.read(stop - start)

        # `_fetch_range` is what `read` calls, with megabytes added.
        return Ranges(getattr(file, "_fetch_range", read), file.close)

    def _open_pinned(self) -> Any:
        # Opening takes the file's size from the client's listing, which may be out of date.
        with suppress(FileNotFoundError):
            file = self.files.open(self.path, "rb")
            if getattr(file, "size", self.size()) == self.size():
                return file
            file.close()
        self._forget(self.path)
        return self.files.open(self.path, "rb")

    def read_bytes(self) -> bytes:
        if not self.connection.store.async_impl:
            return super().read_bytes()
        # One request gives one version. Given no start, s3fs would ask for the size first.
        start = 0 if "s3" in self.connection.protocols else None
        try:
            return bytes(self.ask_patiently(lambda: self.files.cat_file(self.path, start=start)))
        except OSError as error:
            if error.errno == PAST_THE_END:
                return b""
            raise

    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        copy = self._cached_copy()
        return copy.open(offset) if copy else super().open(offset)

    def open_random(self) -> RandomAccess:
        copy = self._cached_copy()
        return copy.open_random() if copy else super().open_random()

    def _cached_copy(self) -> LocalPath | None:
        """For a URL that starts with ``simplecache::`` or another of fsspec's caches.

        Those keep a copy by its name alone, and download straight to it, under any process that is
        reading it. Ours is named for the file's version too, and appears only when it is whole.
        """
        if not (folders := self.connection.cache_folders):
            return None
        status, stem = self.status(), _digest(self.files.unstrip_protocol(self.path))
        version = next(iter(status.versions.values()), str(status.modified)).strip('"')
        name = f"{stem}-{_digest(f'{status.size} {version}')}"
        for folder in folders:
            copy = LocalPath(self.name, os.path.join(folder, name))
            if copy.is_file() and status.size in (None, copy.size()):
                return copy
        # Only the last of a cache's folders is written to.
        chunks, cache = self.pinned(status).chunks(0), LocalPath(folders[-1])
        cache.child(name).replace_contents(lambda sink: list(map(sink.write, chunks)), fsync=False)
        for other_version in cache.listing(stem).keys() - {name}:
            with suppress(OSError):
                cache.child(other_version).remove()
        return copy

    def _create(self) -> Outlet:
        # Object stores have no folders, and would take this as leave to create a bucket.
        if not self.connection.store.async_impl:
            self.files.makedirs(self.parent().path, exist_ok=True)
        file = self.files.open(self.path, "wb")

        def abort() -> None:
            if hasattr(file, "_upload_chunk"):
                file.closed = True  # Or closing, or collecting it, would upload the rest.
                file.discard()
            else:
                self._change(file.close)

        return Outlet(lambda data: self._write(file, data), lambda: self._change(file.close), abort)

    def _write(self, file: Any, data: bytes) -> None:
        file.write(data)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        # Not `copy` or `mv`, which take a name for a glob, and pass over a refusal to delete.
        self._change(lambda: self.files.cp_file(self.path, target.path))

    def _rename_to(self, target: RemoteLocation) -> None:
        self.files.mv(self.path, target.path)

    def _delete(self) -> None:
        self._change(lambda: self.files.rm_file(self.path))

    def _change(self, request: Callable[[], object]) -> object:
        """On the Hugging Face Hub each change is a commit. It takes one at a time, and so many."""
        if "hf" not in self.connection.protocols:
            return request()
        try:
            with _hub_locks.setdefault(os.getpid(), threading.Lock()):
                return self.ask(request)
        except OSError as error:
            if error.errno not in (errno.EBUSY, OTHER_VERSION):
                raise
            cause = (
                f"{error.strerror}. The Hub limits commits, and each file takes up to three: "
                "write to a local folder, and send that in one commit with `hf upload`"
            )
            raise store_busy(cause, self.name, getattr(error, "retry_after", 0)) from None


def _status_of(entry: Mapping[str, Any]) -> Status:
    if entry["type"] == "directory":
        return FOLDER
    versions = {key: str(entry[key]) for key in _VERSION_KEYS if entry.get(key)}
    time = next((entry[key] for key in _TIME_KEYS if entry.get(key)), None)
    time = time.timestamp() if isinstance(time, datetime) else time
    return Status(entry.get("size"), time if isinstance(time, int | float) else None, versions)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
