"""A table as Arrow's. It needs pyarrow, so it is imported only once one is asked for."""

from typing import Any

import numpy as np
import pyarrow as pa

from typedrecord._batches import arrow_arrays as arrays
from typedrecord._batches.columns import Ragged, innermost
from typedrecord._batches.tables import Table, gather, stored_in
from typedrecord._errors import EncodeError
from typedrecord._models.schema import Schema, layout_of
from typedrecord._schema.nodes import EXTRA
from typedrecord._schema.tree import Column, Group, OptionalValue, Repeated, Subtree, batch_paths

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
            if part.zone_path and (columns[part.zone_path] == "").any():
                raise EncodeError(_NAIVE_TIME, field=part.path)
            kind = arrays.arrow_type(part.scalar.stored_as) if part.scalar else None
            array = arrays.of_column(columns[part.path], nulls, kind)
        case OptionalValue():
            return _array(part.inner, columns, masks, ~innermost(masks[part.path]), True)
        case Repeated():
            inside = {path: arrays.items_of(columns[path]) for path in batch_paths(part)}
            items = _array(part.inner, inside, masks, None, False)
            array = arrays.lists(columns[part.columns[0].path], items, nulls, part.node.container)
        case Group():
            children, fields = [], []
            for child in part.children:
                lacking = None
                if member := child.member:
                    tags = columns[member.tag.path]
                    lacking = ~np.isin(tags, np.array(member.tags, tags.dtype))
                children.append(_array(child.inner, columns, masks, lacking, can_be_absent))
                is_nullable = lacking is not None or isinstance(child.inner, OptionalValue)
                name = child.path.removeprefix(f"{part.path}.")
                fields.append(pa.field(name, children[-1].type, is_nullable))
            if part.extras:
                children.append(arrays.of_column(columns[part.extras.path], kind=pa.string()))
                fields.append(pa.field(EXTRA, pa.string(), False))
            array = pa.StructArray.from_arrays(children, fields=fields, mask=arrays.mask(nulls))
    return arrays.unfixed(array) if can_be_absent else array


def _require_visible_shapes(column: Column, rows: Any) -> None:
    if not isinstance(rows, Ragged) or (shapes := rows._shapes) is None:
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
