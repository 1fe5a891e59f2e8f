"""`verify`'s counts, and `convert --rejects`."""

import csv
import gzip
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, PositiveFloat, field_validator
from typing_extensions import TypedDict

import typedrecord as tr
from tests.cli.running import files, option_for, run, spawn, write
from typedrecord._cli.upkeep import FaultReport


class Order(BaseModel):
    count: int = Field(ge=0)
    name: str
    sizes: list[tr.Float32] = []
    day: date | None = None

    @field_validator("name")
    @classmethod
    def has_no_space(cls, name):
        if " " in name:
            raise ValueError("it has a space")
        return name


MODEL = option_for(Order)
TABLE = "Count,name,day\n1,a,\n-1,b c,soon\nx,d,\n2,e,31/12/2024\n-2,=f,,+49151\n"


def counts_in(report):
    return {(rule["field"], rule["type"]): rule["count"] for rule in report["summary"]}


def test_verify_counts_every_fault_by_field_and_rule():
    good = {"count": 1, "name": "a"}
    write("data", [good, {"count": -1, "name": "a b"}, {"count": -2, "name": 3}, {"name": "a"}])
    assert run(f"verify data {MODEL} --summary", status=1).out.splitlines() == [
        "field  rule                count  first at",
        "count  greater_than_equal  2      data, record 1",
        "name   value_error         1      data, record 1",
        "name   wrong_kind          1      data, record 2",
        "count  missing             1      data, record 3",
        "1 good record, 3 faults",
    ]
    summary = run(f"verify data {MODEL} --summary", status=1).out
    assert run(f"verify data {MODEL}", status=1).out.endswith(f"\n\n{summary}")
    (report,) = run(f"verify data {MODEL} --json", status=1).objects
    assert [error["input"] for error in report["faults"][0]["errors"]] == [-1, "a b"]
    assert report["summary"][0]["first"]["offset"] == report["faults"][0]["offset"]
    (short,) = run(f"verify data {MODEL} --json --summary", status=1).objects
    assert short == {"records": 1, "summary": report["summary"]}


