"""Classes that pydantic reads otherwise than their annotations suggest."""

import dataclasses
import enum
import math
import os
from collections import deque
from datetime import UTC, datetime
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import pydantic
import pytest
from pydantic import (
    Base64Str,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    SkipValidation,
    Tag,
    create_model,
    field_validator,
    with_config,
)
from pydantic.alias_generators import to_camel
from pydantic.experimental.pipeline import validate_as
from pydantic_core import core_schema
from typing_extensions import TypedDict

import typedrecord as tr
from tests.records.columns import batches_of, pack_batch
from typedrecord._types.elements import ELEMENTS
from typedrecord.testing import assert_equal

T, U = TypeVar("T"), TypeVar("U")


def held(annotation, value, **config):
    return create_model("Holder", __config__=config, x=(annotation, ...))(x=value)


def check(record):
    codec = tr.codec_for(type(record))
    payload = codec.pack(record)
    assert codec.unpack(payload) == record
    (batch,), _ = batches_of(type(record), [payload])
    assert pack_batch(codec, batch) == [payload]
    schema = tr.schema_of(codec)
    assert tr.Schema.from_json(schema.to_json()) == schema


@dataclasses.dataclass
class Assigned:
    user_id: int = Field(0, alias="id")


@pydantic.dataclasses.dataclass
class WithClassVar:
    limit: ClassVar[int] = 3
    user_id: int = Field(0, alias="id")


@with_config(alias_generator=to_camel)
class Camel(TypedDict):
    pass


class Inheriting(Camel, total=False):
    user_id: int


@with_config({})
@dataclasses.dataclass
class Unconfigured:
    user_id: int = 0


@dataclasses.dataclass
class Renamed:
    user_id: Annotated[int, Field(serialization_alias="id")] = 0


@pytest.mark.parametrize(
    ("record", "key"),
    [
        (Assigned(7), "user_id"),
        (WithClassVar(id=7), "user_id"),
        (held(Inheriting, {"userId": 7}), "x/user_id"),
        (held(Unconfigured, Unconfigured(7), alias_generator=to_camel), "x/userId"),
        (held(Renamed, Renamed(7), alias_generator=to_camel), "x/user_id"),
    ],
)
def test_a_value_is_given_where_pydantic_looks_for_it_and_keeps_its_key(record, key):
    check(record)
    assert [column.key for column in tr.schema_of(type(record)).columns] == [key]


class Member(NamedTuple):
    user_id: Annotated[int, Field(serialization_alias="id")] = 0


@pytest.mark.parametrize("by_alias", [True, False])
def test_a_named_tuple_is_given_its_values_there_too(by_alias):
    if by_alias and pydantic.VERSION.startswith("2.13"):
        pytest.skip("its core schema has no node for a NamedTuple, so the value is refused")
    check(held(Member, (7,), alias_generator=to_camel, validate_by_alias=by_alias))


@pytest.mark.parametrize("marker", [SkipValidation(), PlainValidator(int)])
def test_a_schema_has_no_constraint_that_pydantic_discards(marker):
    record = held(Annotated[int, Field(gt=0), marker], -1)
    payload = tr.codec_for(type(record)).pack(record)
    assert tr.codec_for(tr.schema_of(type(record))).unpack(payload).x == -1


def hooked(make_schema, dump, dumped=None):
    """A class decorator for a core schema of its own."""

    def decorate(cls):
        serializer = core_schema.plain_serializer_function_ser_schema(dump, return_schema=dumped)
        hook = staticmethod(
            lambda source, handler: make_schema(cls) | {"serialization": serializer}
        )
        cls.__get_pydantic_core_schema__ = hook
        return cls

    return decorate


TEXT = core_schema.str_schema()


def from_text(cls):
    return core_schema.no_info_after_validator_function(lambda text: cls(text.split()), TEXT)


def in_a_chain(cls):
    make = core_schema.no_info_plain_validator_function(lambda text: cls(text.split()))
    return core_schema.chain_schema([TEXT, make])


def or_an_instance(cls):
    return core_schema.union_schema([core_schema.is_instance_schema(cls), from_text(cls)])


