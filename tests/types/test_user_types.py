"""The types that users already have: other kinds of class, pydantic's own types, and JSON."""

import collections
import dataclasses
import enum
import io
import ipaddress
import pickle
import re
import typing
import zoneinfo
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar

import numpy as np
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import NotRequired, TypedDict  # noqa: UP035

import typedrecord as tr
from typedrecord.testing import assert_equal

T = TypeVar("T")


@dataclasses.dataclass
class Point:
    x: Annotated[int, Field(ge=0)]
    tags: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Slotted:
    _id: int
    point: Point | None = None


@dataclasses.dataclass
class Derived:
    words: list[str]
    count: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.count = len(self.words)


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class IntBox(Box[int]):
    label: str = ""


@pydantic.dataclasses.dataclass(config=ConfigDict(alias_generator=to_camel, strict=True))
class Camel:
    first_name: str


class Pair(NamedTuple):
    left: int
    right: "list[Point]" = []  # noqa: RUF012


class Movie(TypedDict):
    title: str
    year: NotRequired[int]
    note: NotRequired[str | None]


class Standard(typing.TypedDict, total=False):
    name: typing.Required[str]
    children: list["Standard"]


Headers = TypedDict("Headers", {"content-type": str, "x.y": int})


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, Field(le=9)]


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    tricks: list[str]


class Fish(BaseModel):
    kind: Literal["fish"] = "fish"
    lives: str


class TextPart(TypedDict):
    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    type: Literal["image"]
    url: str


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []
    twin: "Tree | None" = None


class Ratio(enum.Enum):
    HALF = 0.5
    WHOLE = 1.0


class Heading(enum.Enum):
    UP = (0, 1)


class Colour(enum.StrEnum):
    RED = "red"


class Empty(BaseModel):
    pass


class Oid:
    def __init__(self, text):
        self.text = str(text)

    def __eq__(self, other):
        return self.text == other.text

    def __str__(self):
        return self.text


TextOid = Annotated[
    Oid, pydantic.BeforeValidator(Oid), pydantic.PlainSerializer(str, return_type=str)
]


def holder(annotation, **config):
    config = ConfigDict(arbitrary_types_allowed=True, **config)
    return create_model("Holder", __config__=config, value=(annotation, ...))


def through_batches(schema, records):
    """The records after `write`, `batches` and `write_batch`, which must give the same bytes."""
    codec, first, second = tr.codec_for(schema), io.BytesIO(), io.BytesIO()
    with tr.Writer(first, codec) as writer:
        writer.write_many(records)
    with tr.Writer(second, codec) as writer:
        for batch in tr.Reader(io.BytesIO(first.getvalue()), codec).batches(2):
            writer.write_batch(batch)
    assert second.getvalue() == first.getvalue()
    return list(tr.Reader(io.BytesIO(second.getvalue()), codec))


def check_everywhere(schema, records):
    assert_equal(through_batches(schema, records), records)
    stored = tr.schema_of(schema)
    assert tr.Schema.from_json(stored.to_json()) == stored
    assert stored.problems_reading(stored) == []
    module = {}
    exec(compile(stored.to_source(), "generated", "exec", dont_inherit=True), module)
    generated = tr.codec_for([v for v in module.values() if isinstance(v, type)][-1])
    for payload in map(tr.codec_for(schema).pack, records):
        again = generated.pack(generated.unpack(payload))
        # Read with no type, JSON loses the order of a model's fields.
        assert again == payload or any(column.element == "json" for column in stored.columns)


CLASSES = [
    (Point, [Point(1), Point(2, ["a"])]),
    (Slotted, [Slotted(_id=1), Slotted(_id=2, point=Point(3))]),
    (Derived, [Derived(["a", "b"])]),
    (Box[str], [Box("a")]),
    (IntBox, [IntBox(1, "one")]),
    (Camel, [Camel(firstName="Ada")]),
    (Pair, [Pair(1), Pair(2, [Point(1, ["x"])])]),
    (Movie, [{"title": "a"}, {"title": "b", "year": 1, "note": None}, {"title": "", "note": "n"}]),
    (Headers, [{"content-type": "text/plain", "x.y": 1}]),
]


