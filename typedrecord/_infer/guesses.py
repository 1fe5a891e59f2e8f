"""Guesses at what features mean. Each is dropped once a record contradicts it.

A *content* is what one key's bytes hold. A *relation* lays one value out over several keys: their
names only suggest it, and the numbers in every record must then agree.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product, takewhile
from typing import Any

import numpy as np

from typedrecord._infer.survey import DTYPE_OF, image_header
from typedrecord._schema import nodes
from typedrecord._wire.examples.slots import Kind
from typedrecord._wire.images.pixels import decode_image
from typedrecord._wire.tensors import parse_tensor, tensor_bytes

_TENSOR_START = b"\x08"  # The tag of the dtype, which every writer puts first.
_WIDEST_NUMBER = 16

RAGGED_VALUES = "/ragged_flat_values"

# How the key of flat values ends, what stands there in the row lengths' keys, and their first
# number. These are the spellings of TFDS, TensorFlow Transform and TF-GNN.
_RAGGED = [
    (RAGGED_VALUES, "/ragged_row_lengths_", 0),
    ("$ragged_values", "$row_lengths_", 1),
    ("", ".d", 1),
]
_VALUES_SUFFIX = re.compile(r"(^|_)(raw|data|bytes|buffer|encoded|values?)$")
_DIMENSION_NAMES = [
    *(("height", "width", channels) for channels in ("channels", "depth", "channel")),
    ("height", "width"),
    ("rows", "cols"),
]
_MAX_RANK = 32
_MAX_INFLATED_BYTES = 1 << 28
_SAMPLED_BYTES = 1 << 14
# By a float's size in bytes, the least and the greatest that is at all usual.
_ORDINARY_FLOATS = {4: (1e-12, 1e12), 8: (1e-30, 1e30), 2: (2.0**-7, 65504.0)}


@dataclass
class Allowance:
    """All the features of a record draw on one `max_record_bytes`, as they do in a reader."""

    limit: int
    taken: Counter[int] = field(default_factory=Counter)  # By row, for the records at hand.
    refused_keys: set[str] = field(default_factory=set)

    def take(self, size: int, row: int, key: str) -> bool:
        """Whether an array of so many bytes still fits. If it does, it is counted."""
        if fits := self.taken[row] + size <= self.limit:
            self.taken[row] += size
        else:
            self.refused_keys.add(key)
        return fits


@dataclass
class _Content:
    """A subclass's `add` takes one value of a row, and raises ValueError if it does not fit."""

    key: str
    allowance: Allowance
    dtype: str = ""
    dims: nodes.Shape | None = None
    shape: nodes.Shape = ()  # As `dims`, but one value alone cannot show that a size is fixed.

    def add_shape(self, shape: tuple[int, ...]) -> None:
        is_first = self.dims is None
        pairs = zip(
            shape if self.dims is None else self.dims, shape, strict=True
        )  # Another rank raises ValueError.
        self.dims = tuple(size if size == dim and size else None for dim, size in pairs)
        self.shape = (None,) * len(shape) if is_first else self.dims


@dataclass
class Images(_Content):
    decodes: bool = True  # If not, only headers are read, which is quick but misses damage.
    fits_an_array: bool = True
    formats: set[str] = field(default_factory=set)
    channels: set[int] = field(default_factory=set)

    def add(self, value: bytes, row: int) -> None:
        if (header := image_header(value)) is None:
            raise ValueError("not an image")
        self.add_shape((header.height, header.width))
        self.formats.add(header.format.upper())
        self.channels.add(header.channels)
        self.dtype = self.dtype or header.dtype
        size = header.height * header.width * header.channels * np.dtype(header.dtype).itemsize
        self.fits_an_array &= self.dtype == header.dtype
        self.fits_an_array = self.fits_an_array and self.allowance.take(size, row, self.key)
        if self.decodes and self.fits_an_array:
            try:
                decode_image(value, header)
            except (ValueError, ImportError):
                self.fits_an_array = False

    def result(self) -> tuple[nodes.Leaf, str]:
        """The type of one value, and the guess in words."""
        words = f"{' and '.join(sorted(self.formats))} images"
        if not self.fits_an_array:
            return nodes.Scalar("encoded_image"), words
        # The fewest channels that lose nothing of any file.
        channels = (3 if self.channels & {3, 4} else 1) + bool(self.channels & {2, 4})
        # Every format is read, and this one writes the pixels back as they are.
        return nodes.Tensor(self.dtype, (*self.shape, channels), "png"), words


class SerializedTensors(_Content):
    def add(self, value: bytes, row: int) -> None:
        # A few stray bytes can parse as a tensor that is all one repeated value.
        most_bytes = _WIDEST_NUMBER * len(value)
        if not value.startswith(_TENSOR_START) or (size := tensor_bytes(value, ())) > most_bytes:
            raise ValueError("not a tensor")
        if not self.allowance.take(size, row, self.key):
            raise ValueError("too large a tensor")
        array = parse_tensor(value)
        self.dtype = self.dtype or array.dtype.name
        if array.dtype.name != self.dtype or self.dtype not in nodes.DTYPES or len(value) < 5:
            raise ValueError("not a tensor of the same numbers")
        self.add_shape(array.shape)

    def result(self) -> tuple[nodes.Leaf, str]:
        return nodes.Tensor(self.dtype, self.shape, "tensor"), f"serialized tensors of {self.dtype}"


