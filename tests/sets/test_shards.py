import gc
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.files.test_reader import Count
from tests.wire.samples import names_in, numbered, read, saved
from typedrecord import Schema
from typedrecord._files.sharded_writer import ShardOptions, whole_set
from typedrecord._sets.staging import NewSet
from typedrecord._storage.sources import location_of
from typedrecord._wire.payloads import Payloads


def write_shards(pattern, payloads, **options):
    with tr.ShardedWriter(pattern, bytes, fsync=False, **options) as writer:
        writer.write_many(payloads)


def visible(folder):
    return [name for name in names_in(folder) if not name.startswith(".")]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_plain_name_publishes_counted_shards_at_the_end(tmp_path, suffix):
    with tr.ShardedWriter(tmp_path / f"train.tfrecord{suffix}", bytes, max_records=2) as writer:
        writer.write_many(numbered(4))
        writer.flush()
        assert visible(tmp_path) == []
    shards = [f"train.tfrecord-0000{n}-of-00002{suffix}" for n in range(2)]
    assert names_in(tmp_path) == ["_train.tfrecord.manifest.json", *shards]
    assert read(tmp_path, compression="gzip" if suffix else None) == numbered(4)


@pytest.mark.parametrize(
    ("pattern", "first", "second"),
    [("p-{}.gz", "p-0.gz", "p-1.gz"), ("p-{shard:05d}", "p-00000", "p-00001")],
)
def test_a_placeholder_publishes_each_shard_as_it_fills(tmp_path, pattern, first, second):
    with tr.ShardedWriter(tmp_path / pattern, bytes, max_records=2) as writer:
        writer.write_many(numbered(2))
        assert visible(tmp_path) == [first]
        writer.write(b"last")
        assert read(tmp_path, on_corrupt="skip") == numbered(2)
    assert names_in(tmp_path) == ["_p-N.manifest.json", first, second]


def test_max_bytes_is_exceeded_only_by_a_record_that_is_alone(tmp_path):
    write_shards(tmp_path / "{}", map(bytes, [34, 34, 34, 200, 10, 10, 33]), max_bytes=100)
    assert [(tmp_path / str(n)).stat().st_size for n in range(5)] == [100, 50, 216, 52, 49]


@pytest.mark.parametrize("pattern", ["a", "a{}"])
def test_no_records_give_one_empty_shard(tmp_path, pattern):
    write_shards(tmp_path / pattern, [], max_records=5)
    assert (len(names_in(tmp_path)), read(tmp_path)) == (2, [])


@pytest.mark.parametrize(
    ("old", "new"), [("a", "a"), ("a.gz", "a.gz"), ("a-{}", "a-{}"), ("a-{:03d}", "a-{}")]
)
def test_writing_fewer_shards_removes_the_old_ones_and_no_other_file(tmp_path, old, new):
    others = [saved(tmp_path / name, []) for name in ("a-2024", "ab-00000-of-00001", "a")]
    write_shards(tmp_path / old, numbered(5), max_records=1)
    write_shards(tmp_path / new, numbered(2, 100), max_records=1)
    for other in others:
        other.unlink()
    assert (len(names_in(tmp_path)), read(tmp_path)) == (3, numbered(2, 100))


def test_shards_left_by_a_failed_run_are_removed_by_the_next(tmp_path):
    with pytest.raises(KeyError), tr.ShardedWriter(tmp_path / "{}", bytes, max_records=2) as writer:
        writer.write_many(numbered(7))
        raise KeyError
    assert visible(tmp_path) == ["0", "1", "2"]
    write_shards(tmp_path / "{}", [b"new"])
    assert (names_in(tmp_path), read(tmp_path)) == (["0", "_N.manifest.json"], [b"new"])


@pytest.mark.parametrize(
    ("old", "new"), [("a", "a.gz"), ("a.gz", "a"), ("a.gz", "a.zlib"), ("a-{:03d}", "a-{}.gz")]
)
@pytest.mark.parametrize("part", [None, (0, 1)])
def test_a_set_with_another_compression_suffix_is_not_replaced(tmp_path, old, new, part):
    write_shards(tmp_path / old, numbered(2), max_records=1)
    before = names_in(tmp_path)
    with pytest.raises(FileExistsError, match=r"compression suffix.*typedrecord convert"):
        tr.ShardedWriter(tmp_path / new, bytes, part=part, run=part and "job")
    assert (names_in(tmp_path), read(tmp_path)) == (before, numbered(2))


