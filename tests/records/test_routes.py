"""The quick ways to write and read a record give just what the careful ones do."""

import enum
import itertools
import math
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    create_model,
    field_validator,
    model_validator,
)

import typedrecord as tr
from tests.batches.test_reading import mutated
from tests.generated import models_with_records
from typedrecord._records.resolve import model_codec
from typedrecord._records.routing import QuickWay
from typedrecord.testing import assert_equal


def careful(model, **left_out):
    """A codec that reads every payload back, and validates with the model's own validator."""
    return replace(model_codec(model), quick=QuickWay(**left_out))


def careful_steps(codec, action, argument):
    """The steps of the careful way that a codec takes to `pack` or `unpack`."""
    steps = []

    def noting(name):
        return lambda value: steps.append(name) or getattr(codec, name)(value)

    watched = replace(codec, to_cells=noting("to_cells"), from_cells=noting("from_cells"))
    getattr(watched, action)(argument)
    return steps


def outcome(function, argument):
    try:
        return function(argument)
    except (tr.EncodeError, tr.DecodeError) as error:
        return str(error)


def check_agreement(model, record):
    quick, slow = tr.codec_for(model), careful(model)
    assert outcome(quick.pack, record) == outcome(slow.pack, record)


def check_reading(model, payload):
    found, expected = (outcome(c.unpack, payload) for c in (tr.codec_for(model), careful(model)))
    assert_equal(found, expected)
    assert insides(found) == insides(expected)


