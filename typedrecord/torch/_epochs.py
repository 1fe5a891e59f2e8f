"""The options that decide an epoch's order, and one worker's pass over its share of an epoch."""

import copy
import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, Self

import numpy as np

from typedrecord._batches.batcher import Batcher
from typedrecord._batches.tables import Table
from typedrecord._files.dataset import RecordTable
from typedrecord._files.decoding import chained
from typedrecord._files.plan import Plan
from typedrecord._files.reader import SpanReader
from typedrecord._files.scan import Events
from typedrecord._files.spans import Place, Span, part_of, share_of
from typedrecord._sets.shards import Shard, map_shards
from typedrecord.torch._interleaving import unread_records
from typedrecord.torch._shuffling import Deal, Permutation, RecordBuffer, TableBuffer

_MAX_OPEN_FILES = 64
_BYTES_AT_ONCE = 1 << 23
_LOCAL_RECORDS_AT_ONCE = 1 << 13
_REMOTE_RECORDS_AT_ONCE = 64  # Each may take a request, and the first must wait for them all.
_TAIL_BYTES = 8  # These hold a checksum, in a plain file and in a compressed one.


@dataclass(frozen=True)
class Ordering:
    """`RecordDataset`'s options that decide what comes when. A saved state must agree with them."""

    seed: int | None
    shuffle_buffer: int
    global_shuffle: bool
    interleave: int
    batch_size: int | None
    drop_remainder: bool
    even_batches: bool
    skips_records: bool
    """Whether `on_invalid` or `on_corrupt` lets reading go on."""

    def __post_init__(self) -> None:
        if self.drop_remainder and self.batch_size is None:
            raise ValueError("drop_remainder needs batch_size; a DataLoader has drop_last")
        if self.even_batches and self.skips_records:
            raise ValueError(
                "even_batches cannot go with on_invalid or on_corrupt: "
                "a skipped record would leave its rank short"
            )
        if self.global_shuffle and self.seed is None:
            raise ValueError("global_shuffle needs a seed, to give ranks and workers one order")
        if self.global_shuffle and (self.shuffle_buffer or self.interleave > 1):
            raise ValueError(
                "global_shuffle mixes all records itself: leave out shuffle_buffer and interleave"
            )

    @property
    def shuffles(self) -> bool:
        return self.global_shuffle or self.shuffle_buffer > 0


@dataclass
class Bookmark:
    """How far one worker has come in a pass."""

    epoch: int
    start: int = 0
    drawn_seed: int = 0
    """From PyTorch's generator, for a shuffle with no seed."""
    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 0
    """0 until the pass begins. A pass in the main process counts as one worker."""
    yielded: int = 0
    """Records or batches."""
    read: int = 0
    """Records, with those that wait in the shuffle buffer."""
    loader_batch_size: int = 1
    """How many items the DataLoader takes from a worker at a time, if that changes its share."""

    @property
    def places(self) -> tuple[Place, Place]:
        return (self.rank, self.ranks), (self.worker, self.workers)

    def at(self, rank: Place, worker: Place) -> Self:
        return replace(self, rank=rank[0], ranks=rank[1], worker=worker[0], workers=worker[1])


