import copy
import operator
import pickle
from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.payloads import model_of
from tests.records.columns import batches_of, pack_batch
from typedrecord.testing import assert_equal


class Notes(BaseModel):
    rating: int | None = None


class User(BaseModel):
    id: int
    notes: Notes | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Bird(BaseModel):
    kind: Literal["bird"] = "bird"
    eggs: list[int | None]


class Gappy(BaseModel):
    count: int | None = None
    big: tr.UInt64 | None = None
    score: float | None = None
    flag: bool | None = None
    note: str | None = None
    day: date | None = None
    wait: timedelta | None = None
    pair: tuple[int, int] | None = None
    tags: list[str | None] | None = None
    user: User | None = None
    users: list[User | None] = []
    pet: Annotated[Cat | Bird, Field(discriminator="kind")] | None = None


GAPPY = tr.codec_for(Gappy)
SMALL = st.integers(0, 2)  # So that real zeros stand beside the gaps.
TEXTS = st.sampled_from(["", "a"])
USERS = st.builds(User, id=SMALL, notes=st.none() | st.builds(Notes, rating=st.none() | SMALL))
VALUES = {
    "count": SMALL,
    "big": SMALL,
    "score": SMALL.map(float),
    "flag": st.booleans(),
    "note": TEXTS,
    "day": SMALL.map(lambda n: date(1970, 1, 1 + n)),
    "wait": SMALL.map(timedelta),
    "pair": st.tuples(SMALL, SMALL),
    "tags": st.lists(st.none() | TEXTS, max_size=2),
    "user": USERS,
    "pet": st.just(Cat()) | st.builds(Bird, eggs=st.lists(st.none() | SMALL, max_size=2)),
}
RECORDS = st.builds(
    Gappy,
    **{name: st.none() | values for name, values in VALUES.items()},
    users=st.lists(st.none() | USERS, max_size=2),
)


def batch_of(records, codec=GAPPY):
    return batches_of(codec, [*map(codec.pack, records)])[0][0]


def column_of(annotation, values):
    codec = tr.codec_for(model := model_of(annotation))
    return batch_of([model(x=value) for value in values], codec)["x"]


def stored(annotation, column):
    codec = tr.codec_for(model_of(annotation))
    return [codec.unpack(payload).x for payload in pack_batch(codec, {"x": column})]


@settings(max_examples=60)
@given(st.lists(RECORDS, min_size=1, max_size=4), st.data())
def test_rearranged_columns_write_what_the_records_give_in_that_order(records, data):
    rows = data.draw(st.lists(st.integers(-len(records), len(records) - 1), max_size=4))
    copied = data.draw(st.sampled_from([copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]))
    columns = {
        path: np.concatenate([column[rows], copied(column)[::-1]])
        for path, column in batch_of(records).items()
    }
    expected = [*(records[row] for row in rows), *records[::-1]]
    assert pack_batch(GAPPY, columns) == [*map(GAPPY.pack, expected)]


@pytest.mark.parametrize(
    ("annotation", "values"),
    [
        (int | None, [None, 0, 3]),
        (int | None, [1, 2]),
        (str | None, ["", None]),
        (date | None, [None, date(1970, 1, 1)]),
        (list[int] | None, [None, [], [0]]),
        (list[list[int | None] | None] | None, [None, [], [None, [], [None, 0]]]),
        (Annotated[list[int | None], tr.Steps()], [[None, 0], []]),
    ],
)
def test_none_shows_as_none_at_any_level(annotation, values):
    column = column_of(annotation, values)
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in column]
    assert (column.tolist(), rows, len(column)) == (values, values, len(values))
    assert (column[0] is None) == (values[0] is None)
    assert column[::-1].tolist() == values[::-1]
    assert stored(annotation, column.tolist()) == stored(annotation, list(column)) == values
    if isinstance(column, tr.Nullable):
        array = pytest.importorskip("pyarrow").array(column)
        assert array.to_pylist() == np.asarray(column).tolist() == values
        assert np.asarray(column).dtype == object


@pytest.mark.parametrize("default", [None, Decimal("2.0")])
def test_an_optional_decimal_with_a_default_goes_both_ways(default):
    codec = tr.codec_for(model := model_of(Decimal | None, default))
    records = [model(), model(x=Decimal("1.50")), model(x=None)]
    batch = batch_of(records, codec)
    assert batch["x"].tolist() == [default and "2.0", "1.50", None]
    assert pack_batch(codec, batch) == [*map(codec.pack, records)]
    assert batches_of(codec, [b""])[0][0]["x"].tolist() == [default and "2.0"]


def test_a_field_is_none_wherever_its_model_is_or_its_member_lacks_it():
    records = [Gappy(), Gappy(user=User(id=0), pet=Cat()), Gappy(pet=Bird(eggs=[None]))]
    batch = batch_of([*records, Gappy(user=User(id=1, notes=Notes(rating=0)))])
    assert batch["user.id"].tolist() == [None, 0, None, 1]
    assert batch["user.notes.rating"].present.tolist() == [False, False, False, True]
    assert batch["pet.eggs"].tolist() == [None, None, [None], None]
    assert batch.present["user"].tolist() == [False, True, False, True]


NO_UFUNCS = SimpleNamespace(__array_ufunc__=None)


@pytest.mark.parametrize(
    "compute",
    [
        *(np.mean, np.count_nonzero, np.isnan, np.stack, bool, operator.neg, lambda c: c.mean()),
        *(lambda c: c + 1, lambda c: 1 - c, lambda c: c == 0, lambda c: c < 1),
        *(lambda c: c == NO_UFUNCS, lambda c: c != NO_UFUNCS, lambda c: operator.iadd(c, 1)),
        *(lambda c: np.ones(2) * c, lambda c: np.ones(2) > c, lambda c: np.asarray(c, bool)),
    ],
)
def test_computing_with_gaps_is_refused_and_names_filled(compute):
    column = column_of(int | None, [None, 30])
    with pytest.raises((TypeError, AttributeError), match="filled"):
        compute([column, column] if compute is np.stack else column)
    assert (column.filled(0).mean(), column.values[column.present].mean()) == (15, 30)


