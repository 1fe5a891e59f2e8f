import gc
import hashlib
import io
import os
import pickle
import tracemalloc

import pytest
from pydantic import BaseModel, Field

import typedrecord as tr
from tests.wire.samples import PAYLOADS, flipped, framed, numbered, read, saved, until_error
from typedrecord import DecodeError, TruncatedFileError
from typedrecord.features import pack_int64_list, unpack_int64_list


class Count(BaseModel):
    n: int = Field(ge=0)


def write_counts(path, values):
    with tr.Writer(path, dict, fsync=False) as writer:
        writer.write_many({"n": value} for value in values)
    return path


def columns(batches):
    return [batch["n"].tolist() for batch in batches]


def open_files():
    gc.collect()  # Or a file that an earlier test dropped may be closed between two counts.
    return len(os.listdir("/dev/fd"))


def test_every_real_file_gives_its_known_records(corpus, corpus_manifest):
    for entry in corpus_manifest:
        payloads = read(corpus / entry["path"])
        assert len(payloads) == entry["records"]
        hashed = b"".join(len(payload).to_bytes(8, "little") + payload for payload in payloads)
        assert hashlib.sha256(hashed).hexdigest() == entry["payload_sha256"]


def test_an_empty_file_has_no_records(tmp_path):
    (tmp_path / "a").touch()
    assert read(tmp_path) == read(tmp_path, compression="gzip") == []


def test_a_reader_can_be_iterated_again_and_pickled_in_mid_pass(tmp_path):
    reader = tr.Reader(write_counts(tmp_path / "a", range(3)), Count)
    assert reader.read_sample() == Count(n=0)
    expected = [Count(n=n) for n in range(3)]
    assert list(reader) == list(reader) == list(pickle.loads(pickle.dumps(reader))) == expected


def test_an_invalid_record_is_located_in_its_own_file(tmp_path):
    write_counts(tmp_path / "a", [1, 2])
    write_counts(tmp_path / "b.gz", [3, 4, -1, 5])
    size = (tmp_path / "a").stat().st_size
    records, error = until_error(tr.Reader(tmp_path, Count))
    assert [record.n for record in records] == [1, 2, 3, 4]
    assert type(error) is DecodeError
    assert (error.path, error.record, error.offset) == (str(tmp_path / "b.gz"), 2, size)


def test_positions_hold_beyond_the_first_chunk():
    def unpack(payload):
        return 1 / payload[0]

    data = framed([b"\1" * 984] * 2500 + [b"\0"])
    _, error = until_error(tr.Reader(io.BytesIO(data), tr.Codec(pack=bytes, unpack=unpack)))
    assert (error.record, error.offset) == (2500, 2_500_000)


def test_skips_are_logged_and_counted_for_each_pass(tmp_path, caplog):
    path = write_counts(tmp_path / "a", [1, -1, 2, 3])
    path.write_bytes(flipped(path.read_bytes(), path.stat().st_size - 1))
    reader = tr.Reader(path, Count, on_invalid="skip", on_corrupt="skip")
    for _ in range(2):
        assert ([record.n for record in reader], reader.skipped) == ([1, 2], 2)
    assert "record 1" in caplog.messages[0]
    assert "passed over" in caplog.messages[1]


def test_each_option_covers_only_its_own_kind_of_fault(tmp_path):
    path = write_counts(tmp_path / "a", [-1, 2])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(TruncatedFileError):
        list(tr.Reader(path, Count, on_invalid="skip"))
    with pytest.raises(DecodeError):
        list(tr.Reader(path, Count, on_corrupt="skip"))


def test_a_function_is_given_each_error_and_may_stop_the_pass(tmp_path):
    seen = []

    def allow_one(error):
        seen.append(error.record)
        if len(seen) > 1:
            raise error

    path = write_counts(tmp_path / "a", [-1, 1, -2, 2])
    records, error = until_error(tr.Reader(path, Count, on_invalid=allow_one))
    assert (records, seen, error.record) == ([Count(n=1)], [0, 2], 2)


def test_pack_and_unpack_functions_work_with_the_sample_methods(tmp_path):
    with tr.Writer(tmp_path / "a", lambda n: {"n": pack_int64_list([n])}) as writer:
        writer.write_sample(7)
    with tr.Reader(tmp_path, lambda features: int(unpack_int64_list(features["n"])[0])) as reader:
        assert [reader.read_sample() for _ in range(3)] == [7, None, None]


def test_read_sample_never_passes_a_fault_off_as_the_end():
    reader = tr.Reader(io.BytesIO(framed(PAYLOADS)[:5]), bytes)
    for _ in range(2):
        with pytest.raises(TruncatedFileError):
            reader.read_sample()


def test_closing_releases_the_file_and_an_unfinished_pass_says_so(tmp_path):
    before = open_files()
    with tr.Reader(saved(tmp_path / "a", PAYLOADS), bytes) as reader:
        records = iter(reader)
        next(records)
        assert open_files() == before + 1
    assert open_files() == before
    with pytest.raises(ValueError, match="closed"):
        list(records)
    assert list(reader) == PAYLOADS


def test_an_error_that_is_kept_holds_no_file_open(tmp_path):
    path = write_counts(tmp_path / "a", [-1])
    before = open_files()
    _, error = until_error(tr.Reader(path, Count))
    assert error is not None
    assert open_files() == before


def test_memory_stays_flat_when_the_file_is_ten_times_longer(tmp_path):
    def peak(count):
        path = saved(tmp_path / str(count), [bytes(2000)] * count)
        tracemalloc.start()
        try:
            assert sum(1 for _ in tr.Reader(path, bytes)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.1 * peak(2_000)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "snappy"},
        {"compression": True},
        {"on_invalid": "ignore"},
        {"on_corrupt": None},
        {"shard": (2, 2)},
        {"shard": (-1, 2)},
        {"shard": 3},
        {"max_record_bytes": 0},
        {"max_record_bytes": 1e9},
    ],
    ids=str,
)
def test_a_bad_option_is_named_at_once(options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} is "):
        tr.Reader(io.BytesIO(framed(numbered(1))), bytes, **options)


def test_batches_run_across_files_and_drop_only_bad_records(tmp_path):
    write_counts(tmp_path / "a", [0, 1, -1, 2])
    write_counts(tmp_path / "b", [3, -1, 4])
    errors = []
    reader = tr.Reader(tmp_path, Count, on_invalid=errors.append)
    assert columns(reader.batches(2)) == [[0, 1], [2, 3], [4]]
    assert [(error.path[-1], error.record) for error in errors] == [("a", 2), ("b", 1)]
    assert columns(reader.batches(2, drop_remainder=True)) == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("last", "cut", "kind"), [(-1, 0, DecodeError), (3, 1, TruncatedFileError)]
)
def test_batches_deliver_the_good_records_before_a_fault(tmp_path, last, cut, kind):
    path = write_counts(tmp_path / "a", [0, 1, 2, last])
    os.truncate(path, path.stat().st_size - cut)
    batches, error = until_error(tr.Reader(path, Count).batches(2))
    assert (columns(batches), type(error), error.record) == ([[0, 1], [2]], kind, 3)


def test_batches_refuse_a_bad_size_at_once(tmp_path):
    with pytest.raises(ValueError, match="size"):
        tr.Reader(write_counts(tmp_path / "a", []), Count).batches(0)
