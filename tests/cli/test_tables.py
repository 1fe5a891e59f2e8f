"""Tables as people save and type them."""

import gzip
import re
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.cli.running import files, option_for, run
from tests.infer.modules import imported

CLEAN = "id,full name,zip,price\n1,Jos\u00e9,01234,1234.5\n2,Ann,90210,-2.25\n"
SEMICOLONS = CLEAN.replace(",", ";")
EXPECTED = [
    {"full name": "Jos\u00e9", "id": 1, "price": 1234.5, "zip": "01234"},
    {"full name": "Ann", "id": 2, "price": -2.25, "zip": "90210"},
]


class Sale(BaseModel):
    id: int
    full_name: Annotated[str, tr.Key("full name")]
    zip: str
    price: float


def save(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def converted(content, options="", name="t.csv"):
    """The records as `cat` prints them, and what `convert` said."""
    save(content, name)
    said = run(f"convert {name} out --overwrite {options}").err
    return run("cat out").objects, said


def refused(content, options="", name="t.csv"):
    save(content, name)
    said = run(f"convert {name} out {options}", status=1).err
    assert files() == [name]
    return said


SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-32 with no mark": CLEAN.encode("utf-32-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234,5", "1.234,5"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n,,,\n  \n2") + ",,,\n\n",
    "title": "Sales, by day\n" + CLEAN,
    "padded title": "Sales;;;\nExported;2024;;\n;;;\n" + SEMICOLONS,
    "group names": "Who,,Where,\n" + CLEAN,
    "last separator": CLEAN.replace("\n", ",\n"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces in the header": CLEAN.replace("id,", " id ,"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"') + '","","",""\n',
    "typeset numbers": CLEAN.replace("-2", "\u2212\uff12").replace("1234.5", " 1.2345E3 "),
}


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_gives_the_clean_result(form, with_model):
    records, said = converted(SAVED[form], option_for(Sale) * with_model)
    assert (records, said) == (EXPECTED, "wrote 2 records to out\n")


@pytest.mark.parametrize("header", ["ID,Full Name,ZIP,Price", "Id ,full_name, zip,PRICE"])
def test_a_header_matches_the_model_whatever_its_case_and_spaces(header):
    assert converted(header + CLEAN[CLEAN.index("\n") :], option_for(Sale))[0] == EXPECTED


@pytest.mark.parametrize("name", ["t.txt", "t", "t.TSV"])
def test_a_table_is_known_by_its_content(name):
    assert converted(SAVED["UTF-16"], name=name)[0] == EXPECTED


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (CLEAN.replace("-2.25", "#DIV/0!"), "'price' is stored as text, since it has '#DIV/0!'"),
        (CLEAN.replace("1234.5", "$5").replace("-2.25", "7 %"), "'$5' (line 2) has a unit"),
    ],
)
def test_numbers_that_stay_text_are_pointed_out(content, remark):
    assert remark in converted(content)[1]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["01234", "12"], ["01234", "12"]),
        (["+4915112345678", "12"], ["+4915112345678", "12"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["12E3", "2310009E13"], ["12E3", "2310009E13"]),
        (["1E3", "12e3"], [1000.0, 12000.0]),
        (["1_000"], ["1_000"]),
        (["Nan", "Inf"], ["Nan", "Inf"]),
        (["NA", "DE"], ["NA", "DE"]),
        ([" a "], [" a "]),
        (["1", "", "NULL"], [1, None, None]),
        (["1", "2.5", "nan", "-inf"], [1.0, 2.5, "NaN", "-Infinity"]),
        (["1.234", "0.5"], [1.234, 0.5]),
        (["TRUE", "false"], [1, 0]),
        (["9223372036854775807"], [2**63 - 1]),
        (["9223372036854775808"], ["9223372036854775808"]),
        (["0.12345678901234567890123"], ["0.12345678901234567890123"]),
        (['"[1, 2]"', "[]"], [[1, 2], []]),
        (["[1]", "[note]"], ["[1]", "[note]"]),
        (["250.1", "7", "250.10"], ["250.1", "7", "250.10"]),
        (["250", "NA", "250.0"], ["250", "NA", "250.0"]),
        (["1e3", "1000"], ["1e3", "1000"]),
        (["19.90", "0.5", "5", "19.90"], [19.9, 0.5, 5.0, 19.9]),
        (["x" * 200_000], ["x" * 200_000]),
    ],
    ids=lambda cells: str(cells)[:30],
)
def test_an_inferred_column_loses_nothing(cells, values):
    records, _ = converted("n,x\n" + "".join(f"0,{cell}\n" for cell in cells))
    assert repr([record["x"] for record in records]) == repr(values)


def test_a_lone_column_with_decimal_commas_is_not_split():
    assert converted("price\n1,5\n2,25\n")[0] == [{"price": 1.5}, {"price": 2.25}]


def test_a_header_of_years_is_found_under_a_title_and_an_empty_line():
    assert converted("Report\n\nname,2019\nx,1\n")[0] == [{"2019": 1, "name": "x"}]


