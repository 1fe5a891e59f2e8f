"""An fsspec file system, and what we have to know about its ways."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from typedrecord._extras import needs_extra
from typedrecord._storage.concurrent import Threads
from typedrecord._storage.redaction import redacted
from typedrecord._storage.remote.downloads import inherited
from typedrecord._storage.remote.errors import translated

with needs_extra("cloud", "Opening a URL"):
    import fsspec.asyn
    from fsspec.core import url_to_fs
    from fsspec.implementations.cached import CachingFileSystem
    from fsspec.implementations.dirfs import DirFileSystem
    from fsspec.spec import AbstractFileSystem

# Stores that show an upload only once it is finished. fsspec has no way to ask.
_OBJECT_STORES = {"s3", "gs", "gcs", "az", "abfs", "hf", "oss", "oci"}
# Clients that are not asynchronous, and yet can be shared by threads.
_THREAD_SAFE = {"hf", "webhdfs", "memory"}

_loops_prepared: weakref.WeakSet[Any] = weakref.WeakSet()


class Connection:
    """A client in one process."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.process = os.getpid()
        outermost, self.path = url_to_fs(url, **options)
        is_cached = isinstance(outermost, CachingFileSystem)
        self.cache_folders: list[str] = outermost.storage if is_cached else []
        self.files = outermost
        while isinstance(self.files, CachingFileSystem):
            self.files = self.files.fs
        store = self.files
        while isinstance(store, DirFileSystem):
            store = store.fs
        self.store = store
        protocols = {store.protocol} if isinstance(store.protocol, str) else set(store.protocol)
        self.is_async = bool(store.async_impl)
        self.is_object_store = not protocols.isdisjoint(_OBJECT_STORES)
        self.is_s3 = "s3" in protocols
        self.is_hub = "hf" in protocols
        self.is_thread_safe = self.is_async or not protocols.isdisjoint(_THREAD_SAFE)
        self.lock: AbstractContextManager[Any] = (
            nullcontext() if self.is_thread_safe else threading.RLock()
        )
        self.can_rename = not self.is_object_store and _has_own(store, "mv")
        self.fetches_ranges = _has_own(store, "cat_file")
        """If not, `cat_file` opens the file and reads megabytes ahead."""
        self.refresh = _refresh_options(store)
        """What makes `info` pass over its cache, if anything does."""
        if self.is_async:
            _outlive_thread_pools(fsspec.asyn.get_loop())


def _has_own(store: Any, method: str) -> bool:
    return getattr(getattr(store, method), "__func__", None) is not getattr(
        AbstractFileSystem, method
    )


def _refresh_options(store: Any) -> dict[str, bool]:
    info = store._info if store.async_impl else store.info
    if "refresh" not in inspect.signature(info).parameters:
        return {}
    # The Hugging Face client leaves the version out unless it is asked for more.
    return {"refresh": True} | ({"expand_info": True} if hasattr(store, "expand_info") else {})


def _outlive_thread_pools(loop: Any) -> None:
    """Host names are looked up in a thread pool, and Python ends those before `atexit` runs."""
    if loop not in _loops_prepared:
        _loops_prepared.add(loop)
        loop.set_default_executor(Threads(thread_name_prefix="fsspec"))


class Client:
    """Connects again in each process, since connections do not survive forks. It pickles."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = url
        self._options = dict(options)
        self._connection: Connection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.url, self._options)

    def connect(self) -> Connection:
        connection = self._connection
        if connection is None or connection.process != os.getpid():
            if connection is not None:
                inherited.append(connection)
            connection = self._connection = translated(
                self.url, redacted(self.url), lambda: Connection(self.url, self._options)
            )
        return connection
