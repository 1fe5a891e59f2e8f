"""Builds a plain record from cells, one for each feature. `shredding.py` is the reverse.

Outside lists, reading a part gives one value. Inside a list, each feature holds the values of all
the items, so the reader is told how many items there are, and gives them all. It raises the first
fault that it meets, unless it has a `FaultList` to put them all in.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, compress, pairwise, repeat
from operator import is_, is_not
from types import NoneType
from typing import Any

import numpy as np
from pydantic_core import from_json

from typedrecord._faults import HOLE, AlreadyListed, Fault, as_fault, brief, each
from typedrecord._records import dimensions
from typedrecord._records.fault_lists import FaultList
from typedrecord._schema import tree
from typedrecord._schema.nodes import EXTRA, NO_EXTRAS
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Part, Repeated, Subtree
from typedrecord._types.markers import check_shape
from typedrecord._wire.examples.slots import MISSING, NO_KIND, Absent, Slot
from typedrecord._wire.numbers import to_array

Cells = list[Any]
_GAPS = {Absent, NoneType}


class _Unreadable(list[Any]):
    """The cell of a feature that could not be decoded. Code that counts values finds none in it."""


UNREADABLE = _Unreadable()


def record_assembler(
    root: Group, slots: Sequence[Slot], found: FaultList | None = None
) -> Callable[[Cells], Any]:
    """Return the function from the cells of all the `slots` to a record's plain value."""
    read_fields, companions = partial(Assembler(slots, found).one, root), tree.extras_in(root)

    def read(cells: Cells) -> Any:
        plain = read_fields(cells)
        if found and (found.listed or found.marks):  # The steps below need whole values.
            return plain
        try:
            plain = dimensions.with_shapes(root, plain)
        except Fault as fault:
            if found is None:
                raise
            found.add(fault)
            return plain
        for extras in companions:
            if extras.slot is not None and type(cells[extras.slot]) is not Absent:
                _attach(extras, cells[extras.slot], plain)
        return plain

    return read if root.is_sized or companions else read_fields


