"""File systems in memory that follow the rules of clients whose services tests cannot reach."""

import math
import posixpath
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem


class _File(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.on_fetch()
        data = self.fs.objects[self.path][start:end][: self.fs.longest_range]
        self.fs.counts["fetched"] += len(data)
        return data

    def _initiate_upload(self):
        self._parts = []

    def _upload_chunk(self, final=False):
        self._parts.append(self.buffer.getvalue())
        if final:
            self.fs.store(self.path, b"".join(self._parts))


class Blobs(AbstractFileSystem):
    """As adlfs: listings are cached, forgetting a path spares its parent, no version is pinned."""

    longest_range = None

    @classmethod
    def install(cls, *also_called):
        """A new, empty store. `also_called` are protocols that it claims and is not opened by."""
        scheme = f"standin{uuid.uuid4().hex}"
        kind = type(cls.__name__, (cls,), {"protocol": (scheme, *also_called)})
        kind.objects, kind.tags, kind.counts = {}, {}, Counter()
        kind.url = f"{scheme}://box"
        fsspec.register_implementation(scheme, kind)
        return kind()

    def on_fetch(self):
        pass

    def store(self, path, data):
        self.counts["commits"] += 1
        self.objects[path], self.tags[path] = data, uuid.uuid4().hex

    def _entry(self, path):
        if path in self.objects:
            size = len(self.objects[path])
            return {"name": path, "type": "file", "size": size, "etag": self.tags[path]}
        if path == "box" or any(name.startswith(f"{path}/") for name in list(self.objects)):
            return {"name": path, "type": "directory", "size": None}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True):
        if path not in self.dircache:
            self.counts["listings"] += 1
            below = (
                n.removeprefix(f"{path}/") for n in list(self.objects) if n.startswith(f"{path}/")
            )
            names = {name.partition("/")[0] for name in below}
            self.dircache[path] = [self._entry(f"{path}/{name}") for name in names]
        return self.dircache[path]

    def info(self, path):
        cached = self._ls_from_cache(path)
        if cached is None:
            return self._entry(path)
        folder = {"name": path, "type": "directory", "size": None}
        return next((entry for entry in cached if entry["name"] == path), folder)

    def invalidate_cache(self, path=None):
        if path is None:
            self.dircache.clear()
        self.dircache.pop(path, None)

    def _open(self, path, mode="rb", **options):
        return _File(self, path, mode)

    def cp_file(self, source, target):
        self.store(target, self.objects[source])

    def rm_file(self, path):
        del self.objects[path]


class SlowCopies(Blobs):
    """As Azure: a copy leaves an empty target at first, and fails if its source goes."""

    def __init__(self):
        super().__init__()
        self._pending = {}

    def cp_file(self, source, target):
        self.store(target, b"")
        self._pending[target] = source, iter(range(2))

    def info(self, path):
        if path in self._pending and next(self._pending[path][1], None) is None:
            self.store(path, self.objects.get(self._pending.pop(path)[0], b""))
        return super().info(path)


class Hdfs(Blobs):
    """As webhdfs: a rename onto an existing name does nothing, and says nothing."""

    def mv(self, source, target):
        if target not in self.objects:
            self.store(target, self.objects.pop(source))


class Smb(Hdfs):
    def mv(self, source, target):
        if target in self.objects:
            raise FileExistsError(target)
        super().mv(source, target)


class Hub(Blobs):
    """As huggingface_hub: `info` lists the parent, and forgetting a path drops its ancestors."""

    def info(self, path, refresh=False):
        if refresh:
            self.counts["looks"] += 1
            return self._entry(path)
        for entry in self.ls(posixpath.dirname(path)):
            if entry["name"] == path:
                return entry
        raise FileNotFoundError(path)

    def invalidate_cache(self, path=None):
        super().invalidate_cache(path)
        if path:
            self.invalidate_cache(posixpath.dirname(path))


class GetOnly(Blobs):
    """As gcsfs, for a reader that may not list: an absent name is an OSError with no number."""

    def ls(self, path, detail=True):
        raise OSError(f"Forbidden: b/{path}\nThe caller may not do this.")

    def info(self, path):
        return self._entry(path) if path in self.objects else self.ls(path)


class HubError(OSError):
    def __init__(self, status):
        super().__init__("refused")
        self.response = SimpleNamespace(status_code=status, headers={})


class CommittingHub(Hub):
    """Each change is a commit. Two at once get a 412, and those past `quota` a 429."""

    quota = math.inf
    _committing = threading.Lock()

    @contextmanager
    def _commit(self):
        if not self._committing.acquire(blocking=False):
            self.counts["conflicts"] += 1
            raise HubError(412)
        try:
            if self.quota < 1:
                raise HubError(429)
            self.quota -= 1
            time.sleep(0.001)
            yield
        finally:
            self._committing.release()

    def store(self, path, data):
        with self._commit():
            super().store(path, data)

    def rm_file(self, path):
        with self._commit():
            self.objects.pop(path, None)
