"""Doubles, zones and extra fields come back whole, and other readers find the usual features."""

import dataclasses
import datetime as dt
import math
import struct
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    create_model,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

import typedrecord as tr
from tests.records.columns import batches_of, pack_batch
from typedrecord.features import Example, Feature, SequenceExample

BERLIN = ZoneInfo("Europe/Berlin")
NAIVE = dt.datetime(2031, 5, 6, 7, 8)
IN_UTC = NAIVE.replace(tzinfo=dt.UTC)
IN_BERLIN = NAIVE.replace(tzinfo=BERLIN)
SHIFTED = NAIVE.replace(tzinfo=dt.timezone(-dt.timedelta(hours=3, minutes=30)))


class Open(BaseModel, extra="allow"):
    n: int = 0


class Other(BaseModel):
    kind: Literal["other"] = "other"


def holding(annotation, default=..., **config):
    return create_model("Holder", x=(annotation, default), __config__=ConfigDict(**config))


def again(record, **options):
    codec = tr.codec_for(type(record), **options)
    return codec.unpack(codec.pack(record))


def stored(record):
    return Example.FromString(tr.codec_for(type(record)).pack(record))


def texts(feature):
    return [value.decode() for value in feature.bytes_list.value]


def doubles(*values):
    return struct.pack(f"<{len(values)}d", *values)


def nestings(item, plain, special):
    """Records with values of type `item` at every kind of place. `special` needs a companion."""
    member = create_model("Member", kind=(Literal["member"], "member"), value=(item, ...))
    either = member | Other
    members = [member(value=plain), Other(), member(value=special)]
    cases = [
        (item, special),
        (item | None, special),
        (list[item], [plain, special]),
        (list[list[item | None]], [[], [None, special], [plain]]),
        (tuple[item, item], (special, plain)),
        (tuple[str, item], ("a", special)),
        (dict[str, item], {"z": special, "a": plain}),
        (either, members[2]),
        (list[either], members),
        (Annotated[list[item | None], tr.Steps()], [plain, None, special]),
        (Annotated[list[list[item]], tr.Steps()], [[plain], [], [plain, special]]),
        (Annotated[list[either], tr.Steps()] | None, members),
    ]
    return [holding(annotation)(x=value) for annotation, value in cases]


NESTED = [
    *nestings(float, 0.5, 48.858370),
    *nestings(dt.datetime, IN_UTC, IN_BERLIN),
    *nestings(dt.datetime, SHIFTED, NAIVE),
    *nestings(Open, Open(n=1), Open(n=2, z=[0.1, None], a={"y": 1, "b": "é"})),
    holding(dict[float, int])(x={0.1: 1, 0.1 + 1e-12: 2, 0.0: 3}),
    holding(dict[dt.datetime, int])(x={IN_UTC: 1, NAIVE: 2}),
    holding(dict[str, Any])(x={"b": {"z": 1, "a": 2}, "a": 0.1}),
    Open(z=1, a=2),
]


@pytest.mark.parametrize("record", NESTED)
def test_a_value_comes_back_whole_from_any_depth(record):
    assert repr(again(record)) == repr(record)


@pytest.mark.parametrize("record", NESTED[::5])
def test_a_schema_alone_copies_the_payload(record):
    schema = tr.Schema.from_json(tr.schema_of(type(record)).to_json())
    payload, codec = tr.codec_for(type(record)).pack(record), tr.codec_for(schema)
    assert codec.pack(codec.unpack(payload)) == payload


@pytest.mark.parametrize(
    "moment",
    [
        dt.datetime(2030, 10, 27, 2, 15, fold=1, tzinfo=BERLIN),
        dt.datetime(2030, 3, 31, 2, 15, tzinfo=BERLIN),
        dt.datetime(1800, 1, 1, tzinfo=BERLIN),
        dt.datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/London")),
        dt.datetime.max.replace(tzinfo=dt.timezone(dt.timedelta(seconds=1, microseconds=5))),
        dt.datetime.min,
    ],
    ids=["repeated", "skipped", "odd_seconds", "no_offset", "last", "first"],
)
def test_an_awkward_time_keeps_its_clock_and_zone(moment):
    assert repr(again(holding(dt.datetime)(x=moment)).x) == repr(moment)


