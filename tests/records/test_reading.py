"""What a record that someone else wrote is read as, by the record codec and in batches."""

import enum
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field

import typedrecord as tr
from tests.payloads import NO_KIND, features_of, floats, ints, model_of, payload_of, steps, strings
from tests.records.columns import batches_of, pack_batch
from typedrecord.testing import assert_equal

ERROR = object()
Stepped = Annotated[list[int], tr.Steps()]


class Colour(enum.Enum):
    RED = 1


class Pair(BaseModel):
    a: int
    b: int = 9


class Left(BaseModel):
    side: Literal["left"]


class Right(BaseModel):
    side: Literal["right"]
    size: int


Side = Annotated[Left | Right, Field(discriminator="side")]


def read(model, features):
    """The value of `x`, once batches are seen to make the same of the record."""
    codec, payload = tr.codec_for(model), payload_of(features)
    batches, errors = batches_of(model, [payload])
    try:
        record = codec.unpack(payload)
    except tr.DecodeError as error:
        assert [found.field for _, found in errors] == [error.field]
        raise
    assert pack_batch(codec, batches[0]) == [codec.pack(record)]
    return record.x


@pytest.mark.parametrize(
    ("annotation", "default", "no_key", "no_kind", "empty"),
    [
        (int, ..., ERROR, ERROR, ERROR),
        (int, 5, 5, 5, ERROR),
        (int | None, ..., None, None, None),
        (int | None, None, None, None, None),
        (int | None, 5, 5, None, None),
        (list[int], ..., ERROR, [], []),
        (list[int], [5], [5], [], []),
        (list[int] | None, None, None, None, []),
        (list[int] | None, [5], [5], None, []),
        (set[int], ..., ERROR, set(), set()),
        (tr.Array[np.int8], ..., ERROR, np.zeros(0, np.int8), np.zeros(0, np.int8)),
        (tr.Array[np.int8] | None, None, None, None, np.zeros(0, np.int8)),
        (Annotated[tr.Array[np.int8], tr.Shape(2)], ..., ERROR, ERROR, ERROR),
        (Annotated[tr.Array[np.int8] | None, tr.Shape(2)], None, None, None, None),
    ],
)
def test_the_table_of_absences(annotation, default, no_key, no_kind, empty):
    model = model_of(annotation, default)
    for features, expected in [({}, no_key), ({"x": NO_KIND}, no_kind), ({"x": ints()}, empty)]:
        if expected is ERROR:
            with pytest.raises(tr.DecodeError, match="feature 'x'"):
                read(model, features)
        else:
            assert_equal(read(model, features), expected)


@pytest.mark.parametrize(
    ("annotation", "default", "features"),
    [
        (int | None, None, {}),
        (int | None, ..., {}),
        (int | None, 5, {"x": NO_KIND}),
        (Pair | None, None, {}),
        (Pair | None, Pair(a=1), {"x/a": NO_KIND, "x/b": NO_KIND}),
        (Stepped | None, None, {}),
    ],
)
def test_none_omits_the_key_unless_that_would_mean_a_default(annotation, default, features):
    model = model_of(annotation, default)
    assert features_of(tr.codec_for(model).pack(model(x=None))) == features
    assert read(model, features) is None


def test_a_model_of_nones_is_not_mistaken_for_its_fields_default():
    class Notes(BaseModel):
        text: str | None = None

    model = model_of(Notes, Notes(text="unset"))
    assert read(model, features_of(tr.codec_for(model).pack(model(x=Notes())))) == Notes()
    assert read(model, {}) == Notes(text="unset")


def test_a_missing_column_of_a_list_takes_its_default():
    assert read(model_of(list[Pair]), {"x/a": ints(1, 2)}) == [Pair(a=1), Pair(a=2)]
    stepped = model_of(Annotated[list[Pair], tr.Steps()])
    assert read(stepped, {"x/a": steps(ints(1))}) == [Pair(a=1)]


def ragged(values, lengths):
    return {"x/ragged_flat_values": values, "x/ragged_row_lengths_0": lengths}


def array(dtype, *marks):
    return Annotated[tr.Array[dtype], tr.Shape(None), *marks]


