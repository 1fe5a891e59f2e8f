"""Examples through the generated protobuf classes, written with their keys in order."""

from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf import message as protobuf

from typedrecord._errors import DecodeError, EncodeError
from typedrecord._faults import brief
from typedrecord._wire.protos.example_pb2 import (
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    SequenceExample,
)

M = TypeVar("M", bound=protobuf.Message)


def parse(message_class: type[M], payload: bytes | memoryview) -> M:
    try:
        return message_class.FromString(bytes(payload))
    except (protobuf.DecodeError, UnicodeDecodeError):
        raise DecodeError(
            f"the payload is not a valid {message_class.DESCRIPTOR.name} message; "
            f"it starts {bytes(payload[:16])!r}"
        )._because("malformed_message") from None


def parse_either(payload: bytes | memoryview) -> SequenceExample:
    """Parse an Example or a SequenceExample: the first is wire-identical to a context."""
    try:
        return parse(SequenceExample, payload)
    except DecodeError:
        return SequenceExample(context=parse(Example, payload).features)


def parse_features(payload: bytes) -> dict[str, Feature | FeatureList]:
    message = parse_either(payload)
    context, lists = message.context.feature, message.feature_lists.feature_list
    if both := sorted(set(context) & set(lists)):
        raise DecodeError(
            f"{both[0]!r} is both a context feature and a feature list, and one dict cannot hold "
            "both: read with a model, or with typedrecord.features.SequenceExample"
        )
    return dict(sorted([*context.items(), *lists.items()], key=lambda entry: entry[0]))


def serialize_features(features: Mapping[str, Any]) -> bytes:
    if not isinstance(features, Mapping):
        raise EncodeError(f"expected a dict of Feature messages, got {type(features).__name__}")
    context: dict[str, Feature] = {}
    lists: dict[str, FeatureList] = {}
    for key, value in features.items():
        if not isinstance(key, str):
            raise EncodeError(f"a feature's key must be text, not {brief(key)}")
        name = value.DESCRIPTOR.name if isinstance(value, protobuf.Message) else None
        # It may be of TensorFlow's class, which has the same name and the same bytes.
        if name == "Feature":
            context[key] = _as_ours(Feature, value)
        elif name == "FeatureList":
            lists[key] = _as_ours(FeatureList, value)
        else:
            raise EncodeError(
                f"feature {key!r}: expected a Feature or a FeatureList, got {type(value).__name__}"
            )
    return serialize(context, lists or None)


def serialize(
    context: Mapping[str, Feature] | None, lists: Mapping[str, FeatureList] | None
) -> bytes:
    """The canonical payload. A section that is None is left out.

    Protobuf's own map order is not UTF-8 order even with ``deterministic=True``, so each entry
    is serialized alone: concatenated messages are one message. Text sorts as its UTF-8 does.
    """
    payload = b""
    if context is not None:
        entries = (Features(feature={key: context[key]}) for key in sorted(context))
        payload += delimited(1, b"".join(entry.SerializeToString() for entry in entries))
    if lists is not None:
        rows = (FeatureLists(feature_list={key: lists[key]}) for key in sorted(lists))
        payload += delimited(2, b"".join(row.SerializeToString() for row in rows))
    return payload


def delimited(field_number: int, body: bytes) -> bytes:
    header = bytearray([field_number << 3 | 2])
    size = len(body)
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header) + body


def split_context(payload: bytes) -> tuple[bytes, bytes]:
    """The entries of the features that a payload starts with, if it does, and the rest of it."""
    size = 0
    for place, byte in enumerate(payload[1:6] if payload[:1] == b"\n" else b""):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            rest = payload[place + 2 :]
            return (rest[:size], rest[size:]) if size <= len(rest) else (b"", payload)
    return b"", payload


def with_entries(payload: bytes, entries: bytes) -> bytes:
    """With more features in its one context, where any reader will find them."""
    own, rest = split_context(payload)
    return delimited(1, own + entries) + rest if entries else payload


def _as_ours(ours: type[M], value: protobuf.Message) -> M:
    return value if isinstance(value, ours) else ours.FromString(value.SerializeToString())
