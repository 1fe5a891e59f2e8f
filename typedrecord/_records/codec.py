"""`Codec`: one record to one payload, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from typedrecord._errors import DecodeError, EncodeError, describe
from typedrecord._wire.examples.messages import (
    parse_features,
    serialize_features,
)

T = TypeVar("T")

# The values are Feature or FeatureList messages, ours or TensorFlow's.
PackFeatures = Callable[[T], Mapping[str, Any]]
UnpackFeatures = Callable[[dict[str, Any]], T]


class Codec(Generic[T]):
    """Turns a record into a payload and back. Any reader or writer takes one as its schema.

    `codec_for` makes the codec of a model. Make your own for a layout that no model describes.

    Args:
        pack: takes a record, and returns its bytes.
        unpack: takes bytes, and returns the record.
    """

    def __init__(self, *, pack: Callable[[T], bytes], unpack: Callable[[bytes], T]) -> None:
        self._pack = pack
        self._unpack = unpack

    @staticmethod
    def from_features(*, pack: PackFeatures[T], unpack: UnpackFeatures[T]) -> Codec[T]:
        """Make a codec from functions between a record and ``{key: Feature}``.

        Args:
            pack: takes a record, and returns its features by key. A `FeatureList` among them makes
                the payload a SequenceExample.
            unpack: takes the features by key, and returns the record.
        """
        return Codec(pack=partial(_pack_features, pack), unpack=partial(_unpack_features, unpack))

    def pack(self, record: T) -> bytes:
        """Return the record's payload. Raises EncodeError if it cannot be stored."""
        try:
            payload: object = self._pack(record)
        except (EncodeError, MemoryError):
            raise
        except Exception as error:
            raise EncodeError(f"packing raised {describe(error)}") from error
        if not isinstance(payload, bytes | bytearray | memoryview):
            raise EncodeError(f"a payload must be bytes, not {type(payload).__name__}")
        return bytes(payload)

    def unpack(self, payload: bytes | memoryview) -> T:
        """Return the payload's record. Raises DecodeError if it does not fit."""
        try:  # A reader reuses its buffer, so the function gets a copy.
            return self._unpack(bytes(payload))
        except DecodeError as error:
            error.payload = bytes(payload)
            raise
        except MemoryError:
            raise
        except Exception as error:
            refusal = DecodeError(f"unpacking raised {describe(error)}")
            refusal.payload = bytes(payload)
            raise refusal from error


def _pack_features(pack: PackFeatures[T], record: T) -> bytes:
    return serialize_features(pack(record))


def _unpack_features(unpack: UnpackFeatures[T], payload: bytes) -> T:
    return unpack(parse_features(payload))
