"""What could mean two things, or would lose something, is refused, and its remedy works."""

import os
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.cli.running import files, option_for, run, write
from tests.cli.test_tables import converted, refused, save
from tests.payloads import model_of


def remedy_in(message, option):
    """Each use of the option that a message proposes, as it would be pasted."""
    return " ".join(re.findall(rf"{option} (?:'[^']*'|[\w./]+)", message))


@pytest.mark.parametrize(
    "command",
    [
        "convert data old",
        "convert data data old",
        "convert data old.csv",
        "convert data set/t --max-records 5",
        "convert data 'set/n-{}'",
        "convert data new --rejects old",
        "repair data old",
    ],
)
def test_an_output_that_exists_is_replaced_only_when_asked(command):
    write("data", [{"x": 1}])
    for name in ("old", "old.csv"):
        Path(name).write_text("precious")
    for pattern in ("set/t", "set/n-{}"):
        with tr.ShardedWriter(pattern, dict, fsync=False) as writer:
            writer.write({"x": 9})

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    assert "--overwrite" in run(command, status=2).err
    assert contents() == before
    run(f"{command} --overwrite")
    assert not before.items() <= contents().items()


def test_a_device_is_not_an_output_that_exists():
    write("data", [{"x": 1}])
    assert run(f"convert data {os.devnull} --json").objects[0]["records"] == 1


@pytest.mark.parametrize("arguments", ["set/a set/a --max-records 1", "set set/b"])
def test_a_copy_that_would_double_its_folder_goes_elsewhere(arguments):
    write("set/a", [{"x": 1}])
    assert "another folder" in run(f"convert {arguments}", status=2).err
    run(f"convert {arguments.replace(' set/', ' other/')}")
    assert run("cat set").objects == run("cat other").objects == [{"x": 1}]


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl"])
def test_a_table_that_would_double_its_folder_goes_elsewhere(name):
    os.mkdir("tables")
    save("x\n1\n", "tables/a.csv")
    assert "another folder" in run(f"convert tables tables/{name}", status=2).err
    run(f"convert tables {name}")


class Inner(BaseModel):
    a: int = 0


class Outer(BaseModel):
    id: int
    inner: list[Inner] = []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "id,idd,b c\n1,2,3\n"),
        ("t.csv", ",id\n0,1\n"),
        ("t.jsonl", '{"id": 1, "other": null}'),
        ("t.jsonl", '{"id": 1, "inner": [{"aa": 2}]}'),
    ],
)
def test_a_column_with_no_field_is_left_out_only_when_asked(name, content):
    model = option_for(Outer)
    remedy = remedy_in(refused(content, model, name), "--ignore-column")
    run(f"verify {name} {model}", status=1)
    run(f"verify {name} {model} {remedy}")
    assert "warning" not in run(f"convert {name} out {model} {remedy}").err
    assert [record.id for record in tr.Reader("out", Outer)] == [1]


def test_skipping_rows_does_not_get_past_a_column_with_no_field():
    said = refused("id,idd\n1,2\n3,4\n", f"{option_for(Outer)} --skip-invalid")
    assert said.count("--ignore-column idd") == 1


def test_an_ignored_column_is_not_stored_and_its_name_must_be_right():
    content = "id,password\n1,hunter2\n"
    assert "no column 'pasword'" in refused(content, "--ignore-column pasword")
    assert converted(content, "--ignore-column password")[0] == [{"id": 1}]
    model = model_of(int, password=(str, ""))
    converted(content.replace("id", "x"), f"--ignore-column password {option_for(model)}")
    assert b"hunter2" not in Path("out").read_bytes()
    assert "for tables" in run("convert out copy --ignore-column x", status=2).err


class Open(BaseModel, extra="allow"):
    x: int


