"""One writer's hidden files in the folder of a set, and the lock that makes them its own."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from itertools import count

from typedrecord._sets.journal import is_stored, remove_all
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.replaced import old_shards
from typedrecord._sets.shard_names import ShardNames, has_placeholder
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import Location
from typedrecord._storage.locks import LockFile
from typedrecord._storage.system import copy_access

WHOLE_SET = "set"
"""The owner, in the sense of `HiddenNames`, that writes or publishes all of a set."""

Sizes = dict[str, int | None]
"""A folder's files, each with its size if that is known."""


def shard_names(pattern: Location) -> ShardNames:
    """Raises ValueError unless the pattern ends in a file name, with any placeholder in that."""
    names = ShardNames(pattern.base_name)
    if pattern.name.endswith(("/", os.sep)) or pattern.is_folder():
        raise ValueError(f"{pattern.name!r} is a folder: add a name for the shards to start with")
    if names.need_total and has_placeholder(pattern.parent().name):
        raise ValueError(f"the placeholder in {pattern.name!r} must be in the file's own name")
    return names


def most_private_shard(pattern: Location) -> Location | None:
    """The shard of the older set that a new set's files take their mode and group from."""
    folder, modes = pattern.parent(), {}
    if not isinstance(folder, LocalPath) or not folder.is_folder():
        return None
    for name in old_shards(folder, ShardNames(pattern.base_name), set(folder.file_names())):
        with suppress(FileNotFoundError):
            mode = os.stat(folder.child(name).path).st_mode
            modes[name] = mode & stat.S_IRWXO, mode & stat.S_IRWXG, name
    return folder.child(min(modes, key=modes.__getitem__)) if modes else None


class Staging(ABC):
    """It is used in the order `begin`, `stage` for each file, and `commit` or `discard`.

    `unlock` must follow, however that ends.
    """

    def __init__(self, pattern: Location, owner: str, *, fsync: bool) -> None:
        self.name = pattern.name
        self.folder = pattern.parent()
        self.names = shard_names(pattern)
        self._hidden = self.names.hidden
        self._owner = owner
        self._fsync = fsync
        self._lock = self._lock_file(self._hidden.lock(owner))
        self._access_model = most_private_shard(pattern)
        self._token = secrets.token_hex(6)
        self._numbers = count()
        self._staged: list[str] = []

    @abstractmethod
    def begin(self) -> None:
        """Take the lock, and clear what an earlier writer left.

        Raises OSError if another writer is at work, or a set with another suffix is in the way.
        """

    @abstractmethod
    def commit(self, written: Manifest) -> None:
        """Finish. `written` lists the shards in order, under the names that they have now."""

    def shard_is_stored(self, index: int, staged: str) -> str:
        """Take note of a finished shard, and return the name that it has from now on."""
        return staged

    def stage(self) -> Location:
        """A new hidden name, whose file `discard` removes."""
        name = self._hidden.name(self._owner, f"{self._token}.{next(self._numbers)}")
        self._staged.append(name)
        return self._new_file(name)

    def _new_file(self, name: str) -> Location:
        return self.folder.child(name).with_access_of(self._access_model)

    def discard(self) -> None:
        """Raises nothing, since the next writer clears what stays."""
        staged, self._staged = self._staged, []
        with suppress(Exception):
            remove_all(self.folder, staged)

    def keep(self) -> str:
        """Leave the staged files for the user to rescue, and say where they are."""
        return ", ".join(self.folder.child(name).name for name in self._staged)

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _take_lock(self) -> None:
        if self._lock is not None:
            os.makedirs(self.folder.path, exist_ok=True)
            self._lock.acquire()
            if self._access_model:
                copy_access(self._access_model.path, self._lock.path)

    def _lock_file(self, name: str) -> LockFile | None:
        """None on a remote store, which has no locks."""
        is_local = isinstance(self.folder, LocalPath)
        return LockFile(self.folder.child(name).path, self.name) if is_local else None

    def _names_present(self) -> set[str]:
        try:
            return set(self.folder.file_names())
        except FileNotFoundError:
            return set()

    def _listing(self, prefix: str = "") -> Sizes:
        try:
            if self.folder.is_remote:
                return {name: found.size for name, found in self.folder.listing(prefix).items()}
            sizes: Sizes = dict.fromkeys(self.folder.file_names(prefix))
        except FileNotFoundError:  # On an object store, a folder begins with its first file.
            return {}
        # A disk is asked for each size in turn, and the folder may hold many other sets.
        starts = self._hidden.start, self.names.start
        for name in [name for name in sizes if name.startswith(starts)]:
            with suppress(OSError):
                sizes[name] = self.folder.child(name).size()
        return sizes

    def _store(self, place: Location, data: bytes) -> None:
        sink = place.open_direct(fsync=self._fsync)
        try:
            sink.write(data)
            sink.seal()
        except BaseException:
            sink.discard()
            raise

    def _check_stored(self, written: Manifest, present: Sizes) -> None:
        for entry in written.shards.values():
            if not is_stored(entry.name, entry.size, present):
                raise FileNotFoundError(
                    errno.ENOENT,
                    "A finished shard has disappeared or changed, perhaps because another writer "
                    "of this name finished first, so nothing is published",
                    self.folder.child(entry.name).name,
                )

    def _leftovers(self, present: Iterable[str], owner: str | None = None) -> list[str]:
        """The hidden files of one owner, or of all, except locks: only a holder may remove one."""
        owners = ((name, self._hidden.owner_of(name)) for name in present)
        return [
            name
            for name, found in owners
            if found is not None and owner in (None, found) and name != self._hidden.lock(found)
        ]
