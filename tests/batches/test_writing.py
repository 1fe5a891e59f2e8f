import enum
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.batches.samples import PAYLOADS, Box, Sample
from tests.generated import models_with_records
from tests.payloads import model_of
from tests.records.columns import batches_of, pack_batch
from typedrecord._records.resolve import model_codec
from typedrecord.testing import assert_equal


@pytest.mark.parametrize(
    "boxes",
    [
        {"boxes.label": [["a", "b"], []], "boxes.score": [[None, 0.5], []]},
        {"boxes": [[{"label": "a"}, {"label": "b", "score": 0.5}], []]},
        {"boxes.label": tr.Ragged(["a", "b"], [0, 2, 2]), "boxes.score": [(None, 0.5), ()]},
    ],
)
def test_write_batch_takes_a_mapping_of_arrays_lists_and_raggeds(boxes):
    columns = {
        "id": np.uint8([1, 2]),
        "flag": [0, 1],
        "text": ["a\0", None],
        "when": np.array([1, 1], "datetime64[s]"),
        "vector": [None, [3, 4]],
        "words": [[["x"], []], []],
    }
    assert pack_batch(tr.codec_for(Sample), columns | boxes) == PAYLOADS


@pytest.mark.parametrize(
    ("columns", "row", "field", "cause"),
    [
        ({"id": [1, -1]}, 1, "id", "-1 is less than 0"),
        ({"id": np.array([1, 1.5])}, 1, "id", "expected int"),
        ({"id": np.uint64([1, 2**63])}, 1, "id", "out of range"),
        ({"id": [1, None]}, 1, "id", "got None"),
        ({"id": np.ma.masked_equal([1, 2], 2)}, 1, "id", "got None"),
        ({"id": np.ones((2, 1))}, 0, "id", "expected int"),
        ({"id": ["1", "2"]}, 0, "id", "expected int"),
        ({"id": 1}, None, "id", "one value a record"),
        ({"flag": [True]}, None, "id", "the column is missing"),
        ({"id": [1], "ID": [1]}, None, None, r"\['ID'\] would be lost"),
        ({"id": [1], "flag": [True, False]}, None, None, "'id' has 1 rows, and 'flag' 2"),
        ({"id": [1], "flag": [2]}, 0, "flag", "expected bool"),
        ({"id": [1], "vector": [[1, 300]]}, 0, "vector", "300 does not fit in uint8"),
        ({"id": [1], "vector": [[1]]}, 0, "vector", "expected shape"),
        ({"id": [1], "when": np.array([1], "datetime64[ns]")}, 0, "when", "does not fit"),
        ({"id": [1], "when": [date(2020, 1, 1)]}, 0, "when", "expected datetime"),
        ({"id": [1], "when": [timedelta(1)]}, 0, "when", "expected datetime"),
        ({"id": [1], "words": [[{"a", "b"}]]}, 0, "words", "expected a list, got set"),
        ({"id": [1], "boxes": [[{"label": "a"}, {}]]}, 0, "boxes.label", "the field is missing"),
        ({"id": [1], "words": ["abc"]}, 0, "words", "expected a list"),
        ({"id": [1, 2], "boxes.label": [[], ["a", "c"]]}, 1, "boxes[1].label", "'c' is not one of"),
        ({"id": [1], "boxes": [[{"label": "a", "x": 1}]]}, 0, "boxes", "would be lost"),
        (
            {"id": [1, 2], "boxes.label": [[], ["a"]], "boxes.score": [[], []]},
            1,
            "boxes.score",
            "it has 0 items, and 'boxes.label' has 1",
        ),
    ],
)
def test_write_batch_refuses_a_bad_row_and_writes_none(tmp_path, columns, row, field, cause):
    with tr.Writer(tmp_path / "a", Sample) as writer:
        with pytest.raises(tr.EncodeError, match=cause) as caught:
            writer.write_batch(columns)
        assert (caught.value.record, caught.value.field) == (row, field)
    assert (tmp_path / "a").read_bytes() == b""


class Cat(BaseModel):
    kind: Literal["cat"]
    legs: int = 4


class Bird(BaseModel):
    kind: Literal["bird"]
    legs: int = 2
    wings: int


