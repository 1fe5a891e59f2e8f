"""Shuffle buffers, for records and for columns."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from typedrecord._batches.tables import Table

T = TypeVar("T")


def shuffled_records(records: Iterable[T], buffer: int, seed: int) -> Iterator[T]:
    generator = random.Random(seed)
    held: list[T] = []
    for record in records:
        held.append(record)
        if len(held) >= buffer:
            place = generator.randrange(len(held))
            held[place], held[-1] = held[-1], held[place]
            yield held.pop()
    generator.shuffle(held)
    yield from held


def block_size(buffer: int, batch_size: int) -> int:
    """How many rows to add to the buffer at once. Each addition copies all that is there."""
    return batch_size * max(1, buffer // (2 * batch_size))


def shuffled_tables(
    blocks: Iterable[Table], buffer: int, batch_size: int, seed: int
) -> Iterator[Table]:
    """Batches drawn from a pool, which has at least `buffer` rows until the blocks run out."""
    generator = np.random.default_rng(seed)
    held: list[Table] = []
    for block in blocks:
        held.append(block)
        if sum(table.size for table in held) >= max(buffer, batch_size):
            pool = Table.join(held)
            order = generator.permutation(pool.size)
            drawn = max(1, block.size // batch_size) * batch_size
            yield from _batches(pool, order[:drawn], batch_size)
            held = [pool.take(order[drawn:])]
    if held:
        pool = Table.join(held)
        yield from _batches(pool, generator.permutation(pool.size), batch_size)


def _batches(pool: Table, rows: np.typing.NDArray[np.intp], size: int) -> Iterator[Table]:
    return (pool.take(rows[start : start + size]) for start in range(0, len(rows), size))
