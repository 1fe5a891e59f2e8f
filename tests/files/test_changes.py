"""Files that change under an open dataset."""

import os
import pickle
import shutil

import pytest

import typedrecord as tr
from tests.adapters.samples import Row, write

COUNT = 40
READS = {
    "one": lambda dataset: [dataset[n].id for n in range(COUNT)],
    "slice": lambda dataset: [row.id for row in dataset[:]],
    "batch": lambda dataset: dataset.batch(range(COUNT))["id"].tolist(),
    "pickled": lambda dataset: [row.id for row in pickle.loads(pickle.dumps(dataset))],
}
with_and_without = pytest.mark.parametrize("index", [True, False], ids=["index", "no index"])


def write_set(folder, ids, manifest=True):
    with tr.ShardedWriter(f"{folder}/rows", Row, max_records=COUNT // 2, fsync=False) as writer:
        writer.write_many(Row(id=id) for id in ids)
    for path in [] if manifest else folder.glob("*.json"):
        path.unlink()


def opened(folder, index, manifest=True):
    write_set(folder, range(COUNT), manifest)
    if not str(folder).startswith("memory://"):
        for path in folder.glob("rows-*"):
            os.utime(path, (1, 1))  # A clock may not tick between two quick writes.
    if index:
        tr.Dataset(folder, Row).write_index()
    dataset = tr.Dataset(folder, Row)
    assert dataset[0].id == 0
    return dataset


def shards(folder):
    return sorted(folder.glob("rows-*2"))


@with_and_without
@pytest.mark.parametrize("manifest", [True, False])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_set_with_one_corrected_record_is_not_mixed_in(tmp_path, index, manifest, read):
    dataset = opened(tmp_path, index, manifest)
    write_set(tmp_path, [99 if id == 21 else id for id in range(COUNT)], manifest)
    with pytest.raises(tr.CorruptRecordError, match="changed since it was indexed"):
        read(dataset)


@with_and_without
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_an_open_file_that_is_overwritten_in_place_is_noticed(tmp_path, index, read):
    dataset = opened(tmp_path, index)
    first, second = shards(tmp_path)
    first.write_bytes(second.read_bytes())
    with pytest.raises(tr.CorruptRecordError, match="changed since it was indexed"):
        read(dataset)


@with_and_without
def test_a_remote_set_that_is_replaced_is_noticed(tmp_path, index):
    dataset = opened(folder := f"memory://{tmp_path.name}", index)
    write_set(folder, range(1, COUNT + 1))
    for read in READS.values():
        with pytest.raises(tr.CorruptRecordError, match="the set was replaced"):
            read(dataset)


def test_files_that_are_open_go_on_giving_the_old_set(tmp_path):
    dataset = opened(tmp_path, index=True)
    assert dataset[-1].id == COUNT - 1
    write_set(tmp_path, range(1, COUNT + 1))
    assert READS["batch"](dataset) == list(range(COUNT))


@with_and_without
def test_the_same_records_may_be_written_again_or_touched(tmp_path, index):
    dataset = opened(tmp_path, index)
    shards(tmp_path)[0].touch()
    assert READS["one"](dataset) == list(range(COUNT))
    dataset.close()
    write_set(tmp_path, range(COUNT))
    assert READS["batch"](dataset) == list(range(COUNT))


@with_and_without
def test_a_file_with_no_manifest_may_be_copied_with_its_time(tmp_path, index):
    dataset = opened(tmp_path, index, manifest=False)
    second = shards(tmp_path)[1]
    os.replace(shutil.copy2(second, tmp_path / "copy"), second)
    assert READS["slice"](dataset) == list(range(COUNT))


@with_and_without
def test_a_file_that_is_appended_to_is_refused_until_it_is_opened_again(tmp_path, index):
    dataset = opened(tmp_path, index, manifest=False)
    with tr.Writer(shards(tmp_path)[1], Row, mode="append") as writer:
        writer.write(Row(id=COUNT))
    with pytest.raises(tr.CorruptRecordError, match="changed since it was indexed"):
        READS["slice"](dataset)
    for stale in tmp_path.glob("*.idx"):
        stale.unlink()
    assert READS["slice"](tr.Dataset(tmp_path, Row)) == list(range(COUNT + 1))


@with_and_without
def test_one_record_that_is_corrected_in_place_is_noticed_on_reading_another(tmp_path, index):
    dataset = opened(tmp_path, index, manifest=False)
    rows = [Row(id=99 if id == 1 else id) for id in range(COUNT // 2)]
    shards(tmp_path)[0].write_bytes(write(tmp_path / "corrected", Row, rows).read_bytes())
    with pytest.raises(tr.CorruptRecordError, match="changed since it was indexed"):
        dataset[0]
