"""What loaders and trainers do to a dataset without telling it, where that would lose records.

They give a dataset no hook, so this module, and no other, looks at who is calling. A forked worker
still has its parent's callers. None of the libraries is imported. If a later version of one is not
recognised, the dataset acts as if the user had made the call.
"""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

_FETCHER = "torch.utils.data._utils.fetch._IterableDatasetFetcher"
_FETCH = f"{_FETCHER}.fetch"
_ACCELERATE = "accelerate.data_loader."
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")
_FIT_LOOPS = [f"{package}loops.fit_loop._FitLoop" for package in _LIGHTNING]
_TORCHDATA = "torchdata.stateful_dataloader.stateful_dataloader."

LIGHTNING_RECIPE = (
    "call dataset.set_epoch(self.trainer.current_epoch) in train_dataloader, and give the Trainer "
    "reload_dataloaders_every_n_epochs=1"
)


def _callers() -> Iterator[tuple[str, FrameType]]:
    """The frames outside typedrecord, innermost first, each with its function's full name."""
    frame = inspect.currentframe()
    while frame is not None:
        name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
        if not name.startswith("typedrecord."):
            yield name, frame
        frame = frame.f_back


def _caller(*prefixes: str) -> dict[str, Any]:
    """The local variables of the innermost caller whose name starts so. Empty if there is none."""
    return next((frame.f_locals for name, frame in _callers() if name.startswith(prefixes)), {})


def accelerate_is_calling() -> bool:
    return bool(_caller(_ACCELERATE))


def accelerate_slices_each_ranks_pass() -> bool:
    """With `dispatch_batches=False`, each rank reads everything and keeps its places in that."""
    return bool(_caller(f"{_ACCELERATE}IterableDatasetShard."))


def refuse_second_division() -> None:
    dispatcher = _caller(f"{_ACCELERATE}DataLoaderDispatcher.").get("self")
    processes = getattr(getattr(dispatcher, "state", None), "num_processes", 1)
    if processes > 1 or accelerate_slices_each_ranks_pass():
        raise ValueError(
            "RecordDataset has given each rank its own records, and a loader that went through "
            "accelerator.prepare would divide them again and lose most: give the dataset "
            "shard=(0, 1), which transformers' Trainer always needs, or leave the loader unprepared"
        )


def lightning_has_begun_the_pass() -> bool:
    """Whether this is `on_train_epoch_start` in a run's first epoch, whose iterator exists."""
    loop = _caller(*(f"{each}.on_advance_start" for each in _FIT_LOOPS)).get("self")
    if loop is None or _caller(*(f"{each}.setup_data" for each in _FIT_LOOPS)):
        return False
    return bool(
        getattr(loop, "is_resuming", 0) or loop.restarting or not loop.trainer.current_epoch
    )


def loader_is_starting_a_pass() -> bool:
    """A wrapper that calls later may be in any pass of a persistent worker."""
    return bool(_caller(f"{_FETCHER}.__init__"))


def refuse_replay() -> None:
    if _caller(f"{_TORCHDATA}_StatefulSingleProcessDataLoaderIter.load_state_dict"):
        raise ValueError(
            "StatefulDataLoader would replay the pass, and with no seed that has another order, so "
            "records would be lost and repeated: give RecordDataset resumable=True, and start the "
            "epoch again without this state"
        )


def refuse_wrapper() -> None:
    if _caller(_FETCH) and next(_callers())[0] != _FETCH:
        raise ValueError(
            "other code stands between RecordDataset and the DataLoader's workers. If it batches "
            "or reorders the records, the consumed ones are not the first `start` of the epoch: "
            "give batch_size to RecordDataset, or resume with StatefulDataLoader"
        )


def loader_batch_size() -> int:
    """How many items the DataLoader that is asking for one puts in a batch.

    Workers must be dealt whole batches, or the first `start` records are not the consumed ones.
    """
    indices = _caller(_FETCH).get("possibly_batched_index")
    return len(indices) if isinstance(indices, list) else 1


def refuse_short_length(*, needs_one_worker: bool, holds_for_one_epoch: bool) -> None:
    """Trainers end an epoch at the loader's length, and take a TypeError for an unknown one."""
    loader = _caller("torch.utils.data.dataloader.DataLoader.__len__").get("self")
    batches_in_workers = loader is not None and min(loader.num_workers, loader.batch_size or 1) > 1
    if needs_one_worker and batches_in_workers:
        raise TypeError(
            "the DataLoader has no length, since each worker ends with a short batch of its "
            "own: give batch_size to RecordDataset, and batch_size=None to the DataLoader"
        )
    if holds_for_one_epoch and _caller(*_LIGHTNING):
        raise TypeError("Lightning would end every epoch at a length that only this one has")
