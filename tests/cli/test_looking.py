import csv
import io
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.cli.running import option_for, run, write
from tests.infer.modules import imported
from typedrecord.tensorboard import EventWriter

RECORDS = [
    {"image/data": b"\xff" * 100, "image/width": 4, "score": [0.1, math.nan], "name": "Zo\u00eb"},
    {"image/data": b"\x00", "image/width": -2, "score": [-math.inf]},
]


class Picture(BaseModel):
    width: int


class Sample(BaseModel):
    picture: Annotated[Picture, tr.Key("image")]
    name: str = "nobody"


@pytest.fixture(autouse=True)
def data(in_an_empty_folder):
    write("data.gz", RECORDS)


def test_info_describes_each_feature():
    assert run("info data.gz").out == (
        "format       Example\n"
        "compression  gzip\n"
        f"size         {Path('data.gz').stat().st_size} bytes in 1 file\n"
        "records      2\n"
        "\n"
        "feature      kind          present  length  values\n"
        "image/data   bytes         all      1       1 to 100 bytes\n"
        "image/width  int64         all      1       -2 to 4\n"
        "name         bytes (text)  1 of 2   1       4 bytes\n"
        "score        float         all      1 to 2  -Infinity to 0.1, 1 NaN\n"
    )


def test_info_as_json_has_the_same_facts():
    (report,) = run("info data.gz --json").objects
    assert report["features"][-1] == {
        "path": None,
        "key": "score",
        "section": "context",
        "kind": "float",
        "type": "float",
        "is_text": False,
        "present": 2,
        "steps": None,
        "length": [1, 2],
        "range": ["-Infinity", 0.1],
        "nans": 1,
        "value_bytes": None,
        "counts": None,
    }


def test_info_shows_both_kinds_of_a_key_that_infer_refuses():
    write("mixed", [{"x": 1}, {"x": "a"}])
    assert "bytes, int64" in run("info mixed").out
    assert "more than one kind" in run("infer mixed", status=1).err


def test_info_and_count_agree_with_tensorflow_on_the_corpus(corpus, corpus_manifest):
    for entry in corpus_manifest:
        path = corpus / entry["path"]
        (report,) = run(f"info --json '{path}'").objects
        found = (report["format"], report["compression"], report["records"])
        assert found == (entry["kind"], entry["compression"], entry["records"])
        assert run(f"count '{path}'").out == f"{entry['records']}\n"
        assert run(f"head -n 1 '{path}'").out.startswith("record 0")


def test_info_lists_each_records_features():
    assert run("info --records data.gz").out.endswith(
        "record 1 (73 bytes at byte 202)\n"
        "  image/data   bytes[1]\n"
        "  image/width  int64[1]\n"
        "  score        float[1]\n"
    )
    first, second = run("info --records --json data.gz").objects
    assert (len(first["features"]), second["record"]) == (4, 1)


def test_head_shortens_long_values():
    write("long", [{"numbers": np.arange(1000), "text": "a" * 1000, "blob": b"\xff" * 1000}] * 9)
    lines = run("head long").out.splitlines()
    assert len(lines) == 5 * 4
    assert max(map(len, lines)) < 120
    assert lines[1].endswith("... (1,000 bytes)")
    assert lines[2] == "  numbers  int64[1000]  [0, 1, 2, 3, 4, 5, 6, 7, ...]"


def test_head_stops_before_damage_further_on():
    write("torn", RECORDS)
    Path("torn").write_bytes(Path("torn").read_bytes()[:-1])
    lines = run(f"head -n 1 torn {option_for(Sample)}").out.splitlines()
    assert lines[1:] == ["  picture.width  4", "  name           'Zo\u00eb'"]


def test_cat_goes_by_feature_key():
    assert run("cat data.gz").objects == [
        {
            "image/data": "/" * 133 + "w==",
            "image/width": 4,
            "name": "Zo\u00eb",
            "score": [0.1, "NaN"],
        },
        {"image/data": "AA==", "image/width": -2, "name": None, "score": ["-Infinity"]},
    ]


def test_cat_goes_by_field_with_a_model():
    assert run(f"cat - {option_for(Sample)}", stdin=Path("data.gz").read_bytes()).objects == [
        {"picture": {"width": 4}, "name": "Zo\u00eb"},
        {"picture": {"width": -2}, "name": "nobody"},
    ]


def test_cat_names_a_default_that_is_not_of_its_fields_type():
    class Careless(BaseModel):
        name: str = None

    outcome = run(f"cat data.gz {option_for(Careless)}", status=1)
    assert outcome.objects == [{"name": "Zo\u00eb"}]
    assert "data.gz, record 1 (byte 202): Careless.name" in outcome.err


def test_cat_takes_types_from_a_manifest():
    class Exact(BaseModel):
        value: Annotated[tr.Float64, tr.Key("a/value")]
        flags: list[bool]

    with tr.ShardedWriter("set/part", Exact) as writer:
        writer.write(Exact(value=0.123456789012, flags=[True, False]))
    assert run("cat set").objects == [{"a/value": 0.123456789012, "flags": [True, False]}]
    assert "class Record(BaseModel)" in run("infer set").out


def test_cat_prints_nothing_for_no_records():
    Path("empty").touch()
    assert run("cat empty") == (0, "", "")


def test_infer_prints_a_model_that_reads_the_file():
    assert run("infer data.gz").out == tr.infer("data.gz").to_source()
    model = imported(run("infer data.gz --name Image").out).Image
    assert [record.image.width for record in tr.Reader("data.gz", model)] == [4, -2]
    assert "name: str\n" in run("infer data.gz --max-records 1").out


def test_a_model_is_found_by_its_files_path():
    Path("project").mkdir()
    Path("project/found_by_path.py").write_text(run("infer data.gz").out)
    assert run("verify data.gz --model project/found_by_path.py:Record").status == 0


def test_events_prints_scalars_as_csv_with_no_formulas():
    with EventWriter("logs/=run") as writer:
        writer.write_scalar("loss", 0.1, step=7, wall_time=5.5)
        writer.write_scalar("@sum\x1b, x", -math.inf, step=8, wall_time=6)
    assert list(csv.reader(io.StringIO(run("events logs").out))) == [
        ["run", "tag", "step", "wall_time", "value"],
        ["'=run", "loss", "7", "5.5", "0.1"],
        ["'=run", "'@sum\\x1b, x", "8", "6.0", "-Infinity"],
    ]
    outcome = run("events logs --tag loss --tag lost")
    assert (len(outcome.out.splitlines()), outcome.err.count("'lost'")) == (2, 1)
