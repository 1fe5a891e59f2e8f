import json
import re
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, ValidationError, constr

import typedrecord as tr
from tests.payloads import model_of


class Box(BaseModel):
    xmin: Annotated[tr.Float32, tr.Key("bbox/xmin"), Field(ge=0)]


class Sample(BaseModel):
    id: Annotated[int, tr.Key("\x1b[2J")]
    boxes: list[Box]
    words: Annotated[list[str], tr.Steps()] = []


def test_a_schema_prints_as_a_table():
    assert str(tr.schema_of(Sample)).splitlines() == [
        "Sample (unknown keys are ignored)",
        "field       key              section  kind   type           presence    constraints",
        "id          \\x1b[2J          context  int64  int            required",
        "boxes.xmin  boxes/bbox/xmin  context  float  list[float32]  required    ge=0.0",
        "words       words            steps    bytes  steps[str]     default []",
    ]


@pytest.mark.parametrize(
    "pattern", ["^a+$", re.compile("^A+$", re.IGNORECASE), re.compile("^(?!b)a+$")]
)
def test_the_rebuilt_model_keeps_a_pattern(pattern):
    schema = tr.Schema.from_json(tr.schema_of(model_of(str, Field(pattern=pattern))).to_json())
    assert schema.to_model()(x="aa").x == "aa"
    with pytest.raises(ValidationError):
        schema.to_model()(x="b")


def test_the_rebuilt_model_and_the_source_change_text_as_the_first_does():
    schema = tr.schema_of(
        model_of(list[constr(strip_whitespace=True, to_lower=True, max_length=1)])
    )
    assert tr.Schema.from_json(schema.to_json()).to_model()(x=[" A "]).x == ["a"]
    assert "StringConstraints(max_length=1, strip_whitespace=True, to_lower=True)" in (
        schema.to_source()
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved_again_still_reads(encoding):
    schema = tr.schema_of(Sample)
    saved = schema.to_json().replace("\n", "\r\n").encode(encoding)
    assert tr.Schema.from_json(saved) == tr.Schema.from_json("\ufeff" + schema.to_json()) == schema


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "", "not JSON"),
        ("typedrecord.schema", "other", "not a schema"),
        ('"version": 3', '"version": 4', "upgrade typedrecord"),
        ('"record"', '"other"', "lacks 'record'"),
        ('"float32"', '"float31"', "'float31' is not one of"),
        ('"ge"', '"gte"', "gte"),
        ('"ge": 0.0', '"ge": "zero"', "damaged"),
        ('"name": "xmin"', '"name": "x min"', "cannot be a field's name"),
        ('"name": "words"', '"name": "id"', "damaged"),
        ('"default": []', '"default": [1]', "damaged"),
        ('"key": "words"', '"key": 3', "expected a str"),
        ('"boxes",\n        "value"', '"boxes",\n        "val"', "lacks 'value'"),
    ],
)
def test_damaged_json_is_an_error_with_its_cause(old, new, cause):
    text = tr.schema_of(Sample).to_json()
    assert old in text
    with pytest.raises(tr.SchemaError, match=cause):
        tr.Schema.from_json(text.replace(old, new, 1))


def test_a_model_as_the_default_of_a_json_field_survives():
    inner = model_of(int, a=(float, ...))
    schema = tr.schema_of(model_of(Annotated[inner, tr.AsJson()], inner(x=1, a=2)))
    assert tr.Schema.from_json(schema.to_json()) == schema


def test_the_json_is_strict_even_with_nan_as_a_default():
    text = tr.schema_of(model_of(float, float("nan"))).to_json()
    (field,) = json.loads(text, parse_constant=pytest.fail)["record"]["fields"]
    assert field["default"] == {"$float": "nan"}
