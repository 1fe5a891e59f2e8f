"""Where each record of a set of plain files lies, and fetching payloads by number."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, repeat
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError, DecodeError, E, TruncatedFileError, locate
from typedrecord._files.changes import ChangeCheck, version_of
from typedrecord._files.decoding import Runs
from typedrecord._files.file_pool import FilePool
from typedrecord._files.hopping import Bounds, find_frames, stored_compression
from typedrecord._files.index_files import read_index
from typedrecord._files.scan import ScanOptions, scan_plain
from typedrecord._records.codec import Codec
from typedrecord._sets.schemas import SchemaCheck
from typedrecord._sets.shards import Shard, Sources, map_shards, replacements
from typedrecord._storage.concurrent import FILES_AT_ONCE, map_at_once
from typedrecord._storage.listings import RemoteFolders, Statuses
from typedrecord._storage.ranges import ByteRange, read_ranges
from typedrecord._wire.compression import CompressedFileError, emptied, named_compression
from typedrecord._wire.frames import (
    FOOTER_BYTES,
    OVERHEAD_BYTES,
    declared_length,
    lone_payload,
    whole_frames,
)
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.scanner import CHUNK_BYTES, Damage, FrameRun

T = TypeVar("T")

# Records by their number in the whole dataset.
Positions = NDArray[np.int64]


class RecordTable:
    """Indexes the files when it is made. It pickles, and threads and forks can share it."""

    def __init__(
        self,
        sources: Sources,
        options: ScanOptions,
        max_open_files: int,
        schema_check: SchemaCheck | None = None,
    ) -> None:
        sources = sources.pinned()
        if schema_check is not None:
            schema_check.run(sources)
        for fault in sources.faults:
            raise fault
        self.shards, self.files = sources.shards, sources.files
        self.pool = FilePool(self.files, max_open_files)
        self._options = options
        self.has_remote_files = any(file.is_remote for file in self.files)
        indexed = map_shards(partial(_index_with_check, sources.folders, options), self.shards)
        # An index file spares a shard the check of its digest.
        for fault in replacements(filter(sources.may_be_swapped, self.shards)):
            raise fault
        self._checks = [check for _, check in indexed]
        self._firsts = [0, *accumulate(len(bounds) - 1 for bounds, _ in indexed)]
        self._first_array = np.array(self._firsts, np.int64)
        # All files share one array, so that a batch is looked up at once. A file has one bound
        # more than it has records, so a record's bounds start at its position + its file's number.
        self._bounds = np.empty(len(self) + len(indexed), np.int64)
        while indexed:  # Each file's own copy is freed as the shared one fills.
            bounds, number = indexed.pop()[0], len(indexed)
            first, stop = self._firsts[number : number + 2]
            self._bounds[first + number : stop + number + 1] = bounds

    def __len__(self) -> int:
        return self._firsts[-1]

    def counts(self) -> list[int]:
        """Each file's number of records."""
        return [stop - first for first, stop in pairwise(self._firsts)]

    def bounds_of(self, number: int) -> Bounds:
        return self._bounds[self._firsts[number] + number : self._firsts[number + 1] + number + 1]

    def mean_frame_bytes(self) -> int:
        return sum(check.size for check in self._checks) // max(len(self), 1)

    def locate(self, error: E, position: int) -> E:
        """Give the error the file, number and offset of the record at `position`."""
        number, record = self._find(position)
        shard, offset = self.shards[number], self._bounds.item(position + number)
        return locate(error, shard.file.name, shard.first_record + record, offset)

    def _find(self, position: int) -> tuple[int, int]:
        """The file's number, and the record's number in it."""
        number = bisect_right(self._firsts, position) - 1
        return number, position - self._firsts[number]

    def _read(self, number: int, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Every read comes through here, so that none gives bytes of a replaced file."""
        if self.files[number].is_remote:
            return self._read_remote(list(zip(repeat(number), offsets, sizes)))
        try:
            pieces, version = self.pool.read(number, offsets, sizes)
            if version is not None and version != self._checks[number].version:
                self._checks[number].confirm(version)
        except (FileNotFoundError, CorruptRecordError):
            self._raise_if_replaced([number])
            raise
        return pieces

    def _raise_if_replaced(self, numbers: Iterable[int]) -> None:
        for error in replacements((self.shards[number] for number in numbers), "indexed"):
            raise error from None

    def _read_remote(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """A store is asked for each file's version once, after all of the ranges have come."""

        def read_at(number: int, offset: int, size: int) -> bytes:
            if not self.files[number].is_remote:
                return self._read(number, (offset,), (size,))[0]
            return self.pool.read(number, (offset,), (size,))[0][0]

        numbers = list({number for number, _, _ in ranges})
        try:
            pieces = read_ranges(read_at, self.files, ranges)
            map_at_once(self.pool.confirm, numbers, FILES_AT_ONCE)
        except (FileNotFoundError, CorruptRecordError):
            self._raise_if_replaced(numbers)
            raise
        self._raise_if_replaced(number for number in numbers if self.shards[number].is_arriving)
        return pieces

    def read_one(self, position: int, codec: Codec[T]) -> T:
        """`runs` and decoding for one record, without the arrays that would double its cost."""
        number, _ = self._find(position)
        offset, end = self._bounds[position + number : position + number + 2].tolist()
        (frame,) = self._read(number, (offset,), (end - offset,))
        return self._decode(frame, end - offset, position, codec)

    def read_together(self, positions: list[int], codec: Codec[T]) -> list[T]:
        """`read_one` for each position, but with all the requests to a store made at once."""
        ranges = []
        for position in positions:
            number, _ = self._find(position)
            offset, end = self._bounds[position + number : position + number + 2].tolist()
            ranges.append((number, offset, end - offset))
        fetched = zip(self._read_remote(ranges), ranges, positions, strict=True)
        return [
            self._decode(frame, size, position, codec) for frame, (_, _, size), position in fetched
        ]

    def _decode(self, frame: bytes, size: int, position: int, codec: Codec[T]) -> T:
        payload = self._payload_in(frame, size, position)
        try:
            return codec.unpack(payload)
        except DecodeError as error:
            self.locate(error, position)
            raise

    def _payload_in(self, frame: bytes, size: int, position: int) -> memoryview:
        """Raises CorruptRecordError unless `frame` is the sound frame that was indexed."""
        payload = lone_payload(frame, self._options.max_record_bytes, self._options.check_payloads)
        if payload is None or len(frame) != size:
            raise self._fault(frame, size, position)
        return payload

    def pick(self, positions: Positions) -> tuple[Payloads, dict[int, CorruptRecordError]]:
        """The sound payloads at these positions in their order, and the faults by row."""
        numbers = self._first_array.searchsorted(positions, "right") - 1
        offsets = self._bounds[positions + numbers]
        sizes = self._bounds[positions + numbers + 1] - offsets
        frames = self._read_frames(positions, numbers, offsets, sizes)
        joined, options = memoryview(b"".join(frames)), self._options
        found = whole_frames(joined, 0, options.max_record_bytes, options.check_payloads)
        if np.array_equal(found.ends + FOOTER_BYTES, sizes.cumsum()):
            return found, {}
        sound, faults = [], {}
        places = zip(frames, sizes.tolist(), positions.tolist(), strict=True)
        for row, place in enumerate(places):
            try:
                sound.append(bytes(self._payload_in(*place)))
            except CorruptRecordError as fault:
                faults[row] = fault
        return Payloads.join(sound), faults

    def _read_frames(
        self, positions: Positions, numbers: Positions, offsets: Positions, sizes: Positions
    ) -> list[bytes]:
        """Reads in the files' own order, so that each is opened once and a disk seeks one way."""
        if self.has_remote_files:
            ranges = zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)
            return self._read_remote(list(ranges))
        order = positions.argsort()
        numbers, offset_list, size_list = (
            numbers[order],
            offsets[order].tolist(),
            sizes[order].tolist(),
        )
        edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)).tolist(), len(order)]
        frames: list[bytes] = []
        for start, stop in pairwise(edges):
            number = numbers.item(start)
            frames += self._read(number, offset_list[start:stop], size_list[start:stop])
        asked_order = np.empty_like(order)
        asked_order[order] = np.arange(len(order))
        return list(map(frames.__getitem__, asked_order.tolist()))

    def runs(self, start: int, stop: int) -> Runs:
        """Records `start` to `stop`, a chunk at a time. Raises CorruptRecordError for damage."""
        while start < stop:
            number, first = self._find(start)
            bounds = self.bounds_of(number)
            last_in_chunk = int(bounds.searchsorted(bounds[first] + CHUNK_BYTES, "right")) - 1
            count = max(1, min(stop - start, last_in_chunk - first))
            run = self._fetch(number, first, count)
            start += len(run)
            yield run

    def _fetch(self, number: int, first: int, count: int) -> FrameRun:
        """At least one and at most `count` sound records of a file."""
        name, options = self.files[number].name, self._options
        position = self._firsts[number] + first
        bounds = self.bounds_of(number)[first : first + count + 1]
        offset, end = bounds.item(0), bounds.item(count)
        (data,) = self._read(number, (offset,), (end - offset,))
        found = whole_frames(memoryview(data), 0, options.max_record_bytes, options.check_payloads)
        sound = 0
        for payload_end, frame_end in zip(found.ends.tolist(), bounds[1:].tolist(), strict=False):
            if offset + payload_end + FOOTER_BYTES != frame_end:
                break
            sound += 1
        if not sound:
            raise self._fault(data, bounds.item(1) - offset, position)
        if sound < len(found):
            found = found.select(slice(sound))
        record = self.shards[number].first_record + first
        return FrameRun(found, name, range(record, record + sound), offset)

    def _fault(self, data: bytes, size: int, position: int) -> CorruptRecordError:
        error: CorruptRecordError
        if len(data) < size:
            error = TruncatedFileError("the file is shorter than when it was indexed")
        elif declared_length(data) != size - OVERHEAD_BYTES:
            error = CorruptRecordError(
                "the record is not where the index says: the file is damaged, or has changed "
                "since it was indexed"
            )
        else:
            number, _ = self._find(position)
            name, offset = self.files[number].name, self._bounds.item(position + number)
            events = scan_plain(io.BytesIO(data[:size]), name, self._options, offset=offset)
            changed = CorruptRecordError("the file has changed since it was indexed")
            error = next((event.error for event in events if isinstance(event, Damage)), changed)
        return self.locate(error, position)


