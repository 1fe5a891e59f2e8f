"""The ways to store an array: a feature's own numbers, raw bytes, a tensor or an image file."""

import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._faults import Fault, brief, each
from typedrecord._types.elements.element import Require, convert_each
from typedrecord._types.markers import ArrayMarker, Dims, Image, Raw, SerializedTensor, check_shape
from typedrecord._wire.examples.slots import Form, Kind
from typedrecord._wire.images import ImageHeader, decode_image, encode_image, read_header
from typedrecord._wire.numbers import tidy_bools, to_array
from typedrecord._wire.tensors import parse_tensor, serialize_tensor, tensor_bytes

Dtype = np.dtype[Any]
Arrays = tuple[NDArray[Any], NDArray[np.int64]]  # All their values, and a shape for each.

_INFLATED_AT_ONCE = 4096  # Bytes of a zlib stream. They give at most about 4 MiB.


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
    ) -> Arrays:
        """Decode a column. If the encoding does not hold shapes, each array is flat.

        `values` is the wire's column in this encoding's `form`. Where one array takes several of
        its entries, `sizes` says how many each takes.
        """
        arrays = convert_each(lambda v: self.read(v, dtype, dims), values.tolist(), object, require)
        return flatten_arrays(list(arrays), dtype, len(dims) if self.holds_shape else 1)

    def write_column(self, flat: NDArray[Any], shapes: NDArray[np.int64]) -> tuple[Any, Any]:
        """Encode arrays whose values are end to end in `flat`, and return the wire's column.

        If that column is one run of bytes, the second result is each array's number of bytes. For
        an array that cannot be encoded, this raises a Fault with that array's index.
        """
        parts = np.split(flat, shapes.prod(axis=1).cumsum())
        return each(self.encode, map(np.reshape, parts, shapes.tolist())), None


def flatten_arrays(arrays: list[Any], dtype: Any, rank: int) -> Arrays:
    flat = np.concatenate([np.zeros(0, dtype), *(array.ravel() for array in arrays)])
    return flat, np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)


class Values(Encoding):
    """Row-major numbers in an int64 or a float feature."""

    name, marker, in_bytes, form, tfds = "values", None, False, "array", "none"

    def kind(self, dtype: str) -> Kind:
        return "float" if "float" in dtype else "int64"

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> Arrays:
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
    name, marker, tfds = "raw", Raw(), "bytes"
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
    ) -> Arrays:
        require(sizes % dtype.itemsize == 0)
        flat = _narrow(values, sizes, dtype, require) if dtype.kind == "b" else values.view(dtype)
        return flat, sizes[:, np.newaxis] // dtype.itemsize

    def write_column(self, flat: NDArray[Any], shapes: NDArray[np.int64]) -> tuple[Any, Any]:
        little = np.ascontiguousarray(tidy_bools(flat), flat.dtype.newbyteorder("<"))
        return little.view(np.uint8), shapes.prod(axis=1) * flat.dtype.itemsize


class Zlib(RawBytes):
    name, marker, form, tfds = "zlib", Raw(compression="zlib"), "list", "zlib"
    compresses, read_column, write_column = True, Encoding.read_column, Encoding.write_column

    def encode(self, array: NDArray[Any]) -> bytes:
        return zlib.compress(super().encode(array))

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        most = 0 if None in dims else self.decoded_bytes(data, dtype, dims, 0)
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
    name, marker, holds_shape = "tensor", SerializedTensor(), True

    def encode(self, array: NDArray[Any]) -> bytes:
        return serialize_tensor(array)

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        return parse_tensor(data, dtype)

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        return tensor_bytes(data, dims)


