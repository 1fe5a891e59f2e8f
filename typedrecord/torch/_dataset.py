"""`RecordDataset`."""

from __future__ import annotations

import copy
import operator
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, overload

import torch
import torch.distributed
from pydantic import BaseModel
from torch.utils.data import IterableDataset, get_worker_info

from typedrecord._base.options import positive
from typedrecord._batches.tables import Table
from typedrecord._codec.base import Codec, UnpackFeatures
from typedrecord._codec.resolve import required_schema
from typedrecord._models.schema import Schema
from typedrecord._reader.base import ReaderOptions
from typedrecord._reader.plan import parse_shard
from typedrecord._reader.reader import Reader
from typedrecord._streams.locations import Location
from typedrecord._streams.sources import Source
from typedrecord.torch import _shares, _shuffling
from typedrecord.torch._shares import Place, Share
from typedrecord.torch._tensors import tensors_of
from typedrecord.torch._transport import for_transport

T = TypeVar("T")
Record = TypeVar("Record")


class _Options(ReaderOptions, total=False):
    shuffle_buffer: int
    seed: int | None
    even_batches: bool


class RecordDataset(IterableDataset[T]):
    """Records or batches, divided over DataLoader workers and distributed ranks.

    Args:
        source: a path, glob, directory or URL, or a list of these.
        schema: as for `Reader`.
        shuffle_buffer: if above 0, files are shuffled, and records are drawn from a buffer of
            this many in each worker.
        seed: with `set_epoch`, it fixes the order. If None, each pass draws its order from
            PyTorch's generator.
        batch_size: yield dicts of tensors, as `collate` makes them, without building records.
            Python validators do not run. Give the DataLoader ``batch_size=None``.
        drop_remainder: with `batch_size`, leave out short batches.
        even_batches: give every rank the same number of records, and so of batches. Fewer records
            than there are ranks are left out of each epoch. The files are counted first.
        transform: applied to each record, or to each batch, in the worker.
        shard: ``(rank, ranks)``, in place of those of the default process group.

    The other options are those of `Reader`.

    Raises:
        FileNotFoundError, SchemaError: as `Reader` does.
        TypeError, ValueError: an option is wrong, or `source` is a file object.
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
        **options: Any,
    ) -> None:
        self._reader: Reader[Any] = Reader(source, schema, **options)
        self._buffer = 0 if shuffle_buffer == 0 else positive("shuffle_buffer", shuffle_buffer)
        self._seed = None if seed is None else operator.index(seed)
        self._batch_size = None if batch_size is None else positive("batch_size", batch_size)
        self._drop_remainder = drop_remainder
        self._transform = transform
        self._shard = None if shard is None else parse_shard(shard)
        self._last_known_rank = (0, 1)
        # Shared, so that `set_epoch` reaches workers that are already running.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._share_epoch()
        self._check(even_batches)
        self._counts = _shares.count_each(self._reader._find_plan()) if even_batches else None

    def _check(self, even_batches: bool) -> None:
        reader = self._reader
        if not all(isinstance(file, Location) for file in reader._find_plan().sources.files):
            raise TypeError("workers cannot share an open file: give its path or URL")
        if self._batch_size is not None:
            required_schema(reader._codec, "batch_size")
        elif self._drop_remainder:
            raise ValueError("drop_remainder needs batch_size; a DataLoader has drop_last")
        if (
            even_batches
            and (reader._faults.on_invalid, reader._faults.on_corrupt) != ("raise",) * 2
        ):
            raise ValueError(
                "even_batches cannot go with on_invalid or on_corrupt: "
                "a skipped record would leave its rank short"
            )

    def set_epoch(self, epoch: int) -> None:
        """Set the order of the passes that start from now on, in persistent workers too.

        Call it on every rank with the same number. Raises TypeError unless that is an integer.
        """
        self._epoch.fill_(operator.index(epoch))

    def __iter__(self) -> Iterator[T]:
        info = get_worker_info()
        worker = (0, 1) if info is None else (info.id, info.num_workers)
        rank, epoch = self._rank(), int(self._epoch)
        seed = self._own_seed(epoch, rank, worker)
        reader = copy.copy(self._reader)
        reader._plan = self._share(epoch, rank, worker, seed)
        items: Iterator[Any]
        if self._batch_size is not None:
            items = map(tensors_of, self._tables(reader, self._batch_size, seed))
        elif self._buffer:
            items = _shuffling.shuffled_records(reader, self._buffer, seed)
        else:
            items = iter(reader)
        # Not `map`, under which a StopIteration from the transform would pass for the end.
        transform = self._transform or (lambda item: item)
        return (for_transport(transform(item)) for item in items)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_known_rank": self._rank()}  # A spawned worker has no group.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._share_epoch()

    def _share_epoch(self) -> None:
        if not self._epoch.is_shared():  # type: ignore[no-untyped-call]
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]

    def _rank(self) -> Place:
        if self._shard is not None:
            return self._shard
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._last_known_rank if get_worker_info() else (0, 1)

    def _own_seed(self, epoch: int, rank: Place, worker: Place) -> int:
        if not self._buffer:
            return 0
        base = int(torch.randint(2**62, (), device="cpu")) if self._seed is None else self._seed
        return random.Random(repr((base, epoch, rank, worker))).getrandbits(63)

    def _share(self, epoch: int, rank: Place, worker: Place, own_seed: int) -> Share:
        plan = self._reader._find_plan()
        order = list(range(len(plan.sources.files)))
        if self._buffer:
            # Every worker of every rank must arrive at this order, and ranks often differ in seed.
            common_seed = self._seed if rank[1] == 1 else None
            random.Random(repr((common_seed, epoch))).shuffle(order)
        files = [plan.sources.files[number] for number in order]
        if self._counts is not None:
            counts = [self._counts[number] for number in order]
            span = _shares.even_span(sum(counts), rank, worker, self._batch_size or 1)
            parts, span = _shares.parts_holding(span, files, counts)
            return Share(plan.sources, plan.options, chosen=parts, span=span)
        parts = _shares.parts_for(files, rank, worker)
        if self._buffer:
            random.Random(own_seed).shuffle(parts)
        return Share(plan.sources, plan.options, chosen=parts)

    def _tables(self, reader: Reader[Any], size: int, seed: int) -> Iterator[Table]:
        if self._buffer:
            blocks = map(Table.of, reader.batches(_shuffling.block_size(self._buffer, size)))
            tables = _shuffling.shuffled_tables(blocks, self._buffer, size, seed)
        else:
            tables = map(Table.of, reader.batches(size))
        return (table for table in tables if table.size == size or not self._drop_remainder)
