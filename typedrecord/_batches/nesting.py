"""Takes the columns that are given to `write_batch` down to the leaves, level by level.

There is one writer for each part of the laid-out tree. Its `write` takes the `Places` of its
values, and the columns and masks that reach that depth, by path. A mask is nested in the same lists
as the values that it describes.
"""

from __future__ import annotations

import logging
from typing import Any, Protocol

import numpy as np

from typedrecord._base.errors import printable
from typedrecord._base.fault import Fault, brief
from typedrecord._batches.gaps import REMEDY, may_have_lost_gaps
from typedrecord._batches.given import SETS, Given, GivenRepeats, Mask, as_default
from typedrecord._batches.leaves import ArrayWriter, ScalarWriter
from typedrecord._batches.ordering import stored_order
from typedrecord._batches.places import Places
from typedrecord._batches.ragged import Ragged, take
from typedrecord._batches.rules import within_lengths
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column, Group, Member, Optional, Part, Repeated

Givens = dict[str, Given]
Masks = dict[str, Any]

_log = logging.getLogger("typedrecord")


class PartWriter(Protocol):
    def write(self, places: Places, columns: Givens, masks: Masks) -> None: ...


def writer_for(part: Part, model: str) -> PartWriter:
    match part:
        case Column():
            return (ScalarWriter if part.scalar else ArrayWriter)(part, model)
        case Optional():
            return OptionalWriter(part, model)
        case Repeated():
            return ListWriter(part, model)
    return GroupWriter(part, model)


def paths_in(part: Part | Child) -> list[str]:
    """The path of a part, and those of all that is inside it."""
    if isinstance(part, Column):
        return [part.path]
    inside = part.children if isinstance(part, Group) else [part.inner]
    return list(dict.fromkeys([part.path, *(path for each in inside for path in paths_in(each))]))


def _own(paths: list[str], by_path: dict[str, Any]) -> dict[str, Any]:
    return {path: by_path[path] for path in paths if path in by_path}


def _mask_of(path: str, places: Places, masks: Masks) -> Mask | None:
    if (mask := masks.get(path)) is None:
        return None
    if isinstance(mask, Ragged) or mask.shape != (places.count,):
        raise places.refuse(None, f"its mask has {len(mask):,} entries for {places.count:,}", path)
    return np.asarray(mask)


class OptionalWriter:
    def __init__(self, part: Optional, model: str) -> None:
        self._part, self._model = part, model
        self._paths = paths_in(part)
        self._slots = part.slots
        self._inner = writer_for(part.inner, model)
        self._warned = False

    def write(self, places: Places, columns: Givens, masks: Masks) -> None:
        part, own = self._part, _own(self._paths, columns)
        if (present := _mask_of(part.path, places, masks)) is not None:
            self._require_nothing_lost(places, own, present)
        else:
            present = np.zeros(places.count, bool)
            for path, given in own.items():
                try:
                    present |= ~given.nulls(part)
                except Fault as fault:
                    raise places.refuse_fault(fault.index, fault, path) from None
            if not self._warned:
                self._warn_of_lost_gaps(places, own, present)
        inside = places.where(part, self._slots, present)
        if part.witness is not None:
            inside.fill_ones(part.witness)
        self._inner.write(inside, columns, masks)

    def _require_nothing_lost(self, places: Places, own: Givens, present: Mask) -> None:
        for path, given in own.items():
            place = (
                None
                if path in places.gaps.informed
                else given.first_value(places.among_live(~present))
            )
            if place is not None:
                cause = (
                    f"it has a value where the batch's other columns say that {self._part.path!r} "
                    "is None. Fill in those too, or give np.ma.array(values, mask=~present)"
                )
                raise places.refuse(place, cause, path)

    def _warn_of_lost_gaps(self, places: Places, own: Givens, present: Mask) -> None:
        """Warn if a column may be a batch's that has lost its gaps.

        After `tolist()` or a data frame nothing shows where it came from, so this goes by its name.
        """
        for path, given in own.items():
            is_suspect = may_have_lost_gaps(path, path in places.gaps.arrays)
            if is_suspect and present.all() and given.has_blank():
                self._warned = True
                _log.warning(
                    "%s: the column has zeros and no None, and a batch's column of this name has "
                    "gaps. If it was made from that one, each None is stored as a zero. %s",
                    *(printable(f"{self._model}.{path}"), REMEDY),
                )
                return