class Epochs:
    """Indexes or counts the files, if the options need that. It pickles."""

    def __init__(self, reader: SpanReader[Any], plan: Plan, ordering: Ordering) -> None:
        self.reader, self.ordering = reader, ordering
        self._plan = plan = plan.pinned()  # So that no worker asks again.
        is_global = ordering.global_shuffle
        self._table = RecordTable(reader, plan, _MAX_OPEN_FILES) if is_global else None
        self._counts = plan.counts() if ordering.even_batches and not is_global else None

    @cached_property
    def identities(self) -> list[tuple[Any, ...]]:
        """Of the files. Finding them may take a request for each, so it waits until needed."""
        return map_shards(
            lambda shard: (_identity(shard), shard.selection and shard.selection.records),
            self._plan.sources.shards,
        )

    def check_start(self, start: int) -> None:
        if self._table is None and start:
            raise ValueError(
                "start needs global_shuffle=True, since only then do all ranks and workers follow "
                "one order: resume this dataset with resumable=True and its state_dict"
            )
        if self.ordering.skips_records and start:
            raise ValueError(
                "start cannot go with on_invalid or on_corrupt, since it does not say how many "
                "records were skipped: resume this dataset with its state_dict"
            )
        if self._table is not None and not 0 <= start <= len(self._table):
            raise ValueError(
                f"start is {start:,}; it counts the records of one epoch, "
                f"so it must be from 0 to {len(self._table):,}"
            )

    def moved(self, mark: Bookmark, rank: Place, worker: Place) -> Bookmark:
        """The bookmark for this rank and worker. Raises ValueError if it cannot serve them."""
        if not mark.workers:
            return mark.at(rank, worker)
        if self._table is not None and mark.start + mark.read > len(self._table):
            raise ValueError(f"the state lies beyond the epoch's {len(self._table):,} records")
        if mark.places == (rank, worker):
            return mark
        ordering = self.ordering
        if self._table is not None and mark.workers == 1 and not ordering.skips_records:
            start = self._deal(mark).start_after(mark.read)
            return Bookmark(mark.epoch, start).at(rank, worker)
        # Trainers often save one rank's state for all, which is enough if they keep in step.
        in_step = ordering.even_batches or (ordering.global_shuffle and not ordering.skips_records)
        is_seeded = ordering.seed is not None or not ordering.shuffles
        if (mark.ranks, mark.places[1]) != (rank[1], worker):
            remedy = (
                "resume with the same numbers of ranks and workers, or use global_shuffle=True "
                "and set_epoch(epoch, start=...)"
            )
        elif not in_step or not is_seeded:
            remedy = "save a state for each rank, or use even_batches=True and a seed"
        else:
            return mark.at(rank, worker)
        raise ValueError(
            f"the state was saved by {_describe(*mark.places)}, "
            f"and this is {_describe(rank, worker)}: {remedy}"
        )

    def length(self, mark: Bookmark) -> int:
        """What is left of the rank's pass. Raises TypeError if that is not known."""
        ordering, size = self.ordering, self.ordering.batch_size or 1
        if ordering.skips_records:
            raise _no_length("on_invalid and on_corrupt may skip any number of records")
        if self._table is not None:
            records = self._deal(mark).count
        elif self._counts is not None:
            records = sum(self._counts) // mark.ranks
        elif size > 1:
            raise _no_length("each worker ends with a short batch of its own")
        else:
            records = 0
            for span in self._spans(mark.at(mark.places[0], (0, 1))):
                if (count := span.listed_count()) is None:
                    raise _no_length(f"only reading {span.shard.file.name!r} would give its count")
                records += count
        items = records // size if ordering.drop_remainder else -(-records // size)
        return max(items - mark.yielded, 0)

    def items(self, mark: Bookmark) -> Iterator[tuple[Any, int]]:
        """The records or tables of a pass from the bookmark on, and how many records were read.

        The order is found first, as runs of payloads: those of the global permutation, or those of
        the worker's spans. Only then are they decoded, and last they go through any buffer.
        """
        ordering, size = self.ordering, self.ordering.batch_size
        reader = copy.copy(self.reader)  # To count this pass's skips.
        buffer: RecordBuffer | TableBuffer | None = None
        if self._table is not None:
            events = self._dealt_records(self._table, mark)
        elif ordering.skips_records and mark.yielded:
            # Only decoding tells which records were skipped, so the pass is played again.
            yield from islice(self.items(replace(mark, yielded=0, read=0)), mark.yielded, None)
            return
        else:
            spans, waiting = self._spans(mark), np.empty(0, np.int64)
            if capacity := ordering.shuffle_buffer:
                seed = self._own_seed(mark)
                buffer = TableBuffer(capacity, size, seed) if size else RecordBuffer(capacity, seed)
                waiting = buffer.rehearse(mark.yielded, mark.read)
            unread = unread_records(spans, reader.options, ordering.interleave, mark.read, waiting)
            events = self._plan.events(spans, unread)

        read, block_size = mark.read, buffer.block_size if buffer else size
        batcher = Batcher(reader.codec, block_size, drop_remainder=False) if block_size else None
        decoded = chained(reader.groups(self._plan, batcher, events=events))
        items = map(Table.of, decoded) if size else decoded
        for item in buffer.shuffle(items) if buffer else items:
            read += item.size if size else 1
            if not ordering.drop_remainder or item.size == size:
                yield item, buffer.read if buffer else read + reader.faults.skipped

    def _dealt_records(self, table: RecordTable[Any], mark: Bookmark) -> Events:
        """What the worker has yet to read of the global permutation."""
        order, deal = Permutation(len(table), self.ordering.seed or 0, mark.epoch), self._deal(mark)
        most = _REMOTE_RECORDS_AT_ONCE if table.has_remote_files else _LOCAL_RECORDS_AT_ONCE
        most = min(most, _BYTES_AT_ONCE // max(table.mean_frame_bytes(), 1))
        read, size, most = mark.read, deal.size, max(most // deal.size, 1) * deal.size
        while len(places := deal.places(mark.places[1], mark.loader_batch_size, read, read + size)):
            yield from table.pick(order.at(places))
            # The first batch comes at once. Later ones share the cost of a fetch.
            read, size = read + size, min(4 * size, most)
        table.pool.close()

    def _deal(self, mark: Bookmark) -> Deal:
        size, even = self.ordering.batch_size or 1, self.ordering.even_batches
        return Deal(len(self._table or ()), mark.start, size, mark.places[0], even)

    def _own_seed(self, mark: Bookmark) -> int:
        base = mark.drawn_seed if self.ordering.seed is None else self.ordering.seed
        return random.Random(repr((base, mark.epoch, *mark.places))).getrandbits(63)

    def _spans(self, mark: Bookmark) -> list[Span]:
        """The worker's. A rank's share is fixed first, so ranks may differ in their workers."""
        ordering, (rank, worker) = self.ordering, mark.places
        order = list(range(len(self._plan.sources.shards)))
        if ordering.shuffle_buffer:
            # Every worker of every rank must arrive at this order, and ranks often differ in seed.
            common_seed = ordering.seed if mark.ranks == 1 else None
            random.Random(repr((common_seed, mark.epoch))).shuffle(order)
        shards = [self._plan.sources.shards[number] for number in order]
        if self._counts is not None:
            counts = [self._counts[number] for number in order]
            return _even_spans(shards, counts, rank, worker, ordering.batch_size or 1)
        shards, rank = share_of(shards, rank)
        if rank[1] == 1:
            shards, worker = share_of(shards, worker)
        spans = [part_of(shard, self._plan.options, rank, worker) for shard in shards]
        if ordering.shuffle_buffer:
            random.Random(self._own_seed(mark)).shuffle(spans)
        return spans


def _even_spans(
    shards: list[Shard], counts: list[int], rank: Place, worker: Place, batch_size: int
) -> list[Span]:
    """As many records for every rank. Its workers get whole batches, so only one can be short."""
    each = sum(counts) // rank[1]
    batches = -(-each // batch_size)
    start, stop = (
        each * rank[0] + min(batches * (worker[0] + edge) // worker[1] * batch_size, each)
        for edge in (0, 1)
    )
    return [
        Span.whole(shard).narrowed(max(start - first, 0), min(stop, end) - first)
        for shard, (first, end) in zip(shards, pairwise(accumulate(counts, initial=0)), strict=True)
        if max(start, first) < min(stop, end)
    ]


def digest_of(identities: list[tuple[Any, ...]]) -> str:
    """Saved states hold this, so it must never change."""
    return hashlib.sha256(repr(identities).encode()).hexdigest()[:32]


def _identity(shard: Shard) -> tuple[Any, ...]:
    """What tells one file from another. The folder is left out, since data is often moved."""
    file = shard.file
    size = file.size() or 0
    if shard.entry is not None:
        return file.base_name, size, shard.entry.digest
    if not size:
        return (file.base_name,)
    with file.open() as opened:
        tail = opened.read_at(max(size - _TAIL_BYTES, 0), min(size, _TAIL_BYTES))
    return file.base_name, size, bytes(tail).hex()


def _describe(rank: Place, worker: Place) -> str:
    return f"rank {rank[0]} of {rank[1]} (worker {worker[0]} of {worker[1]})"


def _no_length(cause: str) -> TypeError:
    return TypeError(
        f"the dataset has no length, since {cause}. A dataset with even_batches=True or "
        "global_shuffle=True that skips no records has one"
    )
