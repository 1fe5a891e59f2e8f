"""The two backends behind one door: the kernel first, and the reference for what it declines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from typedrecord._backend import kernel
from typedrecord._base.fault import Fault
from typedrecord._base.payloads import Payloads
from typedrecord._wire import columns as reference_columns
from typedrecord._wire import reference, strays
from typedrecord._wire.companions import Companions
from typedrecord._wire.routes import Stop
from typedrecord._wire.slots import MISSING, NO_KIND, Irregular, Slot, SlotColumn


class WireCodec:
    """Encodes and decodes a fixed list of slots. If `closed`, any other key is a fault.

    Cells and columns hold exact values: the companions that keep them so stay behind this door.
    """

    def __init__(self, slots: Sequence[Slot], closed: reference.Closed) -> None:
        self.slots = slots
        self._companions = Companions(slots)
        self._features = self._companions.slots
        self._closed = closed
        self._all_strays = {} if closed else strays.strays_of(slots)
        self._watch(dict(self._all_strays))
        self._most_watchful = self.shortcut  # It leaves every stray key to `decode`.

    def warn_afresh(self) -> None:
        """Each stray key is reported once. A new reader of this cached codec hears of it again."""
        if len(self._strays) < len(self._all_strays):
            self._watch(dict(self._all_strays))

    def _watch(self, unreported: strays.Strays) -> None:
        """The kernel declines a payload that has a watched key, so the others cost nothing."""
        self._strays, slots = unreported, self._features
        watched = [(slot.plain_key, slot.steps) for slot in slots if slot.plain_key is not None]
        self.shortcut: Any = kernel and kernel.Shortcut(
            slots, [*watched, *unreported], self._closed, MISSING, NO_KIND, self._companions.pairs
        )

    def _report_strays(self, payload: bytes | memoryview) -> bool:
        if found := bool(self._strays) and strays.report(self._strays, payload):
            self._watch(self._strays)
        return found

    def decode(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.shortcut and self.shortcut.decode(payload)
        if cells is None:
            cells = self._companions.fold(reference.decode(self._features, self._closed, payload))
            self._report_strays(payload)
        return cells

    def salvage(self, payload: bytes, refuse: Callable[[Fault], Any]) -> list[Any]:
        """`decode`, but each fault goes to `refuse`, which returns the cell for its feature."""
        cells = reference.decode(self._features, self._closed, payload, refuse)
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
        return kernel and kernel.Route(self._most_watchful, first)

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
            for row in range(len(payloads)) if self._strays else ():
                self._report_strays(payloads[row])
            return reference_columns.decode(self._features, self._closed, payloads)
        found, declined = self.shortcut.decode_columns(
            payloads.buffer, payloads.starts, payloads.ends
        )
        if found is None:
            if sum(self._report_strays(payloads[row]) for row in declined.nonzero()[0]):
                return self._decode_features(payloads)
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
