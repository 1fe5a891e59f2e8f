"""Keys as other programs spell them: joined with dots, and row lengths under their own names."""

from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field, create_model

import typedrecord as tr


class Address(BaseModel):
    city: str
    height: float = 0.0


class User(BaseModel):
    id: int
    address: Address


class Box(BaseModel):
    label: int
    points: Annotated[list[int], tr.Key("points", row_lengths=["points.d1"])]


class Frame(BaseModel):
    pixels: Annotated[tr.Array[np.int64], tr.Shape(None, None, key="size")]


def holding(annotation, default=..., name="Holder"):
    return create_model(name, x=(annotation, default))


DOTTED = Annotated[User, tr.Key("user", join=".")]
TRANSFORMED = Annotated[list[list[int]], tr.Key("x$ragged_values", row_lengths=["x$row_lengths_1"])]
ADA = User(id=1, address=Address(city="Bath", height=0.1))

LAYOUTS = {
    "dots at every depth": (
        DOTTED,
        ADA,
        ["user.address.city", "user.address.height", "user.address.height/_float64", "user.id"],
    ),
    "dots in a list": (
        Annotated[list[Address], tr.Key("at", join=".")],
        [Address(city="Bath", height=2)],
        ["at.city", "at.height"],
    ),
    "a slash again further in": (
        Annotated[
            holding(Annotated[Address, tr.Key("at", join="/")], name="Inner"),
            tr.Key("a", join="__"),
        ],
        {"x": Address(city="Bath", height=2)},
        ["a__at/city", "a__at/height"],
    ),
    "the key of a shape": (
        Annotated[Frame, tr.Key("frame", join=".")],
        Frame(pixels=np.ones((1, 1), np.int64)),
        ["frame.pixels", "frame.size"],
    ),
    "TensorFlow Transform": (
        TRANSFORMED,
        [[7, 8], [], [9]],
        ["x$ragged_values", "x$row_lengths_1"],
    ),
    "TF-GNN": (
        Annotated[list[Box], tr.Key("nodes/box", join=".")],
        [Box(label=1, points=[2, 3]), Box(label=4, points=[])],
        ["nodes/box.label", "nodes/box.points", "nodes/box.points.d1"],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_has_its_keys_in_records_batches_and_schemas(name, tmp_path):
    annotation, value, keys = LAYOUTS[name]
    model = holding(annotation)
    record, codec = model(x=value), tr.codec_for(model)
    payload = codec.pack(record)
    assert sorted(tr.codec_for(dict).unpack(payload)) == keys
    assert codec.pack(codec.unpack(payload)) == payload

    with tr.Writer(tmp_path / "a", model) as writer:
        writer.write(record)
    with tr.Writer(tmp_path / "b", model) as writer:
        writer.write_batch(next(tr.Reader(tmp_path / "a", model).batches(8)))
    assert list(tr.Reader(tmp_path / "b", bytes)) == [payload]

    schema = tr.Schema.from_json(tr.schema_of(model).to_json())
    assert schema == tr.schema_of(model)
    exec(schema.to_source(), generated := {"__name__": "generated"})
    assert tr.schema_of(generated["Holder"]).to_json() == schema.to_json()


@pytest.mark.parametrize("has_default", [False, True])
@pytest.mark.parametrize(
    ("written", "value", "read", "remedy"),
    [
        (DOTTED, ADA, Annotated[User, tr.Key("user")], 'join="."'),
        (Annotated[User, tr.Key("user")], ADA, DOTTED, 'join="/"'),
        (TRANSFORMED, [[1]], list[list[int]], r"row_lengths=\['x\$row_lengths_1'\]"),
        (
            Annotated[list[list[int]], tr.Key("x", row_lengths=["x.d1"])],
            [[1]],
            list[list[int]],
            "row_lengths=",
        ),
    ],
)
def test_another_spelling_is_refused_with_the_key_that_reads_it(
    written, value, read, remedy, has_default
):
    payload = tr.codec_for(writer := holding(written)).pack(writer(x=value))
    reader = holding(read | None, None) if has_default else holding(read)
    with pytest.raises(tr.DecodeError, match=remedy):
        tr.codec_for(reader).unpack(payload)
    assert tr.schema_of(reader).problems_reading(tr.schema_of(writer))


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (list[int], "0 levels of row lengths"),
        (list[list[list[int]]], "2 levels of row lengths"),
        (list[list[Address]], "on each of their fields"),
        (list[Annotated[tr.Array[np.int64], tr.Shape(None, None)]], "stores its shape"),
    ],
)
def test_row_lengths_that_do_not_fit_the_type_are_refused(annotation, cause):
    with pytest.raises(tr.SchemaError, match=cause):
        tr.codec_for(holding(Annotated[annotation, tr.Key("x", row_lengths=["n"])]))


@pytest.mark.parametrize("options", [{"row_lengths": "n"}, {"row_lengths": [1]}, {"join": 1}])
def test_a_key_is_made_of_text(options):
    with pytest.raises(tr.SchemaError):
        tr.Key("x", **options)


@pytest.mark.slow
def test_tensorflow_parses_named_row_lengths():
    pytest.importorskip("tensorflow")
    from typedrecord.tensorflow import parser

    model = holding(TRANSFORMED)
    payload = tr.codec_for(model).pack(model(x=[[7, 8], [], [9]]))
    assert parser(model)(payload)["x"].to_list() == [[7, 8], [], [9]]


@pytest.mark.parametrize(
    ("annotation", "stored", "value"),
    [
        (int, {"x": 3.0}, 3),
        (int | None, {"x": 3.0}, 3),
        (Annotated[int, Field(strict=True)], {"x": 3.0}, 3),
        (set[int], {"x": [3.0, 4.0]}, {3, 4}),
        (list[list[int]], {"x/ragged_flat_values": [3.0], "x/ragged_row_lengths_0": [1]}, [[3]]),
        (Annotated[list[int], tr.Key("other")], {"other": [3.0]}, [3]),
    ],
)
def test_whole_floats_for_an_int_name_the_override_that_reads_them(annotation, stored, value):
    model, payload = holding(annotation), tr.codec_for(dict).pack(stored)
    with pytest.raises(tr.DecodeError) as raised:
        tr.codec_for(model).unpack(payload)
    remedy = str(raised.value).partition("To read whole floats, use ")[2]
    assert eval(remedy, {"tr": tr, "Holder": model}).unpack(payload).x == value
