"""Columns that Spark and Hive keep in the names of folders."""

import asyncio
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import pytest
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.cli.running import option_for, run
from typedrecord import aio


class Click(BaseModel, extra="forbid"):
    id: int
    year: int
    day: str | None = None


CLICKS = [
    Click(id=0, year=2030, day=None),
    Click(id=1, year=2030, day="a/b"),
    Click(id=2, year=2030, day="own"),
    Click(id=3, year=2031, day="a/b"),
]
GLOB = "d/**/part-*"


def write(path, *records, schema=dict):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tr.Writer(path, schema, fsync=False) as writer:
        writer.write_many(records)
    return path


@pytest.fixture(autouse=True)
def clicks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("d/year=2030/day=__HIVE_DEFAULT_PARTITION__/part-0", {"id": 0})
    write("d/year=2030/day=a%2Fb/part-0", {"id": 1}, {"id": 2, "day": "own"})
    write("d/year=2031/day=a%2Fb/part-0", {"id": 3})


def rows_of(batches):
    columns = ([batch[name].tolist() for name in Click.model_fields] for batch in batches)
    return [Click(id=i, year=y, day=d) for each in columns for i, y, d in zip(*each, strict=True)]


async def read_async():
    return [click async for click in aio.Reader(GLOB, Click)]


READERS = {
    "records": lambda: list(pickle.loads(pickle.dumps(tr.Reader(GLOB, Click)))),
    "batches": lambda: rows_of(tr.Reader(GLOB, Click).batches(3)),
    "threads": lambda: rows_of(tr.Reader(GLOB, Click, threads=2).batches(3)),
    "async": lambda: asyncio.run(read_async()),
    "by index": lambda: [tr.Dataset(GLOB, Click)[n] for n in range(4)],
    "by slice": lambda: tr.Dataset(GLOB, Click)[:],
    "picked": lambda: rows_of([tr.Dataset(GLOB, Click).batch([3, 2, 1, 0])])[::-1],
    "inferred": lambda: [Click(**vars(record)) for record in tr.Reader(GLOB, tr.infer(GLOB))],
    "cat": lambda: [Click(**row) for row in run(f"cat '{GLOB}'").objects],
    "cat a model": lambda: [Click(**o) for o in run(f"cat '{GLOB}' {option_for(Click)}").objects],
}


@pytest.mark.parametrize("name", READERS)
def test_a_field_that_a_record_lacks_is_taken_from_its_folders(name):
    assert READERS[name]() == CLICKS


@pytest.mark.parametrize("has_model", [False, True])
def test_a_copy_keeps_the_columns(has_model):
    run(f"convert '{GLOB}' flat.tfrecord {option_for(Click) * has_model}")
    assert list(tr.Reader("flat.tfrecord", Click)) == CLICKS


def test_the_commands_check_and_show_the_columns():
    assert "no faults" in "".join(run(f"verify '{GLOB}' {option_for(Click)}")[1:])
    assert "2030" in run(f"head '{GLOB}' {option_for(Click)}").out.splitlines()[2]


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (str, "007", "007"),
        (int, "007", 7),
        (bool, "true", True),
        (float, "0.1", 0.1),
        (tr.Float64, "0.1", 0.1),
        (tr.Float32, "0.1", pytest.approx(0.1)),
        (Decimal, "1.10", Decimal("1.10")),
        (bytes, "%C3%A9", "é".encode()),
        (bytes, "%E9", b"\xe9"),
        (date, "2031-05-06", date(2031, 5, 6)),
        (datetime, "2031-05-06 07%3A08%3A00", datetime(2031, 5, 6, 7, 8)),
        (Literal[1, 2], "2", 2),
        (int | str, "a", "a"),
        (Any, 'a"b', 'a"b'),
    ],
)
def test_the_field_gives_the_type(annotation, text, value):
    path = write(f"x=9/x={text}/other/part-0", {"id": 0})
    (record,) = tr.Reader(path, create_model("M", x=(annotation, ...)))
    assert record.x == value


def test_a_records_own_value_takes_no_companion_from_the_folder():
    model = create_model("M", x=(datetime, ...))
    record = model(x=datetime(2030, 1, 1, tzinfo=UTC))
    assert list(tr.Reader(write("x=2031-05-06/part-0", record, schema=model), model)) == [record]


@pytest.mark.parametrize("annotation", [int, tr.Float64, date, Literal["a"]])
@pytest.mark.parametrize("read", [list, lambda dataset: dataset[1], lambda d: d.batch([1])])
def test_text_that_does_not_fit_fails_the_record_that_needs_it(annotation, read):
    model = create_model("M", x=(annotation | None, None))
    path = write("x=nonsense/part-0", {"x": None}, {"id": 1})
    with pytest.raises(tr.DecodeError, match="name of a folder") as raised:
        read(tr.Dataset(path, model))
    assert (raised.value.record, raised.value.offset) == (1, 16 + 9)


def test_other_files_and_other_folders_give_nothing():
    model = create_model("M", id=(int, ...), day=(str | None, None))
    with tr.ShardedWriter("day=mon/part-{}", model) as writer:
        writer.write(model(id=1))
    write("day=mon/other", {"id": 2})
    write("part-0", {"id": 3})
    sources = ["day=mon/part-{}", "day=mon/other", "day=mon/../part-0"]
    assert [record.day for record in tr.Reader(sources, model)] == [None] * 3


def test_records_of_another_message_are_copied_as_they_are():
    payload = b"\n\x05\n\x03abc"
    run(f"convert {write('day=mon/part-0', payload, schema=bytes)} copy")
    assert list(tr.Reader("copy", bytes)) == [payload]


@pytest.mark.slow
@pytest.mark.parametrize("has_model", [False, True])
def test_a_parquet_table_gets_the_columns(has_model):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.Table.from_pylist([click.model_dump() for click in CLICKS])
    pq.write_to_dataset(table, "p", partition_cols=["year", "day"])
    run(f"convert 'p/**/*.parquet' out {option_for(Click) * has_model}")
    assert list(tr.Reader("out", Click)) == CLICKS
