"""Checks a leaf's plain values a whole column at a time, for reading and for writing.

A check may doubt a valid value, which is then looked at on its own. It never passes an invalid one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.ordering import rises
from typedrecord._batches.plan import Checks
from typedrecord._batches.ragged import offsets_of
from typedrecord._faults import Fault
from typedrecord._schema.tree import Column
from typedrecord._types.elements.base import LENGTHS, Require, convert_each
from typedrecord._wire.numbers import all_between, greatest


def within_lengths(lengths: NDArray[Any], limits: Mapping[str, Any]) -> NDArray[np.bool_]:
    fine: NDArray[np.bool_] = lengths >= limits.get("min_length", 0)
    return fine & (lengths <= limits["max_length"]) if "max_length" in limits else fine


class LeafRules:
    """The constraints of one column.

    Its methods take `list_lengths`: the lengths of the innermost lists around the values, if any.
    """

    def __init__(self, column: Column, checks: Checks) -> None:
        self._limits, self._leaf = checks.limits, checks.leaf
        self._choices = frozenset(checks.choices)
        self._element = element = column.scalar.stored_as if column.scalar else None
        self._tuple_size = column.shape[0] if element and column.shape else None
        inner_list = column.lists[-1] if column.lists else None
        container = inner_list and inner_list.node.container
        self._are_sorted = container in ("set", "frozenset")
        self.are_distinct = checks.are_distinct
        self._same_shapes = container == "array" and None in column.shape
        self.take_anything = bool(element and element.as_is) and not (
            self._limits or self._choices or self._leaf or self.are_distinct
        )

    def check_scalars(
        self, values: Any, list_lengths: Any, require: Require, is_writing: bool = False
    ) -> Any:
        """Check the values, and return them as a record would hold them.

        In reading, validation may change one, as by stripping spaces. In writing that is doubted.
        """
        assert self._element is not None
        require_each = require if self._tuple_size is None else self.for_each_item(require)
        if self._choices and values.dtype == object:
            if not self._choices.issuperset(items := values.tolist()):
                require_each(np.array([item in self._choices for item in items], bool))
        elif self._choices:
            require_each(np.isin(values, list(self._choices)))
        if self._leaf and is_writing:
            verdicts: list[NDArray[np.bool_]] = []
            stored = convert_each(
                self._leaf.to_write, values.tolist(), values.dtype, verdicts.append
            )
            require_each(verdicts[0])
            values = np.where(verdicts[0], stored, values)  # A doubted value is read back as given.
        elif self._leaf:
            values = convert_each(self._leaf.as_read, values.tolist(), values.dtype, require_each)
        else:
            self._element.check_column(values, self._limits, require_each)
        if self._are_sorted:
            _require_of_neighbours(rises(values), list_lengths, require)
        elif self.are_distinct:
            _require_distinct(values, list_lengths, require)
        return values

    def leave_alone(self, plain: Any) -> bool:
        """Whether reading passes this value unchanged, or else doubts it."""
        with suppress(ValueError, ArithmeticError, Fault):
            return not self._leaf or bool(self._leaf.as_read(plain) == plain)
        return True

    def are_met_by_sizes(self, data: NDArray[np.uint8], sizes: NDArray[np.int64]) -> bool:
        """Whether strings are known to pass from their sizes in bytes alone."""
        if self._choices or self._leaf or not self._limits.keys() <= set(LENGTHS):
            return False
        if self._element and self._element.text and len(data) and greatest(data) >= 0x80:
            return False  # A character may take several bytes.
        limits = self._limits
        return all_between(sizes, limits.get("min_length", 0), limits.get("max_length", np.inf))

    def for_each_item(self, require: Require) -> Require:
        """Adapt `require`, which takes a bool for each tuple, to take one for each of its items."""
        if (size := self._tuple_size) is None:
            return require
        return lambda fine: require(np.asarray(fine.reshape(-1, size).all(axis=1)))

    def check_shapes(self, shapes: NDArray[np.int64], list_lengths: Any, require: Require) -> None:
        if self._limits:
            require(within_lengths(shapes[:, 0], self._limits))
        if self._same_shapes:
            _require_of_neighbours((shapes[1:] == shapes[:-1]).all(axis=1), list_lengths, require)


def _require_distinct(keys: Any, list_lengths: Any, require: Require) -> None:
    """Require each of a dict's keys to differ from its others. A NaN may not, so it is doubted."""
    owners = np.repeat(np.arange(len(list_lengths)), list_lengths)
    require(keys == keys)
    if not (rises(keys) | (owners[1:] != owners[:-1])).all():
        entries = Counter(pairs := list(zip(owners.tolist(), keys.tolist(), strict=True)))
        if len(entries) < len(pairs):
            require(np.array([entries[pair] == 1 for pair in pairs]))


def _require_of_neighbours(with_previous: Any, list_lengths: Any, require: Require) -> None:
    """Require `with_previous` of each value that has a value before it in the same list."""
    starts = offsets_of(list_lengths)
    fine = np.ones(starts[-1] + 1, bool)
    fine[1:-1] = with_previous
    fine[starts] = True
    require(fine[:-1])