@pytest.mark.parametrize(
    ("annotation", "value", "filler"),
    [
        (int, 2**62 + 1, -1),
        (int, 3, 0.5),
        (tr.Float32, 0.5, -1e300),
        (bool, True, -1),
        (tr.UInt64, 2**64 - 1, 0),
        (str, "a", "b\0"),
        (date, date(2020, 1, 1), date(1999, 1, 1)),
        (list[int], [1], []),
        (list[str], ["a"], ["b", ""]),
        (list[list[int | None] | None], [[1]], [None, [None, 2]]),
    ],
)
def test_filled_puts_exactly_that_value_at_the_gaps(annotation, value, filler):
    column = column_of(annotation | None, [None, value])
    assert column.filled(filler).tolist() == [filler, value]
    assert column.tolist() == [None, value]


def test_filled_refuses_a_value_that_it_would_have_to_change():
    for annotation, filler in [(tr.UInt64, -1), (int, None), (int, "0"), (list[int], 0)]:
        with pytest.raises((TypeError, OverflowError)):
            column_of(annotation | None, [None]).filled(filler)


def test_concatenate_takes_the_gaps_of_other_columns_too():
    parts = [column_of(int | None, [None]), np.array([0]), np.ma.masked_equal([1, 2], 2), [None]]
    joined = np.concatenate(parts)
    assert joined.tolist() == [None, 0, 1, None, None]
    assert joined.present.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("present", [[True], [0, 1], [[True, True]]])
def test_a_nullable_needs_a_bool_for_each_value(present):
    with pytest.raises(ValueError, match="a bool for each"):
        tr.Nullable([1, 2], present)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([0, 1]), [0, 1]),
        (np.ma.masked_equal([0, 1], 1), [0, None]),
        (list(np.ma.masked_equal([0, 1], 1)), [0, None]),
        (tr.Nullable([0.5, 0], [False, True]), [None, 0]),
        (tr.Nullable(np.ma.masked_equal([0, 1, 2], 1), [True, True, False]), [0, None, None]),
    ],
)
def test_a_column_has_the_gaps_that_it_shows(column, expected):
    assert stored(int | None, column) == expected


@pytest.mark.parametrize(
    ("annotation", "column"),
    [
        (int, tr.Nullable([1, 0], [True, False])),
        (str, tr.Nullable(["a", ""], [True, False])),
        (list[int], tr.Nullable(tr.Ragged([1], [0, 1, 1]), [True, False])),
        (tr.Array[np.float32], tr.Ragged(tr.Nullable([1, 0], [True, False]), [0, 1, 2])),
        (tr.Array[np.float32], np.ma.masked_equal([[1], [0]], 0)),
        (int | None, np.array([1, np.nan])),
    ],
)
def test_a_gap_that_the_field_cannot_hold_is_refused_and_nan_is_no_gap(annotation, column):
    with pytest.raises(tr.EncodeError) as caught:
        stored(annotation, column)
    assert (caught.value.record, caught.value.field) == (1, "x")


def test_a_batch_shares_its_values_and_masks_with_its_columns():
    batch = pickle.loads(pickle.dumps(batch_of([Gappy(user=User(id=1)), Gappy(count=1)])))
    batch["count"].values += 5
    batch.present["count"][0] = True
    batch.present["user"][0] = False
    expected = [GAPPY.pack(Gappy(count=5)), GAPPY.pack(Gappy(count=6))]
    assert pack_batch(GAPPY, batch) == pack_batch(GAPPY, batch.take([0, 1])) == expected
    with pytest.raises(AttributeError, match="in place"):
        batch["count"].values = np.zeros(2)


def test_an_optional_model_is_there_where_any_of_its_columns_has_a_value():
    batch = batch_of([Gappy()])
    filled = pack_batch(GAPPY, {**batch, "user.id": batch["user.id"].filled(0)})
    assert GAPPY.unpack(filled[0]).user == User(id=0)
    with pytest.raises(tr.EncodeError) as caught:
        pack_batch(GAPPY, {**batch, "user.notes.rating": [5]})
    assert (caught.value.record, caught.value.field) == (0, "user.id")


def test_a_member_that_an_edited_tag_gives_a_field_needs_its_value():
    batch = batch_of([Gappy(pet=Cat())])
    batch["pet.kind"].values[0] = "bird"
    with pytest.raises(tr.EncodeError) as caught:
        pack_batch(GAPPY, batch)
    assert caught.value.field == "pet.eggs"


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_gaps_survive_a_data_frame(library):
    codec = tr.codec_for(model := model_of(int | None, y=(str | None, ...), z=(float | None, ...)))
    records = [model(x=None, y="", z=None), model(x=2**62 + 1, y=None, z=0)]
    module = pytest.importorskip(library)
    frame = (getattr(module, "DataFrame", None) or module.table)(dict(batch_of(records, codec)))
    assert pack_batch(codec, frame) == [*map(codec.pack, records)]


def test_assert_equal_tells_a_gap_from_a_zero():
    assert_equal(batch_of([Gappy(count=0)]), batch_of([Gappy(count=0)]))
    assert_equal(tr.Nullable([1], [False]), tr.Nullable([2], [False]))
    with pytest.raises(AssertionError, match="count"):
        assert_equal(batch_of([Gappy(count=0)]), batch_of([Gappy()]))
