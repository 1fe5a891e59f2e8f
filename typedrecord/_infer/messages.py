"""Tells Examples from the other messages that protobuf would parse as one without complaint."""

from __future__ import annotations

from contextlib import suppress

from typedrecord._errors import DecodeError
from typedrecord._faults import brief
from typedrecord._wire.lookalikes import TELLING_BYTES, lookalike
from typedrecord._wire.messages import delimited, parse, parse_either
from typedrecord._wire.protos.event_pb2 import Event
from typedrecord.features import Features, SequenceExample


class OtherMessageError(DecodeError):
    """The record is neither an Example nor a SequenceExample."""

    is_event = False


def parse_example(payload: bytes | memoryview) -> SequenceExample:
    """Either kind of Example, as a SequenceExample. Raises OtherMessageError."""
    with suppress(DecodeError):
        message = parse_either(payload)
        if _has_values(message) or not _shows_another_shape(message, bytes(payload)):
            return message
    raise _other_message(bytes(payload))


def _has_values(message: SequenceExample) -> bool:
    lists = message.feature_lists.feature_list.values()
    return _any_kind(message.context) or any(
        step.WhichOneof("kind") for steps in lists for step in steps.feature
    )


def _any_kind(features: Features) -> bool:
    return any(feature.WhichOneof("kind") for feature in features.feature.values())


def _shows_another_shape(message: SequenceExample, payload: bytes) -> bool:
    # Parsed again, since `parse_either` may already have left the unknown fields behind.
    whole = parse(SequenceExample, payload)
    size = whole.ByteSize()
    whole.DiscardUnknownFields()
    keys = (*message.context.feature, *message.feature_lists.feature_list)
    return whole.ByteSize() < size or any(map(_is_feature, keys))


def _is_feature(key: str) -> bool:
    """In a message that holds Examples, a whole feature lies where a key should."""
    try:
        return _any_kind(parse(Features, delimited(1, key.encode())))
    except DecodeError:
        return False


def _other_message(payload: bytes) -> OtherMessageError:
    try:
        event = parse(Event, payload)
        is_event = bool(event.wall_time or event.file_version.startswith("brain.Event"))
    except DecodeError:
        is_event = False
    if is_event:
        remedy = (
            "it is a TensorBoard event. Read it with typedrecord.tensorboard.EventReader, "
            "or with `typedrecord events`"
        )
    else:
        is_text = payload.lstrip() == payload and lookalike(payload[:TELLING_BYTES]) == "text"
        remedy = (
            f"it is {'text' if is_text else 'some other message'}, and starts "
            f"{brief(payload[:24])}. Read it with its own protobuf class, or with `bytes`"
        )
    error = OtherMessageError(f"the record is not an Example or a SequenceExample: {remedy}")
    error.is_event = is_event
    return error
