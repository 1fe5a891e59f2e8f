"""Cutting a large plain file into pieces that workers read apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from typedrecord._errors import CorruptRecordError, TruncatedFileError
from typedrecord._files.parts import Part, blaming_replacement, scan_part
from typedrecord._files.record_table import index_file
from typedrecord._files.scan import Events, ScanOptions, scan_plain
from typedrecord._sets.shards import Shard, replacements
from typedrecord._storage.status import Status, file_changed
from typedrecord._wire.compression import CompressedFileError, Readable
from typedrecord._wire.scanner import Damage


@dataclass(frozen=True)
class WholeFile:
    shard: Shard

    def scan(self, options: ScanOptions) -> Events:
        yield from scan_part(part := Part(self.shard), options)
        yield from () if part.is_held_to_digest else map(Damage, replacements([self.shard]))


@dataclass(frozen=True)
class ByteSpan:
    """The frames from byte `start` to byte `stop`. The first is record number `record`."""

    shard: Shard
    start: int
    stop: int
    record: int
    version: Status
    """The file that was split. A remote one is pinned to it, and a local one is compared."""

    def scan(self, options: ScanOptions) -> Events:
        yield from blaming_replacement(self.shard, self._scan(options))
        yield from map(Damage, replacements([self.shard]))

    def _scan(self, options: ScanOptions) -> Events:
        file = self.shard.file
        with file.open(self.start) as stream:
            if not file.is_remote and (now := file.status()).differs_from(self.version):
                yield Damage(file_changed(file.name, self.version, now))
                return
            span = _Limited(stream, self.stop - self.start)
            yield from scan_plain(span, file.name, options, offset=self.start, record=self.record)


Piece = WholeFile | ByteSpan


def split(shard: Shard, options: ScanOptions, split_bytes: int) -> Iterator[Piece]:
    """The headers are walked once, here, which also holds the file to its manifest.

    A file that is compressed or faulty stays whole, and reading it reports any fault in its place.
    """
    with shard.blaming_replacement():
        version = shard.file.status()
    size = version.size or 0
    if size <= split_bytes or options.compression not in ("auto", "none"):
        yield WholeFile(shard)
        return
    shard = replace(shard, file=shard.file.pinned(version))
    try:
        bounds = index_file(shard, options.max_record_bytes)
    except (CompressedFileError, CorruptRecordError):
        yield WholeFile(shard)
        return
    count = min(-(-size // split_bytes), len(bounds) - 1)
    records = np.unique(bounds.searchsorted(np.linspace(bounds[0], bounds[-1], count + 1))).tolist()
    for first, last in pairwise(records):
        record = shard.first_record + first
        yield ByteSpan(shard, bounds.item(first), bounds.item(last), record, version)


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