class ImageFile(Encoding):
    """The marker's format is the one to write. Any format is read, whatever the marker says.

    A float32 image has one channel, and each float's four bytes are stored as an RGBA pixel.
    """

    holds_shape, compresses, rank = True, True, 3
    marker: Image

    def __init__(self, marker: Image, channels: Mapping[str, tuple[int, ...]], lossy: bool) -> None:
        self.name = self.image_format = marker.format
        self.marker, self.lossy = marker, lossy
        self._channels = channels  # By dtype.

    def objection(self, dtype: str, dims: Dims) -> tuple[str, str] | None:
        channels, name = self._channels.get(dtype), self.name.upper()
        if channels is None:
            return f"a {name} cannot hold {dtype}", "use np.uint8, or Raw()"
        if len(dims) < 2 or dims[2:] not in [(), (None,), *zip(channels)]:
            return (
                f"a {name} of {dtype} cannot have the shape {dims}",
                f"use (height, width), or (height, width, channels) with channels in {channels}",
            )
        return None

    def sizes(self, dtype: str, axis: int) -> Sequence[int]:
        return self._channels[dtype] if axis == 2 else range(1, 2**31)

    def encode(self, array: NDArray[Any]) -> bytes:
        if array.dtype == np.float32:
            if array.shape[2:] not in [(), (1,)]:
                raise ValueError(f"a float32 image has one channel, not shape {array.shape}")
            array = np.ascontiguousarray(np.atleast_3d(array), "<f4").view(np.uint8)
        return encode_image(array, self.marker.format)

    def decode(self, data: bytes, dtype: Dtype, dims: Dims, out: Any = None) -> NDArray[Any]:
        header = read_header(data)
        shape = _decoded_shape(header, dtype, dims)
        if dtype == np.float32:
            return decode_image(data, header).view("<f4").astype(dtype, copy=False).reshape(shape)
        if len(shape) == 2:
            return decode_image(data, header, 1, keep_indices=True, out=out)
        return decode_image(data, header, shape[2], out=out).reshape(shape)

    def read_column(
        self, values: Any, sizes: Any, dtype: Dtype, dims: Dims, require: Require
    ) -> Arrays:
        shape = tuple(dim for dim in dims if dim is not None)
        if shape != dims:
            return super().read_column(values, sizes, dtype, dims, require)
        pixels = np.empty((len(values), *shape), dtype)

        def fill(row: int) -> bool:
            decoded = self.decode(values[row], dtype, dims, pixels[row])
            if decoded.base is not pixels:
                pixels[row] = decoded
            return True

        convert_each(fill, list(range(len(values))), bool, require)
        return pixels.reshape(-1), np.full((len(values), len(shape)), shape, np.int64)

    def decoded_bytes(self, data: bytes, dtype: Dtype, dims: Dims, limit: int) -> int:
        try:
            return math.prod(_decoded_shape(read_header(data), dtype, dims)) * dtype.itemsize
        except ValueError:
            return 0


def _decoded_shape(header: ImageHeader, dtype: Dtype, dims: Dims) -> tuple[int, ...]:
    """Raises ValueError if the image does not fit the field, before any pixel is decoded."""
    channels = header.channels
    if dtype == np.float32:
        if (header.format, header.dtype, channels) != ("png", "uint8", 4) or header.has_palette:
            raise ValueError(
                "a float32 image is a PNG with four channels of 8 bits, and this is a "
                f"{header.format.upper()} with {channels} of {header.dtype}"
            )
        channels = 1
    elif dtype != header.dtype:  # TensorFlow would rescale the values, which changes them.
        raise ValueError(
            f"expected an array of {dtype}, found one of {header.dtype}: declare that dtype, "
            "or EncodedImage if the files differ"
        )
    shape = (header.height, header.width, *(dim or channels for dim in dims[2:]))
    check_shape(shape, dims)
    return shape


_PNG_CHANNELS = {"uint8": (1, 2, 3, 4), "uint16": (1, 2, 3, 4), "float32": (1,)}
_PNG = ImageFile(Image("png"), _PNG_CHANNELS, lossy=False)
_JPEG = ImageFile(Image("jpeg"), {"uint8": (1, 3)}, lossy=True)
ENCODINGS = {one.name: one for one in (Values(), RawBytes(), Zlib(), TensorBytes(), _PNG, _JPEG)}
