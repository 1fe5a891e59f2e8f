import io
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedrecord as tr
from tests.files.test_reader import Count, open_files, write_counts
from tests.wire.samples import (
    PAYLOADS,
    Trickle,
    boundaries,
    flipped,
    framed,
    numbered,
    run_python,
    saved,
    until_error,
)
from typedrecord import CorruptRecordError, DecodeError, TruncatedFileError
from typedrecord._storage.local import LocalPath

RECORDS = numbered(30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    edges = [0, 0, 1, 8, 8, 15, 22, 30, 30]
    for number, start in enumerate(edges[:-1]):
        saved(folder / f"part{number}", RECORDS[start : edges[number + 1]])
    return folder


@given(st.slices(35), st.lists(st.integers(-30, 29)))
def test_indexing_agrees_with_a_list(folder, span, indices):
    dataset = tr.Dataset(folder, bytes, max_open_files=2)
    expected = [RECORDS[index] for index in indices]
    assert (len(dataset), list(dataset), dataset[span]) == (30, RECORDS, RECORDS[span])
    assert [dataset[np.int32(index)] for index in indices] == expected
    assert dataset[indices] == dataset[np.array(indices, int)] == expected


@given(st.lists(st.sampled_from([0, 5, 16_370, 16_384, 40_000, 270_000, 1_100_000]), max_size=9))
def test_records_of_any_size_are_found(sizes):
    payloads = [bytes([n]) * size for n, size in enumerate(sizes)]
    dataset = tr.Dataset(io.BytesIO(framed(payloads)), bytes)
    assert list(dataset) == list(reversed(dataset))[::-1] == payloads


@pytest.mark.parametrize("index", [30, -31, [0, 30]])
def test_an_index_out_of_range_is_an_index_error(folder, index):
    with pytest.raises(IndexError, match="out of range for 30 records"):
        tr.Dataset(folder, bytes)[index]


@pytest.mark.parametrize("index", [1.0, "1", b"1", None, [True, False], np.ones(30, bool)])
def test_an_index_must_be_an_integer(folder, index):
    with pytest.raises(TypeError, match="integer"):
        tr.Dataset(folder, bytes)[index]


def test_threads_share_a_bounded_number_of_open_files(folder):
    before = open_files()
    order = random.Random(0).choices(range(30), k=3000)
    with tr.Dataset(folder, bytes, max_open_files=2) as dataset:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(dataset.__getitem__, order)) == [RECORDS[n] for n in order]
        assert open_files() == before + 2
    assert open_files() == before


def test_threads_that_ask_for_one_file_at_once_open_it_once(folder, monkeypatch):
    dataset, opened, plain_open = tr.Dataset(folder, bytes), [], LocalPath.open

    def slow_open(file):  # As that of a cache, which downloads the file.
        opened.append(file)
        time.sleep(0.05)
        return plain_open(file)

    monkeypatch.setattr(LocalPath, "open", slow_open)
    with ThreadPoolExecutor(7) as pool:
        assert list(pool.map(dataset.__getitem__, range(1, 8))) == RECORDS[1:8]
    assert len(opened) == 1


def test_a_cache_is_filled_only_with_the_shards_that_are_read(tmp_path):
    pytest.importorskip("fsspec")
    with tr.ShardedWriter(f"memory://{tmp_path.name}/set", bytes, max_records=10) as writer:
        writer.write_many(RECORDS)
    tr.Dataset(url := f"memory://{tmp_path.name}", bytes).write_index()
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    dataset = tr.Dataset(f"simplecache::{url}", bytes, storage_options=options)
    for _ in range(2):  # A copy that is removed is fetched again.
        assert (os.listdir(tmp_path), dataset[15]) == ([], RECORDS[15])
        dataset.close()
        (copy,) = tmp_path.iterdir()
        copy.unlink()


def test_an_exit_handler_can_read_a_file_that_was_open(tmp_path):
    result = run_python(
        """
        import atexit
        atexit.register(lambda: print(dataset[1]))
        dataset = tr.Dataset(sys.argv[1], bytes)
        dataset[0]
        """,
        saved(tmp_path / "a", RECORDS),
    )
    assert result.stdout == f"{RECORDS[1]}\n"


