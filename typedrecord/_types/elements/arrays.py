"""Bytes that describe an array by themselves: a serialized tensor, or an image file."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import InstanceOf

from typedrecord._faults import Fault, unexpected
from typedrecord._types.elements.element import Element
from typedrecord._types.elements.texts import Bytes
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.tensors import parse_tensor, serialize_tensor


class AnyArray(Element):
    """An annotation that names no dtype. A serialized tensor holds its own dtype and shape."""

    name, python_type, kind, dtype = "ndarray", np.ndarray, "bytes", "object"
    annotation: Any = InstanceOf[np.ndarray]
    notation, holds_array, is_opaque = "bytes", True, True
    spell = Bytes.spell

    def store(self, value: Any) -> bytes:
        if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
            raise unexpected("an array", value)
        return serialize_tensor(_of_numbers(value))

    def load(self, plain: bytes) -> NDArray[Any]:
        # Such a field declares no size to hold a record to, so the tensor may not expand.
        return _of_numbers(parse_tensor(plain, may_fill=False))


def _of_numbers(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG" or not array.dtype.isnative:
        raise Fault(
            f"an np.ndarray field holds NumPy's own bools and numbers, not {array.dtype}: "
            "declare Array[dtype], a list, or a Via"
        )
    return array


class ImageBytes(Bytes):
    """An image file that is kept as it is."""

    name, as_is, holds_array, is_opaque = "encoded_image", False, True, True
    python_type: Any = EncodedImage

    def store(self, value: Any) -> bytes:
        return bytes(value if isinstance(value, EncodedImage) else EncodedImage(value))

    def load(self, plain: bytes) -> EncodedImage:
        return EncodedImage(plain)
