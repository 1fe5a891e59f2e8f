import datetime
import enum
import itertools
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

import typedrecord as tr
from tests.generated import models
from tests.images import SAMPLES
from tests.tfds import generated
from tests.tfds.folders import INTEGER, group, numbered, single
from tests.tfds.oracle import assert_same, by_key, examples
from typedrecord import testing, tfds

Kind = enum.IntEnum("Kind", ["cat", "sea lion"], start=0)


class Step(BaseModel):
    time: tr.Float64 = Field(description="Seconds since the start.")
    is_last: bool


class Episode(BaseModel):
    kind: Kind
    note: str
    steps: list[Step]


class Row(BaseModel):
    n: int


def episode(n):
    steps = [Step(time=1e300 + i, is_last=i == n - 1) for i in range(n)]
    return Episode(kind=Kind(n % 2), note=str(n), steps=steps)


def write(folder, split, model, records, **options):
    with tfds.SplitWriter(folder, split, model, **{"fsync": False} | options) as writer:
        writer.write_many(records)


def read(folder, split, model):
    return list(tr.Reader(tfds.split(folder, split), model))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.slow
def test_tfds_loads_the_splits_with_their_labels_descriptions_and_exact_floats(real_tfds, tmp_path):
    folder, episodes = tmp_path / "mine" / "small" / "2.1.0", list(map(episode, range(5)))
    write(folder, "train", Episode, episodes, name="mine", max_records=2)
    write(folder, "val", Episode, episodes[3:])
    builder = real_tfds.builder_from_directory(folder)
    info = builder.info
    assert info.full_name == "mine/small/2.1.0"
    assert {name: s.shard_lengths for name, s in info.splits.items()} == {
        "train": [2, 2, 1],
        "val": [2],
    }
    assert info.features["kind"].names == ["cat", "sea lion"]
    assert isinstance(info.features["steps"], real_tfds.features.Dataset)
    assert info.features["steps"].feature["time"].doc.desc == "Seconds since the start."
    assert assert_same(
        by_key(episodes[1:] + episodes[3:]), examples(real_tfds, builder, "train[1:]+val")
    )
    payloads = tr.Reader(tfds.split(folder, "train"), bytes)
    assert info.splits["train"].num_bytes == sum(map(len, payloads))


@pytest.mark.slow
def test_tfds_gets_the_empty_lists_that_other_writers_leave_out(real_tfds, tmp_path):
    item = create_model("Item", n=(int, ...), tags=(list[str], []), rows=(list[Row], []))
    model = create_model("Page", items=(list[item], ...))
    page = model(items=[item(n=1), item(n=2)])
    with tfds.SplitWriter(tmp_path, "train", model, name="mine") as writer:
        writer.write(page)
        writer.write_batch({"items.n": [[1, 2]]})
    found = examples(real_tfds, real_tfds.builder_from_directory(tmp_path), "train")
    assert assert_same(by_key([page, page]), found)
    assert read(tmp_path, "train", model) == [page, page]


@pytest.mark.slow
def test_a_model_is_refused_with_a_remedy_or_tfds_reads_equal_values(real_tfds, tmp_path):
    outcomes, numbers = Counter(), itertools.count()

    @settings(max_examples=generated.EXAMPLES)
    @given(st.data(), st.one_of(generated.models(), models()))
    def check(data, model):
        records = data.draw(st.lists(testing.records(model), min_size=2, max_size=3))
        folder = tmp_path / f"case{next(numbers)}" / "1.0.0"
        try:
            write(folder, "train", model, records)
        except tr.SchemaError as error:
            heading, *problems = str(error).splitlines()
            assert "TensorFlow Datasets" in heading
            assert problems and all(problem.count(": ") >= 2 for problem in problems)
            assert not folder.exists()
            outcomes["refused"] += 1
            return
        expected = examples(real_tfds, real_tfds.builder_from_directory(folder), "train")
        for schema in (tr.schema_of(model), tfds.schema(folder)):  # Both give a Via's wire type.
            assert_same(by_key(read(folder, "train", schema)), expected)
        outcomes["loaded"] += 1

    check()
    assert min(outcomes["refused"], outcomes["loaded"]) >= 10, outcomes


