import copy
import pickle
import warnings
import weakref
from datetime import date, datetime, timedelta
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, NaiveDatetime

import typedrecord as tr
from tests.batches.samples import PAYLOADS, SAMPLES, Sample
from tests.codec.columns import batches_of
from tests.payloads import ints, model_of, payload_of
from typedrecord._batches.writing import pack_batch
from typedrecord.testing import assert_equal


def test_write_batch_does_not_store_a_batchs_none_as_zero():
    (batch,), _ = batches_of(model_of(int | None), [b""])
    with pytest.raises(tr.EncodeError, match="None here"):
        pack_batch(tr.codec_for(model_of(int)), batch)


def test_a_batchs_columns_keep_their_masks_in_another_mapping():
    codec = tr.codec_for(Sample)
    columns = {**batches_of(Sample, PAYLOADS)[0][0], "id": [8, 9]}  # The batch itself is freed.
    expected = [s.model_copy(update={"id": n}) for s, n in zip(SAMPLES, [8, 9], strict=True)]
    assert_equal([*map(codec.unpack, pack_batch(codec, columns))], expected)
    filled = pack_batch(codec, columns | {"text": ["a", "b"], "vector": np.zeros((2, 2))})
    assert [codec.unpack(payload).text for payload in filled] == ["a", "b"]
    assert codec.unpack(filled[0]).vector.tolist() == [0, 0]


def test_a_mask_that_cannot_follow_its_column_is_an_error():
    model = model_of(model_of(int, y=(int, ...)) | None)
    codec, there = tr.codec_for(model), payload_of({"x/x": ints(1), "x/y": ints(2)})
    (first, second), _ = batches_of(model, [b"", there, there, b""], size=2)
    with pytest.raises(tr.EncodeError, match="mask does not follow it to another name"):
        pack_batch(codec, {"x.x": first["x.y"], "x.y": first["x.x"]})
    with pytest.raises(tr.EncodeError, match="from batches that differ"):
        pack_batch(codec, {"x.x": first["x.x"], "x.y": second["x.y"]})


def test_remembering_a_columns_mask_keeps_neither_alive():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    watched = [*map(weakref.ref, [batch["text"], batch["boxes.score"], batch.present["text"]])]
    del batch
    assert [watch() for watch in watched] == [None] * 3


class User(BaseModel):
    id: int
    age: int | None = None


class Gappy(BaseModel):
    count: int | None = None
    big: tr.UInt64 | None = None
    score: tr.Float32 | None = None
    exact: tr.Float64 | None = None
    flag: bool | None = None
    note: str | None = None
    blob: bytes | None = None
    day: date | None = None
    wait: timedelta | None = None
    pair: tuple[int, int] | None = None
    raw: Annotated[tr.Array[np.int16], tr.Shape(2), tr.Raw()] | None = None
    tags: list[int] | None = None
    user: User | None = None
    users: list[User] = []


GAPPY = tr.codec_for(Gappy)
SMALL = st.integers(0, 2)  # So that real zeros stand beside the gaps.
USERS = st.builds(User, id=SMALL, age=st.none() | SMALL)
VALUES = {
    "count": SMALL,
    "big": SMALL,
    "score": SMALL.map(float),
    "exact": SMALL.map(float),
    "flag": st.booleans(),
    "note": st.sampled_from(["", "a"]),
    "blob": st.sampled_from([b"", b"a"]),
    "day": SMALL.map(lambda n: date(1970, 1, 1 + n)),
    "wait": SMALL.map(timedelta),
    "pair": st.tuples(SMALL, SMALL),
    "raw": st.lists(SMALL, min_size=2, max_size=2).map(np.int16),
}
RECORDS = st.builds(
    Gappy,
    **{name: st.none() | values for name, values in VALUES.items()},
    tags=st.none() | st.lists(SMALL, max_size=2),
    user=st.none() | USERS,
    users=st.lists(USERS, max_size=2),
)
COPIES = [copy.copy, copy.deepcopy, lambda column: pickle.loads(pickle.dumps(column))]
ARRAY_COPIES = [np.copy, np.asarray, lambda a: a.copy(), lambda a: a.astype(a.dtype)]
FORGETFUL_COPIES = [np.array, lambda a: np.asarray(a).copy()]


