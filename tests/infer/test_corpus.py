import numpy as np
import pytest

import typedrecord as tr
from tests.infer.modules import imported

KINDS = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}


def as_tensorflow_parses(tf, path, compression, specs=None):
    """The values by (section, key), and the specs, which TensorFlow's own classes work out."""
    name = "" if compression == "none" else compression.upper()
    payloads = list(tf.data.TFRecordDataset(str(path), name).as_numpy_iterator())
    if specs is None:
        specs = ({}, {})
        for message in map(tf.train.SequenceExample.FromString, payloads):
            lists = message.feature_lists.feature_list
            steps = [(key, step) for key in lists for step in lists[key].feature]
            for spec, features in zip(specs, (message.context.feature.items(), steps), strict=True):
                for key, feature in features:
                    if kind := feature.WhichOneof("kind"):
                        spec[key] = tf.io.VarLenFeature(tf.as_dtype(KINDS[kind]))
    parsed = tf.io.parse_sequence_example(payloads, *specs)[:2]
    values = {
        (section, key): [part.numpy() for part in (found.indices, found.values, found.dense_shape)]
        for section, features in enumerate(parsed)
        for key, found in features.items()
    }
    return values, specs


def test_every_example_file_is_rewritten_by_its_inferred_source_with_the_same_values(
    tf, corpus, corpus_manifest, tmp_path
):
    entries = [entry for entry in corpus_manifest if entry["kind"].endswith("example")]
    assert len(entries) >= 15
    for entry in entries:
        path, copy = corpus / entry["path"], tmp_path / "copy"
        model = imported(tr.infer(path).to_source()).Record
        records = list(tr.Reader(path, model))
        assert len(records) == entry["records"]
        with tr.Writer(copy, model, fsync=False) as writer:
            writer.write_many(records)
        before, specs = as_tensorflow_parses(tf, path, entry["compression"])
        after, _ = as_tensorflow_parses(tf, copy, "none", specs)
        assert before
        np.testing.assert_equal(after, before, err_msg=entry["path"])
        has_steps = any(column.section == "steps" for column in tr.schema_of(model).columns)
        assert has_steps == (entry["kind"] == "sequence_example")


def test_other_messages_are_not_taken_for_examples(corpus, corpus_manifest):
    entries = [entry for entry in corpus_manifest if not entry["kind"].endswith("example")]
    assert entries
    for entry in entries:
        with pytest.raises(tr.DecodeError, match="not an Example") as caught:
            tr.infer(corpus / entry["path"])
        assert ("TensorBoard" in str(caught.value)) == (entry["kind"] == "event")


def test_the_key_that_one_taxi_record_lacks_is_optional(corpus):
    schema = tr.infer(sorted(corpus.glob("spotify-spotify-tensorflow/part-*")))
    optional = {column.key: column.optional for column in schema.columns}
    assert (optional["trip_seconds"], optional["fare"]) == (True, False)
