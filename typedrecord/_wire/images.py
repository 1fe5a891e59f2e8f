"""Image files: what their headers say, which needs no Pillow, and their pixels, which do.

Channels are converted as `tf.io.decode_image` does.
"""

from __future__ import annotations

import functools
import io
import struct
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import describe
from typedrecord._extras import needs_extra

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

ImageFormat = Literal["png", "jpeg", "webp", "bmp", "gif"]

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PALETTE = 3
_PNG_CHANNELS = {0: 1, 2: 3, _PNG_PALETTE: 3, 4: 2, 6: 4}  # By colour type.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = frozenset({0x00, 0x01, *range(0xD0, 0xDA)})  # No length follows these.
_USUAL_JPEG_BYTES = 192  # With no metadata before it, the frame's header ends within so many.
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)

_JPEG_QUALITY = 95
_JPEG_MAX_SIDE = 65_500
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# How libpng weighs red, green and blue for TensorFlow, in parts of 2**15.
_GREY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)
_SRGB_GAMMA = 0.45455
_PNG_COLOUR_TYPES = {2: 4, 3: 2, 4: 6}  # By the number of channels.
_PNG_PIXEL_HINTS = (b"tRNS", b"gAMA", b"sRGB")  # Transparency, and how colour turns grey.
_PNG_INTERLACE_OFFSET = 28
_DIFFERENCE_FROM_ABOVE = 2  # The number of a PNG's row filter.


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
        elif data.startswith(_PNG_SIGNATURE):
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


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Of each chunk: its name, its content, and the whole of it."""
    view, start = memoryview(data), len(_PNG_SIGNATURE)
    while start + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, start)
        yield name, view[start + 8 : start + 8 + size], view[start : start + size + 12]
        start += size + 12


def png_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def _png_header(data: bytes) -> ImageHeader:
    name, width, height, bits, colour_type = struct.unpack_from(">4sIIBB", data, 12)
    if name != b"IHDR":
        raise LookupError
    channels, has_palette = _PNG_CHANNELS[colour_type], colour_type == _PNG_PALETTE
    if has_palette and any(name == b"tRNS" for name, _, _ in _png_chunks(data)):
        channels = 4
    dtype: Literal["uint8", "uint16"] = "uint16" if bits == 16 else "uint8"
    return ImageHeader("png", height, width, channels, dtype, has_palette)


@functools.lru_cache(maxsize=64)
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


def encode_image(array: NDArray[Any], format: Literal["png", "jpeg"]) -> bytes:
    """Encode pixels of shape (H, W) or (H, W, channels).

    Raises ValueError for a shape or dtype that the format cannot hold.
    """
    with needs_extra("image", "encoding an image"):
        from PIL import Image

    if format not in ("png", "jpeg"):
        raise ValueError(f"the image format must be 'png' or 'jpeg', not {format!r}")
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels > 4 or array.size == 0:
        raise ValueError(
            f"an image has shape (H, W) or (H, W, 1 to 4) and some pixels, not shape {array.shape}"
        )
    if array.dtype != np.uint8 and (format, array.dtype.name) != ("png", "uint16"):
        raise ValueError(f"an image is uint8, or uint16 for a PNG, not {array.dtype}")
    if format == "jpeg" and channels in (2, 4):
        raise ValueError(f"JPEG has no alpha, so it cannot hold {channels} channels: use PNG")
    if format == "jpeg" and max(array.shape[:2]) > _JPEG_MAX_SIDE:
        raise ValueError(f"a JPEG's sides are at most {_JPEG_MAX_SIDE:,} pixels: use PNG")
    if channels == 1:
        array = array.reshape(array.shape[:2])
    elif array.dtype != np.uint8:
        return _encode_deep_png(array)
    options: dict[str, Any] = {"quality": _JPEG_QUALITY} if format == "jpeg" else {}
    encoded = io.BytesIO()
    Image.fromarray(array).save(encoded, format, **options)
    return encoded.getvalue()


def decode_image(
    data: bytes,
    header: ImageHeader | None = None,
    channels: int | None = None,
    *,
    keep_indices: bool = False,
    out: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Decode to a new array of the header's size and dtype: (H, W) if grey, else (H, W, channels).

    Args:
        channels: convert to so many, and not to the number in the header.
        keep_indices: a PNG with a palette gives its indices, and not its colours.
        out: an array of the result's size, which is returned if the decoder can fill it in place.

    Raises ValueError for data that is no image, a damaged image, or an animation.
    """
    header = header or read_header(data)
    channels = channels or header.channels
    if header.format == "jpeg" and (quick := _quick_jpeg(data, header, channels, out)) is not None:
        return quick
    with needs_extra("image", "decoding an image"):
        from PIL import Image, UnidentifiedImageError

    if header.format == "png":  # Pillow refuses a picture over a long or damaged comment.
        chunks = _png_chunks(data)  # One whose name starts with a capital decides the pixels.
        kept = (one for name, _, one in chunks if name[:1].isupper() or name in _PNG_PIXEL_HINTS)
        data = b"".join((_PNG_SIGNATURE, *kept))
    try:
        with Image.open(io.BytesIO(data), formats=(header.format.upper(),)) as picture:
            if picture.size != (header.width, header.height):
                cause = "its header gives two different sizes"
            elif header.format in ("gif", "webp") and getattr(picture, "is_animated", False):
                cause = "it is an animation. Read it as an EncodedImage, or as bytes"
            elif keep_indices and header.has_palette:
                return np.array(picture)
            else:
                return _pixels(picture, data, header, channels)
    except UnidentifiedImageError:
        cause = f"its {header.format.upper()} header is damaged, or of a kind that Pillow lacks"
    except MemoryError:
        raise
    except Exception as error:  # Pillow reports damage with many types, SyntaxError among them.
        raise ValueError(f"the image cannot be decoded: {describe(error)}") from error
    raise ValueError(f"the image cannot be decoded: {cause}")


