"""Where the next pass starts, and how far the present one has come."""

from __future__ import annotations

import logging
from dataclasses import astuple, fields

from torch.utils.data import get_worker_info

from typedrecord.torch import _trainers
from typedrecord.torch._epochs import Bookmark
from typedrecord.torch._sharing import SharedIntegers
from typedrecord.torch._trainers import Advice

_log = logging.getLogger("typedrecord")

# One block of shared memory holds all of these, since each block takes a file descriptor.
_EPOCH, _START = 0, 1  # As `set_epoch` left them.
_SET_BY_USER = 2  # And not by Accelerate.
_PASSES = 3  # Begun since the epoch was set or a state was loaded.
_SPARE_PASSES = 4  # How many of those a trainer begins and never uses.
_RAN_IN_WORKERS = 5
_IS_LOADED = 6
_LOADED = slice(7, 7 + len(fields(Bookmark)))
_WARNED = {advice: _LOADED.stop + index for index, advice in enumerate(Advice)}


class Progress:
    """What the main process and its workers know of a dataset's passes."""

    def __init__(self) -> None:
        self.latest: Bookmark | None = None
        """Of the pass that this process is in."""
        self._shared = SharedIntegers(_LOADED.stop + len(_WARNED))
        self._loaded_in_worker: Bookmark | None = None

    def warn(self, advice: Advice) -> None:
        """Once, however many workers come and go."""
        if not self._shared[_WARNED[advice]]:
            self._shared[_WARNED[advice]] = True
            _log.warning(advice.value)

    def set_epoch(self, epoch: int, start: int, *, order_matters: bool) -> None:
        shared = self._shared
        shared.take_own_row()
        is_unused = not shared[_PASSES]
        by_accelerate = _trainers.is_called_by_accelerate()
        was_by_user, shared[_SET_BY_USER] = shared[_SET_BY_USER], not by_accelerate
        is_late = _trainers.lightning_has_begun_the_pass()
        if is_late or (by_accelerate and is_unused):
            # A trainer that repeats the epoch must not undo a `start` or a loaded state.
            if epoch == shared[_EPOCH] and start in (0, shared[_START]):
                return
            if order_matters and (is_late or was_by_user):
                self.warn(Advice.LIGHTNING_IS_LATE if is_late else Advice.ACCELERATE_SETS_EPOCH)
        shared[_EPOCH], shared[_START] = epoch, start
        is_loaded_epoch = (epoch, start) == (Bookmark(*shared[_LOADED]).epoch, 0)
        if not (is_unused and (by_accelerate or is_loaded_epoch)):
            shared[_IS_LOADED] = False
        shared[_PASSES] = shared[_RAN_IN_WORKERS] = 0
        shared[_SPARE_PASSES] = _trainers.lightning_will_drop_a_pass()
        if self.latest is not None and (epoch, start) != (self.latest.epoch, 0):
            self.latest = None

    def load(self, mark: Bookmark) -> None:
        self.latest = None
        if get_worker_info() is not None:
            self._loaded_in_worker = mark
        else:
            self._shared.take_own_row()
            self._shared[_LOADED], self._shared[_IS_LOADED] = astuple(mark), True
            self._shared[_PASSES] = self._shared[_RAN_IN_WORKERS] = 0

    def upcoming(self) -> Bookmark:
        """Where a pass would start now."""
        if self._loaded_in_worker is not None:
            return self._loaded_in_worker
        if self._shared[_IS_LOADED]:
            return Bookmark(*self._shared[_LOADED])
        return Bookmark(self._shared[_EPOCH], self._shared[_START])

    def begin(self, mark: Bookmark) -> None:
        """A loaded state serves one pass. Several workers leave it, since each must see it."""
        self.latest, self._loaded_in_worker = mark, None
        if mark.workers == 1 and self._shared[_IS_LOADED]:
            self._shared.take_own_row()
            self._shared[_IS_LOADED] = not self._shared.has_own_row

    def count_pass(self, *, order_repeats: bool) -> None:
        """One process calls this in each pass."""
        if not self._shared.has_own_row:
            return  # Other ranks would count in the same row.
        if order_repeats and self._shared[_PASSES] > self._shared[_SPARE_PASSES]:
            self.warn(Advice.ORDER_REPEATS)
        self._shared[_PASSES] += 1
        self._shared[_RAN_IN_WORKERS] = get_worker_info() is not None

    @property
    def is_loaded_in_worker(self) -> bool:
        return self._loaded_in_worker is not None

    def current(self) -> Bookmark:
        """Raises RuntimeError in the main process if workers did the reading."""
        if self._shared[_RAN_IN_WORKERS] and get_worker_info() is None:
            raise RuntimeError(
                "the DataLoader's workers read this dataset, and only they know how far they "
                "are: use torchdata's StatefulDataLoader and save its state_dict, or use "
                "global_shuffle=True and set_epoch(epoch, start=...)"
            )
        return self.latest or self.upcoming()