def test_a_space_inside_a_quoted_name_does_not_trim_the_text_below():
    assert converted('"a, b",c\n1, x\n')[0] == [{"a, b": 1, "c": " x"}]


def test_quotes_in_a_tsv_file_with_no_quoting_are_text():
    records, _ = converted('a\tb\n1\t"open\n2\tshut"\n3\t"Yes" I said\n', name="t.tsv")
    assert [record["b"] for record in records] == ['"open', 'shut"', '"Yes" I said']


@pytest.mark.parametrize(
    ("number", "field"),
    [
        *((text, "float") for text in ("1700000100.0", "16777217.0", "41.878113621", "1e-60")),
        *((text, "Float32") for text in ("0.1", "0.1000000000", "1e20", "-0.0")),
        ("0.10000000149011612", "float"),
        ("1e300", "Float64"),
    ],
)
def test_a_fraction_is_a_float32_only_where_that_prints_the_same(number, field):
    save(f"x\n0.5\n{number}\n")
    assert re.search(rf"x: (\w+\.)?{field}\n", run("infer t.csv").out)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "line 1: the header has 'a' twice"),
        ("a,b\n1,2\n3\n", "line 3, column 'b': the header has 2 cells, and this row has 1"),
        ("name,city\nDoe, Jo,Rome\nRoe, Al,Oslo\n", "line 2: the header has 2 cells"),
        ("Report\nname,2019\nx,1\n", "if line 1 is a title, give --header-line 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: the header has 2 cells, and this row has 3"),
        ('a,b\n1,"two\nlines"\n2,"open\n3,x\n', "line 4: a quote is not closed"),
        (CLEAN.encode() + b"3,Ren\xe9,1,1\n", "line 4 is not utf-8"),
        (CLEAN.encode("utf-16")[:-1], "is not utf-16"),
        (gzip.compress(CLEAN.encode())[:-9], "the gzip data is damaged"),
        (b"PK\x03\x04" + bytes(60), "it looks like a zip archive"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(content, cause):
    assert cause in refused(content)


class Order(BaseModel):
    count: int = Field(ge=0)
    day: date = date(2000, 1, 1)
    size: Literal["S", "M"] = "M"
    paid: bool = False
    ratio: float | None = None
    points: list[int] = []
    wait: timedelta | None = None


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("count", "", "it has no value"),
        ("count", "1.5", "expected a whole number, found '1.5'"),
        ("count", "-1", "-1 is less than 0"),
        ("count", "1.23457E+15", "may have lost its last digits"),
        ("count", "9" * 20, "out of range for int64"),
        ("day", "01/02/2024", "say which with --date-format"),
        ("day", "45323", "expected a date such as 2024-01-31"),
        ("day", "2024-01-31 09:30", "expected a date such as 2024-01-31"),
        ("size", "XL", "'XL' is not one of ['S', 'M']"),
        ("paid", "2", "expected true or false"),
        ("ratio", "5 kg", "expected a number, found '5 kg'"),
        ("ratio", "1e39", "too large for float32"),
        ("ratio", "1e999", "too large for a float"),
        ("wait", "P1M", "expected a duration"),
        ("points", "[1 2]", "not JSON"),
        ("points", "[0.5]", "at points[0]: expected a whole number"),
    ],
)
def test_a_bad_cell_is_reported_by_line_and_column(column, cell, cause):
    cells = {"count": "1", "paid": "no", column: cell}
    content = f"{','.join(cells).upper()}\n\n{','.join(cells.values())}\n"
    said = refused(content, option_for(Order))
    assert f"t.csv: line 3, column {column.upper()!r}: " in said
    assert cause in said


def test_cells_are_read_as_the_model_declares():
    save("count,day,size,paid,ratio\n12.0,2024-01-31 00:00:00, S ,YES,n/a\n 007 ,,,,\n")
    run(f"convert t.csv out {option_for(Order)}")
    assert list(tr.Reader("out", Order)) == [
        Order(count=12, day=date(2024, 1, 31), size="S", paid=True),
        Order(count=7),
    ]


def test_bad_rows_are_skipped_when_asked_and_each_is_reported():
    content = "count,size\n1,S\nx,S\n3\n4,M\n"
    records, said = converted(content, f"--skip-invalid {option_for(Order)}")
    assert [record["count"] for record in records] == [1, 4]
    assert [line.split(": ")[3] for line in said.splitlines()[:2]] == [
        "line 3, column 'count'",
        "line 4, column 'size'",
    ]
    assert said.endswith("wrote 2 records to out, and skipped 2\n")
    assert converted(content, "--skip-invalid")[1].count("line 4") == 1


def test_skipping_every_row_is_a_failure():
    assert "every record" in refused("size\nS\n", f"--skip-invalid {option_for(Order)}")


