"""Round trips between the formats, and TFRecord to TFRecord."""

import csv
import json
import re
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pytest
from hypothesis import given, settings
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.cli.running import files, option_for, run, write
from tests.generated import models_with_records
from tests.infer.modules import imported
from tests.payloads import model_of
from typedrecord.testing import assert_equal


def assert_same_records(first, second, model):
    assert_equal(list(tr.Reader(second, model)), list(tr.Reader(first, model)))


@pytest.mark.slow
@settings(max_examples=60)
@given(models_with_records())
def test_json_lines_from_cat_convert_back_to_equal_records(case):
    model, records = case
    write("data", records, model)
    printed = run(f"cat data {option_for(model)}")
    assert len(printed.objects) == len(records)
    outcome = run(f"convert - back --overwrite {option_for(model)}", stdin=printed.out.encode())
    assert "warning" not in outcome.err
    assert_same_records("data", "back", model)


@settings(max_examples=40)
@given(models_with_records())
def test_csv_converts_back_to_equal_records_or_refuses_what_it_cannot_keep(case):
    model, records = case
    write("data", records, model)
    options = f"--overwrite {option_for(model)}"
    if (outcome := run(f"convert data t.csv {options}", status=None)).status:
        assert "an empty cell in column" in outcome.err
    else:
        assert "warning" not in run(f"convert t.csv back --header-line 1 {options}").err
        assert_same_records("data", "back", model)


@settings(max_examples=40)
@given(models_with_records())
def test_parquet_converts_back_to_equal_records(case):
    pytest.importorskip("pyarrow")
    model, records = case
    write("data", records, model)
    options = f"--overwrite {option_for(model)}"
    if (outcome := run(f"convert data t.parquet {options}", status=None)).status:
        assert re.search("would lose the zone [+-]|NaiveDatetime|rest of the shape", outcome.err)
    else:
        assert "warning" not in run(f"convert t.parquet back {options}").err
        assert_same_records("data", "back", model)


class Awkward(BaseModel):
    grid: Annotated[tr.Array[np.int8], tr.Shape(None, None)]
    anything: Annotated[Any, tr.AsJson()]
    above: Annotated[float, Field(gt=0.1)]
    names: dict[tr.Float64, str]


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.tsv", "t.ndjson.gz", "t.CSV.gz"])
def test_values_that_json_has_no_form_for_come_back(name):
    fields = {"above": float(np.float32(0.1)), "names": {np.inf: "a\tb", 1e-7: "'=1"}}
    records = [
        Awkward(grid=np.zeros((0, 5)), anything=None, **fields),
        Awkward(grid=np.zeros((2, 0)), anything={"a": [1.5, "=b", None]}, **fields),
    ]
    write("data", records, Awkward)
    run(f"convert data {name} {option_for(Awkward)}")
    run(f"convert {name} back {option_for(Awkward)}")
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_the_corpus_comes_back_from_cat_by_key(corpus, corpus_manifest):
    for entry in corpus_manifest:
        if entry["kind"].endswith("example") and entry["records"] < 1000:
            path = corpus / entry["path"]
            model = imported(run(f"infer '{path}'").out).Record
            run(
                f"convert - back --overwrite {option_for(model)}",
                stdin=run(f"cat '{path}'").out.encode(),
            )
            assert_same_records(path, "back", model)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet"])