@pytest.mark.parametrize(("old", "new"), [("chrN", "chr{}"), ("chr{}", "chrN")])
def test_a_set_whose_name_has_an_n_for_the_placeholder_is_not_replaced(tmp_path, old, new):
    write_shards(tmp_path / old, numbered(2), max_records=1)
    with pytest.raises(FileExistsError, match="N for the placeholder"):
        write_shards(tmp_path / new, [b"new"])
    assert read(tmp_path) == numbered(2)


@pytest.mark.parametrize("name", ["t", "t-{}"])
def test_a_new_shard_keeps_the_permissions_of_the_one_it_replaces(tmp_path, name):
    write_shards(tmp_path / name, [b"old"])
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    write_shards(tmp_path / name, [b"new"])
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 2


def test_flushing_does_not_change_the_bytes_of_a_compressed_shard(tmp_path):
    write_shards(tmp_path / "a.gz", numbered(2))
    with tr.ShardedWriter(tmp_path / "b.gz", bytes) as writer:
        for payload in numbered(2):
            writer.write(payload)
            writer.flush()
    first, second = sorted(tmp_path.glob("*.gz"))
    assert first.read_bytes() == second.read_bytes()


@settings(max_examples=40)
@given(
    batches=st.lists(st.lists(st.binary(max_size=60), max_size=6), max_size=4),
    max_records=st.none() | st.integers(1, 5),
    max_bytes=st.none() | st.integers(1, 150),
)
def test_batches_are_divided_among_shards_as_records_are(batches, max_records, max_bytes):
    def files_from(add):
        with tempfile.TemporaryDirectory() as folder:
            new_set = NewSet(location_of(f"{folder}/t"), fsync=False)
            output = whole_set(new_set, ShardOptions(max_records, max_bytes))
            for batch in batches:
                add(output, batch)
            output.commit()
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}

    at_once = files_from(lambda output, batch: output.add_many(Payloads.join(batch)))
    assert at_once == files_from(lambda output, batch: list(map(output.add, batch)))


def test_a_shard_that_another_set_lists_is_not_removed(tmp_path):
    write_shards(tmp_path / "fold1-{}", numbered(3), max_records=1)
    write_shards(tmp_path / "fold{}-1", numbered(1))
    assert read(tmp_path / "fold1-*") == numbered(3)


def test_an_exception_leaves_the_old_set_whole(tmp_path):
    write_shards(tmp_path / "a", numbered(4), max_records=2)
    before = names_in(tmp_path)
    with pytest.raises(KeyError), tr.ShardedWriter(tmp_path / "a", bytes, max_records=2) as writer:
        writer.write_many(numbered(3, 100))
        raise KeyError
    assert (names_in(tmp_path), read(tmp_path)) == (before, numbered(4))


def test_a_writer_that_is_never_closed_names_its_unpublished_shards(tmp_path):
    writer = tr.ShardedWriter(tmp_path / "a", bytes, max_records=2)
    writer.write_many(numbered(3))
    with pytest.warns(ResourceWarning, match="never closed") as caught:
        del writer
        gc.collect()
    holders = str(caught[0].message).rpartition(" in ")[2].split(", ")
    with tr.ShardedWriter(tmp_path / "a", bytes) as rescuer:
        rescuer.write_many(tr.Reader(holders, bytes))
    assert (len(names_in(tmp_path)), read(tmp_path)) == (2, numbered(3))


def test_the_manifest_holds_a_schema_that_reads_the_shards(tmp_path):
    with tr.ShardedWriter(tmp_path / "a", Count, max_records=2) as writer:
        writer.write_batch({"n": [0, 1, 2]})
    document = json.loads((tmp_path / "_a.manifest.json").read_text())
    assert [shard["records"] for shard in document["shards"]] == [2, 1]
    schema = Schema.from_json(json.dumps(document["schema"]))
    assert [record.n for record in tr.Reader(tmp_path, schema)] == [0, 1, 2]


@pytest.mark.parametrize(
    "pattern", ["{name}", "{}-{}", "v1{}", "{:x}", "{:099999}", "{", "{}/a", "new/", "."]
)
def test_a_bad_pattern_is_refused(tmp_path, pattern):
    with pytest.raises(ValueError, match=r"placeholder|folder"):
        tr.ShardedWriter(f"{tmp_path}/{pattern}", bytes)
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("option", ["max_records", "max_bytes"])
def test_a_limit_must_be_positive(tmp_path, option):
    with pytest.raises(ValueError, match=option):
        tr.ShardedWriter(tmp_path / "a", bytes, **{option: 0})
