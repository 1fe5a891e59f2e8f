import pickle
from typing import cast

import numpy as np
import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.batches.samples import PAYLOADS, Box, Sample
from tests.records.columns import batches_of, contents
from typedrecord.testing import assert_equal


class User(BaseModel):
    age: int
    keys: list[str] = []


class Visit(BaseModel):
    id: int
    user: User | None = None
    boxes: list[Box] = []
    words: list[list[str]] = []
    counts: dict[str, int] = {}


@pytest.fixture
def visits():
    visit = Visit(id=1, user=User(age=3), boxes=[Box(label="a")], counts={"a": 1})
    return batches_of(Visit, [tr.codec_for(Visit).pack(visit)])[0][0]


@pytest.mark.parametrize(
    ("select", "path"),
    [
        (lambda r: r.id, "id"),
        (lambda r: r.user.age, "user.age"),
        (lambda r: r["user"]["age"], "user.age"),
        (lambda r: r.user.keys, "user.keys"),
        (lambda r: r.user.age if r.user else None, "user.age"),
        (lambda r: r.user.age if r.user is not None else None, "user.age"),
        (lambda r: r.user and r.user.age, "user.age"),
        (lambda r: cast(User, r.user).age, "user.age"),
        (lambda r: [b.label for b in r.boxes], "boxes.label"),
        (lambda r: (b.label for b in r.boxes), "boxes.label"),
        (lambda r: r.words, "words"),
        (lambda r: [list(row) for row in r.words], "words"),
        (lambda r: r.counts.values(), "counts.values"),
        (lambda r: list(r.counts.keys()), "counts.keys"),
        (lambda r: list(r.counts), "counts.keys"),
        (lambda r: [n for _, n in r.counts.items()], "counts.values"),
    ],
)
def test_a_function_names_the_same_column_as_its_path(visits, select, path):
    assert visits.column(select) is visits[path]


@pytest.mark.parametrize(
    "select",
    [
        "id",
        lambda r: 1,
        lambda r: r.id + 1,
        lambda r: r.id or 5,
        lambda r: f"{r.id}",
        lambda r: (r.id, r.user.age),
        lambda r: [r.id],
        lambda r: r.id if r.user else 0,
        lambda r: r.words[0],
        lambda r: len(r.boxes),
        lambda r: max(b.label for b in r.boxes),
        lambda r: [b.label.upper() for b in r.boxes],
        lambda r: [b.label for b in r.boxes if b.score],
        lambda r: [b.score for b in r.boxes if b.label == "a"],
        lambda r: [word for row in r.words for word in row],
    ],
)
def test_a_function_that_does_more_than_name_a_field_is_refused(visits, select):
    with pytest.raises(TypeError, match="by naming one field"):
        visits.column(select)


@pytest.mark.parametrize("select", [lambda r: r.idd, lambda r: r.user, lambda r: r.boxes[0].label])
def test_a_function_that_ends_at_no_column_is_told_which_there_are(visits, select):
    with pytest.raises(KeyError, match=r"there are \['id', 'user.age'"):
        visits.column(select)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([1, -2, 1], [1, 0, 1]),
        (np.uint8([1]), [1]),
        ([False, True], [1]),
        (slice(None, None, -1), [1, 0]),
        (range(1), [0]),
    ],
)
def test_take_gives_the_batch_of_those_records(rows, expected):
    (batch,), _ = batches_of(Sample, PAYLOADS)
    (wanted,), _ = batches_of(Sample, [PAYLOADS[row] for row in expected])
    assert_equal(contents(batch.take(rows)), contents(wanted))
    assert_equal(contents(pickle.loads(pickle.dumps(batch)).take(rows)), contents(wanted))


def test_take_copies_and_may_give_no_rows():
    (batch,), _ = batches_of(Sample, PAYLOADS)
    batch.take(slice(None))["id"][:] = 0
    assert batch["id"].tolist() == [1, 2]
    assert (batch.take([]).size, batch.take([])["vector"].values.shape) == (0, (0, 2))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([2], "row 2 is out of range for 2 rows"),
        ([0, -3], "row -3 is out of range"),
        (np.uint64([2**64 - 1]), "out of range"),
        ([True], "the mask has 1 entries for 2 rows"),
        (0, "a list of indices, a mask or a slice"),
        ([0.5], "a list of indices"),
    ],
)
def test_take_refuses_rows_that_are_not_there(rows, cause):
    with pytest.raises(IndexError, match=cause):
        batches_of(Sample, PAYLOADS)[0][0].take(rows)


def test_a_batch_is_generic_at_run_time_too():
    assert tr.Batch[Sample].__args__ == (Sample,)
