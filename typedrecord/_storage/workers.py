"""Threads that work ahead of a consumer, who gets their results in order."""

from __future__ import annotations

import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
Tasks = Generator[Callable[[], T], None, None]

_TASKS_A_THREAD = 2  # One at work and one finished, so that no thread waits for the consumer.


@dataclass(frozen=True)
class _Ending:
    error: BaseException | None


class _Stopped(BaseException):
    """Unwinds a worker whose consumer has gone."""


class Workers(Generic[T]):
    """Good for one call of `results`.

    The threads take turns to draw a task from a generator, and each runs the task that it drew.
    Drawing is work too, such as reading a file, and it overlaps with the other threads' tasks.

    Stopping takes no lock, because the garbage collector can do it at any point of any thread.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._threads: list[threading.Thread] = []
        self._turn = threading.Lock()
        self._is_stopped = False
        self._process = os.getpid()
        # One queue for each task, in the order they were drawn, which will hold its result.
        self._outcomes: SimpleQueue[SimpleQueue[T | _Ending]] = SimpleQueue()
        # A task is drawn only against a ticket, which comes back when its result is taken.
        self._tickets: SimpleQueue[None] = SimpleQueue()
        for _ in range(count * _TASKS_A_THREAD):
            self._tickets.put(None)

    def results(self, tasks: Tasks[T]) -> Generator[T, None, None]:
        """What each task returns. An error from a task or from `tasks` is raised in its turn.

        However this ends, the threads have ended and `tasks` is closed.
        """
        atexit.register(self._stop)  # Later, Python would freeze the threads wherever they are.
        try:
            for _ in range(self._count):
                run = contextvars.copy_context().run
                thread = threading.Thread(
                    None, run, "typedrecord", (self._work, tasks), daemon=True
                )
                self._threads.append(thread)
                thread.start()
            while not isinstance(outcome := self._next_outcome(), _Ending):
                self._tickets.put(None)
                yield outcome
            if outcome.error is not None:
                raise outcome.error
        finally:
            self._stop()
            atexit.unregister(self._stop)

    def post(self, result: T) -> None:
        """For the generator of tasks: put a result in line without yielding a task for it."""
        self._join_line().put(result)
        self._take_ticket()

    def _next_outcome(self) -> T | _Ending:
        if self._process != os.getpid():
            raise ValueError("this pass reads with threads, which a fork does not copy: start anew")
        if self._is_stopped:
            raise ValueError("this pass was stopped, since Python is exiting")
        return self._outcomes.get().get()

    def _work(self, tasks: Tasks[T]) -> None:
        while True:
            with self._turn:
                try:
                    self._take_ticket()
                    task = next(tasks)
                except BaseException as error:
                    is_end = isinstance(error, StopIteration)
                    self._join_line().put(_Ending(None if is_end else error))
                    self._tickets.put(None)  # For the next thread, which will end here too.
                    tasks.close()
                    return
                outcome = self._join_line()
            try:
                outcome.put(task())
            except BaseException as error:
                outcome.put(_Ending(error))
            del task, outcome  # Or they would hold their memory while this thread waits.

    def _take_ticket(self) -> None:
        self._tickets.get()
        if self._is_stopped:
            raise _Stopped

    def _join_line(self) -> SimpleQueue[T | _Ending]:
        outcome: SimpleQueue[T | _Ending] = SimpleQueue()
        self._outcomes.put(outcome)
        return outcome

    def _stop(self) -> None:
        self._is_stopped = True
        self._tickets.put(None)
        if self._process == os.getpid() and threading.current_thread() not in self._threads:
            for thread in filter(threading.Thread.is_alive, self._threads):
                thread.join()
