"""Takes the columns that are given to `write_batch` down to the leaves, level by level.

There is one writer for each part of the laid-out tree. Its `write` takes the `Places` of its
values, and by path the columns that reach it, each with a row for every place.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, Protocol

import numpy as np

from typedrecord._batches.companions import extra_names, extra_texts
from typedrecord._batches.given import (
    SETS,
    Lacking,
    as_given,
    first_value,
    names_in,
    objects_of,
    present_in,
    split_fields,
    split_lists,
)
from typedrecord._batches.leaves import ArrayWriter, ScalarWriter
from typedrecord._batches.nullable import Nullable
from typedrecord._batches.ordering import stored_order
from typedrecord._batches.places import Places
from typedrecord._batches.plan import CheckPlan
from typedrecord._batches.ragged import object_array, sums_of, take
from typedrecord._batches.rules import within_lengths
from typedrecord._faults import Fault, brief
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column, Group, Member, Optional, Part, Repeated

Givens = dict[str, Any]


class PartWriter(Protocol):
    def write(self, places: Places, columns: Givens) -> None: ...


def writer_for(part: Part, plan: CheckPlan) -> PartWriter:
    match part:
        case Column():
            return (ScalarWriter if part.scalar else ArrayWriter)(part, plan.of(part))
        case Optional():
            return OptionalWriter(part, plan)
        case Repeated():
            return ListWriter(part, plan)
    return GroupWriter(part, plan)


def paths_in(part: Part | Child) -> list[str]:
    """The names that columns can have at a part and inside it."""
    if isinstance(part, Column):
        return [part.path, *filter(None, [part.zone_path])]
    inside = part.children if isinstance(part, Group) else [part.inner]
    own = [] if isinstance(part, Optional) else [part.path]
    own += extra_names(part) if isinstance(part, Group) else []
    return list(dict.fromkeys([*own, *(path for each in inside for path in paths_in(each))]))


def _own(paths: list[str], columns: Givens) -> Givens:
    return {path: columns[path] for path in paths if path in columns}


def _rows(columns: Givens, rows: Any) -> Givens:
    return {path: take(column, rows, copies=False) for path, column in columns.items()}


class OptionalWriter:
    """A value is None where every column at it or inside it says so."""

    def __init__(self, part: Optional, plan: CheckPlan) -> None:
        self._part = part
        self._paths = paths_in(part)
        self._zones = {column.zone_path for column in part.columns}  # They follow their times.
        self._slots = part.slots
        self._inner = writer_for(part.inner, plan)

    def write(self, places: Places, columns: Givens) -> None:
        part, own = self._part, _own(self._paths, columns)
        masks = [present_in(given, part, path in places.from_pandas) for path, given in own.items()]
        votes = (mask for path, mask in zip(own, masks, strict=True) if path not in self._zones)
        present = functools.reduce(operator.or_, votes)
        inside = places.where(part, self._slots, present)
        for (path, given), mask in zip(own.items(), masks, strict=True):
            is_spent = isinstance(given, Nullable) and part.path not in given._around
            if is_spent and (mask is present or np.array_equal(mask, present)):
                own[path] = given.values
        if part.witness is not None:
            inside.fill_ones(part.witness)
        is_whole = inside.count == places.count
        self._inner.write(inside, own if is_whole else _rows(own, present.nonzero()[0]))


class ListWriter:
    def __init__(self, part: Repeated, plan: CheckPlan) -> None:
        self._part = part
        self._paths = paths_in(part)
        self._limits = plan.of(part).limits
        self._inner = writer_for(part.inner, plan)

    def write(self, places: Places, columns: Givens) -> None:
        part = self._part
        lengths, inside = self._flattened(places, columns)
        if part.node.container in SETS:
            lengths, inside = self._sorted(places, lengths, inside)
        if self._limits:
            places.require(within_lengths(lengths, self._limits))
        if part.named is not None:
            places.require(places.named.along(part.named, places.trail) == lengths)
        self._inner.write(self._items(places, lengths, inside), inside)

    def _items(self, places: Places, lengths: Any, inside: Givens) -> Places:
        return places.items(self._part, lengths, len(next(iter(inside.values()))))

    def _flattened(self, places: Places, columns: Givens) -> tuple[Any, Givens]:
        lengths, inside = {}, {}
        for path, given in _own(self._paths, columns).items():
            container = self._part.node.container if path == self._part.path else "list"
            try:
                lengths[path], inside[path] = split_lists(given, container)
            except Fault as fault:
                raise places.refuse_fault(fault, path) from None
        first, *others = lengths.values()
        if any(other.tobytes() != first.tobytes() for other in others):
            name, *names = lengths
            path = next(path for path in names if (lengths[path] != first).any())
            place = int((lengths[path] != first).argmax())
            cause = f"it has {lengths[path][place]} items, and {name!r} has {first[place]}"
            raise places.refuse(place, cause, path)
        return first, inside

    def _sorted(self, places: Places, lengths: Any, columns: Givens) -> tuple[Any, Givens]:
        """Put a set's items in their stored order, without repeats."""
        items, path = self._items(places, lengths, columns), self._part.path
        assert isinstance(self._inner, ScalarWriter)
        keys = self._inner.sort_keys(items, columns)
        order, repeated = stored_order(keys, lengths)
        if order is None:
            return lengths, columns
        if len(repeated):
            if keys.dtype == np.float32:
                _require_same_before_rounding(items, take(columns[path], order), repeated, path)
            lengths = lengths - sums_of(np.bincount(repeated, minlength=items.count), lengths)
        return lengths, _rows(columns, np.delete(order, repeated + 1))


