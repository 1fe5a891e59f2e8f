"""The two backends behind one door: the kernel first, and the reference for what it declines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from typedrecord._backend import kernel
from typedrecord._wire import reference
from typedrecord._wire.slots import MISSING, NO_KIND, Slot


class WireCodec:
    """Encodes and decodes a fixed list of slots. If `closed`, any other key is a fault."""

    def __init__(self, slots: Sequence[Slot], closed: bool) -> None:
        self.slots = slots
        self._closed = closed
        self.native: Any = None if kernel is None else kernel.Plan(slots, closed, MISSING, NO_KIND)

    def decode(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.native and self.native.decode(payload)
        return reference.decode(self.slots, self._closed, payload) if cells is None else cells

    def encode(self, cells: list[Any]) -> bytes:
        payload: bytes | None = self.native and self.native.encode(cells)
        return reference.encode(self.slots, cells) if payload is None else payload
