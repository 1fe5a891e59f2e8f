"""Builds a plain record from cells, one for each feature. `shredding.py` is the reverse.

Outside lists, the function that reads a part returns one value. Inside a list, each feature holds
the values of all the items, so the function is told how many items there are, and returns them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from typedrecord._faults import Fault, as_fault, brief, each
from typedrecord._records.leaves import leaves_for, split
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column, Group, Optional, Part, Repeated, Strand
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.slots import MISSING, NO_KIND, Absent, Slot

Cells = list[Any]
ReadOne = Callable[[Cells], Any]
ReadMany = Callable[[Cells, int], list[Any]]


class Assembler:
    """Makes the function that reads each part.

    A model is read as a dict, which leaves out the fields that are to take their defaults.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots

    def _fault(self, slot: int, cause: str, rule: str = "wrong_length") -> Fault:
        key, steps = self._slots[slot][:2]
        return Fault(cause, key=key, steps=steps, missing=rule == "missing", rule=rule)

    def _missing(self, slot: int) -> Fault:
        return self._fault(slot, "the key is missing", "missing")

    def _values(self, cells: Cells, slot: int) -> Any:
        cell = cells[slot]
        if cell is MISSING:
            raise self._missing(slot)
        if cell is NO_KIND:
            return []
        return [cell] if self._slots[slot].form == "one" and type(cell) is not list else cell

    def _settle(self, record: dict[str, Any], child: Child, why: Absent) -> None:
        """Deal with a field that has no value: leave it to its default, set None, or raise."""
        meaning, slot = child.if_missing if why is MISSING else child.if_no_kind, child.slots[0]
        if meaning == "none":
            record[child.name] = None
        elif meaning != "default":
            no_kind = self._fault(slot, "the feature has no kind, and so no value", "no_kind")
            raise (self._missing(slot) if why is MISSING else no_kind).under(child.name)

    # One value.

    def reader(self, part: Part) -> ReadOne:
        match part:
            case Column():
                return self._one_leaf(part)
            case Optional():
                return self._one_optional(part)
            case Repeated():
                return self._steps(part) if part.node.steps else self._list(part)
        return self._one_union(part) if part.members else self._one_struct(part)

    def _one_struct(self, group: Group) -> ReadOne:
        fields = [
            (child.name, child.slots[0], _type_when_regular(child.inner), self.filler(child))
            for child in group.children
        ]

        def read(cells: Cells) -> Any:
            record: dict[str, Any] = {}
            for name, slot, regular, fill in fields:
                cell = cells[slot]
                if type(cell) is regular:
                    record[name] = cell
                else:
                    fill(record, cells)
            return record

        return read

    def filler(self, child: Child) -> Callable[[dict[str, Any], Cells], None]:
        """A function that puts one field into a record."""
        inner, name = self.reader(child.inner), child.name
        slots = (*child.slots, *child.extra_slots)
        look_inside = child.if_missing == "inside"

        def fill(record: dict[str, Any], cells: Cells) -> None:
            if cells[slots[0]] is MISSING and not look_inside and _all(cells, slots, MISSING):
                return self._settle(record, child, MISSING)
            try:
                value = inner(cells)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(name) from None
            if value is NO_KIND:
                return self._settle(record, child, NO_KIND)
            record[name] = value

        return fill

    def _one_union(self, union: Group) -> ReadOne:
        read_tag = self.reader(union.children[0].inner)
        readers = {member: self._one_struct(member) for member in set(union.members.values())}

        def read(cells: Cells) -> Any:
            tag = read_tag(cells)
            return NO_KIND if tag is NO_KIND else readers[self._member(union, tag)](cells)

        return read

    def _member(self, union: Group, value: Any) -> Group:
        if value not in union.members:
            cause, tag = (
                f"{brief(value)} is not one of {brief([*union.members])}",
                union.children[0],
            )
            raise self._fault(tag.slots[0], cause, "union_tag_invalid").under(tag.name)
        return union.members[value]

    def _one_optional(self, part: Optional) -> ReadOne:
        inner, slots, empty_is_none = self.reader(part.inner), tuple(part.slots), part.empty_is_none
        witness = part.witness

        def read(cells: Cells) -> Any:
            if all(type(cells[slot]) is Absent for slot in slots):
                return None
            if empty_is_none and not any(len(self._values(cells, slot)) for slot in slots):
                return None
            if witness is not None and type(found := cells[witness]) is list and found != [1]:
                raise self._fault(witness, f"expected [1], found {brief(found)}", "literal_error")
            return inner(cells)

        return read

    def _one_leaf(self, column: Column) -> ReadOne:
        decode, slots, leaf = leaves_for(column.leaf).decode, tuple(column.slots), column.leaf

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

    def _steps(self, part: Repeated) -> ReadOne:
        inner, slots = self.reader(part.inner), tuple(part.slots)
        regular = _type_when_regular(part.inner)

        def read_step(cells: Cells) -> Any:
            if (value := inner(cells)) is NO_KIND:
                raise self._fault(slots[0], "the step has no kind, and so no value", "no_kind")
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

    def _list(self, part: Repeated) -> ReadOne:
        inner, strands = self._many(part.inner), part.strands

        def items_in(cells: Cells, strand: Strand) -> int:
            cell = cells[strand.lengths[0] if strand.lengths else strand.values]
            width = 1 if strand.lengths else strand.width or 1
            return 0 if type(cell) is Absent else -(-len(cell) // width)

        return lambda cells: inner(cells, max(items_in(cells, strand) for strand in strands))

    # All the items of a list.

    def _many(self, part: Part) -> ReadMany:
        match part:
            case Column():
                return self._many_leaves(part)
            case Group():
                return self._many_structs(part)
            case Optional(ragged=int(index)):
                return self._sparse(part.inner, index, None)
            case Repeated(ragged=int(index)):
                return self._nested_lists(part, index)
        raise AssertionError("a level inside a list always has row lengths")

    def _lengths(
        self, cells: Cells, strands: Sequence[Strand], index: int, count: int
    ) -> list[int]:
        """Return one level's row lengths. Every strand under it has a copy, and they must agree."""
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
        if sum(lengths) > max(map(_size, cells)):  # Checked before memory is taken for them.
            raise self._fault(first, "the row lengths add up to more than any feature holds")
        return lengths

    def _nested_lists(self, part: Repeated, index: int) -> ReadMany:
        inner, strands = self._many(part.inner), part.strands

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, strands, index, count)
            return split(inner(cells, sum(lengths)), lengths)

        return read

    def _sparse(self, inside: Part, index: int, gap: Any) -> ReadMany:
        """Read optional items, each stored as a row of 0 or 1. An empty row is read as `gap`."""
        inner, strands = self._many(inside), inside.strands

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, strands, index, count)
            if max(lengths, default=0) > 1:
                cause = f"an optional value is a row of 0 or 1, found one of {max(lengths)}"
                raise self._fault(strands[0].lengths[index], cause)
            values = iter(inner(cells, sum(lengths)))
            return [next(values) if length else gap for length in lengths]

        return read

    def _many_structs(self, group: Group) -> ReadMany:
        readers = [self._many_field(child) for child in group.children]
        names = [child.name for child in group.children]
        places = {child.path: index for index, child in enumerate(group.children)}
        fields = {
            struct: [(places[child.path], child.name, child) for child in struct.children]
            for struct in {*group.members.values()} or {group}
        }

        def record_of(row: tuple[Any, ...]) -> dict[str, Any]:
            record: dict[str, Any] = {}
            for index, name, child in fields[
                self._member(group, row[0]) if group.members else group
            ]:
                if type(value := row[index]) is Absent:
                    self._settle(record, child, value)
                else:
                    record[name] = value
            return record

        def read(cells: Cells, count: int) -> list[Any]:
            columns = [read(cells, count) for read in readers]
            rows = zip(*columns, strict=True)
            if group.members or any(Absent in map(type, column) for column in columns):
                return each(record_of, rows)
            return list(map(dict, map(zip, repeat(names), rows)))

        return read

    def _many_field(self, child: Child) -> ReadMany:
        member, slots = child.member, tuple(child.slots)
        if member is None or member.ragged is None:
            inner = self._many(child.inner)
        else:
            inner = self._sparse(child.inner, member.ragged, MISSING)
        # A member's field may be absent, until an item turns out to be of that member.
        dispensable = member is not None or child.if_missing in ("default", "none")

        def read(cells: Cells, count: int) -> list[Any]:
            if dispensable and type(why := cells[slots[0]]) is Absent and _all(cells, slots, why):
                return [why] * count
            try:
                return inner(cells, count)
            except (ValueError, Fault) as error:
                raise as_fault(error).under(child.name) from None

        return read

    def _many_leaves(self, column: Column) -> ReadMany:
        decode = leaves_for(column.leaf).decode

        def read(cells: Cells, count: int) -> list[Any]:
            strands, sizes = [], None
            for strand in column.strands:
                if strand.width is None:
                    sizes = self._lengths(cells, [strand], -1, count)
                for slot in strand.lengths:
                    self._values(cells, slot)  # Raises if this one of the leaf's keys is missing.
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


def _type_when_regular(part: Part) -> type | None:
    """Return the type that a part's cell has when it can be used as the plain value unchanged.

    Returns None if the part's cell always needs converting.
    """
    part = part.inner if isinstance(part, Optional) else part
    column = part.inner if isinstance(part, Repeated) and not part.node.steps else part
    if not isinstance(column, Column) or len(part.slots) > 1:
        return None
    if isinstance(column.leaf, nodes.Tensor):
        return np.ndarray if column.leaf.is_feature and part is column else None
    element = ELEMENTS[column.element]
    if isinstance(column.leaf, nodes.Fixed) or element.overrides("from_wire"):
        return None
    if part is column:
        return str if element.text else {"int64": int, "float": float, "bytes": bytes}[element.kind]
    return list