def _require_same_before_rounding(items: Places, given: Any, repeated: Any, path: str) -> None:
    values = [v.item() if isinstance(v, np.generic) else v for v in objects_of(given)]
    for place in repeated.tolist():
        one, other = values[place : place + 2]
        if one != other and one == one:
            cause = f"two items are the same when stored: {brief([one, other])}"
            raise items.refuse(place, cause, path)


class GroupWriter:
    def __init__(self, group: Group, plan: CheckPlan) -> None:
        self._group = group
        self._names = names_in(group)
        self._skipped = plan.skipped.get(group.path, set()) - self._names.keys()
        self.children = [FieldWriter(child, group, plan) for child in group.sizes_first]

    def write(self, places: Places, columns: Givens) -> None:
        is_of_structs = self._group.path in columns
        self._open(places, columns)
        if not self._group.members:
            for child in self.children:
                child.prepared(places, columns).write(places, columns)
            return self._write_extras(places, columns, None)
        tag, *others = self.children
        tag_writer: Any = tag.prepared(places, columns)
        tags = tag_writer.plain(places, columns[tag.path])
        tag_writer.write(places, columns)
        for child in others:
            child.write_for_members(places, columns, tags, is_of_structs)
        self._write_extras(places, columns, tags)

    def _write_extras(self, places: Places, columns: Givens, tags: Any) -> None:
        if (extras := self._group.extras) is None:
            return
        given, *others = [*_own(extra_names(self._group), columns).values()] or [None]
        if others:
            raise places.refuse(None, "the extra fields are given twice", extras.path)
        try:
            places.fill_extras(extras, extra_texts(self._group, given, places.count, tags))
        except Fault as fault:
            raise places.refuse_fault(fault, extras.path) from None

    def _open(self, places: Places, columns: Givens) -> None:
        """Replace a column of dicts, such as an Arrow struct, by one column for each field."""
        path = self._group.path
        if (records := columns.pop(path, None)) is None:
            return
        try:
            fields = split_fields(records, self._group, self._names, self._skipped)
        except Fault as fault:
            raise places.refuse_fault(fault, path) from None
        for name, given in fields.items():
            own = f"{path}.{name}".removeprefix(".")
            if columns.setdefault(own, given) is not given:
                raise places.refuse(None, "the field is given twice", own)


class _NotWritten:
    """For an excluded field that has no column. `BatchEncoder` makes its features missing."""

    def write(self, places: Places, columns: Givens) -> None:
        pass


_NOT_WRITTEN = _NotWritten()


class FieldWriter:
    def __init__(self, child: Child, group: Group, plan: CheckPlan) -> None:
        self.path = child.path
        self._child = child
        self._paths = paths_in(child)
        self._inner = writer_for(child.inner, plan)
        # Each member of a union declares the field for itself.
        self._by_tag = {
            tag: member.node.field(child.name)
            for tag, member in group.members.items()
            if child.member and tag in child.member.tags and isinstance(member.node, nodes.Struct)
        }
        self._declared = list(dict.fromkeys(self._by_tag.values())) or [child.field]
        plain = [thaw(field.default or "null") for field in self._declared]
        self._defaults = object_array([as_given(child.inner, value) for value in plain])

    def prepared(self, places: Places, columns: Givens, tags: Any = None) -> PartWriter:
        """Put the default where the field is not given, and return the writer of its values."""
        own = columns.get(self.path)
        if own is not None:
            if type(own) is not Lacking:
                return self._inner
            lacking = ~own.present
        elif any(path in columns for path in self._paths) or (
            isinstance(self._child.field.type, nodes.Struct) and not self._child.field.has_default
        ):
            return self._inner
        elif self._child.field.excluded:
            return _NOT_WRITTEN
        else:
            lacking = np.ones(places.count, bool)
        picks = np.zeros(places.count, np.intp)
        for tag, field in self._by_tag.items():
            picks[tags == np.array(tag, tags.dtype)] = self._declared.index(field)
        for number, field in enumerate(self._declared):
            needed = lacking & (picks == number)
            is_unknown = field.computed or (
                field.excluded and not isinstance(field.type, nodes.Maybe)
            )
            if (is_unknown or not field.may_be_missing) and needed.any():
                if own is not None:
                    row = int(needed.argmax())
                    raise places.refuse(row, "the field is missing", self.path)._because("missing")
                note = ", and a batch cannot compute its default" * is_unknown
                cause = f"the column is missing{note}"
                raise places.refuse(None, cause, self.path)._because("missing")
        defaults = self._defaults[picks]
        columns[self.path] = defaults if own is None else np.where(lacking, defaults, own.values)
        return self._inner

    def write_for_members(
        self, places: Places, columns: Givens, tags: Any, is_of_structs: bool
    ) -> None:
        """Where a member lacks the field, a struct must have None. A column may have a zero."""
        member, own = self._child.member, _own(self._paths, columns)
        assert isinstance(member, Member)
        has_field = np.isin(tags, np.array(member.tags, tags.dtype))
        for given in own.values():
            if (place := first_value(given, ~has_field, is_of_structs)) is not None:
                tag = brief(tags[place : place + 1].item())
                raise places.refuse(place, f"it would be lost: {tag} has no such field", self.path)
        inside = places.where(member, self._child.slots, has_field)
        own = _rows(own, np.flatnonzero(has_field))
        self.prepared(inside, own, tags[has_field]).write(inside, own)
