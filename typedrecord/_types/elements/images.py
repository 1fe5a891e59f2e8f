"""Image files that are kept as they are."""

from __future__ import annotations

from typing import Any

from typedrecord._types.elements.texts import Bytes
from typedrecord._types.encoded_image import EncodedImage


class ImageBytes(Bytes):
    name, as_is, holds_array, is_opaque = "encoded_image", False, True, True
    python_type: Any = EncodedImage

    def store(self, value: Any) -> bytes:
        return bytes(value if isinstance(value, EncodedImage) else EncodedImage(value))

    def load(self, plain: bytes) -> EncodedImage:
        return EncodedImage(plain)


FAMILY = (ImageBytes(),)
