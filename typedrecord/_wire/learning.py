"""Examples whose keys and kinds are not known beforehand."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from typedrecord._faults import Fault
from typedrecord._wire import reference
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.messages import parse_either
from typedrecord._wire.slots import MISSING, NO_KIND, Slot

# Some files have new keys in every record. There, a codec must be neither made often nor large.
_EAGER_LESSONS = 64
_SPARE_KEYS = 256


class Learner:
    """The kernel is told the features seen so far, and protobuf takes a record that has others.

    If there are `wanted` keys, all others are passed over.
    """

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self._wanted = frozenset(wanted)
        self._misses = 0
        self._known: tuple[list[str], Any] = ([], None)  # One value, since threads share it.
        self._slots: dict[str, Slot] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Learner, (self._wanted,)

    def decode(self, payload: bytes | memoryview) -> dict[str, Any]:
        """By key in order: an array of numbers, a list of bytes, or None if there is no kind.

        Raises a Fault that has the key of a feature list.
        """
        keys, shortcut = self._known
        cells = shortcut and shortcut.decode(payload)
        if cells is None or (self._wanted and any(c is not MISSING for c in cells[len(keys) :])):
            keys, cells = self._decode_slowly(payload)
        return {
            key: None if cell is NO_KIND else cell
            for key, cell in zip(keys, cells, strict=False)
            if cell is not MISSING
        }

    def _decode_slowly(self, payload: bytes | memoryview) -> tuple[list[str], list[Any]]:
        message = parse_either(payload)
        if lists := self._chosen(message.feature_lists.feature_list):
            raise Fault("it is a feature list", key=lists[0], steps=True)
        features = message.context.feature
        keys = self._chosen(features)
        slots = [_slot(key, features[key].WhichOneof("kind")) for key in keys]
        self._misses += 1
        if self._misses <= _EAGER_LESSONS or self._misses % _EAGER_LESSONS == 0:
            self._learn(slots)
        return keys, [reference.cell_of(slot, features[slot.key]) for slot in slots]

    def _chosen(self, keys: Collection[str]) -> list[str]:
        return sorted(self._wanted.intersection(keys) if self._wanted else keys)

    def _learn(self, found: list[Slot]) -> None:
        earlier = self._slots if len(self._slots) <= len(found) + _SPARE_KEYS else {}
        slots = {key: _slot(key, None) for key in self._wanted} | earlier
        self._slots = slots = slots | {slot.key: slot for slot in found}
        keys = sorted(slots)
        # An open codec would pass over a wanted feature list, so those come last to be watched.
        lists = [Slot(key, True, "bytes", "list") for key in self._wanted]
        wire = WireCodec([*map(slots.__getitem__, keys), *lists], closed=not self._wanted)
        self._known = keys, wire.shortcut


def _slot(key: str, found: str | None) -> Slot:
    kind = "bytes" if found is None else reference.KIND_OF[found]
    return Slot(key, False, kind, "list" if kind == "bytes" else "array")
