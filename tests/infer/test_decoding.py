import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings

import typedrecord as tr
from tests.generated import models_with_records
from tests.images import SAMPLES, Image, noise, saved
from tests.infer.modules import imported
from typedrecord._schema.display import type_of
from typedrecord._wire.tensors import serialize_tensor


def integers(values):
    return np.array(values, np.int64)


@pytest.fixture
def decoded(tmp_path):
    """Gives each field's type and the records, as the inferred source reads them."""

    def infer(*records):
        with tr.Writer(tmp_path / "a", dict, fsync=False) as writer:
            writer.write_many(records)
        found = tr.infer(tmp_path / "a", decode=True)
        read = list(tr.Reader(tmp_path / "a", imported(found.to_source()).Record))
        return {column.path: type_of(column) for column in found.columns}, read

    return infer


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["jpeg RGB", "jpeg L"], "uint8(12, 17, 3) as png"),
        (["jpeg L"], "uint8(None, None, 1) as png"),
        (["png LA", "webp RGB"], "uint8(12, 17, 4) as png"),
    ],
)
def test_images_get_the_fewest_channels_that_lose_nothing(decoded, names, expected):
    assert decoded(*({"x": SAMPLES[name]} for name in names))[0] == {"x": expected}


def test_an_inferred_model_copies_the_pixels_of_a_photo_and_names_the_way_to_copy_its_file(
    decoded, tmp_path
):
    _, (record,) = decoded({"x": SAMPLES["jpeg RGB"]})
    codec = tr.codec_for(type(record))
    assert np.array_equal(codec.unpack(codec.pack(record)).x, record.x)
    assert "EncodedImage copies" in tr.infer(tmp_path / "a", decode=True).to_source()


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        (b"", "bytes"),
        (SAMPLES["png RGB"][:100], "encoded_image"),
        (saved(Image.fromarray(noise((2, 2), np.uint16)), "png"), "encoded_image"),
    ],
)
def test_one_odd_value_late_in_the_file_is_heeded(decoded, odd, expected):
    assert decoded(*[{"x": SAMPLES["png RGB"]}] * 40, {"x": odd})[0] == {"x": expected}


def test_serialized_tensors_keep_the_sizes_that_never_change(decoded):
    arrays = [np.ones((rows, 3), np.int16) for rows in (2, 5)]
    types, records = decoded(*({"x": serialize_tensor(array)} for array in arrays))
    assert types == {"x": "int16(None, 3) as tensor"}
    np.testing.assert_equal([record.x for record in records], arrays)
    mixed = [{"x": serialize_tensor(np.ones(2, dtype))} for dtype in (np.int16, np.float32)]
    assert decoded(*mixed)[0] == {"x": "bytes"}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("values", "shape", "path"),
    [("x/value", "x/shape", "x"), ("x_raw", "x_shape", "x_raw"), ("a/x", "a/x_shape", "a_x")],
)
def test_a_buffer_beside_its_shape_is_an_array(decoded, dtype, values, shape, path):
    arrays = [(np.arange(rows * 6).reshape(rows, 6) - 3).astype(dtype) for rows in (2, 0, 5)]
    _, records = decoded(*({values: a.tobytes(), shape: list(a.shape)} for a in arrays))
    for record, array in zip(records, arrays, strict=True):
        np.testing.assert_array_equal(getattr(record, path), array, strict=True)


@pytest.mark.parametrize(
    ("dtype", "last_axis", "sizes"),
    [
        ("u1", (), {}),
        ("u1", (3,), {}),
        ("u1", (4,), {}),
        ("f4", (), {}),
        ("f4", (2,), {"depth": 2}),
    ],
)
def test_a_buffer_beside_its_height_and_width_is_an_array(decoded, dtype, last_axis, sizes):
    arrays = [(noise((height, 5, *last_axis)) | 128).astype(dtype) for height in (3, 4)]
    found = [{"raw": a.tobytes(), "height": len(a), "width": 5} | sizes for a in arrays]
    _, records = decoded(*({f"my image/{key}": v for key, v in each.items()} for each in found))
    for record, array in zip(records, arrays, strict=True):
        np.testing.assert_array_equal(record.my_image.raw, array, strict=True)


def test_a_zlib_stream_beside_its_shape_is_an_array(decoded):
    array = np.linspace(1, 2, 6).reshape(2, 3)
    _, (record,) = decoded({"x/value": zlib.compress(array.tobytes()), "x/shape": [2, 3]})
    np.testing.assert_array_equal(record.x, array, strict=True)


def test_numbers_beside_their_shape_are_an_array_under_any_prefix(decoded):
    _, records = decoded(
        {"a/x": [1.5] * 6, "a/x_shape": [2, 3], "a/y": 1},
        {"a/x": [2.5], "a/x_shape": [1, 1], "a/y": 1},
    )
    assert [record.a.x.shape for record in records] == [(2, 3), (1, 1)]


