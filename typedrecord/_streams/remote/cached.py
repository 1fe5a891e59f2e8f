"""URLs that start with ``simplecache::`` or another of fsspec's caches.

Those keep a copy by its name alone, and download straight to it. We hold a copy to the version in
the store, and let it appear only when it is whole, so that processes can share a cache. Writing,
and reading manifests and indexes, go past the cache.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

from typedrecord._compression import Readable
from typedrecord._framing.scanner import CHUNK_BYTES
from typedrecord._streams.local import LocalPath
from typedrecord._streams.locations import RandomAccess, Sink
from typedrecord._streams.objects import Cursor, SharedFile
from typedrecord._streams.remote.downloads import Download
from typedrecord._streams.remote.url import Url
from typedrecord._streams.remote.web import WebAddress
from typedrecord._streams.status import Status, file_changed


class CachedUrl(Url):
    @property
    def _uncached(self) -> Url:
        kind = WebAddress if isinstance(self, WebAddress) else Url
        return kind(self._client, self.path, self.name)

    @property
    def _keeps_whole_files(self) -> bool:
        cache = self.connection.cache
        assert cache is not None
        return cache.protocol in ("simplecache", "filecache") and not cache.compression

    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        if self._keeps_whole_files:
            return self._local_copy(self.status(), insists=False).open(offset)
        return self._read_through_cache(offset)

    def open_random(self) -> RandomAccess:
        if self._keeps_whole_files:
            return self._local_copy(self.status(), insists=True).open_random()
        return SharedFile(self._open_in_cache(), owned=True)

    def open_headers(self) -> RandomAccess:
        if self._keeps_whole_files:
            return self._local_copy(self.status(), insists=False).open_random()
        return self.open_random()

    def read_bytes(self) -> bytes:
        return self._uncached.read_bytes()

    def open_in_place(self, *, append: bool, fsync: bool) -> Sink:
        return self._uncached.open_in_place(append=append, fsync=fsync)

    def _copy_paths(self) -> list[str]:
        """Where copies may be. Only the last of a cache's folders is written to."""
        cache = self.connection.cache
        assert cache is not None
        return [os.path.join(folder, cache.hash_name(self.path)) for folder in cache.storage]

    def _local_copy(self, version: Status, *, insists: bool) -> LocalPath:
        paths = self._copy_paths()
        if path := next((path for path in paths if _is_current(path, version)), None):
            return LocalPath(self.name, path)
        download = Download(self.name, self._uncached.start_transfer, 0, version)

        def copy(sink: Sink) -> None:
            buffer = memoryview(bytearray(CHUNK_BYTES))
            while count := download.readinto(buffer):
                sink.write(bytes(buffer[:count]))

        with closing(download):
            LocalPath(paths[-1]).replace_contents(copy, fsync=False)
        _note_version(paths[-1], download.version)
        has_grown = version.is_growing and download.version.is_larger_than(version)
        if insists and not has_grown and download.version.differs_from(version):
            raise file_changed(self.name, version, download.version)
        return LocalPath(self.name, paths[-1])

    def _open_in_cache(self) -> Any:
        """For caches of blocks, and of inflated files, which only fsspec can fill."""
        cache, path, version = self.connection.cache, self._copy_paths()[-1], self.status()
        assert cache is not None
        if (noted := _noted_version(path)) is None or noted.differs_from(version):
            self.ask(lambda _: cache.pop_from_cache(self.path))
            with suppress(FileNotFoundError):
                os.remove(path)
            _note_version(path, version)
        return self.ask(lambda _: cache.open(self.path, "rb"))

    @contextmanager
    def _read_through_cache(self, offset: int) -> Iterator[Readable]:
        with closing(self._open_in_cache()) as file:
            yield Cursor(file, offset)


class CachedWebAddress(CachedUrl, WebAddress):
    pass


def _note_version(path: str, version: Status) -> None:
    LocalPath(f"{path}.version").write_bytes(json.dumps(asdict(version)).encode(), fsync=False)


def _noted_version(path: str) -> Status | None:
    try:
        with open(f"{path}.version", "rb") as note:
            return Status(**json.load(note))
    except (FileNotFoundError, TypeError, ValueError):
        return None


def _is_current(path: str, version: Status) -> bool:
    try:
        copy = os.stat(path)
    except FileNotFoundError:
        return False
    if version.size not in (None, copy.st_size):
        return False
    if (noted := _noted_version(path)) is not None:
        return not noted.differs_from(version)
    # fsspec made this copy, and all that it left is the time.
    return version.modified is not None and version.modified < copy.st_mtime
