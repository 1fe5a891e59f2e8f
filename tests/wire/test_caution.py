import random

import pytest

from tests.wire.samples import framed
from typedrecord._wire.frames import frame as frames
from typedrecord._wire.frames import scanner
from typedrecord._wire.frames.scanner import Damage, FrameScanner


def scanned(data, chunk):
    """Each record, and the place and size of each damaged stretch."""
    scan, found, fed = FrameScanner("a", max_record_bytes=1 << 30, recover=True), [], 0
    while not scan.done:
        space = scan.space()
        piece = data[fed : fed + min(chunk, len(space))]
        space[: len(piece)] = piece
        fed += len(piece)
        scan.feed(len(piece)) if piece else scan.finish()
        for event in scan.events():
            if isinstance(event, Damage):
                found.append((event.error.offset, event.size))
            else:
                found += (bytes(event.payloads[row]) for row in range(len(event)))
    return found


def false_header(length):
    return framed([bytes(length)])[:12] + b"x"


@pytest.mark.parametrize("seed", range(6))
def test_records_within_the_reach_of_false_headers_are_all_found(seed, monkeypatch):
    chance = random.Random(seed)
    records = [chance.randbytes(chance.choice([5, 17_000, 40_000]) + n) for n in range(12)]
    data = b"".join(
        false_header(chance.randrange(20_000, 90_000)) * chance.randrange(3) + framed([record])
        for record in records
    ) + framed([bytes(100_000)])
    monkeypatch.setattr(scanner, "CHUNK_BYTES", 1 << 15)
    found = scanned(data, chunk=chance.choice([999, 1 << 20]))
    assert [each for each in found if isinstance(each, bytes)] == [*records, bytes(100_000)]
    monkeypatch.setattr(scanner, "_SHORT", 1 << 30)  # Every frame is checksummed in full.
    assert scanned(data, chunk=1 << 20) == found


def test_a_run_of_false_headers_is_not_checksummed_again_for_each(monkeypatch):
    checksummed = []

    def counting(data, value=0, crc32c=frames.crc32c):
        checksummed.append(len(data))
        return crc32c(data, value)

    monkeypatch.setattr(frames, "kernel", None)
    monkeypatch.setattr(frames, "crc32c", counting)
    monkeypatch.setattr(scanner, "crc32c", counting)
    data = false_header(1_000_000) * 200 + b"\xff" * 1_001_000
    assert len(scanned(data, chunk=1 << 22)) == 200
    assert sum(checksummed) < 5 * len(data)
