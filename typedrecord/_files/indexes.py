"""Where each record of a plain file lies, from its headers or from an index file.

An index file has a line ``offset size`` a record, as DALI and the tfrecord package write them.
"""

from __future__ import annotations

import io
import json
import warnings
from contextlib import closing
from itertools import chain, dropwhile

import numpy as np

from typedrecord._errors import printable
from typedrecord._files.hopping import Bounds, find_frames, sound_bounds, stored_compression
from typedrecord._sets.folders import refuse_if_unsettled
from typedrecord._sets.shard_names import index_names
from typedrecord._sets.shards import Shard
from typedrecord._storage.concurrent import Statuses
from typedrecord._storage.locations import Input, Location, Sink
from typedrecord._wire.frames.compression import CompressedFileError, emptied, named_compression
from typedrecord._wire.frames.frame import HEADER_BYTES, OVERHEAD_BYTES, declared_length

_LINE = np.dtype([("offset", np.int64), ("size", np.int64)])
_SPOT_CHECKS = 8
_SMALL_FILE_BYTES = 1 << 18  # Comparing all its headers takes no longer than comparing a few.
_LINES_A_WRITE = 1 << 16


def index_shard(shard: Shard, size: int, max_record_bytes: int) -> tuple[Bounds, str | None]:
    """The bounds of the records to read, and the digest of the file's checksums if that is known.

    Raises CompressedFileError, or CorruptRecordError if the file is not as it is listed.
    """
    file, entry, selection = shard.file, shard.entry, shard.selection
    if not size and entry is None and named_compression(file.base_name) != "none":
        raise emptied(file.name)
    # An index that fits shows that the file is plain, which saves a request.
    records = None if entry is None else entry.records
    if (bounds := read_index(file, size, records=records, beside=shard.listed)) is not None:
        digest = None
    elif (compression := stored_compression(file, size)) != "none":
        raise CompressedFileError(
            f"random access needs an uncompressed file, and this one is {compression}-compressed: "
            "decompress it, or go through it in order with a Reader",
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


def read_index(
    file: Input, size: int, *, records: int | None = None, beside: Statuses | None = None
) -> Bounds | None:
    """The bounds in the index beside the file, if any. One that does not fit gets a warning.

    `records` is the count in the file's manifest. `beside` is the shard's `listed`.
    """
    for name in index_names(file.base_name):
        text = file.read_sidecar(name) if beside is None or name in beside else None
        if text is None:
            continue
        # It may then describe an earlier file, which only all the headers or the digest can show.
        is_older = _is_older(name, file, beside)
        if is_older and file.is_remote:
            _warn_of_index(file, name, "is older than the file, so all of the file is downloaded")
        if is_older and (file.is_remote or records is not None):
            continue
        try:
            bounds = _parse(text)
            _compare_totals(bounds, size, records)
            if records is not None and file.is_remote:
                return bounds  # A header costs a request, and reading a record checks its own.
            if is_older or size <= _SMALL_FILE_BYTES:
                _compare_all_headers(file, bounds)
            else:
                _compare_some_headers(file, bounds)
        except ValueError as problem:
            _warn_of_index(file, name, str(problem))
        else:
            return bounds
    return None


def _warn_of_index(file: Input, name: str, problem: str) -> None:
    message = (
        f"{file.name}: ignoring the index {name}, which {problem}. "
        "Delete it, or replace it with `typedrecord index` or Dataset.write_index()"
    )
    warnings.warn(printable(message), stacklevel=3)


def _is_older(index_name: str, file: Input, beside: Statuses | None) -> bool:
    if not isinstance(file, Location):
        return False
    index = beside[index_name] if beside else file.sibling(index_name).status()
    return (file.status().modified or 0) > (index.modified or 0)


def _parse(text: bytes) -> Bounds:
    lines = io.TextIOWrapper(io.BytesIO(text), json.detect_encoding(text))
    try:
        rows = dropwhile(lambda line: not line.partition("#")[0].strip(), lines)
        if (first := next(rows, None)) is None:
            return np.zeros(1, np.int64)  # An empty index is valid, and NumPy would warn.
        # The quick parser of older NumPy versions cuts 1.5 down to 1, and wraps a huge number.
        to_int = None if _has_only_small_integers(text) else int
        table = np.loadtxt(chain([first], rows), _LINE, converters=to_int, ndmin=1)
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise ValueError(f"is not lines of 'offset size' ({cause})") from None
    bounds = np.concatenate(([0], table["offset"] + table["size"]), dtype=np.int64)
    misfits = np.flatnonzero((table["offset"] != bounds[:-1]) | (table["size"] < OVERHEAD_BYTES))
    if len(misfits):
        raise ValueError(f"does not lay record {misfits[0]} right after the one before")
    return bounds


def _has_only_small_integers(text: bytes) -> bool:
    zeros = text.translate(bytes.maketrans(b"123456789", b"0" * 9))
    return not zeros.translate(None, b"0 \t\r\n") and b"0" * 19 not in zeros


def _compare_totals(bounds: Bounds, size: int, records: int | None) -> None:
    if bounds[-1] != size:
        raise ValueError(f"is stale: it covers {bounds[-1]:,} bytes, and the file has {size:,}")
    if records not in (None, count := len(bounds) - 1):
        raise ValueError(f"is stale: it lists {count:,} records, and the manifest {records:,}")


def _compare_all_headers(file: Input, bounds: Bounds) -> None:
    """Up to a damaged one, so that the index still leads to the records after that."""
    found = sound_bounds(file, bounds.item(-1))[: len(bounds)]
    if len(misfits := np.flatnonzero(found != bounds[: len(found)])):
        raise _misplaced(misfits[0] - 1)
    if len(found) == 1 < len(bounds):  # The file may be of another kind.
        raise _misplaced(0)


def _compare_some_headers(file: Input, bounds: Bounds) -> None:
    sizes = np.diff(bounds)
    # A single check goes to the last record, whose place depends on all the others.
    spread = np.linspace(len(sizes) - 1, 0, 1 if file.is_remote else _SPOT_CHECKS).astype(np.int64)
    # A line that joins two records or splits one is likely to be the largest or the smallest.
    records = sorted({*spread.tolist(), int(sizes.argmax()), int(sizes.argmin())})
    with closing(file.open_random()) as opened:
        headers = opened.read_many(bounds[records].tolist(), [HEADER_BYTES] * len(records))
    for record, header in zip(records, headers, strict=True):
        if declared_length(header) != sizes[record] - OVERHEAD_BYTES:
            raise _misplaced(record)


def _misplaced(record: int) -> ValueError:
    return ValueError(f"is stale: record {record} is not where it says")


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
