from datetime import date, datetime, timedelta
from typing import Annotated, Literal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from pydantic import NaiveDatetime

import typedrecord as tr
from tests.generated import models
from tests.payloads import model_of
from tests.schema.test_evolution import INT, Stepped, array, inner, limited, union
from typedrecord._models.schema import layout_of
from typedrecord._schema.comparison import Effect, compare


def raw(dtype, *shape):
    return Annotated[array(dtype, *shape), tr.Raw()]


def image(kind):
    return Annotated[tr.Array[np.uint8], tr.Image(kind)]


def silent(written, read):
    layouts = (layout_of(tr.schema_of(model)) for model in (read, written))
    return [found for found in compare(*layouts) if found.kind is not Effect.STRICTER]


def found(written, read):
    return silent(model_of(written), model_of(read))


ANOTHER_MEANING = [
    (date, datetime),
    (datetime, NaiveDatetime),
    (list[date], list[timedelta]),
    (raw(np.uint16, None), raw(np.int32, None)),
    (raw(np.uint8, None), image("png")),
    (array(np.int8, 2, 3), array(np.int8, 3, 2)),
    (raw(np.int8, 2, None), raw(np.int8, None, 2)),
    (array(np.int8, 2, 3, 4), array(np.int8, 6, 4)),
    (list[tuple[int, int, int]], list[tuple[int, int]]),
    (list[list[int] | None], list[list[int]]),
    (list[list[list[int]]], list[list[int]]),
    (raw(np.uint8, None), Annotated[tr.Array[np.uint8], tr.Raw(compression="zlib")]),
    (image("png"), Annotated[array(np.float32, None, None), tr.Image("png")]),
    (
        inner(a=(array(np.int8, "h", "w"), ...), h=INT, w=INT),
        inner(a=(array(np.int8, "w", "h"), ...), h=INT, w=INT),
    ),
    (str, tr.Float64),
    (int, timedelta),
    (int, tr.UInt64),
    (tr.UInt64, int),
    (inner(a=(array(np.int8, "h", "w"), ...), h=INT, w=INT), inner(a=(array(np.int8, 2, 3), ...))),
    (tr.Float64, str),
    (union(a={"n": (date, ...)}, b={}), union(a={"n": (datetime, ...)}, b={})),
]
NO_KEY_FOUND = [
    (list[str], list[inner(name=(str, ...))]),
    (list[int], Stepped),
    (inner(a=INT), inner(b=(int, 0), c=(int, 0))),
]
NONE = (int | None, None)
Blank, Filled = inner(a=NONE, b=NONE), inner(a=INT, b=NONE)
NONE_REPLACED = [
    (model_of(int | None, None), model_of(int | None, 5)),
    (model_of(int | None, None), model_of(int, 5)),
    (model_of(int | None, 1), model_of(bool, True)),
    (model_of(list[int] | None, [1]), model_of(list[int])),
    (model_of(list[int | None]), model_of(list[list[int]])),
    (model_of(Blank, Blank()), model_of(Filled, Filled(a=1))),
    (model_of(list[list[int] | None]), model_of(list[list[int | None]])),
    (model_of(inner(a=(int | None, None))), model_of(inner(a=(int, 0)))),
    (model_of(list[inner(a=(int | None, None))]), model_of(list[inner(a=(int | None, 5))])),
    (model_of(list[inner(a=(list[int], []))]), model_of(list[inner(a=(list[int], [1]))])),
    # Without `n`, nothing would say how many items a list of Nones has.
    (model_of(list[inner(n=INT, a=NONE)]), model_of(list[inner(a=NONE)], [])),
    (model_of(list[inner(a=NONE, b=NONE)]), model_of(list[inner(a=NONE)], [])),
]
LEFT_TO_THE_RECORDS = [
    *((bytes, image("png")), (bytes, tr.Float64), (int | None, int), (int, int | None)),
    *((date, int), (tr.Float64, bytes), (image("png"), bytes), (UUID, str)),
    *((limited(tr.UInt64, le=9), int), (array(np.int8, None, 3), array(np.int8, 2, 3))),
    *((array(np.int8, 2, 3), array(np.int8, None)), (array(np.int8, 2, 3), list[int])),
    *((raw(np.int8, 2, 3), raw(np.int8, None)), (array(np.int8, 2, 3), array(np.int32, None, 3))),
    *((array(np.int8, 2, 3, 1), array(np.int8, 2, 3)), (image("png"), image("jpeg"))),
    *((bool, int), (limited(int, ge=0), tr.UInt64), (array(np.uint8, 2), array(np.uint64, 2))),
    *((int, limited(int, ge=3)), (str, Literal["a"]), (str, UUID), (bytes, str), (int, str)),
    *((image("png"), tr.EncodedImage), (tr.EncodedImage, image("jpeg"))),
    (inner(a=INT, b=INT), inner(a=INT, c=(int, 0))),
    (list[inner(n=INT, a=NONE, b=NONE)], list[inner(n=INT, b=(int | None, ...))]),
    (
        list[inner(a=(inner(b=INT, c=INT) | None, None), n=INT)],
        list[inner(a=(inner(c=INT) | None, None), n=INT)],
    ),
    (union(a={"n": (date, ...)}, b={}), union(a={}, b={"n": (datetime, ...)})),
]


@pytest.mark.parametrize(("written", "read"), ANOTHER_MEANING)
def test_another_meaning_for_the_same_bytes_is_an_error(written, read):
    (misreading,) = found(written, read)
    assert misreading.kind is Effect.MEANING


def test_a_misreading_names_the_field_and_both_types():
    ((path, _, _, message),) = found(inner(day=(date, ...)), inner(day=(datetime, ...)))
    assert path == "x.day"
    assert "written as date, and is read as datetime" in message


@pytest.mark.parametrize(("written", "read"), NO_KEY_FOUND)
def test_a_field_that_finds_none_of_its_keys_loses_its_values(written, read):
    (misreading,) = found(written, read)
    assert (misreading.path, misreading.kind) == ("x", Effect.LOST)


@pytest.mark.parametrize("kept", [(int, 0), (Annotated[int, tr.Key("n")], 0)])
def test_a_field_whose_key_moves_with_the_members_of_a_union_loses_its_values(kept):
    alike, unlike = (union(a={"n": kept}, b={"n": own}) for own in ((int, 0), (str, "")))
    unshared = union(a={"n": kept}, b={"n": (int, 0)}, c={"n": (str, "")})
    for written, read in ((alike, unlike), (unlike, alike), (alike, unshared)):
        assert Effect.LOST in {misreading.kind for misreading in found(written, read)}


@pytest.mark.parametrize(("written", "read"), NONE_REPLACED)
def test_a_stored_none_that_would_become_a_value_is_found(written, read):
    (misreading,) = silent(written, read)
    assert misreading.kind is Effect.DEFAULT


@pytest.mark.parametrize(("written", "read"), LEFT_TO_THE_RECORDS)
def test_a_change_that_keeps_the_meaning_is_left_to_the_checks_of_each_record(written, read):
    assert found(written, read) == []


@given(models())
def test_no_schema_misreads_itself(model):
    layout = layout_of(tr.Schema(layout_of(tr.schema_of(model)).node, True))
    assert compare(layout, layout) == []