def batch_of(records, codec=GAPPY):
    return batches_of(codec, [*map(codec.pack, records)])[0][0]


def chosen_rows(data, columns, records):
    size = len(records)
    rows = data.draw(
        st.slices(size)
        | st.lists(st.booleans(), min_size=size, max_size=size).map(np.bool_)
        | st.lists(st.integers(-size, size - 1), min_size=1, max_size=4)
    )
    records = [records[row] for row in np.arange(size)[rows]]
    if isinstance(columns, tr.Batch) and data.draw(st.booleans()):
        return columns.take(rows), records
    return {path: column[rows] for path, column in columns.items()}, records


def copied(data, columns, path, ways):
    is_array = isinstance(columns[path], np.ndarray)
    return {
        **columns,
        path: data.draw(st.sampled_from(ways if is_array else COPIES))(columns[path]),
    }


def assigned(data, columns, records):
    name = data.draw(st.sampled_from(sorted(VALUES)))
    row, value = data.draw(st.integers(0, len(records) - 1)), data.draw(VALUES[name])
    how = data.draw(st.sampled_from(["item", "mask", "where"]))
    column, mask = columns[name], np.arange(len(records)) == row
    cell = np.array(value, column.dtype)
    if how == "where" and type(column) is not np.ndarray:
        mask = mask.reshape(-1, *[1] * (column.ndim - 1))
        columns = {**columns, name: np.where(mask, cell, column)}
    else:
        column[row if how == "item" else mask] = cell[()] if column.dtype == object else cell
    changed = records[row].model_copy(update={name: value})
    return columns, [*records[:row], changed, *records[row + 1 :]]


def computed(data, columns, records):
    name = data.draw(st.sampled_from(["count", "score"]))
    if data.draw(st.booleans()):
        columns, change = {**columns, name: columns[name] * 2}, lambda value: value * 2
    else:
        np.add(columns[name], 1, out=columns[name])
        change = lambda value: value + 1  # noqa: E731
    values = [None if (value := getattr(r, name)) is None else change(value) for r in records]
    return columns, [r.model_copy(update={name: v}) for r, v in zip(records, values, strict=True)]


@settings(max_examples=120)
@given(st.lists(RECORDS, min_size=1, max_size=4), st.data())
def test_edited_columns_write_what_the_same_edit_of_the_records_gives(records, data):
    columns, may_be_refused, shifted = batch_of(records), False, False
    kinds = st.sampled_from(["rows", "rows", "copy", "assign", "assign", "compute", "forget"])
    for kind in data.draw(st.lists(kinds, min_size=1, max_size=5)):
        if not records:
            break
        if kind == "rows":
            columns, records = chosen_rows(data, columns, records)
        elif kind == "copy":
            for path in list(columns):
                columns = copied(data, columns, path, COPIES + ARRAY_COPIES)
                if type(columns[path]) is np.ndarray:  # Editing np.asarray's view goes unseen.
                    may_be_refused = True
        elif kind == "assign":
            columns, records = assigned(data, columns, records)
        elif kind == "compute" and not may_be_refused:
            columns, records = computed(data, columns, records)
            may_be_refused, shifted = shifted, True
        elif kind == "forget" and not shifted:
            path = data.draw(st.sampled_from(sorted(columns)))
            columns, may_be_refused = copied(data, columns, path, FORGETFUL_COPIES), True
    try:
        payloads = list(pack_batch(GAPPY, columns))
    except tr.EncodeError as error:
        assert may_be_refused, error
        assert "np.ma.array(values, mask=~present)" in str(error)
    else:
        assert payloads == [*map(GAPPY.pack, records)]


COUNTS = [None, 0, 3, None]


