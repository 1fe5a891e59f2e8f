"""Makes a new set of shards take the place of an older one, as one transaction."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from typedrecord._errors import printable
from typedrecord._sets.journal import Journal, Rename, read_journal, remove_all
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.replaced import (
    following_shards,
    is_in_another_set,
    old_shards,
    outdated_indexes,
    refuse_other_compression,
)
from typedrecord._sets.shard_names import is_journal_name
from typedrecord._sets.staging import WHOLE_SET, Sizes, Staging
from typedrecord._storage.locations import Location
from typedrecord._storage.system import refuse_reserved_name

Companions = Callable[[Location, Manifest], Mapping[str, bytes | None]]
"""Given the folder and the new manifest, the other files to publish, in order. None removes one.

Sets in one folder may share such files. While the function runs they are up to date, and on a
local disk no other writer changes them before the transaction is over.
"""

_COMPANIONS_LOCK = ".typedrecord.lock"


class Publication(Staging):
    """The staging of a whole set, which `commit` publishes.

    Args:
        early: whether a first set with a ``{}`` pattern shows each shard as soon as it is written.
        recompress: whether to replace a set that has another compression suffix, and not refuse.
    """

    def __init__(
        self,
        pattern: Location,
        *,
        fsync: bool,
        companions: Companions | None = None,
        early: bool = False,
        recompress: bool = False,
    ) -> None:
        super().__init__(pattern, WHOLE_SET, fsync=fsync)
        self._companions = companions
        self._is_early = early and not self.names.need_total
        self._recompress = recompress
        self._kept = self._hidden.name(WHOLE_SET, "kept")
        self._found_at_start: Sizes = {}
        self.resumed: Journal | None = None
        """The transaction of an earlier writer, if this one had to finish it."""

    def begin(self) -> None:
        with self._holding_companions():
            present = self.take_over()
        self._check_name(self.names.manifest)
        old = self.check_compression(present)
        self._is_early &= not old and self.names.manifest not in present
        self._found_at_start = present if self._is_early else {}
        # Without a lock these files may be a live writer's, and kept ones may be our very input.
        # Either kind waits until this set is published.
        if self._lock is not None and self._lock.is_held and self._kept not in present:
            remove_all(self.folder, self._leftovers(present, WHOLE_SET))

    def take_over(self) -> Sizes:
        """Take the lock, finish a transaction that was stopped, and list the folder."""
        self._take_lock()
        present = self._listing()
        for name in present:
            owner = self._hidden.owner_of(name) or WHOLE_SET
            is_parts_lock = owner != WHOLE_SET and name == self._hidden.lock(owner)
            if is_parts_lock and (lock := self._lock_file(name)):
                lock.acquire()  # Which raises if that part is still being written.
                lock.release()
        for name in list(filter(is_journal_name, present)):
            is_ours = name == self._hidden.journal
            place = self.folder.child(name)
            journal = read_journal(place) if is_ours or self._companions else None
            if journal is not None and (is_ours or journal.companions):
                journal.carry_out(place, present, fsync=self._fsync)
                self.resumed = journal if is_ours else self.resumed
                present = self._listing()
        return present

    def check_compression(self, present: Sizes | None = None) -> set[str]:
        """Return the older set's shards. Raises FileExistsError if they are not ours to replace."""
        old = old_shards(self.folder, self.names, self._listing() if present is None else present)
        if not self._recompress:
            refuse_other_compression(self.folder, self.names, old)
        return old

    def shard_is_stored(self, index: int, staged: str) -> str:
        name = self.names.shard(index)
        self._is_early &= name not in self._found_at_start
        if not self._is_early:
            return staged
        if index == 0:
            self._store(self.folder.child(self._hidden.unfinished), b"")
            if self._fsync:
                self.folder.sync_folder()
        self.folder.child(staged).move_to(self.folder.child(name))
        self._staged.remove(staged)
        if self._fsync:
            self.folder.sync_folder()
        return name

    def keep(self) -> str:
        if self._staged:
            self._store(self._new_file(self._kept), b"")
        return super().keep()

    def commit(self, written: Manifest) -> None:
        with self._holding_companions():
            self.publish(written, self.take_over())

    def publish(self, written: Manifest, present: Sizes, run: str | None = None) -> None:
        """The transaction itself, given what `take_over` returned."""
        journal = self._prepare(written, present, run)
        present |= {rename.staged: rename.size for rename in journal.renames()}
        place = self._new_file(self._hidden.journal)
        staged, self._staged = self._staged, []  # They may be published whatever is raised.
        try:
            place.write_bytes(journal.to_json(), fsync=self._fsync)
        except BaseException:
            # A store can still carry out a request that seemed to fail, but a disk cannot.
            with suppress(OSError):
                if self._lock is not None and place.base_name not in self._listing():
                    self._staged = staged
            raise
        try:
            journal.carry_out(place, present, fsync=self._fsync)
        except BaseException as error:
            error.add_note(printable(_still_to_finish(self.name)))
            raise

    def final_manifest(self, written: Manifest) -> Manifest:
        total = len(written.shards)
        entries = (
            replace(entry, name=self.names.shard(index, total))
            for index, entry in enumerate(written.shards.values())
        )
        return Manifest(
            entries,
            written.schema,
            schema_verified=written.schema_verified,
            ordered=written.ordered,
        )

    def _prepare(self, written: Manifest, present: Sizes, run: str | None) -> Journal:
        """Store every other new file, and work out what is to be renamed and removed."""
        self._check_stored(written, present)
        manifest = self.final_manifest(written)
        old = self.check_compression(present)
        self._check_targets(manifest, old, present)
        shards = [
            Rename(staged, entry.name, entry.size)
            for staged, entry in zip(written.shards, manifest.shards.values(), strict=True)
            if staged != entry.name
        ]
        others = self._companions(self.folder, manifest) if self._companions else {}
        companions = [self._stage_bytes(n, data) for n, data in others.items() if data is not None]
        removals = {
            *old,
            *following_shards(self.folder, self.names, present, len(manifest.shards)),
            *(name for name, data in others.items() if data is None),
            *self._leftovers(present),
        } - written.shards.keys()
        removals |= outdated_indexes(removals | {rename.final for rename in shards}, present)
        journal = Journal(
            shards,
            companions,
            sorted(removals - manifest.shards.keys()),
            self._stage_bytes(self.names.manifest, manifest.to_json()),
            run,
        )
        if self._fsync:
            self.folder.sync_folder()
        return journal

    def _check_targets(self, manifest: Manifest, old: set[str], present: Sizes) -> None:
        """After the commit there is no way back, so a rename that is bound to fail raises now."""
        for name in (*manifest.shards, self.names.manifest):
            if name not in present:
                self._check_name(name)
            elif name not in old and is_in_another_set(self.folder, self.names, name, present):
                problem = f"A shard of {self.names.pattern!r} would replace one of another set"
                raise FileExistsError(errno.EEXIST, problem, self.folder.child(name).name)

    def _check_name(self, name: str) -> None:
        """Raises OSError if the disk refuses the name, or takes it for a folder's or another's."""
        if self.folder.is_remote:
            return
        place = self.folder.child(name)
        refuse_reserved_name(place.path)
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(place.path).st_mode):
                raise IsADirectoryError(errno.EISDIR, "a folder, not a file name", place.name)
            if name not in self._names_present():
                problem = (
                    "This disk does not tell the name from another file's, which differs in case "
                    "or in how an accent is encoded: spell it as that one, or choose another"
                )
                raise FileExistsError(errno.EEXIST, problem, place.name)

    def _stage_bytes(self, name: str, data: bytes) -> Rename:
        staged = self.stage()
        self._store(staged, data)
        return Rename(staged.base_name, name, len(data))

    @contextmanager
    def _holding_companions(self) -> Iterator[None]:
        lock = self._lock_file(_COMPANIONS_LOCK) if self._companions else None
        if lock is None:
            yield
            return
        self._take_lock()
        try:
            lock.acquire(wait=True)
            yield
        finally:
            lock.release()


def _still_to_finish(pattern: str) -> str:
    return (
        "The new set is stored, and typedrecord's readers give it. Some of its files still have "
        f"hidden names: for other tools, finish with typedrecord.commit_parts({pattern!r})"
    )
