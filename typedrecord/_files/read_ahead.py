"""Reading with threads: the same runs and faults in the same order, but fetched ahead of time.

The threads run none of the caller's code. Validators, default factories and the functions given as
`on_invalid` and `on_corrupt` run on the thread that iterates, when their record's turn comes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Protocol

from typedrecord._errors import TypedRecordError
from typedrecord._files.decoding import Runs
from typedrecord._files.fault_policy import Report
from typedrecord._files.plan import Plan
from typedrecord._sets.shards import Shard
from typedrecord._storage.workers import Tasks, Workers
from typedrecord._wire.payloads import Payloads
from typedrecord._wire.scanner import FrameRun


class Preparer(Protocol):
    """The part of decoding that any thread can do."""

    records_a_task: int
    """A thread takes pieces of one run until it has this many records, or the run ends."""

    def cut(self, payloads: Payloads) -> Iterator[slice]:
        """Divide a run into pieces. This is called for one run after another."""

    def prepare(self, payloads: Payloads) -> Any:
        """What becomes a piece's `prepared`."""


def runs_ahead(plan: Plan, report: Report, preparer: Preparer | None, threads: int) -> Runs:
    """`plan.runs`, cut up and prepared. The plan's options must have `keeps_runs`."""
    if not any(_is_stream(part.shard) for part in plan.parts()):
        yield from _read_and_prepare(plan, report, preparer, threads)
    else:
        yield from _only_prepare(plan.runs(report), preparer, threads)


def _is_stream(shard: Shard) -> bool:
    try:
        return not (shard.location and shard.file.can_reread())
    except OSError:
        return False  # Opening it raises this again, after the records that come before it.


def _read_and_prepare(plan: Plan, report: Report, preparer: Preparer | None, threads: int) -> Runs:
    # A file is read from start to end, so with nothing to prepare there is work for only one.
    workers: Workers[list[FrameRun] | TypedRecordError] = Workers(threads if preparer else 1)

    def tasks() -> Tasks[list[FrameRun]]:
        with closing(plan.runs(workers.post)) as runs:
            for run in runs:
                assert run is not None  # Only a stream waits, and these are files.
                yield from _tasks(run, preparer)

    with closing(workers.results(tasks())) as results:
        for result in results:
            if isinstance(result, list):
                yield from result
            else:
                report(result)


def _only_prepare(runs: Runs, preparer: Preparer | None, threads: int) -> Runs:
    """For pipes and the caller's own file objects, which the calling thread reads.

    A thread that waited on a pipe could not be stopped, and a file object may be in other use.
    """
    with closing(runs):
        for run in runs:
            tasks = [] if run is None else list(_tasks(run, preparer))
            if len(tasks) < 2:
                yield run
                continue
            workers: Workers[list[FrameRun]] = Workers(min(threads, len(tasks)))
            with closing(workers.results(task for task in tasks)) as results:
                yield from chain.from_iterable(results)


def _tasks(run: FrameRun, preparer: Preparer | None) -> Tasks[list[FrameRun]]:
    """A task is mostly a whole run, so that one thread decodes it while another reads the next."""
    if preparer is None:
        yield lambda: [run]
        return
    pieces, first = [], 0
    for rows in preparer.cut(run.payloads):
        pieces.append(rows)
        if rows.stop >= min(first + preparer.records_a_task, len(run)):
            yield partial(_prepared, run, pieces, preparer)
            pieces, first = [], rows.stop


def _prepared(run: FrameRun, pieces: list[slice], preparer: Preparer) -> list[FrameRun]:
    runs = map(run.select, pieces)
    return [replace(piece, prepared=preparer.prepare(piece.payloads)) for piece in runs]
