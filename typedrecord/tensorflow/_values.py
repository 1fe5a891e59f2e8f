"""A column's stored values as tensors of its declared dtype and shape, and the tests of them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from typedrecord._batches.plan import Checks
from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements import Element
from typedrecord._types.encodings.buffers import RawBytes, TensorBytes, Values, Zlib
from typedrecord._types.encodings.images import ImageFile
from typedrecord.tensorflow._images import decode_image
from typedrecord.tensorflow._rows import Require

Test = tuple[Any, str]  # A bool for each value, and what is wrong where it is false.

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


def scalars(element: Element, values: Any, require: Require) -> Any:
    if not element.overrides("from_wire"):
        return values
    if not element.is_cast:
        raise SchemaError(f"TensorFlow has no operation that decodes {element.name!r}")
    if not (width := element.width):
        return _cast(values, tf.as_dtype(element.dtype), require)
    values = require(values, tf.equal(tf.strings.length(values), width), f"it is not {width} bytes")
    return _from_buffers(values, tf.as_dtype(element.dtype), require)


def arrays(
    column: Column, values: Any, sizes: Any, stored: Any, outer: dict[str, Any], require: Require
) -> tuple[Any, Any]:
    """All the values, and one row of dimensions for each array.

    `stored` has the shapes, if they are stored. `outer` has, by the path of each field that sizes
    an axis, its value for each array.
    """
    node, dims = column.leaf, column.shape
    assert isinstance(node, nodes.Tensor)
    encoding, dtype = type(node.stored_as), tf.as_dtype(node.dtype)
    if encoding in (TensorBytes, ImageFile):  # Each value holds its own shape.
        flat, shapes = _decode_each(node, values, require)
        sizes = tf.reduce_prod(shapes, axis=1)
    else:
        if encoding is Values:
            flat = _cast(values, dtype, require)
        elif encoding in (RawBytes, Zlib):
            values = tf.io.decode_compressed(values, "ZLIB") if encoding is Zlib else values
            lengths = tf.cast(tf.strings.length(values), tf.int64)
            whole, sizes = tf.equal(lengths % dtype.size, 0), lengths // dtype.size
            values = require(values, whole, f"it is not whole {dtype.name} values")
            flat = _from_buffers(values, dtype, require)
        else:
            raise SchemaError(f"TensorFlow has no operation that decodes {node.encoding!r}")
        shapes = tf.reshape(stored, [tf.size(sizes), len(dims)]) if node.stores_shape else None
    kept = None if shapes is None else [shapes[:, axis] for axis in range(len(dims))]
    axes = [
        tf.zeros_like(sizes) + n for n in column.shape_for(sizes, outer.__getitem__, kept, _maximum)
    ]
    wanted = tf.stack(axes, axis=1) if axes else tf.zeros([tf.size(sizes), 0], tf.int64)
    fits = tf.equal(tf.reduce_prod(wanted, axis=1), sizes) & tf.reduce_all(wanted >= 0, axis=1)
    if shapes is not None:
        fits &= tf.reduce_all(tf.equal(shapes, wanted), axis=1)
    cause = f"the values do not fill the shape {node.dims}"
    both: tuple[Any, Any] = require((flat, wanted), fits, cause)
    return both


def _maximum(lengths: Any, least: int) -> Any:
    return tf.maximum(tf.cast(lengths, tf.int64), least)


def _cast(values: Any, dtype: Any, require: Require) -> Any:
    if values.dtype == dtype:
        return values
    if dtype == tf.uint64:
        return tf.bitcast(values, dtype)
    cast = tf.cast(values, dtype)
    back = tf.cast(cast, values.dtype)
    if dtype.is_floating:
        back, values = tf.math.is_inf(back), tf.math.is_inf(values)
    return require(cast, tf.equal(back, values), f"a value does not fit in {dtype.name}")


def _from_buffers(buffers: Any, dtype: Any, require: Require) -> Any:
    joined = tf.strings.reduce_join(buffers)
    if dtype == tf.bool:
        return _cast(tf.io.decode_raw(joined, tf.uint8), dtype, require)
    # decode_raw lacks the wide unsigned types.
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    values = tf.io.decode_raw(joined, signed or dtype)
    return tf.bitcast(values, dtype) if signed else values


def _decode_each(node: nodes.Tensor, encoded: Any, require: Require) -> tuple[Any, Any]:
    rank, count = len(node.shape), tf.size(encoded)

    def step(index: Any, flats: Any, shapes: Any) -> tuple[Any, Any, Any]:
        if isinstance(node.stored_as, ImageFile):
            array = decode_image(node, encoded[index], require)
        else:
            array = tf.io.parse_tensor(encoded[index], node.dtype)
        shape = tf.shape(array, tf.int64)
        shape = require(shape, tf.equal(tf.size(shape), rank), f"expected shape {node.shape}")
        flat, shape = tf.reshape(array, [-1]), tf.reshape(shape, [rank])
        return index + 1, flats.write(index + 1, flat), shapes.write(index + 1, shape)

    def collector(item: Any) -> Any:
        # It starts with an empty item, since joining none is an error.
        items = tf.TensorArray(item, count + 1, infer_shape=False, element_shape=[None])
        return items.write(0, tf.zeros([0], item))

    start = (tf.constant(0), collector(tf.as_dtype(node.dtype)), collector(tf.int64))
    _, flats, shapes = tf.while_loop(lambda index, *_: index < count, step, start)
    return flats.concat(), tf.reshape(shapes.concat(), [count, rank])


def scalar_tests(element: Element, values: Any, checks: Checks) -> Iterator[Test]:
    """Test that the values are of the element's type at all, and then that they pass the checks."""
    if element.text:
        yield tf.equal(tf.strings.unicode_transcode(values, "UTF-8", "UTF-8"), values), "not UTF-8"
    if element.pattern:
        yield tf.strings.regex_full_match(values, element.pattern), f"not {element.example}"
    if np.dtype(element.dtype).kind in "mM" and element.span:
        yield (values >= element.span[0]) & (values <= element.span[1]), "out of range"
    if checks.choices:
        matches = tf.equal(values[..., tf.newaxis], tf.constant(checks.choices, values.dtype))
        yield tf.reduce_any(matches, axis=-1), f"not one of {brief(list(checks.choices))}"
    if checks.limits and values.dtype == tf.string:
        unit = "UTF8_CHAR" if element.text else "BYTE"
        yield from length_tests(tf.strings.length(values, unit=unit), checks)
    if checks.limits.get("allow_inf_nan") is False:
        yield tf.math.is_finite(values), "not finite"
    for name, sign in _SIGNS.items():
        if (bound := checks.limits.get(name)) is not None:
            yield _compared(element, values, name, bound), f"not {sign} {element.load_bound(bound)}"


