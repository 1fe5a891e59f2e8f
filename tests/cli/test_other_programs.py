"""Files that other programs wrote, and files that only look like ours."""

import json
import os
from pathlib import Path

import pytest

import typedrecord as tr
from tests.cli.running import run, write
from typedrecord import features, tfds


def test_cat_prints_a_feature_whose_kind_varies():
    write("a", [{"x": 1, "n": 1}, {"x": 0.1, "n": 2}, {"x": "one", "n": 3}, {"n": 4}])
    assert [row["x"] for row in run("cat a").objects] == [1, 0.1, "one", None]
    assert "more than one kind" in run("convert a b.jsonl", status=1).err


def test_cat_prints_steps_whose_kind_varies():
    steps = [features.pack_int64_list([1, 2]), features.pack_float_list([0.5])]
    record = features.SequenceExample()
    record.feature_lists.feature_list["x"].feature.extend(steps)
    record.context.feature["x"].int64_list.value.append(7)
    write("a", [record], features.SequenceExample)
    assert run("cat a").objects == [{"x": 7, "x[steps]": [[1, 2], [0.5]]}]


@pytest.mark.parametrize("command", ["infer {}", "info {}", "convert {} out"])
@pytest.mark.parametrize("comment", ["", "# proto-message: Schema\r\n"])
def test_a_metadata_schema_is_named(command, comment):
    Path("schema.pbtxt").write_text(comment + 'feature {\n  name: "fare"\n  type: FLOAT\n}\n')
    assert "Metadata's schema.pbtxt" in run(command.format("schema.pbtxt"), status=1).err


def test_a_hugging_face_folder_is_named():
    os.makedirs("saved/train")
    Path("saved/dataset_dict.json").write_text(json.dumps({"splits": ["train"]}))
    Path("saved/train/dataset_info.json").write_text(json.dumps({"features": {"a": {}}}))
    Path("saved/train/data-00000-of-00001.arrow").write_bytes(
        b"\xff\xff\xff\xff\xe8\x00\x00\x00\x10\x00\x00\x00".ljust(99, b"\x00")
    )
    for folder in ("saved", "saved/train"):
        for command in ("info", "infer", "info --split train"):
            assert "Hugging Face" in run(f"{command} {folder}", status=None).err
        with pytest.raises(FileNotFoundError, match="Hugging Face"):
            tfds.schema(folder)
    with pytest.raises(tr.CorruptRecordError, match="Hugging Face"):
        list(tr.Reader("saved/train", dict))
