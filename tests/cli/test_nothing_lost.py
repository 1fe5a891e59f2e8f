"""Several inputs, and inputs from other programs, lose nothing and gain nothing unasked."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, create_model

import typedrecord as tr
from tests.cli.running import option_for, run, write
from tests.payloads import model_of
from tests.sets.test_shards import write_shards
from tests.wire.samples import numbered


def save(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


class Person(BaseModel):
    ssn: str = ""


class Visit(BaseModel, extra="allow"):
    x: int
    person: Person = Person()


@pytest.mark.parametrize(
    ("model", "ignored", "other"),
    [
        (None, "ssn", "SSN"),
        (Visit, "ssn", "S.S.N."),
        (model_of(int, ssn=(str, "")), "ssn", "SSN"),
        (Visit, "person.ssn", "Person SSN"),
        (Visit, "person", "person.ssn"),
    ],
)
def test_an_ignored_column_is_not_stored_under_another_spelling(model, ignored, other):
    save("a.csv", f"x,{ignored}\n1,secret\n")
    save("b.csv", f"x,{other}\n2,secret\n")
    options = f"--ignore-column {ignored} {option_for(model) if model else ''}"
    assert f"{other!r} seems to be" in run(f"convert a.csv b.csv out {options}", status=1).err
    run(f"convert a.csv b.csv out {options} --ignore-column '{other}'")
    assert b"secret" not in Path("out").read_bytes()


def test_a_column_beside_the_ignored_one_is_another_column():
    save("t.jsonl", '{"id": 1}\n{"_id": "secret", "id": 2}\n')
    run("convert t.jsonl out --ignore-column _id")
    assert run("cat out").objects == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("annotation", [int | str, Any, int | str | None])
def test_text_in_parquet_is_no_number_if_another_program_signed_the_file(annotation):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    option = option_for(model := model_of(annotation))
    pq.write_table(pa.table({"x": ["123"]}, metadata={"pandas": "{}"}), "t.parquet")
    assert "text or JSON" in run(f"convert t.parquet out {option}", status=1).err
    for name, value in {"t.jsonl": "123", "t.csv": 123}.items():
        run(f"convert t.parquet {name}")
        assert run(f"convert {name} out --overwrite {option}")
        assert list(tr.Reader("out", model)) == [model(x=value)]
    write("data", records := [model(x=123), model(x="123")], model)
    run(f"convert data ours.parquet {option}")
    run(f"convert ours.parquet back {option}")
    assert list(tr.Reader("back", model)) == records


@pytest.mark.parametrize(
    "command",
    [
        "convert s/a s/b s/copy",
        "convert 's/*' s/copy",
        "convert set/t-00000-of-00001 set/copy",
        "repair s s/copy",
        "repair 's/*' s/copy",
    ],
)
def test_no_spelling_of_a_folder_lets_it_be_doubled(command):
    write("s/a", numbered(1), bytes)
    write("s/b", numbered(1), bytes)
    write_shards("set/t", numbered(1), max_records=1)
    assert "twice" in run(command, status=2).err
    run(command.replace("/copy", "-copy"))


@pytest.mark.parametrize("cell", ["2024-01-02 09:30", "2024/1/2 9:30 AM", "20240102T0930"])
def test_a_format_with_the_day_after_the_year_holds_for_a_cell_with_a_time(cell):
    save("t.csv", f"x\n{cell}\n")
    run(f"convert t.csv out {option_for(model := model_of(datetime))} --date-format %Y-%d-%m")
    assert list(tr.Reader("out", model)) == [model(x=datetime(2024, 2, 1, 9, 30))]


def test_repair_does_not_merge_partitions():
    for part in ("mon/part-0", "mon/part-1", "tue/part-0"):
        write(f"t/day={part}", [{"x": 1}])
    assert "one folder at a time" in run("repair 't/*/*' out", status=2).err
    run("repair t/day=mon out")
    assert run("cat out").objects == [{"x": 1}] * 2


@pytest.mark.parametrize(
    ("suffix", "rows"), [("csv", "x\n1\nbad\n"), ("jsonl", '{"x": 1}\n{"x": "bad"}\n')]
)
def test_text_tables_and_their_rejects_get_the_columns_of_their_folders(suffix, rows):
    days = {"07": "07", "a%2Cb": "a,b", "__HIVE_DEFAULT_PARTITION__": None}
    for day in days:
        save(f"t/year=2030/day={day}/part-0.{suffix}", rows)
    expected = [{"x": 1, "year": 2030, "day": days[day]} for day in sorted(days)]
    run("convert 't/*/*/*' inferred")
    assert [row | {"x": 1} for row in run("cat inferred").objects[::2]] == expected
    model = option_for(create_model("Row", x=int, year=(int, 0), day=(str | None, "none")))
    run(f"convert 't/*/*/*' out {model} --rejects bad.{suffix}")
    save(f"bad.{suffix}", Path(f"bad.{suffix}").read_text().replace("bad", "1"))
    run(f"convert bad.{suffix} mended {model}")
    assert run(f"cat out {model}").objects == run(f"cat mended {model}").objects == expected


@pytest.mark.parametrize(("name", "rows"), [("t.csv", "X\n1\n"), ("t.jsonl", '{"X": 1}')])
def test_a_tables_own_column_comes_before_its_folders(name, rows):
    save(f"x=2/{name}", rows)
    run(f"convert x=2/{name} out {option_for(model_of(int))}")
    assert run("cat out").objects == [{"x": 1}]


def test_rejects_are_not_said_to_keep_an_absent_shard():
    write_shards("set/t", numbered(2), max_records=1)
    os.remove("set/t-00001-of-00002")
    assert run("convert set out --rejects bad").err.endswith("and skipped 1\n")


def test_a_model_does_not_drop_the_column_of_several_folders_unasked():
    for day in ("mon", "tue"):
        write(f"records/day={day}/part-0", [{"x": 1}])
        save(f"tables/day={day}/t.csv", "x\n1\n")
    model = option_for(model_of(int))
    assert "'day'" in run(f"convert 'records/*/*' out {model}", status=2).err
    run(f"convert records/day=mon one {model}")
    for command in ("verify 'tables/*/*'", "convert 'tables/*/*' out"):
        assert "--ignore-column day" in "".join(run(f"{command} {model}", status=1)[1:])
        run(f"{command} {model} --ignore-column day")
    run(f"convert tables/day=mon/t.csv two {model}")
    run(f"convert 'tables/*/*' kept {option_for(Visit)}")
    assert [visit.day for visit in tr.Reader("kept", Visit)] == ["mon", "tue"]


def test_an_ignored_column_is_not_stored_from_inside_an_object():
    save("t.jsonl", '{"id": 1, "a.b": "secret"}\n{"id": 2, "a": {"b": "secret"}}\n')
    assert "also inside 'a'" in run("convert t.jsonl out --ignore-column a.b", status=1).err
    run("convert t.jsonl out --ignore-column a.b --ignore-column a")
    assert list(tr.Reader("out", dict)) == [{"id": [1]}, {"id": [2]}]
