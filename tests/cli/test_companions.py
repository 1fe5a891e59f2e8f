"""The commands keep doubles, zones, extra fields and the order of dicts."""

import json
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import AwareDatetime, BaseModel

import typedrecord as tr
from tests.cli.running import files, option_for, run, write
from tests.payloads import model_of

BERLIN = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
TIMES = [
    BERLIN,
    datetime(2025, 3, 9, 0, 30, tzinfo=timezone(timedelta(hours=-2))),
    datetime(2025, 3, 9, 10, 26),
    datetime(2025, 3, 9, tzinfo=UTC),
]


class Tag(BaseModel, extra="allow"):
    name: str


class Fix(BaseModel, extra="allow"):
    lat: float
    track: Annotated[list[float], tr.Steps()]
    at: datetime
    tag: Tag
    tags: list[Tag]
    counts: dict[str, int]
    notes: dict[str, Any]


def fixes(times):
    common = {"track": [0.1, 0.5], "counts": {"z": 1, "a": 2}, "notes": {"b": 1, "a": {"y": 0.1}}}
    extras = [{}, {"note": [1.1, None]}, {"LAT": 1, "_extra": 2}, {"tag.name": ""}]
    return [
        Fix(
            lat=52.520008,
            at=at,
            tag=Tag(name="a", **more),
            tags=[Tag(name="b", **more)],
            **common,
            **more,
        )
        for at, more in zip(times, extras, strict=True)
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
def test_a_round_trip_gives_the_same_bytes(name):
    times = TIMES
    if name == "t.parquet":
        pytest.importorskip("pyarrow")
        times = TIMES[-1:] * 4
    write("data", fixes(times), Fix)
    run(f"convert data {name} {option_for(Fix)}")
    run(f"convert {name} back {option_for(Fix)}")
    assert list(tr.Reader("back", Fix)) == fixes(times)
    assert Path("back").read_bytes() == Path("data").read_bytes()


@pytest.mark.parametrize("model", ["", option_for(model_of(list[datetime]))])
def test_parquet_takes_another_zone_only_as_an_instant_and_when_asked(model):
    pq = pytest.importorskip("pyarrow.parquet")
    times = model_of(list[datetime])
    write("data", [times(x=[TIMES[-1], BERLIN])], times)
    assert "--timezone UTC" in run(f"convert data t.parquet {model}", status=1).err
    assert files() == ["data"]
    run(f"convert data t.parquet {model} --timezone UTC")
    assert pq.read_table("t.parquet")["x"].to_pylist() == [[TIMES[-1], BERLIN.astimezone(UTC)]]


class Point(BaseModel, extra="allow"):
    lat: float
    at: datetime


@pytest.mark.parametrize("model", ["", option_for(Point)])
def test_what_is_printed_has_each_companion_in_its_field(model):
    write("data", [Point(lat=52.520008123, at=BERLIN, note="hi")], Point)
    at = "2024-10-27T02:30:00+01:00[Europe/Berlin]"
    assert run(f"cat data {model}").objects == [{"lat": 52.520008123, "at": at, "note": "hi"}]
    shown = run(f"head data {model}").out
    assert "52.520008123" in shown and at in shown and "hi" in shown
    for text in (shown, run("info data").out, run("info data --records").out):
        assert "_float64" not in text and "_zone" not in text


def test_a_companion_that_does_not_fit_its_feature_changes_nothing():
    model = model_of(float)
    write("data", [model(x=0.1)], model)
    (record,) = tr.Reader("data", dict)
    write("edited", [record | {"x": 0.5}])
    assert run("cat edited").objects[0]["x"] == 0.5
    assert "0.5" in run("head edited").out


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
def test_doubles_come_back_with_no_model(name):
    if name == "t.parquet":
        pytest.importorskip("pyarrow")
    model = model_of(list[float])
    write("data", [model(x=[1700000100.25, 0.1]), model(x=[0.5])], model)
    run(f"convert data {name}")
    run(f"convert {name} back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_a_model_that_allows_extra_fields_keeps_the_columns_that_it_lacks():
    Path("t.csv").write_text("Name,zip,secret\na,01234,x\n")
    run(f"convert t.csv out {option_for(Tag)} --ignore-column secret")
    assert list(tr.Reader("out", Tag)) == [Tag(name="a", zip="01234")]


def test_a_time_with_no_zone_stays_naive_unless_the_field_needs_one():
    Path("t.jsonl").write_text(json.dumps({"x": "2025-03-09 10:26"}))
    run(f"convert t.jsonl naive {option_for(model_of(datetime))}")
    assert run("cat naive").objects == [{"x": "2025-03-09T10:26:00"}]
    aware = option_for(model_of(AwareDatetime))
    assert "--timezone" in run(f"convert t.jsonl out {aware}", status=1).err
    run(f"convert t.jsonl out {aware} --timezone +02:00")
    assert run("cat out").objects == [{"x": "2025-03-09T10:26:00+02:00"}]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
def test_a_nan_that_would_come_back_as_text_goes_to_parquet(name):
    model = option_for(Tag)
    write("text", [Tag(name="a", score="NaN")], Tag)
    run(f"convert text text.{name} {model}")
    write("data", [Tag(name="a", score=float("nan"))], Tag)
    assert ".parquet" in run(f"convert data {name} {model}", status=1).err
    pytest.importorskip("pyarrow")
    run(f"convert data t.parquet {model}")
    run(f"convert t.parquet back {model}")
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_a_valid_row_that_the_output_cannot_hold_is_no_reject():
    Path("t.jsonl").write_text('{"name": "a"}\n{"name": "b", "score": NaN}\n')
    said = run(f"convert t.jsonl t.csv {option_for(Tag)} --rejects bad.jsonl", status=1).err
    assert said.startswith("error: t.jsonl, record 1: Tag") and "write .parquet" in said
    assert files() == ["t.jsonl"]


@pytest.mark.parametrize("annotation", [list[datetime | None] | None, tuple[datetime, ...] | None])
def test_parquet_finds_a_zone_among_nones(annotation):
    pytest.importorskip("pyarrow")
    model = model_of(annotation)
    for moment, status in ((TIMES[-1], 0), (BERLIN, 1)):
        write("data", [model(x=None), model(x=[TIMES[-1], moment])], model)
        run(f"convert data {status}.parquet {option_for(model)}", status=status)
