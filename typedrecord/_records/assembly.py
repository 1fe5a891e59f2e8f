"""Builds a plain record from cells, one for each feature. `shredding.py` is the reverse.

Outside lists, the function that reads a part returns one value. Inside a list, each feature holds
the values of all the items, so the function is told how many items there are, and returns them all.
Each raises the first fault that it meets, unless the cells are `Damaged`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import compress, repeat
from operator import is_, is_not
from types import NoneType
from typing import Any

import numpy as np

from typedrecord._faults import HOLE, AlreadyListed, Fault, as_fault, brief, each
from typedrecord._records import dimensions, extras
from typedrecord._records.fault_lists import FaultList
from typedrecord._records.values import split, values_for
from typedrecord._schema import nodes
from typedrecord._schema.layout import Layout
from typedrecord._schema.tree import (
    Child,
    Column,
    FeatureSet,
    Group,
    OptionalValue,
    Repeated,
    Subtree,
)
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Absent, Slot

Cells = list[Any]
ReadOne = Callable[[Cells], Any]
ReadMany = Callable[[Cells, int], list[Any]]
# For each copy of a level's row lengths: its features, and the slot of what those lengths count.
_Copies = dict[int, tuple[FeatureSet, int]]


class _Unreadable(list[Any]):
    """The cell of a feature that could not be decoded. Code that counts values finds none in it."""


UNREADABLE = _Unreadable()
_GAPS = {Absent, NoneType}


class Damaged(list[Any]):
    """The cells of a refused record. A field that cannot be read is given its Fault as a value."""

    def __init__(self, cells: Cells, found: FaultList) -> None:
        super().__init__(cells)
        self.found = found

    def copy(self) -> Damaged:
        return Damaged(self, self.found)


def record_assembler(layout: Layout) -> ReadOne:
    """Return the function from a record's cells to its plain value."""
    read_fields = Assembler(layout.slots).reader(layout.root)
    if not (layout.size_paths or layout.extras):
        return read_fields
    shape = dimensions.shaper(layout.root) if layout.size_paths else None
    companions = range(layout.root.slots.stop, len(layout.slots))

    def read(cells: Cells) -> Any:
        plain = read_fields(cells)
        found = cells.found if isinstance(cells, Damaged) else None
        if found and (found.listed or found.marks):  # The steps below need whole values.
            return plain
        try:
            plain = shape(plain) if shape else plain
            has_extras = not _all(cells, companions, MISSING)
            return extras.attach(layout.extras, cells, plain) if has_extras else plain
        except Fault as fault:
            if found is None:
                raise
            found.add(fault)
            return plain

    return read


