"""simplejpeg declines, or it gives Pillow's pixels."""

import io
import itertools
import random
from typing import Annotated

import numpy as np
import pytest
from PIL import Image

import typedrecord as tr
from tests.payloads import model_of, payload_of, strings
from tests.records.columns import batches_of
from typedrecord._wire import images as decoders
from typedrecord._wire.images import decode_image


def picture(size, mode="RGB", format="jpeg", **options):
    pixels = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.fixture
def was_taken(monkeypatch):
    """A function that holds the two decoders to one outcome, and says if simplejpeg gave it."""
    answers, quick = [], decoders._quick_jpeg

    def watched(*arguments):
        found = quick(*arguments)
        answers.append(found is not None)
        return found

    def outcome(data, channels, decoder):
        monkeypatch.setattr(decoders, "_quick_jpeg", decoder)
        try:
            pixels = decode_image(data, None, channels)
        except ValueError as error:
            return str(error).split(" at 0x")[0]
        return pixels.shape, pixels.tobytes()

    def compare(data, channels):
        answers.clear()
        assert outcome(data, channels, watched) == outcome(data, channels, lambda *_: None)
        return answers == [True]

    return compare


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (7, 9), (16, 16), (17, 33), (100, 61)])
def test_sound_files_of_every_kind_give_pillows_pixels(was_taken, size):
    kinds = [{"subsampling": n} for n in range(3)] + [{"keep_rgb": True}, {"mode": "L"}]
    for kind, progressive, quality, channels in itertools.product(kinds, [0, 1], [5, 100], [1, 3]):
        assert was_taken(picture(size, progressive=progressive, quality=quality, **kind), channels)
    assert not was_taken(picture(size, "CMYK"), 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damaged_files_give_pillows_pixels_or_pillows_error(was_taken, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    chance, taken = random.Random(0), 0
    for progressive in [0, 1] * 400:
        data = bytearray(picture((24, 24), progressive=progressive))
        data[chance.randrange(len(data))] = chance.choice([0, 255, chance.randrange(256)])
        taken += was_taken(bytes(data[: chance.choice([None, None, None, -40])]), 3)
    assert 100 < taken < 700
    assert not was_taken(picture((101, 100)), 3)


@pytest.mark.parametrize("dims", [(8, 6, 3), (8, 6, 1), (8, 6), (None, 6, 3)])
def test_a_batch_holds_the_pixels_that_its_records_hold(dims):
    model = model_of(Annotated[tr.Array[np.uint8], tr.Shape(*dims), tr.Image("jpeg")])
    sound = [picture((8, 6), quality=9), picture((8, 6), format="png"), picture((8, 6), "CMYK")]
    files = [*sound, picture((8, 7)), sound[0][:-20], picture((8, 6), "L")]
    payloads = [payload_of({"x": strings(file)}) for file in files]
    (batch,), errors = batches_of(model, payloads)
    assert [row for row, _ in errors] == [3, 4]
    expected = [tr.codec_for(model).unpack(payloads[row]).x.tolist() for row in (0, 1, 2, 5)]
    assert batch["x"].tolist() == expected
