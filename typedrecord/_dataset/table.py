"""Where each record of a set of plain files lies, and fetching payloads by number."""

from __future__ import annotations

import io
from bisect import bisect_right
from itertools import accumulate
from typing import TypeVar

from typedrecord._base.errors import CorruptRecordError, DecodeError, TruncatedFileError, locate
from typedrecord._codec.base import Codec
from typedrecord._compression import CompressedFileError
from typedrecord._dataset.pool import FilePool
from typedrecord._framing.frames import (
    FOOTER_BYTES,
    OVERHEAD_BYTES,
    declared_length,
    lone_payload,
    whole_frames,
)
from typedrecord._framing.scanner import CHUNK_BYTES, Damage, FrameRun
from typedrecord._index.hopping import Frames, find_frames, stored_compression
from typedrecord._index.sidecars import read_index
from typedrecord._manifest.catalog import Catalog
from typedrecord._manifest.document import ShardEntry
from typedrecord._reader.decoding import Runs
from typedrecord._streams.locations import Input
from typedrecord._streams.scan import ScanOptions, scan_plain
from typedrecord._streams.sources import Sources

T = TypeVar("T")


class RecordTable:
    """Indexes the files when it is made. It pickles, and threads and forks can share it."""

    def __init__(self, sources: Sources, options: ScanOptions, max_open_files: int) -> None:
        catalog = Catalog(sources)
        for fault in catalog.faults():
            raise fault
        self.files = sources.files
        self.frames = [
            index_file(file, options.max_record_bytes, catalog.entry_of(file))
            for file in self.files
        ]
        self.pool = FilePool(self.files, max_open_files)
        self._options = options
        self._firsts = [0, *accumulate(map(len, self.frames))]

    def __len__(self) -> int:
        return self._firsts[-1]

    def _find(self, position: int) -> tuple[int, int]:
        """The file's number, and the record's number in it."""
        number = bisect_right(self._firsts, position) - 1
        return number, position - self._firsts[number]

    def read_one(self, position: int, codec: Codec[T]) -> T:
        """`runs` and decoding for one record, without the arrays that would double its cost."""
        number, record = self._find(position)
        frames = self.frames[number]
        offset, end = frames.bounds[record : record + 2].tolist()
        data = self.pool.read_at(number, offset, end - offset)
        name, options = self.files[number].name, self._options
        payload = lone_payload(data, options.max_record_bytes, options.check_payloads)
        is_whole = len(data) == end - offset
        if payload is None or not is_whole or not frames.has_footer(record, data[-FOOTER_BYTES]):
            raise self._fault(name, data, record, offset, end - offset)
        try:
            return codec._unpack_view(payload)
        except DecodeError as error:
            locate(error, name, record, offset)
            raise

    def runs(self, start: int, stop: int) -> Runs:
        """Records `start` to `stop`, a chunk at a time. Raises CorruptRecordError for damage."""
        while start < stop:
            number, first = self._find(start)
            bounds = self.frames[number].bounds
            last_in_chunk = int(bounds.searchsorted(bounds[first] + CHUNK_BYTES, "right")) - 1
            count = max(1, min(stop - start, last_in_chunk - first))
            run = self._fetch(number, first, count)
            start += len(run)
            yield run

    def _fetch(self, number: int, first: int, count: int) -> FrameRun:
        """At least one and at most `count` sound records of a file."""
        name, options = self.files[number].name, self._options
        frames = self.frames[number]
        bounds = frames.bounds[first : first + count + 1]
        offset, end = bounds.item(0), bounds.item(count)
        data = self.pool.read_at(number, offset, end - offset)
        found = whole_frames(memoryview(data), 0, options.max_record_bytes, options.check_payloads)
        sound = 0
        for payload_end, frame_end in zip(found.ends.tolist(), bounds[1:].tolist(), strict=False):
            if offset + payload_end + FOOTER_BYTES != frame_end:
                break
            if not frames.has_footer(first + sound, data[payload_end]):
                break
            sound += 1
        if not sound:
            raise self._fault(name, data, first, offset, bounds.item(1) - offset)
        if sound < len(found):
            found = found.select(slice(sound))
        return FrameRun(found, name, range(first, first + sound), offset)

    def _fault(
        self, name: str, data: bytes, record: int, offset: int, size: int
    ) -> CorruptRecordError:
        error: CorruptRecordError
        if len(data) < size:
            error = TruncatedFileError("the file is shorter than when it was indexed")
        elif declared_length(data) != size - OVERHEAD_BYTES:
            error = CorruptRecordError(
                "the record is not where the index says: the file is damaged, or has changed "
                "since it was indexed"
            )
        else:
            events = scan_plain(io.BytesIO(data[:size]), name, self._options, offset=offset)
            changed = CorruptRecordError("the file has changed since it was indexed")
            error = next((event.error for event in events if isinstance(event, Damage)), changed)
        return locate(error, name, record, offset)


def index_file(file: Input, max_record_bytes: int, entry: ShardEntry | None = None) -> Frames:
    """From the index beside the file if that is good, and otherwise from the headers."""
    size = file.size()
    if size is None:
        raise io.UnsupportedOperation(
            f"{file.name!r} cannot seek, which random access needs: use a Reader"
        )
    if (compression := stored_compression(file, size)) != "none":
        raise CompressedFileError(
            f"random access needs a plain file, and this one is {compression}-compressed: "
            "decompress it, or go through it in order with a Reader",
            path=file.name,
        )
    # An index may fit a shard that was replaced since, which only the manifest's digest shows.
    if (bounds := read_index(file, size, unless_older=entry is not None)) is not None:
        frames, digest = Frames(bounds), None
    else:
        frames, tally = find_frames(file, size, max_record_bytes)
        digest = tally.digest
    if entry is not None and (fault := entry.mismatch(file.name, size, len(frames), digest)):
        raise fault
    return frames
