"""Cells to a plain record. The design's table of absences lives here.

Above the first list, a reader returns one value. Inside a list each feature holds every item's
share, so a reader is told how many items there are, and returns them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from typedrecord._base.fault import Fault, as_fault, brief, each
from typedrecord._codec.leaves import leaves_for, split
from typedrecord._schema import nodes
from typedrecord._schema.columns import Branch, Column, Enter, Member, Optional, Repeated, Strand
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.slots import MISSING, NO_KIND, Absent, Slot

Cells = list[Any]
ReadOne = Callable[[Cells], Any]
ReadMany = Callable[[Cells, int], list[Any]]


class Assembler:
    """`read` returns a dict that lacks the fields which are to take their defaults."""

    def __init__(self, columns: tuple[Column, ...], slots: Sequence[Slot]) -> None:
        self._slots = slots
        self.read: ReadOne = self._one(Branch(columns)) if columns else lambda cells: {}

    def _fault(self, slot: int, cause: str, missing: bool = False) -> Fault:
        key, steps = self._slots[slot][:2]
        return Fault(cause, key=key, steps=steps, missing=missing)

    def _missing(self, slot: int) -> Fault:
        return self._fault(slot, "the key is missing", missing=True)

    def _values(self, cells: Cells, slot: int) -> Any:
        cell = cells[slot]
        if cell is MISSING:
            raise self._missing(slot)
        if cell is NO_KIND:
            return []
        return [cell] if self._slots[slot].form == "one" and type(cell) is not list else cell

    def _settle(self, record: dict[str, Any], field: nodes.Field, why: Absent, slot: int) -> None:
        """For a field with no value: leave it to its default, make it None, or refuse."""
        if field.has_default:
            return
        if isinstance(field.type, nodes.Maybe):
            record[field.name] = None
            return
        no_kind = self._fault(slot, "the feature has no kind, and so no value")
        raise (self._missing(slot) if why is MISSING else no_kind).under(field.name)

    # One value.

    def _one(self, branch: Branch) -> ReadOne:
        match branch.level:
            case None:
                return self._one_leaf(branch.columns[0])
            case Optional():
                return self._one_optional(branch)
            case Repeated(node=node):
                return self._steps(branch) if node.steps else self._list(branch)
            case Enter(owner=nodes.Struct() as struct):
                return self._one_struct(struct, branch.fields())
            case Enter(owner=owner) | Member(owner=owner):
                assert isinstance(owner, nodes.Union)
                return self._one_union(owner, branch)

    def _one_struct(
        self, struct: nodes.Struct, groups: list[tuple[Member | None, Enter, Branch]]
    ) -> ReadOne:
        plans = []
        for _, enter, inner in groups:
            field = struct.field(enter.field.name)
            fill = self._one_field(field, inner)
            plans.append((field.name, inner.slots[0], _type_when_regular(inner), fill))

        def read(cells: Cells) -> Any:
            record: dict[str, Any] = {}
            for name, slot, regular, fill in plans:
                cell = cells[slot]
                if type(cell) is regular:
                    record[name] = cell
                else:
                    fill(record, cells)
            return record

        return read

    def _one_field(
        self, field: nodes.Field, branch: Branch
    ) -> Callable[[dict[str, Any], Cells], None]:
        inner, slots = self._one(branch), branch.slots
        # A model's own fields may all have defaults.
        look_inside = isinstance(field.type, nodes.Struct) and not field.has_default

        def fill(record: dict[str, Any], cells: Cells) -> None:
            if cells[slots[0]] is MISSING and not look_inside and _all(cells, slots, MISSING):
                return self._settle(record, field, MISSING, slots[0])
            try:
                value = inner(cells)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(field.name) from None
            if value is NO_KIND:
                return self._settle(record, field, NO_KIND, slots[0])
            record[field.name] = value

        return fill

    def _one_union(self, union: nodes.Union, branch: Branch) -> ReadOne:
        groups = branch.fields()
        read_tag, tag_slot = self._one(groups[0][2]), groups[0][2].slots[0]
        readers: dict[Any, ReadOne] = {}
        for member in union.members:
            tags = union.tags_of(member)
            own = [group for group in groups if group[0] is None or tags[0] in group[0].tags]
            readers |= dict.fromkeys(tags, self._one_struct(member, own))

        def read(cells: Cells) -> Any:
            tag = read_tag(cells)
            if tag is NO_KIND:
                return NO_KIND
            self._check_tag(union, tag, tag_slot)
            return readers[tag](cells)

        return read

    def _check_tag(self, union: nodes.Union, tag: Any, slot: int) -> None:
        known = [tag for member in union.members for tag in union.tags_of(member)]
        if tag not in known:
            raise self._fault(slot, f"{brief(tag)} is not one of {brief(known)}").under(union.tag)

    def _one_optional(self, branch: Branch) -> ReadOne:
        inner, slots = self._one(branch.inner), branch.slots
        empty_is_none = branch.inner.level is None and not branch.columns[0].can_be_empty

        def read(cells: Cells) -> Any:
            if all(type(cells[slot]) is Absent for slot in slots):
                return None
            if empty_is_none and not any(len(self._values(cells, slot)) for slot in slots):
                return None
            return inner(cells)

        return read

    def _one_leaf(self, column: Column) -> ReadOne:
        decode, slots, leaf = leaves_for(column.leaf).decode, column.slots, column.leaf

        def read(cells: Cells) -> Any:
            strands = [self._values(cells, slot) for slot in slots]
            if not any(map(len, strands)):
                if column.can_be_empty:
                    return np.zeros([dim or 0 for dim in column.shape], column.dtype)
                if _all(cells, slots, NO_KIND):
                    return NO_KIND
            for strand, values in zip(column.strands, strands, strict=True):
                if strand.width is not None and len(values) != strand.width:
                    raise self._miscount(strand.values, strand.width, len(values))
            varies = isinstance(leaf, nodes.Tensor) and column.strands[0].width is None
            return decode(strands, [len(strands[0])] if varies else None)[0]

        return read

    def _miscount(self, slot: int, expected: int, found: int, reason: str = "") -> Fault:
        values = "1 value" if expected == 1 else f"{expected:,} values"
        return self._fault(slot, f"expected {values}{reason}, found {found:,}")

    def _steps(self, branch: Branch) -> ReadOne:
        inner, slots = self._one(branch.inner), branch.slots
        regular = _type_when_regular(branch.inner)

        def read_step(cells: Cells) -> Any:
            if (value := inner(cells)) is NO_KIND:
                raise self._fault(slots[0], "the step has no kind, and so no value")
            return value

        def read(cells: Cells) -> Any:
            found = {slot: cells[slot] for slot in slots if cells[slot] is not MISSING}
            if not found:
                raise self._missing(slots[0])
            if regular and set(map(type, cells[slots[0]])) <= {regular}:
                return cells[slots[0]]
            count = max(map(len, found.values()))
            for slot, steps in found.items():
                if len(steps) != count:
                    cause = f"expected {count:,} steps like the others, found {len(steps):,}"
                    raise self._fault(slot, cause)
            view = list(cells)

            def at(step: int) -> Any:
                for slot, steps in found.items():
                    view[slot] = steps[step]
                return read_step(view)

            return each(at, range(count))

        return read

    def _list(self, branch: Branch) -> ReadOne:
        inner, strands = self._many(branch.inner), branch.strands

        def items_in(cells: Cells, strand: Strand) -> int:
            cell = cells[strand.lengths[0] if strand.lengths else strand.values]
            width = 1 if strand.lengths else strand.width or 1
            return 0 if type(cell) is Absent else -(-len(cell) // width)

        return lambda cells: inner(cells, max(items_in(cells, strand) for strand in strands))

    # All the items of a list.

    def _many(self, branch: Branch) -> ReadMany:
        match branch.level:
            case None:
                return self._many_leaves(branch.columns[0])
            case Optional(ragged=int(index)):
                return self._sparse(branch, branch.inner, index, None)
            case Repeated(ragged=int(index)):
                return self._nested_lists(branch, index)
            case Enter(owner=owner) | Member(owner=owner):
                return self._many_structs(owner, branch)
        raise AssertionError("a level inside a list always has row lengths")

    def _lengths(self, cells: Cells, strands: list[Strand], index: int, count: int) -> list[int]:
        """One level's row lengths, which every strand under it repeats."""
        slots = [strand.lengths[index] for strand in strands]
        first, *others = [slot for slot in slots if cells[slot] is not MISSING] or slots
        lengths: list[int] = self._values(cells, first)
        if len(lengths) != count:
            raise self._miscount(first, count, len(lengths), ", one for each item")
        if min(lengths, default=0) < 0:
            raise self._fault(first, f"a row length is negative: {min(lengths)}")
        for slot in others:
            if self._values(cells, slot) != lengths:
                other = self._slots[first].key
                raise self._fault(slot, f"the row lengths differ from those in {other!r}")
        if sum(lengths) > max(map(_size, cells)):  # Before anything is built for that many.
            raise self._fault(first, "the row lengths add up to more than any feature holds")
        return lengths

    def _nested_lists(self, branch: Branch, index: int) -> ReadMany:
        inner, strands = self._many(branch.inner), branch.strands

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, strands, index, count)
            return split(inner(cells, sum(lengths)), lengths)

        return read

    def _sparse(self, branch: Branch, inside: Branch, index: int, gap: Any) -> ReadMany:
        """Rows of 0 or 1 items."""
        inner, strands = self._many(inside), branch.strands

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, strands, index, count)
            if max(lengths, default=0) > 1:
                cause = f"an optional value is a row of 0 or 1, found one of {max(lengths)}"
                raise self._fault(strands[0].lengths[index], cause)
            values = iter(inner(cells, sum(lengths)))
            return [next(values) if length else gap for length in lengths]

        return read

    def _many_structs(self, owner: nodes.Struct | nodes.Union, branch: Branch) -> ReadMany:
        groups = branch.fields()
        readers = [self._many_field(*group) for group in groups]
        first_slots = [inner.slots[0] for _, _, inner in groups]

        def record_of(row: tuple[Any, ...]) -> dict[str, Any]:
            struct = owner
            if isinstance(struct, nodes.Union):
                self._check_tag(struct, row[0], first_slots[0])
                struct = struct.member_for(row[0])
            record: dict[str, Any] = {}
            for (member, enter, _), slot, value in zip(groups, first_slots, row, strict=True):
                if member is not None and row[0] not in member.tags:
                    continue
                if type(value) is Absent:
                    self._settle(record, struct.field(enter.field.name), value, slot)
                else:
                    record[enter.field.name] = value
            return record

        def read(cells: Cells, count: int) -> list[Any]:
            return each(record_of, zip(*[read(cells, count) for read in readers], strict=True))

        return read

    def _many_field(self, member: Member | None, enter: Enter, branch: Branch) -> ReadMany:
        field, slots = enter.field, branch.slots
        if member is None or member.ragged is None:
            inner = self._many(branch)
        else:
            inner = self._sparse(branch, branch, member.ragged, MISSING)
        dispensable = field.may_be_missing or member is not None
        optional = isinstance(field.type, nodes.Maybe)

        def read(cells: Cells, count: int) -> list[Any]:
            if dispensable and _all(cells, slots, MISSING):
                return [MISSING] * count
            if dispensable and _all(cells, slots, NO_KIND):
                return [None if optional else NO_KIND] * count
            try:
                return inner(cells, count)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(field.name) from None

        return read

    def _many_leaves(self, column: Column) -> ReadMany:
        decode = leaves_for(column.leaf).decode

        def read(cells: Cells, count: int) -> list[Any]:
            strands, sizes = [], None
            for strand in column.strands:
                if strand.width is None:
                    sizes = self._lengths(cells, [strand], -1, count)
                for slot in strand.lengths:
                    self._values(cells, slot)  # All of a leaf's keys, or none.
                values = self._values(cells, strand.values)
                expected = sum(sizes or ()) if strand.width is None else count * strand.width
                if len(values) != expected:
                    reason = f" for the {count:,} items that the list has"
                    raise self._miscount(strand.values, expected, len(values), reason)
                strands.append(values)
            return decode(strands, sizes)

        return read


def _all(cells: Cells, slots: Sequence[int], absent: Absent) -> bool:
    return all(cells[slot] is absent for slot in slots)


def _size(cell: Any) -> int:
    return len(cell) if isinstance(cell, list | np.ndarray) else 0


def _type_when_regular(branch: Branch) -> type | None:
    """The type of a cell that is already the plain value, if the branch can have such a cell."""
    column, *others = branch.columns
    levels = [level for level in column.levels[branch.depth :] if not isinstance(level, Optional)]
    if others or len(column.slots) > 1:
        return None
    if isinstance(column.leaf, nodes.Tensor):
        return np.ndarray if column.leaf.is_feature and not levels else None
    element = ELEMENTS[column.element]
    if isinstance(column.leaf, nodes.Fixed) or element.overrides("from_wire"):
        return None
    if not levels:
        return str if element.text else {"int64": int, "float": float, "bytes": bytes}[element.kind]
    only, *deeper = levels
    return list if isinstance(only, Repeated) and not only.node.steps and not deeper else None