def written(edit, values=COUNTS, annotation=int | None):
    """The values that are stored after `edit(column, present)`, which may return a new column."""
    codec = tr.codec_for(model := model_of(annotation))
    batch = batch_of([model(x=value) for value in values], codec)
    column = edit(batch["x"], batch.present["x"])
    payloads = pack_batch(codec, batch if column is None else {"x": column})
    return [codec.unpack(payload).x for payload in payloads]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda x, present: x.__setitem__(~present, 0), [0, 0, 3, 0]),
        (lambda x, present: x[:2].fill(0), [0, 0, 3, None]),
        (lambda x, present: x.put([0], [0]), [0, 0, 3, None]),
        (lambda x, present: np.putmask(x, ~present, 0), [0, 0, 3, 0]),
        (lambda x, present: np.copyto(x, 0, where=~present), [0, 0, 3, 0]),
        (lambda x, present: x.__setitem__(x == 0, 7), [7, 7, 3, 7]),
        (lambda x, present: x.__setitem__(x < 5, 0), [None, 0, 0, None]),
        (lambda x, present: x.__isub__(3), [None, -3, 0, None]),
        (lambda x, present: x.sort(kind="stable"), [None, 0, None, 3]),
        (lambda x, present: present.__setitem__(slice(3), [True, True, False]), [0, 0, None, None]),
        (lambda x, present: (present.fill(False), x)[1], [None] * 4),
        (lambda x, present: np.where(present, x, 0), [0, 0, 3, 0]),
        (lambda x, present: np.where(x > 1, x, 0), [None, 0, 3, None]),
        (lambda x, present: np.where(x > 1, 1, 0), [0, 0, 1, 0]),
        (lambda x, present: np.concatenate([x[2:], [0], x[:1]]), [3, None, 0, None]),
        (lambda x, present: np.append(x[2:], 0), [3, None, 0]),
        (lambda x, present: np.delete(x, 0), [0, 3, None]),
        (lambda x, present: np.insert(x, 0, 0), [0, *COUNTS]),
        (lambda x, present: np.roll(x, 1), [None, None, 0, 3]),
        (lambda x, present: np.flip(x), COUNTS[::-1]),
        (lambda x, present: np.take(x, [3, 1]), [None, 0]),
        (lambda x, present: np.repeat(x[:2], 2), [None, None, 0, 0]),
        (lambda x, present: np.array_split(x, 2)[0], [None, 0]),
        (lambda x, present: np.clip(x, 0, 2), [None, 0, 2, None]),
        (lambda x, present: np.round(x / 2), [None, 0, 2, None]),
        (lambda x, present: x.reshape(2, 2).T.ravel(), [None, 3, 0, None]),
        (lambda x, present: np.asarray(x), COUNTS),
        (lambda x, present: np.zeros_like(x), [0] * 4),
        (lambda x, present: np.zeros(2, x.dtype), [0, 0]),
        (lambda x, present: np.ma.array(x + 1, mask=~present), [None, 1, 4, None]),
        (lambda x, present: np.ma.array(np.array(x), mask=~present), COUNTS),
        (lambda x, present: np.ma.array(x, mask=~present).filled(0), [0, 0, 3, 0]),
        (lambda x, present: np.ma.array(x, mask=~present)[1:3], [0, 3]),
        (lambda x, present: np.ma.array(np.array(x), mask=~present)[1:3], [0, 3]),
        (lambda x, present: np.ma.array(x, mask=~present) * 2 + 1, [None, 1, 7, None]),
        (lambda x, present: np.ma.masked_where(~present, x).astype(float), COUNTS),
        (lambda x, present: np.ma.array(x, mask=~present, dtype=float), COUNTS),
        (lambda x, present: np.ma.where(present, x, 0), [0, 0, 3, 0]),
        (lambda x, present: np.ma.masked_equal(x, 0), [None, None, 3, None]),
        (
            lambda x, present: np.ma.array(np.ma.masked_equal(x, 3), mask=~present),
            [None, 0, None, None],
        ),
        (
            lambda x, present: (m := np.ma.array(x, mask=~present), m.__setitem__(0, 0))[0],
            [0, 0, 3, None],
        ),
        (lambda x, present: (present.fill(True), np.ma.array(x, mask=~present))[1], [0, 0, 3, 0]),
        (lambda x, present: np.ma.array(x).data, COUNTS),
        (lambda x, present: np.ma.masked_equal(x, 3).filled(7), [None, 0, 7, None]),
    ],
)
def test_gaps_follow_numpys_operations(edit, expected):
    assert written(edit) == expected


