"""One frame: ``u64 length | u32 checksum of the length | payload | u32 checksum of it``."""

import hashlib
import struct
from functools import lru_cache

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from typedrecord._wire.backend import kernel
from typedrecord._wire.payloads import Payloads

HEADER_BYTES = 12
FOOTER_BYTES = 4
OVERHEAD_BYTES = HEADER_BYTES + FOOTER_BYTES

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_HEADER_FLIPS = (0, *(1 << bit for bit in range(8 * HEADER_BYTES)))


def checksum(data: bytes | memoryview) -> int:
    """CRC-32C, masked as TFRecord stores it."""
    return masked(crc32c(data))


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=4096)
def _length_checksum(length: int) -> int:
    return checksum(length.to_bytes(8, "little"))


def join_frames(payloads: list[bytes]) -> bytes:
    """Each payload between its header and its footer."""
    if kernel is not None:
        joined: bytes = kernel.join_frames(payloads)
        return joined
    parts: list[bytes] = []
    for payload in payloads:
        header = _HEADER.pack(len(payload), _length_checksum(len(payload)))
        parts += header, payload, _FOOTER.pack(checksum(payload))
    return b"".join(parts)


def frame_payloads(payloads: Payloads) -> bytes:
    """`join_frames` for payloads that lie in one buffer."""
    if kernel is not None:
        joined: bytes = kernel.frame_payloads(payloads.buffer, payloads.starts, payloads.ends)
        return joined
    return join_frames([bytes(payloads[row]) for row in range(len(payloads))])


def declared_length(data: bytes | memoryview, position: int = 0) -> int | None:
    """The payload length in the header at `position`, or None if no valid header is there."""
    if len(data) - position < HEADER_BYTES:
        return None
    length, stored = _HEADER.unpack_from(data, position)
    return int(length) if stored == _length_checksum(length) else None


def mended_length(data: bytes | memoryview, position: int = 0) -> int | None:
    """`declared_length` for a header in which at most one bit has flipped."""
    if len(data) - position < HEADER_BYTES:
        return None
    header = int.from_bytes(data[position : position + HEADER_BYTES], "little")
    for flip in _HEADER_FLIPS:
        length = declared_length((header ^ flip).to_bytes(HEADER_BYTES, "little"))
        if length is not None:
            return length
    return None


def payload_is_intact(view: memoryview, start: int, end: int) -> bool:
    """Whether ``view[start:end]`` matches the footer that follows it."""
    stored: int = _FOOTER.unpack_from(view, end)[0]
    return checksum(view[start:end]) == stored


def whole_frames(
    view: memoryview, position: int, max_record_bytes: int, check_payloads: bool
) -> Payloads:
    """The payloads from `position` on, up to an incomplete, oversized or damaged frame."""
    if kernel is not None:
        return Payloads(view, *kernel.scan_frames(view, position, max_record_bytes, check_payloads))
    ends = [position - FOOTER_BYTES]  # As if a frame came before.
    while (length := declared_length(view, position)) is not None:
        start = position + HEADER_BYTES
        end = start + length
        if end + FOOTER_BYTES > len(view) or length > max_record_bytes:
            break
        if check_payloads and not payload_is_intact(view, start, end):
            break
        ends.append(end)
        position = end + FOOTER_BYTES
    bounds = np.array(ends, np.int64)
    return Payloads(view, bounds[:-1] + OVERHEAD_BYTES, bounds[1:])


def lone_payload(data: bytes, max_record_bytes: int, check_payload: bool) -> memoryview | None:
    """The payload, if `data` is exactly one sound frame."""
    length, view = len(data) - OVERHEAD_BYTES, memoryview(data)
    if declared_length(data) != length or length > max_record_bytes:
        return None
    if check_payload and not payload_is_intact(view, HEADER_BYTES, HEADER_BYTES + length):
        return None
    return view[HEADER_BYTES:-FOOTER_BYTES]


def footers(payloads: Payloads) -> bytes:
    """The stored checksums, joined, of payloads that still lie in their frames."""
    at_every_byte: NDArray[np.uint32] = np.ndarray(
        (len(payloads.buffer) - FOOTER_BYTES + 1,), np.uint32, payloads.buffer, strides=(1,)
    )
    return at_every_byte[payloads.ends].tobytes()


class RecordDigest:
    """Counts a file's records and digests their checksums, as a manifest lists them."""

    def __init__(self) -> None:
        self.records = 0
        self._hash = hashlib.sha256()

    def add(self, joined_footers: bytes) -> None:
        self.records += len(joined_footers) // FOOTER_BYTES
        self._hash.update(joined_footers)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()
