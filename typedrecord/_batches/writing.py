"""A user's columns to payloads."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, compress, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._base.errors import EncodeError, locate, name_model
from typedrecord._base.fault import Fault, brief, each, unexpected
from typedrecord._base.payloads import Payloads
from typedrecord._batches.batch import Batch, Ragged, lengths_of, take
from typedrecord._batches.coercion import Coercion, is_row
from typedrecord._batches.dataframes import NanForGaps, columns_of
from typedrecord._batches.gaps import find_gaps, without_gaps
from typedrecord._batches.reading import table_decoder
from typedrecord._batches.tables import gather
from typedrecord._codec.base import Codec
from typedrecord._codec.leaves import split
from typedrecord._codec.resolve import checked_schema
from typedrecord._codec.shredding import shredder
from typedrecord._models.binding import plain_order
from typedrecord._models.schema import Schema
from typedrecord._schema import nodes
from typedrecord._schema.plain import thaw
from typedrecord._schema.tree import Child, Column, Group, Member, Optional, Part, Repeated
from typedrecord._wire.codec import WireCodec
from typedrecord._wire.slots import MISSING

Given = dict[str, Any]

_CHECKED_BYTES = 1 << 20  # At a time, so that checking a large batch does not double it.


def pack_batch(codec: Codec[Any], batch: Any) -> list[bytes]:
    """Every row's payload, or an EncodeError whose `record` is the first bad row."""
    return _unbatcher(checked_schema(codec, "writing batches")).pack(batch)


class _Opened(list[Any]):
    """A column that was taken out of dicts: `MISSING` where one lacked the field."""


@dataclass(frozen=True)
class _Items:
    """The values at one depth. Those that are not `live` only hold a place, under a None."""

    path: str
    given: Given
    masks: Mapping[str, Any]
    rows: NDArray[np.intp]
    live: NDArray[np.bool_]

    def refuse(self, index: int | None, cause: str, path: str | None = None) -> EncodeError:
        row = None if index is None else int(self.rows[index])
        return EncodeError(cause, record=row, field=path or self.path or None)

    def under(self, path: str, given: Given) -> _Items:
        own = {k: v for k, v in given.items() if k == path or str(k).startswith(f"{path}.")}
        return replace(self, path=path, given=own)


