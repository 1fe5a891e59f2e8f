"""Arrays as PNG or JPEG, through Pillow."""

from __future__ import annotations

import io
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import describe
from typedrecord._base.extras import needs_extra

_JPEG_QUALITY = 95
_JPEG_MAX_SIDE = 65_500
_PNG_BIT_DEPTH = 24  # Its offset: the header chunk always comes first.


def encode_image(array: NDArray[Any], format: Literal["png", "jpeg"]) -> bytes:
    """Encode pixels of shape (H, W) or (H, W, channels).

    Raises ValueError for a shape or dtype that the format cannot hold.
    """
    with needs_extra("image", "encoding an image"):
        from PIL import Image

    _check_fits(array, format)
    if array.shape[2:] == (1,):
        array = array[:, :, 0]
    options: dict[str, Any] = {"quality": _JPEG_QUALITY} if format == "jpeg" else {}
    encoded = io.BytesIO()
    Image.fromarray(array).save(encoded, format, **options)
    return encoded.getvalue()


def decode_image(data: bytes) -> NDArray[Any]:
    """Decode a PNG or JPEG to a new array: (H, W) if grey, else (H, W, channels).

    Raises ValueError for any other data, or a damaged image.
    """
    with needs_extra("image", "decoding an image"):
        from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as image:
            deep = image.format == "PNG" and data[_PNG_BIT_DEPTH] == 16
            palette = "RGBA" if "transparency" in image.info else "RGB"
            mode = {"1": "L", "P": palette, "CMYK": "RGB"}.get(image.mode)
            pixels = np.array(image.convert(mode) if mode else image)
    except UnidentifiedImageError:
        raise ValueError(f"not a PNG or JPEG image; it starts {bytes(data[:16])!r}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow reports damage with many types, SyntaxError among them.
        raise ValueError(f"the image cannot be decoded: {describe(error)}") from error
    if deep and pixels.dtype == np.uint8:
        raise ValueError("Pillow would cut this 16-bit PNG to 8 bits: read it as bytes instead")
    return pixels


def _check_fits(array: NDArray[Any], format: str) -> None:
    if format not in ("png", "jpeg"):
        raise ValueError(f"the image format must be 'png' or 'jpeg', not {format!r}")
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels > 4 or array.size == 0:
        raise ValueError(
            f"an image has shape (H, W) or (H, W, 1 to 4) and some pixels, not shape {array.shape}"
        )
    deep_grey = array.dtype.name == "uint16" and channels == 1
    if array.dtype != np.uint8 and not (format == "png" and deep_grey):
        raise ValueError(f"an image is uint8, or uint16 for a grey PNG, not {array.dtype}")
    if format == "jpeg" and channels in (2, 4):
        raise ValueError(f"JPEG has no alpha, so it cannot hold {channels} channels: use PNG")
    if format == "jpeg" and max(array.shape[:2]) > _JPEG_MAX_SIDE:
        raise ValueError(f"a JPEG's sides are at most {_JPEG_MAX_SIDE:,} pixels: use PNG")
