"""`Encoding`: everything that the package knows about one way to store an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.fault import each
from typedrecord._types.elements.base import Require, convert_each
from typedrecord._types.markers import ArrayMarker, Dims, check_shape
from typedrecord._wire.slots import Form, Kind

Dtype = np.dtype[Any]


class Encoding:
    """Unless `in_bytes` is off, each array is one bytes value.

    A subclass must give `name`, `marker`, `encode` and `decode`. Those two raise Fault or
    ValueError for what they cannot take.
    """

    name: str  # Schemas store it, so it never changes.
    marker: ArrayMarker | None  # What a model declares, with its options.

    lossy = False
    compresses = False  # Then decoding is slow and releases the GIL, so threads can share it.
    holds_shape = False  # If not, `decode` gives a flat array, and the layout keeps the shape.
    in_bytes = True
    rank = 1  # Of an array that has no `Shape`.
    form: Form = "list"

    @property
    def may_expand(self) -> bool:
        """Whether a few bytes can stand for a large array, whose size `decoded_bytes` tells."""
        return type(self).decoded_bytes is not Encoding.decoded_bytes

    def kind(self, dtype: str) -> Kind:
        return "bytes"

    def objection(self, dtype: str, dims: Dims) -> tuple[str, str] | None:
        """The cause and the remedy, if it cannot hold arrays that are declared like this."""
        return None

    def sizes(self, dtype: str, axis: int) -> Sequence[int]:
        """The lengths that it can hold on an axis, in rising order."""
        return range(2**31)

    def encode(self, array: NDArray[Any]) -> bytes:
        raise NotImplementedError

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        """A new, writable array."""
        raise NotImplementedError

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        """How much memory `decode` would fill, found without filling it.

        Any answer above `limit` will do if the true one is. Damaged data is left to `decode`.
        """
        return len(data)

    def read(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        """`decode`, held to what the field declares."""
        array = self.decode(data, dtype, dims)
        if array.dtype != dtype:
            raise ValueError(f"expected an array of {dtype}, found one of {array.dtype}")
        if self.holds_shape:
            check_shape(array.shape, dims)
        return array

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All the arrays' values end to end, and a row for each array: its shape if the encoding
        holds that, and otherwise its one count of values.

        `values` is the wire's column in this encoding's `form`. `sizes` has each array's share of
        it, where one array takes more than one entry.
        """
        arrays = convert_each(lambda v: self.read(v, dtype, dims), values.tolist(), object, require)
        return flatten_arrays(list(arrays), dtype, len(dims) if self.holds_shape else 1)

    def write_column(
        self, flat: NDArray[Any], shapes: NDArray[np.int64]
    ) -> tuple[Any, NDArray[np.int64] | None]:
        """The wire's column for arrays whose values are end to end in `flat`.

        Also returns each array's bytes, if the column is one run of them. Raises a Fault whose
        index is that of an array which it cannot take.
        """
        parts = np.split(flat, shapes.prod(axis=1).cumsum())
        return each(self.encode, map(np.reshape, parts, shapes.tolist())), None


def flatten_arrays(
    arrays: list[Any], dtype: Any, rank: int
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """All the values, and one row of dimensions for each array."""
    flat = np.concatenate([np.zeros(0, dtype), *(array.ravel() for array in arrays)])
    return flat, np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