@functools.cache
def _simplejpeg() -> tuple[Any, Any]:
    """That optional module and Pillow's, or None for both."""
    try:
        import simplejpeg
        from PIL import Image
    except ImportError:
        return None, None
    return simplejpeg, Image


def _quick_jpeg(
    data: bytes, header: ImageHeader, channels: int, out: NDArray[Any] | None
) -> NDArray[Any] | None:
    """A shortcut past Pillow. Both use libjpeg-turbo, and with these settings their pixels agree.

    Like the kernel, this reports no errors: it declines what is unusual, and Pillow then decides.
    """
    (simplejpeg, pillow), size = _simplejpeg(), (header.height, header.width)
    if simplejpeg is None or channels not in (1, 3):
        return None
    if pillow.MAX_IMAGE_PIXELS is not None and size[0] * size[1] > pillow.MAX_IMAGE_PIXELS:
        return None
    try:
        height, width, stored_as, _ = simplejpeg.decode_jpeg_header(data)
        if (height, width) != size or stored_as in ("CMYK", "YCCK"):
            return None
        space, shape = ("GRAY", size) if channels == 1 else ("RGB", (*size, 3))
        out = np.empty(shape, np.uint8) if out is None else out
        simplejpeg.decode_jpeg(data, space, fastdct=False, fastupsample=False, buffer=out)
    except (ValueError, KeyError):  # KeyError is for a subsampling that it has no name for.
        return None
    return out


def _pixels(picture: Picture, data: bytes, header: ImageHeader, channels: int) -> NDArray[Any]:
    if header.dtype == "uint16":
        deep = np.array(picture) if header.channels == 1 else _decode_deep_png(data, header)
        return _convert_deep(np.atleast_3d(deep), channels, picture.info.get("transparency"))
    if header.format == "jpeg" and channels == 1:
        picture.draft("L", None)  # The file's own brightness channel, with no trip through RGB.
    elif header.format == "png" and channels == 1 and header.channels > 2:
        gamma = _SRGB_GAMMA if "srgb" in picture.info else picture.info.get("gamma")
        return _grey(_in_mode(picture, "RGB"), gamma)
    elif header.format == "gif" and channels == 3 and "transparency" in picture.info:
        rgba = _in_mode(picture, "RGBA")
        return np.where(rgba[:, :, 3:] > 0, rgba[:, :, :3], np.uint8(0))
    elif header.format == "bmp" and channels == header.channels == 4 and picture.mode == "RGB":
        return np.dstack([_in_mode(picture, "RGB"), _fourth_bytes_of_bmp(data, header)])
    return _in_mode(picture, _MODES[channels])