@dataclass(frozen=True)
class Assembler:
    """A model is read as a dict, which leaves out the fields that are to take their defaults."""

    slots: Sequence[Slot]
    found: FaultList | None = None

    def _fault(self, slot: int, cause: str, rule: str = "wrong_length") -> Fault:
        key, steps = self.slots[slot][:2]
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
        return [cell] if self.slots[slot].form == "one" and type(cell) is not list else cell

    def _refuse(self, record: dict[str, Any], name: str, fault: Fault) -> None:
        if self.found is None:
            raise fault.under(name) from None
        record[name] = self.found.mark(fault)

    def _fill_absent(self, record: dict[str, Any], child: Child, why: Absent) -> None:
        """A field with no value is left to its default, is None, or is a fault."""
        outcome = child.if_missing if why is MISSING else child.if_no_kind
        if outcome == "none":
            record[child.name] = None
        elif outcome != "default":
            self._refuse(record, child.name, self._absent(child.slots[0], why))

    def _member(self, union: Group, value: Any) -> Group:
        if isinstance(value, Fault):
            raise AlreadyListed("")
        if value not in union.members:
            tag, known = union.children[0], brief([*union.members])
            cause = f"{brief(value)} is not one of {known}"
            raise self._fault(tag.slots[0], cause, "union_tag_invalid").under(tag.name)
        return union.members[value]

    # One value. It is NO_KIND if its features have none, and its field decides what that means.

    def one(self, part: Subtree, cells: Cells) -> Any:
        if type(part) is Column:
            return self._leaf(part, cells)
        if type(part) is OptionalValue:
            return self._optional(part, cells)
        if type(part) is Repeated:
            return self._steps(part, cells) if part.node.steps else self._list(part, cells)
        if part.members:
            if (tag := self.one(part.children[0].inner, cells)) is NO_KIND:
                return NO_KIND
            part = self._member(part, tag)
        record: dict[str, Any] = {}
        for child in part.children:
            if type(cell := cells[child.slots.start]) is child.cell_type:
                record[child.name] = cell
            else:
                self.fill(record, cells, child)
        return record

    def fill(self, record: dict[str, Any], cells: Cells, child: Child) -> None:
        """Put one field into a record."""
        may_be_missing = cells[child.slots.start] is MISSING and child.if_missing != "inside"
        if may_be_missing and _all(cells, chain(child.slots, child.extra_slots), MISSING):
            return self._fill_absent(record, child, MISSING)
        try:
            value = self.one(child.inner, cells)
        except (ValueError, Fault) as error:
            return self._refuse(record, child.name, as_fault(error))
        if value is NO_KIND:
            self._fill_absent(record, child, NO_KIND)
        elif value is not None or not child.none_is_unset:
            record[child.name] = value

    def _optional(self, part: OptionalValue, cells: Cells) -> Any:
        slots, witness = part.slots, part.witness
        if {Absent}.issuperset(map(type, cells[slots.start : slots.stop])):
            return None
        if part.empty_is_none and not any(len(self._values(cells, slot)) for slot in slots):
            return None
        if witness is not None and type(found := cells[witness]) is list and found != [1]:
            raise self._fault(witness, f"expected [1], found {brief(found)}", "literal_error")
        return self.one(part.inner, cells)

    def _leaf(self, column: Column, cells: Cells) -> Any:
        held = [self._values(cells, slot) for slot in column.slots]
        if not any(map(len, held)):
            if column.can_be_empty:
                return np.zeros([dim or 0 for dim in column.shape], column.dtype)
            if _all(cells, column.slots, NO_KIND):
                return NO_KIND
        for features, values in zip(column.feature_sets, held, strict=True):
            if features.width is not None and len(values) != features.width:
                raise self._miscount(features.values, features.width, len(values))
        return _decoded(column, held, [len(held[0])])[0]

    def _steps(self, part: Repeated, cells: Cells) -> list[Any]:
        slots, first = part.slots, cells[part.slots.start]
        regular = part.inner.cell_type
        if regular and type(first) is list and {*map(type, first)} <= {regular}:
            return first
        found = {s: cells[s] for s in _there(cells, slots) if cells[s] is not UNREADABLE}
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
            if (value := self.one(part.inner, of_step)) is NO_KIND:
                raise self._fault(slots[0], "the step has no kind, and so no value", "no_kind")
            return value

        return each(read_step, range(count))

    def _list(self, part: Repeated, cells: Cells) -> list[Any]:
        widths = part.counters
        counts = (-(-_size(cells[slot]) // widths[slot]) for slot in _there(cells, widths))
        count = max(counts, default=0)
        for slot in part.may_be_empty if count else ():
            if cells[slot] == [] and cells[slot] is not UNREADABLE:
                cells = cells.copy()
                cells[slot] = MISSING
        return self._many(part.inner, cells, count)

    # All the items of a list.

    def _many(self, part: Subtree, cells: Cells, count: int) -> list[Any]:
        if type(part) is Column:
            return self._leaves(part, cells, count)
        if type(part) is Group:
            return self._models(part, cells, count)
        if type(part) is OptionalValue:
            return self._optionals(part, cells, count)
        lengths = self._lengths(part, cells, count)
        return _split(self._many(part.inner, cells, sum(lengths)), lengths)

    def _lengths(self, part: Part, cells: Cells, count: int) -> Any:
        """Return a part's row lengths. The copies that the record has must agree."""
        first, *others = [*_there(cells, part.copies)] or part.copies
        lengths = self._values(cells, first)
        if len(lengths) != count:
            raise self._miscount(first, count, len(lengths), ", one for each item")
        if min(lengths, default=0) < 0:
            raise self._fault(first, f"a row length is negative: {min(lengths)}")
        for slot in others:
            if self._values(cells, slot) != lengths:
                other = self.slots[first].key
                raise self._fault(slot, f"the row lengths differ from those in {other!r}")
        # This is checked before memory is taken for them. Their own next feature usually tells.
        total = sum(lengths)
        if total > _size(cells[part.copies[first]]) and total > max(map(_size, cells)):
            if any(cells[features.values] is UNREADABLE for features in part.feature_sets):
                raise AlreadyListed("")
            raise self._fault(first, "the row lengths add up to more than any feature holds")
        return lengths

    def _optionals(self, part: OptionalValue | Child, cells: Cells, count: int) -> list[Any]:
        """Each is stored as a row of 0 or 1, as is a field that only some members have."""
        lengths = self._lengths(part, cells, count)
        if max(lengths, default=0) > 1:
            cause = f"an optional value is a row of 0 or 1, found one of {max(lengths)}"
            raise self._fault(next(_there(cells, part.copies)), cause)
        values = iter(self._many(part.inner, cells, sum(lengths)))
        gap = MISSING if isinstance(part, Child) else None
        return [next(values) if length else gap for length in lengths]

    def _models(self, group: Group, cells: Cells, count: int) -> list[Any]:
        if group.members:  # Only the members that occur are read.
            tags = self._field(group.children[0], cells, count)
            fields = (
                child for tag in dict.fromkeys(tags) for child in group.by_tag.get(tag, ())[1:]
            )
            columns = {c.path: self._field(c, cells, count) for c in dict.fromkeys(fields)}
            columns[group.children[0].path] = tags
        else:
            columns = {child.path: self._field(child, cells, count) for child in group.children}
            if all(_GAPS.isdisjoint(map(type, column)) for column in columns.values()):
                names = [child.name for child in group.children]
                return list(map(dict, map(zip, repeat(names), zip(*columns.values(), strict=True))))

        def record_of(row: int) -> dict[str, Any]:
            record: dict[str, Any] = {}
            for child in (self._member(group, tags[row]) if group.members else group).children:
                if type(value := columns[child.path][row]) is Absent:
                    self._fill_absent(record, child, value)
                elif value is not None or not child.none_is_unset:
                    record[child.name] = value
            return record

        return each(record_of, range(count))

    def _field(self, child: Child, cells: Cells, count: int) -> list[Any]:
        if type(why := cells[child.slots.start]) is Absent:
            # A member's field may be absent, until an item turns out to be of that member.
            dispensable = child.member or child.if_missing in ("default", "none")
            if (dispensable or not (count or child.is_kept)) and _all(cells, child.slots, why):
                return [why] * count
        try:
            if child.member:
                return self._optionals(child, cells, count)
            return self._many(child.inner, cells, count)
        except (ValueError, Fault) as error:
            if self.found is None:
                raise as_fault(error).under(child.name) from None
            self.found.add(as_fault(error), child.path.split("."))  # It has no index.
            return [HOLE] * count

    def _leaves(self, column: Column, cells: Cells, count: int) -> list[Any]:
        held, sizes = [], self._lengths(column, cells, count) if column.copies else None
        for features in column.feature_sets:
            for slot in features.lengths:
                self._values(cells, slot)  # Raises if this one of the leaf's keys is missing.
            held.append(self._values(cells, features.values))
            expected = sum(sizes or ()) if features.width is None else count * features.width
            if len(held[-1]) != expected:
                reason = f" for the {count:,} items that the list has"
                raise self._miscount(features.values, expected, len(held[-1]), reason)
        return _decoded(column, held, sizes)


def _decoded(column: Column, held: list[Any], sizes: Sequence[int] | None) -> list[Any]:
    """Return the plain items, given the values of each set of features, and each item's number."""
    values, width = held[0], column.feature_sets[0].width or 1
    if (encoding := column.array_encoding) is None:
        values = list(map(column.from_wire, values)) if column.from_wire else values
        return _split(values, [width] * (len(values) // width)) if column.shape else values
    dtype = np.dtype(column.dtype)
    if encoding.in_bytes:
        flats = [encoding.read(one, dtype, column.shape) for one in values]
        if encoding.holds_shape:
            return flats
    else:
        values = np.asarray(values, np.float32 if column.kind == "float" else np.int64)
        if values.dtype != dtype:
            values = values.view(dtype) if dtype == np.uint64 else to_array(values, dtype)
        if sizes is None and column.shape and len(held) == 1 and len(values) > width:
            return [array.copy() for array in values.reshape(-1, *column.shape)]
        sizes = [width] * (len(values) // width) if sizes is None else sizes
        flats = [values] if len(sizes) == 1 else [part.copy() for part in _split(values, sizes)]
    if len(held) == 1:
        return [_inferring_shape(flat, column.shape) for flat in flats]
    shapes = _split(held[1], [len(column.shape)] * len(flats))
    for flat, shape in zip(flats, map(tuple, shapes), strict=True):
        check_shape(shape, column.shape)
        if min(shape, default=0) < 0 or math.prod(shape) != len(flat):
            raise Fault(f"{len(flat):,} values do not fill the stored shape {shape}")
    return list(map(np.ndarray.reshape, flats, shapes))


def _inferring_shape(flat: Any, shape: tuple[int | None, ...]) -> Any:
    rows, rest = divmod(len(flat), math.prod(filter(None, shape)))
    if rest or (rows != 1 and None not in shape):
        raise Fault(f"{len(flat):,} values do not fill the shape {shape}")
    # The first axis that varies takes all the rows. If axes are named, `dimensions.py` corrects
    # the shape afterwards.
    varying = iter([rows])
    return flat.reshape([dim or next(varying, 1) for dim in shape])


def _attach(extras: tree.Extras, cell: list[Any], plain: Any) -> None:
    """Give a model's instances their extra fields, unless the companion does not fit the record.

    It has one JSON object for each instance: in the record, or in each step.
    """
    held = [[] if type(one) is Absent else one for one in (cell if extras.steps else [cell])]
    features = _instances(extras, plain)
    if len(held) != len(features) or not all(map(is_json_object, chain(*held))):
        return
    filled = [(texts, own) for texts, own in zip(held, features, strict=True) if texts]
    if all(len(texts) == len(instances) for texts, instances in filled):
        for texts, instances in filled:
            for text, instance in zip(texts, instances, strict=True):
                if text != NO_EXTRAS:
                    instance[EXTRA] = text


def is_json_object(text: str) -> bool:
    try:
        return isinstance(from_json(text), dict)
    except ValueError:
        return False


def _instances(extras: tree.Extras, plain: Any) -> list[list[Any]]:
    """The model's instances, for each Feature of its companion."""
    features = [[plain]]
    for level in extras.levels:
        if isinstance(level, Child):  # A field that is left to its default has none.
            features = [[one[level.name] for one in f if level.name in one] for f in features]
        elif isinstance(level, tree.Member):
            features = [[one for one in f if one[level.tag.name] in level.tags] for f in features]
        elif not isinstance(level, Repeated):
            features = [[one for one in f if one is not None] for f in features]
        elif level.node.steps:
            features = [[step] for steps in features[0] for step in steps]
        else:
            features = [[item for items in f for item in items] for f in features]
    return features


def _split(values: Any, sizes: Sequence[int]) -> list[Any]:
    return [values[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def _size(cell: Any) -> int:
    return len(cell) if isinstance(cell, (list, np.ndarray)) else 0


# A schema may have thousands of slots, so these two have no loop in Python.


def _all(cells: Cells, slots: Iterable[int], absent: Absent) -> bool:
    return all(map(is_, map(cells.__getitem__, slots), repeat(absent)))


def _there(cells: Cells, slots: Collection[int]) -> Iterator[int]:
    return compress(slots, map(is_not, map(cells.__getitem__, slots), repeat(MISSING)))
