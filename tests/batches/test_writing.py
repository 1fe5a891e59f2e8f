import enum
from datetime import date, timedelta
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.batches.samples import PAYLOADS, Sample
from tests.payloads import model_of
from typedrecord._batches.writing import pack_batch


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


def test_write_batch_warns_when_a_bare_float_loses_whole_digits():
    model = model_of(float, unique_to_this_test=(int, 0))
    with pytest.warns(UserWarning, match="1700000001.0 is stored as"):
        pack_batch(tr.codec_for(model), {"x": np.array([1700000001.0])})
