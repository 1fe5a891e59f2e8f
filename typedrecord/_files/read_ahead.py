"""Reading with threads: the same runs and faults in the same order, but fetched ahead of time.

The threads run none of the caller's code. Validators, default factories and the functions given as
`on_invalid` and `on_corrupt` run on the thread that iterates, when their record's turn comes.
"""

import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any

from typedrecord._batches.batcher import Batcher
from typedrecord._files.scan import Events
from typedrecord._records.codec import Codec
from typedrecord._records.model import ModelCodec
from typedrecord._sets.shards import Shard
from typedrecord._wire.frames.scanner import Damage, FrameRun
from typedrecord._wire.payloads import Payloads


@dataclass
class _RecordPreparer:
    """Decodes records, except for validation, which may run the user's code."""

    codec: ModelCodec[Any]
    records_a_task = 8  # Few, since decoded arrays can be far larger than their records.

    def cut(self, payloads: Payloads) -> Iterator[slice]:
        for start in range(0, len(payloads), self.records_a_task):
            yield slice(start, start + self.records_a_task)

    def prepare(self, payloads: Payloads) -> list[Any]:
        """A function for each payload, which takes that payload and finishes its record."""
        codec = self.codec
        finishers: list[Any] = [codec.unpack] * len(payloads)
        for row in range(len(payloads)):
            with suppress(Exception):  # It is decoded again in its turn, and raises then.
                finishers[row] = partial(codec.unpack_assembled, codec.assemble(payloads[row]))
        return finishers


# Does the part of decoding that any thread can. It will `cut` one run after another into pieces,
# and `prepare` each piece. A thread takes pieces of one run until it has `records_a_task` records.
_Preparer = Batcher | _RecordPreparer | None
_Result = list[FrameRun | Damage | None]
_Tasks = Generator[Callable[[], _Result], None, None]

_TASKS_A_THREAD = 2  # One at work and one finished, so that no thread waits for the consumer.


def read_ahead(
    events: Events, shards: Iterable[Shard], decoder: Codec[Any] | Batcher, threads: int
) -> Events:
    """The events of a scan of `shards`, cut up and prepared. The scan must have `keeps_runs`."""
    preparer: _Preparer = decoder if isinstance(decoder, Batcher) else None
    if isinstance(decoder, ModelCodec) and decoder.is_compressed:  # Other decoding holds the GIL.
        preparer = _RecordPreparer(decoder)

    def all_tasks() -> _Tasks:
        with closing(events):  # By whichever thread is reading.
            for event in chain(first, events):
                yield from _tasks(event, preparer)

    if not any(map(_is_stream, shards)):
        first = list(islice(events, 1))
        if isinstance(preparer, Batcher) and first and isinstance(run := first[0], FrameRun):
            preparer = preparer if preparer.repays_a_thread(run.payloads) else None
        # A file is read from start to end, so with nothing to prepare there is work for only one.
        yield from _Workers().results(all_tasks(), threads if preparer else 1)
        return
    # A thread that waited on a pipe could not be stopped, and a file object may be in other use.
    # So this thread reads those, and the others only prepare.
    with closing(events):
        for event in events:
            if len(tasks := list(_tasks(event, preparer))) < 2:
                yield event
            else:
                yield from _Workers().results((task for task in tasks), min(threads, len(tasks)))


def _is_stream(shard: Shard) -> bool:
    try:
        return not (shard.location and shard.file.can_reread())
    except OSError:
        return False  # Opening it raises this again, after the records that come before it.


def _tasks(event: FrameRun | Damage | None, preparer: _Preparer) -> _Tasks:
    """A task is mostly a whole run, so that one thread decodes it while another reads the next."""
    if preparer is None or not isinstance(event, FrameRun):
        yield lambda: [event]
        return

    def prepared(pieces: list[slice]) -> _Result:
        runs = map(event.select, pieces)
        return [replace(run, prepared=preparer.prepare(run.payloads)) for run in runs]

    pieces, first = [], 0
    for rows in preparer.cut(event.payloads):
        pieces.append(rows)
        if rows.stop >= min(first + preparer.records_a_task, len(event)):
            yield partial(prepared, pieces)
            pieces, first = [], rows.stop


class _Workers:
    """Threads that take turns to draw a task from a generator. Each runs the task that it drew.

    Drawing is work too, since it reads the file, and it overlaps with the other threads' tasks.
    Stopping takes no lock, because the garbage collector can do it at any point of any thread.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._turn = threading.Lock()
        self._is_stopped = False
        self._process = os.getpid()
        # One queue for each task, in the order they were drawn, which will hold its result.
        self._outcomes: SimpleQueue[SimpleQueue[_Result | BaseException]] = SimpleQueue()
        # A task is drawn only against a ticket, which comes back when its result is taken.
        self._tickets: SimpleQueue[None] = SimpleQueue()

    def results(self, tasks: _Tasks, threads: int) -> Events:
        """An error is raised in its turn. However this ends, the threads have ended."""
        atexit.register(self._stop)  # Later, Python would freeze the threads wherever they are.
        try:
            for _ in range(threads * _TASKS_A_THREAD):
                self._tickets.put(None)
            for _ in range(threads):
                work = partial(contextvars.copy_context().run, self._work, tasks)
                self._threads.append(threading.Thread(None, work, "typedrecord", daemon=True))
                self._threads[-1].start()
            while isinstance(outcome := self._next_outcome(), list):
                self._tickets.put(None)
                yield from outcome
            if not isinstance(outcome, StopIteration):
                raise outcome
        finally:
            self._stop()
            atexit.unregister(self._stop)

    def _next_outcome(self) -> _Result | BaseException:
        if self._process != os.getpid():
            raise ValueError("this pass reads with threads, which a fork does not copy: start anew")
        if self._is_stopped:
            raise ValueError("this pass was stopped, since Python is exiting")
        return self._outcomes.get().get()

    def _work(self, tasks: _Tasks) -> None:
        while True:
            with self._turn:
                self._tickets.get()
                outcome: SimpleQueue[_Result | BaseException] = SimpleQueue()
                self._outcomes.put(outcome)
                try:
                    if self._is_stopped:
                        tasks.close()
                    task = next(tasks)
                except BaseException as error:
                    outcome.put(error)
                    self._tickets.put(None)  # For the next thread, which will end here too.
                    return
            try:
                outcome.put(task())
            except BaseException as error:
                outcome.put(error)
            del task, outcome  # Or they would hold their memory while this thread waits.

    def _stop(self) -> None:
        self._is_stopped = True
        self._tickets.put(None)
        if self._process == os.getpid() and threading.current_thread() not in self._threads:
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join()
