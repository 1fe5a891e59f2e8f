"""Batches and `write_batch` accept what pydantic accepts, whatever the field declares."""

import io
import re
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import annotated_types
import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, create_model
from pydantic_core import core_schema

import typedrecord as tr


class NotTwo:
    """Another package's marker."""

    def __get_pydantic_core_schema__(self, source, handler):
        def check(value):
            assert value != 2
            return value

        return core_schema.no_info_after_validator_function(check, handler(source))


SMALL = st.integers(-3, 3)
ANYWHERE = st.sampled_from([AfterValidator(lambda value: value), pydantic.Strict()])
BOUNDS = st.builds(
    lambda name, n: Field(**{name: n}), st.sampled_from(["gt", "ge", "lt", "le"]), SMALL
)
NUMERIC = (
    BOUNDS
    | ANYWHERE
    | st.sampled_from(
        [
            Field(multiple_of=2),
            annotated_types.Interval(ge=0, le=2),
            NotTwo(),
            pydantic.SkipValidation(),
        ]
    )
)
LENGTHS = st.builds(annotated_types.MaxLen, st.integers(0, 2)) | st.builds(
    annotated_types.MinLen, st.integers(0, 2)
)
TEXTUAL = (
    LENGTHS
    | ANYWHERE
    | st.sampled_from(
        [
            *(Field(pattern="^a$"), Field(pattern=re.compile("^a$"))),
            *(
                Field(pattern=re.compile(r"^\w+$", re.ASCII)),
                StringConstraints(strip_whitespace=True),
            ),
        ]
    )
)
MOMENTS = st.sampled_from([datetime(2001, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)])
CONFIGS = st.sampled_from(
    [{}, {"regex_engine": "python-re"}, {"str_max_length": 1}, {"allow_inf_nan": False}]
)


def fields(types, stored, markers, values):
    return st.tuples(st.sampled_from(types), st.just(stored), st.lists(markers, max_size=3), values)


HALVES = SMALL.map(lambda n: n / 2) | st.sampled_from([float("inf"), float("nan")])
FIELDS = st.one_of(
    fields([int, tr.Int64, pydantic.PositiveInt], int, NUMERIC, SMALL),
    fields([float, tr.Float32, pydantic.FiniteFloat], float, NUMERIC, HALVES),
    fields([Decimal], Decimal, BOUNDS | ANYWHERE, SMALL.map(Decimal)),
    fields([str], str, TEXTUAL, st.sampled_from(["", "a", "a\n", "\u00e9", " a ", "ab"])),
    fields([list[int]], list[int], LENGTHS | ANYWHERE, st.lists(SMALL, max_size=3)),
    fields([pydantic.UUID4, pydantic.UUID1], uuid.UUID, ANYWHERE, st.uuids(version=4)),
    fields([pydantic.FutureDatetime, pydantic.PastDatetime], datetime, ANYWHERE, MOMENTS),
    fields([pydantic.FutureDate, pydantic.PastDate], date, ANYWHERE, MOMENTS.map(datetime.date)),
)


def accepts(action):
    try:
        action()
    except (pydantic.ValidationError, tr.EncodeError, tr.DecodeError):
        return False
    return True


@pytest.mark.slow
@settings(max_examples=400)
@given(FIELDS, CONFIGS, st.booleans())
@example((int, int, [Field(le=1), AfterValidator(lambda v: v), Field(le=3)], 2), {}, False)
def test_batches_and_write_batch_agree_with_pydantic(field, config, optional):
    declared, stored, markers, value = field
    annotation = Annotated[declared, *markers] if markers else declared
    annotation = annotation | None if optional else annotation
    try:
        model = create_model("Record", __config__=ConfigDict(**config), x=(annotation, ...))
    except RuntimeError:  # Older versions of pydantic refuse some of these markers at once.
        return
    plain, data = create_model("Plain", x=(stored, ...)), io.BytesIO()
    with tr.Writer(data, plain) as writer:
        writer.write(plain(x=value))
    try:
        expected = accepts(lambda: model(x=value))
    except (TypeError, ValueError, OverflowError):  # Pydantic cannot apply these markers at all.
        return
    assert (
        accepts(lambda: list(tr.Reader(io.BytesIO(data.getvalue()), model).batches(1))) == expected
    )
    with tr.Writer(io.BytesIO(), model) as writer:
        is_written = accepts(lambda: writer.write(model.model_construct(x=value)))
        assert accepts(lambda: writer.write_batch({"x": [value]})) == is_written


def test_a_check_that_the_schema_cannot_say_is_made_all_the_same():
    model = create_model("Record", x=(pydantic.UUID4, ...))
    assert tr.schema_of(model) == tr.schema_of(create_model("Record", x=(uuid.UUID, ...)))
    data = io.BytesIO()
    with tr.Writer(data, model) as writer:
        writer.write_batch({"x": [uuid.uuid4()]})
        with pytest.raises(tr.EncodeError, match=r"Record\.x\n.*UUID version 4 expected"):
            writer.write_batch({"x": [uuid.uuid1()]})
    (batch,) = tr.Reader(io.BytesIO(data.getvalue()), model).batches(5)
    assert batch.size == 1
