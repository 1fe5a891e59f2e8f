"""The codecs that need no model: those of `bytes`, of a protobuf class, and of `dict`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from typedrecord._errors import DecodeError, EncodeError
from typedrecord._faults import Fault
from typedrecord._records.codec import Codec
from typedrecord._wire.examples.codec import Learner, WireCodec
from typedrecord._wire.examples.messages import (
    M,
    parse,
    parse_either,
    serialize,
    serialize_features,
)
from typedrecord._wire.examples.slots import NO_KIND, Form, Kind, Slot
from typedrecord.features import (
    Example,
    Feature,
    SequenceExample,
    pack_bytes_list,
    pack_float_list,
    pack_int64_list,
)

_TEXT = (bytes, bytearray, memoryview, str)
_KIND_OF: dict[Any, Kind] = {
    **dict.fromkeys((int, np.dtype(np.int64)), "int64"),
    **dict.fromkeys((float, np.dtype(np.float32)), "float"),
    **dict.fromkeys((bytes, str, type(None)), "bytes"),
}


def bytes_codec() -> Codec[bytes]:
    return Codec(pack=_unchanged, unpack=_unchanged)


def _unchanged(payload: bytes) -> bytes:
    return payload


def message_codec(cls: type[M]) -> Codec[M]:
    return Codec(pack=partial(_pack_message, cls), unpack=partial(_unpack_message, cls))


def _pack_message(cls: type[Message], message: Message) -> bytes:
    if not isinstance(message, cls):
        found = message.DESCRIPTOR.full_name if isinstance(message, Message) else type(message)
        raise EncodeError(f"expected a {cls.DESCRIPTOR.full_name} message, got {found}")
    payload = message.SerializeToString(deterministic=True)
    if isinstance(message, Example | SequenceExample):
        parts = parse_either(payload)
        ordered = serialize(
            parts.context.feature if parts.HasField("context") else None,
            parts.feature_lists.feature_list if parts.HasField("feature_lists") else None,
        )
        if len(ordered) == len(payload):  # Otherwise sorting dropped unknown fields.
            return ordered
    return payload


def _unpack_message(cls: type[M], payload: bytes) -> M:
    """Protobuf keeps the fields that it does not know, so another message would read as empty."""
    message = parse(cls, payload)
    if len(UnknownFieldSet(message)) and not message.ListFields():
        raise DecodeError(
            f"{cls.DESCRIPTOR.full_name} has none of the payload's fields, so it is some other "
            "message: give that message's class, or bytes"
        )._because("malformed_message")
    return message


def dict_codec() -> Codec[dict[str, Any]]:
    return Codec(pack=_pack_dict, unpack=partial(_unpack_dict, Learner()))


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
    if (payload := _pack_exact(record)) is not None:
        return payload
    features = {}
    for key, value in record.items():
        try:
            features[key] = _infer_feature(value)
        except EncodeError as error:
            raise EncodeError(f"feature {key!r}: {error}", field=str(key)) from None
    return serialize_features(features)


def _pack_exact(record: Mapping[str, Any]) -> bytes | None:
    """Pack a dict quickly, taking each feature's kind from its first value.

    Returns None if another value is not of exactly that type.
    """
    values = list(record.values())
    wire = _wire_for(tuple(record), tuple(map(_form_of, values)))
    return (
        None if wire is None else wire.encode_exact([NO_KIND if v is None else v for v in values])
    )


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


def _infer_feature(value: Any) -> Feature:
    if value is None:
        return Feature()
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
            return pack_float_list(value) if value.dtype.kind == "f" else pack_int64_list(value)
        value = value.ravel().tolist()
    # An empty list is bytes, since that is the only kind that reads back as a list.
    if not value or isinstance(value[0], _TEXT):
        return pack_bytes_list(value)
    if all(isinstance(item, numbers.Integral | np.bool_) for item in value):
        return pack_int64_list(value)
    return pack_float_list(value)
