"""Waiting for many remote requests at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from typedrecord._storage.locations import Input

Item = TypeVar("Item")
File = TypeVar("File", bound=Input)
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

FILES_AT_ONCE = 16


class Threads(ThreadPoolExecutor):
    """A pool that works in the caller's thread once Python is exiting and starts no others."""

    def submit(
        self,
        work: Callable[Arguments, Result],
        /,
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Future[Result]:
        try:
            return super().submit(work, *arguments, **options)
        except RuntimeError:
            done: Future[Result] = Future()
        try:
            done.set_result(work(*arguments, **options))
        except Exception as error:
            done.set_exception(error)
        return done


def map_at_once(work: Callable[[Item], Result], items: Sequence[Item], limit: int) -> list[Result]:
    """The results in order. The first error in that order is raised, and the rest is dropped."""
    if len(items) < 2:
        return [work(item) for item in items]
    threads = Threads(limit, "typedrecord")
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def map_files(work: Callable[[File], Result], files: Sequence[File]) -> list[Result]:
    """`work` for each file: one by one on a local disk, and many at a time over a network."""
    if any(file.is_remote for file in files):
        return map_at_once(work, files, FILES_AT_ONCE)
    return [work(file) for file in files]
