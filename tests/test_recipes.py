"""The recipes in the manual, on files that the real tools wrote."""

import logging
import re
import sys
import types
import warnings
from pathlib import Path

import pytest
from pydantic import BaseModel

import typedrecord as tr

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"

# Hadoop 3.5.0's SnappyCodec compressed these records. The long one takes a block of two chunks.
HADOOP_FILE = Path(__file__).parent / "data" / "hadoop.tfrecord.snappy"
HADOOP_PAYLOADS = [b"first", bytes(300_000), b"last"]


def blocks(heading, language="python"):
    (section,) = [s for s in PAGE.read_text().split("\n## ") if s.startswith(heading)]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs sections of the page, and returns the names that they define."""
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("recipe")
    monkeypatch.setitem(sys.modules, "recipe", module)

    def run(*headings):
        for heading in ("A dataclass", *headings):
            exec("\n".join(blocks(heading)), vars(module))
        return module

    return run


def test_tensorflow_rankings_own_file_is_read_and_written_again(recipe, corpus):
    rankings = recipe("Examples inside", "ExampleListWithContext").rankings
    records = list(tr.Reader(corpus / "tensorflow-ranking/eval_elwc.tfrecord", rankings))
    assert records and all(query.tokens and results for query, results in records)
    assert len({result.relevance for _, results in records for result in results}) > 1
    assert [rankings.unpack(rankings.pack(record)) for record in records] == records


def test_tensorflow_parses_the_examples_inside_an_example(recipe, tf):
    recipe("Examples inside")
    (payload,) = tr.Reader("searches.tfrecord", bytes)
    (inner,) = tf.train.Example.FromString(payload).features.feature["results"].bytes_list.value
    assert tf.train.Example.FromString(inner).features.feature["relevance"].int64_list.value == [2]


def test_hadoops_snappy_file_is_named_and_then_decompressed(recipe):
    pytest.importorskip("cramjam")
    with pytest.raises(tr.CorruptRecordError, match=r"Snappy.*docs/recipes\.md"):
        list(tr.Reader(HADOOP_FILE, bytes))
    recipe("Snappy").decompress_hadoop_snappy(HADOOP_FILE, "plain")
    assert list(tr.Reader("plain", bytes)) == HADOOP_PAYLOADS


@pytest.mark.parametrize("size", [4, 8, 20, 5000])
def test_a_snappy_file_that_is_cut_inside_a_block_is_an_error(recipe, size):
    cramjam = pytest.importorskip("cramjam")
    decompress = recipe("Snappy").decompress_hadoop_snappy
    Path("cut").write_bytes(HADOOP_FILE.read_bytes()[:size])
    with pytest.raises(cramjam.DecompressionError):
        decompress("cut", "plain")


def test_tensorflows_snappy_file_is_decompressed(recipe, tf):
    pytest.importorskip("cramjam")
    payloads = [b"first", b"last"]
    dataset = tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices(payloads))
    tf.raw_ops.DatasetToTFRecord(input_dataset=dataset, filename="in", compression_type="SNAPPY")
    recipe("Snappy").decompress_tensorflow_snappy("in", "plain")
    assert list(tr.Reader("plain", bytes)) == payloads


class Weight(BaseModel):
    grams: float


def skip_a_record():
    list(tr.Reader("places.tfrecord", Weight, on_invalid="skip"))


def ignore_an_index():
    Path("places.tfrecord.idx").write_text("0 17\n")
    tr.Dataset("places.tfrecord", bytes)


@pytest.mark.parametrize("cause", [skip_a_record, ignore_an_index])
def test_both_kinds_of_warning_can_be_made_fatal(recipe, monkeypatch, cause):
    monkeypatch.setattr(logging.getLogger("typedrecord"), "handlers", [])
    with warnings.catch_warnings():
        recipe("Making warnings fatal")
        with pytest.raises(UserWarning):
            cause()
