"""The two backends behind one door: the kernel first, and the reference for what it declines.

`WireCodec` is for known features, and `Learner` finds them out from the records as it goes.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from typedrecord._errors import DecodeError
from typedrecord._faults import Fault
from typedrecord._wire.backend import kernel
from typedrecord._wire.examples import reference
from typedrecord._wire.examples.companions import companions_of
from typedrecord._wire.examples.messages import parse_either
from typedrecord._wire.examples.routes import Converter
from typedrecord._wire.examples.slots import (
    MISSING,
    MISSING_COUNT,
    NO_KIND,
    Irregular,
    Slot,
    SlotColumn,
    follow,
)
from typedrecord._wire.payloads import Payloads

# Some files have new keys in every record. There, a codec must be neither made often nor large.
_EAGER_LESSONS = 64
_SPARE_KEYS = 256


class WireCodec:
    """Encodes and decodes a fixed list of slots.

    If `closed`, any other key is a fault, but for those of the `skipped` fields. Cells and columns
    hold exact values: the companions that keep them so stay behind this door.
    """

    def __init__(
        self, slots: Sequence[Slot], closed: reference.Closed, skipped: Collection[str] = ()
    ) -> None:
        self.slots = slots
        self._companions = companions_of(slots)
        self.stored = [*slots, *(one.slot for one in self._companions if one.index is not None)]
        self.aliased = [field for slot in slots for field in slot.aliased]
        # The kernel declines a payload that has a stray or an alias, so the others cost nothing.
        watched = dict.fromkeys(stray[:2] for slot in slots for stray in slot.strays)
        watched |= dict.fromkeys(s[:2] for field in self.aliased for s in field.aliased_slots)
        self._reference = reference.Reference(self.stored, closed, skipped)
        declines_others = closed or bool(self._reference.prefixes)  # It watches only whole keys.
        self.shortcut: Any = kernel and kernel.Shortcut(
            self.stored, [*watched], declines_others, self._companions
        )

    def decode(self, payload: bytes | memoryview) -> list[Any]:
        cells: list[Any] | None = self.shortcut and self.shortcut.decode(payload)
        if cells is None and self.aliased and self.shortcut:
            cells = self.shortcut.decode(self.under_own_keys(payload))
        return self.salvage(payload, reference.raise_fault) if cells is None else cells

    def under_own_keys(self, payload: bytes | memoryview) -> bytes | memoryview:
        """The payload, with any features that are under a field's alias under its own key."""
        if not self.aliased:
            return payload
        try:
            message = parse_either(payload)
        except DecodeError:
            return payload
        sections: Any = message.context.feature, message.feature_lists.feature_list
        found = [(key, steps) for steps in (False, True) for key in sections[steps]]
        moved = set()
        for field, alias in follow(self.aliased, found).items():
            for (old, steps), (new, _) in field.moves(alias):
                if old in (section := sections[steps]):
                    section[new].CopyFrom(section[old])
                    moved.add((old, steps))
        for key, steps in moved:  # Only now, since two fields may have one alias.
            del sections[steps][key]
        return message.SerializeToString(deterministic=True) if moved else payload

    def salvage(self, payload: bytes | memoryview, refuse: Callable[[Fault], Any]) -> list[Any]:
        """`decode`, but each fault goes to `refuse`, which returns the cell for its feature."""
        cells = self._reference.decode(self.under_own_keys(payload), refuse)
        for one in self._companions:
            if one.index is not None and cells[one.index] is not MISSING:
                cells[one.owner] = one.fold(cells[one.owner], cells[one.index])
        return cells[: len(self.slots)]

    def encode(self, cells: list[Any]) -> bytes:
        payload: bytes | None = self.shortcut and self.shortcut.encode(cells)
        if payload is not None:
            return payload
        cells = cells + [MISSING] * (len(self.stored) - len(cells))
        for one in self._companions:
            if cells[one.owner] is not MISSING:
                cells[one.owner], held = one.split(cells[one.owner])
                if one.index is not None:
                    cells[one.index] = held
        return self._reference.encode(cells)

    def route(self, first: Converter, extras_from: int) -> Any:
        """The kernel's way along a route. The slots of extra fields are the last.

        Its `draft(record)` and `decode(payload)` give the kernel's own cells, or None. From those,
        `build` gives pydantic's input, or `MISSING`, and `finish` the record itself, or None.
        `matches(record, cells)` compares. All raise whatever the route's functions do.
        """
        return kernel and kernel.Route(self.shortcut, first, extras_from)

    def encode_exact(self, cells: list[Any]) -> bytes | None:
        """`encode` for unchecked cells with no steps: None unless each has its slot's very type."""
        if self.shortcut:
            payload: bytes | None = self.shortcut.encode(cells)
            return payload
        try:
            return self.encode(cells) if all(map(reference.is_exact, self.slots, cells)) else None
        except (ValueError, Fault):
            return None

    def decode_columns(self, payloads: Payloads) -> list[SlotColumn]:
        """One column for each slot. Raises Irregular for payloads that it leaves to `decode`."""
        backend = self.shortcut or self._reference
        if self.aliased and not self.shortcut:  # Only the kernel watches for aliases.
            payloads = self._renamed(payloads, range(len(payloads)))
        try:
            columns: list[SlotColumn] = backend.decode_columns(payloads)
        except Irregular as declined:
            if not (self.aliased and self.shortcut):
                raise
            columns = backend.decode_columns(self._renamed(payloads, declined.rows.nonzero()[0]))
        for slot, column in zip(self.slots, columns, strict=False):
            if slot.expects is not None and (rows := _unexpected(slot.expects, column)).any():
                raise Irregular(rows)
        for one in self._companions:
            held = None if one.index is None else columns[one.index]
            columns[one.owner] = one.fold_column(columns[one.owner], held)
        return columns[: len(self.slots)]

    def _renamed(self, payloads: Payloads, rows: Iterable[int]) -> Payloads:
        each: list[Any] = [payloads[row] for row in range(len(payloads))]
        for row in rows:
            each[row] = self.under_own_keys(each[row])
        changed = np.array([isinstance(payload, bytes) for payload in each], bool)
        if changed.any() and any(slot.expects is not None for slot in self.slots):
            raise Irregular(changed)  # Renamed, an older version's record may pass for the newest.
        return Payloads.join(each)

    def encode_columns(self, columns: Sequence[SlotColumn], rows: int) -> Payloads:
        """The payloads that `encode` would give for each row.

        Raises a Fault whose index is a row that cannot be stored, and ValueError for columns
        whose types or lengths disagree.
        """
        columns = list(columns)
        for one in self._companions:
            columns[one.owner], held = one.split_column(columns[one.owner])
            columns += [] if one.index is None else [held]
        payloads: Payloads | None = self.shortcut and self.shortcut.encode_columns(columns, rows)
        return payloads or self._reference.encode_columns(columns, rows)


