"""`RecordDataset`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import torch
import torch.distributed
from pydantic import BaseModel
from torch.utils.data import IterableDataset, get_worker_info

from typedrecord._base.options import positive
from typedrecord._codec.base import Codec, UnpackFeatures
from typedrecord._codec.resolve import required_schema
from typedrecord._manifest.catalog import fixed
from typedrecord._models.schema import Schema
from typedrecord._reader.base import ReaderOptions
from typedrecord._reader.plan import parse_shard
from typedrecord._reader.reader import Reader
from typedrecord._streams.locations import Location
from typedrecord._streams.sources import Source
from typedrecord.torch import _trainers
from typedrecord.torch._epochs import Bookmark, Epochs, Ordering
from typedrecord.torch._progress import Progress
from typedrecord.torch._shares import Place
from typedrecord.torch._states import StateMethods, States, not_resumable
from typedrecord.torch._tensors import tensors_of
from typedrecord.torch._trainers import Advice
from typedrecord.torch._transport import for_transport

T = TypeVar("T")
Record = TypeVar("Record")


class _Options(ReaderOptions, total=False):
    shuffle_buffer: int
    seed: int | None
    even_batches: bool
    global_shuffle: bool
    interleave: int
    resumable: bool


class RecordDataset(IterableDataset[T]):
    """Records or batches, divided over DataLoader workers and distributed ranks.

    Args:
        source: a path, glob, directory or URL, or a list of these.
        schema: as for `Reader`.
        shuffle_buffer: if above 0, files are shuffled, and records are drawn from a buffer of this
            many in each worker.
        seed: with `set_epoch`, it fixes the order. If None, each pass draws its order from
            PyTorch's generator.
        batch_size: yield dicts of tensors, as `collate` makes them, without building records.
            Python validators do not run. Give the DataLoader ``batch_size=None``.
        drop_remainder: with `batch_size`, leave out short batches.
        even_batches: give every rank the same number of records, and so of batches. Fewer records
            than there are ranks are left out of each epoch. The files are counted first.
        transform: applied to each record, or to each batch, in the worker.
        shard: ``(rank, ranks)``, in place of those of the default process group.
        global_shuffle: make each epoch one permutation of all records. It needs uncompressed files,
            which are indexed first, and the same `seed` on every rank.
        interleave: read this many files at a time in each worker, a record from each in turn.
        resumable: give the dataset `state_dict` and `load_state_dict`, which torchdata's
            `StatefulDataLoader` uses. `global_shuffle` implies it.

    The other options are those of `Reader`.

    Raises:
        FileNotFoundError, SchemaError: as `Reader` does.
        TypeError, ValueError: an option is wrong, `source` is a file object, or a file is
            compressed and `global_shuffle` is set.
        DecodeError, CorruptRecordError: while iterating, from workers too.
    """

    __module__ = "typedrecord.torch"

    @overload
    def __init__(
        self: RecordDataset[dict[str, Any]],
        source: Source,
        schema: type[BaseModel] | Schema,
        *,
        batch_size: int,
        drop_remainder: bool = False,
        transform: None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: Source,
        schema: type[BaseModel] | Schema,
        *,
        batch_size: int,
        drop_remainder: bool = False,
        transform: Callable[[dict[str, Any]], T],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: Source,
        schema: type[T] | Codec[T],
        *,
        batch_size: None = None,
        transform: None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self,
        source: Source,
        schema: type[Record] | Codec[Record],
        *,
        batch_size: None = None,
        transform: Callable[[Record], T],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: RecordDataset[Any],
        source: Source,
        schema: Schema | UnpackFeatures[Any],
        *,
        batch_size: None = None,
        transform: Callable[[Any], Any] | None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    def __init__(
        self,
        source: Source,
        schema: Any,
        *,
        shuffle_buffer: int = 0,
        seed: int | None = None,
        batch_size: int | None = None,
        drop_remainder: bool = False,
        even_batches: bool = False,
        transform: Callable[[Any], Any] | None = None,
        shard: tuple[int, int] | None = None,
        global_shuffle: bool = False,
        interleave: int = 1,
        resumable: bool = False,
        **options: Any,
    ) -> None:
        reader: Reader[Any] = Reader(source, schema, **options)
        self._ordering = Ordering(
            seed=None if seed is None else operator.index(seed),
            shuffle_buffer=0 if shuffle_buffer == 0 else positive("shuffle_buffer", shuffle_buffer),
            global_shuffle=bool(global_shuffle),
            interleave=positive("interleave", interleave),
            batch_size=None if batch_size is None else positive("batch_size", batch_size),
            drop_remainder=bool(drop_remainder),
            even_batches=bool(even_batches),
            skips_records=_skips_records(reader),
        )
        self._transform = transform
        self._shard = None if shard is None else parse_shard(shard)
        self._last_known_rank = (0, 1)
        _check_options(reader, self._ordering)
        plan = reader._find_plan()
        reader._plan = replace(plan, sources=fixed(plan.sources))  # So that no worker asks again.
        self._epochs = Epochs(reader, self._ordering)
        self._progress = Progress()
        self._files_to_agree_on: str | None = None
        self._states: States | None = None
        if resumable or global_shuffle:
            self._states = States(reader._find_plan().sources, self._ordering, self._progress)
            for method in (self._states.state_dict, self._states.load_state_dict):
                if not hasattr(type(self), method.__name__):
                    setattr(self, method.__name__, method)
            self._files_to_agree_on = self._states.files_digest if global_shuffle else None
        self._check_ranks()

    # StatefulDataLoader stops replaying a dataset whose class has these two methods. So only a
    # resumable instance has them, and a subclass that has both can call them through `super()`.
    if TYPE_CHECKING:

        def state_dict(self) -> dict[str, Any]:
            """Return how far this process has come in its pass. It needs ``resumable=True``.

            Raises RuntimeError in the main process if a DataLoader's workers did the reading.
            """

        def load_state_dict(self, state: Mapping[str, Any]) -> None:
            """Make the next pass finish the one in which `state` was saved.

            Raises ValueError if it is no such state, or was saved with other files or options.
            """

    else:

        def __getattr__(self, name):
            if name in ("state_dict", "load_state_dict"):
                raise not_resumable(name)
            return object.__getattribute__(self, name)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        has_both = hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict")
        if has_both and not issubclass(cls, StateMethods):
            cls.__bases__ += (StateMethods,)

    def set_epoch(self, epoch: int, *, start: int = 0) -> None:
        """Set the `epoch`, and so the order, of the passes that start from now on, in persistent
        workers too.

        Call it on every rank with the same numbers. With `global_shuffle`, those passes leave out
        the first `start` records, which is how many all ranks together have consumed.

        Raises TypeError unless both are integers, and ValueError for a `start` that cannot be used.
        """
        epoch, start = operator.index(epoch), operator.index(start)
        self._epochs.check_start(start)
        self._check_ranks()
        self._progress.set_epoch(epoch, start, order_matters=self._ordering.shuffles)

    def __len__(self) -> int:
        """How many records or batches this rank's next pass yields.

        Raises TypeError if that depends on the workers, or is not known without reading the data.
        """
        cls = type(self)
        if cls.__iter__ is not RecordDataset.__iter__ and cls.__len__ is RecordDataset.__len__:
            raise TypeError(f"{cls.__name__} has an __iter__ of its own, and no __len__")
        follows_loader = self._ordering.global_shuffle  # See `_follow_loader`.
        if not follows_loader and _trainers.is_measured_by_loader_that_batches_in_workers():
            raise TypeError(
                "the DataLoader has no length, since each worker ends with a short batch of its "
                "own: give batch_size to RecordDataset, and batch_size=None to the DataLoader"
            )
        mark, ordering = self._next_bookmark((0, 1)), self._ordering
        is_even = mark.ranks == 1 or ordering.even_batches or not ordering.shuffle_buffer
        if (mark.start or mark.yielded or not is_even) and _trainers.is_called_by_lightning():
            raise TypeError("Lightning would end every epoch at a length that only this one has")
        return self._epochs.length(mark)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[T]:
        info = get_worker_info()
        worker = (0, 1) if info is None else (info.id, info.num_workers)
        # StatefulDataLoader may resume a finished pass only to drop it, so that one is not counted.
        counts_pass = worker[0] == 0 and not self._progress.is_loaded_in_worker
        is_new = not self._progress.upcoming().workers
        mark = self._next_bookmark(worker)
        if is_new and self._ordering.shuffle_buffer and self._ordering.seed is None:
            mark.drawn_seed = int(torch.randint(2**62, (), device="cpu"))
        if info is None:
            self._check_ranks()
        self._progress.begin(mark)
        return self._pass(mark, counts_pass)

    def _pass(self, mark: Bookmark, counts_pass: bool) -> Iterator[T]:
        ordering, progress, transform = self._ordering, self._progress, self._transform
        limit = self._epochs.reader._options.max_record_bytes
        if counts_pass:
            progress.count_pass(order_repeats=ordering.shuffles and ordering.seed is not None)
            self._check_accelerate()
        if ordering.global_shuffle and mark.workers > 1:
            self._follow_loader(mark)
        for found, read in self._epochs.items(replace(mark)):
            item = found if ordering.batch_size is None else tensors_of(found, limit)
            item = for_transport(item if transform is None else transform(item))
            mark.yielded += 1
            mark.read, progress.latest = read, mark
            yield item

    def _follow_loader(self, mark: Bookmark) -> None:
        """Deal workers whole batches of the DataLoader's, which then come in the epoch's order."""
        size = _trainers.loader_batch_size()
        if mark.read and size != mark.loader_batch_size:
            raise ValueError(
                f"the state was saved with a DataLoader's batch_size of {mark.loader_batch_size}, "
                f"and this one's is {size}: keep that size, or use set_epoch(epoch, start=...)"
            )
        mark.loader_batch_size = size
        may_be_batched = self._ordering.batch_size is None and mark.worker == 1
        if mark.start and may_be_batched and not _trainers.is_called_by_loader_itself():
            self._progress.warn(Advice.START_BEHIND_WRAPPER)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, and knows nothing of Accelerate.
        self._check_accelerate()
        return vars(self) | {"_last_known_rank": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "_epochs" in state else _from_first_release(state))

    def _next_bookmark(self, worker: Place) -> Bookmark:
        mark = self._progress.upcoming()
        if mark.workers:
            return self._epochs.moved(mark, self._rank(), worker)
        return mark.at(self._rank(), worker)

    def _rank(self) -> Place:
        if self._shard is not None:
            return self._shard
        if _trainers.has_process_group():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._last_known_rank if get_worker_info() else (0, 1)

    def _check_ranks(self) -> None:
        """Scripts often make the dataset before the process group, so this is tried repeatedly."""
        self._check_accelerate()
        files = self._files_to_agree_on
        if files and get_worker_info() is None and _trainers.has_process_group():
            self._files_to_agree_on = None
            if self._rank()[1] > 1 and not _trainers.ranks_agree_on(self._ordering.seed, files):
                self._progress.warn(Advice.SEEDS_DIFFER)

    def _check_accelerate(self) -> None:
        if self._shard is None and _trainers.accelerate_runs_several_processes():
            self._progress.warn(Advice.ACCELERATE_DIVIDES)


def _skips_records(reader: Reader[Any]) -> bool:
    return (reader._faults.on_invalid, reader._faults.on_corrupt) != ("raise", "raise")


def _from_first_release(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes for a pickle that version 0.1 made."""
    reader = state["_reader"]
    ordering = Ordering(
        seed=state["_seed"],
        shuffle_buffer=state["_buffer"],
        global_shuffle=False,
        interleave=1,
        batch_size=state["_batch_size"],
        drop_remainder=state["_drop_remainder"],
        even_batches=state["_counts"] is not None,
        skips_records=_skips_records(reader),
    )
    progress = Progress()
    progress.set_epoch(int(state["_epoch"]), 0, order_matters=False)
    return state | {
        "_ordering": ordering,
        "_epochs": Epochs(reader, ordering),
        "_progress": progress,
        "_files_to_agree_on": None,
        "_states": None,
    }


def _check_options(reader: Reader[Any], ordering: Ordering) -> None:
    if not all(isinstance(file, Location) for file in reader._find_plan().sources.files):
        raise TypeError("workers cannot share an open file: give its path or URL")
    if ordering.batch_size is not None:
        required_schema(reader._codec, "batch_size")
    elif ordering.drop_remainder:
        raise ValueError("drop_remainder needs batch_size; a DataLoader has drop_last")
    if ordering.even_batches and ordering.skips_records:
        raise ValueError(
            "even_batches cannot go with on_invalid or on_corrupt: "
            "a skipped record would leave its rank short"
        )
    if ordering.global_shuffle and ordering.seed is None:
        raise ValueError("global_shuffle needs a seed, which gives all ranks and workers one order")
    if ordering.global_shuffle and (ordering.shuffle_buffer or ordering.interleave > 1):
        raise ValueError(
            "global_shuffle mixes all records by itself: leave out shuffle_buffer and interleave"
        )
