"""An image file to a tensor with the pixels that a Reader gives."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from typedrecord._schema import nodes
from typedrecord._wire.images.pixels import png_chunk
from typedrecord.tensorflow._rows import Require

# Where a PNG's header gives the bits in a sample, and the kind of its pixels.
_PNG_BITS, _PNG_COLOUR_TYPE = 24, 25
_PNG_HEADER_END = 33
_PILLOW_GREY_WEIGHTS = (19595, 38470, 7471)  # In parts of 2**16.


def decode_image(node: nodes.Tensor, data: Any, require: Require) -> Any:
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
    checked = data
    if len(node.shape) == 2:
        has_palette = is_png & holds(_PNG_COLOUR_TYPE, b"\x03")
        checked = tf.cond(has_palette, lambda: _with_grey_palette(data), lambda: data)

    def from_png() -> Any:
        # Asked for alpha, TensorFlow gives an opaque pixel of under 8 bits an alpha of 1 or 3.
        takes_alpha = channels == 4 and (is_deep | holds(_PNG_BITS, b"\x08"))
        return tf.cond(
            tf.convert_to_tensor(takes_alpha),
            lambda: tf.io.decode_png(checked, 4, node.dtype),
            lambda: tf.io.decode_png(checked, asked, node.dtype),
        )

    def from_jpeg() -> Any:
        return tf.io.decode_jpeg(checked, asked, dct_method="INTEGER_ACCURATE")  # As Pillow does.

    def from_other() -> Any:
        return tf.io.decode_image(checked, expand_animations=False)

    if node.dtype == "uint16":
        pixels = from_png()
    else:
        pixels = tf.case([(is_png, from_png), (holds(0, b"\xff\xd8"), from_jpeg)], from_other)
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
