import gzip
import io
import random
import zlib

import numpy as np
import pytest

import typedrecord as tr
from tests.cli.running import run
from tests.wire.samples import (
    COMPRESSORS,
    PAYLOADS,
    Trickle,
    flipped,
    framed,
    numbered,
    read,
    until_error,
)
from typedrecord import CorruptRecordError, TruncatedFileError
from typedrecord._wire.frames import compression as _compression

compressed = pytest.mark.parametrize("compression", ["gzip", "zlib"])


@pytest.fixture(autouse=True, params=["zlib", "isal.isal_zlib"])
def library(request, monkeypatch):
    module = pytest.importorskip(request.param)
    monkeypatch.setattr(_compression, "_fastest_zlib", lambda: module)


@compressed
@pytest.mark.parametrize("piece", [1, 2, 7, 1 << 20])
def test_every_member_is_read_even_an_empty_one_or_one_that_splits_a_frame(compression, piece):
    data = framed(PAYLOADS)
    members = map(COMPRESSORS[compression], [b"", data[:30], b"", data[30:], b""])
    assert read(Trickle(b"".join(members), [piece])) == PAYLOADS


@compressed
def test_members_larger_than_a_chunk_are_read(compression):
    payloads = [bytes(3_000_000), random.Random(0).randbytes(400_000), *numbered(40_000)]
    assert read(io.BytesIO(COMPRESSORS[compression](framed(payloads)) * 2)) == payloads * 2


@compressed
def test_a_cut_in_a_later_member_is_noticed(compression):
    member = COMPRESSORS[compression](framed(PAYLOADS))
    for cut in range(1, len(member)):
        records, error = until_error(tr.Reader(io.BytesIO(member + member[:cut]), bytes))
        assert records[: len(PAYLOADS)] == PAYLOADS
        assert type(error) is TruncatedFileError


@compressed
@pytest.mark.parametrize(("tail", "name"), [(bytes(20), "zero padding"), (b"junk", "other bytes")])
def test_bytes_after_the_last_member_are_an_error(compression, tail, name):
    data = COMPRESSORS[compression](framed(PAYLOADS)) + tail
    records, error = until_error(tr.Reader(io.BytesIO(data), bytes))
    assert records == PAYLOADS
    assert f"{name} after the end of the {compression} data" in str(error)


@compressed
def test_a_flipped_bit_never_gives_wrong_or_missing_records_silently(compression):
    data = COMPRESSORS[compression](framed(PAYLOADS))
    for position in range(len(data)):
        for bit in (0, 3, 7):
            reader = tr.Reader(io.BytesIO(flipped(data, position, bit)), bytes)
            records, error = until_error(reader)
            assert records == PAYLOADS[: len(records)]
            assert isinstance(error, CorruptRecordError) or records == PAYLOADS


@compressed
@pytest.mark.parametrize("on_corrupt", ["raise", "skip"])
def test_every_record_before_a_bad_trailer_is_delivered(compression, on_corrupt):
    payloads = [random.Random(n).randbytes(1000) for n in range(1200)]  # More than a chunk.
    data = COMPRESSORS[compression](framed(payloads))
    reader = tr.Reader(io.BytesIO(flipped(data, len(data) - 1)), bytes, on_corrupt=on_corrupt)
    records, error = until_error(reader)
    assert records == payloads
    assert reader.skipped == 1 if on_corrupt == "skip" else "damaged" in str(error)


def test_a_gzip_header_with_a_file_name_is_read(tmp_path):
    with gzip.open(tmp_path / ("long" * 30), "wb") as file:
        file.write(framed(PAYLOADS))
    assert read(tmp_path) == PAYLOADS
    assert read(Trickle((tmp_path / ("long" * 30)).read_bytes(), [5])) == PAYLOADS


@pytest.mark.parametrize(
    ("name", "window_bits"), [("a.gz", 31), ("a.GZ", 31), ("a.zlib", 15), ("a.deflate", 15)]
)
def test_the_suffix_chooses_the_compression_and_there_is_one_member(tmp_path, name, window_bits):
    with tr.Writer(tmp_path / name, bytes) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
            writer.flush()
    expected = zlib.compress(framed(PAYLOADS), wbits=window_bits)
    assert (tmp_path / name).read_bytes() == expected


def test_the_level_is_used(tmp_path):
    for level in (0, np.int64(9)):
        with tr.Writer(tmp_path / f"{level}.gz", bytes, compression_level=level) as writer:
            writer.write(bytes(10_000))
    assert (tmp_path / "9.gz").stat().st_size < 200 < 10_000 < (tmp_path / "0.gz").stat().st_size


@pytest.mark.parametrize("name", ["a.zst", "a.tfrecord.BZ2", "a.snappy", "a.7z"])
def test_a_name_that_promises_another_compression_is_refused(name, tmp_path):
    stem = name.rpartition(".")[0]
    for writer in (tr.Writer, tr.ShardedWriter):
        for compression in ("auto", None):
            with pytest.raises(ValueError, match=f"name it {stem}.gz"):
                writer(tmp_path / name, bytes, compression=compression)
    assert not list(tmp_path.iterdir())
    tr.Writer(tmp_path / f"{stem}.gz", bytes).close()
    (tmp_path / f"{stem}.gz").rename(tmp_path / name)
    assert read(tmp_path / name) == []


EMPTY_FILE_READS = {
    "records": lambda source: list(tr.Reader(source, bytes)),
    "threads": lambda source: list(tr.Reader(source, bytes, threads=2)),
    "a share": lambda source: list(tr.Reader(source, bytes, shard=(1, 2))),
    "random access": lambda source: list(tr.Dataset(source, bytes)),
}


@pytest.mark.parametrize("way", EMPTY_FILE_READS)
@pytest.mark.parametrize("suffix", [".gz", ".zlib"])
def test_a_compressed_file_of_no_bytes_is_cut_short_unless_it_is_listed_so(tmp_path, way, suffix):
    (path := tmp_path / f"a{suffix}").touch()
    with pytest.raises(TruncatedFileError, match="0 bytes"):
        EMPTY_FILE_READS[way](path)
    assert "0 bytes" in run(f"count {path}", status=1).err
    assert read(path, compression=None) == read(path, on_corrupt="skip") == []
    tr.ShardedWriter(tmp_path / f"set/t{suffix}", bytes, compression=None).close()
    assert EMPTY_FILE_READS[way](tmp_path / "set") == []
