"""A shortcut through the events that fill most logs: those that hold one scalar.

Such events differ only in wall time, step and four bytes of value. NumPy lifts those out of a
whole chunk at once. What is left is a template, which protobuf parses once for all the events that
share it. Any other event is declined, and the caller parses it in the ordinary way.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from itertools import compress, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import DecodeError
from typedrecord._wire.examples.messages import parse
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord.tensorboard._items import SCALARS, TENSORS, Item, TagFilter

# The byte that opens each field: its number and wire type.
_WALL_TIME, _STEP, _SUMMARY, _FIRST_FIELD, _SIMPLE_VALUE = 0x09, 0x10, 0x2A, 0x0A, 0x15
# A ten-byte tensor whose dtype is float32. Its value is its last four bytes.
_FLOAT_TENSOR = int.from_bytes(b"\x42\x0a\x08\x01", "little")

_MAX_TEMPLATE = 2 + 0x7F  # Beyond this, lengths take more than one byte.
_PREFIX_MASKS = np.tri(_MAX_TEMPLATE + 1, _MAX_TEMPLATE, -1, np.uint8) * np.uint8(0xFF)
_PADDING = np.zeros(512, np.uint8)  # More than any lookup reaches past the start of a payload.

# Stand-ins for the value. They are not UTF-8, so no tag contains them.
_BLANK, _OTHER_BLANK = b"\xff\xff\x01\x40", b"\xff\xff\x02\x40"

_UNWANTED = ""
_BLOCK = 4096  # Events at a time: few enough that the working arrays stay in the cache.


class ScalarScan:
    """Finds the lone scalars that a filter wants, chunk after chunk."""

    def __init__(self, tag_filter: TagFilter[Any]) -> None:
        self.tag_filter = tag_filter
        self._tags = _TagOfTemplate(tag_filter)

    def split(self, payloads: Payloads) -> Iterator[Iterable[Item[Any]] | int]:
        """Yield, in order, stretches of finished items and the index of each declined payload."""
        for first in range(0, len(payloads), _BLOCK):
            yield from self._split_block(payloads.select(slice(first, first + _BLOCK)), first)

    def _split_block(self, payloads: Payloads, first: int) -> Iterator[Iterable[Item[Any]] | int]:
        templates, steps, wall_times, values = _take_apart(payloads)
        tags = list(map(self._tags.__getitem__, templates))
        start = 0
        for stop in _stops(tags):
            if start < stop:
                span = slice(start, stop)
                columns = (column[span].tolist() for column in (steps, wall_times, values))
                rows = compress(zip(repeat(self.tag_filter.run), tags[span], *columns), tags[span])
                # Item's own constructor is Python code, and would double the time.
                yield map(tuple.__new__, repeat(Item), rows)
            if stop < len(tags):
                yield first + stop
            start = stop + 1


class _TagOfTemplate(dict[bytes, str | None]):
    """Gives a tag, `_UNWANTED` for a scalar that the filter refuses, or None to decline."""

    def __init__(self, tag_filter: TagFilter[Any]) -> None:
        super().__init__({b"": None})
        self._tag_filter = tag_filter

    def __missing__(self, template: bytes) -> None:
        """Learn the template, but decline this once so that the filter sees its metadata."""
        tag = _confirmed_tag(template.ljust(2 + template[1], b"\0"))
        kind = self._tag_filter.kind
        if tag is None or kind is TENSORS:  # A scalar in tensor form is a tensor too.
            self[template] = None
        else:
            self[template] = tag if kind is SCALARS and self._tag_filter.wants(tag) else _UNWANTED


def _confirmed_tag(template: bytes) -> str | None:
    """The tag, if protobuf agrees that the blank is the event's one scalar."""
    for blank in (_BLANK, _OTHER_BLANK):
        try:
            event = parse(Event, template.replace(_BLANK, blank, 1))
            items = TagFilter("", SCALARS, None).items_in(event)
        except DecodeError:
            return None
        if [item.value for item in items] != list(struct.unpack("<f", blank)):
            return None
    return items[0].tag or None


def _stops(tags: list[str | None]) -> Iterator[int]:
    """Where each None is, and then the end."""
    index = -1
    ended = [*tags, None]
    while index < len(tags):
        index = ended.index(None, index + 1)
        yield index


def _take_apart(payloads: Payloads) -> tuple[list[bytes], NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Each payload's template (empty if it looks like no lone scalar), step, time and value."""
    first, last = payloads.starts[0], payloads.ends[-1]
    data = np.concatenate([np.frombuffer(payloads.buffer[first:last], np.uint8), _PADDING])
    starts, ends = payloads.starts - first, payloads.ends - first

    steps, summaries = _read_steps(data, starts + 9)
    sizes = ends - summaries
    tag_ends = summaries + 6 + data[summaries + 5]
    simple = data[tag_ends] == _SIMPLE_VALUE
    slots = tag_ends + np.where(simple, 1, 8)
    lone_scalar = (
        (data[starts] == _WALL_TIME)
        & (data[summaries] == _SUMMARY)
        & (data[summaries + 1] == sizes - 2)
        & (data[summaries + 2] == _FIRST_FIELD)
        & (data[summaries + 3] == sizes - 4)
        & (simple | (_at_every_byte(data, "<u4")[tag_ends] == _FLOAT_TENSOR))
        & (slots + 4 <= ends)
        & (sizes <= _MAX_TEMPLATE)
    )
    wall_times = _at_every_byte(data, "<f8")[starts + 1]
    values = _at_every_byte(data, "<f4")[slots]
    _at_every_byte(data, "<u4")[slots[lone_scalar]] = int.from_bytes(_BLANK, "little")
    return _cut(data, summaries, sizes * lone_scalar), steps, wall_times, values


def _read_steps(
    data: NDArray[np.uint8], positions: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Decode the step field, which is absent for step 0. Also returns the positions after it."""
    steps = np.zeros(len(positions), np.int64)
    unfinished = data[positions] == _STEP
    after = positions + unfinished
    for shift in range(0, 63, 7):
        byte = data[after] * unfinished
        steps |= (byte & 0x7F).astype(np.int64) << shift
        after += unfinished
        unfinished = byte > 0x7F
        if not unfinished.any():
            break
    # A negative step is longer still. Staying on the step field gets its event declined.
    return steps, np.where(unfinished, positions, after)


def _cut(
    data: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> list[bytes]:
    """The slices as bytes, less any trailing zeros."""
    width = max(int(sizes.max()), 1)
    slices = _at_every_byte(data, f"S{width}")[starts]
    masks = _PREFIX_MASKS[:, :width].take(sizes, axis=0)
    np.bitwise_and(slices.view(np.uint8), masks.ravel(), out=slices.view(np.uint8))
    return slices.tolist()  # type: ignore[no-any-return]


def _at_every_byte(data: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """A view whose element `i` starts at byte `i`."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
