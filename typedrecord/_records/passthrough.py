"""Codecs for `bytes` and for protobuf classes."""

from __future__ import annotations

from functools import partial

from google.protobuf.message import Message

from typedrecord._errors import EncodeError
from typedrecord._records.codec import Codec
from typedrecord._wire.messages import M, parse, parse_either, serialize
from typedrecord.features import Example, SequenceExample


def _unchanged(payload: bytes) -> bytes:
    return payload


def bytes_codec() -> Codec[bytes]:
    return Codec(pack=_unchanged, unpack=_unchanged)


def message_codec(message_class: type[M]) -> Codec[M]:
    return Codec(pack=partial(_pack_message, message_class), unpack=partial(parse, message_class))


def _pack_message(message_class: type[Message], message: Message) -> bytes:
    if not isinstance(message, message_class):
        found = message.DESCRIPTOR.full_name if isinstance(message, Message) else type(message)
        raise EncodeError(f"expected a {message_class.DESCRIPTOR.full_name} message, got {found}")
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
