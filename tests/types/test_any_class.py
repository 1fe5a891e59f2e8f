"""Whatever survives pydantic's JSON is stored, and what does not is refused by its value."""

import dataclasses
import enum
import io
import json
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pytest
from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis.errors import InvalidArgument
from numpy.typing import NDArray
from pydantic import (
    AnyUrl,
    BaseModel,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ImportString,
    PlainSerializer,
    SecretStr,
    WrapSerializer,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_serializer,
)
from pydantic_core import MISSING, core_schema

import typedrecord as tr
from tests.records.columns import batches_of, pack_batch
from typedrecord.testing import check_roundtrip


class Lenient(BaseModel, arbitrary_types_allowed=True):
    pass


def holder(annotation, default=...):
    return create_model("Holder", __base__=Lenient, x=(annotation, default))


class Point(BaseModel):
    x: int


class PointType:
    """It validates to a model, by a core schema of its own."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        dump = core_schema.plain_serializer_function_ser_schema(Point.model_dump)
        return core_schema.no_info_plain_validator_function(
            Point.model_validate, serialization=dump
        )


class DateOrYear:
    def __get_pydantic_core_schema__(self, source, handler):
        year = core_schema.str_schema(pattern=r"^\d{4}$")
        return core_schema.union_schema([year, core_schema.date_schema()])


class Visit(BaseModel):
    place: PointType
    day: Annotated[date, DateOrYear()]


class Money:
    def __init__(self, cents):
        self.cents = int(cents)

    def __int__(self):
        return self.cents

    def __eq__(self, other):
        return self.cents == other.cents


class Sale(Lenient):
    price: Money

    @field_validator("price", mode="before")
    @classmethod
    def parse(cls, value):
        return Money(value)

    @field_serializer("price")
    def spell(self, value):
        return value.cents


class Link(BaseModel):
    url: AnyUrl | str

    @field_validator("url")
    @classmethod
    def parse(cls, value):
        return AnyUrl(value)


class Unset(BaseModel):
    @model_serializer
    def spell(self):
        return "unset"


class Wired(BaseModel):
    """With its own `__init__`, it takes only the alias."""

    sent_at: int = Field(alias="sentAt")

    def __init__(self, **data):
        super().__init__(**data)


class Sized(BaseModel):
    text: str

    @computed_field
    def size(self) -> int:
        return len(self.text)

    def __init__(self, text, size):
        super().__init__(text=text)


class Tree(BaseModel, defer_build=True):
    children: list["Tree"] = []


class Kind(enum.StrEnum):
    TEXT = "text"


class Reason(enum.StrEnum):
    STOP = "stop"

    @classmethod
    def _missing_(cls, value):
        member = str.__new__(cls, value)
        member._name_ = member._value_ = value
        return member


Free, Bound = TypeVar("Free"), TypeVar("Bound", bound=Point)
Either = TypeVar("Either", int, str)


class Box(BaseModel, Generic[Free, Bound, Either]):
    free: Free
    bound: Bound
    either: Either


class Pair(NamedTuple):
    place: PointType
    count: int


class Call(Lenient):
    stream: io.IOBase


RECORDS = {
    "own core schema": holder(list[PointType] | None)(x=[{"x": 1}]),
    "own core schema in tuples": holder(tuple[PointType, Pair])(x=({"x": 1}, ({"x": 2}, 3))),
    "a date": Visit(place={"x": 1}, day=date(2020, 1, 2)),
    "a year for a date": Visit(place={"x": 1}, day="2020"),
    "the class's serializer": Sale(price=250),
    "the class's validator": Link(url="https://example.org/a"),
    "unused arbitrary type": holder(bytes | io.IOBase | None, None)(),
    "beside an arbitrary type": holder(bytes | io.IOBase)(x=b"a"),
    "unused class that has no form": holder(Call | None, None)(),
    "empty list of an arbitrary type": holder(list[Money])(x=[]),
    "arbitrary default": holder(Callable[[str], int], len)(),
    "unused iterable": holder(Iterable[int] | None, None)(),
    "BaseModel": holder(BaseModel | None, None)(),
    "beside BaseModel": holder(dict[str, Any] | BaseModel)(x={"a": 1}),
    "deferred": Tree(children=[Tree(children=[Tree()])]),
    "enum or text": holder(Kind | str)(x=Kind.TEXT),
    "open enum": holder(list[Reason])(x=["stop", "new"]),
    "default of another type": holder(list[holder(Decimal, 0)])(x=[{}, {"x": "1.5"}]),
    "default of another type, at the top": holder(bool | None, 0)(),
    "unused array of texts": holder(NDArray[np.str_] | None, None)(),
    "type variables": Box(free=[1], bound=Point(x=1), either="a"),
    "parametrised": holder(Box)(x=Box[int, Point, int](free=1, bound=Point(x=1), either=2)),
    "MISSING": holder(int | MISSING, MISSING)(),
    "not MISSING": holder(int | MISSING, MISSING)(x=1),
    "None, not MISSING": holder(int | None | MISSING, MISSING)(x=None),
    "MISSING in a list": holder(list[holder(Any | MISSING, MISSING)])(x=[{}, {"x": None}]),
    "another sentinel": holder(list[holder(str | Unset | None, Unset())])(x=[{}, {"x": None}]),
    "needs its alias": holder(Wired | int)(x=Wired(sentAt=1)),
    "needs its computed field": holder(Sized | int)(x=Sized("ab", 2)),
    "protobuf": holder(list[Timestamp])(x=[Timestamp(seconds=5), Timestamp()]),
}


@pytest.mark.parametrize("name", RECORDS)
def test_it_comes_back_from_records_and_batches(name):
    record = RECORDS[name]
    codec = tr.codec_for(type(record))
    payload = codec.pack(record)
    assert codec.unpack(payload) == record
    (batch,), _ = batches_of(type(record), [payload])
    assert pack_batch(codec, batch) == [payload]


def test_records_are_generated_with_missing_and_not_of_base_model():
    check_roundtrip(holder(int | MISSING, MISSING))
    with pytest.raises(InvalidArgument, match="no values are known"):
        check_roundtrip(holder(BaseModel | None))


def test_a_bound_keeps_its_columns():
    found = {column.key: column.element for column in tr.schema_of(Box).columns}
    assert found == {"free": "json", "bound/x": "int", "either": "json"}


def test_a_date_with_a_hook_stays_a_date_in_an_ordinary_class():
    (column,) = tr.schema_of(holder(Annotated[date, DateOrYear()])).columns
    assert column.element == "date"


def test_a_protobuf_message_is_its_bytes_in_one_order():
    model, one, other = holder(Struct), Struct(), Struct()
    one.update(dict.fromkeys("abcdefgh", 1))
    other.update(dict.fromkeys("hgfedcba", 1))
    payload = tr.codec_for(model).pack(model(x=one))
    assert payload == tr.codec_for(model).pack(model(x=other))
    assert one.SerializeToString(deterministic=True) in payload


@pytest.mark.parametrize(
    ("annotation", "default", "value"),
    [
        (bytes | io.IOBase, ..., io.BytesIO(b"a")),
        (BaseModel | None, None, Point(x=1)),
        (BaseModel | dict, ..., Point(x=1)),
        (Callable[[str], int], len, hash),
        (Call | None, None, Call(stream=io.BytesIO())),
        (Any | MISSING, MISSING, "<unset>"),
        (Box, ..., Box[Point, Point, int](free=Point(x=1), bound=Point(x=1), either=2)),
    ],
)
def test_a_value_that_json_would_lose_is_refused(annotation, default, value):
    model = holder(annotation, default)
    codec = tr.codec_for(model)
    with pytest.raises(tr.EncodeError, match=r"Holder\.x"):
        codec.pack(model(x=value))


def test_a_refused_iterator_is_not_used_up():
    record = holder(Iterable[int] | None)(x=[1, 2])
    with pytest.raises(tr.EncodeError, match="use it up"):
        tr.codec_for(type(record)).pack(record)
    assert list(record.x) == [1, 2]


def test_the_override_that_a_refused_value_is_offered_works():
    model = holder(dict[str, bytearray])
    record = model(x={"a": bytearray(b"\xff")})
    with pytest.raises(tr.EncodeError) as caught:
        tr.codec_for(model).pack(record)
    codec = tr.codec_for(model, overrides=eval(str(caught.value).rpartition("overrides=")[2]))
    assert codec.unpack(codec.pack(record)) == record


def test_a_class_with_no_storable_value_is_refused():
    with pytest.raises(tr.SchemaError, match=r"Holder\.x\.stream: IOBase has no stored form"):
        tr.codec_for(holder(Call))


@pytest.mark.parametrize(
    "annotation",
    [
        SecretStr | Money | None,
        tuple[Money, ImportString] | None,
        TypeVar("Secret", bound=SecretStr),
        Annotated[Money, GetPydanticSchema(lambda _, handler: handler(ImportString))] | io.IOBase,
    ],
)
def test_secrets_and_imports_stay_refused(annotation):
    with pytest.raises(tr.SchemaError):
        tr.codec_for(holder(annotation))


def test_a_class_that_pydantic_cannot_validate_is_a_schema_error():
    class Odd(NamedTuple):
        x: Annotated[int, GetPydanticSchema(lambda *_: {"type": "no such type"})]

    with pytest.raises(tr.SchemaError, match="pydantic cannot validate Odd"):
        tr.codec_for(Odd)


@pytest.mark.slow
def test_classes_that_all_refer_to_each_other():
    names = [f"M{n}" for n in range(9)]
    links = {name.lower(): (f"{name} | None", None) for name in names}
    tags = {name: (Literal[name], name) for name in names}
    models = {name: create_model(name, tag=tags[name], **links) for name in names}
    for model in models.values():
        model.model_rebuild(_types_namespace=models)
    record = models["M0"](m1={"m2": {"m3": {"m0": {}}}})
    codec = tr.codec_for(models["M0"])
    assert codec.unpack(codec.pack(record)) == record
    assert "m1/tag" in {column.key for column in tr.schema_of(codec).columns}


class Match(BaseModel):
    key: str
    text: str | None = None
    limit: int | None = None


class Anything(BaseModel):
    anything: int | None = None


class Nothing(BaseModel):
    nothing: int | None = None


def stored_feature(record):
    features = tr.codec_for(dict).unpack(tr.codec_for(type(record)).pack(record))
    return features["x"]


def assert_comes_back(record):
    """As a record and through a batch, which must write the same bytes."""
    codec = tr.codec_for(type(record))
    payload = codec.pack(record)
    file = io.BytesIO()
    with tr.Writer(file, type(record)) as writer:
        writer.write(record)
    (batch,) = tr.Reader(io.BytesIO(file.getvalue()), type(record)).batches(1)
    again = io.BytesIO()
    with tr.Writer(again, type(record)) as writer:
        writer.write_batch(batch)
    assert again.getvalue() == file.getvalue()
    assert codec.unpack(payload) == record
    return codec.unpack(payload)


def test_json_leaves_out_a_none_that_was_never_set():
    record = holder(list[Match | str])(x=[Match(key="a", limit=None), "b"])
    assert list(stored_feature(record)) == [b'{"key":"a","limit":null}', b'"b"']
    assert assert_comes_back(record).x[0].model_fields_set == {"key", "limit"}


@pytest.mark.parametrize("member", [Anything(), Nothing()])
def test_json_keeps_the_nones_that_tell_a_unions_members_apart(member):
    assert_comes_back(holder(Anything | Nothing)(x=member))


@pytest.mark.parametrize("bounds", [Field(ge=0, le=2**64 - 1), Field(gt=0, lt=2**64)])
@pytest.mark.parametrize("value", [1, 2**63, 2**64 - 1])
def test_an_int_with_the_bounds_of_a_hash_is_unsigned(bounds, value):
    assert_comes_back(holder(Annotated[int, bounds])(x=value))


def from_milliseconds(count):
    return datetime.fromtimestamp(count / 1000, UTC)


@pytest.mark.parametrize(
    ("kind", "parse", "dump", "given"),
    [
        (datetime, datetime.fromisoformat, None, "2031-05-06T07:08:09+02:00"),
        (date, date.fromisoformat, None, "2031-05-06"),
        (datetime, from_milliseconds, lambda at: int(at.timestamp() * 1000), 1_700_000_000_500),
        (Decimal, lambda text: text.replace(",", ""), None, "1,234.50"),
        (list[str], lambda text: text.split(","), lambda tags: ",".join(tags), "a,b"),
        (AnyUrl, lambda text: text.strip(), None, " https://example.com/a"),
        (int, lambda text: int(text, 16), lambda number: hex(number), "0x" + "f" * 40),
        (dict[str, int], lambda text: json.loads(text), lambda held: json.dumps(held), '{"a": 1}'),
    ],
)
def test_a_validator_that_takes_only_json_is_given_that(kind, parse, dump, given):
    annotation = Annotated[kind, BeforeValidator(parse), *[PlainSerializer(dump)] * bool(dump)]
    assert_comes_back(holder(annotation)(x=given))
    assert_comes_back(holder(annotation | None, None)(x=given))
    assert_comes_back(holder(annotation | None, None)())


def test_so_is_a_method_and_the_validator_of_an_item():
    class Event(BaseModel):
        days: list[Annotated[date, BeforeValidator(date.fromisoformat)]]
        at: datetime

        @field_validator("at", mode="before")
        @classmethod
        def parse(cls, text):
            return text.replace("Z", "+00:00")

    assert_comes_back(Event(days=["2031-05-06"], at="2031-05-06T07:08:09Z"))


def test_a_time_stays_a_number_if_its_validator_takes_some_times():
    def recent(value):
        if isinstance(value, datetime) and value < datetime(2020, 1, 1):
            raise ValueError("too old")
        return value

    record = holder(Annotated[datetime, BeforeValidator(recent)])(x=datetime(2031, 1, 1))
    assert list(stored_feature(record)) == [1_924_992_000_000_000]


def test_a_whole_number_in_a_float_is_not_taken_for_a_masked_one():
    @dataclasses.dataclass
    class Usage:
        tokens: int = 0
        seconds: float = 0

    annotation = Annotated[Usage, WrapSerializer(lambda value, dump: dump(value))]
    assert_comes_back(holder(annotation)(x=Usage()))


def test_a_subclass_is_named_though_its_field_is_hidden():
    class Labelled(Point):
        label: str

    class Hiding(BaseModel, hide_input_in_errors=True):
        x: Point

    with pytest.raises(tr.EncodeError, match="Labelled is a subclass") as caught:
        tr.codec_for(Hiding).pack(Hiding(x=Labelled(x=1, label="hunter2")))
    assert "hunter2" not in str(caught.value)
