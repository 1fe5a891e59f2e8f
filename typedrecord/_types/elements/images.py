"""Image files that are kept as they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from typedrecord._types.elements.base import Convert, Require, convert_each
from typedrecord._types.elements.texts import Bytes
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._types.markers import check_image_shape
from typedrecord._wire.image_headers import read_header


class ImageBytes(Bytes):
    name, as_is, holds_array = "encoded_image", False, True
    python_type: Any = EncodedImage

    def store(self, value: Any) -> bytes:
        return bytes(value if isinstance(value, EncodedImage) else EncodedImage(value))

    def load(self, plain: bytes) -> EncodedImage:
        return EncodedImage(plain)

    def check_column(
        self, values: Any, limits: Mapping[str, Any], validate: Convert, require: Require
    ) -> Any:
        def check(data: bytes) -> bytes:
            check_image_shape(read_header(data), limits.get("shape", (None, None, None)))
            return data

        convert_each(check, values.tolist(), object, require)
        others = {name: limit for name, limit in limits.items() if name != "shape"}
        return super().check_column(values, others, validate, require)


FAMILY = (ImageBytes(),)
