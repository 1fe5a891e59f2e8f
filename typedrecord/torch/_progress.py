"""Where the next pass starts, and how far the present one has come."""

import logging
import multiprocessing
import os
from dataclasses import astuple, fields
from typing import Any

import torch
from torch.utils.data import get_worker_info

from typedrecord.torch import _trainers
from typedrecord.torch._epochs import Bookmark

_log = logging.getLogger("typedrecord")

# One block of shared memory holds all of these, since each block takes a file descriptor.
_EPOCH, _START = 0, 1  # As `set_epoch` left them.
_IS_USED = 2  # Whether a pass has begun since the epoch was set or a state was loaded.
_IS_FINISHED = 3  # Whether one has also ended. Trainers begin passes that they never use.
_RAN_IN_WORKERS = 4
_HAS_WARNED = 5
_IS_LOADED = 6
_LOADED = slice(7, 7 + len(fields(Bookmark)))
_PASS_FLAGS = slice(_IS_USED, _RAN_IN_WORKERS + 1)
_ROWS = 64


class _SharedIntegers:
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


class Progress:
    """What the main process and its workers know of a dataset's passes."""

    def __init__(self) -> None:
        self.latest: Bookmark | None = None
        """Of the pass that this process is in."""
        self._shared = _SharedIntegers(_LOADED.stop)
        self.loaded_in_worker: Bookmark | None = None
        self._is_users_epoch = False
        self._given: tuple[int, int] | None = (0, 0)  # Not shared: a worker has it as it was made.

    def set_epoch(self, epoch: int, start: int, *, order_matters: bool) -> None:
        """Raises ValueError if a trainer's timing would give a pass the wrong epoch."""
        shared = self._shared
        shared.take_own_row()
        is_late = _trainers.lightning_has_begun_the_pass()
        by_accelerate = _trainers.accelerate_is_calling()
        overwrites = by_accelerate and not shared[_IS_USED]
        is_same = epoch == shared[_EPOCH] and start in (0, shared[_START])
        if order_matters and not is_same and is_late:
            raise ValueError(
                "Lightning began this pass before on_train_epoch_start, so set_epoch would reach "
                f"only some workers, and records would be lost: {_trainers.LIGHTNING_RECIPE}"
            )
        if order_matters and not is_same and overwrites and self._is_users_epoch:
            raise ValueError(
                f"a loader that went through accelerator.prepare would replace epoch "
                f"{shared[_EPOCH]}, which you gave the dataset, with its own count, {epoch}: call "
                f"loader.set_epoch({shared[_EPOCH]}) too, or leave the loader unprepared"
            )
        self._is_users_epoch = not by_accelerate
        if is_same and (is_late or overwrites):
            return  # A trainer that repeats the epoch must not undo a `start` or a loaded state.
        is_loaded_epoch = (epoch, start) == (Bookmark(*shared[_LOADED]).epoch, 0)
        if shared[_IS_USED] or not (by_accelerate or is_loaded_epoch):
            shared[_IS_LOADED] = False
        shared[_EPOCH], shared[_START], shared[_PASS_FLAGS] = epoch, start, False
        self._given = epoch, start
        if self.latest is not None and (epoch, start) != (self.latest.epoch, 0):
            self.latest = None

    def load(self, mark: Bookmark) -> None:
        self.latest = None
        if get_worker_info() is not None:
            self.loaded_in_worker = mark
        else:
            self._shared.take_own_row()
            self._shared[_LOADED], self._shared[_IS_LOADED] = astuple(mark), True
            self._shared[_PASS_FLAGS] = False

    def upcoming(self) -> Bookmark:
        """Where a pass would start now."""
        if self.loaded_in_worker is not None:
            return self.loaded_in_worker
        if self._shared[_IS_LOADED]:
            return Bookmark(*self._shared[_LOADED])
        return Bookmark(self._shared[_EPOCH], self._shared[_START])

    def changed_under_new_worker(self) -> bool:
        """Whether `set_epoch` came between the making of this worker and its first pass."""
        given, self._given = self._given, None
        has_changed = given not in (None, (self._shared[_EPOCH], self._shared[_START]))
        return has_changed and self._shared.has_own_row and _trainers.loader_is_starting_a_pass()

    def begin(self, mark: Bookmark) -> None:
        """A loaded state serves one pass. Several workers leave it, since each must see it."""
        self.latest, self.loaded_in_worker = mark, None
        if mark.workers == 1 and self._shared[_IS_LOADED]:
            self._shared.take_own_row()
            self._shared[_IS_LOADED] = not self._shared.has_own_row

    def count_pass(self, *, order_repeats: bool) -> None:
        """One process calls this as each pass begins, and `finish_pass` as it ends."""
        shared = self._shared
        if not shared.has_own_row:
            return  # Other ranks would count in the same row.
        if shared[_IS_FINISHED] and shared[_IS_LOADED]:
            raise ValueError(
                "the workers have finished the pass that load_state_dict resumed, and would read "
                "only that part of the epoch again: call dataset.set_epoch(epoch) before each pass"
            )
        if shared[_IS_FINISHED] and order_repeats and not shared[_HAS_WARNED]:
            shared[_HAS_WARNED] = True
            _log.warning(
                "RecordDataset has a seed, and set_epoch was not called since the last pass, so "
                "this pass has the same order. Call dataset.set_epoch(epoch) before each one. "
                "Lightning does not: %s",
                _trainers.LIGHTNING_RECIPE,
            )
        shared[_IS_USED], shared[_RAN_IN_WORKERS] = True, get_worker_info() is not None

    def finish_pass(self) -> None:
        if self._shared.has_own_row:
            # Not if `set_epoch` was called meanwhile.
            self._shared[_IS_FINISHED] = self._shared[_IS_USED]

    @property
    def has_finished_a_pass(self) -> bool:
        return bool(self._shared[_IS_FINISHED])

    def current(self) -> Bookmark:
        """Raises RuntimeError in the main process if workers did the reading."""
        if self._shared[_RAN_IN_WORKERS] and get_worker_info() is None:
            raise RuntimeError(
                "the DataLoader's workers read this dataset, and only they know how far they "
                "are: use torchdata's StatefulDataLoader and save its state_dict, or use "
                "global_shuffle=True and set_epoch(epoch, start=...)"
            )
        return self.latest or self.upcoming()