def _unexpected(choices: tuple[Any, ...], column: SlotColumn) -> Any:
    counts = column.counts if column.steps is None else column.steps
    if not choices:
        return counts == MISSING_COUNT
    if column.uniform != 1:
        return counts != 1
    return ~np.isin(column.values, np.array(choices, column.values.dtype))


class Learner:
    """Decodes Examples whose keys and kinds are not known beforehand.

    The kernel is told the features seen so far, and protobuf takes a record that has others.
    If there are `wanted` keys, all others are passed over.
    """

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self._wanted = frozenset(wanted)
        self._misses = 0
        self._known: tuple[dict[str, Slot], Any] = ({}, None)  # One value, since threads share it.

    def __reduce__(self) -> tuple[Any, ...]:
        return Learner, (self._wanted,)

    def decode(self, payload: bytes | memoryview) -> dict[str, Any]:
        """By key in order: an array of numbers, a list of bytes, or None if there is no kind.

        Raises a Fault that has the key of a feature list.
        """
        slots, shortcut = self._known
        if (cells := shortcut and shortcut.decode(payload)) is None:
            slots, cells = self._decode_slowly(payload)
        return {
            key: None if cell is NO_KIND else cell
            for key, cell in zip(slots, cells, strict=True)
            if cell is not MISSING
        }

    def _decode_slowly(self, payload: bytes | memoryview) -> tuple[dict[str, Slot], list[Any]]:
        message = parse_either(payload)
        if lists := self._chosen(message.feature_lists.feature_list):
            raise Fault("it is a feature list", key=lists[0], steps=True)
        features, keys = message.context.feature, self._chosen(message.context.feature)
        found = {key: _slot(key, features[key].WhichOneof("kind")) for key in keys}
        self._misses += 1
        if kernel and (self._misses <= _EAGER_LESSONS or self._misses % _EAGER_LESSONS == 0):
            earlier = self._known[0] if len(self._known[0]) <= len(found) + _SPARE_KEYS else {}
            slots = {key: _slot(key, None) for key in self._wanted} | earlier | found
            slots, watched = dict(sorted(slots.items())), [(key, True) for key in self._wanted]
            self._known = slots, kernel.Shortcut([*slots.values()], watched, not self._wanted)
        return found, [reference.cell_of(slot, features[key]) for key, slot in found.items()]

    def _chosen(self, keys: Collection[str]) -> list[str]:
        return sorted(self._wanted.intersection(keys) if self._wanted else keys)


def _slot(key: str, found: str | None) -> Slot:
    kind = "bytes" if found is None else reference.KIND_OF[found]
    return Slot(key, False, kind, "list" if kind == "bytes" else "array")