def test_write_batch_gives_each_member_of_a_union_its_own_fields_and_defaults():
    codec = tr.codec_for(model_of(Annotated[Cat | Bird, Field(discriminator="kind")]))
    for legs in ({}, {"legs": 3}):
        rows = [{"kind": "cat", **legs}, {"kind": "bird", "wings": 2}]
        pets = [codec.unpack(payload).x for payload in pack_batch(codec, {"x": rows})]
        assert pets == [Cat(**rows[0]), Bird(**rows[1])]
    with pytest.raises(tr.EncodeError, match="'cat' has no such field"):
        pack_batch(codec, {"x": [{"kind": "cat", "wings": 2}]})
    dotted = {"x.kind": ["cat", "bird"]}
    for blank in (None, 0, float("nan")):
        assert len(pack_batch(codec, dotted | {"x.wings": [blank, 2]})) == 2
    with pytest.raises(tr.EncodeError, match="'cat' has no such field"):
        pack_batch(codec, dotted | {"x.wings": np.array([2, 2])})


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (enum.Flag("Few", "A B"), 64, "64 is not one of"),
        (Annotated[enum.IntEnum("Level", "A B"), Field(ge=2)], 1, "1 is not one of"),
        (Annotated[Literal["a", "bb"], Field(max_length=1)], "bb", "'bb' is not one of"),
        (Annotated[tr.Int64, Field(le=5), Field(le=10)], 7, "7 is greater than 5"),
        (Annotated[list[int], tr.AsJson()], "nope", "holds JSON text"),
    ],
)
def test_write_batch_refuses_what_the_models_reader_would(annotation, value, cause):
    with pytest.raises(tr.EncodeError, match=cause):
        pack_batch(tr.codec_for(model_of(annotation)), {"x": [value]})


def stored(annotation, column):
    codec = tr.codec_for(model_of(annotation))
    return [codec.unpack(payload).x for payload in pack_batch(codec, {"x": column})]


@pytest.mark.exhaustive
@settings(max_examples=100)
@given(models_with_records(most=5), st.data())
def test_write_batch_gives_the_bytes_of_write_for_any_rows_of_a_batch(drawn, data):
    model, instances = drawn
    codec = model_codec(model)
    payloads = [codec.pack(record) for record in instances]
    (batch,), _ = batches_of(model, payloads)
    rows = data.draw(st.lists(st.integers(0, batch.size - 1), min_size=1, max_size=6))
    expected = [payloads[row] for row in rows]
    assert pack_batch(codec, batch.take(rows)) == expected
    assert pack_batch(codec, {path: column[rows] for path, column in batch.items()}) == expected


def test_valid_columns_are_not_read_back(monkeypatch):
    (batch,), _ = batches_of(Sample, PAYLOADS)
    monkeypatch.setattr(
        model_codec(Sample).wire, "decode", lambda *_: pytest.fail("a record was read back")
    )
    assert pack_batch(tr.codec_for(Sample), batch) == PAYLOADS


def test_columns_need_not_be_contiguous_or_in_native_byte_order():
    grid = np.arange(12, dtype=">i4").reshape(2, 6)
    assert stored(int, grid[:, 1]) == [1, 7]
    assert stored(list[int], grid.T[::-3]) == [[5, 11], [2, 8]]
    raw = Annotated[tr.Array[np.int32], tr.Shape(3), tr.Raw()]
    assert_equal(stored(raw, grid[:, ::2]), list(np.int32([[0, 2, 4], [6, 8, 10]])))


def test_sets_are_sorted_and_dicts_keep_their_order():
    codec = tr.codec_for(model := model_of(set[str], y=(dict[int, Box], ...)))
    boxes = {2: {"label": "a"}, 1: {"label": "b", "score": 0.5}}
    payloads = pack_batch(codec, {"x": [["b", "a", "b"], []], "y": [boxes, {}]})
    assert payloads == [codec.pack(model(x={"a", "b"}, y=boxes)), codec.pack(model(x=[], y={}))]


def test_a_dict_whose_keys_are_edited_in_a_batch_keeps_each_gap_with_its_key():
    codec = tr.codec_for(model := model_of(dict[int, Box]))
    none, half = Box(label="a"), Box(label="b", score=0.5)
    (batch,), _ = batches_of(model, [codec.pack(model(x={1: none, 2: half}))])
    batch["x.keys"].values[:] = [5, 4]
    assert codec.unpack(pack_batch(codec, batch)[0]).x == {4: half, 5: none}


