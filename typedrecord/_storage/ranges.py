"""Fetching many byte ranges in few requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from typedrecord._storage.concurrent import map_at_once
from typedrecord._storage.locations import Input

# The file's number, the offset and the size.
ByteRange = tuple[int, int, int]

_RANGES_AT_ONCE = 32
_LARGEST_GAP = 1 << 14  # Unwanted bytes that are worth fetching to save a request.
_LARGEST_REQUEST = 1 << 23


@dataclass(slots=True)
class _Request:
    number: int
    start: int
    stop: int

    def reaches(self, number: int, start: int, stop: int) -> bool:
        is_near = number == self.number and start - self.stop <= _LARGEST_GAP
        return is_near and (stop <= self.stop or stop - self.start <= _LARGEST_REQUEST)


def read_ranges(
    read_at: Callable[[int, int, int], bytes], files: Sequence[Input], ranges: Sequence[ByteRange]
) -> list[bytes]:
    """`read_at` for each range. Remote ranges are merged where close, and fetched together."""
    if not any(files[number].is_remote for number, _, _ in ranges):
        return [read_at(*each) for each in ranges]
    requests: list[_Request] = []
    request_of: dict[ByteRange, int] = {}
    for number, offset, size in sorted(set(ranges)):
        if requests and requests[-1].reaches(number, offset, offset + size):
            requests[-1].stop = max(requests[-1].stop, offset + size)
        else:
            requests.append(_Request(number, offset, offset + size))
        request_of[number, offset, size] = len(requests) - 1
    fetched = map_at_once(
        lambda each: read_at(each.number, each.start, each.stop - each.start),
        requests,
        _RANGES_AT_ONCE,
    )

    def cut_out(number: int, offset: int, size: int) -> bytes:
        index = request_of[number, offset, size]
        start = offset - requests[index].start
        return fetched[index][start : start + size]

    return [cut_out(*each) for each in ranges]
