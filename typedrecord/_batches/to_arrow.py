"""Columns as Arrow arrays. It needs pyarrow, so it is imported only once one is asked for."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from typedrecord._batches.columns import COMPLEX_PARTS, Ragged, innermost, offsets_of, ragged
from typedrecord._batches.tables import Table, gather, stored_in
from typedrecord._errors import EncodeError
from typedrecord._models.schema import Schema, layout_of
from typedrecord._schema.nodes import EXTRA
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree, batch_paths
from typedrecord._types.elements import Element
from typedrecord._wire.numbers import widened

_MAX_OFFSET = 2**31 - 2  # Arrow's ordinary lists and strings have 32-bit offsets.
_STRINGS: dict[type, pa.DataType] = {str: pa.string(), bytes: pa.binary()}
_NAIVE_TIME = (
    "a time is naive, and Arrow holds a datetime as an instant in UTC. If the field's times are "
    "all naive, declare it as pydantic.NaiveDatetime, and pass check_schema=False to read a set "
    "that was written before you did"
)


def arrow_schema_of(schema: Schema) -> pa.Schema:
    return table_of(schema, gather(stored_in(layout_of(schema).root), [])).schema


def table_of(schema: Schema, table: Table) -> pa.Table:
    """The rows in one chunk, or in as many as Arrow's offsets need."""
    try:
        if table.columns:
            records = _array(layout_of(schema).root, table.columns, table.masks, None, False)
        else:
            records = pa.array([{}] * table.size, pa.struct([]))
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(records)])
    except OverflowError:
        if not (middle := table.size // 2):
            raise
    halves = (table.rows(0, middle), table.rows(middle, table.size))
    return pa.concat_tables([table_of(schema, half) for half in halves])


def _array(
    part: Subtree, columns: dict[str, Any], masks: dict[str, Any], nulls: Any, in_nullable: bool
) -> pa.Array:
    """The array of one part of the tree, from the columns as they are at that part's depth.

    `nulls` marks the absent values, or is None if the part cannot be absent. `in_nullable` says
    that a struct around the part can be null.
    """
    can_be_absent = in_nullable or nulls is not None
    match part:
        case Column():
            _require_visible_shapes(part, columns[part.path])
            if part.zone_path and (innermost(columns[part.zone_path]) == "").any():
                raise EncodeError(_NAIVE_TIME, field=part.path)
            kind = arrow_type(part.scalar.stored_as) if part.scalar else None
            array = _column_array(columns[part.path], nulls, kind)
        case OptionalValue():
            return _array(part.inner, columns, masks, ~innermost(masks[part.path]), True)
        case Repeated():
            inside = {path: _items(columns[path]) for path in batch_paths(part)}
            items = _array(part.inner, inside, masks, None, False)
            array = _lists(columns[part.columns[0].path], items, nulls, part.node.container)
        case Group():
            arrays, fields = [], []
            for child in part.children:
                lacking = None
                if member := child.member:
                    tags = columns[member.tag_path]
                    lacking = ~np.isin(tags, np.array(member.tags, tags.dtype))
                arrays.append(own := _array(child.inner, columns, masks, lacking, can_be_absent))
                is_nullable = lacking is not None or isinstance(child.inner, OptionalValue)
                name = child.path.removeprefix(f"{part.path}.")
                fields.append(pa.field(name, own.type, is_nullable))
            if part.extras:
                arrays.append(_column_array(columns[part.extras.path], None, pa.string()))
                fields.append(pa.field(EXTRA, pa.string(), False))
            array = pa.StructArray.from_arrays(arrays, fields=fields, mask=_mask(nulls))
    return _unfixed(array) if can_be_absent else array


def nullable_array(values: Any, nulls: Any) -> pa.Array:
    """The array of a column that has no schema, with a null wherever `nulls` is True."""
    return _unfixed(_column_array(values, nulls, None))


def _column_array(values: Any, nulls: Any, kind: pa.DataType | None) -> pa.Array:
    """`kind` is the type of the innermost values, where the schema gives one."""
    if not isinstance(values, Ragged | np.ndarray):  # A Nullable, which exports itself.
        return pa.array(values)
    if isinstance(values, Ragged) or values.ndim > 1:
        return _lists(values, _column_array(_items(values), None, kind), nulls)
    if values.dtype.kind == "c":
        parts = [pa.array(values.real), pa.array(values.imag)]
        return pa.StructArray.from_arrays(parts, COMPLEX_PARTS, mask=_mask(nulls))
    if values.dtype == object:
        if kind is None and len(values):  # Arrow would not see the type of a column of gaps.
            kind = _STRINGS.get(type(values[0]))
        if isinstance(array := pa.array(values, kind, mask=nulls), pa.ChunkedArray):
            raise OverflowError("one field has more bytes than an Arrow array holds")
        return array
    if kind is not None:
        return pa.array(values.astype(f"int{kind.bit_width}"), kind, mask=nulls)
    return pa.array(widened(values), mask=nulls)


@functools.cache
def arrow_type(element: Element) -> pa.DataType | None:
    """The type of an element's values, if their dtype does not say it."""
    if element.dtype == "object":
        return pa.string() if element.text else pa.binary()
    return getattr(pa, element.arrow[0])(*element.arrow[1:]) if element.arrow else None


def _items(rows: Any) -> Any:
    """A column without its outermost level of rows."""
    return rows.values if isinstance(rows, Ragged) else rows.reshape(-1, *rows.shape[2:])


def _mask(nulls: Any) -> pa.Array | None:
    return None if nulls is None else pa.array(nulls, pa.bool_())


def _lists(rows: Any, items: pa.Array, nulls: Any, container: str = "list") -> pa.Array:
    # Items are always declared nullable, as those of pa.list_ and of other libraries are.
    if not isinstance(rows, Ragged):
        return pa.FixedSizeListArray.from_arrays(items, rows.shape[1], mask=_mask(nulls))
    if rows.offsets[-1] > _MAX_OFFSET:
        raise OverflowError("one field has more items than an Arrow list holds")
    offsets = pa.array(rows.offsets, pa.int32())
    if container == "dict":
        return pa.MapArray.from_arrays(offsets, items.field(0), items.field(1), mask=_mask(nulls))
    return pa.ListArray.from_arrays(offsets, items, mask=_mask(nulls))


def _unfixed(array: pa.Array) -> pa.Array:
    """Make a fixed list an ordinary one, since PyArrow cannot read a null one from Parquet."""
    if not pa.types.is_fixed_size_list(array.type):
        return array
    lengths, items = array.value_lengths().fill_null(0).to_numpy(), array.flatten()
    return _lists(ragged(items, offsets_of(lengths)), items, array.is_null())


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
