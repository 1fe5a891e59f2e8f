"""`Scope`: where a walk down the laid-out tree has got to, in reading or in writing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.ragged import Counts, Mask, sums_of
from typedrecord._batches.tables import Trail
from typedrecord._schema.tree import Column, Member, OptionalValue, Repeated


@dataclass(slots=True)
class Scope:
    """The values that reach one depth of the tree, and the records and Features they belong to.

    A value's *place* is its index among them. A *unit* is whatever has one Feature for each key: a
    record, or a step.
    """

    doubt: Callable[[NDArray[np.intp]], None]  # Takes the rows that a check cannot vouch for.
    scalars: dict[str, tuple[Any, Trail]]  # The columns so far, which may be tags or sizes.
    trail: Trail
    per_unit: Counts  # The number of values in each unit.
    outside_lists: Counts  # What that was before the first list, and so 0 or 1.
    steps: Counts | None = None  # Each record's number of steps, if the units are steps.
    one_each: bool = True  # Whether each unit is known to have exactly one value.

    @classmethod
    def of_records(cls, count: int, doubt: Callable[[NDArray[np.intp]], None]) -> Scope:
        ones = np.ones(count, np.int64)
        return cls(doubt, {}, (), ones, ones)

    @property
    def count(self) -> int:
        return int(self.per_unit.sum())

    @property
    def reached(self) -> Mask:
        """The units that must have the features from here down."""
        return self.outside_lists > 0

    def past(self, level: OptionalValue | Member | Repeated, lengths: Counts) -> Scope:
        """The scope one level down. `lengths` is 0 or 1 for each value, unless they are lists."""
        trail, per_unit = (*self.trail, (level, lengths)), self.sums(lengths)
        is_list = isinstance(level, Repeated)
        if isinstance(level, Repeated) and level.node.steps:
            ones = np.ones(per_unit.sum(), np.int64)
            return Scope(self.doubt, self.scalars, trail, ones, ones, per_unit)
        outside = self.outside_lists if is_list or level.ragged is not None else per_unit
        return Scope(self.doubt, self.scalars, trail, per_unit, outside, self.steps, False)

    def sums(self, numbers: Counts) -> Counts:
        """From a number for each value, the total for each unit."""
        return numbers if self.one_each else sums_of(numbers, self.per_unit)

    def rows_of(self, places: Any) -> Any:
        for _, lengths in reversed(self.trail):
            places = lengths.cumsum().searchsorted(places, "right")
        return places

    def require(self, fine: Mask) -> None:
        """Doubt the record of each value for which `fine` is False."""
        if np.count_nonzero(fine) != len(fine):
            self.doubt(self.rows_of(np.flatnonzero(~fine)))

    def require_of_units(self, fine: Mask) -> None:
        if np.count_nonzero(fine) != len(fine):
            self.doubt(np.flatnonzero(~fine if self.steps is None else sums_of(~fine, self.steps)))

    def shapes_for(self, column: Column, sizes: Counts, stored: Counts | None) -> Counts:
        """`Column.shape_for`, with a row for each array."""
        shapes = np.empty((len(sizes), len(column.shape)), np.int64)
        axes = None if stored is None else stored.T
        for axis, lengths in enumerate(column.shape_for(sizes, self.size_named, axes, np.maximum)):
            shapes[:, axis] = lengths
        return shapes

    def has_field(self, member: Member) -> Mask:
        """Which instances of a union are of the members that have this field."""
        tags, _ = self.scalars[member.tag_path]
        return np.isin(tags, np.array(member.tags, tags.dtype))

    def size_named(self, path: str) -> Counts:
        """For each value, the length that the field at `path` gives it, or -1 if that is None."""
        values, own = self.scalars[path]
        shared = sum(a is b for (a, _), (b, _) in zip(own, self.trail, strict=False))
        lengths: Counts = values.astype(np.int64)
        for _, present in reversed(own[shared:]):
            lengths, given = np.full(len(present), -1, np.int64), lengths
            lengths[present.astype(bool)] = given
        for _, counts in self.trail[shared:]:
            lengths = np.repeat(lengths, counts)
        return lengths