def test_gaps_follow_a_shuffle_in_place():
    expected = np.random.default_rng(3).permutation(np.array(COUNTS, object)).tolist()
    assert written(lambda x, present: np.random.default_rng(3).shuffle(x)) == expected != COUNTS


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda x, present: np.array(x), "lost track"),
        (lambda x, present: x.flat[::-1], "lost track"),
        (lambda x, present: np.ma.masked_equal(x, 3).compressed(), "lost track"),
        (lambda x, present: np.asarray(x)[::-1], "lost track"),
        (lambda x, present: x.__setitem__(2, x[0]), "lost track"),
        (lambda x, present: x + 1, "computed from the gap"),
        (lambda x, present: x + 7 * ~present, "computed from the gap"),
        (lambda x, present: x.__iadd__(7 * ~present), "computed from the gap"),
        (lambda x, present: x.__setitem__(x < 2, 2), "computed from the gap"),
        (lambda x, present: np.asarray(x).fill(7), "computed from the gap"),
        (lambda x, present: np.ma.array(x), "does not mask"),
        (lambda x, present: np.ma.array(np.array(x)), "does not mask"),
        (lambda x, present: np.ma.array(x, mask=x > 2), "does not mask"),
        (lambda x, present: np.ma.array(x, mask=x > 2, copy=True) + 1, "does not mask"),
        (lambda x, present: np.ma.masked_greater(x, 2), "does not mask"),
        (lambda x, present: np.ma.masked_invalid(x / 2), "does not mask"),
        (lambda x, present: np.ma.masked_greater(x, 2)[[3, 2]].copy(), "does not mask"),
        (lambda x, present: np.ma.concatenate([x, np.ma.array(x, mask=~present)]), "does not mask"),
    ],
)
def test_a_column_that_cannot_say_what_its_gaps_hold_is_refused_with_the_remedy(edit, cause):
    with pytest.raises(tr.EncodeError, match=rf"{cause}.*np\.ma\.array") as caught:
        written(edit)
    assert caught.value.field == "x"


def test_an_array_that_is_filled_only_in_part_is_refused():
    with pytest.raises(tr.EncodeError, match="only part") as caught:
        written(lambda x, _: x.__setitem__((..., 0), 1), [(1, 2), None], tuple[int, int] | None)
    assert caught.value.record == 1


def test_a_ragged_that_is_built_on_a_columns_offsets_keeps_its_gaps():
    def doubled(x, present):
        return tr.Ragged(x.values * 2, x.offsets)

    assert written(doubled, [None, [], [1]], list[int] | None) == [None, [], [2]]


def test_filling_in_an_optional_model_takes_all_its_required_fields():
    batch = batch_of([Gappy()])
    batch["user.age"][0] = 5
    with pytest.raises(tr.EncodeError, match="fill in all of them") as caught:
        pack_batch(GAPPY, batch)
    assert (caught.value.record, caught.value.field) == (0, "user.id")
    batch = batch_of([Gappy()])
    batch["user.id"][0] = 0
    assert GAPPY.unpack(pack_batch(GAPPY, batch)[0]).user == User(id=0)


def test_a_column_with_gaps_behaves_as_an_ordinary_array(tmp_path):
    column, same = batch_of([Gappy(), Gappy(count=3)])["count"], np.int64([0, 3])
    assert (repr(column), column.dtype.metadata, list(column)) == (repr(same), None, [0, 3])
    for function in (np.sum, np.mean, np.std, np.median, np.argmax, np.cumsum, np.unique, np.diff):
        assert_equal(function(column), function(same))
    assert type(column.sum()) is np.int64
    with warnings.catch_warnings(action="error"):
        np.save(tmp_path / "a.npy", column)
    assert_equal(np.load(tmp_path / "a.npy"), same)