@pytest.mark.parametrize(
    "odd", [{"x": bytes(5), "shape": [2, 2]}, {"x": bytes(4)}, {"shape": [2, 2]}]
)
def test_a_shape_that_one_record_contradicts_is_left_alone(decoded, odd):
    types, _ = decoded(*[{"x": bytes(4), "shape": [2, 2]}] * 40, odd)
    assert types["x"].startswith("bytes")


def test_ragged_keys_are_nested_lists_unless_the_lengths_do_not_add_up(decoded):
    def record(values, lengths):
        return {
            "x/ragged_flat_values": integers(values),
            "x/ragged_row_lengths_0": integers(lengths),
        }

    _, records = decoded(record([1, 2, 3], [2, 0, 1]), record([], []))
    assert [record.x for record in records] == [[[1, 2], [], [3]], []]
    assert "x" not in decoded(record([1, 2, 3], [2, 1]), record([1], [2]))[0]


def boxes(count, **others):
    return {
        "image/object/label": integers(range(count)),
        "image/object/bbox": np.ones(4 * count, np.float32),
        "image/width": 3,
        **{f"image/object/{key}": integers([1] * n) for key, n in others.items()},
    }


def test_lists_of_equal_lengths_under_one_prefix_are_a_list_of_models(decoded):
    _, (first, second, third) = decoded(boxes(2, crowd=0), boxes(0, crowd=0), {"image/width": 1})
    assert [(box.label, box.bbox.shape) for box in first.image.object] == [(0, (4,)), (1, (4,))]
    assert (first.image.object_crowd, second.image.object, third.image.object) == ([], [], None)


def test_a_list_whose_lengths_differ_in_only_two_records_stays_apart(decoded):
    records = [boxes(n % 5, area=n % 5) for n in range(60)] + [boxes(1, area=2), boxes(2, area=1)]
    assert set(decoded(*records)[0]) == {
        *("image.object.label", "image.object.bbox", "image.object_area", "image.width")
    }


def test_the_boxes_and_photos_of_a_public_file_are_recognised(corpus):
    path = corpus / "openvinotoolkit-datumaro"
    *_, record = tr.Reader(path, tr.infer(path, decode=True))
    assert record.image.encoded.shape == (record.image.height, record.image.width, 3)
    assert record.image.object[0].bbox.xmax > record.image.object[0].bbox.xmin


def test_every_public_file_is_read_by_its_decoded_schema(corpus, corpus_manifest):
    for entry in (entry for entry in corpus_manifest if entry["kind"].endswith("example")):
        path = corpus / entry["path"]
        batches = tr.Reader(path, tr.infer(path, decode=True)).batches(1024)
        assert sum(batch.size for batch in batches) == entry["records"]


@settings(max_examples=40)
@given(models_with_records())
def test_whatever_is_recognised_reads_every_record(tmp_path_factory, drawn):
    model, records = drawn
    path = tmp_path_factory.getbasetemp() / "generated"
    with tr.Writer(path, model, fsync=False) as writer:
        writer.write_many(records)
    assert len(list(tr.Reader(path, tr.infer(path, decode=True)))) == len(records)


def test_text_that_starts_as_a_gif_does_stays_text(decoded):
    assert decoded({"x": "GIF89a is a format"})[0] == {"x": "str"}


BLANK = np.zeros((300, 300), np.uint8)
EXPANDING = {
    "image": {"x": saved(Image.fromarray(BLANK), "png")},
    "zlib": {"x/value": zlib.compress(BLANK.tobytes()), "x/shape": list(BLANK.shape)},
    "tensor": {"x": serialize_tensor(np.zeros(BLANK.size // 8, np.int64))},
}


@pytest.mark.parametrize("features", EXPANDING.values(), ids=EXPANDING)
def test_a_records_features_are_recognised_only_within_its_limit(tmp_path, caplog, features):
    with tr.Writer(tmp_path / "a", dict) as writer:
        writer.write_many([features | {"y": EXPANDING["image"]["x"]}] * 40)

    def arrays(limit):
        schema = tr.infer(tmp_path / "a", decode=True, max_record_bytes=limit)
        records = list(tr.Reader(tmp_path / "a", schema, max_record_bytes=limit))
        return sum(isinstance(value, np.ndarray) and value.size > 2 for _, value in records[-1])

    assert (arrays(2 * BLANK.size), caplog.text) == (2, "")
    assert arrays(2 * BLANK.size - 1) < 2
    assert "left encoded" in caplog.text


@pytest.mark.parametrize("kind", ["image", "zlib"])
def test_a_small_record_cannot_make_recognising_allocate_much(tmp_path, kind):
    large = np.zeros((4000, 4000), np.uint8)
    with tr.Writer(tmp_path / "a", dict) as writer:
        if kind == "image":
            writer.write({"x": saved(Image.fromarray(large), "png")})
        else:
            writer.write({"x/value": zlib.compress(large.tobytes()), "x/shape": [4000, 4000]})
    tracemalloc.start()
    try:
        tr.infer(tmp_path / "a", decode=True, max_record_bytes=100_000)
        assert tracemalloc.get_traced_memory()[1] < large.size / 2
    finally:
        tracemalloc.stop()