@pytest.mark.parametrize(
    ("model", "row", "name"),
    [
        (Open, '{"x": 1, "password": "hunter2"}', "pasword"),
        (model_of(int, password=(str, "")), '{"x": 1, "Password": "hunter2"}', "password"),
        (model_of(Open), '{"x": {"x": 1, "password": "hunter2"}}', "x.pasword"),
        (model_of(dict[str, str]), '{"x": {"password": "hunter2"}}', "x.password"),
    ],
)
def test_a_model_does_not_store_a_column_that_was_meant_to_be_ignored(model, row, name):
    options = f"{option_for(model)} --ignore-column {name}"
    assert f"no column {name!r}" in refused(row, options, "t.jsonl")
    assert f"no column {name!r}" in run(f"verify t.jsonl {options}", status=1).err


def test_an_ignored_column_can_be_absent_from_some_files_or_where_no_field_would_take_it():
    save("x\n1\n", "a.csv")
    save("x,password\n2,hunter2\n", "b.csv")
    for command in ("verify a.csv b.csv", "convert a.csv b.csv out"):
        run(f"{command} {option_for(Open)} --ignore-column password")
    assert run("cat out").objects == [{"x": 1}, {"x": 2}]
    options = f"{option_for(Outer)} --ignore-column debug --ignore-column inner.debug"
    assert converted('{"id": 1}', options, "t.jsonl")[0][0]["id"] == 1


@pytest.mark.parametrize("end", ["Source: a survey,\n", ",\nSource: a survey,\n", "\nSource,\n"])
def test_totals_above_a_footnote_are_an_invalid_row(end):
    assert "line 4: the row looks like one of totals" in refused(
        f"name,n\na,1\nb,2\nTotal,3\n{end}"
    )


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1\nb,2\nTotal,3\n", 4),
        ("a,1\nb,2\nGrand total:,3\n,\n\n", 4),
        ("a,1\nname,n\nb,2\n", 3),
        ("a,1\nName,N\nb,2\n", 3),
        ('a,1\n\ufeff"name","n"\nb,2\n', 3),
        ("a,1\n\ufeffname,n\nb,2\n", 3),
    ],
)
def test_totals_or_the_header_again_is_an_invalid_row(rows, line):
    content = f"name,n\n{rows}"
    said = refused(content)
    assert f"line {line}: " in said
    assert len(converted(content, remedy_in(said, "--header-line"))[0]) == 3
    records, _ = converted(content, "--rejects bad.csv")
    assert records == [{"n": 1, "name": "a"}, {"n": 2, "name": "b"}]
    assert len(Path("bad.csv").read_text("utf-8").splitlines()) == 2


@pytest.mark.parametrize("content", ["a\n1\n\n2\n\n", "a,b\n1,\n,\n,2\n,\n"])
def test_an_empty_row_that_may_be_a_record_is_an_invalid_row(content):
    said = refused(content)
    assert "line 3: the row is empty" in said
    assert len(converted(content, "--skip-invalid")[0]) == 2
    records, _ = converted(content, remedy_in(said, "--header-line"))
    assert (len(records), set(records[1].values())) == (3, {None})


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("1,2.5\n3,4.5\n", 1),
        ("2019,2020\n3,4\n", 1),
        ("ann,3\nbob,4\n", 1),
        ("ann,2000\nbob,4\n", 1),
        ("ann,2024-01-02\nbob,2024-01-03\n", 1),
        ("ann,true\nbob,false\n", 1),
        ("ann,,\nbob,x,y\ncid,z,w\n", 2),
        ("1,,\nid,name,city\n2,bob,Rome\n", 2),
        ("text\nhello, world\nfarewell, moon\n", 2),
        ("text\nhello\nfarewell,moon\ngood,night\nold,sun\n", 3),
    ],
)
def test_a_header_that_may_be_data_or_have_data_above_it_must_be_named(content, line):
    said = refused(content)
    assert "add one" in said
    assert remedy_in(said, "--header-line") == f"--header-line {line}"
    assert len(converted(content, f"--header-line {line}")[0]) == content.count("\n") - line


def test_a_model_does_not_make_a_title_of_the_rows_above_its_header():
    model = option_for(model_of(int, name=(str, ...)))
    assert "line 1, above the header" in refused("1,a\nx,name\n2,b\n", model)
    assert "add one" in refused("1,a\n2,b\n", model)
    assert len(converted("x,name\n1,a\n2,b\n", model)[0]) == 2


