"""Which bytes a reader covers, and the runs that one pass over them gives."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from typedrecord._base.errors import CorruptRecordError
from typedrecord._base.options import index_and_count
from typedrecord._framing.frames import OVERHEAD_BYTES
from typedrecord._framing.scanner import Damage, FrameRun
from typedrecord._index.hopping import boundary_before, check_rest, stored_compression
from typedrecord._index.sidecars import read_index
from typedrecord._manifest.catalog import Catalog
from typedrecord._manifest.schemas import SchemaCheck
from typedrecord._reader.decoding import Runs
from typedrecord._reader.faults import Report
from typedrecord._reader.parts import Part, divide, scan_part
from typedrecord._streams.concurrent import FILES_AT_ONCE, map_at_once
from typedrecord._streams.locations import Location
from typedrecord._streams.scan import Events, ScanOptions
from typedrecord._streams.sources import Sources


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
            self.schema_check.run(Catalog(self.sources), self.sources.files)

    def parts(self) -> list[Part]:
        return divide(self.sources.files, *self.shard)

    def _catalog(self) -> Catalog:
        catalog = Catalog(self.sources)
        catalog.pin([part.file for part in self.parts()])
        return catalog

    def events(self) -> Events:
        """Every run and fault, those that manifests reveal included."""
        catalog = self._catalog()
        if self.schema_check is not None:
            self.schema_check.run(catalog, self.sources.files)
        yield from map(Damage, catalog.faults())
        later_faults = catalog.watch(self.sources.files)
        yield from self._scan_parts(catalog)
        yield from map(Damage, later_faults())

    def _scan_parts(self, catalog: Catalog) -> Events:
        for part in self.parts():
            yield from self._scan_part(part, catalog)

    def _scan_part(self, part: Part, catalog: Catalog) -> Events:
        try:
            entry = catalog.entry_of(part.file)
        except CorruptRecordError as error:
            entry = None
            yield Damage(error)
        yield from scan_part(_pinned(part, catalog), self.options, entry)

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
        catalog = self._catalog()
        for fault in catalog.faults():
            raise fault
        parts = [_pinned(part, catalog) for part in self.parts()]
        if any(part.file.is_remote for part in parts):
            return sum(
                map_at_once(partial(self._count_part, catalog=catalog), parts, FILES_AT_ONCE)
            )
        return sum(self._count_part(part, catalog) for part in parts)

    def _count_part(self, part: Part, catalog: Catalog) -> int:
        if (listed := listed_count(part, catalog)) is not None:
            return listed
        file, limit = part.file, self.options.max_record_bytes
        entry = catalog.entry_of(file)
        size = _whole_size(part)
        if entry is None and size and stored_compression(file, size) == "none":
            return check_rest(file, boundary_before(file, size, size, limit), limit)
        count = 0
        for event in scan_part(part, replace(self.options, check_payloads=False), entry):
            if isinstance(event, Damage):
                raise event.error
            count += len(event or ())
        return count


def listed_count(part: Part, catalog: Catalog) -> int | None:
    """The part's number of records, if metadata or an index gives it without reading them."""
    if (selection := part.file.selection) is not None:
        return len(selection.part(part.index, part.count).records)
    entry, size = catalog.entry_of(part.file), _whole_size(part)
    if entry is not None:
        if size is None or entry.size != size:
            return None
        # Only compression can fit so many records in so few bytes.
        is_dense = entry.records * OVERHEAD_BYTES > size or (size > 0 and not entry.records)
        is_possible = not is_dense or stored_compression(part.file, size) != "none"
        return entry.records if is_possible else None
    if not size or stored_compression(part.file, size) != "none":
        return None
    bounds = read_index(part.file, size, beside=catalog.beside(part.file))
    return None if bounds is None else len(bounds) - 1


def _pinned(part: Part, catalog: Catalog) -> Part:
    return replace(part, file=catalog.pinned(part.file))


def _whole_size(part: Part) -> int | None:
    return part.file.size() if part.count == 1 and isinstance(part.file, Location) else None
