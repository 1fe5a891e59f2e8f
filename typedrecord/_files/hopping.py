"""Finds the frames of a plain file by hopping from header to header."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError
from typedrecord._files.scan import ScanOptions, scan_plain
from typedrecord._storage.locations import Input
from typedrecord._wire.compression import Compression, detect
from typedrecord._wire.frames import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD_BYTES,
    Tally,
    declared_length,
    footers,
    whole_frames,
)
from typedrecord._wire.scanner import Damage

# Where each frame starts, and last where the file ends.
Bounds = NDArray[np.int64]

_BLOCK_BYTES = 1 << 18
_REMOTE_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class Boundary:
    """The start of a frame, and the tally of all the records before it."""

    offset: int
    tally: Tally


def stored_compression(file: Input, size: int) -> Compression:
    if not size:
        return "none"
    with closing(file.open_random()) as opened:
        return detect(opened.read_at(0, HEADER_BYTES))


def _hop(file: Input, size: int, max_record_bytes: int) -> Iterator[tuple[Bounds, bytes]]:
    """The ends and the footers of frames, some at a time, as far as the headers are sound."""
    block_bytes = _REMOTE_BLOCK_BYTES if file.is_remote else _BLOCK_BYTES
    # A request costs more than many megabytes, so only a record that fills a block is jumped.
    large_bytes = block_bytes if file.is_remote else file.seek_bytes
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
    file: Input, size: int, target: int, max_record_bytes: int, records: int = sys.maxsize
) -> Boundary:
    """The last sound frame that ends by `target`, among the first so many `records`.

    A scan from it goes as one from 0 would.
    Searching for a header near `target` would be quicker, but a payload may hold frames.
    """
    tally = Tally()
    start = end = 0
    last_footer = b""
    if target > 0:
        for ends, found in _hop(file, size, max_record_bytes):
            count = min(int(np.searchsorted(ends, target, "right")), records)
            records -= count
            if count:
                start, end = (int(ends[count - 2]) if count > 1 else end), int(ends[count - 1])
                passed = last_footer + found[: count * FOOTER_BYTES]
                tally.add(passed[:-FOOTER_BYTES])
                last_footer = passed[-FOOTER_BYTES:]
            if count < len(ends):
                break
    return Boundary(start, tally)


def sound_bounds(file: Input, size: int) -> Bounds:
    """The bounds of the frames, as far as their headers are sound."""
    return np.concatenate([[0], *(ends for ends, _ in _hop(file, size, size))], dtype=np.int64)


def find_frames(file: Input, size: int, max_record_bytes: int) -> tuple[Bounds, Tally]:
    """Every frame of a plain file. Raises CorruptRecordError for a bad header or a torn tail."""
    bounds, tally = array("q", [0]), Tally()
    for ends, found in _hop(file, size, max_record_bytes):
        bounds.frombytes(ends.tobytes())
        tally.add(found)
    if bounds[-1] != size:
        check_rest(file, Boundary(bounds[-1], tally), max_record_bytes)
        raise CorruptRecordError("the file changed while it was being indexed", path=file.name)
    return np.frombuffer(bounds, np.int64), tally


def check_rest(file: Input, start: Boundary, max_record_bytes: int) -> int:
    """Count the file's records, raising CorruptRecordError for any fault from `start` on."""
    options = ScanOptions(max_record_bytes=max_record_bytes)
    count = start.tally.records
    with file.open(start.offset) as stream:
        for event in scan_plain(stream, file.name, options, offset=start.offset, record=count):
            if isinstance(event, Damage):
                raise event.error
            count += len(event or ())
    return count
