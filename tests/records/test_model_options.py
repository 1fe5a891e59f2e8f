"""Models with pydantic's other features round-trip, and its traps are avoided."""

import enum
import itertools
import pickle
from datetime import date
from typing import Annotated, Generic, Literal, TypeVar
from uuid import UUID

import numpy as np
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    computed_field,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType

import typedrecord as tr
from tests.payloads import features_of, ints, model_of, payload_of
from typedrecord.testing import assert_equal, assert_roundtrip, check_roundtrip

T = TypeVar("T")


class Size(enum.Enum):
    SMALL = 1


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")
    size: Size
    day: date
    ids: frozenset[UUID]
    pair: tuple[bool, bool]
    later: "Later | None" = None


class Later(BaseModel):
    model_config = ConfigDict(strict=True)
    values: tr.Array[np.float16]


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_enum_values=True)
    first_name: str = "none"
    shirt_size: Size


class Aliased(BaseModel):
    plain: int = Field(1, alias="a")
    chosen: int = Field(2, validation_alias=AliasChoices("b", "c"))
    deep: int = Field(3, validation_alias=AliasPath("d", 0, "e"))
    keyed: Annotated[int, tr.Key("k")] = Field(4, alias="f")
    hidden: Annotated[int, tr.Keep()] = Field(5, exclude=True)
    _cache: int = PrivateAttr(0)

    def __init__(self, **data):
        super().__init__(**data)

    @computed_field
    @property
    def total(self) -> int:
        return self.plain + self.chosen


class Page(BaseModel, Generic[T]):
    items: list[T]


class Words(RootModel[list[str]]):
    pass


class Circle(BaseModel):
    shape: Literal[Size.SMALL] = Field(alias="type")
    extent: float


class Grid(BaseModel):
    shape: Literal[2, 3] = Field(alias="type")
    extent: Annotated[list[int], tr.Key("cells")]


class Blob(BaseModel):
    shape: Literal[4] = Field(alias="type")


class Chain(BaseModel):
    rest: Annotated[
        "Chain | None",
        tr.Via(
            str, pack=lambda c: c.model_dump_json(), unpack=lambda t: Chain.model_validate_json(t)
        ),
    ] = None


class Unknown:
    __slots__ = ("number",)

    def __init__(self, number):
        self.number = number


Keyed = TypeAliasType("Keyed", Annotated[int, tr.Key("inner"), Field(ge=0)])
ThroughInt = Annotated[Unknown | None, tr.Via(int, pack=lambda u: u.number, unpack=Unknown)]
Figure = Annotated[Circle | Grid, Field(discriminator="shape")]
Letters = TypeAliasType("Letters", Literal["a", "b"])
Figures = TypeAliasType("Figures", Circle | Grid)
Narrow = TypeAliasType("Narrow", np.float32)
MODELS = [
    model_of(Letters | Literal["z"], y=(Literal[Letters, "y"], ...), z=(tr.Array[Narrow], ...)),
    model_of(Annotated[Figures | Blob, Field(discriminator="shape")]),
    model_of(Annotated[list[Size], tr.AsJson()], __config__=ConfigDict(use_enum_values=True)),
    model_of(enum.Flag("Few", "A B"), many=(enum.Flag("Many", list("ABCDEFGHIJ")), ...)),
    model_of(tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]]),
    *(Strict, Camel, Aliased, Page[Camel], Words, model_of(list[Words])),
    *(model_of(Keyed | None), model_of(ThroughInt), model_of(list[Figure])),
]


@pytest.mark.parametrize("model", MODELS)
def test_it_round_trips(model):
    check_roundtrip(model)


def test_the_key_is_the_marker_else_the_alias_else_the_name():
    record = Aliased(a=6, c=7, d=[{"e": 8}], f=9, hidden=10)
    payload = tr.codec_for(Aliased).pack(record)
    expected = {"a": ints(6), "chosen": ints(7), "deep": ints(8), "k": ints(9), "hidden": ints(10)}
    assert features_of(payload) == expected
    assert_equal(tr.codec_for(Aliased).unpack(payload), record)
    assert [column.key for column in tr.schema_of(Camel).columns] == ["firstName", "shirtSize"]


def test_markers_and_constraints_are_found_inside_optionals_lists_and_aliases():
    (column,) = tr.schema_of(model_of(Keyed | None)).columns
    assert (column.key, column.constraints.ge) == ("inner", 0)
    (column,) = tr.schema_of(model_of(list[Annotated[tr.Float64, Field(lt=2)]] | None)).columns
    assert (column.element, column.constraints.lt) == ("float64", 2)


def test_an_error_names_the_field_and_not_its_alias():
    model = model_of(int, Field(alias="key", ge=0))
    with pytest.raises(tr.DecodeError, match=r"Record.x\n  feature 'key': -1 is less than 0"):
        tr.codec_for(model).unpack(payload_of({"key": ints(-1)}))


def test_members_that_store_a_field_differently_each_get_a_column():
    paths = [column.path for column in tr.schema_of(model_of(Figure)).columns]
    assert paths == ["x.shape", "x.Circle.extent", "x.Grid.extent"]


def test_a_changing_default_is_computed_for_each_record_and_not_for_the_schema():
    codec = tr.codec_for(model_of(int, Field(default_factory=itertools.count().__next__)))
    assert [codec.unpack(b"").x for _ in range(2)] == [0, 1]


def test_a_class_that_pydantic_does_not_know_goes_to_json_through_its_wire_type():
    model = model_of(ThroughInt)
    assert model(x=Unknown(3)).model_dump_json() == '{"x":3}'
    assert model.model_validate_json('{"x":3}').x.number == 3


def test_via_can_be_on_a_field_that_refers_to_its_own_model():
    record = Chain(rest=Chain(rest=Chain()))
    assert tr.codec_for(Chain).unpack(tr.codec_for(Chain).pack(record)) == record


def test_a_codec_pickles():
    codec = pickle.loads(pickle.dumps(tr.codec_for(Camel)))
    record = Camel(shirtSize=1)
    assert codec.unpack(codec.pack(record)) == record


@pytest.mark.parametrize("markers", [(), (tr.Shape(2),)])
def test_an_array_field_can_be_marked_strict(markers):
    class Record(BaseModel):
        x: Annotated[tr.Array[np.int8], Field(strict=True), *markers]
        y: Annotated[tr.Array[np.int8], *markers, Field(strict=True)]

    record = Record(x=np.int8([1, 2]), y=np.int8([3, 4]))
    assert_roundtrip(record)
    assert record.model_dump_json() == '{"x":[1,2],"y":[3,4]}'
    assert Record.model_json_schema()["properties"]["y"]["items"] == {"type": "integer"}
