"""Text and bytes, and the types that are stored as those."""

import base64
import decimal
import json
import pathlib
import uuid
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import InstanceOf

from typedrecord._faults import Fault, brief, unexpected
from typedrecord._types.aliases import Sized
from typedrecord._types.elements.element import (
    LENGTHS,
    NUMERIC,
    TEXT_CHANGES,
    Element,
    Notation,
    Require,
    instance,
)
from typedrecord._types.encoded_image import EncodedImage
from typedrecord._wire.tensors import parse_tensor, serialize_tensor


def store_text(value: Any) -> str:
    if not instance(value, str, "str").isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            cause = f"{brief(value)} has a lone surrogate at index {error.start}"
            raise Fault(cause, rule="string_unicode") from None
    return str.__str__(value)


class _String(Element):
    kind, dtype, as_is = "bytes", "object", True

    def check_column(self, values: Any, limits: Mapping[str, Any], require: Require) -> None:
        if limits:
            low, high = limits.get("min_length", 0), limits.get("max_length", np.inf)
            if not all(low <= length <= high for length in set(map(len, values.tolist()))):
                lengths = np.fromiter(map(len, values), np.int64, len(values))
                require((lengths >= low) & (lengths <= high))


class Str(_String):
    name, python_type, text = "str", str, True
    notation: Notation = "text"
    constraints = (*LENGTHS, "pattern", *TEXT_CHANGES)
    store = staticmethod(store_text)


class Json(Str):
    """The text that `AsJson` stores. Its binding does the parsing, since that knows the type."""

    name, annotation, as_is, notation = "json", Annotated[str, Sized("json")], False, "json"

    def spell(self, plain: str) -> Any:
        return json.loads(plain, parse_constant=str)


class Bytes(_String):
    name, python_type, constraints, notation = "bytes", bytes, LENGTHS, "bytes"

    def store(self, value: Any) -> bytes:
        return bytes(instance(value, (bytes, bytearray), "bytes"))

    def spell(self, plain: bytes) -> str:
        return base64.b64encode(plain).decode()


class Textual(Element):
    """A type that is stored as ``str(value)``, and read back by calling its class on that text."""

    kind, dtype, text = "bytes", "object", True

    def store(self, value: Any) -> str:
        return store_text(str(instance(value, self.python_type, self.python_type.__name__)))

    def load(self, plain: str) -> Any:
        return from_text(self.python_type, plain)


def from_text(python_type: type, text: str) -> Any:
    try:
        return python_type(text)
    except (ValueError, ArithmeticError):
        name = python_type.__name__
        raise Fault(f"{brief(text)} is not a {name}", rule=f"{name.lower()}_parsing") from None


class Uuid(Textual):
    name, python_type = "uuid", uuid.UUID
    pattern = r"(urn:uuid:)?\{?([0-9a-fA-F]-*){32}\}?"


class Decimal(Textual):
    name, python_type, allows_inf_nan, notation = "decimal", decimal.Decimal, False, "number"
    constraints = (*NUMERIC, "allow_inf_nan", "max_digits", "decimal_places")
    is_opaque, pattern = True, r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"

    def store_bound(self, bound: Any) -> str:
        return str(bound)


class Path(Textual):
    name, python_type, notation, is_opaque = "path", pathlib.Path, "text", True

    def stores(self, annotation: Any) -> bool:
        return isinstance(annotation, type) and issubclass(annotation, pathlib.PurePath)

    def store(self, value: Any) -> str:
        return store_text(str(instance(value, pathlib.PurePath, "Path")))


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
