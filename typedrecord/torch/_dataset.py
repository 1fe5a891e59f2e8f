"""`RecordDataset`."""

import operator
from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import torch
from pydantic import BaseModel
from torch.utils.data import IterableDataset, get_worker_info

from typedrecord._batches.padding import Length, Pad, Padding
from typedrecord._files.reader import ReaderOptions, SpanReader
from typedrecord._files.spans import Place
from typedrecord._models.schema import Schema
from typedrecord._options import index_and_count, positive
from typedrecord._records.codec import Codec, UnpackFeatures
from typedrecord._records.resolve import required_model
from typedrecord._sets.shards import Source
from typedrecord.torch import _trainers
from typedrecord.torch._epochs import Bookmark, Epochs, Ordering, digest_of
from typedrecord.torch._progress import Progress
from typedrecord.torch._ranks import Agreement, group_rank
from typedrecord.torch._tensors import for_transport, tensors_of

T = TypeVar("T")
Record = TypeVar("Record")

_STATE_VERSION = 1
_STATE_METHODS = ("state_dict", "load_state_dict")


class _Options(ReaderOptions, total=False):
    shuffle_buffer: int
    seed: int | None
    even_batches: bool
    global_shuffle: bool
    interleave: int
    resumable: bool
    pad: Pad
    length: Length


class _States:
    def __init__(self, epochs: Epochs, progress: Progress, agreement: Agreement) -> None:
        files = digest_of(epochs.identities)
        self._fixed = {"version": _STATE_VERSION, "files": files, **asdict(epochs.ordering)}
        self._progress, self._agreement = progress, agreement

    def state_dict(self) -> dict[str, Any]:
        """How far this process has come in its pass, as a small dict of plain values.

        Raises RuntimeError in the main process if a DataLoader's workers did the reading.
        """
        return self._fixed | vars(self._progress.current())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the one in which `state` was saved.

        Raises ValueError if it is no such state, or was saved with other files or options.
        """
        names = vars(Bookmark(0))
        if isinstance(state, Mapping) and state.get("version", _STATE_VERSION) != _STATE_VERSION:
            raise ValueError(f"a state of version {state['version']!r} needs a newer typedrecord")
        if (
            not isinstance(state, Mapping)
            or any(name not in state for name in self._fixed)
            or any(type(state.get(name)) is not int for name in names)
            or not all(0 <= state[name] < 2**63 for name in names if name != "epoch")
            or state["rank"] >= state["ranks"]
            or state["yielded"] > state["read"]
        ):
            raise ValueError(
                "this is not what a RecordDataset's state_dict returned. "
                "The state of a StatefulDataLoader goes to that loader's load_state_dict"
            )
        if state["files"] != self._fixed["files"]:
            raise ValueError(
                "the state was saved with other files: their names, order or contents differ. "
                "Restore the files, or start the epoch again without the state"
            )
        for name, value in self._fixed.items():
            if state[name] != value:
                option = "skipping by on_invalid or on_corrupt" if name == "skips_records" else name
                raise ValueError(
                    f"the state was saved with other options: {option} was {state[name]!r}, "
                    f"and this dataset's is {value!r}"
                )
        self._agreement.check_epoch(state["epoch"], state["start"])
        self._progress.load(Bookmark(**{name: state[name] for name in names}))


class _StateMethods:
    """Where `super()` ends up. A dataset that is not resumable has no `_states`, and says so."""

    _states: _States

    def state_dict(self) -> dict[str, Any]:
        return self._states.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._states.load_state_dict(state)


class _StatesThroughSuper(ABCMeta):
    """Lets a subclass that has both state methods reach the dataset's own through `super()`."""

    def mro(cls) -> list[type]:
        order = super().mro()
        has_both = all(any(name in vars(each) for each in order) for name in _STATE_METHODS)
        if has_both and _StateMethods not in order:
            order.insert(-1, _StateMethods)
        return order