@pytest.mark.parametrize(
    "content",
    [
        "name,2019,2020\nx,1,2\n",
        "label,0,1\n5,1,2\n",
        "name,2020-01-01\nx,1\n",
        "People\nname,city\nann,Rome\n",
        "People,\n,\nname,city\nann,Rome\n",
        "Account,12345\n\nday,what,amount\n2024-01-02,tea,3\n",
    ],
)
def test_a_header_that_shows_itself_needs_no_option(content):
    records, said = converted(content)
    assert (len(records), said) == (1, "wrote 1 record to out\n")


def test_a_header_line_may_be_anywhere_but_must_hold_something():
    content = "a;b;c\n" * 300 + "\nx|y\n1|2\n"
    for line in (301, 400):
        assert "nothing is there" in refused(content, f"--header-line {line}")
    assert converted(content, "--header-line 302")[0] == [{"x": 1, "y": 2}]


@pytest.mark.parametrize(
    ("text", "encoding"), [("\u0141\u00f3d\u017a", "cp1250"), ("Jos\u00e9", "cp1252")]
)
@pytest.mark.parametrize(("name", "form"), [("t.csv", "x\n{}\n"), ("t.jsonl", '{{"x": "{}"}}')])
def test_a_legacy_encoding_must_be_named(text, encoding, name, form):
    content = form.format(text).encode(encoding)
    assert "--encoding" in refused(content, name=name)
    assert converted(content, f"--encoding {encoding}", name)[0] == [{"x": text}]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("content", "settled"),
    [
        ('x,y\n"1,250",0\n"9,10",0\n', None),
        ('x,y\n"1,250",0\n0.5,0\n', None),
        ('x,y\n1.250,0\n"0,5",0\n', None),
        ('x,y\n1.250,"0,5"\n', None),
        ('x,y\n"1,250",0\n', None),
        ("x;y\n1.250;0\n", None),
        ("x;y\n1.250;0,5\n", None),
        ("x;y\n1,250;0.5\n", None),
        ("x\ty\n1.250\t0,5\n", None),
        ("x;y\n1,250;0\n0,5;0\n0.5;0\n", None),
        ("x;y\n1,250;0\n0,5;0\n", 1.25),
        ("x;y\n1.250;0\n0,5;0\n", 1250),
        ("x\ty\n1,250\t0\n0.5\t0\n", 1250),
        ("x,y\n1.250,0\n", 1.25),
        ("x,y\n1.250,0\n0.5,0\n", 1.25),
        ("x|y\n1.250|0.5\n", 1.25),
    ],
)
def test_a_number_that_reads_both_ways_is_settled_by_rule_or_by_option(content, settled, declared):
    model = option_for(model_of(float, y=(float, ...))) * declared
    if settled is not None:
        assert converted(content, model)[0][0]["x"] == settled
        return
    said = refused(content, model)
    assert "line 2, column 'x'" in said
    mark = "point" if "1.250" in content else "comma"
    assert f"--decimal {mark}" in said
    header, row, *_ = content.replace("0,5", "0").replace("0.5", "0").splitlines()
    assert converted(f"{header}\n{row}", f"{model} --decimal {mark}")[0][0]["x"] == 1.25


def test_a_null_does_not_become_a_default():
    said = refused('{"x": null}', option_for(model_of(int, 5)), "t.jsonl")
    assert "column 'x'" in said and "| None" in said
    optional = model_of(int | None, 5)
    run(f"convert t.jsonl out {option_for(optional)}")
    assert list(tr.Reader("out", optional)) == [optional(x=None)]


@pytest.mark.parametrize(
    ("mended", "texts"),
    [('"1"\t"x\n2\ty"\n', ["x\n2\ty"]), ('1\t"""x"\n2\ty"\n', ['"x', 'y"'])],
)
def test_a_quote_that_may_swallow_rows_of_a_tsv_file_must_be_spelled_out(mended, texts):
    assert "line 2: a quote may start" in refused('a\tb\n1\t"x\n2\ty"\n', name="t.tsv")
    assert [row["b"] for row in converted(f"a\tb\n{mended}", name="t.tsv")[0]] == texts


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_csv_refuses_empty_text_that_would_come_back_as_none(name):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    write("data", [{"x": ""}, {}])
    assert os.path.splitext(name)[1] in run("convert data t.csv", status=1).err
    assert files() == ["data"]
    run(f"convert data {name}")
    run(f"convert {name} back")
    assert run("cat back").objects == [{"x": ""}, {"x": None}]


