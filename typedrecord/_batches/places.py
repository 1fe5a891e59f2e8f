"""Where the values at one depth of a batch belong: in which record, and in which Feature."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import EncodeError
from typedrecord._base.fault import Fault
from typedrecord._batches.dimensions import NamedLengths
from typedrecord._batches.gaps import FoundGaps
from typedrecord._batches.given import Given, Live, Mask
from typedrecord._batches.ragged import sums_of
from typedrecord._batches.tables import Trail
from typedrecord._schema.tree import Member, Optional, Repeated, Strand
from typedrecord._wire.slots import MISSING, MISSING_COUNT, NO_KIND_COUNT, SlotColumn

Counts = NDArray[np.int64]
# The units in which a part is absent, and for each of its slots the count that says so.
Absence = tuple[Mask, dict[int, int]]


class Places:
    """Maps the entries of a given column, at one depth of the tree, to records and Features.

    The column has a *place* for each value, and one for each gap. The places that hold values are
    `live`. A *unit* is whatever has one Feature for each key: a record, or a step.

    Each level down the tree makes new `Places`. They all fill the same `slots` and `doubted`.
    """

    def __init__(self, rows: int, slot_count: int, gaps: FoundGaps, trusts_strings: bool) -> None:
        self.slots: list[Any] = [None] * slot_count
        self.doubted = np.zeros(rows, bool)  # The records that a check could not vouch for.
        self.gaps = gaps
        # Whether text and bytes go to the wire unexamined, which refuses what is neither.
        self.trusts_strings = trusts_strings
        self.named = NamedLengths()
        self.trail: Trail = ()  # Its lengths count only live values.
        self.count = rows
        self.live: Live = None
        self.list_lengths: Counts | None = None  # The live items of each innermost list.
        self._lists: tuple[Counts, ...] = ()  # The lengths of the lists above, in places.
        self._per_unit: Counts = np.ones(rows, np.int64)
        self._one_each = True
        self._absences: tuple[Absence, ...] = ()
        self._row_lengths: tuple[tuple[Counts, Counts], ...] = ()  # Values, and counts per unit.
        self._steps: Counts | None = None
        self._absences_above_steps: tuple[Absence, ...] = ()

    def live_values(self, given: Given) -> Given:
        return given if self.live is None else given.take(self.live.nonzero()[0])

    def among_live(self, mask: Mask) -> Mask:
        return mask if self.live is None else mask & self.live

    def place_of(self, index: int) -> int:
        """Return the place of the live value that has this index among the live ones."""
        return index if self.live is None else int(np.flatnonzero(self.live)[index])

    def refuse(self, place: int | None, cause: str, path: str) -> EncodeError:
        row = None if place is None else int(self._rows_of(np.array([place]))[0])
        return EncodeError(cause, record=row, field=path.rstrip("?") or None)

    def refuse_fault(
        self, place: int, fault: Fault, path: str, key: str | None = None
    ) -> EncodeError:
        """`key` is that of the feature, if the fault is in one."""
        feature = "" if key is None or fault.key is not None else f"feature {key!r}: "
        error = self.refuse(place, feature + fault.cause, fault.key or path)
        return error._because(fault.rule, fault.cause, key, fault.input)

    def require(self, fine: Mask) -> None:
        """Mark as doubted the record of each live value for which `fine` is False."""
        if np.count_nonzero(fine) != len(fine):
            wrong = np.flatnonzero(~fine)
            places = wrong if self.live is None else np.flatnonzero(self.live)[wrong]
            self.doubted[self._rows_of(places)] = True

    def _rows_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        for lengths in reversed(self._lists):
            places = lengths.cumsum().searchsorted(places, "right")
        return places

    def where(self, level: Optional | Member, slots: range, present: Mask) -> Places:
        """The places inside an optional value, or a field that only some members have."""
        kept = present if self.live is None else present[self.live]
        has_gaps = np.count_nonzero(kept) != len(kept)
        if not has_gaps and level.ragged is None:
            return self
        inside = self._past(level, kept.astype(np.int64))
        if has_gaps:
            inside.live = self.among_live(present)
        if level.ragged is None:
            counts = [MISSING_COUNT if gap is MISSING else NO_KIND_COUNT for gap in level.gaps]
            absent = ~kept if self._one_each else inside._per_unit != self._per_unit
            inside._absences += ((absent, dict(zip(slots, counts, strict=True))),)
        return inside

    def items(self, lengths: Counts, count: int) -> Places:
        """Return the places of the items of lists, for checking them.

        To store the items, pass the result through `stored_items`.
        """
        inside = self._copy()
        inside._lists += (lengths,)
        inside.count = count
        inside.live = None if self.live is None else np.repeat(self.live, lengths)
        return inside

    def stored_items(self, part: Repeated, items: Places) -> Places:
        """Return `items` made ready for storing, once it is settled which of them are live."""
        lengths = items._lists[-1]
        if items.live is not None:
            lengths = sums_of(items.live, lengths)
            lengths = lengths if self.live is None else lengths[self.live]
        inside = self._past(part, lengths)
        inside._lists, inside.count, inside.live = items._lists, items.count, items.live
        inside.list_lengths = lengths
        if part.node.steps:
            inside._steps, inside._absences_above_steps = inside._per_unit, self._absences
            inside._per_unit, inside._absences = np.ones(lengths.sum(), np.int64), ()
            inside._one_each = True
        return inside

    def _past(self, level: Optional | Member | Repeated, lengths: Counts) -> Places:
        inside = self._copy()
        inside._per_unit, inside._one_each = self._sums(lengths), False
        inside.trail = (*self.trail, (level, lengths))
        if level.ragged is not None:
            inside._row_lengths += ((lengths, self._per_unit),)
        return inside

    def _copy(self) -> Places:
        other = object.__new__(Places)
        vars(other).update(vars(self))
        return other

    def _sums(self, lengths: Counts) -> Counts:
        return lengths if self._one_each else sums_of(lengths, self._per_unit)

    def fill_ones(self, slot: int) -> None:
        """Store the value 1 for each live place."""
        self.fill_slot(slot, np.ones(self._per_unit.sum(), np.int64), self._per_unit)

    def fill(self, strand: Strand, values: Any, byte_sizes: Any = None, sizes: Any = None) -> None:
        """Store the live leaves. `sizes` has each one's number of values, if that varies."""
        if strand.width is None:
            counts = self._sums(sizes)
        else:
            counts = self._per_unit if strand.width == 1 else self._per_unit * strand.width
        self.fill_slot(strand.values, values, counts, byte_sizes)
        if strand.lengths:
            levels = (*self._row_lengths, (sizes, self._per_unit))
            for slot, (lengths, per_unit) in zip(strand.lengths, levels, strict=False):
                self.fill_slot(slot, lengths, per_unit)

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
