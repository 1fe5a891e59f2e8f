import io
import wave

import numpy as np
import pytest

from typedrecord import EncodeError
from typedrecord._wire.images import decode_image

Image = pytest.importorskip("PIL.Image")


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def shown(reader):
    return [decode_image(item.value).tolist() for item in reader.images()]


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_every_form_of_an_array_gives_the_same_image(writer, written, depth):
    image = pixels(5, 7, depth)
    first = image.transpose(2, 0, 1)
    forms = [image, first, image / 255, (first / 255).astype("f2"), image.tolist(), image.squeeze()]
    forms.append(Image.fromarray(image.squeeze()))
    for form in forms:
        writer.write_image("i", form, step=0)
    assert shown(written()) == [image.squeeze().tolist()] * len(forms)
    stored = list(written())[1].summary.value[0].image
    assert (stored.height, stored.width, stored.colorspace) == (5, 7, depth)


def test_an_ambiguous_shape_follows_its_library_unless_told(writer, written):
    torch = pytest.importorskip("torch")
    image = pixels(3, 4, 3)
    tensor = torch.tensor(image / 255, requires_grad=True)
    writer.write_image("i", image, step=0)
    writer.write_image("i", tensor, step=0, channels="last")
    writer.write_image("i", image, step=0, channels="first")
    writer.write_image("i", tensor, step=0)
    writer.write_images("i", tensor[None], step=0)
    assert shown(written()) == [image.tolist()] * 2 + [image.transpose(1, 2, 0).tolist()] * 3


@pytest.mark.parametrize("mode", ["P", "CMYK", "HSV", "YCbCr"])
def test_pillow_images_are_shown_in_their_colours(writer, written, mode):
    writer.write_image("i", Image.new("RGB", (1, 1), "red").convert(mode), step=0)
    np.testing.assert_allclose(shown(written()), [[[[255, 0, 0]]]], atol=1)


def test_a_mask_and_a_rounding_overshoot_are_black_and_white(writer, written):
    writer.write_images("i", [[[False, True]], [[-1e-7, 1.0000001]]], step=0)
    assert shown(written()) == [[[0, 255]]] * 2


@pytest.mark.parametrize("format", ["png", "jpeg", "gif"])
def test_encoded_images_are_stored_as_they_are(writer, written, format):
    file = io.BytesIO()
    Image.fromarray(pixels(5, 7, 3)).save(file, format)
    writer.write_image("i", file.getvalue(), step=0)
    stored = list(written())[1].summary.value[0].image
    assert (stored.height, stored.width, stored.encoded_image_string) == (5, 7, file.getvalue())


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.full((5, 5), 255.0), "from 0 to 1, not 255 to 255"),
        (np.full((5, 5), -0.5), "from 0 to 1"),
        (np.full((5, 5), np.nan), "NaN"),
        (np.full((5, 5), 256), "256 does not fit"),
        (pixels(5, 5, 5), "shape"),
        (pixels(2, 5, 5, 3), "shape"),
        (pixels(0, 5), "shape"),
        (b"<svg/>", "not a PNG, JPEG or GIF"),
        ("cat.png", "numbers"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(writer, written, image, cause):
    with pytest.raises(EncodeError, match=cause):
        writer.write_image("i", image, step=0)
    with pytest.raises(EncodeError, match=cause):
        writer.write_images("i", [pixels(5, 5), image], step=0)
    assert shown(written()) == []


def heard(item):
    with wave.open(io.BytesIO(item.value)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
        return sound.getframerate(), samples.reshape(-1, sound.getnchannels()).tolist()


def test_audio_is_16_bit_wav_with_the_shorter_axis_as_channels(writer, written):
    stereo = np.array([[-1, 1], [0, 0.25], [1, 0]])
    levels = [[-32767, 32767], [0, 8192], [32767, 0]]
    for samples in (stereo, stereo.T, np.array(levels, ">i2")):
        writer.write_audio("a", samples, sample_rate=8000, step=0)
    writer.write_audio("a", stereo[:1], sample_rate=8000, step=0, channels="last")
    writer.write_audio("a", [0.0, 1.0], sample_rate=44100.0, step=0)
    assert [heard(item) for item in written().audio()] == [
        *[(8000, levels)] * 3,
        (8000, levels[:1]),
        (44100, [[0], [32767]]),
    ]


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        ([1.5], {}, "from -1 to 1"),
        ([1, 2], {}, "or int16"),
        (np.zeros((1, 9, 1)), {}, "shape"),
        (np.zeros((40, 40)), {}, "channels"),
        ([0.0], {"channels": "CHW"}, "'first', 'last'"),
        *(([0.0], {"sample_rate": rate}, "sample_rate") for rate in (0, 0.5, np.inf, np.nan, "1")),
    ],
)
def test_bad_audio_is_refused_with_its_cause(writer, samples, options, cause):
    with pytest.raises(EncodeError, match=cause):
        writer.write_audio("a", samples, step=0, **{"sample_rate": 8000, **options})
