"""A set that several processes write, a part each, and that is then published as one."""

from __future__ import annotations

import errno
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from typedrecord._errors import SchemaError
from typedrecord._sets.documents import count_in, member, parse_document
from typedrecord._sets.journal import read_journal, remove_all
from typedrecord._sets.manifest import Manifest
from typedrecord._sets.publishing import Publication
from typedrecord._sets.replaced import old_shards, refuse_other_compression
from typedrecord._sets.shard_names import is_receipt_name
from typedrecord._sets.staging import WHOLE_SET, Staging
from typedrecord._storage.concurrent import map_files
from typedrecord._storage.locations import Location

_OWNER = "part-"


@dataclass(frozen=True)
class PartLabel:
    """Which part of which set a writer writes."""

    index: int
    count: int
    run: str | None
    pattern: str
    compression: str


@dataclass(frozen=True)
class _Receipt:
    """What a part's writer stores last, to say that the part is finished."""

    label: PartLabel
    finished_ns: int
    written: Manifest

    def to_json(self) -> bytes:
        part = {**vars(self.label), "finished_ns": self.finished_ns}
        return json.dumps({**self.written.to_document(), "part": part}).encode()

    @classmethod
    def from_document(cls, document: Any) -> _Receipt:
        part = member(document, "part", dict)
        label = PartLabel(
            count_in(part, "index"),
            count_in(part, "count"),
            None if part.get("run") is None else member(part, "run", str),
            member(part, "pattern", str),
            member(part, "compression", str),
        )
        if label.index >= label.count:
            raise ValueError(f"there is no part {label.index} of {label.count}")
        return cls(label, count_in(part, "finished_ns"), Manifest.from_document(document))


class PartStaging(Staging):
    """The staging of one part. Its `commit` publishes nothing, and leaves a receipt."""

    def __init__(self, pattern: Location, label: PartLabel, *, fsync: bool) -> None:
        super().__init__(pattern, f"{_OWNER}{label.index}", fsync=fsync)
        self._label = label

    def begin(self) -> None:
        # Each side takes its own lock and then looks for the other's, so one of them always sees.
        self._take_lock()
        if whole_set := self._lock_file(self._hidden.lock(WHOLE_SET)):
            whole_set.refuse_if_held()
        present = self._names_present()
        leftovers = set(self._leftovers(present, self._owner))
        place = self.folder.child(self._hidden.journal)
        if place.base_name in present and (journal := read_journal(place)):
            # An earlier run of this part may by now be in a published set.
            leftovers -= {rename.staged for rename in journal.shards}
            old = {rename.final for rename in journal.shards}
        else:
            old = old_shards(self.folder, self.names, present)
        refuse_other_compression(self.folder, self.names, old)
        # Receipts first, so that none outlives the shards that it lists.
        receipts = set(filter(is_receipt_name, leftovers))
        remove_all(self.folder, sorted(receipts))
        remove_all(self.folder, sorted(leftovers - receipts))

    def commit(self, written: Manifest) -> None:
        self._check_stored(written, self._listing(self._hidden.name(self._owner, self._token)))
        if self._fsync:
            self.folder.sync_folder()
        receipt = _Receipt(self._label, time.time_ns(), written)
        self._staged = []  # The receipt may be stored whatever is raised.
        place = self._new_file(self._hidden.name(self._owner, f"{self._token}.json"))
        place.write_bytes(receipt.to_json(), fsync=self._fsync)


def publish_parts(pattern: Location, run: str | None) -> None:
    """Raises as `commit_parts` does."""
    if not pattern.parent().is_folder():
        raise _no_parts(pattern, run, [])
    publication = Publication(pattern, fsync=True)
    try:
        present = publication.take_over()
        owner_of = publication.names.hidden.owner_of
        names = [name for name in present if (owner_of(name) or "").startswith(_OWNER)]
        places = [publication.folder.child(name) for name in names if is_receipt_name(name)]
        receipts = [receipt for receipt in map_files(_read_receipt, places) if receipt]
        if publication.resumed and not names and run in (None, publication.resumed.run):
            return
        publication.publish(_joined(_each_part(pattern, run, receipts), pattern), present, run)
    except BaseException:
        publication.discard()  # Of its own files only: the parts stay, for another attempt.
        raise
    finally:
        publication.unlock()


def _read_receipt(place: Location) -> _Receipt | None:
    text = place.read_sidecar(place.base_name)
    problem = "the receipt of a part cannot be read: {}. Write that part again"
    return (
        None if text is None else parse_document(text, _Receipt.from_document, place.name, problem)
    )


def _each_part(pattern: Location, run: str | None, receipts: list[_Receipt]) -> list[_Receipt]:
    """The run's receipts in order. Raises FileNotFoundError unless every part has one."""
    of_run = sorted((r for r in receipts if r.label.run == run), key=lambda r: r.finished_ns)
    if not of_run:
        raise _no_parts(pattern, run, receipts)
    # An earlier attempt may have left parts of another count.
    count = of_run[-1].label.count
    found = {receipt.label.index: receipt for receipt in of_run if receipt.label.count == count}
    if len(found) < count:
        missing = [index for index in range(min(count, len(found) + 10)) if index not in found]
        raise FileNotFoundError(
            errno.ENOENT,
            f"{count - len(found):,} of {count:,} parts{_of_run(run)} "
            f"{'is' if count - len(found) == 1 else 'are'} missing or unfinished, so nothing is "
            f"published. Write part {_listed(missing, count - len(found))}, and commit again",
            pattern.name,
        )
    return [found[index] for index in range(count)]


def _no_parts(pattern: Location, run: str | None, receipts: list[_Receipt]) -> FileNotFoundError:
    problem = f"No finished part{_of_run(run)} is waiting to be published"
    if runs := sorted({repr(receipt.label.run) for receipt in receipts}):
        problem += f". There are parts of run={_listed(runs, len(runs))}"
    return FileNotFoundError(errno.ENOENT, problem, pattern.name)


def _of_run(run: str | None) -> str:
    return "" if run is None else f" of the run {run!r}"


def _listed(items: Iterable[object], total: int) -> str:
    shown = list(map(str, items))[:10]
    return ", ".join(shown) + (" and more" if total > len(shown) else "")


def _joined(receipts: list[_Receipt], pattern: Location) -> Manifest:
    first = receipts[0]
    for receipt in receipts:
        label = receipt.label
        if receipt.written.schema != first.written.schema:
            raise SchemaError(
                f"part {label.index} was written with another schema than part 0, so nothing is "
                "published: write the parts again with one schema",
                path=pattern.name,
            )
        if label.pattern != pattern.base_name:
            raise ValueError(
                f"part {label.index} was written with the pattern {label.pattern!r}, and not "
                f"{pattern.base_name!r}"
            )
        if label.compression != first.label.compression:
            raise ValueError(
                f"part {label.index} of {pattern.name!r} has the compression "
                f"{label.compression!r}, and part 0 has {first.label.compression!r}"
            )
    entries = [entry for receipt in receipts for entry in receipt.written.shards.values()]
    # A part with no records leaves no empty shard, but a set has at least one shard.
    filled = [entry for entry in entries if entry.records]
    return Manifest(filled or entries[:1], first.written.schema, ordered=True)