def test_ordinary_features_come_back_with_no_model(name):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    records = [
        {"a/id": 1, "score": 0.1, "tags": ["x", "y"], "text": 'a, "b"\r\nc', "zip": "01234"},
        {"a/id": 2, "tags": ["z"], "text": "=1+1", "zip": "12345"},
    ]
    write("data", records)
    run(f"convert data {name}")
    run(f"convert {name} back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


@pytest.mark.parametrize("texts", [["a;b", "c;d", "e;f"], ["", " ", "x"], ["a|b", "c|d"]])
def test_a_lone_column_of_text_comes_back(texts):
    class Line(BaseModel):
        text: str

    write("data", [Line(text=text) for text in texts], Line)
    run("convert data t.csv")
    run(f"convert t.csv back {option_for(Line)}")
    assert_same_records("data", "back", Line)
    assert json.loads(run("convert t.csv again --json").out)["records"] == len(texts)


@pytest.mark.parametrize("text", ["p\nr\ts", 'p"\r\nr\ts'])
def test_a_tsv_cell_whose_lines_look_like_rows_comes_back(text):
    write("data", [{"a": "x", "b": text}])
    run("convert data t.tsv")
    assert "warning" not in run("convert t.tsv back").err
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_nested_keys_are_not_renamed_without_a_model():
    record = {"user": {"e-mail": "b", "class": [{"Zip Code": 1}]}}
    Path("a.jsonl").write_text(json.dumps(record))
    run("convert a.jsonl b.jsonl")
    assert json.loads(Path("b.jsonl").read_text()) == record
    run("convert a.jsonl b.csv")
    assert Path("b.csv").read_text().splitlines()[0] == "user.e-mail,user.class"


def test_two_columns_of_one_name_are_not_written():
    Path("a.jsonl").write_text('{"a": {"b": 1}, "a.b": 2}')
    assert "two columns would be called 'a.b'" in run("convert a.jsonl b.csv", status=1).err
    assert not Path("b.csv").exists()


def test_a_record_with_no_values_comes_back_under_a_quoted_name():
    write("data", [{"a,b": 1, "c": 2}, {}])
    run("convert data t.csv")
    run("convert t.csv back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_records_with_no_features_do_not_vanish_into_a_table():
    write("data", [{}, {}])
    assert "no features" in run("convert data t.csv", status=1).err
    assert files() == ["data"]


def test_exported_text_cannot_become_a_formula():
    texts = ["=1+1", "+1", "-1", "@a", "\t=1", "\r=1", " =1", "'=1"]
    write("data", [{"=key": text, "number": -1.5} for text in texts])
    run("convert data t.csv")
    with open("t.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=key", "number"],
            *([f"'{text}", "-1.5"] for text in texts),
        ]
    run("convert t.csv back")
    assert Path("back").read_bytes() == Path("data").read_bytes()


def test_parquet_keeps_a_pandas_index_that_is_only_a_range():
    pd = pytest.importorskip("pandas")
    pd.DataFrame({"a": [1, 2]}, pd.RangeIndex(5, 9, 2, name="id")).to_parquet("t.parquet")
    run("convert t.parquet out")
    assert [record["id"].tolist() for record in tr.Reader("out", dict)] == [[5], [7]]


def test_parquet_keeps_its_types():
    pa = pytest.importorskip("pyarrow")
    pq = pytest.importorskip("pyarrow.parquet")
    row = {
        "price": Decimal("1.50"),
        "blob": b"\xff",
        "ratio": 1 / 3,
        "points": [{"x": 1, "y": None}, {"x": 2, "y": 0.5}],
    }
    pq.write_table(pa.Table.from_pylist([row]), "table")
    run("convert table data")
    model = imported(run("infer table").out).Record
    assert [record.model_dump() for record in tr.Reader("data", model)] == [row]


def test_an_optional_array_is_written_so_that_pyarrow_reads_it():
    pq = pytest.importorskip("pyarrow.parquet")
    write("data", [{"x": [1, 2]}, {}, {"x": [3, 4]}])
    run("convert data t.parquet")
    assert pq.read_table("t.parquet")["x"].to_pylist() == [[1, 2], None, [3, 4]]


def test_a_time_of_day_in_parquet_does_not_lose_its_nanoseconds():
    pa = pytest.importorskip("pyarrow")
    pq = pytest.importorskip("pyarrow.parquet")
    kind = pa.list_(pa.struct({"at": pa.time64("ns")}))
    pq.write_table(pa.table({"x": pa.array([[{"at": 1000}]], kind)}), "whole")
    pq.write_table(pa.table({"x": pa.array([[{"at": 1001}]], kind)}), "fine")
    run("convert whole t.jsonl")
    assert Path("t.jsonl").read_text() == '{"x": [{"at": "00:00:00.000001"}]}\n'
    assert "would lose data: 1001" in run("convert fine out", status=1).err


def test_a_damaged_parquet_file_is_named():
    pytest.importorskip("pyarrow")
    Path("t.parquet").write_bytes(b"PAR1 and no more")
    assert "t.parquet: it cannot be read as Parquet" in run("convert t.parquet a", status=1).err


def test_any_payloads_are_recompressed_and_resharded_as_they_are():
    payloads = [b"not an Example %d" % number for number in range(5)]
    write("data", payloads, bytes)
    run("convert data packed --compression zlib")
    assert list(tr.Reader("packed", bytes, compression="zlib")) == payloads
    run("convert packed set/part.gz --max-records 2")
    assert len(list(Path("set").glob("part-*-of-00003.gz"))) == 3
    run("convert set merged")
    assert Path("merged").read_bytes() == Path("data").read_bytes()


class Small(BaseModel):
    x: int = Field(lt=100)


@pytest.mark.parametrize("pattern", ["set/part", "set/part-{}"])
def test_resharding_in_place_keeps_the_records_and_the_schema(pattern):
    records = [Small(x=x) for x in range(6)]
    with tr.ShardedWriter(pattern, Small, max_records=3) as writer:
        writer.write_many(records)
    run(f"convert set '{pattern}' --max-bytes 0.04kB")
    assert len(list(Path("set").glob("part*"))) == 6
    assert list(tr.Reader("set", Small)) == records
    assert tr.infer("set") == tr.schema_of(Small)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("set/a-00000-of-00002 set/a --max-records 1", "00001-of-00002', whose records would be"),
        ("set/a-00000-of-00002 set/a.gz --max-records 1", "would be lost"),
        ("set/b-1 'set/b-{}'", "'set/b-0', whose records would be lost"),
        ("set/b-1 set/b-1 --compression gzip", "not match its manifest"),
        ("'set/*' set/a --max-records 1", "there twice"),
        ("data data.gz data.gz --overwrite", "there twice"),
        ("data ./data --skip-invalid", "skipped or left out"),
        ("t.csv t.csv", "skipped or left out"),
    ],
)
def test_an_output_cannot_destroy_or_double_its_input(arguments, cause):
    for pattern in ("set/a", "set/b-{}"):
        with tr.ShardedWriter(pattern, dict, max_records=1, fsync=False) as writer:
            writer.write_many([{"x": 1}, {"x": 2}])
    write("data", [{"x": 1}])
    write("data.gz", [{"x": 1}])
    Path("t.csv").write_text("Title\n\nx,y\n1,2\n")
    before = contents()
    assert cause in run(f"convert {arguments}", status=2).err
    assert contents() == before


