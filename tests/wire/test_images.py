import numpy as np
import pytest

from tests.images import Image, noise, saved
from typedrecord._wire.images import decode_image, encode_image


@pytest.mark.parametrize(
    "array",
    [
        noise((5, 7, *depth), dtype)
        for depth in [(), (1,), (2,), (3,), (4,)]
        for dtype in (np.uint8, np.uint16)
    ],
)
def test_png_is_lossless_for_us_and_for_tensorflow(tf, array):
    png = encode_image(array, "png")
    decoded = decode_image(png)
    np.testing.assert_array_equal(decoded, array.squeeze(), strict=True)
    assert decoded.flags.writeable
    np.testing.assert_array_equal(tf.io.decode_png(png, dtype=array.dtype), np.atleast_3d(array))


def test_jpeg_is_close():
    ramp = np.tile(np.arange(0, 256, 4, dtype=np.uint8)[:, None], (16, 1, 3))
    jpeg = encode_image(ramp, "jpeg")
    assert jpeg.startswith(b"\xff\xd8")
    np.testing.assert_allclose(decode_image(jpeg).astype(int), ramp, atol=2)


def test_palettes_and_single_bits_are_expanded():
    image = Image.new("P", (1, 1), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    assert decode_image(saved(image, "png")).tolist() == [[[10, 20, 30]]]
    assert decode_image(saved(image, "png", transparency=1)).tolist() == [[[10, 20, 30, 0]]]
    assert decode_image(saved(Image.new("1", (1, 1), 1), "png")).tolist() == [[255]]


@pytest.mark.parametrize(
    ("array", "format", "cause"),
    [
        (noise((4,)), "png", "shape"),
        (noise((4, 4, 5)), "png", "shape"),
        (noise((0, 4)), "png", "shape"),
        (np.zeros((4, 4)), "png", "float64"),
        (noise((4, 4), np.uint16), "jpeg", "uint16"),
        (noise((4, 4, 4)), "jpeg", "no alpha"),
        (noise((1, 65_501)), "jpeg", "at most 65,500"),
        (noise((4, 4)), "gif", "'gif'"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(array, format, cause):
    with pytest.raises(ValueError, match=cause):
        encode_image(array, format)


def test_other_formats_and_cut_images_are_refused():
    with pytest.raises(ValueError, match="not a PNG, JPEG, WebP, BMP or GIF"):
        decode_image(saved(Image.new("L", (1, 1)), "tiff"))
    with pytest.raises(ValueError, match="cannot be decoded"):
        decode_image(encode_image(noise((32, 32)), "png")[:200])
