"""Batches accept, refuse and change what records do, in reading and in writing."""

import asyncio
import io
import itertools
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    VERSION,
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    JsonValue,
    OnErrorOmit,
    PlainValidator,
    PrivateAttr,
    StringConstraints,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)

import typedrecord as tr
from tests.cli.running import option_for, run
from tests.generated import KINDS, class_of
from tests.payloads import floats, ints, model_of, payload_of, strings
from tests.records.columns import batches_of, contents, pack_batch
from typedrecord import aio
from typedrecord._batches.checks import CheckPlan
from typedrecord._records.model import compile_model
from typedrecord._records.resolve import model_codec
from typedrecord._wire import backend as _backend
from typedrecord._wire.examples import codec as wire
from typedrecord.testing import assert_equal


def even(number):
    if number % 2:
        raise ValueError("it is odd")
    return number


def short(value):
    assert len(value) < 2
    return value


def or_zero(value, handler):
    try:
        return handler(value)
    except ValueError:
        return 0


def unlike_the_first(value, info):
    assert value != next(iter((info.data or {}).values()), None)
    return value


def without_twos(record):
    assert "=2" not in repr(record)
    return record


def zero_the_first(record):
    if type(record.f0) is int:
        record.f0 = min(record.f0, 1)
    return record


NUMBERS = st.integers(0, 3)
INT_CHECKS = [
    [AfterValidator(even)],
    [AfterValidator(lambda n: min(n, 2))],
    [AfterValidator(lambda n: n + 1), Field(le=3)],
    [Field(le=1), BeforeValidator(lambda n: n // 2)],
    [Field(ge=1), WrapValidator(or_zero)],
    [PlainValidator(even)],
    [AfterValidator(unlike_the_first)],
    [Field(lt=3)],
    [Field(multiple_of=2)],
    [tr.Via(int, pack=int, unpack=even)],
]
# Each is a type, the values to store in it, and the markers that a stricter model may add.
LEAVES = [
    (int, NUMBERS, INT_CHECKS),
    (int, NUMBERS, INT_CHECKS),
    (float, st.sampled_from([0.1, 0.5, 2.0]), [[AfterValidator(lambda x: round(x, 0))]]),
    (
        str,
        st.sampled_from(["", "a", "A", " ab "]),
        [
            [AfterValidator(str.lower)],
            [StringConstraints(strip_whitespace=True, max_length=2)],
            [Field(pattern="^a?$"), BeforeValidator(str.lower)],
        ],
    ),
    (
        tr.Array[np.int16],
        st.lists(NUMBERS, max_size=2),
        [[AfterValidator(short)], [AfterValidator(lambda a: a.clip(0, 2, out=a))]],
    ),
]
LIST_CHECKS = [[AfterValidator(short)], [AfterValidator(lambda v: v[:1])], [Field(min_length=1)]]
MODEL_CHECKS = [
    model_validator(mode="after")(without_twos),
    model_validator(mode="after")(zero_the_first),
    model_validator(mode="before")(lambda data: dict(data)),
]


@st.composite
def twins(draw, depth, steps):
    """An annotation, one that stores the same and checks more, and the values of the first."""
    form = draw(st.sampled_from(["leaf"] + ["list", "dict", "model", "union"] * (depth > 0)))
    checks = []
    if form == "leaf":
        loose, values, checks = draw(st.sampled_from(LEAVES))
        strict = loose
    elif form == "model":
        loose, strict, values = draw(twin_models(depth - 1, steps))
    elif form == "union":
        members = [draw(twin_models(depth - 1, steps, tag)) for tag in "ab"]
        loose, strict, values = (one | other for one, other in zip(*members, strict=True))
    else:
        loose, strict, values = draw(twins(depth - 1, False))
        if form == "dict":
            loose, strict = dict[str, loose], dict[str, strict]
            values, checks = st.dictionaries(st.sampled_from("ab"), values), LIST_CHECKS[:1]
        else:
            loose, strict, values = list[loose], list[strict], st.lists(values, max_size=2)
            checks = LIST_CHECKS
            if steps and draw(st.booleans()):
                loose, strict = Annotated[loose, tr.Steps()], Annotated[strict, tr.Steps()]
    if checks and draw(st.integers(0, 2 * depth + 1)) < 2:
        strict = Annotated[strict, *draw(st.sampled_from(checks))]
    if draw(st.integers(0, 3)) == 3:
        loose, strict, values = loose | None, strict | None, values | st.none()
    return loose, strict, values


@st.composite
def twin_models(draw, depth, steps, tag=None):
    drawn = {f"f{n}": draw(twins(depth, steps)) for n in range(draw(st.integers(1, 2)))}
    if tag:
        drawn["kind"] = Literal[tag], Literal[tag], st.just(tag)
    kind = "model" if tag else draw(st.sampled_from(["model", "model", *KINDS]))
    loose, strict = (
        class_of(kind, f"Record{tag or ''}", {name: (one[n], ...) for name, one in drawn.items()})
        for n in (0, 1)
    )
    if kind == "model" and draw(st.integers(0, 4)) == 4:
        validators = {"check": draw(st.sampled_from(MODEL_CHECKS))}
        strict = create_model(strict.__name__, __base__=strict, __validators__=validators)
    return loose, strict, st.fixed_dictionaries({name: one[2] for name, one in drawn.items()})


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except (tr.DecodeError, tr.EncodeError) as error:
        return error


@pytest.mark.exhaustive
@pytest.mark.parametrize("kernel", [_backend.kernel, None], ids=["kernel", "python"])
@settings(max_examples=100)
@given(drawn=twin_models(2, True), data=st.data())
def test_batches_and_records_accept_refuse_and_change_the_same_values(kernel, drawn, data):
    loose, strict, values = drawn
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "kernel", kernel)
        plain, checking = model_codec(loose), model_codec(strict)
        assert bool(checking.wire.shortcut) == bool(kernel)
        rows = data.draw(st.lists(values, min_size=1, max_size=5))
        payloads = [plain.pack(plain.checks.validator(fails_fast=False)(row)) for row in rows]
        records = [outcome(checking.unpack, payload) for payload in payloads]

        # What the records have become, stored by the model that checks nothing.
        changed = {
            row: plain.wire.encode(plain.to_cells(checking.binding.lower(record)))
            for row, record in enumerate(records)
            if not isinstance(record, Exception)
        }
        batches, errors = batches_of(strict, payloads, size=3)
        expected, _ = batches_of(loose, list(changed.values()), size=3)
        assert_equal(list(map(contents, batches)), list(map(contents, expected)))
        assert [(row, error.field) for row, error in errors] == [
            (row, record.field) for row, record in enumerate(records) if row not in changed
        ]

        (batch,), _ = batches_of(loose, payloads)
        for row, payload in enumerate(payloads):
            written = outcome(pack_batch, checking, batch.take([row]))
            if changed.get(row) == payload:
                assert written == [checking.pack(records[row])] == [payload]
            else:
                assert isinstance(written, tr.EncodeError)


def file_of(*rows):
    file = io.BytesIO()
    with tr.Writer(file, dict) as writer:
        writer.write_many(rows)
    return file.getvalue()


def counting_model(calls, whole):
    def note(value):
        calls.append((value, threading.get_ident()))
        return even(value)

    validators = {"check": model_validator(mode="after")(lambda record: record)} if whole else {}
    annotation = Annotated[int, AfterValidator(note)]
    return create_model("M", x=annotation, y=(int, Field(ge=0)), __validators__=validators)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("whole", [False, True], ids=["field", "model"])
def test_a_validator_sees_each_value_once_in_order_on_the_iterating_thread(
    whole, threads, tmp_path
):
    calls = []
    (tmp_path / "a").write_bytes(file_of(*({"x": n, "y": -(n == 4)} for n in range(9))))
    reader = tr.Reader(
        tmp_path / "a", counting_model(calls, whole), on_invalid=[].append, threads=threads
    )
    assert [batch["x"].tolist() for batch in reader.batches(3)] == [[0, 2, 6], [8]]
    assert calls == [(n, threading.get_ident()) for n in range(9)]


@pytest.mark.parametrize("whole", [False, True], ids=["field", "model"])
def test_write_batch_validates_each_value_once_and_names_the_row_that_it_refuses(whole):
    calls = []
    with pytest.raises(tr.EncodeError) as caught:
        pack_batch(tr.codec_for(counting_model(calls, whole)), {"x": [0, 2, 3], "y": [0] * 3})
    assert (caught.value.record, caught.value.field) == (2, "x")
    assert [value for value, _ in calls] == [0, 2, 3]


def test_a_validator_inside_json_runs_once_and_its_change_shows():
    counter = itertools.count(1)
    inner = model_of(Annotated[int, AfterValidator(lambda n: n + next(counter))])
    model = model_of(Annotated[inner, tr.AsJson()])
    (batch,), _ = batches_of(model, [payload_of({"x": strings(b'{"x":0}')})] * 2)
    assert batch["x"].tolist() == ['{"x":1}', '{"x":2}']


def test_a_validator_skips_a_default_unless_pydantic_validates_that():
    double = Annotated[int, AfterValidator(lambda n: 2 * n)]
    model = create_model("M", x=(double, 1), y=(double, Field(1, validate_default=True, alias="Y")))
    (batch,), _ = batches_of(model, [b"", payload_of({"x": ints(3), "Y": ints(4)})])
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([1, 6], [2, 8])


def test_the_schema_in_place_of_the_model_skips_its_validators():
    schema = tr.schema_of(model_of(Annotated[int, AfterValidator(even)]))
    (batch,), _ = batches_of(schema, [payload_of({"x": ints(1)})])
    assert pack_batch(tr.codec_for(schema), batch) == [payload_of({"x": ints(1)})]


def test_a_float32_that_a_validator_computes_is_rounded():
    model = model_of(Annotated[tr.Float32, AfterValidator(lambda x: x / 3)])
    (batch,), _ = batches_of(model, [payload_of({"x": floats(1)})])
    assert_equal(batch["x"], np.float32([1 / 3]))


def test_an_item_that_the_model_omits_is_left_out():
    model = model_of(list[OnErrorOmit[Annotated[int, Field(gt=0)]]])
    (batch,), _ = batches_of(model, [payload_of({"x": ints(0, 1)})])
    assert batch["x"].tolist() == [[1]]


def test_a_repeated_key_of_an_ordered_dict_is_refused():
    payload = payload_of({"x/keys": ints(1, 1), "x/values": ints(2, 3)})
    batches, [(_, error)] = batches_of(model_of(OrderedDict[int, int]), [payload])
    assert (batches, error.field) == ([], "x")


def test_a_validator_whose_result_fits_no_column_is_the_models_fault():
    with pytest.raises(tr.SchemaError, match=r"\.x: "):
        batches_of(model_of(Annotated[int, AfterValidator(str)]), [payload_of({"x": ints(1)})])


@pytest.mark.parametrize("validator", [[], [AfterValidator(lambda value: value)]])
@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (UUID, "A" * 32, UUID("a" * 32)),
        (HttpUrl, "HTTP://a.invalid", HttpUrl("http://a.invalid/")),
        (int | list[int], "[1, 2]", [1, 2]),
    ],
)
def test_write_batch_stores_text_as_write_spells_its_object(annotation, text, value, validator):
    model = model_of(Annotated[annotation, "", *validator])
    codec = tr.codec_for(model)
    assert pack_batch(codec, {"x": [text]}) == [codec.pack(model(x=value))]


