"""The back end for all that fsspec opens, and what we have to know about its clients' ways."""

import errno
import hashlib
import inspect
import os
import posixpath
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from typedrecord._extras import needs_extra
from typedrecord._storage.concurrent import PerProcess, Threads, map_at_once
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import FOLDER, RandomAccess, Status
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote import errors
from typedrecord._storage.remote.location import Abilities, Ranges, RemoteLocation
from typedrecord._storage.remote.uploads import Outlet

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
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "xet_hash", "sha", "CRC", "modify")
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "modificationTime", "modified", "created")

# ``simplecache::zip://a::s3://box/b.zip`` has the file's own address, and then what holds that.
_CHAIN = re.compile(r"(?s)((?:\w+::)*.+?)(::.*|\Z)")

_S3_PART_BYTES = 1 << 27
_S3_MOST_PARTS = 10_000
_S3_PARTS_AT_ONCE = 8

_loops_prepared: weakref.WeakSet[Any] = weakref.WeakSet()
_hub_lock = PerProcess(threading.Lock)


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
        self.protocols = {store.protocol} if isinstance(store.protocol, str) else {*store.protocol}
        is_object_store = bool(self.protocols & _OBJECT_STORES)
        is_thread_safe = bool(store.async_impl or self.protocols & _THREAD_SAFE)
        can_rename = not is_object_store and self.has_own("mv")
        self.abilities = Abilities(is_object_store, can_rename, is_thread_safe)
        # On the client itself, which fsspec shares among URLs.
        lock = nullcontext() if is_thread_safe else threading.RLock()
        self.lock = vars(store).setdefault("_typedrecord_lock", lock)
        self.refresh: dict[str, bool] = {}
        """What makes `info` pass over its cache, if anything does."""
        info = store._info if store.async_impl else store.info
        if "refresh" in inspect.signature(info).parameters:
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


def connect(url: str, options: Mapping[str, Any]) -> PerProcess[Connection]:
    request = partial(Connection, url, dict(options))
    client = PerProcess(partial(errors.translated, url, redacted(url), request))
    errors.retried(client.get)
    return client


class Url(RemoteLocation):
    def __init__(self, url: str, client: PerProcess[Connection]) -> None:
        super().__init__(url)
        self._client, self.path = client, client.get().path
        self._downloads: set[str] = set()  # The cached copies made for this URL and its children.

    @property
    def connection(self) -> Connection:
        return self._client.get()

    @property
    def files(self) -> Any:
        return self.connection.files

    @property
    def abilities(self) -> Abilities:
        return self.connection.abilities

    @property
    def identity(self) -> Hashable:
        return self.files, self.path  # Clients are equal if they were made from the same options.

    def ask(self, request: Callable[[], Result]) -> Result:
        with self.connection.lock:
            return super().ask(request)

    def wait_for(self, request: Any) -> Any:
        """`ask`, for a coroutine of an asynchronous client."""
        return self.ask(lambda: sync(self.connection.store.loop, lambda: request))

    @property
    def _own_name(self) -> str:
        return str(_CHAIN.findall(self.name)[0][0])

    def _url_of(self, path: str) -> str:
        """As the given URL is spelled, since a client's paths lack its host, caches and archive."""
        start, holder = _CHAIN.findall(redacted(self._url))[0]
        if inner := self.connection.path.strip("/"):
            if not start.rstrip("/").endswith(f"/{inner}"):
                return str(self.files.unstrip_protocol(path))
            start = start.rstrip("/").removesuffix(inner)
        return f"{posixpath.join(start, path.lstrip('/'))}{holder}"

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
            if error.errno == errors.PAST_THE_END:
                return b""
            raise

    def open(self, offset: int = 0) -> RandomAccess:
        folders = self.connection.cache_folders
        return self._cached_copy(folders).open(offset) if folders else super().open(offset)

    def _cached_copy(self, folders: list[str]) -> LocalPath:
        """For a URL that starts with ``simplecache::`` or another of fsspec's caches.

        Those keep a copy by its name alone, and download straight to it, under any process that is
        reading it. Ours is named for the file's version too, and appears only when it is whole.
        """
        # Its address does not say which archive or host it is in.
        within = "".join(str(self.files.storage_options.get(key, "")) for key in ("fo", "host"))
        status, stem = self.status(), _digest(within + self.files.unstrip_protocol(self.path))
        version = next(iter(status.versions.values()), str(status.modified)).strip('"')
        name = f"{stem}-{_digest(f'{status.size} {version}')}"
        # Where a store names no version, an earlier reader's copy may be of any.
        is_known = status.versions or status.modified is not None
        for folder in folders:
            copy = LocalPath(self.name, os.path.join(folder, name))
            is_current = is_known or copy.path in self._downloads
            if is_current and copy.is_file() and status.size in (None, copy.size()):
                return copy
        # Only the last of a cache's folders is written to.
        chunks, cache = self.pinned(status).chunks(0), LocalPath(folders[-1])
        cache.child(name).replace_contents(lambda sink: list(map(sink.write, chunks)), fsync=False)
        self._downloads.add(copy.path)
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
            with _hub_lock.get():
                return self.ask(request)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errors.OTHER_VERSION):
                raise
            cause = (
                f"{error.strerror}. The Hub limits commits, and each file takes up to three: "
                "write to a local folder, and send that in one commit with `hf upload`"
            )
            wait = getattr(error, "retry_after", None) or 0
            raise errors.store_error(errno.EBUSY, cause, self.name, wait) from None


