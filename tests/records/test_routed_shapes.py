"""Unions, dicts, JSON, extra fields and validators go the quick way, with the same results."""

import gc
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    Field,
    JsonValue,
    create_model,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypeAliasType, TypedDict

import typedrecord as tr
from tests.batches.test_reading import mutated
from tests.fuzz.records import JUNK, MAKERS, places_in
from tests.generated import class_of, is_storable
from tests.records.test_routes import (
    HAS_ROUTES,
    careful,
    careful_steps,
    check_agreement,
    check_reading,
    outcome,
)
from typedrecord._records.resolve import model_codec
from typedrecord.testing import assert_equal, records

CALLS = []


def noted(value):
    CALLS.append(repr(value))
    return value


def not_negative(number):
    assert noted(number) != -1, "it is -1"
    return number


LEAVES = [
    *(int, float, bool, datetime, JsonValue, int | str, Literal["a", "b"], tuple[int, int]),
    Annotated[str, Field(max_length=2)],
    Annotated[str, AfterValidator(noted), AfterValidator(lambda text: text[:1])],
    Annotated[int, Field(lt=300), AfterValidator(not_negative)],
]


def with_validator(model, function):
    validators = {"last": model_validator(mode="after")(function)}
    return create_model(model.__name__, __base__=model, __validators__=validators)


@st.composite
def classes(draw, depth, name="Inner", kinds=("model", "open model", "typed dict"), **given):
    for key in draw(st.lists(st.sampled_from("abc"), min_size=not given, max_size=3, unique=True)):
        annotation, default = draw(shapes(depth))
        choices = [(annotation, ...), (annotation, default), (annotation | None, default)]
        if draw(st.integers(0, 7)) == 7:
            annotation = Annotated[annotation, AfterValidator(noted)]
        given[key] = draw(st.sampled_from([*choices, *[(annotation | None, None)] * 2]))
    model = class_of(kind := draw(st.sampled_from(kinds)), name, given)
    has_validator = kind != "typed dict" and draw(st.integers(0, 4)) == 4
    return with_validator(model, noted) if has_validator else model


@st.composite
def shapes(draw, depth):
    """An annotation that the kernel can convert, and a default that it may have."""
    match draw(
        st.sampled_from(["leaf", "list", "list", "dict", "class", "union"][: 1 + 5 * depth])
    ):
        case "list":
            item = draw(shapes(depth - 1))[0]
            return list[draw(st.sampled_from([item, item, item | None]))], []
        case "dict":
            return dict[draw(st.sampled_from([str, int])), draw(shapes(depth - 1))[0]], {}
        case "class":
            return draw(classes(depth - 1)), ...
        case "union":
            left, right = (
                draw(classes(depth - 1, tag, ("model", "open model"), kind=(Literal[tag], tag)))
                for tag in ("Left", "Right")
            )
            either = Annotated[left | right, Field(discriminator="kind")]
            return draw(
                st.sampled_from([(either, ...), (list[either], []), (list[left | right], [])])
            )
    return draw(st.sampled_from(LEAVES)), ...


def check_calls(model, payload):
    """Both ways give the same values to the same validators, in the same order."""
    calls = []
    for codec in (model_codec(model), careful(model)):
        CALLS.clear()
        outcome(codec.unpack, payload)
        calls.append([*CALLS])
    assert calls[0] == calls[1]
    check_reading(model, payload)


def spoil(data, record):
    if places := list(places_in(vars(record))):
        holder, key = data.draw(st.sampled_from(places))
        holder[key] = data.draw(st.sampled_from(JUNK))


@pytest.mark.exhaustive
@settings(max_examples=100)
@given(classes(3, "Record", ("model", "open model")).filter(is_storable), st.data())
def test_generated_shapes_go_both_ways_alike_and_sound_ones_never_the_careful_way(model, data):
    codec = model_codec(model)
    for record in data.draw(st.lists(records(model), min_size=3, max_size=3)):
        payload = codec.pack(record)
        assert payload == careful(model).pack(record)
        steps = careful_steps(codec, "pack", record) + careful_steps(codec, "unpack", payload)
        assert (steps == []) == HAS_ROUTES
        for _ in range(3):
            check_calls(model, payload)
            payload = mutated(data, payload)
        spoil(data, record)
        check_agreement(model, record)


