"""A column as a program gives it to `write_batch`, whatever library holds its values.

The base class, `Given`, works on Python objects, so it is right for any column and is the source of
every error. A subclass does the same more quickly from its own memory where it can.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import printable
from typedrecord._base.fault import Fault, brief, unexpected
from typedrecord._batches.gapped import is_blank
from typedrecord._batches.ragged import Ragged, innermost, lengths_of, offsets_of, ragged, take
from typedrecord._schema import nodes
from typedrecord._schema.tree import Child, Column, Group, Optional, Repeated
from typedrecord._types.elements import Element
from typedrecord._wire.slots import MISSING

Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Lists = tuple[NDArray[np.int64], "Given"]
# A mask of the values that are to be stored. The others only fill a place inside something that is
# None. If all are to be stored, this is None.
Live = Mask | None

SETS = ("set", "frozenset")

_log = logging.getLogger("typedrecord")


@dataclass(frozen=True)
class Default:
    """A field's default, which is plain already."""

    plain: Any


def as_default(plain: Any) -> Default | None:
    return None if plain is None else Default(plain)


class Strings(NamedTuple):
    """Text or bytes values, end to end."""

    data: NDArray[np.uint8]
    sizes: NDArray[np.int64]


class Given:
    """A column of Python objects. Its methods raise a Fault with the index of a wrong value."""

    in_struct = False  # Whether it was taken out of a column of dicts or structs.
    nan_is_gap = False  # As it is in pandas.

    def __init__(self, values: Any) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def objects(self) -> Sequence[Any]:
        values: Sequence[Any] = self.values
        return values

    def take(self, indices: Indices) -> Given:
        values = self.objects()
        values = values if isinstance(values, list | np.ndarray) else list(values)
        return Given([*map(values.__getitem__, indices.tolist())])

    def array(self, element: Element | None) -> Any:
        """Return all the values as an array or a Ragged, if that is cheap and none is None."""
        return None

    def strings(self, element: Element) -> Strings | None:
        """The values of a `str` or `bytes` element, if they are at hand as one run of bytes."""
        return None

    def object_array(self) -> NDArray[np.object_] | None:
        """The values, if they are in a flat array of Python objects."""
        values = self.values
        is_flat = type(values) is np.ndarray and values.ndim == 1
        return values if is_flat and values.dtype.kind == "O" else None

    def distinct(self) -> list[Any]:
        """Return the distinct values of a column for which `strings` gave a result."""
        return list(set(self.objects()))

    def lacking(self) -> Mask | None:
        """Where a dict did not have this field."""
        return None

    def nulls(self, part: Optional) -> Mask:
        values = self.objects()
        if self.nan_is_none(part):
            gaps = [v is None or (isinstance(v, float) and v != v) for v in values]
        else:
            gaps = [value is None for value in values]
        return np.array(gaps, bool)

    def nan_is_none(self, part: Optional) -> bool:
        # pandas marks a gap among integers, or among text, with NaN.
        return self.nan_is_gap or not any(map(holds_floats, part.columns))

    def first_value(self, among: Mask) -> int | None:
        """Return the first place in `among` that holds a value, which storing None would lose."""
        if not len(places := np.flatnonzero(among)):
            return None
        for place, value in zip(places.tolist(), self.take(places).objects(), strict=True):
            absent = value is None or value is MISSING or isinstance(value, Default)
            if not absent and (self.in_struct or not _holds_a_place(value)):
                return int(place)
        return None

    def has_blank(self) -> bool:
        """Whether some value is what a batch's column holds in a gap."""
        return any(
            not isinstance(v, Mapping) and (_holds_a_place(v) or _is_epoch(v))
            for v in self.objects()
        )

    def lists(self, part: Repeated, live: Live, whole: bool) -> Lists:
        """Return the length of each row, and the items of all the rows.

        `whole` says that this is the list's own column, and not that of one field of its items.
        """
        container, rows = part.node.container, list(self.objects())
        if not set(map(type, rows)) <= {list, tuple}:
            for index, row in enumerate(rows):
                if isinstance(row, Default):
                    rows[index] = [*map(as_default, row.plain)]
                elif container == "dict" and isinstance(row, Mapping):
                    rows[index] = list(row.items())
                elif not is_row(row, unordered=container in SETS):
                    if live is None or live[index]:
                        raise unexpected("a list", row).under(index)
                    rows[index] = ()
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        if _are_alike_arrays(filled := [row for row in rows if len(row)]):
            return lengths, GivenArray(np.concatenate(filled))
        items = list(chain.from_iterable(rows))
        if container == "dict" and whole:
            names = ("keys", "values")
            items = [
                dict(zip(names, e, strict=False)) if isinstance(e, tuple) else e for e in items
            ]
        return lengths, Given(items)

    def fields(self, group: Group, names: Mapping[str, Child], live: Live) -> dict[str, Given]:
        """From a column of dicts, a column for each of the `names` that any of them has."""
        records = list(self.objects())
        for index, record in enumerate(records):
            if live is not None and not live[index]:
                records[index] = {}
            elif isinstance(record, Default):
                records[index] = _default_fields(group, names, record.plain)
            elif not isinstance(record, Mapping):
                fault = unexpected("a dict of fields", record)
                if nodes.in_box(nodes.Maybe(group.node)):
                    fault.cause += f": give the values under '{group.path}.value'"
                raise fault.under(index)
            elif not record.keys() <= names.keys():
                records[index] = record = _by_path(group, names, record)
                if unknown := sorted(record.keys() - names.keys(), key=str):
                    raise Fault(f"the fields {brief(unknown)} would be lost").under(index)
        found = set().union(*records)
        return {
            name: GivenField(_boxed([record.get(name, MISSING) for record in records], child))
            for name, child in names.items()
            if name in found
        }