@dataclass
class NestedLists:
    """Flat values under `key`, and the lengths of each level's rows under `others`."""

    key: str
    others: tuple[str, ...]
    stem: str  # What to name the field after.
    width: int = 0  # The values in each innermost item, once a record has shown that.

    def holds(self, values: Any, others: list[list[int]], row: int) -> bool:
        if any(min(lengths, default=0) < 0 for lengths in others):
            return False
        if any(sum(outer) != len(inner) for outer, inner in pairwise(others)):
            return False
        items = sum(others[-1])
        self.width = self.width or (len(values) // items if items else 0)
        return len(values) == items * self.width and (self.width > 0 or not items)


@dataclass
class ShapedArray:
    """An array under `key`. `others` has the key of its shape, or a key for each of its sizes."""

    key: str
    others: tuple[str, ...]
    kind: Kind
    inflates: Allowance | None = None  # If its bytes are compressed, what they may expand into.
    rank: int = 0
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)  # The first two, at most.
    share: int = 0  # The bytes, or the numbers, for each place in the shape.
    float_scores: Counter[int] = field(default_factory=Counter)  # By size. Over 0 is likely.

    def holds(self, values: Any, others: list[list[int]], row: int) -> bool:
        dims = [size for sizes in others for size in sizes]
        self.rank = self.rank or len(dims)
        if len(others) > 1 and any(len(sizes) != 1 for sizes in others):
            return False
        if not 0 < len(dims) == self.rank <= _MAX_RANK or min(dims) < 0:
            return False
        places = math.prod(dims)
        if len(self.shapes) < 2:
            self.shapes[tuple(dims)] += 1
        if self.kind == "bytes":
            if len(values) != 1 or (values := self._buffer(values[0], places, row)) is None:
                return False
            self.float_scores.update(
                {size: _float_score(values, size) for size in _ORDINARY_FLOATS}
            )
        self.share = self.share or (len(values) // places if places else 0)
        return len(values) == places * self.share and (self.share > 0 or not places)

    def _buffer(self, value: bytes, places: int, row: int) -> bytes | None:
        if (allowance := self.inflates) is None:
            return value
        most = min(8 * places, allowance.limit - allowance.taken[row], _MAX_INFLATED_BYTES)
        stream = zlib.decompressobj()
        try:
            inflated = stream.decompress(value, most + 1)
        except zlib.error:
            return None
        fits = allowance.take(len(inflated), row, self.key)
        return inflated if fits and stream.eof and not stream.unused_data else None

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if several records have it and none has another."""
        (shape, records), *others = self.shapes.items()
        return shape if records > 1 and all(shape) and not others else None

    def node(self) -> nodes.Tensor | None:
        """Its `shape_key`, or its `names`, are whole keys. None if no dtype fits."""
        has_shape_key = len(self.others) == 1
        # The dtypes to try, each with its size in the units of `share`.
        encoding, dtypes = "values", [(DTYPE_OF.get(self.kind, ""), 1)]
        if self.kind == "bytes":
            encoding = "zlib" if self.inflates else "raw"
            dtypes = [(f"float{8 * n}", n) for n in _ORDINARY_FLOATS if self.float_scores[n] > 0]
            dtypes += [
                ("uint8", 1),
                ("int16" if has_shape_key else "uint16", 2),
                ("int32", 4),
                ("int64", 8),
            ]
        # A height and a width alone may leave out a last axis of colours.
        colours = (1, 3, 4) if len(self.others) == 2 else (1,)
        for (dtype, size), channels in product(dtypes, colours):
            if size * channels == self.share:
                shape = (*(self.fixed_shape or [None] * self.rank), *[channels] * (channels > 1))
                if has_shape_key:
                    return nodes.Tensor(dtype, shape, encoding, self.others[0])
                names = () if self.fixed_shape else (*self.others, None)[: len(shape)]
                return nodes.Tensor(dtype, shape, encoding, names=names)
        return None


def _float_score(buffer: bytes, size: int) -> int:
    """A buffer does not say what its numbers are, but integers make unlikely floats.

    Small ones look vanishingly small, negative ones look like NaN, and opaque pixels look huge.
    One such float outweighs nine ordinary ones.
    """
    least, greatest = _ORDINARY_FLOATS[size]
    with np.errstate(invalid="ignore"):
        numbers = np.abs(
            np.frombuffer(buffer, f"<f{size}", min(len(buffer), _SAMPLED_BYTES) // size)
        )
        is_ordinary = (numbers >= least) & (numbers <= greatest)
    # Zeros and the usual marks for a missing value say nothing either way.
    neutral = np.array([0, np.inf, np.nan], f"<f{size}").view(f"<u{size}")
    is_odd = ~is_ordinary & ~np.isin(numbers.view(f"<u{size}"), neutral)
    return int(is_ordinary.sum() - 9 * is_odd.sum())


def relations_for(
    key: str, kind: Kind, integer_keys: Collection[str], allowance: Allowance
) -> Iterator[NestedLists | ShapedArray]:
    """What the names beside `key` suggest, the most telling first."""
    for ending, lengths_ending, first in _RAGGED:
        stem = key.removesuffix(ending)
        levels = (f"{stem}{lengths_ending}{n}" for n in range(first, first + _MAX_RANK))
        if key.endswith(ending) and (lengths := (*takewhile(integer_keys.__contains__, levels),)):
            yield NestedLists(key, lengths, stem)
            return
    folder = key[: key.rfind("/") + 1]
    prefixes = [f"{key}_", f"{folder}{_VALUES_SUFFIX.sub('', key.removeprefix(folder))}_", folder]
    shapes = [(f"{prefix}shape",) for prefix in (*prefixes, f"{key}/")]
    sizes = [
        tuple(prefix + name for name in names) for prefix in prefixes for names in _DIMENSION_NAMES
    ]
    for others in dict.fromkeys([*shapes, *sizes]):
        if key not in others and all(other in integer_keys for other in others):
            if kind == "bytes":
                yield ShapedArray(key, others, kind, inflates=allowance)
            yield ShapedArray(key, others, kind)
