"""From runs of payloads to records or batches, a chunk at a time.

A group is what one chunk gives; exhaust it before asking for the next. The sync reader chains the
groups, and the async one fetches each in a thread. None passes through from a waiting stream.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._errors import DecodeError, TypedRecordError
from typedrecord._files.fault_policy import Report
from typedrecord._records.codec import Codec
from typedrecord._wire.scanner import FrameRun

T = TypeVar("T")

Runs = Generator[FrameRun | None, None, None]
Groups = Generator[Iterator[T] | None, None, None]
Decoder = Callable[[Runs, Report], Groups[T]]


def record_groups(codec: Codec[T], runs: Runs, report: Report) -> Groups[T]:
    with closing(runs):
        for run in runs:
            yield None if run is None else _records(codec, run, report)


def _records(codec: Codec[T], run: FrameRun, report: Report) -> Iterator[T]:
    buffer, starts, ends = run.payloads.buffer, run.payloads.starts, run.payloads.ends
    unpackers = run.prepared or repeat(codec.unpack, len(run))
    for unpack, start, end in zip(unpackers, starts.tolist(), ends.tolist(), strict=True):
        try:
            record = unpack(buffer[start:end])
        except DecodeError as error:
            report(run.locate(error, int(starts.searchsorted(start))))
        else:
            yield record


def batch_decoder(codec: Codec[Any], size: int, drop_remainder: bool) -> Decoder[Batch]:
    """Good for one pass. Raises at once for a bad size, or a codec that is not a model's."""
    return partial(batch_groups, Batcher(codec, size, drop_remainder))


def batch_groups(batcher: Batcher, runs: Runs, report: Report) -> Groups[Batch]:
    with closing(runs):
        try:
            for run in runs:
                yield None if run is None else _batches(batcher, run, report)
        except TypedRecordError:
            yield iter(batcher.finish())  # The good records before a fault are delivered.
            raise
        yield iter(batcher.finish())


def _batches(batcher: Batcher, run: FrameRun, report: Report) -> Iterator[Batch]:
    def reject(row: int, error: DecodeError) -> None:
        report(run.locate(error, row))

    try:
        yield from batcher.feed(run.payloads, reject, run.prepared)
    except TypedRecordError:
        yield from batcher.finish()
        raise
