"""What an image file says about itself before its pixels. Reading that needs no Pillow."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

ImageFormat = Literal["png", "jpeg", "webp", "bmp", "gif"]

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_PNG_PALETTE = 3
_PNG_CHANNELS = {0: 1, 2: 3, _PNG_PALETTE: 3, 4: 2, 6: 4}  # By colour type.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = frozenset({0x00, 0x01, *range(0xD0, 0xDA)})  # No length follows these.
_USUAL_JPEG_BYTES = 192  # With no metadata before it, the frame's header ends within so many.
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)


class ImageHeader(NamedTuple):
    format: ImageFormat
    height: int
    width: int
    channels: int
    """How many the pixels have when they are not converted. A palette counts as its colours."""
    dtype: Literal["uint8", "uint16"] = "uint8"
    has_palette: bool = False
    """Only for a PNG, where the indices may be class numbers."""


def read_header(data: bytes) -> ImageHeader:
    """Raises ValueError unless `data` starts as a PNG, JPEG, WebP, BMP or GIF file does."""
    try:
        if data.startswith(b"\xff\xd8\xff"):
            header = _usual_jpeg_header(data[:_USUAL_JPEG_BYTES]) or _jpeg_header(data)
        elif data.startswith(PNG_SIGNATURE):
            header = _png_header(data)
        elif data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
            header = _webp_header(data)
        elif data.startswith((b"GIF87a", b"GIF89a")):
            width, height = struct.unpack_from("<HH", data, 6)
            header = ImageHeader("gif", height, width, 3)
        elif data.startswith(b"BM") and int.from_bytes(data[14:18], "little") in _BMP_HEADER_SIZES:
            header = _bmp_header(data)
        else:
            raise ValueError(f"not a PNG, JPEG, WebP, BMP or GIF image; it starts {data[:16]!r}")
    except (struct.error, LookupError):
        cause = "its header is cut short or damaged"
        raise ValueError(f"the image cannot be decoded: {cause}") from None
    if header.height < 1 or header.width < 1:
        raise ValueError("the image cannot be decoded: its header gives it no pixels")
    return header


def png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Of each chunk: its name, its content, and the whole of it."""
    view, start = memoryview(data), len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, start)
        yield name, view[start + 8 : start + 8 + size], view[start : start + size + 12]
        start += size + 12


def _png_header(data: bytes) -> ImageHeader:
    name, width, height, bits, colour_type = struct.unpack_from(">4sIIBB", data, 12)
    if name != b"IHDR":
        raise LookupError
    channels, has_palette = _PNG_CHANNELS[colour_type], colour_type == _PNG_PALETTE
    if has_palette and any(name == b"tRNS" for name, _, _ in png_chunks(data)):
        channels = 4
    dtype: Literal["uint8", "uint16"] = "uint16" if bits == 16 else "uint8"
    return ImageHeader("png", height, width, channels, dtype, has_palette)


@lru_cache(maxsize=64)
def _usual_jpeg_header(start: bytes) -> ImageHeader | None:
    """Files of one size from one encoder start alike, so a dataset has few such starts."""
    try:
        return _jpeg_header(start)
    except (struct.error, LookupError):
        return None


def _jpeg_header(data: bytes) -> ImageHeader:
    position = 2
    while True:
        marker = data[position + 1]
        if data[position] != 0xFF or marker == 0xFF:  # Decoders pass over padding and junk.
            position += 1
        elif marker in _JPEG_FRAME_MARKERS:
            height, width, components = struct.unpack_from(">HHB", data, position + 5)
            return ImageHeader("jpeg", height, width, 1 if components == 1 else 3)
        elif marker in _JPEG_BARE_MARKERS:
            position += 2
        else:
            position += 2 + (data[position + 2] << 8 | data[position + 3])


def _webp_header(data: bytes) -> ImageHeader:
    chunk = data[12:16]
    if chunk == b"VP8 ":  # Lossy. The top two bits of each size are a hint for scaling.
        width, height = struct.unpack_from("<HH", data, 26)
        return ImageHeader("webp", height & 0x3FFF, width & 0x3FFF, 3)
    if chunk == b"VP8L":  # Lossless. The sizes have 14 bits each, and a flag for alpha follows.
        (bits,) = struct.unpack_from("<I", data, 21)
        height, width = (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
        return ImageHeader("webp", height, width, 4 if bits >> 28 & 1 else 3)
    if chunk != b"VP8X":
        raise LookupError
    flags, *sizes = struct.unpack_from("<I3s3s", data, 20)
    width, height = (int.from_bytes(size, "little") + 1 for size in sizes)
    return ImageHeader("webp", height, width, 4 if flags & 0x10 else 3)


def _bmp_header(data: bytes) -> ImageHeader:
    (size,) = struct.unpack_from("<I", data, 14)
    is_os2 = size == 12
    width, height, _, bits = struct.unpack_from("<HHHH" if is_os2 else "<iiHH", data, 18)
    channels = 4 if bits == 32 else 3
    if bits <= 8:
        count = (0 if is_os2 else struct.unpack_from("<I", data, 46)[0]) or 1 << bits
        step = 3 if is_os2 else 4
        palette = data[14 + size : 14 + size + min(count, 256) * step]
        channels = 1 if palette[::step] == palette[1::step] == palette[2::step] else 3
    return ImageHeader("bmp", abs(height), width, channels)  # Rows from the top have a minus sign.