class Assembler:
    """Makes the function that reads each part.

    A model is read as a dict, which leaves out the fields that are to take their defaults.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self._slots = slots

    def _fault(self, slot: int, cause: str, rule: str = "wrong_length") -> Fault:
        key, steps = self._slots[slot][:2]
        return Fault(cause, key=key, steps=steps, rule=rule)

    def _absent(self, slot: int, why: Absent = MISSING) -> Fault:
        if why is MISSING:
            return self._fault(slot, "the key is missing", "missing")
        return self._fault(slot, "the feature has no kind, and so no value", "no_kind")

    def _miscount(self, slot: int, expected: int, found: int, reason: str = "") -> Fault:
        values = "1 value" if expected == 1 else f"{expected:,} values"
        return self._fault(slot, f"expected {values}{reason}, found {found:,}")

    def _values(self, cells: Cells, slot: int) -> Any:
        cell = cells[slot]
        if cell is MISSING:
            raise self._absent(slot)
        if cell is UNREADABLE:
            raise AlreadyListed("")
        if cell is NO_KIND:
            return []
        return [cell] if self._slots[slot].form == "one" and type(cell) is not list else cell

    def _fill_absent(self, record: dict[str, Any], cells: Cells, child: Child, why: Absent) -> None:
        """A field with no value is left to its default, is None, or is a fault."""
        outcome = child.if_missing if why is MISSING else child.if_no_kind
        if outcome == "none":
            record[child.name] = None
        elif outcome != "default":
            _refuse(record, cells, child.name, self._absent(child.slots[0], why))

    def _member(self, union: Group, value: Any) -> Group:
        if isinstance(value, Fault):
            raise AlreadyListed("")
        if value not in union.members:
            tag, known = union.children[0], brief([*union.members])
            cause = f"{brief(value)} is not one of {known}"
            raise self._fault(tag.slots[0], cause, "union_tag_invalid").under(tag.name)
        return union.members[value]

    # One value.

    def reader(self, part: Subtree) -> ReadOne:
        match part:
            case Column():
                return self._one_leaf(part)
            case OptionalValue():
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
        inner, name, slots = self.reader(child.inner), child.name, child.slots
        look_inside = child.if_missing == "inside"

        def fill(record: dict[str, Any], cells: Cells) -> None:
            is_missing = not look_inside and _all(cells, slots, MISSING)
            if is_missing and all(cells[slot] is MISSING for slot in child.extra_slots):
                return self._fill_absent(record, cells, child, MISSING)
            try:
                value = inner(cells)
            except (ValueError, Fault) as error:
                return _refuse(record, cells, name, as_fault(error))
            if value is NO_KIND:
                return self._fill_absent(record, cells, child, NO_KIND)
            if value is not None or not child.none_is_unset:
                record[name] = value

        return fill

    def _one_union(self, union: Group) -> ReadOne:
        read_tag = self.reader(union.children[0].inner)
        readers = {member: self._one_struct(member) for member in set(union.members.values())}

        def read(cells: Cells) -> Any:
            tag = read_tag(cells)
            return NO_KIND if tag is NO_KIND else readers[self._member(union, tag)](cells)

        return read

    def _one_optional(self, part: OptionalValue) -> ReadOne:
        inner, slots = self.reader(part.inner), part.slots
        empty_is_none, witness = part.empty_is_none, part.witness

        def read(cells: Cells) -> Any:
            if {Absent}.issuperset(map(type, cells[slots.start : slots.stop])):
                return None
            if empty_is_none and not any(len(self._values(cells, slot)) for slot in slots):
                return None
            if witness is not None and type(found := cells[witness]) is list and found != [1]:
                raise self._fault(witness, f"expected [1], found {brief(found)}", "literal_error")
            return inner(cells)

        return read

    def _one_leaf(self, column: Column) -> ReadOne:
        decode, slots = values_for(column.leaf).decode, column.slots
        varies = column.feature_sets[0].width is None

        def read(cells: Cells) -> Any:
            held = [self._values(cells, slot) for slot in slots]
            if not any(map(len, held)):
                if column.can_be_empty:
                    return np.zeros([dim or 0 for dim in column.shape], column.dtype)
                if _all(cells, slots, NO_KIND):
                    return NO_KIND
            for features, values in zip(column.feature_sets, held, strict=True):
                if features.width is not None and len(values) != features.width:
                    raise self._miscount(features.values, features.width, len(values))
            return decode(held, [len(held[0])] if varies else None)[0]

        return read

    def _steps(self, part: Repeated) -> ReadOne:
        inner, slots = self.reader(part.inner), part.slots
        only = {regular := _type_when_regular(part.inner)}

        def read(cells: Cells) -> Any:
            if regular and type(first := cells[slots[0]]) is list and {*map(type, first)} <= only:
                return first
            there = (slot for slot in slots if cells[slot] is not MISSING)
            found = {slot: cells[slot] for slot in there if cells[slot] is not UNREADABLE}
            if not found:
                raise self._absent(slots[0]) if _all(cells, slots, MISSING) else AlreadyListed("")
            count = max(map(len, found.values()))
            for slot, steps in found.items():
                if len(steps) != count:
                    cause = f"expected {count:,} steps like the others, found {len(steps):,}"
                    raise self._fault(slot, cause)
            of_step = cells.copy()

            def read_step(step: int) -> Any:
                for slot, steps in found.items():
                    of_step[slot] = steps[step]
                if (value := inner(of_step)) is NO_KIND:
                    raise self._fault(slots[0], "the step has no kind, and so no value", "no_kind")
                return value

            return each(read_step, range(count))

        return read

    def _list(self, part: Repeated) -> ReadOne:
        inner = self._many(part.inner)
        widths = dict(features.counter(0) for features in part.feature_sets)
        may_be_empty = [column.slots[0] for column in part.columns if column.empty_is_missing]

        def read(cells: Cells) -> Any:
            counts = (-(-_size(cells[slot]) // widths[slot]) for slot in _there(cells, widths))
            count = max(counts, default=0)
            for slot in may_be_empty if count else ():
                if cells[slot] == [] and cells[slot] is not UNREADABLE:
                    cells = cells.copy()
                    cells[slot] = MISSING
            return inner(cells, count)

        return read

    # All the items of a list.

    def _many(self, part: Subtree) -> ReadMany:
        match part:
            case Column():
                return self._many_leaves(part)
            case Group():
                return self._many_structs(part)
            case OptionalValue(ragged=int(level)):
                return self._many_optionals(part.inner, level, None)
            case Repeated(ragged=int(level)):
                return self._many_lists(part, level)
        raise AssertionError("a level inside a list always has row lengths")

    def _lengths(self, cells: Cells, copies: _Copies, count: int) -> Any:
        """Return one level's row lengths. The copies that the record has must agree."""
        first, *others = [*_there(cells, copies)] or copies
        lengths = self._values(cells, first)
        if len(lengths) != count:
            raise self._miscount(first, count, len(lengths), ", one for each item")
        if min(lengths, default=0) < 0:
            raise self._fault(first, f"a row length is negative: {min(lengths)}")
        for slot in others:
            if self._values(cells, slot) != lengths:
                other = self._slots[first].key
                raise self._fault(slot, f"the row lengths differ from those in {other!r}")
        # This is checked before memory is taken for them. Their own next feature usually tells.
        total = sum(lengths)
        if total > _size(cells[copies[first][1]]) and total > max(map(_size, cells)):
            if any(cells[features.values] is UNREADABLE for features, _ in copies.values()):
                raise AlreadyListed("")
            raise self._fault(first, "the row lengths add up to more than any feature holds")
        return lengths

    def _many_lists(self, part: Repeated, level: int) -> ReadMany:
        inner, copies = self._many(part.inner), _copies(part.feature_sets, level)

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, copies, count)
            return split(inner(cells, sum(lengths)), lengths)

        return read

    def _many_optionals(self, inside: Subtree, level: int, gap: Any) -> ReadMany:
        """Each is stored as a row of 0 or 1. An empty row is read as `gap`."""
        inner, copies = self._many(inside), _copies(inside.feature_sets, level)

        def read(cells: Cells, count: int) -> list[Any]:
            lengths = self._lengths(cells, copies, count)
            if max(lengths, default=0) > 1:
                cause = f"an optional value is a row of 0 or 1, found one of {max(lengths)}"
                raise self._fault(next(_there(cells, copies)), cause)
            values = iter(inner(cells, sum(lengths)))
            return [next(values) if length else gap for length in lengths]

        return read

    def _many_structs(self, group: Group) -> ReadMany:
        """Of a union, only the members that occur are read."""
        readers = {child.path: self._many_fields(child) for child in group.children}
        names = [child.name for child in group.children]
        fields = {
            struct: [(child.path, child.name, child) for child in struct.children]
            for struct in {*group.members.values()} or {group}
        }

        def read(cells: Cells, count: int) -> list[Any]:
            def record_of(row: int) -> dict[str, Any]:
                record: dict[str, Any] = {}
                struct = self._member(group, tags[row]) if group.members else group
                for path, name, child in fields[struct]:
                    if type(value := columns[path][row]) is Absent:
                        self._fill_absent(record, cells, child, value)
                    elif value is not None or not child.none_is_unset:
                        record[name] = value
                return record

            if group.members:
                tags = readers[tag_path := group.children[0].path](cells, count)
                known = filter(None, map(group.members.get, dict.fromkeys(tags)))
                paths = dict.fromkeys(path for own in known for path, _, _ in fields[own][1:])
                columns = {tag_path: tags} | {path: readers[path](cells, count) for path in paths}
                return each(record_of, range(count))
            columns = {path: read(cells, count) for path, read in readers.items()}
            if all(_GAPS.isdisjoint(map(type, column)) for column in columns.values()):
                return list(map(dict, map(zip, repeat(names), zip(*columns.values(), strict=True))))
            return each(record_of, range(count))

        return read

    def _many_fields(self, child: Child) -> ReadMany:
        member, slots = child.member, child.slots
        if member is None or member.ragged is None:
            inner = self._many(child.inner)
        else:
            inner = self._many_optionals(child.inner, member.ragged, MISSING)
        # A member's field may be absent, until an item turns out to be of that member.
        dispensable = member is not None or child.if_missing in ("default", "none")

        def read(cells: Cells, count: int) -> list[Any]:
            why, may_lack = cells[slots[0]], dispensable or not (count or child.is_kept)
            if may_lack and type(why) is Absent and _all(cells, slots, why):
                return [why] * count
            try:
                return inner(cells, count)
            except (ValueError, Fault) as error:
                if not isinstance(cells, Damaged):
                    raise as_fault(error).under(child.name) from None
                cells.found.add(as_fault(error), child.path.split("."))  # It has no index.
                return [HOLE] * count

        return read

    def _many_leaves(self, column: Column) -> ReadMany:
        decode, first = values_for(column.leaf).decode, column.feature_sets[0]
        own_sizes = _copies([first], len(first.lengths) - 1) if first.width is None else {}

        def read(cells: Cells, count: int) -> list[Any]:
            held, sizes = [], None
            for features in column.feature_sets:
                if features.width is None:
                    sizes = self._lengths(cells, own_sizes, count)
                for slot in features.lengths:
                    self._values(cells, slot)  # Raises if this one of the leaf's keys is missing.
                held.append(self._values(cells, features.values))
                expected = sum(sizes or ()) if features.width is None else count * features.width
                if len(held[-1]) != expected:
                    reason = f" for the {count:,} items that the list has"
                    raise self._miscount(features.values, expected, len(held[-1]), reason)
            return decode(held, sizes)

        return read


