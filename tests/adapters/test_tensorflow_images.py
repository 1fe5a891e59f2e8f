import io
from typing import Annotated

import numpy as np
import pytest
from PIL import Image
from pydantic import create_model

import typedrecord as tr
from tests.images import SAMPLES, noise

tf = pytest.importorskip("tensorflow")

from typedrecord.tensorflow import parser  # noqa: E402

pytestmark = pytest.mark.slow


def image_model(dtype, *dims):
    return create_model("Model", x=(Annotated[tr.Array[dtype], tr.Shape(*dims), tr.Image()], ...))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_parser_converts_channels_as_a_reader_does(channels):
    model = image_model(np.uint8, 12, 17, channels)
    parse = tf.function(parser(model), input_signature=[tf.TensorSpec([], tf.string)])
    # TensorFlow's own decoders refuse or misread these.
    beyond = {"bmp 1", "bmp P", "jpeg CMYK", "gif P with a clear colour"}
    for name in sorted(SAMPLES.keys() - beyond):
        payload = tr.codec_for(dict).pack({"x": SAMPLES[name]})
        np.testing.assert_array_equal(
            parse(payload)["x"], tr.codec_for(model).unpack(payload).x, name
        )


@pytest.mark.parametrize(
    "array",
    [noise((3, 5, 3), np.uint16), *(noise(s).astype("f4") / 7 for s in [(3, 5), (3, 5, 1)])],
)
def test_deep_colour_and_float32_images_keep_their_values(array):
    model = image_model(array.dtype.type, *array.shape)
    found = parser(model)(tr.codec_for(model).pack(model(x=array)))["x"]
    np.testing.assert_array_equal(found.numpy(), array, strict=True)


def test_a_mask_with_a_palette_gives_its_indices():
    parse = tf.function(parser(image_model(np.uint8, 12, 17)))
    for name in ("png P", "png P with alpha", "png P of 2 bits"):
        found = parse(tf.constant(tr.codec_for(dict).pack({"x": SAMPLES[name]})))["x"]
        np.testing.assert_array_equal(found, np.array(Image.open(io.BytesIO(SAMPLES[name]))), name)
    with pytest.raises(tf.errors.InvalidArgumentError):
        parse(tf.constant(tr.codec_for(dict).pack({"x": SAMPLES["png P"][:60]})))