class GivenField(Given):
    """One field of some dicts: `MISSING` where a dict lacks it."""

    in_struct = True

    def take(self, indices: Indices) -> Given:
        return GivenField(super().take(indices).values)

    def lacking(self) -> Mask | None:
        return np.array([value is MISSING for value in self.values], bool)


class GivenArray(Given):
    """An array, a masked array, or a Ragged of either."""

    def __init__(self, values: Any, nan_is_gap: bool = False) -> None:
        self.values = values
        self.nan_is_gap = nan_is_gap

    def objects(self) -> Sequence[Any]:
        if not isinstance(innermost(self.values), np.ma.MaskedArray):
            return super().objects()
        return _with_nones(self.values)

    def take(self, indices: Indices) -> Given:
        return GivenArray(take(self.values, indices), self.nan_is_gap)

    def array(self, element: Element | None) -> Any:
        return self.values if type(self.values) is np.ndarray else _unmasked(self.values)

    def nulls(self, part: Optional) -> Mask:
        values = self.values
        if isinstance(values, Ragged):
            return np.zeros(len(values), bool)
        if values.dtype.kind in "OT" and values.ndim == 1:
            return super().nulls(part)
        nulls: Any = np.zeros(len(values), bool)
        if isinstance(values, np.ma.MaskedArray) and values.size:
            # In a list of optionals, it is the items that are masked.
            if values.ndim == 1 or not _has_optional_items(part):
                nulls = np.ma.getmaskarray(values).reshape(len(values), -1).all(axis=1)
            values = values.data
        if values.ndim == 1 and values.dtype.kind == "f" and self.nan_is_none(part):
            nulls = nulls | np.isnan(values)
        return np.asarray(nulls)

    def first_value(self, among: Mask) -> int | None:
        if type(values := self.values) is not np.ndarray or values.dtype.kind not in "biufcmM":
            return super().first_value(among)
        places = np.flatnonzero(among)
        chosen = values[places]
        filled = ~is_blank(chosen) & (chosen == chosen)
        filled = filled.any(axis=tuple(range(1, filled.ndim)))
        return int(places[filled.argmax()]) if filled.any() else None

    def has_blank(self) -> bool:
        if type(values := self.values) is not np.ndarray:
            return isinstance(values, Ragged) and not lengths_of(values).all()
        return bool(is_blank(values).all(axis=tuple(range(1, values.ndim))).any())

    def lists(self, part: Repeated, live: Live, whole: bool) -> Lists:
        values = self.values
        if isinstance(values, Ragged):
            return lengths_of(values), GivenArray(values.values)
        if values.ndim == 1:
            return super().lists(part, live, whole)
        count, length, *rest = values.shape
        return np.full(count, length, np.int64), GivenArray(values.reshape(count * length, *rest))