class Tree(BaseModel, strict=True):
    when: dt.datetime = IN_UTC
    children: list["Tree"] = []


class Timed(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, dt.datetime]
    n: int = 0


REPEATED = dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=BERLIN)
IN_LONDON = dt.datetime(2031, 1, 1, tzinfo=ZoneInfo("Europe/London"))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[dt.datetime | str], [REPEATED, IN_LONDON, NAIVE, "a[b]"]),
        (Tree, Tree(children=[Tree(when=IN_BERLIN), Tree(when=NAIVE)])),
        (set[tuple[int, dt.datetime]], {(1, IN_BERLIN)}),
        (Annotated[dict[dt.datetime, AwareDatetime], tr.AsJson()], {IN_BERLIN: IN_LONDON}),
        (Timed, Timed(seen=IN_BERLIN)),
    ],
)
def test_a_time_inside_json_keeps_its_place(annotation, value):
    record = holding(annotation)(x=value)
    codec = tr.codec_for(type(record))
    assert repr(again(record)) == repr(record)
    (batch,), _ = batches_of(codec, [codec.pack(record)])
    assert pack_batch(codec, batch) == [codec.pack(record)]


def test_a_zone_of_dateutil_keeps_its_name():
    moment = NAIVE.replace(tzinfo=pytest.importorskip("dateutil.tz").gettz("Europe/Berlin"))
    assert again(holding(dt.datetime)(x=moment)).x.tzinfo is BERLIN


def test_json_that_would_lose_a_zone_is_refused():
    model = holding(Annotated[dt.datetime, PlainSerializer(dt.datetime.timestamp), tr.AsJson()])
    assert again(model(x=IN_BERLIN.astimezone(dt.UTC))).x == IN_BERLIN
    with pytest.raises(tr.EncodeError) as caught:
        again(model(x=IN_BERLIN))
    assert caught.value.field == "x"


def test_a_set_is_sorted_and_keeps_a_naive_time_apart_from_its_twin():
    record = holding(set[dt.datetime])(x={IN_UTC, NAIVE, IN_BERLIN})
    zones = texts(stored(record).features.feature["x/_zone"])
    assert zones == ["+02:00[Europe/Berlin]", "+00:00", ""]
    assert again(record) == record


def test_a_companion_has_the_key_of_the_values_and_is_written_only_when_needed():
    model = holding(list[list[float]])
    usual = {"x/ragged_flat_values", "x/ragged_row_lengths_0"}
    assert set(stored(model(x=[[0.25, math.nan, math.inf]])).features.feature) == usual
    features = stored(model(x=[[0.25], [0.3]])).features.feature
    assert features["x/ragged_flat_values"].float_list.value == [0.25, np.float32(0.3)]
    assert features["x/ragged_flat_values/_float64"].bytes_list.value == [doubles(0.25, 0.3)]
    assert set(stored(holding(dt.datetime)(x=IN_UTC)).features.feature) == {"x"}
    assert set(stored(Open()).features.feature) == {"n"}
    assert texts(stored(Open(b=1, a=2)).features.feature["_extra"]) == ['{"b":1,"a":2}']
    features = stored(holding(list[Open])(x=[Open(), Open(a=1)])).features.feature
    assert texts(features["x/_extra"]) == ["{}", '{"a":1}']


def test_a_step_that_needs_no_companion_has_an_empty_one():
    model = holding(Annotated[list[float], tr.Steps()])
    message = SequenceExample.FromString(tr.codec_for(model).pack(model(x=[0.5, 0.3])))
    steps = message.feature_lists.feature_list["x/_float64"].feature
    assert [step.bytes_list.value for step in steps] == [[], [doubles(0.3)]]


def payload_of(features):
    return tr.codec_for(dict).pack(features)


