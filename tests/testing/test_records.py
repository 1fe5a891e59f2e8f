import math
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from typing import Annotated, Any

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck, InvalidArgument
from pydantic import (
    UUID4,
    UUID5,
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    PastDate,
    model_validator,
)

import typedrecord as tr
from tests.payloads import model_of
from typedrecord.testing import check_roundtrip, records

SEARCH = settings(max_examples=2000, derandomize=True, database=None)
REACH = settings(SEARCH, phases=[Phase.generate])


def odd(number):
    assert number % 2
    return number


class Tree(BaseModel):
    weight: Annotated[float, Field(ge=0)]
    left: "Tree | None"
    others: list["Tree"]
    notes: dict[str, Any]


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def ordered(self):
        assert self.start <= self.end
        return self


def limited(annotation, **limits):
    return Annotated[annotation, Field(**limits)]


@pytest.mark.parametrize(
    "annotation",
    [
        limited(float, ge=0, le=0.1),
        limited(tr.Float32, gt=0.1, lt=0.10000002),
        limited(tr.Float64, gt=1e300, allow_inf_nan=False),
        limited(float, multiple_of=0.25, ge=5000),
        limited(int, multiple_of=7, gt=1000, lt=1100),
        limited(str, pattern=r"^[a-z]{2}-\d+$", max_length=6),
        limited(bytes, min_length=20, max_length=20),
        limited(Decimal, max_digits=4, decimal_places=2, gt=0),
        limited(Decimal, ge=10**15),
        Annotated[dict[str, list[int]], Field(min_length=3), tr.AsJson()],
        limited(datetime, gt=datetime(2020, 1, 1, tzinfo=UTC)),
        limited(date, le=date(1900, 1, 1)),
        limited(list[limited(int, ge=100, le=101)], min_length=9),
        limited(list[float], min_length=768, max_length=768),
        limited(str, pattern="^[0-9a-f]+$", min_length=32, max_length=32),
        limited(str, pattern=r"^id_[a-z]+\.png$", min_length=20),
        limited(set[bool], min_length=2),
        limited(tr.Array[np.int8], min_length=7),
        Annotated[int, AfterValidator(odd)],
        Annotated[Tree, tr.AsJson()],
        Annotated[IPv4Address, tr.Via(str, pack=str, unpack=IPv4Address)],
        Annotated[Fraction, tr.Via(str, pack=str, unpack=Fraction)],
        Annotated[HttpUrl, tr.AsJson()],
        Annotated[tr.Array[ml_dtypes.bfloat16], tr.Raw(compression="zlib")],
        limited(str, min_length=5000),
        limited(bytes, min_length=150_528, max_length=150_528),
        UUID5,
        *(UUID4, PastDate, list[Span], OrderedDict[int, deque[bool]], set[float], tr.EncodedImage),
    ],
)
def test_records_are_valid_and_storable(annotation, few_examples):
    check_roundtrip(model_of(annotation))


@pytest.mark.parametrize(
    ("annotation", "default", "edge"),
    [
        (int, 5, lambda x: x != 5),
        (int | None, 5, lambda x: x is None),
        (list[int], [5], lambda x: x == []),
        (int, ..., lambda x: x == 2**63 - 1),
        (int, ..., lambda x: x == -(2**63)),
        (tr.UInt64, ..., lambda x: x == 2**64 - 1),
        (int, ..., lambda x: x == -1),
        (limited(str, max_length=1000), ..., lambda x: len(x) == 1000),
        (limited(list[int], max_length=512), ..., lambda x: len(x) == 512),
        (datetime, ..., lambda x: x.utcoffset()),
        (float, ..., math.isnan),
        (str, ..., lambda x: x.endswith("\0")),
        (bytes, ..., lambda x: x.endswith(b"\0")),
        (Annotated[tr.Array[np.int8], tr.Shape(None, None)], ..., lambda x: x.shape == (2, 0)),
    ],
)
def test_records_reach_the_edges(annotation, default, edge):
    found = find(records(model_of(annotation, default)), lambda r: edge(r.x), settings=REACH)
    assert edge(found.x)


def test_records_shrink_to_the_smallest():
    model = model_of(list[Span], note=(str | None, "text"))
    found = find(records(model), lambda r: any(span.end > 9 for span in r.x), settings=SEARCH)
    assert found == model(x=[Span(start=0, end=10)], note=None)


@given(records(model_of(int, Field(alias="other")), x=st.just(3)))
def test_a_fields_strategy_can_be_given_by_its_name(record):
    assert record.x == 3


def test_a_validator_that_changes_a_variable_does_not_change_the_strategy():
    seen = []

    def noted(number):
        seen.append(number)
        return number

    model = model_of(Annotated[int, AfterValidator(noted)])

    @given(st.data())
    def draws(data):
        data.draw(records(model))

    draws()


def test_a_validator_that_rejects_nearly_everything_is_named():
    def magic(text):
        assert zlib.crc32(text.encode()) == 0x5E5A3E, "wrong password"
        return text

    model = model_of(model_of(Annotated[str, AfterValidator(magic)]), fine=(int, ...))
    with pytest.raises(
        FailedHealthCheck,
        match=r"Record\.x\.x .*validator magic .*wrong password(?s:.*)x\.x\": \.\.\.",
    ):
        check_roundtrip(model)


@pytest.mark.parametrize(
    ("annotation", "overrides", "cause"),
    [
        (int, {"y": st.none()}, "no field 'y'"),
        (Annotated[Callable[[], int], tr.AsJson()], {}, "no values are known for Record.x"),
        (int, {"x": 3}, r"st.just\(3\)"),
        (limited(int, gt=1, lt=2), {}, "no value can be stored in Record.x"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(annotation, overrides, cause):
    with pytest.raises(InvalidArgument, match=cause):
        records(model_of(annotation), **overrides)
