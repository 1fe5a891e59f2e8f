"""Where the values at one depth of a batch belong: in which record, and in which Feature."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.dimensions import NamedLengths
from typedrecord._batches.ragged import Mask, sums_of
from typedrecord._batches.tables import Trail
from typedrecord._errors import EncodeError
from typedrecord._faults import Fault
from typedrecord._schema.nodes import NO_EXTRAS
from typedrecord._schema.tree import Extras, Member, Optional, Repeated, Strand
from typedrecord._wire.companions import key_is_taken, left_out_where_empty, unusual_texts
from typedrecord._wire.slots import MISSING, MISSING_COUNT, NO_KIND_COUNT, SlotColumn

Counts = NDArray[np.int64]
# The units in which a part is absent, and for each of its slots the count that says so.
Absence = tuple[Mask, dict[int, int]]


class Places:
    """Maps the values that reach one depth of the tree to records and Features.

    A value's *place* is its index among them. A *unit* is whatever has one Feature for each key: a
    record, or a step.

    Each level down the tree makes new `Places`. They all fill the same `slots` and `doubted`.
    """

    def __init__(
        self, rows: int, slot_count: int, from_pandas: Collection[str], trusts_strings: bool
    ) -> None:
        self.slots: list[Any] = [None] * slot_count
        self.doubted = np.zeros(rows, bool)  # The records that a check could not vouch for.
        self.from_pandas = from_pandas  # The paths at which NaN stands for None.
        # Whether text and bytes go to the wire unexamined, which refuses what is neither.
        self.trusts_strings = trusts_strings
        self.named = NamedLengths()
        self.trail: Trail = ()
        self.count = rows
        self.list_lengths: Counts | None = None  # Of the innermost lists.
        self._per_unit: Counts = np.ones(rows, np.int64)
        self._one_each = True
        self._absences: tuple[Absence, ...] = ()
        self._row_lengths: tuple[tuple[Counts, Counts], ...] = ()  # Values, and counts per unit.
        self._steps: Counts | None = None
        self._absences_above_steps: tuple[Absence, ...] = ()

    def refuse(self, place: int | None, cause: str, path: str) -> EncodeError:
        row = None if place is None else int(self._rows_of(np.array([place]))[0])
        return EncodeError(cause, record=row, field=path.rstrip("?") or None)

    def refuse_fault(self, fault: Fault, path: str, key: str | None = None) -> EncodeError:
        """The fault's index is its place. `key` is that of the feature, if the fault is in one."""
        feature = "" if key is None else f"feature {key!r}: "
        error = self.refuse(fault.index, feature + fault.cause, path)
        return error._because(fault.rule, fault.cause, key, fault.input)

    def require(self, fine: Mask) -> None:
        """Mark as doubted the record of each value for which `fine` is False."""
        if np.count_nonzero(fine) != len(fine):
            self.doubted[self._rows_of(np.flatnonzero(~fine))] = True

    def _rows_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        for _, lengths in reversed(self.trail):
            places = lengths.cumsum().searchsorted(places, "right")
        return places

    def where(self, level: Optional | Member, slots: range, present: Mask) -> Places:
        """The places inside an optional value, or a field that only some members have."""
        count = int(np.count_nonzero(present))
        if count == self.count and level.ragged is None:
            return self
        inside = self._past(level, present.astype(np.int64), count)
        if level.ragged is None:
            counts = [MISSING_COUNT if gap is MISSING else NO_KIND_COUNT for gap in level.gaps]
            absent = ~present if self._one_each else inside._per_unit != self._per_unit
            inside._absences += ((absent, dict(zip(slots, counts, strict=True))),)
        return inside

    def items(self, part: Repeated, lengths: Counts, count: int) -> Places:
        """The places of the items of lists."""
        inside = self._past(part, lengths, count)
        inside.list_lengths = lengths
        if part.node.steps:
            inside._steps, inside._absences_above_steps = inside._per_unit, self._absences
            inside._per_unit, inside._absences = np.ones(count, np.int64), ()
            inside._one_each = True
        return inside

    def _past(self, level: Optional | Member | Repeated, lengths: Counts, count: int) -> Places:
        inside = object.__new__(Places)
        vars(inside).update(vars(self))
        inside.count, inside.trail = count, (*self.trail, (level, lengths))
        inside._per_unit, inside._one_each = self._sums(lengths), False
        if level.ragged is not None:
            inside._row_lengths += ((lengths, self._per_unit),)
        return inside

    def _sums(self, lengths: Counts) -> Counts:
        return lengths if self._one_each else sums_of(lengths, self._per_unit)

    def fill_ones(self, slot: int) -> None:
        """Store the value 1 for each place."""
        self.fill_slot(slot, np.ones(self.count, np.int64), self._per_unit)

    def fill(self, strand: Strand, values: Any, byte_sizes: Any = None, sizes: Any = None) -> None:
        """Store the leaves. `sizes` has each one's number of values, if that varies."""
        if strand.width is None:
            counts = self._sums(sizes)
        else:
            counts = self._per_unit if strand.width == 1 else self._per_unit * strand.width
        self.fill_slot(strand.values, values, counts, byte_sizes)
        if strand.lengths:
            levels = (*self._row_lengths, (sizes, self._per_unit))
            for slot, (lengths, per_unit) in zip(strand.lengths, levels, strict=False):
                self.fill_slot(slot, lengths, per_unit)

    def fill_zones(self, slot: int, zones: Any) -> None:
        """Give the times that are in a slot their zones."""
        self.slots[slot] = self.slots[slot]._replace(zones=zones)

    def fill_extras(self, extras: Extras, texts: Any) -> None:
        """Store each instance's extra fields, in the records and steps that have any."""
        held = unusual_texts(texts, NO_EXTRAS, self._per_unit)
        held, needs = left_out_where_empty(held, self._steps)
        if extras.slot is not None:
            self.slots[extras.slot] = held
        elif needs.any():
            cause = f"feature {extras.key!r}: {key_is_taken(extras.key, extras.steps).cause}"
            raise EncodeError(cause, record=int(needs.argmax()), field=extras.path)
        self.doubted |= needs

    def fill_slot(self, slot: int, values: Any, counts: Counts, byte_sizes: Any = None) -> None:
        steps = self._steps
        if self._absences:
            counts = _with_absences(counts, slot, self._absences)
        if steps is not None:
            steps = _with_absences(steps, slot, self._absences_above_steps)
        self.slots[slot] = SlotColumn(values, counts, steps, byte_sizes)


def _with_absences(counts: Counts, slot: int, absences: tuple[Absence, ...]) -> Counts:
    for absent, by_slot in absences:
        counts = counts.copy()
        counts[absent] = by_slot[slot]
    return counts
