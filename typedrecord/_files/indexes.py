"""Where each record of a plain file lies, by hopping from header to header or from an index.

An index file has a line ``offset size`` a record, as DALI and the tfrecord package write them.
"""

import io
import json
import sys
import warnings
from array import array
from collections.abc import Iterator
from itertools import chain, dropwhile

import numpy as np
from numpy.typing import NDArray

from typedrecord._errors import CorruptRecordError, printable
from typedrecord._files.scan import ScanOptions, count_records, scan_plain
from typedrecord._sets.folders import refuse_if_unsettled
from typedrecord._sets.shard_names import index_names
from typedrecord._sets.shards import Shard
from typedrecord._storage.locations import Input, Location, Sink
from typedrecord._wire.frames.compression import (
    CompressedFileError,
    Compression,
    detect,
    emptied,
    named_compression,
)
from typedrecord._wire.frames.frame import (
    FOOTER_BYTES,
    HEADER_BYTES,
    OVERHEAD_BYTES,
    RecordDigest,
    declared_length,
    footers,
    whole_frames,
)

# Where each frame starts, and last where the file ends.
Bounds = NDArray[np.int64]

_BLOCK_BYTES = 1 << 18
_REMOTE_BLOCK_BYTES = 1 << 24
_LINE = np.dtype([("offset", np.int64), ("size", np.int64)])
_SPOT_CHECKS = 8
_SMALL_FILE_BYTES = 1 << 18  # Comparing all its headers takes no longer than comparing a few.
_LINES_A_WRITE = 1 << 16


def stored_compression(file: Input, size: int) -> Compression:
    if not size:
        return "none"
    with file.open() as opened:
        return detect(opened.read_at(0, HEADER_BYTES))


def _hop(file: Input, size: int, max_record_bytes: int) -> Iterator[tuple[Bounds, bytes]]:
    """The ends and the footers of frames, some at a time, as far as the headers are sound."""
    block_bytes, large_bytes = _BLOCK_BYTES, file.seek_bytes
    if file.is_remote:  # A request costs megabytes, so only a record that fills a block is jumped.
        block_bytes = large_bytes = _REMOTE_BLOCK_BYTES
    offset = 0
    with file.open() as opened:
        block = opened.read_at(0, file.seek_bytes) if size else b""
        while (length := declared_length(block)) is not None:
            end = offset + length + OVERHEAD_BYTES
            if length > max_record_bytes or end > size:
                return
            if end - offset <= len(block):
                view = memoryview(block)[: size - offset]
                payloads = whole_frames(view, 0, max_record_bytes, check_payloads=False)
                ends = payloads.ends + (offset + FOOTER_BYTES)
                yield ends, footers(payloads)
                block, offset = block[int(ends[-1]) - offset :], int(ends[-1])
                if len(block) < HEADER_BYTES and offset < size:
                    block = opened.read_at(offset, block_bytes)
            else:
                # After a large record expect another, and read no more than its header.
                ahead = HEADER_BYTES if length > large_bytes else block_bytes
                block = opened.read_at(end - FOOTER_BYTES, FOOTER_BYTES + ahead)
                yield np.array([end], np.int64), block[:FOOTER_BYTES]
                block, offset = block[FOOTER_BYTES:], end


def boundary_before(
    file: Input, size: int, max_record_bytes: int, offset: int, record: int
) -> tuple[int, RecordDigest]:
    """Where the last sound frame starts that ends by `offset`, and is not after `record`.

    It also gives the tally of the records before that frame, so a scan from there goes as one from
    0 would. Searching for a header near `offset` would be quicker, but a payload may hold frames.
    """
    tally, left = RecordDigest(), record + 1
    start = end = 0
    last_footer = b""
    for ends, found in _hop(file, size, max_record_bytes):
        if count := min(int(ends.searchsorted(offset, "right")), left):
            left -= count
            start, end = (int(ends[count - 2]) if count > 1 else end), int(ends[count - 1])
            passed = last_footer + found[: count * FOOTER_BYTES]
            tally.add(passed[:-FOOTER_BYTES])
            last_footer = passed[-FOOTER_BYTES:]
        if count < len(ends):
            break
    return start, tally


