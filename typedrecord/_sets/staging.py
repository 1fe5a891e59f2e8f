"""A set that is about to be written, the older one in its way, and each writer's hidden files."""

import errno
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Self

from typedrecord._errors import CorruptRecordError
from typedrecord._sets import shard_names as naming
from typedrecord._sets.journal import Sizes, is_stored, remove_all
from typedrecord._sets.manifest import Manifest, ShardEntry
from typedrecord._sets.shard_names import HiddenNames, ShardNames, manifest_names
from typedrecord._storage.locations import Location
from typedrecord._storage.system import LockFile
from typedrecord._wire.frames.compression import split_suffix

WHOLE_SET = "set"
"""The owner, in the sense of `HiddenNames`, that writes or publishes all of a set."""

Part = tuple[ShardEntry, ...]
"""The shards that one writer has finished, in order, under the names that they have so far."""

SideFiles = Callable[[Location, Manifest], Mapping[str, bytes | None]]
"""Given the folder and the new manifest, the other files to publish, in order. None removes one.

Sets in one folder may share such files. While the function runs they are up to date, and on a
local disk no other writer changes them before the transaction is over.
"""


@dataclass
class NewSet:
    """It pickles, for an engine to give to each task.

    Raises ValueError unless the pattern ends in a file name, with any placeholder in that.
    """

    pattern: Location
    schema: dict[str, Any] | None = None
    """For the manifest to name. It must have made or checked every payload."""
    fsync: bool = True
    side_files: SideFiles | None = None
    recompress: bool = False
    """Whether to replace a set that has another compression suffix, and not refuse."""

    def __post_init__(self) -> None:
        name, self.folder = self.pattern.name, self.pattern.parent()
        self.names = ShardNames(self.pattern.base_name)
        if self.pattern.ends_in_slash or self.pattern.is_folder():
            raise ValueError(f"{name!r} is a folder: add a name for the shards to start with")
        if self.names.need_total and naming.has_placeholder(self.folder.name):
            raise ValueError(f"the placeholder in {name!r} must be in the file's own name")
        self.hidden = HiddenNames(self.names.manifest)
        # The new files take their mode and group from the older set.
        self.folder = self.folder.as_private_as(self.old_shards)

    def lock(self, name: str) -> LockFile:
        return self.folder.child(name).lock(self.pattern.name)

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

    def old_shards(self, present: Collection[str]) -> set[str]:
        """Those of the set that has the same manifest name, whatever their compression suffix."""
        start, manifest = self.names.start, self.names.manifest
        alike = {n for n in present if n.startswith(start) and manifest in manifest_names(n)}
        listed = self._listed_in(manifest) if alike or manifest in present else ()
        old = {n for n in listed if n in present and manifest in manifest_names(n)}
        if self.names.need_total:
            sets = {name: naming.counted_set(name) for name in alike}
            return old | {n for n, found in sets.items() if found and found.manifest == manifest}
        for suffix in {split_suffix(name)[1] for name in alike}:
            spelled = ShardNames(self.names.stem + suffix)
            first = 0 if spelled.shard(0) in alike else 1  # Some people number their files from 1.
            old.update(self.following_shards(spelled, present, first))
        return old

    def following_shards(self, names: ShardNames, present: Collection[str], first: int) -> set[str]:
        """The files that continue a ``{}`` pattern's numbering from `first`, with no gap.

        No others count as its shards, since ``data-{}`` also fits somebody's ``data-2024``.
        """
        numbered = () if names.need_total else map(names.shard, count(first))
        unbroken = takewhile(present.__contains__, numbered)
        return {name for name in unbroken if not self.is_in_another_set(name, present)}

    def is_in_another_set(self, shard: str, present: Collection[str]) -> bool:
        others = (m for m in manifest_names(shard) if m != self.names.manifest and m in present)
        return any(shard in self._listed_in(other) for other in others)

    def _listed_in(self, manifest: str) -> Collection[str]:
        with suppress(CorruptRecordError):
            if (text := self.folder.child(manifest).contents()) is not None:
                return Manifest.from_json(text, manifest).shards
        return ()

    def refuse_unrelated(self, old: Iterable[str]) -> None:
        """Raises FileExistsError if the older set has another name, but the same manifest."""
        for name in sorted(old):
            counted = naming.counted_set(name)
            if bool(counted and counted.manifest == self.names.manifest) != self.names.need_total:
                difference, more = "an N for the placeholder", ""
            elif split_suffix(name)[1] != self.names.suffix and not self.recompress:
                difference = "its compression suffix"
                more = ". To change its compression in place, use `typedrecord convert`"
            else:
                continue
            raise FileExistsError(
                errno.EEXIST,
                f"A set that differs from {self.names.pattern!r} only in {difference} is there, "
                "and the two would share one manifest. Use another name or folder, or delete that "
                f"set first{more}",
                self.folder.child(name).name,
            )


class Staging:
    """One writer's hidden files, and the lock that makes its owner's names its own.

    As a context manager, it discards the files after an exception, and always unlocks.
    """

    def __init__(self, new_set: NewSet, owner: str = WHOLE_SET) -> None:
        self.new_set, self.owner = new_set, owner
        self.lock = new_set.lock(new_set.hidden.lock(owner))
        self.prefix = f"{new_set.hidden.start}{owner}.{secrets.token_hex(6)}"
        """What the names of this writer's files start with."""
        self.staged: list[str] = []
        """The files that `discard` removes."""
        self.early_beside: Sizes | None = None
        """The folder's files at the start, if shards are to be shown as soon as they are full."""
        self._numbers = count()

    def unlock(self) -> None:
        self.lock.release()

    def stage(self) -> Location:
        """A new hidden name."""
        self.staged.append(name := f"{self.prefix}.{next(self._numbers)}")
        return self.new_set.folder.child(name)

    def store(self, place: Location, data: bytes) -> None:
        place.open_direct(fsync=self.new_set.fsync).fill(lambda sink: sink.write(data))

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
            self.store(self.new_set.folder.child(self.new_set.hidden.kept), b"")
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
