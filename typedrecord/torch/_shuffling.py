"""Shuffle buffers, for records and for columns.

What a buffer draws depends on its seed and on how many records it is given, and never on what they
hold. So a saved state needs only two counts. Drawing as often from the records' numbers shows which
ones the buffer held, and those are read again.
"""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from typedrecord._batches.tables import Table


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
        start = 0
        while start < table.size:
            stop = min(start + wanted, table.size)
            held.append(table.rows(start, stop))
            wanted, start = wanted - (stop - start), stop
            if not wanted:
                yield Table.join(held)
                held, wanted = [], size
    if held:
        yield Table.join(held)
