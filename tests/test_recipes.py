"""The recipes in the manual, on files that the real tools wrote."""

import importlib.util
import logging
import os
import re
import subprocess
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


@pytest.fixture
def example(tmp_path):
    """Runs a program that the page links to, with no look-up on any hub, and gives its output."""
    settings = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(tmp_path)}
    settings |= {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}

    def run(name, *packages):
        if missing := [package for package in packages if not importlib.util.find_spec(package)]:
            pytest.skip(f"needs {missing}")
        command = [sys.executable, PAGE.parents[1] / "examples" / f"{name}.py"]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)

    return run


@pytest.mark.slow
def test_the_loop_and_duckdb_split_alike_and_no_author_is_in_two_splits(example, tmp_path):
    assert example("split_by_hash", "duckdb", "pyarrow").count("the same both ways: True") == 3
    names = ("train", "validation", "test")
    splits = [list(tr.Reader(tmp_path / f"loop/{name}.tfrecord", dict)) for name in names]
    assert [*map(len, splits)] == [709, 81, 110]
    assert len({row["text"][0] for rows in splits for row in rows}) == 900
    authors = [{row["author"][0] for row in rows} for rows in splits]
    assert sum(map(len, authors)) == len(set.union(*authors))


@pytest.mark.slow
def test_jax_compiles_once_for_packed_rows_and_learns(example):
    printed = example("train_jax", "grain", "jax")
    assert printed == "compiling for (8, 32)\nthe loss fell from 2.8 to 0.0\n"


@pytest.mark.slow
def test_sources_are_mixed_by_weight_and_resumed(example):
    printed = example("mix_sources", "grain")
    assert printed == "Counter({'web': 300, 'books': 100})\nresumed where it stopped: True\n"


@pytest.mark.slow
def test_transformers_trainer_does_better_than_chance(example):
    printed = example("train_transformers", "accelerate", "transformers")
    assert float(printed.partition("mean loss:")[2]) < 0.5  # Chance gives 0.69.


@pytest.mark.slow
def test_a_filtered_hugging_face_table_comes_back_the_same(example):
    assert example("hugging_face_table", "datasets") == "2 rows came back the same: True\n"