@pytest.mark.parametrize("is_dataclass", [False, True])
@pytest.mark.parametrize("dumped", [None, TEXT])
@pytest.mark.parametrize("make_schema", [from_text, in_a_chain, or_an_instance])
def test_a_type_with_a_hook_is_given_what_it_takes(make_schema, dumped, is_dataclass):
    @hooked(make_schema, lambda value: " ".join(value.words), dumped)
    class Words:
        words: list[str]

        def __init__(self, words):
            self.words = words

        def __eq__(self, other):
            return self.words == other.words

    kind = dataclasses.dataclass(Words) if is_dataclass else Words
    model = create_model("Notes", title=(kind, ...), by_day=(dict[str, list[kind]], ...))
    check(model(title="a b", by_day={"monday": ["c d", "e"]}))


def test_so_is_one_whose_hook_is_one_function():
    def parse(cls):
        return core_schema.no_info_plain_validator_function(lambda text: cls(text.strip()))

    @hooked(parse, lambda value: value.text, TEXT)
    class Code:
        def __init__(self, text):
            self.text = text

        def __eq__(self, other):
            return self.text == other.text

    check(held(list[Code], ["a"]))


class Point(BaseModel):
    x: int


class Colour(enum.Enum):
    RED = 1


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


def other_kind(pet):
    return "dog" if dict(pet)["kind"] == "cat" else "cat"


@dataclasses.dataclass
class Event(Generic[T, U]):
    kind: T
    body: U


class Open(TypedDict, extra_items=int):
    name: str


@dataclasses.dataclass
class Order:
    class State(enum.Enum):
        PAID = "paid"

    state: "State"


ByName = Annotated[Colour, BeforeValidator(lambda n: Colour[n]), PlainSerializer(lambda c: c.name)]
Pet = Annotated[Annotated[Cat, Tag("dog")] | Annotated[Dog, Tag("cat")], Discriminator(other_kind)]
Events = list[Event[Literal["a"], int] | Event[Literal["b"], str]]
IN_MILLISECONDS = {"ser_json_temporal": "milliseconds", "val_temporal_unit": "milliseconds"}

RECORDS = {
    "a model that is not validated": held(SkipValidation[tuple[int, Point]], (1, Point(x=2))),
    "an enum by its names": held(ByName, "RED"),
    "a discriminator that is a function": held(list[Pet], [Cat(), Dog()]),
    "two uses of a generic class": held(Events, [Event("a", 1), Event("b", "c")]),
    "extra items": held(Open, {"name": "a", "size": 2}),
    "a nested class by its name": Order(Order.State.PAID),
    "a pipeline": held(Annotated[int, validate_as(int).gt(0)], 1),
    "a tuple of which one item decodes": held(tuple[Base64Str, str], ("aGk=", "aGk=")),
    "a bound that is no integer": held(Annotated[tr.Int64, Field(gt=0.5, le=math.inf)], 1),
    "a unit of time": held(
        datetime | None | list[int], datetime(1970, 1, 2, tzinfo=UTC), **IN_MILLISECONDS
    ),
}


@pytest.mark.parametrize("name", RECORDS)
def test_it_comes_back(name):
    check(RECORDS[name])


def test_a_tag_that_cannot_be_hashed_is_no_tag():
    class Size(enum.Enum):
        SMALL, LARGE = [1], [2]

    small, large = (create_model(one.name, size=(Literal[one], one)) for one in Size)
    holder = create_model("Holder", x=(small | large, ...))
    assert [column.element for column in tr.schema_of(holder).columns] == ["json"]


class Job(BaseModel):
    name: str = "job"
    tags: list[str] = Field(default_factory=lambda: os.environ.get("JOB_TAGS", "").split())
    owners: list[str] | None = Field(default_factory=lambda: os.environ.get("JOB_TAGS") and ["me"])


@pytest.mark.parametrize("annotation", [list[Job], list[Job | int]])
def test_a_blank_value_does_not_take_the_readers_own_default(annotation, monkeypatch):
    record = held(annotation, [Job()])
    codec = tr.codec_for(type(record))
    payload = codec.pack(record)
    monkeypatch.setenv("JOB_TAGS", "nightly")
    assert codec.unpack(payload) == record


@pytest.mark.parametrize("factory", [deque, deque[int], lambda: deque(maxlen=None)])
def test_a_factory_that_uses_only_classes_is_constant(factory):
    model = create_model("Queue", x=(deque[int], Field(default_factory=factory)))
    assert "default []" in str(tr.schema_of(model))


@dataclasses.dataclass
class Login:
    name: str
    password: str = Field("", exclude=True)


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@hooked(lambda cls: core_schema.is_instance_schema(cls), lambda value: "***")
class Token(NamedTuple):
    text: str


