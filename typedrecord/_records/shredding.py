"""Takes a plain record apart into cells, one for each feature. `assembly.py` is the reverse."""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import itemgetter
from typing import Any

import numpy as np

from typedrecord._faults import Fault, as_fault
from typedrecord._records import dimensions
from typedrecord._schema import tree
from typedrecord._schema.layout import Layout
from typedrecord._schema.nodes import EXTRA, NO_EXTRAS
from typedrecord._schema.tree import Child, Column, Group, Member, OptionalValue, Repeated, Subtree
from typedrecord._wire.examples.companions import key_is_taken
from typedrecord._wire.examples.slots import MISSING, NO_KIND

Written = dict[int, Any]  # The cells that are not missing, by slot.
Lengths = list[list[int]]  # The row lengths of each level, from the outermost in.


def record_shredder(layout: Layout) -> Callable[[Any], list[Any]]:
    """Return the function from a plain record, which lacks its excluded fields, to its cells."""
    shred = shredder(layout.root, range(len(layout.slots)))
    if not layout.size_paths:
        return shred
    return lambda plain: shred(dimensions.checked(layout.root, plain))


def shredder(part: Subtree, slots: range | None = None) -> Callable[[Any], list[Any]]:
    """Return the function from a part's plain value to the cells of its slots, or of these.

    The part must not be inside a list, though it may be a list itself, or be inside a step. The
    function raises ValueError for a value that needs another slot, as extra fields do.
    """
    wanted = slots or part.slots

    def shred(value: Any) -> list[Any]:
        written: Written = {}
        _put(part, value, written)
        cells: list[Any] = [MISSING] * len(wanted)
        for slot, cell in written.items():
            cells[wanted.index(slot)] = cell
        return cells

    return shred


def _put(part: Subtree, value: Any, cells: Written) -> None:
    """Write one value, which is outside lists."""
    if type(part) is Column:
        if part.feature_sets[0].bare:
            cells[part.slots.start] = _encoded(part, [value])[0][0] if part.to_wire else value
        else:
            cells.update(zip(part.slots, _encoded(part, [value]), strict=True))
    elif type(part) is Group:
        for child in part.by_tag[value[part.children[0].name]] if part.members else part.children:
            # Of the members that share a field, some may exclude it.
            if child.name in value and not child.field.excluded:
                _put(child.inner, value[child.name], cells)
        if part.extras and EXTRA in value:
            _put_extras(part.extras, [value], cells)
    elif type(part) is OptionalValue:
        if value is None:
            return cells.update(dict.fromkeys(part.marked, NO_KIND))
        if part.witness is not None:
            cells[part.witness] = [1]
        _put(part.inner, value, cells)
    elif part.is_excluded:  # A list that has nothing else to store still shows that it is empty.
        if not value and part is part.columns[0].lists[0]:
            cells.update({slot: [] for slot in part.slots})
            for column in () if part.node.steps else part.columns:
                _put_items(column, [], [], cells)
    elif part.node.steps:
        _put_steps(part, value, cells)
    else:
        _put_items(part.inner, value, [], cells)


def _put_steps(part: Repeated, steps: list[Any], cells: Written) -> None:
    inner = part.inner
    if isinstance(inner, Column) and inner.feature_sets[0].bare:
        cells[part.slots.start] = _encoded(inner, steps)[0]
        return
    found: list[Written] = [{} for _ in steps]
    for step, of_step in zip(steps, found, strict=True):
        _put(inner, step, of_step)
    for slot in part.written_slots:
        cells[slot] = [of_step.get(slot, NO_KIND) for of_step in found]
    for extras in tree.extras_in(part):
        if extras.slot is not None and any(extras.slot in of_step for of_step in found):
            cells[extras.slot] = [of_step.get(extras.slot, []) for of_step in found]


def _put_extras(extras: tree.Extras, records: list[Any], cells: Written) -> None:
    if any(record.get(EXTRA, NO_EXTRAS) != NO_EXTRAS for record in records):
        if extras.slot is None:
            raise key_is_taken(extras.key, extras.steps)
        cells[extras.slot] = [record.get(EXTRA, NO_EXTRAS) for record in records]


def _put_items(
    part: Subtree, items: list[Any], lengths: Lengths, cells: Written, must_show: bool = True
) -> bool:
    """Write all the items of a list, under these row lengths. Return whether any column was."""
    if type(part) is Column:
        for features, values in zip(part.feature_sets, _encoded(part, items), strict=True):
            cells[features.values] = values
            cells.update(zip(features.lengths, lengths, strict=False))
            if features.width is None:
                cells[features.lengths[-1]] = [item.size for item in items]
        return True
    if type(part) is not Group:
        own, inside = descend([part], items)
        return _put_items(part.inner, inside, lengths + own, cells)
    has_written = _put_fields(part, items, lengths, cells)
    if must_show and not has_written and (anchor := part.anchor):
        return _put_items(anchor.inner, [item[anchor.name] for item in items], lengths, cells)
    return has_written


def _put_fields(group: Group, records: list[Any], lengths: Lengths, cells: Written) -> bool:
    fields, has_written = dict.fromkeys(group.general), False
    if group.members:
        for tag in dict.fromkeys(map(itemgetter(group.children[0].name), records)):
            fields |= {child: None for child in group.by_tag[tag] if not child.is_excluded}
    for child in fields:
        own, values = descend([child.member, child] if child.member else [child], records)
        if child.is_kept or _says_something(child, values):
            has_written |= _put_items(child.inner, values, lengths + own, cells, child.must_show)
    if group.extras:
        _put_extras(group.extras, records, cells)
    return has_written


def _says_something(child: Child, values: list[Any]) -> bool:
    if child.blank == "none":
        return any(value is not None for value in values)
    return values.count([]) < len(values) if child.blank else bool(values)


def descend(levels: Sequence[tree.Level], items: list[Any]) -> tuple[Lengths, list[Any]]:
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
            lengths.append(_presence(level, items))
            items = list(compress(items, lengths[-1]))
    return lengths, items


def _presence(level: OptionalValue | Member, items: list[Any]) -> list[int]:
    if isinstance(level, OptionalValue):
        return [int(item is not None) for item in items]
    tag, name = level.tag.name, level.path.rpartition(".")[2]
    if set(level.tags).isdisjoint(map(itemgetter(tag), items)):  # As most are, in a large union.
        return [0] * len(items)
    # Of the members that share a field, some may exclude it.
    return [int(item[tag] in level.tags and name in item) for item in items]


def _encoded(column: Column, items: list[Any]) -> list[Any]:
    """Return the items' wire values, as one list or array for each set of features."""
    values: Any
    try:
        if (encoding := column.array_encoding) is None:
            values = list(chain.from_iterable(items)) if column.shape else items
            values = list(map(column.to_wire, values)) if column.to_wire else values
        elif encoding.in_bytes:
            values = list(map(encoding.encode, items))
        else:
            flat = [item.ravel() for item in items] or [np.zeros(0)]
            values = flat[0] if len(flat) == 1 else np.concatenate(flat)
            values = values.astype(np.float32 if column.kind == "float" else np.int64, copy=False)
    except (ValueError, Fault) as error:
        raise as_fault(error).under(column.path) from None
    if len(column.feature_sets) == 1:
        return [values]
    return [values, [size for item in items for size in item.shape]]
