"""Recognising bytes values that say what they are: images and serialized tensors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from typedrecord._infer.survey import is_text
from typedrecord._schema import nodes
from typedrecord._wire.image_headers import read_header
from typedrecord._wire.images import decode_image
from typedrecord._wire.tensors import parse_tensor, tensor_bytes

_TENSOR_START = b"\x08"  # The tag of the dtype, which every writer puts first.
_WIDEST_NUMBER = 16


class Rooms:
    """All the features of a record draw on one `max_record_bytes`, as they do in a reader."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.taken: dict[int, int] = {}
        """By row, for the records at hand."""
        self.refused_keys: set[str] = set()


class Room(NamedTuple):
    """One record's room, as one of its features sees it."""

    rooms: Rooms
    row: int
    key: str

    @property
    def left(self) -> int:
        return self.rooms.limit - self.rooms.taken.get(self.row, 0)

    def take(self, size: int) -> bool:
        """Whether an array of so many bytes still fits. If it does, it is counted."""
        if size > self.left:
            self.rooms.refused_keys.add(self.key)
            return False
        self.rooms.taken[self.row] = self.rooms.taken.get(self.row, 0) + size
        return True


class Content(ABC):
    """A guess at what one key's values hold. It is dropped once a value contradicts it."""

    def __init__(self) -> None:
        self._values = 0
        self._dtype = ""
        self._dims: nodes.Shape = ()

    @abstractmethod
    def add(self, value: bytes, room: Room) -> None:
        """Raises ValueError if the value contradicts the guess. `room` is its record's."""

    @abstractmethod
    def node(self) -> nodes.Leaf: ...

    @abstractmethod
    def description(self) -> str: ...

    def _add_shape(self, shape: tuple[int, ...]) -> None:
        dims = self._dims if self._values else shape
        pairs = zip(dims, shape, strict=True)  # Another rank raises ValueError.
        self._dims = tuple(size if size == dim and size else None for dim, size in pairs)
        self._values += 1

    def _shape(self) -> nodes.Shape:
        """One value alone cannot show that a size is fixed."""
        return self._dims if self._values > 1 else (None,) * len(self._dims)


class Images(Content):
    def __init__(self, *, decodes: bool) -> None:
        """Without `decodes` only headers are read, which is quick but misses damage."""
        super().__init__()
        self._decodes = decodes
        self._fits_an_array = True
        self._formats: set[str] = set()
        self._channels: set[int] = set()

    def add(self, value: bytes, room: Room) -> None:
        header = read_header(value)
        if header.format == "gif" and is_text(value):  # A sentence can start with GIF89a.
            raise ValueError("text, not an image")
        self._add_shape((header.height, header.width))
        self._formats.add(header.format)
        self._channels.add(header.channels)
        self._dtype = self._dtype or header.dtype
        self._fits_an_array &= self._dtype == header.dtype
        size = header.height * header.width * header.channels * np.dtype(header.dtype).itemsize
        self._fits_an_array = self._fits_an_array and room.take(size)
        if self._decodes and self._fits_an_array:
            try:
                decode_image(value, header)
            except (ValueError, ImportError):
                self._fits_an_array = False

    def node(self) -> nodes.Leaf:
        if not self._fits_an_array:
            return nodes.Scalar("encoded_image")
        # The fewest channels that lose nothing of any file.
        channels = (3 if self._channels & {3, 4} else 1) + bool(self._channels & {2, 4})
        # Every format is read, and this one writes the pixels back as they are.
        return nodes.Tensor(self._dtype, (*self._shape(), channels), "png")

    def description(self) -> str:
        return f"{' and '.join(sorted(self._formats)).upper().replace('AND', 'and')} images"


class SerializedTensors(Content):
    def add(self, value: bytes, room: Room) -> None:
        # A few stray bytes can parse as a tensor that is all one repeated value.
        most_bytes = _WIDEST_NUMBER * len(value)
        if not value.startswith(_TENSOR_START) or (size := tensor_bytes(value, ())) > most_bytes:
            raise ValueError("not a tensor")
        if not room.take(size):
            raise ValueError("too large a tensor")
        array = parse_tensor(value)
        self._dtype = self._dtype or array.dtype.name
        if array.dtype.name != self._dtype or self._dtype not in nodes.DTYPES or len(value) < 5:
            raise ValueError("not a tensor of the same numbers")
        self._add_shape(array.shape)

    def node(self) -> nodes.Leaf:
        return nodes.Tensor(self._dtype, self._shape(), "tensor")

    def description(self) -> str:
        return f"serialized tensors of {self._dtype}"
