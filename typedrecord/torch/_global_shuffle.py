"""One permutation of all records, dealt out to ranks and workers a batch at a time."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._files.plan import Plan
from typedrecord._files.reader import SpanReader
from typedrecord._files.record_table import Positions, RecordTable
from typedrecord._files.scan import Events
from typedrecord._files.spans import Place
from typedrecord._wire.frames.compression import CompressedFileError

_MAX_OPEN_FILES = 64
_BYTES_AT_ONCE = 1 << 23
_LOCAL_RECORDS_AT_ONCE = 1 << 13
_REMOTE_RECORDS_AT_ONCE = 64  # Each may take a request, and the first must wait for them all.

_ROUNDS = 8
_LEAST_SIDE = 4  # A smaller grid has too few shifts to make all orders equally likely.
_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # SplitMix64's.
_HALF = np.uint64(32)


class Permutation:
    """An order of ``range(size)`` that the seed and the epoch fix. It is never stored.

    This is a Feistel network. A number is split into a row and a column of a grid, and each round
    shifts one of the two by a hash of the other. Every round can be undone, so no two numbers meet.
    It uses only integer arithmetic and SHAKE-256, and no library's random generator, since
    checkpoints rely on the order: it must never change.
    """

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        self._size = np.uint64(size)
        rows = max(math.isqrt(size) + 1, _LEAST_SIDE)
        self._sides = np.uint64(rows), np.uint64(max(-(-size // rows), _LEAST_SIDE))
        keys = hashlib.shake_256(f"{seed} {epoch}".encode()).digest(8 * _ROUNDS)
        self._keys = np.frombuffer(keys, "<u8").astype(np.uint64)

    def at(self, places: Positions) -> Positions:
        """The numbers that come at these places of the order."""
        numbers = self._scramble(places.astype(np.uint64))
        # The grid has a few cells too many. Going on from one of those leads back into range.
        while len(outside := np.flatnonzero(numbers >= self._size)):
            numbers[outside] = self._scramble(numbers[outside])
        return numbers.astype(np.int64)

    def _scramble(self, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
        side, other_side = self._sides
        moved, kept = np.divmod(numbers, other_side)
        for key in self._keys:
            moved += _hash_below(side, kept ^ key)
            # Modulo `side`: a number that is already below it wraps round to a huge one.
            moved, kept = kept, np.minimum(moved, moved - side)
            side, other_side = other_side, side
        scrambled: NDArray[np.uint64] = moved * other_side + kept
        return scrambled


def _hash_below(limit: np.uint64, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for multiplier in _MULTIPLIERS:
        values ^= values >> _HALF
        values *= multiplier
    return (values >> _HALF) * limit >> _HALF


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


def index_records(reader: SpanReader[Any], plan: Plan) -> RecordTable[Any]:
    """Raises as `Dataset` does."""
    try:
        return RecordTable(reader, plan, _MAX_OPEN_FILES)
    except CompressedFileError as error:
        raise CompressedFileError(
            "global_shuffle needs uncompressed files, and this one is compressed: decompress it, "
            "or shuffle with shuffle_buffer and interleave",
            path=error.path,
        ) from None


def dealt_records(
    table: RecordTable[Any], order: Permutation, deal: Deal, worker: Place, read: int
) -> Events:
    """A worker's records of the permutation, less the `read` that it has had."""
    most = _REMOTE_RECORDS_AT_ONCE if table.has_remote_files else _LOCAL_RECORDS_AT_ONCE
    most = min(most, _BYTES_AT_ONCE // max(table.mean_frame_bytes(), 1))
    size, stop = deal.batch_size, deal.count(worker)
    most = max(most // size, 1) * size
    while read < stop:
        end = min(read + size, stop)
        yield from table.pick(order.at(deal.places(worker, read, end)))
        # The first batch comes at once. Later ones share the cost of a fetch.
        read, size = end, min(4 * size, most)
    # Not in a `finally`: this waits for reads, and the garbage collector may run inside one.
    table.pool.close()
