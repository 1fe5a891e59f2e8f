"""Finds the frames of a plain file by hopping from header to header."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError
from typedrecord._files.scan import ScanOptions, scan_plain
from typedrecord._storage.locations import Input
from typedrecord._wire.frames.compression import Compression, detect
from typedrecord._wire.frames.frame import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD_BYTES,
    RecordDigest,
    declared_length,
    footers,
    whole_frames,
)
from typedrecord._wire.frames.scanner import Damage

# Where each frame starts, and last where the file ends.
Bounds = NDArray[np.int64]

_BLOCK_BYTES = 1 << 18
_REMOTE_BLOCK_BYTES = 1 << 24


def stored_compression(file: Input, size: int) -> Compression:
    if not size:
        return "none"
    with closing(file.open_random()) as opened:
        return detect(opened.read_at(0, HEADER_BYTES))


def _hop(file: Input, size: int, max_record_bytes: int) -> Iterator[tuple[Bounds, bytes]]:
    """The ends and the footers of frames, some at a time, as far as the headers are sound."""
    block_bytes, large_bytes = _BLOCK_BYTES, file.seek_bytes
    if file.is_remote:  # A request costs megabytes, so only a record that fills a block is jumped.
        block_bytes = large_bytes = _REMOTE_BLOCK_BYTES
    offset = 0
    with closing(file.open_random()) as opened:
        block = opened.read_at(0, file.seek_bytes) if size else b""
        while (length := declared_length(block)) is not None:
            end = offset + length + OVERHEAD_BYTES
            if length > max_record_bytes or end > size:
                return
            if end - offset <= len(block):
                payloads = whole_frames(
                    memoryview(block)[: size - offset], 0, max_record_bytes, False
                )
                ends = payloads.ends + (offset + FOOTER_BYTES)
                yield ends, footers(payloads)
                block, offset = block[int(ends[-1]) - offset :], int(ends[-1])
                if len(block) < HEADER_BYTES and offset < size:
                    block = opened.read_at(offset, block_bytes)
            else:
                # After a large record expect another, and read no more than its header.
                ahead = HEADER_BYTES if length > large_bytes else block_bytes
                block = opened.read_at(end - FOOTER_BYTES, FOOTER_BYTES + ahead)
                yield np.array([end], np.int64), block[:FOOTER_BYTES]
                block, offset = block[FOOTER_BYTES:], end


def boundary_before(
    file: Input,
    size: int,
    max_record_bytes: int,
    offset: int = sys.maxsize,
    record: int = sys.maxsize - 1,
) -> tuple[int, RecordDigest]:
    """Where the last sound frame starts that ends by `offset`, and is not after `record`.

    It also gives the tally of the records before that frame, so a scan from there goes as one from
    0 would. Searching for a header near `offset` would be quicker, but a payload may hold frames.
    """
    tally, left = RecordDigest(), record + 1
    start = end = 0
    last_footer = b""
    for ends, found in _hop(file, size, max_record_bytes):
        if count := min(int(ends.searchsorted(offset, "right")), left):
            left -= count
            start, end = (int(ends[count - 2]) if count > 1 else end), int(ends[count - 1])
            passed = last_footer + found[: count * FOOTER_BYTES]
            tally.add(passed[:-FOOTER_BYTES])
            last_footer = passed[-FOOTER_BYTES:]
        if count < len(ends):
            break
    return start, tally


def sound_bounds(file: Input, size: int) -> Bounds:
    """The bounds of the frames, as far as their headers are sound."""
    return np.concatenate([[0], *(ends for ends, _ in _hop(file, size, size))], dtype=np.int64)


def find_frames(file: Input, size: int, max_record_bytes: int) -> tuple[Bounds, str]:
    """Every frame's bounds, and their digest. Raises CorruptRecordError as `count_frames` does."""
    bounds, tally = array("q", [0]), RecordDigest()
    for ends, found in _hop(file, size, max_record_bytes):
        bounds.frombytes(ends.tobytes())
        tally.add(found)
    if bounds[-1] != size:
        _count_from(file, bounds[-1], tally.records, max_record_bytes)
        raise CorruptRecordError("the file changed while it was being indexed", path=file.name)
    return np.frombuffer(bounds, np.int64), tally.digest


def count_frames(file: Input, size: int, max_record_bytes: int) -> int:
    """Raises CorruptRecordError for a bad header, or a last record that is torn or damaged."""
    offset, tally = boundary_before(file, size, max_record_bytes)
    return _count_from(file, offset, tally.records, max_record_bytes)


def _count_from(file: Input, offset: int, count: int, max_record_bytes: int) -> int:
    """The scanner goes on where hopping stopped, since it words every fault."""
    with file.open(offset) as stream:
        options = ScanOptions(max_record_bytes=max_record_bytes)
        for event in scan_plain(stream, file.name, options, offset=offset, record=count):
            if isinstance(event, Damage):
                raise event.error
            count += len(event or ())
    return count