class Sample(BaseModel, extra="allow"):
    label: int = Field(0, validation_alias=AliasChoices("label", "class"))
    tokens: list[int] = []
    weights: tr.Array[np.float32] | None = None
    words: Annotated[list[int], tr.Steps()] = []
    rows: list[tr.Array[np.int64]] = []
    seen: list[datetime] = []


def sample(model):
    seen = [datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=2)))]
    return model(label=1, tokens=[1], weights=[1], words=[1], rows=[[1]], seen=seen, note="a")


@pytest.mark.parametrize(
    "change",
    [
        lambda self: setattr(self, "label", 2),
        lambda self: self.tokens.append(2),
        lambda self: self.weights.fill(2),
        lambda self: self.words.append(2),
        lambda self: self.rows[0].fill(2),
        lambda self: self.seen.__setitem__(0, self.seen[0].astimezone(UTC)),
        lambda self: self.model_extra.clear(),
    ],
)
def test_a_validator_that_changes_a_record_is_refused(change):
    model = with_validator(Sample, lambda self: change(self) or self)
    record = model.model_construct(**dict(sample(Sample)))
    quick, slow = (outcome(codec.pack, record) for codec in (model_codec(model), careful(model)))
    assert "validation changes the value" in quick
    assert quick == slow
    assert_equal(dict(record), dict(sample(Sample)))


def test_a_validator_is_given_nothing_of_the_users_own_record():
    given = []
    record = sample(with_validator(Sample, lambda self: given.append(self) or self))
    tr.codec_for(type(record)).pack(record)
    assert not np.shares_memory(given[1].weights, record.weights)
    assert not np.shares_memory(given[1].rows[0], record.rows[0])
    assert all(getattr(given[1], n) is not getattr(record, n) for n in ("tokens", "words", "seen"))


@pytest.mark.parametrize("name", ["label", "class"])
def test_an_extra_field_with_a_declared_ones_name_goes_the_careful_way(name):
    record = Sample()
    record.model_extra[name] = 5
    check_agreement(Sample, record)
    check_reading(Sample, tr.codec_for(dict).pack({"_extra": f'{{"{name}":5}}'}))


class Pair(BaseModel):
    low: int
    names: dict[str, JsonValue] = {}


@pytest.mark.parametrize(
    "error",
    [ValueError("no"), AssertionError(), KeyError("k"), PydanticCustomError("odd", "it is odd")],
)
def test_the_last_validator_runs_once_and_its_error_is_pydantics(error):
    calls = []

    def refuse(self):
        calls.append(self)
        raise error

    model, payload = with_validator(Pair, refuse), tr.codec_for(Pair).pack(Pair(low=1))
    assert bool(model_codec(model).quick.finish) == HAS_ROUTES
    found = outcome(tr.codec_for(model).unpack, payload)
    assert len(calls) == 1
    assert found == outcome(careful(model).unpack, payload)
    check_agreement(model, model.model_construct(low=1))


@pytest.mark.parametrize("numbers", [[1, 2, 3], [1, -1, 3], [-1, 2, -1], [-1, 300], [-1] * 500])
def test_validators_inside_a_record_run_as_in_pydantic_whichever_of_them_fail(numbers):
    number = Annotated[int, Field(lt=300), AfterValidator(not_negative), AfterValidator(abs)]
    item = with_validator(create_model("Item", n=(number, ...), spare=(number, -1)), noted)
    model = create_model("Record", items=(list[item], ...), last=(number | None, None))
    assert bool(model_codec(model).quick.after) == HAS_ROUTES
    check_calls(model, tr.codec_for(dict).pack({"items/n": numbers, "last": -2}))


def test_writing_with_a_validator_parses_no_payload():
    codec = model_codec(with_validator(Sample, lambda self: self))
    if route := codec.quick.route:
        only_drafts = SimpleNamespace(draft=route.draft, build=route.build, matches=route.matches)
        codec = replace(codec, wire=None, quick=replace(codec.quick, route=only_drafts))
    assert codec.pack(sample(codec.model)) == tr.codec_for(Sample).pack(sample(Sample))


class Options(TypedDict):
    depth: NotRequired[int | None]
    name: NotRequired[str]


