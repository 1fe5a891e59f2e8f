"""One golden record for each row of the wire mapping. The features are written out by hand."""

import enum
import io
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Generic, Literal, NewType, TypeVar
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel, Field, NaiveDatetime
from typing_extensions import TypeAliasType

import typedrecord as tr
from tests.payloads import NO_KIND, features_of, floats, ints, model_of, payload_of, steps, strings
from tests.records.columns import batches_of, pack_batch
from typedrecord.testing import assert_equal

T = TypeVar("T")


class Split(enum.Enum):
    TRAIN = "train"


class Mode(enum.Flag):
    READ = 1
    WRITE = 4


class Point(BaseModel):
    x: int
    y: Annotated[tr.Float32, tr.Key("pos/y")]


class Box(BaseModel):
    corner: Annotated[tr.Array[np.int32], tr.Shape(2)]
    tags: list[str]
    score: float | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str
    tricks: int


class Wrapper(BaseModel, Generic[T]):
    item: T


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Picture(BaseModel):
    pixels: Annotated[tr.Array[np.uint8], tr.Shape(None, None, 1, key="image/shape"), tr.Raw()]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Rows = TypeAliasType("Rows", Annotated[list[T], tr.Steps()], type_params=(T,))
Ratio = Annotated[
    Fraction,
    tr.Via(tuple[int, int], pack=lambda f: f.as_integer_ratio(), unpack=lambda t: Fraction(*t)),
]
ONE_TENTH = bytes.fromhex("9a9999999999b93f")
ONE = bytes.fromhex("000000000000f03f")
TWO = bytes.fromhex("0000000000000040")


def array(dtype, *marks):
    return Annotated[tr.Array[dtype], *marks] if marks else tr.Array[dtype]


