"""What `infer(decode=True)` proposes for the layouts of other programs."""

import numpy as np
import pytest

import typedrecord as tr
from tests.infer.modules import imported

NONE = np.array([], np.int64)


@pytest.fixture
def inferred(tmp_path):
    """Gives a reader by the inferred source, which must write the same features back."""

    def infer(*records):
        with tr.Writer(tmp_path / "a", dict, fsync=False) as writer:
            writer.write_many(records)
        model = imported(tr.infer(tmp_path / "a", decode=True).to_source()).Record
        reader = tr.Reader(tmp_path / "a", model)
        assert [*map(tr.codec_for(model).pack, reader)] == [*tr.Reader(tmp_path / "a", bytes)]
        return reader

    return infer


def dumped(reader):
    return [record.model_dump() for record in reader]


def test_keys_joined_with_dots_become_models(inferred):
    record = {"user.id": 1, "user.home/x": 2, "user.home/y": 3, "iou_0.5": 4, "iou_0.9": 5}
    assert dumped(inferred(record)) == [
        {"user": {"id": 1, "home": {"x": 2, "y": 3}}, "iou_0_5": 4, "iou_0_9": 5}
    ]


def test_lists_joined_with_dots_become_a_list_of_models(inferred):
    reader = inferred({"items.id": [1, 2], "items.n": [3, 4]}, {"items.id": [5], "items.n": [6]})
    assert dumped(reader)[1] == {"items": [{"id": 5, "n": 6}]}


@pytest.mark.parametrize("sizes", [{"shape": [2, 3]}, {"height": 2, "width": 3}])
def test_an_array_stays_outside_a_model_that_its_sizes_are_outside_of(inferred, sizes):
    record = {"scan.pixels": bytes(6), "scan.id": 1, "scan.label": 2, **sizes}
    (found,) = inferred(record)
    assert (found.scan_pixels.shape, found.scan.label) == ((2, 3), 2)


def test_the_ragged_features_of_tensorflow_transform(inferred):
    keys = ["x$ragged_values", "x$row_lengths_1", "x$row_lengths_2"]
    records = [([7, 8, 9], [2], [2, 1]), ([4], [0, 1], [1])]
    reader = inferred(*(dict(zip(keys, record, strict=True)) for record in records))
    assert dumped(reader) == [{"x": [[[7, 8], [9]]]}, {"x": [[], [[4]]]}]


def test_the_ragged_features_of_a_graph(inferred):
    keys = [f"nodes/pupil.{name}" for name in ("#size", "age", "scores", "scores.d1")]
    records = [(2, [9, 10], [1, 2, 3], [2, 1]), (1, [11], NONE, [0])]
    first, second = dumped(inferred(*(dict(zip(keys, one, strict=True)) for one in records)))
    assert first["nodes"]["pupil"] == [{"age": 9, "scores": [1, 2]}, {"age": 10, "scores": [3]}]
    assert second["nodes"] == {"pupil": [{"age": 11, "scores": []}], "pupil_size": 1}


def test_row_lengths_that_do_not_add_up_are_left_alone(inferred):
    reader = inferred({"x": [1, 2, 3], "x.d1": [1, 1]}, {"x": [1], "x.d1": [1]})
    assert dumped(reader)[0] == {"x": [1, 2, 3], "x_d1": [1, 1]}


@pytest.mark.parametrize(
    "shape", [{"shape": [4, 5, 7]}, {"height": 4, "width": 5, "depth": 7}], ids=["one", "named"]
)
def test_a_shape_that_never_changes_gives_a_dense_array(inferred, shape):
    (batch,) = inferred(*[{"pileup": bytes(range(140)), **shape}] * 3).batches(3)
    assert batch["pileup"].shape == (3, 4, 5, 7)


def test_a_later_record_of_another_shape_is_refused(inferred):
    record = {"pixels": bytes(range(6)), "height": 2, "width": 3}
    model = type(next(iter(inferred(record, record))))
    with pytest.raises(tr.DecodeError, match="height"):
        tr.codec_for(model).unpack(tr.codec_for(dict).pack(record | {"height": 3, "width": 2}))
