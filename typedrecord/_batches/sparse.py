"""Takes out of the wire's columns what a record leaves out inside its lists.

The rule is `tree.py`'s. `encoding.py` has written every feature, so the features' counts tell it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from typedrecord._batches.ragged import Mask
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Subtree
from typedrecord._wire.examples.slots import MISSING_COUNT


def leave_out(part: Subtree, slots: list[Any], rows: Mask, needed: Mask) -> Mask:
    """Change `slots`, so that the part is only in `rows`. Return those that have a column of it.

    Those that are `needed` must have one.
    """
    if isinstance(part, Column):
        for slot in () if rows.all() else part.slots:
            slots[slot] = _only_in(rows, slots[slot])
        return rows
    if not isinstance(part, Group):
        return leave_out(part.inner, slots, rows, rows)
    written = np.zeros_like(rows)
    for child in sorted(part.stored, key=lambda child: child is part.anchor):
        own = rows if child.is_kept else rows & _says_something(child, slots)
        forced = needed & ~written & (child is part.anchor)
        own = own | forced
        written |= leave_out(child.inner, slots, own, own if child.must_show else forced)
    return written


def _says_something(child: Child, slots: list[Any]) -> Any:
    column = next(column for column in child.columns if not column.is_excluded)
    above = column.levels[column.levels.index(column.lists[0]) : column.levels.index(child)]
    depth = sum(not isinstance(level, Child) for level in above[1:])

    def count(levels_down: int) -> Any:
        slot, width = column.feature_sets[0].counter(depth + levels_down)
        return slots[slot].counts // width

    if child.blank == "empty" and isinstance(child.inner, OptionalValue):
        return (count(1) != count(0)) | (count(2) > 0)
    return count(bool(child.blank)) > 0


def _only_in(rows: Mask, column: Any) -> Any:
    """A row that is left out has no values but row lengths. One whose list is None stays marked."""
    counts = np.maximum(column.counts, 0)
    values = column.values[np.repeat(rows, counts)] if counts[~rows].any() else column.values
    counts = np.where(rows | (column.counts < 0), column.counts, MISSING_COUNT)
    return column._replace(values=values, counts=counts)
