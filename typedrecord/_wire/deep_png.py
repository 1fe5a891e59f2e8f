"""PNG files with several channels of 16 bits, which Pillow cuts to 8 bits and cannot write."""

from __future__ import annotations

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._wire.image_headers import PNG_SIGNATURE, ImageHeader, png_chunks

_COLOUR_TYPES = {2: 4, 3: 2, 4: 6}  # By the number of channels.
_INTERLACE_OFFSET = 28
_DIFFERENCE_FROM_ABOVE = 2  # A row filter's number.


def encode_deep_png(array: NDArray[Any]) -> bytes:
    height, width, channels = array.shape
    rows = np.ascontiguousarray(array, ">u2").view(np.uint8).reshape(height, -1)
    differences = np.diff(rows, axis=0, prepend=np.uint8(0))
    filtered = np.insert(differences, 0, _DIFFERENCE_FROM_ABOVE, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 16, _COLOUR_TYPES[channels], 0, 0, 0)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(filtered.tobytes()), b"IEND": b""}
    return PNG_SIGNATURE + b"".join(map(png_chunk, chunks, chunks.values()))


def png_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def decode_deep_png(data: bytes, header: ImageHeader) -> NDArray[np.uint16]:
    from PIL import Image

    stream = b"".join(body for name, body in png_chunks(data) if name == b"IDAT")

    def unpack(mode: str, layout: str) -> NDArray[np.uint8]:
        size, interlace = (header.width, header.height), data[_INTERLACE_OFFSET]
        return np.asarray(Image.frombytes(mode, size, stream, "zip", layout, interlace))

    if header.channels == 2:
        return unpack("RGBA", "RGBA").view(">u2").astype(np.uint16)
    # Pillow keeps each sample's high byte. Told the wrong byte order, it keeps the low one.
    mode = "RGB" if header.channels == 3 else "RGBA"
    high, low = unpack(mode, f"{mode};16B"), unpack(mode, f"{mode};16L")
    return np.asarray(high.astype(np.uint16) << 8 | low, np.uint16)
