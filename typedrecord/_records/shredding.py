"""Takes a plain record apart into cells, one for each feature. `assembly.py` is the reverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import itemgetter
from typing import Any

from typedrecord._faults import Fault, as_fault
from typedrecord._records import dimensions
from typedrecord._records.values import values_for
from typedrecord._schema.layout import Layout
from typedrecord._schema.nodes import EXTRA, NO_EXTRAS
from typedrecord._schema.tree import (
    Child,
    Column,
    Extras,
    Group,
    Level,
    Member,
    OptionalValue,
    Repeated,
    Subtree,
    extras_in,
)
from typedrecord._wire.examples.companions import key_is_taken
from typedrecord._wire.examples.slots import MISSING, NO_KIND

Written = dict[int, Any]  # The cells that are not missing, by slot.
PutOne = Callable[[Any, Written], Any]
# Given all the items and the row lengths above them. It returns whether it wrote any column.
PutMany = Callable[[list[Any], list[list[int]], Written], bool]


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
        elif isinstance(level, Member) and not _occurs(level, items):
            lengths.append([0] * len(items))
            items = []
        else:
            lengths.append([int(_passes(level, item)) for item in items])
            items = [item for item, kept in zip(items, lengths[-1], strict=True) if kept]
    return lengths, items


def _occurs(member: Member, records: list[Any]) -> bool:
    return not set(member.tags).isdisjoint(map(itemgetter(member.tag.name), records))


def _passes(level: OptionalValue | Member, value: Any) -> bool:
    if isinstance(level, OptionalValue):
        return value is not None
    # Of the members that share a field, some may exclude it.
    return value[level.tag.name] in level.tags and level.path.rpartition(".")[2] in value


def record_shredder(layout: Layout) -> Callable[[Any], list[Any]]:
    """Return the function from a plain record, which lacks its excluded fields, to its cells."""
    shred = shredder(layout.root, range(len(layout.slots)))
    if not layout.size_paths:
        return shred
    check_shapes = dimensions.checker(layout.root)
    return lambda plain: shred(check_shapes(plain))


def shredder(part: Subtree, slots: range | None = None) -> Callable[[Any], list[Any]]:
    """Return the function from a part's plain value to the cells of its slots, or of these.

    The part must not be inside a list, though it may be a list itself, or be inside a step.
    """
    put, wanted = _one(part), slots or part.slots

    def shred(value: Any) -> list[Any]:
        written: Written = {}
        put(value, written)
        cells: list[Any] = [MISSING] * len(wanted)
        for slot, cell in written.items():
            if slot in wanted:
                cells[slot - wanted.start] = cell
        return cells

    return shred


def stored_slots(part: Subtree) -> list[int]:
    excluded = {slot for column in part.columns if column.is_excluded for slot in column.slots}
    return [slot for slot in part.slots if slot not in excluded]


# One value.


def _one(part: Subtree) -> PutOne:
    match part:
        case Column():
            return _one_leaf(part)
        case Group():
            return _one_model(part)
        case OptionalValue():
            return _one_optional(part)
    if all(column.is_excluded for column in part.columns):
        # A list that has nothing else to store still shows that it is empty.
        empty = _empty_cells(part) if part is part.columns[0].lists[0] else {}
        return lambda items, cells: items or cells.update(empty)
    if part.node.steps:
        return _steps(part)
    inner = _many(part.inner, must_show=True)
    return lambda items, cells: inner(items, [], cells)


def _empty_cells(part: Repeated) -> Written:
    cells: Written = {slot: [] for slot in part.slots}
    for column in () if part.node.steps else part.columns:
        _many_leaves(column)([], [], cells)
    return cells


def _one_leaf(column: Column) -> PutOne:
    encode, first = _encoder(column), column.slots[0]
    if column.is_cell:
        return lambda value, cells: cells.__setitem__(first, value)
    if column.feature_sets[0].bare:
        return lambda value, cells: cells.__setitem__(first, encode([value])[0][0])
    return lambda value, cells: cells.update(zip(column.slots, encode([value]), strict=True))


def _one_optional(part: OptionalValue) -> PutOne:
    inner, start = _one(part.inner), part.slots.start
    marks = {slot: NO_KIND for slot in stored_slots(part) if part.gaps[slot - start] is NO_KIND}

    def put(value: Any, cells: Written) -> None:
        if value is None:
            return cells.update(marks)
        if part.witness is not None:
            cells[part.witness] = [1]
        inner(value, cells)

    return put


def _one_model(group: Group) -> PutOne:
    puts = {child: _one(child.inner) for child in group.children if not child.field.excluded}
    fields = {
        tag: [(child.name, puts[child]) for child in children if child in puts]
        for tag, children in (group.fields_by_tag() or {None: [*group.children]}).items()
    }

    def put(record: dict[str, Any], cells: Written) -> None:
        for name, put_field in fields[record[group.children[0].name] if group.members else None]:
            if name in record:  # Of the members that share a field, some may exclude it.
                put_field(record[name], cells)
        if group.extras and EXTRA in record:
            _put_extras(group.extras, [record], cells)

    return put


def _put_extras(extras: Extras, records: list[Any], cells: Written) -> None:
    if any(record.get(EXTRA, NO_EXTRAS) != NO_EXTRAS for record in records):
        if extras.slot is None:
            raise key_is_taken(extras.key, extras.steps)
        cells[extras.slot] = [record.get(EXTRA, NO_EXTRAS) for record in records]


def _steps(part: Repeated) -> PutOne:
    inner, slots = _one(part.inner), stored_slots(part)
    companions = [extras.slot for extras in extras_in(part) if extras.slot is not None]
    if isinstance(part.inner, Column) and part.inner.is_cell:
        return lambda steps, cells: cells.__setitem__(slots[0], steps)

    def put(steps: list[Any], cells: Written) -> None:
        found: list[Written] = [{} for _ in steps]
        for step, of_step in zip(steps, found, strict=True):
            inner(step, of_step)
        for slot in slots:
            cells[slot] = [of_step.get(slot, NO_KIND) for of_step in found]
        for slot in companions:
            if any(slot in of_step for of_step in found):
                cells[slot] = [of_step.get(slot, []) for of_step in found]

    return put


# All the items of a list.


def _many(part: Subtree, must_show: bool) -> PutMany:
    if isinstance(part, Column):
        return _many_leaves(part)
    if isinstance(part, Group):
        return _many_models(part, must_show)
    inner, levels = _many(part.inner, must_show=True), [part]

    def put(items: list[Any], lengths: list[list[int]], cells: Written) -> bool:
        own, inside = descend(levels, items)
        return inner(inside, lengths + own, cells)

    return put


def _many_models(group: Group, must_show: bool) -> PutMany:
    puts = {child: _many(child.inner, child.must_show) for child in group.stored}
    kept = [child for child in puts if child.is_kept or child.member is None]
    by_tag = {tag: [c for c in own if c in puts] for tag, own in group.fields_by_tag().items()}
    anchor = group.anchor if must_show else None
    put_anchor = anchor and (puts[anchor] if anchor.must_show else _many(anchor.inner, True))

    def put(records: list[Any], lengths: list[list[int]], cells: Written) -> bool:
        fields, has_written = dict.fromkeys(kept), False
        for tag in dict.fromkeys(map(itemgetter(kept[0].name), records)) if by_tag else ():
            fields |= dict.fromkeys(by_tag[tag])
        for child in fields:
            own, inside, name = records, lengths, child.name
            if member := child.member:
                has_field = [int(_passes(member, record)) for record in records]
                own, inside = [*compress(records, has_field)], [*lengths, has_field]
            values = [record[name] for record in own]
            if child.is_kept or _says_something(child, values):
                has_written |= puts[child](values, inside, cells)
        if group.extras:
            _put_extras(group.extras, records, cells)
        if anchor and put_anchor and not has_written:
            return put_anchor([record[anchor.name] for record in records], lengths, cells)
        return has_written

    return put


def _says_something(child: Child, values: list[Any]) -> bool:
    if child.blank == "none":
        return any(value is not None for value in values)
    return values.count([]) < len(values) if child.blank else bool(values)


def _many_leaves(column: Column) -> PutMany:
    encode = _encoder(column)

    def put(items: list[Any], lengths: list[list[int]], cells: Written) -> bool:
        for features, values in zip(column.feature_sets, encode(items), strict=True):
            cells[features.values] = values
            cells.update(zip(features.lengths, lengths, strict=False))
            if features.width is None:
                cells[features.lengths[-1]] = [item.size for item in items]
        return True

    return put


def _encoder(column: Column) -> Callable[[list[Any]], list[Any]]:
    encode = values_for(column.leaf).encode

    def encoded(items: list[Any]) -> list[Any]:
        try:
            return encode(items)
        except (ValueError, Fault) as error:
            raise as_fault(error).under(column.path) from None

    return encoded
