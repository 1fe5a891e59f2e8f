"""The one way to publish a set: write parts, and then `commit` a list of the finished ones.

A part is some shards under hidden names. Nobody need know how many there will be, and one that is
not in the list, such as a retried task's, is cleared. The writers differ in how the list is made:

- A lone writer calls `begin_set`, and commits its one part.
- Separate processes leave a receipt for each part, and `commit_receipts` collects those.
- An engine's tasks return their parts to its driver: see `_engines/writing.py`.
"""

import errno
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

from typedrecord._errors import SchemaError, printable
from typedrecord._sets import shard_names as naming
from typedrecord._sets.journal import Journal, Rename, Sizes, is_stored, read_journal, remove_all
from typedrecord._sets.manifest import MANIFEST_HEADER, Count, Manifest, parse_document
from typedrecord._sets.staging import WHOLE_SET, NewSet, Part, Staging
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location

_PART_OWNER = "part-"


def begin_set(staging: Staging, *, early: bool = False) -> None:
    """Take the lock, and clear what an earlier writer left. Raises as `check_way_is_clear` does.

    With `early`, a first set with a ``{}`` pattern shows each shard as soon as it is full.
    """
    new_set, names = staging.new_set, staging.new_set.names
    with _taking_over(staging) as (present, _):
        old = check_way_is_clear(new_set, present)
    if early and not (old or names.need_total or names.manifest in present):
        staging.early_beside = present
    # Without a lock these files may be a live writer's, and kept ones may be our very input.
    # Either kind waits until this set is published.
    if staging.lock.is_held and new_set.hidden.kept not in present:
        remove_all(new_set.folder, new_set.hidden.leftovers(present, WHOLE_SET))


def check_way_is_clear(new_set: NewSet, present: Sizes) -> set[str]:
    """Return the older set's shards. Raises OSError if the new one could not take their place."""
    new_set.folder.child(new_set.names.manifest).check_name()
    new_set.refuse_unrelated(old := new_set.old_shards(present))
    return old


@contextmanager
def _taking_over(staging: Staging) -> Iterator[tuple[Sizes, Journal | None]]:
    """Take the lock, and finish any transaction that was stopped.

    Gives a listing of the folder, and this set's journal if there was one. Raises OSError if the
    set or a part of it is still being written.
    """
    new_set, hidden = staging.new_set, staging.new_set.hidden
    staging.lock.acquire()  # First, so that a second writer of this set is refused at once.
    side_lock = new_set.lock(".typedrecord.lock")
    try:
        if new_set.side_files:  # The writers of the folder's other sets may change the same ones.
            side_lock.acquire(wait=True)
        present, resumed = new_set.listing(), None
        for name in present:
            owner = hidden.owner_of(name) or WHOLE_SET
            if owner != WHOLE_SET and name == hidden.lock(owner):
                (lock := new_set.lock(name)).acquire()
                lock.release()
        for name in list(filter(naming.is_journal_name, present)):
            is_ours, place = name == hidden.journal, new_set.folder.child(name)
            journal = read_journal(place) if is_ours or new_set.side_files else None
            if journal is not None and (is_ours or journal.side_files):
                journal.carry_out(place, present, fsync=new_set.fsync)
                present, resumed = new_set.listing(), journal if is_ours else resumed
        yield present, resumed
    finally:
        side_lock.release()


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
    # 1. Finish an earlier transaction, which may be an attempt at this very commit.
    with _taking_over(staging) as (present, _):
        if (
            any(entry.name not in present for entry in written)
            and all(is_stored(entry.name, entry.size, present) for entry in entries)
            and folder.child(names.manifest).contents() == manifest.to_json()
        ):
            hidden = new_set.hidden.leftovers(entry.name for entry in written)
            remove_all(folder, (name for name in hidden if name in present))
            return list(manifest.shards)
        # 2. Store every other new file under a hidden name. The older set is still untouched.
        journal = _prepare(staging, tuple(written), manifest, present, run)
        present |= {rename.staged: rename.size for rename in journal.renames()}
        new_set.sync()
        # 3. Store the journal. This is the commit, so the files are no longer ours to discard.
        place = folder.child(new_set.hidden.journal)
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


def _prepare(
    staging: Staging, written: Part, manifest: Manifest, present: Sizes, run: str | None
) -> Journal:
    """After the commit there is no way back, so a rename that is bound to fail raises here."""
    new_set, names, folder = staging.new_set, staging.new_set.names, staging.new_set.folder
    new_set.check_stored(written, present)
    old = check_way_is_clear(new_set, present)
    for name in manifest.shards:
        if name not in present:
            folder.child(name).check_name()
        elif name not in old and new_set.is_in_another_set(name, present):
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
        *new_set.following_shards(names, present, len(written)),
        *(name for name, data in others.items() if data is None),
        *new_set.hidden.leftovers(present),
    } - {entry.name for entry in written}
    removals |= _outdated_indexes(removals | {rename.final for rename in shards}, present)
    return Journal(
        shards,
        [staged(name, data) for name, data in others.items() if data is not None],
        sorted(removals - manifest.shards.keys()),
        staged(names.manifest, manifest.to_json()),
        run,
    )


def _outdated_indexes(leaving: Collection[str], present: Collection[str]) -> set[str]:
    """The indexes of the files that are replaced or removed.

    ``a.idx`` stays if it may be another file's, as it is that of MXNet's ``a.rec``.
    """
    found = {index for name in leaving for index in naming.index_names(name) if index in present}
    staying = (n for n in present if n not in leaving and not n.endswith(naming.INDEX_SUFFIXES))
    stems = {os.path.splitext(name)[0] for name in staying} if found else set()
    return {
        index
        for index in found
        if (stem := os.path.splitext(index)[0]) in leaving or stem not in stems
    }


