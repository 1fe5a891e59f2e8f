"""What the engines share, without one."""

import io
import os
import pickle
import subprocess
import sys

import pytest

import typedrecord as tr
from tests.adapters.samples import Row, write, write_rows
from tests.engines.samples import RARE, Rare
from typedrecord._engines.parcels import Parcel
from typedrecord._engines.writing import WriteJob


def test_of_two_attempts_at_once_only_the_reported_one_is_published(tmp_path):
    job = WriteJob.at(tmp_path / "s", Row, max_records=1)
    twin = pickle.loads(pickle.dumps(job))

    def overtaken():
        yield {"id": [1]}
        twin.write_part([{"id": [1, 2]}], 0)
        yield {"id": [2]}

    job.commit([job.write_part(overtaken(), 0), twin.write_part([{"id": [3]}], 1)])
    assert [row.id for row in tr.Reader(tmp_path, Row)] == [1, 2, 3]
    assert len(os.listdir(tmp_path)) == 4


def test_a_failed_job_removes_its_own_parts_and_no_others(tmp_path):
    failing, other = WriteJob.at(tmp_path / "s", Row), WriteJob.at(tmp_path / "s", Row)
    part = other.write_part([{"id": [1]}], 0)
    with pytest.raises(tr.EncodeError, match="task 1, record 2"), failing.running():
        failing.write_part([{"id": [2]}], 0)
        failing.write_part([{"id": [3, 4]}, {"id": [-5]}], 1)
    assert os.listdir(tmp_path) == [part[0].name]


@pytest.fixture
def reading():
    pytest.importorskip("pyarrow")
    from typedrecord._engines import tables

    return tables


@pytest.fixture
def pickler():
    return pytest.importorskip("cloudpickle").Pickler


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "suffix", "count"), [(1, "", 4), (1, ".gz", 1), (2, "", 4), (50, "", 4)]
)
def test_tasks_are_about_one_for_each_worker_and_in_order(
    tmp_path, monkeypatch, reading, pickler, files, suffix, count
):
    monkeypatch.setattr(reading, "_FEWEST_TASK_BYTES", 1)
    job = reading.ReadJob(write_rows(tmp_path, 1000, files, suffix) / "*", Row, pickler)
    tasks = job.tasks(4, map)
    assert len(tasks) in (count, count + (files > 1))
    ids = [id for spans, _ in tasks for table in job.read(spans) for id in table["id"].to_pylist()]
    assert ids == [row.id for row in tr.Reader(tmp_path / "*", Row)]


@pytest.mark.slow
def test_a_divided_file_gets_its_folders_values(tmp_path, monkeypatch, reading, pickler):
    monkeypatch.setattr(reading, "_FEWEST_TASK_BYTES", 1)
    source = write(tmp_path / "id=7" / "part-0", dict, [{"other": 1}] * 4)
    job = reading.ReadJob(source, Row, pickler)
    tasks = pickle.loads(pickle.dumps(job.tasks(2, map)))
    assert [t["id"].to_pylist() for spans, _ in tasks for t in job.read(spans)] == [[7, 7]] * 2


def test_an_unknown_option_is_refused_in_the_name_of_the_public_function(tmp_path, reading):
    with pytest.raises(TypeError, match=r"^write_records\(\) .* argument 'shuffle'"):
        WriteJob.at(tmp_path / "s", Row, shuffle=1)
    with pytest.raises(TypeError, match=r"^read_records\(\) .* argument 'level'"):
        reading.ReadJob(tmp_path, Row, None, level=1)


@pytest.mark.slow
def test_an_open_file_is_refused(reading, pickler):
    with pytest.raises(TypeError, match="need a path or a URL"):
        reading.ReadJob(io.BytesIO(), Row, pickler)


@pytest.mark.slow
@pytest.mark.parametrize("start", range(4))
def test_any_slice_of_nested_columns_is_converted_with_its_rows(tmp_path, reading, start):
    from typedrecord._engines.tables import converted
    from typedrecord.arrow import to_table

    (rows,) = to_table(write(tmp_path / "in", Rare, RARE * 2), Rare).drop_columns("a").to_batches()
    same = converted(rows[start:], rows.schema, lambda values, wanted, path: values.cast(wanted))
    assert same.to_pylist() == rows[start:].to_pylist()


SCRIPT = """
from __future__ import annotations
import dataclasses, enum, pickle, sys, typing, cloudpickle, pydantic, typedrecord as tr
from typing_extensions import TypedDict
from typedrecord._engines.parcels import Parcel

class Colour(enum.Enum):
    RED = "red"
class Pair(typing.NamedTuple):
    colour: Colour
class Entry(TypedDict):
    pair: Pair
@dataclasses.dataclass
class Base:
    entry: Entry
@dataclasses.dataclass
class Derived(Base):
    sizes: list[tr.Float32] = dataclasses.field(default_factory=list)
class Old(pydantic.BaseModel):
    id: int
class New(pydantic.BaseModel):
    derived: Derived

def upgrade(old: Old) -> New:
    return New(derived=Derived({"pair": Pair(Colour.RED)}, [old.id]))

pickle.dump(Parcel(tr.codec_for(New, upgrades=[upgrade]), cloudpickle.Pickler), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_a_scripts_classes_work_in_another_process(tmp_path, pickler):
    codec = pickle.loads(subprocess.check_output([sys.executable, "-c", SCRIPT])).open()
    (record,) = tr.Reader(write(tmp_path / "old", Row, [Row(id=3)]), codec)
    assert record.model_dump(mode="json") == {"derived": {"entry": {"pair": ["red"]}, "sizes": [3]}}


@pytest.mark.slow
def test_a_local_model_goes_without_its_functions_variables(pickler):
    unpicklable = [sys.stdin, (n for n in ())]

    class Local(Row):
        pass

    assert "unpicklable" in Local.__pydantic_parent_namespace__, unpicklable
    assert Parcel(Local, pickler).open()(id=1).id == 1