MISFITS = [
    (int, {"x": floats(1)}, "x", "expected int64_list, found float_list"),
    (list[int], {"x": strings()}, "x", "expected int64_list, found bytes_list"),
    (int, {"x": strings(b"12")}, "x", "expected int64_list, found bytes_list"),
    (int, {"x": ints(1, 2)}, "x", "expected 1 value, found 2"),
    (bool, {"x": ints(2)}, "x", "2 is not a bool"),
    (str, {"x": strings(b"\xff")}, "x", "is not UTF-8 text; declare bytes"),
    (tr.Float64, {"x": strings(b"abc")}, "x", "a Float64 is 8 bytes, found 3"),
    (list[Colour], {"x": ints(1, 4)}, "x[1]", r"4 is not one of \[1\]"),
    (datetime, {"x": ints(2**62)}, "x", "out of range for a datetime"),
    (date, {"x": ints(-(10**6))}, "x", "out of range for a date"),
    (time, {"x": ints(-1)}, "x", "out of range for a time"),
    (UUID, {"x": strings(b"nope")}, "x", "'nope' is not a UUID"),
    (Decimal, {"x": strings(b"1,5")}, "x", "'1,5' is not a Decimal"),
    (Annotated[int, Field(ge=0)], {"x": ints(-1)}, "x", "-1 is less than 0"),
    (Annotated[int, Field(multiple_of=2)], {"x": ints(3)}, "x", "multiple of 2"),
    (Annotated[float, Field(le=0.1)], {"x": floats(0.1)}, "x", "0.1 is rounded to float32"),
    (Annotated[float, Field(ge=0)], {"x": floats(np.nan)}, "x", "nan cannot be compared"),
    (Annotated[float, Field(allow_inf_nan=False)], {"x": floats(np.inf)}, "x", "finite"),
    (Annotated[str, Field(pattern="^a")], {"x": strings(b"b")}, "x", "should match pattern"),
    (Annotated[str, Field(max_length=1)], {"x": strings(b"ab")}, "x", "at most 1 character"),
    (Annotated[list[int], Field(min_length=2)], {"x": ints(1)}, "x", "at least 2 items"),
    (tuple[int, int], {"x": ints(1)}, "x", "expected 2 values, found 1"),
    (array(np.uint8), {"x": ints(300)}, "x", "300 does not fit in uint8"),
    (array(np.bool_), {"x": ints(2)}, "x", "2 does not fit in bool"),
    (array(np.float16), {"x": floats(1e6)}, "x", "does not fit in float16"),
    (array(np.int16, tr.Raw()), {"x": strings(b"abc")}, "x", "not a whole number of int16"),
    (array(np.bool_, tr.Raw()), {"x": strings(b"\2")}, "x", "2 does not fit in bool"),
    (array(np.int8, tr.Shape(None, 2)), {"x": ints(1, 2, 3)}, "x", "do not fill the shape"),
    (array(np.int8, Field(max_length=1)), {"x": ints(1, 2)}, "x", "at most 1 item"),
    (array(np.int8, tr.SerializedTensor()), {"x": strings(b"\xff")}, "x", "ensor"),
    (
        array(np.int8, tr.Shape(None, None)),
        {"x/shape": ints(2, 2), "x/value": ints(1)},
        "x",
        r"1 values do not fill the stored shape \(2, 2\)",
    ),
    (
        array(np.int8, tr.Shape(None, None)),
        {"x/shape": ints(-1, -1), "x/value": ints(1)},
        "x",
        "stored shape",
    ),
    (array(np.int8, tr.Shape(None, None)), {"x/value": ints(1)}, "x", "'x/shape': the key is miss"),
    (list[list[int]], ragged(ints(1), ints(2**40)), "x", "add up to more"),
    (list[list[int]], ragged(ints(1, 2), ints(1)), "x", "expected 1 value .* found 2"),
    (list[list[int]], ragged(ints(), ints(1, -1)), "x", "a row length is negative"),
    (list[list[int]], {"x/ragged_flat_values": ints()}, "x", "ragged_row_lengths_0': the key"),
    (dict[int, int], {"x/keys": ints(1, 1), "x/values": ints(1, 2)}, "x", "a key is repeated"),
    (dict[int, int], {"x/keys": ints()}, "x.values", "the key is missing"),
    (list[Pair], {"x/a": ints(1), "x/b": ints(1, 2)}, "x.a", "expected 2 values .* found 1"),
    (list[Pair], {"x/b": ints(1)}, "x.a", "feature 'x/a': the key is missing"),
    (Pair | None, {"x/b": ints(1)}, "x.a", "feature 'x/a': the key is missing"),
    (Side, {"x/side": strings(b"up")}, "x.side", "'up' is not one of"),
    (Side, {"x/side": strings(b"right")}, "x.size", "the key is missing"),
    (list[Side], {"x/side": strings(b"left", b"right")}, "x[1].size", "the key is missing"),
    (Stepped, {"x": steps(ints(1), NO_KIND)}, "x[1]", "the step has no kind"),
    (Stepped, {"x": steps(ints(1), ints(1, 2))}, "x[1]", "expected 1 value, found 2"),
    (Stepped, {"x": steps(ints(1), floats(1))}, "x", "found float_list in step 1"),
    (
        Annotated[list[Pair], tr.Steps()],
        {"x/a": steps(ints(1)), "x/b": steps()},
        "x",
        "expected 1 steps like the others, found 0",
    ),
    (
        array(np.int8, tr.Shape(None, None), tr.Steps()),
        {"x": steps(ints(1), ints(1, 2))},
        "x",
        "the steps have different shapes",
    ),
    (Stepped, {"x": ints(1)}, "x", r"in the context and not as a feature list: remove Steps\(\)"),
    (list[int], {"x": steps(ints(1))}, "x", r"has it, as a feature list.*add Steps\(\)"),
    (Annotated[int, tr.Key("label")], {"Labels": ints(1)}, "x", r"did you mean 'Labels'\?"),
    (int, {"other": ints(1)}, "x", "the record has 'other'"),
]


