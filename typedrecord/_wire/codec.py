"""The two backends behind one door: the kernel first, and the reference for what it declines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from typedrecord._faults import Fault
from typedrecord._wire import columns as reference_columns
from typedrecord._wire import reference
from typedrecord._wire.backend import kernel
from typedrecord._wire.companions import Companions
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.routes import Stop
from typedrecord._wire.slots import MISSING, NO_KIND, Irregular, Slot, SlotColumn


class WireCodec:
    """Encodes and decodes a fixed list of slots. If `closed`, any other key is a fault,
    but for those of the `skipped` fields.

    Cells and columns hold exact values: the companions that keep them so stay behind this door.
    """

    def __init__(
        self, slots: Sequence[Slot], closed: reference.Closed, skipped: Collection[str] = ()
    ) -> None:
        self._skipped = [f"/{key}/" for key in skipped]
        self.slots = slots
        self._companions = Companions(slots)
        self._features = self._companions.slots
        self._closed = closed
        # The kernel declines a payload that has a stray, so the others cost nothing.
        strays = dict.fromkeys(stray[:2] for slot in slots for stray in slot.strays)
        self.shortcut: Any = kernel and kernel.Shortcut(
            self._features, [*strays], closed, MISSING, NO_KIND, self._companions.pairs
        )

    def decode(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.shortcut and self.shortcut.decode(payload)
        if cells is None:
            cells = self.salvage(payload, reference.raise_fault)
        return cells

    def salvage(self, payload: bytes | memoryview, refuse: Callable[[Fault], Any]) -> list[Any]:
        """`decode`, but each fault goes to `refuse`, which returns the cell for its feature."""

        def unless_skipped(fault: Fault) -> Any:
            is_skipped = any(part in f"/{fault.key}/" for part in self._skipped)
            return None if is_skipped and fault.rule == "extra_forbidden" else refuse(fault)

        cells = reference.decode(self._features, self._closed, payload, unless_skipped)
        return self._companions.fold(cells)

    def encode(self, cells: list[Any]) -> bytes:
        payload: bytes | None = self.shortcut and self.shortcut.encode(cells)
        if payload is None:
            return reference.encode(self._features, self._companions.split(cells))
        return payload

    def route(self, first: Stop) -> Any:
        """The kernel's way along a route, or None without a kernel.

        Its `encode(record)` gives a payload or None, `build(cells)` gives what pydantic makes
        the record from, or `MISSING`, and `finish(payload)` gives the record itself or None. All
        raise whatever the route's functions do.
        """
        return kernel and kernel.Route(self.shortcut, first)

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
        return self._companions.fold_columns(self._decode_features(payloads))

    def _decode_features(self, payloads: Payloads) -> list[SlotColumn]:
        if not self.shortcut:
            return reference_columns.decode(self._features, self._closed, payloads)
        found, declined = self.shortcut.decode_columns(
            payloads.buffer, payloads.starts, payloads.ends
        )
        if found is None:
            raise Irregular(declined)
        return [SlotColumn(*members) for members in found]

    def encode_columns(self, columns: Sequence[SlotColumn], rows: int) -> Payloads:
        """The payloads that `encode` would give for each row.

        Raises a Fault whose index is a row that cannot be stored, and ValueError for columns
        whose types or lengths disagree.
        """
        columns = self._companions.split_columns(columns)
        if encoded := self.shortcut and self.shortcut.encode_columns(columns, rows):
            data, offsets = encoded
            return Payloads(data.data, offsets[:-1], offsets[1:])
        return reference_columns.encode(self._features, columns, rows)
