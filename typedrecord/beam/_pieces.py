"""Cutting a large plain file into pieces that workers read apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from typedrecord._base.errors import CorruptRecordError, TruncatedFileError
from typedrecord._compression import CompressedFileError, Readable
from typedrecord._dataset.table import first_selected, index_file
from typedrecord._manifest.document import ShardEntry
from typedrecord._reader.parts import Part, scan_part
from typedrecord._streams.locations import Input
from typedrecord._streams.scan import Events, ScanOptions, scan_plain


@dataclass(frozen=True)
class WholeFile:
    file: Input
    entry: ShardEntry | None

    def scan(self, options: ScanOptions) -> Events:
        return scan_part(Part(self.file), options, self.entry)


@dataclass(frozen=True)
class ByteSpan:
    """The frames from byte `start` to byte `stop`. The first is record number `record`."""

    file: Input
    start: int
    stop: int
    record: int

    def scan(self, options: ScanOptions) -> Events:
        with self.file.open(self.start) as stream:
            span = _Limited(stream, self.stop - self.start)
            name = self.file.name
            yield from scan_plain(span, name, options, offset=self.start, record=self.record)


Piece = WholeFile | ByteSpan


def split(whole: WholeFile, options: ScanOptions, split_bytes: int) -> Iterator[Piece]:
    """The headers are walked once, here, which also holds the file to its manifest.

    A file that is compressed or faulty stays whole, and reading it reports any fault in its place.
    """
    size = whole.file.size() or 0
    if size <= split_bytes or options.compression not in ("auto", "none"):
        yield whole
        return
    try:
        bounds = index_file(whole.file, options.max_record_bytes, whole.entry).bounds
    except (CompressedFileError, CorruptRecordError):
        yield whole
        return
    count = min(-(-size // split_bytes), len(bounds) - 1)
    records = np.unique(bounds.searchsorted(np.linspace(bounds[0], bounds[-1], count + 1))).tolist()
    for first, last in pairwise(records):
        record = first_selected(whole.file) + first
        yield ByteSpan(whole.file, bounds.item(first), bounds.item(last), record)


class _Limited:
    def __init__(self, stream: Readable, size: int) -> None:
        self._stream = stream
        self._left = size

    def readinto(self, buffer: memoryview, /) -> int | None:
        if not self._left:
            return 0
        count = self._stream.readinto(buffer[: self._left])
        if count == 0:
            raise TruncatedFileError("the file is shorter than when it was split")
        self._left -= count or 0
        return count
