"""The columns that `write_batch` works on, and how each is taken one level down the tree.

A column is an array, a `Ragged`, a `Nullable`, `Structs`, or Arrow's text or times. An array may
hold Python objects, which only the tree can make sense of, so they become offsets and masks here,
level by level. A function raises a Fault with the index of a wrong value.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np

from typedrecord._batches.checks import SETS
from typedrecord._batches.columns import (
    Compound,
    Counts,
    Mask,
    Nullable,
    Ragged,
    lengths_of,
    nullable,
    object_array,
    take,
    unmasked,
)
from typedrecord._faults import Fault, brief, each, unexpected
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column, Group, OptionalValue, Repeated, Subtree

_MAY_BE_NAN = (float, np.floating, np.datetime64, np.timedelta64)


@dataclass
class Structs:
    """A column of structs, as a column for each field."""

    columns: dict[str, Any]
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: Any) -> "Structs":
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return Structs({name: column[rows] for name, column in self.columns.items()}, size)

    def tolist(self) -> list[dict[str, Any]]:
        lists = {name: column.tolist() for name, column in self.columns.items()}
        return [{name: lists[name][row] for name in lists} for row in range(self.size)]


class PartlyMissing(Nullable):
    """One field of some dicts. It is not `present` where a dict has no such key."""


def objects_of(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and (column.ndim > 1 or column.dtype.kind in "mM"):
        return list(column)  # `tolist` would lose an empty shape, and make integers of some times.
    try:
        return cast(list[Any], column.tolist())
    except ValueError:  # Again by rows, to say which one fails.
        return each(lambda row: column[row : row + 1].tolist()[0], range(len(column)))


def present_in(column: Any, part: OptionalValue, nan_is_none: bool) -> Mask:
    """Where this column says that the optional value, which it is or is inside, is not None."""
    if isinstance(column, Nullable):
        return column._around[part.path] if part.path in column._around else column._held()
    if isinstance(column, np.ma.MaskedArray) and column.size:
        # In a list of optionals, it is the items that are masked.
        inside = (level for c in part.columns for level in c.levels[c.levels.index(part) + 1 :])
        if column.ndim == 1 or not any(isinstance(level, OptionalValue) for level in inside):
            masked = np.ma.getmaskarray(column).reshape(len(column), -1).all(axis=1)
            return np.asarray(~masked & present_in(column.data, part, nan_is_none))
    elif type(column) is np.ndarray and column.ndim == 1:
        if column.dtype.kind in "OT":
            values, absent = column.tolist(), np.ma.masked
            if nan_is_none:
                values = [None if isinstance(v, _MAY_BE_NAN) and v != v else v for v in values]
            return np.array([v is not None and v is not absent for v in values], bool)
        if nan_is_none:
            return np.asarray(column == column)
    return np.ones(len(column), bool)


def without_none(column: Any, expected: str) -> Any:
    """The column's values, for a place that cannot be None."""
    if isinstance(column, Nullable):
        column, present = unmasked(column)
        _require_all(present, expected)
    if isinstance(column, np.ma.MaskedArray):
        masked = np.ma.getmaskarray(column)
        if column.ndim == 1:
            _require_all(~masked, expected)
        return column if masked.any() else np.asarray(column)
    return column


def _require_all(present: Mask, expected: str) -> None:
    if np.count_nonzero(present) != len(present):
        raise unexpected(expected, None).under(int(present.argmin()))


def first_value(column: Any, among: Mask, zeros_count: bool) -> int | None:
    """Return the first place in `among` that holds a value, which leaving it out would lose."""
    while isinstance(column, Nullable):
        column, among = column.values, among & column._held()
    if len(places := np.flatnonzero(among)):
        for place, value in zip(places.tolist(), objects_of(take(column, places)), strict=True):
            if value is not None and (zeros_count or not _holds_a_place(value)):
                return int(place)
    return None


def _holds_a_place(value: Any) -> bool:
    """Whether it is what a dense column has where there is no value: zero, empty or NaN."""
    if _is_row(value):
        return all(map(_holds_a_place, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value) or not value.astype(np.int64))
    return bool(value is np.ma.masked or value != value or not value)


def split_lists(column: Any, container: str) -> tuple[Counts, Any]:
    """Return the length of each row, and the items of all the rows."""
    if isinstance(column := without_none(column, "a list"), Ragged):
        return lengths_of(column), column.values
    if isinstance(column, np.ndarray) and column.ndim > 1:
        count, length, *rest = column.shape
        return np.full(count, length, np.int64), column.reshape(count * length, *rest)
    rows = each(_entries, objects_of(column)) if container == "dict" else objects_of(column)
    are_lists = set(map(type, rows)) <= {list, tuple}
    for index, row in enumerate(() if are_lists else rows):
        if not (container in SETS if isinstance(row, Set) else _is_row(row)):
            raise unexpected("a list", row).under(index)
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    if not are_lists and _are_alike(filled := [*filter(len, rows)]):
        return lengths, np.concatenate(filled)
    return lengths, np.fromiter(chain.from_iterable(rows), object, lengths.sum())


