"""Tests on the real engines. test_engines.py runs each class of them in its own namespaces."""

import os
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated

import numpy as np
import pyarrow as pa
import pytest
from pydantic import BaseModel, NaiveDatetime

import typedrecord as tr
from tests.adapters.samples import SAMPLES, Row, Sample, write
from tests.engines import offline
from tests.engines.samples import RARE, Fatal, Rare
from tests.storage.servers import Moto
from tests.test_docs import PAGES, steps_of
from typedrecord.arrow import arrow_schema
from typedrecord.testing import assert_equal

NOTEBOOK = """
from __future__ import annotations
import dataclasses, pydantic

class Point(pydantic.BaseModel):
    x: int

    @pydantic.field_validator("x")
    @classmethod
    def is_small(cls, x):
        assert x < LIMIT, "too far"
        return x

LIMIT = 100

@dataclasses.dataclass
class Route:
    start: Point
    stops: list[Point] = dataclasses.field(default_factory=list)

class Spot(pydantic.BaseModel):
    place: int

def to_point(old: Spot) -> Point:
    return Point(x=old.place)
"""


def write_set(pattern, model, records, **options):
    with tr.ShardedWriter(pattern, model, fsync=False, **options) as writer:
        writer.write_many(records)
    return pattern


def assert_holds(source, model, records, **options):
    for found, expected in zip(tr.Reader(source, model, **options), records, strict=True):
        assert_equal(found, expected)


def in_main(code):
    exec(code, vars(sys.modules["__main__"]))
    return sys.modules["__main__"]