class Cached(BaseModel):
    x: int
    _memo: int = PrivateAttr(0)


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


Unit = Annotated[tr.Float32, Field(ge=0, le=1)]


@pytest.mark.parametrize(
    "annotation",
    [
        *[deque[int]] * (not VERSION.startswith("2.13")),  # There, pydantic validates it in Python.
        *(Sequence[int], defaultdict[str, int], Cat | Dog, Cached),
        *(tuple[Unit, Unit], list[HttpUrl], JsonValue, list[Annotated[Decimal, Field(gt=0)]]),
        Annotated[date, Field(ge=date(2020, 1, 1))],
    ],
)
def test_a_model_without_validators_is_checked_by_columns(annotation):
    array = Annotated[tr.Array[np.uint8], tr.Shape(2)]
    model = create_model("M", x=annotation, y=float, z=array, w=(array, Field(max_length=2)))
    plan = CheckPlan(compile_model(model, {"y": tr.Float64}))
    assert not plan.needs_record
    assert not plan.validated.children


def test_a_fields_validator_leaves_the_other_fields_to_columns():
    class Row(BaseModel):
        x: int
        y: int

        check = field_validator("y")(even)

    plan = CheckPlan(model_codec(Row))
    assert not plan.needs_record
    assert [child.name for child in plan.validated.children] == ["y"]


def test_every_way_to_get_a_batch_runs_validators(tmp_path):
    arrow = pytest.importorskip("typedrecord.arrow")
    model = model_of(Annotated[int, AfterValidator(lambda n: min(n, 5))])
    (path := tmp_path / "a").write_bytes(file_of({"x": 11}))

    async def read():
        async with aio.Reader(path, model) as reader, aio.Dataset(path, model) as dataset:
            return [*[batch async for batch in reader.batches(2)], await dataset.batch([0])]

    with tr.Dataset(path, model) as dataset:
        batches = [dataset.batch([0]), *asyncio.run(read())]
    assert [batch["x"].tolist() for batch in batches] == [[5]] * 3
    assert arrow.to_table(path, model).to_pydict() == {"x": [5]}
    table = arrow.pa.table(arrow.scan(path, model))
    assert table.to_pydict() == {"x": [5]}
    run(f"convert {path} {path}.parquet {option_for(model)}")
    parquet = pytest.importorskip("pyarrow.parquet")
    assert parquet.read_table(f"{path}.parquet").to_pydict() == {"x": [5]}
