"""Our values against those that the real TensorFlow Datasets reads from the same folder."""

import numpy as np
import pytest

import typedrecord as tr
from tests.infer.modules import imported
from tests.tfds import builders
from tests.tfds.oracle import assert_same, by_key, examples
from typedrecord import tfds

pytestmark = pytest.mark.slow


def test_every_feature_has_the_values_that_tfds_reads(real_tfds, built, caplog):
    source = tfds.split(built.data_dir, "all")
    records = list(map(by_key, tr.Reader(source, tr.infer(source))))
    expected = examples(real_tfds, built, "all")
    for record, example in zip(records, expected, strict=True):
        if record["id"] % 3 == 1:
            assert record.pop("maybe") == {"number": None, "text": None, "vector": None}
            assert example.pop("maybe")["number"] == np.iinfo(np.int32).min
    assert assert_same(records, expected) > 2000
    assert not [entry for entry in caplog.records if entry.name == "typedrecord"]


@pytest.mark.parametrize(
    "expression",
    [
        *("train", "hold-out", "all", "train[5:17]", "train[-3:]", "train[:-20]", "train[1_0:]"),
        *("train[:10%]", "train[50%:]", "train[3:60%]", "train[-25%:]", "train[12.5%:87.5%]"),
        *("train[:2shard]", "train[1shard]", "train[1:3shard]", "train[-1shard:]"),
        *("hold-out[:50%] + train[20:]", "train[:3]+train[:3]"),
    ],
)
def test_a_split_expression_picks_the_records_that_tfds_picks(real_tfds, built, expression):
    only_ids = real_tfds.decode.PartialDecoding({"id": True})
    config = real_tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    dataset = built.as_dataset(expression, read_config=config, decoders=only_ids)
    expected = [int(example["id"]) for example in dataset]
    source = tfds.split(built.data_dir, expression)
    assert len(source) == len(expected)
    for records in (tr.Reader(source, dict), tr.Dataset(source, dict)):
        assert [record["id"][0] for record in records] == expected


@pytest.mark.parametrize("expression", ["train", "val[:20%]+train[-2:]"])
def test_a_public_rlds_folder_has_the_values_that_tfds_reads(real_tfds, bridge, expression):
    records = tr.Reader(tfds.split(bridge, expression), tfds.schema(bridge))
    expected = examples(real_tfds, real_tfds.builder_from_directory(bridge), expression)
    assert assert_same(list(map(by_key, records)), expected) > 500


def test_class_names_are_those_of_tfds_by_field_path(built):
    paths = ["a_b.label", "class_", "images.mask", "objects.label", "objects.parts.label"]
    assert tfds.labels(built.data_dir) == dict.fromkeys(paths, builders.COLOURS)
    assert set(paths) < {column.path for column in tfds.schema(built.data_dir).columns}


@pytest.mark.parametrize("decode_images", [True, False])
def test_the_schema_is_an_ordinary_one(built, decode_images):
    schema = tfds.schema(built.data_dir, decode_images=decode_images)
    assert tr.Schema.from_json(schema.to_json()) == schema
    model = imported(schema.to_source()).Record
    assert tr.schema_of(model).columns[0].path == schema.columns[0].path
    reader = tr.Reader(tfds.split(built.data_dir, "train"), model)
    records, (batch,) = list(reader), reader.batches(100)
    assert batch["id"].tolist() == [record.id for record in records]
    assert len(batch["steps.observation.image"]) == len(records)
    assert isinstance(records[0].images.found, np.ndarray if decode_images else tr.EncodedImage)


def test_what_tfds_cannot_restore_is_given_as_wire_values(real_tfds, tmp_path, caplog):
    f = real_tfds.features

    class Pose(f.FeaturesDict):
        def __init__(self):
            super().__init__({"angle": np.float32, "name": f.Text()})

        def to_json_content(self):
            return {}

    flat = f.Sequence({"n": np.int32, "flat": f.Tensor(shape=(None,), dtype=np.int32)})
    example = {"pose": {"angle": 0.5, "name": "up"}, "items": [{"n": 7, "flat": [1, 2]}] * 2}
    features = f.FeaturesDict({"pose": Pose(), "items": flat})
    folder = builders.prepare(real_tfds, tmp_path, "odd", features, {"train": [example]}).data_dir
    (record,) = tr.Reader(tfds.split(folder, "train"), tfds.schema(folder))
    assert (record.pose.angle.tolist(), record.pose.name) == ([0.5], [b"up"])
    assert ([item.n for item in record.items], record.items_flat.tolist()) == ([7, 7], [1, 2, 1, 2])
    flat_warning, pose_warning = (e.message for e in caplog.records if e.name == "typedrecord")
    assert "'items/flat' is given as its wire values" in flat_warning
    assert "Pose knows how it is stored" in pose_warning
