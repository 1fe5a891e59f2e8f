from pathlib import Path

import pytest

import typedrecord as tr
from tests.cli.running import files, run, write

ROWS = [{"id": [n], "text": [b"x" * n]} for n in range(10)]
ORDER = [7, 8, 4, 9, 3, 0, 5, 6, 2, 1]  # What `ShardedWriter(shuffle=0)` gives.


def ids_in(source):
    return [record["id"][0] for record in tr.Reader(source, dict)]


@pytest.mark.parametrize("out", ["b", "b.gz", "b --max-records 3", "b-{}.gz --max-bytes 200"])
@pytest.mark.parametrize("source", ["a.gz", "a.csv"])
def test_records_and_tables_are_shuffled_into_a_file_or_a_set(source, out):
    write("a.gz", ROWS)
    Path("a.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(10)))
    assert "wrote 10 records" in run(f"convert {source} out/{out} --shuffle 0").err
    assert ids_in("out") == ORDER


@pytest.mark.filterwarnings("ignore:.*ignoring the index")
@pytest.mark.parametrize("shards", ["", "--max-records 5"])
def test_after_shuffling_in_place_an_old_index_gives_no_wrong_record(shards):
    write("a", ROWS)
    run(f"convert a out/b {shards}")
    run("index out")
    run(f"convert out out/b --shuffle 0 {shards}" if shards else "convert out/b out/b --shuffle 0")
    with tr.Dataset("out", dict) as dataset:
        assert [dataset[n]["id"][0] for n in range(10)] == ORDER


def test_a_table_is_not_written_unshuffled():
    write("a", ROWS)
    assert "only TFRecord output" in run("convert a b.jsonl --shuffle 0", status=2).err
    assert files() == ["a"]
