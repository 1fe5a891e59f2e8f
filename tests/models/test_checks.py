"""What is learned from pydantic's core schema, and what is left to pydantic."""

from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, GetPydanticSchema, Tag

import typedrecord as tr
from typedrecord._models.checks import ModelChecks
from typedrecord._models.walk import bind_model


def checks_of(annotation, **config):
    class Record(BaseModel, **config):
        x: annotation

    return ModelChecks(bind_model(Record))


def with_keys(**keys):
    return GetPydanticSchema(lambda source, handler: handler(source) | keys)


@pytest.mark.parametrize(
    ("annotation", "config", "limits"),
    [
        (Annotated[tr.Float32, Field(ge=0)], {}, [("ge", 0)]),
        (tuple[int, int], {}, [("min_length", 2), ("max_length", 2)]),
        (str, {"str_max_length": 3}, [("max_length", 3)]),
        (float, {"allow_inf_nan": False}, [("allow_inf_nan", False)]),
    ],
)
def test_a_field_gets_its_limits(annotation, config, limits):
    field = checks_of(annotation, **config).root.part(0)
    assert (field.is_known, field.limits) == (True, limits)


@pytest.mark.parametrize(
    ("annotation", "config"),
    [
        (Annotated[int, AfterValidator(abs)], {}),
        (Annotated[int, with_keys(from_a_later_pydantic=True)], {}),
        (str, {"str_to_lower": True}),
    ],
)
def test_anything_else_is_left_to_pydantic(annotation, config):
    assert not checks_of(annotation, **config).root.part(0).is_known


class Point(BaseModel):
    x: Annotated[tr.Float32, Field(le=1)]


def test_the_lean_validator_keeps_bounds_and_still_rounds_behind_the_users_code():
    class Line(BaseModel):
        start: Point
        end: Annotated[Point, BeforeValidator(dict)]

    validate = ModelChecks(bind_model(Line)).lean_validator(fails_fast=False)
    line = validate({"start": {"x": 0.1}, "end": {"x": 0.1}})
    assert line.end == Point(x=0.1)
    with pytest.raises(ValueError, match=r"start\.x"):
        validate({"start": {"x": 2.0}, "end": {"x": 0.5}})


def test_the_members_of_a_union_may_have_labels():
    class Cat(BaseModel):
        kind: Literal["cat"]

    class Dog(BaseModel):
        kind: Literal["dog"]

    class Home(BaseModel):
        pet: Annotated[Cat, Tag("a cat")] | Annotated[Dog, Tag("a dog")]

    codec, home = tr.codec_for(Home), Home(pet=Dog(kind="dog"))
    assert codec.unpack(codec.pack(home)) == home