class S3Url(Url):
    """The requests to S3 that s3fs does not make as we need them."""

    @property
    def abilities(self) -> Abilities:
        return Abilities(checks_version=self._pin is not None and "ETag" in self._pin.versions)

    def _address(self, path: str) -> dict[str, str]:
        files = self.files
        while files is not self.connection.store:  # Through the layers of ``dir::``.
            files, path = files.fs, files._join(path)
        parts = zip(("Bucket", "Key", "VersionId"), files.split_path(path), strict=True)
        return {name: value for name, value in parts if value}

    def _open_ranges(self) -> Ranges:
        """Not every S3 server takes If-Match, so this compares the ETags."""
        if not self.abilities.checks_version:
            return super()._open_ranges()
        store, address = self.connection.store, self._address(self.path)

        async def get(start: int, stop: int) -> Any:
            span = f"bytes={start}-{stop - 1}"
            answer = await store._call_s3("get_object", Range=span, **address)
            with closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != self.status().versions["ETag"].strip('"'):
                    raise OSError(errors.OTHER_VERSION, "the file has changed")
                return await body.read()

        return Ranges(lambda start, stop: self.wait_for(get(start, stop)))

    def _write(self, file: Any, data: bytes) -> None:
        # Some S3 stores want all parts of one size, and their users tell s3fs so.
        if not getattr(self.files, "fixed_upload_size", False):
            file.blocksize = max(file.blocksize, len(data))
        file.write(data)

    def _copy_to(self, target: RemoteLocation, size: int) -> None:
        """s3fs would copy 50 MiB at a time, and leave the upload open if that failed."""
        store = self.connection.store
        source, copy = self._address(self.path), self._address(target.path)
        part_bytes = max(_S3_PART_BYTES, -(-size // _S3_MOST_PARTS))

        def call(method: str, **arguments: Any) -> Any:
            return self.ask_patiently(lambda: store.call_s3(method, **copy, **arguments))

        def copy_part(start: int) -> dict[str, Any]:
            part = {"PartNumber": start // part_bytes + 1}
            span = {"CopySourceRange": f"bytes={start}-{min(start + part_bytes, size) - 1}"}
            done = call("upload_part_copy", CopySource=source, **span, **upload, **part)
            return part | {"ETag": done["CopyPartResult"]["ETag"]}

        if size <= part_bytes:
            call("copy_object", CopySource=source)
        else:
            upload = {"UploadId": call("create_multipart_upload")["UploadId"]}
            try:
                parts = map_at_once(copy_part, range(0, size, part_bytes), _S3_PARTS_AT_ONCE)
                call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
            except BaseException:
                with suppress(OSError):
                    call("abort_multipart_upload", **upload)
                raise
        self._forget(target.path)


def _status_of(entry: Mapping[str, Any]) -> Status:
    if entry["type"] == "directory":
        return FOLDER
    versions = {key: str(entry[key]) for key in _VERSION_KEYS if entry.get(key)}
    time = next((entry[key] for key in _TIME_KEYS if entry.get(key)), None)
    time = time.timestamp() if isinstance(time, datetime) else time
    return Status(entry.get("size"), time if isinstance(time, int | float) else None, versions)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