@pytest.mark.parametrize(
    ("cls", "records"), [*CLASSES, (Standard, [{"name": "a", "children": [{"name": "b"}]}])]
)
def test_any_class_with_fields_is_a_record(cls, records):
    check_everywhere(cls, records)
    assert pickle.loads(pickle.dumps(tr.codec_for(cls))).pack(records[0])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("cls", "values"), CLASSES)
def test_any_class_with_fields_is_a_field_and_an_item(cls, values, strict):
    alone, listed = holder(cls, strict=strict), holder(list[cls], strict=strict)
    check_everywhere(alone, [alone.model_construct(value=value) for value in values])
    check_everywhere(listed, [listed.model_construct(value=values), listed(value=[])])


def test_a_dataclass_is_stored_as_the_model_with_its_fields():
    model = create_model("Point", x=(Annotated[int, Field(ge=0)], ...), tags=(list[str], []))
    assert tr.schema_of(Point) == tr.schema_of(model)


def test_an_enclosing_models_alias_generator_reaches_a_dataclass():
    @dataclasses.dataclass
    class Name:
        first_name: str

    model = holder(Name, alias_generator=to_camel)
    assert [column.key for column in tr.schema_of(model).columns] == ["value/firstName"]
    assert through_batches(model, [model(value=Name("Ada"))])[0].value == Name("Ada")


@pytest.mark.parametrize(
    ("cls", "record", "message"),
    [
        (Point, Point(-1), r"Point\.x\n.*-1 is less than 0"),
        (Point, Point("1"), "expected int, got str"),
        (Box[int], IntBox(1), "IntBox is a subclass"),
        (Pair, (1, []), "expected Pair, got tuple"),
        (Movie, {"title": "a", "stars": 5}, r"extra fields \['stars'\] would be lost"),
        (Movie, {"title": "a", "year": None}, "expected int, got None"),
        (Movie, {}, "the field has no value"),
    ],
)
def test_a_class_that_validates_nothing_is_checked_when_it_is_written(cls, record, message):
    with pytest.raises(tr.EncodeError, match=message):
        tr.codec_for(cls).pack(record)


def test_a_derived_field_that_was_changed_is_refused():
    record = Derived(["a"])
    record.count = 5
    with pytest.raises(tr.EncodeError, match="5 != 1"):
        tr.codec_for(Derived).pack(record)


PAIR_FORM = {"value/left": "int", "value/right/x": "int", "value/right/tags": "str"}
FORMS = [
    (pydantic.HttpUrl, ["https://example.com/a?b=1"], {"value": "str"}),
    (pydantic.EmailStr, ["ada@example.com"], {"value": "str"}),
    (pydantic.IPvAnyAddress, ["::1", "10.0.0.1"], {"value": "str"}),
    (ipaddress.IPv4Network, ["10.0.0.0/8"], {"value": "str"}),
    (zoneinfo.ZoneInfo, ["Europe/Oslo"], {"value": "str"}),
    (Fraction, ["2/3", 4], {"value": "str"}),
    (pydantic.ByteSize, ["1KiB"], {"value": "int"}),
    (re.Pattern, ["^a+$"], {"value": "str"}),
    (pydantic.Base64Bytes, [b"/wA="], {"value": "str"}),
    (pydantic.Json[list[int]], ["[1, 2]"], {"value": "str"}),
    (TextOid, ["abc"], {"value": "str"}),
    (set[pydantic.IPvAnyAddress], [["::1", "10.0.0.1"]], {"value": "str"}),
    (tuple[int, str], [(1, "a")], {"value/0": "int", "value/1": "str"}),
    (list[tuple[str, bool]], [[("a", True)], []], {"value/0": "str", "value/1": "bool"}),
    (collections.deque[int], [[1, 2]], {"value": "int"}),
    (collections.Counter[str], [{"b": 1, "a": 2}], {"value/keys": "str", "value/values": "int"}),
    (dict[str, Any], [{"b": None, "a": [1.5]}], {"value/keys": "str", "value/values": "json"}),
    (dict[tuple[int, int], str], [{(1, 2): "a"}], {"value/keys": "json", "value/values": "str"}),
    (
        Cat | Dog,
        [Cat(lives=9), Dog(tricks=[])],
        {"value/kind": "str", "value/lives": "int", "value/tricks": "str"},
    ),
    (
        list[TextPart | ImagePart],
        [[{"type": "image", "url": "u"}, {"type": "text", "text": "t"}]],
        {"value/type": "str", "value/text": "str", "value/url": "str"},
    ),
    (
        Cat | Fish,
        [Cat(lives=1), Fish(lives="one")],
        {"value/kind": "str", "value/cat/lives": "int", "value/fish/lives": "str"},
    ),
    (Any, [None, 1, "a", {"k": [True]}], {"value": "json"}),
    (JsonValue, [None, [1, {"a": 2.5}]], {"value": "json"}),
    (int | str | None, [1, "1", None], {"value": "json"}),
    (list[int | float], [[1, 1.0]], {"value": "json"}),
    (str | list[TextPart], ["a", [{"type": "text", "text": "t"}]], {"value": "json"}),
    (dict, [{"a": 1}], {"value": "json"}),
    (Ratio, [0.5], {"value": "json"}),
    (Literal["auto", 1], ["auto", 1], {"value": "json"}),
    (None, [None], {"value": "json"}),
    (pydantic.InstanceOf[Cat], [Cat(lives=1)], {"value/kind": "str", "value/lives": "int"}),
    (pydantic.InstanceOf[Pair] | None, [Pair(1)], PAIR_FORM),
    (
        pydantic.InstanceOf[Cat] | pydantic.InstanceOf[Dog],
        [Cat(lives=1), Dog(tricks=[])],
        {"value/kind": "str", "value/lives": "int", "value/tricks": "str"},
    ),
    (Literal[Heading.UP], [Heading.UP], {"value": "str"}),
    (Empty, [{}], {"value": "json"}),
    (
        Tree,
        [{"name": "a", "children": [{"name": "b", "twin": {"name": "c"}}]}],
        {"value/name": "str", "value/children": "json", "value/twin": "json"},
    ),
]


