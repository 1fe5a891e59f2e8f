"""Index files: a line ``offset size`` a record, as DALI and the tfrecord package write them."""

from __future__ import annotations

import codecs
import io
import os
import warnings
from contextlib import closing

import numpy as np

from typedrecord._base.errors import printable
from typedrecord._framing.frames import HEADER_BYTES, OVERHEAD_BYTES, declared_length
from typedrecord._index.hopping import Bounds
from typedrecord._streams.locations import Input, Location, Sink

INDEX_SUFFIXES = (".idx", ".tfindex")

_RECORD_SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record")
_SPOT_CHECKS = 8
_LINES_A_WRITE = 1 << 16


def read_index(file: Input, size: int, *, unless_older: bool = False) -> Bounds | None:
    """The bounds in the index beside the file, if any. One that does not fit gets a warning."""
    stem, suffix = os.path.splitext(file.base_name)
    stems = [file.base_name, stem] if suffix.lower() in _RECORD_SUFFIXES else [file.base_name]
    for name in (stem + suffix for stem in stems for suffix in INDEX_SUFFIXES):
        text = file.read_sidecar(name)
        if text is None:
            continue
        try:
            bounds = _parse(text)
            _check_against(file, size, bounds)
        except ValueError as problem:
            message = (
                f"{file.name}: ignoring the index {name}, which {problem}. "
                "Delete it, or replace it with `typedrecord index` or Dataset.write_index()"
            )
            warnings.warn(printable(message), stacklevel=2)
        else:
            return None if unless_older and _changed_after(file, name) else bounds
    return None


def _changed_after(file: Input, index_name: str) -> bool:
    if not isinstance(file, Location):
        return False
    return (file.modified() or 0) > (file.sibling(index_name).modified() or 0)


def _parse(text: bytes) -> Bounds:
    is_utf16 = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-16" if is_utf16 else "utf-8-sig")
    try:
        with warnings.catch_warnings(action="ignore"):  # About an empty index, which is valid.
            table = np.loadtxt(lines, [("offset", np.int64), ("size", np.int64)], ndmin=1)
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise ValueError(f"is not lines of 'offset size' ({cause})") from None
    bounds = np.concatenate(([0], table["offset"] + table["size"]), dtype=np.int64)
    misfits = np.flatnonzero((table["offset"] != bounds[:-1]) | (table["size"] < OVERHEAD_BYTES))
    if len(misfits):
        raise ValueError(f"does not lay record {misfits[0]} right after the one before")
    return bounds


def _check_against(file: Input, size: int, bounds: Bounds) -> None:
    if bounds[-1] != size:
        raise ValueError(f"is stale: it covers {bounds[-1]:,} bytes, and the file has {size:,}")
    count = len(bounds) - 1
    with closing(file.open_random()) as opened:
        for record in np.linspace(0, count - 1, min(count, _SPOT_CHECKS), dtype=np.int64):
            start, end = bounds[record : record + 2].tolist()
            if declared_length(opened.read_at(start, HEADER_BYTES)) != end - start - OVERHEAD_BYTES:
                raise ValueError(f"is stale: record {record} is not where it says")


def write_index(destination: Location, bounds: Bounds) -> None:
    def write_lines(sink: Sink) -> None:
        for first in range(0, len(bounds) - 1, _LINES_A_WRITE):
            some = bounds[first : first + _LINES_A_WRITE + 1]
            rows = zip(some[:-1].tolist(), np.diff(some).tolist(), strict=True)
            sink.write(b"".join(b"%d %d\n" % row for row in rows))

    destination.replace_contents(write_lines, fsync=False)
