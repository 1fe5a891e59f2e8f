"""A column's stored values as tensors of its declared dtype and shape, and the tests of them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from typedrecord._batches.checks import Checks
from typedrecord._errors import SchemaError
from typedrecord._faults import brief
from typedrecord._schema import nodes
from typedrecord._schema.tree import Column
from typedrecord._types.elements import Element
from typedrecord._types.encodings import ImageFile, RawBytes, TensorBytes, Values, Zlib
from typedrecord._wire.images import png_chunk

Test = tuple[Any, str]  # A bool for each value, and what is wrong where it is false.
Require = Callable[[Any, Any, str], Any]  # `checked`, with a field's name put before the cause.

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
# Where a PNG's header gives the bits in a sample, and the kind of its pixels.
_PNG_BITS, _PNG_COLOUR_TYPE = 24, 25
_PNG_HEADER_END = 33
_PILLOW_GREY_WEIGHTS = (19595, 38470, 7471)  # In parts of 2**16.


def checked(tensors: Any, fine: Any, *message: Any) -> Any:
    """A tensor or a tuple of them, once it is asserted that all of `fine` is true.

    Every check goes through here: a Session runs only those that its results depend on, and an op
    that uses the tensor might otherwise fail first, unnamed.
    """
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fine), list(message))]):
        return tf.nest.map_structure(tf.identity, tensors)


def is_among(values: Any, wanted: Sequence[Any]) -> Any:
    return tf.reduce_any(tf.equal(values[..., tf.newaxis], tf.constant(wanted, values.dtype)), -1)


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
) -> Any:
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
    declared = column.shape_for(sizes, outer.__getitem__, kept, _maximum)
    axes = [tf.zeros_like(sizes) + lengths for lengths in declared]
    wanted = tf.stack(axes, axis=1) if axes else tf.zeros([tf.size(sizes), 0], tf.int64)
    fits = tf.equal(tf.reduce_prod(wanted, axis=1), sizes) & tf.reduce_all(wanted >= 0, axis=1)
    if shapes is not None:
        fits &= tf.reduce_all(tf.equal(shapes, wanted), axis=1)
    return require((flat, wanted), fits, f"the values do not fill the shape {node.dims}")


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
            array = _image(node, encoded[index], require)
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


def _image(node: nodes.Tensor, data: Any, require: Require) -> Any:
    """An image file as the pixels that a Reader gives."""

    def holds(start: int, text: bytes) -> Any:
        found = tf.strings.substr(data, tf.minimum(start, tf.strings.length(data)), len(text))
        return tf.equal(found, text)

    is_png = holds(0, b"\x89PNG")
    is_deep = is_png & holds(_PNG_BITS, b"\x10")
    # TensorFlow would rescale a PNG of another depth.
    has_depth = tf.equal(is_deep, node.dtype == "uint16")
    data = require(data, has_depth, f"the image is not of {node.dtype}")
    if node.dtype == "float32":
        is_rgba = is_png & holds(_PNG_COLOUR_TYPE, b"\x06")
        data = require(data, is_rgba, "a float32 image is a PNG with four channels")
        depth = tf.bitcast(tf.io.decode_png(data, 4), tf.float32)
        return depth if len(node.shape) == 2 else depth[:, :, tf.newaxis]
    channels = node.shape[2] if len(node.shape) == 3 else 1
    asked = channels if channels in (1, 3) else 0
    if len(node.shape) == 2:
        has_palette = is_png & holds(_PNG_COLOUR_TYPE, b"\x03")
        data = tf.cond(has_palette, partial(_with_grey_palette, data), partial(tf.identity, data))
    from_png = partial(tf.io.decode_png, data, asked, node.dtype)
    if channels == 4:  # Asked for alpha, TensorFlow gives an opaque pixel of under 8 bits 1 or 3.
        with_alpha = partial(tf.io.decode_png, data, 4, node.dtype)
        from_png = partial(tf.cond, is_deep | holds(_PNG_BITS, b"\x08"), with_alpha, from_png)
    if node.dtype == "uint16":
        pixels = from_png()
    else:  # The JPEG method is Pillow's.
        from_jpeg = partial(tf.io.decode_jpeg, data, asked, dct_method="INTEGER_ACCURATE")
        decoders = [(is_png, from_png), (holds(0, b"\xff\xd8"), from_jpeg)]
        pixels = tf.case(decoders, partial(tf.io.decode_image, data, expand_animations=False))
    pixels = pixels if channels is None else _with_channels(pixels, channels)
    return pixels if len(node.shape) == 3 else pixels[:, :, 0]


def _with_grey_palette(png: Any) -> Any:
    """TensorFlow cannot give a palette's indices, so each colour becomes the grey of its index."""
    end = tf.strings.length(png)

    def is_before_pixels(start: Any) -> Any:
        name = tf.strings.substr(png, tf.minimum(start + 4, end), 4)
        return (start + 8 <= end) & tf.not_equal(name, b"IDAT")

    def next_chunk(start: Any) -> list[Any]:
        size = tf.io.decode_raw(tf.strings.substr(png, start, 4), tf.int32, little_endian=False)
        return [start + tf.minimum(12 + tf.clip_by_value(size[0], 0, end), end - start)]

    (pixels,) = tf.while_loop(is_before_pixels, next_chunk, [tf.minimum(_PNG_HEADER_END, end)])
    greys = png_chunk(b"PLTE", bytes(level for level in range(256) for _ in "rgb"))
    header = tf.strings.substr(png, 0, _PNG_HEADER_END)
    return tf.strings.join([header, greys, tf.strings.substr(png, pixels, -1)])


def _with_channels(pixels: Any, channels: int) -> Any:
    """The conversions that TensorFlow's decoders refuse, as Pillow makes them."""
    found = tf.shape(pixels)[2]

    def convert() -> Any:
        wide = tf.cast(pixels, tf.int64)
        colour = tf.gather(wide, tf.where(found < 3, [0, 0, 0], [0, 1, 2]), axis=2)
        if channels < 3:
            weighted = tf.reduce_sum(colour * _PILLOW_GREY_WEIGHTS, axis=2, keepdims=True)
            colour = (weighted + (1 << 15)) // (1 << 16)
        alpha = tf.where(tf.equal(found % 2, 0), wide[:, :, -1:], pixels.dtype.max)
        both = tf.concat([colour, alpha], axis=2) if channels % 2 == 0 else colour
        return tf.cast(both, pixels.dtype)

    return tf.cond(tf.equal(found, channels), lambda: pixels, convert)


def scalar_tests(element: Element, values: Any, checks: Checks) -> Iterator[Test]:
    """Test that the values are of the element's type at all, and then that they pass the checks."""
    if element.text:
        yield tf.equal(tf.strings.unicode_transcode(values, "UTF-8", "UTF-8"), values), "not UTF-8"
    if element.pattern:
        yield tf.strings.regex_full_match(values, element.pattern), f"not {element.example}"
    if np.dtype(element.dtype).kind in "mM" and element.span:
        yield (values >= element.span[0]) & (values <= element.span[1]), "out of range"
    if checks.choices:
        yield is_among(values, checks.choices), f"not one of {brief(list(checks.choices))}"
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