@pytest.mark.slow
def test_an_empty_split_is_warned_of_since_tfds_fails_on_it(real_tfds, tmp_path, caplog):
    write(tmp_path, "train", Row, [Row(n=1)], name="mine")
    assert not caplog.text
    write(tmp_path, "val", Row, [])
    assert "the split 'val' has no records" in caplog.text
    assert read(tmp_path, "val", Row) == []
    for split in ("val", None):
        with pytest.raises(ValueError, match="no data"):
            real_tfds.builder_from_directory(tmp_path).as_dataset(split=split)


def test_one_error_names_each_field_that_tfds_would_misread_and_its_remedy(tmp_path):
    class Unfit(BaseModel):
        note: str | None = None
        when: datetime.date
        grid: Annotated[tr.Array[np.float32], tr.Shape(None, None)]
        mask: Annotated[tr.Array[np.uint8], tr.Shape(4, 4), tr.Image()]
        frames: Annotated[list[int], tr.Steps()]
        pair: tuple[int, str]
        count: int | None

    with pytest.raises(tr.SchemaError) as caught:
        tfds.SplitWriter(tmp_path, "train", Unfit, name="mine")
    remedies = ["drop `| None`", "Via(int", "add Raw()", "Shape(4, 4, 1)", "remove Steps()"]
    remedies += ["NamedTuple", "stand-in"]
    lines = str(caught.value).splitlines()[1:]
    for line, name, remedy in zip(lines, Unfit.model_fields, remedies, strict=True):
        assert line.startswith(f"  Unfit.{name}: ") and remedy in line
    with pytest.raises(tr.SchemaError, match="give a model"):
        tfds.SplitWriter(tmp_path, "train", dict, name="mine")


def test_an_encoded_image_that_tfds_would_fail_on_is_refused(tmp_path):
    model = create_model("Photo", image=(tr.EncodedImage, ...))
    with tfds.SplitWriter(tmp_path, "train", model, name="mine") as writer:
        with pytest.raises(tr.EncodeError, match="would not read back this GIF"):
            writer.write(model(image=SAMPLES["gif P"]))
        with pytest.raises(tr.EncodeError, match="record 1: image"):
            writer.write_batch({"image": [SAMPLES["png L"], SAMPLES["bmp L"]]})
        writer.write_batch({"image": [SAMPLES["jpeg L"]]})
    assert [photo.image for photo in read(tmp_path, "all", model)] == [SAMPLES["jpeg L"]]


@pytest.mark.slow
def test_a_folders_own_schema_copies_it_with_its_features_and_class_names(built, tmp_path):
    source, schema = built.data_dir, tfds.schema(built.data_dir, decode_images=False)
    records = read(source, "train[:5]", schema)
    for record in records:  # TFDS fails on a Text that is None, so a copy refuses one.
        record.maybe.text = record.maybe.text or ""
    write(tmp_path, "few", schema, records, name="copy")
    described = {name: data for name, data in contents(Path(source)).items() if "labels" in name}
    described["features.json"] = Path(source, "features.json").read_bytes()
    assert described.items() <= contents(tmp_path).items()
    assert assert_same(by_key(read(tmp_path, "few", schema)), by_key(records)) > 300


def test_a_copy_refuses_the_text_that_is_none_which_tfds_would_fail_on(tmp_path):
    write(tmp_path / "old", "train", Episode, [episode(1)])
    schema = tfds.schema(tmp_path / "old")
    (record,) = read(tmp_path / "old", "train", schema)
    with pytest.raises(tr.SchemaError, match="give SplitWriter that schema"):
        tfds.SplitWriter(tmp_path / "new", "train", schema.to_model())
    with tfds.SplitWriter(tmp_path / "new", "train", schema) as writer:
        with pytest.raises(tr.EncodeError, match=r"note\s+TFDS fails on a Text that is None"):
            writer.write(record.model_copy(update={"note": None}))
        writer.write(record.model_copy(update={"note": ""}))
    assert [copy.note for copy in read(tmp_path / "new", "train", Episode)] == [""]


