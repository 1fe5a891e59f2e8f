"""A shortcut past Pillow for sound JPEGs, through simplejpeg, which is faster and optional.

Both use libjpeg-turbo, and with these settings they give the same pixels. Like the kernel, this
reports no errors: it declines whatever is unusual, and Pillow then decides.
"""

from __future__ import annotations

import functools
from typing import Any

from numpy.typing import NDArray

from typedrecord._wire.image_headers import ImageHeader

_COLOUR_SPACES = {1: "GRAY", 3: "RGB"}


@functools.cache
def _libraries() -> tuple[Any, Any] | None:
    try:
        import simplejpeg
        from PIL import Image
    except ImportError:
        return None
    return simplejpeg, Image


def takes(header: ImageHeader, channels: int) -> bool:
    """Whether to try `decode_into`. Pillow's limit on the number of pixels holds here too."""
    if header.format != "jpeg" or channels not in _COLOUR_SPACES or not (found := _libraries()):
        return False
    limit = found[1].MAX_IMAGE_PIXELS
    return limit is None or header.height * header.width <= limit


def decode_into(out: NDArray[Any], data: bytes, header: ImageHeader, channels: int) -> bool:
    """Fill `out`, a contiguous uint8 array of the image's size, or return False."""
    found = _libraries()
    assert found is not None
    simplejpeg = found[0]
    try:
        height, width, stored_as, _ = simplejpeg.decode_jpeg_header(data)
        if (height, width) != (header.height, header.width) or stored_as in ("CMYK", "YCCK"):
            return False
        simplejpeg.decode_jpeg(
            data, _COLOUR_SPACES[channels], fastdct=False, fastupsample=False, buffer=out
        )
    except (ValueError, KeyError):  # KeyError is for a subsampling that it has no name for.
        return False
    return True
