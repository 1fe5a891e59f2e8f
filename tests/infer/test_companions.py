"""A model that is inferred keeps whatever the companions hold."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.cli.running import write
from tests.infer.modules import imported

BERLIN = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))


class Box(BaseModel, extra="allow"):
    corners: tuple[float, float]
    score: float


class Place(BaseModel, extra="allow"):
    name: str


class Visit(BaseModel, extra="allow"):
    latitude: float
    halves: float
    pair: list[float]
    rows: list[list[float]]
    seen: datetime
    track: Annotated[list[float], tr.Steps()]
    place: Place
    boxes: list[Box]


def visit(count, **extras):
    return Visit(
        latitude=52.520008 if count > 1 else 0.5,
        halves=0.5,
        pair=[0.1, 0.2],
        rows=[[0.1] * count, []],
        seen=BERLIN if count > 1 else datetime(2024, 1, 1),
        track=[0.5, 0.1][:count],
        place=Place(name="a", **extras),
        boxes=[Box(corners=(0.1, 0.2), score=0.3, **extras)] * count,
        **extras,
    )


VISITS = [visit(1), visit(2, b=1, a=[0.1]), visit(3)]


@pytest.mark.parametrize("decode", [False, True])
def test_an_inferred_model_reads_the_exact_values_and_copies_every_byte(tmp_path, decode):
    write(tmp_path / "a", VISITS, Visit)
    model = imported(tr.infer(tmp_path / "a", decode=decode).to_source()).Record
    _, found, _ = records = list(tr.Reader(tmp_path / "a", model))
    assert (found.latitude, found.pair, found.track) == (52.520008, [0.1, 0.2], [0.5, 0.1])
    assert (found.seen, found.seen.fold, found.seen.tzinfo) == (BERLIN, 1, BERLIN.tzinfo)
    assert found.model_extra == found.place.model_extra == {"b": 1, "a": [0.1]}
    if decode:
        assert (found.boxes[1].corners, found.boxes[1].b) == ((0.1, 0.2), 1)
    write(tmp_path / "b", records, model)
    assert (tmp_path / "b").read_bytes() == (tmp_path / "a").read_bytes()


@pytest.mark.parametrize(
    "record",
    [
        {"_extra": "some words"},
        {"post": 1, "post/_zone": "north"},
        {"x": 0.5, "x/_float64": b"odd"},
        {"x/_float64": bytes(8)},
    ],
    ids=["not JSON", "no zone", "no doubles", "no feature"],
)
def test_a_feature_that_is_only_named_like_a_companion_is_a_field(tmp_path, record):
    write(tmp_path / "a", [record])
    assert sorted(column.key for column in tr.infer(tmp_path / "a").columns) == sorted(record)


def test_a_float_is_whole_unless_every_record_shows_that_it_need_not_be(tmp_path):
    write(tmp_path / "a", VISITS, Visit)
    sample, everything = (tr.infer(tmp_path / "a", max_records=most) for most in (1, None))
    assert next(c.element for c in sample.columns if c.path == "halves") == "float"
    assert next(c.element for c in everything.columns if c.path == "halves") == "float32"