@pytest.mark.parametrize(("annotation", "values", "form"), FORMS)
def test_each_type_has_its_form_and_comes_back(annotation, values, form):
    model = holder(annotation)
    assert {column.key: column.element for column in tr.schema_of(model).columns} == form
    check_everywhere(model, [model(value=value) for value in values])


def test_nan_and_infinity_stay_themselves_in_json():
    model = holder(dict[str, Any])
    record = model(value={"loss": float("nan"), "bound": [float("inf")]})
    payload = tr.codec_for(model).pack(record)
    assert_equal(tr.codec_for(model).unpack(payload), record)
    rebuilt = tr.codec_for(tr.schema_of(model))
    assert rebuilt.pack(rebuilt.unpack(payload)) == payload


def test_a_default_that_pydantic_left_as_text_gets_the_remedy():
    model = create_model("Site", url=(pydantic.HttpUrl, "https://example.com/"))
    with pytest.raises(tr.EncodeError, match="validate_default=True"):
        tr.codec_for(model).pack(model())


def test_an_iterable_is_refused_before_it_is_used_up():
    with pytest.raises(tr.SchemaError, match="declare a list"):
        tr.codec_for(holder(typing.Iterable[int]))


def test_an_ordered_dict_keeps_its_order():
    model = holder(collections.OrderedDict[str, int])
    (record,) = through_batches(model, [model(value={"b": 1, "a": 2})])
    assert list(record.value) == ["b", "a"]


def test_none_under_any_is_null_and_an_optional_omits_the_key():
    def features(annotation):
        model = holder(annotation)
        return tr.codec_for(dict).unpack(tr.codec_for(model).pack(model(value=None)))

    assert features(Any) == features(JsonValue) == {"value": [b"null"]}
    assert features(int | str | None) == {}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, (1, 2)),
        (Any, {1: "a"}),
        (Any, b"bytes"),
        (Any, datetime(2020, 1, 1)),
        (Any, pydantic.SecretStr("s")),
        (Any, object()),
        (dict[str, Any], {"a": {1, 2}}),
        (str | datetime, datetime(2020, 1, 1)),
        (float | Decimal, Decimal("NaN")),
        (list[int] | tuple[int, ...], (1,)),
        (pydantic.HttpUrl, "https://example.com"),
    ],
)
def test_a_value_that_would_come_back_as_another_is_refused(annotation, value):
    model = holder(annotation)
    with pytest.raises(tr.EncodeError, match=r"Holder\.value"):
        tr.codec_for(model).pack(model.model_construct(value=value))