ROUNDED = [float(np.float32(0.3)), 0.0]
COUNT = int(IN_UTC.timestamp()) * 10**6
STALE = [
    *[
        (list[float], {"x": ROUNDED, "x/_float64": held}, ROUNDED)
        for held in (
            doubles(0.3, 0.1),
            doubles(0.3, -1e-60),
            doubles(0.3, math.nan),
            doubles(0.3),
            doubles(0.3, 0.0)[:-1],
            [doubles(0.3), doubles(0.0)],
            7,
            None,
        )
    ],
    (float, {"x": math.inf, "x/_float64": doubles(1e39)}, math.inf),
    (float | None, {"x/_float64": doubles(0.3)}, None),
    *[
        (list[dt.datetime], {"x": [COUNT] * 2, "x/_zone": held}, [IN_UTC] * 2)
        for held in (["+01:00"], ["+01:00", "CET"], ["", "+24:00"], [b"", b"\xff"], [1, 2])
    ],
    *[
        (list[Open], {"x/n": [0, 0], "x/_extra": held}, [Open()] * 2)
        for held in (['{"a":1}'], ['{"a":1}', "[]"], ['{"a":1}', "{"], [1.5, 2.5])
    ],
]


@pytest.mark.parametrize(("annotation", "features", "expected"), STALE)
def test_a_companion_that_does_not_fit_is_ignored_whole(annotation, features, expected):
    codec = tr.codec_for(holding(annotation, extra="forbid"))
    assert repr(codec.unpack(payload_of(features)).x) == repr(expected)


def edited_steps():
    """A model, and two payloads in which another tool has changed or dropped the last step."""
    model = holding(Annotated[list[float], tr.Steps()])
    payload = tr.codec_for(model).pack(model(x=[0.3, 0.7]))
    changed, dropped = SequenceExample.FromString(payload), SequenceExample.FromString(payload)
    changed.feature_lists.feature_list["x"].feature[1].CopyFrom(Feature(float_list={"value": [2]}))
    del dropped.feature_lists.feature_list["x"].feature[1]
    return model, [changed.SerializeToString(), dropped.SerializeToString()]


def test_one_edited_step_spoils_the_companion_of_all():
    model, payloads = edited_steps()
    found = [tr.codec_for(model).unpack(payload).x for payload in payloads]
    assert found == [[ROUNDED[0], 2.0], ROUNDED[:1]]


@pytest.mark.parametrize("name", ["Asia/Tokyo", "Nowhere/Land", "../../etc/passwd", "Europe"])
def test_the_offset_wins_over_a_wrong_name(name):
    payload = payload_of({"x": COUNT, "x/_zone": f"+01:00[{name}]"})
    moment = tr.codec_for(holding(dt.datetime)).unpack(payload).x
    assert (moment, moment.tzinfo) == (IN_UTC, dt.timezone(dt.timedelta(hours=1)))


def beside(annotation, key, default=...):
    return create_model("Two", x=(annotation, ...), y=(Annotated[bytes, tr.Key(key)], default))


TAKEN = [
    (float, "x/_float64", 0.5, 0.3),
    (dt.datetime, "x/_zone", IN_UTC, NAIVE),
    (Open, "x/_extra", Open(), Open(a=1)),
]


@pytest.mark.parametrize(("annotation", "key", "plain", "special"), TAKEN)
def test_a_declared_key_is_no_companion(annotation, key, plain, special):
    model = beside(annotation, key)
    record = model(x=plain, y=doubles(0.5 + 1e-12) if annotation is float else b"")
    assert again(record) == record
    with pytest.raises(tr.EncodeError, match=key):
        again(model(x=special, y=b""))
    assert again(model(x=special, y=b""), overrides={"y": tr.Key("y")}).x == special


def test_a_closed_model_passes_over_companions_that_it_has_no_use_for():
    codec = tr.codec_for(holding(tr.Float32, extra="forbid"))
    features = {"x": 0.3, "x/_float64": doubles(0.3), "_extra": '{"a":1}'}
    assert codec.unpack(payload_of(features)).x == ROUNDED[0]
    assert set(tr.codec_for(dict).unpack(payload_of(features))) == set(features)
    with pytest.raises(tr.DecodeError):
        codec.unpack(payload_of({"x": 0.3, "x/other": 1}))


def test_constraints_see_the_exact_value():
    model = holding(Annotated[float, Field(gt=0, le=0.3)])
    assert [again(model(x=value)).x for value in (0.3, 1e-80)] == [0.3, 1e-80]
    beyond = math.nextafter(0.3, 1)
    with pytest.raises(tr.EncodeError):
        again(model.model_construct(x=beyond))
    with pytest.raises(tr.DecodeError):
        tr.codec_for(model).unpack(payload_of({"x": beyond, "x/_float64": doubles(beyond)}))


