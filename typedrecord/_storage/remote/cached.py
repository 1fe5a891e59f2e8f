"""URLs that start with ``simplecache::`` or another of fsspec's caches.

Those keep a copy by its name alone, and download straight to it, under any process that is reading
it. Ours is named for the file's version too, and appears only when it is whole. Writing, and
reading manifests and indexes, go past the cache.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import AbstractContextManager, suppress

from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import RandomAccess
from typedrecord._storage.remote.url import Url
from typedrecord._storage.remote.web import WebAddress
from typedrecord._wire.compression import Readable


class CachedUrl(Url):
    def open(self, offset: int = 0) -> AbstractContextManager[Readable]:
        return self._local_copy().open(offset)

    def open_random(self) -> RandomAccess:
        return self._local_copy().open_random()

    def _local_copy(self) -> LocalPath:
        status, folders = self.status(), self.connection.cache_folders
        version = next(iter(status.versions.values()), str(status.modified)).strip('"')
        stem = _digest(self.connection.files.unstrip_protocol(self.path))
        name = f"{stem}-{_digest(f'{status.size} {version}')}"
        for folder in folders:
            copy = LocalPath(self.name, os.path.join(folder, name))
            if copy.is_file() and status.size in (None, copy.size()):
                return copy
        # Only the last of a cache's folders is written to.
        chunks, written = self.pinned(status).chunks(0), LocalPath(folders[-1])
        written.child(name).replace_contents(
            lambda sink: [sink.write(chunk) for chunk in chunks], fsync=False
        )
        for other_version in set(written.file_names(stem)) - {name}:
            with suppress(OSError):
                written.child(other_version).remove()
        return copy


class CachedWebAddress(CachedUrl, WebAddress):
    pass


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
