"""Cuts a stream of chunks into runs of frames, and finds its way past damage. It does no I/O.

Each turn of `FrameScanner.events` takes these steps:

1. If a fault is open, pass over its bytes. Where its header gave a length that can be believed, the
   next frame is there. Otherwise search for a header whose checksum holds.
2. Give all the sound frames from there on as one run. `_Finder` finds them, in such a way that much
   damage does not take quadratic time.
3. See why the run ended. If the chunk did, wait for more bytes. Anything else opens a fault.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError, E, TruncatedFileError, locate
from typedrecord._wire.frames.frame import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD_BYTES,
    declared_length,
    masked,
    mended_length,
    whole_frames,
)
from typedrecord._wire.frames.lookalikes import TELLING_BYTES, lookalike
from typedrecord._wire.payloads import Payloads

CHUNK_BYTES = 1 << 22  # Several batches of most records, so that few are joined from two chunks.
_RECORDS_A_RUN = 7680  # A little under what a batcher decodes at once.

# No real record reaches 4 GiB, so a header's bytes 4 to 7 are zero. Its checksum is not.
_PLAUSIBLE_BYTES = 1 << 32
_HIGH_HALF = re.compile(rb"\x00\x00\x00\x00(?!\x00\x00\x00\x00)")

_STEP = 1 << 12  # Bytes between running checksums.
_SHORT = 4 * _STEP  # This much is cheap enough to look at again after every fault.
_POLYNOMIAL = 0x82F63B78  # CRC-32C's, with its bits reversed as in the checksums.
_ONE, _ALL_ONES = 1 << 31, 0xFFFFFFFF


@dataclass(frozen=True, slots=True)
class FrameRun:
    """Sound records from one stream. Unless `keeps_runs` is set, the next chunk replaces them."""

    payloads: Payloads
    path: str | None
    records: range
    """Each payload's number in the stream."""
    buffer_offset: int
    """Where the buffer's first byte lies in the uncompressed stream."""
    prepared: Any = None
    """What another thread has already made of the payloads, if anything."""

    def __len__(self) -> int:
        return len(self.records)

    def offsets(self) -> NDArray[np.int64]:
        """Where each frame starts in the uncompressed stream."""
        return self.payloads.starts + (self.buffer_offset - HEADER_BYTES)

    def select(self, rows: slice) -> FrameRun:
        chosen = self.payloads.select(rows)
        contiguous = map(np.ascontiguousarray, (chosen.starts, chosen.ends))
        payloads = Payloads(chosen.buffer, *contiguous)
        return replace(self, payloads=payloads, records=self.records[rows], prepared=None)

    def locate(self, error: E, row: int) -> E:
        offset = int(self.payloads.starts[row]) + self.buffer_offset - HEADER_BYTES
        return locate(error, self.path, self.records[row], offset)


@dataclass(frozen=True, slots=True)
class Damage:
    """A fault, and how many bytes were passed over to get beyond it."""

    error: CorruptRecordError
    size: int = 0


