"""Corners of pydantic's types, in which a value could be lost or refused for no good reason."""

import enum
import io
from collections import OrderedDict
from typing import Annotated, Literal, NotRequired

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, Json, RootModel
from typing_extensions import TypedDict

import typedrecord as tr
from tests.payloads import model_of
from tests.types.test_user_types import check_everywhere, holder

Nullable = RootModel[int | None]


class Renamed(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    count: int = Field(serialization_alias="n")


class Frame(TypedDict):
    pixels: NotRequired[Annotated[tr.Array[np.uint8], tr.Shape(None, 2)] | None]
    tags: NotRequired[Annotated[set[int], tr.Via(bytes, pack=bytes, unpack=set)] | None]


class Source(BaseModel):
    kind: Literal["source"] = "source"
    urls: dict[str, HttpUrl]


class Mirror(Source):
    kind: Literal["mirror"] = "mirror"


class Planet(enum.Enum):
    EARTH = (5.97e24, 6.37e6)
    MARS = (6.42e23, 3.39e6)


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (Nullable | None, [Nullable(None), None, Nullable(1)]),
        (list[Nullable | None], [[Nullable(None), None, Nullable(1)]]),
        (Renamed | int, [Renamed(count=1), 1]),
        (Frame, [{}, {"pixels": None, "tags": None}, {"pixels": [[1, 2]], "tags": {200}}]),
        (OrderedDict[str, int] | int, [OrderedDict(b=1, a=2)]),
        (Mirror | Source, [Mirror(urls={"a": "https://example.com"}), Source(urls={})]),
        (Json, ['{"a": [1, null]}', '"text"']),
    ],
)
def test_it_reads_back_equal(annotation, values):
    model = model_of(annotation)
    check_everywhere(model, [model(x=value) for value in values])


def test_a_batch_checks_a_value_inside_a_field_that_members_of_a_union_share():
    columns = {"x.kind": ["mirror"], "x.urls.keys": [["a"]], "x.urls.values": [["no URL"]]}
    writer = tr.Writer(io.BytesIO(), model_of(Mirror | Source))
    with writer, pytest.raises(tr.EncodeError, match="valid URL"):
        writer.write_batch(columns)


@pytest.mark.parametrize("use_enum_values", [False, True])
def test_an_enum_whose_values_have_no_form_is_stored_by_name(use_enum_values):
    model = holder(Planet, use_enum_values=use_enum_values)
    codec = tr.codec_for(model)
    assert tr.codec_for(dict).unpack(codec.pack(model(value=Planet.MARS))) == {"value": [b"MARS"]}
    check_everywhere(model, [model(value=planet) for planet in Planet])
    with pytest.raises(tr.EncodeError, match="expected one of"):
        codec.pack(model.model_construct(value="MARS"))


def test_binary_data_in_json_is_refused_with_a_remedy_that_works():
    class Blob(BaseModel):
        data: bytes

    class Encoded(Blob, ser_json_bytes="base64", val_json_bytes="base64"):
        pass

    model = model_of(Blob | int)
    with pytest.raises(tr.EncodeError, match="ser_json_bytes='base64'"):
        tr.codec_for(model).pack(model(x=Blob(data=b"\xff")))
    model = model_of(Encoded | int)
    check_everywhere(model, [model(x=Encoded(data=b"\xff"))])