@dataclass(frozen=True)
class PartLabel:
    """Which part of which set a writer writes."""

    index: Count
    count: Count
    pattern: str
    compression: str
    run: str | None = None
    finished_ns: Count = 0

    def __post_init__(self) -> None:
        if self.index >= self.count:
            raise ValueError(f"there is no part {self.index} of {self.count}")

    @property
    def owner(self) -> str:
        return f"{_PART_OWNER}{self.index}"


@dataclass(eq=False)
class _Receipt(Manifest):
    part: PartLabel = field(kw_only=True)


def begin_part(staging: Staging) -> None:
    """Take the part's lock, and clear what an earlier writer of it left.

    Raises OSError if another writer is at work, or a set with another suffix is in the way.
    """
    new_set, folder, hidden = staging.new_set, staging.new_set.folder, staging.new_set.hidden
    # Each side takes its own lock and then looks for the other's, so one of them always sees.
    staging.lock.acquire()
    new_set.lock(hidden.lock(WHOLE_SET)).refuse_if_held()
    present = new_set.listing(with_sizes=False)
    leftovers = set(hidden.leftovers(present, staging.owner))
    if hidden.journal in present and (journal := read_journal(folder.child(hidden.journal))):
        # An earlier run of this part may by now be in a published set.
        leftovers -= {rename.staged for rename in journal.shards}
        new_set.refuse_unrelated(rename.final for rename in journal.shards)
    else:
        new_set.refuse_unrelated(new_set.old_shards(present))
    # Receipts first, so that none outlives the shards that it lists.
    receipts = set(filter(naming.is_receipt_name, leftovers))
    remove_all(folder, sorted(receipts))
    remove_all(folder, sorted(leftovers - receipts))


def leave_receipt(staging: Staging, label: PartLabel, part: Part) -> None:
    new_set = staging.new_set
    new_set.check_stored(part, new_set.listing(staging.prefix))
    new_set.sync()
    document = Manifest(list(part), new_set.schema, True, True).to_document()
    document["part"] = asdict(replace(label, finished_ns=time.time_ns()))
    staging.staged = []  # The receipt may be stored whatever is raised.
    place = new_set.folder.child(f"{staging.prefix}.json")
    place.write_bytes(json.dumps(document).encode(), fsync=new_set.fsync)


def commit_receipts(pattern: Location, run: str | None) -> None:
    """Raises as `commit_parts` does."""
    if not pattern.parent().is_folder():
        raise _no_parts(pattern, run, [])
    new_set = NewSet(pattern)
    with Staging(new_set) as staging, _taking_over(staging) as (present, resumed):
        names = [n for n in present if (new_set.hidden.owner_of(n) or "").startswith(_PART_OWNER)]
        if resumed and not names and run in (None, resumed.run):
            return
        places = [new_set.folder.child(name) for name in names if naming.is_receipt_name(name)]
        receipts = _whole_run(pattern, run, list(filter(None, map_files(_read_receipt, places))))
        new_set.schema = receipts[0].schema
        commit(staging, (tuple(receipt.entries) for receipt in receipts), run=run)


def _read_receipt(place: Location) -> _Receipt | None:
    if (text := place.contents()) is None:
        return None
    problem = "the receipt of a part cannot be read: {}. Write that part again"
    return parse_document(_Receipt, text, place.name, problem, MANIFEST_HEADER)


def _whole_run(pattern: Location, run: str | None, receipts: list[_Receipt]) -> list[_Receipt]:
    """The run's receipts in order. Raises unless every part has one, and they all agree."""
    of_run = sorted((r for r in receipts if r.part.run == run), key=lambda r: r.part.finished_ns)
    if not of_run:
        raise _no_parts(pattern, run, receipts)
    # An earlier attempt may have left parts of another count.
    count = of_run[-1].part.count
    found = {receipt.part.index: receipt for receipt in of_run if receipt.part.count == count}
    if lacking := count - len(found):
        missing = [index for index in range(min(count, len(found) + 11)) if index not in found]
        raise FileNotFoundError(
            errno.ENOENT,
            f"{lacking:,} of {count:,} parts{_of_run(run)} {'is' if lacking == 1 else 'are'} "
            f"missing or unfinished, so nothing is published. Write part {naming.listed(missing)}, "
            "and commit again",
            pattern.name,
        )
    for index, receipt in sorted(found.items()):
        if receipt.schema != found[0].schema:
            raise SchemaError(
                f"part {index} was written with another schema than part 0, so nothing is "
                "published: write the parts again with one schema",
                path=pattern.name,
            )
        if receipt.part.pattern != pattern.base_name:
            raise ValueError(
                f"part {index} was written with the pattern {receipt.part.pattern!r}, and not "
                f"{pattern.base_name!r}"
            )
        if receipt.part.compression != found[0].part.compression:
            raise ValueError(
                f"part {index} of {pattern.name!r} has the compression "
                f"{receipt.part.compression!r}, and part 0 has {found[0].part.compression!r}"
            )
    return [found[index] for index in range(count)]


def _no_parts(pattern: Location, run: str | None, receipts: list[_Receipt]) -> FileNotFoundError:
    problem = f"No finished part{_of_run(run)} is waiting to be published"
    if runs := sorted({receipt.part.run for receipt in receipts}, key=repr):
        problem += f". There are parts of run={naming.listed(runs)}"
    return FileNotFoundError(errno.ENOENT, problem, pattern.name)


def _of_run(run: str | None) -> str:
    return "" if run is None else f" of the run {run!r}"