ROWS = {
    "int": (int, -(2**63), {"x": ints(-(2**63))}),
    "bool": (bool, True, {"x": ints(1)}),
    "Int64": (tr.Int64, np.int64(1234567890123456789), {"x": ints(1234567890123456789)}),
    "UInt64": (tr.UInt64, 2**64 - 2, {"x": ints(-2)}),
    "float": (float, 0.5, {"x": floats(0.5)}),
    "Float32": (tr.Float32, 0.1, {"x": floats(0.10000000149011612)}),
    "Float64": (tr.Float64, 0.1, {"x": strings(ONE_TENTH)}),
    "list of Float64": (list[tr.Float64], [1.0, 0.1], {"x": strings(ONE, ONE_TENTH)}),
    "str": (str, "é\0", {"x": strings(b"\xc3\xa9\x00")}),
    "bytes": (bytes, b"\xff\0", {"x": strings(b"\xff\0")}),
    "Enum": (Split, Split.TRAIN, {"x": strings(b"train")}),
    "Flag": (Mode, Mode.READ | Mode.WRITE, {"x": ints(5)}),
    "Literal": (Literal[3, 4], 4, {"x": ints(4)}),
    "Literal with None": (Literal["a", None], None, {}),
    "datetime": (datetime, datetime(1970, 1, 1, 0, 0, 1, 5, UTC), {"x": ints(1_000_005)}),
    "datetime in a zone": (
        datetime,
        datetime(1970, 1, 1, 1, 0, 1, 5, timezone(timedelta(hours=1))),
        {"x": ints(1_000_005), "x/_zone": strings(b"+01:00")},
    ),
    "latest datetime": (
        datetime,
        datetime.max.replace(tzinfo=UTC),
        {"x": ints(253_402_300_799_999_999)},
    ),
    "NaiveDatetime": (NaiveDatetime, datetime(1969, 12, 31, 23, 59, 59), {"x": ints(-1_000_000)}),
    "date": (date, date(1970, 2, 1), {"x": ints(31)}),
    "time": (time, time(0, 1, 0, 7), {"x": ints(60_000_007)}),
    "timedelta": (timedelta, timedelta(days=-1), {"x": ints(-86_400_000_000)}),
    "UUID": (UUID, UUID(int=255), {"x": strings(b"00000000-0000-0000-0000-0000000000ff")}),
    "Decimal": (Decimal, Decimal("1.50"), {"x": strings(b"1.50")}),
    "Path": (Path, Path("a/b.txt"), {"x": strings(b"a/b.txt")}),
    "NewType": (NewType("Id", int), 3, {"x": ints(3)}),
    "list": (list[int], [3, 1], {"x": ints(3, 1)}),
    "empty list": (list[float], [], {"x": floats()}),
    "tuple": (tuple[str, ...], ("b", "a"), {"x": strings(b"b", b"a")}),
    "fixed tuple": (tuple[int, int], (2, 1), {"x": ints(2, 1)}),
    "set": (set[str], {"b", "é", "a"}, {"x": strings(b"a", b"b", b"\xc3\xa9")}),
    "ragged": (
        list[list[list[int]]],
        [[[1, 2], []], [], [[3]]],
        {
            "x/ragged_flat_values": ints(1, 2, 3),
            "x/ragged_row_lengths_0": ints(2, 0, 1),
            "x/ragged_row_lengths_1": ints(2, 0, 1),
        },
    ),
    "dict": (
        dict[str, int],
        {"a": 2, "b": 1},
        {"x/keys": strings(b"a", b"b"), "x/values": ints(2, 1)},
    ),
    "dict out of order": (
        dict[str, int],
        {"b": 1, "a": 2},
        {"x/keys": strings(b"b", b"a"), "x/values": ints(1, 2)},
    ),
    "nested model": (Point, Point(x=1, y=2), {"x/x": ints(1), "x/pos/y": floats(2)}),
    "no prefix": (
        Annotated[Point, tr.Key("")],
        Point(x=1, y=2),
        {"x": ints(1), "pos/y": floats(2)},
    ),
    "empty key": (Annotated[int, tr.Key("")], 1, {"": ints(1)}),
    "key inside an optional": (Annotated[int, tr.Key("k")] | None, 1, {"k": ints(1)}),
    "generic": (Wrapper[str], Wrapper[str](item="a"), {"x/item": strings(b"a")}),
    "list of models": (
        list[Box],
        [Box(corner=[1, 2], tags=["a", "b"]), Box(corner=[3, 4], tags=[], score=0.5)],
        {
            "x/corner": ints(1, 2, 3, 4),
            "x/tags/ragged_flat_values": strings(b"a", b"b"),
            "x/tags/ragged_row_lengths_0": ints(2, 0),
            "x/score/ragged_flat_values": floats(0.5),
            "x/score/ragged_row_lengths_0": ints(0, 1),
        },
    ),
    "union": (Pet, Cat(name="Tom"), {"x/kind": strings(b"cat"), "x/name": strings(b"Tom")}),
    "list of unions": (
        list[Pet],
        [Cat(name="a"), Dog(name="b", tricks=7)],
        {
            "x/kind": strings(b"cat", b"dog"),
            "x/name/ragged_flat_values": strings(b"a", b"b"),
            "x/name/ragged_row_lengths_0": ints(1, 1),
            "x/tricks/ragged_flat_values": ints(7),
            "x/tricks/ragged_row_lengths_0": ints(0, 1),
        },
    ),
    "bool array": (array(np.bool_), [True, False], {"x": ints(1, 0)}),
    "uint64 array": (array(np.uint64), [2**64 - 1, 1], {"x": ints(-1, 1)}),
    "float16 array": (array(np.float16), [0.1], {"x": floats(0.0999755859375)}),
    "float64 array": (array(np.float64), [1, 2], {"x": strings(ONE + TWO)}),
    "complex array": (array(np.complex128), [1 + 2j], {"x": strings(ONE + TWO)}),
    "row-major": (
        array(np.int8, tr.Shape(2, 2)),
        np.asfortranarray([[1, 2], [3, 4]]),
        {"x": ints(1, 2, 3, 4)},
    ),
    "one unknown dimension": (array(np.int8, tr.Shape(None, 2)), [[1, 2]], {"x": ints(1, 2)}),
    "two unknown dimensions": (
        array(np.int8, tr.Shape(None, None)),
        [[1, 2]],
        {"x/shape": ints(1, 2), "x/value": ints(1, 2)},
    ),
    "shape key": (
        Picture,
        Picture(pixels=[[[7], [8]]]),
        {"x/pixels": strings(b"\7\10"), "x/image/shape": ints(1, 2, 1)},
    ),
    "list of arrays": (
        list[array(np.int8, tr.Shape(None, 2))],
        [[[1, 2], [3, 4]], []],
        {"x/ragged_flat_values": ints(1, 2, 3, 4), "x/ragged_row_lengths_0": ints(4, 0)},
    ),
    "Raw": (array(np.int16, tr.Raw()), [1, -2], {"x": strings(b"\x01\x00\xfe\xff")}),
    "SerializedTensor": (
        array(np.int32, tr.SerializedTensor()),
        [5],
        {"x": strings(bytes.fromhex("0803 120412020801 220405000000"))},
    ),
    "Steps": (Annotated[list[int], tr.Steps()], [1, 2], {"x": steps(ints(1), ints(2))}),
    "no steps": (Annotated[list[int], tr.Steps()], [], {"x": steps()}),
    "None in a step": (
        Annotated[list[list[int] | None], tr.Steps()],
        [[1, 2], None, []],
        {"x": steps(ints(1, 2), NO_KIND, ints())},
    ),
    "Steps on an array": (
        array(np.float32, tr.Shape(None, 2), tr.Steps()),
        [[1, 2], [3, 4]],
        {"x": steps(floats(1, 2), floats(3, 4))},
    ),
    "Steps on models": (
        Annotated[list[Point], tr.Steps()],
        [Point(x=1, y=2), Point(x=3, y=4)],
        {"x/x": steps(ints(1), ints(3)), "x/pos/y": steps(floats(2), floats(4))},
    ),
    "generic alias": (Rows[str], ["a"], {"x": steps(strings(b"a"))}),
    "Via": (Ratio, Fraction(2, 3), {"x": ints(2, 3)}),
    "AsJson": (
        Annotated[Tree, tr.AsJson()],
        Tree(label="a", children=[Tree(label="b")]),
        {"x": strings(b'{"label":"a","children":[{"label":"b","children":[]}]}')},
    ),
    "AsJson sorts": (
        Annotated[dict[str, set[str]], tr.AsJson()],
        {"y": set(), "z": {"b", "c", "a"}},
        {"x": strings(b'{"y":[],"z":["a","b","c"]}')},
    ),
    "AsJson keeps a dict's order": (
        Annotated[dict[str, set[str]], tr.AsJson()],
        {"z": {"b", "c", "a"}, "y": set()},
        {"x": strings(b'{"z":["a","b","c"],"y":[]}')},
    ),
}


