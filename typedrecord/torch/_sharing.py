"""Integers that a process shares with its DataLoader's workers, even those that are running."""

from __future__ import annotations

import multiprocessing
import os
from typing import Any

import torch
from torch.utils.data import get_worker_info

_ROWS = 64


class SharedIntegers:
    """A row of integers in shared memory. A copy, or an ordinary pickle, has its own.

    Ranks that were forked or spawned from one script inherit the same memory, and must not disturb
    each other. So there are more rows, each ending in the id of the process that owns it. A process
    sees the first row until it calls `take_own_row`, and its workers see what it sees.
    """

    def __init__(self, count: int) -> None:
        table = torch.zeros((_ROWS, count + 1), dtype=torch.int64, device="cpu")
        self.__setstate__((table, 0))

    def __getstate__(self) -> tuple[Any, int]:
        return self._table, self._own_row() or 0

    def __setstate__(self, state: tuple[Any, int]) -> None:
        self._table: Any = state[0]
        if not self._table.is_shared():
            rows = self._table.share_memory_().numpy()
            rows[0], rows[1:] = rows[state[1]], 0
            rows[0, -1] = os.getpid()

    def __getitem__(self, index: int | slice) -> Any:
        return self._table.numpy()[self._own_row() or 0, index].tolist()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._table.numpy()[self._own_row() or 0, index] = value

    @property
    def has_own_row(self) -> bool:
        return self._own_row() is not None

    def take_own_row(self) -> None:
        """It starts as a copy of the first. In a worker this does nothing."""
        if get_worker_info() is None and not self.has_own_row:
            rows, process = self._table.numpy(), os.getpid()
            # Each starts looking at another row, so that ranks do not race for the same one.
            order = [1 + (process + step) % (_ROWS - 1) for step in range(_ROWS - 1)]
            row = next((row for row in order if not rows[row, -1]), order[0])
            rows[row, :-1], rows[row, -1] = rows[0, :-1], process

    def _own_row(self) -> int | None:
        owners: list[int] = self._table.numpy()[:, -1].tolist()
        parent = multiprocessing.parent_process() if get_worker_info() else None
        for process in (os.getpid(), parent.pid if parent else None):
            if process in owners:
                return owners.index(process)
        return None