def test_a_split_is_added_to_a_folder_that_tfds_wrote_and_the_rest_is_kept(tmp_path):
    before = contents(numbered(tmp_path, citation="Someone"))
    write(tmp_path, "extra", Row, [Row(n=7)])
    info = json.loads(before.pop("dataset_info.json"))
    after = json.loads((tmp_path / "dataset_info.json").read_text())
    assert after | {"splits": after["splits"][:2]} == info
    assert before.items() < contents(tmp_path).items()
    assert [row.n for row in read(tmp_path, "test+extra", Row)] == [100, 101, 7]


def test_writing_a_split_again_replaces_its_shards(tmp_path):
    write(numbered(tmp_path), "train", Row, [Row(n=7)])
    assert [row.n for row in read(tmp_path, "all", Row)] == [7, 100, 101]
    assert [path.name for path in tmp_path.glob("toy-train*")] == [
        "toy-train.tfrecord-00000-of-00001"
    ]


def test_the_only_split_can_change_its_model(tmp_path):
    write(tmp_path, "train", Episode, [episode(1)], name="mine")
    write(tmp_path, "train", Row, [Row(n=1)])
    assert [column.path for column in tfds.schema(tmp_path).columns] == ["n"]
    assert not list(tmp_path.glob("*.labels.txt"))


def test_splits_must_share_their_features_even_if_they_are_written_at_once(tmp_path):
    late = tfds.SplitWriter(tmp_path, "val", Row, name="mine")
    write(tmp_path, "train", Episode, [episode(1)], name="mine")
    with pytest.raises(tr.SchemaError, match="differs from it at 'kind', 'n'"):
        late.close()
    swapped = enum.IntEnum("Kind", ["sea lion", "cat"], start=0)
    with pytest.raises(tr.SchemaError, match="other class names"):
        tfds.SplitWriter(tmp_path, "val", create_model("E", kind=(swapped, ...), __base__=Episode))
    assert read(tmp_path, "all", Episode) == [episode(1)]


@pytest.mark.parametrize(
    ("first", "second"),
    [(int, list[int]), (list[Row], Row), (list[list[str]], list[list[list[str]]])],
)
def test_splits_must_have_their_lists_in_the_same_places(tmp_path, first, second):
    write(tmp_path, "train", create_model("M", x=(first, ...)), [], name="mine")
    with pytest.raises(tr.SchemaError, match="differs from it at 'x"):
        tfds.SplitWriter(tmp_path, "val", create_model("M", x=(second, ...)))


def test_a_split_cannot_lack_a_feature_that_has_no_type_of_ours(tmp_path):
    custom = {"pythonClassName": "theirs.Custom", "jsonFeature": {"json": "{}"}}
    single(tmp_path, group(n=INTEGER, own=custom), {"n": 1, "own": 2})
    with pytest.raises(tr.SchemaError, match="differs from it at 'own'"):
        tfds.SplitWriter(tmp_path, "val", Row)


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_record_keeps_to_the_dtypes_and_lengths_that_the_folder_declares(tmp_path, is_copy):
    byte = Annotated[tr.Array[np.uint8], tr.Shape()]
    narrow = create_model("M", n=(byte, ...), pair=(tuple[str, str], ...))
    write(tmp_path, "train", narrow, [narrow(n=1, pair=("a", "b"))], name="mine")
    wide = create_model("M", n=(int, ...), pair=(list[str], ...))
    schema = tfds.schema(tmp_path) if is_copy else wide
    with tfds.SplitWriter(tmp_path / ("copy" * is_copy), "val", schema, name="mine") as writer:
        with pytest.raises(tr.EncodeError, match=r"n\s+the folder declares uint8"):
            writer.write_batch({"n": [300], "pair": [["a", "b"]]})
        with pytest.raises(tr.EncodeError, match=r"pair\s+the folder declares 2 items, not 1"):
            writer.write_batch({"n": [255], "pair": [["a"]]})
        writer.write_batch({"n": [255], "pair": [["a", "b"]]})