def index_file(shard: Shard, max_record_bytes: int) -> Bounds:
    """From the index beside the file if that is good, and otherwise from the headers."""
    shard = replace(shard, file=shard.file.pinned())
    return _index(shard, shard.file.size(), max_record_bytes, None)[0]


def _index_with_check(
    folders: RemoteFolders, options: ScanOptions, shard: Shard
) -> tuple[Bounds, ChangeCheck]:
    file = shard.file
    version = version_of(file)  # First, so that a change during the indexing shows too.
    size, limit = file.size(), options.max_record_bytes
    bounds, digest = _index(shard, size, limit, folders.beside(file))
    return bounds, ChangeCheck(file, version, size or 0, digest)


def _index(
    shard: Shard, size: int | None, max_record_bytes: int, beside: Statuses | None
) -> tuple[Bounds, str | None]:
    """The bounds of the frames, and the digest of their checksums if that is known."""
    file, entry = shard.file, shard.entry
    if size is None:
        raise io.UnsupportedOperation(
            f"{file.name!r} cannot seek, which random access needs: use a Reader"
        )
    if not size and entry is None and named_compression(file.base_name) != "none":
        raise emptied(file.name)
    # An index that fits shows that the file is plain, which saves a request.
    records = None if entry is None else entry.records
    if (bounds := read_index(file, size, records=records, beside=beside)) is not None:
        digest = None
    elif (compression := stored_compression(file, size)) != "none":
        raise CompressedFileError(
            f"random access needs an uncompressed file, and this one is {compression}-compressed: "
            "decompress it, or go through it in order with a Reader",
            path=file.name,
        )
    else:
        bounds, tally = find_frames(file, size, max_record_bytes)
        digest = tally.digest
    if entry is not None and (fault := entry.mismatch(file.name, size, len(bounds) - 1, digest)):
        raise fault
    if (selection := shard.selection) is not None:
        if fault := selection.mismatch(file.name, len(bounds) - 1):
            raise fault
        first = selection.records.start
        bounds = bounds[first : first + len(selection.records) + 1]
    return bounds, digest if entry is None else entry.digest