class GivenRepeats(Given):
    """A few defaults, each of them in many places. `picks` says which one each place has."""

    def __init__(self, few: Given, picks: Indices) -> None:
        self.few = few
        self.picks = picks

    def __len__(self) -> int:
        return len(self.picks)

    def objects(self) -> Sequence[Any]:
        return self.few.take(self.picks).objects()

    def object_array(self) -> None:
        return None

    def take(self, indices: Indices) -> Given:
        return GivenRepeats(self.few, self.picks[indices])

    def nulls(self, part: Optional) -> Mask:
        return np.array([value is None for value in self.few.objects()], bool)[self.picks]

    def first_value(self, among: Mask) -> int | None:
        return None

    def lists(self, part: Repeated, live: Live, whole: bool) -> Lists:
        lengths, items = self.few.lists(part, self._used(live), whole)
        numbers = take(ragged(np.arange(len(items)), offsets_of(lengths)), self.picks)
        return lengths[self.picks], GivenRepeats(items, numbers.values)

    def fields(self, group: Group, names: Mapping[str, Child], live: Live) -> dict[str, Given]:
        found = self.few.fields(group, names, self._used(live))
        return {name: GivenRepeats(few, self.picks) for name, few in found.items()}

    def _used(self, live: Live) -> Mask:
        used = np.zeros(len(self.few), bool)
        used[self.picks if live is None else self.picks[live]] = True
        return used


def is_row(value: Any, unordered: bool = False) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return unordered if isinstance(value, Set) else isinstance(value, list | tuple | Ragged)


def holds_floats(column: Column) -> bool:
    return column.kind == "float" or np.dtype(column.dtype).kind in "fcV"


def _holds_a_place(value: Any) -> bool:
    """Whether it is what a dense column has where there is no value: zero, empty or NaN."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return not ((value != 0) & (value == value)).any()
    if is_row(value):
        return all(map(_holds_a_place, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value) or not value.astype(np.int64))
    return bool(value != value or not value)


def _is_epoch(value: Any) -> bool:
    """The zero of a column of dates or times, as an object."""
    return isinstance(value, date) and value.timetuple()[:6] == (1970, 1, 1, 0, 0, 0)


def _are_alike_arrays(rows: list[Any]) -> bool:
    if not rows or set(map(type, rows)) != {np.ndarray}:
        return False
    return len({(row.dtype, row.shape[1:]) for row in rows}) == 1 and rows[0].dtype != object


def _boxed(values: list[Any], child: Child) -> list[Any]:
    """Put a TypedDict's values in their boxes, unless they come from a table, which has boxes.

    A table's rows have every key, and None for a missing one.
    """
    if not nodes.in_box(child.field.type):
        return values
    if any(isinstance(value, Mapping) and value.keys() == {"value"} for value in values):
        return values
    if all(value is None for value in values):
        _warn_of_only_none(child.path)
        return values
    return [v if v is MISSING or isinstance(v, Default) else {"value": v} for v in values]


@functools.cache
def _warn_of_only_none(path: str) -> None:
    _log.warning(
        "%s is None in every row, which is how a table shows a missing key, so it is stored as "
        'missing. To store None, give {"value": None}',
        printable(path),
    )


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


def _default_fields(group: Group, names: Mapping[str, Child], plain: Any) -> dict[str, Any]:
    tag = plain[group.node.tag] if isinstance(group.node, nodes.Union) else None
    return {
        name: as_default(plain[child.name])
        for name, child in names.items()
        if child.member is None or tag in child.member.tags
    }


def _has_optional_items(part: Optional) -> bool:
    return any(
        isinstance(level, Optional) and level is not part
        for column in part.columns
        for level in column.levels[column.levels.index(part) :]
    )


def _unmasked(values: Any) -> Any:
    if isinstance(values, Ragged):
        inner = _unmasked(values.values)
        if inner is values.values:
            return values
        return None if inner is None else ragged(inner, values.offsets, shapes=values._shapes)
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return None if np.ma.getmaskarray(values).any() else np.asarray(values)


def _with_nones(values: Any) -> list[Any]:
    """Like a masked array's `tolist`, but keeps times, which that turns into integers."""
    if isinstance(values, Ragged) or values.ndim > 1:
        return [*map(_with_nones, values)]
    items = np.asarray(values)
    items = items if items.dtype.kind in "mM" else items.tolist()
    pairs = zip(items, np.ma.getmaskarray(values).tolist(), strict=True)
    return [None if masked else value for value, masked in pairs]