class FrameScanner:
    """Fill `space()`, call `feed` or `finish`, exhaust `events()`, and repeat.

    Without `recover`, the first `Damage` ends the scan. A damaged stretch takes one record number.
    The records and faults found do not depend on where the chunks are cut.
    """

    def __init__(
        self,
        path: str | None,
        *,
        max_record_bytes: int,
        check_payloads: bool = True,
        recover: bool = False,
        keeps_runs: bool = False,
        offset: int = 0,
        record: int = 0,
    ) -> None:
        self.done = False
        self._path = path
        self._max_record_bytes = max_record_bytes
        self._finder = _Finder(max_record_bytes, check_payloads)
        self._recover = recover
        self._keeps_runs = keeps_runs
        self._record = record
        self._chunk_bytes = CHUNK_BYTES
        self._buffer = _allocate(CHUNK_BYTES)
        self._buffer_offset = offset
        self._start = self._end = 0  # The bytes fed and not yet consumed.
        self._awaited = 0  # The size of the frame that is only partly here.
        self._ended = False
        self._cause: CorruptRecordError | None = None
        self._fault: CorruptRecordError | None = None  # What is being passed over, and
        self._fault_offset = 0  # where it began, and
        self._resume_at: int | None = None  # where it ends, unless that must be searched for.

    def space(self) -> memoryview:
        """Where the next chunk goes. This overwrites the earlier runs, unless `keeps_runs`."""
        held = self._buffer[self._start : self._end]
        if len(held) == len(self._buffer):
            # Grow as the bytes arrive, so that a header alone cannot claim much memory.
            self._buffer = _allocate(min(4 * len(held), self._awaited + CHUNK_BYTES))
        elif not self._start:
            return self._buffer[self._end : self._end + self._chunk_bytes]
        elif self._finder.failed_until and len(held) > self._start:
            # Amid damage a long frame may be awaited every few bytes. Moving it would free little.
            if self._end < len(self._buffer):
                return self._buffer[self._end : self._end + self._chunk_bytes]
            self._buffer = _allocate(len(held) + max(len(held), CHUNK_BYTES))
        elif self._keeps_runs:
            self._buffer = _allocate(len(self._buffer))
        self._buffer[: len(held)] = held
        self._buffer_offset += self._start
        self._start, self._end = 0, len(held)
        return self._buffer[self._end : self._end + self._chunk_bytes]

    def feed(self, count: int) -> None:
        """Take in the first `count` bytes of `space()`."""
        self._end += count

    def finish(self, cause: CorruptRecordError | None = None) -> None:
        """Mark the end of the stream; `cause` says why, if it came early."""
        self._ended, self._cause = True, cause

    def events(self) -> Iterator[FrameRun | Damage]:
        """Everything that the bytes so far decide."""
        view = self._buffer[: self._end]
        while not self.done:
            if self._fault is not None:
                if not self._pass_over(view):
                    return
                yield self._close_fault(self._fault)
            if payloads := self._finder.find(view, self._start, self._buffer_offset):
                records = range(self._record, self._record + len(payloads))
                self._record = records.stop
                self._start = int(payloads.ends[-1]) + FOOTER_BYTES
                if self._keeps_runs:
                    self._chunk_bytes = _chunk_bytes_for_threads(payloads)
                yield FrameRun(payloads, self._path, records, self._buffer_offset)
                continue
            fault = self._diagnose(view)
            if fault is None:
                self.done = self._ended
                return
            self._fault_offset = self._buffer_offset + self._start
            self._fault = locate(fault, self._path, self._record, self._fault_offset)
            if not self._recover:
                self.done = True
                yield Damage(fault)

    def _diagnose(self, view: memoryview) -> CorruptRecordError | None:
        """What is wrong with the next frame, or None if only more bytes can tell."""
        held = len(view) - self._start
        offset = self._buffer_offset + self._start
        head = bytes(view[self._start : self._start + TELLING_BYTES])
        if held < HEADER_BYTES:
            # A header's fifth byte is zero, so what has a name by then was never one.
            name = offset == 0 and any(head[4:5]) and lookalike(head)
            doubt = f", or is not TFRecord data: it looks like {name}" if name else ""
            return self._cut_short(held, f"{held} bytes into a record's header{doubt}")
        length = declared_length(view, self._start)
        if length is None:
            if offset == 0 and held < TELLING_BYTES and not self._ended:
                return None
            mended = mended_length(head)
            self._plan_resumption(mended)
            if offset == 0 and mended is None:
                return CorruptRecordError(_not_a_frame(head))
            if not any(head[:HEADER_BYTES]):
                return CorruptRecordError("found zero padding where a record should start")
            return CorruptRecordError("the record's header fails its checksum")
        if length > self._max_record_bytes:
            self._plan_resumption(length)
            return CorruptRecordError(
                f"the header declares {length:,} bytes, more than max_record_bytes "
                f"({self._max_record_bytes:,}): raise that limit if the record is real"
            )
        self._awaited = size = length + OVERHEAD_BYTES
        if held < size:
            return self._cut_short(held, f"{held:,} bytes into a frame of {size:,}")
        if self._recover:
            # A payload may itself hold frames, so look inside only if bytes went missing from it,
            # which shows in there being no header where the next one should be.
            followed = held >= size + HEADER_BYTES
            if not followed and not self._ended:
                return None
            in_step = not followed or mended_length(view, self._start + size) is not None
            self._plan_resumption(length if in_step else None)
        return CorruptRecordError("the payload fails its checksum")

    def _cut_short(self, held: int, where: str) -> CorruptRecordError | None:
        if not self._ended:
            return None
        self._resume_at = self._buffer_offset + self._end
        cause, self._cause = self._cause, None
        return cause or (TruncatedFileError(f"the file ends {where}") if held else None)

    def _plan_resumption(self, length: int | None) -> None:
        known = length is not None and length < _PLAUSIBLE_BYTES
        end = self._buffer_offset + self._start + OVERHEAD_BYTES + (length or 0)
        self._resume_at = end if known else None

    def _pass_over(self, view: memoryview) -> bool:
        """Consume damaged bytes, and say whether their end was reached."""
        if self._resume_at is not None:
            target = self._resume_at - self._buffer_offset
            self._start = min(target, len(view))
            return self._start == target or self._ended
        position = max(self._start, self._fault_offset - self._buffer_offset + 1)
        while match := _HIGH_HALF.search(view, position + 4):
            position = match.start() - 4
            if declared_length(view, position) is not None:
                self._start = position
                return True
            position += 1
        # A header may straddle the end of the chunk.
        self._start = len(view) if self._ended else max(self._start, len(view) - HEADER_BYTES + 1)
        return self._ended

    def _close_fault(self, fault: CorruptRecordError) -> Damage:
        size = self._buffer_offset + self._start - self._fault_offset
        if size:
            fault.args = (f"{fault.args[0]} (passed over {size:,} bytes)",)
        self._fault = None
        self._record += 1
        return Damage(fault, size)