@pytest.mark.parametrize(
    ("split", "name", "cause"),
    [
        ("all", "toy", "cannot call a split"),
        ("../a", "toy", "cannot call a split"),
        ("train", "my-data", "cannot call a dataset"),
        ("train", "other", "holds the dataset 'toy'"),
    ],
)
def test_a_name_that_tfds_would_refuse_is_refused(tmp_path, split, name, cause):
    with pytest.raises(ValueError, match=cause):
        tfds.SplitWriter(numbered(tmp_path), split, Row, name=name)


def test_an_exception_leaves_the_folder_as_it_was(tmp_path):
    write(tmp_path, "train", Row, [Row(n=1)], name="mine")
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError):
        write(tmp_path, "train", Row, (Row(n=6 // n) for n in (3, 2, 1, 0)), max_records=1)
    assert contents(tmp_path) == before


def test_a_stop_at_any_rename_leaves_the_old_split_or_the_new_with_its_metadata(
    tmp_path, monkeypatch
):
    replace, states = os.replace, []

    def observe(source, target):
        """Notes what a reader would find if the writer were killed here."""
        train = tfds.split(tmp_path, "train")
        states.append((by_key(list(tr.Reader(train, tr.infer(train)))), tfds.labels(tmp_path)))
        replace(source, target)

    write(tmp_path, "train", Row, [Row(n=1), Row(n=2)], name="mine", max_records=1)
    monkeypatch.setattr(os, "replace", observe)
    write(tmp_path, "train", Episode, map(episode, range(3)), max_records=2)
    old = [{"n": 1}, {"n": 2}], {}
    new = by_key(list(map(episode, range(3)))), {"kind": ["cat", "sea lion"]}
    assert states == [old] * states.count(old) + [new] * states.count(new)
    assert states.count(old) >= 1 and states.count(new) >= 5


def test_a_folder_can_be_a_url(tmp_path):
    pytest.importorskip("fsspec")
    url = f"memory://{tmp_path.name}/mine/1.0.0"
    for split, n in [("train", 1), ("val", 2)]:
        write(url, split, Episode, [episode(n)])
    assert read(url, "all", Episode) == [episode(1), episode(2)]


@pytest.mark.slow
def test_the_robot_episodes_example_runs_without_tensorflow(tmp_path):
    pytest.importorskip("torch")
    for package in ("tensorflow", "tensorflow_datasets"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('not installed')")
    program = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    example = Path(__file__).parents[2] / "examples" / "robot_episodes.py"
    output = subprocess.check_output(
        [sys.executable, "-c", program, example], cwd=tmp_path, text=True
    )
    assert "16 episodes of the tasks ['reach_left', 'reach_right']" in output
    assert "(32, 32, 32, 3) torch.uint8 (32, 2)" in output
    assert output.endswith("104 steps\n")


class Fix(BaseModel, extra="allow"):
    at: tuple[float, float]
    speed: float


class Trip(BaseModel, extra="allow"):
    start: tuple[float, float]
    fixes: list[Fix]


TRIP = Trip(start=(52.520008, 13.4), fixes=[Fix(at=(0.1, 0.2), speed=0.3, by="gps")], rider=7)


def test_doubles_and_extra_fields_are_whole_through_the_folders_own_schema(tmp_path):
    write(folder := tmp_path / "trips/1.0.0", "train", Trip, [TRIP])
    (found,) = tr.Reader(tfds.split(folder, "train"), tfds.schema(folder))
    assert found.model_dump() == TRIP.model_dump()


def test_tfds_reads_a_double_as_a_float32(real_tfds, tmp_path):
    write(folder := tmp_path / "trips/1.0.0", "train", Trip, [TRIP])
    (example,) = examples(real_tfds, real_tfds.builder_from_directory(folder), "train")
    assert example["start"].tolist() == np.float32(TRIP.start).tolist()
    assert example["fixes"][0]["speed"] == np.float32(0.3)
