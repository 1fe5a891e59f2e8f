"""Keeps a bounded number of files open for many threads."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from typedrecord._storage.locations import Input, RandomAccess

# A local file's inode, size and time. Every read makes one, and a plain tuple is the quickest.
Version = tuple[int, int, int]


@dataclass(slots=True)
class _Handle:
    file: RandomAccess
    users: int = 0


class FilePool:
    """Closes the least recently used idle file to make room, and waits if none is idle."""

    def __init__(self, files: Sequence[Input], limit: int) -> None:
        self._files = files
        self.limit = limit
        self._handles: OrderedDict[int, _Handle] = OrderedDict()
        self._start_afresh()
        weakref.finalize(self, _close_all, self._handles)
        _pools.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return FilePool, (self._files, self.limit)

    def read(
        self, number: int, offsets: Sequence[int], sizes: Sequence[int]
    ) -> tuple[list[bytes], Version | None]:
        """Some ranges of a file, and a local file's version once they were read."""
        with self._lock:
            handle = self._handles.get(number) or self._open(number)
            self._handles.move_to_end(number)
            handle.users += 1
        try:
            return handle.file.read_many(offsets, sizes), handle.file.version()
        finally:
            with self._lock:
                handle.users -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Close every file, once its reads are over. Later reads open files again."""
        with self._lock:
            self._changed.wait_for(lambda: not any(h.users for h in self._handles.values()))
            _close_all(self._handles)

    def _open(self, number: int) -> _Handle:
        while number not in self._handles:
            if len(self._handles) < self.limit:
                self._handles[number] = _Handle(self._files[number].open_random())
                continue
            idle = next((n for n, handle in self._handles.items() if not handle.users), None)
            if idle is None:
                self._changed.wait()
            else:
                self._handles.pop(idle).file.close()
        return self._handles[number]

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        _close_all(self._handles)


def _close_all(handles: OrderedDict[int, _Handle]) -> None:
    while handles:
        handles.popitem()[1].file.close()


_pools: weakref.WeakSet[FilePool] = weakref.WeakSet()


def _reset_after_fork() -> None:
    # The threads that held locks and handles do not exist in the child.
    for pool in _pools:
        pool._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
