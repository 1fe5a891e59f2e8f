"""Arrays as image files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._types.encodings.base import Dtype, Encoding
from typedrecord._types.markers import Dims, Image
from typedrecord._wire.images import decode_image, encode_image


class ImageFile(Encoding):
    holds_shape, rank = True, 3
    marker: Image

    def __init__(self, marker: Image, channels: Mapping[str, tuple[int, ...]], lossy: bool) -> None:
        self.name, self.marker, self.lossy = marker.format, marker, lossy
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
        return encode_image(array, self.marker.format)

    def decode(self, data: bytes, dtype: Dtype, dims: Dims) -> NDArray[Any]:
        pixels = decode_image(data)
        return pixels[:, :, np.newaxis] if pixels.ndim == 2 and len(dims) == 3 else pixels


FAMILY = (
    ImageFile(Image("png"), {"uint8": (1, 2, 3, 4), "uint16": (1,)}, lossy=False),
    ImageFile(Image("jpeg"), {"uint8": (1, 3)}, lossy=True),
)
