"""Arrays as image files."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._types.elements.element import Require, convert_each
from typedrecord._types.encodings.encoding import Dtype, Encoding
from typedrecord._types.markers import Dims, Image, check_shape
from typedrecord._wire.images.headers import ImageHeader, read_header
from typedrecord._wire.images.pixels import decode_image, encode_image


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
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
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
            shape = _decoded_shape(read_header(data), dtype, dims)
        except ValueError:
            return 0
        return math.prod(shape) * dtype.itemsize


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
PNG = ImageFile(Image("png"), _PNG_CHANNELS, lossy=False)
JPEG = ImageFile(Image("jpeg"), {"uint8": (1, 3)}, lossy=True)