def _sound_frames(file: Input, size: int, max_record_bytes: int) -> tuple[Bounds, str]:
    """The bounds of the frames, as far as their headers are sound, and their digest."""
    bounds, tally = array("q", [0]), RecordDigest()
    for ends, found in _hop(file, size, max_record_bytes):
        bounds.frombytes(ends.tobytes())
        tally.add(found)
    return np.frombuffer(bounds, np.int64), tally.digest


def find_frames(file: Input, size: int, max_record_bytes: int) -> tuple[Bounds, str]:
    """Every frame's bounds, and their digest. Raises CorruptRecordError as `count_frames` does."""
    bounds, digest = _sound_frames(file, size, max_record_bytes)
    if bounds[-1] != size:
        _count_from(file, bounds.item(-1), len(bounds) - 1, max_record_bytes)
        raise CorruptRecordError("the file changed while it was being indexed", path=file.name)
    return bounds, digest


def count_frames(file: Input, size: int, max_record_bytes: int) -> int:
    """Raises CorruptRecordError for a bad header, or a last record that is torn or damaged."""
    offset, tally = boundary_before(file, size, max_record_bytes, size, sys.maxsize)
    return tally.records + _count_from(file, offset, tally.records, max_record_bytes)


def _count_from(file: Input, offset: int, record: int, max_record_bytes: int) -> int:
    """The scanner goes on where hopping stopped, since it words every fault."""
    options = ScanOptions(max_record_bytes=max_record_bytes)
    with file.open(offset) as stream:
        return count_records(scan_plain(stream, file.name, options, offset=offset, record=record))


def index_shard(shard: Shard, size: int, max_record_bytes: int) -> tuple[Bounds, str | None]:
    """The bounds of the records to read, and the digest of the file's checksums if that is known.

    Raises CompressedFileError, or CorruptRecordError if the file is not as it is listed.
    """
    file, entry, selection = shard.file, shard.entry, shard.selection
    if not size and entry is None and named_compression(file.base_name) != "none":
        raise emptied(file.name)
    # An index that fits shows that the file is plain, which saves a request.
    if (bounds := read_index(shard, size)) is not None:
        digest = None
    elif (compression := stored_compression(file, size)) != "none":
        raise CompressedFileError(
            f"random access needs uncompressed files, and this one is {compression}-compressed: "
            "decompress it, or go through it in order with a Reader or, in PyTorch, with "
            "shuffle_buffer and interleave",
            path=file.name,
        )
    else:
        bounds, digest = find_frames(file, size, max_record_bytes)
    if entry is not None and (fault := entry.mismatch(file.name, size, len(bounds) - 1, digest)):
        raise fault
    if selection is not None:
        if fault := selection.mismatch(file.name, len(bounds) - 1):
            raise fault
        bounds = bounds[selection.records.start :][: len(selection.records) + 1]
    return bounds, digest if entry is None else entry.digest


def read_index(shard: Shard, size: int) -> Bounds | None:
    """The bounds in the index beside the file, if any. One that does not fit gets a warning."""
    file, listed = shard.file, shard.listed
    if not isinstance(file, Location):
        return None
    for name in index_names(file.base_name):
        index = file.sibling(name)
        if (listed is not None and name not in listed) or (text := index.contents()) is None:
            continue
        # It may then describe an earlier file, which only all the headers or the digest can show.
        written = (listed[name] if listed else index.status()).modified
        is_older = (file.status().modified or 0) > (written or 0)
        try:
            if is_older and file.is_remote:
                raise ValueError("is older than the file, so all of the file is downloaded")
            if not (is_older and shard.entry):
                _check_index(bounds := _parse(text), shard, size, is_older)
                return bounds
        except ValueError as problem:
            message = (
                f"{file.name}: ignoring the index {name}, which {problem}. "
                "Delete it, or replace it with `typedrecord index` or Dataset.write_index()"
            )
            warnings.warn(printable(message), stacklevel=2)
    return None