def _refuse(record: dict[str, Any], cells: Cells, name: str, fault: Fault) -> None:
    if not isinstance(cells, Damaged):
        raise fault.under(name) from None
    record[name] = cells.found.mark(fault)


# A schema may have thousands of slots, so these two have no loop in Python.


def _all(cells: Cells, slots: range, absent: Absent) -> bool:
    return all(map(is_, map(cells.__getitem__, slots), repeat(absent)))


def _there(cells: Cells, slots: Collection[int]) -> Iterator[int]:
    return compress(slots, map(is_not, map(cells.__getitem__, slots), repeat(MISSING)))


def _copies(under: Sequence[FeatureSet], level: int) -> _Copies:
    return {own.lengths[level]: (own, own.counter(level + 1)[0]) for own in under}


def _size(cell: Any) -> int:
    return len(cell) if isinstance(cell, (list, np.ndarray)) else 0


def _type_when_regular(part: Subtree) -> type | None:
    """The type that a part's cell has when it is the plain value as it stands, if it ever is."""
    part = part.inner if isinstance(part, OptionalValue) else part
    column = part.inner if isinstance(part, Repeated) and not part.node.steps else part
    if not isinstance(column, Column) or len(part.slots) > 1:
        return None
    if isinstance(column.leaf, nodes.Tensor):
        return np.ndarray if column.leaf.is_feature and part is column else None
    if isinstance(column.leaf, nodes.Fixed) or column.leaf.stored_as.overrides("from_wire"):
        return None
    if part is not column:
        return list
    types = {"int64": int, "float": float, "bytes": str if column.leaf.stored_as.text else bytes}
    return types[column.kind]
