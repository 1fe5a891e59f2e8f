"""Takes a plain record apart into cells, one for each feature. `assembly.py` is the reverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from typedrecord._faults import Fault, as_fault
from typedrecord._records import dimensions, extras
from typedrecord._records.values import values_for
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import (
    Child,
    Column,
    Group,
    Level,
    Member,
    OptionalValue,
    Repeated,
    Subtree,
)
from typedrecord._wire.examples.slots import MISSING, Absent

# From a plain value to the cells of a part's slots.
Shred = Callable[[Any], Sequence[Any]]


def descend(levels: Sequence[Level], items: list[Any]) -> tuple[list[list[int]], list[Any]]:
    """Follow `levels` down from `items`, and return the row lengths on the way, and the leaves.

    Each list, optional and member gives one list of row lengths. For two lists, ``[[7, 8], []]``,
    the result is ``([[2, 0]], [7, 8])``.
    """
    lengths = []
    for level in levels:
        if isinstance(level, Child):
            items = list(map(itemgetter(level.name), items))
        elif isinstance(level, Repeated):
            lengths.append(list(map(len, items)))
            items = list(chain.from_iterable(items))
        else:
            lengths.append([int(_passes(level, item)) for item in items])
            items = [item for item, kept in zip(items, lengths[-1], strict=True) if kept]
    return lengths, items


def _passes(level: OptionalValue | Member, value: Any) -> bool:
    if isinstance(level, OptionalValue):
        return value is not None
    # Of the members that share a field, some may exclude it.
    return value[level.tag.name] in level.tags and level.path.rpartition(".")[2] in value


def record_shredder(layout: Layout) -> Callable[[Any], list[Any]]:
    """Return the function from a plain record, which lacks its excluded fields, to its cells."""
    shred_fields = shredder(layout.root)
    check_shapes = dimensions.checker(layout.root) if layout.size_paths else None
    excluded = {
        slot: bool(column.lists) and _is_unstored(column.lists[0])
        for column in layout.columns
        if column.is_excluded
        for slot in column.slots
    }

    def shred(plain: Any) -> list[Any]:
        cells = [*shred_fields(check_shapes(plain) if check_shapes else plain)]
        for slot, is_alone in excluded.items():
            # A list that has nothing else to store still shows that it is empty.
            if not is_alone or type(cells[slot]) is Absent or len(cells[slot]):
                cells[slot] = MISSING
        return [*cells, *extras.cells_of(layout.extras, plain)] if layout.extras else cells

    return shred


def _is_unstored(part: Subtree) -> bool:
    return all(column.is_excluded for column in part.columns)


def shredder(part: Subtree) -> Shred:
    """Return the function from a part's plain value to its cells.

    The part must not be inside a list, though it may be a list itself, or be inside a step.
    """
    leaf = part.inner if isinstance(part, Repeated) else part
    if isinstance(leaf, Column) and leaf.is_cell:
        return lambda value: [value]
    match part:
        case Column():
            return _values(part, ())
        case Group():
            return _joined([_field(child) for child in part.children])
        case OptionalValue(gaps=gaps):
            inner = shredder(part.inner)
            if part.witness is not None:
                inner = _joined([lambda value: [[1]], inner])
            return lambda value: gaps if value is None else inner(value)
        case Repeated(node=node) if node.steps:
            step, blank = shredder(part.inner), [()] * len(part.slots)
            return lambda steps: [
                *map(list, zip(*map(step, steps), strict=True) if steps else blank)
            ]
    depth = part.columns[0].levels.index(part)
    if _is_unstored(part):
        empty = _joined([_values(column, column.levels[depth:]) for column in part.columns])
        return lambda items: [MISSING] * len(part.slots) if items else empty(items)
    return _joined(
        [_absent(c) if c.is_excluded else _values(c, c.levels[depth:]) for c in part.columns]
    )


def _absent(part: Column | Child) -> Shred:
    cells = [MISSING] * len(part.slots)
    return lambda value: cells


def _joined(shredders: list[Shred]) -> Shred:
    if len(shredders) == 1:
        return shredders[0]
    return lambda value: [cell for shred in shredders for cell in shred(value)]


def _field(child: Child) -> Shred:
    """Return the function from a record to one field's cells.

    If the record is a member of a union that lacks the field, those cells are absent.
    """
    if child.field.excluded:
        return _absent(child)
    name, inner = child.name, shredder(child.inner)
    if (member := child.member) is None:
        return lambda record: inner(record[name])
    return lambda record: inner(record[name]) if _passes(member, record) else member.gaps


def _values(column: Column, levels: Sequence[Level]) -> Shred:
    encode = values_for(column.leaf).encode

    def encoded(items: list[Any]) -> list[Any]:
        try:
            return encode(items)
        except (ValueError, Fault) as error:
            raise as_fault(error).under(column.path) from None

    if not levels:
        if column.feature_sets[0].bare:
            return lambda value: encoded([value])[0]
        return lambda value: encoded([value])

    def listed(value: list[Any]) -> list[Any]:
        lengths, items = descend(levels[1:], value)
        cells = []
        for features, values in zip(column.feature_sets, encoded(items), strict=True):
            cells += [values, *lengths]
            if features.width is None:
                cells.append([item.size for item in items])
        return cells

    return listed