def _parse(text: bytes) -> Bounds:
    lines = io.TextIOWrapper(io.BytesIO(text), json.detect_encoding(text))
    try:
        rows = dropwhile(lambda line: not line.partition("#")[0].strip(), lines)
        if (first := next(rows, None)) is None:
            return np.zeros(1, np.int64)  # An empty index is valid, and NumPy would warn.
        # The quick parser of older NumPy versions cuts 1.5 down to 1, and wraps a huge number.
        zeros = text.translate(bytes.maketrans(b"123456789", b"0" * 9))
        to_int = int if zeros.translate(None, b"0 \t\r\n") or b"0" * 19 in zeros else None
        table = np.loadtxt(chain([first], rows), _LINE, converters=to_int, ndmin=1)
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise ValueError(f"is not lines of 'offset size' ({cause})") from None
    bounds = np.concatenate(([0], table["offset"] + table["size"]), dtype=np.int64)
    misfits = np.flatnonzero((table["offset"] != bounds[:-1]) | (table["size"] < OVERHEAD_BYTES))
    if len(misfits):
        raise ValueError(f"does not lay record {misfits[0]} right after the one before")
    return bounds


def _check_index(bounds: Bounds, shard: Shard, size: int, is_older: bool) -> None:
    """Raises ValueError unless the bounds fit the file and its manifest."""
    file, entry, count = shard.file, shard.entry, len(bounds) - 1
    if bounds[-1] != size:
        raise ValueError(f"is stale: it covers {bounds[-1]:,} bytes, and the file has {size:,}")
    if entry and (listed := entry.records) != count:
        raise ValueError(f"is stale: it lists {count:,} records, and the manifest {listed:,}")
    if not count or (entry and file.is_remote):
        return  # A header costs a request, and reading a record checks its own.
    if is_older or size <= _SMALL_FILE_BYTES:
        # All headers up to a damaged one, so that the index still leads to the records after that.
        # If not even the first is sound, the file may be of another kind.
        ends = _sound_frames(file, size, size)[0][1 : count + 1]
        misplaced = np.flatnonzero(ends != bounds[1 : len(ends) + 1]).tolist() if len(ends) else [0]
    else:
        misplaced = _spot_check(file, bounds)
    if misplaced:
        raise ValueError(f"is stale: record {misplaced[0]} is not where it says")


def _spot_check(file: Input, bounds: Bounds) -> list[int]:
    """Of a few records, those whose headers disagree with the bounds."""
    lengths = np.diff(bounds) - OVERHEAD_BYTES
    # A single check goes to the last record, whose place depends on all the others.
    spread = np.linspace(len(lengths) - 1, 0, 1 if file.is_remote else _SPOT_CHECKS).astype(int)
    # A line that joins two records or splits one is likely to be the largest or the smallest.
    records = sorted({*spread.tolist(), int(lengths.argmax()), int(lengths.argmin())})
    with file.open() as opened:
        headers = opened.read_many(bounds[records].tolist(), [HEADER_BYTES] * len(records))
    declared = zip(records, map(declared_length, headers), strict=True)
    return [record for record, length in declared if length != lengths[record]]


def write_index(shard: Shard, bounds: Bounds, suffix: str) -> None:
    """Save what `index_shard` gave. Raises ValueError for a file object."""
    file = shard.file
    if shard.location is None:
        raise ValueError(f"{file.name!r} is a file object, so an index has nowhere to go")
    if shard.is_arriving:
        refuse_if_unsettled(shard.location)  # Its journal may remove the index.
    if shard.selection is not None:  # An index covers the whole file.
        size = file.size() or 0
        bounds, _ = find_frames(file, size, size)

    def write_lines(sink: Sink) -> None:
        for first in range(0, len(bounds) - 1, _LINES_A_WRITE):
            some = bounds[first : first + _LINES_A_WRITE + 1]
            rows = zip(some[:-1].tolist(), np.diff(some).tolist(), strict=True)
            sink.write(b"".join(b"%d %d\n" % row for row in rows))

    shard.location.sibling(file.base_name + suffix).replace_contents(write_lines, fsync=False)
