"""Finds sound frames after damage, at a cost that does not grow with each further fault.

A search for the next record starts inside the frame that failed, and may find a header every few
bytes, each claiming a long payload. To checksum each of those in full would take quadratic time.
"""

from __future__ import annotations

from functools import lru_cache

from crc32c import crc32c

from typedrecord._wire.frames.frame import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD_BYTES,
    declared_length,
    masked,
    whole_frames,
)
from typedrecord._wire.payloads import Payloads

_STEP = 1 << 12  # Bytes between running checksums.
_SHORT = 4 * _STEP  # This much is cheap enough to look at again after every fault.
_POLYNOMIAL = 0x82F63B78  # CRC-32C's, with its bits reversed as in the checksums.
_ONE = 1 << 31


class CautiousFinder:
    """Gives the frames that `whole_frames` would, though it may take several calls."""

    def __init__(self, max_record_bytes: int, check_payloads: bool) -> None:
        self._max_record_bytes = max_record_bytes
        self._check_payloads = check_payloads
        self._reach = _SHORT
        self._failed_until = 0  # In the stream, as are all offsets that are kept here.
        self._first_step = 0
        self._running: list[int] = []  # The checksum from `_first_step` up to each later step.

    def note_fault(self) -> None:
        self._reach = _SHORT

    def find(self, view: memoryview, position: int, view_offset: int) -> Payloads:
        length = declared_length(view, position)
        end = position + OVERHEAD_BYTES + (length or 0)
        if length is None or length > self._max_record_bytes or end > len(view):
            return self._frames(view[:position], position, check=False)
        was_checked = view_offset + position < self._failed_until
        if was_checked and length > _SHORT:
            crc = self._checksum(view, position + HEADER_BYTES, end - FOOTER_BYTES, view_offset)
            is_sound = masked(crc) == int.from_bytes(view[end - FOOTER_BYTES : end], "little")
            found = self._frames(view[: end if is_sound else position], position, check=False)
        else:
            stop = max(end, position + (_SHORT if was_checked else self._reach))
            found = self._frames(view[:stop], position, check=self._check_payloads)
            self._reach = min(2 * self._reach, len(view) + _SHORT)
        if not len(found):
            self._failed_until = max(self._failed_until, view_offset + end)
        return found

    def _frames(self, view: memoryview, position: int, *, check: bool) -> Payloads:
        return whole_frames(view, position, self._max_record_bytes, check)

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
        crc = _multiply(head ^ before, _shift_by(last - first)) ^ through
        return crc32c(view[last * _STEP - view_offset : stop], crc)


def _multiply(a: int, b: int) -> int:
    """The product of two polynomials, modulo the checksum's."""
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = (a << 1) & 0xFFFFFFFF
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@lru_cache(maxsize=1024)
def _shift_by(steps: int) -> int:
    """What a checksum is multiplied by when that many steps of bytes follow."""
    power, square, bits = _ONE, _ONE >> 1, 8 * _STEP * steps
    while bits:
        if bits & 1:
            power = _multiply(power, square)
        square, bits = _multiply(square, square), bits >> 1
    return power
