import pickle
import subprocess
import sys
from datetime import UTC, date, datetime
from typing import Annotated

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.generated import models_with_records
from tests.records.columns import batches_of
from typedrecord._batches.tables import Table
from typedrecord.testing import assert_equal


class Owner(BaseModel):
    age: int


class Box(BaseModel):
    name: str
    score: float | None = None
    owner: Owner | None = None
    points: list[int] = []


class Scene(BaseModel):
    id: int
    weight: float | None = None
    tokens: list[int] = []
    boxes: list[Box] = []


SCENES = [
    Scene(id=1, tokens=[5, 6, 7], boxes=[Box(name="a", score=0.5, points=[1, 2]), Box(name="b")]),
    Scene(id=2, tokens=[8], weight=0.1),
]


def batch_of(*records):
    model = type(records[0])
    (batch,), _ = batches_of(model, [*map(tr.codec_for(model).pack, records)], len(records))
    return batch


def column_of(annotation, *values):
    model = create_model("Model", x=annotation)
    return batch_of(*(model(x=value) for value in values))


def test_lists_are_padded_with_zeros_to_the_longest_row():
    dense = batch_of(*SCENES).dense()
    assert_equal(dense["tokens"], np.array([[5, 6, 7], [8, 0, 0]]))
    assert_equal(dense["tokens:lengths"], np.array([3, 1]))
    assert_equal(dense["weight"], np.array([0, 0.1], np.float32))
    assert_equal(dense["weight:present"], np.array([False, True]))
    assert dense["boxes.points:lengths_1"].tolist() == [[2, 0], [0, 0]]
    assert dense["boxes.name"] == [["a", "b"], []]


def test_one_pad_is_for_every_list_of_numbers_and_for_no_mask_length_or_gap():
    dense = batch_of(*SCENES).dense(pad=-1)
    assert dense["tokens"].tolist() == [[5, 6, 7], [8, -1, -1]]
    assert dense["boxes.score"].tolist() == [[0.5, 0], [-1, -1]]
    assert dense["boxes.score:present"].tolist() == [[True, False], [False, False]]
    assert dense["boxes.points:lengths_1"].tolist() == [[2, 0], [0, 0]]
    assert dense["boxes.name"] == [["a", "b"], []]


def test_a_models_path_stands_for_its_fields_unless_they_have_their_own():
    pad = {"boxes": -1, "boxes.points": 9}
    dense = batch_of(*SCENES).dense(pad, {"boxes": 3, "boxes.points": (None, 4)})
    assert dense["boxes.owner.age"].tolist() == [[0, 0, -1], [-1, -1, -1]]
    assert dense["boxes.owner:present"].shape == dense["boxes.score:present"].shape == (2, 3)
    assert dense["boxes.points"].tolist() == [[[1, 2, 9, 9], [9] * 4], [[9] * 4] * 2]
    assert dense["tokens"].tolist() == [[5, 6, 7], [8, 0, 0]]


def test_text_is_padded_if_it_has_a_length_or_a_pad_of_its_own():
    batch = batch_of(*SCENES)
    assert batch.dense(length=3)["boxes.name"] == [["a", "b", ""], ["", "", ""]]
    assert batch.dense(pad={"boxes.name": "-"})["boxes.name"] == [["a", "b"], ["-", "-"]]
    assert column_of(list[bytes], [b"a\0"], []).dense({"x": b"\0"})["x"] == [[b"a\0"], [b"\0"]]


def test_one_length_is_for_the_first_axis_that_varies():
    spectrogram = Annotated[tr.Array[np.float32], tr.Shape(2, None, 3)] | None
    for values in ([np.ones((2, 4, 3)), None], [None, None]):
        assert column_of(spectrogram, *values).dense(length={"x": 5})["x"].shape == (2, 2, 5, 3)


@pytest.mark.parametrize(
    ("item", "value", "pad", "expected"),
    [
        (float, 0.1, np.nan, np.array([0.1, np.nan], np.float32)),
        (bool, False, True, np.array([False, True])),
        (tr.UInt64, 1, 2**64 - 1, np.array([1, 2**64 - 1], np.uint64)),
        (date, date(1970, 1, 3), -1, np.array([2, -1])),
        (datetime, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), 0, np.array([10**6, 0])),
    ],
)
def test_a_pad_takes_the_columns_type(item, value, pad, expected):
    dense = column_of(list[item], [value]).dense(pad, 2)
    assert list(dense) == ["x", "x:lengths"]
    assert_equal(dense["x"][0], expected)


def test_bfloat16_is_padded():
    dense = column_of(Annotated[tr.Array[ml_dtypes.bfloat16], tr.Shape(None)], [1]).dense(-2, 2)
    assert_equal(dense["x"], np.array([[1, -2]], ml_dtypes.bfloat16))