@pytest.mark.parametrize("depth", [210, 5000])
def test_deep_nesting_is_refused_both_ways(depth):
    model, nested, chain = holder(Any), [], Tree(name="")
    for _ in range(depth):
        nested, chain = [nested], Tree(name="", twin=chain)
    for record in (model(value=nested), chain):
        with pytest.raises(tr.EncodeError, match="nested more than 200 levels deep"):
            tr.codec_for(type(record)).pack(record)
    payload = tr.codec_for(dict).pack({"value": "[" * depth + "]" * depth})
    with pytest.raises(tr.DecodeError, match="nested more than 200 levels deep"):
        tr.codec_for(model).unpack(payload)


def test_an_error_in_a_union_with_no_discriminator_is_the_stored_members():
    payload = tr.codec_for(dict).pack({"value/kind": "cat", "value/lives": 10})
    with pytest.raises(tr.DecodeError, match=r"10 is greater than 9$") as caught:
        tr.codec_for(holder(Dog | Cat)).unpack(payload)
    assert [fault["field"] for fault in caught.value.errors()] == ["value.lives"]


@pytest.mark.parametrize(
    ("annotation", "bad"),
    [(ipaddress.IPv4Address, "not an address"), (int | str, "[]"), (pydantic.ByteSize, -1)],
)
def test_batches_hold_text_and_json_to_their_type(annotation, bad):
    model, data = holder(annotation), io.BytesIO()
    with tr.Writer(io.BytesIO(), model) as writer, pytest.raises(tr.EncodeError, match="value"):
        writer.write_batch({"value": [bad]})
    with tr.Writer(data, dict) as writer:
        writer.write({"value": bad})
    with pytest.raises(tr.DecodeError, match="value"):
        list(tr.Reader(io.BytesIO(data.getvalue()), model).batches(1))


class Login(BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize(
    "annotation",
    [
        *(pydantic.SecretStr, pydantic.Secret[int], list[pydantic.SecretBytes]),
        *(int | pydantic.SecretStr, str | list[Login], dict[str, int | Login]),
        *(pydantic.ImportString, pydantic.ImportString[type], int | list[pydantic.ImportString]),
    ],
)
def test_secrets_and_imports_are_refused_at_any_depth(annotation):
    with pytest.raises(tr.SchemaError, match=r"in the clear|import code"):
        tr.codec_for(holder(annotation))


def offered_codec(model, **names):
    """Run the code that a SchemaError offers."""
    with pytest.raises(tr.SchemaError) as caught:
        tr.codec_for(model)
    code = str(caught.value).partition("in its place:")[2].strip()
    return eval(code, {"tr": tr, "np": np, model.__name__: model, **vars(pydantic), **names})


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (pydantic.SecretStr, "s"),
        (pydantic.Secret[int], 1),
        (list[pydantic.SecretBytes] | None, [b"s"]),
        (pydantic.ImportString, "math.cos"),
        (Oid, Oid("a")),
        (np.int32, np.int32(7)),
        (bytearray, bytearray(b"a")),
    ],
)
def test_the_override_that_an_error_offers_works(annotation, value):
    import math

    model = holder(annotation)
    codec = offered_codec(model, Oid=Oid, NAMES={math.cos: "cos"}, OBJECTS={"cos": math.cos})
    check_everywhere(codec, [model(value=value)])


@pytest.mark.slow
def test_the_override_that_is_offered_for_a_torch_tensor_works():
    torch = pytest.importorskip("torch")
    model = holder(torch.Tensor)
    check_everywhere(offered_codec(model, torch=torch), [model(value=torch.eye(2).long())])


UserId = NewType("UserId", int)


class User(BaseModel):
    id: UserId
    joined: datetime
    score: Annotated[float, Field(le=0.1)]
    rough: tr.Float32 = 0.0


@dataclasses.dataclass
class Order:
    user: User
    prices: list[float]
    reference: Oid | None


OVERRIDES = {
    float: tr.Float64,
    UserId: tr.UInt64,
    Oid: Annotated[Oid, tr.Via(str, pack=str, unpack=Oid)],
    "user.joined": pydantic.NaiveDatetime,
    "prices": tr.Key("cost"),
}


