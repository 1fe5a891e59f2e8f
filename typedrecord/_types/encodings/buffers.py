"""Arrays as a feature's own numbers, as raw bytes, and as serialized tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.fault import Fault
from typedrecord._base.numbers import to_array
from typedrecord._types import markers
from typedrecord._types.elements.base import Require
from typedrecord._types.encodings.base import Dtype, Encoding
from typedrecord._types.markers import Dims
from typedrecord._wire.slots import Kind
from typedrecord._wire.tensors import parse_tensor, serialize_tensor, tensor_bytes


class Values(Encoding):
    """Row-major numbers in an int64 or a float feature."""

    name, marker, in_bytes, form = "values", None, False, "array"

    def kind(self, dtype: str) -> Kind:
        return "float" if "float" in dtype else "int64"

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        same_bits = values.dtype == dtype or dtype == np.uint64
        flat = values.view(dtype) if same_bits else _narrow(values, sizes, dtype, require)
        return flat, sizes[:, np.newaxis]


def _narrow(values: Any, sizes: Any, dtype: Dtype, require: Require) -> Any:
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        changed = np.isinf(cast) != np.isinf(values) if values.dtype.kind == "f" else cast != values
    if changed.any():
        owners = np.searchsorted(np.cumsum(sizes), np.flatnonzero(changed), side="right")
        require(np.bincount(owners, minlength=len(sizes)) == 0)
    return cast


def _tidy(array: NDArray[Any]) -> NDArray[Any]:
    """A bool array that is a view of other bytes may hold more than 0 and 1."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype.kind == "b" else array


class Raw(Encoding):
    name, marker, form = "raw", markers.Raw(), "buffer"

    def encode(self, array: NDArray[Any]) -> bytes:
        return _tidy(array).astype(array.dtype.newbyteorder("<"), copy=False).tobytes()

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


class SerializedTensor(Encoding):
    name, marker, holds_shape = "tensor", markers.SerializedTensor(), True

    def encode(self, array: NDArray[Any]) -> bytes:
        return serialize_tensor(_tidy(array))

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        return parse_tensor(data)

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        return tensor_bytes(data)


FAMILY = (Values(), Raw(), SerializedTensor())