def _compared(element: Element, values: Any, name: str, bound: Any) -> Any:
    if values.dtype == tf.float32 and not element.exact:
        # The value is rounded, and rounding can take a valid one onto the rounded bound.
        with np.errstate(over="ignore"):
            return getattr(operator, f"{name[0]}e")(values, np.float32(bound))
    dtype, compare = values.dtype, getattr(operator, name)
    if dtype.is_integer and isinstance(bound, int) and dtype.min <= bound <= dtype.max:
        return compare(values, tf.constant(bound, dtype))
    return compare(tf.cast(values, tf.float64), np.float64(bound))


def length_tests(lengths: Any, checks: Checks) -> Iterator[Test]:
    if (low := checks.limits.get("min_length")) is not None:
        yield tf.cast(lengths, tf.int64) >= low, f"shorter than {low}"
    if (high := checks.limits.get("max_length")) is not None:
        yield tf.cast(lengths, tf.int64) <= high, f"longer than {high}"


def are_distinct(values: Any, lengths: Any) -> Any:
    """Whether no list, of those that have these lengths, holds a value twice."""
    values = tf.cast(values, tf.int64) if values.dtype in (tf.bool, tf.uint64) else values
    count = tf.size(values, tf.int64)
    lists = tf.repeat(tf.range(tf.size(lengths, tf.int64)), lengths)
    pairs = lists * count + tf.unique(values, tf.int64).idx
    return tf.equal(tf.size(tf.unique(pairs).y, tf.int64), count)
