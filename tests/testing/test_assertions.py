from collections import OrderedDict
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated, TypedDict

import numpy as np
import pytest
from pydantic import AfterValidator, AwareDatetime, BaseModel, create_model

import typedrecord as tr
from tests.payloads import model_of
from typedrecord.testing import assert_equal, assert_roundtrip, check_roundtrip


class Point(BaseModel):
    values: Annotated[tr.Array[np.float32], tr.Shape(None, 2)]
    weight: float = float("nan")


class Line(BaseModel):
    points: list[Point]


class FallBack(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=1 - moment.fold)


def line(*values):
    return Line(points=[Point(values=[]), Point(values=values)])


def test_arrays_and_nan_are_equal_where_eq_fails():
    with pytest.raises(ValueError, match="ambiguous"):
        _ = Point(values=[[1, 2]]) == Point(values=[[1, 2]])
    assert_equal(line([1, np.nan]), line([1, np.nan]))
    assert_equal([{float("nan")}, Decimal("NaN")], [{float("nan")}, Decimal("NaN")])
    assert_equal(np.datetime64("NaT"), np.datetime64("NaT"))
    assert_equal(*[np.array([np.ones(2), np.ones(3)], object) for _ in range(2)])


def test_datetimes_are_equal_by_instant_even_in_a_repeated_hour():
    assert_equal(
        datetime(2020, 1, 1, 1, tzinfo=FallBack(), fold=1), datetime(2020, 1, 1, 1, tzinfo=UTC)
    )


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (line([1, 2]), line([1, 3]), "Line.points[1].values[0][1]: 2.0 != 3.0"),
        (line([1, 2]), line(), "Line.points[1].values: shapes differ: (1, 2) != (0, 2)"),
        (line(), Line(points=[]), "Line.points: lengths differ: 2 != 0"),
        (line(), Point(values=[]), "Line: Line != Point"),
        (np.int8([1]), np.int16([1]), "value: dtypes differ: int8 != int16"),
        (np.int8([1]), [1], "value: ndarray != list"),
        ({"a": 0.1}, {"a": 0.10000000149011612}, "value['a']: 0.1 != 0.10000000149011612"),
        ({"a": 1}, {"b": 1}, "value: keys differ: ['a'] != ['b']"),
        (
            OrderedDict(a=1, b=2),
            OrderedDict(b=2, a=1),
            "value: the order of keys differs: ['a', 'b'] != ['b', 'a']",
        ),
        ([1], (1,), "value: [1] != (1,)"),
        (float("nan"), 1.0, "value: nan != 1.0"),
    ],
)
def test_the_first_difference_is_named(a, b, message):
    with pytest.raises(AssertionError) as caught:
        assert_equal(a, b)
    assert str(caught.value) == message


def test_a_round_trip_holds_any_double_within_the_range_of_float32():
    assert_roundtrip(Point(values=[[1, 2]], weight=0.1))
    with pytest.raises(AssertionError, match="too large for float32"):
        assert_roundtrip(Point(values=[], weight=1e39))


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotated[str, tr.Via(str, pack=str.lower, unpack=str)], "Via unpacks a different"),
        (
            Annotated[int, tr.Via(int, pack=lambda n: n // 2, unpack=lambda n: n * 2)],
            r"[13579] != -?\d+",
        ),
        (Annotated[Decimal, tr.Via(float, pack=float, unpack=Decimal)], "Via unpacks a different"),
        (Annotated[str, AfterValidator(lambda text: text + "!")], "changes the value"),
    ],
)
def test_check_roundtrip_finds_a_lossy_model(annotation, cause):
    with pytest.raises(AssertionError, match=cause):
        check_roundtrip(model_of(annotation))


def test_a_pack_that_changes_its_argument_is_found():
    def drained(items):
        items.clear()
        return items

    model = model_of(Annotated[list[int], tr.Via(list[int], pack=drained, unpack=list)])
    with pytest.raises(AssertionError, match=r"Record\.x: packing changed the record"):
        assert_roundtrip(model(x=[1]))


def test_a_record_whose_class_is_not_its_model_is_given_with_its_model():
    class Event(TypedDict):
        count: int

    event = {"count": 2**63}
    assert_roundtrip(event, tr.codec_for(Event, overrides={"count": tr.UInt64}))
    with pytest.raises(AssertionError, match=r"Event\.count"):
        assert_roundtrip(event, Event)
    with pytest.raises(TypeError, match="give its model too"):
        assert_roundtrip(event)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Annotated[float, tr.Via(float, pack=lambda x: round(x, 6), unpack=float)], "!="),
        (
            Annotated[
                AwareDatetime,
                tr.Via(datetime, pack=lambda t: t.astimezone(UTC), unpack=lambda t: t),
            ],
            "time zones differ",
        ),
        (
            Annotated[
                dict[str, int],
                tr.Via(dict[str, int], pack=lambda d: dict(sorted(d.items())), unpack=dict),
            ],
            "order of keys differs",
        ),
    ],
    ids=["digits", "zone", "order"],
)
def test_a_lost_digit_zone_or_order_fails_the_check(annotation, cause):
    with pytest.raises(AssertionError, match=cause):
        check_roundtrip(create_model("Record", x=(annotation, ...)))


def test_the_order_of_a_typed_dicts_keys_does_not_count():
    class Pair(TypedDict):
        a: int
        b: int

    assert_roundtrip({"b": 1, "a": 2}, Pair)