def test_a_new_column_must_not_have_values_where_the_others_say_none():
    batch = batch_of([Gappy(user=User(id=1)), Gappy()])
    assert pack_batch(GAPPY, {**batch, "user.id": np.array([1, 0])}) == pack_batch(GAPPY, batch)
    with pytest.raises(tr.EncodeError, match="other columns say that 'user' is None") as caught:
        pack_batch(GAPPY, {**batch, "user.id": [1, 2]})
    assert (caught.value.record, caught.value.field) == (1, "user.id")


def test_a_list_of_a_columns_rows_is_refused_if_they_have_gaps():
    with pytest.raises(tr.EncodeError, match="whose gaps a list does not keep") as caught:
        written(lambda x, present: list(x), [(1, 2), None], tuple[int, int] | None)
    assert caught.value.record == 1


def test_a_masked_array_inside_a_ragged_must_mask_its_gaps():
    def masked(x, present):
        return tr.Ragged(np.ma.masked_greater(x.values, 1), x.offsets)

    with pytest.raises(tr.EncodeError, match="does not mask") as caught:
        written(masked, [[0, 2], [None]], list[int | None])
    assert caught.value.record == 1


WAYS_OUT = {
    "tolist": lambda batch: {path: column.tolist() for path, column in batch.items()},
    "pandas": lambda batch: pytest.importorskip("pandas").DataFrame(dict(batch)),
    "polars": lambda batch: pytest.importorskip("polars").DataFrame(batch),
    "pyarrow": lambda batch: pytest.importorskip("pyarrow").table(dict(batch)),
}


@pytest.mark.parametrize("way", WAYS_OUT)
@pytest.mark.parametrize(
    ("zero", "other"), [(0, 1), (0.0, 1.0), ("", "a"), (datetime(1970, 1, 1), datetime(2024, 1, 1))]
)
def test_zeros_that_may_have_come_from_a_column_with_gaps_are_warned_of(caplog, way, zero, other):
    kind = NaiveDatetime if isinstance(zero, datetime) else type(zero)
    name = f"through_{way}_{kind.__name__}"
    codec = tr.codec_for(model := model_of(int, **{name: (kind | None, None)}))

    def copy_of(value):  # The batch is freed, as it is in a loop.
        return WAYS_OUT[way](batch_of([model(x=1, **{name: value})], codec))

    pack_batch(codec, copy_of(zero))
    gappy, whole = copy_of(None), copy_of(other)
    pack_batch(codec, whole)
    assert not caplog.records
    for _ in range(2):
        pack_batch(codec, gappy)
    assert ["each None is stored as a zero" in r.message for r in caplog.records] == [True]


def test_the_zeros_of_a_later_batch_that_has_no_gaps_are_not_warned_of(caplog):
    codec = tr.codec_for(model := model_of(int, later=(int | None, None)))
    for value in (None, 0):
        batch = batch_of([model(x=1, later=value)], codec)
        pack_batch(codec, {path: column[::-1] for path, column in batch.items()})
        pack_batch(codec, batch)
    assert not caplog.records


def test_a_member_that_an_edited_tag_gives_a_field_needs_its_value():
    cat = model_of(Literal["cat"])
    bird = model_of(Literal["bird"], wings=(int, ...))
    codec = tr.codec_for(model := model_of(Annotated[cat | bird, Field(discriminator="x")]))
    batch = batch_of([model(x=cat(x="cat"))], codec)
    batch["x.x"][0] = "bird"
    with pytest.raises(tr.EncodeError, match="this member needs one"):
        pack_batch(codec, batch)
    batch["x.wings"][0] = 0
    assert codec.unpack(pack_batch(codec, batch)[0]).x == bird(x="bird", wings=0)
