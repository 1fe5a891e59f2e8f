import math
import re
import zlib
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck, InvalidArgument
from pydantic import BaseModel, Field, create_model, field_validator, model_validator

import typedrecord as tr
from tests.payloads import model_of
from typedrecord.testing import check_roundtrip, records

REACH = settings(max_examples=100, phases=[Phase.generate])
Pixels = Annotated[tr.Array[np.uint8], tr.Shape(None, None, 3)]


def ruled(rule, **fields):
    def holds(self):
        if not rule(self):
            raise ValueError("the rule is broken")
        return self

    validators = {"holds": model_validator(mode="after")(holds)}
    return create_model("Ruled", __validators__=validators, **fields)


# A rule, the fields, and what a record that is not trivial looks like.
RULES = {
    "lists of one length": (
        lambda r: len(r.a) == len(r.b) == len(r.c) == len(r.d),
        {"a": list[int], "b": list[bool], "c": list[str], "d": list[float]},
        lambda r: len(r.a) >= 3,
    ),
    "an image and its size": (
        lambda r: r.image.shape[:2] == (r.height, r.width),
        {"image": Pixels, "height": int, "width": int},
        lambda r: r.height > r.width > 0,
    ),
    "a buffer and its size": (
        lambda r: r.height > 0 and len(r.data) == r.height * r.width,
        {"height": int, "width": int, "data": bytes},
        lambda r: min(r.height, r.width) > 1,
    ),
    "a span in its text": (
        lambda r: 0 <= r.start < r.end <= len(r.text),
        {"text": str, "start": int, "end": int},
        lambda r: r.start > 0,
    ),
    "a count": (lambda r: r.n == len(r.a), {"n": int, "a": list[int]}, lambda r: r.n >= 3),
    "an answer among its choices": (
        lambda r: r.answer in r.choices,
        {"choices": list[str], "answer": str},
        lambda r: len(set(r.choices)) > 1,
    ),
    "probabilities": (
        lambda r: math.isclose(sum(r.p), 1, abs_tol=1e-6),
        {"p": list[float]},
        lambda r: len(r.p) > 1,
    ),
    "a prefix": (lambda r: r.id.startswith("lab-"), {"id": str}, lambda r: len(r.id) > 4),
    "a field that is free": (
        lambda r: r.n == len(r.a) > 2,
        {"n": int, "a": list[int], "free": int},
        lambda r: abs(r.free) > 2**31,
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_fields_that_depend_on_each_other_are_generated(name, few_examples, recwarn):
    rule, fields, is_telling = RULES[name]
    model = ruled(rule, **fields)
    assert rule(find(records(model), is_telling, settings=REACH))
    check_roundtrip(model)
    assert not recwarn.list


def test_a_bug_in_an_item_of_aligned_lists_is_found():
    lossy = Annotated[str, tr.Via(str, pack=lambda s: s.rstrip("\0"), unpack=str)]
    model = ruled(lambda r: len(r.a) == len(r.b) == r.n, a=list[lossy], b=list[int], n=int)
    with pytest.raises(AssertionError, match=r"Ruled\.a\[[01]\]"):
        check_roundtrip(model)


class Signed(BaseModel):
    data: Annotated[bytes, Field(min_length=1)]
    checksum: int

    @model_validator(mode="after")
    def is_intact(self):
        if self.checksum != zlib.crc32(self.data) + 2**40:
            raise ValueError("the checksum is wrong")
        return self


def test_a_validator_that_defeats_generation_is_named_and_its_remedy_works():
    advice = r"Signed\.is_intact says 'the checksum is wrong'.*check_roundtrip\(Signed, strategy\)"
    with pytest.raises(FailedHealthCheck, match=advice):
        check_roundtrip(Signed)
    seen = set()

    def signed(data):
        seen.add(data)
        return Signed(data=data, checksum=zlib.crc32(data) + 2**40)

    strategy = st.binary(min_size=1).map(signed)
    check_roundtrip(Signed, strategy)
    assert len(seen) > 50
    check_roundtrip(model_of(model_of(Signed)), **{"x.x": strategy})


def test_a_pass_in_which_a_list_was_always_empty_warns(few_examples):
    model = ruled(
        lambda r: all(zlib.crc32(repr(n).encode()) == 7 for n in r.ids), ids=list[int], name=str
    )
    with pytest.warns(UserWarning, match=r"let no ids through but \[\].*holds says") as caught:
        check_roundtrip(model)
    assert caught[0].filename == __file__


class Opaque:
    def __init__(self, number):
        self.number = number


def test_a_class_that_could_only_be_made_by_unpack_warns(few_examples):
    model = model_of(Annotated[Opaque, tr.Via(int, pack=lambda o: o.number, unpack=Opaque)])
    with pytest.warns(UserWarning, match=r"Record\.x got only values that its `unpack` made"):
        check_roundtrip(model)


def test_named_dimensions_agree_with_their_fields_at_any_depth(few_examples):
    @dataclass
    class Frame:
        pixels: Annotated[tr.Array[np.uint8], tr.Shape("height", "width")]
        width: Annotated[int, Field(multiple_of=8)]

    model = create_model("Clip", frames=list[Frame], height=int)
    clip = find(records(model), lambda r: r.frames and r.height > 1, settings=REACH)
    assert clip.frames[0].pixels.shape == (clip.height, clip.frames[0].width)
    check_roundtrip(model)


@pytest.mark.parametrize(
    ("strategy", "fields", "cause"),
    [(3, {}, "expected a strategy"), (st.none(), {"x": st.none()}, "not both")],
)
def test_a_mistaken_strategy_for_the_record_is_named(strategy, fields, cause):
    with pytest.raises(InvalidArgument, match=cause):
        check_roundtrip(model_of(int), strategy, **fields)


ORDER_NUMBER = re.compile(r"^ORD-[A-Z]{2}\d{8}$")


class Matched(BaseModel):
    cigar: str
    order: str

    @field_validator("cigar")
    @classmethod
    def is_cigar(cls, text):
        assert re.fullmatch(r"(\d+[MIDNSHP=X])+", text), "not a CIGAR string (see [1"
        return re.sub(r"[\ud800-\udfff]", "", text)

    @field_validator("order")
    @classmethod
    def is_order(cls, text):
        assert ORDER_NUMBER.match(text)
        return text


def test_texts_are_drawn_from_the_patterns_in_validators(few_examples, recwarn):
    check_roundtrip(Matched)
    assert not recwarn.list
