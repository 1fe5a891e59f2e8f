"""Some or all of one file's records: how files are divided, and the one scan of what results."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Self

import numpy as np

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.indexes import (
    boundary_before,
    count_frames,
    index_shard,
    read_index,
    stored_compression,
)
from typedrecord._files.partitions import completed_run
from typedrecord._files.scan import Events, ScanOptions, count_records, scan_input
from typedrecord._sets.shards import Shard
from typedrecord._storage.locations import Status, file_changed
from typedrecord._wire.frames.compression import CompressedFileError
from typedrecord._wire.frames.frame import OVERHEAD_BYTES, RecordDigest, footers
from typedrecord._wire.frames.scanner import Damage, FrameRun

# An index, and how many there are.
Place = tuple[int, int]

_END = sys.maxsize
_ALL = range(_END)


@dataclass(frozen=True)
class Span:
    """A shard's records whose numbers are in `records`, and whose frames start in `offsets`.

    It pickles, so any process can scan it. Only a plain file is divided by offsets.
    """

    shard: Shard
    records: range = _ALL
    offsets: range = _ALL
    first_record: int | None = None
    """The number of the record at the first offset, if an index has shown that one starts there."""
    version: Status | None = None
    """What the file must still be, if its spans would otherwise overlap or leave a gap."""

    @classmethod
    def whole(cls, shard: Shard) -> Self:
        return cls(shard, _ALL if shard.selection is None else shard.selection.records)

    def narrowed(self, start: int, stop: int | None = None) -> Self:
        """Its records from `start` to `stop`. It must not be divided by offsets."""
        return replace(self, records=self.records[start:stop])

    @property
    def is_held_to_digest(self) -> bool:
        """Whether scanning it would show that another file has taken the shard's place."""
        reaches_end = self.records.stop >= self._total and self.offsets.stop == _END
        return self.shard.entry is not None and reaches_end

    @property
    def _total(self) -> int:
        """How many records the whole file is listed with, if it is."""
        selection, entry = self.shard.selection, self.shard.entry
        return selection.total if selection else entry.records if entry else _END

    @property
    def declared_count(self) -> int | None:
        """Its number of records by its metadata, with no look at the file."""
        if self._total == _END or self.offsets != _ALL:
            return None
        return len(range(self._total)[self.records.start : self.records.stop : self.records.step])

    def listed_count(self) -> int | None:
        """Its number of records, if metadata or an index gives that without reading them."""
        if self.records.stop != _END:
            return len(self.records)
        file, entry = self.shard.file, self.shard.entry
        if (size := self._whole_size()) is None:
            return None
        if entry is None:
            if not size or stored_compression(file, size) != "none":
                return None
            bounds = read_index(self.shard, size)
            return None if bounds is None else len(bounds) - 1
        # Only compression can fit so many records in so few bytes.
        is_dense = entry.records * OVERHEAD_BYTES > size or (size > 0 and not entry.records)
        if entry.size != size or (is_dense and stored_compression(file, size) == "none"):
            return None
        return entry.records

    def count(self, options: ScanOptions) -> int:
        """By the cheapest means. Raises CorruptRecordError for the faults that those meet."""
        if (listed := self.listed_count()) is not None:
            return listed
        file, size = self.shard.file, self._whole_size()
        if self.shard.entry is None and size and stored_compression(file, size) == "none":
            return count_frames(file, size, options.max_record_bytes)
        return count_records(self.scan(replace(options, check_payloads=False)))

    def _whole_size(self) -> int | None:
        is_whole = self.records == self.offsets == _ALL
        return self.shard.file.size() if is_whole and self.shard.location else None

    def scan(self, options: ScanOptions) -> Events:
        """Its runs and faults. The first fault may be only that a writer has replaced the set.

        The file is compared once it is open, and again when it has been read, since a digest shows
        a new set only after a shard's records, and only a store pins a version.
        """
        shard, is_sound = self.shard, True
        with shard.blaming_replacement(), closing(self._scan(options)) as events:
            first = list(islice(events, 1))
            error = (None if shard.file.is_remote else shard.replacement()) or self._change()
            for event in () if error else chain(first, events):
                if is_sound and isinstance(event, Damage):
                    is_sound = False
                    event = Damage(cause) if (cause := shard.replacement()) else event
                yield event
            if error := error or self._change():
                yield Damage((shard.replacement() if is_sound else None) or error)

    def _change(self) -> CorruptRecordError | None:
        file = self.shard.file
        if self.version is None or not (now := file.status()).differs_from(self.version):
            return None
        cause = (
            "the file has changed since it was divided among readers, so their shares may overlap "
            "or leave a gap: wait for its writer, and read it again"
        )
        return type(file_changed(file.name, self.version, now))(cause, path=file.name)

    def _scan(self, options: ScanOptions) -> Events:
        """Scan from a frame at or before the span, and stop once past it.

        1. The frames before it are hopped over, if the file is plain. Their checksums are still
           tallied, since a manifest's digest covers the whole file.
        2. Each run is trimmed. A fault counts if it touches the span, or bars the way to it.
        3. A scan that gets to the end with no fault holds the file to what is listed of it.
        """
        file, selection, offsets = self.shard.file, self.shard.selection, self.offsets
        if not self.records and not (selection and selection.total == 0):
            return
        # Indexing has held the file to its manifest already.
        entry = self.shard.entry if self.first_record is None else None
        if entry and not entry.size:  # Listed as empty, whatever its name promises.
            options = replace(options, compression="none")
        size = file.size() if entry else None
        # A longer file is known to be wrong at once. A shorter one first gives its good records.
        fault = entry.mismatch(file.name, size) if entry and size and size > entry.size else None
        if fault:
            yield Damage(fault)
            if not options.recover:
                return

        offset, seen, tally = self._start(options)
        with closing(scan_input(file, options, offset, seen)) as events:
            for event in events:
                if event is None:
                    yield None
                elif isinstance(event, Damage):
                    fault, at = event.error, event.error.offset
                    if at is not None and at >= offsets.stop:
                        return
                    if at is None or not options.recover or at + (event.size or 1) > offsets.start:
                        yield event
                else:
                    if entry:
                        tally.add(footers(event.payloads))
                    seen = event.records.stop
                    run, is_past = self._trimmed(event)
                    if run:
                        features = self.shard.folder_features
                        yield completed_run(run, [features] * len(run)) if features else run
                    if is_past:
                        return

        if fault:
            return
        if entry:
            fault = entry.mismatch(file.name, size, tally.records, tally.digest)
        if selection and not fault:
            fault = selection.mismatch(file.name, seen)
        counted = self.records.stop if self.records.stop < _END else self.records.start
        if seen < counted and self.records.step == 1 and not fault:
            cause = "the file holds fewer records than when they were counted"
            fault = TruncatedFileError(cause, path=file.name)
        if fault:
            yield Damage(fault)

    def _start(self, options: ScanOptions) -> tuple[int, int, RecordDigest]:
        """The offset and number of the frame to scan from, and the tally of those before it."""
        if self.first_record is not None:
            return self.offsets.start, self.first_record, RecordDigest()
        file, offset, record = self.shard.file, self.offsets.start, self.records.start
        if not offset and not (record and self.records.step == 1 and options.may_be_plain):
            return 0, 0, RecordDigest()
        size, limit = file.size() or 0, options.max_record_bytes
        offset, tally = boundary_before(file, size, limit, offset or _END, record or _END)
        return offset, tally.records, tally

    def _trimmed(self, run: FrameRun) -> tuple[FrameRun, bool]:
        """What the span has of a run, and whether the rest of the file is of no concern to it."""
        if self.offsets != _ALL:
            low, high = run.offsets().searchsorted([self.offsets.start, self.offsets.stop]).tolist()
            return run.select(slice(low, high)), high < len(run)
        if self.records == _ALL:
            return run, False
        wanted, first = self.records, run.records.start
        low = max(wanted.start - first, (wanted.start - first) % wanted.step)
        rows = slice(low, max(wanted.stop - first, 0), wanted.step)
        return run.select(rows), wanted.stop <= run.records.stop and wanted.stop < self._total