def _in_mode(picture: Picture, mode: str) -> NDArray[Any]:
    if "A" not in mode:
        picture.load()
        picture.info.pop("transparency", None)  # Or Pillow warns that it is lost.
    return np.array(picture if picture.mode == mode else picture.convert(mode))


def _grey(rgb: NDArray[np.uint8], gamma: float | None) -> NDArray[np.uint8]:
    """As libpng computes it: in linear light, if the file has a gamma that is not close to 1."""
    if not gamma or abs(gamma - 1) <= 0.05:
        return (rgb @ _GREY_WEIGHTS >> 15).astype(np.uint8)
    levels = np.arange(256) / 255
    to_linear, from_linear = (
        (255 * levels**power + 0.5).astype(np.uint8) for power in (1 / gamma, gamma)
    )
    mixed = from_linear[to_linear[rgb] @ _GREY_WEIGHTS + (1 << 14) >> 15]
    return np.where((rgb == rgb[:, :, :1]).all(axis=2), rgb[:, :, 0], mixed)


def _convert_deep(pixels: NDArray[Any], channels: int, transparent: Any) -> NDArray[np.uint16]:
    """Pillow converts only 8-bit channels. `transparent` is the colour that stands for that."""
    pixels = pixels.astype(np.uint16, copy=False)
    if pixels.shape[2] != channels:
        has_alpha = pixels.shape[2] in (2, 4)
        colour = pixels[:, :, :-1] if has_alpha else pixels
        if has_alpha:
            alpha = pixels[:, :, -1]
        else:
            is_opaque = (colour != (-1 if transparent is None else transparent)).any(axis=2)
            alpha = is_opaque * np.uint16(0xFFFF)
        if channels > 2:
            colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
        elif colour.shape[2] == 3:
            colour = (colour @ _GREY_WEIGHTS + (1 << 14) >> 15).astype(np.uint16)
        pixels = np.dstack([colour, alpha] if channels in (2, 4) else [colour])
    return np.ascontiguousarray(pixels[:, :, 0] if channels == 1 else pixels)


def _fourth_bytes_of_bmp(data: bytes, header: ImageHeader) -> NDArray[np.uint8]:
    """Pillow takes them for padding, and TensorFlow for alpha."""
    start, _, _, signed_height = struct.unpack_from("<IIii", data, 10)
    pixels = np.frombuffer(data, np.uint8, header.height * header.width * 4, start)
    alpha = pixels[3::4].reshape(header.height, header.width)
    return alpha if signed_height < 0 else alpha[::-1]


def _encode_deep_png(array: NDArray[Any]) -> bytes:
    """Pillow cannot write several channels of 16 bits."""
    height, width, channels = array.shape
    rows = np.ascontiguousarray(array, ">u2").view(np.uint8).reshape(height, -1)
    differences = np.diff(rows, axis=0, prepend=np.uint8(0))
    filtered = np.insert(differences, 0, _DIFFERENCE_FROM_ABOVE, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 16, _PNG_COLOUR_TYPES[channels], 0, 0, 0)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(filtered.tobytes()), b"IEND": b""}
    return _PNG_SIGNATURE + b"".join(map(png_chunk, chunks, chunks.values()))


def _decode_deep_png(data: bytes, header: ImageHeader) -> NDArray[np.uint16]:
    """Pillow would cut several channels of 16 bits to 8."""
    from PIL import Image

    stream = b"".join(body for name, body, _ in _png_chunks(data) if name == b"IDAT")

    def unpack(mode: str, layout: str) -> NDArray[np.uint8]:
        size, interlace = (header.width, header.height), data[_PNG_INTERLACE_OFFSET]
        return np.asarray(Image.frombytes(mode, size, stream, "zip", layout, interlace))

    if header.channels == 2:
        return unpack("RGBA", "RGBA").view(">u2").astype(np.uint16)
    # Pillow keeps each sample's high byte. Told the wrong byte order, it keeps the low one.
    mode = "RGB" if header.channels == 3 else "RGBA"
    high, low = unpack(mode, f"{mode};16B"), unpack(mode, f"{mode};16L")
    return np.asarray(high.astype(np.uint16) << 8 | low, np.uint16)