def insides(value):
    """What equality overlooks: exact types, the order of fields, and pydantic's own attributes."""
    if isinstance(value, BaseModel):
        own = (value.model_fields_set, insides(value.model_extra), value.__pydantic_private__)
        return type(value), own, [(name, insides(item)) for name, item in vars(value).items()]
    if isinstance(value, dict):
        return type(value), [(key, insides(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [*map(insides, value)]
    return type(value), type(getattr(value, "tzinfo", None))


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


def near(numbers):
    return [math.nextafter(n, to) for n in numbers for to in (-math.inf, n, math.inf)]


def bounds(numbers):
    names = st.sampled_from(["gt", "ge", "lt", "le"])
    return st.builds(lambda name, n: Field(**{name: n}), names, st.sampled_from(numbers))


WHOLE = [-(2**63) - 1, -(2**63), -1, 0, 1, 2, 2**63 - 1, 2**63]
REAL = [0, 1e-60, 0.1, float(np.float32(0.1)), 0.5, 1, 2.0**24 + 1, 1e39]
LENGTHS = st.builds(
    lambda name, n: Field(**{name: n}),
    st.sampled_from(["min_length", "max_length"]),
    st.integers(0, 2),
)
OTHERS = st.sampled_from([AfterValidator(lambda v: v), AfterValidator(lambda v: v * 2)])
MOMENT = datetime(2020, 1, 1, tzinfo=UTC)


def leaf(types, markers, values):
    annotations = st.builds(
        lambda kind, some: Annotated[kind, *some] if some else kind,
        st.sampled_from(types),
        st.lists(markers, max_size=2),
    )
    return st.tuples(annotations, st.just(st.sampled_from(values)))


LEAVES = st.one_of(
    leaf(
        [int, tr.Int64, tr.UInt64],
        bounds(WHOLE) | OTHERS | st.just(Field(multiple_of=2)),
        [*WHOLE, True, np.int64(1), "1"],
    ),
    leaf(
        [float, tr.Float32, tr.Float64],
        bounds(REAL) | OTHERS | st.just(Field(allow_inf_nan=False)),
        [*near(REAL), 1, math.nan, math.inf],
    ),
    leaf(
        [str],
        LENGTHS | OTHERS | st.sampled_from([StringConstraints(to_lower=True), Field(pattern="^a")]),
        ["", "a", "A", "\u00e9\u00e9", "abc", "\ud800", b"a"],
    ),
    leaf([bytes], LENGTHS, [b"", b"a", b"abc", bytearray(b"a"), "a"]),
    leaf(
        [Size, Literal[1, 2], bool],
        st.just(Field(strict=True)) | st.just(Field()),
        [Size.SMALL, 1, 2, 3, True],
    ),
    leaf(
        [datetime], bounds([MOMENT]), [MOMENT, datetime(2020, 1, 1), MOMENT.replace(microsecond=1)]
    ),
    leaf(
        [tr.Array[np.int64], Annotated[tr.Array[np.int64], tr.Shape(2)]],
        LENGTHS,
        [np.arange(n) for n in range(4)] + [np.zeros(2), np.ones((2, 1), int)],
    ),
)
_names = (f"Model{number}" for number in itertools.count())


@st.composite
def around(draw, inner):
    """A container of the inner type, with a strategy for values that are often just outside it."""
    kind, values = draw(inner)
    some = st.lists(values, max_size=3)
    match draw(st.sampled_from(["list", "tuple", "pair", "optional", "dict", "model", "steps"])):
        case "list":
            return Annotated[list[kind], draw(LENGTHS)], some
        case "tuple":
            return tuple[kind, ...], some.map(tuple)
        case "pair":
            return tuple[kind, kind], some.map(tuple)
        case "optional":
            return kind | None, st.none() | values
        case "dict":
            return dict[str, kind], st.dictionaries(st.sampled_from("ab"), values)
        case "steps":
            return Annotated[list[kind], tr.Steps()], some
    config = draw(st.sampled_from([{}, {}, {"str_max_length": 1}, {"allow_inf_nan": False}]))
    model = create_model(
        next(_names), __config__=ConfigDict(**config), x=(kind, ...), y=(int | None, None)
    )
    return model, values.map(lambda value: model.model_construct(x=value))


@settings(max_examples=300)
@given(st.recursive(LEAVES, around, max_leaves=3), st.data())
def test_the_quick_check_refuses_exactly_what_the_full_one_does(field, data):
    annotation, values = field
    try:
        model = create_model("Record", x=(annotation, ...))
        tr.codec_for(model)
    except (tr.SchemaError, TypeError, RuntimeError):
        return
    for value in data.draw(st.lists(values, min_size=6, max_size=6)):
        record = model.model_construct(x=value)
        check_agreement(model, record)
        unchecked = careful(model, types_suffice=True)
        if isinstance(payload := outcome(unchecked.pack, record), bytes):
            check_reading(model, payload)


@given(models_with_records(), st.data())
def test_generated_models_go_both_ways_alike(drawn, data):
    model, records = drawn
    for record in records:
        check_agreement(model, record)
        payload = tr.codec_for(model).pack(record)
        check_reading(model, payload)
        check_reading(model, mutated(data, payload))


class Box(BaseModel):
    left: Annotated[tr.Float32, Field(ge=0, le=1)]
    size: Size
    note: str | None = None


class Scene(BaseModel):
    time: datetime
    boxes: list[Box]
    name: str

    @field_validator("name")
    @classmethod
    def counted(cls, name):
        CALLS.append(name)
        return name


CALLS = []


SCENE = Scene(time=MOMENT, boxes=[Box(left=0.5, size=1)], name="a")
HAS_ROUTES = tr.backend() == "native"  # Without the kernel, every record goes the careful way.


def test_the_careful_codec_takes_every_step():
    codec = careful(Scene)
    assert careful_steps(codec, "pack", SCENE) == ["to_cells", "from_cells", "to_cells"]
    assert careful_steps(codec, "unpack", codec.pack(SCENE)) == ["from_cells"]


def test_the_quick_codec_takes_none_and_asks_pydantic_only_about_the_field_with_a_validator():
    codec = model_codec(Scene)
    CALLS.clear()
    assert (careful_steps(codec, "pack", SCENE) == [], CALLS) == (HAS_ROUTES, ["a"])
    assert (careful_steps(codec, "unpack", codec.pack(SCENE)) == []) == HAS_ROUTES


class Login(BaseModel):
    name: str
    password: str = Field("", exclude=True)
    token: str | None = Field(None, exclude=True)
    tries: list[int] = Field(default_factory=list, exclude=True)


def test_excluded_fields_that_have_their_defaults_go_the_quick_way():
    steps = careful_steps(model_codec(Login), "pack", Login(name="a", password=""))
    assert (steps == []) == HAS_ROUTES


@pytest.mark.parametrize("given", [{}, {"password": "p"}, {"token": ""}, {"tries": [1]}])
def test_both_ways_leave_out_and_refuse_the_same_excluded_values(given):
    record = Login(name="a", **given)
    check_agreement(Login, record)
    assert isinstance(outcome(tr.codec_for(Login).pack, record), str if given else bytes)


def test_a_validator_that_sees_other_fields_sees_them_when_writing():
    class Span(BaseModel):
        start: int
        end: int

        @field_validator("end")
        @classmethod
        def after_start(cls, end, info):
            assert end >= info.data["start"], "it ends before it starts"
            return end

    class Choice(BaseModel):
        text: str | None = None

        @model_validator(mode="after")
        def was_given(self):
            assert "text" in self.model_fields_set, "text was not given"
            return self

    model, other = (
        create_model("Record", spans=(list[Span], ...)),
        create_model("Other", choice=(Choice, ...)),
    )
    assert tr.codec_for(model).pack(model(spans=[Span(start=1, end=2)]))
    with pytest.raises(tr.EncodeError, match="ends before it starts"):
        tr.codec_for(model).pack(model(spans=[Span.model_construct(start=1, end=0)]))
    with pytest.raises(tr.EncodeError, match="text was not given"):
        tr.codec_for(other).pack(other(choice=Choice(text=None)))


def test_a_reader_runs_the_users_validators_once_even_for_a_bad_record():
    CALLS.clear()
    record = {"time": 0, "name": "a", "boxes/left": 2.0, "boxes/size": 1}
    with pytest.raises(tr.DecodeError, match=r"2\.0 is greater than 1"):
        tr.codec_for(Scene).unpack(tr.codec_for(dict).pack(record))
    assert CALLS == ["a"]


def test_a_reader_still_converts_what_does_not_come_from_the_wire():
    class Record(BaseModel):
        rounded: tr.Float32 = 0.1
        doubled: Annotated[float, AfterValidator(lambda v: v / 10), *tr.Float32.__metadata__]

    record = tr.codec_for(Record).unpack(tr.codec_for(dict).pack({"doubled": 1.0}))
    assert record.rounded == record.doubled == float(np.float32(0.1))


class Frozen(BaseModel, frozen=True, strict=True):
    label: int = Field(ge=0, alias="class")
    size: Size = Size.SMALL
    note: str | None = None
    tags: list[str] = []
    seen: list[int] = Field(default_factory=list)


class Moments(BaseModel):
    label: int
    moment: datetime = MOMENT
    day: date
    hour: time
    span: timedelta
    id: uuid.UUID


class Private(BaseModel):
    label: int
    _calls: int = PrivateAttr(3)


def labelled(config=None, **fields):
    return create_model(next(_names), __config__=config, label=(int, ...), **fields)


@pytest.mark.parametrize(
    ("model", "finishes"),
    [
        (Frozen, True),
        (create_model("Due", __base__=Moments, moment=(datetime, ...)), True),
        (labelled(size=(Size, ...)), True),
        (Moments, False),
        (Private, False),
        (labelled({"extra": "allow"}), True),
        (labelled({"use_enum_values": True}, size=(Size, ...)), False),
        (labelled({"validate_default": True}, share=(float, 1)), False),
        (labelled(share=(float, Field(1, validate_default=True))), False),
        (labelled(seen=(list[int], [1])), False),
        (labelled(twice=(int, Field(default_factory=lambda data: 2 * data["label"]))), False),
    ],
)
def test_the_kernel_makes_a_record_only_where_pydantic_would_make_the_same(model, finishes):
    assert bool(model_codec(model).quick.finish) == (finishes and tr.backend() == "native")
    moments = {"moment": 1, "day": 2, "hour": 3, "span": 4, "id": str(uuid.UUID(int=5))}
    needed = {"label": 1, "class": 1} | moments
    for features in (needed, needed | {"size": 2, "tags": ["a"]}, needed | {"class": -1}):
        keys = {column.key for column in tr.schema_of(model).columns}
        check_reading(model, tr.codec_for(dict).pack({k: features[k] for k in keys & {*features}}))


def test_records_share_neither_a_default_list_nor_their_set_of_fields():
    payload = tr.codec_for(Frozen).pack(Frozen(**{"class": 1}))
    only_label = tr.codec_for(dict).pack({tr.schema_of(Frozen).columns[0].key: 1})
    for data in (payload, only_label):
        one, other = (tr.codec_for(Frozen).unpack(data) for _ in range(2))
        assert one.tags is not other.tags
        assert one.model_fields_set is not other.model_fields_set


@pytest.mark.parametrize("steps", [[], [1], [1, 2, 3]])
def test_an_array_of_steps_is_held_to_its_shape_when_read(steps):
    pair = create_model("Pair", x=(Annotated[tr.Array[np.int64], tr.Shape(2), tr.Steps()], ...))
    loose = create_model("Loose", x=(Annotated[list[int], tr.Steps()], ...))
    with pytest.raises(tr.DecodeError, match="shape"):
        tr.codec_for(pair).unpack(tr.codec_for(loose).pack(loose(x=steps)))