def scan_spans(spans: Sequence[Span], options: ScanOptions) -> Events:
    for span in spans:
        yield from span.scan(options)


def share_of(shards: Sequence[Shard], reader: Place) -> tuple[list[Shard], Place]:
    """One reader's files, and its place among those who share them.

    It has whole files to itself if there are enough to go round, and else shares one.
    """
    index, count = reader
    if len(shards) >= count:
        return list(shards[index::count]), (0, 1)
    turn, number = divmod(index, len(shards))
    return [shards[number]], (turn, len(range(number, count, len(shards))))


def part_of(shard: Shard, options: ScanOptions, reader: Place, worker: Place = (0, 1)) -> Span:
    """The span of one of the readers that share a file, or of one of that reader's workers.

    Each works out its own, and they need not have the same number of workers. Saved loader states
    rely on which records each gets.
    """
    index, count = reader[0] * worker[1] + worker[0], reader[1] * worker[1]
    whole = Span.whole(shard)
    if count == 1:
        return whole
    if shard.selection is not None:
        return whole.narrowed(*(len(whole.records) * edge // count for edge in (index, index + 1)))
    with shard.blaming_replacement():
        size = shard.file.size() if shard.location else None
        if not size or not options.may_be_plain or stored_compression(shard.file, size) != "none":
            # Each reads all of the file, and they take its records in turn.
            return Span(shard, range(reader[0] + reader[1] * worker[0], _END, count))
    start, stop = ((shard.pinned_size or size) * edge // count for edge in (index, index + 1))
    offsets = range(start, stop if index + 1 < count else _END)
    return Span(shard, offsets=offsets, version=Status(size) if shard.pinned_size is None else None)


def split(shard: Shard, options: ScanOptions, span_bytes: int) -> list[Span]:
    """Spans of about that size. The headers are walked once, here, and not by each reader.

    A file that is compressed or faulty stays whole, and scanning it reports any fault in its place.
    """
    with shard.blaming_replacement():
        version = shard.file.status()
        size = version.size or 0
        if size <= span_bytes or not options.may_be_plain:
            return [Span.whole(shard)]
        shard = replace(shard, file=shard.file.pinned(version))
        try:
            bounds, _ = index_shard(shard, size, options.max_record_bytes)
        except (CompressedFileError, CorruptRecordError):
            return [Span.whole(shard)]
    count = min(-(-size // span_bytes), len(bounds) - 1)
    cuts = np.unique(bounds.searchsorted(np.linspace(bounds[0], bounds[-1], count + 1))).tolist()
    return [
        Span(shard, _ALL, range(bounds[first], bounds[stop]), shard.first_record + first, version)
        for first, stop in pairwise(cuts)
    ]