@pytest.mark.parametrize(
    ("annotation", "column", "cause"),
    [
        (set[tr.Float32], [[], [0.1, 0.1 + 1e-12]], "two items are the same when stored"),
        (set[tr.Float32], np.array([[1, 1], [2**24, 2**24 + 1]]), "two items are the same"),
        (dict[tr.Float32, int], [{}, {0.1: 1, 0.1 + 1e-12: 2}], "a key is repeated"),
        (timedelta, [np.timedelta64(1, "D"), np.timedelta64(1, "M")], "not a fixed number"),
        (datetime, np.array([0, 2**62], "datetime64[s]"), "does not fit"),
        (date, np.array(["2020-01-01", "2020-01-01T12"], "datetime64[h]"), "does not fit"),
        (tr.Float64, np.array([1, 2**53 + 1]), "would lose digits"),
        (float, np.array([1, 1e39]), "too large for float32"),
        (tr.Array[np.float16], np.array([[1], [1e5]]), "does not fit in float16"),
        (tr.Array[np.int8], tr.Ragged([1, 128], [0, 1, 2]), "128 does not fit in int8"),
        (tr.Array[np.bool_], tr.Ragged([1, 2], [0, 1, 2]), "2 does not fit in bool"),
        (tr.Array[np.float32], np.array([[1], [1j]]), "complex values"),
        (list[int], tr.Ragged(np.ma.masked_equal([1, 2], 2), [0, 1, 2]), "got None"),
        (dict[str, int], [[("a", 1)], [("a", 1, 5)]], "a key and a value"),
        (dict[str, int], [[], [("a", 1), ("b", 1), ("a", 2)]], "a key is repeated"),
        (tuple[int, int], [(1, 2), (3, 4.5)], "expected int"),
        (tr.Array[np.float32], [[1], [1, np.ma.masked]], "masked values"),
        (tuple[int, int], [(1, 2), (3,)], "expected 2 items"),
        (str, np.array(["a", "\ud800"], object), "lone surrogate"),
    ],
)
def test_a_cast_that_would_change_a_value_is_refused_at_its_row(annotation, column, cause):
    with pytest.raises(tr.EncodeError, match=cause) as caught:
        stored(annotation, column)
    assert caught.value.record == 1


def test_only_a_type_that_asks_for_it_is_rounded():
    assert stored(float, np.array([0.1, 1e-60, 2**24 + 1])) == [0.1, 1e-60, 2**24 + 1]
    assert stored(tr.Float32, [0.1, 2**24 + 1]) == [np.float32(0.1), 2**24]


def test_a_masked_array_of_nanoseconds_keeps_its_unit():
    column = np.ma.array(np.array([1000, 5], "timedelta64[ns]"), mask=[False, True])
    assert stored(timedelta | None, column) == [timedelta(microseconds=1), None]


@pytest.mark.parametrize("encoding", [(), (tr.Raw(),), (tr.SerializedTensor(),)])
def test_an_empty_array_keeps_its_whole_shape(encoding):
    array = Annotated[tr.Array[np.int8], tr.Shape(None, None, None), *encoding]
    codec = tr.codec_for(model := model_of(array | None))
    shapes = [(0, 5, 2), (1, 1, 1), (2, 0, 3), (0, 0, 4)]
    payloads = [
        codec.pack(model(x=None)),
        *(codec.pack(model(x=np.ones(shape, np.int8))) for shape in shapes),
    ]
    batches, _ = batches_of(model, payloads, size=3)
    assert [payload for batch in batches for payload in pack_batch(codec, batch)] == payloads
    assert pack_batch(codec, {"x": list(batches[1]["x"])}) == payloads[3:]
    assert pack_batch(codec, {"x": np.ones((1, 0, 5, 2), np.int8)}) == payloads[1:2]


def test_a_row_past_max_record_bytes_is_refused(tmp_path):
    with tr.Writer(tmp_path / "a", model_of(bytes), max_record_bytes=50) as writer:
        writer.write_batch({"x": [b"a"] * 9})
        with pytest.raises(tr.EncodeError, match="more than max_record_bytes") as caught:
            writer.write_batch({"x": [b"a", bytes(50)]})
    assert caught.value.record == 1


def test_an_array_of_objects_may_hold_more_than_plain_strings():
    colour = enum.Enum("Colour", {"RED": "red"})
    assert stored(colour, np.array(["red", colour.RED, np.str_("red")], object)) == [colour.RED] * 3
    assert stored(bytes, np.array([b"a", bytearray(b"b")], object)) == [b"a", b"b"]
    with pytest.raises(tr.EncodeError, match="expected str, got int 5") as caught:
        stored(Annotated[str, Field(max_length=1)], np.array(["a", 5], object))
    assert caught.value.record == 1


def test_a_column_may_be_named_by_its_key():
    class Point(BaseModel):
        count: int = Field(alias="_count")

    codec = tr.codec_for(model_of(Annotated[Point, tr.Key("at")]))
    expected = pack_batch(codec, {"x.count": [3]})
    assert pack_batch(codec, {"at/_count": [3]}) == expected
    with pytest.raises(tr.EncodeError, match="both by its field's path and by its key"):
        pack_batch(codec, {"at/_count": [3], "x.count": [4]})


@pytest.mark.parametrize(("annotation", "column"), [(Any, ['"\ud800"']), (int, bytearray(b"ab"))])
def test_a_surrogate_in_json_and_a_buffer_for_a_column_are_refused(annotation, column):
    with pytest.raises(tr.EncodeError) as caught:
        pack_batch(tr.codec_for(model_of(annotation)), {"x": column})
    assert caught.value.field == "x"
