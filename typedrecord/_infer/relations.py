"""Recognising values that are laid out over several keys: shaped arrays and ragged lists.

Names only suggest which keys might belong together. The numbers in every record must then agree.
"""

from __future__ import annotations

import math
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from itertools import count, pairwise, takewhile
from typing import Any

import numpy as np

from typedrecord._infer.contents import Room
from typedrecord._schema import nodes
from typedrecord._wire.slots import Kind

RAGGED_VALUES = "/ragged_flat_values"

_ROW_LENGTHS = "/ragged_row_lengths_{}"
_VALUES_SUFFIX = re.compile(r"(^|_)(raw|data|bytes|buffer|encoded|values?)$")
_DIMENSION_NAMES = [
    *(("height", "width", channels) for channels in ("channels", "depth", "channel")),
    ("height", "width"),
    ("rows", "cols"),
]
_MAX_RANK = 32
_MAX_INFLATED_BYTES = 1 << 28
_SAMPLED_BYTES = 1 << 14


class Relation(ABC):
    """A guess that `key` goes with the int64 features `others`."""

    key: str
    others: tuple[str, ...]

    @abstractmethod
    def holds(self, values: Any, others: list[list[int]], room: Room) -> bool:
        """Whether one record's values bear it out."""


class Ragged(Relation):
    def __init__(self, key: str, others: tuple[str, ...]) -> None:
        self.key, self.others = key, others
        self.width = 0  # The values in each innermost item, once a record has shown that.

    def holds(self, values: Any, others: list[list[int]], room: Room) -> bool:
        if any(min(lengths, default=0) < 0 for lengths in others):
            return False
        if any(sum(outer) != len(inner) for outer, inner in pairwise(others)):
            return False
        items = sum(others[-1])
        self.width = self.width or (len(values) // items if items else 0)
        return len(values) == items * self.width and (self.width > 0 or not items)


class Shaped(Relation):
    """An array whose shape is one other feature, or whose sizes are each another feature."""

    def __init__(self, key: str, others: tuple[str, ...], kind: Kind, *, inflates: bool) -> None:
        self.key, self.others = key, others
        self._kind, self._inflates = kind, inflates
        self._rank = 0
        self._share = 0  # The bytes, or the numbers, for each place in the shape.
        self._floats = _FloatEvidence()

    @property
    def has_shape_key(self) -> bool:
        return len(self.others) == 1

    def holds(self, values: Any, others: list[list[int]], room: Room) -> bool:
        dims = [size for sizes in others for size in sizes]
        self._rank = self._rank or len(dims)
        if not self.has_shape_key and any(len(sizes) != 1 for sizes in others):
            return False
        if not 0 < len(dims) == self._rank <= _MAX_RANK or min(dims) < 0:
            return False
        places = math.prod(dims)
        if self._kind == "bytes":
            if len(values) != 1 or (values := self._buffer(values[0], places, room)) is None:
                return False
            self._floats.add(values)
        self._share = self._share or (len(values) // places if places else 0)
        return len(values) == places * self._share and (self._share > 0 or not places)

    def _buffer(self, value: bytes, places: int, room: Room) -> bytes | None:
        if not self._inflates:
            return value
        stream = zlib.decompressobj()
        try:
            inflated = stream.decompress(value, min(8 * places, room.left, _MAX_INFLATED_BYTES) + 1)
        except zlib.error:
            return None
        is_whole = stream.eof and not stream.unused_data
        return inflated if room.take(len(inflated)) and is_whole else None

    def node(self) -> nodes.Tensor | None:
        """Its `shape_key`, or its `names`, are whole keys. None if no dtype fits."""
        if (found := self._dtype_and_channels()) is None:
            return None
        dtype, channels = found
        encoding = "values" if self._kind != "bytes" else "zlib" if self._inflates else "raw"
        if self.has_shape_key:
            return nodes.Tensor(dtype, (None,) * self._rank, encoding, self.others[0])
        shape = (*[None] * self._rank, *[channels] * (channels > 1))
        return nodes.Tensor(dtype, shape, encoding, names=(*self.others, None)[: len(shape)])

    def _dtype_and_channels(self) -> tuple[str, int] | None:
        # A height and a width alone may leave out a last axis of colours.
        channel_counts = (1, 3, 4) if len(self.others) == 2 else (1,)
        sizes = {self._share // n: n for n in channel_counts if self._share % n == 0}
        if self._kind != "bytes":
            return (
                ("int64" if self._kind == "int64" else "float32", sizes[1]) if 1 in sizes else None
            )
        for size in (4, 8, 2):
            if size in sizes and self._floats.is_likely(size):
                return f"float{8 * size}", sizes[size]
        integers = {
            1: "uint8",
            2: "int16" if self.has_shape_key else "uint16",
            4: "int32",
            8: "int64",
        }
        return next(
            ((dtype, sizes[size]) for size, dtype in integers.items() if size in sizes), None
        )


class _FloatEvidence:
    """A buffer does not say what its numbers are, but integers make unlikely floats.

    Small ones look vanishingly small, negative ones look like NaN, and opaque pixels look huge.
    """

    _ORDINARY = (
        (2, 2.0**-7, 65504.0),
        (4, 1e-12, 1e12),
        (8, 1e-30, 1e30),
    )  # Size, least, greatest.

    def __init__(self) -> None:
        self._ordinary = {size: 0 for size, _, _ in self._ORDINARY}
        self._odd = dict(self._ordinary)

    def add(self, buffer: bytes) -> None:
        for size, least, greatest in self._ORDINARY:
            length = min(len(buffer), _SAMPLED_BYTES) // size
            with np.errstate(invalid="ignore"):
                numbers = np.abs(np.frombuffer(buffer, f"<f{size}", length))
                is_ordinary = (numbers >= least) & (numbers <= greatest)
            # Zeros and the usual marks for a missing value say nothing either way.
            neutral = np.array([0, np.inf, np.nan], f"<f{size}").view(f"<u{size}")
            is_neutral = np.isin(numbers.view(f"<u{size}"), neutral)
            self._ordinary[size] += int(is_ordinary.sum())
            self._odd[size] += int((~is_ordinary & ~is_neutral).sum())

    def is_likely(self, size: int) -> bool:
        return self._ordinary[size] > 9 * self._odd[size]


def relations_for(key: str, kind: Kind, integer_keys: Collection[str]) -> Iterator[Relation]:
    """What the names beside `key` suggest, the most telling first."""
    if key.endswith(RAGGED_VALUES):
        names = (key.removesuffix(RAGGED_VALUES) + _ROW_LENGTHS.format(n) for n in count())
        if lengths := tuple(takewhile(integer_keys.__contains__, names))[:_MAX_RANK]:
            yield Ragged(key, lengths)
        return
    for others in dict.fromkeys(_shape_sources(key)):
        if key not in others and all(other in integer_keys for other in others):
            if kind == "bytes":
                yield Shaped(key, others, kind, inflates=True)
            yield Shaped(key, others, kind, inflates=False)


def _shape_sources(key: str) -> Iterator[tuple[str, ...]]:
    folder = key[: key.rfind("/") + 1]
    stem = _VALUES_SUFFIX.sub("", key.removeprefix(folder))
    prefixes = [f"{key}_", f"{folder}{stem}_", folder]
    yield from ((f"{prefix}shape",) for prefix in (*prefixes, f"{key}/"))
    yield from (
        tuple(prefix + name for name in names) for prefix in prefixes for names in _DIMENSION_NAMES
    )
