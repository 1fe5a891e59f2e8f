"""Small TFDS folders whose metadata a test spells out, for forms that TFDS no longer writes."""

import json

import typedrecord as tr

CORE = "tensorflow_datasets.core.features"
INTEGER = {"pythonClassName": f"{CORE}.scalar.Scalar", "tensor": {"dtype": "int64", "shape": {}}}


def group(**features):
    return {
        "pythonClassName": f"{CORE}.features_dict.FeaturesDict",
        "featuresDict": {"features": features},
    }


def write_shard(path, records):
    with tr.Writer(path, dict, fsync=False) as writer:
        writer.write_many(records)


def numbered(folder, lengths=(4, 0, 3, 5), **members):
    """The records of "train" count up from 0, and those of "test" are 100 and 101."""
    first = 0
    for index, length in enumerate(lengths):
        name = f"toy-train.tfrecord-{index:05d}-of-{len(lengths):05d}"
        write_shard(folder / name, ({"n": n} for n in range(first, first + length)))
        first += length
    write_shard(folder / "toy-test.tfrecord-00000-of-00001", [{"n": 100}, {"n": 101}])
    splits = [
        {"name": "train", "shardLengths": list(map(str, lengths))},
        {"name": "test", "shardLengths": ["2"]},
    ]
    describe(folder, group(n=INTEGER), **{"splits": splits} | members)
    return folder


def single(folder, features, *records):
    write_shard(folder / "toy-train.tfrecord-00000-of-00001", records)
    describe(folder, features, splits=[{"name": "train", "shardLengths": [len(records)]}])
    return folder


def describe(folder, tree, **members):
    info = {"name": "toy", "version": "1.0.0"} | members
    (folder / "dataset_info.json").write_text(json.dumps(info))
    if tree is not None:
        (folder / "features.json").write_text(json.dumps(tree))