def _not_a_frame(head: bytes) -> str:
    """Why a stream that starts with `head` cannot be read."""
    if name := lookalike(head):
        return f"this is not TFRecord data; it looks like {name}"
    return "the first header fails its checksum: the file is damaged, or is not TFRecord"


def _chunk_bytes_for_threads(run: Payloads) -> int:
    """Threads share out whole runs, so a run of small records is kept short enough to share."""
    frame_bytes = int(run.ends[-1] - run.starts[0]) // len(run) + OVERHEAD_BYTES
    return min(CHUNK_BYTES, max(_RECORDS_A_RUN * frame_bytes, 1 << 20))


def _allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data  # Unlike a bytearray, this is not filled first.


class _Finder:
    """Gives the frames that `whole_frames` would, though it may take several calls.

    A search for the next record starts inside the frame that failed, and may find a header every
    few bytes, each claiming a long payload. To checksum each in full would take quadratic time.
    """

    def __init__(self, max_record_bytes: int, check_payloads: bool) -> None:
        self._max_record_bytes = max_record_bytes
        self._check_payloads = check_payloads
        self._shifts = [_ONE]  # What a checksum is multiplied by when so many steps follow.
        self.failed_until = 0  # In the stream, the furthest end of a payload that has failed.
        self._first_step = 0
        self._running: list[int] = []  # The checksum from `_first_step` up to each later step.

    def find(self, view: memoryview, position: int, view_offset: int) -> Payloads | None:
        length, limit = declared_length(view, position), self._max_record_bytes
        end = position + OVERHEAD_BYTES + (length or 0)
        if length is None or length > limit or end > len(view):
            return None
        found: Payloads | None
        if view_offset + position >= self.failed_until:
            found = whole_frames(view, position, limit, self._check_payloads)
        elif length <= _SHORT:
            found = whole_frames(view[: max(end, position + _SHORT)], position, limit, True)
        else:
            crc = self._checksum(view, position + HEADER_BYTES, end - FOOTER_BYTES, view_offset)
            is_sound = masked(crc) == int.from_bytes(view[end - FOOTER_BYTES : end], "little")
            found = whole_frames(view[:end], position, limit, False) if is_sound else None
        if not found:
            self.failed_until = max(self.failed_until, view_offset + end)
        return found

    def _checksum(self, view: memoryview, start: int, stop: int, view_offset: int) -> int:
        """Of ``view[start:stop]``, from its two ends and the running checksums between them."""
        first, last = -(-(view_offset + start) // _STEP), (view_offset + stop) // _STEP
        if first >= self._first_step + len(self._running):
            self._first_step, self._running = first, [0]
        for step in range(self._first_step + len(self._running) - 1, last):
            at = step * _STEP - view_offset
            self._running.append(crc32c(view[at : at + _STEP], self._running[-1]))
        before, through = (self._running[step - self._first_step] for step in (first, last))
        head = crc32c(view[start : first * _STEP - view_offset])
        # A checksum is linear: what went before a stretch shows in it only shifted by its length.
        while len(self._shifts) <= last - first:
            self._shifts.append(crc32c(bytes(_STEP), self._shifts[-1] ^ _ALL_ONES) ^ _ALL_ONES)
        crc = _multiply(head ^ before, self._shifts[last - first]) ^ through
        return crc32c(view[last * _STEP - view_offset : stop], crc)


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials, modulo the checksum's."""
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = (a << 1) & _ALL_ONES
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return product
