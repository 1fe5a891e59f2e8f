"""One permutation of all records, dealt out to ranks and workers a batch at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from typedrecord._files.plan import Plan
from typedrecord._files.record_table import Positions, RecordTable
from typedrecord._files.scan import Events
from typedrecord._wire.compression import CompressedFileError
from typedrecord._wire.scanner import Damage
from typedrecord.torch._permutation import Permutation
from typedrecord.torch._runs import mixed_run
from typedrecord.torch._shares import Place

_MAX_OPEN_FILES = 64
_BYTES_AT_ONCE = 1 << 23
_LOCAL_RECORDS_AT_ONCE = 1 << 13
_REMOTE_RECORDS_AT_ONCE = 64  # Each may take a request, and the first must wait for them all.


def index_records(plan: Plan) -> RecordTable:
    """Raises as `Dataset` does."""
    try:
        return RecordTable(plan.sources, plan.options, _MAX_OPEN_FILES)
    except CompressedFileError as error:
        raise CompressedFileError(
            "global_shuffle needs uncompressed files, and this one is compressed: decompress it, "
            "or shuffle with shuffle_buffer and interleave",
            path=error.path,
        ) from None


@dataclass(frozen=True)
class Deal:
    """Which places of an epoch's order a rank reads.

    In each round, the ranks take one batch each from `start` on. A last round may have too few
    records for that. If `even`, it gives all ranks equally many.
    """

    total: int
    start: int
    batch_size: int
    rank: Place
    even: bool
    batches_a_turn: int
    """The rank's workers take its batches in turn, this many at a time."""

    @property
    def _turn_size(self) -> int:
        return min(self.batch_size * self.batches_a_turn, self.total + 1)

    @property
    def _full_rounds(self) -> int:
        return (self.total - self.start) // (self.batch_size * self.rank[1])

    @property
    def _last_batch(self) -> range:
        """This rank's places in the short round, counted from that round's start."""
        rank, ranks = self.rank
        left = (self.total - self.start) % (self.batch_size * ranks)
        each = left // ranks if self.even else self.batch_size
        return range(left)[rank * each : (rank + 1) * each]

    def count(self, worker: Place = (0, 1)) -> int:
        """How many records a worker gets."""
        index, workers = worker
        of_rank = self._full_rounds * self.batch_size + len(self._last_batch)
        turns, rest = divmod(of_rank, self._turn_size)
        full = len(range(index, turns, workers)) * self._turn_size
        return full + (rest if turns % workers == index else 0)

    def places(self, worker: Place, first: int, stop: int) -> Positions:
        """Where the worker's records from `first` to `stop` come in the epoch's order."""
        size, (rank, ranks) = min(self.batch_size, self.total + 1), self.rank
        turns, in_turn = np.divmod(np.arange(first, stop, dtype=np.int64), self._turn_size)
        in_rank = (turns * worker[1] + worker[0]) * self._turn_size + in_turn
        rounds, rows = np.divmod(in_rank, size)
        in_round = np.where(rounds < self._full_rounds, rank * size, self._last_batch.start)
        places: Positions = self.start + rounds * (size * ranks) + in_round + rows
        return places

    def start_after(self, read: int) -> int:
        """The `start` that goes on from where every rank has read this many records."""
        is_over = read > self._full_rounds * self.batch_size
        return self.total if is_over else self.start + read * self.rank[1]


@dataclass(frozen=True, kw_only=True)
class GlobalShare(Plan):
    """A plan over a worker's records of the permutation, less the `read` that it has had."""

    table: RecordTable
    order: Permutation
    deal: Deal
    worker: Place
    read: int

    def events(self) -> Events:
        first, stop = self.read, self.deal.count(self.worker)
        size, most = self.deal.batch_size, self._records_at_once()
        while first < stop:
            end = min(first + size, stop)
            yield from self._fetch(self.order.at(self.deal.places(self.worker, first, end)))
            # The first batch comes at once. Later ones share the cost of a fetch.
            first, size = end, min(4 * size, most)
        # Not in a `finally`: this waits for reads, and the garbage collector may run inside one.
        self.table.pool.close()

    def _records_at_once(self) -> int:
        is_remote = self.table.has_remote_files
        records = _REMOTE_RECORDS_AT_ONCE if is_remote else _LOCAL_RECORDS_AT_ONCE
        records = min(records, _BYTES_AT_ONCE // max(self.table.mean_frame_bytes(), 1))
        return max(records // self.deal.batch_size, 1) * self.deal.batch_size

    def _fetch(self, positions: Positions) -> Events:
        """Runs and faults in the order of `positions`, so that a pass can stop between any two."""
        payloads, faults = self.table.pick(positions)
        sound = np.delete(positions, list(faults))
        run = mixed_run(payloads, lambda error, row: self.table.locate(error, sound.item(row)))
        given = 0
        for earlier_faults, row in enumerate(sorted(faults)):
            if before := run.select(slice(given, row - earlier_faults)):
                yield before
            given = row - earlier_faults
            yield Damage(faults[row])
        if rest := run.select(slice(given, None)):
            yield rest