@pytest.mark.parametrize("out", ["set/a --compression gzip", "other/a --max-records 1"])
def test_a_folder_is_rewritten_in_place_or_copied_to_another(out):
    write("set/a", [{"x": 1}])
    run(f"convert set {out}")
    assert run(f"cat {out.partition('/')[0]}").objects == [{"x": 1}]


@pytest.mark.parametrize("out", ["out", "out.csv", "'out-{}' --max-records 1"])
def test_a_record_that_fails_the_model_publishes_nothing(out):
    write("data", [{"x": 1}, {"x": 2}, {"x": 500}])
    assert "record 2" in run(f"convert data {out} {option_for(Small)}", status=1).err
    assert files() == ["data"]


def test_a_model_filters_records_without_dropping_their_other_features():
    write("data", [{"x": 1, "other": "kept"}, {"x": 500}])
    outcome = run(f"convert data out --skip-invalid --json {option_for(Small)}")
    assert outcome.objects == [{"records": 1, "skipped": 1}]
    assert run("cat out").objects == [{"other": "kept", "x": 1}]


def test_a_table_at_a_url_is_converted():
    fsspec = pytest.importorskip("fsspec")
    fsspec.filesystem("memory").pipe("/cli/t.csv", b"x\n1\n")
    run("convert memory://cli/t.csv memory://cli/out.jsonl")
    assert fsspec.filesystem("memory").cat("/cli/out.jsonl") == b'{"x": 1}\n'


def test_a_table_in_an_archive_goes_by_its_own_suffix():
    pytest.importorskip("fsspec")
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("t.csv", "[id],x\n1,2\n")
    run("convert zip://t.csv::all.zip out")
    assert run("cat out").objects == [{"[id]": 1, "x": 2}]


@pytest.mark.parametrize("outputs", ["{}", "out --rejects {}"])
def test_a_table_at_a_url_is_not_replaced_by_its_own_conversion(outputs):
    store, url = pytest.importorskip("fsspec").filesystem("memory"), "memory://cli/own.csv"
    store.pipe(url, b"Title\n\nx,y\n1,2\n")
    assert "input" in run(f"convert {url} {outputs.format(url)} --overwrite", status=2).err
    assert store.cat(url) == b"Title\n\nx,y\n1,2\n"


def test_the_same_path_in_another_store_is_not_taken_for_the_input():
    store = pytest.importorskip("fsspec").filesystem("memory")
    write("data", [{"x": 1}])
    store.pipe(url := f"memory://{Path('data').resolve().as_posix()}", b"another's")
    assert "--overwrite" in run(f"convert data {url}", status=2).err
    assert store.cat(url) == b"another's"


Edges = model_of(dict[tuple[int, int] | int | str, bool])


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_dict_whose_keys_are_json_goes_through_a_table(suffix):
    records = [Edges(x={(1, 2): True}), Edges(x={1: True, "1": False}), Edges(x={"a": True})]
    with tr.Writer("a.tfrecord", Edges) as writer:
        writer.write_many(records)
    run(f"convert a.tfrecord a.{suffix} --model {__name__}:Edges")
    run(f"convert a.{suffix} b.tfrecord --model {__name__}:Edges")
    assert list(tr.Reader("b.tfrecord", Edges)) == records


@pytest.mark.parametrize("markers", [(), (tr.Steps(),)])
def test_an_array_with_no_rows_gets_its_width_from_a_field_of_any_model_around_it(markers):
    inner = model_of(Annotated[tr.Array[np.float32], tr.Shape(None, "width"), *markers])
    model = model_of(inner, width=(int, 3))
    Path("a.jsonl").write_text('{"x": {"x": []}, "width": 2}\n{"x": {"x": []}}\n')
    run(f"convert a.jsonl a.tfrecord {option_for(model)}")
    assert [record.x.x.shape for record in tr.Reader("a.tfrecord", model)] == [(0, 2), (0, 3)]