@pytest.mark.parametrize(("annotation", "value", "features"), ROWS.values(), ids=ROWS)
def test_a_value_is_stored_as_these_features_and_read_from_them(annotation, value, features):
    model = model_of(annotation)
    codec, record = tr.codec_for(model), model(x=value)
    assert features_of(codec.pack(record)) == features
    assert_equal(codec.unpack(payload_of(features)), record)
    (batch,), _ = batches_of(model, [payload_of(features)])
    assert pack_batch(codec, batch) == [codec.pack(record)]


@pytest.mark.parametrize(("format", "tolerance"), [("png", 0), ("jpeg", 4)])
def test_an_image_is_stored_in_its_format(format, tolerance):
    pillow = pytest.importorskip("PIL.Image")
    model = model_of(array(np.uint8, tr.Shape(None, None, 3), tr.Image(format)))
    pixels = np.broadcast_to(np.arange(16, dtype=np.uint8)[:, None, None] * 8, (16, 8, 3))
    payload = tr.codec_for(model).pack(model(x=pillow.fromarray(pixels.copy())))
    (data,) = features_of(payload)["x"].bytes_list.value
    assert pillow.open(io.BytesIO(data)).format == format.upper()
    again = tr.codec_for(model).unpack(payload).x
    assert np.abs(again.astype(int) - pixels).max() <= tolerance


def test_a_payload_is_these_bytes_with_its_keys_in_utf8_order():
    class Keys(BaseModel):
        astral: Annotated[int, tr.Key("\U00010000")] = 1
        wide: Annotated[int, tr.Key("\uffff")] = 2
        ab: list[int] = []
        a: float = 1.0

    assert tr.codec_for(Keys).pack(Keys()) == bytes.fromhex(
        "0a36"
        "0a0d 0a0161 1208 1206 0a04 0000803f"
        "0a08 0a026162 1202 1a00"
        "0a0c 0a03efbfbf 1205 1a03 0a0102"
        "0a0d 0a04f0908080 1205 1a03 0a0101"
    )
