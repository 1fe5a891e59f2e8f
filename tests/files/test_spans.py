"""What an engine with tasks does: find the shards, split each, and read each span apart."""

import os
import pickle

import pytest

import typedrecord as tr
from tests.adapters.samples import Row, write
from typedrecord._files.reader import SpanReader
from typedrecord._storage.local import LocalPath
from typedrecord._storage.locations import FileChangedError


def spans_of(source, reader, span_bytes):
    spans = [span for shard in reader.find(source) for span in reader.split(shard, span_bytes)]
    return pickle.loads(pickle.dumps(spans))


@pytest.mark.parametrize(
    ("suffix", "span_bytes", "count"), [("", 800, 4), ("", 1, 100), (".gz", 1, 1)]
)
def test_only_a_plain_file_is_split(tmp_path, suffix, span_bytes, count):
    path = write(tmp_path / f"rows{suffix}", Row, [Row(id=id) for id in range(100)])
    reader = SpanReader(Row)
    spans = spans_of(path, reader, span_bytes)
    assert len(spans) == count
    runs = [run for span in spans for run in span.scan(reader.options)]
    assert [number for run in runs for number in run.records] == list(range(100))
    batches = [b for span in spans for b in reader.batches(span, 7)]
    assert [id for batch in batches for id in batch["id"].tolist()] == list(range(100))


@pytest.mark.parametrize("is_remote", [False, True])
def test_spans_of_a_replaced_file_give_none_of_its_records(tmp_path, is_remote):
    path = f"memory://{tmp_path.name}/rows" if is_remote else str(tmp_path / "rows")

    def store(payload):
        with tr.Writer(path, bytes) as writer:
            writer.write_many([payload] * 2)

    store(b"old")
    if not is_remote:
        os.utime(path, (1, 1))  # A clock may not tick between two quick writes.
    reader = SpanReader(bytes, on_corrupt=(errors := []).append)
    spans = spans_of(path, reader, 1)
    store(b"new")
    assert [record for span in spans for record in reader.records(span)] == []
    assert list(map(type, errors)) == [FileChangedError] * 2


@pytest.mark.parametrize(
    "work",
    [lambda reader, source: reader.plan(source).count(), lambda r, source: spans_of(source, r, 1)],
    ids=["count", "split"],
)
def test_a_file_that_goes_between_two_looks_is_blamed_on_its_replaced_set(
    tmp_path, monkeypatch, work
):
    def write_set(shards):
        with tr.ShardedWriter(tmp_path / "rows", Row, max_records=2, fsync=False) as writer:
            writer.write_many(Row(id=id) for id in range(2 * shards))

    def replacing(file):
        monkeypatch.undo()
        write_set(3)
        return file.open()

    write_set(2)
    for manifest in tmp_path.glob("*.json"):
        manifest.unlink()  # So that counting must open the files.
    monkeypatch.setattr(LocalPath, "open", replacing)
    with pytest.raises(tr.CorruptRecordError, match="the set was replaced"):
        work(SpanReader(Row), tmp_path)
