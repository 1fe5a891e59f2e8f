"""TensorFlow Datasets folders on an object store and on a web server."""

import pytest
from pydantic import BaseModel

import typedrecord as tr
from tests.tfds.folders import numbered
from typedrecord import tfds


class Row(BaseModel):
    n: int


def test_splits_are_written_to_a_bucket_and_sliced_there(moto):
    folder, options = f"{moto.new_bucket()}/toy/1.0.0", {"storage_options": moto.options}
    for split, count in [("train", 30), ("test", 2)]:
        with tfds.SplitWriter(folder, split, Row, max_records=2, **options) as writer:
            writer.write_many(Row(n=n) for n in range(count))
    moto.requests.clear()
    source = tfds.split(folder, "train[3:7]+test", **options)
    assert len(source) == 6
    assert len(moto.requests) <= 3
    assert [row.n for row in tr.Reader(source, tfds.schema(folder, **options))] == [
        3,
        4,
        5,
        6,
        0,
        1,
    ]
    assert [row.n for row in tr.Dataset(source, Row)[[5, 0]]] == [1, 3]
    moto.files.rm_file(f"{folder}/toy-train.tfrecord-00002-of-00015")
    with pytest.raises(tr.CorruptRecordError, match="the shard is missing"):
        next(iter(tr.Reader(source, Row)))


@pytest.mark.parametrize("absent_status", [403, 404])
def test_a_web_server_needs_no_listing(site, tmp_path, absent_status):
    site.files = {f"/toy/{path.name}": path.read_bytes() for path in numbered(tmp_path).iterdir()}
    site.absent_status = absent_status
    source = tfds.split(f"{site.url}/toy", "train[2:9]")
    assert [row.n for row in tr.Reader(source, tr.infer(source))] == [*range(2, 9)]
    assert tfds.labels(f"{site.url}/toy") == {}
