"""A model's columns, and changing the types of values at whatever depth they lie."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from typedrecord._batches.arrow_arrays import relisted
from typedrecord._batches.to_arrow import arrow_schema_of
from typedrecord._errors import SchemaError
from typedrecord._models.schema import Schema
from typedrecord._records.codec import Codec
from typedrecord._records.resolve import required_model

Model = type[Any] | Schema | Codec[Any]
# Takes the values, the type that the model gives them or else the null type, and their path.
Convert = Callable[[pa.Array, pa.DataType, str], pa.Array]


def columns_of(codec: Codec[Any]) -> pa.Schema:
    if not (columns := arrow_schema_of(required_model(codec, "a table").schema)):
        raise SchemaError("the model has no field, and an engine drops rows that have no column")
    return columns


def converted(rows: pa.RecordBatch, model: pa.Schema, convert: Convert) -> pa.RecordBatch:
    """The rows with each innermost array converted. Lists of a fixed size become ordinary ones."""
    records = _converted(rows.to_struct_array(), pa.struct(model), "", convert)
    return pa.RecordBatch.from_struct_array(records)


def _converted(array: Any, wanted: Any, path: str, convert: Convert) -> pa.Array:
    nulls = array.is_null() if array.null_count else None
    if isinstance(array, pa.StructArray) and array.type.num_fields:
        fields, children = [], []
        for index, field in enumerate(array.type):
            inner_path = f"{path}.{field.name}" if path else field.name
            inner = _type_at(wanted, field.name)
            children.append(child := _converted(array.field(index), inner, inner_path, convert))
            fields.append(field.with_type(child.type))
        return pa.StructArray.from_arrays(children, fields=fields, mask=nulls)
    if isinstance(array, pa.MapArray):
        keys = _converted(array.keys, getattr(wanted, "key_type", pa.null()), path, convert)
        items = _converted(array.items, getattr(wanted, "item_type", pa.null()), path, convert)
        offsets = pa.array(array.offsets.to_numpy())  # Arrow takes no mask with a slice.
        return pa.MapArray.from_arrays(offsets, keys, items, mask=nulls)
    if isinstance(array, pa.ListArray | pa.FixedSizeListArray):
        items = _converted(array.flatten(), getattr(wanted, "value_type", pa.null()), path, convert)
        return relisted(array, items)
    return convert(array, wanted, path)


def _type_at(kind: Any, path: str) -> pa.DataType:
    """A column's name may be a dotted path."""
    for name in path.split("."):
        is_there = pa.types.is_struct(kind) and kind.get_field_index(name) >= 0
        kind = kind.field(name).type if is_there else pa.null()
    return kind
