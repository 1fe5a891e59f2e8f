"""Parts that separate processes write. Each leaves a receipt, from which the list is made."""

from __future__ import annotations

import errno
import json
import time
from dataclasses import asdict, dataclass, field, replace

from typedrecord._errors import SchemaError
from typedrecord._sets.journal import read_journal, remove_all
from typedrecord._sets.manifest import MANIFEST_HEADER, Count, Manifest, contents_of, parse_document
from typedrecord._sets.publishing import commit, take_over
from typedrecord._sets.replaced import old_shards, refuse_other_compression
from typedrecord._sets.shard_names import is_receipt_name, listed
from typedrecord._sets.staging import WHOLE_SET, NewSet, Part, Staging
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location

_OWNER = "part-"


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
        return f"{_OWNER}{self.index}"


@dataclass(eq=False)
class _Receipt(Manifest):
    part: PartLabel = field(kw_only=True)


def begin_part(staging: Staging) -> None:
    """Take the part's lock, and clear what an earlier writer of it left.

    Raises OSError if another writer is at work, or a set with another suffix is in the way.
    """
    new_set, folder, hidden = staging.new_set, staging.new_set.folder, staging.new_set.hidden
    # Each side takes its own lock and then looks for the other's, so one of them always sees.
    staging.take_lock()
    if whole_set := new_set.lock(hidden.lock(WHOLE_SET)):
        whole_set.refuse_if_held()
    present = new_set.listing(with_sizes=False)
    leftovers = set(hidden.leftovers(present, staging.owner))
    if hidden.journal in present and (journal := read_journal(folder.child(hidden.journal))):
        # An earlier run of this part may by now be in a published set.
        leftovers -= {rename.staged for rename in journal.shards}
        old = {rename.final for rename in journal.shards}
    else:
        old = old_shards(folder, new_set.names, present)
    refuse_other_compression(folder, new_set.names, old)
    # Receipts first, so that none outlives the shards that it lists.
    receipts = set(filter(is_receipt_name, leftovers))
    remove_all(folder, sorted(receipts))
    remove_all(folder, sorted(leftovers - receipts))


def leave_receipt(staging: Staging, label: PartLabel, part: Part) -> None:
    new_set = staging.new_set
    new_set.check_stored(part, new_set.listing(staging.prefix))
    new_set.sync()
    document = Manifest(list(part), new_set.schema, True, True).to_document()
    document["part"] = asdict(replace(label, finished_ns=time.time_ns()))
    staging.staged = []  # The receipt may be stored whatever is raised.
    place = new_set.file(f"{staging.prefix}.json")
    place.write_bytes(json.dumps(document).encode(), fsync=new_set.fsync)


def commit_receipts(pattern: Location, run: str | None) -> None:
    """Raises as `commit_parts` does."""
    if not pattern.parent().is_folder():
        raise _no_parts(pattern, run, [])
    with Staging(new_set := NewSet(pattern)) as staging:
        present, resumed = take_over(staging)
        names = [n for n in present if (new_set.hidden.owner_of(n) or "").startswith(_OWNER)]
        if resumed and not names and run in (None, resumed.run):
            return
        places = [new_set.folder.child(name) for name in names if is_receipt_name(name)]
        receipts = _whole_run(pattern, run, list(filter(None, map_files(_read_receipt, places))))
        new_set.schema = receipts[0].schema
        commit(staging, (tuple(receipt.entries) for receipt in receipts), run=run)


def _read_receipt(place: Location) -> _Receipt | None:
    if (text := contents_of(place)) is None:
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
            f"missing or unfinished, so nothing is published. Write part {listed(missing)}, and "
            "commit again",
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
        problem += f". There are parts of run={listed(runs)}"
    return FileNotFoundError(errno.ENOENT, problem, pattern.name)


def _of_run(run: str | None) -> str:
    return "" if run is None else f" of the run {run!r}"