@pytest.mark.parametrize("overrides", [{float: tr.Float32}, {"x": list[tr.Float32]}])
def test_an_override_of_float32_rounds(overrides):
    model = holding(list[float])
    payload = tr.codec_for(model, overrides=overrides).pack(model(x=[0.3, 0.0]))
    assert payload == payload_of({"x": ROUNDED})


def test_an_aware_field_refuses_a_naive_time_both_ways():
    model = holding(AwareDatetime)
    assert again(model(x=IN_BERLIN)).x.tzinfo is BERLIN
    with pytest.raises(tr.EncodeError):
        again(model.model_construct(x=NAIVE))
    with pytest.raises(tr.DecodeError):
        tr.codec_for(model).unpack(payload_of({"x": COUNT, "x/_zone": ""}))


@pytest.mark.parametrize(
    ("annotation", "default"),
    [(float, 0.1 + 0.2), (dt.datetime, IN_BERLIN), (dt.datetime, NAIVE), (Open, Open(a=1))],
)
def test_a_default_is_exact_in_a_schema_and_in_its_source(annotation, default):
    schema = tr.Schema.from_json(tr.schema_of(holding(annotation, default)).to_json())
    module = {}
    exec(schema.to_source(), module)
    assert repr(schema.to_model()().x) == repr(module["Holder"]().x) == repr(default)


def test_extras_are_kept_in_every_kind_of_class():
    @with_config(ConfigDict(extra="allow"))
    class Loose(TypedDict):
        n: int

    @with_config(ConfigDict(extra="allow"))
    @dataclasses.dataclass
    class Data:
        n: int

    class Typed(BaseModel, extra="allow"):
        __pydantic_extra__: dict[str, dt.date]

    codec = tr.codec_for(Loose)
    assert codec.unpack(codec.pack({"n": 1, "more": [2]})) == {"n": 1, "more": [2]}
    data = Data(1)
    data.more = "two"
    assert vars(again(data)) == {"n": 1, "more": "two"}
    assert again(Typed(day="2031-05-06")).day == NAIVE.date()


def test_extras_in_a_dict_are_kept_where_a_validator_sees_the_whole_record():
    class Checked(BaseModel):
        x: dict[str, Open]

        @model_validator(mode="after")
        def unchanged(self):
            return self

    record = Checked(x={"a": Open(b=1)})
    assert again(record) == record


def test_extras_alone_keep_a_model_from_taking_its_default():
    class Options(BaseModel, extra="allow"):
        size: int | None = None

    record = holding(Options, Options())(x=Options(colour="red"))
    assert again(record) == record


def test_an_extra_that_would_not_come_back_is_refused():
    clashing = Open()
    clashing.__pydantic_extra__["n"] = 5
    for record in (Open(pair=(1, 2)), Open(thing=object()), clashing):
        with pytest.raises(tr.EncodeError):
            again(record)


def in_version_2(model):
    return tr.Schema.from_json(
        tr.schema_of(model).to_json().replace('"version": 3', '"version": 2')
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (holding(dt.datetime), holding(AwareDatetime)),
        (holding(float, Field(le=0.3)), holding(tr.Float32, Field(le=0.3))),
        (holding(float, Field(gt=0)), holding(tr.Float32, Field(gt=0))),
        (holding(float), beside(float, "x/_float64", b"")),
    ],
)
def test_the_compatibility_check_knows_what_companions_can_hold(old, new):
    assert tr.schema_of(new).problems_reading(tr.schema_of(old))
    assert not tr.schema_of(new).problems_reading(in_version_2(old))
    assert not tr.schema_of(old).problems_reading(tr.schema_of(new))


def test_a_named_zone_that_a_validator_in_json_cannot_parse_is_refused_with_a_remedy():
    def parsed(given):
        return dt.datetime.fromisoformat(given) if isinstance(given, str) else given

    moments = Annotated[list[Annotated[dt.datetime, BeforeValidator(parsed)]], tr.AsJson()]
    model = create_model("Parsed", x=(moments, ...))
    codec, moment = tr.codec_for(model), dt.datetime(2024, 5, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    with pytest.raises(tr.EncodeError, match=r"astimezone\(UTC\)"):
        codec.pack(model(x=[moment]))
    assert codec.unpack(codec.pack(model(x=[moment.astimezone(dt.UTC)]))).x == [moment]