class RecordDataset(IterableDataset[T], metaclass=_StatesThroughSuper):
    """Records or batches, divided over DataLoader workers and distributed ranks.

    Args:
        source: a path, glob, directory or URL, or a list of these.
        schema: as for `Reader`.
        shuffle_buffer: if above 0, files are shuffled, and records are drawn from a buffer of this
            many in each worker.
        seed: with `set_epoch`, it fixes the order. If None, each pass draws its order from
            PyTorch's generator.
        batch_size: yield dicts of tensors, as `collate` makes them, straight from columns.
            Give the DataLoader ``batch_size=None``.
        drop_remainder: with `batch_size`, leave out short batches.
        pad: with `batch_size`, the value that fills short lists, as for `Batch.dense`.
        length: with `batch_size`, the length to pad them to, as for `Batch.dense`.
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
        TypeError, ValueError: an option is wrong, `source` is a file object, a file is
            compressed and `global_shuffle` is set, or another rank has other files or options.
        DecodeError, CorruptRecordError: while iterating, from workers too.
    """

    @overload
    def __init__(
        self: "RecordDataset[dict[str, Any]]",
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
        self: "RecordDataset[Any]",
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
        pad: Pad = 0,
        length: Length = None,
        **options: Any,
    ) -> None:
        reader: SpanReader[Any] = SpanReader(schema, **options)
        self._ordering = Ordering(
            seed=None if seed is None else operator.index(seed),
            shuffle_buffer=0 if shuffle_buffer == 0 else positive("shuffle_buffer", shuffle_buffer),
            global_shuffle=bool(global_shuffle),
            interleave=positive("interleave", interleave),
            batch_size=None if batch_size is None else positive("batch_size", batch_size),
            drop_remainder=bool(drop_remainder),
            even_batches=bool(even_batches),
            skips_records=reader.faults.on_invalid != "raise" or reader.options.recover,
        )
        self._transform = transform
        self._shard = None if shard is None else index_and_count("shard", shard)
        self._last_known_rank = (0, 1)
        plan = reader.plan(source)
        if not all(each.location for each in plan.sources.shards):
            raise TypeError("workers cannot share an open file: give its path or URL")
        self._padding = None
        if batch_size is not None:
            batched = required_model(reader.codec, "batch_size").schema
            self._padding = Padding(batched, pad, length, reader.options.max_record_bytes)
        elif pad != 0 or length is not None:
            raise ValueError(
                "pad and length need batch_size; for a DataLoader that makes the batches, use "
                "collate_fn=functools.partial(collate, pad=..., length=...)"
            )
        self._epochs = Epochs(reader, plan, self._ordering)
        self._progress = Progress()
        self._agreement = Agreement(self._epochs, self._progress, self._shard)
        if resumable or global_shuffle:
            self._states = _States(self._epochs, self._progress, self._agreement)
            for name in _STATE_METHODS:
                if not hasattr(type(self), name):
                    setattr(self, name, getattr(self._states, name))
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
            if name in (*_STATE_METHODS, "_states"):
                raise AttributeError("a state needs a RecordDataset with resumable=True")
            return object.__getattribute__(self, name)

    def set_epoch(self, epoch: int, *, start: int = 0) -> None:
        """Set the `epoch`, and so the order, of the passes that start from now on, in persistent
        workers too.

        Call it on every rank with the same numbers. With `global_shuffle`, those passes leave out
        the first `start` records, which is how many all ranks together have consumed.

        Raises TypeError unless both are integers. Raises ValueError for a `start` that cannot be
        used, if another rank gave other numbers, or if a trainer would not follow them.
        """
        epoch, start = operator.index(epoch), operator.index(start)
        self._epochs.check_start(start)
        self._check_ranks()
        self._progress.set_epoch(epoch, start, order_matters=self._ordering.shuffles)
        self._agreement.check_epoch(epoch, start)

    def __len__(self) -> int:
        """How many records or batches this rank's next pass yields.

        Raises TypeError if that depends on the workers, or is not known without reading the data.
        """
        cls = type(self)
        if cls.__iter__ is not RecordDataset.__iter__ and cls.__len__ is RecordDataset.__len__:
            raise TypeError(f"{cls.__name__} has an __iter__ of its own, and no __len__")
        ordering = self._ordering
        mark = self._epochs.moved(self._progress.upcoming(), self._rank(), (0, 1))
        is_even = mark.ranks == 1 or ordering.even_batches or not ordering.shuffle_buffer
        _trainers.refuse_short_length(
            needs_one_worker=not ordering.global_shuffle,  # See `_follow_loader`.
            holds_for_one_epoch=bool(mark.start or mark.yielded or not is_even),
        )
        return self._epochs.length(mark)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[T]:
        info = get_worker_info()
        worker = (0, 1) if info is None else (info.id, info.num_workers)
        # StatefulDataLoader may resume a finished pass only to drop it, so that one is not counted.
        counts_pass = worker[0] == 0 and self._progress.loaded_in_worker is None
        upcoming = self._progress.upcoming()
        mark = self._epochs.moved(upcoming, self._rank(), worker)
        if not upcoming.workers and self._ordering.shuffle_buffer and self._ordering.seed is None:
            if not hasattr(self, "_states"):
                _trainers.refuse_replay()
            mark.drawn_seed = int(torch.randint(2**62, (), device="cpu"))
        is_late = worker[1] > 1 and self._progress.changed_under_new_worker()
        self._progress.begin(mark)
        return self._pass(mark, counts_pass, is_late)

    def _pass(self, mark: Bookmark, counts_pass: bool, is_late: bool) -> Iterator[T]:
        ordering, progress, transform = self._ordering, self._progress, self._transform
        self._check_ranks()  # Not in `__iter__`, where an error would end a persistent worker.
        self._agreement.check_pass()
        if is_late and ordering.shuffles:
            raise ValueError(
                "set_epoch was called while the workers were starting, so it may have reached only "
                "some, and records would be lost and repeated: call it before iter(loader)"
            )
        if counts_pass:
            progress.count_pass(order_repeats=ordering.shuffles and ordering.seed is not None)
            if get_worker_info() is None and (ordering.global_shuffle or ordering.even_batches):
                progress.finish_pass()  # Lightning stops at the length, and so never gets below.
        if ordering.global_shuffle and mark.workers > 1:
            self._follow_loader(mark)
        for item, read in self._epochs.items(replace(mark)):
            if self._padding is not None:
                item = tensors_of(item, self._padding)
            item = for_transport(item if transform is None else transform(item))
            mark.yielded += 1
            mark.read, progress.latest = read, mark
            yield item
        if counts_pass:
            progress.finish_pass()

    def _follow_loader(self, mark: Bookmark) -> None:
        """Deal workers whole batches of the DataLoader's, which then come in the epoch's order."""
        size = _trainers.loader_batch_size()
        if mark.read and size != mark.loader_batch_size:
            raise ValueError(
                f"the state was saved with a DataLoader's batch_size of {mark.loader_batch_size}, "
                f"and this one's is {size}: keep that size, or use set_epoch(epoch, start=...)"
            )
        mark.loader_batch_size = size
        if mark.start and self._ordering.batch_size is None:
            _trainers.refuse_wrapper()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither the process group nor this process's callers.
        self._check_ranks()
        return vars(self) | {"_last_known_rank": self._rank()}

    def _rank(self) -> Place:
        without_group = self._last_known_rank if get_worker_info() else (0, 1)
        return self._shard or group_rank() or without_group

    def _check_ranks(self) -> None:
        """Raises ValueError if the ranks would not get each record once."""
        if self._rank()[1] > 1:
            _trainers.refuse_second_division()
        is_divided_later = _trainers.accelerate_slices_each_ranks_pass()
        if is_divided_later and self._ordering.shuffles and self._ordering.seed is None:
            raise ValueError(
                "with dispatch_batches=False, Accelerate needs one order on every rank, or records "
                "are lost and repeated: give RecordDataset a seed, such as seed=0"
            )
        self._agreement.check(is_divided_later=is_divided_later)