class ListWriter:
    def __init__(self, part: Repeated, model: str) -> None:
        self._part = part
        self._paths = paths_in(part)
        self._limits = part.node.constraints if part.node.constraints.declared() else None
        self._inner = writer_for(part.inner, model)

    def write(self, places: Places, columns: Givens, masks: Masks) -> None:
        part = self._part
        lengths, inside = self._flattened(places, columns)
        if masks:
            own = _own(self._paths, masks).items()
            masks = {path: m.values if isinstance(m, Ragged) else m for path, m in own}
        items = places.items(lengths, len(next(iter(inside.values()))))
        if part.node.container == "dict" or part.node.container in SETS:
            inside, masks = self._sorted(items, lengths, inside, masks)
        items = places.stored_items(part, items)
        if self._limits:
            assert items.list_lengths is not None
            places.require(within_lengths(items.list_lengths, self._limits))
        if part.named is not None:
            places.require(places.named.along(part.named, places.trail) == items.list_lengths)
        self._inner.write(items, inside, masks)

    def _flattened(self, places: Places, columns: Givens) -> tuple[Any, Givens]:
        lengths, inside = {}, {}
        for path, given in _own(self._paths, columns).items():
            try:
                whole = path == self._part.path
                lengths[path], inside[path] = given.lists(self._part, places.live, whole)
            except Fault as fault:
                raise places.refuse_fault(fault.index, fault, path) from None
        first, *others = lengths.values()
        if any(other.tobytes() != first.tobytes() for other in others):
            name, *names = (path for path in columns if path in lengths)
            path = next(path for path in names if (lengths[path] != lengths[name]).any())
            place = int((lengths[path] != lengths[name]).argmax())
            cause = f"it has {lengths[path][place]} items, and {name!r} has {lengths[name][place]}"
            raise places.refuse(place, cause, path)
        return first, inside

    def _sorted(
        self, items: Places, lengths: Any, columns: Givens, masks: Masks
    ) -> tuple[Givens, Masks]:
        """Put a set's items or a dict's entries in their stored order, dropping a set's repeats."""
        writer: Any = self._inner
        path = self._part.inner.columns[0].path
        if is_dict := isinstance(writer, GroupWriter):
            writer.open(items, columns)
            writer = writer.children[0].prepared(items, columns)
        keys = writer.plain(items, columns[path])
        order, repeated = stored_order(keys, lengths, items.live)
        if order is not None:
            columns = {path: given.take(order) for path, given in columns.items()}
            masks = {p: take(m, order) if len(m) == len(order) else m for p, m in masks.items()}
        if len(repeated) and not is_dict:  # A dict's repeated keys are refused later.
            if keys.dtype.kind == "f":
                _require_same_before_rounding(items, columns[path], repeated, path)
            items.live = items.among_live(np.bincount(repeated, minlength=items.count) == 0)
        return columns, masks


def _require_same_before_rounding(items: Places, given: Given, repeated: Any, path: str) -> None:
    pairs = zip(given.take(repeated).objects(), given.take(repeated + 1).objects(), strict=True)
    for place, pair in zip(repeated.tolist(), pairs, strict=True):
        one, other = (value.item() if isinstance(value, np.generic) else value for value in pair)
        if one != other and one == one:
            cause = f"two items are the same when stored: {brief([one, other])}"
            raise items.refuse(place, cause, path)


