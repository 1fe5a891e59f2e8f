"""The checks of whole columns, which serve both reading and writing.

A check may doubt a valid value, whose record is then looked at on its own. It never passes an
invalid one. `plan.py` decides what is checked here, and what is left to pydantic.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.plan import SETS, Checks
from typedrecord._batches.ragged import Counts, Mask, offsets_of
from typedrecord._batches.scope import Scope
from typedrecord._faults import Fault
from typedrecord._schema.tree import Column, Repeated
from typedrecord._types.elements.element import BOUNDS, LENGTHS, Require, convert_each
from typedrecord._types.elements.numbers import Ordered
from typedrecord._types.elements.times import Datetime
from typedrecord._wire.examples.companions import UTC_ZONE
from typedrecord._wire.numbers import all_between, greatest

_DAY = 24 * 3600 * 10**6  # In microseconds. No zone's offset is as large.


def _within_lengths(lengths: Counts, limits: Mapping[str, Any]) -> Mask:
    fine: Mask = lengths >= limits.get("min_length", 0)
    return fine & (lengths <= limits["max_length"]) if "max_length" in limits else fine


class ScalarChecks:
    """For the plain values of a scalar, or of a tuple of them, end to end."""

    def __init__(self, column: Column, checks: Checks) -> None:
        assert column.scalar is not None
        self.element, self.shape = column.scalar.stored_as, column.shape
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

    def check(self, values: Any, scope: Scope, is_writing: bool = False) -> Any:
        """Return the values as a record would hold them.

        In reading, validation may change one, as by stripping spaces. In writing that is doubted.
        """
        require = self.of_items(scope) if self.shape else scope.require
        values = self._check_each(values, require, is_writing)
        if self.are_distinct and not (in_order := rises_in_lists(values, scope.trail[-1][1])).all():
            scope.require(in_order if self._are_sorted else _are_unique(values, scope.trail[-1][1]))
        if self.are_distinct and not self._are_sorted:
            scope.require(values == values)  # A NaN may or may not repeat another key.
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

    def of_items(self, scope: Scope) -> Require:
        """The scope's `require`, for a bool for each item of each tuple."""
        return lambda fine: scope.require(np.asarray(fine.reshape(-1, *self.shape).all(axis=1)))

    def check_zones(self, counts: Any, zones: Any, scope: Scope) -> None:
        """Doubt the times that are not in UTC, if their clocks could be out of range or naive."""
        low, high = Datetime.span
        fine = (counts >= low + _DAY) & (counts <= high - _DAY)
        if self.element.needs_zone:
            fine &= zones != ""
        (self.of_items(scope) if self.shape else scope.require)(fine | (zones == UTC_ZONE))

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


def check_lengths(part: Repeated, checks: Checks, lengths: Counts, scope: Scope) -> None:
    """Check a column of lists, given the number of items in each."""
    if checks.limits:
        scope.require(_within_lengths(lengths, checks.limits))
    if part.named is not None:
        scope.require(lengths == scope.size_named(part.named))


def check_shapes(column: Column, checks: Checks, shapes: Counts, scope: Scope) -> None:
    """Check a column of arrays, given one row of dimensions for each."""
    if checks.limits:
        scope.require(_within_lengths(shapes[:, 0], checks.limits))
    level, lengths = scope.trail[-1] if scope.trail else (None, None)
    if isinstance(level, Repeated) and level.node.container == "array" and None in column.shape:
        scope.require(_or_first((shapes[1:] == shapes[:-1]).all(axis=1), lengths))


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