def test_overrides_go_by_type_and_by_path():
    codec = pickle.loads(pickle.dumps(tr.codec_for(Order, overrides=OVERRIDES)))
    assert {column.key: column.element for column in tr.schema_of(codec).columns} == {
        "user/id": "uint64",
        "user/joined": "naive_datetime",
        "user/score": "float64",
        "user/rough": "float32",
        "cost": "float64",
        "reference": "str",
    }
    user = User(id=2**63, joined=datetime(2020, 1, 1), score=0.1)
    check_everywhere(codec, [Order(user, [0.1], Oid("a")), Order(user, [], None)])
    with tr.Writer(io.BytesIO(), tr.codec_for(User, overrides={float: tr.Float64})) as writer:  # noqa: SIM117
        with pytest.raises(tr.EncodeError, match=r"0\.2 is greater than 0\.1"):
            writer.write_batch({"id": [1], "joined": [np.datetime64(0, "us")], "score": [0.2]})


def test_a_path_can_name_one_member_of_a_union():
    model = holder(list[Cat | Fish])
    codec = tr.codec_for(model, overrides={"value.Fish.lives": tr.Key("age")})
    keys = [column.key for column in tr.schema_of(codec).columns]
    assert keys == ["value/kind", "value/lives", "value/age"]
    check_everywhere(codec, [model(value=[Cat(lives=1), Fish(lives="one")])])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"joind": datetime}, "'joind' matches no field: did you mean 'joined'"),
        ({"score": Annotated[float, Field(ge=0)]}, "constraint ge"),
        ([float], "overrides maps types or dotted paths"),
    ],
)
def test_a_mistaken_override_is_an_error(overrides, message):
    with pytest.raises(tr.SchemaError, match=message):
        tr.codec_for(User, overrides=overrides)


def test_an_override_lets_a_field_hold_the_none_that_is_its_default():
    model = create_model("Config", size=(int, None))
    with pytest.raises(tr.EncodeError, match=r"add `\| None` to its annotation or override"):
        tr.codec_for(model).pack(model())
    check_everywhere(tr.codec_for(model, overrides={"size": int | None}), [model(), model(size=1)])
    many = holder(list[model])
    codec = tr.codec_for(many, overrides={"value.size": int | None})
    check_everywhere(codec, [many(value=[model(), model(size=1)])])
    required = tr.codec_for(holder(int), overrides={"value": int | None})
    with tr.Writer(io.BytesIO(), required) as writer, pytest.raises(tr.EncodeError, match="value"):
        writer.write_batch({"value": [None]})


class Kitten(Cat):
    kind: Literal["kitten"] = "kitten"
    lives: Annotated[int, Field(ge=9)]


@pytest.mark.parametrize("override", [list[Kitten], list[Cat | Kitten]])
def test_an_override_stores_subclasses_and_holds_them_to_their_own_rules(override):
    model = holder(list[Cat])
    codec = tr.codec_for(model, overrides={"value": override})
    check_everywhere(codec, [model(value=[Kitten(lives=10)])])
    with pytest.raises(tr.EncodeError, match=r"(?s)value\[0\]\.lives.*1 is less than 9"):
        codec.pack(model(value=[Kitten.model_construct(lives=1)]))


def test_an_override_cannot_name_a_class_that_the_field_would_refuse():
    with pytest.raises(tr.SchemaError, match="names Dog, which the class would refuse"):
        tr.codec_for(holder(list[Cat]), overrides={"value": list[Kitten | Dog]})
    model = holder(list[Any])
    codec = tr.codec_for(model, overrides={"value": list[Cat]})
    check_everywhere(codec, [model(value=[Cat(lives=1)])])


@pytest.mark.parametrize(
    ("annotation", "value", "advice", "override"),
    [
        (int, 2**70, "UInt64 holds", tr.Via(str, pack=str, unpack=int)),
        (Cat, Kitten(lives=9), "their union, with Kitten", Cat | Kitten),
    ],
)
def test_a_refused_value_has_a_note_whose_remedy_works(annotation, value, advice, override):
    record = (model := holder(annotation)).model_construct(value=value)
    with pytest.raises(tr.EncodeError) as caught:
        tr.codec_for(model).pack(record)
    assert advice in caught.value.__notes__[0]
    codec = tr.codec_for(model, overrides={"value": override})
    assert codec.unpack(codec.pack(record)) == record
