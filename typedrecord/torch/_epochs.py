"""The options that decide an epoch's order, and one worker's pass over its share of an epoch."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from typedrecord._batches.tables import Table
from typedrecord._files.parts import divide
from typedrecord._files.reader import Reader
from typedrecord.torch import _shares
from typedrecord.torch._global_shuffle import Deal, GlobalShare, index_records
from typedrecord.torch._permutation import Permutation
from typedrecord.torch._shares import Place, Share, Stretch
from typedrecord.torch._shuffling import RecordBuffer, TableBuffer

# Each record or table, and how many records the pass had read by then.
Items = Iterator[tuple[Any, int]]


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

    def at(self, rank: Place, worker: Place) -> Bookmark:
        return replace(self, rank=rank[0], ranks=rank[1], worker=worker[0], workers=worker[1])


class Epochs:
    """Indexes or counts the files, if the options need that. It pickles."""

    def __init__(self, reader: Reader[Any], ordering: Ordering) -> None:
        self.reader = reader
        self.ordering = ordering
        self._plan = plan = reader._find_plan()
        self._table = index_records(plan) if ordering.global_shuffle else None
        needs_counts = ordering.even_batches and self._table is None
        self._counts = _shares.count_each(plan) if needs_counts else None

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
        """A saved bookmark for this rank and worker. Raises ValueError if it cannot serve them."""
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
            records = self._deal(mark).count()
        elif self._counts is not None:
            records = sum(self._counts) // mark.ranks
        elif size > 1:
            raise _no_length("each worker ends with a short batch of its own")
        else:
            records = self._listed_records(mark)
        items = records // size if ordering.drop_remainder else -(-records // size)
        return max(items - mark.yielded, 0)

    def _listed_records(self, mark: Bookmark) -> int:
        sources, total = self._plan.sources, 0
        shards = [sources.shards[number] for number in self._file_order(mark)]
        for part in divide(shards, mark.rank, mark.ranks):
            if (count := Stretch(part).known_count(sources.folders)) is None:
                raise _no_length(f"only reading {part.file.name!r} would give its count")
            total += count
        return total

    def items(self, mark: Bookmark) -> Items:
        """The records or tables of a pass, from the bookmark on."""
        reader, ordering = copy.copy(self.reader), self.ordering
        if self._table is not None:
            reader._plan = GlobalShare(
                self._plan.sources,
                self._plan.options,
                table=self._table,
                order=Permutation(len(self._table), ordering.seed or 0, mark.epoch),
                deal=self._deal(mark),
                worker=mark.places[1],
                read=mark.read,
            )
            items = self._in_order(reader, mark.read)
        elif ordering.skips_records and mark.yielded:
            # Only decoding tells which records were skipped, so the pass is played again.
            return islice(self.items(replace(mark, yielded=0, read=0)), mark.yielded, None)
        elif ordering.shuffle_buffer:
            items = self._shuffled(reader, replace(mark))
        else:
            reader._plan = self._share(mark)
            items = self._in_order(reader, mark.read)
        if ordering.drop_remainder:
            return (item for item in items if item[0].size == ordering.batch_size)
        return items

    def _in_order(self, reader: Reader[Any], read: int) -> Items:
        if self.ordering.batch_size is None:
            for count, record in enumerate(reader, read + 1):
                yield record, count + reader.skipped
        else:
            for batch in reader.batches(self.ordering.batch_size):
                read += batch.size
                yield Table.of(batch), read + reader.skipped

    def _shuffled(self, reader: Reader[Any], mark: Bookmark) -> Items:
        capacity, size = self.ordering.shuffle_buffer, self.ordering.batch_size
        seed = self._own_seed(mark)
        buffer = RecordBuffer(capacity, seed) if size is None else TableBuffer(capacity, size, seed)
        reader._plan = replace(self._share(mark), waiting=buffer.rehearse(mark.yielded, mark.read))
        for item in buffer.shuffle(reader):
            yield item, buffer.read

    def _deal(self, mark: Bookmark) -> Deal:
        size, even = self.ordering.batch_size or 1, self.ordering.even_batches
        total = len(self._table or ())
        return Deal(total, mark.start, size, mark.places[0], even, mark.loader_batch_size)

    def _own_seed(self, mark: Bookmark) -> int:
        base = mark.drawn_seed if self.ordering.seed is None else self.ordering.seed
        return random.Random(repr((base, mark.epoch, *mark.places))).getrandbits(63)

    def _file_order(self, mark: Bookmark) -> list[int]:
        order = list(range(len(self._plan.sources.shards)))
        if self.ordering.shuffle_buffer:
            # Every worker of every rank must arrive at this order, and ranks often differ in seed.
            common_seed = self.ordering.seed if mark.ranks == 1 else None
            random.Random(repr((common_seed, mark.epoch))).shuffle(order)
        return order

    def _share(self, mark: Bookmark) -> Share:
        order, plan = self._file_order(mark), self._plan
        shards = [plan.sources.shards[number] for number in order]
        if self._counts is not None:
            counts = [self._counts[number] for number in order]
            span = _shares.even_span(sum(counts), *mark.places, self.ordering.batch_size or 1)
            stretches = _shares.stretches_of(span, shards, counts)
        else:
            stretches = [Stretch(part) for part in _shares.parts_for(shards, *mark.places)]
            if self.ordering.shuffle_buffer:
                random.Random(self._own_seed(mark)).shuffle(stretches)
        interleave = self.ordering.interleave
        return Share(
            plan.sources,
            plan.options,
            stretches=stretches,
            interleave=interleave,
            read=mark.read,
            schema_check=plan.schema_check,
        )


def _describe(rank: Place, worker: Place) -> str:
    return f"rank {rank[0]} of {rank[1]} (worker {worker[0]} of {worker[1]})"


def _no_length(cause: str) -> TypeError:
    return TypeError(
        f"the dataset has no length, since {cause}. A dataset with even_batches=True or "
        "global_shuffle=True that skips no records has one"
    )
