"""A plain record to cells, one column at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from typedrecord._base.fault import Fault, as_fault
from typedrecord._codec.leaves import leaves_for
from typedrecord._schema.columns import Column, Enter, Level, Member, Optional, Repeated
from typedrecord._wire.slots import MISSING, NO_KIND

# From a plain value to the cells of `Column.slots`.
Shred = Callable[[Any], list[Any]]


def descend(levels: Sequence[Level], items: list[Any]) -> tuple[list[list[int]], list[Any]]:
    """The leaves under `items`, and the row lengths of each level but `Enter` on the way."""
    lengths = []
    for level in levels:
        if isinstance(level, Enter):
            items = [item[level.field.name] for item in items]
        elif isinstance(level, Repeated):
            lengths.append(list(map(len, items)))
            items = list(chain.from_iterable(items))
        else:
            lengths.append([int(_passes(level, item)) for item in items])
            items = [item for item, kept in zip(items, lengths[-1], strict=True) if kept]
    return lengths, items


def _passes(level: Optional | Member, value: Any) -> bool:
    return value[level.owner.tag] in level.tags if isinstance(level, Member) else value is not None


def shredder(column: Column, depth: int, in_step: bool = False) -> Shred:
    """For the value that lies below the column's first `depth` levels."""
    level = column.levels[depth] if depth < len(column.levels) else None
    last = depth == len(column.levels) - 1
    if column.is_cell and (level is None or (isinstance(level, Repeated) and last)):
        return lambda value: [value]
    if level is None or (isinstance(level, Repeated) and not level.node.steps):
        return _values(column, column.levels[depth:])
    inner = shredder(column, depth + 1, in_step or isinstance(level, Repeated))
    if isinstance(level, Enter):
        name = level.field.name
        return lambda value: inner(value[name])
    count = len(column.slots)
    if isinstance(level, Repeated):

        def transposed(steps: list[Any]) -> list[Any]:
            rows = list(map(inner, steps))
            return [[row[index] for row in rows] for index in range(count)]

        return transposed
    marked = isinstance(level, Optional) and level.marks_none and column.section == "context"
    absent = [NO_KIND if marked or in_step else MISSING] * count
    return lambda value: inner(value) if _passes(level, value) else absent


def _values(column: Column, levels: Sequence[Level]) -> Shred:
    encode = leaves_for(column.leaf).encode

    def encoded(items: list[Any]) -> list[Any]:
        try:
            return encode(items)
        except (ValueError, Fault) as error:
            raise as_fault(error).under(column.path) from None

    if not levels:
        if column.strands[0].bare:
            return lambda value: encoded([value])[0]
        return lambda value: encoded([value])

    def listed(value: list[Any]) -> list[Any]:
        lengths, items = descend(levels[1:], value)
        cells = []
        for strand, values in zip(column.strands, encoded(items), strict=True):
            cells += [values, *lengths]
            if strand.width is None:
                cells.append([item.size for item in items])
        return cells

    return listed
