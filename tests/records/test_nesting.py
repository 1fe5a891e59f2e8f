"""The layouts that need version 2 of a schema's JSON, with their features spelled out."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.payloads import NO_KIND, features_of, ints, model_of, payload_of, steps, strings
from tests.records.columns import batches_of, pack_batch
from typedrecord._records.changes import change_between
from typedrecord._records.resolve import model_codec
from typedrecord.testing import assert_equal

GOLDEN = Path(__file__).parents[1] / "golden" / "layouts-v2"


class Call(BaseModel):
    name: str


class Message(BaseModel):
    calls: list[Call] | None = None


class Notes(BaseModel):
    rating: int | None = None


def array(*dims, markers=()):
    return Annotated[tr.Array[np.uint8], tr.Shape(*dims), *markers]


def sized(annotation):
    """The array comes first, so that no reader can rely on the order of the fields."""
    return create_model("Sized", a=(annotation, ...), h=(int, ...), w=(int | None, None))


def ragged(key, values, *lengths):
    rows = {f"{key}/ragged_row_lengths_{index}": ints(*row) for index, row in enumerate(lengths)}
    return {f"{key}/ragged_flat_values": values, **rows}


GRID, SIX = [[1, 2, 3], [4, 5, 6]], ints(1, 2, 3, 4, 5, 6)
ROWS = {
    "None in a list": (list[int | None], [1, None, 2], ragged("x", ints(1, 2), [1, 0, 1])),
    "None at each depth": (
        list[list[int | None] | None] | None,
        [None, [], [None, 7]],
        ragged("x", ints(7), [0, 1, 1], [0, 2], [0, 1]),
    ),
    "an optional model in a list": (
        list[Call | None],
        [None, {"name": "a"}],
        ragged("x/name", strings(b"a"), [0, 1]),
    ),
    "an optional list in a list of models": (
        list[Message],
        [{}, {"calls": []}, {"calls": [{"name": "a"}]}],
        ragged("x/calls/name", strings(b"a"), [0, 1, 1], [0, 1]),
    ),
    "an optional array in a list": (
        list[array(None, 3) | None],
        [None, GRID],
        ragged("x", SIX, [0, 1], [6]),
    ),
    "a dict of lists": (
        dict[str, list[int]],
        {"a": [1, 2], "b": []},
        {"x/keys": strings(b"a", b"b"), **ragged("x/values", ints(1, 2), [2, 0])},
    ),
    "a dict of models": (
        dict[int, Call],
        {1: {"name": "a"}, 2: {"name": "b"}},
        {"x/keys": ints(1, 2), "x/values/name": strings(b"a", b"b")},
    ),
    "a dict of optionals": (
        dict[int, int | None],
        {1: None, 2: 5},
        {"x/keys": ints(1, 2), **ragged("x/values", ints(5), [0, 1])},
    ),
    "a model with nothing in it": (Notes | None, {}, {"x/_present": ints(1)}),
    "no such model": (Notes | None, None, {}),
    "such models as steps": (
        Annotated[list[Notes | None], tr.Steps()],
        [None, {}, {"rating": 3}],
        {
            "x/_present": steps(NO_KIND, ints(1), ints(1)),
            "x/rating": steps(NO_KIND, NO_KIND, ints(3)),
        },
    ),
    "named dimensions": (
        sized(array("h", "w")),
        {"a": GRID, "h": 2, "w": 3},
        {"x/a": SIX, "x/h": ints(2), "x/w": ints(3)},
    ),
    "a named and an unknown dimension": (
        sized(array("h", None, markers=[tr.Raw()])),
        {"a": GRID, "h": 2},
        {"x/a": strings(bytes([1, 2, 3, 4, 5, 6])), "x/h": ints(2)},
    ),
    "named dimensions in a list of models": (
        list[sized(array("h", "w"))],
        [{"a": [[1, 2]], "h": 1, "w": 2}, {"a": [[3], [4], [5], [6]], "h": 4, "w": 1}],
        {**ragged("x/a", SIX, [2, 4]), "x/h": ints(1, 4), **ragged("x/w", ints(2, 1), [1, 1])},
    ),
    "named dimensions of a list's items": (
        sized(list[array("h", "w")]),
        {"a": [[[1, 2, 3]], [[4, 5, 6]]], "h": 1, "w": 3},
        {**ragged("x/a", SIX, [3, 3]), "x/h": ints(1), "x/w": ints(3)},
    ),
    "a named number of steps": (
        sized(array("h", "w", markers=[tr.Steps()])),
        {"a": GRID, "h": 2, "w": 3},
        {"x/a": steps(ints(1, 2, 3), ints(4, 5, 6)), "x/h": ints(2), "x/w": ints(3)},
    ),
}


@pytest.mark.parametrize(("annotation", "value", "features"), ROWS.values(), ids=ROWS)
def test_a_value_is_stored_as_these_features_and_read_from_them(annotation, value, features):
    model = model_of(annotation)
    codec, record = tr.codec_for(model), model(x=value)
    assert features_of(codec.pack(record)) == features
    assert_equal(codec.unpack(payload_of(features)), record)
    (batch,), _ = batches_of(model, [payload_of(features)] * 2)
    assert pack_batch(codec, batch) == [codec.pack(record)] * 2
    assert pack_batch(codec, {"x": [record.model_dump()["x"]]}) == [codec.pack(record)]


@pytest.mark.parametrize("index", range(len(ROWS)), ids=ROWS)
def test_a_stored_record_and_its_schema_still_mean_the_same(index):
    entry = json.loads((GOLDEN / "schemas.jsonl").read_text().splitlines()[index])
    payload = list(tr.Reader(GOLDEN / "plain.tfrecord", bytes))[index]
    annotation, value, _ = ROWS[entry["row"]]
    model = model_of(annotation)
    assert_equal(tr.codec_for(model).unpack(payload), model(x=value))
    schema = tr.Schema.from_json(json.dumps(entry["schema"]))
    assert not tr.schema_of(model).problems_reading(schema)
    rewritten = tr.codec_for(schema).pack(tr.codec_for(schema).unpack(payload))
    assert_equal(tr.codec_for(model).unpack(rewritten), model(x=value))


def test_each_optional_of_one_path_has_a_mask_of_its_own():
    annotation, _, features = ROWS["None at each depth"]
    (batch,), _ = batches_of(model_of(annotation), [payload_of(features), b""])
    assert batch["x"].tolist() == [[None, [], [None, 7]], None]
    masks = {path: mask.tolist() for path, mask in batch.present.items()}
    assert masks == {"x??": [True, False], "x?": [False, True, True], "x": [False, True]}


def test_a_model_with_a_value_needs_no_witness_to_be_read():
    model = model_of(Notes | None)
    assert tr.codec_for(model).unpack(payload_of({"x/rating": ints(3)})).x == Notes(rating=3)


class Open(Notes, extra="allow"):
    pass


class Page(BaseModel):
    notes: Notes | None = None


class Book(BaseModel):
    kind: Literal["book"] = "book"
    page: Page = Page(notes=Notes())
    open: Open = Open()


class Film(BaseModel):
    kind: Literal["film"] = "film"
    open: Open = Open()


@pytest.mark.parametrize("book", [Book(), Book(page=Page()), Book(open=Open(more=1))])
@pytest.mark.parametrize("annotation", [Book, Book | None, Book | Film])
def test_a_model_whose_fields_are_all_none_is_not_taken_for_its_default(annotation, book):
    model = model_of(annotation)
    codec = tr.codec_for(model)
    payload = codec.pack(model(x=book))
    assert codec.unpack(payload).x == book
    (batch,), _ = batches_of(model, [payload])
    assert pack_batch(codec, batch) == [payload]


@pytest.mark.parametrize("held", [list[Open], Annotated[list[Open], tr.Steps()], deque[Open]])
def test_extra_fields_are_kept_inside_a_field_that_members_share(held):
    book, film = (
        create_model(cls.__name__, __base__=cls, parts=(held, ...)) for cls in (Book, Film)
    )
    model = model_of(book | film)
    codec, record = tr.codec_for(model), model(x=film(parts=[Open(), Open(more=1)]))
    assert codec.unpack(codec.pack(record)) == record


def test_a_default_that_stores_nothing_is_no_change_that_validation_made():
    codec = model_codec(model := model_of(Notes, Notes()))
    stored = codec.assemble(codec.pack(model()))
    assert change_between(codec.root, stored, codec.binding.lower(model())) is None
    assert change_between(codec.root, stored, codec.binding.lower(model(x=Notes(rating=1))))


SIZES = {"x/h": ints(2), "x/w": ints(3)}
MISFITS = {
    "expected \\[1\\], found \\[0\\]": (Notes | None, {"x/_present": ints(0)}),
    "5 values do not fill the shape where x.h is 2 and x.w is 3": (
        sized(array("h", "w")),
        {"x/a": ints(1, 2, 3, 4, 5), **SIZES},
    ),
    "x.w is None": (sized(array("h", "w")), {"x/a": SIX, "x/h": ints(6)}),
    "x.h is -2": (sized(array("h", "w")), {"x/a": SIX, "x/h": ints(-2), "x/w": ints(-3)}),
    "it has 1 steps, but x.h is 2": (
        sized(array("h", "w", markers=[tr.Steps()])),
        {"x/a": steps(ints(1, 2, 3)), **SIZES},
    ),
    "shape \\(3, 2\\), but x.h is 2": (
        sized(Annotated[tr.Array[np.uint8], tr.Shape("h", "w", key="size")]),
        {"x/a": SIX, "x/size": ints(3, 2), **SIZES},
    ),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_records_and_batches_refuse_features_that_disagree(cause):
    annotation, features = MISFITS[cause]
    model, payload = model_of(annotation), payload_of(features)
    with pytest.raises(tr.DecodeError, match=cause) as caught:
        tr.codec_for(model).unpack(payload)
    batches, ((_, error),) = batches_of(model, [payload])
    assert (batches, str(error)) == ([], str(caught.value))


@pytest.mark.parametrize("markers", [[], [tr.Raw()], [tr.SerializedTensor()], [tr.Steps()]])
def test_an_array_with_the_right_count_and_the_wrong_shape_is_not_written(markers):
    model = sized(array("h", "w", markers=markers))
    codec = tr.codec_for(model)
    with pytest.raises(tr.EncodeError, match="but h is 3") as caught:
        codec.pack(model(a=GRID, h=3, w=2))
    assert caught.value.field == "a"
    with pytest.raises(tr.EncodeError, match=r"but [hw] is") as caught:
        pack_batch(codec, {"a": np.array([GRID] * 2, np.uint8), "h": [2, 3], "w": [3, 2]})
    assert (caught.value.field, caught.value.record) == ("a", 1)


def test_an_empty_array_keeps_its_named_dimensions_and_cannot_keep_an_unknown_one():
    named, unknown = sized(array("h", "w")), sized(array("h", None))
    codec, empty = tr.codec_for(named), np.zeros((0, 3), np.uint8)
    payload = codec.pack(named(a=empty, h=0, w=3))
    assert codec.unpack(payload).a.shape == (0, 3)
    (batch,), _ = batches_of(named, [payload])
    assert pack_batch(codec, batch) == [payload]
    with pytest.raises(tr.EncodeError, match=r"would read back as \(0, 0\)"):
        tr.codec_for(unknown).pack(unknown(a=empty, h=0))


def test_a_dimension_takes_the_default_of_a_field_in_an_outer_model():
    frames = list[create_model("Frame", pixels=(array("h", "h"), ...))]
    model, payload = (
        model_of(frames, h=(int, 2)),
        payload_of(ragged("x/pixels", ints(1, 2, 3, 4), [4])),
    )
    assert tr.codec_for(model).unpack(payload).x[0].pixels.shape == (2, 2)
    (batch,), _ = batches_of(model, [payload])
    assert batch["x.pixels"].tolist() == [[[[1, 2], [3, 4]]]]


def test_a_shape_shows_its_names_and_refuses_what_no_field_is_called():
    assert repr(tr.Shape("height", None, 3)) == "Shape('height', None, 3)"
    for name in ("", "3", "image/height"):
        with pytest.raises(tr.SchemaError, match="Shape got"):
            tr.Shape(name)