def test_a_record_that_csv_cannot_hold_is_named_and_can_be_rejected():
    write("data", [{"x": "a"}, {}, {"x": ""}])
    assert "data, record 2 (byte" in run("convert data t.csv", status=1).err
    assert "wrote 2 records" in run("convert data t.csv --rejects bad").err
    assert run("cat bad").objects == [{"x": ""}]


def test_an_object_of_too_many_keys_is_json_even_in_the_last_row():
    members = ", ".join(f'"k{n}": 1' for n in range(201))
    records, said = converted(f'{{"x": {{"k0": 1}}}}\n{{"x": {{{members}}}}}', name="t.jsonl")
    assert "too many keys" in said and list(records[0]) == ["x"]


def test_too_many_columns_are_refused_before_any_row_is_read():
    save(",".join(f"c{n}" for n in range(20_001)) + '\n"a quote that is never closed')
    assert "over 20,000 columns" in run("convert t.csv out", status=1).err


@pytest.mark.parametrize(
    "units",
    ["site,speed,mass\n,m/s,kg\n", "site,speed,mass\nname,[1/s],-\n", "site;speed;mass\n;%;°C\n"],
)
def test_a_row_of_units_is_refused_with_no_model(units):
    content = units + "a,3,12\nb,4,NA\n".replace(",", units[4])
    said = refused(content)
    assert "line 2" in said
    assert "--skip-invalid" in said
    assert converted(content, "--skip-invalid")[0] == [
        {"site": "a", "speed": 3, "mass": 12},
        {"site": "b", "speed": 4, "mass": None},
    ]
    kept, _ = converted(content, remedy_in(said, "--header-line"))
    assert [record["speed"] for record in kept[1:]] == ["3", "4"]


@pytest.mark.parametrize("first", ["a,n.a.,12", "a,NA,", "a,$5,", "a,nan,", "2024-01-02,slow,"])
def test_a_first_row_with_a_value_or_without_a_word_is_no_row_of_units(first):
    assert len(converted(f"site,speed,mass\n{first}\nb,4,7\n")[0]) == 2


class Login(BaseModel, hide_input_in_errors=True):
    user: str
    pin: int


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("t.csv", "hunter2,77\nbob,78\n", "add one"),
        ("t.csv", "hunter2,x\nbob,y\n", "add one"),
        ("t.csv", "user,hunter2\nbob,y\n", "add one"),
        ("t.csv", "pin,hunter2,hunter2\n1,y,z\n", "rename one"),
        ("t.csv", "hunter2,77\nuser,pin\nbob,78\n", "--header-line 2"),
        ("t.csv", "user,pin\nhunter2,7,8\n", "needs quotes"),
        ("t.jsonl", '{"user": hunter2}\n', "one JSON object"),
        ("t.jsonl", '[{"user": hunter2}]\n', "one JSON array"),
    ],
)
def test_a_refused_header_or_row_is_not_quoted_if_the_model_hides_its_input(name, content, remedy):
    said = refused(content, option_for(Login), name)
    assert remedy in said
    assert "hunter2" not in said + run(f"verify {name} {option_for(Login)} --json", status=1).out


def test_a_compressed_table_of_0_bytes_is_no_empty_table():
    Path("a.jsonl").write_text('{"x": 1}\n')
    Path("b.jsonl.gz").touch()
    assert "0 bytes" in run("convert a.jsonl b.jsonl.gz out", status=1).err


def test_a_folder_of_tables_does_not_lose_one_whose_name_starts_with_an_underscore():
    os.mkdir("d")
    for name in ("a.csv", "_b.csv"):
        Path("d", name).write_text("x\n1\n")
    wider, narrower = re.findall(r"give ('.*?')", run("convert d out", status=2).err)
    assert "2 records" in run(f"convert {wider} both").err
    assert "1 record" in run(f"convert {narrower} one").err