def test_a_failure_leaves_the_old_output_as_it_was():
    save("old", "out")
    save("count\n1\nx\n")
    run(f"convert t.csv out --overwrite {option_for(Order)}", status=1)
    assert (Path("out").read_text(), files()) == ("old", ["out", "t.csv"])


def test_columns_that_do_not_match_the_model_are_named():
    assert "no header names a field" in refused("a,b\n1,2\n", option_for(Order))
    assert "field 'count': it is missing" in refused("size\nS\n", option_for(Order))
    assert "both stand for this field" in refused("count,Count\n1,2\n", option_for(Order))


def test_a_nested_model_is_read_from_columns_of_its_own():
    class Shipment(BaseModel):
        name: str
        order: Order | None = None

    save("name,Order Count,order/size\na,1,S\nb,,\n")
    run(f"convert t.csv out {option_for(Shipment)}")
    orders = [shipment.order for shipment in tr.Reader("out", Shipment)]
    assert orders == [Order(count=1, size="S"), None]


def test_several_tables_share_one_model():
    save("x\n1\n", "a.csv")
    save('{"x": 2.5, "y": "new"}\n', "b.jsonl")
    run("convert a.csv b.jsonl out")
    assert run("cat out").objects == [{"x": 1.0, "y": None}, {"x": 2.5, "y": "new"}]


LINES = '{"id": 1, "name": "Jos\u00e9"}\n{"name": "01", "id": 2}\n'


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n \r\n"),
        LINES.replace("\n", "\r"),
        "[\n" + LINES.replace("}\n{", "},\n{") + "]",
    ],
)
def test_each_way_of_saving_json_gives_the_clean_result(content):
    records, _ = converted(content, name="t.jsonl")
    assert records == [{"id": 1, "name": "Jos\u00e9"}, {"id": 2, "name": "01"}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": 3,}', "line 3: not JSON"),
        ('{"id": 3, "id": 4}', "line 3: an object has the key 'id' twice"),
        ("[3]", "line 3: found [3]"),
        ('{"id": 3, "name": "\\ud800"}', "line 3, column 'name'"),
        ("[" * 100_000, "line 3: the JSON is nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_json_line_is_reported(line, cause):
    assert cause in refused(LINES + line, name="t.jsonl")


@pytest.mark.parametrize("content", [LINES, "id,name\n1,Jos\u00e9\n2,01\n"])
def test_a_gzipped_table_is_known_by_its_content(content):
    records, _ = converted(gzip.compress(content.encode()), name="t.gz")
    assert records == [{"id": 1, "name": "Jos\u00e9"}, {"id": 2, "name": "01"}]


def test_a_table_in_another_encoding_is_known_by_its_content():
    name = "\u0418\u0432\u0430\u043d"
    records, _ = converted(f"id,name\n1,{name}\n".encode("cp1251"), "--encoding cp1251", "t.txt")
    assert records == [{"id": 1, "name": name}]


def test_a_dotted_name_is_not_taken_for_a_path_into_an_inferred_model():
    records, _ = converted('{"a": {"b": 1}}\n{"a.b": 2}\n', name="t.jsonl")
    assert records == [{"a.b": None, "a/b": 1}, {"a.b": 2, "a/b": None}]


def test_nested_json_becomes_nested_models_and_the_irregular_stays_json():
    rows = (
        '{"user": {"age": 3}, "boxes": [{"x": 0.5}], "odd": 1, "holes": [1, null]}\n'
        '{"user": {"age": 4}, "boxes": [], "odd": "n/a", "holes": []}\n'
    )
    records, said = converted(rows, name="t.jsonl")
    assert {"boxes/x", "odd", "user/age"} < records[0].keys()
    assert "'odd' is stored as JSON text, since it has both 1 (line 1) and 'n/a' (line 2)" in said
    model = imported(run("infer t.jsonl").out).Record
    assert run(f"cat out {option_for(model)}").out == rows


class Grid(BaseModel):
    width: int
    cells: list[Annotated[tr.Array[np.uint8], tr.Shape(None, "width", 3), tr.Raw()]]


def test_an_empty_array_takes_its_named_axes_from_its_row():
    pytest.importorskip("pyarrow")
    Path("t.jsonl").write_text('{"width": 2, "cells": [[]]}')
    run(f"convert t.jsonl t.parquet {option_for(Grid)}")
    run(f"convert t.parquet out {option_for(Grid)}")
    (grid,) = tr.Reader("out", Grid)
    assert [array.shape for array in grid.cells] == [(0, 2, 3)]


def test_a_row_of_empty_cells_in_quotes_is_a_record():
    assert len(converted('a,b\n1,2\n"",\n1,2\n,\n,\n')[0]) == 3


def test_a_column_with_no_name_is_called_by_its_place():
    assert converted(",a\n0,x\n")[0] == [{"a": "x", "column_1": 0}]


def test_a_model_from_a_sample_of_the_rows_rounds_no_later_one():
    save("x\n0.5\n52.520008123\n")
    assert "x: float\n" in run("infer t.csv --max-records 1").out
