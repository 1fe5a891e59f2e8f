"""Finds a key in the other half of a SequenceExample, where its field would take its default."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from typedrecord._base.errors import DecodeError
from typedrecord._wire.reference import keys_of
from typedrecord._wire.slots import Slot

_log = logging.getLogger("typedrecord")

# From a key, and whether it is a feature list, to the slot that looks in the other half.
Strays = dict[tuple[str, bool], Slot]


def strays_of(slots: Sequence[Slot]) -> Strays:
    return {(key, not slot.steps): slot for slot in slots for key in slot.stray_keys}


def report(strays: Strays, payload: bytes | memoryview) -> bool:
    """Warn of the strays in a payload, and remove them. Returns whether there were any."""
    if _is_only_context(payload) and all(steps for _, steps in list(strays)):
        return False
    try:
        halves = [set(keys) for keys in keys_of(payload)]
    except DecodeError:
        return False  # Decoding it says what is wrong.
    found = [(key, steps) for key, steps in list(strays) if key in halves[steps]]
    for key, steps in found:
        slot = strays.pop((key, steps), None)  # Another thread may have been first.
        # A key that both halves use stands for two things, and the field has found its own.
        if slot is not None and slot.key not in halves[slot.steps]:
            _log.warning(
                "feature %r is %s, so its field takes its default: %s Steps() to read it",
                key,
                "a feature list, not in the context"
                if steps
                else "in the context, not a feature list",
                "add" if steps else "remove",
            )
    return bool(found)


def _is_only_context(payload: bytes | memoryview) -> bool:
    """Whether the message's first field is the context, and runs to the end."""
    size = 0
    for index, byte in enumerate(payload[1:6]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return payload[0] == 0x0A and index + 2 + size == len(payload)
    return False