@pytest.mark.parametrize("source", ["sys.argv[1]", "open(sys.argv[1], 'rb')"])
def test_forks_read_correctly_while_a_thread_is_reading(tmp_path, source):
    result = run_python(
        f"""
        import os, threading
        dataset = tr.Dataset({source}, bytes)

        def reads_well():
            return all(dataset[n] == b"%05d" % n for n in range(0, 5000, 7))

        def keep_reading():
            while reads_well():
                pass
            os._exit(2)

        threading.Thread(target=keep_reading, daemon=True).start()
        children = [os.fork() or os._exit(not reads_well()) for _ in range(6)]
        print([os.waitpid(child, 0)[1] for child in children], flush=True)
        os._exit(0)
        """,
        saved(tmp_path / "a", [b"%05d" % n for n in range(5000)]),
    )
    assert result.stdout == "[0, 0, 0, 0, 0, 0]\n"


def test_a_pickle_holds_the_index_at_eight_bytes_a_record(tmp_path):
    dataset = tr.Dataset(saved(tmp_path / "a", numbered(10_000)), bytes)
    assert dataset[0] == b"record 0"
    pickled = pickle.dumps(dataset)
    assert 80_000 < len(pickled) < 82_000
    copy = pickle.loads(pickled)
    assert (copy[-1], repr(copy)) == (b"record 9999", repr(dataset))


def test_pytorch_loads_it_as_a_map_style_dataset(folder):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(tr.Dataset(folder, bytes), batch_size=4, shuffle=True, collate_fn=list)
    assert sorted(record for batch in loader for record in batch) == sorted(RECORDS)


def test_grain_takes_it_as_a_source(folder):
    grain = pytest.importorskip("grain")
    shuffled = list(grain.MapDataset.source(tr.Dataset(folder, bytes)).shuffle(seed=0))
    assert shuffled != RECORDS
    assert sorted(shuffled) == sorted(RECORDS)


def test_a_compressed_file_or_a_pipe_is_refused_with_a_remedy(tmp_path):
    with pytest.raises(ValueError, match="gzip-compressed: decompress it"):
        tr.Dataset(saved(tmp_path / "a", PAYLOADS, "gzip"), bytes)
    with pytest.raises(ValueError, match="use a Reader"):
        tr.Dataset(Trickle(b"", [1]), bytes)


def test_every_cut_inside_a_record_is_noticed_when_indexing():
    data = framed(PAYLOADS)
    for cut in set(range(len(data))) - set(boundaries(PAYLOADS)):
        with pytest.raises(TruncatedFileError):
            tr.Dataset(io.BytesIO(data[:cut]), bytes)


def test_damage_is_raised_for_its_own_record_only():
    start = boundaries(PAYLOADS)[3]
    dataset = tr.Dataset(io.BytesIO(flipped(framed(PAYLOADS), start + 12)), bytes)
    assert dataset[4:] == PAYLOADS[4:]
    records, error = until_error(dataset)
    assert (records, error.record, error.offset) == (PAYLOADS[:3], 3, start)
    assert "payload fails its checksum" in str(error)


def test_a_file_that_changes_after_indexing_is_noticed(tmp_path):
    dataset = tr.Dataset(path := saved(tmp_path / "a", PAYLOADS), bytes)
    saved(path, [b"", *PAYLOADS])
    with pytest.raises(CorruptRecordError, match="changed since it was indexed"):
        dataset[0]
    os.truncate(path, 100)
    with pytest.raises(TruncatedFileError):
        dataset[-1]


def test_a_file_that_is_replaced_by_records_of_the_same_size_is_noticed(tmp_path):
    os.utime(path := saved(tmp_path / "a", [b"0", b"1", b"2"]), (1, 1))  # The clock may not tick.
    dataset = tr.Dataset(path, bytes)
    saved(path, [b"0", b"7", b"8"])
    with pytest.raises(CorruptRecordError, match="changed since it was indexed"):
        dataset[2]
    records, error = until_error(dataset)
    assert (records, error.path) == ([], str(path))


def test_an_older_index_does_not_hide_that_a_shard_was_replaced(tmp_path):
    with tr.ShardedWriter(tmp_path / "{}", bytes, max_records=1) as writer:
        writer.write_many([b"0", b"1"])
    tr.Dataset(tmp_path, bytes).write_index()
    os.utime(tmp_path / "0.idx", (0, 0))
    assert list(tr.Dataset(tmp_path, bytes)) == [b"0", b"1"]
    saved(tmp_path / "0", [b"7"])
    with pytest.raises(CorruptRecordError, match="other records than its manifest lists"):
        tr.Dataset(tmp_path, bytes)


def test_records_are_validated_and_errors_located(tmp_path):
    write_counts(tmp_path / "a", [0, 1])
    dataset = tr.Dataset([tmp_path / "a", write_counts(tmp_path / "b", [2, -1])], Count)
    assert pickle.loads(pickle.dumps(dataset))[2] == Count(n=2)
    with pytest.raises(DecodeError) as caught:
        dataset[3]
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "b"), 1)