@pytest.mark.parametrize(
    ("item", "pad"),
    [
        *((int, pad) for pad in (0.5, np.nan, 2**63, "0", None, [0])),
        (tr.UInt64, -1),
        (bool, -1),
        (float, 1e39),
        (str, 0),
        (bytes, ""),
    ],
)
def test_a_pad_that_the_column_cannot_hold_is_refused_even_if_no_row_needs_it(item, pad):
    with pytest.raises(ValueError, match=r"'x' holds \w+, so it cannot be padded with"):
        column_of(list[item], []).dense({"x": pad})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": 2}, "'tokens' has a row of 3 items, and its length is 2"),
        ({"length": {"boxes.name": 1}}, "'boxes.name' has a row of 2 items"),
        ({"length": {"boxes.points": (5, 1)}}, "row of 2 items at level 1, and its length is 1"),
        ({"length": {"token": 5}}, "length is for 'token', but .* are .'tokens', "),
        ({"length": {"id": 5}}, "length is for 'id'"),
        ({"pad": {"weight": -1}}, "pad is for 'weight'"),
        ({"length": {"tokens": (5, 5)}}, "at most 1"),
        ({"length": {"tokens": -1}}, "at least 1"),
        ({"length": 10**12}, "padding would take"),
    ],
)
def test_what_cannot_be_done_as_asked_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        batch_of(*SCENES).dense(**options)


@pytest.mark.parametrize("length", [2.5, True, "3", {"tokens": 3.0}])
def test_a_length_is_an_integer(length):
    with pytest.raises(TypeError, match="must be an integer"):
        batch_of(*SCENES).dense(length=length)


def test_one_tuple_of_lengths_is_for_every_path():
    dense = batch_of(*SCENES).dense(length=(4, 5))
    assert (dense["tokens"].shape, dense["boxes.points"].shape[:3]) == ((2, 4), (2, 4, 5))


def test_a_batch_of_no_rows_has_the_lengths_given():
    assert batch_of(*SCENES).take([]).dense(length=4)["tokens"].shape == (0, 4)


def test_padding_counts_against_the_readers_limit(tmp_path):
    model = create_model("Model", x=list[int])
    with tr.Writer(tmp_path / "a", model) as writer:
        writer.write(model(x=[1]))
    (read,) = tr.Reader(tmp_path / "a", model, max_record_bytes=800).batches(1)
    with tr.Dataset(tmp_path / "a", model, max_record_bytes=800) as dataset:
        for batch in (read, read.take([0]), pickle.loads(pickle.dumps(read)), dataset.batch([0])):
            assert batch.dense(length=101)["x"].shape == (1, 101)
            with pytest.raises(ValueError, match="pass max_record_bytes=808"):
                batch.dense(length=102)


def depth_of(column):
    return 1 + depth_of(column.values) if isinstance(column, tr.Ragged) else 0


@settings(max_examples=40)
@given(models_with_records(most=3))
def test_lengths_give_every_batch_the_same_shapes_and_change_no_value(drawn):
    model, records = drawn
    (batch,), _ = batches_of(model, [*map(tr.codec_for(model).pack, records)], len(records))
    tight, length = batch.dense(), {}
    for path, column in Table.of(batch).columns.items():
        if path in tight and (depth := depth_of(column)):
            names = [f"{path}:lengths" + f"_{level}" * bool(level) for level in range(depth)]
            length[path] = [int(tight[name].max(initial=0)) + 1 for name in names]
    whole, first = batch.dense(length=length), batch.take([0]).dense(length=length)
    for name, column in whole.items():
        if isinstance(column, np.ndarray):
            assert_equal(first[name], column[:1])
            assert_equal(column[tuple(map(slice, tight[name].shape))], tight[name])


@pytest.mark.slow
@pytest.mark.parametrize(("length", "compilations"), [(None, 4), (8, 1)])
def test_jax_compiles_once_for_fixed_lengths(tmp_path, length, compilations):
    pytest.importorskip("jax")
    model = create_model("Model", tokens=list[int | None])
    with tr.Writer(tmp_path / "a", model) as writer:
        writer.write_many(model(tokens=[1] * size) for size in range(8))
    batches = [batch.dense(length=length) for batch in tr.Reader(tmp_path / "a", model).batches(2)]
    # In a process of its own, since JAX's threads would outlive the test and upset later forks.
    printed = subprocess.check_output([sys.executable, "-c", JIT], input=pickle.dumps(batches))
    assert printed.split() == [b"28", b"%d" % compilations]


JIT = """
import pickle, sys, jax
traces = []
total = jax.jit(lambda batch: traces.append(1) or batch["tokens"].sum())
print(sum(map(total, pickle.load(sys.stdin.buffer))), len(traces))
"""