class Cases:
    """A subclass has `module`, `read`, `write` and `from_table`."""

    def test_records_go_there_and_back(self, tmp_path):
        source = write_set(tmp_path / "in" / "s", Sample, SAMPLES * 3, max_records=2)
        self.write(self.read(source, Sample), source, Sample)
        assert_holds(source, Sample, SAMPLES * 3)
        assert sorted(os.listdir(source.parent)) == ["_s.manifest.json", "s-00000-of-00001"]

    def test_records_go_there_and_back_on_s3(self):
        with Moto().serving() as moto:
            bucket, store = moto.new_bucket(), {"storage_options": moto.options}
            write_set(f"{bucket}/in/s", Sample, SAMPLES, max_records=1, **store)
            data = self.read(f"{bucket}/in", Sample, **store)
            self.write(data, f"{bucket}/out/s.gz", Sample, max_records=1, **store)
            assert_holds(f"{bucket}/out", Sample, SAMPLES, **store)
            assert len(moto.files.ls(f"{bucket}/out", refresh=True)) == 3

    def test_no_type_loses_anything(self, tmp_path):
        source = write(tmp_path / "in", Rare, RARE)
        self.write(self.read(source, Rare), tmp_path / "out", Rare)
        assert (tmp_path / "out-00000-of-00001").read_bytes() == source.read_bytes()

    def test_a_large_file_is_divided_and_keeps_its_order(self, tmp_path):
        with tr.Writer(tmp_path / "in", Row, fsync=False) as writer:
            writer.write_batch({"id": np.arange(300_000)})
        self.write(self.read(tmp_path / "in", Row), tmp_path / "out" / "s", Row)
        assert len(list(tmp_path.glob("out/s-*"))) == offline.WORKERS
        (batch,) = tr.Reader(tmp_path / "out", Row).batches(300_000)
        assert np.array_equal(batch["id"], np.arange(300_000))

    def test_no_records_make_an_empty_set(self, tmp_path):
        data = self.read(write_set(tmp_path / "in", Sample, []), Sample)
        self.write(data, write_set(tmp_path / "out", Sample, SAMPLES), Sample)
        assert_holds(tmp_path / "out", Sample, [])

    def test_a_notebooks_classes_check_each_record(self, tmp_path):
        main = in_main(NOTEBOOK)
        codec = tr.codec_for(main.Route, overrides={"start.x": tr.Key("at")})
        source = write(tmp_path / "in", dict, [{"start/at": x} for x in (1, 100, 2)])
        with pytest.raises(Exception, match=r"in, record 1 \(byte \d+\): Route.start.x\s.*too far"):
            self.read(source, codec).count()
        self.write(self.read(source, codec, on_invalid="skip"), tmp_path / "out", main.Route)
        assert_holds(tmp_path / "out", main.Route, [main.Route(main.Point(x=x)) for x in (1, 2)])

    def test_old_records_are_upgraded(self, tmp_path):
        main = in_main(NOTEBOOK)
        codec = tr.codec_for(main.Point, upgrades=[main.to_point])
        source = write(tmp_path / "in", dict, [{"place": 1}, {"x": 2}])
        self.write(self.read(source, codec), tmp_path / "out", codec)
        assert_holds(tmp_path / "out", main.Point, [main.Point(x=1), main.Point(x=2)])

    def test_what_a_reader_refuses_is_refused_before_the_job(self, tmp_path):
        class Times(BaseModel):
            id: datetime

        source = write_set(tmp_path / "s", Row, [Row(id=1), Row(id=2)], max_records=1)
        with pytest.raises(tr.SchemaError, match="id"):
            self.read(source, Times)
        with pytest.raises(TypeError, match="leave out shard"):
            self.read(source, Row, shard=(0, 2))
        (tmp_path / "s-00001-of-00002").unlink()
        with pytest.raises(tr.CorruptRecordError, match="s-00001-of-00002"):
            self.read(source, Row)

    def test_a_failed_job_leaves_the_old_set_and_nothing_else(self, tmp_path):
        pattern = write_set(tmp_path / "s", Row, [Row(id=7)])
        before = sorted(os.listdir(tmp_path))
        data = self.from_table(pa.table({"id": [0, 1, 2, -3]}))
        with pytest.raises(Exception, match=r"s, task 0, record 3: Row.id\s.*-3"):
            self.write(data, pattern, Row)
        assert_holds(pattern, Row, [Row(id=7)])
        assert sorted(os.listdir(tmp_path)) == before

    def test_a_worker_that_is_killed_in_mid_write_adds_its_records_once(self, tmp_path):
        folder, ids = tmp_path / "out", list(range(30_000))
        marks = [str(folder) if id == 25_000 else "" for id in ids]
        data = self.from_table(pa.table({"id": ids, "folder": marks}))
        self.write(data, folder / "s", Fatal, max_records=4000)
        assert int((tmp_path / "killed").read_text()) > 0
        assert [record.id for record in tr.Reader(folder, Fatal)] == ids
        assert not [name for name in os.listdir(folder) if name.startswith(".")]

    def test_the_manuals_example(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        first, *examples = (code for code, _ in steps_of(PAGES["engines.md"]))
        (example,) = (code for code in examples if self.module in code)
        in_main(first + example)


class Visit(BaseModel):
    id: int
    serial: tr.UInt64
    share: float
    price: Decimal
    tags: list[int]
    row: Row | None
    taken: datetime
    note: str | None
    words: list[str]
    unlisted: int = 5


VISIT = Visit(
    id=1,
    serial=2,
    share=0.1,
    price=Decimal("1.50"),
    tags=[3],
    row=Row(id=4),
    taken=datetime(2024, 1, 1, tzinfo=UTC),
    note=None,
    words=[],
)


class TestSpark(Cases):
    module = "typedrecord.spark"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def session(cls):
        with offline.spark(attempts=2) as cls.spark:
            cls.spark.conf.set("spark.sql.session.timeZone", "America/New_York")
            yield
        assert offline.attempts_to_leave() == 0

    def read(self, *arguments, **options):
        from typedrecord.spark import read_records

        return read_records(self.spark, *arguments, **options)

    def write(self, *arguments, **options):
        from typedrecord.spark import write_records

        write_records(*arguments, **options)

    def from_table(self, table):
        return self.spark.createDataFrame(table).coalesce(1)

    def test_columns_have_the_nearest_types(self, tmp_path):
        frame = self.read(write(tmp_path / "in", Rare, RARE), Rare)
        types = dict(frame.dtypes)
        assert [types[name] for name in ("small", "medium", "large", "half", "wall")] == [
            *("array<smallint>", "array<array<int>>", "array<bigint>", "array<float>"),
            "timestamp_ntz",
        ]
        assert types["slot"] == "struct<opens:interval day to second,serial:decimal(20,0)>"
        row = frame.selectExpr("serial", "string(wall)", "string(day)", "unix_micros(instant)")
        micros = np.datetime64(RARE[0].instant.replace(tzinfo=None), "us").astype(int)
        assert tuple(row.first()) == (2**64 - 1, "2024-03-10 02:30:00", "1582-10-10", micros)

    def test_a_frame_of_sparks_own_making_is_written(self, tmp_path):
        frame = self.spark.sql(
            "select null note, timestamp'2024-01-01 00:00:00Z' taken, 4Y `row.id`, array(3S) tags, "
            "1.50 price, 0.1 share, 2 serial, 1BD id, array() words"
        )
        self.write(frame, tmp_path / "s", Visit)
        assert (tmp_path / "s-00000-of-00001").read_bytes() == (
            write(tmp_path / "expected", Visit, [VISIT]).read_bytes()
        )

    def test_a_column_that_does_not_fit_is_refused_before_the_job(self, tmp_path):
        spark = self.spark  # Pydantic keeps this beside a local model, and it does not pickle.

        class Wall(BaseModel):
            at: NaiveDatetime

        with pytest.raises(tr.EncodeError, match="cast the column to timestamp_ntz"):
            self.write(spark.sql("select now() at"), tmp_path / "s", Wall)
        with pytest.raises(tr.EncodeError, match=r"'other'.* would be lost"):
            self.write(spark.sql("select 1 id, 2 other"), tmp_path / "s", Row)
        assert not os.listdir(tmp_path)


class TestRay(Cases):
    module = "typedrecord.ray"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def session(cls):
        with offline.ray() as cls.ray:
            yield
        assert offline.attempts_to_leave() == 0

    def read(self, *arguments, **options):
        from typedrecord.ray import read_records

        return read_records(*arguments, **options)

    def write(self, *arguments, **options):
        from typedrecord.ray import write_records

        write_records(*arguments, **options)

    def from_table(self, table):
        return self.ray.data.from_arrow(table)

    def test_columns_have_the_models_arrow_types(self, tmp_path):
        dataset = self.read(write(tmp_path / "in", Rare, RARE), Rare)
        assert dataset.schema().base_schema == arrow_schema(Rare)
        assert dataset.take(1)[0]["serial"] == 2**64 - 1

    def test_a_dataset_of_rays_own_making_is_written(self, tmp_path):
        dataset = self.ray.data.from_items([VISIT.model_dump(exclude={"unlisted"})])
        self.write(dataset, tmp_path / "s", Visit)
        assert_holds(tmp_path / "s", Visit, [VISIT])

    @pytest.mark.parametrize("form", ["numpy", "pandas"])
    def test_rays_tensors_are_written(self, tmp_path, form):
        class Picture(BaseModel):
            fixed: Annotated[tr.Array[np.uint8], tr.Shape(2, 2)]
            varied: Annotated[tr.Array[np.float32], tr.Shape(None, 2)]

        pictures = [
            Picture(fixed=np.full((2, 2), n, np.uint8), varied=np.ones((n, 2), np.float32))
            for n in (1, 3)
        ]
        dataset = self.ray.data.from_items([*map(dict, pictures)], override_num_blocks=1)
        self.write(dataset.map_batches(lambda b: b, batch_format=form), tmp_path / "s", Picture)
        assert_holds(tmp_path / "s", Picture, pictures)

    @pytest.mark.parametrize("step", ["map", "map_batches"])
    def test_times_and_gaps_survive_rays_numpy(self, tmp_path, step):
        class Stay(BaseModel):
            start: datetime
            end: datetime | None
            wall: NaiveDatetime
            day: date
            guests: int | None

        common = {"start": VISIT.taken, "wall": datetime(2024, 1, 2), "day": date(2024, 1, 3)}
        stays = [Stay(**common, end=VISIT.taken, guests=2), Stay(**common, end=None, guests=None)]
        dataset = self.read(write(tmp_path / "in", Stay, stays), Stay)
        self.write(getattr(dataset, step)(lambda same: same), tmp_path / "s", Stay)
        assert_holds(tmp_path / "s", Stay, stays)

    def test_settings_that_leave_out_rows_are_refused(self, tmp_path):
        dataset = self.ray.data.range(1)
        dataset.context.max_errored_blocks = 1
        with pytest.raises(ValueError, match="max_errored_blocks = 0"):
            self.write(dataset, tmp_path / "s", Row)