Starred = Annotated[str, PlainSerializer(lambda text: "***")]


@pytest.mark.parametrize(
    "record",
    [
        Login("me", "hunter2"),
        held(Token, Token("hunter2")),
        held(Annotated[str, PlainSerializer(SecretStr)], "hunter2"),
        held(tuple[Box[str], Box[Starred]], (Box("a"), Box("hunter2"))),
    ],
)
def test_a_hidden_value_is_refused(record):
    with pytest.raises(tr.EncodeError, match=r"Keep\(\)") as caught:
        tr.codec_for(type(record)).pack(record)
    assert "hunter2" not in str(caught.value)


def test_a_serializer_that_a_hook_puts_around_the_record_masks_its_fields():
    @dataclasses.dataclass
    class Key:
        text: str

        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            stars = core_schema.plain_serializer_function_ser_schema(lambda value: "***")
            return core_schema.no_info_after_validator_function(
                lambda key: key, handler(source), serialization=stars
            )

    with pytest.raises(tr.EncodeError, match="masks the value"):
        tr.codec_for(Key).pack(Key("hunter2"))


def test_a_path_of_another_system_is_refused():
    check(held(PurePath, PurePath("a/b")))
    foreign = PurePosixPath if os.name == "nt" else PureWindowsPath
    record = held(PurePath, foreign("a/b"))
    with pytest.raises(tr.EncodeError, match="would read back as"):
        tr.codec_for(type(record)).pack(record)


def test_a_key_that_its_default_would_fill_is_refused():
    class Options(TypedDict, total=False):
        retries: Annotated[int, Field(default=3)]

    with pytest.raises(tr.EncodeError, match="changes the value"):
        tr.codec_for(Options).pack({})


def test_a_bare_assertion_has_a_cause():
    class Even(BaseModel):
        x: int

        @field_validator("x")
        @classmethod
        def check(cls, value):
            if value % 2:
                raise AssertionError
            return value

    with pytest.raises(tr.EncodeError, match="Assertion failed"):
        tr.codec_for(Even).pack(Even.model_construct(x=1))


class Reading(BaseModel, frozen=True):
    value: Any


@dataclasses.dataclass(frozen=True)
class Sample:
    value: float


@pytest.mark.parametrize("make", [lambda x: (x,), Sample, lambda x: Reading(value=x)])
def test_nan_equals_nan_inside_a_sets_item_and_a_dicts_key(make):
    assert_equal({make(float("nan"))}, {make(float("nan"))})
    assert_equal({make(float("nan")): 1}, {make(float("nan")): 1})
    with pytest.raises(AssertionError):
        assert_equal({make(float("nan"))}, {make(1.0)})


@pytest.mark.parametrize(
    ("element", "word"),
    [
        ("time", "10:30.5"),
        ("time", "9:30,5"),
        ("datetime", "2024-01-02T10.5"),
        ("datetime", "2024-01-02 10:30.5"),
    ],
)
def test_a_fraction_of_a_minute_or_an_hour_is_not_taken_for_one_of_a_second(element, word):
    with pytest.raises(ValueError, match=word):
        ELEMENTS[element].parse(word)
    assert ELEMENTS["time"].parse("00:00:01.5") == 1_500_000


def test_an_extra_field_is_not_lost_behind_a_field_of_its_name():
    class Person(BaseModel, extra="allow"):
        name: str = Field(alias="Name")

    payload = tr.codec_for(Person).pack(person := Person(Name="a", name="b"))
    assert tr.codec_for(Person).unpack(payload) == person
    with pytest.raises(tr.DecodeError, match="extra field 'name' would be lost") as caught:
        tr.codec_for(tr.schema_of(Person)).unpack(payload)
    assert caught.value.errors()


@pytest.mark.parametrize(("tags", "reads"), [(None, True), ("nightly", False)])
def test_a_none_that_was_left_out_is_read_only_while_the_factory_gives_none(
    tags, reads, monkeypatch
):
    if tags:
        monkeypatch.setenv("JOB_TAGS", tags)
    factory = Job.model_fields["owners"].default_factory
    now = create_model("Job", owners=(list[str] | None, Field(default_factory=factory)))
    as_release_2_saved_it = create_model("Job", owners=(list[str] | None, None))
    assert reads != bool(tr.schema_of(now).problems_reading(tr.schema_of(as_release_2_saved_it)))
