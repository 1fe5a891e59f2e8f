import json
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.cli.running import option_for, run, write


class Old(BaseModel):
    age: int


class Wider(Old):
    email: str | None = None


class Tighter(BaseModel):
    age: int = Field(ge=0)


class Loose(Old):
    tag: int | str = 0


PROBLEM = "age (feature 'age'): the constraint ge=0 is tighter than before"


def write_set(pattern, model=Old):
    with tr.ShardedWriter(pattern, model, max_records=1, fsync=False) as writer:
        writer.write_many([model(age=1), model(age=2)])


@pytest.fixture
def history():
    text = run(f"schema {option_for(Old)}").out
    Path("v1.json").write_text(text)
    Path("powershell.json").write_text(text, encoding="utf-16")
    write_set("set/part")
    return text.encode()


def test_schema_prints_the_json_of_the_model(history):
    assert history.decode() == tr.schema_of(Old).to_json() + "\n"


@pytest.mark.parametrize(
    "old", ["v1.json", "powershell.json", "'v*.json'", "-", "set", "'set/part-*'", "set/_*.json"]
)
def test_check_exits_with_1_only_if_the_model_cannot_read_what_was_written(history, old):
    assert run(f"check {option_for(Wider)} {old}", stdin=history).out.endswith(": compatible\n")
    out = run(f"check {option_for(Tighter)} {old}", stdin=history, status=1).out
    assert out.endswith(f": 1 problem\n  {PROBLEM}\n")


def test_check_says_that_it_cannot_compare_a_field_in_json_and_passes(history):
    write_set("loose/part", Loose)
    out = run(f"check {option_for(Loose)} v1.json loose").out
    assert out.startswith("v1.json: compatible\nloose: compatible\n  note: tag is stored as JSON")
    (report,) = run(f"check {option_for(Loose)} loose --json").objects
    assert report["checked"] == [
        {"old": "loose", "problems": [], "not_compared": ["tag"], "maybe_renamed": []}
    ]


def test_each_set_in_a_folder_is_checked():
    write_set("sets/a", Tighter)
    write_set("sets/b")
    (report,) = run(f"check {option_for(Tighter)} sets --json", status=1).objects
    assert report == {
        "compatible": False,
        "checked": [
            {
                "old": "sets/a-00000-of-00002",
                "problems": [],
                "not_compared": [],
                "maybe_renamed": [],
            },
            {
                "old": "sets/b-00000-of-00002",
                "problems": [PROBLEM],
                "not_compared": [],
                "maybe_renamed": [],
            },
        ],
    }


def test_two_versions_of_a_model_do_not_share_the_modules_that_they_import():
    for folder, annotation in (("old", "int"), ("new", "str")):
        Path(folder).mkdir()
        Path(folder, "gate_types.py").write_text(f"Id = {annotation}")
        Path(folder, "models.py").write_text(
            "from pydantic import BaseModel\nfrom gate_types import Id\nprint('loading')\n"
            "class Row(BaseModel):\n    id: Id\n"
        )
    outcome = run("check --model new/models.py:Row old/models.py:Row --json", status=1)
    assert "id (feature 'id')" in json.loads(outcome.out)["checked"][0]["problems"][0]


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        ("absent.json", "No such file"),
        ("'absent/*.json'", "matches"),
        ("cut.json", "not JSON"),
        ("other.json", "not a schema"),
        ("lone", "no manifest says which model wrote lone"),
        ("absent.py:Old", "there is no file 'absent.py'"),
        ("-", "not JSON"),
    ],
)
def test_check_exits_with_2_if_it_could_not_run(history, old, cause):
    Path("cut.json").write_bytes(history[:50])
    Path("other.json").write_text("{}")
    write("lone", [Old(age=1)], Old)
    assert cause in run(f"check {option_for(Tighter)} v1.json {old}", status=2).err


@pytest.mark.parametrize("schema", [tr.codec_for(Old), tr.schema_of(Old)])
def test_a_codec_or_a_schema_serves_as_the_model(history, schema):
    option = option_for(schema)
    assert run(f"schema {option}").out.encode() == history
    assert run(f"cat set {option}").objects == [{"age": 1}, {"age": 2}]
    assert "age  1" in run(f"head set {option}").out
    run(f"convert set t.csv {option}")
    assert run(f"convert t.csv back {option} --json").objects[0]["records"] == 2


def test_a_codec_without_fields_checks_and_shows_records_but_makes_no_table():
    option = option_for(tr.Codec(pack=bytes, unpack=json.loads))
    write("data", [b'{"a": [1]}', b"{"], bytes)
    assert "1 good record, 1 fault" in run(f"verify data {option}", status=1).out
    assert "a  [1]" in run(f"head -n 1 data {option}").out
    for command in ("cat data", "convert data t.csv", "schema"):
        assert "needs a" in run(f"{command} {option}", status=2).err
