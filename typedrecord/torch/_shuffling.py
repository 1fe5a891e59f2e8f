"""The random orders, which must never change: one permutation of all records, or a buffer's.

What a buffer draws depends on its seed and on how many records it is given, and never on what they
hold. So a saved state needs only two counts. Drawing as often from the records' numbers shows which
ones the buffer held, and those are read again.
"""

import hashlib
import math
import random
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.tables import Table
from typedrecord._files.dataset import Positions
from typedrecord._files.spans import Place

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


class Deal:
    """Which places of an epoch's order a rank reads.

    In each round, the ranks take one batch each from `start` on. A last round may have too few
    records for that. If `even`, it gives all ranks equally many.
    """

    def __init__(self, total: int, start: int, batch_size: int, rank: Place, even: bool) -> None:
        self._total, self._start, (self._rank, self._ranks) = total, start, rank
        self.size = size = min(batch_size, total + 1)
        self._full_rounds, left = divmod(total - start, size * self._ranks)
        each = left // self._ranks if even else size
        self._last_batch = range(left)[self._rank * each :][:each]  # Its places in the short round.
        self.count = self._full_rounds * size + len(self._last_batch)

    def places(self, worker: Place, batches_a_turn: int, first: int, stop: int) -> Positions:
        """Where a worker's records from `first` to `stop` come in the order, as far as it has any.

        The rank's workers take its batches in turn, so many at a time.
        """
        size, turn_size = self.size, min(self.size * batches_a_turn, self._total + 1)
        turns, in_turn = np.divmod(np.arange(first, stop, dtype=np.int64), turn_size)
        in_rank = (turns * worker[1] + worker[0]) * turn_size + in_turn
        rounds, rows = np.divmod(in_rank[in_rank < self.count], size)
        in_round = np.where(rounds < self._full_rounds, self._rank * size, self._last_batch.start)
        places: Positions = self._start + rounds * (size * self._ranks) + in_round + rows
        return places

    def start_after(self, read: int) -> int:
        """The `start` that goes on from where every rank has read this many records."""
        is_over = read > self._full_rounds * self.size
        return self._total if is_over else self._start + read * self._ranks


class RecordBuffer:
    """Draws one record at random whenever it holds `capacity`."""

    block_size = None

    def __init__(self, capacity: int, seed: int) -> None:
        self.read = 0
        """How many records it has been given."""
        self._capacity = capacity
        self._generator = random.Random(seed)
        self._held: list[Any] = []
        self._is_draining = False

    def rehearse(self, drawn: int, read: int) -> NDArray[np.int64]:
        """Go to where it stood after so many draws. Returns the numbers of the records it held."""
        deque(islice(self._draw(iter(range(read))), drawn), maxlen=0)
        return np.array(sorted(self._held), np.int64)

    def shuffle(self, records: Iterator[Any]) -> Iterator[Any]:
        """After `rehearse`, the records that were held must come first."""
        by_number = dict(zip(sorted(self._held), records, strict=False))
        self._held = [by_number.pop(number) for number in self._held]
        yield from self._draw(records)

    def _draw(self, records: Iterator[Any]) -> Iterator[Any]:
        held = self._held
        if not self._is_draining:
            for record in records:
                self.read += 1
                held.append(record)
                if len(held) >= self._capacity:
                    place = self._generator.randrange(len(held))
                    held[place], held[-1] = held[-1], held[place]
                    yield held.pop()
            self._generator.shuffle(held)
            held.reverse()
            self._is_draining = True
        while held:
            yield held.pop()


class TableBuffer:
    """Draws batches from a pool, which has at least `capacity` rows until the input runs out."""

    def __init__(self, capacity: int, batch_size: int, seed: int) -> None:
        self.read = 0
        """How many records it has been given."""
        self._capacity = max(capacity, batch_size)
        self._batch_size = batch_size
        # Each addition copies all that is in the pool, so many rows are added at once.
        self.block_size = batch_size * max(1, capacity // (2 * batch_size))
        self._generator = np.random.default_rng(seed)
        self._pool = Table(0)
        self._order: NDArray[np.intp] = np.empty(0, np.intp)  # The rows that are not yet drawn.
        self._due = 0  # How many of those to draw before more are added.
        self._is_draining = False

    def rehearse(self, drawn: int, read: int) -> NDArray[np.int64]:
        """Go to where it stood after so many draws. Returns the numbers of the records it held."""
        size = self.block_size
        numbers = (np.arange(first, min(first + size, read)) for first in range(0, read, size))
        blocks = (Table(len(block), {"number": block}) for block in numbers)
        deque(islice(self._draw(blocks), drawn), maxlen=0)
        held = self._pool.columns["number"][self._order] if drawn else self._order
        waiting: NDArray[np.int64] = np.sort(held)
        self._order = waiting.searchsorted(held)
        return waiting

    def shuffle(self, blocks: Iterator[Table]) -> Iterator[Table]:
        """Takes `block_size` rows at a time. After `rehearse`, the held ones must come first."""
        if waiting := len(self._order):
            blocks = _cut_again(blocks, waiting, self.block_size)
            self._pool = next(blocks)
        yield from self._draw(blocks)

    def _draw(self, blocks: Iterator[Table]) -> Iterator[Table]:
        while self._due > 0 or not self._is_draining:
            if self._due <= 0:
                self._add(blocks)
                continue
            rows, self._order = self._order[: self._batch_size], self._order[self._batch_size :]
            self._due -= self._batch_size
            yield self._pool.take(rows)

    def _add(self, blocks: Iterator[Table]) -> None:
        size = len(self._order)
        held = [self._pool.take(self._order)] if size else []
        for block in blocks:
            held.append(block)
            size += block.size
            self.read += block.size
            if size >= self._capacity:
                self._due = max(1, block.size // self._batch_size) * self._batch_size
                break
        else:
            self._is_draining, self._due = True, size
        if held:
            self._pool, self._order = Table.join(held), self._generator.permutation(size)


def _cut_again(tables: Iterator[Table], first_size: int, size: int) -> Iterator[Table]:
    """The same rows: `first_size` in the first table, and `size` in each later one."""
    held: list[Table] = []
    wanted = first_size
    for table in tables:
        while table.size >= wanted:
            yield Table.join([*held, table.rows(0, wanted)])
            held, table, wanted = [], table.rows(wanted, table.size), size
        held += [table] if table.size else []
        wanted -= table.size
    if held:
        yield Table.join(held)