class GroupWriter:
    def __init__(self, group: Group, model: str) -> None:
        self._group = group
        self._names = {c.path.removeprefix(f"{group.path}."): c for c in group.children}
        self.children = [FieldWriter(child, group, model) for child in group.sizes_first]

    def write(self, places: Places, columns: Givens, masks: Masks) -> None:
        self.open(places, columns)
        if not self._group.members:
            for child in self.children:
                child.prepared(places, columns).write(places, columns, masks)
            return
        tag, *others = self.children
        tag_writer: Any = tag.prepared(places, columns)
        tags = tag_writer.plain(places, columns[tag.path])
        tag_writer.write(places, columns, masks)
        if places.live is not None:
            tags, live_tags = np.zeros(places.count, tags.dtype), tags
            tags[places.live] = live_tags
        for child in others:
            child.write_for_members(places, columns, masks, tags)

    def open(self, places: Places, columns: Givens) -> None:
        """Replace a column of dicts, such as an Arrow struct, by one column for each field."""
        path = self._group.path
        if (records := columns.pop(path, None)) is None:
            return
        try:
            fields = records.fields(self._group, self._names, places.live)
        except Fault as fault:
            raise places.refuse_fault(fault.index, fault, path) from None
        for name, given in fields.items():
            if columns.setdefault(self._names[name].path, given) is not given:
                raise places.refuse(None, "the field is given twice", self._names[name].path)


class FieldWriter:
    def __init__(self, child: Child, group: Group, model: str) -> None:
        self.path = child.path
        self._child = child
        self._paths = paths_in(child)
        self._inner = writer_for(child.inner, model)
        # Each member of a union declares the field for itself.
        self._by_tag = {
            tag: member.node.field(child.name)
            for tag, member in group.members.items()
            if child.member and tag in child.member.tags and isinstance(member.node, nodes.Struct)
        }
        self._declared = list(dict.fromkeys(self._by_tag.values())) or [child.field]
        self._defaults = [as_default(thaw(field.default or "null")) for field in self._declared]

    def prepared(self, places: Places, columns: Givens, tags: Any = None) -> PartWriter:
        """Put the default where the field is not given, and return the writer of its values."""
        own = columns.get(self.path)
        if own is not None:
            if not own.in_struct or (lacking := own.lacking()) is None or not lacking.any():
                return self._inner
        elif any(path in columns for path in self._paths) or (
            isinstance(self._child.field.type, nodes.Struct) and not self._child.field.has_default
        ):
            return self._inner
        else:
            lacking = np.ones(places.count, bool)
        picks = np.zeros(places.count, np.intp)
        for tag, field in self._by_tag.items():
            picks[tags == np.array(tag, tags.dtype)] = self._declared.index(field)
        for number, field in enumerate(self._declared):
            needed = places.among_live(lacking & (picks == number))
            if needed.any() and (field.computed or not field.may_be_missing):
                if own is not None:
                    raise places.refuse(int(needed.argmax()), "the field is missing", self.path)
                note = ", and a batch cannot compute its default" * field.computed
                raise places.refuse(None, f"the column is missing{note}", self.path)
        if own is None:
            columns[self.path] = GivenRepeats(Given(self._defaults), picks)
        else:
            rows = zip(own.objects(), lacking.tolist(), picks.tolist(), strict=True)
            columns[self.path] = Given([self._defaults[n] if gap else v for v, gap, n in rows])
        return self._inner

    def write_for_members(self, places: Places, columns: Givens, masks: Masks, tags: Any) -> None:
        member = self._child.member
        assert isinstance(member, Member)
        has_field = np.isin(tags, np.array(member.tags, tags.dtype))
        for given in _own(self._paths, columns).values():
            if (place := given.first_value(places.among_live(~has_field))) is not None:
                cause = (
                    f"it would be lost: {brief(tags[place : place + 1].item())} has no such field"
                )
                raise places.refuse(place, cause, self.path)
        # The mask under this path is the member's only if the field has no optional of its own,
        # since that one's mask would have the same name.
        is_own_mask = not isinstance(self._child.inner, Optional) and not isinstance(
            masks.get(member.path), Ragged
        )
        present = _mask_of(member.path, places, masks) if is_own_mask else None
        if present is not None and (unfilled := places.among_live(has_field > present)).any():
            cause = "the batch has no value here, and this member needs one: assign it"
            raise places.refuse(int(unfilled.argmax()), cause, self.path)
        inside = places.where(member, self._child.slots, has_field)
        self.prepared(inside, columns, tags).write(inside, columns, masks)