def test_the_audit_example_counts_five_planted_faults_exactly_and_loses_nothing():
    example = Path(__file__).parents[2] / "examples" / "audit.py"
    lines = subprocess.check_output(
        [sys.executable, "-W", "error", example], text=True
    ).splitlines()
    planted = {
        ("quantity", "greater_than"): 10,
        ("price", "wrong_kind"): 25,
        ("size", "literal_error"): 40,
        ("email", "value_error"): 50,
        ("id", "missing"): 125,
    }
    assert [line.split()[:3] for line in lines[1:6]] == [
        [field, rule, str(1000 // every)] for (field, rule), every in planted.items()
    ]
    bad = sum(any(n % every == 0 for every in planted.values()) for n in range(1, 1001))
    assert lines[6] == f"{1000 - bad} good records, {bad} faults"
    assert lines[8:10] == [
        f"kept {1000 - bad} and set aside {bad}",
        "together they are the input: True",
    ]


def test_the_items_of_a_list_or_dict_count_as_one_field():
    class Scores(BaseModel):
        by_name: dict[str, PositiveFloat]

    write("data", [{"by_name/keys": ["a]'", "b\"'"], "by_name/values": [-1.0, float("nan")]}])
    (report,) = run(f"verify data {option_for(Scores)} --json", status=1).objects
    assert counts_in(report) == {("by_name", "greater_than"): 2}


def test_verify_is_a_dry_run_of_convert_for_a_table():
    Path("t.csv").write_text(TABLE)
    (report,) = run(f"verify t.csv {MODEL} --json", status=1).objects
    assert counts_in(report) == {
        ("count", "greater_than_equal"): 1,
        ("count", "int_parsing"): 1,
        ("name", "value_error"): 1,
        ("day", "date_parsing"): 1,
        (None, "malformed_row"): 1,
    }
    assert [fault["line"] for fault in report["faults"]] == [3, 4, 6]
    assert report["faults"][1]["errors"][0] == {
        "field": "count",
        "key": "Count",
        "type": "int_parsing",
        "msg": "expected a number, found 'x'",
        "input": "x",
    }
    assert files() == ["t.csv"]
    (done,) = run(f"convert t.csv out {MODEL} --skip-invalid --json").objects
    assert done == {"records": report["records"], "skipped": len(report["faults"])}


def test_verify_takes_tables_and_records_together_and_goes_on_past_a_broken_table():
    write("records.csv", [{"count": 1, "name": "a"}])
    Path("a.csv").write_text('count,name\n1,a\n2,"open\n')
    Path("b").write_text('{"count": 1, "name": "a"}\n')
    out = run(f"verify a.csv b records.csv {MODEL}", status=1).out
    assert "a quote is not closed" in out
    assert out.endswith("2 good records, 1 fault\n")


def test_verify_takes_a_table_through_a_pipe():
    Path("model.py").write_text("import pydantic\nclass Row(pydantic.BaseModel):\n    x: int\n")
    out, _ = spawn("verify - --model model:Row", stdin=-1).communicate(b"x\n1\n2\n")
    assert out.strip() == b"2 good records, no faults"


def test_the_json_report_does_not_keep_its_faults_in_memory():
    report = FaultReport(as_json=True)
    tracemalloc.start()
    for number in range(3000):
        report.add(tr.DecodeError("bad " * 100, field=f"items[{number}]", record=number))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    report.close()
    assert peak < 300_000  # The messages alone take 1.2 MB.


def test_good_and_rejected_records_together_are_the_input():
    write("data", [{"count": n, "name": "a", "other": n} for n in (1, -1, 2, -2)])
    payloads = [*tr.Reader("data", bytes), b"not an Example"]
    write("data", payloads, bytes)
    said = run(f"convert data good {MODEL} --rejects bad.gz").err
    assert said.endswith("wrote 2 records to good, and skipped 3, which bad.gz keeps\n")
    assert list(tr.Reader("good", bytes)) == [payloads[0], payloads[2]]
    for out in ("good", "t.jsonl", "t.parquet"):
        if out == "t.parquet":
            pytest.importorskip("pyarrow")
        run(f"convert data {out} {MODEL} --rejects bad.gz --overwrite")
        assert list(tr.Reader("bad.gz", bytes)) == [payloads[1], *payloads[3:]]


def test_rejected_rows_can_be_mended_and_converted_again_and_run_no_formula():
    Path("t.csv").write_text(f"Orders\n\n{TABLE}", encoding="utf-16")
    run(f"convert t.csv good {MODEL} --rejects bad.csv")
    with open("bad.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["Count", "name", "day"],
            ["-1", "b c", "soon"],
            ["x", "d", ""],
            ["-2", "'=f", "", "'+49151"],
        ]
    mended = Path("bad.csv").read_text().replace("-1,b c,soon", "1,b,").replace("x,d", "3,d")
    Path("bad.csv").write_text(mended.replace("-2", "2").replace(",'+49151", ""))
    run(f"convert bad.csv again {MODEL} --rejects worse.csv")
    assert [order.name for order in tr.Reader("again", Order)] == ["b", "d", "=f"]
    assert Path("worse.csv").read_text() == "Count,name,day\n"


def test_rejected_numbers_are_not_read_with_another_decimal_mark():
    class Parcel(BaseModel):
        kg: float
        count: int

    Path("t.tsv").write_text("kg\tcount\n0,5\t1\n1.234\tx\n")
    run(f"convert t.tsv good {option_for(Parcel)} --rejects bad.tsv")
    Path("bad.tsv").write_text(Path("bad.tsv").read_text().replace("x", "2"))
    assert "--decimal" in run(f"convert bad.tsv again {option_for(Parcel)}", status=1).err


@pytest.mark.parametrize("form", ["{}\n{}\n", "[{},\n{}]"])
def test_rejected_json_keeps_its_digits(form):
    bad = '{"count": -1, "name": "a", "sizes": [0.12345678901234567890]}'
    Path("t.jsonl").write_text(form.format('{"count": 1, "name": "a"}', bad))
    run(f"convert t.jsonl good {MODEL} --rejects bad.jsonl.gz")
    assert gzip.decompress(Path("bad.jsonl.gz").read_bytes()).decode() == f"{bad}\n"


def test_rejected_parquet_rows_keep_their_types_and_index():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {"count": [1, -1, -2], "name": list("abc")}, pd.RangeIndex(5, 8, name="id")
    )
    frame.astype({"count": "int8"}).to_parquet("t.parquet")
    run(f"convert t.parquet good {MODEL} --rejects bad.parquet --ignore-column id")
    rejected = pd.read_parquet("bad.parquet")
    assert rejected.to_dict("list") == {"id": [6, 7], "count": [-1, -2], "name": ["b", "c"]}
    assert rejected["count"].dtype == "int8"


def test_rejected_parquet_rows_keep_the_columns_of_their_folders():
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for name in ("a", "b"):
        Path(f"name={name}").mkdir()
        pq.write_table(pa.table({"count": [1, -1]}), f"name={name}/part-0.parquet")
    run(f"convert name=*/* good {MODEL} --rejects bad.parquet")
    assert pq.read_table("bad.parquet").to_pydict() == {"count": [-1, -1], "name": ["a", "b"]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("t.csv out --rejects ./t.csv", "is an input"),
        ("t.csv out.csv --rejects out.csv", "is OUT"),
        ("t.csv out --rejects bad.jsonl", "end their name with .csv"),
        ("t.csv other.csv out --rejects bad.csv", "one at a time"),
    ],
)
def test_rejects_that_could_not_be_kept_are_refused_first(arguments, cause):
    Path("t.csv").write_text(TABLE)
    Path("other.csv").write_text("name,count\na,1\n")
    assert cause in run(f"convert {arguments} {MODEL}", status=2).err
    assert files() == ["other.csv", "t.csv"]


def test_a_failed_conversion_leaves_no_rejects():
    Path("t.csv").write_text("count,name\n-1,a\n")
    assert "every record" in run(f"convert t.csv out {MODEL} --rejects bad.csv", status=1).err
    assert files() == ["t.csv"]


@dataclass
class Sale:
    day: date
    price: float
    pair: tuple[int, str]


class SaleDict(TypedDict):
    day: date
    price: float
    pair: tuple[int, str]


@pytest.mark.parametrize("declared", [Sale, SaleDict])
def test_tables_go_with_any_class_of_record_and_with_overrides(declared):
    codec = tr.codec_for(declared, overrides={float: tr.Float64})
    Path("t.csv").write_text("day,price,pair.0,pair.1\n31/12/2024,1234567.88,1,a\nx,1,y,b\n")
    (report,) = run(f"verify t.csv {option_for(codec)} --json", status=1).objects
    assert [rule for _, rule in counts_in(report)] == ["date_parsing", "int_parsing"]
    run(f"convert t.csv out {option_for(codec)} --skip-invalid")
    expected = declared(day=date(2024, 12, 31), price=1234567.88, pair=(1, "a"))
    assert list(tr.Reader("out", codec)) == [expected]
    assert "1234567.88" in run(f"head out {option_for(codec)}").out
    for name in ("again.csv", "again.jsonl"):
        run(f"convert out {name} {option_for(codec)}")
        run(f"convert {name} back --overwrite {option_for(codec)}")
        assert Path("back").read_bytes() == Path("out").read_bytes()