@pytest.mark.parametrize(("annotation", "features", "field", "cause"), MISFITS)
def test_what_does_not_fit_is_an_error_with_its_field_and_cause(annotation, features, field, cause):
    with pytest.raises(tr.DecodeError, match=cause) as caught:
        read(model_of(annotation), features)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("model", "features"),
    [
        (
            model_of(list[model_of(int, crowd=(bool | None, None))]),
            {"x/x": ints(7), "x/crowd": ints(1)},
        ),
        (model_of(list[list[int]], []), {"x": ints(1)}),
        (model_of(Annotated[list[list[list[int]]], tr.Steps()], []), {"x": steps(ints(1))}),
        (model_of(array(np.int8, tr.Shape(None, None)) | None), {"x": ints(1)}),
    ],
)
def test_one_plain_feature_does_not_pass_for_an_absent_field_of_several(model, features):
    with pytest.raises(tr.DecodeError, match=r"the key is missing, but 'x(/crowd)?' is there"):
        read(model, features)


def test_unknown_keys_are_passed_over_unless_the_model_forbids_them():
    for extra in (strings(b"\xff"), steps(ints(1))):
        features = {"x": ints(1), "more": extra}
        assert read(model_of(int), features) == 1
        with pytest.raises(tr.DecodeError, match="feature 'more': the model forbids"):
            read(model_of(int, __config__=ConfigDict(extra="forbid")), features)


def test_another_message_is_named_for_what_it_is():
    with pytest.raises(tr.DecodeError, match="not a valid Example message; it starts b'hello'"):
        tr.codec_for(model_of(int)).unpack(b"hello")
    with pytest.raises(tr.DecodeError, match="may be some other message"):
        tr.codec_for(model_of(int)).unpack(b"\x18\x01")


def test_an_error_gives_file_record_byte_field_key_and_cause(tmp_path):
    class Box(BaseModel):
        xmin: Annotated[tr.Float32, tr.Key("bbox/xmin"), Field(ge=0, le=1)]

    class Sample(BaseModel):
        boxes: Annotated[list[Box], tr.Key("image/object")]

    path = tmp_path / "train.tfrecord"
    with tr.Writer(path, dict) as writer:
        writer.write({"image/object/bbox/xmin": [0.5]})
        writer.write({"image/object/bbox/xmin": [0.5, 0.5, 1.15]})
    reader = tr.Reader(path, Sample)
    for items in (reader, reader.batches(8)):
        with pytest.raises(tr.DecodeError) as caught:
            list(items)
        assert str(caught.value) == (
            f"{path}, record 1 (byte 54): Sample.boxes[2].xmin\n"
            "  feature 'image/object/bbox/xmin': 1.15 is greater than 1"
        )


def test_keys_and_values_in_errors_cannot_drive_a_terminal():
    model = model_of(Literal["a"])
    for features in ({"x": strings(b"\x1b[2J")}, {"\x1b[2J": ints(1)}):
        with pytest.raises(tr.DecodeError, match=r"\\x1b") as caught:
            read(model, features)
        assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize("marks", [(), (tr.Raw(),), (tr.SerializedTensor(),)])
def test_arrays_are_writable_and_keep_no_hold_on_the_payload(marks):
    model = model_of(array(np.float32, *marks))
    payload = bytearray(tr.codec_for(model).pack(model(x=[1, 2])))
    record = tr.codec_for(model).unpack(payload)
    payload[:] = bytes(len(payload))
    record.x[0] = 5
    assert record.x.tolist() == [5, 2]