def test_a_key_that_is_missing_stays_apart_from_one_that_is_none():
    model = create_model("Record", options=(list[Options], ...), held=(Any, None))
    record = model(options=[{}, {"depth": None}, {"depth": 1, "name": "a"}])
    codec = model_codec(model)
    assert (careful_steps(codec, "pack", record) == []) == HAS_ROUTES
    assert codec.unpack(codec.pack(record)).options == record.options


@pytest.mark.parametrize(("kind", "filling"), [(list[int], [1]), (dict[str, int], {"a": 1})])
def test_a_validator_that_would_fill_an_unstored_empty_field_is_refused(kind, filling):
    def fill(self):
        if "tags" not in self.model_fields_set:
            self.tags = filling
        return self

    empty = type(filling)()
    item = with_validator(create_model("Item", n=(int, 1), tags=(kind, empty)), fill)
    model = create_model("Record", items=(list[item], ...), row=(tr.Array[np.float32], ...))
    with pytest.raises(tr.EncodeError, match="validation changes the value"):
        tr.codec_for(model).pack(model(items=[item(tags=empty)], row=[1]))


@pytest.mark.parametrize("length", [1, 2000])
def test_the_config_of_a_class_reaches_its_type_aliases(length):
    name = TypeAliasType("Name", str)
    fields = {"first": (name, ...), "last": (name, ...), "note": (JsonValue, ...)}
    lower = create_model("Lower", __config__={"str_to_lower": True}, **fields)
    plain = create_model("Plain", **fields)
    rest = {"two": (plain, ...), "row": (tr.Array[np.float32], ...)}
    model, laxer = (create_model("Record", one=(one, ...), **rest) for one in (lower, plain))
    given = dict.fromkeys(fields, "A")
    payload = tr.codec_for(laxer).pack(laxer(one=given, two=given, row=[0] * length))
    record = tr.codec_for(model).unpack(payload)
    assert (dict(record.one), dict(record.two)) == (dict.fromkeys(fields, "a"), given)


@pytest.mark.parametrize("default", [(), object()], ids=["tuple", "sentinel"])
def test_a_default_that_json_cannot_hold_reads_back_in_a_field_of_any_type(default):
    model = create_model("Record", held=(Any, default))
    codec = tr.codec_for(model)
    assert codec.unpack(codec.pack(model())).held == default
    with pytest.raises(tr.EncodeError, match="would read back as a different value"):
        codec.pack(model(held="<unset>"))


@pytest.mark.parametrize(
    ("kind", "held", "read"), [(Annotated[int, tr.AsJson()], 3.0, 3), (float | str, 3, 3.0)]
)
def test_json_stores_an_equal_value_of_another_type_as_it_reads_back(kind, held, read):
    model = create_model("Record", size=(kind, ...))
    for codec in (model_codec(model), careful(model)):
        assert codec.pack(model.model_construct(size=held)) == codec.pack(model(size=read))


@pytest.mark.parametrize("sizes", [[16_383], [16_384], [70_000, 1, 20_000, 1 << 20]])
def test_large_values_lie_where_protobuf_puts_them(sizes):
    model = create_model(
        "Record", a=(int, 1), parts=(list[bytes], ...), row=(tr.Array[np.float32], ...), z=(int, 2)
    )
    chance = np.random.default_rng(0)
    record = model(parts=[*map(chance.bytes, sizes)], row=chance.random(sizes[0], np.float32))
    again = tr.codec_for(dict).unpack(tr.codec_for(model).pack(record))
    assert (again["parts"], again["row"].tolist()) == (record.parts, record.row.tolist())


@pytest.mark.exhaustive
@pytest.mark.parametrize("model", MAKERS)
def test_routes_keep_no_references(model):
    codec, record, spoilt = model_codec(model), MAKERS[model](), MAKERS[model]()
    *_, (holder, key) = places_in(vars(spoilt))
    holder[key] = object()
    payload = codec.pack(record)
    held = [None, True, *(inside[key] for inside, key in places_in(vars(record)))]

    def after(rounds):
        for _ in range(rounds):
            codec.unpack(codec.pack(record))
            outcome(codec.pack, spoilt), outcome(codec.unpack, payload[:-1])
        gc.collect()
        sys._clear_type_cache()
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, held)])

    before = after(100)
    assert np.abs(after(100) - before).max() < 50
