"""The wire forms of users' own types. The files in `golden/types-v2` are never written again."""

import dataclasses
import enum
import json
from collections import OrderedDict, deque
from fractions import Fraction
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import ml_dtypes
import numpy as np
import pytest
from pydantic import Base64Bytes, BaseModel, ByteSize, HttpUrl, InstanceOf
from typing_extensions import TypedDict

import typedrecord as tr
from tests.payloads import model_of
from typedrecord.testing import assert_equal

GOLDEN = Path(__file__).parents[1] / "golden" / "types-v2"


@dataclasses.dataclass
class Point:
    x: int
    tags: list[str]


class Pair(NamedTuple):
    left: int
    right: str = "r"


class Reply(TypedDict):
    status: NotRequired[int]
    reason: NotRequired[str | None]
    body: NotRequired[bytes | None]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Fish(BaseModel):
    kind: Literal["fish"] = "fish"
    lives: str


class Note(BaseModel):
    text: str | None = None


class Slot(TypedDict):
    note: NotRequired[Note | None]


class Direction(enum.Enum):
    UP = (0, 1)


class Chain(BaseModel):
    link: int
    rest: "Chain | None" = None


Bfloats = tr.Array[ml_dtypes.bfloat16]
HALVES = np.array([1.5, -2], ml_dtypes.bfloat16)
REPLIES = [{}, {"reason": None, "body": None}, {"status": 200, "reason": "OK", "body": b"\xff"}]
ROWS = {
    "dataclass": (Point, Point(1, ["a"])),
    "NamedTuple": (Pair, Pair(1)),
    "TypedDict": (Reply, REPLIES[1]),
    "list of TypedDicts": (list[Reply], REPLIES),
    "mixed tuple": (tuple[int, str], (1, "a")),
    "URL": (HttpUrl, "https://example.com/\xe9"),
    "IP address": (IPv6Address, "2001:db8::1"),
    "Fraction": (Fraction, "1/3"),
    "ByteSize": (ByteSize, "1KiB"),
    "base64": (Base64Bytes, b"/w=="),
    "Any": (Any, {"b": [1, 2.0, None], "a": "\xe9"}),
    "None under Any": (Any, None),
    "plain union": (list[int | str], [1, "1"]),
    "recursion": (Chain, Chain(link=1, rest=Chain(link=2))),
    "union with no discriminator": (list[Cat | Dog], [Dog(), Cat(lives=9)]),
    "dict of models": (dict[int, Point], {2: Point(1, []), 1: Point(2, ["a"])}),
    "dict with tuples as keys": (dict[tuple[int, int], bool], {(1, 2): True}),
    "OrderedDict": (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    "deque": (deque[int], deque([2, 1])),
    "bfloat16": (Bfloats, HALVES),
    "raw bfloat16": (Annotated[Bfloats, tr.Raw()], HALVES),
    "serialized bfloat16": (Annotated[Bfloats, tr.SerializedTensor()], HALVES),
    "array of no dtype": (InstanceOf[np.ndarray], np.arange(6, dtype=np.int16).reshape(2, 3)),
    "union with unlike members": (list[Cat | Fish], [Fish(lives="one"), Cat(lives=9)]),
    "missing or an empty model": (list[Slot], [{}, {"note": None}, {"note": Note()}]),
    "an empty model that may be missing": (Slot, {"note": Note()}),
    "enum of tuples": (Direction, Direction.UP),
    "zlib": (Annotated[tr.Array[np.int16], tr.Raw(compression="zlib")], [7] * 40),
}


@pytest.mark.parametrize("row", ROWS)
def test_a_stored_record_and_its_schema_still_mean_the_same(row):
    entries = map(json.loads, (GOLDEN / "schemas.jsonl").read_text().splitlines())
    stored = zip(entries, tr.Reader(GOLDEN / "plain.tfrecord", bytes), strict=True)
    schema, payload = next((e["schema"], payload) for e, payload in stored if e["row"] == row)
    annotation, value = ROWS[row]
    model = model_of(annotation)
    assert_equal(tr.codec_for(model).unpack(payload), model(x=value))
    stored = tr.Schema.from_json(json.dumps(schema))
    assert not tr.schema_of(model).problems_reading(stored)
    rewritten = tr.codec_for(stored).pack(tr.codec_for(stored).unpack(payload))
    assert_equal(tr.codec_for(model).unpack(rewritten), model(x=value))
