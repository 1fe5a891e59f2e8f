"""Reading one file, or a part of it, and holding it to its manifest."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from typedrecord._errors import CorruptRecordError
from typedrecord._files.hopping import Boundary, boundary_before, stored_compression
from typedrecord._files.scan import Events, ScanOptions, scan_input, scan_plain
from typedrecord._files.selections import keep_selected
from typedrecord._sets.manifest import ShardEntry
from typedrecord._sets.shards import Selection, Shard
from typedrecord._storage.locations import Input
from typedrecord._wire.frames import Tally, footers
from typedrecord._wire.scanner import Damage, FrameRun


@dataclass(frozen=True)
class Part:
    """Part `index` of `count` of a shard. Together the parts hold each record once."""

    shard: Shard
    index: int = 0
    count: int = 1

    @property
    def file(self) -> Input:
        return self.shard.file

    @property
    def is_held_to_digest(self) -> bool:
        """Whether reading it would show that another file has taken the shard's place."""
        selection = self.shard.selection
        reaches_end = selection is None or selection.records.stop == selection.total
        return self.shard.entry is not None and self.count == 1 and reaches_end


def divide(shards: Sequence[Shard], index: int, count: int) -> list[Part]:
    """One reader's share: whole files if there are enough to go round, else a part of one."""
    if len(shards) >= count:
        return [Part(shard) for shard in shards[index::count]]
    part, number = divmod(index, len(shards))
    return [Part(shards[number], part, len(range(number, count, len(shards))))]


def scan_part(part: Part, options: ScanOptions) -> Events:
    return blaming_replacement(part.shard, _scan_part(part, options))


def blaming_replacement(shard: Shard, events: Events) -> Events:
    """The same events, unless the first fault is only that a writer has overtaken the reader."""
    is_first_fault = True
    with shard.blaming_replacement(), closing(events):
        for event in events:
            if isinstance(event, Damage) and is_first_fault:
                is_first_fault = False
                yield Damage(error) if (error := shard.replacement()) else event
            else:
                yield event


def _scan_part(part: Part, options: ScanOptions) -> Events:
    """A plain file is divided by bytes. Any other is read whole, and its records dealt out."""
    file, entry, selection = part.file, part.shard.entry, part.shard.selection
    if selection is not None:
        yield from _scan_selection(file, selection.part(part.index, part.count), options, entry)
        return
    if part.count == 1:
        yield from scan_file(file, options, entry)
        return
    size = file.size() if part.shard.location else None
    may_be_plain = options.compression in ("auto", "none")
    if not size or not may_be_plain or stored_compression(file, size) != "none":
        yield from _deal(scan_file(file, options, entry), part)
        return
    divided = part.shard.pinned_size or size
    start, stop = (divided * edge // part.count for edge in (part.index, part.index + 1))
    is_last = part.index + 1 == part.count
    yield from scan_range(file, options, start, None if is_last else stop, entry)
    if part.shard.pinned_size is None and file.size() != size:
        cause = (
            "the file changed its size while readers were dividing it, so their shares may "
            "overlap or leave a gap: wait for its writer, or read it without shard="
        )
        yield Damage(CorruptRecordError(cause, path=file.name))


def scan_file(file: Input, options: ScanOptions, entry: ShardEntry | None = None) -> Events:
    if entry is not None and not entry.size:  # Listed as empty, whatever its name promises.
        options = replace(options, compression="none")
    with closing(scan_input(file, options)) as events:
        yield from events if entry is None else _verify(events, file, entry, Tally(), options)


def _scan_selection(
    file: Input, selection: Selection, options: ScanOptions, entry: ShardEntry | None
) -> Events:
    """The records before the selected ones are hopped over, unless the file is compressed."""
    wanted = selection.records
    if not wanted and selection.total:
        return
    first = Boundary(0, Tally())
    if wanted.start:
        size = file.size() or 0
        first = boundary_before(file, size, size, options.max_record_bytes, wanted.start + 1)
    if not first.offset:
        yield from keep_selected(scan_file(file, options, entry), file.name, selection, 0)
        return
    record = first.tally.records
    with file.open(first.offset) as stream:
        events = scan_plain(stream, file.name, options, offset=first.offset, record=record)
        if entry is not None:
            events = _verify(events, file, entry, first.tally, options)
        yield from keep_selected(events, file.name, selection, record)


def scan_range(
    file: Input, options: ScanOptions, start: int, stop: int | None, entry: ShardEntry | None = None
) -> Events:
    """The frames of a plain, seekable file that start at or after `start` and before `stop`."""
    first = boundary_before(file, file.size() or 0, start, options.max_record_bytes)
    with file.open(first.offset) as stream:
        events = scan_plain(
            stream, file.name, options, offset=first.offset, record=first.tally.records
        )
        if entry is not None:
            events = _verify(events, file, entry, first.tally, options)
        for event in events:
            if isinstance(event, FrameRun):
                offsets = event.offsets()
                low = int(np.searchsorted(offsets, start))
                high = len(event) if stop is None else int(np.searchsorted(offsets, stop))
                if low < high:
                    yield event.select(slice(low, high))
                if high < len(event):
                    return
            elif event is None or event.error.offset is None:
                yield event
            elif stop is not None and event.error.offset >= stop:
                return
            elif not options.recover or event.error.offset + event.size > start:
                yield event


def _deal(events: Events, part: Part) -> Events:
    with closing(events):
        for event in events:
            if isinstance(event, FrameRun):
                first = (part.index - event.records.start) % part.count
                if first < len(event):
                    yield event.select(slice(first, None, part.count))
            else:
                yield event


def _verify(
    events: Events, file: Input, entry: ShardEntry, tally: Tally, options: ScanOptions
) -> Events:
    size = file.size()
    # A longer file is known to be wrong at once. A shorter one first gives its good records.
    fault = entry.mismatch(file.name, size) if size is not None and size > entry.size else None
    if fault is not None:
        yield Damage(fault)
        if not options.recover:
            return
    is_reported = fault is not None
    for event in events:
        if isinstance(event, FrameRun):
            tally.add(footers(event.payloads))
        is_reported |= isinstance(event, Damage)
        yield event
    if not is_reported and (fault := entry.tally_mismatch(file.name, size, tally)):
        yield Damage(fault)
