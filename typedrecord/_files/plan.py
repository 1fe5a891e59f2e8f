"""Which bytes a reader covers, and the runs that one pass over them gives."""

from __future__ import annotations

import copy
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from typedrecord._files.decoding import Runs
from typedrecord._files.fault_policy import Report
from typedrecord._files.hopping import boundary_before, check_rest, stored_compression
from typedrecord._files.index_files import read_index
from typedrecord._files.parts import Part, divide, scan_part
from typedrecord._files.scan import Events, ScanOptions
from typedrecord._options import index_and_count
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Shard, Sources, pin, replacements
from typedrecord._storage.concurrent import FILES_AT_ONCE, map_at_once
from typedrecord._storage.listings import RemoteFolders
from typedrecord._wire.frames import OVERHEAD_BYTES
from typedrecord._wire.scanner import Damage, FrameRun


def parse_shard(shard: Any) -> tuple[int, int]:
    return (0, 1) if shard is None else index_and_count("shard", shard)


@dataclass(frozen=True)
class Plan:
    sources: Sources
    options: ScanOptions
    shard: tuple[int, int] = (0, 1)
    schema_check: SchemaCheck | None = field(default=None, kw_only=True)

    def check_schema(self) -> None:
        """Raises SchemaError now, as each pass does before its first record."""
        if self.schema_check is not None:
            self.schema_check.run(self.sources)

    def parts(self) -> list[Part]:
        return divide(self.sources.shards, *self.shard)

    def _pinned_parts(self) -> tuple[list[Part], RemoteFolders]:
        """The parts as they are now, and the listings that say so."""
        parts = self.parts()
        if self.sources.is_pinned:
            return parts, self.sources.folders
        shards = pin([part.shard for part in parts], folders := RemoteFolders())
        return [replace(p, shard=shard) for p, shard in zip(parts, shards, strict=True)], folders

    def events(self) -> Events:
        """Every run and fault, those that manifests reveal included."""
        plan = replace(self, sources=(sources := self.sources.renewed()))
        plan.check_schema()
        for fault in sources.faults:
            yield Damage(copy.copy(fault))  # Each pass raises its own.
        yield from plan._scan_parts()
        yield from map(
            Damage, replacements(filter(sources.may_be_swapped, plan._shards_not_held()))
        )

    def _scan_parts(self) -> Events:
        for part in self._pinned_parts()[0]:
            yield from scan_part(part, self.options)

    def _shards_not_held(self) -> list[Shard]:
        """Those whose digest a pass does not check, so that they could be of a later set."""
        return [part.shard for part in self.parts() if not part.is_held_to_digest]

    def runs(self, report: Report) -> Runs:
        with closing(self.events()) as events:
            for event in events:
                if isinstance(event, Damage):
                    report(event.error)
                else:
                    yield event

    def count(self) -> int:
        """How many records there are, by the cheapest means; payloads are mostly left unread.

        Raises CorruptRecordError for the faults that it does meet, unless `options.recover`.
        """
        if self.options.recover:
            return sum(len(event) for event in self.events() if isinstance(event, FrameRun))
        for fault in self.sources.faults:
            raise copy.copy(fault)
        parts, folders = self._pinned_parts()
        count = partial(self.count_part, folders=folders)
        if any(part.file.is_remote for part in parts):
            return sum(map_at_once(count, parts, FILES_AT_ONCE))
        return sum(map(count, parts))

    def count_part(self, part: Part, folders: RemoteFolders) -> int:
        if (listed := listed_count(part, folders)) is not None:
            return listed
        file, limit = part.file, self.options.max_record_bytes
        size = _whole_size(part)
        if part.shard.entry is None and size and stored_compression(file, size) == "none":
            return check_rest(file, boundary_before(file, size, size, limit), limit)
        count = 0
        for event in scan_part(part, replace(self.options, check_payloads=False)):
            if isinstance(event, Damage):
                raise event.error
            count += len(event or ())
        return count


def listed_count(part: Part, folders: RemoteFolders) -> int | None:
    """The part's number of records, if metadata or an index gives it without reading them."""
    if (selection := part.shard.selection) is not None:
        return len(selection.part(part.index, part.count).records)
    entry, size = part.shard.entry, _whole_size(part)
    if entry is not None:
        if size is None or entry.size != size:
            return None
        # Only compression can fit so many records in so few bytes.
        is_dense = entry.records * OVERHEAD_BYTES > size or (size > 0 and not entry.records)
        is_possible = not is_dense or stored_compression(part.file, size) != "none"
        return entry.records if is_possible else None
    if not size or stored_compression(part.file, size) != "none":
        return None
    bounds = read_index(part.file, size, beside=folders.beside(part.file))
    return None if bounds is None else len(bounds) - 1


def _whole_size(part: Part) -> int | None:
    with part.shard.blaming_replacement():
        return part.file.size() if part.count == 1 and part.shard.location else None
