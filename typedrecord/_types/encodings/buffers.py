"""Arrays as a feature's own numbers, as raw bytes, and as serialized tensors."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault, brief
from typedrecord._types import markers
from typedrecord._types.elements.element import Require
from typedrecord._types.encodings.encoding import Dtype, Encoding
from typedrecord._types.markers import Dims
from typedrecord._wire.examples.slots import Form, Kind
from typedrecord._wire.numbers import tidy_bools, to_array
from typedrecord._wire.tensors import parse_tensor, serialize_tensor, tensor_bytes

_INFLATED_AT_ONCE = 4096  # Bytes of a zlib stream. They give at most about 4 MiB.


class Values(Encoding):
    """Row-major numbers in an int64 or a float feature."""

    name, marker, in_bytes, form, tfds = "values", None, False, "array", "none"

    def kind(self, dtype: str) -> Kind:
        return "float" if "float" in dtype else "int64"

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        same_bits = values.dtype == dtype or dtype == np.uint64
        flat = values.view(dtype) if same_bits else _narrow(values, sizes, dtype, require)
        return flat, sizes[:, np.newaxis]

    def write_column(self, flat: NDArray[Any], shapes: NDArray[np.int64]) -> tuple[Any, Any]:
        wire_dtype = np.int64 if flat.dtype.kind in "biu" else np.float32
        return tidy_bools(flat).astype(wire_dtype, copy=False), None


def _narrow(values: Any, sizes: Any, dtype: Dtype, require: Require) -> Any:
    """Cast to the declared dtype, and tell `require` which arrays that would change."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        changed = np.isinf(cast) != np.isinf(values) if values.dtype.kind == "f" else cast != values
    if changed.any():
        owners = np.searchsorted(np.cumsum(sizes), np.flatnonzero(changed), side="right")
        require(np.bincount(owners, minlength=len(sizes)) == 0)
    return cast


class RawBytes(Encoding):
    name, marker, tfds = "raw", markers.Raw(), "bytes"
    form: Form = "buffer"

    def encode(self, array: NDArray[Any]) -> bytes:
        return tidy_bools(array).astype(array.dtype.newbyteorder("<"), copy=False).tobytes()

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        if len(data) % dtype.itemsize:
            raise Fault(f"{len(data):,} bytes are not a whole number of {dtype} values")
        if dtype.kind == "b":
            return to_array(np.frombuffer(data, np.uint8), dtype)
        return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        require(sizes % dtype.itemsize == 0)
        flat = _narrow(values, sizes, dtype, require) if dtype.kind == "b" else values.view(dtype)
        return flat, sizes[:, np.newaxis] // dtype.itemsize

    def write_column(self, flat: NDArray[Any], shapes: NDArray[np.int64]) -> tuple[Any, Any]:
        little = np.ascontiguousarray(tidy_bools(flat), flat.dtype.newbyteorder("<"))
        return little.view(np.uint8), shapes.prod(axis=1) * flat.dtype.itemsize


class Zlib(RawBytes):
    name, marker, form, tfds = "zlib", markers.Raw(compression="zlib"), "list", "zlib"
    compresses, read_column, write_column = True, Encoding.read_column, Encoding.write_column

    def encode(self, array: NDArray[Any]) -> bytes:
        return zlib.compress(super().encode(array))

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        most = 0 if None in dims else dtype.itemsize * math.prod(filter(None, dims))
        inflater = zlib.decompressobj()
        try:
            buffer = inflater.decompress(data, most and most + 1)
        except zlib.error as error:
            raise Fault(f"{brief(data)} is not a whole zlib stream: {error}") from None
        if 0 < most < len(buffer):
            raise Fault(f"it inflates to more than the {most:,} bytes of the shape {dims}")
        if not inflater.eof or inflater.unused_data:
            raise Fault(f"the zlib stream {'has bytes after it' if inflater.eof else 'ends early'}")
        return super().decode(buffer, dtype, dims)

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        if None not in dims:
            return dtype.itemsize * math.prod(filter(None, dims))
        # Only inflating tells the size, so do that a piece at a time and keep nothing.
        inflater, size = zlib.decompressobj(), 0
        with suppress(zlib.error):
            for start in range(0, len(data), _INFLATED_AT_ONCE):
                size += len(inflater.decompress(data[start : start + _INFLATED_AT_ONCE]))
                if size > limit or inflater.eof:
                    break
        return size


class TensorBytes(Encoding):
    name, marker, holds_shape = "tensor", markers.SerializedTensor(), True

    def encode(self, array: NDArray[Any]) -> bytes:
        return serialize_tensor(array)

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        return parse_tensor(data, dtype)

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        return tensor_bytes(data, dims)
