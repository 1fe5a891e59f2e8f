"""A table of columns as Arrow record batches. Imported only by those who need pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from typedrecord._batches.coercion import COMPLEX_PARTS
from typedrecord._batches.nullable import Nullable
from typedrecord._batches.ragged import Ragged, innermost, offsets_of, ragged
from typedrecord._batches.tables import Table
from typedrecord._errors import EncodeError
from typedrecord._models.schema import Schema
from typedrecord._schema.nodes import EXTRA
from typedrecord._schema.tree import Column, Group, Member, Optional, Part, Repeated, batch_paths
from typedrecord._types.elements import ELEMENTS
from typedrecord._wire.numbers import widened

_MAX_OFFSET = 2**31 - 2  # Arrow's ordinary lists and strings have 32-bit offsets.


def record_batches(schema: Schema, table: Table) -> Iterator[pa.RecordBatch]:
    try:
        yield record_batch(schema, table)
    except OverflowError:
        if table.size < 2:
            raise
        yield from record_batches(schema, table.rows(0, table.size // 2))
        yield from record_batches(schema, table.rows(table.size // 2, table.size))


def record_batch(schema: Schema, table: Table) -> pa.RecordBatch:
    if not table.columns:
        return pa.RecordBatch.from_struct_array(pa.array([{}] * table.size, pa.struct([])))
    records, _ = _Builder(table).array(schema._layout.root, table.columns, None, False)
    return pa.RecordBatch.from_struct_array(records)


class _Builder:
    """Builds the Arrow array of each part of the tree.

    In its methods, `values` has each column as it is at that part's depth, and `nulls` marks the
    absent values, or is None if the part cannot be absent.
    """

    def __init__(self, table: Table) -> None:
        self._masks = table.masks

    def array(
        self, part: Part, values: dict[str, Any], nulls: Any, in_nullable: bool
    ) -> tuple[pa.Array, bool]:
        """Return the part's array, and whether it is nullable.

        `in_nullable` says that a struct around the part can be null.
        """
        can_be_absent = in_nullable or nulls is not None
        match part:
            case Column():
                _require_visible_shapes(part, values[part.path])
                if part.zone_path:
                    _require_instants(part, values[part.zone_path])
                array = column_array(values[part.path], nulls, _leaf_type(part))
            case Optional():
                return self.array(part.inner, values, ~innermost(self._masks[part.path]), True)
            case Repeated():
                inside = {path: _items(values[path]) for path in batch_paths(part)}
                items, _ = self.array(part.inner, inside, None, False)
                nest = _maps if part.node.container == "dict" else _lists
                array = nest(values[part.columns[0].path], items, nulls)
            case Group():
                array = self._structs(part, values, nulls, can_be_absent)
        if pa.types.is_fixed_size_list(array.type) and can_be_absent:
            array = _unfixed(array)
        return array, nulls is not None

    def _structs(
        self, group: Group, values: dict[str, Any], nulls: Any, can_be_absent: bool
    ) -> pa.Array:
        arrays, fields = [], []
        for child in group.children:
            lacking = child.member and _lacking(child.member, values)
            array, nullable = self.array(child.inner, values, lacking, can_be_absent)
            arrays.append(array)
            fields.append(pa.field(child.path.removeprefix(f"{group.path}."), array.type, nullable))
        if group.extras:
            arrays.append(column_array(values[group.extras.path], None, pa.string()))
            fields.append(pa.field(EXTRA, pa.string(), False))
        return pa.StructArray.from_arrays(arrays, fields=fields, mask=_mask(nulls))


def _unfixed(array: pa.FixedSizeListArray) -> pa.ListArray:
    """Convert to an ordinary list, since PyArrow cannot read a null fixed list from Parquet."""
    lengths = array.value_lengths().fill_null(0).to_numpy()
    items = array.flatten()
    return _lists(ragged(items, offsets_of(lengths)), items, array.is_null())


def _lacking(member: Member, values: dict[str, Any]) -> Any:
    tags = values[member.tag_path]
    return ~np.isin(tags, np.array(member.tags, tags.dtype))


def _mask(nulls: Any) -> pa.Array | None:
    return None if nulls is None else pa.array(nulls, pa.bool_())


def _items(rows: Any) -> Any:
    """A column without its outermost level of rows."""
    return rows.values if isinstance(rows, Ragged) else rows.reshape(-1, *rows.shape[2:])


def _offsets(rows: Ragged) -> pa.Array:
    if rows.offsets[-1] > _MAX_OFFSET:
        raise OverflowError("one field has more items than an Arrow list holds")
    return pa.array(rows.offsets, pa.int32())


def _lists(rows: Any, items: pa.Array, nulls: Any) -> pa.Array:
    # Items are always declared nullable, as those of pa.list_ and of other libraries are.
    if isinstance(rows, Ragged):
        return pa.ListArray.from_arrays(_offsets(rows), items, mask=_mask(nulls))
    return pa.FixedSizeListArray.from_arrays(items, rows.shape[1], mask=_mask(nulls))


def _maps(rows: Ragged, entries: pa.StructArray, nulls: Any) -> pa.Array:
    offsets = _offsets(rows)
    if nulls is not None:  # A null offset makes a null map.
        offsets = pa.array(offsets.to_numpy(), mask=np.append(nulls, False))
    return pa.MapArray.from_arrays(offsets, entries.field(0), entries.field(1))


def column_array(values: Any, nulls: Any = None, kind: pa.DataType | None = None) -> pa.Array:
    """Any column as an array. `kind` is the type of its innermost values, where that is known."""
    if isinstance(values, Nullable):
        absent = ~values._held() if nulls is None else ~values._held() | nulls
        array = column_array(values.values, absent, kind)
        return _unfixed(array) if pa.types.is_fixed_size_list(array.type) else array
    if isinstance(values, Ragged) or values.ndim > 1:
        return _lists(values, column_array(_items(values), None, kind), nulls)
    if values.dtype.kind == "c":
        parts = [pa.array(values.real), pa.array(values.imag)]
        return pa.StructArray.from_arrays(parts, COMPLEX_PARTS, mask=_mask(nulls))
    if values.dtype == object:
        array = pa.array(values, kind or _type_of_strings(values), mask=nulls)
        if isinstance(array, pa.ChunkedArray):
            raise OverflowError("one field has more bytes than an Arrow array holds")
        return array
    if kind is not None:
        return pa.array(values.astype(f"int{kind.bit_width}"), kind, mask=nulls)
    return pa.array(widened(values), mask=nulls)


def _type_of_strings(values: NDArray[np.object_]) -> pa.DataType | None:
    """Arrow would not see the type of a column that is all gaps."""
    kinds: dict[type, pa.DataType] = {str: pa.string(), bytes: pa.binary()}
    return kinds.get(type(values[0])) if len(values) else None


def _leaf_type(column: Column) -> pa.DataType | None:
    """The type of a column's values, if their dtype does not say it."""
    if column.dtype == "object":
        return pa.string() if ELEMENTS[column.element].text else pa.binary()
    arrow = column.scalar.stored_as.arrow if column.scalar else ()
    return getattr(pa, arrow[0])(*arrow[1:]) if arrow else None


def _require_instants(column: Column, zones: Any) -> None:
    if (innermost(zones) == "").any():
        raise EncodeError(
            "a time is naive, and Arrow holds a datetime as an instant in UTC. If the field's "
            "times are all naive, declare it as pydantic.NaiveDatetime, and pass "
            "check_schema=False to read a set that was written before you did",
            field=column.path,
        )


def _require_visible_shapes(column: Column, arrays: Any) -> None:
    if not isinstance(arrays, Ragged) or (shapes := arrays._shapes) is None:
        return
    after_empty_axis = np.logical_or.accumulate(shapes[:, :-1] == 0, axis=1)
    unknown = np.array([dim is None for dim in column.shape])
    unknown[[axis for axis, _ in column.named]] = False  # Another field keeps those.
    if (lost := (after_empty_axis & unknown[1:] & (shapes[:, 1:] > 0)).any(axis=1)).any():
        shape = tuple(shapes[lost][0].tolist())
        raise EncodeError(
            f"an empty Arrow list has no rows to show the rest of the shape {shape}: read with a "
            "model that lacks this field, or copy the records to one that declares "
            f"Shape{(None, *shape[1:])}",
            field=column.path,
        )
