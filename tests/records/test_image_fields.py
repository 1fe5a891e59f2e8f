import copy
import pickle
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import ConfigDict, ValidationError, create_model

import typedrecord as tr
from tests.images import SAMPLES, Image, noise, saved
from tests.infer.modules import imported
from typedrecord import testing


def model(annotation, **options):
    return create_model("Photo", image=(annotation, ...), **options)


def pixels(*dims, dtype=np.uint8, format="png"):
    return model(Annotated[tr.Array[dtype], tr.Shape(*dims), tr.Image(format)])


def read(schema, data):
    return tr.codec_for(schema).unpack(tr.codec_for(dict).pack({"image": data})).image


def stored(path, files):
    with tr.Writer(path, dict, fsync=False) as writer:
        writer.write_many({"image": data} for data in files)
    return path


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_records_and_batches_take_every_file_in_the_declared_channels(tmp_path, channels):
    reader = tr.Reader(stored(tmp_path / "a", SAMPLES.values()), pixels(12, 17, channels))
    (batch,) = reader.batches(100)
    assert batch["image"].shape == (len(SAMPLES), 12, 17, channels)
    np.testing.assert_array_equal(batch["image"], [photo.image for photo in reader])


def test_a_palette_gives_its_indices_under_two_axes_and_its_colours_under_three():
    mask = Image.fromarray(np.array([[0, 2, 200]], np.uint8)).convert("P")
    mask.putpalette([9, 8, 7] * 256)
    assert read(pixels(None, None), saved(mask, "png")).tolist() == [[0, 2, 200]]
    assert read(pixels(None, None, 3), saved(mask, "png")).tolist() == [[[9, 8, 7]] * 3]


@pytest.mark.parametrize("name", ["png P", "jpeg RGB", "webp RGB", "bmp RGB", "gif P"])
def test_the_shape_is_checked_before_pillow_sees_the_file(monkeypatch, name):
    monkeypatch.delattr(Image, "open")
    with pytest.raises(tr.DecodeError, match=r"expected shape \(8, 8, 3\), got \(12, 17, 3\)"):
        read(pixels(8, 8, 3), SAMPLES[name])


def test_another_depth_is_refused_and_not_rescaled():
    with pytest.raises(tr.DecodeError, match="expected an array of uint8, found one of uint16"):
        read(pixels(None, None, 3), saved(Image.fromarray(noise((2, 2), np.uint16)), "png"))


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 1)])
def test_a_float32_image_keeps_every_bit_in_an_rgba_png(shape):
    depth = noise(shape, np.uint32).view(np.float32)
    depth.flat[:3] = np.nan, -np.inf, -0.0
    schema = pixels(*shape, dtype=np.float32)
    (png,) = tr.codec_for(dict).unpack(tr.codec_for(schema).pack(schema(image=depth)))["image"]
    assert tr.EncodedImage(png).to_array().tobytes() == depth.tobytes()
    again = read(schema, png)
    assert (again.shape, again.dtype, again.tobytes()) == (shape, np.float32, depth.tobytes())


def test_a_float32_image_has_one_channel_and_needs_four_in_its_file():
    with pytest.raises(tr.SchemaError, match="channels in"):
        tr.schema_of(pixels(3, 5, 3, dtype=np.float32))
    schema = pixels(None, None, None, dtype=np.float32)
    with pytest.raises(tr.EncodeError, match="one channel"):
        tr.codec_for(schema).pack(schema(image=np.zeros((2, 2, 3))))
    with pytest.raises(tr.DecodeError, match="four channels of 8 bits"):
        read(schema, SAMPLES["png RGB"])


def test_encoded_images_are_copied_untouched_by_records_and_by_batches(tmp_path):
    schema, source = model(tr.EncodedImage), stored(tmp_path / "a", SAMPLES.values())
    photos = list(tr.Reader(source, schema))
    assert [photo.image.format for photo in photos] == [name.split()[0] for name in SAMPLES]
    assert all(photo.image.to_array().shape == photo.image.shape for photo in photos)
    with tr.Writer(tmp_path / "b", schema) as records, tr.Writer(tmp_path / "c", schema) as batches:
        records.write_many(photos)
        batches.write_batch(next(tr.Reader(source, schema).batches(100)))
    assert source.read_bytes() == (tmp_path / "b").read_bytes() == (tmp_path / "c").read_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"hello", "not a PNG"), (SAMPLES["png L"], "expected shape"), (b"\xff\xd8\xff", "cut short")],
)
def test_an_encoded_image_is_held_to_its_shape_everywhere(tmp_path, data, cause):
    schema = model(Annotated[tr.EncodedImage, tr.Shape(None, 17, 3)])
    with pytest.raises(ValidationError, match=cause):
        schema(image=data)
    reader = tr.Reader(stored(tmp_path / "a", [SAMPLES["jpeg RGB"], data]), schema)
    for items in (reader, reader.batches(2)):
        with pytest.raises(tr.DecodeError, match=cause):
            list(items)
    with tr.Writer(tmp_path / "b", schema) as writer:
        with pytest.raises(tr.EncodeError, match=cause):
            writer.write(schema.model_construct(image=data))
        with pytest.raises(tr.EncodeError, match=cause):
            writer.write_batch({"image": [data]})


def test_an_encoded_image_survives_json_pickles_and_strict_mode():
    schema = model(tr.EncodedImage, __config__=ConfigDict(strict=True))
    photo = schema(image=SAMPLES["gif P"])
    assert schema.model_validate_json(photo.model_dump_json()) == photo
    assert schema.model_json_schema()["properties"]["image"]["contentEncoding"] == "base64"
    for twin in (pickle.loads(pickle.dumps(photo.image)), copy.deepcopy(photo.image)):
        assert (twin, twin.shape) == (SAMPLES["gif P"], (12, 17, 3))
    assert repr(photo.image).startswith("<EncodedImage: gif of shape (12, 17, 3)")


def test_a_notebook_is_given_a_png_or_a_jpeg():
    jpeg, bmp = tr.EncodedImage(SAMPLES["jpeg L"]), tr.EncodedImage(SAMPLES["bmp RGB"])
    assert (jpeg._repr_jpeg_(), jpeg._repr_png_(), bmp._repr_jpeg_()) == (jpeg, None, None)
    np.testing.assert_array_equal(tr.EncodedImage(bmp._repr_png_()).to_array(), bmp.to_array())


SHAPED = model(list[Annotated[tr.EncodedImage, tr.Shape(None, 2, 3)]] | None)


def test_the_shape_of_an_encoded_image_is_part_of_its_schema():
    schema = tr.schema_of(SHAPED)
    assert tr.Schema.from_json(schema.to_json()) == schema
    assert tr.schema_of(imported(schema.to_source()).Photo) == schema
    with pytest.raises(tr.SchemaError, match="cannot have Shape"):
        tr.schema_of(model(Annotated[tr.EncodedImage, tr.Shape(4)]))


@settings(max_examples=10)
@given(testing.records(SHAPED))
def test_generated_encoded_images_round_trip(photo):
    codec = tr.codec_for(SHAPED)
    assert codec.unpack(codec.pack(photo)) == photo
