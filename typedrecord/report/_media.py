"""Thumbnails and sounds. A picture is always drawn anew, so no browser is given a file's own."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typedrecord._census.fields import Field
from typedrecord._infer.survey import image_header
from typedrecord._wire.images.pixels import decode_image

T = TypeVar("T")
# Each field, and its values in one record.
Found = list[tuple[Field, list[Any]]]

_FRAMES, _MOST_MEDIA = 4, 16
_SIDE, _FRAME_SIDE = 480, 160
_PIXELS_A_RECORD = 1 << 26
_SOUND_BYTES = 1 << 19


def spread(items: Sequence[T], count: int) -> list[T]:
    """So many, from the first to the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def media_in(found: Found) -> list[dict[str, Any]]:
    media: list[dict[str, Any]] = []
    pixels_left = _PIXELS_A_RECORD
    numbers = {field.key: items[0] for field, items in found if items and type(items[0]) is int}
    for field, items in found:
        is_video = len(items) == 1 and isinstance(items[0], np.ndarray) and items[0].ndim == 4
        items = items[0] if is_video else items
        for index in spread(range(len(items)), min(_FRAMES, _MOST_MEDIA - len(media))):
            item = _as_pixels(items[index], field.key, numbers)
            place = {"field": field.name, "item": index if len(items) > 1 else None}
            if isinstance(item, bytes) and item[:4] + item[8:12] == b"RIFFWAVE":
                url = _data_url("audio/wav", item[:_SOUND_BYTES])
                media.append(place | {"kind": "sound", "url": url, "cut": len(item) > _SOUND_BYTES})
            elif shape := _image_shape(field, item):
                try:
                    if shape[0] * shape[1] > pixels_left:
                        raise ValueError(f"{shape[0]:,} x {shape[1]:,} is too large to draw")
                    pixels_left -= shape[0] * shape[1]
                    pixels = decode_image(item) if isinstance(item, bytes) else item
                    url = _thumbnail(pixels, _FRAME_SIDE if len(items) > 1 else _SIDE)
                    size = dict(zip(("height", "width", "channels"), shape, strict=True))
                    media.append(place | size | {"kind": "image", "url": url, "boxes": None})
                except ValueError as error:
                    media.append(place | {"kind": "fault", "message": str(error)})
    return media


def _as_pixels(item: Any, key: str, numbers: dict[str, int]) -> Any:
    """Bytes with no header are pixels, if a height and a width beside them say just so."""
    for prefix in (key[: key.rfind("/") + 1], "") if isinstance(item, bytes) else ():
        height, width = (numbers.get(prefix + name, 0) for name in ("height", "width"))
        fits = min(height, width) > 0 and len(item) / (height * width) in (1, 3, 4)
        if fits and not image_header(item):
            return np.frombuffer(item, np.uint8).reshape(height, width, -1)
    return item


def _image_shape(field: Field, item: Any) -> tuple[int, ...] | None:
    if isinstance(item, bytes):
        return header[1:4] if (header := image_header(item)) else None
    if not isinstance(item, np.ndarray) or item.ndim not in (2, 3) or not item.size:
        return None
    shape = np.atleast_3d(item).shape
    looks_like_one = item.dtype == np.uint8 and min(shape[:2]) >= 8 and shape[2] in (1, 3, 4)
    return shape if field.holds_images or looks_like_one else None


def _thumbnail(pixels: NDArray[Any], side: int) -> str:
    stride = max(1, max(pixels.shape[:2]) // (4 * side))
    pixels = np.atleast_3d(pixels[::stride, ::stride])
    if pixels.dtype != np.uint8:  # Such as depths, which are stretched from black to white.
        levels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        pixels = (255 * (levels - levels.min()) / (np.ptp(levels) or 1)).astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.thumbnail((side, side))
    format = "png" if picture.has_transparency_data or max(picture.size) <= 64 else "jpeg"
    picture.save(encoded := io.BytesIO(), format, quality=85)
    return _data_url(f"image/{format}", encoded.getvalue())


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
