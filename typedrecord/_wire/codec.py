"""The two backends behind one door: the kernel first, and the reference for what it declines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from typedrecord._backend import kernel
from typedrecord._base.fault import Fault
from typedrecord._base.payloads import Payloads
from typedrecord._wire import columns as reference_columns
from typedrecord._wire import reference
from typedrecord._wire.slots import MISSING, NO_KIND, Irregular, Slot, SlotColumn


class WireCodec:
    """Encodes and decodes a fixed list of slots. If `closed`, any other key is a fault."""

    def __init__(self, slots: Sequence[Slot], closed: bool) -> None:
        self.slots = slots
        self._closed = closed
        watched = [(slot.plain_key, slot.steps) for slot in slots if slot.plain_key is not None]
        self.shortcut: Any = kernel and kernel.Shortcut(slots, watched, closed, MISSING, NO_KIND)

    def decode(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.shortcut and self.shortcut.decode(payload)
        return reference.decode(self.slots, self._closed, payload) if cells is None else cells

    def encode(self, cells: list[Any]) -> bytes:
        payload: bytes | None = self.shortcut and self.shortcut.encode(cells)
        return reference.encode(self.slots, cells) if payload is None else payload

    def encode_exact(self, cells: list[Any]) -> bytes | None:
        """`encode` for unchecked cells: None unless each has exactly its slot's type and fits."""
        if self.shortcut:
            payload: bytes | None = self.shortcut.encode(cells)
            return payload
        try:
            return self.encode(cells) if all(map(reference.is_exact, self.slots, cells)) else None
        except (ValueError, Fault):
            return None

    def decode_columns(self, payloads: Payloads) -> list[SlotColumn]:
        """One column for each slot. Raises Irregular for payloads that it leaves to `decode`."""
        if not self.shortcut:
            return reference_columns.decode(self.slots, self._closed, payloads)
        found, declined = self.shortcut.decode_columns(
            payloads.buffer, payloads.starts, payloads.ends
        )
        if found is None:
            raise Irregular(declined)
        return list(map(SlotColumn._make, found))

    def encode_columns(self, columns: Sequence[SlotColumn], rows: int) -> Payloads:
        """The payloads that `encode` would give for each row.

        Raises a Fault whose index is a row that cannot be stored, and ValueError for columns
        whose types or lengths disagree.
        """
        if encoded := self.shortcut and self.shortcut.encode_columns(columns, rows):
            data, offsets = encoded
            return Payloads(data.data, offsets[:-1], offsets[1:])
        return reference_columns.encode(self.slots, columns, rows)
