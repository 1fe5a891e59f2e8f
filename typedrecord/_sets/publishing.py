"""The one way to publish a set: write parts, and then `commit` a list of the finished ones.

A part is some shards under hidden names. Nobody need know how many there will be, and one that is
not in the list, such as a retried task's, is cleared. The writers differ in how the list is made:

- A lone writer calls `begin_set`, and commits its one part.
- Separate processes leave a receipt for each part, and `receipts.py` collects those.
- An engine's tasks return their parts to its driver: see `_engines/writing.py`.
"""

from __future__ import annotations

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from typedrecord._errors import printable
from typedrecord._sets import replaced
from typedrecord._sets.journal import Journal, Rename, Sizes, is_stored, read_journal, remove_all
from typedrecord._sets.manifest import Manifest, ShardEntry, contents_of
from typedrecord._sets.shard_names import is_journal_name
from typedrecord._sets.staging import WHOLE_SET, NewSet, Part, Staging


def begin_set(staging: Staging, *, early: bool = False) -> None:
    """Take the lock, and clear what an earlier writer left. Raises as `check_way_is_clear` does.

    With `early`, a first set with a ``{}`` pattern shows each shard as soon as it is full.
    """
    new_set, names = staging.new_set, staging.new_set.names
    with _holding_side_files(staging):
        present, _ = take_over(staging)
    old = check_way_is_clear(new_set, present)
    if early and not (old or names.need_total or names.manifest in present):
        staging.early_beside = present
    # Without a lock these files may be a live writer's, and kept ones may be our very input.
    # Either kind waits until this set is published.
    if staging.lock is not None and staging.lock.is_held and new_set.hidden.kept not in present:
        remove_all(new_set.folder, new_set.hidden.leftovers(present, WHOLE_SET))


def check_way_is_clear(new_set: NewSet, present: Sizes) -> set[str]:
    """Return the older set's shards. Raises OSError if the new one could not take their place."""
    new_set.file(new_set.names.manifest).check_name()
    old = replaced.old_shards(new_set.folder, new_set.names, present)
    if not new_set.recompress:
        replaced.refuse_other_compression(new_set.folder, new_set.names, old)
    return old


def take_over(staging: Staging) -> tuple[Sizes, Journal | None]:
    """Take the lock, and finish any transaction that was stopped.

    Returns a listing of the folder, and this set's journal if there was one. Raises OSError if the
    set or a part of it is still being written.
    """
    new_set, hidden = staging.new_set, staging.new_set.hidden
    staging.take_lock()
    present, resumed = new_set.listing(), None
    for name in present:
        owner = hidden.owner_of(name) or WHOLE_SET
        if owner != WHOLE_SET and name == hidden.lock(owner) and (lock := new_set.lock(name)):
            lock.acquire()
            lock.release()
    for name in list(filter(is_journal_name, present)):
        is_ours, place = name == hidden.journal, new_set.folder.child(name)
        journal = read_journal(place) if is_ours or new_set.side_files else None
        if journal is not None and (is_ours or journal.side_files):
            journal.carry_out(place, present, fsync=new_set.fsync)
            present, resumed = new_set.listing(), journal if is_ours else resumed
    return present, resumed


