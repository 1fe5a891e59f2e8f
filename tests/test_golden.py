"""What a release stored opens in every later one. These files are never written again.

`records-v1` has one record and one schema for each row of the wire mapping. `manifest-v1` is tested
with the manifest.
"""

import json
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

import typedrecord as tr
from tests.payloads import model_of
from tests.records.test_mapping import ROWS
from typedrecord.tensorboard import EventReader
from typedrecord.testing import assert_equal

GOLDEN = Path(__file__).with_name("golden")
RECORDS = GOLDEN / "records-v1"
SCHEMAS = [json.loads(line) for line in (RECORDS / "schemas.jsonl").read_text().splitlines()]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")
    count: Annotated[int, Field(gt=0, le=10, multiple_of=2)] | None = 4
    ratio: Annotated[float, Field(ge=0, lt=1, allow_inf_nan=False)] = 0.5
    name: Annotated[str, Field(min_length=1, max_length=8, pattern="^a")] = "a"
    price: Annotated[Decimal, Field(max_digits=4, decimal_places=2, ge=0)] = Decimal("1.50")
    day: Annotated[date, Field(ge=date(2000, 1, 1))] = date(2020, 2, 29)
    blob: bytes = b"\xff"
    unknown: float = float("nan")
    weights: tr.Array[np.int16] = np.array([1, -2], np.int16)
    id: UUID = Field(default_factory=uuid4)
    mask: Annotated[tr.Array[np.uint8], tr.Shape(None, None), tr.Image("png")]
    photo: Annotated[tr.Array[np.uint8], tr.Shape(8, 8, 1), tr.Image("jpeg")]


OPTIONS = Options(count=None, id=UUID(int=1), mask=[[1, 2]], photo=np.full((8, 8, 1), 128))


@pytest.mark.parametrize("index", range(len(SCHEMAS)), ids=[entry["row"] for entry in SCHEMAS])
def test_a_stored_record_and_its_schema_still_mean_the_same(index):
    annotation, value, _ = ROWS[SCHEMAS[index]["row"]]
    model, payload = model_of(annotation), list(tr.Reader(RECORDS / "plain.tfrecord", bytes))[index]
    assert_equal(tr.codec_for(model).unpack(payload), model(x=value))
    schema = tr.Schema.from_json(json.dumps(SCHEMAS[index]["schema"]))
    assert not tr.schema_of(model).problems_reading(schema)
    rewritten = tr.codec_for(schema).pack(tr.codec_for(schema).unpack(payload))
    assert_equal(tr.codec_for(model).unpack(rewritten), model(x=value))


def test_compressed_and_indexed_files_still_give_the_same_records():
    expected = list(tr.Reader(RECORDS / "plain.tfrecord", bytes))
    assert len(expected) == len(SCHEMAS)
    for name in ("gzip.tfrecord.gz", "zlib.tfrecord"):
        assert list(tr.Reader(RECORDS / name, bytes)) == expected
    with warnings.catch_warnings(action="error"):  # An index that no longer fitted would warn.
        assert tr.Dataset(RECORDS / "plain.tfrecord", bytes)[::-1] == expected[::-1]


def test_stored_constraints_defaults_and_images_still_mean_the_same():
    pytest.importorskip("PIL")
    assert tr.infer(GOLDEN / "typed-set-v1") == tr.schema_of(Options)  # From its manifest.
    (record,) = tr.Reader(GOLDEN / "typed-set-v1", Options)
    assert_equal(record, OPTIONS)


def test_stored_changes_to_text_still_mean_the_same():
    schema = tr.Schema.from_json((RECORDS / "text-changes.json").read_bytes())
    assert schema.to_model()(lower=" A", upper=" a").model_dump() == {"lower": "a", "upper": " A"}


SUMMER = datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))


class Stop(BaseModel, extra="allow"):
    height: float | None = None


class Journey(BaseModel, extra="allow"):
    distance: float = 0.1
    left: datetime = SUMMER
    arrived: AwareDatetime
    times: list[datetime]
    stops: Annotated[list[Stop], tr.Steps()]
    fares: dict[str, tuple[float, float]]
    token: str = Field("", exclude=True)


JOURNEY = Journey(
    arrived=datetime.fromisoformat("2024-07-01T09:00-03:30"),
    times=[SUMMER.replace(tzinfo=None), SUMMER.replace(tzinfo=UTC)],
    stops=[Stop(height=0.5), Stop(height=0.3, name="b"), Stop()],
    fares={"b": (0.1, 1), "a": (2, 1e-60)},
    note={"z": 1, "a": [None]},
)


def test_stored_companions_and_their_schema_still_mean_the_same():
    folder = GOLDEN / "companions-v3"
    (record,) = tr.Reader(folder / "journeys.tfrecord", Journey)
    assert_equal(record, JOURNEY)
    schema = tr.Schema.from_json((folder / "schema.json").read_bytes())
    assert schema == tr.schema_of(Journey)


class Link(BaseModel):
    url: str | None = None
    title: str | None = None


class Text(BaseModel):
    type: Literal["text"] = "text"
    text: str
    links: list[Link] | None = None
    tags: list[str] = []


class Call(BaseModel):
    type: Literal["call"] = "call"
    arguments: dict[str, float]
    retries: list[int] | None = []


class Reply(BaseModel):
    parts: list[Text | Call]
    sources: list[Link] = []


REPLIES = [
    Reply(parts=[]),
    Reply(parts=[Text(text="a")], sources=[Link(), Link()]),
    Reply(parts=[Call(arguments={}), Text(text="b", links=[])], sources=[Link(title="t")]),
    Reply(parts=[Text(text="c", links=[Link()], tags=["x"]), Text(text="d")]),
    Reply(parts=[Call(arguments={"x": 0.1}, retries=None), Call(arguments={})]),
]


def test_stored_records_that_leave_features_out_still_mean_the_same():
    folder = GOLDEN / "sparse-v3"
    assert list(tr.Reader(folder / "replies.tfrecord", Reply)) == REPLIES
    assert tr.Schema.from_json((folder / "schema.json").read_bytes()) == tr.schema_of(Reply)
    (batch,) = tr.Reader(folder / "replies.tfrecord", Reply).batches(len(REPLIES))
    assert batch["sources.title"].tolist() == [[], [None, None], ["t"], [], []]


def test_a_stored_event_file_still_reads():
    reader = EventReader(GOLDEN / "events-v1")
    assert [(s.tag, s.step, s.wall_time, s.value) for s in reader.scalars()] == [
        ("loss", 1, 2, 0.5)
    ]
    assert [item.value for item in reader.texts()] == ["é"]
    assert [item.value[:, 2].sum() for item in reader.histograms()] == [3]
