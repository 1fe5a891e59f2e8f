"""From runs of payloads to records or batches, a chunk at a time.

A group is what one run gives; exhaust it before asking for the next. The sync reader chains the
groups, and the async one fetches each in a thread. None passes through from a waiting stream.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import repeat
from operator import length_hint
from typing import Any

from typedrecord._batches.batch import Batch
from typedrecord._batches.batcher import Batcher
from typedrecord._errors import DecodeError, TypedRecordError
from typedrecord._files import T
from typedrecord._files.fault_policy import Report
from typedrecord._files.scan import Events
from typedrecord._records.codec import Codec
from typedrecord._wire.frames.scanner import Damage, FrameRun

Runs = Generator[FrameRun | None, None, None]
Groups = Generator[Iterable[T] | None, None, None]
# Takes an invalid record's payload and error, and returns what to give in its place.
Divert = Callable[[bytes, DecodeError], object]


def reported(events: Events, report: Report) -> Runs:
    with closing(events):
        for event in events:
            if isinstance(event, Damage):
                report(event.error)
            else:
                yield event


def groups_in(
    runs: Runs, decoder: Codec[Any] | Batcher, report: Report, divert: Divert | None = None
) -> Groups[Any]:
    """Records from a codec, or batches from a batcher. All that came before a fault is given."""
    with closing(runs):
        if not isinstance(decoder, Batcher):
            for run in runs:
                yield None if run is None else _records(decoder, run, report, divert)
            return
        try:
            for run in runs:
                yield None if run is None else _batches(decoder, run, report)
        except TypedRecordError:
            yield decoder.finish()
            raise
        yield decoder.finish()


def _records(
    codec: Codec[Any], run: FrameRun, report: Report, divert: Divert | None
) -> Iterator[Any]:
    buffer, starts = run.payloads.buffer, iter(run.payloads.starts.tolist())
    unpackers = run.prepared or repeat(codec.unpack, len(run))
    for unpack, start, end in zip(unpackers, starts, run.payloads.ends.tolist(), strict=True):
        try:
            record = unpack(buffer[start:end])
        except DecodeError as error:
            run.locate(error, len(run) - length_hint(starts) - 1)  # Counting rows would be slower.
            if divert is None:
                report(error)
                continue
            record = divert(bytes(buffer[start:end]), error)
        yield record


def _batches(batcher: Batcher, run: FrameRun, report: Report) -> Iterator[Batch]:
    def reject(row: int, error: DecodeError) -> None:
        report(run.locate(error, row))

    try:
        yield from batcher.feed(run.payloads, reject, run.prepared)
    except TypedRecordError:
        yield from batcher.finish()
        raise


def chained(groups: Groups[T]) -> Generator[T, None, None]:
    with closing(groups):
        for group in groups:
            yield from group or ()


def records_in(runs: Runs, codec: Codec[T], report: Report) -> Generator[T, None, None]:
    return chained(groups_in(runs, codec, report))


def batches_in(runs: Runs, batcher: Batcher, report: Report) -> Generator[Batch, None, None]:
    return chained(groups_in(runs, batcher, report))