def commit(
    staging: Staging, parts: Iterable[Part], *, run: str | None = None, keep_empty: bool = False
) -> list[str]:
    """Make the parts, in order, take the place of the older set, and return the shards' names.

    If it raises, or its answer is lost, it can be called again with the same parts. `staging` is
    that of the whole set. Unless `keep_empty`, a shard with no records is left out.
    """
    new_set, names, folder = staging.new_set, staging.new_set.names, staging.new_set.folder
    if not (written := [entry for part in parts for entry in part]):
        raise ValueError("a set has at least one shard: write a part with no records")
    if not keep_empty:
        written = [entry for entry in written if entry.records] or written[:1]
    entries = [replace(e, name=names.shard(n, len(written))) for n, e in enumerate(written)]
    manifest = Manifest(entries, new_set.schema, schema_verified=True, ordered=True)
    with _holding_side_files(staging):
        # 1. Finish an earlier transaction, which may be an attempt at this very commit.
        present, _ = take_over(staging)
        if any(e.name not in present for e in written) and _is_in_place(new_set, manifest, present):
            hidden = new_set.hidden.leftovers(entry.name for entry in written)
            remove_all(folder, (name for name in hidden if name in present))
            return list(manifest.shards)
        # 2. Store every other new file under a hidden name. The older set is still untouched.
        journal = _prepare(staging, written, manifest, present, run)
        present |= {rename.staged: rename.size for rename in journal.renames()}
        new_set.sync()
        # 3. Store the journal. This is the commit, so the files are no longer ours to discard.
        place = new_set.file(new_set.hidden.journal)
        staged, staging.staged = staging.staged, []
        try:
            place.write_bytes(journal.to_json(), fsync=new_set.fsync)
        except BaseException:
            # A store can still carry out a request that seemed to fail, but a disk cannot.
            with suppress(OSError):
                if folder.has_locks and place.base_name not in new_set.listing():
                    staging.staged = staged
            raise
        # 4. Rename and remove, which any later writer would do for us.
        try:
            journal.carry_out(place, present, fsync=new_set.fsync)
        except BaseException as error:
            note = (
                "The new set is stored, and typedrecord's readers give it. Some of its files still "
                "have hidden names: for other tools, finish with "
                f"typedrecord.commit_parts({new_set.pattern.name!r})"
            )
            error.add_note(printable(note))
            raise
    return list(manifest.shards)


def _is_in_place(new_set: NewSet, manifest: Manifest, present: Sizes) -> bool:
    is_whole = all(is_stored(entry.name, entry.size, present) for entry in manifest.entries)
    return is_whole and contents_of(new_set.file(new_set.names.manifest)) == manifest.to_json()


def _prepare(
    staging: Staging, written: list[ShardEntry], manifest: Manifest, present: Sizes, run: str | None
) -> Journal:
    """After the commit there is no way back, so a rename that is bound to fail raises here."""
    new_set, names, folder = staging.new_set, staging.new_set.names, staging.new_set.folder
    new_set.check_stored(written, present)
    old = check_way_is_clear(new_set, present)
    for name in manifest.shards:
        if name not in present:
            folder.child(name).check_name()
        elif name not in old and replaced.is_in_another_set(folder, names, name, present):
            problem = f"A shard of {names.pattern!r} would replace one of another set"
            raise FileExistsError(errno.EEXIST, problem, folder.child(name).name)

    def staged(name: str, data: bytes) -> Rename:
        staging.store(place := staging.stage(), data)
        return Rename(place.base_name, name, len(data))

    shards = [
        Rename(hidden.name, final.name, final.size)
        for hidden, final in zip(written, manifest.entries, strict=True)
        if hidden.name != final.name
    ]
    others = new_set.side_files(folder, manifest) if new_set.side_files else {}
    removals = {
        *old,
        *replaced.following_shards(folder, names, present, len(written)),
        *(name for name, data in others.items() if data is None),
        *new_set.hidden.leftovers(present),
    } - {entry.name for entry in written}
    removals |= replaced.outdated_indexes(removals | {rename.final for rename in shards}, present)
    return Journal(
        shards,
        [staged(name, data) for name, data in others.items() if data is not None],
        sorted(removals - manifest.shards.keys()),
        staged(names.manifest, manifest.to_json()),
        run,
    )


@contextmanager
def _holding_side_files(staging: Staging) -> Iterator[None]:
    """Wait for the writers of the folder's other sets, which may change the same side files."""
    lock = staging.new_set.lock(".typedrecord.lock") if staging.new_set.side_files else None
    try:
        if lock is not None:
            staging.take_lock()  # First, so that a second writer of this set is refused at once.
            lock.acquire(wait=True)
        yield
    finally:
        if lock is not None:
            lock.release()
