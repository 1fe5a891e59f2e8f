"""`Codec`: one record to one payload, and back. Also the codecs that need no model."""

import numbers
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from typedrecord import features
from typedrecord._errors import DecodeError, EncodeError, describe
from typedrecord._faults import Fault
from typedrecord._wire.examples import messages
from typedrecord._wire.examples.codec import Learner, WireCodec
from typedrecord._wire.examples.slots import NO_KIND, Form, Kind, Slot

T = TypeVar("T")

# The values are Feature or FeatureList messages, ours or TensorFlow's.
PackFeatures = Callable[[T], Mapping[str, Any]]
UnpackFeatures = Callable[[dict[str, Any]], T]

_TEXT = (bytes, bytearray, memoryview, str)
_KIND_OF: dict[Any, Kind] = {
    **dict.fromkeys((int, np.dtype(np.int64)), "int64"),
    **dict.fromkeys((float, np.dtype(np.float32)), "float"),
    **dict.fromkeys((bytes, str, type(None)), "bytes"),
}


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
    def from_features(*, pack: PackFeatures[T], unpack: UnpackFeatures[T]) -> "Codec[T]":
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
    return messages.serialize_features(pack(record))


def _unpack_features(unpack: UnpackFeatures[T], payload: bytes) -> T:
    return unpack(messages.parse_features(payload))


def untyped_codec(schema: object) -> Codec[Any] | None:
    """The codec of `bytes`, of `dict` or of a protobuf class. None for any other schema."""
    if schema is bytes:
        return Codec(pack=_unchanged, unpack=_unchanged)
    if schema is dict:
        return Codec(pack=_pack_dict, unpack=partial(_unpack_dict, Learner()))
    if isinstance(schema, type) and issubclass(schema, Message):
        return Codec(pack=partial(_pack_message, schema), unpack=partial(_unpack_message, schema))
    return None


def _unchanged(payload: bytes) -> bytes:
    return payload


def _pack_message(cls: type[Message], message: Message) -> bytes:
    if not isinstance(message, cls):
        found = message.DESCRIPTOR.full_name if isinstance(message, Message) else type(message)
        raise EncodeError(f"expected a {cls.DESCRIPTOR.full_name} message, got {found}")
    payload = message.SerializeToString(deterministic=True)
    if isinstance(message, features.Example | features.SequenceExample):
        parts = messages.parse_either(payload)
        ordered = messages.serialize(
            parts.context.feature if parts.HasField("context") else None,
            parts.feature_lists.feature_list if parts.HasField("feature_lists") else None,
        )
        if len(ordered) == len(payload):  # Otherwise sorting dropped unknown fields.
            return ordered
    return payload


def _unpack_message(cls: type[Message], payload: bytes) -> Message:
    """Protobuf keeps the fields that it does not know, so another message would read as empty."""
    message = messages.parse(cls, payload)
    if len(UnknownFieldSet(message)) and not message.ListFields():
        raise DecodeError(
            f"{cls.DESCRIPTOR.full_name} has none of the payload's fields, so it is some other "
            "message: give that message's class, or bytes"
        )._because("malformed_message")
    return message


def _unpack_dict(learner: Learner, payload: bytes) -> dict[str, Any]:
    try:
        return learner.decode(payload)
    except Fault as fault:
        raise DecodeError(
            f"the record has feature lists, such as {fault.key!r}, which a dict cannot hold: "
            "read it with typedrecord.features.SequenceExample, or with a model that uses Steps()"
        ) from None


def _pack_dict(record: dict[str, Any]) -> bytes:
    if not isinstance(record, Mapping):
        raise EncodeError(f"expected a dict, got {type(record).__name__}")
    # The quick way takes each feature's kind from its first value, and declines if others differ.
    values = list(record.values())
    wire = _wire_for(tuple(record), tuple(map(_form_of, values)))
    payload = wire.encode_exact([NO_KIND if v is None else v for v in values]) if wire else None
    if payload is not None:
        return payload
    inferred = {}
    for key, value in record.items():
        try:
            inferred[key] = _infer_feature(value)
        except EncodeError as error:
            raise EncodeError(f"feature {key!r}: {error}", field=str(key)) from None
    return messages.serialize_features(inferred)


def _form_of(value: Any) -> tuple[Form, Any]:
    if type(value) is list:
        return "list", type(value[0]) if value else bytes
    return ("array", value.dtype) if type(value) is np.ndarray else ("one", type(value))


@lru_cache(maxsize=64)
def _wire_for(keys: tuple[Any, ...], forms: tuple[tuple[Form, Any], ...]) -> WireCodec | None:
    slots = []
    for key, (form, item) in zip(keys, forms, strict=True):
        if type(key) is not str or not key.isprintable() or item not in _KIND_OF:
            return None
        slots.append(Slot(key, False, _KIND_OF[item], form, text=item is str))
    return WireCodec(slots, closed=False)


def _infer_feature(value: Any) -> features.Feature:
    if value is None:
        return features.Feature()
    if isinstance(value, (*_TEXT, numbers.Number, np.generic)):
        value = [value]
    if not isinstance(value, list | tuple):
        if not hasattr(value, "__array__"):
            raise EncodeError(f"cannot tell the kind of a {type(value).__name__}: use a model")
        value = np.asarray(value)
        if value.ndim > 1:
            raise EncodeError(
                f"the shape {value.shape} would be lost: flatten the array, or use a model"
            )
        if value.dtype.kind in "biuf":
            pack = features.pack_float_list if value.dtype.kind == "f" else features.pack_int64_list
            return pack(value)
        value = value.ravel().tolist()
    # An empty list is bytes, since that is the only kind that reads back as a list.
    if not value or isinstance(value[0], _TEXT):
        return features.pack_bytes_list(value)
    if all(isinstance(item, numbers.Integral | np.bool_) for item in value):
        return features.pack_int64_list(value)
    return features.pack_float_list(value)
