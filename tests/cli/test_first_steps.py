"""What someone tries first with a help desk's export and a folder of logs."""

import json
from pathlib import Path

import pytest
from pydantic import AwareDatetime, BaseModel, Field

import typedrecord as tr
from tests.cli.running import option_for, run


class Ticket(BaseModel):
    id: int
    labels: list[str] = []


def write_logs(*texts):
    Path("logs").mkdir()
    for number, text in enumerate(texts):
        Path(f"logs/{number}.json").write_bytes(text.encode())


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("start", ["", "\ufeff", "\n"])
def test_a_file_of_one_indented_object_is_one_record(start, line_end):
    logs = [{"id": 0, "labels": ["a\nb"]}, {"id": 1, "labels": ["c"]}]
    write_logs(start + json.dumps(logs[0], indent=2).replace("\n", line_end), json.dumps(logs[1]))
    run("convert logs/*.json out.tfrecord")
    assert [ticket.model_dump() for ticket in tr.Reader("out.tfrecord", Ticket)] == logs


def test_an_indented_object_is_refused_once_and_kept_on_one_line():
    write_logs('{\n "id": 0\n}\n', '{\n "id": "x"\n}\n', '{\n "id": 2,\n "lab')
    done = run(f"convert logs/*.json out.tfrecord {option_for(Ticket)} --rejects bad.jsonl")
    assert "wrote 1 record to out.tfrecord, and skipped 2" in done.err
    assert "at line 3, character 2" in done.err
    assert Path("bad.jsonl").read_text() == '{ "id": "x" }\n{ "id": 2, "lab\n'


def test_json_lines_whose_first_is_cut_are_still_lines():
    Path("a.jsonl").write_text('{\n{"id": 1}\n')
    run(f"convert a.jsonl out.tfrecord {option_for(Ticket)} --skip-invalid")
    assert list(tr.Reader("out.tfrecord", Ticket)) == [Ticket(id=1)]


def test_a_folder_of_json_files_names_the_glob_that_reads_them():
    write_logs('{"id": 0}')
    assert "JSON files need *.json" in run("infer logs", status=2).err


def test_labels_joined_by_a_separator_are_refused_with_a_remedy():
    Path("a.csv").write_text("id,labels\n1,billing;refund\n")
    err = run(f"convert a.csv out.tfrecord {option_for(Ticket)}", status=1).err
    assert "found 'billing;refund': declare the field as str" in err


def test_a_time_with_no_zone_names_the_option_that_gives_one():
    class Event(BaseModel):
        at: AwareDatetime

    Path("a.csv").write_text("at\n2024-03-05 09:30\n")
    command = f"convert a.csv out.tfrecord {option_for(Event)}"
    assert "--timezone gives a zone" in run(command, status=1).err
    run(f"{command} --timezone UTC")


def test_a_report_on_a_table_says_to_convert_it():
    pytest.importorskip("typedrecord.report")
    Path("a.csv").write_text("id\n1\n")
    assert "typedrecord convert" in run("report a.csv a.html", status=2).err
    assert not Path("a.html").exists()


def test_converting_a_set_onto_its_name_names_the_option_that_it_lacks():
    with tr.ShardedWriter("set/a.tfrecord", Ticket, max_records=1, fsync=False) as writer:
        writer.write_many([Ticket(id=0), Ticket(id=1)])
    command = "convert set/a.tfrecord set/a.tfrecord"
    assert "--max-records" in run(command, status=2).err
    run(f"{command} --max-records 2")


def test_check_notes_a_rename_that_would_leave_old_values_unread():
    class Renamed(BaseModel):
        id: int
        tags: list[str] = []

    class Aliased(BaseModel):
        id: int
        tags: list[str] = Field([], validation_alias="labels")

    class Dropped(BaseModel):
        id: int

    def upgrade(old: Ticket) -> Renamed:
        return Renamed(id=old.id, tags=old.labels)

    Path("v1.json").write_text(tr.schema_of(Ticket).to_json())
    assert "note: labels is no longer read" in run(f"check {option_for(Renamed)} v1.json").out
    for model in (Aliased, Dropped, tr.codec_for(Renamed, upgrades=[upgrade])):
        assert run(f"check {option_for(model)} v1.json").out == "v1.json: compatible\n"


def test_a_joiner_near_the_start_does_not_make_text_pass_for_records():
    label = "\U0001f469\u200d\U0001f4bb"
    write_logs(json.dumps({"id": 0, "labels": [label]}, ensure_ascii=False))
    run("convert logs/0.json out.tfrecord")
    assert list(tr.Reader("out.tfrecord", Ticket)) == [Ticket(id=0, labels=[label])]


@pytest.mark.parametrize("above", ["```json", "// Exported today"])
def test_a_json_file_with_a_line_above_it_is_not_taken_for_csv(above):
    write_logs(f'{above}\n{{"id": 0}}\n')
    assert "line 1: not JSON" in run("convert logs/0.json out.tfrecord", status=1).err
