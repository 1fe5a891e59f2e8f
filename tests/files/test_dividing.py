import io
import tempfile
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import typedrecord as tr
from tests.wire.samples import (
    COMPRESSORS,
    PAYLOADS,
    Trickle,
    flipped,
    framed,
    numbered,
    read,
    run_python,
    saved,
    until_error,
)

NESTED = framed(numbered(6))

sizes = st.sampled_from([0, 1, 30, 20_000, 100_000])
files = st.tuples(st.lists(sizes, max_size=7), st.sampled_from(["none", "none", "gzip", "zlib"]))


def all_shards(source, count, **options):
    return [read(source, shard=(index, count), **options) for index in range(count)]


@settings(max_examples=50)
@given(st.lists(files, min_size=1, max_size=4), st.integers(1, 11))
def test_the_shards_hold_each_record_exactly_once(layout, count):
    expected = []
    with tempfile.TemporaryDirectory() as folder:
        for number, (lengths, compression) in enumerate(layout):
            payloads = [b"%d.%d" % (number, n) + NESTED + bytes(s) for n, s in enumerate(lengths)]
            saved(Path(folder, str(number)), payloads, compression)
            expected += payloads
        assert sorted(chain(*all_shards(folder, count))) == sorted(expected)
        readers = [tr.Reader(folder, bytes, shard=(index, count)) for index in range(count)]
        assert sum(reader._plan.count() for reader in readers) == len(expected)


@given(st.integers(0, 700), st.integers(0, 60), st.binary(max_size=20), st.integers(2, 7))
def test_shards_of_a_damaged_file_hold_what_one_reader_finds(position, removed, inserted, count):
    data = framed([*PAYLOADS[:4], NESTED, *PAYLOADS[4:]])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").write_bytes(data[:position] + inserted + data[position + removed :])
        whole, parts = [], []
        expected = read(folder, on_corrupt=whole.append)
        assert [*chain(*all_shards(folder, count, on_corrupt=parts.append))] == expected
        assert {str(error) for error in parts} == {str(error) for error in whole}
        strict = [until_error(tr.Reader(folder, bytes, shard=(i, count))) for i in range(count)]
        assert any(error for _, error in strict) == bool(whole)


def test_shards_take_whole_files_when_there_are_enough(tmp_path):
    for name in "abc":
        saved(tmp_path / name, [name.encode()] * 2)
    assert all_shards(tmp_path, 2) == [[b"a", b"a", b"c", b"c"], [b"b", b"b"]]


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_one_long_file_is_divided_evenly(tmp_path, compression):
    payloads = [b"%0100d" % n for n in range(30_000)]
    shards = all_shards(saved(tmp_path / "a", payloads, compression), 3)
    assert [len(shard) for shard in shards] == [10_000] * 3
    assert sorted(chain(*shards)) == payloads


def test_streams_are_dealt_out_record_by_record():
    data = framed(PAYLOADS)
    assert read(Trickle(data, [50]), shard=(1, 3)) == PAYLOADS[1::3]
    assert read(io.BytesIO(data), shard=(2, 3)) == PAYLOADS[2::3]


def test_an_error_in_a_part_gives_the_position_in_the_whole_file(tmp_path):
    (tmp_path / "a").write_bytes(flipped(framed([bytes(84)] * 100), 9050))
    _, error = until_error(tr.Reader(tmp_path, bytes, shard=(3, 4)))
    assert (error.record, error.offset) == (90, 9000)
    assert len(read(tmp_path, shard=(0, 4))) == 25


@pytest.mark.slow
def test_five_thousand_files_need_few_descriptors(tmp_path):
    result = run_python(
        """
        import asyncio, random, resource
        from typedrecord import aio
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        payloads = [b"%d" % n for n in range(5000)]
        with tr.ShardedWriter(sys.argv[1] + "/a", bytes, max_records=1, fsync=False) as writer:
            writer.write_many(payloads)
        assert list(tr.Reader(sys.argv[1], bytes)) == payloads
        order = random.Random(0).sample(range(5000), 5000)
        assert tr.Dataset(sys.argv[1], bytes)[order] == [payloads[n] for n in order]

        async def main():
            assert [each async for each in aio.Reader(sys.argv[1], bytes)] == payloads

        asyncio.run(main())
        """,
        tmp_path,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert len(list(tmp_path.iterdir())) == 5001
