"""The checks of whole columns, and the `Scope` of a walk that makes them, in reading or writing.

A check may doubt a valid value, whose record is then looked at on its own. It never passes an
invalid one. `plan.py` decides what is checked here, and what is left to pydantic.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.columns import Counts, Mask, offsets_of, sums_of
from typedrecord._batches.plan import SETS, Checks
from typedrecord._batches.tables import Trail
from typedrecord._faults import Fault
from typedrecord._schema.tree import Column, Member, OptionalValue, Repeated
from typedrecord._types.elements.element import BOUNDS, LENGTHS, Require, convert_each
from typedrecord._types.elements.numbers import Ordered
from typedrecord._types.elements.times import Datetime
from typedrecord._wire.examples.companions import UTC_ZONE
from typedrecord._wire.numbers import all_between, greatest

_DAY = 24 * 3600 * 10**6  # In microseconds. No zone's offset is as large.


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
    def of_records(cls, count: int, doubt: Callable[[NDArray[np.intp]], None]) -> Self:
        ones = np.ones(count, np.int64)
        return cls(doubt, {}, (), ones, ones)

    @property
    def count(self) -> int:
        return int(self.per_unit.sum())

    @property
    def reached(self) -> Mask:
        """The units that must have the features from here down."""
        return self.outside_lists > 0

    def past(self, level: OptionalValue | Member | Repeated, lengths: Counts) -> "Scope":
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
        """Doubt the record of each value, or of each item of a tuple, for which `fine` is False."""
        if np.count_nonzero(fine) != len(fine):
            self.doubt(self.rows_of(np.flatnonzero(~fine) // (len(fine) // self.count)))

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

    def check_lengths(self, part: Repeated | Column, checks: Checks, lengths: Counts) -> None:
        """Check a column of lists or of arrays, given the length of each."""
        if limits := checks.limits:
            low, high = limits.get("min_length", 0), limits.get("max_length", np.inf)
            self.require((lengths >= low) & (lengths <= high))
        if isinstance(part, Repeated) and part.named is not None:
            self.require(lengths == self.size_named(part.named))

    def check_shapes(self, column: Column, checks: Checks, shapes: Counts) -> None:
        """Check a column of arrays, given one row of dimensions for each."""
        if checks.limits:
            self.check_lengths(column, checks, shapes[:, 0])
        level, lengths = self.trail[-1] if self.trail else (None, None)
        if isinstance(level, Repeated) and level.node.container == "array" and None in column.shape:
            self.require(_or_first((shapes[1:] == shapes[:-1]).all(axis=1), lengths))


class ScalarChecks:
    """For the plain values of a scalar, or of a tuple of them, end to end."""

    def __init__(self, column: Column, checks: Checks) -> None:
        assert column.scalar is not None
        self.element = column.scalar.stored_as
        self._limits, self._by_value = checks.limits, checks.by_value
        self._choices = frozenset(checks.choices)
        self.are_distinct = checks.are_distinct
        self._are_sorted = self.are_distinct and column.lists[-1].node.container in SETS
        self.take_anything = self.element.as_is and checks == Checks()
        self._range = None  # That of the values, if nothing else is asked of them.
        has_only_bounds = checks == Checks(checks.limits) and checks.limits.keys() <= {*BOUNDS}
        if has_only_bounds and self.element.as_is and isinstance(self.element, Ordered):
            self._range = self.element.range_inside(checks.limits)

    def pass_at_a_glance(self, values: Any) -> bool:
        """Whether the wire's values are a column as they stand, with no need to `check` them."""
        return self.take_anything or (self._range is not None and all_between(values, *self._range))

    def check(self, values: Any, zones: Any, scope: Scope, is_writing: bool = False) -> Any:
        """Return the values as a record would hold them. `zones` is None if all are UTC.

        In reading, validation may change one, as by stripping spaces. In writing that is doubted.
        """
        values = self._check_each(values, scope.require, is_writing)
        if self.are_distinct and not (in_order := rises_in_lists(values, scope.trail[-1][1])).all():
            scope.require(in_order if self._are_sorted else _are_unique(values, scope.trail[-1][1]))
        if self.are_distinct and not self._are_sorted:
            scope.require(values == values)  # A NaN may or may not repeat another key.
        if zones is not None:  # Outside UTC, a time's clock could be out of range, or naive.
            fine = (values >= Datetime.span[0] + _DAY) & (values <= Datetime.span[1] - _DAY)
            if self.element.needs_zone:
                fine &= zones != ""
            scope.require(fine | (zones == UTC_ZONE))
        return values

    def _check_each(self, values: Any, require: Require, is_writing: bool) -> Any:
        if self._choices and values.dtype == object:
            if not self._choices.issuperset(items := values.tolist()):
                require(np.array([item in self._choices for item in items], bool))
        elif self._choices:
            require(np.isin(values, list(self._choices)))
        if self._by_value is None:
            self.element.check_column(values, self._limits, require)
            return values
        if not is_writing:
            return convert_each(self._by_value.as_read, values.tolist(), values.dtype, require)
        passed: list[Mask] = []
        stored = convert_each(self._by_value.to_write, values.tolist(), values.dtype, passed.append)
        require(passed[0])
        return np.where(passed[0], stored, values)  # A doubted value is read back as given.

    def leave_alone(self, plain: Any) -> bool:
        """Whether reading passes this value unchanged, or else doubts it."""
        with suppress(ValueError, ArithmeticError, Fault):
            return not self._by_value or bool(self._by_value.as_read(plain) == plain)
        return True

    def pass_strings(self, data: NDArray[np.uint8], sizes: Counts, column: Any) -> bool:
        """Whether an Arrow column of strings passes, without making an object of each value."""
        limits = self._limits
        has_only_lengths = not (self._choices or self._by_value) and limits.keys() <= {*LENGTHS}
        if has_only_lengths and not (self.element.text and len(data) and greatest(data) >= 0x80):
            return all_between(sizes, limits.get("min_length", 0), limits.get("max_length", np.inf))
        passed: list[Mask] = []
        distinct = np.array(column.distinct(), object)
        passed.append(self._check_each(distinct, passed.append, is_writing=True) == distinct)
        return all(all(fine.tolist()) for fine in passed)


def rises_in_lists(values: NDArray[Any], lengths: Counts) -> Mask:
    """Whether each value comes after the one before it in its list, as a set's are stored."""
    before, after = values[:-1], values[1:]
    nan_comes_last = (after != after) & (before == before)
    return _or_first((after > before) | nan_comes_last, lengths)


def _or_first(with_previous: Any, lengths: Any) -> Mask:
    """From a verdict on each pair of neighbours, one on each value. A list's first one passes."""
    starts = offsets_of(lengths)
    fine = np.ones(starts[-1] + 1, bool)
    fine[1:-1] = with_previous
    fine[starts] = True
    return fine[:-1]


def _are_unique(keys: NDArray[Any], lengths: Counts) -> Mask:
    owners = np.repeat(np.arange(len(lengths)), lengths)
    entries = Counter(pairs := list(zip(owners.tolist(), keys.tolist(), strict=True)))
    if len(entries) == len(pairs):
        return np.ones(len(pairs), bool)
    return np.array([entries[pair] == 1 for pair in pairs])
