"""Refuses a record whose values a field would pass over, to take its default."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from typedrecord._faults import Fault
from typedrecord._wire.slots import MISSING, Absent, Slot, Stray
from typedrecord.features import Feature, SequenceExample

TO_READ_PLAIN = (
    "to read that, declare no model, no list or `| None` inside a list, and give Shape a key= if "
    "several dimensions are unknown"
)
_OPT_OUT = "If the model is right, pass check_schema=False, or --no-check-schema to a command"


def faults(
    slots: Sequence[Slot], cells: Sequence[Any], message: SequenceExample
) -> Iterator[Fault]:
    """Yield a fault for each stray that has values, where its field's cells are all absent."""
    count = len(message.context.feature) + len(message.feature_lists.feature_list)
    if not count and any(slot.strays for slot in slots) and _has_unknown_fields(message):
        cause = "the record has no features, and other data, so it is some other message"
        yield Fault(f"{cause}. {_OPT_OUT}", rule="malformed_message")
    if count == sum(cell is not MISSING for cell in cells):
        return
    reported = set()
    for first, slot in enumerate(slots):
        for stray in slot.strays:
            own = cells[first : first + stray.width]
            if stray[:2] not in reported and _has_values(message, stray) and _are_absent(own):
                reported.add(stray[:2])
                cause = f"the key is missing, but {stray.key!r} is there"
                cause += _advice(stray, slot.steps)
                fault = Fault(f"{cause}. {_OPT_OUT}", key=slot.key, steps=slot.steps)
                fault.rule = "unread_feature"
                yield fault.under(*stray.path.split("."))


def _advice(stray: Stray, steps: bool) -> str:
    if stray.steps != steps:
        if steps:
            return ", in the context and not as a feature list: remove Steps()"
        return ", as a feature list and not in the context: add Steps()"
    if "/ragged_" in stray.key:
        return ": to read that, declare a list of lists, or `| None` inside the list"
    if "." in stray.key:
        return ": to read that, give it to the field as its Key"
    return f": {TO_READ_PLAIN}"


def _are_absent(cells: Sequence[Any]) -> bool:
    return all(type(cell) is Absent for cell in cells)


def _has_values(message: SequenceExample, stray: Stray) -> bool:
    section: Any = message.feature_lists.feature_list if stray.steps else message.context.feature
    if stray.key not in section:  # First: protobuf inserts a key when it is looked up.
        return False
    found = section[stray.key]
    return any(map(_is_filled, found.feature if stray.steps else [found]))


def _is_filled(feature: Feature) -> bool:
    kind = feature.WhichOneof("kind")
    return kind is not None and len(getattr(feature, kind).value) > 0


def _has_unknown_fields(message: SequenceExample) -> bool:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size
