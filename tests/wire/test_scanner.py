"""Damage, through both drivers. tests/README.md gives the counts that these tests assert."""

import asyncio
import io
import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import typedrecord as tr
from tests.wire.samples import (
    COMPRESSORS,
    PAYLOADS,
    Trickle,
    boundaries,
    flipped,
    framed,
    header,
    run_python,
    until_error,
)
from typedrecord import CorruptRecordError, TruncatedFileError, TypedRecordError, aio

PLAIN = framed(PAYLOADS)
BOUNDARIES = boundaries(PAYLOADS)
WHOLE = (1 << 30,)

chunk_sizes = st.lists(st.integers(1, 400), min_size=1, max_size=6)


def read_sync(data, sizes=WHOLE, **options):
    return until_error(tr.Reader(Trickle(data, sizes), bytes, **options))


class AsyncTrickle(Trickle):
    async def read(self, size):
        return super().read(size)


async def read_async(data, sizes=WHOLE, **options):
    found = []
    try:
        async for record in aio.Reader(AsyncTrickle(data, sizes), bytes, **options):
            found.append(record)
    except TypedRecordError as error:
        return found, error
    return found, None


@pytest.fixture(scope="module", params=["sync", "async"])
def drive(request):
    with asyncio.Runner() as runner:
        if request.param == "sync":
            yield read_sync
        else:
            yield lambda *arguments, **options: runner.run(read_async(*arguments, **options))


def skipping(drive, data, sizes=WHOLE, **options):
    faults = []
    records, error = drive(data, sizes, on_corrupt=faults.append, **options)
    assert error is None
    return records, faults


@given(st.lists(st.binary(max_size=90), max_size=8), st.sampled_from([*COMPRESSORS]), chunk_sizes)
def test_records_come_whole_wherever_the_chunks_are_cut(drive, payloads, compression, sizes):
    assert drive(COMPRESSORS[compression](framed(payloads)), sizes) == (payloads, None)


@given(
    st.lists(
        st.tuples(st.integers(0, 560), st.integers(0, 30), st.binary(max_size=30)), max_size=3
    ),
    st.lists(st.integers(5, 400), min_size=1, max_size=6),
)
def test_what_damage_costs_does_not_depend_on_the_chunks(drive, splices, sizes):
    data = PLAIN
    for position, removed, inserted in splices:
        data = data[:position] + inserted + data[position + removed :]
    records, faults = skipping(drive, data, sizes)
    whole_records, whole_faults = skipping(read_sync, data)
    assert records == whole_records
    assert [str(fault).partition(": ")[2] for fault in faults] == [
        str(fault).partition(": ")[2] for fault in whole_faults
    ]
    assert set(records) <= set(PAYLOADS)


def test_a_plain_file_cut_anywhere_gives_its_good_records_and_then_an_error(drive):
    assert len(PLAIN) == 558
    for cut in range(len(PLAIN)):
        records, error = drive(PLAIN[:cut])
        whole = sum(boundary <= cut for boundary in BOUNDARIES) - 1
        assert records == PAYLOADS[:whole]
        if cut in BOUNDARIES:
            assert error is None
        else:
            assert type(error) is TruncatedFileError
            assert (error.record, error.offset) == (whole, BOUNDARIES[whole])


@pytest.mark.parametrize(("compression", "size"), [("gzip", 581), ("zlib", 569)])
@pytest.mark.parametrize("level", [0, 9])
def test_a_compressed_file_cut_anywhere_gives_its_good_records_and_then_an_error(
    drive, compression, size, level
):
    data = zlib.compress(PLAIN, level, wbits=31 if compression == "gzip" else 15)
    assert level or len(data) == size
    for cut in range(1, len(data)):
        records, error = drive(data[:cut])
        inflatable = len(zlib.decompressobj(47).decompress(data[:cut]))
        assert records == PAYLOADS[: sum(boundary <= inflatable for boundary in BOUNDARIES) - 1]
        assert type(error) is TruncatedFileError


@pytest.mark.exhaustive
def test_every_flipped_bit_is_detected_and_costs_one_record(drive):
    for position in range(len(PLAIN)):
        hit = sum(boundary <= position for boundary in BOUNDARIES) - 1
        for bit in range(8) if drive is read_sync else [position % 8]:
            data = flipped(PLAIN, position, bit)
            records, error = drive(data)
            assert records == PAYLOADS[:hit]
            assert type(error) is CorruptRecordError
            assert (error.record, error.offset) == (hit, BOUNDARIES[hit])
            records, [fault] = skipping(drive, data)
            assert records == PAYLOADS[:hit] + PAYLOADS[hit + 1 :]
            assert f"passed over {len(PAYLOADS[hit]) + 16} bytes" in str(fault)


