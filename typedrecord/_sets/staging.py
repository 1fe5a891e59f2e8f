"""A set that is about to be written, and the hidden files that each of its writers makes."""

from __future__ import annotations

import errno
import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self

from typedrecord._sets.journal import Sizes, is_stored, remove_all
from typedrecord._sets.manifest import Manifest, ShardEntry
from typedrecord._sets.replaced import old_shards
from typedrecord._sets.shard_names import HiddenNames, ShardNames, has_placeholder
from typedrecord._storage.locations import Location
from typedrecord._storage.locks import LockFile

WHOLE_SET = "set"
"""The owner, in the sense of `HiddenNames`, that writes or publishes all of a set."""

Part = tuple[ShardEntry, ...]
"""The shards that one writer has finished, in order, under the names that they have so far."""

SideFiles = Callable[[Location, Manifest], Mapping[str, bytes | None]]
"""Given the folder and the new manifest, the other files to publish, in order. None removes one.

Sets in one folder may share such files. While the function runs they are up to date, and on a
local disk no other writer changes them before the transaction is over.
"""


def shard_names(pattern: Location) -> ShardNames:
    """Raises ValueError unless the pattern ends in a file name, with any placeholder in that."""
    names = ShardNames(pattern.base_name)
    if pattern.name.endswith(("/", os.sep)) or pattern.is_folder():
        raise ValueError(f"{pattern.name!r} is a folder: add a name for the shards to start with")
    if names.need_total and has_placeholder(pattern.parent().name):
        raise ValueError(f"the placeholder in {pattern.name!r} must be in the file's own name")
    return names


@dataclass
class NewSet:
    """It pickles, for an engine to give to each task. Raises as `shard_names` does."""

    pattern: Location
    schema: dict[str, Any] | None = None
    """For the manifest to name. It must have made or checked every payload."""
    fsync: bool = True
    side_files: SideFiles | None = None
    recompress: bool = False
    """Whether to replace a set that has another compression suffix, and not refuse."""

    def __post_init__(self) -> None:
        self.folder = self.pattern.parent()
        self.names = shard_names(self.pattern)
        self.hidden = HiddenNames(self.names.manifest)
        # The new files take their mode and group from the older set.
        self._access_model = self.folder.most_private(partial(old_shards, self.folder, self.names))

    def file(self, name: str) -> Location:
        return self.folder.child(name).with_access_of(self._access_model)

    def lock(self, name: str) -> LockFile | None:
        """None on a remote store, which has no locks."""
        return self.file(name).lock(self.pattern.name)

    def sync(self) -> None:
        if self.fsync:
            self.folder.sync_folder()

    def listing(self, prefix: str = "", *, with_sizes: bool = True) -> Sizes:
        prefixes = [prefix]
        if self.folder.lists_by_prefix and not prefix:
            # The manifest of any set that could have one of our names starts like ours.
            prefixes = [".", "_" + re.split("[0-9]", self.names.start)[0], self.names.start]
        sizes: Sizes = {}
        with suppress(FileNotFoundError):  # On an object store, a folder begins with a file.
            for start in prefixes:
                sizes |= {name: found.size for name, found in self.folder.listing(start).items()}
        # A disk is asked for each size in turn, and the folder may hold many other sets.
        ours = self.hidden.start, self.names.start
        for name, size in sizes.items() if with_sizes else ():
            if size is None and name.startswith(ours):
                with suppress(OSError):
                    sizes[name] = self.folder.child(name).size()
        return sizes

    def check_stored(self, shards: Iterable[ShardEntry], present: Sizes) -> None:
        for entry in shards:
            if not is_stored(entry.name, entry.size, present):
                raise FileNotFoundError(
                    errno.ENOENT,
                    "A finished shard has disappeared or changed, perhaps because another writer "
                    "of this name finished first, so nothing is published",
                    self.folder.child(entry.name).name,
                )


class Staging:
    """One writer's hidden files, and the lock that makes its owner's names its own.

    As a context manager, it discards the files after an exception, and always unlocks.
    """

    def __init__(self, new_set: NewSet, owner: str = WHOLE_SET) -> None:
        self.new_set = new_set
        self.owner = owner
        self.lock = new_set.lock(new_set.hidden.lock(owner))
        self.prefix = new_set.hidden.name(owner, secrets.token_hex(6))
        """What the names of this writer's files start with."""
        self.staged: list[str] = []
        """The files that `discard` removes."""
        self.early_beside: Sizes | None = None
        """The folder's files at the start, if shards are to be shown as soon as they are full."""
        self._numbers = count()

    def take_lock(self) -> None:
        """Raises OSError if another writer holds it."""
        if self.lock is not None:
            self.lock.acquire()

    def unlock(self) -> None:
        if self.lock is not None:
            self.lock.release()

    def stage(self) -> Location:
        """A new hidden name."""
        self.staged.append(name := f"{self.prefix}.{next(self._numbers)}")
        return self.new_set.file(name)

    def store(self, place: Location, data: bytes) -> None:
        sink = place.open_direct(fsync=self.new_set.fsync)
        try:
            sink.write(data)
            sink.seal()  # And no more: the folder is synced once, for all of its new files.
        except BaseException:
            sink.discard()
            raise

    def show_early(self, index: int, staged: str) -> str:
        """Give a full shard of a first set its final name, and return the name that it has."""
        new_set, folder = self.new_set, self.new_set.folder
        if self.early_beside is None or (name := new_set.names.shard(index)) in self.early_beside:
            self.early_beside = None
            return staged
        if index == 0:
            self.store(folder.child(new_set.hidden.unfinished), b"")
            new_set.sync()
        folder.child(staged).move_to(folder.child(name))
        self.staged.remove(staged)
        new_set.sync()
        return name

    def keep(self) -> str:
        """Leave the files for the user to rescue, and say where they are."""
        if self.staged and self.owner == WHOLE_SET:
            self.store(self.new_set.file(self.new_set.hidden.kept), b"")
        return ", ".join(self.new_set.folder.child(name).name for name in self.staged)

    def discard(self) -> None:
        """Raises nothing, since the next writer clears what stays."""
        staged, self.staged = self.staged, []
        with suppress(Exception):
            remove_all(self.new_set.folder, staged)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if kind is not None:
                self.discard()
        finally:
            self.unlock()
