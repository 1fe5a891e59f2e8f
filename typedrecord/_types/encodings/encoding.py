"""`Encoding`: everything that the package knows about one way to store an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import each
from typedrecord._types.elements.element import Require, convert_each
from typedrecord._types.markers import ArrayMarker, Dims, check_shape
from typedrecord._wire.examples.slots import Form, Kind

Dtype = np.dtype[Any]


class Encoding:
    """One way to store an array. Each array is one bytes value, unless `in_bytes` is False.

    A subclass must give `name`, `marker`, `encode` and `decode`. The two methods raise Fault or
    ValueError for an array or bytes that they cannot take.
    """

    name: str  # Schemas store it, so it never changes.
    marker: ArrayMarker | None  # What a model declares, with its options.

    lossy = False
    compresses = False  # Then decoding is slow and releases the GIL, so threads can share it.
    holds_shape = False  # If not, `decode` gives a flat array, and the layout keeps the shape.
    in_bytes = True
    rank = 1  # The number of axes of an array that declares no `Shape`.
    form: Form = "list"
    image_format: str | None = None  # The format that it writes, if each array is an image file.
    tfds: str | None = None  # What TFDS calls it, if a TFDS `Tensor` can have it.

    @property
    def may_expand(self) -> bool:
        """Whether a few bytes can stand for a large array, whose size `decoded_bytes` tells."""
        return type(self).decoded_bytes is not Encoding.decoded_bytes

    def kind(self, dtype: str) -> Kind:
        return "bytes"

    def objection(self, dtype: str, dims: Dims) -> tuple[str, str] | None:
        """Return a cause and a remedy if arrays of this dtype and shape cannot be stored."""
        return None

    def sizes(self, dtype: str, axis: int) -> Sequence[int]:
        """The lengths that it can hold on an axis, in rising order."""
        return range(2**31)

    def encode(self, array: NDArray[Any]) -> bytes:
        raise NotImplementedError

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        """Return the array in `data`. It must be writable, and share no memory with `data`."""
        raise NotImplementedError

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        """Return how much memory `decode` would fill, without filling it.

        Once the size is known to pass `limit`, any number above that will do. This does not raise
        for damaged data, since `decode` will.
        """
        return len(data)

    def read(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        """Decode an array, and check that it has the dtype and shape that the field declares."""
        array = self.decode(data, dtype, dims)
        if array.dtype != dtype:
            raise ValueError(f"expected an array of {dtype}, found one of {array.dtype}")
        if self.holds_shape:
            check_shape(array.shape, dims)
        return array

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Decode a column of arrays, and return all their values end to end, and their shapes.

        The shapes have a row for each array. If the encoding does not hold shapes, that row is just
        the array's number of values.

        `values` is the wire's column in this encoding's `form`. Where one array takes several of
        its entries, `sizes` says how many each takes.
        """
        arrays = convert_each(lambda v: self.read(v, dtype, dims), values.tolist(), object, require)
        return flatten_arrays(list(arrays), dtype, len(dims) if self.holds_shape else 1)

    def write_column(
        self, flat: NDArray[Any], shapes: NDArray[np.int64]
    ) -> tuple[Any, NDArray[np.int64] | None]:
        """Encode arrays whose values are end to end in `flat`, and return the wire's column.

        If that column is one run of bytes, the second result is each array's number of bytes. For
        an array that cannot be encoded, this raises a Fault with that array's index.
        """
        parts = np.split(flat, shapes.prod(axis=1).cumsum())
        return each(self.encode, map(np.reshape, parts, shapes.tolist())), None


def flatten_arrays(
    arrays: list[Any], dtype: Any, rank: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """All the values, and one row of dimensions for each array."""
    flat = np.concatenate([np.zeros(0, dtype), *(array.ravel() for array in arrays)])
    return flat, np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
