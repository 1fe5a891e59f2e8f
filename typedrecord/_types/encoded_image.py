"""`EncodedImage`."""

import base64
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from typedrecord._faults import brief
from typedrecord._wire.images import (
    ImageFormat,
    ImageHeader,
    decode_image,
    encode_image,
    read_header,
)


class EncodedImage(bytes):
    """The bytes of a PNG, JPEG, WebP, BMP or GIF file, which a record stores untouched.

    A field of this type takes any such bytes. Only the header is read, so an image can be checked
    and copied without loss, and without Pillow. A `Shape` on the field holds `shape` to it.

    Raises ValueError if the bytes in `data` do not start as an image does.
    """

    _header: ImageHeader

    def __new__(cls, data: bytes | bytearray | memoryview) -> Self:
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise ValueError(f"expected the bytes of an image file, got {brief(data)}")
        image = bytes.__new__(cls, data)
        image._header = read_header(image)
        return image

    @property
    def format(self) -> ImageFormat:
        """One of "png", "jpeg", "webp", "bmp" and "gif", going by the content."""
        return self._header.format

    @property
    def shape(self) -> tuple[int, int, int]:
        """The file's own height, width and channels. A palette counts as its colours."""
        return self._header[1:4]

    def to_array(self, channels: int | None = None) -> NDArray[Any]:
        """Decode to a new array of `shape`: uint8, or uint16 for a 16-bit PNG. Needs Pillow.

        With `channels`, from 1 to 4, the pixels are converted as for an `Image` field.
        Raises ValueError for any other number, a damaged image, or an animation.
        """
        if channels not in (None, 1, 2, 3, 4):
            raise ValueError(f"channels is {channels!r}; an image has from 1 to 4")
        return np.atleast_3d(decode_image(self, self._header, channels))

    def __repr__(self) -> str:
        return f"<EncodedImage: {self.format} of shape {self.shape}, {len(self):,} bytes>"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (bytes(self),)

    # Notebooks show whichever of these two gives something.

    def _repr_jpeg_(self) -> bytes | None:
        return bytes(self) if self.format == "jpeg" else None

    def _repr_png_(self) -> bytes | None:
        if self.format == "jpeg":
            return None
        return bytes(self) if self.format == "png" else encode_image(self.to_array(), "png")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def from_python(value: Any) -> EncodedImage:
            return value if isinstance(value, cls) else cls(value)

        def from_json(text: str) -> EncodedImage:
            return cls(base64.b64decode(text, validate=True))

        text = core_schema.str_schema(
            metadata={"pydantic_js_updates": {"contentEncoding": "base64"}}
        )
        either = core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(from_json, text),
            python_schema=core_schema.no_info_plain_validator_function(from_python),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda image: base64.b64encode(image).decode(), return_schema=text, when_used="json"
            ),
        )
        # Pydantic can put `strict` on this.
        return core_schema.lax_or_strict_schema(either, either)