@pytest.mark.parametrize("last", [[], [b"after"]])
def test_a_damaged_record_that_holds_frames_invents_no_records(drive, last):
    inner = framed([b"inner", b"", b"frames"])
    data = framed([b"before", inner, *last])
    for position in range(22, 22 + len(inner) + 16):
        records, faults = skipping(drive, flipped(data, position), [37])
        assert (records, len(faults)) == ([b"before", *last], 1)


@pytest.mark.parametrize("length", [35_615, 559_903, 376, 40_056])
def test_a_first_length_that_spells_magic_bytes_is_plain_even_when_damaged(drive, length):
    data = framed([bytes(length), b"next"])
    assert drive(data) == ([bytes(length), b"next"], None)
    for position in range(12):
        assert skipping(drive, flipped(data, position))[0] == [b"next"]


@pytest.mark.parametrize(
    "junk", [bytes(3_000_000), random.Random(0).randbytes(3_000_000), b"x"], ids=len
)
def test_junk_between_records_is_passed_over_and_measured(drive, junk):
    records, [fault] = skipping(drive, PLAIN + junk + PLAIN)
    assert records == PAYLOADS * 2
    assert (fault.record, fault.offset) == (len(PAYLOADS), len(PLAIN))
    assert f"passed over {len(junk):,} bytes" in str(fault)


def test_bytes_missing_from_a_payload_cost_only_that_record(drive):
    start = BOUNDARIES[4]
    records, faults = skipping(drive, PLAIN[: start + 20] + PLAIN[start + 70 :])
    assert (records, len(faults)) == (PAYLOADS[:4] + PAYLOADS[5:], 1)


def test_zero_padding_after_the_records_is_named(drive):
    records, error = drive(PLAIN + bytes(512))
    assert records == PAYLOADS
    assert "zero padding" in str(error)


def test_a_header_that_declares_a_terabyte_is_refused_or_passed_over(drive):
    data = PLAIN + header(1 << 40) + PLAIN
    records, error = drive(data)
    assert records == PAYLOADS
    assert "declares 1,099,511,627,776 bytes, more than max_record_bytes" in str(error)
    assert skipping(drive, data)[0] == PAYLOADS * 2


def test_a_record_over_the_limit_is_passed_over_whole(drive):
    data = framed([b"a", PLAIN * 5000, b"b"])
    assert skipping(drive, data, max_record_bytes=1000)[0] == [b"a", b"b"]


def test_records_larger_than_a_chunk_come_whole(drive):
    sizes = [(1 << 20) - 16, 3, (1 << 20) - 20, 5_000_000, 1 << 20, 0]
    payloads = [random.Random(size).randbytes(size) for size in sizes]
    assert drive(framed(payloads)) == (payloads, None)
    assert skipping(drive, framed(payloads)) == (payloads, [])


@pytest.mark.parametrize("size", [(1 << 20) - 16, (1 << 20) - 20, (4 << 20) - 16])
def test_a_damaged_payload_that_fills_the_buffer_is_passed_over(drive, size):
    data = flipped(framed([bytes(size), b"next"]), 100)
    assert skipping(drive, data)[0] == [b"next"]


def test_without_check_integrity_only_headers_are_checked(drive):
    assert drive(flipped(PLAIN, 12), check_integrity=False)[0] == [b"@AAAA", *PAYLOADS[1:]]
    assert drive(flipped(PLAIN, 1), check_integrity=False)[1].record == 0


def test_huge_claims_and_gzip_bombs_stay_under_a_memory_cap(tmp_path):
    member = zlib.compress(framed([bytes(1 << 20)] * 16), wbits=31)
    (tmp_path / "records.gz").write_bytes(member * 64)
    (tmp_path / "zeros.gz").write_bytes(zlib.compress(bytes(1 << 24), wbits=31) * 1024)
    (tmp_path / "terabyte").write_bytes(header(1 << 40) + bytes(100))
    (tmp_path / "gigabyte").write_bytes(header(1 << 30) + bytes(3 << 20))
    result = run_python(
        """
        import resource
        from typedrecord import Reader  # Loading NumPy takes more than the cap leaves.
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20),) * 2)
        for name in ("records.gz", "zeros.gz", "terabyte", "gigabyte"):
            try:
                print(sum(map(len, Reader(f"{sys.argv[1]}/{name}", bytes))))
            except Exception as error:
                print(type(error).__name__, error)
        """,
        tmp_path,
    )
    streamed, zeros, terabyte, gigabyte = result.stdout.splitlines()
    assert int(streamed) == 1 << 30
    assert "zero padding" in zeros
    assert "max_record_bytes" in terabyte
    assert gigabyte.startswith("TruncatedFileError")


def test_an_error_names_the_file_the_record_and_the_byte():
    file = io.BytesIO(flipped(PLAIN, BOUNDARIES[5] + 14))
    file.name = "train\x1b[2J.tfrecord"
    assert str(until_error(tr.Reader(file, bytes))[1]) == (
        "train\\x1b[2J.tfrecord, record 5 (byte 426): the payload fails its checksum"
    )
