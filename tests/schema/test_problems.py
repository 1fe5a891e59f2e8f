"""Every SchemaError, word for word: see schema_errors.txt. UPDATE_SNAPSHOTS=1 rewrites that."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr

import typedrecord as tr
from tests.payloads import model_of

SNAPSHOT = Path(__file__).with_name("schema_errors.txt")
Bytes = tr.Array[np.uint8]
Stepped = Annotated[list[int], tr.Steps()]


class Cat(BaseModel):
    kind: Literal["cat"]
    size: int


class Dog(BaseModel):
    kind: Literal["dog"]
    size: str


class Witnessed(BaseModel):
    note: Annotated[str | None, tr.Key("_present")] = None


class Sequence(BaseModel):
    words: Stepped


class Undefined(BaseModel):
    later: "Nowhere"  # noqa: F821


class Unfit(BaseModel):
    first: Annotated[int, tr.Key("same")]
    colliding: Annotated[int, tr.Key("same")]
    aliased: int = Field(alias="first", validation_alias="first")
    reads_another: int = Field(validation_alias=AliasChoices("first", "own"))
    unrounded: tr.Float32 | None = 0.1
    keyed_member: Annotated[Cat, tr.Key("cat")] | Dog
    shape: Annotated[int, tr.Key("grid/shape")]
    grid: Annotated[Bytes, tr.Shape(None, None)]
    surrogate: Annotated[int, tr.Key("\ud800")]
    no_dtype: tr.Array
    abstract_dtype: tr.Array[np.floating]
    longdouble: tr.Array[np.longdouble]
    bounded_array: Annotated[Bytes, Field(ge=1)]
    two_encodings: Annotated[Bytes, tr.Raw(), tr.SerializedTensor()]
    float_image: Annotated[tr.Array[np.float16], tr.Image("png")]
    alpha_jpeg: Annotated[Bytes, tr.Shape(None, None, 4), tr.Image("jpeg")]
    keyed_image: Annotated[Bytes, tr.Shape(None, None, key="size"), tr.Image("png")]
    no_axis: Annotated[Bytes, tr.Shape(), tr.Steps()]
    witness_taken: Witnessed | None
    unknown_dimension: Annotated[Bytes, tr.Shape("height")]
    array_dimension: Annotated[Bytes, tr.Shape("grid")]
    counter: int = Field(default_factory=lambda: 1)
    computed_dimension: Annotated[Bytes, tr.Shape("counter")]
    steps_default: Stepped | None = [1]
    steps_in_list: list[Sequence]
    steps_on_scalar: Annotated[int, tr.Steps()]
    shape_on_list: Annotated[list[int], tr.Shape(3)]
    key_on_item: list[Annotated[int, tr.Key("item")]]
    uncalled: Annotated[list[int], tr.Steps]
    ruled_out: Annotated[Literal[1], Field(ge=2)]
    two_ways: Annotated[int, tr.AsJson(), tr.Via(int, pack=int, unpack=int)]
    optional_wire: Annotated[int, tr.Via(int | None, pack=int, unpack=int)]


def message_for(model):
    with pytest.raises(tr.SchemaError) as caught:
        tr.codec_for(model)
    return str(caught.value)


def test_one_error_names_every_offending_field_and_its_remedy():
    text = "\n\n".join(map(message_for, (Unfit, Undefined))) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text(text)
    assert text == SNAPSHOT.read_text()
    named = set(re.findall(r"^  Unfit\.(\w+)", message_for(Unfit), re.MULTILINE))
    assert named == Unfit.model_fields.keys() - {"first", "shape", "counter"}


def test_a_writer_refuses_the_model_before_it_creates_a_file(tmp_path):
    with pytest.raises(tr.SchemaError):
        tr.Writer(tmp_path / "a", model_of(SecretStr))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tr.Shape(-1), "None if it varies"),
        (lambda: tr.Shape((2, 3)), r"as in Shape\(None, 3\)"),
        (lambda: tr.Key(3), "a key is text"),
        (lambda: tr.Image("gif"), "'png' or 'jpeg'"),
        (lambda: tr.schema_of(dict), "expected a pydantic model class"),
    ],
)
def test_a_markers_arguments_are_checked(make, cause):
    with pytest.raises(tr.SchemaError, match=cause):
        make()
