import enum
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.cli.running import run, write
from tests.images import SAMPLES
from tests.infer.modules import imported
from tests.tfds.folders import numbered
from typedrecord import tfds

Kind = enum.IntEnum("Kind", ["cat", "sea lion\x1b[2J"], start=0)


class Thing(BaseModel):
    kind: Kind


class Photo(BaseModel):
    image: tr.EncodedImage
    is_sharp: bool
    kind: Kind
    things: list[Thing]


@pytest.fixture(autouse=True)
def pets(in_an_empty_folder):
    for split, count in [("train", 5), ("test", 2)]:
        with tfds.SplitWriter("pets/1.0.0", split, Photo, max_records=3, fsync=False) as writer:
            for n in range(count):
                things = [Thing(kind=0)] * n
                writer.write(
                    Photo(image=SAMPLES["png L"], is_sharp=True, kind=n % 2, things=things)
                )


def words(text):
    return [line.split() for line in text.splitlines()]


def test_info_shows_a_folders_splits_counts_and_fields_without_its_shards():
    for shard in Path("pets/1.0.0").glob("pets-*"):
        shard.unlink()
    outcome = run("info pets/1.0.0")
    for line in [["dataset", "pets", "1.0.0"], ["train", "5", "2"], ["is_sharp", "bool"]]:
        assert line in words(outcome.out)
    assert "cat, sea lion\\x1b[2J" in outcome.out
    assert not outcome.err
    (report,) = run("info pets/1.0.0 --json").objects
    assert (report["records"], report["splits"][1]) == (
        7,
        {"name": "test", "records": 2, "shards": 1},
    )


def test_info_names_another_file_format():
    numbered(Path("toy"), fileFormat="array_record")
    assert "stored as ArrayRecord" in run("info toy").out
    assert "stored as ArrayRecord" in run("head toy", status=1).err


@pytest.mark.parametrize("options", ["-n 3", "--split 'train[1:3]'"])
def test_head_shows_class_names(options):
    out = run(f"head pets/1.0.0 {options}").out
    assert "1 (sea lion\\x1b[2J)" in out
    assert ["things.kind", "[0", "(cat),", "0", "(cat)]"] in words(out)
    assert "<png of shape (12, 17, 1)>" in out


def test_every_command_that_reads_records_takes_a_split():
    source = "pets/1.0.0 --split 'train[2:4]'"
    assert run(f"count {source}").out == "2\n"
    assert run(f"info {source} --json").objects[0]["records"] == 2
    assert [each["record"] for each in run(f"info {source} --records --json").objects] == [2, 0]
    assert [(row["is_sharp"], len(row["things"])) for row in run(f"cat {source}").objects] == [
        (True, 2),
        (True, 3),
    ]
    assert "2 good records" in run(f"verify {source}").out
    assert tr.schema_of(imported(run(f"infer {source}").out).Record) == tfds.schema("pets/1.0.0")
    run(f"index {source}")
    for command in ("repair", "convert"):
        run(f"{command} {source} {command}.tfrecord")
        assert [len(photo.things) for photo in tr.Reader(f"{command}.tfrecord", Photo)] == [2, 3]
    run(f"convert {source} rows.jsonl")
    assert json.loads(Path("rows.jsonl").read_text().splitlines()[0])["is_sharp"] is True


def test_verify_holds_a_split_to_its_features():
    write(numbered(Path("toy")) / "toy-test.tfrecord-00000-of-00001", [{"n": 1}, {"n": "two"}])
    assert "1 good record, 1 fault" in run("verify toy --split test", status=1).out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("count pets/1.0.0 --split val", "there is no split 'val'"),
        ("count - --split train", "not with standard input"),
        (
            "convert pets/1.0.0 --split 'test[:1]' pets/1.0.0/pets-test.tfrecord-00000-of-00001",
            "would replace the input",
        ),
    ],
)
def test_a_wrong_use_of_split_is_bad_usage(command, cause):
    assert cause in run(command, status=2).err


def test_without_decode_info_and_a_comment_say_what_would_be_recognised():
    write("a", [{"coding: utf-7\nraise SystemExit": SAMPLES["jpeg RGB"]}] * 2)
    source = run("infer a").out
    assert source.startswith(tr.infer("a").to_source())
    assert source.endswith("#   'coding: utf-7\\nraise SystemExit': JPEG images\n")
    assert tr.schema_of(imported(source).Record) == tr.infer("a")
    assert "JPEG images" in run("info a").out
    assert run("infer a --decode").out == tr.infer("a", decode=True).to_source()


def test_info_does_not_suggest_decode_where_infer_would_give_the_declared_schema():
    assert "--decode" not in run("info pets/1.0.0 --split train").out


def test_verify_holds_every_split_to_the_metadata():
    for file in Path("pets/1.0.0").glob("*pets-test*"):
        file.unlink()
    found = run("verify pets/1.0.0", status=1)
    assert "the shard is missing" in found.out and not found.err