class _Unbatcher:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._name = schema._root.name
        self._wire = WireCodec(schema._layout.slots, schema._closed)
        self._coercions = {c.path: Coercion(c, self._name) for c in schema.columns}
        self._shredders = {c.path: shredder(c.inner) for c in schema._layout.root.children}
        self._paths = {level.path for column in schema.columns for level in column.levels}
        levels = [level for column in schema.columns for level in column.levels]
        self._optional = {level.path for level in levels if isinstance(level, Optional | Member)}
        self._mask_paths = gather(schema.columns, []).masks.keys()

    def pack(self, batch: Any) -> list[bytes]:
        try:
            payloads = self._encode(batch)
        except EncodeError as error:
            name_model(error, self._name)
            raise
        # Reading them back applies exactly the checks that batches apply.
        decoder = table_decoder(self._schema)
        step = 1 + _CHECKED_BYTES * len(payloads) // (1 + sum(map(len, payloads)))
        for first in range(0, len(payloads), step):
            for row, failure in decoder.decode(Payloads.join(payloads[first : first + step]))[1]:
                refusal = EncodeError(failure.args[0], field=failure.field)
                raise locate(name_model(refusal, self._name), None, first + row, None)
        return payloads

    def _encode(self, batch: Any) -> list[bytes]:
        given = columns_of(batch, self._schema.columns)
        if unknown := [name for name in given if name not in self._paths]:
            known = brief([column.path for column in self._schema.columns])
            raise EncodeError(f"the columns {brief(unknown)} would be lost; the fields are {known}")
        sizes = {name: len(column) for name, column in given.items()}
        if len(set(sizes.values())) > 1:
            short, long = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
            raise EncodeError(f"{short!r} has {sizes[short]:,} rows, and {long!r} {sizes[long]:,}")
        size = batch.size if isinstance(batch, Batch) else max(sizes.values(), default=0)
        if isinstance(batch, Batch) and batch._masks is None:
            masks = batch.present
        else:
            masks = find_gaps(given, self._optional).masks
        given = {name: without_gaps(column) for name, column in given.items()}
        for path, mask in masks.items():
            if path not in self._mask_paths and not mask.all():
                raise EncodeError("the batch has None here, and the field cannot", field=path)
        items = _Items("", given, masks, np.arange(size), np.ones(size, bool))
        cells: list[Any] = []
        for child in self._schema._layout.root.children:
            values = self._field(child.field, child.inner, items.under(child.path, given))
            cells += self._cells(child.inner, values, items)
        rows = zip(*cells, strict=True) if cells else [()] * size
        return [self._wire.encode(list(row)) for row in rows]

    def _cells(self, column: Part, values: list[Any], items: _Items) -> list[Any]:
        """One sequence of cells for each of the column's slots."""
        if isinstance(column, Column) and column.is_cell:
            return [values]
        try:
            return list(zip(*each(self._shredders[column.path.rstrip("?")], values), strict=True))
        except Fault as fault:
            raise items.refuse(fault.index, fault.cause, str(fault.path[-1])) from None

    def _field(self, field: nodes.Field, branch: Part, items: _Items) -> list[Any]:
        own = items.given.get(items.path)
        if isinstance(own, _Opened):
            lacking = items.live & np.array([value is MISSING for value in own], bool)
        elif items.given or (isinstance(field.type, nodes.Struct) and not field.has_default):
            return self._values(branch, items)
        else:
            lacking = items.live
        if lacking.any() and (field.computed or not field.may_be_missing):
            if own is None:
                note = ", and a batch cannot compute its default" * field.computed
                raise items.refuse(None, f"the column is missing{note}")
            raise items.refuse(int(lacking.argmax()), "the field is missing")
        default = thaw(field.default or "null")
        if own is None:
            return [default] * len(lacking)
        values = self._values(branch, replace(items, live=items.live & ~lacking))
        return [default if gap else v for v, gap in zip(values, lacking.tolist(), strict=True)]

    def _values(self, branch: Part, items: _Items) -> list[Any]:
        match branch:
            case Column():
                return self._leaves(branch, items)
            case Optional():
                live = items.live & _presence(branch, branch, items)
                values = self._values(branch.inner, replace(items, live=live))
                return [v if kept else None for v, kept in zip(values, live.tolist(), strict=True)]
            case Repeated():
                return self._lists(branch.node, branch, items)
        return self._structs(branch, items)

    def _leaves(self, column: Column, items: _Items) -> list[Any]:
        values, places = items.given[column.path], np.flatnonzero(items.live)
        sparse = len(places) != len(items.live)
        if sparse:
            dense = isinstance(values, np.ndarray | Ragged)
            values = take(values, places) if dense else list(compress(values, items.live))
        try:
            leaves = self._coercions[column.path].leaves(values)
        except Fault as fault:
            cause = f"feature {column.key!r}: {fault.cause}"
            raise items.refuse(int(places[fault.index]), cause) from None
        found = iter(leaves)
        return [next(found) if live else None for live in items.live] if sparse else leaves

    def _lists(self, node: nodes.Many, branch: Repeated, items: _Items) -> list[Any]:
        flattened = {path: _flatten(node, items, path) for path in items.given}
        (first, (lengths, _)), *others = flattened.items()
        for path, (other, _) in others:
            if (differs := other != lengths).any():
                index = int(differs.argmax())
                cause = f"it has {other[index]} items, and {first!r} has {lengths[index]}"
                raise items.refuse(index, cause, path)
        inside = replace(
            items,
            given={path: values for path, (_, values) in flattened.items()},
            rows=np.repeat(items.rows, lengths),
            live=np.repeat(items.live, lengths),
        )
        rows = split(self._values(branch.inner, inside), lengths.tolist())
        for index in np.flatnonzero(items.live).tolist() if node.container != "list" else ():
            if node.container == "dict":
                rows[index].sort(key=lambda entry: plain_order(entry["keys"]))
            elif node.container in ("set", "frozenset"):
                distinct = {plain_order(item): item for item in rows[index]}
                rows[index] = [distinct[order] for order in sorted(distinct)]
        return rows

    def _structs(self, group: Group, items: _Items) -> list[Any]:
        given = _opened(items, list(group.children))
        records: list[dict[str, Any]] = [{} for _ in items.live]
        for child in group.children:
            own, member = items.under(child.path, given), child.member
            shares = _shares(group, member, child, own, records) if member else [(child.field, own)]
            for field, share in shares:
                values = self._field(field, child.inner, share)
                for index in np.flatnonzero(share.live).tolist():
                    records[index][field.name] = values[index]
        return records


