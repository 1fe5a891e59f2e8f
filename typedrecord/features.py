"""The Example protobuf classes, and functions that pack and unpack one Feature."""

import numbers
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np

from typedrecord._errors import DecodeError, EncodeError
from typedrecord._faults import brief
from typedrecord._wire.numbers import to_float32, to_int64
from typedrecord._wire.protos.example_pb2 import (
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)

__all__ = [
    "BytesList",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "Int64List",
    "SequenceExample",
    "pack_bytes_list",
    "pack_float_list",
    "pack_int64_list",
    "unpack_bytes_list",
    "unpack_float_list",
    "unpack_int64_list",
]


def pack_int64_list(values: Iterable[SupportsIndex]) -> Feature:
    """Make a Feature of `values`. Raises EncodeError unless each is an integer within int64."""
    items = _items(values, numbers.Integral, "an integer")
    try:
        return Feature(int64_list=Int64List(value=[to_int64(int(item)) for item in items]))
    except ValueError as error:
        raise EncodeError(str(error)) from None


def pack_float_list(values: Iterable[SupportsFloat]) -> Feature:
    """Make a Feature of `values`, which are rounded to float32.

    Raises EncodeError if one is not a number, or is too large for float32.
    """
    items = _items(values, numbers.Real, "a number")
    try:
        return Feature(float_list=FloatList(value=[to_float32(item) for item in items]))
    except ValueError as error:
        raise EncodeError(str(error)) from None


def pack_bytes_list(values: Iterable[bytes | str]) -> Feature:
    """Make a Feature of `values`, with text as UTF-8. Raises EncodeError unless bytes or text."""
    items = _items(values, (bytes, bytearray, memoryview, str), "bytes or text")
    try:
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    except UnicodeEncodeError as error:
        raise EncodeError(f"the text is not valid Unicode: {error}") from None
    return Feature(bytes_list=BytesList(value=encoded))


def unpack_int64_list(feature: Feature) -> list[int]:
    """Return the integers in `feature`. Raises DecodeError if it holds another kind."""
    return _values(feature, "int64_list")


def unpack_float_list(feature: Feature) -> list[float]:
    """Return the floats in `feature`. Raises DecodeError if it holds another kind."""
    return _values(feature, "float_list")


def unpack_bytes_list(feature: Feature) -> list[bytes]:
    """Return the byte strings in `feature`. Raises DecodeError if it holds another kind."""
    return _values(feature, "bytes_list")


def _items(values: Any, accepted: type | tuple[type, ...], noun: str) -> list[Any]:
    # Iterating over one string would store it a character at a time.
    if isinstance(values, str | bytes | bytearray) or not isinstance(values, Iterable):
        raise EncodeError(f"expected a list of values, got {brief(values)}: write [value]")
    source = values.ravel().tolist() if isinstance(values, np.ndarray) else values
    items = [item.item() if isinstance(item, np.bool_) else item for item in source]
    for item in items:
        if not isinstance(item, accepted):
            raise EncodeError(f"{brief(item)} is not {noun}")
    return items


def _values(feature: Feature, kind: str) -> list[Any]:
    # Protobuf itself answers with an empty list when asked for the wrong kind.
    found = feature.WhichOneof("kind")
    if found not in (kind, None):
        raise DecodeError(f"expected {kind}, found {found}")
    return list(getattr(feature, kind).value)