def _is_row(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return is_array or isinstance(value, list | tuple | Compound)


def _are_alike(rows: list[Any]) -> bool:
    """Whether joining these rows changes no value."""
    if set(map(type, rows)) == {Nullable}:
        rows = [row.values for row in rows]
    are_arrays = set(map(type, rows)) == {np.ndarray}
    return are_arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1


def _entries(row: Any) -> list[Any]:
    """A dict's entries, from a mapping, from pairs, or from dicts of "keys" and "values"."""
    if isinstance(row, Mapping):
        row = list(row.items())
    if not _is_row(row):
        raise unexpected("a dict", row)
    for entry in row:
        if isinstance(entry, tuple) and len(entry) != 2:
            raise Fault(f"expected a key and a value, got {brief(entry)}")
    return [{"keys": e[0], "values": e[1]} if isinstance(e, tuple) else e for e in row]


def names_in(group: Group) -> dict[str, Child]:
    """A model's fields, by what each adds to the model's path."""
    return {child.path.removeprefix(f"{group.path}."): child for child in group.children}


def split_fields(
    column: Any, group: Group, names: Mapping[str, Child], skipped: set[str]
) -> dict[str, Any]:
    """From a column of dicts or structs, a column for each of the `names` that any of them has.

    If the model keeps extra fields, their JSON may be one more, `_extra`.
    """
    known = {*names, nodes.EXTRA} if group.extras else names.keys()
    column = without_none(column, "a dict of fields")
    if isinstance(column, Structs) and column.columns.keys() - skipped <= known:
        return {name: held for name, held in column.columns.items() if name not in skipped}
    records = objects_of(column)
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            fault = unexpected("a dict of fields", record)
            if nodes.in_box(nodes.Maybe(group.node)):
                fault.cause += f": give the values under '{group.path}.value'"
            raise fault.under(index)
        if not record.keys() <= known:
            record = {name: value for name, value in record.items() if name not in skipped}
            records[index] = record = _by_path(group, names, record)
            if unknown := sorted(record.keys() - known, key=str):
                raise Fault(f"the fields {brief(unknown)} would be lost").under(index)
    found = set().union(*records)
    fields = {name: _field(records, name, child) for name, child in names.items() if name in found}
    if nodes.EXTRA in found:
        fields[nodes.EXTRA] = object_array([record.get(nodes.EXTRA) for record in records])
    return fields


def _field(records: list[Mapping[str, Any]], name: str, child: Child) -> Any:
    values, has_key = [record.get(name) for record in records], [name in r for r in records]
    # A table has boxes, and None for a missing key. A TypedDict has neither.
    boxes = (isinstance(value, Mapping) and value.keys() == {"value"} for value in values)
    if nodes.in_box(child.field.type) and not any(boxes):
        if all(has_key) and all(value is None for value in values):
            raise Fault(
                f"{name!r} is None in every row, which is also how a table shows a missing key. "
                f"To store None, give {{{name!r}: {{'value': None}}}}. To store it as missing, "
                "leave the key out, or write the Arrow table itself"
            ).under(0)
        values = [{"value": value} for value in values]
    column = object_array(values)
    return column if all(has_key) else nullable(column, np.array(has_key), kind=PartlyMissing)


def _by_path(group: Group, names: Mapping[str, Child], record: Mapping[str, Any]) -> dict[str, Any]:
    """Rename a row's fields where its class spells them otherwise than their paths do.

    `content-type` becomes `content_type`, and in a union `content` may become `Assistant.content`.
    """
    tag = record.get(group.node.tag) if isinstance(group.node, nodes.Union) else None
    tag, renamed = getattr(tag, "value", tag), dict(record)
    for name, child in names.items():
        if child.member is None or tag in child.member.tags:
            for own in {child.name, child.field.key} - names.keys():
                if own in renamed and name not in renamed:
                    renamed[name] = renamed.pop(own)
    # A struct has the fields of every member, and None in those of the others.
    shared = {child.name for child in names.values()} - names.keys()
    return {k: v for k, v in renamed.items() if v is not None or k not in shared}


def as_given(part: Subtree, plain: Any) -> Any:
    """A plain value, such as a default, as a program would give it."""
    if plain is None:
        return None
    match part:
        case OptionalValue():
            return as_given(part.inner, plain)
        case Repeated():
            return [as_given(part.inner, item) for item in plain]
        case Column(scalar=nodes.Scalar(stored_as=element)) if element.has_zone:
            return [*map(element.load, plain)] if part.shape else element.load(plain)
        case Column():
            is_time = part.scalar and np.dtype(part.dtype).kind in "mM"
            return np.array(plain, np.int64).astype(part.dtype)[()] if is_time else plain
    extras = {nodes.EXTRA: plain[nodes.EXTRA]} if nodes.EXTRA in plain else {}
    return extras | {
        name: as_given(child.inner, plain[child.name])
        for name, child in names_in(part).items()
        if child.member is None or plain[child.member.tag.name] in child.member.tags
        if plain[child.name] is not None or not nodes.in_box(child.field.type)
    }
