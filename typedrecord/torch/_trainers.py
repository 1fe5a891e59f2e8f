"""What loaders and trainers do to a dataset without telling it, and the advice for each case.

None of them is imported here. They give a dataset no hook, so it looks at who is calling. If a
later version of one is not recognised, the dataset acts as if the user had made the call.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch.distributed
from torch.utils.data import DataLoader

_LIGHTNING = ("lightning.", "pytorch_lightning.")
_LIGHTNING_RECIPE = (
    "call dataset.set_epoch(self.trainer.current_epoch) in train_dataloader, and give the Trainer "
    "reload_dataloaders_every_n_epochs=1"
)
_datasets_by_files: Counter[str] = Counter()


class Advice(enum.Enum):
    ORDER_REPEATS = (
        "RecordDataset has a seed, and set_epoch was not called since the last pass, so this pass "
        "has the same order. Call dataset.set_epoch(epoch) before each one. Lightning does not: "
        f"{_LIGHTNING_RECIPE}"
    )
    LIGHTNING_IS_LATE = (
        "Lightning begins the first pass of a run before on_train_epoch_start, so this call of "
        "RecordDataset.set_epoch may not reach all workers, and records may be lost or repeated: "
        f"{_LIGHTNING_RECIPE}"
    )
    ACCELERATE_DIVIDES = (
        "Accelerate runs several processes, and RecordDataset gives each its own records. A loader "
        "that went through accelerator.prepare divides them again, and loses most. Either leave "
        "the loader unprepared, or pass shard=(0, 1) and let Accelerate divide. For an unprepared "
        "loader, shard=(accelerator.process_index, accelerator.num_processes) ends this warning"
    )
    ACCELERATE_SETS_EPOCH = (
        "a loader that went through accelerator.prepare has replaced the epoch that you gave "
        "RecordDataset.set_epoch with its own count of passes. Call loader.set_epoch(epoch) first, "
        "or leave the loader unprepared"
    )
    START_BEHIND_WRAPPER = (
        "other code stands between RecordDataset and the DataLoader, which has several workers. If "
        "that code batches or reorders the records, the consumed ones are not the first `start` of "
        "the epoch, and some are lost or repeated. Give batch_size to RecordDataset"
    )
    SEEDS_DIFFER = (
        "the ranks gave RecordDataset different seeds. With global_shuffle they share one order, "
        "so records will be lost and repeated: give every rank the same seed"
    )


def _callers() -> Iterator[FrameType]:
    """The frames outside typedrecord, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if not _module_of(frame).startswith("typedrecord."):
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def accelerate_runs_several_processes() -> bool:
    state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    return bool(getattr(state, "_shared_state", {}).get("num_processes", 1) > 1)


def is_called_by_accelerate() -> bool:
    return any(_module_of(frame) == "accelerate.data_loader" for frame in _callers())


def is_called_by_lightning() -> bool:
    return any(_module_of(frame).startswith(_LIGHTNING) for frame in _callers())


def _lightning_loop_in(method: str) -> tuple[Any, int | None]:
    """Lightning's loop and its epoch, if that method of the loop is among the callers."""
    for frame in _callers():
        if _module_of(frame).startswith(_LIGHTNING) and frame.f_code.co_name == method:
            loop = frame.f_locals.get("self")
            return loop, getattr(getattr(loop, "trainer", None), "current_epoch", None)
    return None, None


def lightning_will_drop_a_pass() -> bool:
    """When it asks for the loader again in a later epoch, it makes two iterators of it."""
    return bool(_lightning_loop_in("setup_data")[1])


def lightning_has_begun_the_pass() -> bool:
    """Whether this is `on_train_epoch_start` in a run's first epoch, whose iterator exists."""
    loop, epoch = _lightning_loop_in("on_advance_start")
    is_resuming = getattr(loop, "is_resuming", False) or getattr(loop, "restarting", False)
    return bool(is_resuming or epoch == 0) and _lightning_loop_in("setup_data")[0] is None


def is_measured_by_loader_that_batches_in_workers() -> bool:
    """Such a loader divides `len` by its batch size, though each worker ends on a short batch."""
    for frame in _callers():
        if frame.f_code is DataLoader.__len__.__code__:
            loader = frame.f_locals["self"]
            return bool(loader.num_workers > 1 and (loader.batch_size or 1) > 1)
    return False


def _is_fetching(frame: FrameType) -> bool:
    return _module_of(frame) == "torch.utils.data._utils.fetch" and frame.f_code.co_name == "fetch"


def loader_batch_size() -> int:
    """How many items the DataLoader that is asking for one puts in a batch."""
    for frame in filter(_is_fetching, _callers()):
        indices = frame.f_locals.get("possibly_batched_index")
        return len(indices) if isinstance(indices, list) else 1
    return 1


def is_called_by_loader_itself() -> bool:
    return _is_fetching(next(_callers()))


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def ranks_agree_on(seed: int | None, files_digest: str) -> bool:
    """Compares with the first rank to ask, through the group's store, so that no rank waits.

    A program may shuffle the same files in two ways, so each rank's n-th such dataset is compared.
    """
    _datasets_by_files[files_digest] += 1
    key = f"typedrecord/seed/{files_digest}/{_datasets_by_files[files_digest]}"
    store = torch.distributed.distributed_c10d._get_default_store()
    return bool(store.compare_set(key, "", str(seed)) == str(seed).encode())
