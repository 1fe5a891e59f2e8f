import hashlib
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.wire.samples import COMPRESSORS, PAYLOADS, flipped, framed, header, read
from typedrecord import Writer
from typedrecord._wire.frames.frame import (
    RecordDigest,
    footers,
    join_frames,
    mended_length,
    whole_frames,
)


def test_an_empty_record_has_the_known_bytes():
    assert join_frames([b""]).hex() == "000000000000000029039807d8ea82a2"


@given(st.lists(st.binary(max_size=200)))
def test_frames_split_back_into_their_payloads(payloads):
    data = join_frames(payloads)
    assert data == framed(payloads)
    found = whole_frames(memoryview(data + data[:11]), 0, 1000, True)
    assert [bytes(found[row]) for row in range(len(found))] == payloads


def test_any_one_flipped_bit_of_a_header_is_mended():
    flips = [flipped(header(70_000), byte, bit) for byte in range(12) for bit in range(8)]
    assert {mended_length(damaged) for damaged in flips} == {70_000}
    assert mended_length(flipped(flips[0], 5)) is None


def test_the_digest_is_the_sha256_of_the_stored_checksums():
    tally = RecordDigest()
    tally.add(footers(whole_frames(memoryview(framed(PAYLOADS)), 0, 1000, False)))
    stored = b"".join(framed([payload])[-4:] for payload in PAYLOADS)
    assert (tally.records, tally.digest) == (len(PAYLOADS), hashlib.sha256(stored).hexdigest())


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_tensorflow_reads_our_files_and_we_read_its(tf, tmp_path, compression):
    payloads = [*PAYLOADS, bytes(range(256)) * 9000]
    kind = compression.upper().replace("NONE", "")
    with Writer(tmp_path / "ours", bytes, compression=compression) as writer:
        writer.write_many(payloads)
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), kind) as writer:
        for payload in payloads:
            writer.write(payload)
    assert (
        list(tf.data.TFRecordDataset(str(tmp_path / "ours"), kind).as_numpy_iterator()) == payloads
    )
    assert read(tmp_path / "theirs") == payloads
    ours, theirs = ((tmp_path / name).read_bytes() for name in ("ours", "theirs"))
    if compression != "none":
        ours, theirs = zlib.decompress(ours, 47), zlib.decompress(theirs, 47)
    assert ours == theirs
