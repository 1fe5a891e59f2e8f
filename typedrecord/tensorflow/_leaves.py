"""A column's stored values to tensors of its declared dtype and shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from typedrecord._errors import SchemaError
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements import ELEMENTS
from typedrecord.tensorflow._images import decode_image
from typedrecord.tensorflow._rows import after

# Takes a tensor of bools and a cause, and returns an op that fails unless all are true.
Require = Callable[[Any, str], Any]


def dtype_of(column: Column) -> Any:
    kind = np.dtype(column.dtype).kind
    return (
        tf.string if kind == "O" else tf.int64 if kind in "mM" else tf.as_dtype(column.tensor_dtype)
    )


def scalars(column: Column, values: Any, require: Require) -> Any:
    if ELEMENTS[column.element].overrides("from_wire"):
        values = _entry(_FROM_WIRE, column.element)(values, dtype_of(column), require)
    return tf.reshape(values, [-1, *column.shape]) if column.shape else values


def arrays(
    column: Column,
    values: Any,
    sizes: Any,
    stored_shapes: Any,
    named: dict[int, Any],
    require: Require,
) -> tuple[Any, Any]:
    """All the values, and one row of dimensions for each array.

    `named` has, for each axis that another field sizes, that field's value for each array.
    """
    node, dtype, dims = column.leaf, dtype_of(column), column.shape
    assert isinstance(node, nodes.Tensor)
    decode = _entry(_DECODERS, node.encoding)
    if node.stored_as.holds_shape:
        flat, shapes = _decode_each(node, decode, values, require)
    else:
        flat, sizes = decode(values, sizes, dtype, require)
        if node.stores_shape:
            shapes = tf.reshape(stored_shapes, [tf.size(sizes), len(dims)])
        else:
            known = [named.get(axis, dim) for axis, dim in enumerate(dims)]
            others = math.prod(dim for dim in known if dim is not None)
            rest = sizes // tf.maximum(tf.cast(others, tf.int64), 1)
            axes = [rest if dim is None else tf.zeros_like(sizes) + dim for dim in known]
            shapes = tf.stack(axes, axis=1) if axes else tf.zeros([tf.size(sizes), 0], tf.int64)
        fills = tf.equal(tf.reduce_prod(shapes, axis=1), sizes) & tf.reduce_all(shapes >= 0, axis=1)
        shapes = after([require(fills, "the values do not fill the shape")], shapes)
    as_declared = tf.equal(shapes, _known(dims)) | tf.equal(_known(dims), 0)
    checks = [require(as_declared, f"expected shape {dims}")]
    for axis, path in column.named:
        checks.append(require(tf.equal(shapes[:, axis], named[axis]), f"it disagrees with {path}"))
    return after(checks, flat), after(checks, shapes)


def nested(dims: nodes.Shape, flat: Any, shapes: Any) -> Any:
    """A dense tensor, inside one ragged axis for each axis up to the last that varies."""
    depth = max((axis + 1 for axis, dim in enumerate(dims) if dim is None), default=0)
    result = tf.reshape(flat, [-1, *dims[depth:]])
    for axis in reversed(range(depth)):
        rows = tf.repeat(shapes[:, axis], tf.reduce_prod(shapes[:, :axis], axis=1))
        result = tf.RaggedTensor.from_row_lengths(result, rows, validate=False)
    return result


def _known(dims: nodes.Shape) -> Any:
    return tf.constant([dim or 0 for dim in dims], tf.int64)


def _cast(values: Any, dtype: Any, require: Require) -> Any:
    if values.dtype == dtype:
        return values
    if dtype == tf.uint64:
        return tf.bitcast(values, dtype)
    cast = tf.cast(values, dtype)
    back = tf.cast(cast, values.dtype)
    if dtype.is_floating:
        back, values = tf.math.is_inf(back), tf.math.is_inf(values)
    return after([require(tf.equal(back, values), f"a value does not fit in {dtype.name}")], cast)


def _from_buffers(buffers: Any, dtype: Any, require: Require) -> Any:
    joined = tf.strings.reduce_join(buffers)
    if dtype == tf.bool:
        return _cast(tf.io.decode_raw(joined, tf.uint8), dtype, require)
    # decode_raw lacks the wide unsigned types.
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    values = tf.io.decode_raw(joined, signed or dtype)
    return tf.bitcast(values, dtype) if signed else values


def _decode_each(
    node: nodes.Tensor, decode_one: Any, encoded: Any, require: Require
) -> tuple[Any, Any]:
    rank, dtype = len(node.shape), tf.as_dtype(node.dtype)

    def decode(data: Any) -> tuple[Any, Any]:
        array = decode_one(node, data, require)
        shape = tf.shape(array, tf.int64)
        check = require(tf.equal(tf.size(shape), rank), f"expected shape {node.shape}")
        return tf.reshape(array, [-1]), tf.reshape(after([check], shape), [rank])

    def step(index: Any, flats: Any, shapes: Any) -> tuple[Any, Any, Any]:
        flat, shape = decode(encoded[index])
        return index + 1, flats.write(index + 1, flat), shapes.write(index + 1, shape)

    def collector(item: Any) -> Any:
        # It starts with an empty item, since joining none is an error.
        items = tf.TensorArray(item, count + 1, infer_shape=False, element_shape=[None])
        return items.write(0, tf.zeros([0], item))

    count = tf.size(encoded)
    start = (tf.constant(0), collector(dtype), collector(tf.int64))
    _, flats, shapes = tf.while_loop(lambda index, *_: index < count, step, start)
    return flats.concat(), tf.reshape(shapes.concat(), [count, rank])


def _float64(values: Any, dtype: Any, require: Require) -> Any:
    check = require(tf.equal(tf.strings.length(values), 8), "a Float64 is 8 bytes")
    return _from_buffers(after([check], values), dtype, require)


def _numbers(values: Any, sizes: Any, dtype: Any, require: Require) -> tuple[Any, Any]:
    return _cast(values, dtype, require), sizes


def _raw(values: Any, sizes: Any, dtype: Any, require: Require) -> tuple[Any, Any]:
    lengths = tf.cast(tf.strings.length(values), tf.int64)
    whole = tf.equal(lengths % dtype.size, 0)
    values = after([require(whole, f"it is not whole {dtype.name} values")], values)
    return _from_buffers(values, dtype, require), lengths // dtype.size


def _zlib(values: Any, sizes: Any, dtype: Any, require: Require) -> tuple[Any, Any]:
    return _raw(tf.io.decode_compressed(values, "ZLIB"), sizes, dtype, require)


def _tensor(node: nodes.Tensor, data: Any, require: Require) -> Any:
    return tf.io.parse_tensor(data, node.dtype)


# For each element whose wire value is not its plain value, and for each encoding. An encoding that
# holds its shape is decoded an array at a time, and any other a column at a time.
_FROM_WIRE = {"bool": _cast, "uint64": _cast, "float64": _float64}
_DECODERS = {
    "values": _numbers,
    "raw": _raw,
    "zlib": _zlib,
    "tensor": _tensor,
    "png": decode_image,
    "jpeg": decode_image,
}


def _entry(table: Mapping[str, Any], name: str) -> Any:
    if name not in table:
        raise SchemaError(f"TensorFlow has no operation that decodes {name!r}")
    return table[name]