@functools.lru_cache(maxsize=64)
def _unbatcher(schema: Schema) -> _Unbatcher:
    return _Unbatcher(schema)


def _shares(
    group: Group, level: Member, enter: Child, items: _Items, records: list[dict[str, Any]]
) -> Iterator[tuple[nodes.Field, _Items]]:
    """Each member's own declaration of a field, and the rows that are of that member."""
    tags = [record.get(level.tag.name) for record in records]
    others = [i for i in np.flatnonzero(items.live).tolist() if tags[i] not in level.tags]
    for column, index in product(items.given.values(), others):
        value = column[index]
        given = value is not None and value is not MISSING
        if given and (isinstance(column, _Opened) or not _holds_a_place(value)):
            raise items.refuse(index, f"it would be lost: {brief(tags[index])} has no such field")
    assert isinstance(group.node, nodes.Union)
    for member in group.node.members:
        if (own_tags := group.node.tags_of(member))[0] in level.tags:
            live = items.live & np.array([tag in own_tags for tag in tags], bool)
            yield member.field(enter.field.name), replace(items, live=live)


def _holds_a_place(value: Any) -> bool:
    """Whether it is what a dense column has where there is no value: zero, empty or NaN."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return not ((value != 0) & (value == value)).any()
    if is_row(value):
        return all(map(_holds_a_place, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value) or not value.astype(np.int64))
    return bool(value != value or not value)


def _presence(level: Optional, branch: Part, items: _Items) -> Any:
    if level.path in items.masks:
        mask = np.asarray(items.masks[level.path], bool)
        if mask.shape != items.live.shape:
            raise items.refuse(None, f"its mask has {mask.size:,} entries for {len(items.live):,}")
        return mask
    # pandas marks a gap among integers, or among text, with NaN.
    no_floats = all(np.dtype(column.dtype).kind not in "fc" for column in branch.columns)
    present = np.zeros(len(items.live), bool)
    for values in items.given.values():
        nan_is_none = no_floats or isinstance(values, NanForGaps)
        gaps = (v is None or (nan_is_none and isinstance(v, float) and v != v) for v in values)
        present |= ~np.fromiter(gaps, bool, len(present))
    return present


def _flatten(node: nodes.Many, items: _Items, path: str) -> tuple[NDArray[np.int64], Any]:
    """The row lengths of a column of lists, and their items end to end."""
    values = items.given[path]
    if isinstance(values, Ragged):
        return lengths_of(values), values.values
    if isinstance(values, np.ndarray) and values.ndim > 1:
        count, length, *rest = values.shape
        return np.full(count, length), values.reshape(count * length, *rest)
    rows = []
    for index, row in enumerate(values):
        if node.container == "dict" and isinstance(row, Mapping):
            row = list(row.items())
        usable = is_row(row, unordered=node.container in ("set", "frozenset"))
        if not usable and items.live[index]:
            raise items.refuse(index, unexpected("a list", row).cause, path)
        rows.append(row if usable else ())
    flat = list(chain.from_iterable(rows))
    if node.container == "dict" and path == items.path:
        names = ("keys", "values")
        flat = [dict(zip(names, e, strict=False)) if isinstance(e, tuple) else e for e in flat]
    return np.array([len(row) for row in rows], np.int64), flat


def _opened(items: _Items, fields: list[Child]) -> Given:
    """Split a column of dicts, such as an Arrow struct, into one column for each field."""
    if items.path not in items.given:
        return items.given
    given = dict(items.given)
    names = {enter.path.removeprefix(f"{items.path}."): enter for enter in fields}
    records = list(given.pop(items.path))
    for index, record in enumerate(records):
        if not items.live[index]:
            records[index] = {}
        elif not isinstance(record, Mapping):
            raise items.refuse(index, unexpected("a dict of fields", record).cause)
        elif unknown := sorted(record.keys() - names.keys(), key=str):
            raise items.refuse(index, f"the fields {brief(unknown)} would be lost")
    for name, enter in names.items():
        if not any(name in record for record in records):
            continue
        if enter.path in given:
            raise items.refuse(None, "the field is given twice", enter.path)
        given[enter.path] = _Opened(record.get(name, MISSING) for record in records)
    return given
