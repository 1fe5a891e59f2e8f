"""Every mode of every format, held against `tf.io.decode_image`."""

import contextlib
import io
import zlib

import numpy as np
import pytest

from tests.images import SAMPLES, Image, noise, saved
from typedrecord._wire.images import decode_image, png_chunk, read_header

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# TensorFlow takes a BMP's palette indices for grey, and gives an image of under 8 bits an alpha of
# 1 or 3. Neither is the picture in the file.
TENSORFLOW_IS_WRONG = {"bmp P": (None, 3, 4), "png 1": (4,), "png P of 2 bits": (4,)}


def as_tensorflow_decodes(tf, data, channels, dtype=np.uint8):
    """None where it refuses."""
    with contextlib.suppress(tf.errors.InvalidArgumentError, ValueError):
        if data.startswith(b"\xff\xd8"):
            return tf.io.decode_jpeg(data, channels or 0, dct_method="INTEGER_ACCURATE").numpy()
        return tf.io.decode_image(data, channels, dtype, expand_animations=False).numpy()
    return None


def as_pillow_converts(data, channels):
    picture = Image.open(io.BytesIO(data))
    if channels in (1, 3):
        picture.info.pop("transparency", None)
    return np.atleast_3d(picture.convert(MODES[channels]))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_channels_are_converted_as_tensorflow_does_or_else_as_pillow_does(tf, name):
    data, compared = SAMPLES[name], 0
    header = read_header(data)
    for channels in (None, 1, 2, 3, 4):
        expected = as_tensorflow_decodes(tf, data, channels)
        if expected is None or channels in TENSORFLOW_IS_WRONG.get(name, ()):
            expected = as_pillow_converts(data, channels or header.channels)
        else:
            compared += 1
        pixels = decode_image(data, header, channels)
        np.testing.assert_array_equal(np.atleast_3d(pixels), expected, str(channels), strict=True)
        assert pixels.flags.writeable
        if channels is None:
            assert (header.height, header.width, header.channels) == expected.shape
    assert compared or name in ("bmp 1", "bmp P")


@pytest.mark.parametrize("stored", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [None, 1, 3, 4])
def test_a_16_bit_png_keeps_every_bit(tf, stored, channels):
    data = tf.io.encode_png(noise((9, 7, stored), np.uint16)).numpy()
    pixels = np.atleast_3d(decode_image(data, None, channels))
    expected = as_tensorflow_decodes(tf, data, channels, np.uint16)
    np.testing.assert_array_equal(pixels, expected, strict=True)


def test_exif_orientation_is_left_alone(tf):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = saved(Image.fromarray(noise((4, 10, 3))), "jpeg", exif=exif)
    assert decode_image(data).shape == as_tensorflow_decodes(tf, data, 3).shape == (4, 10, 3)


@pytest.mark.parametrize("format", ["gif", "webp"])
def test_an_animation_is_refused(format):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    with pytest.raises(ValueError, match="animation"):
        decode_image(saved(first, format, save_all=True, append_images=[second]))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_refused_or_has_the_shape_in_its_header(name):
    data, random = SAMPLES[name], np.random.default_rng(0)
    for size in range(0, len(data), len(data) // 20):
        with contextlib.suppress(ValueError):
            assert np.array_equal(decode_image(data[:size]), decode_image(data))
    for position in random.integers(0, min(len(data), 200), 20):
        damaged = data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        with contextlib.suppress(ValueError):
            header = read_header(damaged)
            if header.height * header.width < 1 << 16:
                assert np.atleast_3d(decode_image(damaged)).shape == header[1:4]


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
def test_long_or_damaged_metadata_does_not_stop_a_png(place):
    png, long = SAMPLES["png RGB"], b"name\0\0" + zlib.compress(bytes(2_000_000))
    damaged = png_chunk(b"tEXt", b"name\0text").replace(b"text", b"next")
    for chunk in (png_chunk(b"zTXt", long), png_chunk(b"iCCP", long), damaged):
        pixels = decode_image(png[:place] + chunk + png[place:])
        np.testing.assert_array_equal(pixels, as_pillow_converts(png, 3))
